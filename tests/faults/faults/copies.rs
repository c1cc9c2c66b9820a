//! Faults of Kollector's processes. The first copy is never restarted, so that a leak would show.

use rustix::process::Signal;

use super::Turn;
use crate::fleet::COPIES;
use crate::tape::tape;

async fn restart(turn: &mut Turn, copy: usize, signal: Signal) {
    if !turn.world.fleet.stop(copy, signal).await && turn.is_calm {
        tape().complain(format!("copy {copy} failed to stop cleanly"));
    }
    turn.wait(0..2).await;
    turn.world.fleet.launch(copy);
}

pub async fn kill(mut turn: Turn) {
    let copy = turn.pick(1..COPIES);
    restart(&mut turn, copy, Signal::KILL).await;
}

pub async fn terminate(mut turn: Turn) {
    let copy = turn.pick(1..COPIES);
    restart(&mut turn, copy, Signal::TERM).await;
}

pub async fn rolling_restart(turn: Turn) {
    restart_in_turn(turn, 1..COPIES).await;
}

/// The next copy may stop while the group is still taking the last one in.
pub async fn restart_in_turn(mut turn: Turn, copies: std::ops::Range<usize>) {
    for copy in copies {
        restart(&mut turn, copy, Signal::TERM).await;
        turn.wait(0..4).await;
    }
}

/// Past the session timeout, so that it wakes as a stale owner.
pub async fn freeze(mut turn: Turn) {
    let copy = turn.pick(0..COPIES);
    turn.world.fleet.signal(copy, Signal::STOP);
    turn.wait(8..12).await;
    turn.world.fleet.signal(copy, Signal::CONT);
}
