//! A product with weights of 4 bits, which have one scale for each group along the inner axis.
//!
//! The 4-bit integers are exact as `f16` or `bf16`, so they are multiplied as they are. The scale is
//! applied to the sum over each group, in `f32`:
//!
//! ```text
//! y = Σ over groups of  scale · Σ (w - 8) · x  +  zero · Σ x
//! ```

use crate::{Real, arguments::require};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// The outputs of one block: for this many rows of `x`, this many rows of the weights.
const ROWS: usize = 16;
const FEATURES: usize = 64;
/// The size of a group is a multiple of this.
const LEAST_GROUP: usize = 32;

/// A matrix of `[n, k]` weights, each of which is `(w - 8) · scale + zero` for a `w` from 0 to 15.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Int4Weights<'a, T: Element> {
    packed: &'a Tensor<u8, 2>,
    scales: &'a Tensor<T, 2>,
    zeros: Option<&'a Tensor<T, 2>>,
}

impl<'a, T: Real> Int4Weights<'a, T> {
    /// `packed` is `[n, k / 2]`, with two weights in each byte, the earlier in the low half. `scales` is
    /// `[n, groups]`. A group is `k / groups` weights of one row, which must be a multiple of 32.
    pub fn new(packed: &'a impl AsTensor<u8, 2>, scales: &'a impl AsTensor<T, 2>) -> Self {
        Self { packed: packed.as_tensor(), scales: scales.as_tensor(), zeros: None }
    }

    /// What is added to each weight of a group. It has the shape of the scales.
    pub fn zeros(self, zeros: &'a impl AsTensor<T, 2>) -> Self {
        Self { zeros: Some(zeros.as_tensor()), ..self }
    }
}

/// Takes `K` terms at a time, which lie in one group. Hopper's fastest instructions take 64 rows but as
/// few as 8 columns, so this computes the transpose of `y`.
#[tile_kernel]
fn int4_kernel<T: Float + Mma, const K: usize>(
    y: Out<T, S![ROWS, FEATURES]>,
    x: &Tensor<T, 2>,
    packed: &Tensor<u8, 2>,
    scales: &Tensor<T, 2>,
    zeros: Option<&Tensor<T, 2>>,
) {
    let [i, j] = y.index();
    let x = x.transpose().tiles::<S![K, ROWS]>();
    let packed = packed.tiles::<S![FEATURES, K / 2]>();
    let steps_in_group = (x.count(0) / scales.shape()[1].max(1)).max(1);
    let mut sum = Tile::<f32, S![FEATURES, ROWS]>::zeros();
    for k in 0..x.count(0) {
        let of_group = |numbers: &Tensor<T, 2>| {
            numbers.tiles::<S![FEATURES, 1]>().load([j, k / steps_in_group]).cast::<f32>()
        };
        let bytes = packed.load([j, k]);
        let terms = x.load([k, i]);
        // The low halves of the bytes meet the even terms, and the high halves the odd ones. So the weights
        // stay in their lanes. `tileiras` 13.1 cannot compile a product of weights that `unpack_u4` gives.
        let pairs = terms.reshape::<S![K / 2, 2, ROWS]>();
        let half = |nibbles: Tile<u8, S![FEATURES, K / 2]>, parity: usize| {
            let terms =
                pairs.extract::<S![K / 2, 1, ROWS]>([0, parity, 0]).reshape::<S![K / 2, ROWS]>();
            (nibbles.cast::<i8>() - 8).cast::<T>().matmul(terms)
        };
        sum += (half(bytes & 15, 0) + half(bytes >> 4, 1)) * of_group(scales);
        if let Some(zeros) = zeros {
            sum += terms.cast::<f32>().sum::<0>() * of_group(zeros);
        }
    }
    y.store(sum.transpose().cast());
}

/// `y = x × weightsᵀ`, where `x` is `[m, k]` and `y` is `[m, n]`.
///
/// It is meant for up to 16 rows, where reading the weights is all the work. More rows are right too,
/// but each 16 read the weights again.
pub fn int4_matmul<T: Real + Mma>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
    weights: Int4Weights<'_, T>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    let Int4Weights { packed, scales, zeros } = weights;
    let [m, k] = x.shape();
    let [n, groups] = scales.shape();
    let group = k / groups.max(1);
    require!(
        "int4_matmul",
        [y, x, packed, scales],
        [y.shape(), packed.shape()] == [[m, n], [n, k / 2]] => "the shapes of `y`, `x`, `packed` and `scales` must be [m, n], [m, k], [n, k / 2] and [n, groups]",
        group * groups == k && group.is_multiple_of(LEAST_GROUP) => "each group must have the same multiple of 32 weights",
        zeros.is_none_or(|zeros| zeros.shape() == scales.shape()) => "the zeros must have the shape of the scales",
    );
    // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
    let is_f32 = size_of::<T>() > 2;
    if is_f32 || !group.is_multiple_of(64) {
        int4_kernel::<T, 32>(y, x, packed, scales, zeros)
    } else if !group.is_multiple_of(128) {
        int4_kernel::<T, 64>(y, x, packed, scales, zeros)
    } else {
        int4_kernel::<T, 128>(y, x, packed, scales, zeros)
    }
    .launch(device)
}
