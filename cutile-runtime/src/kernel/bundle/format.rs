//! The file of a bundle.
//!
//! Inside an [`Envelope`], it is the compiler's version, the number of entries, and the entries.
//! Each field is as [`Writer`] writes it, except for each entry's little-endian 128-bit digest.

use super::{Bundle, BundleError, Entry};
use crate::kernel::{Hints, facts::TensorFacts, key::Key};
use cutile_ir::{Arch, analysis::Proven};
use cutile_toolchain::{
    envelope::{Envelope, Layout, OpenError},
    words::{Reader, Writer},
};

pub(super) const ENVELOPE: Envelope =
    Envelope { name: "CUTILEBN", version: 1, layout: Layout::Header };

pub(super) fn encode(bundle: &Bundle) -> Vec<u8> {
    let mut out = Writer::default();
    out.bytes(bundle.compiler_version.as_str());
    out.word(bundle.entries.len() as u64);
    for Entry { kernel, arch, key, digest, cubin } in bundle.entries.iter() {
        let Key { tensors, proven, hints: Hints { occupancy, ctas, worker_warps }, debug } = key;
        out.bytes(kernel);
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
    let entries = input.list(decode_entry)?;
    input.0.is_empty().then(|| Bundle { compiler_version, entries: entries.into() })
}

fn decode_entry(input: &mut Reader<'_>) -> Option<Entry> {
    let kernel = input.text()?;
    let arch = Arch(input.word()?.try_into().ok()?);
    let tensors =
        (0..input.word()?).map(|_| input.word().map(TensorFacts)).collect::<Option<_>>()?;
    let proven = Proven(input.word()?);
    let mut hint = || input.word().map(|word| u32::try_from(word).ok());
    let hints = Hints { occupancy: hint()?, ctas: hint()?, worker_warps: hint()? };
    let key = Key { tensors, proven, hints, debug: input.word()? != 0 };
    let digest = u128::from_le_bytes(input.array()?);
    Some(Entry { kernel, arch, key, digest, cubin: input.bytes()?.into() })
}
