//! What a program says of one launch, and the file that it says it in.

use super::Trace;
use crate::{
    envelope::{Envelope, Layout, OpenError},
    output_file,
    words::{Reader, Writer},
};
use std::{
    io,
    path::Path,
    process,
    sync::atomic::{AtomicU64, Ordering},
    time::UNIX_EPOCH,
};

const ENVELOPE: Envelope = Envelope { name: "CUTILEIN", version: 1, layout: Layout::Header };

/// What became of one kernel or launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The kernel's Rust path, with its generic arguments.
    pub kernel: String,
    /// What became of it.
    pub outcome: Outcome,
}

/// See [`Report`].
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It was made ready to run. The request may mean it or not.
    Loaded {
        /// Whether the request means it.
        is_wanted: bool,
    },
    /// The launch could not be traced or compared, for this reason.
    Skipped(String),
    /// It was traced.
    Traced(Trace),
    /// Both devices gave the same outputs, apart from rounding.
    Agrees,
    /// They did not, as this text explains.
    Differs(String),
}

impl Report {
    /// The extension of its file.
    pub const EXTENSION: &str = "report";

    /// Writes it to a new file in `folder`. Sorting such files by name puts them in order of time.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        static SAVED: AtomicU64 = AtomicU64::new(0);
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let number = SAVED.fetch_add(1, Ordering::Relaxed);
        let name = format!("{time:024}-{}-{number}.{}", process::id(), Self::EXTENSION);
        output_file::write(&folder.join(name), &self.encode())
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.bytes(&self.kernel);
        match &self.outcome {
            Outcome::Loaded { is_wanted } => {
                out.bytes("loaded");
                out.word((*is_wanted).into());
            }
            Outcome::Skipped(reason) => {
                out.bytes("skipped");
                out.bytes(reason);
            }
            Outcome::Traced(trace) => {
                out.bytes("traced");
                trace.encode(&mut out);
            }
            Outcome::Agrees => out.bytes("agrees"),
            Outcome::Differs(text) => {
                out.bytes("differs");
                out.bytes(text);
            }
        }
        ENVELOPE.seal(&out.0)
    }

    /// Reads the contents of a file that [`save`](Self::save) wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, OpenError> {
        Self::decode_contents(&mut Reader(ENVELOPE.open(bytes)?)).ok_or(OpenError::Damaged)
    }

    fn decode_contents(input: &mut Reader<'_>) -> Option<Self> {
        let kernel = input.text()?;
        let outcome = match input.bytes()? {
            b"loaded" => Outcome::Loaded { is_wanted: input.word()? != 0 },
            b"skipped" => Outcome::Skipped(input.text()?),
            b"traced" => Outcome::Traced(Trace::decode(input)?),
            b"agrees" => Outcome::Agrees,
            b"differs" => Outcome::Differs(input.text()?),
            _ => return None,
        };
        Some(Self { kernel, outcome })
    }
}
