//! What `vjp` costs. Each kernel has two forms, which differ only in whether the derivative was worked out by hand.

use super::layers::{EPSILON, gate_gradient, norm_gradient};
use crate::{
    Outcome,
    check::{all, row},
    measure::Bench,
    report,
};
use cutile_runtime::prelude::*;

const WIDTH: usize = 4096;
type Row = Tile<f32, S![1, WIDTH]>;

/// Each block adds up the weight's gradient over its own rows.
#[tile_kernel(worker_warps = 8, occupancy = 2)]
fn rms_norm_kernel<const BY_HAND: bool>(
    dx: Dealt<bf16, S![1, WIDTH]>,
    weight_parts: Out<f32, S![1, WIDTH]>,
    [x, dy]: [&Tensor<bf16, 2>; 2],
    weight: &Tensor<bf16, 1>,
) {
    let scale_of = |x: Row| ((x * x).mean::<1>() + EPSILON).rsqrt();
    let weight: Row = weight.tiles::<S![WIDTH]>().load([0]).cast::<f32>().reshape();
    let mut d_weight = Row::zeros();
    for out in dx {
        let [x, dy] = [x, dy].map(|input| input.load_like(&out).cast::<f32>());
        let (for_x, for_weight) = if BY_HAND {
            let scale = scale_of(x);
            let normalized = x * scale;
            let weighted = dy * weight;
            let along_x = (weighted * normalized).mean::<1>();
            ((weighted - normalized * along_x) * scale, dy * normalized)
        } else {
            let (_, pullback) = vjp(|x: Row, weight: Row| x * scale_of(x) * weight, (x, weight));
            pullback(dy)
        };
        out.store(for_x.cast());
        d_weight += for_weight;
    }
    weight_parts.store(d_weight);
}

#[tile_kernel]
fn silu_mul_kernel<const BY_HAND: bool>(
    d_gate: Out<bf16, S![1, 1024]>,
    d_up: Out<bf16, S![1, 1024]>,
    inputs: [&Tensor<bf16, 2>; 3],
) {
    let [gate, up, dy] = inputs.map(|input| input.load_like(&d_gate).cast::<f32>());
    let (for_gate, for_up) = if BY_HAND {
        let share = gate.sigmoid();
        let silu = gate * share;
        (dy * up * (share + silu * (1.0 - share)), dy * silu)
    } else {
        let (_, pullback) = vjp(|gate, up| gate * gate.sigmoid() * up, (gate, up));
        pullback(dy)
    };
    d_gate.store(for_gate.cast());
    d_up.store(for_up.cast());
}

/// Reports the speed of `run` by `vjp`, over its speed by hand. Its `bool` is `BY_HAND`.
fn compare(
    bench: &mut Bench,
    name: &str,
    shape: [usize; 2],
    mut run: impl FnMut(&Device, &mut Tensor<bf16, 2>, bool) -> Result<(), Error>,
    expected: impl Fn(usize) -> Outcome<Vec<f64>>,
) -> Outcome {
    let mut seconds = |by_hand| {
        bench.checked_seconds(shape, &mut |device, out| run(device, out, by_hand), &expected)
    };
    report(name, seconds(true)?.burst / seconds(false)?.burst, "of the speed by hand");
    Ok(())
}

pub fn rms_norm(bench: &mut Bench, name: &str, [rows]: [usize; 1]) -> Outcome {
    let shape = [rows, WIDTH];
    let [x, dy] = [bench.random(shape)?, bench.random(shape)?];
    let weight = bench.random([WIDTH])?;
    let mut parts = bench.device.empty([2 * bench.device.multiprocessors(), WIDTH])?;
    let run = |device: &Device, dx: &mut Tensor<bf16, 2>, by_hand| {
        let kernel = if by_hand {
            rms_norm_kernel::<true>(dx, &mut parts, [&x, &dy], &weight)
        } else {
            rms_norm_kernel::<false>(dx, &mut parts, [&x, &dy], &weight)
        };
        kernel.launch(device)
    };
    let expected = |i| Ok(norm_gradient(&row(&x, i)?, &all(&weight)?, &row(&dy, i)?, false));
    compare(bench, name, shape, run, expected)
}

pub fn silu_mul(bench: &mut Bench, name: &str, shape: [usize; 2]) -> Outcome {
    let [gate, up, dy] = [bench.random(shape)?, bench.random(shape)?, bench.random(shape)?];
    let mut d_up = bench.device.empty(shape)?;
    let run = |device: &Device, d_gate: &mut Tensor<bf16, 2>, by_hand| {
        let kernel = if by_hand {
            silu_mul_kernel::<true>(d_gate, &mut d_up, [&gate, &up, &dy])
        } else {
            silu_mul_kernel::<false>(d_gate, &mut d_up, [&gate, &up, &dy])
        };
        kernel.launch(device)
    };
    let expected = |i| Ok(gate_gradient(&row(&gate, i)?, &row(&up, i)?, &row(&dy, i)?));
    compare(bench, name, shape, run, expected)
}
