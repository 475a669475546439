//! Builds from `extract`s a reduction that may stay within threads, and leave several results in each.
//!
//! If a thread holds whole lines along the axis, `tileiras` writes no shuffles for a `reduce`. The results
//! then lie in its registers in the order of the operand's lanes. Their user may want the same lanes in the
//! same threads but in another order, as the factor of an `mma` or the result of an `if` can. `tileiras`
//! leaves out that move, so each thread's results change places.
//!
//! An `extract` knows where its lanes are. So we combine the two halves of the tile until one lane is
//! left along the axis. Within a thread, those are the very instructions that the reduction would take.
//!
//! ```text
//! reduce(+) x : 4x256x4 along 0    =>    y = x[0..2] + x[2..4]
//!                                        y[0] + y[1]
//! ```
//!
//! It takes an op in the [web](crate::analysis::Webs) that departs from row-major order, and two axes for that
//! to show in: two long axes of the result, or two that a `reshape` splits or merges.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    lanewise::combine_lanes,
    layouts::{FEWEST_THREADS, lanes, long_axes, may_reorder_registers},
};
use crate::{
    Builder, Elem, Function, Inst, Opcode, Type, Value, Values,
    analysis::{Web, Webs},
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "local-reduction",
    fault: "mixes up the results of a reduction that stays within threads",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

/// The fewest registers of a thread that can lie in two orders.
const FEWEST_REGISTERS: u64 = 4;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::Reduce) {
        return Ok(());
    }
    let exposed = exposed_reductions(function);
    let mut outcome = Ok(());
    function.rewrite_op(Opcode::Reduce, |b, reduce| {
        if !exposed.contains(&reduce.results[0]) {
            return b.push(reduce);
        }
        match by_halves(b, &reduce) {
            Ok(results) => b.define_all(&reduce.results, &results),
            Err(refusal) => outcome = Err(refusal),
        }
    });
    outcome
}

/// The first result of each reduction that may meet the fault.
fn exposed_reductions(function: &Function) -> FxHashSet<Value> {
    let webs = Webs::of(function);
    let reordered = webs.with_op(function, |inst| may_reorder_registers(function, inst));
    let reshaped = webs.with_op(function, |inst| function.splits_or_merges_axes(inst));
    let largest_part = largest_parts(function, &webs);

    let mut exposed = FxHashSet::default();
    function.body.walk(&mut |inst| {
        let Some(web) = webs.of_op(inst).filter(|_| inst.op == Opcode::Reduce) else { return };
        let operand = function.shape(inst.operands[0]);
        let result = function.shape(inst.results[0]);

        let may_have_two_orders =
            reordered.contains(&web) && (long_axes(result) > 1 || reshaped.contains(&web));
        let may_have_copies = lanes(operand) <= largest_part[&web];
        let fewest_threads = if may_have_copies { 1 } else { FEWEST_THREADS };
        if may_have_two_orders && lanes(result) >= FEWEST_REGISTERS * fewest_threads {
            exposed.insert(inst.results[0]);
        }
    });
    exposed
}

/// For each web, the most lanes that a reduction or an `extract` gives. Several threads may hold copies of
/// each lane of such a tile, so that few threads have lanes of their own, and each has more.
fn largest_parts(function: &Function, webs: &Webs) -> FxHashMap<Web, u64> {
    let mut largest = FxHashMap::<Web, u64>::default();
    function.body.walk(&mut |inst| {
        if matches!(inst.op, Opcode::Reduce | Opcode::Extract)
            && let Some(web) = webs.of_op(inst)
        {
            let so_far = largest.entry(web).or_default();
            *so_far = lanes(function.shape(inst.results[0])).max(*so_far);
        }
    });
    largest
}

/// The results of `reduce`. Its combiner is commutative, so any lanes may be paired.
fn by_halves(b: &mut Builder<'_>, reduce: &Inst) -> Result<Values, Refusal> {
    let axis = reduce.attrs.axis as usize;
    let mut tiles: Values = reduce.uses().collect();
    while b.shape(tiles[0])[axis] > 1 {
        let lower: Values = tiles.iter().map(|&tile| half(b, tile, axis, 0)).collect();
        let upper: Values = tiles.iter().map(|&tile| half(b, tile, axis, 1)).collect();
        tiles = combine_lanes(b, &reduce.regions[0], &lower, &upper)?;
    }
    let shape = b.shape(reduce.results[0]);
    Ok(tiles.iter().map(|&tile| b.reshape(tile, &shape)).collect())
}

/// Half number `which` of `tile` along `axis`.
fn half(b: &mut Builder<'_>, tile: Value, axis: usize, which: i64) -> Value {
    let mut shape = b.shape(tile);
    shape[axis] /= 2;
    let zero = b.number(0, Type::scalar(Elem::I32));
    let mut index = vec![zero; shape.len()];
    index[axis] = b.number_like(which, zero);
    b.extract(tile, &shape, &index)
}
