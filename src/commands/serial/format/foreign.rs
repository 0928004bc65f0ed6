//! Detects other tools' placeholders, which would otherwise be printed as literal text.

/// Delimiters that other tools put around a name or a date pattern. The first three are never meant
/// as literal text.
const WRAPPERS: [(&str, &str); 12] = [
    ("%(", ")s"),
    ("%(", ")d"),
    ("${", "}"),
    ("$(", ")"),
    ("{{", "}}"),
    ("[", "]"),
    ("<", ">"),
    ("#", "#"),
    ("%", "%"),
    ("@", "@"),
    ("$", "$"),
    (".", "."),
];
const UNAMBIGUOUS_WRAPPER_COUNT: usize = 3;

const DATE_NAMES: [(&str, &str); 4] =
    [("year", "yyyy"), ("month", "MM"), ("day", "dd"), ("date", "yyyyMMdd")];
const NUMBER_NAMES: [&str; 6] = ["seq", "sequence", "num", "number", "counter", "serial"];
const STRFTIME: [(u8, &str); 8] = [
    (b'Y', "yyyy"),
    (b'y', "yy"),
    (b'm', "MM"),
    (b'd', "dd"),
    (b'H', "HH"),
    (b'M', "mm"),
    (b'S', "ss"),
    (b'F', "yyyy-MM-dd"),
];

/// Returns the length of the placeholder at the start of `text`, and its replacement in braces. The
/// replacement may be invalid too.
pub fn match_placeholder(text: &[u8], is_inside_word: bool) -> Option<(usize, &[u8])> {
    let wrapped = WRAPPERS.iter().enumerate().find_map(|(index, (open, close))| {
        let rest = text.strip_prefix(open.as_bytes())?;
        let closes_at = |end: &usize| rest[*end..].starts_with(close.as_bytes());
        let date_end = Some(measure_date_pattern(rest)).filter(|end| *end > 0).filter(closes_at);
        let end = date_end.or_else(|| (0..rest.len()).find(closes_at))?;
        let inside = rest[..end].trim_ascii();
        let is_date = measure_date_pattern(inside) == inside.len()
            && contains_any(inside, &["yy", "mm", "dd"]);
        let replacement = translate_name(inside)
            .or((is_date || index < UNAMBIGUOUS_WRAPPER_COUNT).then_some(inside))?;
        Some((open.len() + end + close.len(), replacement))
    });
    wrapped.or_else(|| match_code(text)).or_else(|| {
        // `MM`, `DD` and `YY` alone are ordinary prefixes.
        let date = &text[..measure_date_pattern(text)];
        let required_parts = if is_inside_word { &["yy"][..] } else { &["yy", "dd"] };
        (contains_any(date, &["yyyy"])
            || (contains_any(date, &["mm"]) && contains_any(date, required_parts)))
        .then_some((date.len(), date))
    })
}

/// Returns the equivalent of a placeholder name that other tools use.
pub fn translate_name(word: &[u8]) -> Option<&'static [u8]> {
    let mut names = DATE_NAMES.into_iter().chain(NUMBER_NAMES.map(|name| (name, "n")));
    names
        .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word))
        .map(|(_, equivalent)| equivalent.as_bytes())
}

/// Whether braces hold a number with its padding, as in `{0000}`, `{###}`, `{0:D5}` or `{n:05d}`.
pub fn is_padded_number(inside: &[u8]) -> bool {
    !inside.is_empty()
        && inside.iter().all(|byte| b"0123456789#:nNdD".contains(byte))
        && !inside[0].eq_ignore_ascii_case(&b'd')
        && !contains_any(inside, &["dd"])
}

/// A code of strftime or printf, a shell variable, or the `.####` of a naming series.
fn match_code(text: &[u8]) -> Option<(usize, &[u8])> {
    let count = |from: usize, is_part: fn(&u8) -> bool| {
        text[from..].iter().take_while(|byte| is_part(byte)).count()
    };
    match text {
        [b'%', b'0'..=b'9', ..] => {
            let end = 1 + count(1, u8::is_ascii_digit);
            b"dius".contains(text.get(end)?).then_some((end + 1, b"n"))
        }
        [b'%', letter, rest @ ..] => match STRFTIME.iter().find(|(code, _)| code == letter) {
            Some((_, equivalent)) => Some((2, equivalent.as_bytes())),
            None if rest.first().is_some_and(u8::is_ascii_alphabetic) => None,
            None if *letter == b'j' => Some((2, b"DDD")),
            None if *letter == b'b' => Some((2, b"MMM")),
            None if *letter == b'V' => Some((2, b"ww")),
            None => b"BeGIsUW".contains(letter).then_some((2, &text[..2])),
        },
        [b'$', ..] => {
            let end = 1 + count(1, u8::is_ascii_alphabetic);
            Some((end, translate_name(&text[1..end])?))
        }
        [b'.', b'#', b'#', ..] => Some((1 + count(1, |byte| *byte == b'#'), b"n")),
        _ => None,
    }
}

/// The length of the pattern such as `YYYY-MM-DD` that `text` starts with.
fn measure_date_pattern(text: &[u8]) -> usize {
    let mut end = 0;
    loop {
        let start =
            end + usize::from(end > 0 && text.get(end).is_some_and(|byte| b"-/._:".contains(byte)));
        match text.get(start..start + 2) {
            Some(pair) if contains_any(pair, &["yy", "mm", "dd", "hh", "ss"]) => end = start + 2,
            _ => return end,
        }
    }
}

fn contains_any(text: &[u8], parts: &[&str]) -> bool {
    parts.iter().any(|part| {
        text.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
    })
}
