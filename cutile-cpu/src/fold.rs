//! Reductions and scans.
//!
//! This follows the code that `tileiras` writes, where that differs from the specification. In a scan,
//! the first of each pair of a combiner's arguments comes earlier in the direction of travel, and the
//! identities are not combined in. A reduction keeps no order on the GPU. Here it keeps the axis's,
//! except in the shuffle mode, so that a combiner that does not commute shows itself.
//!
//! A lane-wise combiner runs on whole tiles of pairs, so its ops get their vector loops whatever they
//! are. One with control flow takes a pair at a time.

use crate::{
    fault::Trap,
    machine::Machine,
    plan::{Combiner, Op},
    shape::{self, Axis},
    shuffle::Random,
};
use cutile_ir::Opcode;
use smallvec::{SmallVec, smallvec};

/// Evenly spaced rows of a tile.
#[derive(Clone, Copy)]
struct Rows {
    start: usize,
    step: usize,
}

/// Combines `count` rows of `len` lanes of the results or operands with as many others, into the results.
struct Round {
    count: usize,
    len: usize,
    /// The rows of the earlier and later values, and whether they are in the results.
    sources: [(Rows, bool); 2],
    target: Rows,
}

fn row_axes(count: usize, len: usize, from: usize, to: usize) -> SmallVec<[Axis; 2]> {
    let (rows, lanes) = (Axis { count, from, to }, Axis { count: len, from: 1, to: 1 });
    match (count, len) {
        (1, 1) => smallvec![],
        (_, 1) => smallvec![rows],
        _ if from == len && to == len => smallvec![Axis { count: count * len, ..lanes }],
        _ => smallvec![rows, lanes],
    }
}

impl Machine<'_> {
    pub fn fold(&mut self, op: &Op, combiner: &Combiner) -> Result<(), Trap> {
        let (input, axis) = (&op.ins[0], op.attrs.axis as usize);
        let (extent, len) = (input.shape[axis] as usize, shape::stride(&input.shape, axis));
        let outer = input.lanes / extent / len;
        for (input, out) in op.ins.iter().zip(&op.outs) {
            let (result, others) = self.tiles.split(out.slot);
            if op.code == Opcode::Scan || extent == 1 {
                result.copy_from(others.get(input.slot));
            } else {
                result.reset(input.lanes / 2, out.width());
            }
        }

        if op.code == Opcode::Scan {
            let rows = |turn: usize| {
                let index = if op.attrs.reverse { extent - 1 - turn } else { turn };
                Rows { start: index * len, step: extent * len }
            };
            return (1..extent).try_for_each(|turn| {
                let sources = [(rows(turn - 1), true), (rows(turn), false)];
                self.round(op, combiner, &Round { count: outer, len, sources, target: rows(turn) })
            });
        }

        // Neighbours combine, which halves the axis.
        let mut random = self.options.seed.map(Random::new);
        for level in 1..=extent.ilog2() {
            let swapped = random.as_mut().is_some_and(|random| random.below(2) == 0);
            let starts = if swapped { [len, 0] } else { [0, len] };
            let sources = starts.map(|start| (Rows { start, step: 2 * len }, level > 1));
            let (count, target) = (outer * (extent >> level), Rows { start: 0, step: len });
            self.round(op, combiner, &Round { count, len, sources, target })?;
        }
        op.outs.iter().for_each(|out| self.tiles[out.slot].truncate(out.lanes));
        Ok(())
    }

    fn round(&mut self, op: &Op, combiner: &Combiner, round: &Round) -> Result<(), Trap> {
        if combiner.wide {
            return self.combine(op, combiner, round);
        }
        for row in 0..round.count {
            for lane in 0..round.len {
                let one = |rows: Rows| Rows { start: rows.start + row * rows.step + lane, ..rows };
                let sources = round.sources.map(|(rows, partial)| (one(rows), partial));
                let pair = Round { count: 1, len: 1, sources, target: one(round.target) };
                self.combine(op, combiner, &pair)?;
            }
        }
        Ok(())
    }

    fn combine(&mut self, op: &Op, combiner: &Combiner, round: &Round) -> Result<(), Trap> {
        let &Round { count, len, sources, target } = round;
        for ((input, out), args) in op.ins.iter().zip(&op.outs).zip(&combiner.args) {
            for (&slot, (rows, partial)) in args.iter().zip(sources) {
                let (arg, others) = self.tiles.split(slot);
                let source = others.get(if partial { out.slot } else { input.slot });
                arg.reset(count * len, out.width());
                shape::copy(source, rows.start, arg, 0, &row_axes(count, len, rows.step, len));
            }
        }
        self.repeat = count * len;
        self.execute(&combiner.steps)?;
        self.repeat = 1;
        let axes = row_axes(count, len, len, target.step);
        for (out, &slot) in op.outs.iter().zip(&combiner.yields) {
            let (result, others) = self.tiles.split(out.slot);
            shape::copy(others.get(slot), 0, result, target.start, &axes);
        }
        Ok(())
    }
}
