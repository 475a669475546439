//! Workloads that the bandwidth of memory limits. Each counts the bytes that must be read and written.

use crate::{
    Outcome, Workload,
    check::{self, all, dot, row},
    measure::Bench,
    plain, report_rates, workload,
};
use cutile_kernels as kernels;
use cutile_runtime::prelude::*;

const ROWS: [usize; 2] = [32768, 4096];
const EPSILON: f32 = 1e-5;

pub fn workloads() -> Vec<Workload> {
    vec![
        workload("add f32 2^28", add),
        workload("transpose bf16 16384^2", transpose),
        workload("softmax bf16 32768x4096", |bench, name| softmax(bench, name, ROWS)),
        workload("rms_norm bf16 32768x4096", rms_norm),
        workload("layer_norm bf16 32768x4096", layer_norm),
        workload("add_rms_norm bf16 32768x4096", add_rms_norm),
        workload("silu_mul bf16 32768x4096", silu_mul),
        workload("softmax bf16 4096x50257", |bench, name| softmax(bench, name, [4096, 50257])),
        workload("plain softmax f32 32768x4096", plain_softmax),
        workload("gather f32 2^26", gather::<true>),
        workload("gather_or f32 2^26", gather::<false>),
    ]
}

/// Checks and times `run`, which moves `passes` times as many bytes as its output has.
fn measure<T: Float + Into<f64>>(
    bench: &mut Bench,
    name: &str,
    (shape, passes): ([usize; 2], usize),
    mut run: impl FnMut(&Device, &mut Tensor<T, 2>) -> Result<(), Error>,
    expected: impl Fn(usize) -> Outcome<Vec<f64>>,
) -> Outcome {
    let seconds = bench.checked_seconds(shape, &mut run, expected)?;
    report_rates(
        name,
        (passes * shape[0] * shape[1] * size_of::<T>()) as f64 / 1e9,
        seconds,
        "GB/s",
    );
    Ok(())
}

fn zip(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}

/// The row over the root of its mean square, times `weight`.
fn normalized(row: &[f64], weight: &[f64]) -> Vec<f64> {
    let root = (dot(row, row) / row.len() as f64 + f64::from(EPSILON)).sqrt();
    zip(row, weight, |x, weight| x / root * weight)
}

fn add(bench: &mut Bench, name: &str) -> Outcome {
    let shape = [1 << 14; 2];
    let line = [1 << 28];
    let a = bench.random::<f32, 2>(shape)?;
    let b = bench.random::<f32, 2>(shape)?;
    let flat_a = a.reshape(line)?;
    let flat_b = b.reshape(line)?;
    let run = |device: &Device, y: &mut Tensor<f32, 2>| {
        kernels::add(device, &mut y.reshape_mut(line)?, &flat_a, &flat_b)
    };
    measure(bench, name, (shape, 3), run, |i| Ok(zip(&row(&a, i)?, &row(&b, i)?, |a, b| a + b)))
}

fn transpose(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random::<bf16, 2>([16384; 2])?;
    measure(
        bench,
        name,
        (x.shape(), 2),
        |device, y| kernels::transpose(device, y, &x),
        |i| row(&x.transpose(), i),
    )
}

fn softmax(bench: &mut Bench, name: &str, shape: [usize; 2]) -> Outcome {
    let x = bench.random::<bf16, 2>(shape)?;
    measure(
        bench,
        name,
        (shape, 2),
        |device, y| kernels::softmax(device, y, &x),
        |i| Ok(check::softmax(&row(&x, i)?)),
    )
}

fn plain_softmax(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random::<f32, 2>(ROWS)?;
    let run =
        |device: &Device, y: &mut Tensor<f32, 2>| plain::softmax::<1, 4096>(y, &x).launch(device);
    measure(bench, name, (ROWS, 2), run, |i| Ok(check::softmax(&row(&x, i)?)))
}

/// Looks up scattered positions in a table that fits the cache, where a check shows the most.
fn gather<const CHECKED: bool>(bench: &mut Bench, name: &str) -> Outcome {
    const TABLE: usize = 1 << 12;
    let shape = [1 << 13; 2];
    let position = |at: usize| (at.wrapping_mul(0x9e37_79b9) >> 16) % TABLE;
    let positions = Vec::from_iter((0..shape[0] * shape[1]).map(|at| position(at) as i32));
    let positions = bench.device.tensor(shape, &positions)?;
    let table = bench.random::<f32, 1>([TABLE])?;
    let values = all(&table)?;
    let run = |device: &Device, y: &mut Tensor<f32, 2>| {
        plain::gather::<CHECKED>(y, &table, &positions).launch(device)
    };
    let expected = |i| Ok((0..shape[1]).map(|j| values[position(i * shape[1] + j)]).collect());
    measure(bench, name, (shape, 2), run, expected)
}

fn rms_norm(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random::<bf16, 2>(ROWS)?;
    let weight = bench.random([ROWS[1]])?;
    let expected = |i| Ok(normalized(&row(&x, i)?, &all(&weight)?));
    measure(
        bench,
        name,
        (ROWS, 2),
        |device, y| kernels::rms_norm(device, y, &x, &weight, EPSILON),
        expected,
    )
}

fn layer_norm(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random::<bf16, 2>(ROWS)?;
    let weight = bench.random([ROWS[1]])?;
    let bias = bench.random([ROWS[1]])?;
    let expected = |i| {
        let row = row(&x, i)?;
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        let centred: Vec<f64> = row.iter().map(|x| x - mean).collect();
        Ok(zip(&normalized(&centred, &all(&weight)?), &all(&bias)?, |x, bias| x + bias))
    };
    measure(
        bench,
        name,
        (ROWS, 2),
        |device, y| kernels::layer_norm(device, y, &x, &weight, &bias, EPSILON),
        expected,
    )
}

fn add_rms_norm(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random::<bf16, 2>(ROWS)?;
    let before = bench.random::<bf16, 2>(ROWS)?;
    let weight = bench.random([ROWS[1]])?;
    let mut residual = before.contiguous()?;
    let expected =
        |i| Ok(normalized(&zip(&row(&x, i)?, &row(&before, i)?, |a, b| a + b), &all(&weight)?));
    measure(
        bench,
        name,
        (ROWS, 4),
        |device, y| kernels::add_rms_norm(device, y, &mut residual, &x, &weight, EPSILON),
        expected,
    )
}

fn silu_mul(bench: &mut Bench, name: &str) -> Outcome {
    let gate = bench.random::<bf16, 2>(ROWS)?;
    let up = bench.random::<bf16, 2>(ROWS)?;
    let expected =
        |i| Ok(zip(&row(&gate, i)?, &row(&up, i)?, |gate, up| gate / (1.0 + (-gate).exp()) * up));
    measure(bench, name, (ROWS, 3), |device, y| kernels::silu_mul(device, y, &gate, &up), expected)
}
