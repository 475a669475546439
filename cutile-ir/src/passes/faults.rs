//! Makes each check leave its number where the host can read it. A failed `assert` tells the host
//! only that the GPU's context is lost.
//!
//! The kernel gets one more parameter, the address of a word. Checks count from 1, in source order.
//!
//! ```text
//! assert ok    =>    if !ok { store word, 1; assert ok }
//! ```
//!
//! A check of a tile cannot branch, so its store is masked to the lanes that fail.

use crate::{
    Attrs, Builder, Elem, Function, Inst, Lane, MemoryOrder, MemoryScope, Opcode, Type, Value,
    Values,
};

pub(super) fn report(function: &mut Function) {
    let mut word = None;
    let mut checks = 0;
    function.rewrite_op(Opcode::Assert, |b, check| {
        let Some(holds) = check.condition() else { return b.push(check) };
        let word = *word.get_or_insert_with(|| b.parameter(Lane::Ptr(Elem::I32)));
        checks += 1;
        if b.shape(holds).is_empty() {
            let fail = |b: &mut Builder<'_>| {
                let number = b.number(checks, Type::scalar(Elem::I32));
                store_for_host(b, word, number, None);
                b.push(check);
                Values::new()
            };
            b.if_else(holds, |_| Values::new(), fail);
        } else {
            report_lanes(b, word, checks, holds);
            b.push(check);
        }
    });
}

/// Has each lane in which `holds` is false store `number` to `word`.
fn report_lanes(b: &mut Builder<'_>, word: Value, number: i64, holds: Value) {
    let shape = b.shape(holds);
    let numbers = b.number(number, Type::tile(Elem::I32, &shape));
    let single = b.reshape(word, &vec![1; shape.len()]);
    let words = b.broadcast(single, &shape);
    let fails = b.not(holds);
    store_for_host(b, words, numbers, Some(fails));
}

/// The store is atomic, so that the lanes and blocks that fail do not race.
fn store_for_host(b: &mut Builder<'_>, pointers: Value, numbers: Value, mask: Option<Value>) {
    let attrs = Attrs {
        order: Some(MemoryOrder::Relaxed),
        scope: Some(MemoryScope::System),
        ..Attrs::default()
    };
    b.emit(Inst { attrs, mask, ..b.inst(Opcode::StorePtr, &[pointers, numbers]) }, [Type::Token]);
}
