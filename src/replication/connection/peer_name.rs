//! Matches a certificate with `tls-expected-peer-name`, by the rules of OpenSSL's `X509_check_host`
//! with no partial wildcards, as the server does.

use webpki::EndEntityCert;

/// The object identifier 2.5.4.3.
const COMMON_NAME_ID: &[u8] = &[0x55, 4, 3];

/// Iterates over the contents of the DER elements in `input`, up to the first invalid one.
fn split_elements(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = match *input {
            [_, length @ ..=0x7f, ref rest @ ..] | [_, 0x81, length, ref rest @ ..] => {
                (u16::from(length), rest)
            }
            [_, 0x82, high, low, ref rest @ ..] => (u16::from_be_bytes([high, low]), rest),
            _ => return None,
        };
        let contents;
        (contents, input) = rest.split_at_checked(length.into())?;
        Some(contents)
    })
}

fn get_common_names(subject: &[u8]) -> impl Iterator<Item = &str> {
    split_elements(subject).flat_map(split_elements).filter_map(|attribute| {
        let mut fields = split_elements(attribute);
        (fields.next()? == COMMON_NAME_ID).then(|| str::from_utf8(fields.next()?).ok())?
    })
}

fn matches_name(presented: &str, expected: &str) -> bool {
    let [presented, expected] = [presented, expected].map(str::to_ascii_lowercase);
    match (presented.strip_prefix("*."), expected.split_once('.')) {
        // A leading dot matches every subdomain.
        (_, Some(("", _))) => presented.ends_with(&expected),
        (Some(domain), Some((_, parent))) if domain.contains('.') => domain == parent,
        _ => presented == expected,
    }
}

/// The common name counts only if there is no DNS name. An IP address entry never counts.
pub fn has_name(certificate: &EndEntityCert, expected: &str) -> bool {
    let mut names = Vec::from_iter(certificate.valid_dns_names());
    if names.is_empty() {
        names.extend(get_common_names(certificate.subject()));
    }
    names.into_iter().any(|presented| matches_name(presented, expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_matches_exactly_one_whole_label() {
        assert!(matches_name("*.redis.test", "Node.redis.test"));
        for (presented, expected) in [
            ("*.redis.test", "redis.test"),
            ("*.redis.test", "a.b.redis.test"),
            ("n*.redis.test", "node.redis.test"),
            ("*.test", "redis.test"),
        ] {
            assert!(!matches_name(presented, expected), "{presented} {expected}");
        }
    }
}
