//! Seed values as SQL databases and their drivers print them.

use crate::request::{Arg, Error};

/// How programs print the `max()` of no rows.
const NULL_SPELLINGS: [&str; 10] =
    ["", "null", "(null)", "\\N", "none", "nil", "<nil>", "(nil)", "nan", "undefined"];

/// Removes the padding of a `CHAR` column, or the `.0` of a decimal column.
pub fn normalize(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii();
    let (whole, fraction) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    match fraction {
        [b'.', zeros @ ..] if !whole.is_empty() && zeros.iter().all(|digit| *digit == b'0') => {
            whole
        }
        _ => text,
    }
}

/// Returns the error for a `value` that could not be parsed: `default_reason`, unless it is a
/// spelling of `NULL`.
pub fn create_error(value: Arg, default_reason: &str) -> Error {
    let text = value.bytes.trim_ascii();
    let is_null = NULL_SPELLINGS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    value.to_error(if is_null {
        "is empty or NULL: if there are no rows yet, seed 0"
    } else {
        default_reason
    })
}
