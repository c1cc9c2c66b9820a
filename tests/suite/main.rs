//! The tests of whole behaviours, in one program so that it is linked once. Those that need Kafka
//! or PostgreSQL find them through `scripts/test`.

mod admin;
mod capacity;
mod commands;
mod console;
mod delivery;
mod errands;
mod examples;
mod files;
mod http;
mod limits;
mod manager;
mod offsets;
mod orders;
mod outcomes;
#[cfg(feature = "postgres")]
mod postgres;
mod programs;
mod pulls;
mod rebalances;
mod reload;
mod security;
mod source;
mod stalls;
mod stored;
mod support;
mod times;
mod topics;
mod trial;
mod triggers;
mod why;
