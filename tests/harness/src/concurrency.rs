//! Concurrent clients.

use std::sync::Barrier;
use std::thread;

use crate::{Client, Server};

impl Server {
    /// Connects `client_count` clients, calls `run` for all of them concurrently, and returns the
    /// results.
    pub fn run_concurrent_clients<T: Send>(
        &self,
        client_count: usize,
        run: impl Fn(usize, &mut Client) -> T + Sync,
    ) -> Vec<T> {
        let connections: Vec<_> = (0..client_count).map(|_| self.client()).collect();
        let (start, run) = (&Barrier::new(client_count), &run);
        thread::scope(|scope| {
            let spawn = |(index, mut client)| {
                scope.spawn(move || {
                    start.wait();
                    run(index, &mut client)
                })
            };
            let threads: Vec<_> = connections.into_iter().enumerate().map(spawn).collect();
            threads.into_iter().map(|handle| handle.join().expect("a client failed")).collect()
        })
    }
}
