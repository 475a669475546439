//! A kernel's tensor parameters, as the compiled kernel and its launcher both see them.

use crate::trace::Dims;
use cutile_ir::Elem;
use std::ops::Range;

/// A tensor parameter of a lowered kernel.
#[derive(Clone, Debug)]
pub struct TensorParam {
    /// Its name in the source.
    pub name: &'static str,
    /// Which of the entry's parameters are its address, its extents and its strides.
    pub layout: ParamLayout,
    /// Its element type.
    pub elem: Elem,
    /// Along each axis, the greatest extent of a tile that it is accessed by.
    pub tile: Dims,
    /// How the kernel uses it.
    pub role: Role,
}

/// How a kernel uses a tensor parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It only reads it.
    Input,
    /// Any block may write it.
    Shared,
    /// Each block owns one tile of this shape, or all of them along the `band` axis.
    Owned {
        /// The shape of a tile.
        tile: Dims,
        /// The axis of a band.
        band: Option<usize>,
    },
    /// Its tiles, of this shape, are dealt to the blocks.
    Dealt(Dims),
}

/// Where one tensor lies among the parameters of a kernel's entry.
///
/// An entry takes only pointers and numbers, so a tensor is spread over several parameters in a
/// row: its address, then its extent along each axis, then its stride along each axis. Extents and
/// strides are `i64`s that count elements. A launch passes one 64-bit word for each parameter, so
/// the same positions index its words.
///
/// ```text
/// fn scale(factor: f32, x: &Tensor<f32, 2>)
///
/// position    0        1          2          3          4          5
/// parameter   f32      ptr<f32>   i64        i64        i64        i64
/// word        factor   address    extent 0   extent 1   stride 0   stride 1
/// ```
///
/// This is the only definition of that order. Whatever declares a tensor's parameters, passes its
/// words or states facts about them goes through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamLayout {
    first: usize,
    rank: usize,
}

impl ParamLayout {
    /// The layout of a tensor with `rank` axes that comes after `first` other parameters.
    #[inline]
    pub const fn new(first: usize, rank: usize) -> Self {
        Self { first, rank }
    }

    /// The position of the address.
    #[inline]
    pub const fn address(self) -> usize {
        self.first
    }

    /// The positions of the extents, from axis 0 on.
    #[inline]
    pub const fn extents(self) -> Range<usize> {
        let start = self.address() + 1;
        start..start + self.rank
    }

    /// The positions of the strides, from axis 0 on.
    #[inline]
    pub const fn strides(self) -> Range<usize> {
        let start = self.extents().end;
        start..start + self.rank
    }

    /// The positions of all the tensor's parameters.
    #[inline]
    pub const fn positions(self) -> Range<usize> {
        self.first..self.strides().end
    }

    /// Hands `push` the words of a tensor argument, in the order of their positions.
    #[inline]
    pub fn pass(address: u64, shape: &[usize], strides: &[usize], mut push: impl FnMut(u64)) {
        push(address);
        for numbers in [shape, strides] {
            numbers.iter().for_each(|&number| push(number as u64));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ParamLayout;

    #[test]
    fn each_word_is_passed_at_its_position() {
        let mut words = vec![7];
        ParamLayout::pass(4096, &[3, 5], &[10, 2], |word| words.push(word));
        assert_eq!(words, [7, 4096, 3, 5, 10, 2]);

        let layout = ParamLayout::new(1, 2);
        assert_eq!(words[layout.address()], 4096);
        assert_eq!(words[layout.extents()], [3, 5]);
        assert_eq!(words[layout.strides()], [10, 2]);
        assert_eq!(layout.positions(), 1..words.len());
    }

    #[test]
    fn a_tensor_of_rank_zero_is_its_address_alone() {
        assert_eq!(ParamLayout::new(3, 0).positions(), 3..4);
    }
}
