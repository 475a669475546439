//! The stored form of a tuning.
//!
//! It is text: a line with the format's version, the lines of the key, an empty line, a line for
//! each candidate, and an XXH3-128 checksum of all that.

use crate::{Compiler, compile::tools};
use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};
use twox_hash::XxHash3_128;

const HEADER: &str = "cutile tuning record 1\n";
/// Beside the folder of compiled kernels.
const FOLDER: &str = "tuning-v1";
const MAX_BYTES: u64 = 1 << 20;
/// Each edit of a kernel leaves records behind. Past this many, the oldest go.
const MAX_RECORDS: usize = 4096;

/// A candidate's time, or one line on why it was skipped.
pub(super) type Outcome = Result<Duration, String>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// Whole lines, none of them empty.
    pub(super) key: String,
    pub(super) outcomes: Vec<Outcome>,
}

fn checksum(text: &str) -> String {
    format!("checksum {:032x}\n", XxHash3_128::oneshot(text.as_bytes()))
}

fn path_of(compiler: &Compiler, key: &str) -> Option<PathBuf> {
    let name = format!("{:032x}.tuning", XxHash3_128::oneshot(key.as_bytes()));
    Some(tools::cache(compiler)?.dir().with_file_name(FOLDER).join(name))
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::Builder::new().suffix(".tuning").tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let mut records =
        Vec::from_iter(paths.filter(|path| path.extension() == Some("tuning".as_ref())));
    let excess = records.len().saturating_sub(MAX_RECORDS);
    if excess > 0 {
        records.sort_by_cached_key(|path| fs::metadata(path).and_then(|meta| meta.modified()).ok());
    }
    records[..excess].iter().try_for_each(fs::remove_file)
}

impl Record {
    /// The record that is stored under `key`. It can only choose among the program's own candidates.
    pub(super) fn load(compiler: &Compiler, key: &str) -> Option<Self> {
        let path = path_of(compiler, key)?;
        fs::metadata(&path).ok().filter(|meta| meta.is_file() && meta.len() <= MAX_BYTES)?;
        Self::decode(&fs::read(path).ok()?)
    }

    /// A failure costs only another tuning, and the compiler warns of a cache that cannot be written.
    pub(super) fn store(&self, compiler: &Compiler) {
        if let Some(path) = path_of(compiler, &self.key) {
            let _ = write(&path, &self.encode());
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut text = format!("{HEADER}{}\n", self.key);
        text.extend(self.outcomes.iter().map(|outcome| match outcome {
            Ok(time) => format!("nanoseconds {}\n", time.as_nanos()),
            Err(reason) => format!("skipped {reason}\n"),
        }));
        text += &checksum(&text);
        text.into_bytes()
    }

    /// The record in these bytes, unless they are damaged or of another version.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let (checked, last) = text.split_at(text.rfind("checksum ")?);
        let body = checked.strip_prefix(HEADER).filter(|_| last == checksum(checked))?;
        let (key, outcomes) = body.split_once("\n\n")?;
        let outcomes = outcomes.lines().map(|line| match line.split_once(' ')? {
            ("nanoseconds", count) => Some(Ok(Duration::from_nanos(count.parse().ok()?))),
            ("skipped", reason) => Some(Err(reason.to_owned())),
            _ => None,
        });
        Some(Self { key: format!("{key}\n"), outcomes: outcomes.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::{Duration, Record};

    const FIXTURE: &[u8] = include_bytes!("record-v1.tuning");

    #[test]
    fn a_record_of_format_1_is_still_read() {
        let record = Record::decode(FIXTURE).unwrap();
        assert!(record.key.starts_with("device cpu") && record.key.ends_with(" increment<4>\n"));
        let [Err(odd), Err(past), Ok(time)] = &record.outcomes[..] else { panic!("{record:?}") };
        assert!(odd.contains("power of two") && past.contains("out of bounds"));
        assert_eq!(*time, Duration::from_nanos(55325));
        assert_eq!(record.encode(), FIXTURE);
    }

    #[test]
    fn a_damaged_record_is_not() {
        for at in 0..FIXTURE.len() {
            let mut flipped = FIXTURE.to_vec();
            flipped[at] ^= 1;
            assert_eq!((Record::decode(&flipped), Record::decode(&FIXTURE[..at])), (None, None));
        }
    }
}
