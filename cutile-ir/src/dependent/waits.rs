//! Adds the release and the places to wait, and orders every access after the waits before it.
//!
//! Take a kernel's code up to the first use of a loaded value, or up to the first write. Each space that it
//! loads gets a place to wait in front of its first load. The last of those waits in any case, and what
//! comes before it is the *head*. A later place would gain little, since a block must stop for its loads
//! anyway. And `tileiras` would put it in the midst of the arithmetic, which costs registers.
//!
//! A head may end in a loop over a matrix and a vector that runs once at most. It then goes on in the body:
//!
//! ```text
//! for k in 0..n {            for k in 0..n {
//!                                if control & 4 { wait }
//!     w = load matrix[k]         w = load matrix[k]
//!                        =>      if control & 2 { wait }
//!     x = load vector[k]         x = load vector[k]
//! }                          }
//!                            if control & !1 { wait }       the loop may have had no iteration
//! ```
//!
//! Every block waits before it ends, even one that leaves early. The next kernel waits only for this one,
//! so this one's end has to stand for that of all the kernels before it.

use super::{
    EarlyLoads, RELEASE, WAIT_LAST, is_exit, is_mixed_loop, plain_loads, takes_token, wait_before,
    walk,
};
use crate::{
    Block, Builder, Elem, Function, Inst, Opcode, Predicate, Signedness::Unsigned, Type, Value,
    analysis::Ranges,
};
use rustc_hash::FxHashSet;
use smallvec::smallvec;
use std::mem;

/// The most spaces to load early. Each has a bit of the control word.
const MOST_SPACES: usize = 8;

pub(super) fn add(function: &mut Function, ranges: &Ranges) -> EarlyLoads {
    let insts = mem::take(&mut function.body.insts);
    let mut head = Head { ranges, spaces: Vec::new(), loads: Vec::new() };
    function.build(|b| {
        let control = b.parameter(Elem::I32);
        let start = b.join_tokens(&[]);
        // If nothing followed its token, `tileiras` might put the release off to the kernel's end.
        let released = when_set(b, control, RELEASE, Opcode::LaunchDependents, start);
        head.block(b, insts, control, released);
    });
    EarlyLoads(head.spaces)
}

/// The spaces of `loads` that are not among the `known` ones, each once.
fn new_spaces(loads: &[&Inst], known: &[u32]) -> Vec<u32> {
    let mut new = Vec::new();
    for space in loads.iter().filter_map(|load| load.attrs.notes.space) {
        if !known.contains(&space) && !new.contains(&space) {
            new.push(space);
        }
    }
    new
}

/// The code before the last place to wait, as far as it has been built.
struct Head<'a> {
    ranges: &'a Ranges,
    /// The spaces that it loads.
    spaces: Vec<u32>,
    /// The tokens of its loads since the latest place to wait.
    loads: Vec<Value>,
}

impl Head<'_> {
    /// Appends `insts`, with the waits that `control` chooses among. `token` follows all earlier waits,
    /// and the one that is returned follows these too.
    fn block(
        &mut self,
        b: &mut Builder<'_>,
        mut insts: Vec<Inst>,
        control: Value,
        mut token: Value,
    ) -> Value {
        let rest = insts.split_off(self.length_in(b.function(), &insts));
        let mut last_bits = WAIT_LAST;
        for mut inst in insts {
            if is_exit(&inst) {
                wait_before_leaving(b, &mut inst.regions[0], token);
                b.push(inst);
            } else if is_mixed_loop(b.function(), self.ranges, &inst) {
                token = self.mixed_loop(b, inst, control, token);
                last_bits = !RELEASE;
            } else {
                token = self.plain(b, inst, control, token);
            }
        }
        let token = self.wait(b, control, last_bits, token);
        rest.into_iter().for_each(|inst| push_after(b, inst, token));
        token
    }

    /// How many of `insts` come before the last place to wait.
    fn length_in(&self, function: &Function, insts: &[Inst]) -> usize {
        let mut spaces = self.spaces.clone();
        let mut loaded = FxHashSet::default();
        let mut length = 0;
        for (position, inst) in insts.iter().enumerate() {
            let mut uses_a_load = false;
            walk(inst, &mut |inner| uses_a_load |= inner.uses().any(|it| loaded.contains(&it)));
            let loads = if is_exit(inst) { Some(Vec::new()) } else { plain_loads(inst) };
            let Some(loads) = loads.filter(|_| !uses_a_load) else { break };

            let new = new_spaces(&loads, &spaces);
            if !new.is_empty() {
                length = position;
            }
            spaces.extend(new);
            if spaces.len() > MOST_SPACES {
                break;
            }
            if is_mixed_loop(function, self.ranges, inst) {
                return position + 1;
            }
            loaded.extend(inst.results.iter().copied().filter(|_| !loads.is_empty()));
        }
        length
    }

    /// Appends a place to wait, and returns its token. It follows the loads before it, which `tileiras`
    /// would otherwise put off until their tiles are used.
    fn wait(&mut self, b: &mut Builder<'_>, control: Value, bits: u32, token: Value) -> Value {
        let mut before = mem::take(&mut self.loads);
        before.push(token);
        let token = b.join_tokens(&before);
        when_set(b, control, bits, Opcode::WaitForDependencies, token)
    }

    /// Appends `inst`, after a place to wait for each space that it is the first to load. Returns the
    /// token that follows those.
    fn plain(
        &mut self,
        b: &mut Builder<'_>,
        inst: Inst,
        control: Value,
        mut token: Value,
    ) -> Value {
        for space in new_spaces(&plain_loads(&inst).unwrap_or_default(), &self.spaces) {
            token = self.wait(b, control, wait_before(self.spaces.len()), token);
            self.spaces.push(space);
        }
        if takes_token(&inst) {
            self.loads.extend(inst.results.last());
        }
        push_after(b, inst, token);
        token
    }

    /// Appends the `for` that `inst` is, and goes on with the head in its body. Returns the token
    /// of its waits, which the loop carries out.
    fn mixed_loop(
        &mut self,
        b: &mut Builder<'_>,
        mut inst: Inst,
        control: Value,
        token: Value,
    ) -> Value {
        let mut waited = b.function_mut().new_value(Type::Token);
        inst.push_carried(token, waited);

        let body = &mut inst.regions[0];
        let insts = mem::take(&mut body.insts);
        body.insts = b.collect(|b| waited = self.block(b, insts, control, waited));
        body.for_each_exit(Opcode::Continue, &mut |operands| operands.push(waited));

        let after_loop = b.function_mut().new_value(Type::Token);
        inst.results.push(after_loop);
        b.push(inst);
        after_loop
    }
}

/// `if control & bits { op }`, after `token`. Returns the token that follows it.
fn when_set(b: &mut Builder<'_>, control: Value, bits: u32, op: Opcode, token: Value) -> Value {
    let bits = b.splat(bits.into(), Type::scalar(Elem::I32));
    let chosen = b.and(control, bits);
    let zero = b.number_like(0, control);
    let is_set = b.compare(Predicate::Ne, chosen, zero, Unsigned);
    b.if_else(is_set, |b| smallvec![emit_after(b, op, token)], |_| smallvec![token])[0]
}

fn emit_after(b: &mut Builder<'_>, op: Opcode, token: Value) -> Value {
    b.emit(Inst { token: Some(token), ..b.inst(op, &[]) }, [Type::Token])[0]
}

/// Begins `side`, which leaves the kernel, with a wait. It may report a failed check, and a predecessor's
/// failure has to come first. In a launch that has no running predecessor, a wait does nothing.
fn wait_before_leaving(b: &mut Builder<'_>, side: &mut Block, token: Value) {
    let insts = mem::take(&mut side.insts);
    side.insts = b.collect(|b| {
        let waited = emit_after(b, Opcode::WaitForDependencies, token);
        insts.into_iter().for_each(|inst| push_after(b, inst, waited));
    });
}

/// Appends `inst`, and has each access in it follow `token` too.
fn push_after(b: &mut Builder<'_>, mut inst: Inst, token: Value) {
    if takes_token(&inst) {
        inst.token = Some(inst.token.map_or(token, |own| b.join_tokens(&[own, token])));
    }
    for region in &mut inst.regions {
        let insts = mem::take(&mut region.insts);
        region.insts = b.collect(|b| insts.into_iter().for_each(|it| push_after(b, it, token)));
    }
    b.push(inst);
}
