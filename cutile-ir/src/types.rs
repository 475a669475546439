//! The types of Tile IR values.

use crate::{Opcode, Version, attr::coded_enum};
use smallvec::SmallVec;
use std::sync::Arc;

/// The most elements that one tile may have.
pub const MAX_TILE_ELEMENTS: u64 = 1 << 24;

coded_enum! {
    /// A number type. Integers have no sign: the ops that need one carry it.
    Elem {
        I1 = 0 "i1", I8 = 1 "i8", I16 = 2 "i16", I32 = 3 "i32", I64 = 4 "i64",
        F16 = 5 "f16", BF16 = 6 "bf16", F32 = 7 "f32", TF32 = 8 "tf32", F64 = 9 "f64",
        F8E4M3 = 10 "f8E4M3FN", F8E5M2 = 11 "f8E5M2", F8E8M0 = 18 "f8E8M0FNU",
        F4E2M1 = 19 "f4E2M1FN", I4 = 22 "i4", F8E5M3 = 130 "f8E5M3FNU",
    }
}

impl Elem {
    /// The width of a value. `tf32` counts as 32 bits, laid out as an `f32`.
    pub const fn bits(self) -> u32 {
        match self {
            Self::I1 => 1,
            Self::I4 | Self::F4E2M1 => 4,
            Self::I8 | Self::F8E4M3 | Self::F8E5M2 | Self::F8E8M0 | Self::F8E5M3 => 8,
            Self::I16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::F32 | Self::TF32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// The bytes that one value takes in memory, rounded up: 4-bit types pack two to a byte.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is an integer type, `i1` included.
    pub const fn is_int(self) -> bool {
        matches!(self, Self::I1 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a float type of any width.
    pub const fn is_float(self) -> bool {
        !self.is_int()
    }

    /// Whether float arithmetic is defined on this type. The others only convert and feed `mma`.
    pub const fn is_arithmetic_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The first bytecode version that has this type.
    pub const fn since(self) -> Version {
        match self {
            Self::F8E8M0 => Version::V13_2,
            Self::F4E2M1 | Self::I4 => Version::V13_3,
            Self::F8E5M3 => Version::V13_4,
            _ => Version::V13_1,
        }
    }
}

/// What each position of a tile holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// A number.
    Num(Elem),
    /// The address of a number in global memory.
    Ptr(Elem),
}

impl Lane {
    /// The number type, or the type pointed to.
    pub const fn elem(self) -> Elem {
        match self {
            Self::Num(elem) | Self::Ptr(elem) => elem,
        }
    }
}

impl From<Elem> for Lane {
    fn from(elem: Elem) -> Self {
        Self::Num(elem)
    }
}

/// The extents of a tile, outermost first. Each is a power of two. A scalar has none.
pub type Shape = SmallVec<[u32; 4]>;

/// An immutable array of a fixed shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TileType {
    /// What each position holds.
    pub lane: Lane,
    /// The extents.
    pub shape: Shape,
}

impl TileType {
    /// The number of elements, saturating.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()))
    }
}

/// A strided array in global memory. `None` marks a number given at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The element type.
    pub elem: Elem,
    /// The extents.
    pub shape: Vec<Option<i64>>,
    /// The strides, in elements.
    pub strides: Vec<Option<i64>>,
}

impl TensorType {
    /// How many of its extents and strides are given at run time.
    pub(crate) fn unknowns(&self) -> usize {
        self.shape.iter().chain(&self.strides).filter(|number| number.is_none()).count()
    }
}

coded_enum! {
    /// What a load gives for the part of a tile that lies outside its tensor.
    Padding { Zero = 0 "zero", NegZero = 1 "neg_zero", Nan = 2 "nan", PosInf = 3 "pos_inf", NegInf = 4 "neg_inf" }
}

impl Padding {
    /// The number that it pads with.
    pub fn value(self) -> f64 {
        match self {
            Self::Zero => 0.0,
            Self::NegZero => -0.0,
            Self::Nan => f64::NAN,
            Self::PosInf => f64::INFINITY,
            Self::NegInf => f64::NEG_INFINITY,
        }
    }
}

/// How the indices of a view map to tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ViewKind {
    /// Tiles lie edge to edge.
    Partition,
    /// Along each tile axis, neighbouring tiles start this many elements apart.
    Strided(Shape),
    /// This axis is indexed by a 1-D tile of element positions, the others by an element offset.
    GatherScatter(u32),
}

impl ViewKind {
    /// The op that makes a view of this kind.
    pub(crate) fn maker(&self) -> Opcode {
        match self {
            Self::Partition => Opcode::MakePartition,
            Self::Strided(_) => Opcode::MakeStrided,
            Self::GatherScatter(_) => Opcode::MakeGatherScatter,
        }
    }
}

/// A tensor seen as a grid of tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewType {
    /// How indices map to tiles.
    pub kind: ViewKind,
    /// The shape of each tile.
    pub tile: Shape,
    /// The tensor underneath.
    pub tensor: Arc<TensorType>,
    /// Tile axis `i`, and index `i`, run along tensor axis `axes[i]`.
    pub axes: Shape,
    /// What lanes outside the tensor read as. With `None` they are undefined.
    pub padding: Option<Padding>,
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// Orders memory operations.
    Token,
    /// A tile, or a scalar.
    Tile(TileType),
    /// A `tensor_view`.
    Tensor(Arc<TensorType>),
    /// A partition, strided or gather-scatter view.
    View(Arc<ViewType>),
}

impl Type {
    /// A tile type.
    pub fn tile(lane: impl Into<Lane>, shape: &[u32]) -> Self {
        Self::Tile(TileType { lane: lane.into(), shape: Shape::from_slice(shape) })
    }

    /// A tile type of rank 0.
    pub fn scalar(lane: impl Into<Lane>) -> Self {
        Self::tile(lane, &[])
    }

    /// The tile type, if this is one.
    pub fn as_tile(&self) -> Option<&TileType> {
        match self {
            Self::Tile(tile) => Some(tile),
            _ => None,
        }
    }

    /// The number type that it holds or points to. A token has none.
    pub fn elem(&self) -> Option<Elem> {
        match self {
            Self::Token => None,
            Self::Tile(tile) => Some(tile.lane.elem()),
            Self::Tensor(tensor) => Some(tensor.elem),
            Self::View(view) => Some(view.tensor.elem),
        }
    }

    /// The element type, if this is an integer tile of rank 0.
    pub fn as_int_scalar(&self) -> Option<Elem> {
        match self.as_tile()? {
            TileType { lane: Lane::Num(elem), shape } if shape.is_empty() && elem.is_int() => {
                Some(*elem)
            }
            _ => None,
        }
    }
}
