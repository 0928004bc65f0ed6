//! `monitoring/` on the real redis_exporter and Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Child, Command, Stdio};

use harness::{Client, Port, Replica, Server, Subscriber, wait_until};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/serialock.lua");
const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");

/// The dashboard's queries, with its variables replaced as Grafana does.
fn list_dashboard_queries() -> Vec<String> {
    let dashboard: serde_json::Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    queries
        .map(|query| query.replace("$instance", ".*").replace("$__rate_interval", "1m"))
        .collect()
}

#[test]
fn script_exports_every_metric_that_the_rules_and_the_dashboard_use() {
    let server = Server::start();
    let metrics =
        server.client().call_args(&["EVAL", &fs::read_to_string(SCRIPT).unwrap(), "0"]).map();
    assert!(metrics.iter().all(|(_, value)| value.number() >= 0));
    let rules = fs::read_to_string(RULES).unwrap() + &list_dashboard_queries().concat();
    let keys =
        Vec::from_iter(rules.split("key=\"").skip(1).filter_map(|rest| rest.split('"').next()));
    assert!(keys.len() > 10);
    for key in keys {
        assert!(metrics.iter().any(|(name, _)| name == key), "{key} is not exported");
    }
}

/// A program that listens on a loopback port until it is dropped.
struct Service(Child, Port);

impl Service {
    fn start(program: &str, arguments: &[String]) -> Self {
        let (mut command, port) = (Command::new(program), Port::reserve());
        command.args(arguments).arg(format!("--web.listen-address=127.0.0.1:{}", port.number()));
        Self(command.stderr(Stdio::null()).spawn().expect("make alerts installs it"), port)
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.1.number())
    }

    /// Only for Prometheus.
    fn run_query(&self, query: &str) -> String {
        let url = format!("http://{}", self.address());
        let output = Command::new("promtool").args(["query", "instant", &url, query]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    fn query_label_values(&self, query: &str, label: &str) -> BTreeSet<String> {
        let marker = format!("{label}=\"");
        self.run_query(query)
            .split(&marker)
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('"')?.0.into()))
            .collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns the rules with a limit of 10 kept names, since 10 million take about 1 GB.
fn read_rules_with_low_name_limit() -> String {
    let (rules, condition) = (fs::read_to_string(RULES).unwrap(), r#"_kept_names"} > 10"#);
    let original_condition = format!("{condition}e6\n");
    assert!(rules.contains(&original_condition), "the rules lack {original_condition}");
    rules.replace(&original_condition, &format!("{condition}\n"))
}

/// Sends `count` calls that do not block the connection, with `$N` in `line` replaced by an index.
fn send_notified_calls(client: &mut Client, subscriber: &Subscriber, line: &str, count: usize) {
    let line = format!("{line} NOTIFY {} $N", subscriber.channel);
    let lines = Vec::from_iter((0..count).map(|index| line.replace("$N", &index.to_string())));
    for reply in client.pipeline_in_chunks(&lines) {
        assert_eq!(reply.code(), None, "{reply:?}");
    }
}

#[test]
#[ignore = "needs Prometheus: make alerts"]
fn each_fault_raises_its_alert() {
    assert!(Command::new("promtool").args(["check", "rules", RULES]).status().unwrap().success());
    let builder = Server::builder().module_args("diagnostics").config("appendonly yes");
    let mut primary = builder.clone().fillable_disk().start();
    let mut replica = Replica::start(builder, &primary);
    let (mut crashed, without_module) =
        (Server::start(), Server::builder().without_module().start());
    let overloaded = Server::builder().config("appendonly yes").start();
    let exporters = [&primary, &replica, &crashed, &without_module, &overloaded].map(|server| {
        let address = format!("--redis.addr=redis://127.0.0.1:{}", server.port());
        Service::start("prometheus-redis-exporter", &[address, format!("--script={SCRIPT}")])
    });
    let directory = tempfile::tempdir().unwrap();
    let (config, targets) =
        (directory.path().join("config"), exporters.each_ref().map(Service::address));
    let rules = directory.path().join("rules");
    fs::write(&rules, read_rules_with_low_name_limit()).unwrap();
    let text = format!(
        "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\nrule_files: [{rules:?}]\n\
         scrape_configs: [{{ job_name: redis, static_configs: [{{ targets: {targets:?} }}] }}]"
    );
    fs::write(&config, text).unwrap();
    let arguments = [
        format!("--config.file={}", config.display()),
        format!("--storage.tsdb.path={}", directory.path().display()),
    ];
    let prometheus = Service::start("prometheus", &arguments);
    // An alert is listed from its first evaluation, while its `for` still runs.
    let alerts = |target: usize| {
        prometheus
            .query_label_values(&format!("ALERTS{{instance={:?}}}", targets[target]), "alertname")
    };
    let wait_for_alerts = |target: usize, names: &[&str]| {
        let names = BTreeSet::from_iter(names.iter().map(|name| format!("Serialock{name}")));
        wait_until(&format!("the alerts are {names:?}"), || alerts(target) == names);
    };

    wait_until("all are scraped", || {
        prometheus.query_label_values("redis_up == 1", "instance").len() == targets.len()
    });
    wait_for_alerts(0, &["NoArbiter"]);
    wait_for_alerts(2, &["NoAof"]);
    wait_for_alerts(3, &["NotReporting"]);
    wait_for_alerts(1, &[]);
    wait_for_alerts(4, &[]);
    for query in list_dashboard_queries() {
        wait_until(&format!("{query} has a result"), || {
            prometheus.run_query(&query).contains("=>")
        });
    }

    // The redo log is created at the first lock, and a directory obstructs its temporary file.
    fs::create_dir(overloaded.get_redo_log_path().with_added_extension("new")).unwrap();
    overloaded.client().call("LOCK.ACQUIRE lock 1h").number();
    let (mut caller, subscriber) = (overloaded.client(), Subscriber::connect(overloaded.port()));
    // The first call of each key waits, and 3,000 waits in 5 minutes are the limit.
    send_notified_calls(&mut caller, &subscriber, "SERIAL.NEXT serial$N 7", 4000);
    send_notified_calls(&mut caller, &subscriber, "SERIAL.NEXT invoice 7 FOR document$N", 11);
    send_notified_calls(&mut caller, &subscriber, "LOCK.ACQUIRE lock 1h WAIT 1h", 10_001);
    let load_alerts = ["RedoLogFailing", "SerialsWaiting", "ManyKeptNames", "ManyWaiting"];
    wait_for_alerts(4, &load_alerts);
    caller.assert_ok("ACL SETUSER default -serialock._call");
    let _mute_replica = Replica::start_without_sync(Server::builder(), &overloaded);

    for line in ["STOCK.SET sale 5", "STOCK.RESERVE sale buyer order"] {
        crashed.client().assert_ok(line);
    }
    crashed.restart_after_power_cut();
    crashed.client().assert_ok("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru");
    wait_for_alerts(2, &["NoAof", "MayEvict", "InDoubt"]);

    crashed.client().assert_ok("SERIALOCK.RESUME");
    crashed.client().call(format!("JOB.CLAIM job {} EVERY 1s", harness::generate_token())).number();
    crashed.client().assert_ok("SERIAL.SEED full 90");
    crashed.client().call("SERIAL.NEXT full 2").text();
    // A job is overdue after 10 s.
    std::thread::sleep(std::time::Duration::from_secs(10));
    wait_for_alerts(2, &["NoAof", "MayEvict", "JobOverdue", "SeriesNearlyFull"]);

    wait_for_alerts(4, &[&load_alerts[..], &["ReplicaMute", "NoArbiter"]].concat());

    let mut client = primary.client();
    primary.expect_panics();
    client.call("SERIALOCK.PANIC");
    replica.proxy.black_hole();
    client.call("LOCK.ACQUIRE lock 1s").assert_error("NOREPLICAS", "");
    client.assert_ok("SERIALOCK.RESUME");
    wait_for_alerts(0, &["Panicked", "GrantsTimingOut", "ReplicaNotInSync"]);
    replica.proxy.close();
    replica.restart();
    wait_for_alerts(1, &["ReplicaStale"]);

    client.assert_ok("CONFIG SET appendonly no");
    primary.fill_disk();
    client.call("SERIAL.NEXT serial 7").assert_error("IOERR", "");
    wait_until("the ledger fails", || alerts(0).contains("SerialockLedgerFailing"));
}
