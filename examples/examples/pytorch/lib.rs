//! A shared library whose kernel PyTorch calls on its own tensors and stream, through DLPack.
//!
//! ```sh
//! cargo build --release -p examples --example pytorch
//! python3 examples/examples/pytorch/run.py target/release/examples/libpytorch.so
//! ```

use cutile_runtime::{dlpack::DLTensor, prelude::*};
use std::{
    cell::RefCell,
    ffi::{CString, c_char, c_void},
    ptr,
};

/// DLPack's code for memory on a CUDA device.
const CUDA: i32 = 2;

#[tile_kernel]
pub(crate) fn swiglu_kernel(out: Out<f32, S![8, 128]>, gate: &Tensor<f32, 2>, up: &Tensor<f32, 2>) {
    assert!(gate.shape() == out.shape() && up.shape() == out.shape(), "the shapes must be equal");
    let gate = gate.load_like(&out);
    out.store(gate / (1.0 + (-gate).exp()) * up.load_like(&out));
}

/// Queues `out = silu(gate) * up` on `stream`. Gives null, or a message that lasts until this
/// thread's next call.
///
/// # Safety
/// The tensors are valid and stay allocated until `stream` has run the work. `stream` is one of
/// their GPU's, and is ignored for tensors on the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn swiglu(
    out: &DLTensor,
    gate: &DLTensor,
    up: &DLTensor,
    stream: *mut c_void,
) -> *const c_char {
    thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());
    // SAFETY: the caller's.
    let launch = || unsafe {
        let device = match out.device.device_type {
            CUDA => Device::from_raw_stream(out.device.device_id as usize, stream)?,
            _ => Device::cpu(),
        };
        let [out, gate, up] = [out, gate, up].map(|x| Tensor::<f32, 2>::from_dltensor(&device, x));
        swiglu_kernel(&mut out?, &gate?, &up?).launch(&device)
    };
    let Err(error) = launch() else { return ptr::null() };
    MESSAGE.set(CString::new(error.to_string()).unwrap_or_default());
    MESSAGE.with_borrow(|message| message.as_ptr())
}
