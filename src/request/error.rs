//! The errors that clients see. Each names its cause and its remedy.

use std::fmt::{self, Write};

use crate::codec::DecodeError;
use crate::host::key::WrongType;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("ERR {0}")]
    Invalid(String),
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("FULL {0}")]
    Full(String),
    #[error(
        "NOREPLICAS an in-sync replica has not confirmed, so the outcome is unknown: resend the command. If the replica will not return, SERIALOCK.RESUME continues without it"
    )]
    NoReplicas,
    #[error("NOSEED {0}")]
    NoSeed(String),
    /// The server may have forgotten a grant.
    #[error("UNSURE {0}")]
    Unsure(String),
    #[error("IOERR {0}")]
    Io(String),
    /// An error whose text never varies, code included.
    #[error("{0}")]
    Static(&'static str),
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("READONLY You can't write against a read only replica.")]
    ReadOnly,
    /// A complete error line with its code, such as `MOVED`.
    #[error("{0}")]
    Raw(String),
}

impl Error {
    /// Cold, so that the compiler optimizes the path on which a check passes.
    #[cold]
    #[inline(never)]
    pub fn format_invalid(message: fmt::Arguments) -> Self {
        Self::Invalid(message.to_string())
    }
}

impl From<WrongType> for Error {
    #[cold]
    #[inline(never)]
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Builds an `ERR` from a format string.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::request::Error::format_invalid(format_args!($($message)*)) };
}

/// Shows a user's bytes in a message: shortened, on one line, with readable text left readable.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN_CHARACTERS: usize = 64;
        formatter.write_char('\'')?;
        let mut shown_count = 0;
        // A character has at most four bytes, so this slice never splits one that is shown.
        for chunk in self.0[..self.0.len().min(4 * (MAX_SHOWN_CHARACTERS + 1))].utf8_chunks() {
            let characters = chunk.valid().chars().map(Ok);
            for unit in characters.chain(chunk.invalid().iter().map(Err)) {
                match unit {
                    _ if shown_count == MAX_SHOWN_CHARACTERS => return formatter.write_str("...'"),
                    Ok(control) if control.is_control() => {
                        write!(formatter, "{}", control.escape_debug())?
                    }
                    Ok(character) => formatter.write_char(character)?,
                    Err(byte) => write!(formatter, "\\x{byte:02x}")?,
                }
                shown_count += 1;
            }
        }
        formatter.write_char('\'')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_keeps_text_and_escapes_the_rest() {
        assert_eq!(Quoted("订单".as_bytes()).to_string(), "'订单'");
        assert_eq!(Quoted(b"a\r\n\0\xff").to_string(), r"'a\r\n\0\xff'");
        let long = Quoted("一".repeat(1000).as_bytes()).to_string();
        assert_eq!(long, format!("'{}...'", "一".repeat(64)));
    }
}
