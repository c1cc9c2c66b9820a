//! What PostgreSQL's errors mean for a job.

use tokio_postgres::error::SqlState;

use crate::model::{Failure, FailureKind, Problem, with_causes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A row that can never be written.
    BadRow,
    /// A row that refers to one which may yet come.
    EarlyRow,
    /// A row that no partition takes, which is like a missing table.
    HomelessRow,
    Locked,
    /// It should pass by itself.
    Outage,
    /// It needs an operator.
    Setup,
}

#[derive(Debug)]
pub(crate) struct Trouble {
    pub cause: Cause,
    message: String,
}

impl Trouble {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub fn explained(self, explain: impl FnOnce(&str) -> String) -> Self {
        Self { message: explain(&self.message), ..self }
    }

    /// For a statement that holds no record's data.
    pub fn not_about_rows(self) -> Self {
        let is_about_rows = matches!(self.cause, Cause::BadRow | Cause::EarlyRow);
        Self { cause: if is_about_rows { Cause::Setup } else { self.cause }, ..self }
    }

    pub fn failure(self) -> Failure {
        let kind = match self.cause {
            Cause::BadRow => FailureKind::Reject,
            Cause::EarlyRow => FailureKind::Retry,
            _ => FailureKind::Unavailable,
        };
        let mut failure = Failure::new(kind, self.message);
        failure.splits = self.cause == Cause::HomelessRow;
        failure
    }

    pub fn problem(self) -> Problem {
        match self.cause {
            Cause::Locked | Cause::Outage => Problem::passing(self.message),
            _ => Problem::lasting(self.message),
        }
    }
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let message = with_causes(&error);
            // The library gives its errors no kinds.
            let is_setup = ["certificate", "support TLS", "invalid configuration"]
                .iter()
                .any(|it| message.contains(it));
            return Self::new(
                if is_setup { Cause::Setup } else { Cause::Outage },
                format!("PostgreSQL: {message}"),
            );
        };
        let state = refusal.code();
        let cause = match (state, state.code().get(..2).unwrap_or_default()) {
            (&SqlState::FOREIGN_KEY_VIOLATION, _) => Cause::EarlyRow,
            (&SqlState::CHECK_VIOLATION, _) if refusal.routine() == Some("ExecFindPartition") => {
                Cause::HomelessRow
            }
            (&SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED, _) => Cause::Setup,
            // Some types refuse text so. An error in a statement would have a position.
            (&SqlState::SYNTAX_ERROR, _)
                if refusal.position().is_none() && refusal.where_().is_none() =>
            {
                Cause::BadRow
            }
            (&SqlState::LOCK_NOT_AVAILABLE, _) => Cause::Locked,
            // Cardinality, data, integrity, a view's check, and a size limit.
            (_, "21" | "22" | "23" | "44" | "54") => Cause::BadRow,
            // Connection, a read-only standby, a deadlock, resources, shutdown, and I/O.
            (_, "08" | "25" | "40" | "53" | "57" | "58") => Cause::Outage,
            _ if refusal.routine() == Some("exec_stmt_raise") => Cause::BadRow,
            _ => Cause::Setup,
        };
        // The detail is left out, since it may quote whole rows.
        Self::new(cause, format!("PostgreSQL: {} ({})", refusal.message(), state.code()))
    }
}
