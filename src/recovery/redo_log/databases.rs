//! Follows the contents of each database through the logged flushes and swaps.

use std::collections::BTreeMap;

use super::format::EntryKind;
use crate::recovery::state::DataEpoch;

#[derive(Default)]
pub struct DatabaseHistory {
    /// The latest flush of all databases.
    flush_epoch: DataEpoch,
    /// For each flush or swap of a database, where its contents from just before that end up.
    destinations: BTreeMap<(i32, DataEpoch), Option<i32>>,
}

impl DatabaseHistory {
    pub fn new(events: &BTreeMap<DataEpoch, EntryKind>) -> Self {
        let mut history = Self::default();
        for (&epoch, kind) in events.iter().rev() {
            match *kind {
                EntryKind::Flush { db: None } => {
                    history.flush_epoch = history.flush_epoch.max(epoch)
                }
                EntryKind::Flush { db: Some(db) } => {
                    history.destinations.insert((db, epoch), None);
                }
                EntryKind::SwapDb { dbs: [first, second] } => {
                    let moves = [(first, second), (second, first)]
                        .map(|(from, to)| ((from, epoch), history.find_destination(to, epoch)));
                    history.destinations.extend(moves);
                }
                _ => {}
            }
        }
        history
    }

    /// Returns the database that finally has what `db` had in `epoch`, or `None` if it was flushed.
    #[inline]
    pub fn find_destination(&self, db: i32, epoch: DataEpoch) -> Option<i32> {
        let mut later = self.destinations.range((db, epoch.next())..=(db, DataEpoch(i64::MAX)));
        let destination = later.next().map_or(Some(db), |(_, destination)| *destination);
        destination.filter(|_| epoch >= self.flush_epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_match_a_step_by_step_simulation() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let events = BTreeMap::from_iter((1..8).map(|epoch| {
                let kind = match rng.u8(..12) {
                    0 => EntryKind::Flush { db: None },
                    1..4 => EntryKind::Flush { db: Some(rng.i32(0..4)) },
                    _ => EntryKind::SwapDb { dbs: [rng.i32(0..4), rng.i32(0..4)] },
                };
                (DataEpoch(2 * epoch), kind)
            }));
            let (db, epoch) = (rng.i32(0..4), DataEpoch(rng.i64(0..16)));
            let expected = events.range(epoch.next()..).try_fold(db, |db, (_, kind)| match *kind {
                EntryKind::Flush { db: flushed } => flushed.filter(|it| *it != db).map(|_| db),
                EntryKind::SwapDb { dbs } if dbs.contains(&db) => Some(dbs[0] + dbs[1] - db),
                _ => Some(db),
            });
            let history = DatabaseHistory::new(&events);
            assert_eq!(history.find_destination(db, epoch), expected, "seed {seed}");
        }
    }
}
