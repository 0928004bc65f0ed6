//! `make run`, on a copy of the files that it needs.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use harness::{Client, Port, module_path};

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn run_starts_a_server_prints_an_example_and_rejects_a_port_in_use() {
    let (checkout, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let (root, port) = (checkout.path(), port.number());
    ["scripts", "target/release"].iter().for_each(|at| fs::create_dir_all(root.join(at)).unwrap());
    for file in ["scripts/run", "redis.conf.example"] {
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join(file), root.join(file)).unwrap();
    }
    symlink(module_path(), root.join("target/release/libserialock.so")).unwrap();
    let mut run = Command::new("bash");
    run.arg(root.join("scripts/run")).arg(port.to_string());

    let mut server = KillOnDrop(run.stdout(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let hint = log.find(|line| line.contains("SERIAL.NEXT")).expect("an example command");
    thread::spawn(move || log.count());
    let call = hint.trim().strip_prefix(&format!("redis-cli -p {port} ")).unwrap();
    let serial = Client::connect(port).call(call).text();
    assert!(serial.starts_with("WT20") && serial.ends_with("0000001"), "{serial}");
    assert!(root.join("data/dump.rdb.ledger").exists());

    let second = run.output().unwrap();
    assert!(!second.status.success());
    assert!(String::from_utf8_lossy(&second.stderr).contains(&format!("Port {port} is taken")));
}
