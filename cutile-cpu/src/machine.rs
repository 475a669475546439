//! Interprets the steps of one block after another, on one thread.

use crate::{
    FaultKind, Options, UseKind, assume,
    deadlock::{Lap, Watch},
    fault::Trap,
    lanewise::{self, Scratch},
    memory::{self, Memory},
    mma,
    plan::{Counter, Op, Step},
    shape,
    tile::{Tiles, by_width},
};
use cutile_ir::{
    Opcode, Payload,
    numeric::{int_value, truncate},
};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct Machine<'a> {
    pub tiles: &'a mut Tiles,
    pub scratch: &'a mut Scratch,
    pub memory: Memory<'a>,
    pub options: &'a Options,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The block's position in the grid, with the first axis fastest.
    pub number: u64,
    /// The number of the lowest block that has failed. Higher ones may be waiting for it, so they stop.
    pub failed: &'a AtomicU64,
    /// The pairs that a wide combiner is working on, and otherwise 1.
    pub repeat: usize,
    pub watch: Watch<'a>,
}

impl Machine<'_> {
    pub fn execute(&mut self, steps: &[Step]) -> Result<(), Trap> {
        let mut next = 0;
        while let Some(step) = steps.get(next) {
            next += 1;
            match step {
                Step::Lanewise(op, fast) => {
                    lanewise::run(op, *fast, self.repeat, self.tiles, self.scratch, self.options)?
                }
                Step::Rearrange(op, axes) => shape::rearrange(op, axes, self.tiles)?,
                Step::Fold(op, combiner) => self.fold(op, combiner)?,
                Step::Memory(op) => self.memory.run(op, self.tiles)?,
                Step::Print(op, format) => {
                    self.memory.pass_token(op, self.tiles);
                    self.options.print(&format.render(&op.ins, self.tiles));
                }
                Step::Other(op) => self.other(op)?,
                &Step::Copy { from, to } => {
                    let (tile, others) = self.tiles.split(to);
                    tile.copy_from(others.get(from));
                }
                &Step::Swap(a, b) => self.tiles.0.swap(a, b),
                &Step::Spread { from, to } => {
                    let (tile, others) = self.tiles.split(to);
                    shape::spread(others.get(from), tile, self.repeat);
                }
                &Step::Jump(target) if target < next => {
                    self.check_lap(target)?;
                    next = target;
                }
                &Step::Jump(target) => next = target,
                &Step::JumpUnless { condition, target, loc } => {
                    if self.tiles[condition].require(0, UseKind::Branch, loc)? == 0 {
                        next = target;
                    }
                }
                Step::Enter(counter, exit) => {
                    let start = self.bound(counter, counter.start)?;
                    if !self.count(counter, start)? {
                        next = *exit;
                    } else if let step @ ..=0 = self.bound(counter, counter.step)? {
                        let kind = FaultKind::LoopStep { step: step as i64 };
                        return Err(Trap::new(kind, counter.loc));
                    }
                }
                Step::Next(counter, top) => {
                    let value =
                        self.bound(counter, counter.slot)? + self.bound(counter, counter.step)?;
                    if self.count(counter, value)? {
                        next = *top;
                    }
                }
                Step::Return => break,
            }
        }
        Ok(())
    }

    /// Ends a block that jumps back to `step`, if its loop might otherwise never end.
    fn check_lap(&mut self, step: usize) -> Result<(), Trap> {
        if self.is_abandoned() {
            return Err(Trap::abandon());
        }
        let lap = Lap { block: self.number, step, writes: self.memory.writes };
        if self.watch.is_deadlock(lap, self.tiles) {
            return Err(Trap::new(FaultKind::Deadlock, self.memory.last_access));
        }
        Ok(())
    }

    pub fn is_abandoned(&self) -> bool {
        self.failed.load(Relaxed) < self.number
    }

    fn bound(&self, counter: &Counter, slot: usize) -> Result<i128, Trap> {
        let bits = self.tiles[slot].require(0, UseKind::Branch, counter.loc)?;
        Ok(int_value(counter.elem, bits, counter.signed))
    }

    /// Sets a loop's counter, and says whether it is short of the end.
    fn count(&mut self, counter: &Counter, value: i128) -> Result<bool, Trap> {
        let bits = truncate(counter.elem, value as u64);
        self.tiles[counter.slot].set_scalar(bits, counter.elem.bytes());
        Ok(value < self.bound(counter, counter.end)?)
    }

    fn other(&mut self, op: &Op) -> Result<(), Trap> {
        use Opcode::*;
        match op.code {
            Constant | Iota => self.constant(op),
            BlockId | BlockCount => {
                let numbers = if op.code == BlockId { self.block } else { self.grid };
                for (out, number) in op.outs.iter().zip(numbers) {
                    self.tiles[out.slot].set_scalar(number.into(), out.width());
                }
            }
            Assert => self.assert(op)?,
            Assume => assume::check(op, &self.tiles[op.ins[0].slot])?,
            Cat => shape::concatenate(op, self.tiles),
            Pack | Unpack => shape::reinterpret(op, self.tiles),
            MmaF | MmaI | MmaScaled => mma::run(op, self.tiles, self.scratch, self.options)?,
            MakeTensor => memory::make_tensor(op, self.tiles)?,
            TensorShape | IndexSpaceShape => memory::measure(op, self.tiles)?,
            MakeToken | JoinTokens | AliasFence | LaunchDependents | WaitForDependencies => {
                self.memory.join_tokens(op, self.tiles)
            }
            code => unreachable!("`{}` is planned as a step of its own", code.info().name),
        }
        Ok(())
    }

    fn constant(&mut self, op: &Op) {
        let out = &op.outs[0];
        let tile = &mut self.tiles[out.slot];
        tile.reset(out.lanes * self.repeat, out.width());
        match &op.attrs.payload {
            Payload::Constant(lanes) if lanes.len() == 1 => tile.fill(lanes[0]),
            Payload::Constant(lanes) => {
                lanes.iter().enumerate().for_each(|(lane, &bits)| tile.set(lane, bits))
            }
            _ => by_width!(out.width(), T => {
                tile.lanes_mut::<T>().iter_mut().enumerate().for_each(|(i, lane)| *lane = i as T)
            }),
        }
    }

    fn assert(&self, op: &Op) -> Result<(), Trap> {
        let Op { ins, attrs, loc, .. } = op;
        let tile = &self.tiles[ins[0].slot];
        if !tile.has_undefined() && !tile.bytes().contains(&0) {
            return Ok(());
        }
        for lane in 0..tile.len() {
            let blame = |trap: Trap| trap.at(lane, &ins[0].shape);
            if tile.require(lane, UseKind::Assert, *loc).map_err(blame)? == 0 {
                let message = match &attrs.payload {
                    Payload::Text(text) => text.trim_end().to_owned(),
                    _ => "assertion failed".to_owned(),
                };
                return Err(blame(Trap::new(FaultKind::Assert { message }, *loc)));
            }
        }
        Ok(())
    }
}
