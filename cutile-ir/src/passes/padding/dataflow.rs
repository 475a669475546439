//! Finds the padding in every value of a function, and notes what must change because of it.
//!
//! It goes through the code in order. A value that a loop carries is first taken to be what it
//! starts as, and the walk is repeated until every `continue` agrees, which takes two or three.
//!
//! ```text
//!                       the lanes with data      the other lanes hold
//! x = load view[i]      below n - 64 * i         0
//! e = exp x             below n - 64 * i         1
//! s = reduce + e        a fixup: put 0 in the other lanes of e
//! ```

use super::{
    bits::Bits,
    destinations::Destinations,
    edge::{Edge, Lanes, MaskKind},
    fixups::{Fixup, Fixups},
    flows::Flows,
    folds::Input,
    gradients::is_question,
    limits::{Cutoff, Limits},
    masks::{Formula, Mask, Masks},
};
use crate::{
    Block, Function, Inst, Opcode, Rule, Type, Value, ViewAccess, ViewKind, analysis::Definitions,
    fold::Operation, numeric,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// Why padding is followed, which decides what counts as padding.
pub(super) enum Purpose<'a> {
    /// For the checks that are not `proven`. All padding counts.
    Checks { proven: Vec<u32>, destinations: Destinations<'a> },
    /// For folds. Only padding that the user did not ask for counts.
    Folds,
}

/// The state of the analysis. The files beside this one add the rules for kinds of op.
pub(super) struct Dataflow<'a> {
    pub(super) function: &'a Function,
    pub(super) definitions: &'a Definitions<'a>,
    pub(super) purpose: Purpose<'a>,
    pub(super) flows: Flows,
    pub(super) masks: Masks,
    /// The conditions of the checks that let padding through.
    pub(super) spared: FxHashSet<Value>,
    /// For the result of a step and one of its sides, the edges whose padding it left out.
    pub(super) left_out: FxHashMap<(Value, u32), Vec<Edge>>,
    limits: Limits<'a>,
    /// For each value, what is known so far.
    lanes: Vec<Option<Lanes>>,
    /// The number of each tensor that has been loaded from, by its `make_tensor_view`.
    tensors: FxHashMap<Value, usize>,
    /// What must change, each with the position of its instruction in source order.
    fixups: Vec<(usize, Fixup)>,
    /// How many instructions this walk has come to.
    visited: usize,
    /// Whether a `continue` has brought something new in this walk.
    is_unsettled: bool,
}

/// Runs the analysis to its fixed point, and returns the changes that its last walk asked for.
pub(super) fn analyze<'a>(function: &'a Function, purpose: Purpose<'a>) -> Fixups {
    let definitions = Definitions::of(function);
    let mut flows = Flows::of(function);
    if matches!(purpose, Purpose::Folds) {
        flows.find_accumulations(function, &definitions);
    }
    let mut dataflow = Dataflow {
        function,
        definitions: &definitions,
        purpose,
        masks: Masks::new(std::mem::take(&mut flows.order)),
        flows,
        spared: FxHashSet::default(),
        left_out: FxHashMap::default(),
        limits: Limits::of(function, &definitions),
        lanes: vec![None; function.types.len()],
        tensors: FxHashMap::default(),
        fixups: Vec::new(),
        visited: 0,
        is_unsettled: true,
    };
    while std::mem::take(&mut dataflow.is_unsettled) {
        dataflow.fixups.clear();
        dataflow.left_out.clear();
        dataflow.visited = 0;
        dataflow.block(&function.body, &[]);
    }
    dataflow.finish()
}

impl<'a> Dataflow<'a> {
    pub(super) fn shape(&self, value: Value) -> &'a [u32] {
        self.function.shape(value)
    }

    /// What is known of `value`. By default it has no padding, and any two lanes may differ.
    pub(super) fn lanes(&self, value: Value) -> Lanes {
        let unknown = || Lanes::varying(Bits::of_tile(self.shape(value)));
        self.lanes[value.index()].clone().unwrap_or_else(unknown)
    }

    pub(super) fn set(&mut self, value: Value, lanes: Lanes) {
        self.lanes[value.index()] = Some(lanes);
    }

    /// Notes a change to the instruction that is being visited.
    pub(super) fn request(&mut self, fixup: Fixup) {
        self.fixups.push((self.visited - 1, fixup));
    }

    pub(super) fn is_for_folds(&self) -> bool {
        matches!(self.purpose, Purpose::Folds)
    }

    /// `carried` are the values that the innermost loop carries.
    fn block(&mut self, block: &'a Block, carried: &[Value]) {
        let equalities = self.limits.equalities.len();
        for inst in &block.insts {
            self.visited += 1;
            let parts = inst.as_loop();
            if let Some(parts) = parts {
                self.carry(parts.initial, parts.carried);
            } else if inst.op == Opcode::Continue {
                self.is_unsettled |= self.carry(&inst.operands, carried);
            } else {
                self.inst(inst);
            }
            for region in &inst.regions {
                self.block(region, parts.map_or(carried, |parts| parts.carried));
            }
            if !inst.regions.is_empty() {
                inst.results.iter().for_each(|&result| self.join(result));
            }
        }
        // What the checks in a block show holds only within it.
        self.limits.equalities.truncate(equalities);
    }

    /// Joins each of `sources` into a carried value. Returns whether that changed what is known.
    fn carry(&mut self, sources: &[Value], targets: &[Value]) -> bool {
        let mut has_changed = false;
        for (&source, &target) in sources.iter().zip(targets) {
            let Some((phi, _)) = self.flows.phi(target) else { continue };
            let source = self.lanes(source);
            let so_far = self.lanes[target.index()].take();
            let both: Vec<&Lanes> = so_far.iter().chain([&source]).collect();
            let joined = self.masks.of(self.function.shape(target)).join(phi, &both);
            has_changed |= so_far.as_ref() != Some(&joined);
            self.set(target, joined);
        }
        has_changed
    }

    /// Sets what is known of the result of a branch or a loop, from all that is passed to it.
    fn join(&mut self, result: Value) {
        let Some((phi, sources)) = self.flows.phi(result) else { return };
        let sources: Vec<Lanes> = sources.iter().map(|&source| self.lanes(source)).collect();
        let shape = self.shape(result);
        let joined = self.masks.of(shape).join(phi, &Vec::from_iter(&sources));
        self.set(result, joined);
    }

    /// Any instruction but a loop or a `continue`.
    fn inst(&mut self, inst: &'a Inst) {
        use Opcode::*;
        match inst.op {
            Assert => {
                self.limits.learn(inst.operands[0]);
                self.check(inst);
            }
            Reduce | Scan => self.fold(inst),
            StoreView | AtomicView | StorePtr | AtomicRmw | AtomicCas => {
                if self.is_for_folds() {
                    self.update(inst)
                } else {
                    self.store(inst)
                }
                if matches!(inst.op, AtomicRmw | AtomicCas) {
                    let mut found = self.accessed(inst).without_fills();
                    found.varies = Bits::of_tile(self.shape(inst.result()));
                    self.set(inst.result(), found);
                }
            }
            _ if inst.results.is_empty() => {}
            _ => self.lanes[inst.result().index()] = self.result(inst),
        }
    }

    /// What is known of the first result, if anything is.
    fn result(&mut self, inst: &'a Inst) -> Option<Lanes> {
        use Opcode::*;
        let shape = self.shape(inst.result());
        if inst.op == Constant {
            return Some(Lanes { constant: Some(inst.splat()?), ..Lanes::default() });
        }
        if shape.is_empty() {
            return None;
        }
        if let Some(axis) = inst.attrs.notes.finds_padding {
            return Some(self.find_padding(inst, axis));
        }
        if let Some(axis) = inst.attrs.notes.places_padding {
            return Some(self.place_padding(inst, axis));
        }
        Some(match inst.op {
            LoadView => self.accessed_tile(inst, inst.view_access()?),
            LoadPtr => self.gather(inst),
            AndI if is_question(inst) => self.answer(inst),
            Select if inst.attrs.notes.pads_as_condition => self.padded_as_condition(inst),
            Select if inst.attrs.notes.spares_padding => self.stand_in(inst),
            Select => {
                let then = self.lanes(inst.operands[1]);
                let otherwise = self.lanes(inst.operands[2]);
                self.select(inst.operands[0], &then, &otherwise)
            }
            MmaF | MmaI | MmaScaled => self.product(inst, inst.as_mma()?),
            Reshape | Broadcast | Permute | Cat | Extract | Insert | Pack | Unpack => {
                self.rearrange(inst)?
            }
            Assume | CmpF | CmpI | PowI | Offset => self.lanewise(inst),
            op if op.info().rule != Rule::Special => self.lanewise(inst),
            _ => return None,
        })
    }

    /// The result of an op that works lane by lane. A comparison may be a mask that the user wrote.
    fn lanewise(&mut self, inst: &'a Inst) -> Lanes {
        let shape = self.shape(inst.result());
        if let Some(Cutoff { bits, limit, beyond }) = self.limits.cutoff(inst) {
            let inside = self.masks.add(Formula::Below(limit), bits, shape);
            let edge = Edge { bits, inside, fill: Some(beyond.into()), ..Edge::NONE };
            return Lanes { edges: vec![edge], ..Lanes::varying(bits) };
        }
        let op = Operation::of(self.function, inst);
        let operands: Vec<Lanes> = inst.operands.iter().map(|&value| self.lanes(value)).collect();
        match &operands[..] {
            [left, right, addend] if inst.op == Opcode::Fma => {
                let multiply = Operation { op: Opcode::MulF, ..op };
                let product = self.masks.of(shape).meet(&[left, right], Some(multiply));
                self.add_to(inst, &product, addend)
            }
            [left, right] => {
                self.step(inst, op, [Input::operand(0, left), Input::operand(1, right)])
            }
            _ => self.masks.of(shape).meet(&Vec::from_iter(&operands), Some(op)),
        }
    }

    pub(super) fn select(&mut self, condition: Value, then: &Lanes, otherwise: &Lanes) -> Lanes {
        let condition_lanes = self.lanes(condition);
        let mut masks = self.masks.of(self.function.shape(condition));
        let chosen = masks.holds(condition);
        masks.select(chosen, [&condition_lanes, then, otherwise])
    }

    /// The edges of the tile that an access through a view names.
    pub(super) fn accessed_tile(&mut self, inst: &Inst, access: ViewAccess<'_>) -> Lanes {
        let Type::View(view) = self.function.ty(access.view) else { return Lanes::default() };
        let shape = &view.tile[..];
        let tensors = self.tensor_bit(access.view);
        // Padding that a load was asked for is the user's own, as far as folds go.
        let is_asked_for = inst.op == Opcode::LoadView && !inst.attrs.notes.unasked_padding;
        let counts = !(is_asked_for && self.is_for_folds());
        let fill = view.padding.and_then(|padding| match view.tensor.elem {
            elem if elem.is_int() => Some(0),
            elem => numeric::exact_float_bits(elem, padding.value()),
        });

        let mut lanes = Lanes::varying(Bits::of_tile(shape));
        for (axis, &index) in access.index.iter().enumerate().filter(|&(at, _)| shape[at] > 1) {
            let bits = Bits::of_axis(shape, axis);
            // How many elements lie between the starts of neighbouring tiles.
            let pitch = match &view.kind {
                ViewKind::Partition => shape[axis],
                ViewKind::Strided(steps) => steps[axis],
                ViewKind::GatherScatter(picked) if *picked as usize != axis => 1,
                // The picked slices are padding where their positions are.
                ViewKind::GatherScatter(_) => {
                    lanes.edges.extend(self.lanes(index).without_fills().broadcast(!bits).edges);
                    continue;
                }
            };
            let is_in_bounds = (inst.attrs.in_bounds >> axis) & 1 == 1;
            let limit = self.limits.of_access(access.view, axis, index, pitch, shape[axis]);
            let inside = match limit {
                Some(limit) if !is_in_bounds => self.masks.add(Formula::Below(limit), bits, shape),
                _ => Mask::ALWAYS,
            };
            let clean = if counts { inside } else { Mask::ALWAYS };
            lanes.edges.push(Edge {
                bits,
                data: inside,
                clean,
                inside,
                fill,
                tensors,
                ..Edge::NONE
            });
        }
        lanes
    }

    /// The bit in [`Edge::tensors`] of the tensor behind `view`. Past 64 tensors, some share a bit.
    fn tensor_bit(&mut self, view: Value) -> u64 {
        let tensor = self.definitions.tensor_of(view).map_or(view, Inst::result);
        let next_number = self.tensors.len();
        let number = *self.tensors.entry(tensor).or_insert(next_number);
        1 << (number % u64::BITS as usize)
    }

    /// A load through pointers. What a padded position names is padding too.
    fn gather(&mut self, inst: &Inst) -> Lanes {
        let varies = Bits::of_tile(self.shape(inst.result()));
        let found = Lanes { varies, ..self.lanes(inst.operands[0]).without_fills() };
        let Some(mask) = inst.mask else { return found };
        let otherwise = inst.padding.map_or(Lanes::varying(varies), |value| self.lanes(value));
        self.select(mask, &found, &otherwise)
    }

    /// The padding among the lanes that take part in an access through pointers.
    pub(super) fn accessed(&mut self, inst: &Inst) -> Lanes {
        let is_atomic = inst.attrs.order.is_some();
        // A plain store writes padded values as one through a view does.
        let deciding = if is_atomic { &inst.operands[..] } else { &inst.operands[..1] };
        let operands: Vec<Lanes> = deciding.iter().map(|&value| self.lanes(value)).collect();
        let shape = self.shape(inst.operands[0]);
        let all = self.masks.of(shape).meet(&Vec::from_iter(&operands), None);
        match inst.mask {
            Some(mask) => self.select(mask, &all, &Lanes::default()),
            None => all,
        }
    }

    /// The inputs of a [`Formula::Join`]: one mask for each value that is passed to `target`.
    fn passed_masks(
        &mut self,
        target: Value,
        edge: Bits,
        kind: MaskKind,
        span: Bits,
    ) -> VecDeque<Mask> {
        let sources = self.flows.phi(target).map_or(&[][..], |(_, sources)| sources);
        let mut inputs = VecDeque::new();
        for &source in sources {
            let lanes = self.lanes(source);
            let mut masks = self.masks.of(self.function.shape(target));
            let mask = masks.edge_in(&lanes, edge).unwrap_or(Edge::NONE).mask(kind);
            inputs.push_back(mask.among(span));
        }
        inputs
    }

    /// Adds to the fixups the masks that they need, and what is passed to each join among those.
    fn finish(mut self) -> Fixups {
        let mut pending: Vec<_> =
            self.fixups.iter().filter_map(|(_, fixup)| fixup.mask()).collect();
        let mut needed = FxHashSet::default();
        let mut passed = FxHashMap::default();
        while let Some(Mask { node, .. }) = pending.pop() {
            if !needed.insert(node) {
                continue;
            }
            match self.masks.node(node).formula {
                Formula::Choose(inputs) => pending.extend(inputs),
                Formula::Reduce { mask, .. } | Formula::Permute { mask, .. } => {
                    pending.push(Mask { node: mask, span: Bits::NONE });
                }
                Formula::Join { target, edge, kind, span } => {
                    let inputs = self.passed_masks(target, edge, kind, span);
                    pending.extend(&inputs);
                    passed.insert(node, inputs);
                }
                _ => {}
            }
        }
        Fixups::new(self.masks, self.fixups, needed, passed)
    }
}
