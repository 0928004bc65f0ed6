//! Comparing whole data sets by `DEBUG DIGEST`, and the reloads that must preserve them.

use crate::{Server, wait_until};

impl Server {
    pub fn digest(&self) -> String {
        self.client().call("DEBUG DIGEST").text()
    }

    /// Rewrites the AOF, which must be on, and waits for the new one.
    #[track_caller]
    pub fn rewrite_aof(&self) {
        let mut client = self.client();
        self.wait_for_aof_rewrite();
        let reply = client.call("BGREWRITEAOF");
        assert_eq!(reply.code(), None, "{reply:?}");
        self.wait_for_aof_rewrite();
        assert_eq!(client.get_info("aof_last_bgrewrite_status"), "ok");
    }

    pub fn wait_for_aof_rewrite(&self) {
        let mut client = self.client();
        client.wait_for_info("aof_rewrite_scheduled", 0);
        client.wait_for_info("aof_rewrite_in_progress", 0);
    }
}

/// Asserts that `replica` converges to the digest of `primary`.
#[track_caller]
pub fn assert_same_data(primary: &Server, replica: &Server) {
    replica.wait_for_sync(primary);
    wait_until("the replica's digest is the primary's", || primary.digest() == replica.digest());
}

/// Asserts that the data is the same after replaying the AOF, if it is on, and after an RDB reload.
#[track_caller]
pub fn assert_survives_reload(server: &Server) {
    let mut client = server.client();
    let before = server.digest();
    if client.get_info("aof_enabled") == "1" {
        client.assert_ok("DEBUG LOADAOF");
        assert_eq!(server.digest(), before, "digest after an AOF replay");
    }
    client.assert_ok("DEBUG RELOAD");
    assert_eq!(server.digest(), before, "digest after an RDB reload");
}
