//! The arguments of a generated kernel. Each is declared by the step that needs it.

use super::{
    Generator,
    values::{ANY, SMALL, exact_range},
};
use crate::{
    parameter::Role,
    trace::{Dims, Handle, Ty, Val, Window},
};
use cutile_ir::Elem;

/// One argument of a launch.
#[derive(Clone, Debug)]
pub enum Argument {
    /// The bits of a number.
    Number(u64),
    /// A tensor.
    Tensor(TensorArgument),
}

/// Where a tensor's elements lie in a buffer of its own, and what they are.
#[derive(Clone, Debug)]
pub struct TensorArgument {
    /// The extents.
    pub shape: Vec<usize>,
    /// The strides, in elements.
    pub strides: Vec<usize>,
    /// The elements before the first, from an aligned address.
    pub offset: usize,
    /// What it must hold at the launch.
    pub contents: Contents,
}

/// What a kernel expects of a tensor's elements.
#[derive(Clone, Copy, Debug)]
pub enum Contents {
    /// Whole numbers from the first to the second.
    Between(i8, i8),
    /// Any bits.
    Bits,
}

impl Contents {
    pub(super) fn bound(self) -> u64 {
        match self {
            Self::Between(least, greatest) => least.unsigned_abs().max(greatest as u8).into(),
            Self::Bits => ANY,
        }
    }
}

impl Generator<'_> {
    /// A parameter of type `ty` that the launch gives this value.
    pub(super) fn parameter(&mut self, ty: Ty, value: u32) -> Val {
        if let Handle::Const(bits) = ty.int(value.into()).handle {
            self.arguments.push(Argument::Number(bits));
        }
        self.t.before_body(|t| self.signature.parameter(t, ty))
    }

    /// Data of type `ty` within `bound`.
    pub(super) fn contents(&mut self, ty: Ty, bound: u64) -> Contents {
        let greatest = bound.min(SMALL).min(exact_range(ty)) as i8;
        match ty.elem() {
            Elem::I1 => Contents::Between(0, 1),
            Elem::F8E8M0 => Contents::Between(1, 2),
            elem if elem.is_int() && bound == ANY => Contents::Bits,
            _ if ty.signed => Contents::Between(-greatest, greatest),
            _ => Contents::Between(0, greatest),
        }
    }

    /// The extents of a tensor that has `counts` tiles, of which the last may be partial.
    pub(super) fn extents(&mut self, tile: Dims, counts: &[u32]) -> Vec<usize> {
        let whole = self.one_in(2);
        let extent = |(&tile, &count): (&u32, &u32)| {
            let missing = match self.random.u32(..3) {
                _ if whole => 0,
                0 => 0,
                // Rows of whole 16-byte loads take other paths than ragged ones.
                1 => self.random.u32(..tile) / 16 * 16,
                _ => self.random.u32(..tile.div_ceil(2)),
            };
            (tile * count - missing) as usize
        };
        tile.iter().zip(counts).map(extent).collect()
    }

    /// Declares a tensor, and gives a window that sees it with these `extents`.
    pub(super) fn tensor(
        &mut self,
        ty: Ty,
        extents: &[usize],
        role: Role,
        contents: Contents,
    ) -> Window {
        let rank = extents.len();
        let mut axes = Dims::in_order(rank);
        if role == Role::Input && self.one_in(8) {
            self.random.shuffle(&mut axes);
        }
        let mut shape = extents.to_vec();
        for (&axis, &extent) in axes.iter().zip(extents) {
            shape[axis as usize] = extent;
        }
        let strides = self.strides(&shape, role);
        let offset = if self.one_in(6) { self.random.usize(1..8) } else { 0 };
        self.arguments.push(Argument::Tensor(TensorArgument { shape, strides, offset, contents }));

        let element = ty.shaped(Dims::NONE);
        let handle =
            self.t.before_body(|t| self.signature.tensor(t, "x", (element, ""), rank, role));
        let mut window = self.t.with_window(handle, Window::new(0, rank), |_, window| window);
        window.axes = axes;
        window.is_padding_chosen = true;
        window.hints.allow_tma = self.weighted(&[(10, None), (1, Some(true)), (1, Some(false))]);
        window.hints.latency = self.one_in(10).then(|| self.random.u32(1..=10));
        window
    }

    /// Mostly row-major, but also transposed, with gaps, or with one row for all.
    fn strides(&mut self, shape: &[usize], role: Role) -> Vec<usize> {
        let mut innermost_first: Vec<usize> = (0..shape.len()).rev().collect();
        if self.one_in(3) {
            self.random.shuffle(&mut innermost_first);
        }
        let mut strides = vec![0; shape.len()];
        let mut next = if self.one_in(12) { self.random.usize(2..4) } else { 1 };
        for axis in innermost_first {
            if role == Role::Input && self.one_in(30) {
                continue;
            }
            strides[axis] = next;
            next *= shape[axis];
            next = self.weighted(&[(6, next), (2, next.next_multiple_of(16)), (1, next + 1)]);
        }
        strides
    }
}
