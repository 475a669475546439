//! The stored form of a tuning.
//!
//! It is text: inside an [`Envelope`], the lines of the key, an empty line, and a line for each
//! candidate.

use crate::Compiler;
use cutile_toolchain::envelope::{Envelope, Layout};
use std::time::Duration;

const ENVELOPE: Envelope =
    Envelope { name: "cutile tuning record", version: 1, layout: Layout::Text };

/// A candidate's time, or why it has none.
pub(super) type Outcome = Result<Duration, Skip>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Skip {
    /// One line.
    pub(super) reason: String,
    /// Whether it only refused these arguments, and so may take others.
    pub(super) refused: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// Whole lines, none of them empty.
    pub(super) key: String,
    pub(super) outcomes: Vec<Outcome>,
}

impl Record {
    /// The record that is stored under `key`.
    pub(super) fn load(compiler: &Compiler, key: &str) -> Option<Self> {
        Self::decode(&compiler.toolchain().cache()?.load_tuning(key)?)
            .filter(|record| record.key == key)
    }

    /// A failure costs only another tuning, and the compiler warns of a cache that cannot be written.
    pub(super) fn store(&self, compiler: &Compiler) {
        if let Some(cache) = compiler.toolchain().cache() {
            let _ = cache.store_tuning(&self.key, &self.encode());
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut text = format!("{}\n", self.key);
        text.extend(self.outcomes.iter().map(|outcome| match outcome {
            Ok(time) => format!("nanoseconds {}\n", time.as_nanos()),
            Err(Skip { reason, refused: true }) => format!("refused {reason}\n"),
            Err(Skip { reason, .. }) => format!("skipped {reason}\n"),
        }));
        ENVELOPE.seal(text.as_bytes())
    }

    /// The record in these bytes, unless they are damaged or of another version.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let body = str::from_utf8(ENVELOPE.open(bytes).ok()?).ok()?;
        let (key, outcomes) = body.split_once("\n\n")?;
        let outcomes = outcomes.lines().map(|line| match line.split_once(' ')? {
            ("nanoseconds", count) => Some(Ok(Duration::from_nanos(count.parse().ok()?))),
            (word @ ("skipped" | "refused"), reason) => {
                Some(Err(Skip { reason: reason.to_owned(), refused: word == "refused" }))
            }
            _ => None,
        });
        Some(Self { key: format!("{key}\n"), outcomes: outcomes.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::{Duration, Record};
    use crate::{Compiler, Settings};
    use std::fs;

    const FIXTURE: &[u8] = include_bytes!("record-v1.tuning");

    #[test]
    fn a_record_of_format_1_is_still_read() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("tuning-v1/3ce63660c657ea857c220bcb1cd6754f.tuning");
        fs::create_dir(file.parent().unwrap()).unwrap();
        fs::write(&file, FIXTURE).unwrap();
        let compiler =
            Compiler::new(Settings { cache_dir: Some(root.path().into()), ..Settings::default() });
        let record = Record::load(&compiler, &Record::decode(FIXTURE).unwrap().key).unwrap();
        assert!(record.key.starts_with("device cpu") && record.key.ends_with(" increment<4>\n"));
        let [Err(odd), Err(past), Ok(time)] = &record.outcomes[..] else { panic!("{record:?}") };
        assert!(odd.reason.contains("power of two") && !odd.refused);
        assert!(past.reason.contains("out of bounds") && past.refused);
        assert_eq!(*time, Duration::from_nanos(55325));

        compiler.toolchain().cache().unwrap().clear().unwrap();
        assert!(!file.exists());
        record.store(&compiler);
        assert_eq!(fs::read(file).unwrap(), FIXTURE);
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
