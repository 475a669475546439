//! Rotary position embedding, as frameworks call it: into a new tensor, with each token's angles already
//! looked up. The library's own `rotary` works in place, which autograd does not allow.

use crate::{operation, prelude::*};

/// The heads and the tokens that one block turns. Its heads share their angles.
const HEADS: usize = 4;
const TOKENS: usize = 8;

/// Axis 3 chooses between the two halves of each head. `direction` is -1 to turn back.
#[tile_kernel]
fn turn_kernel<T: Float, const N: usize>(
    y: Band<T, S![1, HEADS, TOKENS, 1, N], 3>,
    halves: [&Tensor<T, 4>; 2],
    angles: [&Tensor<T, 3>; 2],
    direction: f32,
) {
    let [batch, head, token, _, j] = y.index();
    let [low, high] = halves.map(|half| {
        half.tiles::<S![1, HEADS, TOKENS, N]>().load([batch, head, token, j]).cast::<f32>()
    });
    let [cos, sin] = angles.map(|table| {
        let tile = table.tiles::<S![1, TOKENS, N]>().load([batch, token, j]);
        tile.cast::<f32>().reshape::<S![1, 1, TOKENS, N]>()
    });
    let sin = sin * direction;
    y.tile(0).store((low * cos - high * sin).cast::<T>().reshape());
    y.tile(1).store((high * cos + low * sin).cast::<T>().reshape());
}

fn turn<T: Real>(
    device: &Device,
    y: &mut TensorMut<T, 4>,
    x: &Tensor<T, 4>,
    angles: [&Tensor<T, 3>; 2],
    direction: f32,
) -> Result<(), Error> {
    let [batches, heads, tokens, size] = x.shape();
    if size % 2 == 1 {
        let problem = format!("`x` has heads of {size} elements, which is odd");
        return Err(Error::invalid_argument("rotary", problem));
    }
    let half = size / 2;
    let mut y = y.reshape_mut([batches, heads, tokens, 2, half])?;
    let low = x.narrow(3, ..half)?;
    let high = x.narrow(3, half..)?;
    match half {
        ..=32 => turn_kernel::<T, 32>(&mut y, [&low, &high], angles, direction),
        _ => turn_kernel::<T, 64>(&mut y, [&low, &high], angles, direction),
    }
    .launch(device)
}

/// Turns each head of `x`, of shape `[batch, heads, tokens, size]`. Element `j` pairs with `j + size / 2`, as in Llama.
/// `cos` and `sin` have the shape `[batch, tokens, size / 2]`, and may be broadcast along the batch.
#[operation(backward = rotary_backward)]
pub fn rotary<T: Real>(
    device: &Device,
    #[like(x)] y: &mut TensorMut<T, 4>,
    #[shape(batch, _, tokens, size)] x: &Tensor<T, 4>,
    #[shape(batch, tokens, size / 2)] cos: &Tensor<T, 3>,
    #[like(cos)] sin: &Tensor<T, 3>,
) -> Result<(), Error> {
    turn(device, y, x, [cos, sin], 1.0)
}

#[operation]
fn rotary_backward<T: Real>(
    device: &Device,
    #[like(d_y)] d_x: &mut TensorMut<T, 4>,
    #[shape(batch, _, tokens, size)] d_y: &Tensor<T, 4>,
    #[shape(batch, tokens, size / 2)] cos: &Tensor<T, 3>,
    #[like(cos)] sin: &Tensor<T, 3>,
) -> Result<(), Error> {
    turn(device, d_x, d_y, [cos, sin], -1.0)
}
