//! Dealing faults out in rounds. After each, the copies must catch up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use crate::faults::{FAMILIES, Fault, Turn, restart_in_turn};
use crate::fleet::COPIES;
use crate::tape::now;
use crate::world::World;

/// Each round at this interval has only gentle faults, and so may repeat nothing.
const CALM_INTERVAL: usize = 4;

/// How often each fault has happened.
pub type Counts = BTreeMap<&'static str, usize>;

/// Goes on for `length`, and until each fault has happened. With `only`, there are no others.
pub async fn deal(
    world: &'static World,
    mut random: Rng,
    length: Duration,
    only: &[String],
) -> Counts {
    let is_wanted = |fault: &&Fault| only.is_empty() || only.iter().any(|it| it == fault.name);
    let all = FAMILIES.into_iter().flatten().filter(is_wanted);
    let (mut counts, began): (Counts, _) = (all.map(|it| (it.name, 0)).collect(), Instant::now());
    for round in 0.. {
        if began.elapsed() >= length && counts.values().all(|count| *count > 0) {
            break;
        }
        let rarest = |family: &'static [Fault]| {
            let allowed = family
                .iter()
                .filter(is_wanted)
                .filter(|it| it.is_gentle() || round % CALM_INTERVAL > 0);
            // The slack lets the same faults meet in ever new combinations.
            allowed
                .min_by_key(|it| (counts[it.name] > 0, counts[it.name] * 10 + random.usize(..40)))
        };
        let faults: Vec<&Fault> = FAMILIES.into_iter().filter_map(rarest).collect();
        if faults.is_empty() {
            continue;
        }
        faults.iter().for_each(|fault| *counts.entry(fault.name).or_default() += 1);
        let is_calm = faults.iter().all(|fault| fault.is_gentle());
        println!("{:>8} ms: {}", now(), Vec::from_iter(faults.iter().map(|it| it.name)).join(", "));
        let happen = |(fault, random): (&'static Fault, Rng)| async move {
            let mut turn = Turn { world, random, is_calm };
            turn.wait(0..5).await;
            fault.happen(turn).await;
        };
        join_all(faults.into_iter().map(|fault| (fault, random.fork())).map(happen)).await;
        if !world.recovers().await {
            break;
        }
        world.calm_down().await;
    }
    counts
}

/// Nothing but rolling restarts of all copies, for `length` and at least once.
pub async fn roll(world: &'static World, mut random: Rng, length: Duration) -> Counts {
    let (began, mut count) = (Instant::now(), 0);
    loop {
        restart_in_turn(Turn { world, random: random.fork(), is_calm: true }, 0..COPIES).await;
        count += 1;
        if !world.recovers().await || began.elapsed() >= length {
            return [("rolling_restart", count)].into();
        }
    }
}
