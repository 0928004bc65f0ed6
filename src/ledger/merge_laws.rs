//! The property test that every imported record type runs on its [`Record::merge`].

use fastrand::Rng;

use super::namespace::{MergeSource, Record, encode};

const SEED_COUNT: u64 = 2000;

/// Checks that merges from `source` are idempotent, commutative and associative. `generate` should
/// draw each field from a small range, so that ties occur.
#[track_caller]
pub fn check_merge_laws<R: Record>(source: MergeSource, generate: impl Fn(&mut Rng) -> R) {
    let join = |left: &R, right: &R| {
        let mut joined = left.clone();
        joined.merge(right.clone(), source);
        joined
    };
    for seed in 0..SEED_COUNT {
        let rng = &mut Rng::with_seed(seed);
        let [a, b, c] = &[(); 3].map(|()| generate(rng));
        for (law, left, right) in [
            ("idempotent", join(a, a), a.clone()),
            ("idempotent", join(&join(a, b), b), join(a, b)),
            ("commutative", join(a, b), join(b, a)),
            ("associative", join(&join(a, b), c), join(a, &join(b, c))),
        ] {
            let inputs = [a, b, c].map(encode);
            assert!(left == right, "merge from {source:?} is not {law}: seed {seed}, {inputs:?}");
        }
    }
}
