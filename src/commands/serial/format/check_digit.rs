//! Check digits, computed over the ASCII digits that precede them in a serial.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CheckDigit {
    Luhn,
    /// ISO 7064 MOD 97-10.
    Mod97,
}

impl CheckDigit {
    pub const ALL: [Self; 2] = [Self::Luhn, Self::Mod97];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Luhn => "luhn",
            Self::Mod97 => "mod97",
        }
    }

    pub fn get_width(self) -> usize {
        match self {
            Self::Luhn => 1,
            Self::Mod97 => 2,
        }
    }

    /// Writes the check digits of `prefix` to the start of `out`.
    #[inline(never)]
    pub fn write(self, prefix: &[u8], out: &mut [u8]) {
        let digits = prefix.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| byte - b'0');
        match self {
            Self::Luhn => {
                let mut mixer = luhn3::Mixer::default();
                digits.for_each(|digit| mixer.push(digit));
                out[0] = mixer.checksum();
            }
            Self::Mod97 => {
                let append = |remainder: u32, digit: u8| (remainder * 10 + u32::from(digit)) % 97;
                let check = (98 - digits.chain([0, 0]).fold(0, append)) as u8;
                out[..2].copy_from_slice(&[b'0' + check / 10, b'0' + check % 10]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute(algorithm: CheckDigit, prefix: &str) -> String {
        let mut out = vec![0; algorithm.get_width()];
        algorithm.write(prefix.as_bytes(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn luhn_matches_published_numbers() {
        // The usual worked example, an IMEI, and the Visa, Mastercard and Amex test cards.
        for number in [
            "79927398713",
            "49-015420-323751-8",
            "4111 1111 1111 1111",
            "5555555555554444",
            "378282246310005",
        ] {
            let (prefix, expected) = number.split_at(number.len() - 1);
            assert_eq!(compute(CheckDigit::Luhn, prefix), expected, "{number}");
        }
    }

    #[test]
    fn mod97_matches_published_numbers() {
        // The example in ISO 7064. Then, rearranged and with A as 10: the IBANs
        // GB82 WEST 1234 5698 7654 32 and DE89 3704 0044 0532 0130 00, and RF18 5390 0754 7034.
        for (prefix, expected) in [
            ("794", "44"),
            ("32142829 12345698765432 1611", "82"),
            ("370400440532013000 1314", "89"),
            ("539007547034 2715", "18"),
        ] {
            assert_eq!(compute(CheckDigit::Mod97, prefix), expected, "{prefix}");
        }
    }

    #[test]
    fn long_prefixes_do_not_overflow() {
        // Each 9 adds 9 to the Luhn sum, and 97 divides 10^96 - 1.
        assert_eq!(compute(CheckDigit::Luhn, &"9".repeat(1001)), "1");
        assert_eq!(compute(CheckDigit::Mod97, &"9".repeat(960)), "98");
    }
}
