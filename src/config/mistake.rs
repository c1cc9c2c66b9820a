//! What is wrong with a configuration file, and how to mend it.

use std::fmt;
use std::path::PathBuf;

/// One mistake in a configuration file.
///
/// It never quotes the file's line, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong.
    pub problem: String,
    /// What to write instead.
    pub fix: String,
}

/// The mistakes in a configuration file, up to a hundred, in the order of its lines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConfigError {
    /// The file that was read.
    pub file: PathBuf,
    /// At least one.
    pub mistakes: Vec<Mistake>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.display();
        let plural = if self.mistakes.len() == 1 { "" } else { "s" };
        write!(out, "{file} has {} mistake{plural}", self.mistakes.len())?;
        for Mistake { line, problem, fix } in &self.mistakes {
            write!(out, "\n\n{file}:{line}: {problem}\n  fix: {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}

/// Suggests the likely intent behind a misspelt word, or else lists the candidates.
pub(super) fn suggest(word: &str, candidates: &[&str]) -> String {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| strsim::normalized_damerau_levenshtein(&word, candidate);
    let nearest = candidates.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) if likeness(nearest) >= 0.6 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of `{}`", candidates.join("`, `")),
    }
}
