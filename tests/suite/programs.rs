//! The `exec` and `pipe` handlers, with real children.

use std::fs;
use std::process::Command;

use kollector::{Batch, Encoding, Handler, Job, PipeSettings, Program, Record};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

/// Where a child runs, and leaves its notes.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn program(&self, command: &[&str]) -> Program {
        let mut program = Program::new(command.iter().copied());
        program.folder = self.0.path().into();
        program.env.insert("API_TOKEN".into(), "hunter22".into());
        program.env.insert("DATABASE".into(), "postgres://u:swordfish@h/d".into());
        program
    }

    fn exec(&self, script: &str) -> Job {
        Job::new("job")
            .handler(Handler::exec(self.program(&["sh", "-c", script]), Encoding::Value))
            .retry(quick_retry(2))
    }

    /// `body` runs for each line, as `call`, and may `note` and `answer`.
    fn pipe(&self, in_flight: usize, body: &str) -> Job {
        let script = format!(
            "import json, os, sys, time\n\
             def note(text): print(text, file=open('notes', 'a'))\n\
             def answer(call, status='done', **more): print(json.dumps(dict(id=call['id'], status=status, **more)), flush=True)\n\
             held = []\n\
             for line in sys.stdin:\n call = json.loads(line)\n {}",
            body.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n ")
        );
        let handler = Handler::pipe(
            self.program(&["python3", "-c", &script]),
            PipeSettings { processes: 1, in_flight },
        );
        Job::new("job").handler(handler).retry(quick_retry(2))
    }

    fn notes(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.path().join("notes")).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }
}

async fn all_end(pids: &[String]) {
    assert!(!pids.is_empty());
    let has_ended = |pid: &String| {
        let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
        matches!(state.trim_ascii(), [] | [b'Z', ..])
    };
    eventually("the children have ended", || pids.iter().all(has_ended)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exit_code_is_an_outcome() {
    let folder = Folder::new();
    let job = Offline::new(folder.exec(
        r#"code=$(cat); echo "$code" >>notes; echo "failed with $API_TOKEN $DATABASE" >&2
           [ "$code" = 69 ] && [ "$(grep -c 69 notes)" = 5 ] && exit 0
           [ "$code" = kill ] && kill -9 $$; exit "$code""#,
    ));
    job.run(values(["0", "65", "69", "1", "kill"])).await;
    let errors: Vec<_> = job.dead().into_iter().map(|(_, error)| error).collect();
    let expected = ["exit status: 65", "exit status: 1", "signal: 9 (SIGKILL)"];
    assert_eq!(
        errors,
        expected.map(|it| format!(
            "`sh` ended with {it}: failed with [redacted] postgres://u:[redacted]@h/d"
        ))
    );
    let calls =
        ["0", "65", "69", "1"].map(|code| folder.notes().iter().filter(|it| *it == code).count());
    assert_eq!(calls, [1, 1, 5, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_reaches_a_program_only_as_its_input() {
    let (folder, hostile) = (Folder::new(), "$(touch notes); `touch notes` '\"");
    let copy = Handler::exec(folder.program(&["tee", "$HOME; b"]), Encoding::Value);
    let large = hostile.repeat(100_000);
    Offline::new(Job::new("job").handler(copy)).run(values([&large])).await;
    assert!(fs::read_to_string(folder.0.path().join("$HOME; b")).unwrap() == large);
    assert!(folder.notes().is_empty());

    let deaf = Offline::new(folder.exec("exit 0"));
    deaf.run(values([&large])).await;
    assert_eq!(status(&deaf.app).done, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_process_outlives_its_call() {
    let folder = Folder::new();
    let job = Offline::new(
        folder
            .exec(r#"sleep 600 & echo $! >>notes; [ "$(cat)" = quick ] || wait"#)
            .timeout(millis(1000)),
    );
    job.run(values(["quick", "slow"])).await;
    assert!(
        matches!(&job.dead()[..], [(value, error)] if value == "slow" && error.contains("timeout"))
    );
    all_end(&folder.notes()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn no_process_outlives_the_service() {
    for (kind, signal) in [("exec", Signal::KILL), ("pipe", Signal::KILL), ("pipe", Signal::TERM)] {
        let topic = Topic::new(1).await;
        topic.fill(0..1, 1);
        let answer =
            if signal == Signal::TERM { "head -n 1 | jq -c '{id, status: \"done\"}';" } else { "" };
        let script = format!(
            "trap '' TERM HUP IO; sleep 600 & {answer} echo $$ $! >pids; echo started >&2; wait"
        );
        let site = Site::with(
            &topic,
            &brokers(),
            "",
            &format!("type = '{kind}', command = ['sh', '-c', '''{script}''']"),
        );
        let service = site.spawn("run");
        service.logs("started").await;
        service.stop(signal).await;
        let pids = fs::read_to_string(site.path("pids")).unwrap();
        all_end(&pids.split_whitespace().map(str::to_owned).collect::<Vec<_>>()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_cannot_start_spends_no_attempts() {
    let folder = Folder::new();
    let script = folder.0.path().join("windows.sh");
    // Written by a child, since a file that this process had open could be busy when it is run.
    assert!(
        Command::new("sh")
            .args(["-c", "printf '#!/bin/sh\\r\\n' >$0; chmod +x $0"])
            .arg(script)
            .status()
            .unwrap()
            .success()
    );
    let broken = Handler::pipe(
        folder.program(&["python3", "-c", "import no_such_module"]),
        PipeSettings::default(),
    );
    for (handler, words) in [
        (broken, "no_such_module"),
        (Handler::exec(folder.program(&["./windows.sh"]), Encoding::Value), "Windows line ends"),
    ] {
        let job = Offline::new(Job::new("job").handler(handler).retry(quick_retry(1)));
        job.offer(values(["1"])).await;
        eventually("it has been tried often", || status(&job.app).failed_calls > 3).await;
        job.says(words).await;
        assert_eq!(job.dead(), []);
    }
    let deaf = Handler::pipe(folder.program(&["sleep", "600"]), PipeSettings::default());
    let job = Offline::new(Job::new("job").handler(deaf).timeout(millis(2000)));
    job.offer(values(["1"])).await;
    job.says("unavailable: the child did not start to read").await;
    let missing = Offline::new(
        Job::new("job").handler(Handler::exec(folder.program(&["windows.sh"]), Encoding::Value)),
    );
    missing.says("write `./` before").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_may_come_in_any_order_among_other_output() {
    let folder = Folder::new();
    let job = Offline::new(folder.pipe(
        4,
        "print(line.strip(), '[1]', 'text', sep='\\n'); sys.stdout.flush(); os.write(1, b'\\xff\\n')
         held.append(call); note(os.getpid())
         while len(held) == 4: [answer(it, 'reject' if it['value'] == '2' else 'done', error=it['attempt']) for it in held[::-1]]; held = []",
    ));
    job.run(numbered(8, 8)).await;
    assert_eq!(job.dead(), [("2".into(), "1".into())]);
    assert_eq!(
        folder.notes(),
        vec![folder.notes()[0].clone(); 8],
        "one child got each record once"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_that_crashes_floods_or_hangs_is_replaced() {
    let folder = Folder::new();
    let job = folder.pipe(
        1,
        "note(os.getpid())
         if call['value'] == 'crash': raise ValueError('no good')
         if call['value'] == 'noisy': sys.stderr.write('e' * 50_000_000 + 'line\\n' * 100_000)
         if call['value'] == 'flood': os.write(1, b'x' * 9_000_000)
         while call['value'] == 'flood': sys.stderr.write('e' * 1000)
         if call['value'] == 'unflushed': held.append(open(1, 'w')); held[0].write(line); continue
         if call['value'] == 'mute': os.close(1); time.sleep(600)
         if call['value'] == 'greedy': sys.stdin.read()
         answer(call)",
    );
    let job = Offline::new(job.retry(quick_retry(1)).timeout(millis(4000)));
    job.run(
        ["crash", "good", "flood", "noisy", "unflushed", "greedy", "mute", "good"]
            .map(|it| Record::new(it).with_key("k")),
    )
    .await;
    let expected = [
        ("crash", "ValueError: no good"),
        ("flood", "8 MiB"),
        ("unflushed", "flush"),
        ("greedy", "each line as it comes"),
        ("mute", "closed its standard output"),
    ];
    assert_eq!(job.dead().len(), expected.len(), "{:?}", job.dead());
    for ((value, error), (expected, words)) in job.dead().iter().zip(expected) {
        assert!(value == expected && error.contains(words), "{value}: {error}");
    }
    job.app.shutdown().await.unwrap();
    all_end(&folder.notes()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_with_many_calls_in_flight_is_traced_to_its_record() {
    let folder = Folder::new();
    let job = folder.pipe(
        20,
        "time.sleep(0.01)\n if int(call['value']) % 20 == 7: raise ValueError()\n answer(call)",
    );
    let job = Offline::new(job.retry(quick_retry(1)));
    job.run(numbered(60, 60)).await;
    assert_eq!(
        job.dead().into_iter().map(|(value, _)| value).collect::<Vec<_>>(),
        ["7", "27", "47"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn exceptions_in_batches_keep_each_key_in_order() {
    let folder = Folder::new();
    let job = folder.pipe(
        2,
        "failed = [it for it in call['records'] if int(it['value']) % 7 == 3 and it['attempt'] == 1]
         note(' '.join(it['value'] for it in call['records'] if it not in failed))
         answer(call, records=[dict(id=it['id'], status='retry') for it in failed])",
    );
    let job = Offline::new(job.batch(Batch::default()));
    job.run(numbered(1000, 50)).await;
    let effects: Vec<usize> =
        folder.notes().join(" ").split_whitespace().map(|it| it.parse().unwrap()).collect();
    assert_eq!((effects.len(), job.dead()), (1000, vec![]));
    assert_first_effects_in_order(effects, 1000, 50);
}
