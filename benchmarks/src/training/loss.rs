//! The mean cross-entropy with its gradient, alone and behind a linear layer.

use crate::{
    Outcome,
    check::{self, all, dot, row, softmax},
    measure::Bench,
    report, report_rates,
};
use cutile_kernels::{self as kernels, LinearLoss};
use cutile_runtime::prelude::*;

fn target(row: usize, classes: usize) -> usize {
    row * 7919 % classes
}

fn targets(device: &Device, rows: usize, classes: usize) -> Result<Tensor<i32, 1>, Error> {
    device.tensor([rows], &Vec::from_iter((0..rows).map(|row| target(row, classes) as i32)))
}

/// The gradient of row `i` of `rows`.
fn logits_gradient(logits: &[f64], i: usize, rows: usize) -> Vec<f64> {
    let mut shares = softmax(logits);
    shares[target(i, logits.len())] -= 1.0;
    shares.iter().map(|share| share / rows as f64).collect()
}

/// The gradient replaces the logits, as Liger's does.
pub fn cross_entropy(
    bench: &mut Bench,
    name: &str,
    shape @ [rows, classes]: [usize; 2],
) -> Outcome {
    let logits = bench.random::<bf16, 2>(shape)?;
    let targets = targets(&bench.device, rows, classes)?;
    let mut loss = bench.device.empty([rows])?;
    let mut replaced = bench.device.empty(shape)?;
    replaced.copy_from(&logits)?;

    let mut run = |device: &Device, logits: &mut Tensor<bf16, 2>| {
        kernels::cross_entropy_with_gradient(
            device,
            (&mut loss, logits),
            &targets,
            1.0 / rows as f32,
        )
    };
    run(&bench.device, &mut replaced)?;
    check::rows(&replaced, |i| Ok(logits_gradient(&row(&logits, i)?, i, rows)))?;
    let seconds = bench.seconds(|device| run(device, &mut replaced))?;
    report_rates(name, (2 * 2 * logits.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}

pub fn linear(bench: &mut Bench, name: &str, shape: [usize; 4]) -> Outcome {
    let [rows, width, classes, rows_at_once] = shape;
    let x = bench.random::<bf16, 2>([rows, width])?;
    let weight = bench.scaled::<bf16, 2>([classes, width], (width as f32).sqrt().recip())?;
    let targets = targets(&bench.device, rows, classes)?;
    let mut loss = bench.device.empty([rows])?;
    let mut d_weight = bench.device.empty::<bf16, 2>(weight.shape())?;

    let weights = all(&weight)?;
    let expected = |i: usize| {
        let terms = row(&x, i)?;
        let logits = Vec::from_iter(weights.chunks(width).map(|class| dot(&terms, class)));
        let mut gradient = vec![0.0; width];
        for (slope, class) in logits_gradient(&logits, i, rows).iter().zip(weights.chunks(width)) {
            gradient.iter_mut().zip(class).for_each(|(sum, weight)| *sum += slope * weight);
        }
        Ok(gradient)
    };
    let options = LinearLoss::new(1.0 / rows as f32).rows_at_once(rows_at_once);
    let mut run = |device: &Device, dx: &mut Tensor<bf16, 2>| {
        kernels::linear_cross_entropy(
            device,
            (&mut loss, dx, &mut d_weight),
            &x,
            &weight,
            &targets,
            options,
        )
    };
    let seconds = bench.checked_seconds(x.shape(), &mut run, expected)?;
    report_rates(name, (6 * x.len() * classes) as f64 / 1e12, seconds, "TFLOP/s");
    // The peers allocate the gradients in the call, so they count here too.
    let bytes = bench.extra_memory as usize + 2 * (x.len() + weight.len());
    report(&format!("memory of {name}"), bytes as f64, "bytes");
    Ok(())
}
