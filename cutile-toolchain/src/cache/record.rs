//! The format of a file in the cache.
//!
//! A record is its fields end to end, and then the length of each as a little-endian `u64`, in an
//! [`Envelope`]. Everything that describes a record comes last so that a kernel's, whose first field
//! is its cubin, is itself an ELF file that other tools can read.

use crate::{
    envelope::{Envelope, Layout},
    tileiras,
};
use cutile_ir::Arch;
use twox_hash::XxHash3_128;

pub(super) const ENVELOPE: Envelope =
    Envelope { name: "CUTILEKC", version: 1, layout: Layout::Trailer };

/// The record that holds these fields.
pub(super) fn seal(fields: &[&[u8]]) -> Vec<u8> {
    let mut contents = fields.concat();
    contents.extend(fields.iter().flat_map(|field| (field.len() as u64).to_le_bytes()));
    ENVELOPE.seal(&contents)
}

/// The fields of a record that is whole, of this version, and has `N` of them.
pub(super) fn unseal<const N: usize>(bytes: &[u8]) -> Option<[&[u8]; N]> {
    let contents = ENVELOPE.open(bytes).ok()?;
    let end_of_fields = contents.len().checked_sub(N * size_of::<u64>())?;
    let (mut rest, lengths) = contents.split_at(end_of_fields);
    let (lengths, _) = lengths.as_chunks();
    let mut fields: [&[u8]; N] = [&[]; N];
    for (field, &length) in fields.iter_mut().zip(lengths) {
        let length = usize::try_from(u64::from_le_bytes(length)).ok()?;
        *field = rest.split_off(..length)?;
    }
    rest.is_empty().then_some(fields)
}

/// Everything that decides what the compiler gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// The compiler's input.
    pub bytecode: Vec<u8>,
    /// Its flags, which name the target.
    pub flags: Vec<String>,
    /// Its version.
    pub compiler_version: String,
    /// The identity of the toolchain's files.
    pub toolchain: String,
}

impl Key {
    /// Names the entry. An entry holds its whole key, so a collision is only a miss.
    pub(crate) fn digest(&self) -> u128 {
        let context = format!("{:?}", (&self.flags, &self.compiler_version, &self.toolchain));
        XxHash3_128::oneshot(&[context.as_bytes(), &self.bytecode].concat())
    }

    /// The target that the flags name.
    pub fn arch(&self) -> Option<Arch> {
        tileiras::arch_of(&self.flags)
    }
}

/// A compiled kernel, as the cache keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What it was compiled from.
    pub key: Key,
    /// The kernel's symbol.
    pub symbol: String,
    /// The compiler's result.
    pub cubin: Vec<u8>,
}

impl Entry {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let Key { bytecode, flags, compiler_version, toolchain } = &self.key;
        seal(&[
            &self.cubin,
            self.symbol.as_bytes(),
            bytecode,
            flags.join(" ").as_bytes(),
            compiler_version.as_bytes(),
            toolchain.as_bytes(),
        ])
    }

    /// The entry in the contents of a cache file, unless they are damaged or of another version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [cubin, symbol, bytecode, flags, compiler_version, toolchain] = unseal(bytes)?;
        let text = |bytes| str::from_utf8(bytes).ok().map(str::to_owned);
        let key = Key {
            bytecode: bytecode.to_vec(),
            flags: text(flags)?.split(' ').map(str::to_owned).collect(),
            compiler_version: text(compiler_version)?,
            toolchain: text(toolchain)?,
        };
        Some(Self { key, symbol: text(symbol)?, cubin: cubin.to_vec() })
    }
}
