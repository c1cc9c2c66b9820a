//! How an operator's request ends, on the command line and in the API alike.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::app::{Config, Error, Job};
use crate::model::Problem;

/// What has been done, for people and for scripts.
pub(crate) struct Done {
    pub text: String,
    pub json: serde_json::Value,
}

impl IntoResponse for Done {
    fn into_response(mut self) -> Response {
        self.json["message"] = self.text.into();
        Json(self.json).into_response()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failed {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Running(String),
}

pub(super) fn refusal(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(json!({ "error": why.to_string() }))).into_response()
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        match self {
            Self::Usage(why) => refusal(StatusCode::BAD_REQUEST, why),
            Self::Running(why) => refusal(StatusCode::CONFLICT, why),
        }
    }
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        match error {
            Error::Config(_) | Error::Invalid(_) => Self::Usage(error.to_string()),
            _ => Self::Running(error.to_string()),
        }
    }
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self::Running(problem.to_string())
    }
}

impl From<std::io::Error> for Failed {
    fn from(error: std::io::Error) -> Self {
        Self::Running(error.to_string())
    }
}

pub(super) fn find<'a, T>(
    kind: &str,
    name: &str,
    all: &'a [T],
    name_of: fn(&T) -> &str,
) -> Result<&'a T, Failed> {
    all.iter().find(|it| name_of(it) == name).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().take(20).map(name_of)).join(", ");
        let names = if names.is_empty() { "none" } else { &names };
        Failed::Usage(format!("there is no enabled {kind} `{name}`; there is {names}"))
    })
}

pub(crate) fn find_job<'a>(config: &'a Config, name: &str) -> Result<&'a Job, Failed> {
    find("job", name, &config.jobs, Job::id)
}
