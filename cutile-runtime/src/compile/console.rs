//! Where warnings, notices and dumped stages go.

use std::{
    collections::HashSet,
    io::Write,
    sync::{Mutex, PoisonError},
};

/// Standard error, or a transcript of what would have gone there.
#[derive(Debug, Default)]
pub(super) struct Console {
    warned: Mutex<HashSet<String>>,
    transcript: Option<Mutex<Vec<String>>>,
}

impl Console {
    /// Writes to the stream itself. `eprintln!` would panic if it is closed, and under `cargo test`
    /// it would hide a notice from the CI runner.
    pub fn print(&self, text: &str) {
        match &self.transcript {
            Some(lines) => lines.lock().unwrap_or_else(PoisonError::into_inner).push(text.into()),
            None => drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())),
        }
    }

    /// Prints a warning, unless one on this topic has been printed.
    pub fn warn_once(&self, topic: &str, text: &str) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(topic.into()) {
            self.print(&format!("warning: {text}"));
        }
    }
}

#[cfg(test)]
impl Console {
    pub fn recording() -> Self {
        Self { transcript: Some(Mutex::default()), ..Self::default() }
    }

    pub fn transcript(&self) -> Vec<String> {
        self.transcript.as_ref().unwrap().lock().unwrap().clone()
    }
}
