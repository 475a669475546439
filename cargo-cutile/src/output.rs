//! Results go to standard output; notes and progress go to standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    sync::{Mutex, PoisonError},
    time::Duration,
};

/// Text from a dump or a cubin may be anyone's, so it is not allowed to control the terminal.
fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}")
}

/// Prints a result, which ends with one newline.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text).trim_end_matches('\n'))
}

pub fn json(value: impl Into<serde_json::Value>) -> io::Result<()> {
    writeln!(io::stdout(), "{:#}", value.into())
}

/// Prints something that is no result. A closed standard error is ignored.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Rows under a heading, each column as wide as its widest cell.
pub fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> io::Result<()> {
    let heading = heading.map(str::to_owned);
    let all = || std::iter::once(&heading).chain(rows);
    let widths: [usize; N] =
        std::array::from_fn(|i| all().map(|row| row[i].chars().count()).max().unwrap_or(0));
    all().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad(cell, width + 2));
        line(cells.collect::<String>().trim_end())
    })
}

/// `format!` would panic on a width over 65,535, and a cell may be anyone's text.
fn pad(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.chars().count())))
}

/// A spinner that shows only on a terminal, and goes when it is dropped.
pub fn progress(message: impl Display) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_message(printable(message))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// How far a long job is: a bar on a terminal, and elsewhere a line now and then.
pub struct Progress {
    bar: ProgressBar,
    /// How long after the start the next line is due.
    next_line: Mutex<Duration>,
}

impl Progress {
    /// The pauses between lines double, from the first of these to the second.
    const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
    const LONGEST_PAUSE: Duration = Duration::from_secs(15);

    /// For a job of this many steps.
    pub fn new(steps: u64) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {eta} left; {wide_msg}");
        let bar = ProgressBar::new(steps)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, next_line: Mutex::new(Self::SHORTEST_PAUSE) }
    }

    /// For a job of unknown length, whose first step is `message`.
    pub fn open_ended(message: impl Display) -> Self {
        Self { bar: progress(message), next_line: Mutex::new(Self::SHORTEST_PAUSE) }
    }

    /// Counts one step, after which things stand as `message` says.
    pub fn advance(&self, message: impl Display) {
        self.bar.inc(1);
        self.bar.set_message(printable(&message));
        let mut next_line = self.next_line.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed = self.bar.elapsed();
        if self.bar.is_hidden() && elapsed >= *next_line {
            *next_line = elapsed + (elapsed + Self::SHORTEST_PAUSE).min(Self::LONGEST_PAUSE);
            note(format_args!("after {} s, {message}", elapsed.as_secs()));
        }
    }

    /// A note that stays above the bar.
    pub fn note(&self, text: impl Display) {
        self.bar.suspend(|| note(text));
    }
}

/// The exit status of a command that ran, and whose answer is yes or no.
pub fn answer(yes: bool) -> anyhow::Result<ExitCode> {
    Ok(if yes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
