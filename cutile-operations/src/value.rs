//! The arguments of one call, in terms that suit any framework.

use crate::Kind;
use cutile_runtime::DType;
use smallvec::SmallVec;

/// A number for each axis of a tensor.
pub type Axes = SmallVec<[usize; 6]>;

/// One argument.
#[derive(Clone, Debug)]
pub enum Value {
    /// An input.
    Tensor(Strided),
    /// An optional input that is not there.
    Absent,
    /// A float.
    Float(f64),
    /// An integer of any type.
    Integer(i128),
    /// A `bool`.
    Bool(bool),
}

impl Value {
    /// The tensor, if it is one.
    pub fn tensor(&self) -> Option<&Strided> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// Where a framework's tensor lies.
#[derive(Clone, Debug)]
pub struct Strided {
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents.
    pub shape: Axes,
    /// In elements.
    pub strides: Axes,
    /// Of its first element.
    pub address: u64,
}

impl Strided {
    /// The extent and the stride of the first `count` axes as one, if their elements are evenly spaced.
    pub(crate) fn merged(&self, count: usize) -> Option<(usize, usize)> {
        let is_empty = self.shape.contains(&0);
        let mut merged = (1usize, 1usize);
        for (&extent, &stride) in self.shape[..count].iter().zip(&self.strides).rev() {
            let (inner_extent, inner_stride) = merged;
            merged = match inner_extent {
                1 => (extent, stride),
                _ if extent == 1
                    || is_empty
                    || Some(stride) == inner_extent.checked_mul(inner_stride) =>
                {
                    (inner_extent.checked_mul(extent)?, inner_stride)
                }
                _ => return None,
            };
        }
        Some(merged)
    }
}

/// A type that an operation can take beside its tensors.
#[diagnostic::on_unimplemented(
    message = "an operation cannot take a `{Self}`",
    note = "it takes `&Tensor`, `Option<&Tensor>`, `&mut TensorMut`, `bool`, `f32`, `f64` and integers"
)]
pub trait Plain: Copy {
    /// The values that it has.
    const KIND: Kind;

    /// This one.
    fn to_value(self) -> Value;

    /// The one that `value` stands for, if there is one.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! plain {
    ($variant:ident as $wide:ty: $($ty:ty => $kind:expr),*) => {$(
        impl Plain for $ty {
            const KIND: Kind = $kind;

            fn to_value(self) -> Value {
                Value::$variant(self as $wide)
            }

            fn from_value(value: &Value) -> Option<Self> {
                if let Value::$variant(wide) = *value { Some(wide as Self) } else { None }
            }
        }
    )*};
    (integers: $($ty:ty),*) => {
        plain!(Integer as i128: $($ty => Kind::Integer(<$ty>::MIN as i128, <$ty>::MAX as i128)),*);
    };
}
plain!(Bool as bool: bool => Kind::Bool);
plain!(Float as f64: f32 => Kind::Float, f64 => Kind::Float);
plain!(integers: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
