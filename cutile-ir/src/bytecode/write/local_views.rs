//! Before 13.3, `tileiras` wants each partition view made in the block that uses it.

use crate::{Block, Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

/// A copy of a verified function in which every block makes its own views.
pub fn localize(function: &Function) -> Function {
    let mut copy = function.clone();
    let mut body = std::mem::take(&mut copy.body);
    visit(&mut copy, &mut body, &mut FxHashMap::default());
    Function { body, ..copy }
}

fn visit(function: &mut Function, block: &mut Block, makers: &mut FxHashMap<Value, Inst>) {
    // For each view, its twin in this block.
    let mut local = FxHashMap::default();
    for mut inst in std::mem::take(&mut block.insts) {
        for operand in &mut inst.operands {
            let Some(maker) = makers.get(operand) else { continue };
            *operand = *local.entry(*operand).or_insert_with(|| {
                let (ty, attrs) = (function.ty(*operand).clone(), maker.attrs.clone());
                function.append(&mut block.insts, maker.op, &maker.operands, attrs, ty, maker.loc)
            });
        }
        inst.regions.iter_mut().for_each(|region| visit(function, region, makers));
        if inst.op == Opcode::MakePartition {
            local.insert(inst.results[0], inst.results[0]);
            makers.insert(inst.results[0], inst.clone());
        }
        block.insts.push(inst);
    }
}
