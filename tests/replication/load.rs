//! A client that continuously acquires confirmed locks and measures outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use harness::{Server, wait_until};

#[derive(Debug, Default)]
pub struct LoadReport {
    /// Each lasts from the first failed call to the next grant.
    pub outages: Vec<Duration>,
    pub slowest_grant: Duration,
}

impl LoadReport {
    pub fn max_wait(&self) -> Duration {
        self.outages.iter().copied().max().unwrap_or_default().max(self.slowest_grant)
    }
}

pub struct Load {
    grants: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<LoadReport>,
}

impl Load {
    #[track_caller]
    pub fn start(server: &Server) -> Self {
        let (grants, stop) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (mut client, counted, stopped) = (server.client(), grants.clone(), stop.clone());
        let thread = thread::spawn(move || {
            let (mut report, mut failing_since) = (LoadReport::default(), None);
            // The first lock may also wait for the disk and the startup wait.
            client.call(format!("LOCK.ACQUIRE {{a}}{} 5s", harness::generate_token()));
            while !stopped.load(SeqCst) {
                let started = Instant::now();
                let reply =
                    client.call(format!("LOCK.ACQUIRE {{a}}{} 5s", harness::generate_token()));
                if reply.is_error("NOREPLICAS") {
                    failing_since.get_or_insert(started);
                } else {
                    reply.number();
                    report.slowest_grant = report.slowest_grant.max(started.elapsed());
                    report.outages.extend(failing_since.take().map(|since| since.elapsed()));
                    counted.fetch_add(1, SeqCst);
                }
                thread::sleep(Duration::from_millis(10));
            }
            report
        });
        let load = Self { grants, stop, thread };
        load.wait_for_grants();
        load
    }

    #[track_caller]
    pub fn wait_for_grants(&self) {
        let before = self.grants.load(SeqCst);
        wait_until("locks are granted", || self.grants.load(SeqCst) > before + 3);
    }

    /// Waits until locks are granted, then stops the client.
    #[track_caller]
    pub fn finish(self) -> LoadReport {
        self.wait_for_grants();
        self.stop.store(true, SeqCst);
        self.thread.join().expect("the load's client")
    }
}
