//! The module's lock and redis-py's own `Lock` are the same lock.

use harness::Server;

use crate::program::{App, Library};

#[test]
fn module_and_redis_py_locks_interoperate() {
    for protocol in [2, 3] {
        let server = Server::start();
        let app = App { protocol, ..Library::RedisPy.on(server.port()) };
        let program = app.start_script("tests/clients/redis_py_lock.py", &[]);
        assert_eq!(program.wait_for_exit(), ["passed"]);
    }
}
