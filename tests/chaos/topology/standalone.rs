//! A standalone server, with no replicas.

use fastrand::Rng;
use harness::{Builder, Server};

use super::{Topology, inject_common};
use crate::fault::Fault;

pub struct Standalone([Server; 1]);

impl Topology for Standalone {
    const NAME: &str = "standalone";
    const SPECIFIC_FAULTS: &[Fault] = Fault::PRIMARY_FAULTS;
    const COMMON_FAULTS: &[&[Fault]] = &[];

    fn start(builder: Builder, _: bool) -> Self {
        Self([builder.start()])
    }

    fn nodes(&mut self) -> &mut [Server] {
        &mut self.0
    }

    fn primary(&self, _tag: &str) -> usize {
        0
    }

    fn replicas(&self, _primary: usize) -> Vec<usize> {
        Vec::new()
    }

    fn inject(&mut self, fault: Fault, tag: &str, rng: &mut Rng) {
        inject_common(self, fault, tag, rng);
    }

    fn wait_until_stable(&self) {}
}
