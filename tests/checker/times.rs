//! The promises about time: windows, rates, ticks, and pulled rows.

use std::collections::BTreeSet;

use super::{Millis, Verdict};

/// `starts` are in rising order. No stretch of them may be more than `burst` ahead of the rate.
pub fn keeps_rate(starts: &[Millis], per_second: f64, burst: f64) -> Verdict {
    let mut least_lead = f64::MAX;
    for (index, time) in starts.iter().enumerate() {
        let lead = index as f64 - (time - starts[0]) as f64 * per_second / 1000.0;
        least_lead = least_lead.min(lead);
        if lead + 1.0 - least_lead > burst {
            return Err(format!("the rate and its burst are exceeded at {time} ms"));
        }
    }
    Ok(())
}

pub fn keeps_windows(starts: &[Millis], is_open: impl Fn(Millis) -> bool) -> Verdict {
    let outside = starts.iter().find(|time| !is_open(**time));
    outside.map_or(Ok(()), |time| Err(format!("a call started outside its window, at {time} ms")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick {
    pub time: Millis,
    /// Whether it stands for missed ticks before it.
    pub is_made_up: bool,
}

/// For a trigger with `missed = "once"` whose runs may overlap. Returns how many were skipped.
pub fn ticks_come_once(mut ticks: Vec<Tick>, period: Millis) -> Result<Millis, String> {
    ticks.sort();
    let skipped = |pair: &[Tick]| match (pair[1].time - pair[0].time) / period {
        _ if pair[1].time % period != 0 => Err(format!("{} is no tick", pair[1].time)),
        0 => Err(format!("the tick {} came twice", pair[1].time)),
        2.. if !pair[1].is_made_up => Err(format!("ticks before {} were skipped", pair[1].time)),
        steps => Ok(steps - 1),
    };
    ticks.windows(2).map(skipped).sum()
}

pub fn no_row_is_missing<T: Ord + std::fmt::Debug>(
    rows: &BTreeSet<T>,
    pulled: &BTreeSet<T>,
) -> Verdict {
    rows.difference(pulled).next().map_or(Ok(()), |row| Err(format!("the row {row:?} is missing")))
}
