//! Legal and illegal histories of two records with one key.

use super::Event::*;
use super::*;

fn commit(offset: Offset) -> Event {
    Committed(Box::new(Commit { offset, finished: Vec::new() }))
}

/// The events are a second apart.
fn history(events: impl IntoIterator<Item = Event>) -> History {
    let input = |offset| Input { offset, lane: Some(7), is_bad: false, removal: None };
    History {
        terms: Terms { is_exactly_once: false, commit_delay: 2000, longest_silence: 2000 },
        inputs: vec![input(0), input(1)],
        events: (0..).step_by(1000).zip(events).collect(),
    }
}

#[track_caller]
fn assert_violates(history: &History, words: &str) {
    let violations = history.violations();
    assert!(violations.iter().any(|it| it.contains(words)), "{words}: {violations:?}");
}

#[test]
fn each_check_refuses_its_own_kind_of_history() {
    let above = Committed(Box::new(Commit { offset: 0, finished: Vec::from_iter(Some(1..2)) }));
    for (events, words) in [
        (vec![Effect(0)], "1 is lost"),
        (vec![Effect(0), commit(2), Effect(1)], "1 was committed before"),
        (vec![above, Effect(0), Effect(1)], "1 was committed before"),
        (vec![Dead(0), Effect(1)], "0 is good and dead"),
        (vec![Effect(1), Effect(0)], "1 took effect before"),
        (vec![Effect(0), Effect(0)], "0 was repeated"),
        (vec![Upset, Calm, Effect(0), Effect(0)], "0 was repeated"),
        (vec![Effect(0), commit(1), Upset, Effect(0)], "0 was repeated"),
        (vec![Effect(0), Calm, Calm, Upset, Effect(0)], "0 was repeated"),
        (vec![Arrived(1), Arrived(2), commit(0), Effect(0)], "stood still"),
    ] {
        assert_violates(&history(events), words);
    }
    assert!(stays_in_budget(&[1, 3, 2], 2).is_err() && stays_in_budget(&[1, 2], 2).is_ok());
}

#[test]
fn an_upset_may_repeat_but_not_in_a_sink() {
    let mut history = history([Effect(0), Upset, Effect(1), commit(2), Effect(0), Calm]);
    assert_eq!(history.violations(), [""; 0]);
    history.terms.is_exactly_once = true;
    assert_violates(&history, "0 is in its sink twice");
}

#[test]
fn a_reason_excuses_a_standstill() {
    let history = history([Arrived(2), Explained, Calm, Effect(0), Effect(1), commit(2)]);
    assert_eq!(history.violations(), [""; 0]);
}

#[test]
fn a_gap_is_no_loss_only_if_kafka_made_it_and_it_was_reported() {
    let reported = GapReported(Box::new(0..1));
    for (removal, report, is_legal) in [
        (Some(Removal::Deleted), reported.clone(), true),
        (Some(Removal::Compacted), Calm, true),
        (Some(Removal::Deleted), Calm, false),
        (None, reported, false),
    ] {
        let mut history = history([report, Effect(1), commit(2)]);
        history.inputs[0].removal = removal;
        assert_eq!(history.violations().is_empty(), is_legal, "{removal:?}");
    }
}

#[test]
fn each_check_of_times_refuses_its_own_kind_of_history() {
    assert!(keeps_rate(&[0, 0, 100, 200, 5000, 5000], 10.0, 2.0).is_ok());
    assert!(keeps_rate(&[0, 5000, 5000, 5050], 10.0, 2.0).is_err());
    assert!(
        keeps_windows(&[1, 2], |time| time < 3).is_ok()
            && keeps_windows(&[3], |it| it < 3).is_err()
    );
    let ticks = |all: &[(Millis, bool)]| {
        ticks_come_once(
            all.iter().map(|&(time, is_made_up)| Tick { time, is_made_up }).collect(),
            10,
        )
    };
    assert_eq!(ticks(&[(10, false), (0, false), (40, true)]), Ok(2));
    assert!(ticks(&[(0, false), (0, true)]).is_err() && ticks(&[(0, false), (20, false)]).is_err());
    assert!(no_row_is_missing(&[1].into(), &[1, 2].into()).is_ok());
    assert!(no_row_is_missing(&[1, 2].into(), &[1].into()).is_err());
}
