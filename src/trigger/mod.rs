//! Triggers: runs of jobs at set times. One copy fires them all, and writes each tick's runs and
//! its memory of that tick in one transaction.

mod owner;
mod settings;
mod store;
mod ticks;
mod watch;

pub(crate) use owner::{HeldTick, Triggers};
pub use settings::{Late, Missed, Overlap, Trigger};
pub(crate) use store::have_fired;
pub(crate) use watch::Target;
