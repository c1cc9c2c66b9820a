//! A trigger's settings.

use std::time::Duration;

use crate::calendar::{Millis, Schedule, Zone};
use crate::config::{LONGEST, Setting, Table, Value};
use crate::model::{NAME_RULE, is_valid_name};

/// What becomes of ticks that passed while no copy could fire them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Missed {
    /// The last of them runs.
    #[default]
    Once,
    /// None runs.
    Skip,
}

/// What a tick does for a job whose run from an earlier tick is not finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overlap {
    /// Nothing.
    #[default]
    Skip,
    /// Its run follows the earlier one.
    Queue,
    /// Its run starts beside the earlier one.
    Allow,
}

/// Jobs to run when a tick's own runs are not finished in time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Late {
    /// How long after the tick.
    pub after: Duration,
    /// The jobs' ids.
    pub run: Vec<String>,
}

/// Runs jobs at set times, once in the whole fleet. It goes into [`Config::triggers`](crate::Config).
///
/// ```
/// use kollector::{Schedule, Trigger, Zone};
///
/// let nights = Schedule::cron("0 2 * * *", &Zone::named("Europe/Berlin")?)?;
/// let mut trigger = Trigger::new("nightly", nights, ["report"]);
/// trigger.wait_for = vec!["archive".into()];
/// # Ok::<(), kollector::BadTime>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trigger {
    /// It follows the rule for Kafka's topic names.
    pub name: String,
    /// When it ticks.
    pub schedule: Schedule,
    /// Jobs without a source get a run; those with a pull source drain it.
    pub run: Vec<String>,
    /// A tick is held until these jobs have finished all that there was at its time.
    pub wait_for: Vec<String>,
    /// A tick that has been held this long is dropped.
    pub max_wait: Option<Duration>,
    /// What becomes of missed ticks.
    pub missed: Missed,
    /// What becomes of a tick while an earlier one is not finished.
    pub overlap: Overlap,
    /// What follows a tick that is not finished in time.
    pub late: Option<Late>,
    /// When it stops ticking, in milliseconds since the Unix epoch.
    pub until: Option<i64>,
    /// Jobs to run once at that time.
    pub on_expire: Vec<String>,
}

fn read_schedule(table: &mut Table<'_>, whole: &Value<'_>, zone: &Zone) -> Option<Schedule> {
    let period = |value: Value<'_>| value.read().and_then(|it| value.time(|_| Schedule::every(it)));
    let mut given = [
        table.value("cron").map(|it| it.time(|text| Schedule::cron(text, zone))),
        table.value("quartz").map(|it| it.time(|text| Schedule::quartz(text, zone))),
        table.value("every").map(period),
        table.value("at").map(|it| it.time(|text| Schedule::at(text, zone))),
    ]
    .into_iter()
    .flatten();
    match (given.next(), given.next()) {
        (Some(schedule), None) => schedule.map(|mut schedule| {
            schedule.zone = zone.clone();
            schedule
        }),
        _ => whole.refuse(
            "needs exactly one of `cron`, `quartz`, `every` and `at`",
            "write it like `cron = \"0 2 * * *\"`",
        ),
    }
}

impl Setting for Late {
    fn read(value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        let after = table.required("after", "\"1h\"").and_then(|it| it.period());
        let run = table.required("run", "[\"page\"]").and_then(|it| it.read());
        Some(Self { after: after?, run: run? })
    }
}

impl Trigger {
    /// One that runs these jobs, with the default settings.
    pub fn new(
        name: impl Into<String>,
        schedule: Schedule,
        run: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            schedule,
            run: run.into_iter().map(Into::into).collect(),
            wait_for: Vec::new(),
            max_wait: None,
            missed: Missed::default(),
            overlap: Overlap::default(),
            late: None,
            until: None,
            on_expire: Vec::new(),
        }
    }

    /// `None` for one that is not enabled, too.
    pub(crate) fn read(name: &str, value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        let zone: Zone = table.get("timezone").unwrap_or_default();
        let schedule = read_schedule(&mut table, value, &zone);
        let run = table.required("run", "[\"report\"]").and_then(|it| it.read());
        let [wait_for, on_expire] =
            ["wait_for", "on_expire"].map(|key| table.get(key).unwrap_or_default());
        let max_wait = table.value("max_wait").and_then(|it| it.period());
        let missed = [("once", Missed::Once), ("skip", Missed::Skip)];
        let missed = table.value("missed").and_then(|it| it.choice(&missed)).unwrap_or_default();
        let overlap =
            [("skip", Overlap::Skip), ("queue", Overlap::Queue), ("allow", Overlap::Allow)];
        let overlap = table.value("overlap").and_then(|it| it.choice(&overlap)).unwrap_or_default();
        let (late, is_enabled) = (table.get("late"), table.get("enabled").unwrap_or(true));
        let until =
            table.value("until").map_or(Some(None), |it| it.time(|it| zone.read(it)).map(Some));
        let (name, schedule, run, until) = (name.to_owned(), schedule?, run?, until?);
        is_enabled.then_some(Self {
            name,
            schedule,
            run,
            wait_for,
            max_wait,
            missed,
            overlap,
            late,
            until,
            on_expire,
        })
    }

    /// All jobs that it can run.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &String> {
        self.run.iter().chain(self.late.iter().flat_map(|late| &late.run)).chain(&self.on_expire)
    }

    pub(crate) fn ticks_after(&self, time: Millis) -> impl Iterator<Item = Millis> {
        self.schedule
            .ticks_after(time)
            .take_while(|tick| self.until.is_none_or(|until| *tick < until))
    }

    /// What is wrong with it by itself, and how to mend it.
    pub(crate) fn check(&self) -> Result<(), (String, String)> {
        let refuse = |problem: &str, fix: &str| Err((problem.to_owned(), fix.to_owned()));
        if !is_valid_name(&self.name) {
            refuse("is no valid name for a trigger", NAME_RULE)
        } else if self.ticks_after(0).next().is_none() {
            refuse(
                "would never fire, since `until` comes before its first tick",
                "move one of them",
            )
        } else if self.until.is_none() && !self.on_expire.is_empty() {
            refuse("has `on_expire`, but never expires", "add `until`")
        } else if self.wait_for.is_empty() && self.max_wait.is_some() {
            refuse("has `max_wait`, but waits for nothing", "add `wait_for`")
        } else if self.max_wait.max(self.late.as_ref().map(|late| late.after)) > Some(LONGEST) {
            refuse("has a duration of over ten years", "shorten it")
        } else {
            Ok(())
        }
    }
}
