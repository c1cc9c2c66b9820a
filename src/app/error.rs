//! What the app's calls can fail with.

use crate::config::ConfigError;
use crate::model::Problem;

/// Why a call of the [`AppManager`](crate::AppManager) failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration file has mistakes.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The settings cannot be read or used.
    #[error("{0}")]
    Invalid(String),
    /// The pool has a job with this id already.
    #[error("there is already a job `{0}`")]
    DuplicateJob(String),
    /// The pool has no job with this id.
    #[error("there is no job `{0}`")]
    NoSuchJob(String),
    /// The app has been shut down.
    #[error("the app has been shut down")]
    ShutDown,
    /// A signal ended [`run`](crate::AppManager::run) before this job, which runs until drained,
    /// had finished.
    #[error("stopped by a signal before the job `{0}` was drained")]
    Interrupted(String),
    /// A job ended on a problem, or could not finish its drain.
    #[error("job `{job}` failed: {problem}")]
    JobFailed {
        /// Its id.
        job: String,
        /// What it ended on.
        problem: Problem,
    },
}
