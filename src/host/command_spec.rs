//! An entry of the command table: the only source of arity, key specs, flags, ACL categories,
//! `COMMAND DOCS` and argument names.

pub struct CommandSpec<Handler> {
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    /// The release that added it.
    pub since: &'static str,
    /// It takes constant time for each key, which is the server's `fast` flag.
    pub is_fast: bool,
    pub access: Access,
    /// It writes its first key, and depends on that key's ledger records. Such a call is deferred
    /// while records are being fetched from another server.
    pub uses_ledger_records: bool,
    /// The fixed arguments. Any of them may be a key, and so may an option.
    pub operands: &'static [Param],
    /// The keywords that may follow.
    pub options: &'static [Param],
    pub run: Handler,
}

impl<Handler> CommandSpec<Handler> {
    /// Whether the first argument is a key.
    pub fn has_key(&self) -> bool {
        self.operands.first().is_some_and(Param::is_key)
    }

    /// Whether the command accepts `NOTIFY`. Any write to a key may have to wait, but a command
    /// that is not fast may reply with an array, which `NOTIFY` cannot publish.
    pub fn supports_notify(&self) -> bool {
        matches!(self.access, Access::WriteDenyOom | Access::Write | Access::Dangerous)
            && self.is_fast
            && self.operands.first().is_some_and(|first| first.kind == ParamKind::Key)
    }
}

/// What a command does to the keys among its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Writes, and is refused when memory is full.
    WriteDenyOom,
    /// Writes, and still runs when memory is full.
    Write,
    /// Discards data that a guarantee depends on: `@dangerous`.
    Dangerous,
    /// Reads keys that it does not name, so key patterns in an ACL do not restrict it.
    Admin,
    /// Sent by a primary or read from the AOF; refused from anyone else.
    Replay,
    /// Sent by the module of another server of the replica set. It touches no key.
    Peer,
}

pub struct Param {
    pub name: &'static str,
    pub kind: ParamKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParamKind {
    Key,
    /// As the last operand of a command with no options: `key [key ...]`.
    Keys,
    /// As the last option: `[ALSO key]...`, or `[ALSO key qty]...`. Nothing may follow it, so that
    /// one key spec finds every key.
    Also {
        has_qty: bool,
    },
    /// A channel and an id. No command lists it: see [`CommandSpec::supports_notify`].
    NotifyOption,
    Text,
    Integer,
    Duration,
    Instant,
    /// A keyword with no value.
    Flag,
    /// As the first option: a value with no keyword, directly after the operands.
    Positional,
}

impl Param {
    pub const KEY: Self = Self::new("key", ParamKind::Key);
    pub const KEYS: Self = Self::new("key", ParamKind::Keys);
    pub const ALSO: Self = Self::new("ALSO", ParamKind::Also { has_qty: false });
    pub const ALSO_WITH_QTY: Self = Self::new("ALSO", ParamKind::Also { has_qty: true });
    pub const NOTIFY: Self = Self::new("NOTIFY", ParamKind::NotifyOption);
    pub const TOKEN: Self = Self::new("token", ParamKind::Text);
    pub const ASYNC: Self = Self::new("ASYNC", ParamKind::Flag);
    pub const COUNT: Self = Self::new("COUNT", ParamKind::Integer);
    /// With `COUNT`: the reply is only the first of the numbers.
    pub const RANGE: Self = Self::new("RANGE", ParamKind::Flag);
    pub const WAIT: Self = Self::new("WAIT", ParamKind::Duration);

    pub const fn new(name: &'static str, kind: ParamKind) -> Self {
        Self { name, kind }
    }

    #[inline]
    pub fn matches_name(&self, argument: &[u8]) -> bool {
        self.name.as_bytes().eq_ignore_ascii_case(argument) && self.kind != ParamKind::Positional
    }

    pub fn takes_value(&self) -> bool {
        !matches!(self.kind, ParamKind::Flag | ParamKind::Positional)
    }

    pub fn is_key(&self) -> bool {
        self.kind == ParamKind::Key || self.key_step().is_some()
    }

    /// For keys that repeat to the end of the call: how many arguments apart they are.
    pub fn key_step(&self) -> Option<usize> {
        match self.kind {
            ParamKind::Keys => Some(1),
            ParamKind::Also { has_qty } => Some(2 + usize::from(has_qty)),
            _ => None,
        }
    }
}
