//! Seeds: numbers that were issued elsewhere, which a counter must stay above.

pub mod commands;
pub mod full_error;
pub mod list;
pub mod parser;
pub mod sql_value;
