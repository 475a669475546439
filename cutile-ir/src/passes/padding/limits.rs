//! Where a tensor's edge cuts a tile, as a sum of the kernel's values.
//!
//! Tile `i` of 64 lanes has data in the lanes below `extent - 64 * i`. A mask that the user writes
//! comes to the same sum, however it is spelled, which is how it is recognized:
//!
//! ```text
//! iota + i * 64 < extent             iota < min(extent - i * 64, 64)
//! ```

use super::bits::Bits;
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
    /// Each scalar, with its coefficient.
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
struct Affine {
    sum: Sum,
    slope: i64,
    /// The bits of a lane's number that make up `lane`.
    bits: Bits,
    cap: Option<i64>,
}

impl Affine {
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
    /// The bits that number the lanes.
    pub(super) bits: Bits,
    pub(super) limit: Sum,
    /// That outcome.
    pub(super) beyond: bool,
}

/// The integers of one function, as affine expressions.
pub(super) struct Limits<'a> {
    function: &'a Function,
    definitions: &'a Definitions<'a>,
    expressions: FxHashMap<Value, Affine>,
    /// The values that tensors take their extents and strides from.
    extents: FxHashSet<Value>,
    /// The extents that the checks so far show to equal something else.
    pub(super) equalities: Vec<(Value, Sum)>,
}

impl<'a> Limits<'a> {
    pub(super) fn of(function: &'a Function, definitions: &'a Definitions<'a>) -> Self {
        let mut limits = Self {
            function,
            definitions,
            expressions: FxHashMap::default(),
            extents: FxHashSet::default(),
            equalities: Vec::new(),
        };
        function.body.walk(&mut |inst| {
            if let Some(tensor) = inst.tensor_parts() {
                limits.extents.extend(tensor.unknowns);
            } else if let Some(affine) = limits.derive(inst) {
                limits.expressions.insert(inst.result(), affine);
            }
        });
        limits
    }

    /// The expression of `value`. A scalar that has no other is a term by itself.
    fn affine(&self, value: Value) -> Option<Affine> {
        let by_itself = || Affine { sum: Sum::of_value(value), ..Affine::default() };
        let is_scalar = self.function.ty(value).as_int_scalar().is_some();
        self.expressions.get(&value).cloned().or_else(|| is_scalar.then(by_itself))
    }

    /// As [`affine`](Self::affine), but a scalar with a cap is one term.
    fn uncapped(&self, value: Value) -> Option<Affine> {
        let affine = self.affine(value)?;
        if affine.cap.is_some() && self.function.shape(value).is_empty() {
            return Some(Affine { sum: Sum::of_value(value), ..Affine::default() });
        }
        Some(affine)
    }

    /// The expression of the result of `inst`, from those of its operands.
    fn derive(&self, inst: &Inst) -> Option<Affine> {
        let tile = self.function.ty(*inst.results.first()?).as_tile()?;
        let elem = tile.lane.elem();
        if !matches!(elem, Elem::I32 | Elem::I64) {
            return None;
        }
        let both = || {
            let [left, right] = inst.binary()?;
            self.uncapped(left).zip(self.uncapped(right))
        };
        // One operand, and the constant that the other is.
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
                Some(Affine { sum, ..Affine::default() })
            }
            Opcode::Iota => {
                Some(Affine { slope: 1, bits: Bits::of_tile(&tile.shape), ..Affine::default() })
            }
            Opcode::AddI => both().and_then(|(left, right)| left.plus(1, &right)),
            Opcode::SubI => both().and_then(|(left, right)| left.plus(-1, &right)),
            Opcode::MulI => {
                with_constant().and_then(|(affine, by)| Affine::default().plus(by, &affine))
            }
            Opcode::MinI => with_constant()
                .filter(|(affine, _)| affine.slope == 0 && affine.cap.is_none())
                .map(|(affine, cap)| Affine { cap: Some(cap), ..affine }),
            // No load's index goes through a `trunci`, since `exti` ends a sum. A mask that does is
            // taken at its word.
            Opcode::Reshape | Opcode::TruncI => self.affine(inst.unary()?),
            Opcode::ExtI => {
                self.affine(inst.unary()?).filter(|affine| affine.sum == Sum::default())
            }
            Opcode::Broadcast => {
                let added = Bits::of_parts(&tile.shape, self.function.shape(inst.unary()?));
                let affine = self.affine(inst.unary()?)?;
                Some(Affine { bits: affine.bits.spread_over(!added), ..affine })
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

    /// An integer scalar as a resolved sum.
    fn sum(&self, scalar: Value) -> Sum {
        self.resolve(self.uncapped(scalar).map_or(Sum::of_value(scalar), |affine| affine.sum))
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

    /// Notes that two sums are equal, if one is a bare extent that the other does not contain.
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
        let fits = |promise: &Assumption| match *promise {
            Assumption::Bounded { max: Some(max), .. } => max <= lanes,
            _ => false,
        };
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
        index: Value,
        pitch: u32,
        lanes: u32,
    ) -> Option<Sum> {
        let extent = match self.definitions.extent(view, axis)? {
            Extent::Fixed(extent) => Sum::of_constant(extent),
            Extent::Given(extent) => self.sum(extent),
        };
        let limit = extent.plus(-i64::from(pitch), &self.sum(index));
        let is_far_enough = limit.terms.is_empty() && limit.constant >= lanes.into();
        let is_whole = is_far_enough || self.is_multiple(&limit, lanes);
        (!is_whole).then(|| self.simplify(limit, lanes))
    }

    /// Whether `sum` is sure to be a multiple of `lanes`, which is a power of two.
    fn is_multiple(&self, sum: &Sum, lanes: u32) -> bool {
        let is_multiple = |number: i64| number % i64::from(lanes) == 0;
        let promises_multiple = |promise: &Assumption| match *promise {
            Assumption::DivBy { divisor, .. } => divisor >= lanes.into(),
            _ => false,
        };
        let term_is_multiple = |&(value, times): &(Value, i64)| {
            is_multiple(times) || self.promises(value).any(promises_multiple)
        };
        is_multiple(sum.constant) && sum.terms.iter().all(term_is_multiple)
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
        let low = self.affine(low)?;
        let mut high = self.affine(high)?;
        // A side that falls with the lane, as `extent - position` does, passes zero beyond the edge.
        // Read as unsigned, it is then very large.
        if !comparison.attrs.signed && (low.slope < 0 || high.slope < 0) {
            return None;
        }
        // No lane's number reaches a cap of the whole tile.
        let is_lane = low.slope == 1 && low.sum == Sum::default();
        high.cap.take_if(|cap| is_lane && *cap >= low.bits.lanes().into());

        let Affine { sum, slope, bits, .. } = high.plus(-1, &low)?;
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
