//! The server's strings.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr;

use redis_module::raw::RedisModuleString;
use smallvec::SmallVec;

use super::server::{Global, Server};

pub(super) type RawString = *mut RedisModuleString;

/// A string of the server's that is live and unchanged for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SharedString<'a>(pub(super) RawString, PhantomData<&'a [u8]>);

impl<'a> SharedString<'a> {
    /// # Safety
    /// `string` must stay alive and unchanged for `'a`.
    pub(super) unsafe fn new(string: *const RedisModuleString) -> Self {
        Self(string.cast_mut(), PhantomData)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut length = 0;
        // SAFETY: the server returns the string's own buffer and its length.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.0, &mut length));
            std::slice::from_raw_parts(start.cast(), length)
        }
    }
}

/// Converts `text` for API functions that take a C string. NUL bytes are escaped.
pub(super) fn to_c_string(text: impl Into<String>) -> CString {
    let text = text.into();
    CString::new(if text.contains('\0') { text.replace('\0', r"\0") } else { text })
        .unwrap_or_default()
}

/// One reference to a server string. It cannot leave the thread that holds the server's lock.
#[repr(transparent)]
pub struct OwnedString(pub(super) RawString);

impl OwnedString {
    pub fn new(_: &Server, bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, and needs no context for it.
        Self(unsafe {
            api!(RedisModule_CreateString(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len()))
        })
    }

    pub fn as_shared(&self) -> SharedString<'_> {
        SharedString(self.0, PhantomData)
    }

    pub fn as_shared_slice(strings: &[Self]) -> &[SharedString<'_>] {
        // SAFETY: both types are a transparent `RawString`, and the strings stay borrowed.
        unsafe { std::slice::from_raw_parts(strings.as_ptr().cast(), strings.len()) }
    }
}

impl Drop for OwnedString {
    fn drop(&mut self) {
        // SAFETY: this is the one release of the reference that `self` holds.
        unsafe { api!(RedisModule_FreeString(ptr::null_mut(), self.0)) }
    }
}

/// An argument of a replicated command, or a field or value of a stream entry.
#[derive(Clone, Copy)]
pub enum ReplicationArg<'a> {
    /// Passed on with no copy.
    Shared(SharedString<'a>),
    Bytes(&'a [u8]),
    /// Interned: the server string is created once.
    Literal(&'static str),
    Integer(i64),
}

impl From<&'static str> for ReplicationArg<'_> {
    fn from(literal: &'static str) -> Self {
        Self::Literal(literal)
    }
}

/// Calls `callback` with `arguments` as server strings.
pub(super) fn with_strings<R>(
    server: &Server,
    arguments: &[ReplicationArg],
    callback: impl FnOnce(&mut [RawString]) -> R,
) -> R {
    let mut owned_strings = SmallVec::<OwnedString, 4>::new();
    let mut create_string = |bytes: &[u8]| {
        owned_strings.push(OwnedString::new(server, bytes));
        owned_strings[owned_strings.len() - 1].0
    };
    let string_for = |argument: &ReplicationArg| match *argument {
        ReplicationArg::Shared(string) => string.0,
        ReplicationArg::Literal(text) => intern_literal(server, text),
        ReplicationArg::Bytes(bytes) => create_string(bytes),
        ReplicationArg::Integer(number) => {
            create_string(itoa::Buffer::new().format(number).as_bytes())
        }
    };
    callback(&mut arguments.iter().map(string_for).collect::<SmallVec<_, 12>>())
}

/// Returns a server string for `text` that is never freed.
fn intern_literal(server: &Server, text: &'static str) -> RawString {
    static LITERALS: Global<Vec<(&str, OwnedString)>> = Global::new(Vec::new());
    let mut literals = LITERALS.borrow(server);
    match literals.iter().find(|(literal, _)| ptr::eq(*literal, text)) {
        Some((_, string)) => string.0,
        None => literals.push_mut((text, OwnedString::new(server, text.as_bytes()))).1.0,
    }
}
