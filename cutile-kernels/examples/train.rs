//! Trains a small language model to guess the next byte of a text, on either device.
//!
//! The model is an embedding, an RMS norm, a gated layer and a linear layer with cross-entropy. It sees
//! one byte at a time, so the best that it can learn is which bytes follow which.

use cutile_kernels::{self as kernels, AdamState, AdamW, LinearLoss};
use cutile_runtime::prelude::*;

const TEXT: &str =
    "a tile is a small array, and a kernel says what one block does with its tiles. ";
const BYTES: usize = 128;
const WIDTH: usize = 32;
const HIDDEN: usize = 48;
const EPSILON: f32 = 1e-5;
const STEPS: usize = 40;

/// The weights, or their gradients.
struct Model {
    table: Tensor<f32, 2>,
    norm: Tensor<f32, 1>,
    /// The gate's columns, and then those that it scales.
    gated: Tensor<f32, 2>,
    head: Tensor<f32, 2>,
}

#[tile_kernel]
fn randomize(weights: Out<f32, S![256]>, seed: u64) {
    let positions = Tile::<usize, S![256]>::iota() + weights.index()[0] * 256;
    weights.store(Random::new(seed).normal(positions) * 0.1);
}

impl Model {
    fn zeros(device: &Device) -> Result<Self, Error> {
        Ok(Self {
            table: device.zeros([BYTES, WIDTH])?,
            norm: device.zeros([WIDTH])?,
            gated: device.zeros([WIDTH, 2 * HIDDEN])?,
            head: device.zeros([BYTES, HIDDEN])?,
        })
    }

    /// Each tensor as a line, which is how the optimizer takes them.
    fn lines(&mut self) -> Result<[cutile_runtime::ViewMut<'_, f32, 1>; 4], Error> {
        Ok([
            self.table.reshape_mut([BYTES * WIDTH])?,
            self.norm.view_mut(),
            self.gated.reshape_mut([WIDTH * 2 * HIDDEN])?,
            self.head.reshape_mut([BYTES * HIDDEN])?,
        ])
    }

    /// The mean loss of guessing `targets` from `ids`. It writes the `gradients` of that.
    fn loss(
        &self,
        device: &Device,
        gradients: &mut Self,
        [ids, targets]: [&Tensor<i32, 1>; 2],
    ) -> Result<f32, Error> {
        let tokens = ids.len();
        let matrix = |columns| device.empty::<f32, 2>([tokens, columns]);

        // Forward.
        let mut embedded = matrix(WIDTH)?;
        kernels::embedding(device, &mut embedded, &self.table, ids)?;
        let mut normed = matrix(WIDTH)?;
        kernels::rms_norm(device, &mut normed, &embedded, &self.norm, EPSILON)?;
        let mut both = matrix(2 * HIDDEN)?;
        kernels::matmul(device, &mut both, &normed, &self.gated)?;
        let (gate, up) = both.split(1, HIDDEN)?;
        let mut hidden = matrix(HIDDEN)?;
        kernels::silu_mul(device, &mut hidden, &gate, &up)?;

        // The last layer goes forward and backward in one call.
        let mut losses = device.empty([tokens])?;
        let mut d_hidden = matrix(HIDDEN)?;
        let outputs = (&mut losses, &mut d_hidden, &mut gradients.head);
        let of_the_mean = LinearLoss::new(1.0 / tokens as f32);
        kernels::linear_cross_entropy(device, outputs, &hidden, &self.head, targets, of_the_mean)?;

        // Backward. That of a matrix product is two more products.
        let mut d_both = matrix(2 * HIDDEN)?;
        let (mut d_gate, mut d_up) = d_both.split_mut(1, HIDDEN)?;
        kernels::silu_mul_backward(device, (&mut d_gate, &mut d_up), &gate, &up, &d_hidden)?;
        kernels::matmul(device, &mut gradients.gated, &normed.transpose(), &d_both)?;
        let mut d_normed = matrix(WIDTH)?;
        kernels::matmul(device, &mut d_normed, &d_both, &self.gated.transpose())?;
        let mut d_embedded = matrix(WIDTH)?;
        let outputs = (&mut d_embedded, &mut gradients.norm);
        kernels::rms_norm_backward(device, outputs, &embedded, &self.norm, &d_normed, EPSILON)?;
        kernels::embedding_backward(device, &mut gradients.table, ids, &d_embedded)?;

        Ok(losses.to_vec()?.iter().sum::<f32>() / tokens as f32)
    }
}

/// The loss before each step.
pub fn train(device: &Device, text: &str) -> Result<Vec<f32>, Error> {
    let bytes = Vec::from_iter(text.bytes().map(i32::from));
    let tokens = bytes.len() - 1;
    let ids = device.tensor([tokens], &bytes[..tokens])?;
    let targets = device.tensor([tokens], &bytes[1..])?;

    let mut model = Model::zeros(device)?;
    for (seed, mut line) in (0..).zip(model.lines()?) {
        randomize(&mut line, seed).launch(device)?;
    }
    model.norm.fill(1.0)?;
    let mut gradients = Model::zeros(device)?;
    let mut state = AdamState::new(device, &model.lines()?)?;

    let mut losses = Vec::new();
    for _ in 0..STEPS {
        losses.push(model.loss(device, &mut gradients, [&ids, &targets])?);
        kernels::adamw(
            device,
            (&mut model.lines()?, &mut state),
            &gradients.lines()?,
            AdamW::new(0.02),
        )?;
    }
    Ok(losses)
}

fn main() -> Result<(), Error> {
    let losses = train(&Device::auto()?, TEXT)?;
    for (step, loss) in losses.iter().enumerate().step_by(5) {
        println!("step {step:2}: loss {loss:.3}");
    }
    assert!(losses[STEPS - 1] < losses[0] / 2.0);
    Ok(())
}
