//! The value of a job's key.

use super::ledger_record;
use super::run::Run;
use crate::codec::{DecodeError, Stored};
use crate::host::Server;
use crate::host::value::{DataType, Defrag, Emit, Value};

/// A job's key holds its latest run.
#[derive(Default)]
pub struct Job {
    pub run: Option<Run>,
    /// The state generation in which `run` was last compared with the ledger. Not persisted.
    pub synced_generation: u32,
}

impl Stored for Job {
    type Change<'a> = Run;

    fn apply(&mut self, run: &Run) -> Result<(), DecodeError> {
        self.run = Some(run.clone());
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = Run> {
        self.run.iter().cloned()
    }
}

impl Value for Job {
    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType = DataType::new::<Job>(c"sl-jobrun", c"job._apply");
        &DATA_TYPE
    }

    fn on_load(&mut self, server: &Server, db: i32, key: &[u8]) {
        self.run.iter().for_each(|run| ledger_record::import_run(server, db, key, run));
    }

    fn export(&self, server: &Server, db: i32, key: &[u8], emit: Emit) {
        if let Some(mut run) = self.run.clone() {
            ledger_record::restore_cadence(server, db, key, &mut run);
            emit(&run.encode_with_cadence());
        }
    }

    fn on_unlink(&mut self, _: &Server, _: i32, _: &[u8]) {
        self.synced_generation = 0;
    }

    fn defrag(&mut self, defrag: &Defrag) {
        self.run.iter_mut().for_each(|run| defrag.relocate_box(&mut run.token));
    }

    fn heap_bytes(&self) -> usize {
        self.run.as_ref().map_or(0, |run| run.token.len())
    }
}
