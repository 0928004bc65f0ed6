//! Stored payloads: whatever is accepted can be saved and loaded, and keeps its type's rules.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::codec::{self, Stored};
use serialock::commands::cache::entry::Entry;
use serialock::commands::job::value::Job;
use serialock::commands::lock::holders::Holders;
use serialock::commands::serial::counter::record::{CounterRecord, RecordSource};
use serialock::commands::serial::counter::value::Counter;
use serialock::commands::stock::sale::{Change, Sale};
use serialock::host::value::Payloads;

fuzz_target!(|payload: &[u8]| {
    assert_round_trip::<Counter>(payload);
    assert_round_trip::<Job>(payload);
    assert_round_trip::<Holders>(payload);
    assert_round_trip::<Entry>(payload);
    assert_not_oversold(&assert_round_trip::<Sale>(payload));
    assert_merge_lowers_no_ceiling(payload);
});

/// A payload that is rejected partway keeps its earlier changes, so those must be valid too.
fn assert_round_trip<T: Stored + Default>(payload: &[u8]) -> T {
    let save = |value: &T| codec::encode(&value.snapshot().collect::<Vec<_>>());
    let (mut value, mut reloaded) = (T::default(), T::default());
    let _ = value.read(payload);
    let saved = save(&value);
    reloaded.read(&saved).expect("a value loads what it saved");
    assert_eq!(save(&reloaded), saved);
    value
}

fn assert_not_oversold(sale: &Sale) {
    let (mut total, mut taken) = (0, 0);
    for change in sale.snapshot() {
        match change {
            Change::SetConfig(config) => total = config.total,
            // Recovery may leave the total below the units that are taken, with none available.
            Change::Resume { config, .. } => total = config.total.max(taken),
            Change::AddOrder(order) => taken += u64::from(order.get_active_units()),
            _ => {}
        }
    }
    assert_eq!(total.checked_sub(taken), Some(sale.get_available_units()));
}

fn assert_merge_lowers_no_ceiling(payload: &[u8]) {
    let mut known = CounterRecord::default();
    let _ = codec::decode(payload, |record: CounterRecord| {
        record.check()?;
        let before = known.clone();
        known.merge(&record, RecordSource::Value);
        assert_eq!(known.check(), Ok(()), "{before:?} with {record:?}");
        for part in [before, record].iter().filter(|part| part.cycle == known.cycle) {
            let Some(period) = part.get_latest_period() else { continue };
            let is_refused = known.check_period(period).is_err();
            assert!(is_refused || known.get_ceiling(period) >= part.get_ceiling(period));
        }
        Ok(())
    });
}
