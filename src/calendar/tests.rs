use super::*;

fn at(text: &str) -> Millis {
    Zone::default().read(text).unwrap()
}

fn zone(name: &str) -> Zone {
    Zone::named(name).unwrap()
}

fn windows(texts: &[&str], zone: &Zone) -> Windows {
    Windows(texts.iter().map(|text| Window::weekly(text, zone).unwrap()).collect())
}

fn seconds_to_opening(texts: &[&str], time: &str) -> i64 {
    let now = at(&format!("2027-01-04T{time}"));
    (windows(texts, &Zone::default()).openings(now).next().unwrap().start - now) / 1000
}

#[track_caller]
fn assert_ticks(schedule: Result<Schedule, BadTime>, from: &str, expected: &[&str]) {
    let schedule = schedule.unwrap();
    let ticks = schedule.ticks_after(at(from)).take(expected.len()).map(timestamp);
    assert_eq!(Vec::from_iter(ticks), Vec::from_iter(expected.iter().map(|it| timestamp(at(it)))));
}

fn quartz(text: &str) -> Result<Schedule, BadTime> {
    Schedule::quartz(text, &Zone::default())
}

#[test]
fn whole_days_are_always_open_and_empty_windows_are_refused() {
    for text in ["0-0", "0-24", "00:00-24:00", "daily", "Mon-Sun", "midnight-midnight"] {
        for time in ["00:00", "13:37", "23:59:59.999"] {
            assert_eq!(seconds_to_opening(&[text], time), 0, "{text}");
        }
    }
    for text in [
        "1-1",
        "",
        "Mon 9",
        "25-3",
        "9:60-10",
        "9:5-10",
        "T",
        "Mon-Fry",
        "9-5pm",
        "9-5",
        "9:00-5:00",
        "13pm-2am",
    ] {
        assert!(Window::weekly(text, &Zone::default()).is_err(), "{text}");
    }
}

#[test]
fn the_next_opening_is_the_nearest_of_any_window() {
    let hours = |texts: &[&str], hour| seconds_to_opening(texts, &format!("{hour:02}:00")) / 3600;
    assert_eq!([0, 4, 8, 20].map(|hour| hours(&["16-20", "4-8"], hour)), [4, 0, 8, 8]);
    assert_eq!([7, 8, 12, 13].map(|hour| hours(&["18-8", "12-13"], hour)), [0, 4, 0, 5]);
    let seconds = ["01:40", "02:50", "20:20"].map(|time| seconds_to_opening(&["2-3"], time));
    assert_eq!(seconds, [1200, 0, 20400]);
}

#[test]
fn a_window_belongs_to_the_day_on_which_it_opens() {
    let nights = windows(&["Mon-Fri 22:00-06:00"], &Zone::default());
    let (saturday, monday) = (at("2027-01-09T03:00"), at("2027-01-11T03:00"));
    assert!(nights.at(saturday).is_open && !nights.at(monday).is_open);
    let joined = windows(&["Mon-Fri 22:00-06:00", "Sat-Sun"], &Zone::default());
    assert_eq!(joined.at(at("2027-01-08T23:00")).during.end, at("2027-01-11"));
}

#[test]
fn weekdays_and_times_are_read_in_their_usual_spellings() {
    let read = |text| Window::weekly(text, &Zone::default()).unwrap();
    for text in [
        "MON-FRI 9-17",
        "monday - friday 9am - 5pm",
        "Weekdays 9:00 AM to 5:00 P.M.",
        "Mo–Fr\u{a0}09:00:00–17:00",
        "Mon, Tues, Weds, Thurs., Fridays, 9-17",
    ] {
        assert_eq!(read(text), read("Mon-Fri 09:00-17:00"), "{text}");
    }
    assert_eq!(read("Fri-Mon noon-midnight"), read("weekends,fri,mon 12-24"));
    assert_eq!(read("every day 12am-12pm"), read("0-12"));
}

#[test]
fn a_window_follows_the_clocks_when_they_change() {
    let opening = |text, from| windows(&[text], &zone("Europe/Berlin")).openings(at(from)).next();
    let between = |from, to| Some(at(from)..at(to));
    assert_eq!(
        opening("22-6", "2027-03-27T12:00"),
        between("2027-03-27T21:00", "2027-03-28T04:00")
    );
    assert_eq!(
        opening("22-6", "2027-10-30T12:00"),
        between("2027-10-30T20:00", "2027-10-31T05:00")
    );
    assert_eq!(opening("2:30-4", "2027-03-28"), between("2027-03-28T01:00", "2027-03-28T02:00"));
    assert_eq!(opening("Sun 2-3", "2027-03-22"), between("2027-04-04T00:00", "2027-04-04T01:00"));
}

#[test]
fn a_pair_of_crons_is_open_from_the_start_if_that_falls_inside() {
    let cron = |text| Schedule::cron(text, &Zone::default()).unwrap();
    let monthly = Windows(vec![Window::between(cron("0 2,4 1 * *"), cron("0 6 1 * *"))]);
    let (inside, outside) = (at("2027-02-01T03:00"), at("2027-02-01T06:00"));
    assert_eq!(monthly.at(inside), Stretch { is_open: true, during: inside..outside });
    let next = at("2027-03-01T02:00");
    assert_eq!(monthly.at(outside), Stretch { is_open: false, during: outside..next });
}

#[test]
fn cron_counts_weekdays_from_sunday_as_0_or_7() {
    let cron = |weekdays| Schedule::cron(&format!("0 0 * * {weekdays}"), &Zone::default());
    let week = ["2027-01-04", "2027-01-05", "2027-01-06", "2027-01-07", "2027-01-08", "2027-01-11"];
    for weekdays in ["1-5", "mon-FRI", "Monday-Friday"] {
        assert_ticks(cron(weekdays), "2027-01-02", &week);
    }
    for weekdays in ["0", "7", "sun"] {
        assert_ticks(cron(weekdays), "2027-01-02", &["2027-01-03", "2027-01-10"]);
    }
    assert_ticks(Schedule::cron("@daily", &Zone::default()), "2027-01-02", &["2027-01-03"]);
}

#[test]
fn a_daily_tick_comes_once_on_the_days_when_the_clocks_change() {
    let daily = |text| Schedule::cron(text, &zone("Europe/Berlin"));
    let spring = ["2027-03-27T01:30", "2027-03-28T01:00", "2027-03-29T00:30"];
    assert_ticks(daily("30 2 * * *"), "2027-03-27", &spring);
    let autumn = ["2027-10-30T00:30", "2027-10-31T00:30", "2027-11-01T01:30"];
    assert_ticks(daily("30 2 * * *"), "2027-10-30", &autumn);
    assert_ticks(daily("30 2,14 * * *"), "2027-03-28", &["2027-03-28T01:00", "2027-03-28T12:30"]);
}

#[test]
fn quartz_schedules_keep_their_times_around_changes_of_the_clocks() {
    let pacific = |text| Schedule::quartz(text, &zone("America/Los_Angeles"));
    assert_ticks(quartz("0 30 10 8 3 ? 2020"), "2020-01-01", &["2020-03-08T10:30"]);
    assert_ticks(pacific("0 59 0 4,5 11 ? 2029"), "2020-01-01", &["2029-11-04T07:59"]);
    let no_hole = ["2029-11-04T07:30", "2029-11-04T08:00", "2029-11-04T08:30", "2029-11-04T09:00"];
    assert_ticks(pacific("0 0/30 * * * ?"), "2029-11-04T07:00", &no_hole);
    assert_eq!(quartz("0 30 10 8 3 ? 2020").unwrap().next(at("2020-03-08T10:30")), None);
}

#[test]
fn quartz_has_last_days_nearest_weekdays_and_nth_weekdays() {
    assert_ticks(quartz("0 15 10 L 2 ?"), "2004-01-01", &["2004-02-29T10:15", "2005-02-28T10:15"]);
    assert_ticks(quartz("0 0 0 1W * ?"), "2026-01-15", &["2026-02-02", "2026-03-02"]);
    assert_ticks(quartz("0 0 0 1W * ?"), "2026-07-15", &["2026-08-03"]);
    for (text, days) in [
        ("0 15 10 ? * 6#3", ["01-16T10:15", "02-20T10:15", "03-20T10:15"]),
        ("0 0 9 ? * MON#5", ["03-30T09:00", "06-29T09:00", "08-31T09:00"]),
        ("0 15 10 ? * 6L", ["01-30T10:15", "02-27T10:15", "03-27T10:15"]),
    ] {
        let days = days.map(|day| format!("2026-{day}"));
        assert_ticks(quartz(text), "2026-01-01", &days.each_ref().map(String::as_str));
    }
}

#[test]
fn schedules_that_are_malformed_or_match_nothing_are_refused() {
    for text in ["0 0 3 ? * *", "0 0 * ? * FRI", "0 0 0 ? * 5L"] {
        assert!(quartz(text).is_ok(), "{text}");
    }
    let days = ["0 0 0 ? * SAT,SUN,L", "0 0 0 32W * ?", "0 0 0 30 2 ?", "0 0 0 ? * 0"];
    for text in ["0 0 3 * * *", "0 66 * ? * *", "0 * * ? * 8", "0 3 * * *"].into_iter().chain(days)
    {
        assert!(quartz(text).is_err(), "{text}");
    }
    for text in ["0 15 10 L-2 * ? 2010", "0 15 10 L-1W * ? 2010"] {
        assert!(quartz(text).unwrap_err().to_string().contains("`L-n`"));
    }
    for text in
        ["0 0 31 4 *", "0 0 0 * * *", "60 * * * *", "*/90 * * * *", "0 */36 * * *", "", "@reboot"]
    {
        assert!(Schedule::cron(text, &Zone::default()).is_err(), "{text}");
    }
    assert!(Zone::named("Europe/Bonn").is_err() && Zone::named("europe/berlin").is_ok());
}

#[test]
fn looking_back_finds_the_ticks_that_looking_ahead_does() {
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"] {
        for text in ["30 2 * * *", "0 0 * * *", "*/20 * * * *", "15,45 1-3 * * *", "0 */2 * * 0"] {
            let schedule = Schedule::cron(text, &zone(name)).unwrap();
            for change in schedule.zone.0.following(timestamp(at("2017-01-01"))).take(2) {
                let from = change.timestamp().as_millisecond() - 2 * 86_400_000;
                let ticks: Vec<Millis> = schedule.ticks_after(from).take(200).collect();
                for pair in ticks.windows(2) {
                    for time in [pair[0], random.i64(pair[0]..pair[1]), pair[1] - 1] {
                        let found = (schedule.latest(time), schedule.next(time));
                        let time = timestamp(time);
                        assert_eq!(found, (Some(pair[0]), Some(pair[1])), "{schedule}: {time}");
                    }
                }
            }
        }
    }
}

#[test]
fn damaged_windows_and_schedules_are_refused_or_have_a_next_time() {
    let (utc, now) = (Zone::default(), at("2027-01-04"));
    crate::fuzz::fuzz_text(&["Mon-Fri 22:00-06:00", "sat, sun 9 am – noon"], |text| {
        let window = Window::weekly(text, &utc);
        window.map(|it| Windows(vec![it]).openings(now).next().unwrap()).is_ok()
    });
    crate::fuzz::fuzz_text(
        &["0 15 10 ? * 6#3", "0 0/5 1,2 LW * ?", "*/5 2 * Jan Mon-Fri"],
        |text| {
            let schedule = quartz(text).or_else(|_| Schedule::cron(text, &utc));
            schedule.map(|it| assert!(it.next(now).is_none_or(|next| next > now))).is_ok()
        },
    );
}
