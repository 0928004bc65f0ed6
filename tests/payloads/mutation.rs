//! Mutations that often still decode, and so reach the code after the decoder.

use fastrand::Rng;

/// Applies one to four mutations.
pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..[1, 1, 1, 2, 2, 4][rng.usize(..6)] {
        if bytes.is_empty() {
            bytes.push(rng.u8(..));
        }
        let at = rng.usize(..bytes.len());
        let span = at..bytes.len().min(at + rng.usize(1..24));
        match rng.u8(..20) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(span)),
            2 => bytes.extend_from_within(span),
            3 => drop(bytes.splice(at..at, (0..rng.u8(1..8)).map(|_| rng.u8(..8)))),
            4 => bytes[at] = rng.u8(..),
            5 | 6 => bytes[at] ^= 1 << rng.u8(..7),
            7..10 => replace_varint(bytes, at, generate_boundary_value(rng)),
            // Tags and lengths are single bytes here, so a longer number is a time or an amount.
            _ => {
                let long: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] >= 0x80).collect();
                replace_varint(bytes, rng.choice(long).unwrap_or(at), generate_boundary_value(rng));
            }
        }
    }
}

/// Mutates the arguments of `command`, and may splice in arguments from `donor`.
pub fn mutate_command(rng: &mut Rng, command: &mut Vec<Vec<u8>>, donor: &[Vec<u8>]) {
    for _ in 0..rng.u8(..3) {
        let (at, from) = (rng.usize(1..=command.len()), rng.usize(1..donor.len()));
        let is_digit = |argument: &[u8], at: &usize| argument[*at].is_ascii_digit();
        match (rng.u8(..10), command.get_mut(at)) {
            (0, _) => command.truncate(at),
            (1, Some(_)) => drop(command.remove(at)),
            (2, Some(argument)) => *argument = generate_boundary_value(rng).to_string().into(),
            (3, Some(argument)) => argument.clone_from(&donor[from]),
            (4 | 5, Some(argument)) => mutate(rng, argument),
            (6..9, Some(argument)) => {
                let digits =
                    Vec::from_iter((0..argument.len()).filter(|at| is_digit(argument, at)));
                rng.choice(digits).inspect(|at| argument[*at] = rng.u8(b'0'..=b'9'));
            }
            _ => drop(command.splice(at..at, donor[from..].iter().take(rng.usize(1..4)).cloned())),
        }
    }
}

/// A number near a likely range check or overflow. Signed fields are zigzag-encoded, which doubles
/// them.
pub fn generate_boundary_value(rng: &mut Rng) -> u64 {
    const LIMITS: [u64; 4] = [2_932_896, 1_000_000_000, 253_402_300_799_999, 10u64.pow(15)];
    let near = match rng.u8(..4) {
        0 => rng.u64(..6),
        1 => LIMITS[rng.usize(..LIMITS.len())] << rng.u8(..2),
        2 => [0, 1 << 31, 1 << 32, 1 << 62, 1 << 63][rng.usize(..5)],
        _ => rng.u64(..) >> rng.u8(..64),
    };
    near.wrapping_add_signed(rng.i64(-2..=1))
}

/// Postcard writes a number seven bits a byte, with the high bit set in all but the last.
pub fn encode_varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn replace_varint(bytes: &mut Vec<u8>, within: usize, number: u64) {
    let continues = |byte: &&u8| **byte >= 0x80;
    let start = within - bytes[..within].iter().rev().take_while(continues).count();
    let end = within + bytes[within..].iter().take_while(continues).count() + 1;
    bytes.splice(start..end.min(bytes.len()), encode_varint(number));
}
