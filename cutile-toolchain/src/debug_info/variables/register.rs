//! The PTX register that holds the address of a block's frame.
//!
//! DWARF for a GPU names PTX registers. The debugger looks up where one is at each instruction, in the
//! section `.nv_debug_info_reg_sass`.

use crate::debug_info::{CubinError, elf::File, lines::Bytes};
use gimli::{LittleEndian, Reader};
use std::ops::RangeInclusive;

pub(super) struct FrameRegister {
    /// What DWARF calls it: the bytes of its name, as one big-endian number.
    pub number: u64,
    /// The offsets in the kernel at which each of its 32-bit halves has a place.
    live: [Vec<RangeInclusive<u64>>; 2],
}

impl FrameRegister {
    /// The register `name`, such as `%rd3`, of the kernel `symbol`.
    pub fn read(file: &File<'_>, symbol: &str, name: &str) -> Result<Self, CubinError> {
        let append = |number: u64, byte| Some(number.checked_mul(256)? | u64::from(byte));
        let number = (name.bytes().try_fold(0, append))
            .ok_or_else(|| CubinError::new(format!("DWARF cannot name the register {name}")))?;
        let places = Bytes::new(file.section(".nv_debug_info_reg_sass")?, LittleEndian);
        let live = live_ranges(places, symbol, name).map_err(|error| {
            CubinError::new(format!("its map of registers is damaged: {error}"))
        })?;
        Ok(Self { number, live })
    }

    pub fn is_live_at(&self, offset: u64) -> bool {
        self.live.iter().all(|half| half.iter().any(|range| range.contains(&offset)))
    }
}

/// Reads the map. For each function it has a name and a count, and then that many records: which half,
/// a register's name, its place, and the first and last offset at which it is there.
fn live_ranges(
    mut map: Bytes<'_>,
    symbol: &str,
    register: &str,
) -> gimli::Result<[Vec<RangeInclusive<u64>>; 2]> {
    let mut live = [Vec::new(), Vec::new()];
    while !map.is_empty() {
        let function = map.read_null_terminated_slice()?;
        for _ in 0..map.read_u32()? {
            let half = map.read_u32()? as usize;
            let name = map.read_null_terminated_slice()?;
            let _place = map.read_u32()?;
            let range = map.read_u32()?.into()..=map.read_u32()?.into();
            if function.slice() == symbol.as_bytes()
                && name.slice() == register.as_bytes()
                && let Some(ranges) = live.get_mut(half)
            {
                ranges.push(range);
            }
        }
    }
    Ok(live)
}
