//! The ELF layer of a cubin: its entries, their resources, and relocated debug sections.

use super::CubinError;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind,
    read::elf::{ElfFile64, ElfSymbol64},
};
use std::{collections::HashMap, ops::Range};

/// Where an ELF header names its machine, and the number that means an NVIDIA GPU.
const E_MACHINE: Range<usize> = 18..20;
const EM_CUDA: u16 = 190;
/// The bit of a symbol's `st_other` that marks a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;

/// A record of `.nv.info` in this format has a payload, whose length is its 16-bit value.
const FORMAT_SIZED: u8 = 4;
/// Attributes whose payload is the index of a symbol and a number.
const ATTRIBUTE_FRAME_SIZE: u8 = 0x11;
const ATTRIBUTE_REGISTERS: u8 = 0x2f;

/// One kernel of the file, and what it needs to run.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub symbol: String,
    pub address: u64,
    pub code_bytes: u64,
    pub registers: Option<u32>,
    pub shared_bytes: u64,
    pub stack_bytes: u32,
}

pub(super) struct File<'a>(ElfFile64<'a, LittleEndian>);

/// Whether the compiler finished writing this: the tables at the end of an ELF file are all there.
pub(crate) fn is_whole_elf(bytes: &[u8]) -> bool {
    File::parse(bytes).is_ok()
}

/// The local memory that each thread of the kernel `symbol` has.
pub(crate) fn stack_bytes(cubin: &[u8], symbol: &str) -> Option<u32> {
    let entries = File::parse(cubin).and_then(|file| file.entries()).ok()?;
    entries.iter().find(|entry| entry.symbol == symbol).map(|entry| entry.stack_bytes)
}

impl<'a> File<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, CubinError> {
        let file = ElfFile64::parse(bytes).map_err(CubinError::new)?;
        if bytes.get(E_MACHINE) != Some(&EM_CUDA.to_le_bytes()) {
            return Err(CubinError::new("it is an ELF file, but not for a GPU"));
        }
        Ok(Self(file))
    }

    /// The contents of a section, which are empty if it is absent.
    pub fn section(&self, name: &str) -> Result<&'a [u8], CubinError> {
        self.0.section_by_name(name).map_or(Ok(&[]), |s| s.data().map_err(CubinError::new))
    }

    /// As [`section`](Self::section), with each reference to code replaced by its [`address`].
    pub fn relocated(&self, name: &str) -> Result<Vec<u8>, CubinError> {
        let mut bytes = self.section(name)?.to_vec();
        let Some(section) = self.0.section_by_name(name) else { return Ok(bytes) };
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let symbol = self.0.symbol_by_index(index).map_err(CubinError::new)?;
            if symbol.kind() != SymbolKind::Text {
                continue;
            }
            let place = usize::try_from(offset).ok().and_then(|offset| bytes.get_mut(offset..));
            let place = (place.and_then(<[u8]>::first_chunk_mut))
                .ok_or_else(|| CubinError::new(format!("a relocation lies outside {name}")))?;
            let addend = match relocation.has_implicit_addend() {
                true => i64::from_le_bytes(*place),
                false => relocation.addend(),
            };
            *place = address(&symbol).wrapping_add_signed(addend).to_le_bytes();
        }
        Ok(bytes)
    }

    pub fn entries(&self) -> Result<Vec<Entry>, CubinError> {
        let attributes = attributes(self.section(".nv.info")?);
        let shared: HashMap<_, _> = (self.0.sections())
            .filter_map(|s| Some((s.name().ok()?.strip_prefix(".nv.shared.")?, s.size())))
            .collect();
        let kernels = self.0.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text
                && symbol.elf_symbol().st_other.0 & STO_CUDA_ENTRY != 0
        });
        let entries = kernels.map(|symbol| {
            let name = symbol.name().map_err(CubinError::new)?;
            let attribute = |id| attributes.get(&(id, symbol.index().0)).copied();
            Ok(Entry {
                symbol: name.to_owned(),
                address: address(&symbol),
                code_bytes: symbol.size(),
                registers: attribute(ATTRIBUTE_REGISTERS),
                shared_bytes: shared.get(name).copied().unwrap_or(0),
                stack_bytes: attribute(ATTRIBUTE_FRAME_SIZE).unwrap_or(0),
            })
        });
        entries.collect()
    }
}

/// Every function's section starts at zero, so each section is given an address range of its own.
fn address(symbol: &ElfSymbol64<'_, '_, LittleEndian>) -> u64 {
    let section = symbol.section_index().map_or(0, |index| index.0 as u64);
    (section << 32).wrapping_add(symbol.address())
}

/// The numbers in `.nv.info`, by attribute and symbol. Each record there is a byte for its format, a
/// byte for its attribute and a 16-bit value, and then any payload.
fn attributes(mut bytes: &[u8]) -> HashMap<(u8, usize), u32> {
    let mut found = HashMap::new();
    while let Some((&[format, id, low, high], rest)) = bytes.split_first_chunk() {
        let length = if format == FORMAT_SIZED { u16::from_le_bytes([low, high]) } else { 0 };
        let Some((payload, rest)) = rest.split_at_checked(length.into()) else { break };
        if let (&[symbol, value], []) = payload.as_chunks() {
            found.insert((id, u32::from_le_bytes(symbol) as usize), u32::from_le_bytes(value));
        }
        bytes = rest;
    }
    found
}
