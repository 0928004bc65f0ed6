# Prometheus alerts for serialock. They need redis_exporter with --script=serialock.lua.
# docs/runbook.md has the fix for each. The last three limits are examples: set them to suit your traffic.
groups:
  - name: serialock
    rules:
      - alert: SerialockNotReporting
        expr: redis_up == 1 unless on (job, instance) redis_script_values{key="serialock_panics"}
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The module is not loaded, or the exporter does not run serialock.lua.
      - alert: SerialockInDoubt
        expr: redis_script_values{key="serialock_doubt"} == 1
        labels: { severity: critical }
        annotations:
          summary: The server may have forgotten a grant, and refuses some calls. Run SERIALOCK.DOCTOR.
      - alert: SerialockLedgerFailing
        expr: redis_script_values{key="serialock_ledger_status"} == 1
        labels: { severity: critical }
        annotations:
          summary: The ledger cannot be read or written. Run SERIALOCK.DOCTOR.
      - alert: SerialockRedoLogFailing
        expr: redis_script_values{key="serialock_redo_log_status"} == 1
        labels: { severity: warning }
        annotations:
          summary: The redo log cannot be written, so a crash would stop locks and sales. Run SERIALOCK.DOCTOR.
      - alert: SerialockGrantsTimingOut
        expr: increase(redis_script_values{key="serialock_confirm_timeouts"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Calls got NOREPLICAS, because a replica was slow or gone.
      - alert: SerialockReplicaNotInSync
        expr: >-
          redis_script_values{key="serialock_replicas_in_sync"}
          < on (job, instance) (redis_connected_slaves and on (job, instance) redis_instance_info{role="master"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A connected replica is not in sync. If it is promoted, it will be in doubt.
      - alert: SerialockReplicaStale
        expr: redis_script_values{key="serialock_replica_stale"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: If this replica is promoted, it will be in doubt. Run SERIALOCK.DOCTOR on it.
      - alert: SerialockReplicaMute
        expr: redis_script_values{key="serialock_replicas_mute"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A replica does not call the module, so its failure would stop grants for longer. Run SERIALOCK.DOCTOR.
      - alert: SerialockNoArbiter
        expr: >-
          redis_script_values{key="serialock_arbiter_voters"} == 0
          and on (job, instance) redis_script_values{key="serialock_replicas_in_sync"} > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: No Sentinel or Cluster is known, so a failed replica would stop grants for 30 s.
      - alert: SerialockNoAof
        expr: redis_script_values{key="serialock_risk_no_aof"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: After a power cut, the orders since the last snapshot would be lost. Set appendonly yes.
      - alert: SerialockMayEvict
        expr: redis_script_values{key="serialock_risk_eviction"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: An eviction can end a sale. Set maxmemory-policy noeviction.
      - alert: SerialockPanicked
        expr: increase(redis_script_values{key="serialock_panics"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: The module caught a bug. Please report it, with the log.
      - alert: SerialockJobOverdue
        expr: redis_script_values{key="serialock_jobs_overdue"} > 0 and on (job, instance) redis_instance_info{role="master"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No node has claimed a job's tick. Run SERIALOCK.SCAN JOB 0.
      - alert: SerialockSeriesNearlyFull
        expr: redis_script_values{key="serialock_serials_near_full"} > 0
        labels: { severity: warning }
        annotations:
          summary: A series has used over 80% of its width. Run SERIALOCK.SCAN SERIAL 0.
      - alert: SerialockManyWaiting
        expr: redis_script_values{key=~"serialock_(waiters|held_replies)"} > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 10,000 calls are waiting for a lock, a cache fill, the disk or replicas.
      - alert: SerialockManyKeptNames
        expr: redis_script_values{key="serialock_serial_kept_names"} > 10e6
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The names that FOR keeps take about 1 GB or more. Shorten KEEP.
      - alert: SerialockSerialsWaiting
        expr: rate(redis_script_values{key="serialock_serial_waits"}[5m]) > 10
        for: 30m
        labels: { severity: info }
        annotations:
          summary: Serials often wait for the disk or a replica.
