//! Changes what a side of a branch gives. This is no workaround itself.

use crate::{Block, Builder, Opcode, Value};

/// Has `side` yield what `replace` makes of each of its values, given the position of that. The new ops go
/// in front of the `yield`. A side that ends in a jump stays as it is.
pub(super) fn replace_yielded(
    b: &mut Builder<'_>,
    side: &mut Block,
    mut replace: impl FnMut(&mut Builder<'_>, usize, Value) -> Value,
) {
    let Some(mut end) = side.insts.pop_if(|last| last.op == Opcode::Yield) else { return };
    side.insts.extend(b.collect(|b| {
        for (position, value) in end.operands.iter_mut().enumerate() {
            *value = replace(b, position, *value);
        }
    }));
    side.insts.push(end);
}
