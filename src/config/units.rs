//! Durations and sizes.

use std::time::Duration;

use super::{Setting, Value};

/// Far above any sensible setting, and small enough to add to any instant.
pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// A size in bytes, written as `"64MiB"` or as a plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bytes(pub usize);

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // A lone capital M may well mean months.
    if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return None;
    }
    let span: jiff::Span = text.to_lowercase().parse().ok()?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(signed).ok().filter(|duration| *duration <= LONGEST)
}

fn parse_size(text: &str) -> Option<Bytes> {
    let size: bytesize::ByteSize = text.parse().ok()?;
    (1..=1 << 50).contains(&size.0).then_some(Bytes(size.0 as usize))
}

impl Setting for Duration {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.parse(
            "a duration with a unit",
            "\"500ms\", \"20s\", \"5m\" or \"3d\"",
            parse_duration,
        )
    }
}

impl Setting for Bytes {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.parse("a size above zero", "\"512KiB\" or \"64MiB\"", parse_size)
    }
}

impl Value<'_> {
    /// A duration above zero.
    pub fn period(&self) -> Option<Duration> {
        match self.read()? {
            Duration::ZERO => self.refuse("must be above zero", "write it like \"20s\""),
            period => Some(period),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_people_type_them() {
        for (text, millis) in [
            ("500ms", 500),
            ("1.5s", 1500),
            ("2 min", 120_000),
            ("1h30m", 5_400_000),
            ("20S", 20_000),
        ] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse_duration("3d"), Some(Duration::from_secs(3 * 86_400)));
        for text in ["20", "-1s", "1 month", "1M", "soon", "", "99999d"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn reads_sizes_as_people_type_them() {
        for (text, bytes) in [("64MiB", 64 << 20), ("1 kb", 1000), ("1.5KiB", 1536), ("77", 77)] {
            assert_eq!(parse_size(text), Some(Bytes(bytes)), "{text}");
        }
        for text in ["0", "-1", "big", "", "99999999999TB"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn a_number_with_a_unit_is_their_product() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (number, space) = (random.u64(1..3000), [" ", ""][random.usize(..2)]);
            for (unit, millis) in
                [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)]
            {
                let expected = Duration::from_millis(number * millis);
                assert_eq!(parse_duration(&format!("{number}{space}{unit}")), Some(expected));
            }
            for (unit, bytes) in
                [("B", 1), ("kB", 1000), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GB", 1_000_000_000)]
            {
                assert_eq!(
                    parse_size(&format!("{number}{space}{unit}")),
                    Some(Bytes(number as usize * bytes))
                );
            }
        }
    }

    #[test]
    fn damaged_units_are_refused_or_within_bounds() {
        crate::fuzz::fuzz_text(
            &["500ms", "1h30m", "1.5 s", "3d", "64MiB", "1.5 kb", "77"],
            |text| {
                let (duration, size) = (parse_duration(text), parse_size(text));
                assert!(
                    duration <= Some(LONGEST)
                        && size.is_none_or(|it| (1..=1 << 50).contains(&it.0))
                );
                assert!(
                    !text.starts_with('-') || (duration <= Some(Duration::ZERO) && size.is_none())
                );
                duration.is_some() || size.is_some()
            },
        );
    }
}
