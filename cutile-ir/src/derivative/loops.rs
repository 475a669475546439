//! The pullback of a run-time loop, which goes through its iterations from the last to the first.
//!
//! To go back through an iteration takes its *state*: the values that the loop carried into it. There
//! is no memory in which to keep all states, so each is computed again. One *checkpoint* is kept, at
//! the start of the current stretch of `√n` iterations:
//!
//! ```text
//! for k in (0..n).rev() {
//!     if k is the last of its stretch { checkpoint = replay(initial, 0..start of the stretch) }
//!     state = replay(checkpoint, start of the stretch..k)
//!     compute iteration k from the state, and pass the adjoints back through it
//! }
//! ```
//!
//! The replays come to about `n √n` iterations. They are dead code if no rule reads the state, as in a
//! loop that only adds to a sum. A `loop` is first run once more, to count its iterations.

use super::{
    adjoint::Adjoint,
    jumps::break_if,
    lanewise::{against, or_number},
    sweep::{Adjoints, Sweep},
};
use crate::{
    Block, Builder, Elem, ForLoop, Inst, LoopParts, Notes, Opcode, Payload, Predicate,
    Signedness::{Signed, Unsigned},
    Type, Value, Values,
};

const OTHER_PATH: &str = "this loop ended at another iteration when its derivative computed it \
    again, since its condition depends on how a sum is rounded: give it a fixed number of iterations";

/// A loop, taken apart. Its body ends as [`jumps`](super::jumps) leaves it.
#[derive(Clone, Copy)]
struct Parts<'a> {
    owner: &'a Inst,
    initial: &'a [Value],
    carried: &'a [Value],
    /// The body, without its jumps.
    insts: &'a [Inst],
    /// What it carries into the next iteration.
    next: &'a [Value],
    ending: Ending<'a>,
}

/// How a loop knows that it is done.
#[derive(Clone, Copy)]
enum Ending<'a> {
    Counted(ForLoop<'a>),
    /// A `loop` ends once its body computes `is_done`, and then gives `last`.
    Tested {
        is_done: Value,
        last: &'a [Value],
    },
}

/// The values that are the same in each iteration of the backward loop. The first two are `i64`s.
struct Schedule {
    count: Value,
    /// How many iterations lie between checkpoints.
    stretch: Value,
    /// The state before the first iteration.
    initial: Vec<Value>,
}

impl Sweep<'_> {
    pub(super) fn reverse_loop(&mut self, owner: &Inst, adjoints: &[Option<Adjoint>]) {
        let Some(whole) = owner.as_loop() else { return };
        let Some((end, body)) = whole.body.insts.split_last() else { return };
        let (insts, ending) = match (owner.as_for(), body.split_last()) {
            (Some(counted), _) => (body, Ending::Counted(counted)),
            (None, Some((test, insts))) if end.op == Opcode::Continue => {
                let last = &test.regions[0].insts[0].operands;
                (insts, Ending::Tested { is_done: test.operands[0], last })
            }
            _ => return self.reverse_once(whole, body, &end.operands, adjoints),
        };
        let LoopParts { initial, carried, .. } = whole;
        let parts = Parts { owner, initial, carried, insts, next: &end.operands, ending };
        self.reverse_iterations(parts, adjoints);
    }

    /// A `loop` that runs once is only a block, of `insts` that give `results`.
    fn reverse_once(
        &mut self,
        whole: LoopParts<'_>,
        insts: &[Inst],
        results: &[Value],
        adjoints: &[Option<Adjoint>],
    ) {
        self.bind(whole.carried, &self.all_current(whole.initial));
        self.recompute(insts);
        self.add_all(results, adjoints);
        self.reverse(insts);
        let of_carried = self.take_all(whole.carried);
        self.add_all(whole.initial, &of_carried);
    }

    fn reverse_iterations(&mut self, parts: Parts<'_>, adjoints: &[Option<Adjoint>]) {
        // The results of a `for` are what it would carry into one more iteration.
        let is_for = matches!(parts.ending, Ending::Counted(_));
        let seeded = if is_for { parts.carried } else { &parts.owner.results };
        let seeds = seeded.iter().zip(adjoints).filter_map(|(&value, &seed)| Some((value, seed?)));
        let seeds: Adjoints = seeds.collect();
        let schedule = self.schedule(parts);

        // The backward loop carries the adjoints of the `reached` values. Which those are shows only
        // once its body is built, so that is done again until there are no more.
        let mut reached = self.reached_in_loop.remove(&parts.owner.result()).unwrap_or_default();
        add_new_keys(&mut reached, &seeds);
        let (initial, body) = loop {
            let initial = [&schedule.initial[..], &self.pairs(&reached, &seeds)].concat();
            let (body, found) = self.backward_body(parts, &schedule, &initial, &reached);
            if !add_new_keys(&mut reached, &found) {
                break (initial, body);
            }
        };
        self.reached_in_loop.insert(parts.owner.result(), reached.clone());

        let first = self.b.number_like(0, schedule.count);
        let results = self.emit_for(first, schedule.count, &initial, body);
        let sums = Adjoint::from_pairs(&results[parts.carried.len()..]);
        for (value, sum) in reached.into_iter().zip(sums) {
            match position(parts.carried, value) {
                Some(position) => self.add(parts.initial[position], sum),
                None if parts.owner.results.contains(&value) => {}
                None => self.add(value, sum),
            }
        }
    }

    /// The body of the backward loop, and the adjoints that an iteration ends with. It carries a
    /// checkpoint, and then the adjoints of the `reached` values.
    fn backward_body(
        &mut self,
        parts: Parts<'_>,
        schedule: &Schedule,
        initial: &[Value],
        reached: &[Value],
    ) -> (Block, Adjoints) {
        let args = self.fresh_like(&[&[schedule.count], initial].concat());
        let steps_back = args[0];
        let (checkpoint, pairs) = args[1..].split_at(parts.carried.len());
        let (insts, found, ()) = self.nested(|this| {
            let is_last = against(&mut this.b, Predicate::Eq, steps_back, 0);
            let checkpoint = this.restore(parts, schedule, steps_back, is_last, checkpoint);
            if let Ending::Tested { is_done, .. } = parts.ending {
                let agrees =
                    this.b.compare(Predicate::Eq, this.current(is_done), is_last, Unsigned);
                let attrs = Payload::Text(OTHER_PATH.into()).into();
                this.b.push(Inst { attrs, ..this.b.inst(Opcode::Assert, &[agrees]) });
            }

            for (&value, adjoint) in reached.iter().zip(Adjoint::from_pairs(pairs)) {
                this.add(parts.source_of(value), adjoint);
            }
            this.reverse(parts.insts);
            let pairs = this.pairs(reached, &this.adjoints.clone());
            this.b.end(Opcode::Continue, &[&checkpoint[..], &pairs].concat());
        });
        (Block { args: args.into(), insts }, found)
    }

    /// Computes the iteration that lies `steps_back` before the last. Gives the next checkpoint.
    fn restore(
        &mut self,
        parts: Parts<'_>,
        schedule: &Schedule,
        steps_back: Value,
        is_last: Value,
        checkpoint: &[Value],
    ) -> Values {
        let b = &mut self.b;
        let zero = b.number_like(0, steps_back);
        let one = b.number_like(1, steps_back);
        let following = b.sub(schedule.count, steps_back);
        let number = b.sub(following, one);
        let within_stretch = b.rem(number, schedule.stretch, Unsigned);
        let start_of_stretch = b.sub(number, within_stretch);
        let length_so_far = b.add(within_stretch, one);
        let ends_stretch = b.compare(Predicate::Eq, length_so_far, schedule.stretch, Unsigned);
        let is_stale = b.or(is_last, ends_stretch);

        let (replay, _, renewed) =
            self.nested(|this| this.replay(parts, &schedule.initial, zero, start_of_stretch));
        let renew = |b: &mut Builder<'_>| {
            replay.into_iter().for_each(|inst| b.push(inst));
            renewed
        };
        let checkpoint = self.b.if_else(is_stale, renew, |_| checkpoint.into());
        let state = self.replay(parts, &checkpoint, start_of_stretch, number);
        self.iteration(parts, number, &state);
        checkpoint
    }

    /// The state before iteration `to`, from the `state` before iteration `from`.
    fn replay(&mut self, parts: Parts<'_>, state: &[Value], from: Value, to: Value) -> Values {
        let args = self.fresh_like(&[&[from], state].concat());
        let (insts, ..) = self.nested(|this| {
            this.iteration(parts, args[0], &args[1..]);
            this.b.end(Opcode::Continue, &this.all_current(parts.next));
        });
        self.emit_for(from, to, state, Block { args: args.into(), insts })
    }

    /// Computes iteration `number` from its `state`.
    fn iteration(&mut self, parts: Parts<'_>, number: Value, state: &[Value]) {
        if let Ending::Counted(ForLoop { bounds, counter, .. }) = parts.ending {
            let [start, _, step] = bounds.to_array().map(|bound| self.current(bound));
            let number = self.b.convert(number, self.b.elem(counter), Unsigned);
            let distance = self.b.mul(number, step);
            let count = self.b.add(start, distance);
            self.bind(&[counter], &[count]);
        }
        self.bind(parts.carried, state);
        self.recompute(parts.insts);
    }

    fn emit_for(&mut self, from: Value, to: Value, initial: &[Value], body: Block) -> Values {
        let step = self.b.number_like(1, from);
        let inst = self.b.inst(Opcode::For, &[&[from, to, step], initial].concat());
        self.b.emit(Inst { regions: vec![body], ..inst }, self.b.types_of(initial))
    }

    fn schedule(&mut self, parts: Parts<'_>) -> Schedule {
        let initial = self.all_current(parts.initial);
        let count = match parts.ending {
            Ending::Counted(counted) => self.count_of_for(counted),
            Ending::Tested { is_done, .. } => self.count_of_loop(parts, is_done, &initial),
        };
        let b = &mut self.b;
        let as_float = b.convert(count, Elem::F32, Unsigned);
        let root = b.unary(Opcode::Sqrt, as_float);
        let whole_root = b.convert(root, Elem::I64, Unsigned);
        let one = b.number_like(1, count);
        Schedule { count, stretch: b.max(whole_root, one, Signed), initial }
    }

    fn count_of_for(&mut self, ForLoop { bounds, sign, .. }: ForLoop<'_>) -> Value {
        let [start, end, step] = bounds.to_array().map(|bound| self.current(bound));
        let b = &mut self.b;
        let is_entered = b.compare(Predicate::Lt, start, end, sign);
        // The difference may wrap, but is right if it is read as unsigned.
        let span = b.sub(end, start);
        let [span, step] = [span, step].map(|value| b.convert(value, Elem::I64, Unsigned));
        let one = b.number_like(1, span);
        let last_offset = b.sub(span, one);
        let last_number = b.div(last_offset, step, Unsigned);
        let count = b.add(last_number, one);
        or_number(b, is_entered, count, 0)
    }

    /// Runs a `loop` again, with a counter.
    fn count_of_loop(&mut self, parts: Parts<'_>, is_done: Value, initial: &[Value]) -> Value {
        let zero = self.b.number(0, Type::scalar(Elem::I64));
        let operands = [&[zero], initial].concat();
        let args = self.fresh_like(&operands);
        let (insts, ..) = self.nested(|this| {
            this.iteration(parts, args[0], &args[1..]);
            let is_done = this.current(is_done);
            let next = this.all_current(parts.next);
            let b = &mut this.b;
            let one = b.number_like(1, zero);
            let count = b.add(args[0], one);
            break_if(b, is_done, &[count]);
            b.end(Opcode::Continue, &[&[count], &next[..]].concat());
        });
        let inst = Inst {
            attrs: Notes { ends: true, ..Notes::default() }.into(),
            regions: vec![Block { args: args.into(), insts }],
            ..self.b.inst(Opcode::Loop, &operands)
        };
        self.b.emit(inst, [Type::scalar(Elem::I64)])[0]
    }
}

impl Parts<'_> {
    /// What an iteration passes on as `value`. A value from outside the loop stays itself.
    fn source_of(&self, value: Value) -> Value {
        match (position(self.carried, value), position(&self.owner.results, value), self.ending) {
            (Some(position), ..) => self.next[position],
            (_, Some(position), Ending::Tested { last, .. }) => last[position],
            _ => value,
        }
    }
}

fn position(values: &[Value], value: Value) -> Option<usize> {
    values.iter().position(|&other| other == value)
}

/// Appends the values that have `adjoints` and are not yet among `values`. Says whether there were any.
fn add_new_keys(values: &mut Vec<Value>, adjoints: &Adjoints) -> bool {
    let mut new = Vec::from_iter(adjoints.keys().copied().filter(|value| !values.contains(value)));
    new.sort_unstable();
    values.extend(&new);
    !new.is_empty()
}
