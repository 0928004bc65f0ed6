//! One implementation of a task, described as data.

use crate::client::Step;
use crate::client::resp::OK;

/// Keys that exist before the timing starts.
#[derive(Clone, Copy)]
pub struct Fixture {
    pub prefix: &'static str,
    /// Run once for each key.
    pub steps: &'static [Step],
    /// Run for each member of the one key.
    pub members: &'static [Step],
    pub member_count: u64,
}

impl Fixture {
    pub const fn new(prefix: &'static str, steps: &'static [Step]) -> Self {
        Self { prefix, steps, members: &[], member_count: 1000 }
    }

    pub const fn with_members(mut self, members: &'static [Step]) -> Self {
        self.members = members;
        self
    }

    pub const fn with_member_count(mut self, member_count: u64) -> Self {
        self.member_count = member_count;
        self
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub fixture: Fixture,
    /// Run for every call of a round before its timing starts.
    pub before: &'static [Step],
    pub steps: &'static [Step],
    /// A command that only some servers have.
    pub needs: Option<&'static str>,
}

impl Load {
    pub const fn new(name: &'static str, steps: &'static [Step]) -> Self {
        Self { name, fixture: Fixture::new("absent", &[]), before: &[], steps, needs: None }
    }

    pub const fn lua(steps: &'static [Step]) -> Self {
        Self::new("Lua", steps)
    }

    /// A load named after the newer command that it needs.
    pub const fn requiring_command(command: &'static str, steps: &'static [Step]) -> Self {
        Self::new(command, steps).needing(command)
    }

    pub const fn needing(mut self, command: &'static str) -> Self {
        self.needs = Some(command);
        self
    }

    pub const fn named(mut self, name: &'static str) -> Self {
        self.name = name;
        self
    }

    pub const fn on(mut self, fixture: Fixture) -> Self {
        self.fixture = fixture;
        self
    }

    pub const fn after(mut self, before: &'static [Step]) -> Self {
        self.before = before;
        self
    }
}

/// The baseline: what the server spends on any module command.
pub const NOOP: Load = Load::new("do-nothing command", &[("SERIALOCK.NOOP $key", OK)]);

/// A row of the table of every command: serialock's load, then the alternatives.
pub type Row = &'static [Load];
