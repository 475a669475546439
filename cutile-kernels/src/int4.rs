//! A product with weights of 4 bits, which have one scale for each group along the inner axis.
//!
//! The 4-bit integers are exact as `f16` or `bf16`, so they are multiplied as they are. The scale is
//! applied to the sum over each group, in `f32`:
//!
//! ```text
//! y = Σ over groups of  scale · Σ (w - 8) · x  +  zero · Σ x
//! ```
//!
//! Unpacking is most of the work, so each weight stays in its lane, and becomes a float with no conversion:
//! `w` in the last bits of 2²³ is 2²³ + w. One row of `x` takes a kernel without tensor cores.

use crate::{Real, arguments::require, gpu::Gpu, ragged::positions};
use cutile_runtime::{
    AsTensor, AsTensorMut, TensorMut,
    prelude::*,
    shape::{C, Dim},
};

/// The outputs of one block: for this many rows of `x`, this many rows of the weights.
const ROWS: usize = 16;
const FEATURES: usize = 64;
/// The size of a group is a multiple of this.
const LEAST_GROUP: usize = 32;
/// The most blocks that share the inner axis, and those that a multiprocessor runs at once.
const MAX_PIECES: usize = 16;
const OCCUPANCY: usize = 4;
/// For one row: the outputs of a block, and the words of eight weights that it takes for each at a time.
const VECTOR_FEATURES: usize = 8;
const WORDS: usize = 256;
/// A *run* is the words that a thread loads at once. They lie in one group.
const RUN: usize = 4;
const RUNS: usize = WORDS / RUN;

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

#[tile_fn]
fn sums_of_runs<R: Dim>(words: Tile<f32, (R, C<WORDS>)>) -> Tile<f32, (R, C<RUNS>)> {
    words.reshape::<(R, C<RUNS>, C<RUN>)>().sum::<2>().reshape()
}

/// One row of `x`, which comes as eight terms for each word. A group has `G` words.
#[tile_kernel(occupancy = 4)]
fn vector_kernel<T: Float, const G: usize>(
    y: Out<T, S![1, VECTOR_FEATURES]>,
    x: &Tensor<T, 3>,
    words: &Tensor<u32, 2>,
    scales: &Tensor<T, 2>,
    zeros: Option<&Tensor<T, 2>>,
) {
    let [_, j] = y.index();
    let words = words.tiles::<S![VECTOR_FEATURES, WORDS]>().pad(Padding::Zero);
    let x = x.tiles::<S![1, WORDS, 1]>().pad(Padding::Zero);
    let features = positions::<S![VECTOR_FEATURES, 1]>(j, VECTOR_FEATURES);
    let mut sums = Tile::<f32, S![VECTOR_FEATURES, RUNS]>::zeros();
    for k in 0..words.count(1) {
        let groups = positions::<S![1, RUNS]>(k, RUNS) / (G / RUN);
        let of_group = |numbers: &Tensor<T, 2>| {
            numbers.gather_or((features, groups), true, T::ZERO).cast::<f32>()
        };
        let eights = words.load([j, k]);
        let mut dots = Tile::<f32, S![VECTOR_FEATURES, WORDS]>::zeros();
        let mut term_sums = Tile::<f32, S![1, WORDS]>::zeros();
        for place in (0..8usize).unroll() {
            let terms = x.load([0, k, place]).cast::<f32>().reshape::<S![1, WORDS]>();
            // Four weights share one shift. For each, the exponent is that which makes its last bit 1.
            let fours = if place < 4 { eights } else { eights >> 16 };
            let bit = (place % 4 * 4) as u32;
            let power = (150 - bit) << 23;
            let weights = ((fours & (15u32 << bit)) | power).bitcast::<f32>();
            dots += (weights - f32::from_bits(power | (8u32 << bit))) * terms;
            term_sums += terms;
        }
        sums += sums_of_runs(dots) * of_group(scales);
        if let Some(zeros) = zeros {
            sums += sums_of_runs(term_sums) * of_group(zeros);
        }
    }
    y.store(sums.sum::<1>().reshape().cast());
}

/// Parts the even terms from the odd ones, and sums each `K` of them.
#[tile_kernel]
fn terms_kernel<T: Float, const K: usize>(
    planes: Out<T, S![ROWS, 2, K / 2]>,
    term_sums: Out<f32, S![ROWS, 1, 1]>,
    x: &Tensor<T, 2>,
) {
    let [i, _, k] = planes.index();
    let terms = x.tiles::<S![ROWS, K]>().pad(Padding::Zero).load([i, k]);
    planes.store(terms.reshape::<S![ROWS, K / 2, 2]>().permute([0, 2, 1]));
    term_sums.store(terms.cast::<f32>().sum::<1>().reshape());
}

/// The bits of the power of two whose last bit is worth 1: 128 as a `bf16`, and 1,024 as an `f16`.
const fn whole_power<T: Element>() -> u16 {
    if matches!(T::NAME.as_bytes(), b"bf16") { 0x4300 } else { 0x6400 }
}

/// Each of `nibbles`, less 8.
#[tile_fn]
fn centred<T: Float, S: Shape>(nibbles: Tile<u8, S>) -> Tile<T, S> {
    if const { size_of::<T>() > 2 } {
        return (nibbles.cast::<i8>() - 8).cast();
    }
    let power = const { whole_power::<T>() };
    (nibbles.cast::<u16>() | power).bitcast::<T>() - Tile::<u16, S>::splat(power | 8).bitcast::<T>()
}

/// Sums one piece of the inner axis, `K` terms at a time, which lie in one group. Hopper's fastest
/// instructions take 64 rows but as few as 8 columns, so this computes the transpose of `y`.
#[tile_kernel]
fn pieces_kernel<T: Float + Mma, const K: usize>(
    pieces: Out<f32, S![1, FEATURES, ROWS]>,
    planes: &Tensor<T, 3>,
    term_sums: &Tensor<f32, 3>,
    packed: &Tensor<u8, 2>,
    scales: &Tensor<T, 2>,
    zeros: Option<&Tensor<T, 2>>,
) {
    let [piece, j, i] = pieces.index();
    let planes = planes.permute([1, 2, 0]).tiles::<S![1, K / 2, ROWS]>().pad(Padding::Zero);
    let term_sums = term_sums.tiles::<S![ROWS, 1, 1]>().pad(Padding::Zero).tma(false);
    let packed = packed.tiles::<S![FEATURES, K / 2]>().pad(Padding::Zero);
    let steps = packed.count(1);
    let steps_in_group = (steps / scales.shape()[1].max(1)).max(1);
    let steps_in_piece = steps.div_ceil(pieces.shape()[0]);
    let mut sums = Tile::<f32, S![FEATURES, ROWS]>::zeros();
    for k in piece * steps_in_piece..((piece + 1) * steps_in_piece).min(steps) {
        let of_group = |numbers: &Tensor<T, 2>| {
            let numbers = numbers.tiles::<S![FEATURES, 1]>().pad(Padding::Zero).tma(false);
            numbers.load([j, k / steps_in_group]).cast::<f32>()
        };
        // The low halves of the bytes meet the even terms, and the high halves the odd ones.
        let bytes = packed.load([j, k]);
        let terms = |parity: usize| planes.load([parity, k, i]).reshape::<S![K / 2, ROWS]>();
        let of_even = centred::<T, _>(bytes & 15).matmul(terms(0));
        sums += centred::<T, _>(bytes >> 4).mma(terms(1), of_even) * of_group(scales);
        if let Some(zeros) = zeros {
            sums += term_sums.load([i, 0, k]).reshape::<S![1, ROWS]>() * of_group(zeros);
        }
    }
    pieces.tma(false).store(sums.reshape());
}

#[tile_kernel]
fn sum_kernel<T: Float>(y: Out<T, S![ROWS, 32]>, pieces: &Tensor<f32, 3>) {
    let [i, j] = y.index();
    let pieces = pieces.tiles::<S![MAX_PIECES, 32, ROWS]>().load([0, j, i]);
    y.store(pieces.sum::<0>().reshape::<S![32, ROWS]>().transpose().cast());
}

/// The three launches for any number of rows, with steps of `K` terms.
fn multiply_in_pieces<T: Real + Mma, const K: usize>(
    device: &Device,
    y: &mut TensorMut<T, 2>,
    x: &Tensor<T, 2>,
    Int4Weights { packed, scales, zeros }: Int4Weights<'_, T>,
) -> Result<(), Error> {
    let [m, n] = y.shape();
    let steps = x.shape()[1] / K;
    let mut planes = device.empty([m, 2, steps * K / 2])?;
    let mut term_sums = device.empty([m, 1, steps])?;
    terms_kernel::<T, K>(&mut planes, &mut term_sums, x).launch(device)?;

    let blocks = m.div_ceil(ROWS) * n.div_ceil(FEATURES);
    let in_one_wave = Gpu::of(device).multiprocessors * OCCUPANCY / blocks.max(1);
    let mut pieces = device.empty([in_one_wave.min(steps).clamp(1, MAX_PIECES), n, m])?;
    pieces_kernel::<T, K>(&mut pieces, &planes, &term_sums, packed, scales, zeros)
        .hints(Hints::new().occupancy(OCCUPANCY))
        .launch(device)?;
    sum_kernel(y, &pieces).launch(device)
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
    if m == 1
        && matches!(group, 32 | 64 | 128)
        && let Ok(words) = packed.reinterpret::<u32>()
        && let Ok(x) = x.reshape([1, k / 8, 8])
    {
        return match group {
            32 => vector_kernel::<T, 4>(y, &x, &words, scales, zeros),
            64 => vector_kernel::<T, 8>(y, &x, &words, scales, zeros),
            _ => vector_kernel::<T, 16>(y, &x, &words, scales, zeros),
        }
        .launch(device);
    }
    // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
    let is_f32 = size_of::<T>() > 2;
    if is_f32 || !group.is_multiple_of(64) {
        multiply_in_pieces::<T, 32>(device, y, x, weights)
    } else if !group.is_multiple_of(128) {
        multiply_in_pieces::<T, 64>(device, y, x, weights)
    } else {
        multiply_in_pieces::<T, 128>(device, y, x, weights)
    }
}
