//! What each reason means for an operator.

use crate::model::{Cause, Reason};

/// In one word.
pub(super) fn state(cause: Cause) -> &'static str {
    match cause {
        Cause::Paused => "paused",
        Cause::Window => "closed",
        Cause::IntakeStopped => "gated",
        Cause::Problem | Cause::Crowded => "stuck",
        Cause::Starting => "starting",
        Cause::Outage => "outage",
        Cause::DeadLetterTopic | Cause::DeadLetterLimit => "held",
        Cause::Retry => "retrying",
        Cause::Rate => "paced",
        Cause::Unpolled | Cause::Delay => "waiting",
        Cause::SlowCall => "slow",
        Cause::Pushback | Cause::Workers | Cause::Order => "running",
    }
}

/// What would help, and the command for it. An errand is paused with its `family`. `address` is
/// that of the copy, if the reason holds only for some.
pub(super) fn advice(
    reason: &Reason,
    job: &str,
    family: &str,
    address: Option<&str>,
) -> (&'static str, Option<String>) {
    let command = |words: &str| Some(format!("kollector {words}"));
    let skip =
        reason.record.as_ref().and_then(|record| command(&format!("skip {job} {}", record.id)));
    let (reload, check) = (command("reload"), command("check"));
    match reason.cause {
        Cause::Paused => ("It stays so until it is resumed.", command(&format!("resume {family}"))),
        Cause::Window => ("To run it sooner, change its `windows`, and reload.", reload),
        Cause::IntakeStopped => {
            let copy = address.map(|address| format!(" --admin {address}")).unwrap_or_default();
            ("Open the gate, on that copy's host.", command(&format!("intake resume{copy}")))
        }
        Cause::Problem => ("It keeps trying, and goes on once this is mended.", check),
        Cause::Starting => {
            ("That should pass within seconds, as after a start or a copy's death.", check)
        }
        Cause::Outage => (
            "Nothing is lost, and it goes on once a call succeeds. If the file names it wrongly, mend that, and reload.",
            reload,
        ),
        Cause::DeadLetterTopic => ("The record is held until that topic takes it.", check),
        Cause::DeadLetterLimit => (
            "Mend the cause, and held records go on. Or raise `dead_letter.limit`, or give this one up.",
            skip,
        ),
        Cause::Retry => ("Mend the cause, or give the record up, which frees its key.", skip),
        Cause::Crowded => ("It goes on once its oldest records are finished or skipped.", None),
        Cause::Unpolled => ("Give it a handler, or poll it.", None),
        Cause::Rate => ("To go faster, raise its `rate`, and reload.", reload),
        Cause::Delay => ("To run them sooner, change that setting, and reload.", reload),
        Cause::SlowCall => {
            ("Look at the destination. A call fails at its `timeout`, and is tried again.", None)
        }
        Cause::Pushback => ("It tries more by itself, as the destination allows.", None),
        Cause::Workers => (
            "To go faster, raise `max_workers` of the job or of the scheduler, and reload.",
            reload,
        ),
        Cause::Order => (
            "More workers would not help. Quicker calls, a `batch` or a looser `order` would.",
            None,
        ),
    }
}
