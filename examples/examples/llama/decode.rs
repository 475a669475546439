//! One decode step: from the newest token to the next.
//!
//! The token and the length of the text stay in device memory, so one graph serves for many steps.

use crate::{
    attention::{Attention, Split},
    config::Config,
    matrix::Matrix,
    model::{Model, Weight},
    products::{self, Norm},
    tiling::{MOST_COLUMNS, TileShape, Tiling, with_tile},
};
use cutile_kernels::{Sampling, sample};
use cutile_runtime::{View, prelude::*};

/// What one sequence keeps on the device.
pub struct State<T> {
    /// The newest token, which the next step reads.
    pub token: Tensor<i32, 1>,
    /// The number of tokens, with the newest. The cache has all the others.
    length: Tensor<u64, 1>,
    /// `[layer; key heads, then value heads; position; element]`
    pub cache: Tensor<T, 4>,
    /// For each position, the cosines of the rotary angles, then their sines.
    pub turns: Tensor<f32, 2>,
    /// The scores that chose the newest token.
    pub logits: Tensor<f32, 1>,
    scratch: Scratch<T>,
}

/// What the kernels of a step hand to each other. What meets a matrix is padded with zeros to whole tiles.
struct Scratch<T> {
    /// The sum of the embedding and of what each half of a layer adds.
    residual: Tensor<f32, 1>,
    /// The same, rounded.
    x: Tensor<T, 1>,
    /// The newest token's row of `turns`.
    turn: Tensor<f32, 1>,
    /// For each layer, the newest token's queries, keys and values.
    heads: Tensor<f32, 3>,
    mixed: Tensor<T, 1>,
    expanded: Tensor<T, 1>,
}

impl<T: Weight> State<T> {
    /// Stands at the last token of `prompt`, with an empty cache and room for `length` tokens in all.
    pub fn new(
        device: &Device,
        model: &Model<T>,
        prompt: &[u32],
        length: usize,
    ) -> Result<Self, Error> {
        let config = &model.config;
        let Config { layers, heads, kv_heads, head_size, .. } = *config;
        let capacity = Split::capacity(length);
        let mut turns = Vec::with_capacity(capacity * head_size);
        for position in 0..capacity {
            let angles = config.frequencies.iter().map(|frequency| position as f64 * frequency);
            turns.extend(angles.clone().map(|angle| angle.cos() as f32));
            turns.extend(angles.map(|angle| angle.sin() as f32));
        }
        let vector = |len: usize| device.zeros([len.next_multiple_of(MOST_COLUMNS)]);
        let last = prompt.len() - 1;
        let mut state = Self {
            token: device.tensor([1], &[prompt[last] as i32])?,
            length: device.tensor([1], &[last as u64])?,
            cache: device.zeros([layers, 2 * kv_heads, capacity, head_size])?,
            turns: device.tensor([capacity, head_size], &turns)?,
            logits: device.zeros([config.vocabulary])?,
            scratch: Scratch {
                residual: device.zeros([config.hidden])?,
                x: vector(config.hidden)?,
                turn: device.zeros([head_size])?,
                heads: device.zeros([layers, heads + 2 * kv_heads, head_size])?,
                mixed: vector(heads * head_size)?,
                expanded: vector(config.intermediate)?,
            },
        };
        state.take_in_token(device, model)?;
        Ok(state)
    }

    /// Chooses the next token from the logits.
    pub fn choose_token(
        &mut self,
        device: &Device,
        model: &Model<T>,
        sampling: Sampling<'_>,
    ) -> Result<(), Error> {
        let logits = self.logits.reshape([1, model.config.vocabulary])?;
        // The length is new in each step, so each draws other random numbers.
        sample(device, &mut self.token, &logits, sampling.steps(&self.length))?;
        self.take_in_token(device, model)
    }

    /// Makes `token` a part of the text.
    fn take_in_token(&mut self, device: &Device, model: &Model<T>) -> Result<(), Error> {
        let Self { token, length, turns, scratch, .. } = self;
        let x = &mut scratch.x.slice_mut(..model.config.hidden)?;
        let embedding = &model.embedding.exact()?;
        advance::<T, 4096>(
            &mut scratch.residual,
            x,
            &mut scratch.turn,
            length,
            token,
            embedding,
            turns,
        )
        .launch(device)
    }
}

/// Counts `token`, and looks up its embedding and the cosines and sines of its position.
#[tile_kernel]
fn advance<T: Float, const K: usize>(
    residual: Band<f32, S![K], 0>,
    x: Band<T, S![K], 0>,
    turn: Out<f32, S![128]>,
    length: Out<u64, S![1]>,
    token: &Tensor<i32, 1>,
    embedding: &Tensor<T, 2>,
    turns: &Tensor<f32, 2>,
) {
    let position = length.load();
    let token = token.at([0]) as usize;
    turn.store(turns.tiles::<S![1, 128]>().load([position.item() as usize, 0]).reshape());
    for k in 0..x.count() {
        let values = embedding.tiles::<S![1, K]>().load([token, k]).reshape::<S![K]>();
        residual.tile(k).store(values.cast());
        x.tile(k).store(values);
    }
    length.store(position + 1);
}

/// Puts the newest token's keys and values of all layers in the cache.
#[tile_kernel]
fn append<T: Float, const D: usize>(
    cache: Band<T, S![1, 1, 1, D], 2>,
    new: &Tensor<f32, 3>,
    length: &Tensor<u64, 1>,
) {
    let [layer, head, _, _] = cache.index();
    let new = new.tiles::<S![1, 1, D]>().load([layer, head, 0]);
    cache.tile(length.at([0]) as usize - 1).store(new.cast::<T>().reshape());
}

/// A vector of `len` elements, with the zeros that fill its last tile.
fn padded<T: Weight>(
    vector: &Tensor<T, 1>,
    len: usize,
    tile: TileShape,
) -> Result<View<'_, T, 1>, Error> {
    vector.slice(..len.next_multiple_of(tile.columns))
}

/// Gives `run` each launch that leads from the newest token to the logits. `D` is the size of a head.
pub fn forward<T: Weight, const D: usize>(
    model: &Model<T>,
    state: &mut State<T>,
    tiling: &Tiling,
    attention: &mut Attention,
    run: &dyn Fn(Launch<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let Config { hidden, intermediate, heads: query_heads, kv_heads, epsilon, .. } = model.config;
    let State { length, cache, logits, scratch, .. } = state;
    let Scratch { residual, x, turn, heads, mixed, expanded } = scratch;
    let norm = Norm { share: 1.0 / hidden as f32, epsilon };
    let all_heads = query_heads + 2 * kv_heads;
    let turn = &turn.reshape([2, D / 2])?;

    let mut add_product = |x: &mut Tensor<T, 1>,
                           matrix: &Matrix<T>,
                           y: &Tensor<T, 1>,
                           tile: TileShape| {
        let matrix = &matrix.in_tiles(1, tile.columns)?;
        let x = &mut x.slice_mut(..hidden)?;
        let y = &y.slice(..matrix.shape()[2])?;
        run(with_tile!(tile, |R, K| products::multiply_and_add::<T, R, K>(residual, x, y, matrix)))
    };
    for (number, layer) in model.layers.iter().enumerate() {
        let tile = tiling.qkv;
        let gain = &layer.attention_norm.in_tiles(1, tile.columns)?;
        let matrix = &layer.qkv.in_tiles(2 * all_heads, tile.columns)?;
        let input = &padded(x, hidden, tile)?;
        let halves = &mut heads.select_mut(0, number)?.reshape_mut([2 * all_heads, D / 2])?;
        let turned_heads = query_heads + kv_heads;
        run(with_tile!(tile, |R, K| products::project::<T, { R / 2 }, K>(
            halves,
            input,
            gain,
            norm,
            matrix,
            turn,
            turned_heads
        )))?;

        attention.launch::<T, D>(
            mixed,
            &*heads.select(0, number)?,
            &*cache.select(0, number)?,
            length,
            run,
        )?;
        add_product(x, &layer.output, mixed, tiling.output)?;

        let tile = tiling.gate_up;
        let gain = &layer.mlp_norm.in_tiles(1, tile.columns)?;
        let matrix = &layer.gate_up.in_tiles(2, tile.columns)?;
        let input = &padded(x, hidden, tile)?;
        let y = &mut expanded.slice_mut(..intermediate)?;
        run(with_tile!(tile, |R, K| products::expand::<T, { R / 2 }, K>(
            y, input, gain, norm, matrix
        )))?;
        add_product(x, &layer.down, expanded, tiling.down)?;
    }
    run(append::<T, D>(cache, &heads.narrow(1, query_heads..)?, length))?;

    let tile = tiling.head;
    let gain = &model.norm.in_tiles(1, tile.columns)?;
    let matrix = &model.output_matrix().in_tiles(1, tile.columns)?;
    let input = &padded(x, hidden, tile)?;
    run(with_tile!(tile, |R, K| products::score::<T, R, K>(logits, input, gain, norm, matrix)))
}
