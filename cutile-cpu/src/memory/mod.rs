//! Loads, stores and atomics.
//!
//! Every access first becomes a [`Footprint`], which is checked against the regions as a whole. Only
//! then is any of it performed.

mod address;
mod deferred;
mod footprint;
mod race;
mod raw;

use crate::{
    AccessKind, FaultKind, Options, UseKind,
    fault::Trap,
    plan::{Op, Reg},
    tile::{Others, Tile, Tiles},
};
pub(crate) use address::{make_tensor, measure};
use cutile_ir::{
    AtomicMode, Elem, Loc, MemoryScope, Opcode, Padding, Rounding,
    numeric::{exact_float_bits, float_bits, float_value, sign_extend},
};
use deferred::Deferred;
pub(crate) use footprint::Footprint;
use race::Races;
use std::ops::Range;

/// Host memory that a kernel may touch. Regions may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The address of its first byte.
    pub address: u64,
    /// Its size in bytes.
    pub len: u64,
    /// Whether the kernel may write to it.
    pub writable: bool,
}

impl Region {
    fn contains(&self, bytes: &Range<u64>) -> bool {
        // Addresses that overflow are clamped to the top, which is in no region.
        bytes.start >= self.address && bytes.end - self.address <= self.len && bytes.end < u64::MAX
    }
}

/// One thread's access to the regions of a launch.
pub(crate) struct Memory<'a> {
    regions: &'a [Region],
    footprint: &'a mut Footprint,
    checks_races: bool,
    /// Those between blocks, where there are several.
    races: Option<Races>,
    deferred: Option<Deferred>,
    /// How many ops have written, or may have.
    pub writes: u64,
    /// Where the last access was.
    pub last_access: Loc,
}

impl<'a> Memory<'a> {
    /// # Safety
    ///
    /// While this lives, `regions` must be as [`Program::run`](crate::Program::run) requires.
    pub unsafe fn new(
        regions: &'a [Region],
        footprint: &'a mut Footprint,
        grid: [u32; 3],
        checks_races: bool,
        options: &Options,
    ) -> Self {
        let races = (checks_races && grid != [1; 3]).then(|| Races::new(grid));
        let deferred = options.seed.map(Deferred::new);
        Self {
            regions,
            footprint,
            checks_races,
            races,
            deferred,
            writes: 0,
            last_access: Loc::UNKNOWN,
        }
    }

    pub fn begin_block(&mut self, number: u64) {
        if let Some(races) = &mut self.races {
            races.begin_block(number);
        }
    }

    pub fn end_block(&mut self) {
        if let Some(deferred) = &mut self.deferred {
            deferred.perform_all();
        }
    }

    /// Performs the stores that `op` waits for, and gives it a token that has nothing left to wait for.
    pub fn pass_token(&mut self, op: &Op, tiles: &mut Tiles) {
        if let Some((deferred, slot)) = self.deferred.as_mut().zip(op.token_in) {
            deferred.perform(tiles[slot].get(0));
        }
        if let Some(slot) = op.token_out {
            tiles[slot].set_scalar(deferred::READY, 8);
        }
    }

    /// Gives `op` a token that waits for all of its own.
    pub fn join_tokens(&mut self, op: &Op, tiles: &mut Tiles) {
        if let Some((deferred, out)) = self.deferred.as_mut().zip(op.token_out) {
            let slots = op.ins.iter().map(|reg| reg.slot).chain(op.token_in);
            let token = deferred.join(slots.map(|slot| tiles[slot].get(0)).collect());
            tiles[out].set_scalar(token, 8);
        }
    }

    pub fn run(&mut self, op: &Op, tiles: &mut Tiles) -> Result<(), Trap> {
        self.pass_token(op, tiles);
        let (reg, writes) = match op.code {
            Opcode::LoadPtr | Opcode::LoadView => (&op.outs[0], false),
            Opcode::StoreView => (&op.ins[0], true),
            _ => (&op.ins[op.ins.len() - 1], true),
        };
        self.writes += u64::from(writes);
        self.last_access = op.loc;
        let atomic = op.attrs.order.is_some();
        address::locate(op, tiles, self.footprint)?;
        let footprint = &*self.footprint;
        footprint
            .check(self.regions, AccessKind::new(writes, atomic))
            .map_err(|(lane, kind)| Trap::new(kind, op.loc).at(lane, &reg.shape))?;
        if writes {
            require_defined(op, reg, footprint, tiles)?;
        }
        if op.code == Opcode::AtomicCas {
            require_defined(op, &op.ins[1], footprint, tiles)?;
        }
        if self.checks_races
            && op.code == Opcode::StorePtr
            && !atomic
            && let Some((lane, address)) = footprint.first_repeat()
        {
            return Err(Trap::new(FaultKind::Collision { address }, op.loc).at(lane, &reg.shape));
        }
        if let Some(races) = &mut self.races
            && footprint.may_be_written(self.regions)
        {
            // What is atomic only within a block is a plain access to the others.
            let shared = atomic && op.attrs.scope != Some(MemoryScope::Block);
            races.record(op, AccessKind::new(writes, shared), footprint)?;
        }

        match (op.code, &mut self.deferred, op.token_out) {
            (Opcode::LoadPtr | Opcode::LoadView, ..) => {
                let (out, others) = tiles.split(reg.slot);
                pad(op, footprint, out, others);
                // SAFETY: the footprint was checked against the regions.
                unsafe { raw::load(footprint, out, atomic) };
            }
            (Opcode::StorePtr | Opcode::StoreView, Some(deferred), Some(slot)) if !atomic => {
                // SAFETY: the footprint was checked against the writable regions, which outlive `self`.
                let token = unsafe { deferred.store(footprint, &tiles[reg.slot]) };
                tiles[slot].set_scalar(token, 8);
            }
            // SAFETY: the footprint was checked against the writable regions.
            (Opcode::StorePtr | Opcode::StoreView, ..) => unsafe {
                raw::store(footprint, &tiles[reg.slot], atomic)
            },
            // SAFETY: as above.
            _ => unsafe { update(op, reg, footprint, tiles) },
        }
        Ok(())
    }
}

fn require_defined(op: &Op, reg: &Reg, footprint: &Footprint, tiles: &Tiles) -> Result<(), Trap> {
    let tile = &tiles[reg.slot];
    if !tile.has_undefined() {
        return Ok(());
    }
    match footprint.lanes().map(|(lane, _)| lane).filter(|&lane| tile.is_undefined(lane)).min() {
        Some(lane) => Err(tile.undefined_use(UseKind::Store, op.loc).at(lane, &reg.shape)),
        None => Ok(()),
    }
}

/// Readies the result of `op`, with what it has in the lanes that `footprint` leaves out.
fn pad(op: &Op, footprint: &Footprint, out: &mut Tile, tiles: Others) {
    let reg = &op.outs[0];
    out.reset(reg.lanes, reg.width());
    if footprint.len() == reg.lanes {
        return;
    }
    let expected = (op.code == Opcode::AtomicCas).then(|| op.ins[1].slot);
    if let Some(slot) = op.padding.or(expected) {
        out.copy_from(tiles.get(slot));
    } else if let Some(padding) = op.view.as_ref().and_then(|view| view.padding) {
        out.fill(padding_bits(reg.elem, padding));
    } else {
        out.fill(0);
        out.undefined_mut(op.loc).fill(1);
    }
    if out.has_undefined() {
        footprint.lanes().for_each(|(lane, _)| out.undefined[lane] = 0);
    }
}

fn padding_bits(elem: Elem, padding: Padding) -> u64 {
    if padding == Padding::Zero { 0 } else { exact_float_bits(elem, padding.value()).unwrap_or(0) }
}

/// Performs an atomic update with the operand `reg`.
///
/// # Safety
///
/// `footprint` must have been checked against the writable regions.
unsafe fn update(op: &Op, reg: &Reg, footprint: &Footprint, tiles: &mut Tiles) {
    if let Some(result) = op.outs.first() {
        let (out, others) = tiles.split(result.slot);
        pad(op, footprint, out, others);
    }
    for (lane, address) in footprint.lanes() {
        let value = tiles[reg.slot].get(lane);
        let expected = (op.code == Opcode::AtomicCas).then(|| tiles[op.ins[1].slot].get(lane));
        let change = |old| match expected {
            Some(expected) if old != expected => old,
            _ => combine(op.attrs.mode.unwrap_or(AtomicMode::Swap), reg.elem, old, value),
        };
        // SAFETY: the address is a lane of the footprint.
        let old = unsafe { raw::update(footprint.elem, address, &change) };
        if let Some(result) = op.outs.first() {
            tiles[result.slot].set(lane, old);
        }
    }
}

fn combine(mode: AtomicMode, elem: Elem, old: u64, value: u64) -> u64 {
    match mode {
        AtomicMode::And => old & value,
        AtomicMode::Or => old | value,
        AtomicMode::Xor => old ^ value,
        AtomicMode::Add => old.wrapping_add(value),
        AtomicMode::AddF => {
            let sum = float_value(elem, old) + float_value(elem, value);
            float_bits(elem, sum, Rounding::NearestEven)
        }
        AtomicMode::Max => sign_extend(elem, old).max(sign_extend(elem, value)) as u64,
        AtomicMode::Min => sign_extend(elem, old).min(sign_extend(elem, value)) as u64,
        AtomicMode::UMax => old.max(value),
        AtomicMode::UMin => old.min(value),
        AtomicMode::Swap => value,
    }
}
