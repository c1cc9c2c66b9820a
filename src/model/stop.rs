//! Asking a task to drain and return.

use std::time::Instant;

use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Stop(pub watch::Receiver<Option<Instant>>);

impl Stop {
    /// Resolves to the drain's deadline. If nobody is left to ask for a stop, that is now.
    pub async fn requested(&self) -> Instant {
        let deadline = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|it| *it);
        deadline.unwrap_or_else(|| tokio::time::Instant::now().into_std())
    }
}
