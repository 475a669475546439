//! Lets this crate use candle's CUDA types whether or not candle has its `cuda` feature.
//!
//! With that feature, the types have methods of these names, and Rust prefers a type's own method to a trait's. Without it,
//! these traits stand in, and no tensor can be on a GPU to call them. So users choose no feature of ours.

#![allow(dead_code, reason = "with candle's `cuda` feature, nothing calls these")]

use candle_core::{CudaDevice, CudaStorage, Error, Result};
use cudarc::driver::{CudaSlice, CudaStream};
use std::sync::Arc;

pub(crate) trait DeviceWithoutCuda {
    fn cuda_stream(&self) -> Arc<CudaStream> {
        unreachable!("candle makes no GPU device without its `cuda` feature")
    }
}

impl DeviceWithoutCuda for CudaDevice {}

pub(crate) trait StorageWithoutCuda: Sized {
    fn as_cuda_slice<T>(&self) -> Result<&CudaSlice<T>> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    fn as_cuda_slice_mut<T>(&mut self) -> Result<&mut CudaSlice<T>> {
        Err(Error::NotCompiledWithCudaSupport)
    }

    fn wrap_cuda_slice<T>(_slice: CudaSlice<T>, _device: CudaDevice) -> Self {
        unreachable!("candle makes no GPU device without its `cuda` feature")
    }
}

impl StorageWithoutCuda for CudaStorage {}
