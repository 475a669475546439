//! The rule of a function that declares its own derivative: the code in its [mark](super::marks).
//!
//! That code takes plain cotangents, with zeros in the lanes that are not live. It may turn those zeros
//! into NaN. So the masks follow the cotangents through it, to tell which lanes of its results count:
//!
//! ```text
//! t = d_y / x                      live where d_y is
//! s = reduce + t                   live where any lane of its line is
//! ```

use super::{
    Obstacle,
    adjoint::{Adjoint, all_lanes},
    folds::reduce,
    padding::{self, ALL_AXES},
    sweep::Sweep,
};
use crate::{Elem, Inst, Lane, Opcode, Rule, Type, Value};
use rustc_hash::FxHashMap;

/// The live lanes of each value that depends on a cotangent.
type Masks = FxHashMap<Value, Value>;

impl Sweep<'_> {
    pub(super) fn declared(&mut self, mark: &Inst, adjoints: &[Option<Adjoint>]) {
        let (outputs, inputs) = mark.operands.split_at(mark.results.len());
        if outputs.iter().any(|&output| self.is_active(output)) {
            return self.refuse(mark, Obstacle::Undeclared);
        }
        let rule = &mark.regions[0];
        let Some((end, insts)) = rule.insts.split_last() else { return };

        let mut masks = Masks::default();
        for ((&output, &argument), adjoint) in outputs.iter().zip(&rule.args).zip(adjoints) {
            let adjoint = adjoint.unwrap_or_else(|| Adjoint::none(&mut self.b, output));
            let cotangent = self.for_the_user(output, adjoint);
            self.copies.insert(argument, cotangent);
            masks.insert(argument, adjoint.live);
        }
        self.run_first_time(insts);
        insts.iter().for_each(|inst| self.follow_masks(inst, &mut masks));

        for (&input, &result) in inputs.iter().zip(&end.operands) {
            let live = masks.get(&result).copied().unwrap_or_else(|| all_lanes(&mut self.b, input));
            let value = self.read(result);
            self.add(input, Adjoint::new(value, live));
        }
    }

    /// Gives the results of `inst` their masks, if it reads a value that has one.
    fn follow_masks(&mut self, inst: &Inst, masks: &mut Masks) {
        let has_mask = |inst: &Inst| inst.uses().any(|value| masks.contains_key(&value));
        if !has_mask(inst) && !inst.regions.iter().any(|region| region.any(has_mask)) {
            return;
        }
        for (position, &result) in inst.results.iter().enumerate() {
            let mask = match inst.attrs.notes.mark {
                Some(_) => masks.get(&inst.operands[position]).copied(),
                None => self.exact_mask(inst, masks),
            };
            let mask = mask.unwrap_or_else(|| self.all_but_padding(result));
            masks.insert(result, mask);
        }
    }

    /// The mask of the result, for the ops of which it is known which lanes go where.
    fn exact_mask(&mut self, inst: &Inst, masks: &Masks) -> Option<Value> {
        use Opcode::*;
        let is_lanewise = matches!(inst.op, CmpF | CmpI | Select | PowI);
        if is_lanewise || inst.op.info().rule != Rule::Special {
            let of_operands = inst.operands.iter().filter_map(|operand| masks.get(operand));
            return of_operands.copied().reduce(|either, mask| self.b.or(either, mask));
        }
        let &mask = masks.get(inst.operands.first()?)?;
        match inst.op {
            Reshape | Broadcast | Permute | Extract => {
                let mut operands = Vec::from_iter(inst.uses().map(|value| self.current(value)));
                operands[0] = mask;
                let ty = Type::tile(Elem::I1, &self.b.shape(inst.result()));
                Some(self.b.op(inst.op, &operands, inst.attrs.clone(), ty))
            }
            Reduce if inst.operands.len() == 1 => {
                Some(reduce(&mut self.b, OrI, mask, inst.attrs.axis as usize))
            }
            _ => None,
        }
    }

    fn all_but_padding(&mut self, value: Value) -> Value {
        let tile = self.current(value);
        match self.b.lane(tile) {
            Lane::Num(elem) if elem.is_float() => padding::data(&mut self.b, tile, ALL_AXES),
            _ => all_lanes(&mut self.b, tile),
        }
    }
}
