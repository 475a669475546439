//! Gives some sections of a cubin new contents.
//!
//! NVIDIA's sections refer to one another by number, in ways that no ELF library knows. So every section
//! keeps its number, and the new contents go after the old file. The two tables of headers are copied
//! after those, since the driver is given no length, and `ptxas` ends its files with them:
//!
//! ```text
//! sections, headers      =>      sections, (unused), new contents, headers
//! ```

use crate::debug_info::CubinError;
use gimli::{
    LittleEndian, SectionId,
    write::{self, Address, EndianVec, Writer},
};
use object::{
    LittleEndian as Le,
    elf::{FileHeader64, ProgramHeader64, SectionHeader64},
    pod::{bytes_of, bytes_of_slice},
    read::elf::{FileHeader, SectionHeader, SectionTable},
};

type Header = FileHeader64<Le>;

/// The type of a relocation that is a symbol's whole address.
const R_CUDA_64: u64 = 2;

/// A section that is being written. Every address in it is one in the kernel.
#[derive(Clone)]
pub(super) struct Section {
    bytes: EndianVec<LittleEndian>,
    /// Where each address is in the section, and its offset in the kernel.
    addresses: Vec<(u64, u64)>,
}

impl Section {
    pub fn new() -> Self {
        Self { bytes: EndianVec::new(LittleEndian), addresses: Vec::new() }
    }

    /// The contents of the section of its relocations, with or without addends.
    fn relocations(&self, symbol: usize, has_addends: bool) -> Vec<u8> {
        let info = (symbol as u64) << 32 | R_CUDA_64;
        let fields = if has_addends { 3 } else { 2 };
        let words = |&(place, offset)| [place, info, offset].into_iter().take(fields);
        self.addresses.iter().flat_map(words).flat_map(u64::to_le_bytes).collect()
    }
}

impl Writer for Section {
    type Endian = LittleEndian;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.bytes.len()
    }

    fn write(&mut self, bytes: &[u8]) -> write::Result<()> {
        self.bytes.write(bytes)
    }

    fn write_at(&mut self, offset: usize, bytes: &[u8]) -> write::Result<()> {
        self.bytes.write_at(offset, bytes)
    }

    /// The offset is also written in place, for a relocation without an addend.
    fn write_address(&mut self, address: Address, size: u8) -> write::Result<()> {
        match address {
            Address::Constant(value) => self.write_udata(value, size),
            Address::Symbol { addend, .. } => {
                self.addresses.push((self.len() as u64, addend as u64));
                self.write_udata(addend as u64, size)
            }
        }
    }
}

/// `cubin` with the DWARF of the kernel `symbol` in place of its own.
pub(super) fn sections(
    cubin: &[u8],
    symbol: &str,
    new: &write::Sections<Section>,
) -> Result<Vec<u8>, CubinError> {
    let header = Header::parse(cubin).map_err(CubinError::new)?;
    let table = header.sections(Le, cubin).map_err(CubinError::new)?;
    let symbol = symbol_number(cubin, &table, symbol)?;
    let mut file = Extended { bytes: cubin.to_vec(), sections: table.iter().copied().collect() };

    for (id, section) in [
        (SectionId::DebugAbbrev, &new.debug_abbrev.0),
        (SectionId::DebugInfo, &new.debug_info.0),
        (SectionId::DebugLine, &new.debug_line.0),
    ] {
        let (number, _) = (table.section_by_name(Le, id.name().as_bytes()))
            .ok_or_else(|| CubinError::new(format!("it has no {}", id.name())))?;
        file.replace(number.0, section.bytes.slice());
        file.relocate(number.0, section, symbol)?;
    }
    let segments = header.program_headers(Le, cubin).map_err(CubinError::new)?;
    Ok(file.finish(*header, segments.to_vec()))
}

fn symbol_number(
    cubin: &[u8],
    table: &SectionTable<'_, Header>,
    name: &str,
) -> Result<usize, CubinError> {
    let symbols = table.symbols(Le, cubin, object::elf::SHT_SYMTAB).map_err(CubinError::new)?;
    let found = symbols.iter().position(|it| symbols.symbol_name(Le, it) == Ok(name.as_bytes()));
    found.ok_or_else(|| CubinError::new("it lacks the kernel's symbol"))
}

/// A file that is growing, and the section headers that it will end with.
struct Extended {
    bytes: Vec<u8>,
    sections: Vec<SectionHeader64<Le>>,
}

impl Extended {
    /// Where the next contents will begin.
    fn next_offset(&mut self) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.bytes.len() as u64
    }

    fn replace(&mut self, number: usize, contents: &[u8]) {
        let offset = self.next_offset();
        self.bytes.extend(contents);
        self.sections[number].sh_offset.set(Le, offset);
        self.sections[number].sh_size.set(Le, contents.len() as u64);
    }

    /// Replaces the relocations of the section `number`. If those lie in several sections, the first
    /// gets them all.
    fn relocate(&mut self, number: usize, new: &Section, symbol: usize) -> Result<(), CubinError> {
        let mut is_done = new.addresses.is_empty();
        for candidate in 0..self.sections.len() {
            let header = self.sections[candidate];
            let has_addends = header.sh_type(Le) == object::elf::SHT_RELA;
            let is_relocations = has_addends || header.sh_type(Le) == object::elf::SHT_REL;
            if is_relocations && header.sh_info(Le) as usize == number {
                let contents =
                    if is_done { Vec::new() } else { new.relocations(symbol, has_addends) };
                self.replace(candidate, &contents);
                is_done = true;
            }
        }
        is_done.then_some(()).ok_or_else(|| CubinError::new("its DWARF has no relocations"))
    }

    /// Appends the tables, and points the file's `header` at them.
    fn finish(mut self, mut header: Header, mut segments: Vec<ProgramHeader64<Le>>) -> Vec<u8> {
        header.e_shoff.set(Le, self.next_offset());
        self.bytes.extend(bytes_of_slice(&self.sections));

        // Some segments are the table of segments itself.
        let old_offset = header.e_phoff(Le);
        let offset = self.next_offset();
        for segment in segments.iter_mut().filter(|it| it.p_offset.get(Le) == old_offset) {
            segment.p_offset.set(Le, offset);
        }
        header.e_phoff.set(Le, offset);
        self.bytes.extend(bytes_of_slice(&segments));

        self.bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        self.bytes
    }
}
