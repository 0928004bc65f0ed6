//! The part of RESP needed to find where a reply ends and check it, without copying.

use anyhow::{Result, ensure};

/// What a reply must be for its timing to count.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Nil,
    Integer,
    /// A string of any content.
    Text,
    /// A string, status or integer with this content.
    Is(&'static str),
    /// A string of the size that the row stored.
    Value,
    /// An array of such strings, with no nil among them.
    Values,
    /// An array that is not empty.
    Array,
    Error(&'static str),
    /// These bytes, anywhere in the reply.
    Has(&'static str),
}

pub const OK: Expect = Expect::Is("OK");
pub const ONE: Expect = Expect::Is("1");

impl Expect {
    pub fn check(self, reply: &[u8], value_bytes: usize) -> Result<()> {
        let kind = reply[0];
        let text = kind == b'$' && !is_nil(reply);
        let matches = match self {
            Self::Nil => is_nil(reply),
            Self::Integer => kind == b':',
            Self::Text => text,
            Self::Is(word) => (text || b"+:".contains(&kind)) && body(reply) == word.as_bytes(),
            Self::Value => text && body(reply).len() == value_bytes,
            Self::Values => {
                let header = line_length(reply).unwrap_or_default();
                let each = format!("${value_bytes}\r\n\r\n").len() + value_bytes;
                kind == b'*' && reply.len() == header + each * parse_number(&reply[1..header - 2])
            }
            Self::Array => kind == b'*' && !b"-0".contains(&reply[1]),
            Self::Error(code) => kind == b'-' && reply[1..].starts_with(code.as_bytes()),
            Self::Has(part) => reply.windows(part.len()).any(|at| at == part.as_bytes()),
        };
        ensure!(matches, "expected {self:?}, got {}", reply[..reply.len().min(300)].escape_ascii());
        Ok(())
    }
}

pub fn is_nil(reply: &[u8]) -> bool {
    reply[1..] == *b"-1\r\n" && b"$*".contains(&reply[0])
}

/// The content of a whole reply that is neither nil nor an array.
pub fn body(reply: &[u8]) -> &[u8] {
    let start = match reply[0] {
        b'$' => line_length(reply).unwrap_or_default(),
        _ => 1,
    };
    &reply[start..reply.len() - 2]
}

/// The length of the first reply in `input`, once all of it has arrived.
pub fn reply_length(input: &[u8]) -> Option<usize> {
    let (mut end, mut missing) = (0, 1);
    while missing > 0 {
        let rest = input.get(end..)?;
        let line = &rest[..line_length(rest)?];
        end += line.len();
        missing -= 1;
        match line {
            [_, b'-', ..] => {}
            [b'$', digits @ .., _, _] => end += parse_number(digits) + 2,
            [b'*' | b'>', digits @ .., _, _] => missing += parse_number(digits),
            [b'%', digits @ .., _, _] => missing += 2 * parse_number(digits),
            _ => {}
        }
    }
    (end <= input.len()).then_some(end)
}

fn line_length(input: &[u8]) -> Option<usize> {
    Some(input.iter().position(|&byte| byte == b'\n')? + 1)
}

fn parse_number(digits: &[u8]) -> usize {
    digits.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'))
}
