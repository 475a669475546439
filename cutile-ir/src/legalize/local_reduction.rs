//! Builds from `extract`s a reduction that may stay within threads, and leave several results in each.
//!
//! If a thread holds whole lines along the axis, `tileiras` writes no shuffles for a `reduce`. The results
//! then lie in its registers in the order of the operand's lanes. Their user may want the same lanes in the
//! same threads but in another order, as the factor of an `mma` or the result of an `if` can. `tileiras`
//! leaves out that move, so each thread's results change places. It does the same, shuffles or not, if it
//! takes the layout from a `broadcast` of the results. The threads that are to hold copies then share each line.
//!
//! An `extract` knows where its lanes are. So we combine the two halves of the tile until one lane is
//! left along the axis. Within a thread, those are the very instructions that the reduction would take.
//!
//! ```text
//! reduce(+) x : 4x256x4 along 0    =>    y = x[0..2] + x[2..4]
//!                                        y[0] + y[1]
//! ```
//!
//! Across threads, each step goes through shared memory. So we leave alone a reduction that is sure to span
//! threads, and one with no cause for two orders. A cause is a transposition or a `cat` in its
//! [web](crate::analysis::Webs), or an operand that is broadcast along an inner axis.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    lanewise::combine_lanes,
    layouts::{FEWEST_THREADS, lanes, long_axes, may_transpose, most_threads, repeats_inner_axis},
};
use crate::{
    Builder, Elem, Function, Inst, Opcode, Type, Value, Values,
    analysis::{Definitions, Web, Webs},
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
/// The most that a thread loads with one instruction.
const VECTOR_BYTES: usize = 16;
/// Rows of a product that are shorter than this may lie in one thread.
const SHORTEST_SHARED_ROW: u32 = 8;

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
    let definitions = Definitions::of(function);
    let webs = Webs::of(function);
    let transposed = webs.with_op(function, |inst| may_transpose(function, inst));
    let joined = webs.with_op(function, |inst| inst.op == Opcode::Cat);
    let reshaped = webs.with_op(function, |inst| function.splits_or_merges_axes(inst));
    let largest_part = largest_parts(function, &webs);
    let threads = most_threads(function);
    let broadcast = broadcast_matrices(function, &definitions);

    let mut exposed = FxHashSet::default();
    function.body.walk(&mut |inst| {
        let Some(web) = webs.of_op(inst).filter(|_| inst.op == Opcode::Reduce) else { return };
        let operand = function.shape(inst.operands[0]);
        let result = function.shape(inst.results[0]);

        // A tile with no more lanes than threads may lie whole in each of them.
        let may_have_copies = lanes(operand) <= largest_part[&web].max(threads)
            || broadcast.contains(&inst.results[0]);
        let fewest_threads = if may_have_copies { 1 } else { FEWEST_THREADS };
        let has_many_results = lanes(result) >= FEWEST_REGISTERS * fewest_threads;
        let has_two_axes = long_axes(result) > 1 || reshaped.contains(&web);
        if !(has_many_results && has_two_axes) {
            return;
        }

        let sources = definitions.sources(inst.uses().collect());
        let makers: Vec<&Inst> = sources.iter().filter_map(|&it| definitions.get(it)).collect();
        let may_have_two_orders = transposed.contains(&web)
            || joined.contains(&web)
            || makers.iter().any(|maker| repeats_numbers(function, maker));
        if may_have_two_orders && !spans_threads(function, inst, &makers) {
            exposed.insert(inst.results[0]);
        }
    });
    exposed
}

/// The tiles that lead to a `broadcast` of a tile with several long axes, whose lanes can lie in two orders.
fn broadcast_matrices(function: &Function, definitions: &Definitions<'_>) -> FxHashSet<Value> {
    let mut operands = Vec::new();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::Broadcast {
            operands.extend(inst.unary().filter(|&tile| long_axes(function.shape(tile)) > 1));
        }
    });
    definitions.sources(operands)
}

/// Whether `inst` repeats numbers along an inner axis. A mask takes the layout of what it selects.
fn repeats_numbers(function: &Function, inst: &Inst) -> bool {
    repeats_inner_axis(function, inst) && function.ty(inst.result()).elem() != Some(Elem::I1)
}

/// Whether `reduce` runs along rows that are too long for one thread. `makers` are the ops that lead to it.
///
/// A load gives a thread one vector of a row, and the next thread the next. A product deals out its rows too.
fn spans_threads(function: &Function, reduce: &Inst, makers: &[&Inst]) -> bool {
    let from_axis = &function.shape(reduce.operands[0])[reduce.attrs.axis as usize..];
    let keeps_long_rows = |maker: &&Inst| match maker.op {
        Opcode::LoadView | Opcode::LoadPtr => {
            let bytes = function.ty(maker.result()).elem().map_or(0, Elem::bytes);
            let is_scalar = lanes(function.shape(maker.result())) == 1;
            is_scalar
                || !may_transpose(function, maker) && from_axis[0] as usize * bytes > VECTOR_BYTES
        }
        Opcode::Permute | Opcode::Cat | Opcode::Extract => false,
        // A smaller result has been broadcast back along the row. Any other has rows of its own.
        Opcode::Reduce => {
            lanes(function.shape(maker.results[0])) < lanes(function.shape(reduce.operands[0]))
        }
        op if op.is_mma() => long_axes(function.shape(maker.result())) <= 2,
        _ => true,
    };
    from_axis[0] >= SHORTEST_SHARED_ROW
        && lanes(&from_axis[1..]) == 1
        && makers.iter().all(keeps_long_rows)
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
