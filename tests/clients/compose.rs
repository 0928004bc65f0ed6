//! The Compose files and the configuration files in `deploy/`.

use std::time::Duration;

use harness::{Port, module_path, server_binary, set_poll_timeout};

use crate::program::{Library, Program};

#[test]
fn services_of_the_compose_files_survive_a_crash() {
    set_poll_timeout(Duration::from_secs(600));
    let ports = [(); 6].map(|()| Port::reserve());
    let mut command = Library::RedisPy.on(ports[0].number()).build_command();
    command
        .args(["-m", "pytest", "tests/clients/python/deploy.py"])
        .env("FREE_PORTS", ports.each_ref().map(|port| port.number().to_string()).join(" "))
        .env("REDIS_SERVER", server_binary())
        .env("SERIALOCK_MODULE", module_path());
    Program::start(&mut command).wait_for_exit();
}
