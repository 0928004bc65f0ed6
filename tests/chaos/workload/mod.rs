//! The clients' workloads, and the invariants of their replies.

mod documents;
mod jobs;
mod locks;
mod numbers;
mod outages;
mod recoveries;
mod revocations;
mod sales;

use std::collections::HashSet;

use harness::ClusterClient;

use crate::client::ChaosClient;
use crate::journal::Journal;

pub use documents::Documents;
pub use jobs::Jobs;
pub use locks::Locks;
pub use numbers::Numbers;
pub use outages::Outages;
pub use recoveries::Recoveries;
pub use revocations::Revocations;
pub use sales::Sales;

/// Shared by its clients.
pub trait Workload: Sync {
    /// Makes and records a few calls. `None` if one of them got no reply.
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()>;

    /// The checks that run after the clients have stopped.
    fn audit(&self, _primary: &mut ClusterClient, _journal: &Journal) {}
}

/// Returns the keys of `kind` that `SERIALOCK.SCAN` lists on the primary that serves `tag`.
fn scan_keys(primary: &mut ClusterClient, kind: &str, tag: &str) -> HashSet<String> {
    // In a cluster, this redirects the client.
    primary.call(format!("EXISTS {{{tag}}}"));
    let (mut keys, mut cursor) = (HashSet::new(), String::from("0"));
    loop {
        let page = primary.call(format!("SERIALOCK.SCAN {kind} {cursor} MATCH *{{{tag}}}*"));
        keys.extend(page.array()[1].array().iter().map(|entry| entry.field("key").text()));
        cursor = page.array()[0].text();
        if cursor == "0" {
            return keys;
        }
    }
}
