//! Moves the address of an access by a zero that no compiler can foresee.
//!
//! `tileiras` then knows nothing of how it is aligned, and so uses neither vectors nor TMA.

use super::opaque;
use crate::{Builder, Elem, Function, Inst, Value, analysis::Definitions};
use rustc_hash::{FxHashMap, FxHashSet};

/// How an access finds its memory.
enum Address {
    Pointers(Value),
    View { view: Value, make_view: Box<Inst>, make_tensor: Box<Inst> },
}

/// Does that to each access whose first result is among `accesses`.
pub(super) fn hide_alignment(function: &mut Function, accesses: &FxHashSet<Value>) {
    if accesses.is_empty() {
        return;
    }
    let definitions = Definitions::of(function);
    let address = |access| Some((access, address_of(&definitions, definitions.get(access)?)?));
    let mut addresses: FxHashMap<_, _> = accesses.iter().copied().filter_map(address).collect();
    function.rewrite(|b, mut inst| {
        if let Some(address) = inst.results.first().and_then(|result| addresses.remove(result)) {
            let (old, new) = move_address(b, address);
            inst.uses_mut().filter(|used| **used == old).take(1).for_each(|used| *used = new);
        }
        b.push(inst);
    });
}

fn address_of(definitions: &Definitions<'_>, access: &Inst) -> Option<Address> {
    if let Some(access) = access.pointer_access() {
        return Some(Address::Pointers(access.pointers));
    }
    let view = access.view_access()?.view;
    let make_view = Box::new(definitions.get(view)?.clone());
    let make_tensor = Box::new(definitions.tensor_of(view)?.clone());
    Some(Address::View { view, make_view, make_tensor })
}

/// Gives the operand that holds `address`, and an equal one of which no alignment is known.
fn move_address(b: &mut Builder<'_>, address: Address) -> (Value, Value) {
    match address {
        Address::Pointers(pointers) => (pointers, move_by_zero(b, pointers)),
        Address::View { view, mut make_view, mut make_tensor } => {
            let base = &mut make_tensor.operands[0];
            *base = move_by_zero(b, *base);
            make_view.operands[0] = b.copy(&make_tensor)[0];
            (view, b.copy(&make_view)[0])
        }
    }
}

fn move_by_zero(b: &mut Builder<'_>, pointers: Value) -> Value {
    let zeros = opaque::zeros(b, Elem::I32, &b.shape(pointers));
    b.offset(pointers, zeros)
}
