//! Keeps a promise to stay in bounds apart from padding.
//!
//! `tileiras` 13.4 fails on a load that has `in_bounds`, along any axis, if its view has padding. A
//! tile that is in bounds along every axis has no lane to pad, so it is loaded from a view without
//! padding, and stays unmasked. Any other loses its promise, which is only advice.
//!
//! ```text
//! load padded[i, j] in_bounds<0, 1>    =>    load unpadded[i, j] in_bounds<0, 1>
//! load padded[i, j] in_bounds<1>       =>    load padded[i, j]
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Function, Inst, Opcode, Type, Value, ViewType};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "padded-in-bounds",
    fault: "fails to compile a load with `in_bounds` from a padded view",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 4, 92)],
    absent_from: &[
        // Their bytecode has no `in_bounds`.
        Release::new(13, 1, 0)..=Release::new(13, 3, u32::MAX),
        Release::new(13, 5, 37)..=Release::new(13, 5, 79),
    ],
    apply,
};

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    let mut tensor_of_view: FxHashMap<Value, Value> = FxHashMap::default();
    function.body.walk(&mut |inst| {
        tensor_of_view.extend(inst.viewed_tensor().map(|tensor| (inst.result(), tensor)));
    });
    function.rewrite_op(Opcode::LoadView, |b, mut load| {
        if let Some((view, ty)) = promised_and_padded(b.function(), &load) {
            let is_whole = load.attrs.in_bounds.trailing_ones() as usize >= ty.tile.len();
            match tensor_of_view.get(&view).filter(|_| is_whole) {
                Some(&tensor) => {
                    let unpadded = b.make_view(tensor, Arc::new(ViewType { padding: None, ..ty }));
                    load.uses_mut().filter(|used| **used == view).for_each(|used| *used = unpadded);
                }
                None => load.attrs.in_bounds = 0,
            }
        }
        b.push(load);
    });
    Ok(())
}

/// The view of `load` and its type, if the load has a promise and the view has padding.
fn promised_and_padded(function: &Function, load: &Inst) -> Option<(Value, ViewType)> {
    let view = load.view_access()?.view;
    let Type::View(ty) = function.ty(view) else { return None };
    (load.attrs.in_bounds != 0 && ty.padding.is_some()).then(|| (view, ViewType::clone(ty)))
}
