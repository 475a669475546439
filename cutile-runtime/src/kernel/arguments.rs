//! The arguments of one launch, without their types.

use crate::tensor::{AsTensorMut, RawTensor, Tensor};
use cutile_lang::{
    __private::{ParamLayout, TensorParam},
    Element,
    shape::Dim,
};
use smallvec::SmallVec;

/// [`AsTensorMut`] by the tensor's whole type, for an output whose rank the macros cannot see.
#[diagnostic::on_unimplemented(message = "expected a mutable `{Whole}`, found `{Self}`")]
pub trait HostOutput<Whole> {
    /// The tensor that the kernel writes.
    fn output(&mut self) -> &Whole;
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize, A: AsTensorMut<T, R>> HostOutput<Tensor<T, R>> for A {
    fn output(&mut self) -> &Tensor<T, R> {
        self.as_tensor_mut()
    }
}

pub(super) const INLINE_SLOTS: usize = 64;

/// What a launcher was given. Up to 8 tensors and 64 words need no allocation.
#[derive(Default)]
pub struct Arguments<'a> {
    /// One for each parameter of the IR.
    pub(super) slots: SmallVec<[u64; INLINE_SLOTS]>,
    pub(super) tensors: SmallVec<[RawTensor<'a>; 8]>,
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

/// The tensor that an output of this tile shape is on the host.
#[diagnostic::on_unimplemented(
    message = "the rank of a kernel's output must be known: write its shape as `S![..]`"
)]
pub trait HostShape {
    /// A tensor of the shape's rank.
    type Tensor<T>;
}

macro_rules! ranks {
    ($($rank:literal: $($axis:ident)*;)*) => {$(
        impl<$($axis: Dim),*> HostShape for ($($axis,)*) {
            type Tensor<T> = Tensor<T, $rank>;
        }
    )*};
}
ranks!(0: ; 1: A; 2: A B; 3: A B C; 4: A B C D; 5: A B C D E; 6: A B C D E F;);
