//! DLPack's exchange API: a table of C functions that PyTorch offers, to read its tensors, name its stream and use its
//! allocator. It is the same in every version, so we need not link against any.

use cutile_operations::runtime::{
    __private::ForeignBlock,
    dlpack::{DLDataType, DLDevice, DLManagedTensorVersioned, DLPackVersion, DLTensor},
};
use pyo3::{exceptions::PyImportError, ffi::PyObject, prelude::*, types::PyCapsule};
use std::{
    ffi::{c_char, c_int, c_void},
    mem::MaybeUninit,
    ptr::{self, NonNull},
};

/// The `device_type`s that we run on.
pub(crate) const CPU: i32 = 1;
pub(crate) const CUDA: i32 = 2;

type SetError =
    unsafe extern "C" fn(context: *mut c_void, kind: *const c_char, message: *const c_char);
type Allocate = unsafe extern "C" fn(
    *mut DLTensor,
    *mut *mut DLManagedTensorVersioned,
    *mut c_void,
    SetError,
) -> c_int;

/// `DLPackExchangeAPI`, of major version 1. Each function gives 0 for success.
#[repr(C)]
pub(crate) struct Exchange {
    header: Header,
    allocate: Allocate,
    _managed_from_object: *const c_void,
    _managed_to_object: *const c_void,
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut DLTensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

#[repr(C)]
struct Header {
    version: DLPackVersion,
    /// The table of an earlier version, or null.
    earlier: *const Self,
}

// SAFETY: the table is constant.
unsafe impl Sync for Exchange {}

impl Exchange {
    /// That of the class `torch.Tensor`.
    pub fn of(class: &Bound<'_, PyAny>) -> PyResult<&'static Self> {
        let unsuitable = || {
            PyImportError::new_err(
                "this module needs DLPack's exchange API of version 1, as PyTorch 2.11 has",
            )
        };
        let capsule = class.getattr_opt("__dlpack_c_exchange_api__")?.ok_or_else(unsuitable)?;
        let capsule = capsule.cast_into::<PyCapsule>().map_err(|_| unsuitable())?;
        let mut next = capsule
            .pointer_checked(Some(c"dlpack_exchange_api"))?
            .as_ptr()
            .cast_const()
            .cast::<Header>();
        // SAFETY: every version's table starts with a header, and lives as long as the process.
        while let Some(header) = unsafe { next.as_ref() } {
            if header.version.major == 1 {
                // SAFETY: as above, and this is that version's layout.
                let table = unsafe { &*next.cast::<Self>() };
                return table.describe.map(|_| table).ok_or_else(unsuitable);
            }
            next = header.earlier;
        }
        Err(unsuitable())
    }

    /// Where `tensor` lies. The shape and the strides are valid until Python code next runs.
    ///
    /// # Safety
    /// It is an instance of `torch.Tensor`.
    pub unsafe fn describe(&self, tensor: &Bound<'_, PyAny>) -> PyResult<DLTensor> {
        let describe = self.describe.expect("`of` has seen it");
        let mut described = MaybeUninit::uninit();
        // SAFETY: the caller's. It fills in the struct, or sets a Python exception.
        unsafe {
            match describe(tensor.as_ptr(), described.as_mut_ptr()) {
                0 => Ok(described.assume_init()),
                _ => Err(PyErr::fetch(tensor.py())),
            }
        }
    }

    /// The stream that this thread's PyTorch calls use on a GPU.
    pub fn current_stream(&self, py: Python<'_>, ordinal: i32) -> PyResult<*mut c_void> {
        let mut stream = ptr::null_mut();
        // SAFETY: it writes one handle, or sets a Python exception.
        match unsafe { (self.current_stream)(CUDA, ordinal, &mut stream) } {
            0 => Ok(stream),
            _ => Err(PyErr::fetch(py)),
        }
    }

    /// Memory from PyTorch's caching allocator, for the current stream.
    pub fn allocate(&self, device: DLDevice, bytes: usize) -> Option<ForeignBlock> {
        /// Running out of memory is the only failure, which our own error describes.
        unsafe extern "C" fn ignore(_: *mut c_void, _: *const c_char, _: *const c_char) {}

        let mut len = i64::try_from(bytes).ok()?;
        let mut prototype = DLTensor {
            data: ptr::null_mut(),
            device,
            ndim: 1,
            dtype: DLDataType { code: 1, bits: 8, lanes: 1 },
            shape: &raw mut len,
            strides: ptr::null_mut(),
            byte_offset: 0,
        };
        let mut managed = ptr::null_mut();
        // SAFETY: the prototype is valid, and on success the struct is ours.
        unsafe {
            if (self.allocate)(&mut prototype, &mut managed, ptr::null_mut(), ignore) != 0 {
                return None;
            }
            let managed = NonNull::new(managed)?;
            let address = address_of(&managed.as_ref().dl_tensor);
            Some(ForeignBlock { address, owner: Box::new(Allocated(managed)) })
        }
    }
}

pub(crate) fn address_of(tensor: &DLTensor) -> u64 {
    tensor.data.expose_provenance() as u64 + tensor.byte_offset
}

/// Gives a block back to PyTorch when dropped.
struct Allocated(NonNull<DLManagedTensorVersioned>);

// SAFETY: any thread may call a deleter.
unsafe impl Send for Allocated {}
// SAFETY: it has no methods.
unsafe impl Sync for Allocated {}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the struct is ours, and this is the one call of its deleter.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter {
                deleter(self.0.as_ptr());
            }
        }
    }
}
