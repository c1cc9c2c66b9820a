//! When a trigger ticks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

use super::weekly::DAYS;
use super::{BadTime, Millis, Zone, millis, timestamp};
use crate::config::LONGEST;

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

struct Dialect {
    name: &'static str,
    /// How many of its first fields give the time of day.
    clock_fields: usize,
    fix: &'static str,
}

const UNIX: Dialect = Dialect {
    name: "cron",
    clock_fields: 2,
    fix: "write minute, hour, day, month and weekday, like \"30 2 * * Mon-Fri\"",
};
const QUARTZ: Dialect = Dialect {
    name: "quartz",
    clock_fields: 3,
    fix: "write second, minute, hour, day, month and weekday, like \"0 30 2 ? * MON-FRI\"",
};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    Cron(Arc<Cron>),
    Every(Millis),
    At(Millis),
}

/// When a [`Trigger`](crate::Trigger) ticks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    rule: Rule,
    text: String,
    pub(crate) zone: Zone,
}

impl Schedule {
    /// Five fields, as in a crontab: Sunday is 0 or 7.
    ///
    /// # Errors
    /// If it is malformed, or matches no time.
    pub fn cron(text: &str, zone: &Zone) -> Result<Self, BadTime> {
        if matches!(text.split_whitespace().count(), 6 | 7) {
            let fix =
                "give five; a trigger takes seconds under `quartz`, or a period under `every`";
            return Err(BadTime::new("has too many fields", fix));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        Self::parsed(&parser, text, zone, &UNIX)
    }

    /// Six or seven fields, as in Quartz: seconds come first, and Sunday is 1.
    ///
    /// # Errors
    /// If it is malformed, or matches no time.
    pub fn quartz(text: &str, zone: &Zone) -> Result<Self, BadTime> {
        let upper = text.to_uppercase();
        let [_, _, _, day, _, weekday, ..] = upper.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err(BadTime::new("has too few fields", QUARTZ.fix));
        };
        if (day == "?") == (weekday == "?") {
            return Err(BadTime::new("needs `?` as either its day or its weekday", QUARTZ.fix));
        } else if day.contains("L-") {
            let fix = "use `L` or `LW` for the last day or weekday of a month";
            return Err(BadTime::new("uses `L-n`, which is not supported", fix));
        }
        let parser = CronParser::builder().seconds(Seconds::Required).sloppy_ranges(true);
        let parser = parser.alternative_weekdays(true).fixed_time_rule(FixedTimeRule::NoWildcard);
        Self::parsed(&parser.build(), text, zone, &QUARTZ)
    }

    fn parsed(
        parser: &CronParser,
        text: &str,
        zone: &Zone,
        dialect: &Dialect,
    ) -> Result<Self, BadTime> {
        let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let text = DAYS.iter().fold(text, |text, day| text.replace(day, &day[..3]));
        let times = text.split(' ').take(dialect.clock_fields).collect::<Vec<_>>();
        let step =
            |field: &str| field.rsplit_once('/').and_then(|(_, step)| step.parse::<u32>().ok());
        if times.into_iter().rev().zip([24, 60, 60]).any(|(field, most)| step(field) > Some(most)) {
            let fix = "steps start again each minute, hour or day; use `every` for such a period";
            return Err(BadTime::new("has a step that is longer than its field", fix));
        }
        let malformed = |error| BadTime::new(format!("is no valid schedule: {error}"), dialect.fix);
        let rule = Rule::Cron(parser.parse(&text).map_err(malformed)?.into());
        let text = format!("{} {text} in {}", dialect.name, zone.0.iana_name().unwrap_or("UTC"));
        let schedule = Self { rule, text, zone: zone.clone() };
        match schedule.next(0) {
            Some(_) => Ok(schedule),
            None => Err(BadTime::new("matches no time", "name a day that its month has")),
        }
    }

    /// At each multiple of `period` since 1970 began in UTC, so that all copies agree.
    ///
    /// # Errors
    /// Below a tenth of a second, and above ten years.
    pub fn every(period: Duration) -> Result<Self, BadTime> {
        if !(SHORTEST_PERIOD..=LONGEST).contains(&period) {
            return Err(BadTime::new("must be from 100ms to ten years", "write it like \"6s\""));
        }
        let (rule, text) =
            (Rule::Every(millis(period)), format!("every {}s", period.as_secs_f64()));
        Ok(Self { rule, text, zone: Zone::default() })
    }

    /// Once, at a time such as `2027-03-01T09:00`, which is in `zone` unless it has an offset.
    ///
    /// # Errors
    /// If it is malformed.
    pub fn at(text: &str, zone: &Zone) -> Result<Self, BadTime> {
        let time = zone.read(text)?;
        Ok(Self {
            rule: Rule::At(time),
            text: format!("at {}", timestamp(time)),
            zone: zone.clone(),
        })
    }

    fn whole_second(&self, time: Millis) -> jiff::ZonedDateTime {
        timestamp(time - time.rem_euclid(1000)).to_zoned_datetime(self.zone.0.clone())
    }

    /// The first tick after `time`.
    pub(crate) fn next(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::Cron(cron) => {
                let next = cron.find_next_occurrence(&self.whole_second(time), false);
                Some(next.ok()?.timestamp().as_millisecond())
            }
            Rule::Every(period) => (time - time.rem_euclid(*period)).checked_add(*period),
            Rule::At(at) => Some(*at).filter(|at| *at > time),
        }
    }

    /// The last tick at or before `time`.
    pub(crate) fn latest(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::Cron(cron) => {
                let latest = cron.find_previous_occurrence(&self.whole_second(time), true);
                Some(latest.ok()?.timestamp().as_millisecond())
            }
            Rule::Every(period) => Some(time - time.rem_euclid(*period)),
            Rule::At(at) => Some(*at).filter(|at| *at <= time),
        }
    }

    pub(crate) fn ticks_after(&self, time: Millis) -> impl Iterator<Item = Millis> {
        std::iter::successors(self.next(time), |tick| self.next(*tick))
    }
}

/// The state topic keeps this text, to tell when a schedule has been changed.
impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
