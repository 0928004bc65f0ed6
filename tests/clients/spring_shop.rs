//! `examples/spring-shop` as three JVMs under load, with one fault per simulated hour.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use harness::{Port, Sentinel, generate_token, wait_until};

use crate::deployment::builder_with_running_clock;
use crate::jvm::{JVM_TIMEOUT, Jvm, sentinel_properties};
use crate::shop::Shop;

const JAR: &str = "examples/spring-shop/target/spring-shop.jar";
const STOCK_PER_HOUR: usize = 15;
const SOLD_OUT: u16 = 409;

/// The HTTP status and body, or `None` if that instance is down or cannot reach Redis.
fn try_request(port: &Port, line: &str) -> Option<(u16, String)> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).ok()?;
    socket.set_read_timeout(Some(JVM_TIMEOUT)).unwrap();
    socket.write_all(format!("{line} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    socket.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    let status = head.split(' ').nth(1)?.parse().ok()?;
    // A duplicate number violates a primary key, which gives status 500.
    assert!([200, SOLD_OUT, 503].contains(&status), "{line}: {response}");
    (status != 503).then(|| (status, body.into()))
}

/// Simulates a round-robin load balancer and its clients.
#[derive(Default)]
struct Traffic {
    request_count: AtomicUsize,
    rejection_count: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Traffic {
    fn request(&self, ports: &[Port], line: &str) -> (u16, String) {
        let start = Instant::now();
        loop {
            let port = &ports[self.request_count.fetch_add(1, SeqCst) % ports.len()];
            if let Some(response) = try_request(port, line) {
                return response;
            }
            assert!(start.elapsed() < JVM_TIMEOUT, "no instance of the shop serves {line}");
            sleep(Duration::from_millis(20));
        }
    }

    /// Returns the work order numbers and pickup codes that it received, and the number of units
    /// that it bought.
    fn run_customer(&self, ports: &[Port]) -> (Vec<String>, usize) {
        let _stop = StopOnDrop(self);
        let (mut numbers, mut bought) = (Vec::new(), 0);
        while !self.is_stopped.load(SeqCst) {
            for line in ["POST /work-orders?title=lift", "POST /pickups?parcel=box"] {
                numbers.push(self.request(ports, line).1);
            }
            match self
                .request(ports, &format!("PUT /sale/orders/{0}?buyer={0}", generate_token()))
                .0
            {
                SOLD_OUT => drop(self.rejection_count.fetch_add(1, SeqCst)),
                _ => bought += 1,
            }
            sleep(Duration::from_millis(100));
        }
        (numbers, bought)
    }

    fn wait_for_sold_out(&self) {
        let (start, before) = (Instant::now(), self.rejection_count.load(SeqCst));
        // More rejections than can have been in flight before the restock.
        while self.rejection_count.load(SeqCst) < before + 5 {
            assert!(
                !self.is_stopped.load(SeqCst) && start.elapsed() < JVM_TIMEOUT,
                "timed out waiting for the sale to sell out"
            );
            sleep(Duration::from_millis(20));
        }
    }
}

/// Stops the other threads when one panics.
struct StopOnDrop<'a>(&'a Traffic);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, SeqCst);
    }
}

#[test]
fn three_instances_issue_no_duplicate_and_miss_no_tick() {
    // The clock jumps by an hour at a time, which must not time out replication.
    let mut replica_set = Sentinel::start(
        builder_with_running_clock().config("appendonly yes").config("repl-timeout 86400"),
        1,
    );
    let (clock, shop) =
        (replica_set.nodes[0].clock().clone(), Shop::create("PRAGMA journal_mode=WAL"));
    let ports = [(); 3].map(|()| Port::reserve());
    let mut jvms =
        Vec::from_iter(ports.iter().map(|port| start_instance(port, &replica_set, &shop)));
    jvms.iter_mut().for_each(|jvm| jvm.wait_for_output("Started Shop"));
    let traffic = Traffic::default();
    traffic.request(&ports, "PUT /sale?total=0");

    type Step = fn(&mut Sentinel, &mut Vec<Jvm>);
    let faults: [(Step, Step); 5] = [
        (|_, _| {}, |_, _| {}),
        (|replica_set, _| replica_set.nodes[1].kill(), |replica_set, _| end_outage(replica_set, 1)),
        (|replica_set, _| replica_set.nodes[0].kill(), |replica_set, _| end_outage(replica_set, 0)),
        (|replica_set, _| replica_set.nodes[0].kill(), |replica_set, _| fail_over(replica_set)),
        (|_, jvms| drop(jvms.pop()), |_, _| {}),
    ];
    let customers = scope(|threads| {
        let _stop = StopOnDrop(&traffic);
        let customers = [(); 4].map(|()| threads.spawn(|| traffic.run_customer(&ports)));
        for (hour, (fault, repair)) in faults.into_iter().enumerate() {
            traffic.request(&ports, &format!("PUT /sale?total={}", (hour + 1) * STOCK_PER_HOUR));
            fault(&mut replica_set, &mut jvms);
            // Each instance fires once during the fault, as its scheduler would.
            let firings = ports
                .each_ref()
                .map(|port| threads.spawn(move || try_request(port, "POST /billing")));
            repair(&mut replica_set, &mut jvms);
            let responses = firings.into_iter().filter_map(|firing| firing.join().unwrap());
            assert_eq!(responses.count(), jvms.len());
            traffic.wait_for_sold_out();
            clock.advance(Duration::from_secs(3600));
        }
        traffic.is_stopped.store(true, SeqCst);
        customers.map(|customer| customer.join().unwrap())
    });

    let numbers = Vec::from_iter(customers.iter().flat_map(|customer| &customer.0));
    assert_eq!(HashSet::<_>::from_iter(&numbers).len(), numbers.len());
    let stock = faults.len() * STOCK_PER_HOUR;
    assert_eq!(customers.iter().map(|customer| customer.1).sum::<usize>(), stock);
    assert_eq!(shop.query_column("SELECT name FROM orders").len(), stock);
    // The real scheduler may fire too, and bill the hour after the last.
    let bills =
        shop.query_column("SELECT hour FROM bills WHERE hour < '2027-01-02T15' ORDER BY hour");
    assert_eq!(bills, [10, 11, 12, 13, 14].map(|hour| format!("2027-01-02T{hour}:00:00Z")));

    for body in ["old", "new"] {
        traffic.request(&ports, &format!("PUT /pages/home?body={body}"));
        assert_eq!(traffic.request(&ports, "GET /pages/home").1, body);
    }
    shop.sql.execute("DELETE FROM pages", []).unwrap();
    assert_eq!(traffic.request(&ports, "GET /pages/home").1, "new");
}

fn start_instance(port: &Port, replica_set: &Sentinel, shop: &Shop) -> Jvm {
    let instance_properties = [
        "server.address=127.0.0.1".into(),
        format!("server.port={}", port.number()),
        format!("shop.database={}", shop.file()),
    ];
    // Killed JVMs leave their temporary files behind, so these go in the database's directory.
    let directory = std::path::Path::new(shop.file()).parent().unwrap().display();
    let properties = sentinel_properties(replica_set).into_iter().chain(instance_properties);
    let java = [format!("-Djava.io.tmpdir={directory}"), "-jar".into(), JAR.into()];
    Jvm::start(JAR, java.into_iter().chain(properties.map(|property| format!("--{property}"))))
}

/// The delay lets the instances' firings arrive during the outage.
fn end_outage(replica_set: &mut Sentinel, node: usize) {
    sleep(Duration::from_millis(1500));
    restart_node(replica_set, node);
}

fn restart_node(replica_set: &mut Sentinel, node: usize) {
    replica_set.nodes[node].restart();
    replica_set.wait_until_stable();
}

/// Sentinel detects that the primary is down and promotes the replica. Then the old primary
/// restarts.
fn fail_over(replica_set: &mut Sentinel) {
    replica_set.shorten_periods();
    replica_set.set("down-after-milliseconds 2000 failover-timeout 5000");
    wait_until("Sentinel promotes the replica", || replica_set.primary() == 1);
    replica_set.set("down-after-milliseconds 30000");
    restart_node(replica_set, 0);
}
