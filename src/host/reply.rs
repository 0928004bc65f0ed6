//! Reply values, and their conversion to module API calls.

use std::ffi::{CStr, c_long};

use smallvec::SmallVec;
use triomphe::Arc;

use super::server::Server;
use super::string::to_c_string;

/// A string that needs no allocation at the size of a serial, an ID or a fence.
pub type Text = SmallVec<u8, 40>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Nil,
    Status(&'static CStr),
    Text(Text),
    /// A RESP3 verbatim string, which `redis-cli` prints unescaped.
    Verbatim(String),
    Shared(Arc<[u8]>),
    Integer(i64),
    StringArray(StringArray),
    Array(Vec<Reply>),
    Map(Vec<(&'static str, Reply)>),
}

/// An array of strings in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StringArray {
    bytes: Vec<u8>,
    end_offsets: Vec<usize>,
}

impl StringArray {
    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.end_offsets.push(self.bytes.len());
    }
}

impl Reply {
    pub const OK: Self = Self::Status(c"OK");

    pub fn text(bytes: impl AsRef<[u8]>) -> Self {
        Self::Text(Text::from(bytes.as_ref()))
    }

    /// A number as a string, which no client rounds.
    pub fn decimal(number: impl itoa::Integer) -> Self {
        Self::text(itoa::Buffer::new().format(number))
    }

    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }

    /// The bytes of a [`Reply::Text`]; empty for any other reply.
    pub fn as_text(&self) -> &[u8] {
        if let Self::Text(text) = self { text } else { &[] }
    }

    fn write_to(&self, server: &Server) {
        let ctx = server.ctx;
        // SAFETY: the server copies what it is given, and each length is followed by that many items.
        unsafe {
            match self {
                Self::Nil => _ = api!(RedisModule_ReplyWithNull(ctx)),
                Self::Status(status) => {
                    _ = api!(RedisModule_ReplyWithSimpleString(ctx, status.as_ptr()))
                }
                Self::Text(text) => server.send_text(text),
                Self::Verbatim(text) => {
                    _ = api!(RedisModule_ReplyWithVerbatimString(
                        ctx,
                        text.as_ptr().cast(),
                        text.len()
                    ))
                }
                Self::Shared(text) => server.send_text(text),
                Self::Integer(number) => _ = api!(RedisModule_ReplyWithLongLong(ctx, *number)),
                Self::StringArray(strings) => {
                    api!(RedisModule_ReplyWithArray(ctx, strings.end_offsets.len() as c_long));
                    let mut start = 0;
                    for &end in &strings.end_offsets {
                        server.send_text(&strings.bytes[start..end]);
                        start = end;
                    }
                }
                Self::Array(items) => {
                    api!(RedisModule_ReplyWithArray(ctx, items.len() as c_long));
                    items.iter().for_each(|item| item.write_to(server));
                }
                Self::Map(fields) => {
                    api!(RedisModule_ReplyWithMap(ctx, fields.len() as c_long));
                    for (name, value) in fields {
                        server.send_text(name.as_bytes());
                        value.write_to(server);
                    }
                }
            }
        }
    }
}

impl From<Option<Reply>> for Reply {
    fn from(reply: Option<Reply>) -> Self {
        reply.unwrap_or(Self::Nil)
    }
}

impl Server {
    /// Replies to the client of the running command.
    #[inline(always)]
    pub fn send_reply(&self, result: Result<&Reply, &impl ToString>) {
        match result {
            Ok(Reply::Text(text)) => self.send_text(text),
            Ok(reply) => reply.write_to(self),
            Err(error) => self.send_error(error),
        }
    }

    #[inline(always)]
    fn send_text(&self, text: &[u8]) {
        let (start, length) = (text.as_ptr().cast(), text.len());
        // SAFETY: the context is live, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithStringBuffer(self.ctx, start, length)) };
    }

    #[cold]
    fn send_error(&self, error: &impl ToString) {
        let line = to_c_string(error.to_string());
        // SAFETY: the context is live, and the server copies the line.
        unsafe { api!(RedisModule_ReplyWithError(self.ctx, line.as_ptr())) };
    }
}
