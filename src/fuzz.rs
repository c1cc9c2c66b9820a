//! Seeds for simulations, and damaged input for the parsers' tests.
//! `FUZZ_CASES=1000000` tries more than the usual number.

use fastrand::Rng;

/// What parsers are apt to trip over.
const PIECES: [&[u8]; 16] = [
    b"..",
    b"/",
    b"{",
    b"}",
    b"[",
    b"\"",
    b"\\",
    b"${",
    b"-",
    b"\0",
    b"\xff",
    b"\n",
    b"null",
    b"1e999",
    b"9223372036854775807",
    "é".as_bytes(),
];

fn damage(random: &mut Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    let mut part_of = |len: usize, most: usize| {
        let start = random.usize(..=len);
        start..random.usize(start..=len.min(start + most))
    };
    let (removed, copied) = (part_of(bytes.len(), 3), part_of(other.len(), 20));
    let added = match random.u8(..4) {
        0 => &[][..],
        1 => &[random.u8(b' '..=b'~')],
        2 => &other[copied],
        _ => PIECES[random.usize(..PIECES.len())],
    };
    bytes.splice(removed, added.iter().copied());
}

/// Gives `parse` the samples with a few changes each. It says whether it accepted one; both kinds
/// must come up, or the test would show little.
pub(crate) fn fuzz(samples: &[&str], mut parse: impl FnMut(&[u8]) -> bool) {
    let cases = std::env::var("FUZZ_CASES").map_or(5000, |cases| cases.parse().unwrap());
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..cases {
        let [sample, other] = [(); 2].map(|()| samples[random.usize(..samples.len())].as_bytes());
        let mut bytes = sample.to_vec();
        (0..random.usize(1..4)).for_each(|_| damage(&mut random, &mut bytes, other));
        let parsed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| parse(&bytes)));
        accepted += usize::from(parsed.unwrap_or_else(|_| panic!("on {}", bytes.escape_ascii())));
    }
    assert!((cases / 200..cases).contains(&accepted), "{accepted} of {cases} were accepted");
}

/// Those of a simulation: the `usual` number, or a range such as `SEEDS=7..8`.
pub(crate) fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..usual };
    let (first, end) = seeds.split_once("..").expect("SEEDS is like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

pub(crate) fn fuzz_text(samples: &[&str], mut parse: impl FnMut(&str) -> bool) {
    fuzz(samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}
