-- For redis_exporter's --script option. Each number in INFO serialock becomes the metric
-- redis_script_values{key="serialock_..."}. The fields below are words: 1 means trouble.
local healthy_words = {
  serialock_doubt = { none = true },
  serialock_ledger_status = { ok = true, unused = true },
  serialock_redo_log_status = { ok = true, off = true },
}

local metrics = {}
for name, value in redis.call("INFO", "serialock"):gmatch("\n(serialock_[%w_]+):([^\r]*)") do
  local healthy = healthy_words[name]
  local number = healthy and (healthy[value] and "0" or "1") or value:match("^%d+$")
  if number then
    table.insert(metrics, name)
    table.insert(metrics, number)
  end
end
return metrics
