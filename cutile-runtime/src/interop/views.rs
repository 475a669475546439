//! The ways to share a tensor for writing, repeated for the types that stand for a `&mut Tensor`.

use super::{CudaMut, dlpack::Managed};
use crate::{
    device::Device,
    error::Error,
    tensor::{TensorMut, ViewMut},
};
use cutile_lang::Element;
use std::ptr::NonNull;

macro_rules! forward_to_tensor {
    ($($writer:ty),*) => {$(
        impl<T: Element, const R: usize> $writer {
            /// As [`Tensor::as_cuda_mut`](crate::Tensor::as_cuda_mut).
            pub fn as_cuda_mut(&mut self) -> Result<CudaMut<'_, T>, Error> {
                self.inner().as_cuda_mut()
            }

            /// As [`Tensor::to_dlpack`](crate::Tensor::to_dlpack).
            pub fn to_dlpack<M: Managed>(&mut self, consumer: &Device) -> Result<NonNull<M>, Error> {
                self.inner().to_dlpack(consumer)
            }
        }
    )*};
}

forward_to_tensor!(ViewMut<'_, T, R>, TensorMut<T, R>);
