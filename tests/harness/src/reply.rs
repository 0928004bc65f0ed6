//! A server's reply, with accessors for short assertions.

use std::fmt;

use redis::Value;

/// Compares with `&str` and `String` (a string reply) and with `i64` (an integer reply).
#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    /// A bulk, simple or verbatim string.
    Text(Vec<u8>),
    Int(i64),
    /// The whole error line, code first.
    Error(String),
    /// An array, a set or a push.
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
}

impl Reply {
    pub fn is_nil(&self) -> bool {
        *self == Self::Nil
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(bytes) => bytes,
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    /// A string reply read as a decimal number, such as a fence, a tick or an ID.
    #[track_caller]
    pub fn number(&self) -> i64 {
        match self.text().parse() {
            Ok(number) => number,
            Err(_) => panic!("expected a decimal string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn array(&self) -> &[Reply] {
        match self {
            Self::Array(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    /// An array of strings.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.array().iter().map(Self::text).collect()
    }

    /// The pairs, in order, of a RESP3 map or of its flat RESP2 form.
    #[track_caller]
    pub fn map(&self) -> Vec<(String, Reply)> {
        match self {
            Self::Map(pairs) => {
                pairs.iter().map(|(name, value)| (name.text(), value.clone())).collect()
            }
            Self::Array(flat) if flat.len() % 2 == 0 => {
                flat.chunks(2).map(|pair| (pair[0].text(), pair[1].clone())).collect()
            }
            other => panic!("expected a map, got {other:?}"),
        }
    }

    /// One value of a map.
    #[track_caller]
    pub fn field(&self, name: &str) -> Reply {
        match self.map().into_iter().find(|(key, _)| key == name) {
            Some((_, value)) => value,
            None => panic!("no field {name} in {self:?}"),
        }
    }

    /// The whole line of an error reply.
    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(line) => line,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    /// The first word of an error; `None` for any other reply.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Error(line) => line.split(' ').next(),
            _ => None,
        }
    }

    /// A field of a reply to `INFO`; `None` if it has no such field, or is an error.
    pub fn find_info_field(&self, field: &str) -> Option<String> {
        let info = self.code().is_none().then(|| self.text())?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    pub fn is_error(&self, code: &str) -> bool {
        self.code() == Some(code)
    }

    /// Asserts an error with `code` whose message contains `substring`, ignoring case.
    #[track_caller]
    pub fn assert_error(&self, code: &str, substring: &str) {
        assert!(
            self.is_error(code) && self.error().to_lowercase().contains(&substring.to_lowercase()),
            "expected {code} containing {substring:?}, got {self:?}"
        );
    }

    #[track_caller]
    pub fn assert_nil(&self) {
        assert!(self.is_nil(), "expected nil, got {self:?}");
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        match value {
            Value::Nil => Self::Nil,
            Value::Okay => Self::Text("OK".into()),
            Value::Int(number) => Self::Int(number),
            Value::Boolean(flag) => Self::Int(flag.into()),
            Value::Double(number) => Self::Text(number.to_string().into()),
            Value::BulkString(bytes) => Self::Text(bytes),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => {
                Self::Text(text.into())
            }
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => {
                Self::Array(items.into_iter().map(Self::from).collect())
            }
            Value::Map(pairs) => Self::Map(
                pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ),
            Value::ServerError(error) => {
                Self::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            other => panic!("unexpected kind of reply: {other:?}"),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "(nil)"),
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => write!(f, "{text:?}"),
                Err(_) => write!(f, "\"{}\"", bytes.escape_ascii()),
            },
            Self::Int(number) => write!(f, "(integer) {number}"),
            Self::Error(line) => write!(f, "(error) {line}"),
            Self::Array(items) => f.debug_list().entries(items).finish(),
            Self::Map(pairs) => f.debug_map().entries(pairs.iter().map(|(k, v)| (k, v))).finish(),
        }
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        matches!(self, Self::Text(bytes) if bytes == text.as_bytes())
    }
}

impl PartialEq<String> for Reply {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}
