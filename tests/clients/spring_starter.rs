//! The JUnit tests in `java/`: each driver on each Boot version, standalone, on Sentinel and on
//! Cluster.

use std::fs;
use std::thread::scope;

use harness::{Builder, Cluster, Pair, Port, Postgres, Sentinel, Server};

use crate::deployment::TlsDeployments;
use crate::jvm::{Jvm, sentinel_properties};
use crate::program::ROOT;

fn describe_tls_suites(secured: &TlsDeployments) -> [String; 3] {
    let bundle = [
        ("truststore.certificate", "ca-cert"),
        ("keystore.certificate", "cert"),
        ("keystore.private-key", "key"),
    ]
    .map(|(name, kind)| {
        let file = secured.certificates.file(kind);
        format!("spring.ssl.bundle.pem.redis.{name}=file:{}", file.display())
    });
    let [standalone, sentinel, cluster] = secured.ports.each_ref().map(Port::number);
    [
        format!("host=127.0.0.1 spring.data.redis.port={standalone}"),
        format!("sentinel.master=main spring.data.redis.sentinel.nodes=127.0.0.1:{sentinel}"),
        format!("cluster.nodes=127.0.0.1:{cluster}"),
    ]
    .map(|properties| {
        let bundle = bundle.join(" ");
        format!(
            "connection spring.data.redis.{properties} spring.data.redis.ssl.bundle=redis {bundle}"
        )
    })
}

fn start_with_full_disk() -> Server {
    let server = Server::builder().fillable_disk().start();
    let mut client = server.client();
    client.call("SERIAL.NEXT first 3").text();
    server.fill_disk();
    client.call("SERIAL.NEXT second 3").assert_error("IOERR", "ledger");
    server
}

/// The replica is in doubt once it is promoted.
fn start_with_stale_replica(builder: &Builder) -> Pair {
    let mut pair = Pair::start_with(builder.clone());
    pair.partition_replica();
    pair.replica.kill();
    pair.replica.restart();
    pair
}

/// The servers of one driver's suites. Suites run concurrently, so no two share a server.
struct DriverDeployments {
    /// For the tests of every deployment, those tagged `once`, and those tagged `faults`.
    standalone: [Server; 3],
    secured: TlsDeployments,
    replica_set: Sentinel,
    cluster: Cluster,
    hostname_cluster: Cluster,
    replicated_cluster: Cluster,
    empty_node: Server,
    stale: Pair,
    original: Server,
    replacement: Server,
}

impl DriverDeployments {
    fn start() -> Self {
        let builder = Server::builder().config("user app on >secret ~* &serialock:* +@all");
        let hostnames =
            "cluster-announce-hostname localhost\ncluster-preferred-endpoint-type hostname";
        scope(|threads| {
            let cluster = threads.spawn(|| Cluster::start(builder.clone(), 3, 0));
            let hostname_cluster =
                threads.spawn(|| Cluster::start(builder.clone().config(hostnames), 2, 0));
            let replicated_cluster = threads.spawn(|| Cluster::start(builder.clone(), 3, 1));
            Self {
                standalone: [(); 3].map(|()| builder.clone().start()),
                secured: TlsDeployments::start(&builder),
                replica_set: Sentinel::start(builder.clone(), 1),
                empty_node: builder.clone().config("cluster-enabled yes").start(),
                stale: start_with_stale_replica(&builder),
                original: builder.clone().start(),
                replacement: builder.clone().start(),
                cluster: cluster.join().unwrap(),
                hostname_cluster: hostname_cluster.join().unwrap(),
                replicated_cluster: replicated_cluster.join().unwrap(),
            }
        })
    }

    /// Returns the tag expression and the properties of each suite.
    fn describe_suites(&self, driver: &str) -> Vec<String> {
        let [standalone, once, faults] = self.standalone.each_ref().map(|server| {
            format!(
                "spring.data.redis.host=127.0.0.1 spring.data.redis.port={} \
                 spring.data.redis.database=3",
                server.port()
            )
        });
        let replicated_ports = Vec::from_iter(
            self.replicated_cluster.nodes.iter().map(|node| node.port().to_string()),
        );
        let seed = |cluster: &Cluster, host| {
            format!("spring.data.redis.cluster.nodes={host}:{}", cluster.nodes[0].port())
        };
        let suites = [
            format!(
                "once {once} port.stale.replica={} port.original={} port.replacement={}",
                self.stale.replica.port(),
                self.original.port(),
                self.replacement.port()
            ),
            format!(
                "faults {faults} port.empty.cluster.node={} ports.replicated.cluster={}",
                self.empty_node.port(),
                replicated_ports.join(",")
            ),
            format!("!once&!faults&!cluster {standalone}"),
            format!("!once&!faults&!cluster {}", sentinel_properties(&self.replica_set).join(" ")),
            format!("!once&!faults {}", seed(&self.cluster, "127.0.0.1")),
            format!("cluster {}", seed(&self.hostname_cluster, "localhost")),
        ];
        (suites.into_iter().chain(describe_tls_suites(&self.secured)))
            .map(|suite| format!("{suite} spring.data.redis.client-type={driver}"))
            .collect()
    }
}

fn run_junit_suites(boot: &str) {
    let (lettuce, jedis, postgres) = scope(|threads| {
        let [lettuce, jedis] = [(); 2].map(|()| threads.spawn(DriverDeployments::start));
        let postgres = Postgres::start();
        (lettuce.join().unwrap(), jedis.join().unwrap(), postgres)
    });
    let without_module = Server::builder().without_module().start();
    let (full, stopped) = (start_with_full_disk(), Port::reserve());
    let directory = format!(".tools/spring-tests/{boot}");
    let java = [
        "-Xmx1g".into(),
        // The pause of a full collection could outlast a lease in another suite.
        "-XX:-UseSerialGC".into(),
        "-XX:+UseG1GC".into(),
        "-XX:+ExplicitGCInvokesConcurrent".into(),
        // Otherwise each start-up would reset the logging of the other suites.
        "-Dorg.springframework.boot.logging.LoggingSystem=none".into(),
        format!("-Dport.without.module={}", without_module.port()),
        format!("-Dport.with.full.disk={}", full.port()),
        format!("-Dport.postgres={}", postgres.port()),
        format!("-Dport.stopped={}", stopped.number()),
        format!("--class-path={directory}/classes:{directory}/dependency/*"),
        "runner.Main".into(),
    ];
    let suites = [lettuce.describe_suites("lettuce"), jedis.describe_suites("jedis")].concat();
    let suite_count = suites.len();
    let mut jvm = Jvm::start(&format!("{directory}/.built"), java.into_iter().chain(suites));
    jvm.wait_for_exit();
    assert_eq!(jvm.output().matches(" passed with ").count(), suite_count, "{}", jvm.output());
}

#[test]
fn boot_3_with_lettuce_and_jedis() {
    run_junit_suites("3.5.16");
}

#[test]
fn boot_4_with_lettuce_and_jedis() {
    run_junit_suites("4.2.1");
}

#[test]
fn starter_works_on_jedis_without_its_optional_libraries() {
    const OMITTED_JARS: &str = "actuator health hibernate integration kotlin lettuce metrics \
        micrometer-core netty r2dbc reactive-streams reactor redisson rxjava shedlock";
    for boot in ["3.5.16", "4.2.1"] {
        let (server, directory) = (Server::start(), format!(".tools/spring-tests/{boot}"));
        let jars = fs::read_dir(format!("{ROOT}/{directory}/dependency")).unwrap();
        let class_path = jars
            .map(|jar| jar.unwrap().file_name().into_string().unwrap())
            .filter(|jar| !OMITTED_JARS.split(' ').any(|word| jar.contains(word)))
            .fold(format!("{directory}/classes"), |path, jar| {
                format!("{path}:{directory}/dependency/{jar}")
            });
        let java = [
            format!("--class-path={class_path}"),
            "minimal.Application".into(),
            "--serialock.cache.enabled=true".into(),
            "--spring.data.redis.host=127.0.0.1".into(),
            format!("--spring.data.redis.port={}", server.port()),
        ];
        Jvm::start(&format!("{directory}/.built"), java).wait_for_exit();
        let mut client = server.client();
        assert_eq!(client.call("JOB.INFO report").field("state"), "done");
        assert_eq!(client.call("EXISTS serialock:cache:fences::latest"), 1);
    }
}
