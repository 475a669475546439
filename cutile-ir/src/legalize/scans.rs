//! Builds a scan from other ops, unless its tile is sure to have a plain layout.
//!
//! The code that `tileiras` writes for a `scan` assumes how the tile is laid out: neighbours along the
//! axis lie first in one thread, then in neighbouring threads, then in neighbouring warps. A load of one
//! or two axes gives that. An `mma`, a `permute`, a `cat`, a `reshape` or a third axis, anywhere in the
//! tile's [web](crate::analysis::Webs), may not. It then sums the wrong lanes, faults or fails.
//!
//! Reductions and broadcasts depend far less on the layout. So such a scan combines neighbours in pairs, finds
//! what comes before each pair in the same way, and hands that down to the two. That takes about
//! twice the combinations that there are lanes, and `log2(extent)` levels:
//!
//! ```text
//! lanes                a    b    c        d
//! pairs                  a+b         c+d
//! before each pair        -          a+b
//! before each lane     -    a    a+b      a+b+c
//! result               a    a+b  a+b+c    a+b+c+d
//! ```

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    bits::{from_bits, to_bits},
    lanewise::combine_lanes,
};
use crate::{
    Block, Builder, Elem, Function, Inst, Opcode, Predicate, Rule, Signedness::Signed, Type, Value,
    Values, ViewKind, analysis::Webs,
};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "scans",
    fault: "sums the wrong lanes, faults or fails, in a scan of a tile whose layout is not plain",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37), Release::new(13, 5, 79)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::Scan) {
        return Ok(());
    }
    let webs = Webs::of(function);
    let tangled = webs.with_op(function, |inst| !keeps_plain_layout(function, inst));
    let mut outcome = Ok(());
    function.rewrite_op(Opcode::Scan, |b, scan| {
        if !webs.of_op(&scan).is_some_and(|web| tangled.contains(&web)) {
            return b.push(scan);
        }
        match by_pairs(b, &scan) {
            Ok(results) => b.define_all(&scan.results, &results),
            Err(refusal) => outcome = Err(refusal),
        }
    });
    outcome
}

fn keeps_plain_layout(function: &Function, inst: &Inst) -> bool {
    use Opcode::*;
    let is_plain_op = match inst.op {
        Constant | Iota | Broadcast | Select | CmpF | CmpI | PowI | Assume | Assert | Reduce => true,
        If | For | Loop | Yield | Continue | Break => true,
        // It has no scan of `i1`.
        Scan => inst.uses().all(|tile| function.ty(tile).elem() != Some(Elem::I1)),
        Reshape => !function.splits_or_merges_axes(inst),
        LoadView | StoreView => inst.view_access().is_some_and(|access| {
            matches!(function.ty(access.view), Type::View(view) if view.kind == ViewKind::Partition)
        }),
        op => op.info().rule != Rule::Special,
    };
    is_plain_op && inst.results.iter().all(|&result| function.shape(result).len() <= 2)
}

/// The results of `scan`.
fn by_pairs(b: &mut Builder<'_>, scan: &Inst) -> Result<Values, Refusal> {
    let tiles: Values = scan.uses().collect();
    let shape = b.shape(tiles[0]);
    let (outer, rest) = shape.split_at(scan.attrs.axis as usize);
    let extent = rest[0];
    if extent == 1 {
        return Ok(tiles);
    }
    let lines = Lines {
        combiner: &scan.regions[0],
        reverse: scan.attrs.reverse,
        outer: outer.iter().product(),
        inner: rest[1..].iter().product(),
    };
    let lanes = each(b, &tiles, |b, tile| b.reshape(tile, &lines.shape(extent)));
    let before = lines.before(b, &lanes, extent)?;
    let results = lines.after_before(b, &before, &lanes, extent)?;
    Ok(each(b, &results, |b, tile| b.reshape(tile, &shape)))
}

fn each(
    b: &mut Builder<'_>,
    tiles: &[Value],
    mut make: impl FnMut(&mut Builder<'_>, Value) -> Value,
) -> Values {
    tiles.iter().map(|&tile| make(b, tile)).collect()
}

/// A scan along the middle axis of tiles of shape `[outer, extent, inner]`. It has one tile for each
/// of its operands, and each level halves the extent.
struct Lines<'a> {
    combiner: &'a Block,
    reverse: bool,
    outer: u32,
    inner: u32,
}

impl Lines<'_> {
    fn shape(&self, extent: u32) -> [u32; 3] {
        [self.outer, extent, self.inner]
    }

    /// The shape in which the two lanes of each pair are the middle axis.
    fn paired(&self, extent: u32, lanes: u32) -> [u32; 3] {
        [self.outer * extent / 2, lanes, self.inner]
    }

    /// Which lanes of a tile of `shape` the scan visits at `step`, counted from 0, along the middle axis.
    /// It compares before it broadcasts, which leaves nothing for `equal-lanes` to hide.
    fn is_visited_at(&self, b: &mut Builder<'_>, shape: [u32; 3], step: u32) -> Value {
        let extent = shape[1];
        let position = if self.reverse { extent - 1 - step } else { step };
        let positions = b.positions(Elem::I32, &[1, extent, 1], 1);
        let wanted = b.number_like(position.into(), positions);
        let is_wanted = b.compare(Predicate::Eq, positions, wanted, Signed);
        b.spread(is_wanted, &shape)
    }

    /// For each lane but the first, the combination of all before it.
    fn before(&self, b: &mut Builder<'_>, lanes: &[Value], extent: u32) -> Result<Values, Refusal> {
        let half = extent / 2;
        let is_earlier = self.is_visited_at(b, self.paired(extent, 2), 0);
        let earlier = each(b, lanes, |b, tile| self.pick(b, tile, is_earlier, half));
        let spread = |b: &mut Builder<'_>, tile| {
            let single = b.reshape(tile, &self.paired(extent, 1));
            b.broadcast(single, &self.paired(extent, 2))
        };
        let found = if half == 1 {
            // Only the earlier lane comes before the later one.
            each(b, &earlier, spread)
        } else {
            // Up: find what comes before each pair.
            let is_later = self.is_visited_at(b, self.paired(extent, 2), 1);
            let later = each(b, lanes, |b, tile| self.pick(b, tile, is_later, half));
            let pairs = combine_lanes(b, self.combiner, &earlier, &later)?;
            let before_pair = self.before(b, &pairs, half)?;
            // Down: that comes before its earlier lane, and with that lane, before its later one.
            let before_later = self.after_before(b, &before_pair, &earlier, half)?;
            let choose = |(&for_earlier, &for_later): (&Value, &Value)| {
                let for_earlier = spread(b, for_earlier);
                let for_later = spread(b, for_later);
                b.select(is_earlier, for_earlier, for_later)
            };
            before_pair.iter().zip(&before_later).map(choose).collect()
        };
        Ok(each(b, &found, |b, tile| b.reshape(tile, &self.shape(extent))))
    }

    /// Each lane combined with what is `before` it. The identity is not used, as on the CPU device.
    fn after_before(
        &self,
        b: &mut Builder<'_>,
        before: &[Value],
        lanes: &[Value],
        extent: u32,
    ) -> Result<Values, Refusal> {
        let combined = combine_lanes(b, self.combiner, before, lanes)?;
        let is_first = self.is_visited_at(b, self.shape(extent), 0);
        Ok(lanes
            .iter()
            .zip(combined)
            .map(|(&alone, combined)| b.select(is_first, alone, combined))
            .collect())
    }

    /// The lane of each pair where `chosen` holds. It goes by way of its bits, so that it is unchanged.
    fn pick(&self, b: &mut Builder<'_>, tile: Value, chosen: Value, pairs: u32) -> Value {
        let paired = b.reshape(tile, &b.shape(chosen));
        let bits = to_bits(b, paired);
        let zero = b.number_like(0, bits);
        let alone = b.select(chosen, bits, zero);
        let picked = b.reduce(alone, 1, 0, |b, x, y| b.or(x, y));
        let picked = from_bits(b, picked, b.lane(tile));
        b.reshape(picked, &self.shape(pairs))
    }
}
