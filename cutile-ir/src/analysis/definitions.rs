//! Which instruction defines each value, and questions that follow a value back to its sources.
//!
//! ```text
//! tensor = make_tensor_view p, n        get(view) is the make_partition_view
//! view = make_partition_view tensor     tensor_of(view) is the make_tensor_view
//!                                       extent(view, 0) is n
//! ```

use crate::{Builder, Effect, Elem, Function, Inst, Opcode, Signedness, Type, Value};
use rustc_hash::FxHashSet;

/// The definitions in one function. It borrows the code, so a pass asks first and rewrites later.
#[derive(Debug)]
pub struct Definitions<'a> {
    function: &'a Function,
    by_value: Vec<Option<&'a Inst>>,
}

/// An extent of a tensor, or a stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// A number in the tensor's type.
    Fixed(i64),
    /// An operand of its `make_tensor_view`.
    Given(Value),
}

impl Extent {
    /// It as a scalar of 64 bits.
    pub(crate) fn as_i64(self, b: &mut Builder<'_>) -> Value {
        match self {
            Self::Fixed(number) => b.number(number, Type::scalar(Elem::I64)),
            Self::Given(value) => b.convert(value, Elem::I64, Signedness::Unsigned),
        }
    }
}

impl<'a> Definitions<'a> {
    /// Those of a verified function.
    pub fn of(function: &'a Function) -> Self {
        let mut by_value = vec![None; function.types.len()];
        function.body.walk(&mut |inst| {
            inst.results.iter().for_each(|result| by_value[result.index()] = Some(inst));
        });
        Self { function, by_value }
    }

    /// The instruction that has `value` among its results. A block's argument has none.
    pub fn get(&self, value: Value) -> Option<&'a Inst> {
        self.by_value.get(value.index()).copied().flatten()
    }

    /// `values`, and all that they are made from, back to the loads and products. A compiler might find
    /// that any other op changes nothing.
    pub(crate) fn sources(&self, mut values: Vec<Value>) -> FxHashSet<Value> {
        let is_followed =
            |inst: &Inst| inst.as_mma().is_none() && inst.op.info().effect != Effect::Read;
        let mut found = FxHashSet::default();
        while let Some(value) = values.pop() {
            if found.insert(value)
                && let Some(maker) = self.get(value).filter(|maker| is_followed(maker))
            {
                values.extend(maker.uses());
                for region in &maker.regions {
                    region.walk(&mut |inner| values.extend(inner.uses()));
                }
            }
        }
        found
    }

    /// The `make_tensor_view` behind a view of tiles. There always is one, since no view goes round
    /// a loop or leaves a branch.
    pub fn tensor_of(&self, view: Value) -> Option<&'a Inst> {
        let tensor = self.get(view)?.viewed_tensor()?;
        let mut maker = self.get(tensor)?;
        while maker.op == Opcode::Assume {
            maker = self.get(maker.unary()?)?;
        }
        Some(maker)
    }

    /// The extent of the tensor behind `view`, along one axis of the view's tiles.
    pub fn extent(&self, view: Value, tile_axis: usize) -> Option<Extent> {
        self.tensor_number(view, tile_axis, false)
    }

    /// Its stride along that axis.
    pub(crate) fn stride(&self, view: Value, tile_axis: usize) -> Option<Extent> {
        self.tensor_number(view, tile_axis, true)
    }

    fn tensor_number(&self, view: Value, tile_axis: usize, is_stride: bool) -> Option<Extent> {
        let Type::View(ty) = self.function.ty(view) else { return None };
        let mut numbers = ty.tensor.shape.iter().chain(&ty.tensor.strides);
        let axis = *ty.axes.get(tile_axis)? as usize;
        let position = if is_stride { ty.tensor.shape.len() + axis } else { axis };
        // Only the numbers that the type leaves unknown have an operand.
        let unknown_before =
            numbers.by_ref().take(position).filter(|number| number.is_none()).count();
        if let Some(fixed) = *numbers.next()? {
            return Some(Extent::Fixed(fixed));
        }
        let unknowns = self.tensor_of(view)?.tensor_parts()?.unknowns;
        unknowns.get(unknown_before).copied().map(Extent::Given)
    }
}
