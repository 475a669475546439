//! All that the toolchain and the runtime write to standard error.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

/// Makes a terminal erase from the cursor to the end of the line.
const ERASE_LINE: &str = "\x1b[K";

/// Writes to the stream itself. `eprintln!` would panic if it is closed, and under `cargo test` it
/// would hide a notice from the CI runner.
fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes one line, in one piece.
pub fn say(line: &str) {
    write(&format!("{line}\n"));
}

/// A count on standard error: one line that changes on a terminal, and a line now and then in a log.
/// Work that ends quickly shows nothing.
pub struct Progress<'a> {
    what: &'a str,
    done: usize,
    total: usize,
    terminal: bool,
    shown: bool,
    last: Instant,
}

impl<'a> Progress<'a> {
    /// For `total` steps of the work that `what` names.
    pub fn new(what: &'a str, total: usize) -> Self {
        let terminal = io::stderr().is_terminal();
        Self { what, done: 0, total, terminal, shown: false, last: Instant::now() }
    }

    /// Counts one step.
    pub fn advance(&mut self) {
        self.done += 1;
        let pause = Duration::from_millis(if self.terminal { 100 } else { 5000 });
        if self.last.elapsed() >= pause {
            let Self { what, done, total, .. } = *self;
            let end = if self.terminal { format!("{ERASE_LINE}\r") } else { "\n".into() };
            write(&format!("{what}: {done} of {total}{end}"));
            self.shown = true;
            self.last = Instant::now();
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.shown && self.terminal {
            write(ERASE_LINE);
        }
    }
}
