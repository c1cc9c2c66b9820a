//! When a job may run.

use std::ops::Range;

use super::weekly::Weekly;
use super::{BadTime, Millis, Schedule, Zone};
use crate::config::{Table, Value};

/// Openings that touch are followed this far, in search of a closing.
const MOST_JOINED: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Weekly(Weekly, Zone),
    Between(Box<[Schedule; 2]>),
}

/// One kind of time at which a job may run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window(Kind);

impl Window {
    /// Weekdays, times of day, or both: `Mon-Fri 22:00-06:00`.
    ///
    /// # Errors
    /// If it is malformed, or would never open.
    pub fn weekly(text: &str, zone: &Zone) -> Result<Self, BadTime> {
        Ok(Self(Kind::Weekly(Weekly::parse(text)?, zone.clone())))
    }

    /// From each tick of `open` to the next of `close`.
    pub fn between(open: Schedule, close: Schedule) -> Self {
        Self(Kind::Between([open, close].into()))
    }

    fn zone(&self) -> &Zone {
        match &self.0 {
            Kind::Weekly(_, zone) => zone,
            Kind::Between(schedules) => &schedules[0].zone,
        }
    }

    /// The first opening that ends after `time`.
    fn opening(&self, time: Millis) -> Option<Range<Millis>> {
        let [open, close] = match &self.0 {
            Kind::Weekly(weekly, zone) => return weekly.opening(time, zone),
            Kind::Between(schedules) => &**schedules,
        };
        let from = |start| start..close.next(start).unwrap_or(Millis::MAX);
        open.latest(time).map(from).filter(|it| it.end > time).or_else(|| open.next(time).map(from))
    }

    fn read(value: &Value<'_>, zone: &Zone) -> Option<Self> {
        if !value.is_table() {
            return value.time(|text| Self::weekly(text, zone));
        }
        let mut table = value.table()?;
        let [open, close] =
            [("open", "\"0 2 1 * *\""), ("close", "\"0 6 1 * *\"")].map(|(key, example)| {
                table.required(key, example)?.time(|it| Schedule::cron(it, zone))
            });
        match open.zip(close)? {
            (open, close) if open == close => {
                value.refuse("closes as it opens", "give `close` a later time")
            }
            (open, close) => Some(Self::between(open, close)),
        }
    }
}

/// A time over which a job stays open, or closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub is_open: bool,
    /// From the time asked about. It ends at the largest number if it never does.
    pub during: Range<Millis>,
}

/// When a job may run: in any of its windows, or always if it has none.
///
/// ```
/// use kollector::{Job, Window, Zone};
///
/// let berlin = Zone::named("Europe/Berlin")?;
/// let job = Job::new("export").windows([Window::weekly("Mon-Fri 22:00-06:00", &berlin)?]);
/// # Ok::<(), kollector::BadTime>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Windows(pub Vec<Window>);

impl Windows {
    pub(crate) fn read(job: &mut Table<'_>) -> Self {
        let zone = job.get("timezone").unwrap_or_default();
        let windows = job.value("windows").and_then(|it| it.list(|item| Window::read(item, &zone)));
        Self(windows.unwrap_or_default())
    }

    pub(crate) fn at(&self, time: Millis) -> Stretch {
        let openings = |time| self.0.iter().filter_map(move |window| window.opening(time));
        let open_until = |time| openings(time).filter(|it| it.start <= time).map(|it| it.end).max();
        let joined = |end: &Millis| open_until(*end).filter(|_| *end < Millis::MAX);
        match std::iter::successors(open_until(time), joined).take(MOST_JOINED).last() {
            Some(end) => Stretch { is_open: true, during: time..end },
            None => {
                let opens = openings(time).map(|opening| opening.start).min();
                Stretch { is_open: self.0.is_empty(), during: time..opens.unwrap_or(Millis::MAX) }
            }
        }
    }

    /// The present opening, if there is one, and those that follow.
    pub(crate) fn openings(&self, time: Millis) -> impl Iterator<Item = Range<Millis>> {
        let next = |it: &Stretch| (it.during.end < Millis::MAX).then(|| self.at(it.during.end));
        let stretches = std::iter::successors((!self.0.is_empty()).then(|| self.at(time)), next);
        stretches.filter(|stretch| stretch.is_open).map(|stretch| stretch.during)
    }

    pub(crate) fn show(&self, time: Millis) -> String {
        match self.0.first() {
            Some(window) if time < Millis::MAX => window.zone().show(time),
            _ => "the end of time".into(),
        }
    }
}
