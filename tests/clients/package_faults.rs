//! The Python and Node packages across failovers, slot migration, outages and a rollback.

use std::time::Duration;
use std::{fs, thread};

use harness::{
    Cluster, FaultProxy, Reply, Sentinel, Server, set_poll_timeout, wait_for_value, wait_until,
};

use crate::program::{App, Library, Program};

const LIBRARIES: [Library; 4] =
    [Library::RedisPy, Library::RedisPyAsyncio, Library::NodeRedis, Library::Ioredis];
const TEST_TOKEN: &str = "token-of-the-test-itself";

/// One `shell` program for each library. In a line, `KEY` stands for that library's own key.
struct Shells {
    programs: [Program; 4],
    reply_count: usize,
}

impl Shells {
    fn start(mode: &'static str, port: u16) -> Self {
        Self::start_with_password(mode, port, None)
    }

    fn start_with_password(mode: &'static str, port: u16, password: Option<&str>) -> Self {
        set_poll_timeout(Duration::from_secs(120));
        let programs = LIBRARIES.map(|library| {
            let app = App { mode, ..library.on(port) };
            let mut command = app.build_command();
            command.envs(password.map(|password| ("REDIS_PASSWORD", password)));
            Program::start(command.arg(app.locate_script("tests/clients", "shell")))
        });
        Self { programs, reply_count: 0 }
    }

    /// The keys are in one slot.
    fn get_keys() -> [String; 4] {
        LIBRARIES.map(|library| format!("{{tag}}{library:?}"))
    }

    fn send(&mut self, line: &str) {
        for (program, key) in self.programs.iter_mut().zip(Self::get_keys()) {
            program.write_line(&line.replace("KEY", &key));
        }
    }

    #[track_caller]
    fn read(&mut self) -> [String; 4] {
        let index = self.reply_count;
        self.reply_count += 1;
        let programs = self.programs.each_mut();
        programs
            .map(|program| wait_for_value("a reply", || program.read_lines().get(index).cloned()))
    }

    #[track_caller]
    fn call(&mut self, line: &str) -> [String; 4] {
        self.send(line);
        self.read()
    }

    #[track_caller]
    fn assert_reply(&mut self, line: &str, prefix: &str) {
        let replies = self.call(line);
        assert!(replies.iter().all(|reply| reply.starts_with(prefix)), "{line}: {replies:?}");
    }
}

#[track_caller]
fn assert_each_rises(earlier: &[String; 4], later: &[String; 4]) {
    let rises = |(earlier, later): (&String, &String)| matches!((earlier.parse::<u64>(), later.parse::<u64>()), (Ok(a), Ok(b)) if a < b);
    assert!(earlier.iter().zip(later).all(rises), "{earlier:?}, then {later:?}");
}

/// Leaves each shell holding `KEY` and waiting for `KEY:busy`. Returns its serial and its fence.
fn start_holding_and_waiting(shells: &mut Shells, primary: &Server) -> [[String; 4]; 2] {
    let grants = ["next KEY:serial", "acquire KEY 120"].map(|line| shells.call(line));
    let mut client = primary.client();
    for key in Shells::get_keys() {
        client.call(format!("LOCK.ACQUIRE {key}:busy 2m TOKEN {TEST_TOKEN}")).number();
    }
    shells.send("acquire KEY:busy 120");
    wait_for_waiters(primary);
    grants
}

fn wait_for_waiters(primary: &Server) {
    let mut client = primary.client();
    for key in Shells::get_keys() {
        wait_until(&format!("{key}:busy has a waiter"), || {
            let info = client.call(format!("LOCK.INFO {key}:busy"));
            matches!(info, Reply::Array(_)) && info.field("waiters") != 0
        });
    }
}

/// Checks that the wait, the lock and the series of `start_holding_and_waiting` go on at `primary`.
fn check_calls_continue(shells: &mut Shells, primary: &Server, grants: [[String; 4]; 2]) {
    let [serials, fences] = grants;
    wait_for_waiters(primary);
    for key in Shells::get_keys() {
        primary.client().assert_ok(format!("LOCK.RELEASE {key}:busy {TEST_TOKEN}"));
    }
    assert_each_rises(&fences, &shells.read());
    shells.assert_reply("is-held KEY", "true");
    shells.assert_reply("release KEY", "OK");
    shells.assert_reply("release KEY:busy", "OK");
    assert_each_rises(&serials, &shells.call("next KEY:serial"));
    assert_eq!(primary.client().get_info("serialock_doubt"), "none");
}

fn check_sentinel_failover(inject_fault: fn(&mut Server)) {
    let mut replica_set =
        Sentinel::start(Server::builder().password("secret").config("masterauth secret"), 1);
    let mut shells =
        Shells::start_with_password("sentinel", replica_set.server.port(), Some("secret"));
    let grants = start_holding_and_waiting(&mut shells, &replica_set.nodes[0]);
    inject_fault(&mut replica_set.nodes[0]);
    let promoted = replica_set.fail_over();
    check_calls_continue(&mut shells, &replica_set.nodes[promoted], grants);
}

#[test]
fn calls_continue_after_sentinel_replaces_a_dead_primary() {
    check_sentinel_failover(Server::kill);
}

/// The connections stay open, and the waits are longer than the test's timeout.
#[test]
fn calls_continue_after_sentinel_replaces_a_frozen_primary() {
    check_sentinel_failover(|primary| primary.pause());
}

#[test]
fn calls_continue_after_a_slot_migration_and_a_cluster_failover() {
    let cluster = Cluster::start(Server::builder(), 3, 1);
    let mut shells = Shells::start("cluster", cluster.nodes[0].port());
    let slot = cluster.get_slot("tag");
    let source = cluster.get_slot_owner(slot);
    let target = (source + 1) % 3;

    let grants = start_holding_and_waiting(&mut shells, &cluster.nodes[source]);
    cluster.migrate(slot, target);
    check_calls_continue(&mut shells, &cluster.nodes[target], grants);

    // Until the migration finishes, each call on a moved key is redirected with ASK.
    let (serials, migration) =
        (shells.call("next KEY:serial"), cluster.begin_migration(slot, source));
    migration.move_keys();
    assert_each_rises(&serials, &shells.call("next KEY:serial"));
    shells.call("acquire KEY 120");
    shells.assert_reply("release KEY", "OK");
    migration.finish();

    let grants = start_holding_and_waiting(&mut shells, &cluster.nodes[source]);
    let replica = cluster.get_replicas(source)[0];
    cluster.fail_over(replica, "");
    check_calls_continue(&mut shells, &cluster.nodes[replica], grants);
}

#[test]
fn lock_is_lost_when_the_server_stops_replying() {
    let server = Server::start();
    let proxy = FaultProxy::start(server.port());
    let mut shells = Shells::start("plain", proxy.port());
    let fences = shells.call("acquire KEY 1");
    proxy.black_hole();
    wait_until("each lock is lost", || shells.call("is-held KEY") == ["false"; 4]);
    proxy.close();
    proxy.restore();
    shells.assert_reply("release KEY", "LockLostError");
    assert_each_rises(&fences, &shells.call("acquire KEY 120"));
}

#[test]
fn release_is_resent_after_an_outage() {
    let server = Server::start();
    let proxy = FaultProxy::start(server.port());
    let mut shells = Shells::start("plain", proxy.port());
    shells.call("acquire KEY 600");
    proxy.close();
    shells.assert_reply("release KEY", "OK");
    let (mut client, exists) =
        (server.client(), format!("EXISTS {}", Shells::get_keys().join(" ")));
    assert_eq!(client.call(&exists), 4);
    proxy.restore();
    wait_until("each lock is released", || client.call(&exists) == 0);
}

#[test]
fn grant_that_expires_in_transit_is_requested_again() {
    let server = Server::start();
    let proxy = FaultProxy::start(server.port());
    let mut shells = Shells::start("plain", proxy.port());
    shells.call("next KEY:serial");
    let mut client = server.client();
    for (line, command) in [("acquire KEY 0.3", "lock.acquire"), ("run KEY:job 0.3", "job.claim")] {
        // A round trip takes twice the TTL.
        proxy.set_latency(Duration::from_millis(300));
        shells.send(line);
        wait_until("a refused renewal is followed by a request", || {
            let statistics = client.try_get_info(&format!("cmdstat_{command}")).unwrap_or_default();
            let call_count =
                statistics.split(['=', ',']).nth(1).map(|count| count.parse().unwrap());
            call_count > Some(LIBRARIES.len())
        });
        proxy.set_latency(Duration::ZERO);
        let grants = shells.read();
        assert!(grants.iter().all(|grant| grant.parse::<u64>().is_ok()), "{line}: {grants:?}");
    }
}

/// Waits until the server has replied to `count` calls of `SERIALOCK.VERIFY`, and sends one more.
fn wait_for_checkpoints(server: &Server, count: usize) {
    let mut client = server.client();
    wait_until("the checkpoint is refreshed", || {
        client.get_info("cmdstat_serialock.verify").starts_with(&format!("calls={count},"))
    });
    // The latest call may still wait for its commit, and this one does not complete before it.
    client.call("SERIALOCK.VERIFY");
    // The server writes the replies of one iteration in any order.
    client.call("PING");
}

fn check_rollback_is_detected(library: Library) {
    set_poll_timeout(Duration::from_secs(120));
    let mut server = Server::start();
    let app = library.on(server.port());
    let mut shell = app.start_script(&app.locate_script("tests/clients", "shell"), &[]);
    let mut call = |index: usize, line: &str| {
        shell.write_line(line);
        wait_for_value("a reply", || shell.read_lines().get(index).cloned())
    };
    assert_eq!(call(0, "next before"), "1");
    wait_for_checkpoints(&server, 2);
    server.pause();
    let paths = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file());
    let disk_snapshot = Vec::from_iter(files.map(|path| (fs::read(&path).unwrap(), path)));
    server.resume();

    // Only a checkpoint that is refreshed on the same connection covers this grant.
    assert_eq!(call(1, "next after"), "1");
    wait_for_checkpoints(&server, 4);
    server.kill();
    disk_snapshot.iter().for_each(|(contents, path)| fs::write(path, contents).unwrap());
    server.restart();

    // While a save has failed, the server refuses SERIALOCK.VERIFY before it compares anything.
    let (mut client, snapshot_path) = (server.client(), server.dir().join("dump.rdb"));
    let _ = fs::remove_file(&snapshot_path);
    fs::create_dir(snapshot_path).unwrap();
    client.assert_ok("CONFIG SET save \"3600 1\" stop-writes-on-bgsave-error yes");
    client.call("BGSAVE");
    wait_until("the save fails", || client.get_info("rdb_last_bgsave_status") == "err");
    let reply = call(2, "next after");
    assert!(reply.starts_with("UnavailableError MISCONF"), "{library:?}: {reply}");

    // This refusal also precedes the comparison. A read would succeed on a connection that is kept.
    client.assert_ok("CONFIG SET min-replicas-to-write 1 stop-writes-on-bgsave-error no");
    thread::scope(|scope| {
        scope.spawn(|| {
            set_poll_timeout(Duration::from_secs(120));
            wait_until("VERIFY is refused", || {
                client.try_get_info("errorstat_NOREPLICAS").is_some()
            });
            client.assert_ok("CONFIG SET min-replicas-to-write 0");
        });
        assert_eq!(call(3, "peek page"), "OK");
    });
    let reply = call(4, "next after");
    assert!(reply.starts_with("NoSeedError"), "{library:?}: {reply}");
    assert!(client.get_info("serialock_doubt").contains("rolled_back"));
}

#[test]
fn checkpoint_reveals_a_restored_disk_snapshot() {
    thread::scope(|scope| {
        for library in LIBRARIES {
            scope.spawn(move || check_rollback_is_detected(library));
        }
    });
}

#[test]
fn sales_recover_from_the_database() {
    let mut server = Server::start();
    let mut shells = Shells::start("plain", server.port());
    shells.assert_reply("set-total KEY 20", "OK");
    for order in ["cancelled", "refunded"] {
        shells.assert_reply(&format!("reserve KEY {order}"), "OK");
    }
    for key in Shells::get_keys() {
        server.client().assert_ok(format!("STOCK.CONFIRM {key} refunded"));
    }
    server.client().assert_ok("SAVE");
    let snapshot = fs::read(server.dir().join("dump.rdb")).unwrap();
    shells.assert_reply("reserve KEY sold", "OK");
    server.kill();
    server.wipe();
    fs::write(server.dir().join("dump.rdb"), snapshot).unwrap();
    server.restart();

    shells.assert_reply("reserve KEY new", "OK");
    // A sale that the snapshot lacks. Its margin must outlast the call that sets its total.
    shells.assert_reply("set-total KEY:lost 30", "OK");
    for key in Shells::get_keys() {
        for (suffix, expected) in [("", [17, 4, 2, 2]), (":lost", [27, 2, 2, 2])] {
            let info = server.client().call(format!("STOCK.INFO {key}{suffix}"));
            for (field, value) in ["total", "held", "sold", "limit"].into_iter().zip(expected) {
                assert_eq!(info.field(field), value, "{field} of {key}{suffix}");
            }
        }
        let mut client = server.client();
        for index in 0..40 {
            let order = client.call(format!("STOCK.GET {key} late:{index}"));
            assert_eq!(order.field("state"), "cancelled");
        }
    }
}

#[test]
fn documented_acl_rights_suffice() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok(
        "ACL SETUSER default resetchannels &serialock:* -@all +@pubsub +serialock.verify \
         +serial.next +lock.acquire +lock.extend +lock.release +lock.info +info",
    );
    let mut shells = Shells::start("plain", server.port());
    let grants = start_holding_and_waiting(&mut shells, &server);
    check_calls_continue(&mut shells, &server, grants);
}

#[test]
fn missing_module_is_named() {
    let server = Server::builder().without_module().start();
    Shells::start("plain", server.port()).assert_reply("next KEY", "ModuleMissingError");
}
