//! What a key issues, and how much of its width it has used.

pub const MAX_WIDTH: u8 = 18;

const POWERS_OF_TEN: [u64; MAX_WIDTH as usize + 1] = {
    let (mut powers, mut exponent) = ([1; _], 1);
    while exponent <= MAX_WIDTH as usize {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterKind {
    Id,
    Serial {
        width: u8,
        /// A number with more digits than the width is refused.
        is_bounded: bool,
    },
}

impl CounterKind {
    pub const ID_LIMIT: u64 = 1 << 32;

    #[inline]
    pub fn is_id(self) -> bool {
        self == Self::Id
    }

    /// Returns the exclusive upper limit of a period's numbers, if there is one.
    #[inline]
    pub fn get_limit(self) -> Option<u64> {
        match self {
            Self::Id => Some(Self::ID_LIMIT),
            Self::Serial { width, is_bounded } => {
                is_bounded.then(|| POWERS_OF_TEN[usize::from(width)])
            }
        }
    }

    /// Whether the numbers below `next` are over 80% of the limit.
    #[inline(always)]
    pub fn is_near_full(self, next: u64) -> bool {
        self.get_limit().is_some_and(|limit| next > limit / 5 * 4 + 1)
    }
}
