//! Operations on candle's CPU device. With `--features candle-core/cuda`, they run on the first GPU instead.

mod gradients;
mod graph;
mod refusals;
mod trials;

use candle_core::{DType, Device, Result, Shape, Tensor, Var, utils::cuda_is_available};
use std::sync::LazyLock;

mod framework {
    pub use cutile_candle::{kernels, prelude::*};
}

static DEVICE: LazyLock<Device> = LazyLock::new(|| new_device().unwrap());

/// With `Device::new_cuda`, driver 580 can hang when a test's thread ends with only candle's work queued.
fn new_device() -> Result<Device> {
    if cuda_is_available() { Device::new_cuda_with_stream(0) } else { Ok(Device::Cpu) }
}

/// Seeded values from -2 to 2, which every float type holds exactly.
fn random(shape: impl Into<Shape>, seed: u64) -> Result<Tensor> {
    let shape = shape.into();
    let mut generator = fastrand::Rng::with_seed(seed);
    let values = (0..shape.elem_count()).map(|_| f32::from(generator.i8(..)) / 64.0);
    Tensor::from_vec(values.collect(), shape, &DEVICE)
}

fn variable(shape: impl Into<Shape>, seed: u64) -> Result<Var> {
    Var::from_tensor(&random(shape, seed)?)
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// Asserts that no element is further from its reference than `tolerance` times the greatest of those.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.dims(), expected.dims());
    let [found, expected] = [found, expected].map(|tensor| values(tensor).unwrap());
    let greatest = expected.iter().fold(0.0, |greatest, value| value.abs().max(greatest));
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * greatest,
            "element {position} is {found}, not {expected}"
        );
    }
}

/// Asserts that `result` is an error whose message has `part`.
#[track_caller]
fn assert_refused<T>(result: Result<T>, part: &str) {
    let message = result.err().expect("it should have been refused").to_string();
    assert!(message.contains(part), "{message}");
}
