//! Fills the cache from a prompt, all its tokens at once, with the kernels of `cutile-kernels`.

use crate::{
    config::Config,
    decode::State,
    model::{Model, Weight},
};
use cutile_kernels::{Attention, add_rms_norm, attention, embedding, matmul, rotary, silu_mul};
use cutile_runtime::prelude::*;

/// Copies heads into a cache. Their views have the same axes, and only the strides differ.
#[tile_kernel]
fn store_heads<T: Float, const D: usize>(cache: Out<T, S![1, 16, D]>, heads: &Tensor<T, 3>) {
    cache.store(heads.load_like(&cache));
}

/// Writes the keys and values of `tokens`, which begin the text. `D` is the size of a head.
pub fn prefill<T: Weight, const D: usize>(
    device: &Device,
    model: &Model<T>,
    state: &mut State<T>,
    tokens: &[u32],
) -> Result<(), Error> {
    let count = tokens.len();
    if count == 0 {
        return Ok(());
    }
    let Config { hidden, intermediate, heads, kv_heads, epsilon, layers, .. } = model.config;
    let turned_heads = heads + kv_heads;
    let all_heads = heads + 2 * kv_heads;
    let positions = device.tensor([count], &Vec::from_iter(0..count as i32))?;
    let tokens =
        device.tensor([count], &Vec::from_iter(tokens.iter().map(|&token| token as i32)))?;
    let (cos, sin) = state.turns.split(1, D / 2)?;
    let rows = |columns| device.zeros::<T, 2>([count, columns]);
    // Each half of a layer leaves a `change`, which the next norm adds to `x`.
    let mut x = rows(hidden)?;
    let mut change = rows(hidden)?;
    let mut normed = rows(hidden)?;
    let mut qkv = rows(all_heads * D)?;
    let mut mixed = rows(heads * D)?;
    let mut gate_up = rows(2 * intermediate)?;
    let mut expanded = rows(intermediate)?;

    embedding(device, &mut x, &model.embedding.exact()?, &tokens)?;
    for (number, layer) in model.layers.iter().enumerate() {
        let gain = layer.attention_norm.exact()?.select(0, 0)?;
        add_rms_norm(device, &mut normed, &mut x, &change, &gain, epsilon)?;
        matmul(device, &mut qkv, &normed, &layer.qkv.exact()?.transpose())?;
        let mut turned = qkv.reshape_mut([count, all_heads, D])?.narrow_mut(1, ..turned_heads)?;
        rotary(device, &mut turned, &cos, &sin, &positions)?;

        let by_head = qkv.reshape([1, count, all_heads, D])?.permute([0, 2, 1, 3])?;
        let (q, kv) = by_head.split(1, heads)?;
        let mut cache = state.cache.select_mut(0, number)?.narrow_mut(1, ..count)?;
        store_heads::<T, D>(&mut cache, &kv.select(0, 0)?).launch(device)?;
        // The rest of the last layer would only feed the logits.
        if number + 1 == layers {
            break;
        }

        let (k, v) = kv.split(1, kv_heads)?;
        let mut out = mixed.reshape_mut([1, count, heads, D])?.permute_mut([0, 2, 1, 3])?;
        attention(device, &mut out, &q, &k, &v, Attention::new().causal(true))?;
        matmul(device, &mut change, &mixed, &layer.output.exact()?.transpose())?;

        let gain = layer.mlp_norm.exact()?.select(0, 0)?;
        add_rms_norm(device, &mut normed, &mut x, &change, &gain, epsilon)?;
        matmul(device, &mut gate_up, &normed, &layer.gate_up.exact()?.transpose())?;
        let (gate, up) = gate_up.split(1, intermediate)?;
        silu_mul(device, &mut expanded, &gate, &up)?;
        matmul(device, &mut change, &expanded, &layer.down.exact()?.transpose())?;
    }
    Ok(())
}
