//! The `postgres` handler, against a real server.

mod access;
mod faults;
mod rows;
mod source;
mod types;
