//! `cutile-kernels` against `f64` references, at ragged shapes.

mod attention;
mod axes;
mod gemm;
mod refusals;
mod rows;
mod scratch;
mod serving;
mod training;

use cutile_runtime::prelude::*;

/// An element type of the library's, with its conversions.
trait Real: cutile_kernels::Real + Mma + Into<f64> {
    /// What a few roundings to this type may add up to.
    const TOLERANCE: f64;
    fn of(value: f32) -> Self;
}

macro_rules! reals {
    ($($ty:ty: $tolerance:literal, $of:expr;)*) => {$(
        impl Real for $ty {
            const TOLERANCE: f64 = $tolerance;
            fn of(value: f32) -> Self {
                $of(value)
            }
        }
    )*};
}
reals! {
    f32: 2e-5, f32::from;
    f16: 2e-3, f16::from_f32;
    bf16: 1.6e-2, bf16::from_f32;
}

/// A tensor of seeded values, and those values.
fn input<T: Real, const R: usize>(
    device: &Device,
    shape: [usize; R],
    seed: u64,
) -> Result<(Tensor<T, R>, Vec<f64>), Error> {
    let values: Vec<T> =
        tests::random(shape.iter().product(), seed).into_iter().map(T::of).collect();
    Ok((device.tensor(shape, &values)?, values.into_iter().map(Into::into).collect()))
}

#[track_caller]
fn expect<T: Real, const R: usize>(
    found: &Tensor<T, R>,
    expected: impl IntoIterator<Item = f64>,
) -> Result<(), Error> {
    tests::assert_close(&found.to_vec()?, &expected.into_iter().collect::<Vec<_>>(), T::TOLERANCE);
    Ok(())
}

fn dot<'a>(a: impl IntoIterator<Item = &'a f64>, b: impl IntoIterator<Item = &'a f64>) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}
