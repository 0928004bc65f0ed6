//! Durations and instants, as people type them and as programs print them.

mod durations;
mod instants;

use harness::{Reply, Server};

fn start_frozen_server() -> Server {
    Server::builder().clock_at("2027-01-02T10:00:00Z").start()
}

/// The values that an error suggests: the words after `write` that start with a digit.
fn extract_suggestions(error: &Reply) -> Vec<&str> {
    let advice = error.error().split_once(": write").map_or("", |(_, advice)| advice);
    let words = advice.split([' ', ',', '(', ')']);
    let is_value = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    // As in "RFC 3339" and "30 days".
    words.filter(is_value).filter(|word| !["3339", "30"].contains(word)).collect()
}
