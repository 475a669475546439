//! Gives a gather view indices that are as wide as its tensor's extents.
//!
//! `tileiras` fails to compile a pipelined gather with 64-bit indices into 32-bit extents. The front
//! end checks that each index is below its extent, so it fits their type.
//!
//! ```text
//! load view[rows: 64 x i64, column]    =>    load view[trunci rows, column]
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{
    Elem, Function, Inst, Opcode, Signedness::Unsigned, Type, Value, analysis::Definitions,
};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "gather-index-width",
    fault: "fails to compile a pipelined gather view with 64-bit indices into 32-bit extents",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::MakeGatherScatter) {
        return Ok(());
    }
    let views = narrow_gather_views(function);
    function.rewrite(|b, mut inst| {
        if inst.view_access().is_some_and(|access| views.contains(&access.view)) {
            for index in inst.view_index_mut() {
                if b.elem(*index) == Elem::I64 {
                    *index = b.convert(*index, Elem::I32, Unsigned);
                }
            }
        }
        b.push(inst);
    });
    Ok(())
}

/// The gather views whose tensors have no extent or stride of more than 32 bits.
fn narrow_gather_views(function: &Function) -> FxHashSet<Value> {
    let definitions = Definitions::of(function);
    let mut views = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::MakeGatherScatter
            && definitions.tensor_of(inst.result()).is_some_and(|maker| is_narrow(function, maker))
        {
            views.insert(inst.result());
        }
    });
    views
}

fn is_narrow(function: &Function, maker: &Inst) -> bool {
    let Some(parts) = maker.tensor_parts() else { return false };
    let Type::Tensor(tensor) = function.ty(maker.result()) else { return false };
    parts.unknowns.iter().all(|&number| function.ty(number).elem() != Some(Elem::I64))
        && tensor.shape.iter().flatten().all(|&extent| i32::try_from(extent).is_ok())
}
