//! `FORMAT`: how a serial is written, and read back.

mod check_digit;
mod field;
mod foreign;
mod overlap;
mod parse;
mod periods;
mod read;
mod render;
mod segments;
mod suggest;

pub use read::ParsedSerial;
pub use render::Template;
pub use segments::Format;

#[cfg(test)]
mod tests;
