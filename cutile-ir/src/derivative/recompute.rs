//! Copies forward code into the pullback, for the values that a branch or a loop kept to itself.
//!
//! The code has run once with the same operands, so its checks have passed and its prints are done:
//!
//! ```text
//! assert i < n
//! x = load view[i]                  x' = load view[i]
//! print x                  =>       y' = exp x'
//! y = exp x
//! ```
//!
//! All of a block is copied. The removal of dead code then drops what no rule has read.

use super::{Obstacle, sweep::Sweep};
use crate::{Block, Effect, Function, Inst, Opcode, Rule, Value};

/// Gives a [number](crate::Notes::original) to each op in `region` that may be a step of a fold.
/// The fold may lie outside the region, and then is not copied with it.
pub(super) fn number_originals(function: &Function, region: &mut Block) {
    region.walk_mut(&mut |inst| {
        let may_be_step = matches!(inst.op.info().rule, Rule::Float(2..) | Rule::Int(2));
        if (may_be_step || inst.op.is_mma()) && !function.shape(inst.result()).is_empty() {
            let number = inst.result().0;
            inst.attrs.notes.original.get_or_insert(number);
        }
    });
}

impl Sweep<'_> {
    /// Builds `insts` again. From then on, their values stand for the copies.
    pub(super) fn recompute(&mut self, insts: &[Inst]) {
        self.copy(insts, true).into_iter().for_each(|inst| self.b.push(inst));
    }

    /// As [`recompute`](Self::recompute), for code that has not run, and so keeps its effects.
    pub(super) fn run_first_time(&mut self, insts: &[Inst]) {
        self.copy(insts, false).into_iter().for_each(|inst| self.b.push(inst));
    }

    /// Makes each of the forward code's `values` stand for its counterpart in `copies`.
    pub(super) fn bind(&mut self, values: &[Value], copies: &[Value]) {
        self.copies.extend(values.iter().copied().zip(copies.iter().copied()));
    }

    /// The [`current`](Self::current) value of each.
    pub(super) fn all_current(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.current(value)).collect()
    }

    fn copy(&mut self, insts: &[Inst], has_run: bool) -> Vec<Inst> {
        let mut copies = Vec::with_capacity(insts.len());
        for inst in insts {
            // A check that lets padding through also tells the `select`s behind it to do so.
            let is_plain_check = inst.op == Opcode::Assert && !inst.attrs.notes.spares_padding;
            if inst.attrs.notes.mark.is_some() {
                self.bind(&inst.results, &self.all_current(&inst.operands));
            } else if !has_run || !(is_plain_check || inst.op == Opcode::Print) {
                copies.push(self.copy_one(inst, has_run));
            }
        }
        copies
    }

    fn copy_one(&mut self, inst: &Inst, has_run: bool) -> Inst {
        let is_constant = inst.attrs.notes.space.is_some_and(|it| self.read_only.contains(&it));
        if inst.op.info().effect == Effect::Read && !is_constant {
            self.refuse(inst, Obstacle::ChangingLoad);
        }
        let mut copy = Inst {
            attrs: inst.attrs.clone(),
            mask: inst.mask,
            padding: inst.padding,
            ..Inst::new(inst.op, &inst.operands, inst.loc)
        };
        copy.uses_mut().for_each(|value| *value = self.current(*value));
        // A number belongs to one check.
        copy.attrs.notes.check = None;
        copy.attrs.notes.ends |= has_run && inst.op == Opcode::Loop;
        for region in &inst.regions {
            let args = self.rename(&region.args).into();
            copy.regions.push(Block { args, insts: self.copy(&region.insts, has_run) });
        }
        copy.results = self.rename(&inst.results).into();
        copy
    }

    /// Makes each of `values` stand for a fresh one, for the caller to define.
    pub(super) fn rename(&mut self, values: &[Value]) -> Vec<Value> {
        let fresh = self.fresh_like(values);
        self.bind(values, &fresh);
        fresh
    }

    /// A fresh value of the type of each of `values`.
    pub(super) fn fresh_like(&mut self, values: &[Value]) -> Vec<Value> {
        let types = self.b.types_of(values);
        types.into_iter().map(|ty| self.b.function_mut().new_value(ty)).collect()
    }
}
