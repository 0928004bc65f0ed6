//! The merge laws of the recovery layer's records.

use fastrand::Rng;

use super::doubt::{Cause, StoredDoubt};
use super::key_doubt::KeyDoubt;
use super::loss_marker::LossMarker;
use super::margin::{Margin, SlotMargins};
use super::server_doubt::ServerDoubts;
use super::slot_doubt::SlotDoubt;
use super::state::DataEpoch;
use crate::ledger::merge_laws::check_merge_laws;
use crate::ledger::{MergeSource, Record};
use crate::time::clock::WallTime;

fn generate_epoch(rng: &mut Rng) -> DataEpoch {
    DataEpoch(rng.i64(0..3))
}

fn generate_doubt(rng: &mut Rng) -> Option<StoredDoubt> {
    let cause = [Cause::Rebuilt, Cause::Behind][rng.usize(0..2)];
    let doubt = StoredDoubt { cause, since: WallTime(rng.i64(0..2)), epoch: generate_epoch(rng) };
    rng.bool().then_some(doubt)
}

fn generate_marker(rng: &mut Rng) -> LossMarker {
    let (created_epoch, active_from) = (generate_epoch(rng), generate_epoch(rng));
    LossMarker { created_epoch, active_from, is_imported: rng.bool(), is_cleared: rng.bool() }
}

#[test]
fn epochs_and_doubts_obey_the_merge_laws() {
    check_merge_laws(MergeSource::Upstream, generate_epoch);
    check_merge_laws(MergeSource::Upstream, |rng| ServerDoubts {
        changed_epoch: generate_epoch(rng),
        raised: Vec::from_iter(generate_doubt(rng)),
        resumed_epoch: generate_epoch(rng),
        margin_at: WallTime(rng.i64(0..2)),
        margin_sum: rng.u64(0..2),
    });
    check_merge_laws(MergeSource::Shard, |rng| KeyDoubt(generate_marker(rng)));
    check_merge_laws(MergeSource::Shard, |rng| SlotDoubt {
        marker: generate_marker(rng),
        doubt: generate_doubt(rng),
        lock_deadline: WallTime(rng.i64(0..2)),
    });
}

#[test]
fn copies_of_one_margin_history_obey_the_merge_laws() {
    check_merge_laws(MergeSource::Shard, |rng| {
        (1..rng.i64(1..6)).fold(SlotMargins::default(), |margins, index| SlotMargins {
            latest: Margin { count: 10 * index as u64, at: WallTime(index) },
            earlier: margins.get_total(),
        })
    });
}

#[test]
fn merged_margins_cover_each_of_two_unrelated_histories() {
    let rng = &mut Rng::with_seed(0);
    for _ in 0..2000 {
        let [left, right] = [(); 2].map(|()| SlotMargins {
            latest: Margin { count: rng.u64(1..9), at: WallTime(rng.i64(3..6)) },
            earlier: Margin { count: rng.u64(0..9), at: WallTime(rng.i64(0..3)) },
        });
        let [mut merged, mut reversed] = [left, right];
        merged.merge(right, MergeSource::Shard);
        reversed.merge(left, MergeSource::Shard);
        assert!(merged == reversed);
        assert!(merged.get_total().count >= left.get_total().count.max(right.get_total().count));
    }
}
