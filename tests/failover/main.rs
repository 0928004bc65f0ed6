//! Serials under load while their key changes servers: resharding and Sentinel failovers.

mod cluster;
mod sentinel;

use std::collections::HashSet;

#[track_caller]
fn assert_no_duplicates(serials: &[String]) {
    let mut seen = HashSet::new();
    let duplicates: Vec<_> = serials.iter().filter(|&s| !seen.insert(s)).collect();
    assert!(
        duplicates.is_empty(),
        "{} of {} serials are duplicates, first {}",
        duplicates.len(),
        serials.len(),
        duplicates[0]
    );
}
