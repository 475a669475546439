//! Finds the tiles that go nowhere but to stores, lane by lane.
//!
//! A store drops the lanes that lie outside its tensor. So in such a tile those lanes are padding
//! too, even if no load padded them:
//!
//! ```text
//! positions = iota + i * 64
//! x = gather positions          the last block's positions pass the end, in lanes that y lacks
//! store x to y[i]
//! ```

use crate::{Function, Inst, Opcode, Rule, Value};

/// A tile that goes to more stores than this counts as going anywhere.
const MAX_STORES: usize = 4;

/// For each value, the stores that it goes to, unless it goes elsewhere too.
pub(super) struct Destinations<'a>(Vec<Option<Vec<&'a Inst>>>);

impl<'a> Destinations<'a> {
    pub(super) fn of(function: &'a Function) -> Self {
        let mut destinations = Self(vec![Some(Vec::new()); function.types.len()]);
        let mut insts = Vec::new();
        function.body.walk(&mut |inst| insts.push(inst));
        // Uses follow definitions, so from the end each result is complete when its op is reached.
        for inst in insts.into_iter().rev().filter(|inst| inst.op != Opcode::Assert) {
            let onward = match inst.op {
                Opcode::StoreView => Some(vec![inst]),
                _ if keeps_places(function, inst) => destinations.0[inst.result().index()].clone(),
                _ => None,
            };
            inst.uses().for_each(|value| destinations.add(value, onward.as_deref()));
            // The positions of a scatter are no lanes of the stored tile: each decides a whole slice.
            for &index in inst.view_access().map_or(&[][..], |access| access.index) {
                destinations.add(index, None);
            }
        }
        destinations
    }

    /// The stores that `value` goes to, if there are any and it goes nowhere else.
    pub(super) fn get(&self, value: Value) -> Option<&[&'a Inst]> {
        self.0[value.index()].as_deref().filter(|stores| !stores.is_empty())
    }

    /// Notes one use of `value`, which leads to the stores `onward`, or anywhere if that is `None`.
    fn add(&mut self, value: Value, onward: Option<&[&'a Inst]>) {
        let known = &mut self.0[value.index()];
        let (Some(stores), Some(onward)) = (known.as_mut(), onward) else {
            *known = None;
            return;
        };
        for &store in onward {
            if !stores.iter().any(|&other| std::ptr::eq(other, store)) {
                stores.push(store);
            }
        }
        if stores.len() > MAX_STORES {
            *known = None;
        }
    }
}

/// Whether each lane of the operands reaches only the lanes of the result that it broadcasts to.
fn keeps_places(function: &Function, inst: &Inst) -> bool {
    use Opcode::*;
    match inst.op {
        Reshape => function.shape(inst.result()).ends_with(function.shape(inst.operands[0])),
        LoadPtr => inst.attrs.order.is_none(),
        Assume | Broadcast | CmpF | CmpI | Offset | PowI | Select => true,
        op => op.info().rule != Rule::Special,
    }
}
