use super::*;
use crate::checker::keeps_rate;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn reads_rates_as_people_type_them() {
    for (text, rate) in [
        ("500/min", Rate::records(500, 60 * SECOND)),
        ("500 per Minute", Rate::records(500, 60 * SECOND)),
        ("10_000 / h", Rate::records(10_000, 3600 * SECOND)),
        ("5/10s", Rate::records(5, 10 * SECOND)),
        ("0.5/sec", Rate::records(500, 1000 * SECOND)),
        ("10MiB/s", Rate::bytes(10 << 20, SECOND)),
    ] {
        assert_eq!(Rate::parse(text), Some(rate), "{text}");
    }
    for text in ["500", "0/s", "-1/s", "1,000/s", "10k/s", "5/0s", "5/month", "/s", "5/"] {
        assert_eq!(Rate::parse(text), None, "{text}");
    }
    crate::fuzz::fuzz_text(&["500/min", "1.5 MiB per 2s"], |text| {
        Rate::parse(text).inspect(|it| _ = it.time_for(it.units_in(SLICE))).is_some()
    });
}

/// The times, in milliseconds, at which copies that each get so many records a second start them.
fn fleet(rate: Rate, demands: &[u64], seconds: u64, random: &mut fastrand::Rng) -> Vec<i64> {
    let (start, record) = (Instant::now(), [Record::new("v")]);
    let mut copies = Vec::from_iter(demands.iter().map(|_| (Allowance::new(rate, start), None, 0)));
    let (mut pace, mut starts) = (Pace::new(Duration::ZERO, Duration::ZERO), Vec::new());
    for millis in 0..seconds * 1000 {
        let now = start + Duration::from_millis(millis);
        for ((allowance, granted, started), demand) in copies.iter_mut().zip(demands) {
            if let Some((_, units)) = granted.take_if(|(at, _)| *at <= now) {
                allowance.grant(units, now);
            }
            while *started < demand * millis / 1000 {
                if let Some(units) = allowance.ask(now) {
                    let wait = pace.reserve(now - start, rate.time_for(units), rate.credit());
                    *granted = Some((now + wait + Duration::from_millis(random.u64(1..10)), units));
                }
                if allowance.left(now) == 0 {
                    break;
                }
                allowance.spend(&record);
                *started += 1;
                starts.push(millis as i64);
            }
        }
    }
    starts
}

#[test]
fn a_fleet_uses_nearly_all_of_its_rate_and_never_more_than_that_and_a_burst() {
    for seed in crate::fuzz::seeds(60) {
        let mut random = fastrand::Rng::with_seed(seed);
        let per_minute = [20, 500, 6000, 90_000][seed as usize % 4];
        let others =
            (0..random.usize(..5)).map(|_| per_minute / [6000, 600, 120, 1][random.usize(..4)]);
        let demands: Vec<u64> = others.chain([per_minute * 10]).collect();
        let starts = fleet(Rate::records(per_minute, 60 * SECOND), &demands, 60, &mut random);
        let worth = |millis: u64| (per_minute * millis) as f64 / 60_000.0;
        assert!(starts.len() as f64 >= 0.95 * worth(60_000), "seed {seed}: {}", starts.len());
        let burst = worth(1000).max(1.0 + worth(10));
        keeps_rate(&starts, worth(1000), burst).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn a_clock_that_jumps_neither_stalls_a_rate_nor_lets_it_burst() {
    let (year, mut pace) = (365 * 86_400 * SECOND, Pace::new(SECOND, Duration::ZERO));
    assert_eq!(pace.reserve(year, SECOND, Duration::ZERO), Duration::ZERO);
    assert_eq!(pace.reserve(year, SECOND, Duration::ZERO), SECOND);
    assert_eq!(pace.reserve(2 * SECOND, SECOND, Duration::ZERO), 2 * SECOND);
}

#[test]
fn a_record_larger_than_a_grant_is_paid_for_before_the_next() {
    let (now, rate) = (Instant::now(), Rate::bytes(1000, SECOND));
    let mut allowance = Allowance::new(rate, now);
    let units = allowance.ask(now).unwrap();
    allowance.grant(units, now);
    allowance.spend(&[Record::new([0; 5000])]);
    assert!(rate.time_for(allowance.ask(now).unwrap()) >= 5 * SECOND);
}

#[test]
fn keys_that_are_free_again_are_forgotten() {
    let (mut rates, start) = (KeyRates::new(Rate::records(1, SECOND)), Instant::now());
    for number in 0..100_000 {
        let (record, now) =
            (Record::at(0, Some(&number.to_string())), start + number * SECOND / 100);
        assert_eq!(rates.admit(&record, now), Ok(()));
        assert_eq!(rates.admit(&record, now), Err(now + SECOND));
    }
    assert!(rates.free_at.len() < 2000);
}
