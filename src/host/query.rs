//! Server state that is available only through `INFO` or a command.

use std::ffi::CStr;
use std::ptr;

use redis_module::raw::{self, RedisModuleCallReply, RedisModuleServerInfoData};

use super::server::{OK, Server};
use super::string::{OwnedString, to_c_string};

impl Server {
    pub fn get_info_section(&self, section: &CStr) -> InfoSection {
        // SAFETY: with no context the result is ours, and `InfoSection` frees it.
        InfoSection(unsafe { api!(RedisModule_GetServerInfo(ptr::null_mut(), section.as_ptr())) })
    }

    /// Returns `maxmemory-policy` if it can evict keys that have no TTL.
    pub fn get_allkeys_eviction_policy(&self) -> Option<String> {
        let memory = self.may_evict().then(|| self.get_info_section(c"memory"))?;
        let policy = memory.get_field("maxmemory_policy");
        policy.filter(|policy| policy.starts_with("allkeys")).map(str::to_owned)
    }

    pub fn get_evicted_key_count(&self) -> u64 {
        self.get_info_section(c"stats")
            .get_field("evicted_keys")
            .and_then(|count| count.parse().ok())
            .unwrap_or(0)
    }

    /// Also true just after startup, when a cluster's replica still reports the primary role.
    pub fn is_or_will_be_replica(&self) -> bool {
        let is_listed = || {
            self.call_command(c"CLUSTER", &[b"NODES"])
                .is_some_and(|nodes| nodes.concat().contains("myself,slave"))
        };
        self.is_replica() || (self.is_cluster() && is_listed())
    }

    /// Runs a read-only command, and returns the strings and integers of its reply in order.
    /// Returns `None` if the server rejects the call.
    pub fn call_command(&self, command: &CStr, arguments: &[&[u8]]) -> Option<Vec<String>> {
        Some(self.call_command_binary(command, arguments)?.into_iter().map(to_text).collect())
    }

    /// Like [`Self::call_command`], for a reply that may contain any bytes.
    pub fn call_command_binary(&self, command: &CStr, arguments: &[&[u8]]) -> Option<Vec<Vec<u8>>> {
        self.call_with_format(command, c"v", arguments)
    }

    /// The error that a client's write to the key would get now, as under `min-replicas-to-write`.
    pub fn get_write_error(&self, key: &[u8]) -> Option<String> {
        // A write that changes nothing, since no TTL ends before 0. "SE" asks for a script's checks.
        let reply =
            to_text(self.call_with_format(c"PEXPIREAT", c"SEv", &[key, b"0", b"GT"])?.pop()?);
        ["NOREPLICAS", "MISCONF"].iter().any(|code| reply.starts_with(code)).then_some(reply)
    }

    fn call_with_format(
        &self,
        command: &CStr,
        format: &CStr,
        arguments: &[&[u8]],
    ) -> Option<Vec<Vec<u8>>> {
        let arguments: Vec<_> =
            arguments.iter().map(|argument| OwnedString::new(self, argument)).collect();
        let (command, format, mut strings) = (command.as_ptr(), format.as_ptr(), Vec::new());
        // SAFETY: "v" takes an array of strings and its length. The reply is read, then freed once.
        unsafe {
            let reply = api!(RedisModule_Call(
                self.ctx,
                command,
                format,
                arguments.as_ptr(),
                arguments.len()
            ));
            flatten_reply(ptr::NonNull::new(reply)?.as_ptr(), &mut strings);
            api!(RedisModule_FreeCallReply(reply));
        }
        Some(strings)
    }

    /// Returns false if `command` is renamed or disabled. Calls it with no arguments to check.
    pub fn has_command(&self, command: &CStr) -> bool {
        self.call_command(command, &[]).is_some()
            || std::io::Error::last_os_error().kind() != std::io::ErrorKind::NotFound
    }

    /// Returns a server setting, or `None` if `CONFIG` is disabled.
    pub fn get_config(&self, name: &str) -> Option<String> {
        self.call_command(c"CONFIG", &[b"GET", name.as_bytes()])?.into_iter().nth(1)
    }

    /// Like [`Self::get_config`], but needs no `CONFIG` command. Always `None` before Redis 8.2, and
    /// on Valkey.
    pub fn get_config_without_command(&self, name: &str) -> Option<String> {
        let mut value = ptr::null_mut();
        // SAFETY: the function is null where the server lacks it. On success, `value` is a new
        // string, which `OwnedString` frees.
        let value = unsafe {
            let status =
                { raw::RedisModule_ConfigGet }?(self.ctx, to_c_string(name).as_ptr(), &mut value);
            (status == OK).then(|| OwnedString(value))?
        };
        Some(String::from_utf8_lossy(value.as_shared().bytes()).into())
    }
}

fn to_text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// # Safety
/// `reply` must be live.
unsafe fn flatten_reply(reply: *mut RedisModuleCallReply, strings: &mut Vec<Vec<u8>>) {
    let mut length = 0;
    // SAFETY: each call fits the type of the reply, and elements live as long as their array.
    unsafe {
        match api!(RedisModule_CallReplyType(reply)) as isize {
            raw::REDISMODULE_REPLY_ARRAY => {
                for index in 0..api!(RedisModule_CallReplyLength(reply)) {
                    flatten_reply(api!(RedisModule_CallReplyArrayElement(reply, index)), strings);
                }
            }
            raw::REDISMODULE_REPLY_INTEGER => {
                strings.push(api!(RedisModule_CallReplyInteger(reply)).to_string().into())
            }
            raw::REDISMODULE_REPLY_STRING | raw::REDISMODULE_REPLY_ERROR => {
                let start = api!(RedisModule_CallReplyStringPtr(reply, &mut length)).cast::<u8>();
                assert!(!start.is_null(), "RedisModule_CallReplyStringPtr failed");
                strings.push(std::slice::from_raw_parts(start, length).into());
            }
            _ => {}
        }
    }
}

pub struct InfoSection(*mut RedisModuleServerInfoData);

impl InfoSection {
    pub fn get_field(&self, name: &str) -> Option<&str> {
        // SAFETY: the text is null, or C text that lives as long as the section.
        unsafe {
            let text = api!(RedisModule_ServerInfoGetFieldC(self.0, to_c_string(name).as_ptr()));
            (!text.is_null()).then(|| CStr::from_ptr(text))?.to_str().ok()
        }
    }
}

impl Drop for InfoSection {
    fn drop(&mut self) {
        // SAFETY: made with no context, and freed once.
        unsafe { api!(RedisModule_FreeServerInfo(ptr::null_mut(), self.0)) }
    }
}
