use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

#[test]
fn an_outage_allows_one_probe_at_a_time_until_a_success() {
    let (now, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let (mut admission, cause) =
        (Admission::new(&Retry::default(), false), Failure::unavailable("down"));
    let until = admission.unavailable(&cause, Duration::ZERO, now, &mut random);
    assert_eq!(admission.unavailable(&cause, Duration::ZERO, now, &mut random), until);
    assert_eq!(admission.verdict(now), Verdict::Outage { cause: &cause, until });
    assert_eq!(admission.verdict(until), Verdict::Probe(&cause));

    let next = admission.call_started(1, until, &mut random).unwrap();
    assert!(next - until > until - now);
    assert_eq!(admission.verdict(until), Verdict::Outage { cause: &cause, until: next });
    assert!(admission.succeeded(until, until));
    assert_eq!(admission.verdict(until), Verdict::Open);
}

#[test]
fn tokens_come_back_with_successes_and_minutes_up_to_the_limit() {
    let start = Instant::now();
    let mut tokens = DeadLetterTokens::new(2, start);
    let available = |tokens: &mut DeadLetterTokens, seconds| {
        (0..).take_while(|_| tokens.take(start + Duration::from_secs(seconds))).count()
    };
    assert_eq!(available(&mut tokens, 0), 2);
    assert_eq!(available(&mut tokens, 59), 0);
    assert_eq!(available(&mut tokens, 61), 1);
    tokens.give(50);
    assert_eq!(available(&mut tokens, 62), 2);
    assert_eq!(available(&mut DeadLetterTokens::new(0, start), 600), 0);
}

const WORKERS: usize = 2000;

/// A destination with `slots` places, as it is for a while.
#[derive(Clone, Copy)]
struct Server {
    slots: usize,
    /// Whether a call that finds no place is refused, or waits.
    refuses: bool,
    /// The share of calls that it refuses whatever its load.
    flakiness: f64,
    millis: fn(&mut fastrand::Rng) -> u64,
}

const STEADY: Server = Server { slots: 50, refuses: false, flakiness: 0.0, millis: |_| 10 };

/// Means over the second half of a phase.
#[derive(Debug, Default)]
struct Observed {
    successes_a_second: usize,
    refusals_a_second: usize,
    running: usize,
}

/// Runs a job with an endless backlog against each server for that many seconds, in steps of 1 ms.
fn simulate<const N: usize>(seed: u64, phases: [(u64, Server); N]) -> [Observed; N] {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let at = |millis| start + Duration::from_millis(millis);
    let (mut admission, cause) =
        (Admission::new(&Retry::default(), true), Failure::unavailable("full"));
    // When each call ends, when it started, and whether it succeeds.
    let (mut calls, mut now) = (BinaryHeap::<Reverse<(u64, u64, bool)>>::new(), 0);
    phases.map(|(seconds, server)| {
        let mut free_at = BinaryHeap::from(vec![Reverse(now); server.slots]);
        let (mut seen, end) = (Observed::default(), now + seconds * 1000);
        while now < end {
            let counts = usize::from(now >= end - seconds * 500);
            while let Some(&Reverse((_, started, is_ok))) = calls.peek().filter(|it| it.0.0 <= now)
            {
                calls.pop();
                if is_ok {
                    admission.succeeded(at(started), at(now));
                } else {
                    admission.unavailable(&cause, Duration::ZERO, at(now), &mut random);
                }
                *if is_ok { &mut seen.successes_a_second } else { &mut seen.refusals_a_second } +=
                    counts;
            }
            while calls.len() < WORKERS && admission.admits(calls.len(), at(now)) {
                admission.call_started(calls.len() + 1, at(now), &mut random);
                let slot = free_at.peek_mut().filter(|it| !server.refuses || it.0 <= now);
                calls.push(Reverse(match slot.filter(|_| random.f64() >= server.flakiness) {
                    Some(mut slot) => {
                        slot.0 = slot.0.max(now) + (server.millis)(&mut random);
                        (slot.0, now, true)
                    }
                    None => (now + 1, now, false),
                }));
            }
            seen.running += counts * calls.len();
            now += 1;
        }
        let half = seconds as usize / 2;
        Observed {
            successes_a_second: seen.successes_a_second / half,
            refusals_a_second: seen.refusals_a_second / half,
            running: seen.running / (half * 1000),
        }
    })
}

#[test]
fn a_job_settles_at_a_refusing_destination_and_follows_it() {
    let server = |slots| Server { slots, refuses: true, millis: |it| it.u64(5..=15), ..STEADY };
    for seed in 0..3 {
        let phases = [(4, server(50)), (4, server(5)), (2, server(0)), (8, server(200))];
        for (seen, (_, Server { slots, .. })) in simulate(seed, phases).iter().zip(phases) {
            assert!(seen.successes_a_second >= slots * 75, "{slots}: {seen:?}");
            assert!(seen.refusals_a_second <= slots * 7 + 3, "{slots}: {seen:?}");
        }
    }
}

#[test]
fn a_job_settles_at_a_queueing_destination_and_follows_it() {
    let server = |slots| Server { slots, millis: |it| it.u64(5..=15), ..STEADY };
    for seed in 0..3 {
        let phases = [(6, server(50)), (6, server(10)), (4, server(200))];
        for (seen, (_, Server { slots, .. })) in simulate(seed, phases).iter().zip(phases) {
            assert!(seen.successes_a_second >= slots * 90, "{slots}: {seen:?}");
            assert!(seen.running <= slots * 3, "{slots}: {seen:?}");
        }
    }
}

#[test]
fn failures_and_slow_answers_that_are_not_about_load_cost_little() {
    let roomy = Server { slots: WORKERS, millis: |_| 100, ..STEADY };
    let flaky = Server { flakiness: 0.02, millis: |it| it.u64(50..=150), ..roomy };
    let slower = Server { millis: |_| 1000, ..roomy };
    let uneven = Server { millis: |it| if it.u8(..10) == 0 { 2000 } else { 10 }, ..roomy };
    for seed in 0..3 {
        for server in [flaky, slower, uneven] {
            let [_, seen] = simulate(seed, [(2, roomy), (30, server)]);
            assert!(seen.running >= WORKERS * 8 / 10, "{seen:?}");
        }
    }
}

#[test]
fn a_serial_destination_is_never_flooded() {
    let [seen] = simulate(0, [(2, Server { slots: 1, millis: |_| 100, ..STEADY })]);
    assert!(seen.running < 120, "{seen:?}");
}
