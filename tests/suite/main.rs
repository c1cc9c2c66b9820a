//! The tests of whole behaviours, in one program so that it is linked once. Those that need Kafka
//! find it through `scripts/test`.

mod capacity;
mod commands;
mod files;
mod manager;
mod offsets;
mod outcomes;
mod rebalances;
mod security;
mod source;
mod support;
