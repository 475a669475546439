//! Finds NVIDIA's driver and turns its status codes into errors.
//!
//! `cudarc` panics when the library or a symbol is missing, so nothing calls it before [`gpus`].

use super::calls::{Status, Symbol, status};
use crate::Error;
use libloading::Library;
use std::{
    ffi::{CStr, c_char},
    ptr,
    sync::OnceLock,
};

/// The oldest driver that loads what `tileiras` writes, as `cuDriverGetVersion` counts.
const OLDEST: i32 = 13_000;

/// In the order that `cudarc` tries them, so that we inspect the library that it will use.
const LIBRARIES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];

/// Why no GPU can be used.
#[derive(Clone, Debug)]
pub(super) enum Unavailable {
    /// The machine has no driver or no GPU.
    Absent(&'static str),
    /// It has a driver that does not work.
    Broken(String),
}

impl From<Unavailable> for Error {
    fn from(unavailable: Unavailable) -> Self {
        match unavailable {
            Unavailable::Absent(reason) => Self::NoGpu { reason },
            Unavailable::Broken(reason) => Self::BrokenDriver { reason },
        }
    }
}

/// Initializes the driver and counts the GPUs, of which there is at least one.
pub(super) fn gpus() -> Result<usize, Unavailable> {
    static GPUS: OnceLock<Result<usize, Unavailable>> = OnceLock::new();
    GPUS.get_or_init(probe).clone()
}

fn probe() -> Result<usize, Unavailable> {
    const NO_GPU: Unavailable = Unavailable::Absent("NVIDIA's driver reports no GPU");
    library()?;
    let require = |symbol: &str| match function(symbol) {
        Some(_) => Ok(()),
        None => Err(Unavailable::Broken(format!("its library has no function `{symbol}`"))),
    };
    let check = |call: &str, status: Status| match status {
        Status::SUCCESS => Ok(()),
        Status::NO_DEVICE => Err(NO_GPU),
        Status::STUB_LIBRARY => Err(Unavailable::Broken(
            "the library found is the toolkit's stub; take `stubs` off `LD_LIBRARY_PATH`".into(),
        )),
        _ => Err(Unavailable::Broken(format!("`{call}` failed: {}", describe(status)))),
    };
    ["cuInit", "cuDriverGetVersion", "cuDeviceGetCount", "cuGetErrorName", "cuGetErrorString"]
        .into_iter()
        .try_for_each(require)?;
    let mut version = 0;
    let mut count = 0;
    // SAFETY: the functions exist, and write only through the pointers given.
    unsafe {
        check("cuInit", status!(cuInit(0)))?;
        check("cuDriverGetVersion", status!(cuDriverGetVersion(&mut version)))?;
        check("cuDeviceGetCount", status!(cuDeviceGetCount(&mut count)))?;
    }
    if count <= 0 {
        return Err(NO_GPU);
    }
    // Every other function that we call is older than this, so none can be missing.
    if version < OLDEST {
        return Err(Unavailable::Broken(format!(
            "it supports CUDA {}.{}, and tile kernels need CUDA 13.0 (driver 580) or later",
            version / 1000,
            version % 1000 / 10
        )));
    }
    Ok(count as usize)
}

/// The driver's function of this name, whose real type the caller must know.
pub(super) fn function(name: &str) -> Option<unsafe extern "C" fn()> {
    // SAFETY: the symbol is only looked up, never called through this type.
    unsafe { library().ok()?.get(name.as_bytes()) }.ok().map(|symbol| *symbol)
}

fn library() -> Result<&'static Library, Unavailable> {
    static LIBRARY: OnceLock<Result<&'static Library, Unavailable>> = OnceLock::new();
    LIBRARY.get_or_init(open).clone()
}

fn open() -> Result<&'static Library, Unavailable> {
    let mut failure = Unavailable::Absent("NVIDIA's driver is not installed");
    for name in LIBRARIES {
        // SAFETY: the driver's initializers have no preconditions.
        match unsafe { Library::new(name) } {
            // The driver starts threads, so it must never be unloaded.
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => {
                let cause = std::error::Error::source(&error);
                let text = cause.map_or_else(|| error.to_string(), ToString::to_string);
                // The loader gives no code, but it names a file that it found by its whole path,
                // and a missing dependency by that one's name.
                let missing = text.starts_with(&format!("{name}: "))
                    || text.contains(&format!("library {name}: "));
                if cfg!(target_os = "linux") && !missing {
                    failure = Unavailable::Broken(format!("`{name}` does not load: {text}"));
                }
            }
        }
    }
    Err(failure)
}

/// The driver's own words for a status, or else its number.
pub(super) fn describe(status: Status) -> String {
    type Lookup = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    static TEXT: Symbol = Symbol::new("cuGetErrorString");
    static NAME: Symbol = Symbol::new("cuGetErrorName");
    let look_up = |symbol: &Symbol| {
        let mut text = ptr::null();
        // SAFETY: both functions have this type, and point `text` at a static string if they succeed.
        unsafe {
            let known = symbol.get::<Lookup>()?(status, &mut text) == Status::SUCCESS;
            (known && !text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    match (look_up(&TEXT), look_up(&NAME)) {
        (Some(text), Some(name)) => format!("{text} ({name})"),
        _ => format!("error {}", status.0),
    }
}

/// Whether a status reports a fault in a kernel, after which every call on the context fails.
pub(super) fn is_sticky(status: Status) -> bool {
    matches!(status.0, 226 | 700 | 702 | 710 | 714..=719 | 721)
}

/// The error for a failed call.
#[cold]
pub(super) fn error(call: &'static str, status: Status) -> Error {
    let mut description = describe(status);
    if status == Status::INVALID_CLUSTER_SIZE {
        description += "\nhelp: this GPU has no room for so large a cluster: lower the hint `ctas`";
    }
    Error::Driver { call, code: status.0, description: description.into() }
}

/// The result of a call that needs no context.
pub(super) fn check(call: &'static str, status: Status) -> Result<(), Error> {
    if status == Status::SUCCESS { Ok(()) } else { Err(error(call, status)) }
}

/// Calls a driver function, and names it in the error. The context must be current.
macro_rules! call {
    ($context:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $context.check(
            stringify!($function),
            $crate::device::calls::status!($function($($argument),*)),
        )
    };
}
pub(crate) use call;
