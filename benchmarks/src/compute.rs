//! Workloads that the tensor cores limit.

use crate::{
    Outcome, Workload,
    check::{self, all, dot, row},
    measure::Bench,
    plain, report_rates, workload,
};
use cutile_kernels::{self as kernels, Attention, Fusion, GeluTanh};
use cutile_runtime::prelude::*;

/// Rows, outputs and inputs of linear layers in language models, as in `peers.py`.
const LINEAR_SHAPES: [[usize; 3]; 10] = [
    [1, 4096, 4096],
    [16, 14336, 4096],
    [64, 4096, 14336],
    [128, 4096, 4096],
    [512, 6144, 4096],
    [1000, 3000, 2000],
    [1024, 50257, 768],
    [2048, 14336, 4096],
    [4096, 4096, 14336],
    [8192, 768, 3072],
];

/// Sequences, heads, tokens and the size of a head.
pub const HEADS: [usize; 4] = [4, 32, 4096, 128];

pub fn workloads() -> Vec<Workload> {
    let mut all = vec![
        workload("gemm bf16 4096^3", |bench, name| gemm(bench, name, 4096)),
        workload("gemm bf16 8192^3", |bench, name| gemm(bench, name, 8192)),
        workload("gemm fp8 to bf16 4096^3", converted_gemm::<f8e4m3, bf16>),
        workload("gemm tf32 to f32 4096^3", converted_gemm::<tf32, f32>),
        workload("gemm+bias+gelu bf16 4096^3", gemm_bias_gelu),
        workload("plain gemm bf16 to f32 4096^3", plain_gemm::<true>),
        workload("unchecked gemm bf16 to f32 4096^3", plain_gemm::<false>),
        workload("attention bf16 4x32x4096x128", |bench, name| {
            library_attention(bench, name, false, None)
        }),
        workload("attention causal bf16 4x32x4096x128", |bench, name| {
            library_attention(bench, name, true, None)
        }),
        workload("attention causal with lengths bf16 4x32x4096x128", |bench, name| {
            let lengths = bench.device.full([HEADS[0]], HEADS[2] as i32)?;
            library_attention(bench, name, true, Some(&lengths))
        }),
        workload("plain attention bf16 4x32x4096x128", plain_attention::<true>),
        workload("unchecked attention bf16 4x32x4096x128", plain_attention::<false>),
    ];
    all.extend(LINEAR_SHAPES.map(|[m, n, k]| {
        workload(format!("linear bf16 {m}x{n}x{k}"), move |bench, name| {
            linear(bench, name, [m, n, k])
        })
    }));
    all
}

/// Checks and times `run`, whose result is `finish(column, a × b)`.
fn product<T: Float + Into<f64>>(
    bench: &mut Bench,
    name: &str,
    [a, b]: [&Tensor<bf16, 2>; 2],
    mut run: impl FnMut(&Device, &mut Tensor<T, 2>) -> Result<(), Error>,
    finish: impl Fn(usize, f64) -> f64,
) -> Outcome {
    let [m, k] = a.shape();
    let n = b.shape()[1];
    let columns = all(&b.transpose())?;
    let expected = |i| {
        row(a, i).map(|row| {
            columns.chunks(k).enumerate().map(|(j, column)| finish(j, dot(&row, column))).collect()
        })
    };
    let seconds = bench.checked_seconds([m, n], &mut run, expected)?;
    report_rates(name, (2 * m * n * k) as f64 / 1e12, seconds, "TFLOP/s");
    Ok(())
}

fn gemm(bench: &mut Bench, name: &str, n: usize) -> Outcome {
    let a = bench.random([n, n])?;
    let b = bench.random([n, n])?;
    product::<bf16>(
        bench,
        name,
        [&a, &b],
        |device, c| kernels::matmul(device, c, &a, &b),
        |_, sum| sum,
    )
}

#[tile_kernel]
fn convert<T: AnyFloat, U: AnyFloat>(y: Out<U, S![8, 128]>, x: &Tensor<T, 2>) {
    y.store(x.load_like(&y).cast());
}

/// `a × bᵀ`, for operands of type `T`.
fn converted_gemm<T: Mma + AnyFloat, U: Float + Into<f64>>(
    bench: &mut Bench,
    name: &str,
) -> Outcome {
    // An operand, and the same values in `bf16` for the reference.
    let mut operand = || {
        let mut wide = bench.random([4096; 2])?;
        let mut narrow = bench.device.zeros([4096; 2])?;
        convert::<bf16, T>(&mut narrow, &wide).launch(&bench.device)?;
        convert::<T, bf16>(&mut wide, &narrow).launch(&bench.device)?;
        Ok::<_, Error>((narrow, wide))
    };
    let (a, left) = operand()?;
    let (b, right) = operand()?;
    let run =
        |device: &Device, c: &mut Tensor<U, 2>| kernels::matmul(device, c, &a, &b.transpose());
    product(bench, name, [&left, &right.transpose()], run, |_, sum| sum)
}

fn plain_gemm<const CHECKED: bool>(bench: &mut Bench, name: &str) -> Outcome {
    let a = bench.random([4096; 2])?;
    let b = bench.random([4096; 2])?;
    product(
        bench,
        name,
        [&a, &b],
        |device, c| plain::gemm::<128, 256, 32, CHECKED>(c, &a, &b).launch(device),
        |_, sum| sum,
    )
}

fn linear(bench: &mut Bench, name: &str, [m, n, k]: [usize; 3]) -> Outcome {
    let x = bench.random([m, k])?;
    let weights = bench.random([n, k])?;
    let weights = weights.transpose();
    product::<bf16>(
        bench,
        name,
        [&x, &weights],
        |device, c| kernels::matmul(device, c, &x, &weights),
        |_, sum| sum,
    )
}

fn gemm_bias_gelu(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random([4096; 2])?;
    let weights = bench.scaled([4096; 2], 1.0 / 64.0)?;
    let bias = bench.random::<bf16, 1>([4096])?;
    let weights = weights.transpose();
    let offsets = all(&bias)?;
    let gelu = |j: usize, sum: f64| {
        let x = sum + offsets[j];
        0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    };
    let fusion = Fusion::new().bias(&bias).epilogue(GeluTanh);
    product::<bf16>(
        bench,
        name,
        [&x, &weights],
        |device, c| kernels::matmul_fused(device, c, &x, &weights, fusion),
        gelu,
    )
}

/// Checks and times `run`. Its output and its three inputs have a row for each token of each head.
fn attention(
    bench: &mut Bench,
    name: &str,
    causal: bool,
    run: impl Fn(&Device, &mut Tensor<bf16, 2>, [&Tensor<bf16, 2>; 3]) -> Result<(), Error>,
) -> Outcome {
    let [sequences, heads, tokens, size] = HEADS;
    let shape = [sequences * heads * tokens, size];
    let q = bench.random(shape)?;
    let k = bench.random(shape)?;
    let v = bench.random(shape)?;
    let expected = |i: usize| {
        let first = i - i % tokens;
        let seen = first..if causal { i + 1 } else { first + tokens };
        let keys = all(&*k.narrow(0, seen.clone())?)?;
        let values = all(&*v.narrow(0, seen)?)?;
        Ok(check::attend(&row(&q, i)?, &keys, &values))
    };
    let seconds = bench.checked_seconds(
        shape,
        &mut |device, out| run(device, out, [&q, &k, &v]),
        expected,
    )?;
    report_rates(
        name,
        (4 * shape[0] * tokens * size / (1 + usize::from(causal))) as f64 / 1e12,
        seconds,
        "TFLOP/s",
    );
    Ok(())
}

fn library_attention(
    bench: &mut Bench,
    name: &str,
    causal: bool,
    lengths: Option<&Tensor<i32, 1>>,
) -> Outcome {
    let options = Attention::new().causal(causal);
    let options = lengths.map_or(options, |lengths| options.lengths(lengths));
    attention(bench, name, causal, |device, out, [q, k, v]| {
        let q = q.reshape(HEADS)?;
        let k = k.reshape(HEADS)?;
        let v = v.reshape(HEADS)?;
        kernels::attention(device, &mut out.reshape_mut(HEADS)?, &q, &k, &v, options)
    })
}

fn plain_attention<const CHECKED: bool>(bench: &mut Bench, name: &str) -> Outcome {
    let shape = [HEADS[0] * HEADS[1], HEADS[2], HEADS[3]];
    attention(bench, name, false, |device, out, [q, k, v]| {
        plain::attention::<CHECKED>(
            &mut out.reshape_mut(shape)?,
            &q.reshape(shape)?,
            &k.reshape(shape)?,
            &v.reshape(shape)?,
        )
        .launch(device)
    })
}
