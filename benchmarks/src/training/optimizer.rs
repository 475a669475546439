//! One step of AdamW on all of a Llama's weights. They are `f32`, since PyTorch keeps no wider state beside `bf16`.

use crate::{Outcome, check, measure::Bench, report_rates};
use cutile_kernels::{self as kernels, AdamState, AdamW};
use cutile_runtime::prelude::*;

const LEARNING_RATE: f64 = 0.1;

pub fn adamw(
    bench: &mut Bench,
    name: &str,
    [layers, width, key_width, hidden, vocabulary]: [usize; 5],
) -> Outcome {
    let layer = [1, width, key_width, key_width, width, 1, hidden, hidden, hidden];
    let rows = [vec![vocabulary], layer.repeat(layers), vec![1]].concat();
    let mut random = || -> Result<Vec<Tensor<f32, 1>>, Error> {
        rows.iter().map(|rows| bench.random([rows * width])).collect()
    };
    let [mut weights, gradients] = [random()?, random()?];
    let mut state = AdamState::new(&bench.device, &weights)?;
    let mut run = |device: &Device, weights: &mut [Tensor<f32, 1>]| {
        kernels::adamw(device, (weights, &mut state), &gradients, AdamW::new(LEARNING_RATE))
    };

    // The first step decays each weight, and moves it by the learning rate against its gradient.
    let last_matrix = weights.len() - 2;
    let before = check::all(&weights[last_matrix])?;
    let slopes = check::all(&gradients[last_matrix])?;
    run(&bench.device, &mut weights)?;
    let stepped = |at: usize| {
        before[at] - LEARNING_RATE * (0.01 * before[at] + slopes[at] / (slopes[at].abs() + 1e-8))
    };
    let found = weights[last_matrix].reshape([hidden, width])?;
    check::rows(&found, |i| Ok((i * width..(i + 1) * width).map(stepped).collect()))?;
    drop(found);

    let seconds = bench.seconds(|device| run(device, &mut weights))?;
    report_rates(name, (7 * 4 * rows.iter().sum::<usize>() * width) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}
