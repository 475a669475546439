//! What an operation takes and gives, as its attribute declares it.

use cutile_runtime::DType;
use std::marker::PhantomData;

/// The parameters and the outputs of an operation.
#[derive(Clone, Copy)]
pub struct Signature {
    /// What errors call it.
    pub name: &'static str,
    /// The function's doc comment.
    pub doc: &'static str,
    /// The inputs and the numbers, in order. At least one is a required input.
    pub parameters: &'static [Parameter],
    /// The outputs, in order.
    pub outputs: &'static [Output],
}

/// Something that a caller passes.
pub struct Parameter {
    /// As in the function.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
}

/// What a parameter takes.
pub enum Kind {
    /// An input.
    Tensor(Form),
    /// An `f32` or an `f64`.
    Float,
    /// An integer between these two, inclusive.
    Integer(i128, i128),
    /// A `bool`.
    Bool,
}

/// A tensor that the framework allocates, and the operation writes.
pub struct Output {
    /// As in the function.
    pub name: &'static str,
    /// Its type and shape.
    pub form: Form,
    /// Whether it is for the backward pass alone, and hidden from the caller.
    pub is_saved: bool,
}

/// The type and the shape that a tensor has.
pub struct Form {
    /// Its element type.
    pub elements: Elements,
    /// Its shape.
    pub pattern: Pattern,
    /// Whether it may be absent. An output is so exactly when the input that it is like is.
    pub is_optional: bool,
}

/// An element type. A constant cannot call [`DType::of`], so it holds that function.
pub enum Elements {
    /// Always this one.
    Fixed(fn() -> DType),
    /// That of an input.
    Chosen {
        /// The position of that input.
        by: usize,
        /// The types that it may have.
        among: &'static [fn() -> DType],
    },
}

/// A shape in terms of the arguments.
pub struct Pattern {
    /// The axes that `..` stands for.
    pub leading: Leading,
    /// The axes after those.
    pub axes: &'static [Extent],
    /// The position of the input that `#[like]` names.
    pub like: Option<usize>,
}

/// The first axes of a shape, any number of which the operation sees as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leading {
    /// There are none.
    None,
    /// The same as those of the input at this position.
    Of(usize),
}

/// The extent of one axis.
pub enum Extent {
    /// Whatever the input has.
    Any,
    /// Always this.
    Number(usize),
    /// That of an input's axis.
    Axis {
        /// The position of the input.
        of: usize,
        /// The axis, counted from 0 for the last.
        from_end: usize,
    },
    /// The integer at this position among the arguments.
    Argument(usize),
    /// The result of arithmetic on two others.
    Computed(Operator, &'static Self, &'static Self),
}

impl Extent {
    /// [`Self::Argument`], for a parameter that must be a `usize`.
    pub const fn argument(position: usize, _its_type: PhantomData<usize>) -> Self {
        Self::Argument(position)
    }
}

/// Arithmetic on extents.
#[derive(Clone, Copy)]
pub enum Operator {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// `/`, which rounds down.
    Divide,
}

impl Parameter {
    /// Its type and shape, if it is a tensor.
    pub fn form(&self) -> Option<&Form> {
        if let Kind::Tensor(form) = &self.kind { Some(form) } else { None }
    }
}

impl Signature {
    /// The position of the first required input, on whose device the operation runs.
    pub fn first_input(&self) -> usize {
        let is_required = |it: &Parameter| it.form().is_some_and(|form| !form.is_optional);
        self.parameters.iter().position(is_required).expect("the attribute demands one")
    }

    /// How many of the `rank` axes of the input at `position` are leading ones.
    pub fn leading_axes(&self, position: usize, rank: usize) -> usize {
        rank - self.parameters[position].form().map_or(0, |form| form.pattern.axes.len())
    }
}
