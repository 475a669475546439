//! Parses types, and the numbers of constants.

use super::{Parsed, Scanner};
use crate::{Elem, Lane, Padding, Rounding, Shape, TensorType, Type, ViewKind, ViewType, numeric};
use std::sync::Arc;

impl<'a> Scanner<'a> {
    pub fn ty(&mut self) -> Parsed<Type> {
        if self.eat("token") {
            Ok(Type::Token)
        } else if self.eat("tile") {
            self.tile()
        } else if self.sees("tensor_view") {
            Ok(Type::Tensor(self.tensor()?))
        } else if self.eat("partition_view") {
            self.view(ViewKind::Partition)
        } else if self.eat("strided_view") {
            self.view(ViewKind::Strided(Shape::new()))
        } else if self.eat("gather_scatter_view") {
            self.view(ViewKind::GatherScatter(0))
        } else {
            Err(self.expected("a type such as `tile<4xf32>`"))
        }
    }

    /// Extents that are each followed by `x`, as in `4x8xf32`.
    fn extents<T>(&mut self, extent: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut extents = Vec::new();
        while self.sees_number() || self.sees("?") {
            extents.push(extent(self)?);
            if !self.eat_times() {
                return Err(self.expected("`x` and an element type"));
            }
        }
        Ok(extents)
    }

    fn elem(&mut self) -> Parsed<Elem> {
        self.one_of(Elem::ALL, Elem::name)
    }

    /// What follows `tile`.
    fn tile(&mut self) -> Parsed<Type> {
        self.expect("<")?;
        let shape = self.extents(Self::integer)?;
        let lane = if self.eat("ptr") {
            self.expect("<")?;
            let elem = self.elem()?;
            self.expect(">")?;
            Lane::Ptr(elem)
        } else {
            Lane::Num(self.elem()?)
        };
        self.expect(">")?;
        Ok(Type::tile(lane, &shape))
    }

    fn tensor(&mut self) -> Parsed<Arc<TensorType>> {
        self.expect("tensor_view")?;
        self.expect("<")?;
        let shape = self.extents(Self::integer_or_unknown)?;
        let elem = self.elem()?;
        self.expect(",")?;
        self.expect_key("strides")?;
        let strides = self.list(["[", "]"], Self::integer_or_unknown)?;
        self.expect(">")?;
        Ok(Arc::new(TensorType { elem, shape, strides }))
    }

    /// What follows the name of a kind of view. It fills in the numbers of `kind`.
    fn view(&mut self, mut kind: ViewKind) -> Parsed<Type> {
        self.expect("<")?;
        let tile = self.view_tile()?;
        self.expect(",")?;
        if let ViewKind::Strided(steps) = &mut kind {
            self.expect_key("traversal_strides")?;
            *steps = self.numbers()?;
            self.expect(",")?;
        }
        let mut padding = None;
        if self.eat_key("padding_value")? {
            padding = Some(self.one_of(Padding::ALL, Padding::name)?);
            self.expect(",")?;
        }
        let tensor = self.tensor()?;
        let axes = self.view_axes(tile.len())?;
        if let ViewKind::GatherScatter(axis) = &mut kind {
            self.expect(",")?;
            self.expect_key("sparse_dim")?;
            *axis = self.integer()?;
        }
        self.expect(">")?;
        Ok(Type::View(Arc::new(ViewType { kind, tile, tensor, axes, padding })))
    }

    /// The extents in `tile=(64x32)`.
    fn view_tile(&mut self) -> Parsed<Shape> {
        self.expect_key("tile")?;
        self.expect("(")?;
        let mut tile = Shape::from_slice(&[self.integer()?]);
        while self.eat_times() {
            tile.push(self.integer()?);
        }
        self.expect(")")?;
        Ok(tile)
    }

    /// The axes in `, dim_map=[1, 0]`. If that is left out, they keep their order.
    fn view_axes(&mut self, rank: usize) -> Parsed<Shape> {
        // Look ahead on a copy, since the comma may belong to another key.
        let mut ahead = *self;
        if ahead.eat(",") && ahead.eat_key("dim_map")? {
            *self = ahead;
            self.numbers()
        } else {
            Ok((0..rank as u32).collect())
        }
    }

    /// A list such as `[2, 0, 1]`.
    pub fn numbers(&mut self) -> Parsed<Shape> {
        self.list(["[", "]"], Self::integer).map(Shape::from_vec)
    }

    pub fn literal(&mut self) -> Parsed<Literal<'a>> {
        let place = *self;
        let text = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.()".contains(c));
        if text.is_empty() { Err(self.expected("a number")) } else { Ok(Literal { text, place }) }
    }

    /// The lanes of a constant: one for all, or a list.
    pub fn literals(&mut self) -> Parsed<Vec<Literal<'a>>> {
        if self.sees("[") {
            self.list(["[", "]"], Self::literal)
        } else {
            Ok(vec![self.literal()?])
        }
    }
}

/// A number whose type comes later in its line.
pub(super) struct Literal<'a> {
    text: &'a str,
    place: Scanner<'a>,
}

impl Literal<'_> {
    /// Its lane, as [`numeric`] lays them out.
    pub fn bits(&self, elem: Elem) -> Parsed<u64> {
        let bits = match (elem, self.text) {
            (Elem::I1, "true") => Some(1),
            (Elem::I1, "false") => Some(0),
            _ if elem.is_int() => integer_bits(elem, self.text),
            _ => float_bits(elem, self.text),
        };
        bits.ok_or_else(|| self.place.expected(&format!("a value of {elem}")))
    }
}

/// Integers have no sign, so a number may be written as a signed or as an unsigned one.
fn integer_bits(elem: Elem, text: &str) -> Option<u64> {
    let number: i128 = text.parse().ok()?;
    let range = -(1 << (elem.bits() - 1))..1 << elem.bits();
    range.contains(&number).then(|| numeric::truncate(elem, number as u64))
}

fn float_bits(elem: Elem, text: &str) -> Option<u64> {
    if let Some(digits) = text.strip_prefix("nan(0x").and_then(|rest| rest.strip_suffix(')')) {
        let bits = u64::from_str_radix(digits, 16).ok()?;
        let is_nan =
            numeric::truncate(elem, bits) == bits && numeric::float_value(elem, bits).is_nan();
        return is_nan.then_some(bits);
    }
    // Narrower floats print with the digits that an `f32` needs, which name another `f64`.
    let value = match elem {
        Elem::F64 => text.parse::<f64>().ok()?,
        _ => text.parse::<f32>().ok()?.into(),
    };
    let rounded = || numeric::float_bits(elem, value, Rounding::NearestEven);
    numeric::exact_float_bits(elem, value).or_else(|| value.is_finite().then(rounded))
}
