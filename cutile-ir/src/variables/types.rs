//! The Rust type of a variable, and how its value lies in memory.
//!
//! A type is a tree whose *leaves* are numbers and tiles. They lie in order, each in row-major order
//! and at a multiple of [`VariableType::ALIGNMENT`]:
//!
//! ```text
//! (bool, Tile<f16, S![2, 4]>)       leaf 0 at byte 0: one `i8`
//!                                   leaf 1 at byte 8: eight `f32`
//! ```

use crate::{Elem, Lane, Shape, Type};
use std::fmt;

/// A number, a tile, or a tile of pointers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    /// Rust's name for the element type, such as `usize` or `bf16`.
    pub element: String,
    /// What each lane holds in the kernel.
    pub lane: Lane,
    /// Whether the element type has negative values.
    pub signed: bool,
    /// The extents. A scalar has none.
    pub shape: Shape,
}

impl Lanes {
    /// The type in which a lane is kept in memory. Debuggers know no narrow floats, so each is kept
    /// as the `f32` of the same value.
    pub fn stored_elem(&self) -> Elem {
        match self.lane {
            Lane::Ptr(_) => Elem::I64,
            Lane::Num(Elem::I1 | Elem::I4) => Elem::I8,
            Lane::Num(elem) if elem.is_int() || elem == Elem::F64 => elem,
            Lane::Num(_) => Elem::F32,
        }
    }

    /// Whether they are addresses.
    pub fn is_pointer(&self) -> bool {
        matches!(self.lane, Lane::Ptr(_))
    }

    /// Whether they are `bool`s.
    pub fn is_bool(&self) -> bool {
        self.lane == Lane::Num(Elem::I1)
    }

    /// The type of an update's operand for these lanes.
    pub fn stored(&self) -> Type {
        Type::tile(self.stored_elem(), &self.shape)
    }

    /// How many lanes there are.
    pub fn count(&self) -> u64 {
        self.shape.iter().map(|&extent| u64::from(extent)).product()
    }

    /// The bytes that they take in memory, with the gap before the next leaf.
    pub fn bytes(&self) -> u64 {
        let packed = self.count() * self.stored_elem().bytes() as u64;
        packed.next_multiple_of(VariableType::ALIGNMENT)
    }
}

/// A part of a struct or a tuple.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// Its name. In a tuple or a tuple struct that is its position, such as `0`.
    pub name: String,
    /// Its type.
    pub ty: VariableType,
}

/// What a variable holds. A reference counts as what it refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum VariableType {
    /// A leaf.
    Lanes(Lanes),
    /// An array of at least one item.
    Array {
        /// The type of each item.
        item: Box<VariableType>,
        /// How many there are.
        len: usize,
    },
    /// Any other type: a struct, a tuple, a range, an option, or a tensor with its shape and strides.
    Struct {
        /// The whole type as Rust writes it, such as `(f32, bool)`.
        name: String,
        /// Its parts. An option has one if it is `Some`, which is known while lowering.
        fields: Vec<Field>,
    },
}

/// One number or tile in a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf<'a> {
    /// What follows the variable's name to reach it, such as `.sums[2]`.
    pub path: String,
    /// Where it begins in the variable, in bytes.
    pub offset: u64,
    /// Its type.
    pub lanes: &'a Lanes,
}

impl VariableType {
    /// Every leaf begins at a multiple of this many bytes, and every size is one.
    pub const ALIGNMENT: u64 = 8;

    /// The bytes that a value takes in memory.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Lanes(lanes) => lanes.bytes(),
            Self::Array { item, len } => item.bytes() * *len as u64,
            Self::Struct { fields, .. } => fields.iter().map(|field| field.ty.bytes()).sum(),
        }
    }

    /// Its leaves, in order.
    pub fn leaves(&self) -> Vec<Leaf<'_>> {
        let mut leaves = Vec::new();
        self.add_leaves(String::new(), &mut leaves);
        leaves
    }

    fn add_leaves<'a>(&'a self, path: String, leaves: &mut Vec<Leaf<'a>>) {
        match self {
            Self::Lanes(lanes) => {
                let offset = leaves.last().map_or(0, |last| last.offset + last.lanes.bytes());
                leaves.push(Leaf { path, offset, lanes });
            }
            Self::Array { item, len } => {
                (0..*len).for_each(|index| item.add_leaves(format!("{path}[{index}]"), leaves));
            }
            Self::Struct { fields, .. } => {
                for Field { name, ty } in fields {
                    ty.add_leaves(format!("{path}.{name}"), leaves);
                }
            }
        }
    }
}

/// As a kernel's source writes the type.
impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { element, lane, shape, .. } = self;
        match lane {
            Lane::Num(_) if shape.is_empty() => f.write_str(element),
            Lane::Num(_) => write!(f, "Tile<{element}, S!{shape:?}>"),
            Lane::Ptr(_) => write!(f, "Ptr<{element}, S!{shape:?}>"),
        }
    }
}

/// As a kernel's source writes the type.
impl fmt::Display for VariableType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lanes(lanes) => lanes.fmt(f),
            Self::Array { item, len } => write!(f, "[{item}; {len}]"),
            Self::Struct { name, .. } => f.write_str(name),
        }
    }
}
