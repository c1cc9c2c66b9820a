use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::calendar::{Schedule, Zone};
use crate::checker::{self, ticks_come_once};
use crate::fleet::{decode, encode};
use crate::trigger::Late;

const DAWN: Millis = 1_800_000_000_000;
const YEAR: Millis = 365 * 86_400_000;

/// A trigger, with the jobs around it. Times count from [`DAWN`].
struct Rig {
    trigger: Trigger,
    memory: Memory,
    jobs: Progress,
    /// Each run's job, tick and reason. Its index is its offset.
    runs: Vec<(String, Millis, Reason)>,
    is_paused: bool,
}

#[derive(Default)]
struct Progress {
    stuck: BTreeSet<&'static str>,
}

impl Jobs for Progress {
    fn has_finished(&mut self, job: &str, _: Mark) -> Result<bool, Problem> {
        Ok(!self.stuck.contains(job))
    }

    fn has_caught_up(&mut self, job: &str, _: Millis) -> bool {
        !self.stuck.contains(job)
    }
}

fn every(seconds: u64) -> Trigger {
    Trigger::new("t", Schedule::every(Duration::from_secs(seconds)).unwrap(), ["a"])
}

impl Rig {
    fn new(trigger: Trigger) -> Self {
        let (memory, jobs, runs) = Default::default();
        let mut rig = Self { trigger, memory, jobs, runs, is_paused: false };
        assert_eq!(rig.at(0), [""; 0]);
        rig
    }

    /// Takes a step through the stored form, and returns its runs.
    fn act(&mut self, millis: Millis, act: impl FnOnce(&mut Step<'_, Progress>)) -> Vec<String> {
        let Self { trigger, memory, jobs, runs, is_paused } = self;
        let (mut step, before) =
            (Step { trigger, memory, now: DAWN + millis, jobs, remarks: Vec::new() }, runs.len());
        step.advance(*is_paused).unwrap();
        act(&mut step);
        for (time, reason, run) in memory.unwritten() {
            run.mark = Some(Mark::default());
            runs.push((run.job.clone(), time - DAWN, reason));
        }
        trigger.prune(memory);
        *memory = decode("", &encode(memory)).unwrap();
        assert!(
            trigger.deadline(memory, DAWN + millis).is_none_or(|it| it > DAWN + millis),
            "it would spin"
        );
        runs[before..]
            .iter()
            .map(|(job, time, reason)| format!("{job} {} {reason:?}", time / 1000))
            .collect()
    }

    fn at(&mut self, seconds: Millis) -> Vec<String> {
        self.act(seconds * 1000, |_| {})
    }
}

#[test]
fn a_period_is_due_once_for_each_time_that_it_passes() {
    let mut rig = Rig::new(every(10));
    assert_eq!(rig.at(11), ["a 10 Schedule"]);
    assert_eq!(rig.at(11), [""; 0]);
    assert_eq!(rig.at(22), ["a 20 Missed"]);
    assert_eq!(rig.trigger.deadline(&rig.memory, DAWN), Some(DAWN + 30_000));
}

#[test]
fn of_any_number_of_missed_ticks_the_last_runs_or_none() {
    for (missed, runs) in [(Missed::Once, &["a 31535990 Missed"][..]), (Missed::Skip, &[])] {
        let mut rig = Rig::new(Trigger { missed, ..every(10) });
        assert_eq!(rig.at(YEAR / 1000 - 5), runs);
        assert_eq!(rig.at(YEAR / 1000), ["a 31536000 Schedule"]);
    }
    let mut daily = Rig::new(Trigger { missed: Missed::Skip, ..every(86_400) });
    let tick = (daily.trigger.ticks_after(DAWN).next().unwrap() - DAWN) / 1000;
    assert_eq!(daily.at(tick + 30).len(), 1, "a takeover's delay is no miss");
}

#[test]
fn a_running_job_is_skipped_alone_unless_runs_may_overlap() {
    for (overlap, runs) in [(Overlap::Skip, 1), (Overlap::Queue, 2), (Overlap::Allow, 2)] {
        let mut rig = Rig::new(Trigger { overlap, run: vec!["a".into(), "b".into()], ..every(10) });
        rig.jobs.stuck.insert("a");
        assert_eq!((rig.at(10).len(), rig.at(20).len()), (2, runs));
        rig.jobs.stuck.clear();
        assert_eq!(rig.at(30).len(), 2);
    }
}

#[test]
fn firing_by_hand_is_refused_while_the_job_runs() {
    let mut rig = Rig::new(every(10));
    rig.jobs.stuck.insert("a");
    assert_eq!(rig.act(1000, |it| assert!(it.obey(DAWN + 1000).is_ok())), ["a 1 Fire"]);
    let refusal =
        |it: &mut Step<'_, _>| assert!(it.obey(DAWN).unwrap_err().contains("not finished"));
    assert_eq!(rig.act(2000, refusal), [""; 0]);
}

#[test]
fn a_tick_is_held_until_all_that_it_waits_for_have_caught_up() {
    for (overlap, runs) in [(Overlap::Skip, 1), (Overlap::Queue, 2)] {
        let mut rig =
            Rig::new(Trigger { overlap, wait_for: vec!["x".into(), "y".into()], ..every(10) });
        rig.jobs.stuck.extend(["x", "y"]);
        assert!(rig.at(10).is_empty() && rig.jobs.stuck.remove("x") && rig.at(20).is_empty());
        assert!(rig.trigger.owes_runs(&rig.memory, DAWN + 10_000));
        rig.jobs.stuck.clear();
        assert_eq!(rig.at(21), ["a 10 Schedule", "a 20 Schedule"][..runs]);
    }
}

#[test]
fn lateness_counts_from_the_tick_and_is_told_once() {
    let late = Some(Late { after: Duration::from_secs(5), run: vec!["page".into()] });
    for stuck in ["a", "x"] {
        let mut rig =
            Rig::new(Trigger { late: late.clone(), wait_for: vec!["x".into()], ..every(100) });
        assert_eq!((rig.at(100).len(), rig.at(105).len()), (1, 0));
        rig.jobs.stuck.insert(stuck);
        rig.at(200);
        assert!(rig.trigger.deadline(&rig.memory, DAWN + 204_900) == Some(DAWN + 205_000));
        assert_eq!((rig.at(205), rig.at(206)), (vec!["page 200 Late".into()], vec![]));
    }
    let max_wait = Some(Duration::from_secs(2));
    let mut rig = Rig::new(Trigger { late, max_wait, wait_for: vec!["x".into()], ..every(100) });
    rig.jobs.stuck.insert("x");
    assert_eq!((rig.at(100), rig.at(102)), (vec![], vec!["page 100 Late".into()]));
    rig.jobs.stuck.clear();
    assert_eq!(rig.at(103), [""; 0]);
    rig.jobs.stuck.insert("x");
    assert_eq!(rig.at(250), ["page 200 Late"]);
    rig.jobs.stuck.clear();
    assert_eq!(rig.at(251), ["a 200 Missed"], "its wait counts from when it was made up for");
}

#[test]
fn expiry_wins_over_missed_ticks_and_runs_its_jobs_once() {
    let trigger = Trigger { until: Some(DAWN + 30_000), on_expire: vec!["z".into()], ..every(10) };
    let mut rig = Rig::new(trigger.clone());
    assert_eq!(
        (rig.at(10).len(), rig.at(45), rig.at(50)),
        (1, vec!["z 30 Expired".into()], vec![])
    );
    assert_eq!(rig.trigger.deadline(&rig.memory, DAWN + 50_000), None);
    assert_eq!(Rig::new(Trigger { until: Some(DAWN - 1), ..trigger }).at(10), [""; 0]);
}

#[test]
fn a_schedule_that_has_run_out_stays_quiet_and_a_new_one_starts_afresh() {
    let once = Schedule::at(&timestamp(DAWN + 5000).to_string(), &Zone::default()).unwrap();
    let mut rig = Rig::new(Trigger::new("t", once, ["a"]));
    assert_eq!((rig.at(5).len(), rig.at(500).len()), (1, 0));
    rig.trigger = every(10);
    assert_eq!((rig.at(505).len(), rig.at(510).len()), (0, 1));
}

#[test]
fn ticks_that_pass_in_a_pause_are_not_made_up() {
    let mut rig = Rig::new(every(10));
    rig.is_paused = true;
    assert_eq!(rig.at(10), [""; 0]);
    rig.is_paused = false;
    assert_eq!((rig.at(15).len(), rig.at(20).len()), (0, 1));
}

#[test]
fn a_clock_that_jumps_neither_silences_a_trigger_nor_repeats_a_recent_tick() {
    let mut rig = Rig::new(Trigger { until: Some(DAWN + 2 * YEAR), ..every(10) });
    assert_eq!((rig.at(YEAR / 1000 + 5).len(), rig.at(3 * YEAR / 1000).len()), (1, 0));
    assert_eq!((rig.at(15).len(), rig.at(20)), (0, vec!["a 20 Schedule".into()]));
    assert_eq!(
        (rig.at(5).len(), rig.at(10).len(), rig.at(20).len(), rig.at(30).len()),
        (0, 0, 0, 1)
    );
}

/// Owners come and go with clocks that differ, and some steps are never committed.
#[test]
fn each_tick_fires_once_through_crashes_and_skewed_clocks() {
    for seed in crate::fuzz::seeds(100) {
        let mut random = fastrand::Rng::with_seed(seed);
        let late = random.bool().then_some(Late { after: Duration::from_secs(200), run: vec![] });
        let mut rig = Rig::new(Trigger { overlap: Overlap::Allow, late, ..every(1) });
        rig.jobs.stuck.extend(random.bool().then_some("a"));
        let (mut now, mut skew) = (0, 0);
        for _ in 0..300 {
            now += if random.u8(..20) == 0 { random.i64(0..10_000) } else { random.i64(0..1000) };
            skew = if random.u8(..20) == 0 { random.i64(-3000..3000) } else { skew };
            let (memory, runs) = (rig.memory.clone(), rig.runs.len());
            rig.act(now + skew, |_| {});
            if random.u8(..10) == 0 {
                rig.memory = memory;
                rig.runs.truncate(runs);
            }
            assert!(rig.memory.open.len() <= MOST_OPEN + 1);
        }
        let tick = |(_, time, reason): &(_, _, _)| checker::Tick {
            time: *time,
            is_made_up: *reason == Reason::Missed,
        };
        assert!(rig.runs.len() > 50, "seed {seed}");
        ticks_come_once(rig.runs.iter().map(tick).collect(), 1000)
            .unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}
