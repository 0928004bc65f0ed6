//! Passwords, ACL users and TLS, and clients that impersonate a replica or a Sentinel.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use harness::{Builder, Certificates, Port, Sentinel, Server, wait_for_replicas};

use crate::grants::assert_never_in_doubt;
use crate::{
    GrantChecker, LONG_GRACE, Load, TimingProfile, builder, format_replicaof, get_doctor_report,
    run_concurrently, wait_for_diagnostic,
};

pub const PASSWORD: &str = "0pen-sesame";

/// Only a replica that sends heartbeats can leave without an outage.
fn assert_sends_leave_notice(primary: &Server, replica: &mut Server) {
    wait_for_replicas(primary, 1);
    primary.client().wait_for_info("serialock_replicas_mute", 0);
    crate::wait_for_heartbeats(primary);
    replica.shutdown();
    primary.client().wait_for_info("serialock_replicas_in_sync", 0);
}

pub fn assert_password_is_not_leaked(server: &Server) {
    let info = server.client().call("INFO everything").text();
    assert!(!(server.log() + &info + &get_doctor_report(server)).contains(PASSWORD));
}

#[test]
fn killed_replica_causes_a_short_outage_with_passwords_everywhere() {
    let node =
        builder().config(LONG_GRACE).password(PASSWORD).config(format!("masterauth {PASSWORD}"));
    let mut replica_set = TimingProfile::Shortened.start_sentinel_with(
        &Sentinel::builder().password(PASSWORD),
        &node,
        2,
    );
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);

    let load = Load::start(&replica_set.nodes[0]);
    replica_set.nodes[2].kill();
    assert_eq!(load.finish().outages.len(), 1);
    replica_set.nodes[0].kill();
    assert_eq!(TimingProfile::Shortened.wait_for_successor(&replica_set, 0), 1);
    grants.wait_for_all_grants(&replica_set.nodes[1]);
    assert_never_in_doubt(&replica_set.nodes[1]);
    assert_password_is_not_leaked(&replica_set.nodes[1]);
}

fn builder_with_replica_user() -> Builder {
    builder()
        .config(LONG_GRACE)
        .config(format!("user copier on >{PASSWORD} +psync +replconf +ping"))
        .config(format!("masteruser copier\nmasterauth {PASSWORD}"))
}

#[test]
fn doctor_reports_the_permission_that_the_replica_user_lacks() {
    let primary = builder_with_replica_user().start();
    let mut replica = builder_with_replica_user().config(format_replicaof(&primary)).start();
    let remedy = "ACL SETUSER copier +serialock._call";
    wait_for_diagnostic(&replica, remedy);
    wait_for_diagnostic(&primary, &format!("127.0.0.1:{}", replica.port()));
    assert_password_is_not_leaked(&replica);
    primary.client().assert_ok(remedy);
    assert_sends_leave_notice(&primary, &mut replica);
}

#[test]
fn replica_without_heartbeat_permission_confirms_and_is_in_doubt_after_a_manual_promotion() {
    let node = builder_with_replica_user().config("serialock.replica-grace 3000");
    let primary = node.clone().start();
    let replica = node.config(format_replicaof(&primary)).start();
    wait_for_replicas(&primary, 1);
    let mut grants = GrantChecker::start(&primary);
    wait_for_diagnostic(&replica, "its promotion causes doubt");
    // Longer than a third of `replica-grace`, after which it would be in sync under Sentinel.
    thread::sleep(Duration::from_secs(2));
    replica.client().assert_ok("REPLICAOF NO ONE");
    // The primary gets no promotion notice, so it goes on.
    grants.wait_for_all_grants(&primary);
    grants.wait_for_doubt(&replica);
}

#[test]
fn sentinel_failover_to_a_replica_without_heartbeats_causes_doubt_only_just_after_an_eviction() {
    run_concurrently([false, true], |was_evicted| {
        let node = builder_with_replica_user().config("serialock.replica-grace 12000");
        let mut replica_set = TimingProfile::Shortened.start_sentinel(&node, 1);
        let mut grants = GrantChecker::start(&replica_set.nodes[0]);
        replica_set.nodes[1].client().wait_for_info("serialock_replica_stale", 0);
        if was_evicted {
            replica_set.nodes[1].pause();
            grants.wait_for_all_grants(&replica_set.nodes[0]);
            replica_set.nodes[1].resume();
            // Its link is up, but it cannot know whether it has read all that it missed.
            thread::sleep(Duration::from_millis(500));
        }
        replica_set.nodes[0].kill();
        assert_eq!(TimingProfile::Shortened.wait_for_successor(&replica_set, 0), 1);
        if was_evicted {
            return grants.wait_for_doubt(&replica_set.nodes[1]);
        }
        grants.wait_for_all_grants(&replica_set.nodes[1]);
        assert_never_in_doubt(&replica_set.nodes[1]);
    });
}

fn start_tls_pair(certificates: &Certificates, ports: &[Port; 2]) -> [Server; 2] {
    let with_port = |port| builder().config(LONG_GRACE).tls(certificates, port);
    let replicaof = format!("replicaof 127.0.0.1 {}", ports[0].number());
    [with_port(&ports[0]).start(), with_port(&ports[1]).config(replicaof).start()]
}

#[test]
fn replica_sends_heartbeats_over_tls_with_its_own_certificate() {
    // The certificate is for another hostname. The server does not verify that on its replication
    // link, so the module must not.
    for certificates in
        [Certificates::generate("DNS:another.name"), Certificates::generate_self_signed()]
    {
        let ports = [(); 2].map(|()| Port::reserve());
        let [primary, mut replica] = start_tls_pair(&certificates, &ports);
        assert_sends_leave_notice(&primary, &mut replica);
    }
}

#[test]
fn heartbeats_continue_after_certificates_are_renewed_at_the_same_path() {
    let (certificates, ports) =
        (Certificates::generate("DNS:redis.test"), [(); 2].map(|()| Port::reserve()));
    let [mut primary, mut replica] = start_tls_pair(&certificates, &ports);
    wait_for_replicas(&primary, 1);
    certificates.renew("DNS:redis.test");
    // A change of any TLS setting makes the server read its files again.
    replica.client().assert_ok("CONFIG SET tls-session-cache-size 100");
    primary.restart();
    assert_sends_leave_notice(&primary, &mut replica);
}

#[test]
fn heartbeats_come_from_bind_source_addr() {
    // Without a password, protected mode refuses the address.
    let primary = builder().config(LONG_GRACE).password(PASSWORD).start();
    let bound = builder().config(format!("bind-source-addr 127.0.0.2\nmasterauth {PASSWORD}"));
    assert_sends_leave_notice(&primary, &mut bound.config(format_replicaof(&primary)).start());
}

#[test]
fn replica_without_config_command_sends_heartbeats_or_names_the_cause() {
    let primary = builder().config(LONG_GRACE).password(PASSWORD).start();
    let mut replica = builder()
        .config(format!("masterauth {PASSWORD}\nrename-command CONFIG \"\""))
        .config("serialock.ledger named.ledger")
        .config(format_replicaof(&primary))
        .start();
    let version = replica.client().get_info("redis_version");
    let version = Vec::from_iter(version.split('.').map(|part| part.parse::<u32>().unwrap()));
    // From this version, a module can read settings without the command.
    if version[..] >= [8, 2][..] {
        assert_sends_leave_notice(&primary, &mut replica);
    } else {
        wait_for_diagnostic(&replica, "CONFIG is renamed");
    }
}

#[test]
fn replica_is_identified_by_its_announced_address() {
    let primary = builder().config(LONG_GRACE).start();
    let announcing = builder().config("replica-announce-ip 127.0.0.9\nreplica-announce-port 9");
    assert_sends_leave_notice(&primary, &mut announcing.config(format_replicaof(&primary)).start());
}

#[test]
fn ordinary_client_cannot_send_heartbeats() {
    let server =
        builder().config("user app on nopass ~* &* +@all -@dangerous +serialock._call").start();
    let mut client = server.client();
    let call = "serialock._call sixteen-bytes-ok junk";
    client.call(call).assert_error("ERR", "");
    client.assert_ok("AUTH app any");
    client.call(call).assert_error("NOPERM", "replica");
}

#[test]
fn forged_sentinel_hello_causes_no_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut replica_set = Sentinel::start(builder().config(LONG_GRACE), 1);
    let sentinel_id = replica_set.server.client().call("SENTINEL MYID").text();
    replica_set.nodes[1].kill();
    // The primary now subscribes to hellos. Sentinel ignores these, since it does not monitor the
    // service.
    let mut publisher = replica_set.nodes[0].client();
    for _ in 0..50 {
        for id in [&sentinel_id, &harness::generate_token()] {
            publisher.call(format!(
                "PUBLISH __sentinel__:hello 127.0.0.1,{port},{id},0,other,127.0.0.1,{port},0"
            ));
        }
        thread::sleep(Duration::from_millis(100));
    }
    assert!(listener.accept().is_err());
    assert_eq!(publisher.get_info_int("serialock_arbiter_voters"), 1);
}
