//! Calls the driver's functions, and takes their results as plain numbers.
//!
//! `cudarc` declares each result as an enum of the codes of one CUDA version. A newer driver may
//! return a code that the enum lacks, which is undefined behaviour. So we look each function up
//! ourselves, and take only the types of its parameters from `cudarc`.

use super::driver;
use cudarc::driver::{DriverError, sys};
use std::sync::OnceLock;

/// A `CUresult`, which may be any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const STUB_LIBRARY: Self = Self(34);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    pub const ILLEGAL_ADDRESS: Self = Self(700);
    pub const PEER_ACCESS_ALREADY_ENABLED: Self = Self(704);
    pub const MISALIGNED_ADDRESS: Self = Self(716);
    pub const INVALID_ADDRESS_SPACE: Self = Self(717);
    pub const STREAM_CAPTURE_IMPLICIT: Self = Self(906);
    pub const INVALID_CLUSTER_SIZE: Self = Self(912);
}

impl From<DriverError> for Status {
    fn from(error: DriverError) -> Self {
        Self(error.0 as u32)
    }
}

/// The type of a function as `cudarc` declares it.
pub(crate) trait Declaration {
    /// The type of that function in the driver.
    type Function: Copy;
}

macro_rules! declarations {
    () => {
        impl Declaration for unsafe fn() -> sys::CUresult {
            type Function = unsafe extern "C" fn() -> Status;
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Declaration for unsafe fn($first, $($rest),*) -> sys::CUresult {
            type Function = unsafe extern "C" fn($first, $($rest),*) -> Status;
        }
        declarations!($($rest)*);
    };
}
declarations!(A B C D E F G H I J K);

/// A function of the driver, which is looked up at its first use.
pub(crate) struct Symbol {
    name: &'static str,
    function: OnceLock<Option<unsafe extern "C" fn()>>,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, function: OnceLock::new() }
    }

    /// The function, if the driver has it.
    ///
    /// # Safety
    /// `F` is its type, as a function pointer.
    #[inline]
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        let function = self.function.get_or_init(|| driver::function(self.name)).as_ref()?;
        // SAFETY: the caller's, and all function pointers have one layout.
        Some(unsafe { std::mem::transmute_copy(function) })
    }

    /// As [`get`](Self::get), with the parameters of `_declared`.
    ///
    /// # Safety
    /// `_declared` is `cudarc`'s function of this name.
    #[inline]
    pub unsafe fn like<D: Declaration>(&self, _declared: D) -> Option<D::Function> {
        // SAFETY: the caller's, and a `Status` has the layout of a `CUresult`.
        unsafe { self.get() }
    }
}

/// Calls a driver function, and gives its [`Status`]. One that the driver lacks gives `NOT_FOUND`.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::device::calls::{Status, Symbol};
        static SYMBOL: Symbol = Symbol::new(stringify!($function));
        let declared: unsafe fn($($crate::device::calls::status!(@type_of $argument)),*) -> _ =
            cudarc::driver::sys::$function;
        match SYMBOL.like(declared) {
            Some(function) => function($($argument),*),
            None => Status::NOT_FOUND,
        }
    }};
    (@type_of $argument:expr) => { _ };
}
pub(crate) use status;
