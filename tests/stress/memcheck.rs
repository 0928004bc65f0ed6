//! The waiting and ledger paths under valgrind's memcheck.
//!
//! It needs a server whose allocator valgrind can replace: libc's, or a shared jemalloc as in
//! Debian's build. With jemalloc linked statically, valgrind cannot track the heap, and the test
//! fails with that message.

use std::fs;
use std::path::Path;

use harness::{Replica, Server, generate_token, get_env_number, module_path};

use crate::churn;

/// A cached value of this size stays allocated until exit, to show that valgrind tracks the
/// module's blocks.
const MARKER_BYTES: usize = 3_000_000;

#[test]
#[ignore = "needs valgrind: make valgrind"]
fn no_error_or_leak_involves_the_module() {
    let reports = tempfile::tempdir().unwrap();
    // Redis's LZF reads its hash table uninitialised, on purpose, also below the module's frames.
    let builder = Server::builder().config("rdbcompression no");
    let (mut primary, mut replica) = churn::start_servers(builder.launcher(&[
        "valgrind",
        "--soname-synonyms=somalloc=*jemalloc*",
        "--leak-check=full",
        "--show-leak-kinds=all",
        "--num-callers=60",
        "--fair-sched=yes",
        "--xml=yes",
        &format!("--xml-file={}/%p.xml", reports.path().display()),
    ]));
    let mut pids = vec![primary.pid(), replica.pid()];

    let rounds = get_env_number("VALGRIND_ROUNDS", 30);
    (0..rounds).for_each(|number| churn::run_round(&primary, &replica, number));
    reload_and_restart(&mut primary, &replica);
    pids.push(primary.pid());
    churn::run_round(&primary, &replica, rounds);
    swap_roles_under_waiters(&primary, &replica);
    shut_down_with_a_waiter(&mut replica);
    primary.shutdown();

    let findings = read_findings(reports.path(), &pids);
    let (module_findings, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|f| f.involves_module());
    assert!(
        module_findings.iter().any(|f| f.leaked_bytes() >= MARKER_BYTES),
        "valgrind cannot see the module's heap on this server"
    );
    let faults: Vec<_> = module_findings.iter().filter(|f| f.is_fault()).collect();
    println!(
        "{} records of the module's live blocks; {} errors or definite leaks with the module on \
         the stack, {} without",
        module_findings.len() - faults.len(),
        faults.len(),
        others.iter().filter(|f| f.is_fault()).count()
    );
    faults.iter().for_each(|fault| println!("{}", fault.describe()));
    assert!(faults.is_empty());
}

/// The ledger is written, copied into an RDB and an AOF, closed, and read again.
fn reload_and_restart(primary: &mut Server, replica: &Replica) {
    let next = |server: &Server| server.client().call("SERIAL.NEXT kept 0 FORMAT {n}");
    let before = next(primary).number();
    primary.client().assert_ok("DEBUG RELOAD");
    primary.client().assert_ok("CONFIG SET aof-use-rdb-preamble no");
    primary.rewrite_aof();
    primary.shutdown();
    primary.restart();
    replica.wait_for_sync(primary);
    primary.client().assert_ok("FLUSHALL ASYNC");
    assert!(next(primary).number() > before);
}

fn swap_roles_under_waiters(primary: &Server, replica: &Replica) {
    let mut waiter = wait_for_a_lock(primary, "demoted");
    replica.promote();
    let demote = format!("REPLICAOF 127.0.0.1 {}", replica.port());
    primary.client().assert_ok(demote);
    assert!(waiter.read().code().is_some());
    primary.wait_for_sync(replica);
}

fn shut_down_with_a_waiter(server: &mut Server) {
    let (mut client, token) = (server.client(), generate_token());
    client.call(format!("CACHE.GET marker {token} LEASE 1m"));
    let value = "x".repeat(MARKER_BYTES);
    let reply = client.call_args(&["CACHE.FILL", "marker", &token, "1h", &value]);
    assert_eq!(reply, "OK");
    let _waiter = wait_for_a_lock(server, "shut-down");
    server.shutdown();
}

fn wait_for_a_lock(server: &Server, key: &str) -> harness::Waiter {
    let acquire = format!("LOCK.ACQUIRE {key} 1h");
    server.client().call(&acquire).number();
    server.start_waiter(format!("{acquire} WAIT 1h"))
}

/// One `<error>` of valgrind's report, which may be a block that is merely still in use.
struct Finding(String);

fn read_findings(directory: &Path, servers: &[u32]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for file in fs::read_dir(directory).unwrap() {
        let report = fs::read_to_string(file.unwrap().path()).unwrap();
        let pid = find_elements(&report, "pid").next();
        // A forked child lacks the other threads, and so appears to have leaked their blocks.
        let is_fork = !servers.iter().any(|own| pid == Some(&own.to_string()));
        let errors = find_elements(&report, "error").map(|text| Finding(text.into()));
        findings.extend(errors.filter(|error| !(is_fork && error.kind().starts_with("Leak_"))));
    }
    findings
}

impl Finding {
    fn kind(&self) -> &str {
        find_elements(&self.0, "kind").next().unwrap_or_default()
    }

    fn is_fault(&self) -> bool {
        !["Leak_StillReachable", "Leak_PossiblyLost"].contains(&self.kind())
    }

    fn involves_module(&self) -> bool {
        let module = module_path();
        find_elements(&self.0, "obj").any(|object| Path::new(object) == module)
    }

    fn leaked_bytes(&self) -> usize {
        let bytes = find_elements(&self.0, "leakedbytes").next();
        bytes.map_or(0, |bytes| bytes.parse().unwrap())
    }

    fn describe(&self) -> String {
        let lines =
            ["kind", "what", "text", "auxwhat", "fn"].map(|tag| find_elements(&self.0, tag));
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n  ")
    }
}

/// The text of each `<tag>`. Valgrind's elements have no attributes, and none nests in itself.
fn find_elements<'a>(xml: &'a str, tag: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let close = format!("</{tag}>");
    let starts: Vec<_> = xml.split(&format!("<{tag}>")).skip(1).collect();
    (starts.into_iter()).filter_map(move |rest| Some(rest.split_once(&close)?.0))
}
