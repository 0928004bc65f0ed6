//! Information about the client of the running command.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use redis_module::raw::RedisModuleClientInfoV1;

use super::server::{OK, Server};
use super::string::{OwnedString, ReplicationArg, with_strings};

impl Server {
    /// The IP address that the client's connection comes from.
    pub fn client_host(&self) -> Option<String> {
        // SAFETY: all zeros is a valid struct, and the server leaves the address as C text.
        unsafe {
            let mut info = MaybeUninit::<RedisModuleClientInfoV1>::zeroed().assume_init();
            info.version = 1;
            let id = api!(RedisModule_GetClientId(self.ctx));
            (api!(RedisModule_GetClientInfoById((&raw mut info).cast(), id)) == OK)
                .then(|| CStr::from_ptr(info.addr.as_ptr()).to_string_lossy().into())
        }
    }

    /// Whether the client's ACL user may attach as a replica.
    pub fn client_may_replicate(&self) -> bool {
        self.client_can_block()
            && self.client_may_run(&["PSYNC", "?", "-1"].map(ReplicationArg::from))
    }

    /// Returns false for a caller with no connection or no user, such as the primary, the AOF or
    /// another module.
    pub(super) fn client_may_run(&self, argv: &[ReplicationArg]) -> bool {
        // SAFETY: the context is live. The name is null, or a new string that the caller frees.
        let name = unsafe {
            api!(RedisModule_GetClientUserNameById(
                self.ctx,
                api!(RedisModule_GetClientId(self.ctx))
            ))
        };
        !name.is_null() && self.check_acl(&OwnedString(name), argv) == Some(true)
    }

    /// Whether the ACL user `user_name` exists, and may run `argv`.
    pub fn user_may_run(&self, user_name: &str, argv: &[ReplicationArg]) -> bool {
        self.check_acl(&OwnedString::new(self, user_name.as_bytes()), argv) == Some(true)
    }

    /// Returns `None` if there is no user `user_name`.
    fn check_acl(&self, user_name: &OwnedString, argv: &[ReplicationArg]) -> Option<bool> {
        // SAFETY: the strings are live, and the user is freed once.
        with_strings(self, argv, |argv| unsafe {
            let user =
                NonNull::new(api!(RedisModule_GetModuleUserFromUserName(user_name.0)))?.as_ptr();
            let status = api!(RedisModule_ACLCheckCommandPermissions(
                user,
                argv.as_mut_ptr(),
                argv.len() as c_int
            ));
            api!(RedisModule_FreeModuleUser(user));
            Some(status == OK)
        })
    }
}
