//! The SQL database behind the examples.

use rusqlite::Connection;
use tempfile::TempDir;

use crate::program::{App, Program};

pub struct Shop {
    pub sql: Connection,
    _directory: TempDir,
}

impl Shop {
    /// Creates a database initialized by `statements`.
    pub fn create(statements: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let sql = Connection::open(directory.path().join("shop.db")).unwrap();
        sql.execute_batch(statements).unwrap();
        Self { sql, _directory: directory }
    }

    pub fn file(&self) -> &str {
        self.sql.path().unwrap()
    }

    pub fn start_work_order(&self, app: App) -> Program {
        app.start("work_order", &[self.file(), "Fix the lift"])
    }

    pub fn list_work_orders(&self) -> Vec<String> {
        self.query_column("SELECT number FROM work_orders ORDER BY rowid")
    }

    pub fn query_column(&self, query: &str) -> Vec<String> {
        let mut query = self.sql.prepare(query).unwrap();
        let rows = query.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }
}
