//! The file of a bundle.
//!
//! It is eight magic bytes, the format's version (`u32`), the compiler's version, the number of
//! entries, the entries, and an XXH3-128 checksum of all that. Numbers are little-endian, and `u64`
//! unless noted. Text, cubins and lists follow their length.

use super::{Bundle, BundleError, Entry};
use crate::kernel::{Hints, facts::TensorFacts, key::Key};
use cutile_ir::{Arch, analysis::Proven};
use twox_hash::XxHash3_128;

pub(super) const MAGIC: &[u8; 8] = b"CUTILEBN";
const VERSION: u32 = 1;

pub(super) fn encode(bundle: &Bundle) -> Vec<u8> {
    let mut out = Writer([&MAGIC[..], &VERSION.to_le_bytes()].concat());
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
    let Writer(mut bytes) = out;
    bytes.extend(XxHash3_128::oneshot(&bytes).to_le_bytes());
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Result<Bundle, BundleError> {
    let mut input = Reader(bytes.strip_prefix(MAGIC).ok_or(BundleError::NotABundle)?);
    match input.array().map(u32::from_le_bytes) {
        Some(found) if found != VERSION => Err(BundleError::Version { found, supported: VERSION }),
        _ => contents(bytes, input).ok_or(BundleError::Damaged),
    }
}

fn contents(whole: &[u8], Reader(rest): Reader<'_>) -> Option<Bundle> {
    let (rest, checksum) = rest.split_last_chunk()?;
    if XxHash3_128::oneshot(whole.strip_suffix(checksum)?) != u128::from_le_bytes(*checksum) {
        return None;
    }
    let mut input = Reader(rest);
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
        let (kernel, arch) = (self.text()?, Arch(self.word()?.try_into().ok()?));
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
