//! Replaces instructions by others.
//!
//! A rewrite takes each instruction out of its block and hands it to a closure, with a builder in
//! its place. The closure pushes it back, drops it, or builds other code and says which of the new
//! values [defines](Builder::define) each old result.

use super::Builder;
use crate::{Function, Inst, Opcode, Value};

/// The closure of a rewrite. Dozens of passes each have their own, and every user's build compiles them
/// all, so the code that calls it exists only once.
type Replace<'a, 'f> = &'a mut dyn FnMut(&mut Builder<'f>, Inst);

impl Function {
    /// Replaces each instruction by what `replace` builds for it, at that instruction's location.
    /// Those in its regions come first. What is built is not visited.
    ///
    /// ```
    /// # let mut function = cutile_ir::Function::default();
    /// use cutile_ir::Opcode;
    ///
    /// // Turns `x * y` into `y * x`.
    /// function.rewrite(|b, inst| match (inst.op, inst.binary()) {
    ///     (Opcode::MulF, Some([x, y])) => {
    ///         let product = b.mul(y, x);
    ///         b.define(inst.result(), product);
    ///     }
    ///     _ => b.push(inst),
    /// });
    /// ```
    pub fn rewrite(&mut self, mut replace: impl FnMut(&mut Builder<'_>, Inst)) {
        self.rewrite_body(&mut |b, inst| b.bottom_up(inst, &mut replace));
    }

    /// As [`rewrite`](Self::rewrite), for the instructions of one op. The others stay.
    pub fn rewrite_op(&mut self, op: Opcode, mut replace: impl FnMut(&mut Builder<'_>, Inst)) {
        if self.body.any(|inst| inst.op == op) {
            self.rewrite(|b, inst| if inst.op == op { replace(b, inst) } else { b.push(inst) });
        }
    }

    /// As [`rewrite`](Self::rewrite), for a pass that carries state into regions: `replace` is given
    /// only the body's own instructions, and enters a region by [`Builder::rewrite_list`].
    pub fn rewrite_top_down(&mut self, mut replace: impl FnMut(&mut Builder<'_>, Inst)) {
        self.rewrite_body(&mut replace);
    }

    fn rewrite_body<'f>(&'f mut self, replace: Replace<'_, 'f>) {
        let mut insts = std::mem::take(&mut self.body.insts);
        let mut builder = Builder::new(self, self.loc);
        builder.replace_each(&mut insts, replace);
        builder.follow_aliases(&mut insts);
        builder.function.body.insts = insts;
    }
}

impl<'f> Builder<'f> {
    /// Replaces each of `insts`, but not those in their regions, by what `replace` builds for it.
    pub fn rewrite_list(
        &mut self,
        insts: &mut Vec<Inst>,
        mut replace: impl FnMut(&mut Self, Inst),
    ) {
        self.replace_each(insts, &mut replace);
    }

    fn replace_each(&mut self, insts: &mut Vec<Inst>, replace: Replace<'_, 'f>) {
        let old = std::mem::take(insts);
        *insts = self.collect(|b| {
            b.insts.reserve(old.len() * 5 / 4);
            for mut inst in old {
                b.read_through_aliases(&mut inst);
                b.loc = inst.loc;
                b.first_fresh = b.function.next_value();
                replace(b, inst);
            }
        });
    }

    /// Rewrites the regions of `inst`, and then `inst` itself.
    fn bottom_up(&mut self, mut inst: Inst, replace: Replace<'_, 'f>) {
        for region in &mut inst.regions {
            self.rewrite_list(&mut region.insts, |b, inner| b.bottom_up(inner, replace));
        }
        self.first_fresh = self.function.next_value();
        replace(self, inst);
    }

    /// Makes `old`, whose own definition the caller drops, the same value as `new`.
    ///
    /// If the last instruction built gives `new`, it gives `old` instead, so that what an analysis
    /// knows of `old` still applies. Otherwise all that reads `old` will read `new`.
    pub fn define(&mut self, old: Value, new: Value) {
        let new = self.resolve(new);
        if new == old {
            return;
        }
        // An older value may have uses that this rewrite has already passed, so it keeps its name.
        if new >= self.first_fresh
            && let Some(last) = self.insts.last_mut()
            && let Some(result) = last.results.iter_mut().find(|result| **result == new)
        {
            *result = old;
            self.aliases.insert(new, old);
        } else {
            self.aliases.insert(old, new);
        }
    }

    /// [`define`](Self::define), for each pair of values.
    pub fn define_all(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.define(old, new));
    }

    /// The value at the end of a chain of aliases.
    fn resolve(&self, mut value: Value) -> Value {
        while let Some(&other) = self.aliases.get(&value) {
            value = other;
        }
        value
    }

    fn read_through_aliases(&self, inst: &mut Inst) {
        if !self.aliases.is_empty() {
            inst.uses_mut().for_each(|value| *value = self.resolve(*value));
        }
    }

    /// Mends the uses in `insts` that were built, or visited, before their value got an alias.
    pub(super) fn follow_aliases(&self, insts: &mut [Inst]) {
        if self.aliases.is_empty() {
            return;
        }
        for inst in insts {
            self.read_through_aliases(inst);
            inst.regions.iter_mut().for_each(|region| self.follow_aliases(&mut region.insts));
        }
    }
}
