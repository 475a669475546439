//! AdamW over a list of tensors, many of them in each launch.
//!
//! The state of all tensors lies end to end, each rounded up to whole tiles. A block owns one tile of
//! that, and finds by counting which tensor it belongs to:
//!
//! ```text
//! elements    a a a . b . c c c c           tiles of 2, and tensors of 3, 1 and 4 elements
//! blocks      0   1   2   3   4             block 2 updates tile 0 of b
//! ```

use crate::Real;
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

const TILE: usize = 1024;
/// The most tensors in one launch. Each takes two of the 64 options that a kernel may have.
const GROUP: usize = 31;

/// The settings of [`adamw`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AdamW {
    learning_rate: f64,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl AdamW {
    /// Steps of this size.
    pub fn new(learning_rate: f64) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }

    /// How much of the running mean of the gradients, and of their squares, outlasts a step. The
    /// defaults are 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// What keeps a step's divisor from zero. The default is 10⁻⁸.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Each step first shrinks the weights by this times the learning rate. The default is 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// The factors of step number `step`, counted from 1, unless a setting is out of range.
    fn factors(self, step: u64) -> Result<Factors, Error> {
        let Self { learning_rate, betas, epsilon, weight_decay } = self;
        let is_size = |number: &f64| (0.0..f64::INFINITY).contains(number);
        if ![learning_rate, epsilon, weight_decay].iter().all(is_size) {
            return Err(refusal(
                "the learning rate, epsilon and weight decay must be finite, and not negative",
            ));
        }
        if !betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
            return Err(refusal("each beta must be at least 0, and less than 1"));
        }
        // The running means start at zero, and so far hold only this share of their terms.
        let [first_share, second_share] = betas.map(|beta| 1.0 - beta.powf(step as f64));
        Ok(Factors {
            news: betas.map(|beta| (1.0 - beta) as f32),
            decay: (learning_rate * weight_decay) as f32,
            step_size: (learning_rate / first_share) as f32,
            root_scale: second_share.sqrt().recip() as f32,
            epsilon: epsilon as f32,
        })
    }
}

fn refusal(problem: &str) -> Error {
    Error::invalid_argument("adamw", problem)
}

#[derive(Clone, Copy, KernelArg)]
struct Factors {
    /// The weight of the newest term in each running mean.
    news: [f32; 2],
    decay: f32,
    step_size: f32,
    root_scale: f32,
    epsilon: f32,
}

/// What [`adamw`] remembers of one list of weights. To resume a run, save and restore its fields.
#[derive(Debug)]
pub struct AdamState {
    /// How many steps have been taken.
    pub steps: u64,
    /// The running means of the gradients, and of their squares.
    pub moments: [Tensor<f32, 1>; 2],
    /// For `f16` and `bf16` weights, the same in `f32`, so that small steps add up. Where such a copy
    /// does not round to its weight, as at the start, it is taken from the weight.
    pub exact_weights: Option<Tensor<f32, 1>>,
    lengths: Vec<usize>,
}

impl AdamState {
    /// The state before the first step, for weights of these types and lengths.
    pub fn new<T: Real>(device: &Device, weights: &[impl AsTensor<T, 1>]) -> Result<Self, Error> {
        let lengths = Vec::from_iter(weights.iter().map(|weight| weight.as_tensor().len()));
        let zeros = || device.zeros([padded_length(&lengths)]);
        let exact_weights = is_narrow::<T>().then(zeros).transpose()?;
        Ok(Self { steps: 0, moments: [zeros()?, zeros()?], exact_weights, lengths })
    }
}

fn is_narrow<T>() -> bool {
    size_of::<T>() < size_of::<f32>()
}

/// How much of the state belongs to tensors of these `lengths`.
fn padded_length(lengths: &[usize]) -> usize {
    lengths.iter().map(|length| length.next_multiple_of(TILE)).sum()
}

/// The position of the tensor that `block` updates, and the number of its tile in that tensor.
#[tile_fn]
fn locate<G: Float>(gradients: [Option<&Tensor<G, 1>>; GROUP], block: usize) -> [usize; 2] {
    let mut found = [0, block];
    let mut start = 0;
    for (position, gradient) in gradients.into_iter().enumerate() {
        if let Some(gradient) = gradient {
            if start <= block {
                found = [position, block - start];
            }
            start += gradient.len().div_ceil(TILE);
        }
    }
    found
}

/// What a block holds of an [`AdamState`].
#[tile_struct]
#[derive(Clone, Copy)]
struct TileState {
    mean: Tile<f32, S![TILE]>,
    square: Tile<f32, S![TILE]>,
    /// The weights, as `f32`.
    exact: Tile<f32, S![TILE]>,
}

#[tile_fn]
impl TileState {
    fn stepped(self, gradient: Tile<f32, S![TILE]>, factors: Factors) -> Self {
        let mean = self.mean + (gradient - self.mean) * factors.news[0];
        let square = self.square + (gradient * gradient - self.square) * factors.news[1];
        let divisor = square.sqrt() * factors.root_scale + factors.epsilon;
        let exact = self.exact - self.exact * factors.decay - factors.step_size * mean / divisor;
        Self { mean, square, exact }
    }
}

/// Only one block touches each weight. `Atomic` is how safe code writes a tensor that data chooses.
#[tile_kernel(worker_warps = 8)]
fn adamw_kernel<T: Float, G: Float>(
    [mean, square]: [Out<f32, S![TILE]>; 2],
    exact: Option<Out<f32, S![TILE]>>,
    weights: [Option<Atomic<T, 1>>; GROUP],
    gradients: [Option<&Tensor<G, 1>>; GROUP],
    factors: Factors,
) {
    let [own, k] = locate::<G>(gradients, mean.index()[0]);
    let positions = [Tile::<usize, S![TILE]>::iota() + k * TILE];
    let mut state = TileState { mean: mean.load(), square: square.load(), exact: Tile::zeros() };
    if let Some(exact) = exact {
        state.exact = exact.load();
    }
    // One branch both loads and stores a weight. With two, the addresses of all tensors would be held between them.
    for (position, (weight, gradient)) in weights.into_iter().zip(gradients).enumerate() {
        if let Some(weight) = weight
            && let Some(gradient) = gradient
            && position == own
        {
            // Masked accesses need no checks, which would be repeated for each tensor.
            let stored = weight.masked(true).load(positions);
            let gradient = gradient.gather_or(positions, true, G::ZERO);
            state.exact = match exact {
                Some(_) => {
                    (state.exact.cast::<T>() == stored).select(state.exact, stored.cast::<f32>())
                }
                None => stored.cast(),
            };
            state = state.stepped(gradient.cast(), factors);
            weight.masked(true).store(positions, state.exact.cast::<T>());
        }
    }
    mean.store(state.mean);
    square.store(state.square);
    if let Some(exact) = exact {
        exact.store(state.exact);
    }
}

/// One step of AdamW on each of `weights`, which takes one launch for every 31 of them.
///
/// A weight of any shape is passed as a line, by `reshape_mut`. For weights that need other settings,
/// such as no decay, keep a second state. The settings and the number of the step are arguments of the
/// launches, so a captured graph repeats them.
pub fn adamw<T: Real, G: Real>(
    device: &Device,
    (weights, state): (&mut [impl AsTensorMut<T, 1>], &mut AdamState),
    gradients: &[impl AsTensor<G, 1>],
    settings: AdamW,
) -> Result<(), Error> {
    let mut weights = Vec::from_iter(weights.iter_mut().map(AsTensorMut::as_tensor_mut));
    let gradients = Vec::from_iter(gradients.iter().map(AsTensor::as_tensor));
    let AdamState { steps, moments, exact_weights, lengths } = state;
    if !weights
        .iter()
        .map(|weight| weight.len())
        .eq(gradients.iter().map(|gradient| gradient.len()))
    {
        return Err(refusal("each weight must have one gradient, of its own length"));
    }
    let is_for_these = weights.iter().map(|weight| weight.len()).eq(lengths.iter().copied())
        && exact_weights.is_some() == is_narrow::<T>()
        && moments.iter().chain(&*exact_weights).all(|part| part.len() == padded_length(lengths));
    if !is_for_these {
        return Err(refusal("the state was made for weights of another type, or of other lengths"));
    }
    let step = steps.saturating_add(1);
    let factors = settings.factors(step)?;

    let mut start = 0;
    let groups = weights.chunks_mut(GROUP).zip(gradients.chunks(GROUP)).zip(lengths.chunks(GROUP));
    for ((weights, gradients), lengths) in groups {
        let range = start..start + padded_length(lengths);
        start = range.end;
        let [mean, square] = &mut *moments;
        let mut mean = mean.slice_mut(range.clone())?;
        let mut square = square.slice_mut(range.clone())?;
        let mut exact = exact_weights.as_mut().map(|exact| exact.slice_mut(range)).transpose()?;
        let mut weights = weights.iter_mut();
        let kernel = adamw_kernel(
            [&mut mean, &mut square],
            exact.as_mut().map(|exact| exact as _),
            std::array::from_fn(|_| weights.next().map(|weight| weight as _)),
            std::array::from_fn(|position| gradients.get(position).copied()),
            factors,
        );
        kernel.launch(device)?;
    }
    *steps = step;
    Ok(())
}
