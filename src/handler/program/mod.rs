//! Handlers that run a program: `exec`, once for each call, and `pipe`, for many.

mod child;
mod exec;
mod group;
mod log;
mod pipe;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub(crate) use child::{Exit, Launcher};
pub(super) use exec::Exec;
pub(super) use pipe::Pipe;
pub use pipe::PipeSettings;

use crate::config::Table;

/// A program for [`Handler::exec`](crate::Handler::exec) or
/// [`Handler::pipe`](crate::Handler::pipe). It runs without a shell.
///
/// ```
/// use kollector::{Encoding, Handler, Program};
///
/// let mut program = Program::new(["python3", "notify.py"]);
/// program.env.insert("REGION".into(), "eu".into());
/// let handler = Handler::exec(program, Encoding::Envelope);
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Program {
    /// The program and its arguments. A name without a slash is looked for on the `PATH`.
    pub command: Vec<String>,
    /// Added to this process's environment.
    pub env: BTreeMap<String, String>,
    /// Where it runs, and where a relative path to it starts.
    pub folder: PathBuf,
}

impl Program {
    /// One that runs in the current folder.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            folder: ".".into(),
        }
    }

    /// Without the arguments, which may hold secrets.
    fn name(&self) -> &str {
        self.command.first().and_then(|program| program.split(' ').next()).unwrap_or_default()
    }

    pub(crate) fn read(table: &mut Table<'_>) -> Option<Self> {
        let mut env = BTreeMap::new();
        for (name, value) in table.table("env").map(Table::entries).unwrap_or_default() {
            if name.is_empty() || name.contains(['=', '\0']) {
                value.mistake("is no valid name for a variable", "use letters, digits and `_`");
            }
            env.extend(value.text().map(|text| (name.to_owned(), text)));
        }
        let value = table.required("command", "[\"python3\", \"handle.py\"]")?;
        let (command, folder): (Vec<String>, _) = (value.read()?, value.folder().to_owned());
        if command[0].trim().is_empty()
            || (command[0].contains(' ') && !folder.join(&command[0]).exists())
        {
            let fix = "no shell splits it, so list its words: [\"python3\", \"handle.py\"]";
            return value.refuse("must start with a program alone", fix);
        }
        Some(Self { command, env, folder })
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Program").field("name", &self.name()).finish_non_exhaustive()
    }
}
