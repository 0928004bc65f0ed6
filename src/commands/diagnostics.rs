//! Commands for benchmarks and tests, registered only by `loadmodule libserialock.so diagnostics`.

use super::group::CommandGroup;
use crate::codec::{DecodeError, Stored};
use crate::host::value::{DataType, Value};
use crate::request::{Access, Command, Expiry, Outcome, Param, ParamKind, dispatch};

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "serialock.noop",
            summary: "Does nothing: measures the minimum cost of a module command.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY],
            options: &[],
            run: |_| Ok(Outcome::OK),
        },
        Command {
            name: "serialock.panic",
            summary: "Panics, to test that the server survives. With SAVING, stores a value that panics when saved.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[],
            options: &[Param::new("SAVING", ParamKind::Key)],
            run: |call| {
                let [Some(name)] = call.parse_options()? else {
                    panic!("SERIALOCK.PANIC was called")
                };
                call.open_for_write(name)?
                    .save::<UnsavableValue>(&[], Expiry::Keep)
                    .map(|()| Outcome::OK)
            },
        },
    ],
    data_type: Some(dispatch::register_data_type::<UnsavableValue>),
    ..CommandGroup::EMPTY
};

#[derive(Default)]
struct UnsavableValue;

impl Stored for UnsavableValue {
    type Change<'a> = ();

    fn apply(&mut self, _: &()) -> Result<(), DecodeError> {
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = ()> {
        std::iter::from_fn(|| panic!("SERIALOCK.PANIC stored this value"))
    }
}
crate::first_version!(());

impl Value for UnsavableValue {
    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType =
            DataType::new::<UnsavableValue>(c"sl-panics", c"serialock._apply");
        &DATA_TYPE
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}
