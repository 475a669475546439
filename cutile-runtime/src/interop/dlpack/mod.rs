//! DLPack, by which PyTorch, JAX, CuPy and NumPy exchange tensors without a copy.
//!
//! See [`Tensor::from_dlpack`], [`Tensor::from_dltensor`] and [`Tensor::to_dlpack`], and
//! [`Device::from_raw_stream`] to run on the other library's stream.
//!
//! ```
//! use cutile_runtime::{dlpack::DLManagedTensorVersioned, prelude::*};
//!
//! let device = Device::auto()?;
//! let managed = device.tensor([3], &[1, 2, 3])?.to_dlpack::<DLManagedTensorVersioned>(&device)?;
//! // SAFETY: the struct is ours to give away, and nothing else uses its memory.
//! let x = unsafe { Tensor::<i32, 1>::from_dlpack(&device, managed.as_ptr()) }?;
//! assert_eq!(x.to_vec()?, [1, 2, 3]);
//! # Ok::<(), Error>(())
//! ```

mod abi;

pub use abi::{
    DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};

use crate::{
    Device, Element, Error, InteropError, Tensor, View,
    device::{KeptContext, Owner, Storage},
    tensor::Layout,
};
use std::{ffi::c_void, ptr::NonNull};

/// [`DLManagedTensorVersioned`] or [`DLManagedTensor`].
pub trait Managed: sealed::Managed {}

impl Managed for DLManagedTensorVersioned {}
impl Managed for DLManagedTensor {}

type Deleter<M> = unsafe extern "C" fn(*mut M);

mod sealed {
    use super::{DLTensor, Deleter, InteropError, c_void};

    pub trait Managed: Sized + 'static {
        fn new(tensor: DLTensor, context: *mut c_void, deleter: Deleter<Self>) -> Self;

        /// The tensor, and its flags.
        ///
        /// # Safety
        /// `this` points to a struct of this kind, of any version.
        unsafe fn describe(this: *const Self) -> Result<(DLTensor, u64), InteropError>;

        fn owner(&self) -> (*mut c_void, Option<Deleter<Self>>);
    }
}

impl sealed::Managed for DLManagedTensorVersioned {
    fn new(dl_tensor: DLTensor, manager_ctx: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { version: abi::VERSION, manager_ctx, deleter: Some(deleter), flags: 0, dl_tensor }
    }

    unsafe fn describe(this: *const Self) -> Result<(DLTensor, u64), InteropError> {
        // SAFETY: every version starts with its number, and the rest is read only in ours.
        unsafe {
            match (*this).version {
                DLPackVersion { major: 1, .. } => Ok(((*this).dl_tensor, (*this).flags)),
                DLPackVersion { major, minor } => Err(InteropError::Version { major, minor }),
            }
        }
    }

    fn owner(&self) -> (*mut c_void, Option<Deleter<Self>>) {
        (self.manager_ctx, self.deleter)
    }
}

impl sealed::Managed for DLManagedTensor {
    fn new(dl_tensor: DLTensor, manager_ctx: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { dl_tensor, manager_ctx, deleter: Some(deleter) }
    }

    unsafe fn describe(this: *const Self) -> Result<(DLTensor, u64), InteropError> {
        // SAFETY: the caller's.
        Ok((unsafe { (*this).dl_tensor }, 0))
    }

    fn owner(&self) -> (*mut c_void, Option<Deleter<Self>>) {
        (self.manager_ctx, self.deleter)
    }
}

impl<T: Element, const R: usize> Tensor<T, R> {
    /// Takes over another library's tensor. Its deleter is called, perhaps on another thread, once
    /// this tensor is dropped and the work on it has finished. After an error it is still yours,
    /// and so is the call of its deleter.
    ///
    /// # Safety
    /// `managed` is null, or a valid struct that is yours to give away. Its data is ready in the
    /// order of `device`'s stream, and other access to it does not race with work on this tensor.
    pub unsafe fn from_dlpack<M: Managed>(device: &Device, managed: *mut M) -> Result<Self, Error> {
        // SAFETY: the caller's.
        unsafe { Self::import(device, managed, true) }
    }

    /// A tensor over one that another library keeps. Nothing is tracked or deleted, which suits a
    /// function that PyTorch calls with its own tensors and stream.
    ///
    /// # Safety
    /// `tensor` is valid, and its memory meets the terms of [`from_raw_parts`](Self::from_raw_parts).
    pub unsafe fn from_dltensor(device: &Device, tensor: &DLTensor) -> Result<Self, Error> {
        // SAFETY: the caller's.
        unsafe { Self::described(device, tensor, || Owner::User) }
    }

    /// Shares the tensor with another library, which will use it on the stream of `consumer`: that
    /// stream waits for the work queued so far. The memory lives until this tensor is dropped and
    /// the result's deleter has been called.
    pub fn to_dlpack<M: Managed>(&mut self, consumer: &Device) -> Result<NonNull<M>, Error> {
        consumer.refuse_capture("another library's work")?;
        consumer.expect_own("the tensor to export", self.device())?;
        self.raw().admit_read(consumer, "the tensor to export")?;
        let dtype = DLDataType::of::<T>()?;
        let storage = self.raw().storage.clone();
        consumer.stream().map_or(Ok(()), |stream| storage.lend(stream, true))?;
        let signed = |values: [usize; R]| values.map(|value| value as i64);
        let shape = signed(self.shape());
        let strides = signed(self.strides());
        let export = Export { storage, consumer: consumer.clone(), shape, strides };
        let export = Box::into_raw(Box::new(export));
        let tensor = DLTensor {
            // Consumers commonly ignore `byte_offset`, so it goes into the pointer.
            data: if self.is_empty() { 0 } else { self.address() } as *mut c_void,
            device: match consumer.ordinal() {
                Some(ordinal) => DLDevice { device_type: abi::CUDA, device_id: ordinal as i32 },
                None => DLDevice { device_type: abi::CPU, device_id: 0 },
            },
            ndim: R as i32,
            dtype,
            // SAFETY: `export` is the box just made.
            shape: unsafe { &raw mut (*export).shape }.cast(),
            // SAFETY: as above.
            strides: unsafe { &raw mut (*export).strides }.cast(),
            byte_offset: 0,
        };
        Ok(Box::leak(Box::new(M::new(tensor, export.cast(), delete::<M, R>))).into())
    }

    /// # Safety
    /// As for [`from_dlpack`](Self::from_dlpack).
    unsafe fn import<M: Managed>(
        device: &Device,
        managed: *mut M,
        write: bool,
    ) -> Result<Self, Error> {
        let managed = NonNull::new(managed).ok_or(InteropError::Null)?;
        // SAFETY: that of `from_dlpack`.
        unsafe {
            let (tensor, flags) = M::describe(managed.as_ptr())?;
            if write && flags & abi::READ_ONLY != 0 {
                return Err(InteropError::ReadOnly.into());
            }
            if tensor.dtype.bits < 8 && flags & abi::PADDED != 0 {
                return Err(InteropError::Padded.into());
            }
            Self::described(device, &tensor, || Owner::Immediate(Box::new(Import(managed))))
        }
    }

    /// # Safety
    /// `tensor` is valid, and its memory meets the terms of [`Storage::from_parts`].
    unsafe fn described(
        device: &Device,
        tensor: &DLTensor,
        owner: impl FnOnce() -> Owner,
    ) -> Result<Self, Error> {
        expect_device(device, tensor.device)?;
        if tensor.dtype != DLDataType::of::<T>()? {
            let DLDataType { code, bits, lanes } = tensor.dtype;
            return Err(InteropError::ElementType { expected: T::NAME, code, bits, lanes }.into());
        }
        if usize::try_from(tensor.ndim) != Ok(R) {
            return Err(InteropError::Rank { expected: R, found: tensor.ndim }.into());
        }
        if tensor.shape.is_null() && R > 0 {
            return Err(InteropError::Null.into());
        }
        let read = |values: *const i64, axis: usize| {
            // SAFETY: a valid tensor has a value for each of its axes.
            let value = unsafe { *values.add(axis) };
            usize::try_from(value).map_err(|_| InteropError::Negative { axis, value })
        };
        let mut shape = [0; R];
        for (axis, extent) in shape.iter_mut().enumerate() {
            *extent = read(tensor.shape, axis)?;
        }
        let mut strides = Layout::contiguous(shape, size_of::<T>())?.strides;
        // The stride of an axis of extent 1 means nothing, and may be anything.
        for axis in (0..R).filter(|&axis| shape[axis] > 1 && !tensor.strides.is_null()) {
            strides[axis] = read(tensor.strides, axis)?;
        }
        let layout = Layout::strided(shape, strides, size_of::<T>())?;
        let address = (tensor.data.expose_provenance() as u64).saturating_add(tensor.byte_offset);
        // SAFETY: the caller's.
        unsafe { Self::foreign(device, address, layout, owner) }
    }
}

impl<T: Element, const R: usize> View<'static, T, R> {
    /// As [`Tensor::from_dlpack`], for a tensor that may be read-only.
    ///
    /// # Safety
    /// As for [`Tensor::from_dlpack`].
    pub unsafe fn from_dlpack<M: Managed>(device: &Device, managed: *mut M) -> Result<Self, Error> {
        // SAFETY: the caller's, and a view never writes.
        unsafe { Tensor::import(device, managed, false) }.map(Tensor::into_view)
    }
}

fn expect_device(device: &Device, found: DLDevice) -> Result<(), Error> {
    let found = match (found.device_type, device.ordinal()) {
        (abi::CPU | abi::CUDA_HOST, None) | (abi::CUDA_MANAGED, Some(_)) => return Ok(()),
        (abi::CUDA, Some(ordinal)) if usize::try_from(found.device_id) == Ok(ordinal) => {
            return Ok(());
        }
        (abi::CPU | abi::CUDA_HOST, _) => "cpu".to_owned(),
        (abi::CUDA | abi::CUDA_MANAGED, _) => format!("cuda:{}", found.device_id),
        (other, _) => format!("a device of type {other}"),
    };
    let expected = device.to_string().into();
    Err(Error::WrongDevice { what: "the DLPack tensor".into(), expected, found: found.into() })
}

/// Calls a foreign tensor's deleter when dropped.
struct Import<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call the deleter, and we do nothing else with the struct.
unsafe impl<M: Managed> Send for Import<M> {}
// SAFETY: it has no methods.
unsafe impl<M: Managed> Sync for Import<M> {}

impl<M: Managed> Drop for Import<M> {
    fn drop(&mut self) {
        // SAFETY: the struct was given to us, and this is the one call of its deleter.
        unsafe {
            if let (_, Some(deleter)) = self.0.as_ref().owner() {
                deleter(self.0.as_ptr());
            }
        }
    }
}

/// What an exported struct points into.
struct Export<const R: usize> {
    storage: Storage,
    consumer: Device,
    shape: [i64; R],
    strides: [i64; R],
}

/// # Safety
/// `managed` is null, or came from [`Tensor::to_dlpack`] at rank `R` and has not been deleted.
unsafe extern "C" fn delete<M: Managed, const R: usize>(managed: *mut M) {
    if managed.is_null() {
        return;
    }
    // SAFETY: `to_dlpack` made both boxes, and a deleter is called once.
    let export = unsafe { Box::from_raw(Box::from_raw(managed).owner().0.cast::<Export<R>>()) };
    let Some(stream) = export.consumer.stream() else { return };
    // The consumer calls this at any time.
    let theirs = KeptContext::of_this_thread();
    // Its last work may still be queued. A failure means a lost context.
    let _ = export.storage.lend(stream, true);
    drop((export, theirs));
}
