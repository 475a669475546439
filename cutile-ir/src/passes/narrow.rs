//! Computes in 32 bits whatever 64-bit integer is known to fit them.
//!
//! Indices are `usize`, as in the rest of Rust, but a GPU's registers are 32 bits wide, its 64-bit
//! division is very slow, and TMA takes 32-bit indices. Each value that fits gets a 32-bit *twin*,
//! and ops use twins where all of their operands have one. The wide values then fall out as dead code.
//!
//! ```text
//! sum = addi x, y : i64           sum32 = addi x32, y32 : i32
//!                           =>    sum = exti sum32                  dead, unless something wide reads it
//! offset pointer, sum             offset pointer, sum32
//! ```

use crate::{
    Assumption, Bounds, Builder, Effect, Elem, ForLoop, Function, Inst, Opcode, Payload,
    Signedness::Signed, Type, Value, Values, analysis::Ranges, numeric,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Narrows a function. On the way it makes a constant of each integer whose range is one number.
pub(super) fn to_32_bits(function: &mut Function) {
    let mut narrower = Narrower {
        ranges: Ranges::of(function),
        twins: FxHashMap::default(),
        narrow_views: FxHashSet::default(),
    };
    function.rewrite_top_down(|b, inst| narrower.inst(b, inst));
}

struct Narrower {
    ranges: Ranges,
    /// The 32-bit value that equals each wide one that fits.
    twins: FxHashMap<Value, Value>,
    /// The tensors and views whose extents and strides are 32 bits wide.
    narrow_views: FxHashSet<Value>,
}

/// Whether `value` is a tile of `elem`.
fn holds(b: &Builder<'_>, value: Value, elem: Elem) -> bool {
    b.lane(value) == elem.into()
}

fn is_wide(b: &Builder<'_>, value: Value) -> bool {
    holds(b, value, Elem::I64)
}

impl Narrower {
    fn inst(&mut self, b: &mut Builder<'_>, mut inst: Inst) {
        self.fold(b, &mut inst);
        if let Some(twin) = self.truncated_twin(b, &inst) {
            return b.define(inst.result(), twin);
        }
        self.use_twins(b, &mut inst);

        // Only a `for` has a prologue, and it has one region.
        let mut prologue = b.collect(|b| self.narrow_counter(b, &mut inst));
        for region in &mut inst.regions {
            b.rewrite_list(&mut region.insts, |b, inner| self.inst(b, inner));
            region.insts.splice(..0, prologue.drain(..));
        }
        self.make_twins(b, inst);
    }

    fn never_negative(&self, values: &[Value]) -> bool {
        values.iter().all(|&value| self.ranges.get(value).is_some_and(|range| range.min >= 0))
    }

    /// The twin of a wide value, if it has one. Any other value stands for itself.
    fn twin(&self, b: &Builder<'_>, value: Value) -> Option<Value> {
        if is_wide(b, value) { self.twins.get(&value).copied() } else { Some(value) }
    }

    /// The [`twin`](Self::twin) of each of `values`, if all have one.
    fn twins_of(&self, b: &Builder<'_>, values: &[Value]) -> Option<Values> {
        values.iter().map(|&value| self.twin(b, value)).collect()
    }

    /// The low 32 bits of `value`, for a caller that knows it to fit them.
    fn truncate(&self, b: &mut Builder<'_>, value: Value) -> Value {
        self.twin(b, value).unwrap_or_else(|| b.convert(value, Elem::I32, Signed))
    }

    /// Defines `wide` from its twin.
    fn widen(&mut self, b: &mut Builder<'_>, twin: Value, wide: Value) {
        self.twins.insert(wide, twin);
        let extended = b.convert(twin, Elem::I64, Signed);
        b.define(wide, extended);
    }

    /// Makes a constant of an op that has only one possible result.
    fn fold(&self, b: &Builder<'_>, inst: &mut Inst) {
        if let &[result] = &inst.results[..]
            && matches!(inst.op.info().effect, Effect::Pure | Effect::Partial)
            && let Some(known) = self.ranges.get(result).and_then(|range| range.as_point())
        {
            inst.op = Opcode::Constant;
            inst.operands.clear();
            let bits = numeric::truncate(b.elem(result), known as u64);
            inst.attrs = Payload::Constant([bits].into()).into();
        }
    }

    /// The twin that `inst` computes over again, if it cuts a value that has one down to 32 bits.
    fn truncated_twin(&self, b: &Builder<'_>, inst: &Inst) -> Option<Value> {
        let gives_32_bits = inst.op == Opcode::TruncI && holds(b, inst.result(), Elem::I32);
        if gives_32_bits { self.twin(b, inst.unary()?) } else { None }
    }

    /// Gives twins to an op whose own result is no wide integer.
    fn use_twins(&mut self, b: &mut Builder<'_>, inst: &mut Inst) {
        let takes_twins = match inst.op {
            // Sign extension keeps unsigned order too.
            Opcode::CmpI | Opcode::Offset | Opcode::TruncI | Opcode::MakeTensor => true,
            Opcode::IToF => inst.attrs.signed || self.never_negative(&inst.operands),
            _ => false,
        };
        if takes_twins && let Some(twins) = self.twins_of(b, &inst.operands) {
            inst.operands = twins;
            if inst.op == Opcode::MakeTensor {
                self.narrow_views.insert(inst.result());
            }
        } else if inst.viewed_tensor().is_some_and(|tensor| self.narrow_views.contains(&tensor)) {
            self.narrow_views.insert(inst.result());
        } else if inst.view_access().is_some_and(|it| self.narrow_views.contains(&it.view)) {
            for index in inst.view_index_mut() {
                *index = self.narrow_index(b, *index);
            }
        }
    }

    /// An index is below its count, so it fits wherever the extents do. The scalar indices of an
    /// access must have one type, while a gather's tile of positions may keep its own.
    fn narrow_index(&self, b: &mut Builder<'_>, index: Value) -> Value {
        let is_scalar = b.shape(index).is_empty();
        if is_scalar { self.truncate(b, index) } else { self.twin(b, index).unwrap_or(index) }
    }

    /// Makes a `for` count in 32 bits if it can, and builds what gives its body the wide counter.
    fn narrow_counter(&mut self, b: &mut Builder<'_>, inst: &mut Inst) {
        let Some(counted) = inst.as_for() else { return };
        let Some(bounds) = self.narrow_bounds(b, counted) else { return };
        let counter = counted.counter;
        let twin = b.function_mut().new_value(Type::scalar(Elem::I32));
        inst.set_counting(bounds, Signed, twin);
        self.widen(b, twin, counter);
    }

    /// The twins of a wide loop's bounds, if a signed 32-bit counter cannot wrap between them.
    fn narrow_bounds(&self, b: &Builder<'_>, counted: ForLoop<'_>) -> Option<Bounds> {
        let Bounds { start, end, step } = counted.bounds;
        let past_end = self.ranges.get(end)?.max.saturating_add(self.ranges.get(step)?.max);
        let signed_will_do = counted.sign == Signed || self.never_negative(&[start, end, step]);
        if !is_wide(b, counted.counter) || !signed_will_do || past_end > i32::MAX.into() {
            return None;
        }
        let twin = |bound| self.twin(b, bound);
        Some(Bounds { start: twin(start)?, end: twin(end)?, step: twin(step)? })
    }

    /// Appends `inst`, or its 32-bit form, and gives a twin to each of its results that fits.
    fn make_twins(&mut self, b: &mut Builder<'_>, inst: Inst) {
        let fits = |&result: &Value| {
            is_wide(b, result) && self.ranges.get(result).is_some_and(|range| range.fits_i32())
        };
        let fitting: Values = inst.results.iter().copied().filter(fits).collect();
        if let Some(&result) = fitting.first()
            && let Some(twin) = self.compute_narrow(b, &inst, result)
        {
            return self.widen(b, twin, result);
        }
        // The op must stay wide, so its results are cut down afterwards.
        b.push(inst);
        for result in fitting {
            let twin = self.truncate(b, result);
            self.twins.insert(result, twin);
        }
    }

    /// The twin of `result`, where its op can be done in 32 bits.
    fn compute_narrow(&self, b: &mut Builder<'_>, inst: &Inst, result: Value) -> Option<Value> {
        let mut attrs = inst.attrs.clone();
        let operands = match (inst.op, &mut attrs.payload) {
            (Opcode::Constant, Payload::Constant(lanes)) => {
                lanes.iter_mut().for_each(|lane| *lane = numeric::truncate(Elem::I32, *lane));
                Values::new()
            }
            (Opcode::ExtI, _) if holds(b, inst.unary()?, Elem::I32) => return inst.unary(),
            (Opcode::Assume, Payload::Assumption(promise)) => {
                // The bounds that were promised may not fit 32 bits, though those of the range do.
                if let Assumption::Bounded { min, max } = promise {
                    let range = self.ranges.get(result)?;
                    *min = Some(range.min);
                    *max = Some(range.max);
                }
                Values::from_slice(&[self.truncate(b, inst.unary()?)])
            }
            _ if self.means_the_same_on_twins(inst) => self.twins_of(b, &inst.operands)?,
            _ => return None,
        };
        let ty = Type::tile(Elem::I32, &b.shape(result));
        Some(b.op(inst.op, &operands, attrs, ty))
    }

    /// Whether `inst` gives the same number in 32 bits, provided that its operands and result fit.
    fn means_the_same_on_twins(&self, inst: &Inst) -> bool {
        use Opcode::*;
        match inst.op {
            AbsI | AddI | SubI | MulI | AndI | MinI | MaxI | Select | ExtI => true,
            Broadcast | Reshape | Permute => true,
            DivI | RemI => self.never_negative(&inst.operands),
            ShlI | ShrI => {
                let amount = inst.binary().and_then(|[_, amount]| self.ranges.get(amount));
                self.never_negative(&inst.operands) && amount.is_some_and(|range| range.max < 32)
            }
            _ => false,
        }
    }
}
