//! The file of a bundle.
//!
//! Inside an [`Envelope`], it is the compiler's version, the number of entries, and the entries.
//! Numbers are little-endian `u64`s, except for each entry's 128-bit digest. Text, cubins and lists
//! follow their length.

use super::{Bundle, BundleError, Entry};
use crate::kernel::{Hints, facts::TensorFacts, key::Key};
use cutile_ir::{Arch, analysis::Proven};
use cutile_toolchain::envelope::{Envelope, Layout, OpenError};

pub(super) const ENVELOPE: Envelope =
    Envelope { name: "CUTILEBN", version: 1, layout: Layout::Header };

pub(super) fn encode(bundle: &Bundle) -> Vec<u8> {
    let mut out = Writer(Vec::new());
    out.bytes(bundle.compiler_version.as_bytes());
    out.word(bundle.entries.len() as u64);
    for Entry { kernel, arch, key, digest, cubin } in bundle.entries.iter() {
        let Key { tensors, proven, hints: Hints { occupancy, ctas, worker_warps }, debug } = key;
        out.bytes(kernel.as_bytes());
        out.word(arch.0.into());
        out.word(tensors.len() as u64);
        tensors.iter().for_each(|facts| out.word(facts.0));
        out.word(proven.0);
        for hint in [occupancy, ctas, worker_warps] {
            out.word(hint.map_or(u64::MAX, u64::from));
        }
        out.word((*debug).into());
        out.0.extend(digest.to_le_bytes());
        out.bytes(cubin);
    }
    ENVELOPE.seal(&out.0)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Bundle, BundleError> {
    let contents = ENVELOPE.open(bytes).map_err(|error| match error {
        OpenError::OtherFormat => BundleError::NotABundle,
        OpenError::OtherVersion(found) => {
            BundleError::Version { found, supported: ENVELOPE.version }
        }
        OpenError::Damaged => BundleError::Damaged,
    })?;
    decode_contents(contents).ok_or(BundleError::Damaged)
}

fn decode_contents(contents: &[u8]) -> Option<Bundle> {
    let mut input = Reader(contents);
    let compiler_version = input.text()?;
    let entries = (0..input.word()?).map(|_| input.entry()).collect::<Option<Vec<_>>>()?;
    input.0.is_empty().then(|| Bundle { compiler_version, entries: entries.into() })
}

struct Writer(Vec<u8>);

impl Writer {
    fn word(&mut self, word: u64) {
        self.0.extend(word.to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.word(bytes.len() as u64);
        self.0.extend(bytes);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn word(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.word()?).ok()?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(str::to_owned)
    }

    fn entry(&mut self) -> Option<Entry> {
        let kernel = self.text()?;
        let arch = Arch(self.word()?.try_into().ok()?);
        let tensors =
            (0..self.word()?).map(|_| self.word().map(TensorFacts)).collect::<Option<_>>()?;
        let proven = Proven(self.word()?);
        let mut hint = || self.word().map(|word| u32::try_from(word).ok());
        let hints = Hints { occupancy: hint()?, ctas: hint()?, worker_warps: hint()? };
        let key = Key { tensors, proven, hints, debug: self.word()? != 0 };
        let digest = u128::from_le_bytes(self.array()?);
        Some(Entry { kernel, arch, key, digest, cubin: self.bytes()?.into() })
    }
}
