//! Reading `appdata.toml`: tables, values, units and the messages for mistakes.
//!
//! Each module reads its own settings from a [`Table`]. A mistake is recorded and reading goes
//! on, so that one run reports them all.

mod environment;
mod mistake;
mod secrets;
mod snapshot;
mod table;
mod units;
mod value;

pub use mistake::{ConfigError, Mistake};
pub(crate) use secrets::Secrets;
pub(crate) use snapshot::Snapshot;
pub(crate) use table::{MAX_DOCUMENT_BYTES, TOO_LARGE, Table, read_document};
pub(crate) use units::{Bytes, LONGEST, parse_duration};
pub(crate) use value::{Setting, Value};
