//! The arguments of one launch, without their types.

use crate::tensor::{RawTensor, Tensor};
use cutile_lang::{
    __private::{Given, ParamLayout, TensorParam},
    Element,
};
use smallvec::SmallVec;

pub(super) const INLINE_SLOTS: usize = 64;

/// What a launcher was given. Up to 8 tensors and 64 words need no allocation.
#[derive(Default)]
pub struct Arguments<'a> {
    /// One for each parameter of the IR.
    pub(super) slots: SmallVec<[u64; INLINE_SLOTS]>,
    pub(super) tensors: SmallVec<[RawTensor<'a>; 8]>,
    /// Which options were passed.
    pub(super) given: Given,
}

impl<'a> Arguments<'a> {
    /// Passes a number's bits.
    #[inline]
    pub fn slot(&mut self, bits: u64) {
        self.slots.push(bits);
    }

    /// Passes a tensor. If the kernel writes it, the launcher's signature holds it by `&mut`.
    #[inline]
    pub fn tensor<T: Element, const R: usize>(&mut self, tensor: &'a Tensor<T, R>) {
        // Single pushes stay inline, where extending by a slice calls `memmove`.
        let push = |word| self.slots.push(word);
        ParamLayout::pass(tensor.address(), &tensor.shape(), &tensor.strides(), push);
        self.tensors.push(tensor.raw());
    }

    /// Whether these are what a kernel with these tensors and this many parameters takes. Both sides
    /// come from code outside this crate: the macro's, and each `KernelArg`'s.
    pub(super) fn fit(&self, params: &[TensorParam], slots: usize) -> bool {
        let fits = |(tensor, param): (&RawTensor<'_>, &TensorParam)| {
            (tensor.element_size, tensor.shape.len(), tensor.address)
                == (param.elem.bytes(), param.tile.len(), self.slots[param.layout.address()])
        };
        (self.slots.len(), self.tensors.len()) == (slots, params.len())
            && self.tensors.iter().zip(params).all(fits)
    }
}
