//! Turns a product and a sum into one `fma`, where nothing else uses the product.
//!
//! ```text
//! a * b + c    =>    fma(a, b, c)
//! a * b - c    =>    fma(a, b, -c)
//! c - a * b    =>    fma(-a, b, c)
//! ```
//!
//! The product itself is left for the removal of dead code.

use super::Specialization;
use crate::{Attrs, Builder, Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

/// The two factors of each product that has one use.
type Products = FxHashMap<Value, [Value; 2]>;

/// Fuses each sum that it can, if the launch allows the change in rounding.
pub(super) fn multiply_add(function: &mut Function, launch: &Specialization<'_>) {
    if !launch.fuse {
        return;
    }
    let products = products_with_one_use(function);
    if products.is_empty() {
        return;
    }
    function.rewrite(|b, inst| match fused_operands(b, &inst, &products) {
        Some(operands) => {
            b.push(Inst { op: Opcode::Fma, operands: operands[..].into(), ..inst });
        }
        None => b.push(inst),
    });
}

/// Whether `inst` is one of `ops`, with no attribute. An op that has a chosen rounding, or flushes to
/// zero, must stay as it is.
fn is_plain(inst: &Inst, ops: &[Opcode]) -> bool {
    ops.contains(&inst.op) && inst.attrs == Attrs::default()
}

fn products_with_one_use(function: &Function) -> Products {
    let mut uses = vec![0u32; function.types.len()];
    let mut products = Products::default();
    function.body.walk(&mut |inst| {
        inst.uses().for_each(|value| uses[value.index()] += 1);
        if is_plain(inst, &[Opcode::MulF]) {
            products.extend(inst.binary().map(|factors| (inst.result(), factors)));
        }
    });
    products.retain(|product, _| uses[product.index()] == 1);
    products
}

/// The operands of an `fma` that does what `sum` does, if it adds or subtracts one of `products`.
fn fused_operands(b: &mut Builder<'_>, sum: &Inst, products: &Products) -> Option<[Value; 3]> {
    let [left, right] = sum.binary().filter(|_| is_plain(sum, &[Opcode::AddF, Opcode::SubF]))?;
    let mut with_sign = |value| if sum.op == Opcode::SubF { b.neg(value) } else { value };
    if let Some(&[x, y]) = products.get(&left) {
        return Some([x, y, with_sign(right)]);
    }
    let &[x, y] = products.get(&right)?;
    Some([with_sign(x), y, left])
}
