//! One decode step: from the token at the current position to the next.
//!
//! The position and the tokens stay in device memory, so every step is the same graph.

use crate::{
    config::Config,
    kernels::{self, Norm},
    model::{Model, Weight},
};
use cutile_runtime::prelude::*;

// Tile sizes. A block reads `_ROWS` rows of its matrix, so fewer rows make more blocks.
/// Columns of a matrix that a block reads at once.
const COLUMNS: usize = 1024;
/// From each half of a head.
const PROJECT_ROWS: usize = 2;
/// The blocks that share one head's attention.
const SPLITS: usize = 4;
/// Positions that one of them reads at once.
const POSITIONS: usize = 64;
const MERGE_ROWS: usize = 4;
const MERGE_HEADS: usize = 16;
/// From each of the gate and up matrices.
const EXPAND_ROWS: usize = 4;
const DOWN_ROWS: usize = 2;
const DOWN_COLUMNS: usize = 2048;
const SCORE_ROWS: usize = 8;
const ADVANCE_LOGITS: usize = 8192;

/// What one sequence keeps on the device.
pub struct State<T> {
    /// The prompt, then what has been generated.
    pub tokens: Tensor<i32, 1>,
    /// Where in `tokens` the next step starts. The caches are filled up to there.
    pub position: Tensor<i32, 1>,
    /// For each layer, `[key heads, then value heads; position; element]`.
    pub caches: Vec<Tensor<T, 3>>,
    /// For each position, the cosines of the rotary angles, then their sines.
    pub turns: Tensor<f32, 2>,
    /// The scores that chose the token at `position`.
    pub logits: Tensor<f32, 1>,
    scratch: Scratch,
}

/// What the kernels of a step hand to each other. What meets a matrix is padded with zeros to whole tiles.
struct Scratch {
    x: Tensor<f32, 1>,
    turn: Tensor<f32, 1>,
    queries: Tensor<f32, 2>,
    means: Tensor<f32, 3>,
    peaks: Tensor<f32, 3>,
    totals: Tensor<f32, 3>,
    expanded: Tensor<f32, 1>,
}

impl<T: Weight> State<T> {
    /// Stands at the last token of `prompt`, with empty caches and room for `length` tokens in all.
    pub fn new(
        device: &Device,
        config: &Config,
        prompt: &[u32],
        length: usize,
    ) -> Result<Self, Error> {
        let Config { heads, kv_heads, head_size, .. } = *config;
        let capacity = length.next_multiple_of(SPLITS * POSITIONS);
        let mut tokens: Vec<i32> = prompt.iter().map(|&token| token as i32).collect();
        tokens.resize(capacity, 0);
        let mut turns = Vec::with_capacity(capacity * head_size);
        for position in 0..capacity {
            let angles = config.frequencies.iter().map(|frequency| position as f64 * frequency);
            turns.extend(angles.clone().map(|angle| angle.cos() as f32));
            turns.extend(angles.map(|angle| angle.sin() as f32));
        }
        let cache = |_| device.zeros([2 * kv_heads, capacity, head_size]);
        Ok(Self {
            tokens: device.tensor([capacity], &tokens)?,
            position: device.tensor([1], &[prompt.len() as i32 - 1])?,
            caches: (0..config.layers).map(cache).collect::<Result<_, _>>()?,
            turns: device.tensor([capacity, head_size], &turns)?,
            logits: device.zeros([config.vocabulary])?,
            scratch: Scratch {
                x: device.zeros([config.hidden.next_multiple_of(COLUMNS)])?,
                turn: device.zeros([head_size])?,
                queries: device.zeros([heads, head_size])?,
                means: device.zeros([SPLITS, heads.next_multiple_of(MERGE_HEADS), head_size])?,
                peaks: device.zeros([SPLITS, heads.next_multiple_of(MERGE_HEADS), 1])?,
                // The merge divides by these, also for the heads that are padding.
                totals: device.full([SPLITS, heads.next_multiple_of(MERGE_HEADS), 1], 1.0)?,
                expanded: device.zeros([config.intermediate.next_multiple_of(DOWN_COLUMNS)])?,
            },
        })
    }
}

/// Gives `run` each launch of a step, in order. `D` is the size of a head.
pub fn step<T: Weight, const D: usize>(
    model: &Model<T>,
    state: &mut State<T>,
    run: &mut dyn FnMut(Launch<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let Config { hidden, intermediate, heads, kv_heads, epsilon, .. } = model.config;
    let State { tokens, position, caches, turns, logits, scratch } = state;
    let Scratch { x, turn, queries, means, peaks, totals, expanded } = scratch;

    let norm = Norm { share: 1.0 / hidden as f32, epsilon };
    let all_heads = heads + 2 * kv_heads;
    let merged_heads = means.shape()[1];

    let embedding = model.embedding.exact()?;
    run(kernels::begin::<T, COLUMNS>(
        &mut x.slice_mut(..hidden)?,
        turn,
        tokens,
        position,
        &embedding,
        turns,
    ))?;
    for (layer, cache) in model.layers.iter().zip(caches) {
        let gain = layer.attention_norm.in_tiles(1, COLUMNS)?;
        let matrix = layer.qkv.in_tiles(2 * all_heads, COLUMNS)?;
        let project = kernels::project::<T, D, PROJECT_ROWS, COLUMNS>(
            queries, cache, x, &gain, norm, &matrix, turn, position,
        );
        run(project.grid([D / 2 / PROJECT_ROWS, all_heads, 1]))?;

        let mean = &mut means.narrow_mut(1, ..heads)?;
        let peak = &mut peaks.narrow_mut(1, ..heads)?;
        let total = &mut totals.narrow_mut(1, ..heads)?;
        run(kernels::attend::<T, D, POSITIONS>(mean, peak, total, queries, cache, position))?;

        let matrix =
            layer.output.in_tiles(1, MERGE_HEADS * D)?.reshape([hidden, merged_heads, D])?;
        run(kernels::merge_and_add::<T, D, SPLITS, MERGE_ROWS, MERGE_HEADS>(
            &mut x.slice_mut(..hidden)?,
            means,
            peaks,
            totals,
            &matrix,
        ))?;

        let gain = layer.mlp_norm.in_tiles(1, COLUMNS)?;
        let matrix = layer.gate_up.in_tiles(2, COLUMNS)?;
        let y = &mut expanded.slice_mut(..intermediate)?;
        run(kernels::expand::<T, EXPAND_ROWS, COLUMNS>(y, x, &gain, norm, &matrix))?;

        let x = &mut x.slice_mut(..hidden)?;
        let matrix = layer.down.in_tiles(1, DOWN_COLUMNS)?;
        run(kernels::multiply_and_add::<T, DOWN_ROWS, DOWN_COLUMNS>(x, expanded, &matrix))?;
    }
    let gain = model.norm.in_tiles(1, COLUMNS)?;
    let matrix = model.head.as_ref().unwrap_or(&model.embedding).in_tiles(1, COLUMNS)?;
    run(kernels::score::<T, SCORE_ROWS, COLUMNS>(logits, x, &gain, norm, &matrix))?;
    run(kernels::advance::<ADVANCE_LOGITS>(tokens, position, logits))
}
