//! Our errors and panics, as Python's exceptions.

use crate::torch::Torch;
use cutile_operations::runtime::Error;
use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    prelude::*,
};
use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

/// The exception for `error`, of the class that PyTorch's own would have.
pub(crate) fn exception(py: Python<'_>, error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::InvalidArgument { .. } => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => Torch::get(py)
            .and_then(|torch| torch.out_of_memory.bind(py).call1((message,)))
            .map_or_else(|failure| failure, PyErr::from_value),
        _ => PyRuntimeError::new_err(message),
    }
}

thread_local! {
    /// The place and the message of this thread's last panic.
    static LAST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Has [`catch_panic`] know where a panic was. An extension module has its own copy of Rust's library, so this
/// changes no other module's hook.
pub(crate) fn note_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            LAST_PANIC.set(Some(panic.to_string()));
            earlier(panic);
        }));
    });
}

/// Calls `work`, and makes a panic a `RuntimeError`. PyO3's own exception for one would pass `except Exception`.
pub(crate) fn catch_panic<T>(name: &str, work: impl FnOnce() -> T) -> PyResult<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| {
        let account = LAST_PANIC.take().unwrap_or_else(|| "panicked on another thread".into());
        PyRuntimeError::new_err(format!("`{name}` {account}"))
    })
}
