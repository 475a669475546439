//! Hides from `tileiras` how a small tile's memory is aligned, unless the tile's layout is plain.
//!
//! A tile with more lanes than threads is loaded in a layout that suits its memory. Any other takes
//! the layout of whatever uses it, to spare a trip through shared memory. `tileiras` then reads several
//! of a thread's lanes with one vector instruction if the address is aligned, and takes for granted that
//! they are neighbours in memory. After a `reshape` they may lie apart, and in an `mma` they may lie along
//! the other axis. The kernel reads the wrong numbers, or faults on a misaligned address.
//!
//! No vector is made at an address whose alignment is unknown. So we move the address by a zero that no
//! compiler can foresee. In its own layout a small tile has one lane in a thread, so little is lost.
//!
//! ```text
//!                                           zero = block_id == block_count
//! tensor = make_tensor_view p               tensor = make_tensor_view (offset p, zero)
//! x = load_view_tko view(tensor) : 2x4  =>  x = load_view_tko view(tensor) : 2x4
//! y = reshape x : 8x1                       y = reshape x : 8x1
//! ```
//!
//! Stores and atomic updates take their neighbours' layouts too, and are treated alike. A row or a column,
//! such as a bias, keeps its vectors if nothing in its [web](crate::analysis::Webs) regroups lanes.

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    hidden_alignment::hide_alignment,
    layouts::{lanes, long_axes, most_threads},
};
use crate::{Function, Inst, Opcode, Type, Value, analysis::Webs};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "small-accesses",
    fault: "reads lanes that lie apart as one vector, in a tile of no more lanes than threads",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let exposed = exposed_accesses(function);
    hide_alignment(function, &exposed);
    Ok(())
}

/// The first result of each access that may meet the fault.
fn exposed_accesses(function: &Function) -> FxHashSet<Value> {
    let threads = most_threads(function);
    let mut small = Vec::new();
    function.body.walk(&mut |inst| {
        let shape = accessed_shape(function, inst);
        if (2..=threads).contains(&lanes(shape)) {
            small.push((inst, shape));
        }
    });
    if small.is_empty() {
        return FxHashSet::default();
    }

    let webs = Webs::of(function);
    let regrouped = webs.with_op(function, |inst| regroups_lanes(function, inst, threads));
    small
        .into_iter()
        .filter(|(access, shape)| {
            let is_line = long_axes(shape) == 1;
            !is_line || webs.of_op(access).is_some_and(|web| regrouped.contains(&web))
        })
        .map(|(access, _)| access.result())
        .collect()
}

/// The shape of the tile that `inst` reads or writes. It is empty for an op that is no access.
fn accessed_shape<'f>(function: &'f Function, inst: &Inst) -> &'f [u32] {
    let view = inst.view_access().map(|access| access.view);
    let pointers = inst.pointer_access().map(|access| access.pointers);
    view.or(pointers).map_or(&[], |address| shape_of(function, address))
}

/// The shape of a tile, or of the tiles of a view.
fn shape_of(function: &Function, value: Value) -> &[u32] {
    match function.ty(value) {
        Type::View(view) => &view.tile,
        other => other.as_tile().map_or(&[], |tile| &tile.shape),
    }
}

/// Whether `inst` may give a layout in which a thread's first lanes along an axis are not neighbours.
fn regroups_lanes(function: &Function, inst: &Inst, threads: u64) -> bool {
    let shape = |value| shape_of(function, value);
    if let Some(mma) = inst.as_mma() {
        return lanes(shape(mma.left)).min(lanes(shape(mma.right))) <= threads;
    }
    match inst.op {
        Opcode::Reshape => function.splits_or_merges_axes(inst),
        Opcode::Cat | Opcode::Extract | Opcode::Insert | Opcode::Pack | Opcode::Unpack => true,
        _ => false,
    }
}
