//! The tests of whole behaviours, in one program so that it is linked once. Those that need a
//! server find it through `scripts/test`.

mod admin;
mod buckets;
mod capacity;
mod commands;
mod console;
mod delivery;
mod errands;
mod examples;
mod expressions;
mod files;
mod formats;
mod http;
mod limits;
mod manager;
mod offsets;
mod orders;
mod outcomes;
mod parquet;
mod postgres;
mod programs;
mod pulls;
mod rebalances;
mod recipes;
mod reference;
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
