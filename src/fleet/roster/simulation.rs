//! Copies that share work over one log, while they freeze, crash and see their entries delayed.

use fastrand::Rng;

use super::*;
use crate::fleet::encode;

const LEASE: Duration = Duration::from_secs(5);
const PARTS: u32 = 5;
const WORK: &str = "job";

type Log = Vec<(Millis, String, Member)>;

struct Copy {
    roster: Roster,
    board: Board,
    told: Member,
    /// The entry under way: when it was sent, and its offset once it is in the log.
    speaking: Option<(Member, Instant, Option<Offset>)>,
    frozen_until: Instant,
}

impl Copy {
    fn new(name: usize, now: Instant) -> Self {
        let mut roster = Roster::new(&format!("{name:05}"), LEASE);
        roster.offers.insert(WORK.into(), PARTS);
        Self {
            roster,
            board: Board::default(),
            told: Member::default(),
            speaking: None,
            frozen_until: now,
        }
    }

    fn act(&mut self, log: &mut Log, (now, time): (Instant, Millis), random: &mut Rng) {
        let Self { roster, board, told, speaking, .. } = self;
        match (random.u8(..4), &mut *speaking) {
            (0, _) => {
                for (offset, (time, key, entry)) in log.iter().enumerate().skip(board.next as usize)
                {
                    board.apply((offset as Offset, *time), key, Some(&encode(entry)), "");
                }
            }
            (1, _) => roster.holds.retain(|_, hold| !hold.is_leaving),
            (_, Some((entry, _, offset @ None))) => {
                *offset = Some(log.len() as Offset);
                log.push((time, roster.key(), entry.clone()));
            }
            (_, Some((entry, sent, Some(offset)))) if *offset < board.next => {
                roster.echoed(entry, *sent, board);
                (*told, *speaking) = (entry.clone(), None);
            }
            (_, Some(_)) => {}
            (_, None) => {
                roster.lapse_if_due(now);
                roster.plan(board);
                let is_due = roster.entry() != *told || roster.renewal().is_none_or(|at| at <= now);
                *speaking = is_due.then(|| (roster.entry(), now, None));
            }
        }
    }
}

fn simulate(seed: u64) {
    let (mut random, began) = (Rng::with_seed(seed), Instant::now());
    let (mut log, mut epochs, mut now) = (Log::new(), BTreeMap::new(), began);
    let mut copies = Vec::from_iter((0..random.usize(1..5)).map(|name| Copy::new(name, now)));
    for step in 10..2500 {
        let (index, is_healed) = (random.usize(..copies.len()), step > 800);
        now += Duration::from_millis(random.u64(..30));
        match random.u8(..200) {
            0 if !is_healed => copies[index] = Copy::new(step, now),
            1 if !is_healed => copies[index].frozen_until = now + LEASE.mul_f64(1.5 * random.f64()),
            _ if copies[index].frozen_until > now => {}
            _ => copies[index].act(&mut log, (now, millis(now - began)), &mut random),
        }
        let is_awake = |copy: &&Copy| copy.roster.expiry().is_some_and(|expiry| now < expiry);
        let mut holders = BTreeMap::new();
        for (part, (epoch, _)) in copies.iter().filter(is_awake).flat_map(|it| it.roster.held(WORK))
        {
            assert!(holders.insert(part, epoch).is_none(), "seed {seed}: {part} has two holders");
            assert!(epochs.insert(part, epoch) <= Some(epoch), "seed {seed}: an epoch went back");
        }
    }
    let counts = Vec::from_iter(copies.iter().map(|copy| copy.roster.held(WORK).len()));
    let (fewest, most) = (counts.iter().min().unwrap(), counts.iter().max().unwrap());
    assert!(
        counts.iter().sum::<usize>() == PARTS as usize && most - fewest <= 1,
        "seed {seed}: {counts:?}"
    );
}

#[test]
fn no_part_has_two_holders_and_all_end_up_spread_evenly() {
    crate::fuzz::seeds(200).for_each(simulate);
}
