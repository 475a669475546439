//! Turns `a * b + c` into one `fma`, where nothing else uses the product.

use super::{Specialization, rebuild, with_body};
use crate::{Attrs, Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

pub(super) fn multiply_add(function: &mut Function, launch: &Specialization<'_>) {
    if !launch.fuse {
        return;
    }
    let mut uses = vec![0u32; function.types.len()];
    function.body.walk(&mut |inst| inst.uses().for_each(|value| uses[value.index()] += 1));
    let mut products: FxHashMap<Value, [Value; 2]> = FxHashMap::default();
    with_body(function, |function, body| {
        rebuild(body, &mut |mut inst, out| {
            // An op with a chosen rounding must keep it.
            match (inst.op, &inst.operands[..]) {
                _ if inst.attrs != Attrs::default() => {}
                (Opcode::MulF, &[a, b]) if uses[inst.results[0].index()] == 1 => {
                    _ = products.insert(inst.results[0], [a, b])
                }
                (Opcode::AddF | Opcode::SubF, &[left, right]) => {
                    let (subtracts, loc) = (inst.op == Opcode::SubF, inst.loc);
                    let mut signed = |value: Value| match subtracts {
                        true => function.append(
                            out,
                            Opcode::NegF,
                            &[value],
                            Attrs::default(),
                            function.ty(value).clone(),
                            loc,
                        ),
                        false => value,
                    };
                    let operands = match (products.get(&left), products.get(&right)) {
                        (Some(&[a, b]), _) => Some([a, b, signed(right)]),
                        (None, Some(&[a, b])) => Some([signed(a), b, left]),
                        (None, None) => None,
                    };
                    if let Some(operands) = operands {
                        inst = Inst { op: Opcode::Fma, operands: operands[..].into(), ..inst };
                    }
                }
                _ => {}
            }
            out.push(inst);
        });
    });
}
