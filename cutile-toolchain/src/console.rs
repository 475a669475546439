//! Where warnings, notices and dumped stages go.

use crate::{stderr, sync::lock};
use std::{collections::HashSet, sync::Mutex};

/// Standard error, or a transcript of what would have gone there.
#[derive(Debug, Default)]
pub(crate) struct Console {
    warned: Mutex<HashSet<String>>,
    transcript: Option<Mutex<Vec<String>>>,
}

impl Console {
    pub fn print(&self, text: &str) {
        match &self.transcript {
            Some(lines) => lock(lines).push(text.into()),
            None => stderr::say(text),
        }
    }

    /// Prints a warning, unless one on this topic has been printed.
    pub fn warn_once(&self, topic: &str, text: &str) {
        if lock(&self.warned).insert(topic.into()) {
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
