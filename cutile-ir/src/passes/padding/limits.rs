//! Where a tensor's edge cuts a tile, as a sum of the kernel's values.
//!
//! Tile `i` of 64 lanes has data in the lanes below `extent - 64 * i`. A mask that the user writes
//! comes to the same sum, however it is spelled, which is how it is recognized:
//!
//! ```text
//! iota + i * 64 < extent             iota < min(extent - i * 64, 64)
//! ```

use super::{bits::Bits, shape_of};
use crate::{
    Assumption, Elem, Function, Inst, Opcode, Payload, Predicate, Value,
    analysis::{Definitions, Extent},
    numeric,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

/// A value with more terms than this counts as one term itself.
const MAX_TERMS: usize = 4;
/// The most parts of one `assert`'s condition that are searched for equal extents.
const MAX_CONJUNCTS: usize = 16;

/// A constant plus multiples of integer scalars, which are in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    pub(super) terms: SmallVec<[(Value, i64); MAX_TERMS]>,
    pub(super) constant: i64,
}

impl Sum {
    pub(super) fn of_constant(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    fn of_value(value: Value) -> Self {
        Self { terms: smallvec![(value, 1)], constant: 0 }
    }

    /// `self + factor * other`.
    fn plus(mut self, factor: i64, other: &Self) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(value, times) in &other.terms {
            let times = times.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&value, |&(value, _)| value) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(times),
                Err(at) => self.terms.insert(at, (value, times)),
            }
        }
        self.terms.retain(|(_, times)| *times != 0);
        self
    }
}

/// An integer tile whose lanes are `min(sum + slope * lane, cap)`.
#[derive(Clone, Default)]
struct Line {
    sum: Sum,
    slope: i64,
    /// The bits of a lane's number that make up `lane`.
    bits: Bits,
    cap: Option<i64>,
}

impl Line {
    fn as_constant(&self) -> Option<i64> {
        let is_constant = self.sum.terms.is_empty() && self.slope == 0 && self.cap.is_none();
        is_constant.then_some(self.sum.constant)
    }

    /// `self + factor * other`.
    fn plus(self, factor: i64, other: &Self) -> Option<Self> {
        let counts_twice = self.slope != 0 && other.slope != 0;
        if counts_twice || self.cap.is_some() || other.cap.is_some() {
            return None;
        }
        let sum = self.sum.plus(factor, &other.sum);
        let slope = self.slope.wrapping_add(other.slope.wrapping_mul(factor));
        let bits = self.bits | other.bits;
        (sum.terms.len() <= MAX_TERMS).then_some(Self { sum, slope, bits, cap: None })
    }
}

/// A comparison that has one outcome in all lanes from `limit` on.
pub(super) struct Cutoff {
    pub(super) bits: Bits,
    pub(super) limit: Sum,
    pub(super) beyond: bool,
}

pub(super) struct Limits<'a> {
    function: &'a Function,
    definitions: &'a Definitions<'a>,
    lines: FxHashMap<Value, Line>,
    extents: FxHashSet<Value>,
    /// The extents that the checks so far show to equal something else.
    pub(super) equalities: Vec<(Value, Sum)>,
}

impl<'a> Limits<'a> {
    pub(super) fn of(function: &'a Function, definitions: &'a Definitions<'a>) -> Self {
        let mut limits = Self {
            function,
            definitions,
            lines: FxHashMap::default(),
            extents: FxHashSet::default(),
            equalities: Vec::new(),
        };
        function.body.walk(&mut |inst| {
            if let Some(tensor) = inst.tensor_parts() {
                limits.extents.extend(tensor.unknowns);
            } else if let Some(line) = limits.derive(inst) {
                limits.lines.insert(inst.result(), line);
            }
        });
        limits
    }

    fn line(&self, value: Value) -> Option<Line> {
        let by_itself = || Line { sum: Sum::of_value(value), ..Line::default() };
        let is_scalar = self.function.ty(value).as_int_scalar().is_some();
        self.lines.get(&value).cloned().or_else(|| is_scalar.then(by_itself))
    }

    /// As [`line`](Self::line), but a scalar with a cap is one term.
    fn uncapped(&self, value: Value) -> Option<Line> {
        let line = self.line(value)?;
        if line.cap.is_some() && shape_of(self.function, value).is_empty() {
            return Some(Line { sum: Sum::of_value(value), ..Line::default() });
        }
        Some(line)
    }

    fn derive(&self, inst: &Inst) -> Option<Line> {
        let tile = self.function.ty(*inst.results.first()?).as_tile()?;
        let elem = tile.lane.elem();
        if !matches!(elem, Elem::I32 | Elem::I64) {
            return None;
        }
        let both = || Some((self.uncapped(inst.binary()?[0])?, self.uncapped(inst.binary()?[1])?));
        let with_constant = || {
            let (left, right) = both()?;
            match right.as_constant() {
                Some(constant) => Some((left, constant)),
                None => Some((right, left.as_constant()?)),
            }
        };
        match inst.op {
            Opcode::Constant => {
                let sum = Sum::of_constant(numeric::sign_extend(elem, inst.splat()?));
                Some(Line { sum, ..Line::default() })
            }
            Opcode::Iota => {
                Some(Line { slope: 1, bits: Bits::of_tile(&tile.shape), ..Line::default() })
            }
            Opcode::AddI => both().and_then(|(left, right)| left.plus(1, &right)),
            Opcode::SubI => both().and_then(|(left, right)| left.plus(-1, &right)),
            Opcode::MulI => with_constant().and_then(|(line, by)| Line::default().plus(by, &line)),
            Opcode::MinI => with_constant()
                .filter(|(line, _)| line.slope == 0 && line.cap.is_none())
                .map(|(line, cap)| Line { cap: Some(cap), ..line }),
            // No load's index goes through a `trunci`, since `exti` ends a sum. A mask that does is
            // taken at its word.
            Opcode::Reshape | Opcode::TruncI => self.line(inst.unary()?),
            Opcode::ExtI => self.line(inst.unary()?).filter(|line| line.sum == Sum::default()),
            Opcode::Broadcast => {
                let added = Bits::of_parts(&tile.shape, shape_of(self.function, inst.unary()?));
                let line = self.line(inst.unary()?)?;
                Some(Line { bits: line.bits.spread_over(!added), ..line })
            }
            _ => None,
        }
    }

    /// `sum`, with one spelling for extents that are equal.
    fn resolve(&self, sum: Sum) -> Sum {
        self.equalities.iter().fold(sum, |mut sum, (extent, equal)| {
            match sum.terms.iter().position(|(value, _)| value == extent) {
                Some(at) => {
                    let (_, times) = sum.terms.remove(at);
                    sum.plus(times, equal)
                }
                None => sum,
            }
        })
    }

    fn sum(&self, scalar: Value) -> Sum {
        self.resolve(self.uncapped(scalar).map_or(Sum::of_value(scalar), |line| line.sum))
    }

    /// Notes the extents that are equal after an `assert` of `condition`.
    pub(super) fn learn(&mut self, condition: Value) {
        let mut conjuncts = vec![condition];
        for _ in 0..MAX_CONJUNCTS {
            let Some(conjunct) = conjuncts.pop() else { break };
            let Some(inst) = self.definitions.get(conjunct) else { continue };
            let Some([left, right]) = inst.binary() else { continue };
            let is_wide = self.function.ty(left).as_int_scalar() == Some(Elem::I64);
            if inst.op == Opcode::AndI {
                conjuncts.extend([left, right]);
            } else if is_wide && inst.attrs.predicate == Some(Predicate::Eq) {
                self.equate(self.sum(left), self.sum(right));
            }
        }
    }

    fn equate(&mut self, left: Sum, right: Sum) {
        for (one, other) in [(&left, &right), (&right, &left)] {
            if let (&[(extent, 1)], 0) = (&one.terms[..], one.constant)
                && self.extents.contains(&extent)
                && other.terms.iter().all(|&(value, _)| value != extent)
            {
                return self.equalities.push((extent, other.clone()));
            }
        }
    }

    /// What the `assume`s on the way to `value` promise.
    fn promises(&self, value: Value) -> impl Iterator<Item = &'a Assumption> {
        let definitions = self.definitions;
        let earlier = move |inst: &&'a Inst| definitions.get(inst.unary()?);
        std::iter::successors(definitions.get(value), earlier).map_while(|inst| {
            let Payload::Assumption(promise) = &inst.attrs.payload else { return None };
            Some(promise)
        })
    }

    /// A tensor that fits one tile has only tile 0, so the tile's number is left out.
    fn simplify(&self, limit: Sum, lanes: u32) -> Sum {
        let lanes = i64::from(lanes);
        let fits = |promise: &Assumption| matches!(promise, Assumption::Bounded { max: Some(max), .. } if *max <= lanes);
        let small_extent = limit.terms.iter().find(|&&(value, times)| {
            times == 1 && self.extents.contains(&value) && self.promises(value).any(fits)
        });
        let Some(&(extent, _)) = small_extent else { return limit };
        let skips_tiles = |times: i64| times <= 0 && times % lanes == 0;
        let others_skip_tiles = skips_tiles(limit.constant)
            && limit.terms.iter().all(|&(value, times)| value == extent || skips_tiles(times));
        if others_skip_tiles { Sum::of_value(extent) } else { limit }
    }

    /// How many elements there are from `index * pitch` to the edge of the tensor behind `view`,
    /// along one axis of its tiles. It is `None` if that always fills their `lanes`.
    pub(super) fn of_access(
        &self,
        view: Value,
        axis: usize,
        (index, pitch): (Value, u32),
        lanes: u32,
    ) -> Option<Sum> {
        let extent = match self.definitions.extent(view, axis)? {
            Extent::Fixed(extent) => Sum::of_constant(extent),
            Extent::Given(extent) => self.sum(extent),
        };
        let limit = extent.plus(-i64::from(pitch), &self.sum(index));
        let is_multiple = |number: i64| number % i64::from(lanes) == 0;
        let divides = |promise: &Assumption| matches!(promise, Assumption::DivBy { divisor, .. } if *divisor >= lanes.into());
        let is_whole = is_multiple(limit.constant)
            && (limit.terms.iter())
                .all(|&(value, times)| is_multiple(times) || self.promises(value).any(divides));
        let is_far_enough = limit.terms.is_empty() && limit.constant >= lanes.into();
        (!is_whole && !is_far_enough).then(|| self.simplify(limit, lanes))
    }

    /// Recognizes a comparison of the lanes' numbers with a tensor's extent.
    pub(super) fn cutoff(&self, comparison: &Inst) -> Option<Cutoff> {
        let [left, right] = comparison.binary().filter(|_| comparison.op == Opcode::CmpI)?;
        // The comparison is `low < high`, or the opposite of that.
        let (low, high, is_opposite) = match comparison.attrs.predicate? {
            Predicate::Lt => (left, right, false),
            Predicate::Gt => (right, left, false),
            Predicate::Ge => (left, right, true),
            Predicate::Le => (right, left, true),
            Predicate::Eq | Predicate::Ne => return None,
        };
        let low = self.line(low)?;
        let mut high = self.line(high)?;
        // No lane's number reaches a cap of the whole tile.
        let is_lane = low.slope == 1 && low.sum == Sum::default();
        high.cap.take_if(|cap| is_lane && *cap >= low.bits.lanes().into());

        let Line { sum, slope, bits, .. } = high.plus(-1, &low)?;
        let (limit, beyond) = match slope {
            -1 => (sum, is_opposite),
            // `0 < sum + lane` is the opposite of `lane < 1 - sum`.
            1 => (Sum::of_constant(1).plus(-1, &sum), !is_opposite),
            _ => return None,
        };
        let limit = self.simplify(self.resolve(limit), bits.lanes());
        let has_extent = limit.terms.iter().any(|(value, _)| self.extents.contains(value));
        (has_extent && !bits.is_empty()).then_some(Cutoff { bits, limit, beyond })
    }
}
