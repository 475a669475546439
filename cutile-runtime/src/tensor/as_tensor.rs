//! The traits by which one function takes a tensor, a view, or a user's type that holds a tensor.

use super::{Tensor, TensorMut, ViewMut};
use std::ops::{Deref, DerefMut};

/// A tensor to read, for a launch or a copy: a [`Tensor`], or anything that dereferences to one, such
/// as a view. A type of yours that holds a tensor may implement it.
#[diagnostic::on_unimplemented(
    message = "expected a `Tensor<{T}, {R}>`, found `{Self}`",
    note = "on the host, copy data to a tensor with `device.tensor(..)`; a kernel can call only a `#[tile_fn]`, not another kernel"
)]
pub trait AsTensor<T, const R: usize> {
    /// The tensor.
    fn as_tensor(&self) -> &Tensor<T, R>;
}

/// A tensor to write, for a launch or a copy: a [`Tensor`], a [`ViewMut`], or anything that dereferences
/// mutably to a tensor. A type of yours that holds one may implement it, by calling the tensor's own.
#[diagnostic::on_unimplemented(
    message = "expected a mutable `Tensor<{T}, {R}>`, found `{Self}`",
    note = "on the host, copy data to a tensor with `device.tensor(..)`; a kernel can call only a `#[tile_fn]`, not another kernel"
)]
pub trait AsTensorMut<T, const R: usize> {
    /// The tensor, to write its elements.
    fn as_tensor_mut(&mut self) -> &mut TensorMut<T, R>;
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensor<T, R> for Tensor<T, R> {
    fn as_tensor(&self) -> &Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensorMut<T, R> for Tensor<T, R> {
    fn as_tensor_mut(&mut self) -> &mut TensorMut<T, R> {
        TensorMut::of(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize, D: Deref<Target = Tensor<T, R>>> AsTensor<T, R> for D {
    fn as_tensor(&self) -> &Tensor<T, R> {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize, D: DerefMut<Target = Tensor<T, R>>> AsTensorMut<T, R> for D {
    fn as_tensor_mut(&mut self) -> &mut TensorMut<T, R> {
        TensorMut::of(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensorMut<T, R> for ViewMut<'_, T, R> {
    fn as_tensor_mut(&mut self) -> &mut TensorMut<T, R> {
        TensorMut::of(self.inner())
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensorMut<T, R> for TensorMut<T, R> {
    fn as_tensor_mut(&mut self) -> &mut Self {
        self
    }
}

// What `as_tensor_mut` gives can be borrowed again, as a `&mut Tensor` can.
#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensor<T, R> for &mut TensorMut<T, R> {
    fn as_tensor(&self) -> &Tensor<T, R> {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T, const R: usize> AsTensorMut<T, R> for &mut TensorMut<T, R> {
    fn as_tensor_mut(&mut self) -> &mut TensorMut<T, R> {
        self
    }
}
