//! What wraps the contents of each stored format: its name, its version and a checksum.
//!
//! The checksum is XXH3-128 of every byte before it. It guards against damage, not against an
//! attacker. Binary numbers are little-endian, and a binary version is a `u32`.
//!
//! ```text
//! Layout::Header    name  version  contents  checksum
//! Layout::Trailer   contents  version  checksum  name
//! Layout::Text      "name version\n"  contents  "checksum 0123…\n"
//! ```

use twox_hash::XxHash3_128;

/// Where the name and the version are, and how they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Before the contents.
    Header,
    /// After the contents, so that a tool which knows only the contents' own format reads the file.
    Trailer,
    /// In a first line of text. The checksum is a last line, of 32 hexadecimal digits.
    Text,
}

/// The envelope of one version of one stored format.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// The magic bytes by which the format is recognized.
    pub name: &'static str,
    /// The version that is written, and the only one that is opened.
    pub version: u32,
    /// Where those two go.
    pub layout: Layout,
}

/// Why bytes cannot be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenError {
    /// They do not have the format's name.
    OtherFormat,
    /// They are of this other version.
    OtherVersion(u32),
    /// They were cut short or changed.
    Damaged,
}

impl Envelope {
    /// The bytes to store for `contents`.
    pub fn seal(&self, contents: &[u8]) -> Vec<u8> {
        let name = self.name.as_bytes();
        let version = self.version.to_le_bytes();
        let mut bytes = match self.layout {
            Layout::Header => [name, &version, contents].concat(),
            Layout::Trailer => [contents, &version].concat(),
            Layout::Text => [name, format!(" {}\n", self.version).as_bytes(), contents].concat(),
        };
        bytes.extend(self.checksum_of(&bytes));
        if self.layout == Layout::Trailer {
            bytes.extend(name);
        }
        bytes
    }

    /// The contents of what [`seal`](Self::seal) gave.
    pub fn open<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], OpenError> {
        let name = self.name.as_bytes();
        let has_name = match self.layout {
            Layout::Header | Layout::Text => bytes.starts_with(name),
            Layout::Trailer => bytes.ends_with(name),
        };
        if !has_name {
            return Err(OpenError::OtherFormat);
        }
        // The version comes before the checksum, because another version may be checked otherwise.
        let version = self.version_in(bytes).ok_or(OpenError::Damaged)?;
        if version != self.version {
            return Err(OpenError::OtherVersion(version));
        }
        self.checked_contents(bytes).ok_or(OpenError::Damaged)
    }

    /// The version that `bytes`, which have the name, claim to be of.
    fn version_in(&self, bytes: &[u8]) -> Option<u32> {
        let after_name = &bytes[self.name.len()..];
        match self.layout {
            Layout::Header => after_name.first_chunk().copied().map(u32::from_le_bytes),
            Layout::Trailer => {
                let (checked, _) = self.split_at_checksum(bytes)?;
                checked.last_chunk().copied().map(u32::from_le_bytes)
            }
            Layout::Text => {
                let line = after_name.split(|&byte| byte == b'\n').next()?;
                str::from_utf8(line).ok()?.strip_prefix(' ')?.parse().ok()
            }
        }
    }

    /// The contents of `bytes`, which have the name and the version, if their checksum is right.
    fn checked_contents<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (checked, checksum) = self.split_at_checksum(bytes)?;
        if checksum != self.checksum_of(checked) {
            return None;
        }
        match self.layout {
            Layout::Header => checked.get(self.name.len() + size_of::<u32>()..),
            Layout::Trailer => checked.strip_suffix(&self.version.to_le_bytes()),
            Layout::Text => checked.splitn(2, |&byte| byte == b'\n').nth(1),
        }
    }

    /// The bytes that the checksum covers, and the checksum as it is written.
    fn split_at_checksum<'a>(&self, bytes: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let bytes = match self.layout {
            Layout::Header | Layout::Text => bytes,
            Layout::Trailer => bytes.strip_suffix(self.name.as_bytes())?,
        };
        let checksum_length = self.checksum_of(&[]).len();
        Some(bytes.split_at(bytes.len().checked_sub(checksum_length)?))
    }

    fn checksum_of(&self, bytes: &[u8]) -> Vec<u8> {
        let checksum = XxHash3_128::oneshot(bytes);
        match self.layout {
            Layout::Header | Layout::Trailer => checksum.to_le_bytes().into(),
            Layout::Text => format!("checksum {checksum:032x}\n").into(),
        }
    }
}

// The fixtures of each format pin its bytes.
#[cfg(test)]
mod tests {
    use super::{Envelope, Layout, OpenError};

    fn envelopes() -> [Envelope; 3] {
        let layouts = [Layout::Header, Layout::Trailer, Layout::Text];
        layouts.map(|layout| Envelope { name: "SAMPLE", version: 7, layout })
    }

    #[test]
    fn contents_come_back_as_they_went_in() {
        for envelope in envelopes() {
            for contents in [&b""[..], b"two\nlines\n", b"SAMPLE\xff"] {
                assert_eq!(envelope.open(&envelope.seal(contents)), Ok(contents), "{envelope:?}");
            }
        }
    }

    #[test]
    fn another_format_or_version_is_told_from_damage() {
        for envelope in envelopes() {
            let other_format = Envelope { name: "OTHER", ..envelope }.seal(b"contents");
            assert_eq!(envelope.open(&other_format), Err(OpenError::OtherFormat));
            let other_version = Envelope { version: 12, ..envelope }.seal(b"contents");
            assert_eq!(envelope.open(&other_version), Err(OpenError::OtherVersion(12)));
        }
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        for envelope in envelopes() {
            let whole = envelope.seal(b"contents\n");
            for at in 0..whole.len() {
                let mut changed = whole.clone();
                changed[at] ^= 1;
                for damaged in [&changed[..], &whole[..at], &whole[at + 1..]] {
                    assert!(envelope.open(damaged).is_err(), "{envelope:?} at {at}");
                }
            }
        }
    }
}
