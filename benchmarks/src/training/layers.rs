//! The layers that memory limits, each forward and then backward. The gradient of the first input is checked.

use crate::{
    Outcome,
    check::{self, all, dot, row},
    measure::Bench,
    report_rates,
};
use cutile_kernels as kernels;
use cutile_runtime::prelude::*;

pub const EPSILON: f32 = 1e-5;

/// The gradient of one row of an RMS norm, or if it `centres` of a layer norm.
pub fn norm_gradient(x: &[f64], weight: &[f64], dy: &[f64], centres: bool) -> Vec<f64> {
    let len = x.len() as f64;
    let centred = |values: Vec<f64>| {
        let mean = if centres { values.iter().sum::<f64>() / len } else { 0.0 };
        Vec::from_iter(values.iter().map(|value| value - mean))
    };
    let x = centred(x.to_vec());
    let weighted = centred(dy.iter().zip(weight).map(|(dy, weight)| dy * weight).collect());
    let variance = dot(&x, &x) / len + f64::from(EPSILON);
    let along_x = dot(&weighted, &x) / len / variance;
    weighted.iter().zip(x).map(|(weighted, x)| (weighted - x * along_x) / variance.sqrt()).collect()
}

/// The gradient of one row of the gate.
pub fn gate_gradient(gate: &[f64], up: &[f64], dy: &[f64]) -> Vec<f64> {
    let slope = |gate: f64| {
        let share = 1.0 / (1.0 + (-gate).exp());
        share * (1.0 + gate * (1.0 - share))
    };
    (0..gate.len()).map(|j| slope(gate[j]) * up[j] * dy[j]).collect()
}

pub fn norm<const CENTRES: bool>(bench: &mut Bench, name: &str, shape: [usize; 2]) -> Outcome {
    let [x, dy] = [bench.random::<bf16, 2>(shape)?, bench.random(shape)?];
    let [weight, bias] = [bench.random::<bf16, 1>([shape[1]])?, bench.random([shape[1]])?];
    let mut y = bench.device.empty(shape)?;
    let mut d_weight = bench.device.empty::<bf16, 1>(weight.shape())?;
    let mut d_bias = bench.device.empty(weight.shape())?;

    let mut run = |device: &Device, dx: &mut Tensor<bf16, 2>| {
        if CENTRES {
            kernels::layer_norm(device, &mut y, &x, &weight, &bias, EPSILON)?;
            kernels::layer_norm_backward(
                device,
                (dx, &mut d_weight, &mut d_bias),
                &x,
                &weight,
                &dy,
                EPSILON,
            )
        } else {
            kernels::rms_norm(device, &mut y, &x, &weight, EPSILON)?;
            kernels::rms_norm_backward(device, (dx, &mut d_weight), &x, &weight, &dy, EPSILON)
        }
    };
    let expected = |i| Ok(norm_gradient(&row(&x, i)?, &all(&weight)?, &row(&dy, i)?, CENTRES));
    let seconds = bench.checked_seconds(shape, &mut run, expected)?;
    report_rates(name, (5 * 2 * x.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}

pub fn silu_mul(bench: &mut Bench, name: &str, shape: [usize; 2]) -> Outcome {
    let [gate, up, dy] =
        [bench.random::<bf16, 2>(shape)?, bench.random(shape)?, bench.random(shape)?];
    let mut y = bench.device.empty(shape)?;
    let mut d_up = bench.device.empty(shape)?;

    let mut run = |device: &Device, d_gate: &mut Tensor<bf16, 2>| {
        kernels::silu_mul(device, &mut y, &gate, &up)?;
        kernels::silu_mul_backward(device, (d_gate, &mut d_up), &gate, &up, &dy)
    };
    let expected = |i| Ok(gate_gradient(&row(&gate, i)?, &row(&up, i)?, &row(&dy, i)?));
    let seconds = bench.checked_seconds(shape, &mut run, expected)?;
    report_rates(name, (8 * 2 * gate.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}

/// Both passes work in place, as Liger's do.
pub fn rotary(bench: &mut Bench, name: &str, shape: [usize; 3]) -> Outcome {
    let [tokens, heads, size] = shape;
    let half = size / 2;
    let angle = |token: usize, j: usize| token as f64 * 1e4f64.powf(-(j as f64) / half as f64);
    let table = |of: fn(f64) -> f64| {
        let values = (0..tokens * half).map(|at| of(angle(at / half, at % half)) as f32);
        bench.device.tensor([tokens, half], &Vec::from_iter(values))
    };
    let [cos, sin] = [table(f64::cos)?, table(f64::sin)?];
    let positions = bench.device.tensor([tokens], &Vec::from_iter(0..tokens as i32))?;
    let mut x = bench.random::<bf16, 3>(shape)?;
    let dy = bench.random::<bf16, 2>([tokens * heads, size])?;

    let mut gradient = bench.device.empty(dy.shape())?;
    gradient.copy_from(&dy)?;
    let mut run = |device: &Device, gradient: &mut Tensor<bf16, 2>| {
        kernels::rotary(device, &mut x, &cos, &sin, &positions)?;
        kernels::rotary_backward(device, &mut gradient.reshape_mut(shape)?, &cos, &sin, &positions)
    };
    run(&bench.device, &mut gradient)?;
    check::rows(&gradient, |i| {
        let head = row(&dy, i)?;
        let turned_back = |j: usize| {
            let (sin, cos) = angle(i / heads, j % half).sin_cos();
            head[j] * cos + if j < half { head[j + half] * sin } else { -head[j - half] * sin }
        };
        Ok((0..size).map(turned_back).collect())
    })?;
    let seconds = bench.seconds(|device| run(device, &mut gradient))?;
    report_rates(name, (4 * 2 * dy.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}
