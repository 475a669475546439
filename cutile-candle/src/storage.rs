//! candle's devices and memory, in our terms.

#[allow(
    unused_imports,
    reason = "with candle's `cuda` feature, its own methods are found first"
)]
use crate::without_cuda::{DeviceWithoutCuda, StorageWithoutCuda};
use candle_core::{CudaStorage, Error, Layout, Result, Storage, WithDType, bail};
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use cutile_operations::{
    Strided,
    runtime::{__private::ForeignBlock, DType, Device, bf16, f16},
};
use std::sync::Arc;

/// Our device for one of candle's: the same stream of the same GPU, or the CPU.
///
/// Its `synchronize` also reports a check that has failed in a kernel, which candle's own does not.
pub fn device(device: &candle_core::Device) -> Result<Device> {
    Place::of(device)?.device()
}

/// Calls `$body` with `$T` as the Rust type that a `candle_core::DType` names, or gives `$otherwise`.
macro_rules! with_type {
    ($dtype:expr, |$T:ident| $body:expr, $otherwise:expr) => {
        with_type!(@ $dtype, $T, $body, $otherwise;
            U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, BF16 bf16, F16 f16, F32 f32, F64 f64, F8E4M3 float8::F8E4M3)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $otherwise:expr; $($variant:ident $ty:ty),*) => {
        match $dtype {
            $(candle_core::DType::$variant => {
                type $T = $ty;
                $body
            })*
            _ => $otherwise,
        }
    };
}

/// The element types that both libraries have.
const TYPES: [(candle_core::DType, DType); 10] = [
    (candle_core::DType::F32, DType::F32),
    (candle_core::DType::BF16, DType::Bf16),
    (candle_core::DType::F16, DType::F16),
    (candle_core::DType::F64, DType::F64),
    (candle_core::DType::F8E4M3, DType::F8E4M3),
    (candle_core::DType::U8, DType::U8),
    (candle_core::DType::U32, DType::U32),
    (candle_core::DType::I16, DType::I16),
    (candle_core::DType::I32, DType::I32),
    (candle_core::DType::I64, DType::I64),
];

pub(crate) fn our_type(dtype: candle_core::DType) -> Option<DType> {
    TYPES.iter().find(|(theirs, _)| *theirs == dtype).map(|(_, ours)| *ours)
}

pub(crate) fn their_type(dtype: DType) -> Option<candle_core::DType> {
    TYPES.iter().find(|(_, ours)| *ours == dtype).map(|(theirs, _)| *theirs)
}

/// A device of candle's that we can run on.
pub(crate) enum Place<'a> {
    Cpu,
    Gpu(&'a candle_core::CudaDevice, Arc<CudaStream>),
}

impl<'a> Place<'a> {
    pub fn of(device: &'a candle_core::Device) -> Result<Self> {
        match device {
            candle_core::Device::Cpu => Ok(Self::Cpu),
            candle_core::Device::Cuda(gpu) => Ok(Self::Gpu(gpu, gpu.cuda_stream())),
            candle_core::Device::Metal(_) => {
                bail!("tile kernels run on CUDA and on the CPU, not on Metal")
            }
        }
    }

    pub fn device(&self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::cpu()),
            Self::Gpu(_, stream) => Device::from_cuda_stream(stream).map_err(Error::wrap),
        }
    }

    /// Where the tensor with this storage and layout lies. On a GPU, the stream then waits for any other that writes it.
    pub fn describe(&self, storage: &Storage, layout: &Layout) -> Result<Strided> {
        let unknown = || Error::UnsupportedDTypeForOp(storage.dtype(), "a tile kernel");
        let dtype = our_type(storage.dtype()).ok_or_else(unknown)?;
        let (base, len) = with_type!(
            storage.dtype(),
            |T| match (self, storage) {
                (Self::Cpu, Storage::Cpu(storage)) => {
                    let elements = storage.as_slice::<T>()?;
                    (elements.as_ptr() as u64, elements.len())
                }
                (Self::Gpu(_, stream), Storage::Cuda(storage)) => {
                    let elements = storage.as_cuda_slice::<T>()?;
                    (elements.device_ptr(stream).0, elements.len())
                }
                _ => bail!("a tensor's storage is not on its device"),
            },
            return Err(unknown())
        );

        // Safe code can give `Tensor::from_storage` a shape that its storage does not fill.
        let mut axes = layout.dims().iter().zip(layout.stride());
        let last = axes.try_fold(layout.start_offset(), |position, (extent, stride)| {
            position.checked_add(extent.saturating_sub(1).checked_mul(*stride)?)
        });
        let offset = match last {
            _ if layout.dims().contains(&0) => 0,
            Some(last) if last < len => layout.start_offset(),
            _ => bail!("a tensor of the shape {:?} reaches past its {len} elements", layout.dims()),
        };
        Ok(Strided {
            dtype,
            shape: layout.dims().into(),
            strides: layout.stride().into(),
            address: base + (offset * dtype.size()) as u64,
        })
    }

    /// New storage for `len` elements, and its address. On a GPU it holds anything.
    pub fn allocate(&self, dtype: candle_core::DType, len: usize) -> Result<(Storage, u64)> {
        with_type!(
            dtype,
            |T| match self {
                Self::Cpu => {
                    let mut elements = Vec::new();
                    elements.try_reserve_exact(len).map_err(Error::wrap)?;
                    elements.resize(len, <T as WithDType>::from_f64(0.0));
                    let address = elements.as_mut_ptr() as u64;
                    Ok((Storage::Cpu(T::to_cpu_storage_owned(elements)), address))
                }
                Self::Gpu(gpu, stream) => {
                    // SAFETY: an operation fills its outputs before anything reads them.
                    let elements = unsafe { stream.alloc::<T>(len) }.map_err(Error::wrap)?;
                    let address = elements.device_ptr(stream).0;
                    Ok((
                        Storage::Cuda(CudaStorage::wrap_cuda_slice(elements, (*gpu).clone())),
                        address,
                    ))
                }
            },
            Err(Error::UnsupportedDTypeForOp(dtype, "a tile kernel"))
        )
    }

    /// Scratch memory from candle's pool.
    pub fn allocate_scratch(&self, bytes: usize) -> Option<ForeignBlock> {
        let Self::Gpu(_, stream) = self else { return None };
        // SAFETY: our tensors fill their memory before anything reads it.
        let block = unsafe { stream.alloc::<u8>(bytes) }.ok()?;
        let address = block.device_ptr(stream).0;
        Some(ForeignBlock { address, owner: Box::new(block) })
    }

    /// Tells `cudarc` that the work queued so far reads `inputs` and writes `outputs`. Once a context has several streams,
    /// it orders them by that.
    pub fn note_uses<'s>(
        &self,
        inputs: impl Iterator<Item = &'s Storage>,
        outputs: impl Iterator<Item = &'s mut Storage>,
    ) -> Result<()> {
        let Self::Gpu(_, stream) = self else { return Ok(()) };
        if !stream.context().is_managing_stream_synchronization() {
            return Ok(());
        }
        // Dropping what these calls give is what marks the use.
        for storage in inputs {
            let Storage::Cuda(buffer) = storage else { continue };
            with_type!(
                storage.dtype(),
                |T| drop(buffer.as_cuda_slice::<T>()?.device_ptr(stream)),
                ()
            );
        }
        for storage in outputs {
            let dtype = storage.dtype();
            let Storage::Cuda(buffer) = storage else { continue };
            with_type!(
                dtype,
                |T| drop(buffer.as_cuda_slice_mut::<T>()?.device_ptr_mut(stream)),
                ()
            );
        }
        Ok(())
    }
}
