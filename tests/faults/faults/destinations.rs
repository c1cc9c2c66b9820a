//! Faults of what the handlers write to.

use tokio::process::Command;

use super::Turn;
use crate::proxy::Fault;

pub async fn full_disk(mut turn: Turn) {
    let mut ballast = Vec::new();
    // What Kollector and the sweep delete is taken again.
    for _ in 0..10 {
        ballast.push(turn.world.disk.fill());
        turn.wait(0..1).await;
    }
}

pub async fn database_crash(mut turn: Turn) {
    // Recovery would take longer with each minute of the run.
    turn.world.table.run("CHECKPOINT").await;
    for act in ["stop", "start"] {
        turn.wait(1..3).await;
        assert!(Command::new("scripts/postgres").arg(act).status().await.unwrap().success());
    }
}

async fn at_database(mut turn: Turn, fault: Fault, times: usize) {
    for _ in 0..times {
        turn.world.table.proxy.set(Some(fault));
        turn.wait(0..2).await;
    }
    turn.world.table.proxy.set(None);
}

pub async fn lost_transaction_answer(turn: Turn) {
    at_database(turn, Fault::LoseAnswerTo(b"COMMIT\0"), 5).await;
}

/// It holds its stream's progress row, and its server never hears from it again.
pub async fn frozen_transaction(turn: Turn) {
    at_database(turn, Fault::FreezeAfter(b"PGCOPY"), 1).await;
}

pub async fn outage(mut turn: Turn) {
    turn.world.service.0.lock().outage = Some(Box::new(|_, _| true));
    turn.wait(3..8).await;
    turn.world.service.0.lock().outage = None;
}

pub async fn child_crash(mut turn: Turn) {
    turn.world.service.0.lock().crashes = 10;
    turn.wait(3..4).await;
    turn.world.service.0.lock().crashes = 0;
}

pub async fn bucket_outage(mut turn: Turn) {
    turn.world.bucket.proxy.set(Some(Fault::Down));
    turn.wait(2..6).await;
    turn.world.bucket.proxy.set(None);
}

/// To an upload, to a manifest, to a publication and to a removal.
pub async fn lost_bucket_answer(mut turn: Turn) {
    let requests: [&[u8]; 4] =
        [b".staged-", b"if-none-match", b"<CompleteMultipartUpload", b"DELETE "];
    for request in requests {
        turn.world.bucket.proxy.set(Some(Fault::LoseAnswerTo(request)));
        turn.wait(1..2).await;
    }
    turn.world.bucket.proxy.set(None);
}
