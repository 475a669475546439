//! Dropout, whose mask is drawn again from its seed and so is never stored.

use crate::{Real, arguments::require};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// One draw gives four words, so a tile is four times this long. To change it changes the masks.
const DRAWS: usize = 512;
/// The bits of a word that decide. An `f32` holds every number of that many.
const BITS: u32 = 24;

#[tile_kernel]
fn dropout_kernel<T: Float>(
    y: Out<T, S![4 * DRAWS]>,
    x: &Tensor<T, 1>,
    threshold: u32,
    scale: f32,
    seed: u64,
) {
    let positions = Tile::<usize, S![DRAWS]>::iota() + y.index()[0] * DRAWS;
    let [a, b, c, d] = Random::new(seed).words(positions);
    let halves = [a.concat::<0, S![2 * DRAWS]>(b), c.concat(d)];
    let words = halves[0].concat::<0, S![4 * DRAWS]>(halves[1]);
    let is_kept = words >> (32 - BITS) >= threshold;
    y.store(is_kept.select(x.load_like(&y).cast::<f32>() * scale, 0.0).cast());
}

/// Makes each element zero with this `probability`, and divides the others by `1 - probability`.
///
/// Which elements those are depends only on their positions and on `seed`, on any device. So the
/// backward pass is the same call on the gradient. Use another seed for each layer and each step.
pub fn dropout<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 1>,
    x: &impl AsTensor<T, 1>,
    probability: f32,
    seed: u64,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "dropout",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
        (0.0..=1.0).contains(&probability) => "the probability must be from 0 to 1",
    );
    let threshold = (probability * (1 << BITS) as f32).round() as u32;
    let scale = if probability < 1.0 { (1.0 - probability).recip() } else { 0.0 };
    dropout_kernel(y, x, threshold, scale, seed).launch(device)
}
