//! Flattens a function's regions into steps and gives its values slots.

use super::{
    Combiner, Counter, Op, Plan, Reg, Step,
    liveness::{Liveness, is_alias},
};
use crate::{PrepareError, lanewise, print::Format, shape};
use cutile_ir::{
    Attrs, Block, Effect, Elem, Function, Inst, Lane, Opcode, Payload, Shape, Type, Value,
};
use rustc_hash::FxHashMap;
use std::mem::{replace, take};

/// Plans `function`. Tokens cost nothing unless `tokens` asks for them to be tracked.
pub(crate) fn lower(function: &Function, tokens: bool) -> Result<Plan, PrepareError> {
    let mut lowering = Lowering {
        function,
        tokens,
        live: Liveness::of(function),
        point: 0,
        slot_of: vec![usize::MAX; function.types.len()],
        fixed: vec![false; function.types.len()],
        sizes: Vec::new(),
        free: FxHashMap::default(),
        expiring: FxHashMap::default(),
        expired: 0,
        prologue: Vec::new(),
        steps: Vec::new(),
        loops: Vec::new(),
        unconditional: true,
        combining: false,
        prints: false,
        cost: 0,
    };
    function.body.args.iter().for_each(|&param| lowering.define_fixed(param));
    lowering.block(&function.body, &mut Exit::default())?;
    Ok(Plan {
        params: function.body.args.iter().map(|&param| lowering.reg(param)).collect(),
        prologue: lowering.prologue,
        body: lowering.steps,
        slots: lowering.sizes.len(),
        prints: lowering.prints,
        cost: lowering.cost,
    })
}

/// Where a terminator puts its operands, and the jumps that wait to learn their target.
#[derive(Default)]
struct Exit<'a> {
    values: &'a [Value],
    jumps: Vec<usize>,
}

struct Loop<'a> {
    on_continue: Exit<'a>,
    on_break: Exit<'a>,
}

struct Lowering<'a> {
    function: &'a Function,
    tokens: bool,
    live: Liveness,
    point: usize,
    slot_of: Vec<usize>,
    /// The roots that are set before the first block and keep their slots for good.
    fixed: Vec<bool>,
    /// The bytes of each slot's values. Slots are reused for values of the same size.
    sizes: Vec<usize>,
    free: FxHashMap<usize, Vec<usize>>,
    /// The slots that come free after each point.
    expiring: FxHashMap<usize, Vec<usize>>,
    /// The last point whose slots have come free.
    expired: usize,
    prologue: Vec<Step>,
    steps: Vec<Step>,
    loops: Vec<Loop<'a>>,
    /// Whether every block gets this far: no branch or assertion has been passed.
    unconditional: bool,
    combining: bool,
    prints: bool,
    cost: u64,
}

impl<'a> Lowering<'a> {
    fn root(&self, value: Value) -> usize {
        self.live.root[value.index()]
    }

    fn slot(&self, value: Value) -> usize {
        self.slot_of[self.root(value)]
    }

    fn is_token(&self, value: Value) -> bool {
        *self.function.ty(value) == Type::Token
    }

    fn reg(&self, value: Value) -> Reg {
        let (lane, shape) = match self.function.ty(value) {
            Type::Tile(tile) => (tile.lane, tile.shape.clone()),
            Type::Tensor(tensor) => (Lane::Ptr(tensor.elem), Shape::new()),
            Type::View(view) => (Lane::Ptr(view.tensor.elem), Shape::new()),
            Type::Token => (Lane::Num(Elem::I64), Shape::new()),
        };
        let (elem, pointee) = match lane {
            Lane::Num(elem) => (elem, None),
            Lane::Ptr(elem) => (Elem::I64, Some(elem)),
        };
        let lanes = shape.iter().map(|&extent| extent as usize).product();
        Reg { slot: self.slot(value), elem, pointee, lanes, shape }
    }

    /// A slot that suits `value` and is not used again until after the point `until`.
    fn allocate(&mut self, value: Value, until: usize) -> usize {
        let reg = self.reg(value);
        let size = (reg.lanes * reg.width()).max(8);
        let slot = self.free.get_mut(&size).and_then(Vec::pop).unwrap_or_else(|| {
            self.sizes.push(size);
            self.sizes.len() - 1
        });
        self.expiring.entry(until).or_default().push(slot);
        slot
    }

    fn define(&mut self, value: Value) {
        self.slot_of[value.index()] = self.allocate(value, self.live.last[value.index()]);
    }

    fn define_fixed(&mut self, value: Value) {
        self.slot_of[value.index()] = self.sizes.len();
        self.fixed[value.index()] = true;
        self.sizes.push(8);
    }

    fn expire(&mut self) {
        while self.expired < self.point {
            self.expired += 1;
            for slot in self.expiring.remove(&self.expired).unwrap_or_default() {
                self.free.entry(self.sizes[slot]).or_default().push(slot);
            }
        }
    }

    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Points the steps at `jumps` to the next step to be pushed, or to `target`.
    fn land(&mut self, jumps: &[usize], target: Option<usize>) {
        let here = target.unwrap_or(self.steps.len());
        for &jump in jumps {
            if let Step::Jump(target) | Step::JumpUnless { target, .. } | Step::Enter(_, target) =
                &mut self.steps[jump]
            {
                *target = here;
            }
        }
    }

    /// Assigns all of `sources` to `targets` at once.
    fn assign(&mut self, sources: &[Value], targets: &[Value]) {
        let moves: Vec<_> = (sources.iter().zip(targets))
            .filter(|&(&source, _)| self.tokens || !self.is_token(source))
            .map(|(&source, &target)| (source, self.slot(source), self.slot(target)))
            .filter(|(_, from, to)| from != to)
            .collect();
        let mut reads = FxHashMap::<usize, usize>::default();
        moves.iter().for_each(|&(_, from, _)| *reads.entry(from).or_default() += 1);

        let mut delayed = Vec::new();
        for &(source, from, to) in &moves {
            let root = self.root(source);
            let spent =
                self.live.last[root] == self.point && !self.fixed[root] && reads[&from] == 1;
            // A target that is also a source keeps its old value until every source has been read.
            let first =
                if reads.contains_key(&to) { self.allocate(source, self.point) } else { to };
            self.push(if spent { Step::Swap(from, first) } else { Step::Copy { from, to: first } });
            delayed.extend((first != to).then_some(Step::Swap(first, to)));
        }
        self.steps.extend(delayed);
    }

    fn leave(&mut self, inst: &Inst, exit: &mut Exit<'a>) {
        self.assign(&inst.operands, exit.values);
        exit.jumps.push(self.push(Step::Jump(0)));
    }

    fn block(&mut self, block: &'a Block, on_yield: &mut Exit<'a>) -> Result<(), PrepareError> {
        for inst in &block.insts {
            self.point += 1;
            if !inst.regions.is_empty() {
                self.unconditional = false;
                let args = inst.regions.iter().flat_map(|region| &region.args);
                args.chain(&inst.results).for_each(|&value| self.define(value));
            }
            match inst.op {
                Opcode::If => self.branch(inst)?,
                Opcode::For | Opcode::Loop => self.repeat(inst)?,
                Opcode::Reduce | Opcode::Scan => self.fold(inst)?,
                Opcode::Return => _ = self.push(Step::Return),
                Opcode::Yield => self.leave(inst, on_yield),
                Opcode::Break | Opcode::Continue => {
                    let mut innermost = self.loops.pop().ok_or_else(|| self.unsupported(inst))?;
                    let Loop { on_continue, on_break } = &mut innermost;
                    self.leave(inst, if inst.op == Opcode::Break { on_break } else { on_continue });
                    self.loops.push(innermost);
                }
                _ => self.simple(inst)?,
            }
            self.point += 1;
            self.expire();
        }
        Ok(())
    }

    fn branch(&mut self, inst: &'a Inst) -> Result<(), PrepareError> {
        let condition = self.slot(inst.operands[0]);
        let test = self.push(Step::JumpUnless { condition, target: 0, loc: inst.loc });
        let mut exit = Exit { values: &inst.results, jumps: Vec::new() };
        self.block(&inst.regions[0], &mut exit)?;
        self.land(&[test], None);
        inst.regions[1..].iter().try_for_each(|region| self.block(region, &mut exit))?;
        self.land(&exit.jumps, None);
        Ok(())
    }

    fn repeat(&mut self, inst: &'a Inst) -> Result<(), PrepareError> {
        let body = &inst.regions[0];
        let counter = (inst.op == Opcode::For).then(|| Counter {
            slot: self.slot(body.args[0]),
            start: self.slot(inst.operands[0]),
            end: self.slot(inst.operands[1]),
            step: self.slot(inst.operands[2]),
            elem: self.reg(body.args[0]).elem,
            signed: !inst.attrs.unsigned_bounds,
            loc: inst.loc,
        });
        let carried = &body.args[usize::from(counter.is_some())..];
        self.assign(&inst.operands[inst.operands.len() - carried.len()..], carried);
        let enter = counter.clone().map(|counter| self.push(Step::Enter(Box::new(counter), 0)));

        let top = self.steps.len();
        self.loops.push(Loop {
            on_continue: Exit { values: carried, jumps: Vec::new() },
            on_break: Exit { values: &inst.results, jumps: Vec::new() },
        });
        self.block(body, &mut Exit::default())?;
        let Loop { on_continue, on_break } = self.loops.pop().expect("pushed above");

        self.land(&on_continue.jumps, counter.is_none().then_some(top));
        if let Some(counter) = counter {
            self.push(Step::Next(Box::new(counter), top));
            self.land(enter.as_slice(), None);
            for (&arg, &result) in carried.iter().zip(&inst.results) {
                self.push(Step::Swap(self.slot(arg), self.slot(result)));
            }
        }
        self.land(&on_break.jumps, None);
        Ok(())
    }

    fn fold(&mut self, inst: &'a Inst) -> Result<(), PrepareError> {
        let body = &inst.regions[0];
        let op = self.op(inst);
        let wide = body.insts.iter().all(|inner| {
            let simple = matches!(inner.op, Opcode::Constant | Opcode::Bitcast | Opcode::Yield);
            (simple || lanewise::is_lanewise(inner.op))
                && inner.results.iter().all(|&result| self.reg(result).lanes == 1)
        });
        let outer_steps = take(&mut self.steps);
        let was_combining = replace(&mut self.combining, true);

        // Within a wide body, a scalar from outside stands for a tile of copies.
        let mut outer_slots = FxHashMap::default();
        let end = self.point + 2 * body.insts.len();
        for value in body.insts.iter().filter(|_| wide).flat_map(Inst::uses) {
            let (root, from) = (self.root(value), self.slot(value));
            let outside = from != usize::MAX && !body.args.contains(&Value(root as u32));
            if outside && !outer_slots.contains_key(&root) {
                outer_slots.insert(root, from);
                self.slot_of[root] = self.allocate(value, end);
                self.push(Step::Spread { from, to: self.slot_of[root] });
            }
        }

        // With no values to assign, the yield leaves its operands where they are.
        let mut exit = Exit::default();
        self.block(body, &mut exit)?;
        self.land(&exit.jumps, None);
        let yielded = body.insts.last().map_or(&[][..], |last| &last.operands);
        let combiner = Combiner {
            args: body
                .args
                .chunks(2)
                .map(|pair| [self.slot(pair[0]), self.slot(pair[1])])
                .collect(),
            yields: yielded.iter().map(|&value| self.slot(value)).collect(),
            steps: replace(&mut self.steps, outer_steps),
            wide,
        };
        outer_slots.into_iter().for_each(|(root, slot)| self.slot_of[root] = slot);
        self.combining = was_combining;
        self.push(Step::Fold(op, Box::new(combiner)));
        Ok(())
    }

    /// Whether `inst` gives every block the same scalar or view, and may run before its turn.
    fn is_invariant(&self, inst: &Inst) -> bool {
        let pure = matches!(inst.op.info().effect, Effect::Pure | Effect::Partial);
        (self.unconditional && pure || inst.op == Opcode::Constant && !self.combining)
            && inst.op != Opcode::BlockId
            && inst.uses().all(|value| self.fixed[self.root(value)])
            && inst.results.iter().all(|&result| self.reg(result).lanes == 1)
    }

    fn simple(&mut self, inst: &Inst) -> Result<(), PrepareError> {
        use Opcode::*;
        let invariant = self.is_invariant(inst);
        for &result in inst.results.iter().filter(|_| !is_alias(inst.op)) {
            if invariant { self.define_fixed(result) } else { self.define(result) }
        }
        self.unconditional &= inst.op != Assert;

        let mut op = self.op(inst);
        let step = match inst.op {
            Alloca | GetGlobal => return Err(self.unsupported(inst)),
            Assume => Step::Other(op),
            code if is_alias(code) => return Ok(()),
            MakeToken | JoinTokens | AliasFence | LaunchDependents | WaitForDependencies
                if !self.tokens =>
            {
                return Ok(());
            }
            code if lanewise::is_lanewise(code) => {
                let fast = lanewise::Fast::select(&mut op);
                Step::Lanewise(op, fast)
            }
            Broadcast | Permute | Extract | Insert => {
                let axes = shape::axes(&op);
                Step::Rearrange(op, axes)
            }
            LoadPtr | StorePtr | AtomicCas | AtomicRmw | LoadView | StoreView | AtomicView => {
                Step::Memory(op)
            }
            Print => {
                self.prints = true;
                Step::Print(op, self.format(inst)?)
            }
            _ => Step::Other(op),
        };
        if invariant { &mut self.prologue } else { &mut self.steps }.push(step);
        Ok(())
    }

    fn format(&self, inst: &Inst) -> Result<Format, PrepareError> {
        let Payload::Text(text) = &inst.attrs.payload else { return Err(self.unsupported(inst)) };
        Format::parse(text, inst.operands.len()).map_err(|reason| PrepareError::Format {
            format: text.to_string(),
            reason,
            frames: self.function.locations.frames(inst.loc),
        })
    }

    fn op(&mut self, inst: &Inst) -> Box<Op> {
        let token_out = inst.results.last().copied().filter(|&last| self.is_token(last));
        let results = &inst.results[..inst.results.len() - usize::from(token_out.is_some())];
        let op = Op {
            code: inst.op,
            attrs: Attrs { rounding: inst.rounding(), ..inst.attrs.clone() },
            ins: inst.operands.iter().map(|&value| self.reg(value)).collect(),
            outs: results.iter().map(|&value| self.reg(value)).collect(),
            mask: inst.mask.map(|value| self.slot(value)),
            padding: inst.padding.map(|value| self.slot(value)),
            token_in: inst.token.filter(|_| self.tokens).map(|value| self.slot(value)),
            token_out: token_out.filter(|_| self.tokens).map(|value| self.slot(value)),
            view: inst.operands.iter().find_map(|&value| match self.function.ty(value) {
                Type::View(view) => Some(view.clone()),
                _ => None,
            }),
            tensor: results.iter().find_map(|&value| match self.function.ty(value) {
                Type::Tensor(tensor) => Some(tensor.clone()),
                _ => None,
            }),
            loc: inst.loc,
        };
        let lanes = op.ins.iter().chain(&op.outs).map(|reg| reg.lanes).max().unwrap_or(0) as u64;
        self.cost += (10 + lanes / 4) * if self.loops.is_empty() { 1 } else { 64 };
        Box::new(op)
    }

    fn unsupported(&self, inst: &Inst) -> PrepareError {
        let frames = self.function.locations.frames(inst.loc);
        PrepareError::Unsupported { op: inst.op.info().name, frames }
    }
}
