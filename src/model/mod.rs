//! The vocabulary that all parts share: outcomes, streams, and the handler's seam.

mod dead_letter;
mod failure;
mod names;
mod reason;
mod shaper;
mod sink;
mod skip;
mod stop;
mod stream;

pub use dead_letter::DeadLetter;
pub(crate) use dead_letter::DeadLetterSink;
pub(crate) use failure::with_causes;
pub use failure::{Failure, FailureKind, Outcome, Problem};
pub(crate) use names::{NAME_RULE, is_valid_name};
pub use reason::{Cause, FailedRecord, Reason};
pub(crate) use shaper::{Shaped, Shaper, Unshaped};
pub use sink::{Ack, Acks, BoxFuture, Calls, Destination, Limits, Opened, Report, Sink};
pub(crate) use skip::Skip;
pub(crate) use stop::Stop;
pub use stream::Stream;
