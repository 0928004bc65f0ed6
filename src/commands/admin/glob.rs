//! The patterns of `MATCH`, in the syntax of `KEYS`. The module API has no function for them.

/// Takes O(`pattern.len()` × `text.len()`) steps.
pub fn is_match(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // The pattern after the latest `*`, and the text that the `*` has not consumed.
    let mut backtrack: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, backtrack) = (rest, Some((rest, text)));
        } else if let [byte, rest @ ..] = text
            && let Some(remaining) = match_byte(pattern, *byte)
        {
            (pattern, text) = (remaining, rest);
        } else if pattern.is_empty() && text.is_empty() {
            return true;
        } else if let Some((after_star, [_, rest @ ..])) = backtrack {
            (pattern, text, backtrack) = (after_star, rest, Some((after_star, rest)));
        } else {
            return false;
        }
    }
}

/// Returns the rest of `pattern`, if its first element matches `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => match_class(class, byte, false),
        [b'[', class @ ..] => match_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// Returns the pattern after `class`, if the membership of `byte` in it is `expected`.
fn match_class(mut class: &[u8], byte: u8, expected: bool) -> Option<&[u8]> {
    let mut is_member = false;
    loop {
        let (first, last, rest) = match class {
            [b']', rest @ ..] | rest @ [] => return (is_member == expected).then_some(rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [first, b'-', last, rest @ ..] => (first, last, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (first.min(last)..=first.max(last)).contains(&&byte);
        class = rest;
    }
}
