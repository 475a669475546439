//! The bundle that a wheel carries, so that its users need no `tileiras`.

use crate::{failure::exception, registered::Registered, run::Call};
use cutile_operations::runtime::Bundle;
use pyo3::{prelude::*, types::PyTuple};
use std::path::PathBuf;

/// Installs the file `kernels.bundle` in the folder of `module`, if there is one.
pub(crate) fn install_beside(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let path = module.getattr("__file__")?.extract::<PathBuf>()?.with_file_name("kernels.bundle");
    if path.try_exists()? {
        let bundle = Bundle::read(path).map_err(|error| exception(module.py(), error))?;
        // SAFETY: whoever can write that folder can replace this module's own code.
        unsafe { bundle.install() };
    }
    Ok(())
}

/// Compiles the kernels of `calls`, whose tensors are on the CPU and are never read, into a file.
#[pyfunction]
pub(crate) fn write(
    py: Python<'_>,
    path: PathBuf,
    archs: Vec<String>,
    calls: Vec<(Bound<'_, Registered>, Bound<'_, PyTuple>)>,
) -> PyResult<()> {
    let mut refusal = Ok(());
    let bundle = Bundle::compile(&Vec::from_iter(archs.iter().map(String::as_str)), |device| {
        if refusal.is_ok() {
            refusal = calls.iter().try_for_each(|(operation, arguments)| {
                let operation = operation.get();
                Call::new(py, operation, operation.padded(arguments)?)?.run(Some(device)).map(drop)
            });
        }
        Ok(())
    });
    refusal?;
    bundle.and_then(|bundle| bundle.write(path)).map_err(|error| exception(py, error))
}
