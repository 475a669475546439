//! A mixture of experts: each token is multiplied by the matrices of a few experts that it chooses.
//!
//! The tokens are first copied into *groups*, one for each expert. With three tokens that choose two of
//! three experts each:
//!
//! ```text
//! choices     token 0: experts 2, 0      token 1: experts 0, 2      token 2: experts 2, 0
//! groups      expert 0: tokens 0, 1, 2      expert 1: none      expert 2: tokens 0, 1, 2
//! offsets     0, 3, 3, 6
//! ```
//!
//! Every size is known beforehand, and the offsets stay on the device, so the host never waits.

use crate::{
    Real,
    arguments::require,
    embedding,
    gemm::product,
    gpu::{Generation, Gpu},
    rows::exp,
    tiling::{Tiling, with_tiling},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

const MAX_EXPERTS: usize = 512;
const MAX_CHOICES: usize = 16;
/// Choices that one block counts or places.
const CHOICES: usize = 256;
/// Columns that one block combines.
const COLUMNS: usize = 1024;

/// Which experts each token has chosen, and where each choice lies among the groups.
#[derive(Debug)]
pub struct Routing {
    weights: Tensor<f32, 2>,
    /// For each token and choice, its row among the groups.
    rows: Tensor<i32, 2>,
    /// For each such row, its token.
    tokens: Tensor<i32, 1>,
    offsets: Tensor<i32, 1>,
}

/// Each token's best experts, and the softmax of their logits. `ids` is as wide as it is to be.
#[tile_kernel]
fn choose_kernel<T: Float, const R: usize, const E: usize>(
    ids: Out<i32, S![R, MAX_CHOICES]>,
    weights: Out<f32, S![R, MAX_CHOICES]>,
    logits: &Tensor<T, 2>,
) {
    // A NaN comes last, after the padding. As `-inf`, it comes before.
    let tile = logits.tiles::<S![R, E]>().pad(Padding::NegInf).load(ids.index()).cast::<f32>();
    let (best, positions) = tile.maximum(f32::NEG_INFINITY).top_k::<1, S![R, MAX_CHOICES]>();
    let is_chosen = Tile::<usize, S![1, MAX_CHOICES]>::iota() < ids.shape()[1];
    let shares = is_chosen.select(exp(best - best.max::<1>()), 0.0);
    ids.store(positions);
    weights.store(shares / shares.sum::<1>());
}

/// Gives each choice its place within its group. The size of group `e` ends up in `sizes[e + 1]`.
#[tile_kernel]
fn count_kernel(places: Out<i32, S![CHOICES]>, sizes: Atomic<i32, 1>, ids: &Tensor<i32, 1>) {
    let ids = ids.load_like(&places);
    let experts = sizes.shape()[0] - 1;
    assert!(ids.cast::<usize>() < experts, "an id must be from 0 to the number of experts");
    places.store(sizes.fetch_add([ids + 1], 1));
}

#[tile_kernel]
fn offsets_kernel(sizes: Out<i32, S![2 * MAX_EXPERTS]>) {
    sizes.store(sizes.load().cumsum::<0>());
}

/// Turns each choice's place within its group into its row, and notes its token there.
#[tile_kernel]
fn place_kernel(
    places: Out<i32, S![CHOICES]>,
    tokens: Atomic<i32, 1>,
    ids: &Tensor<i32, 1>,
    offsets: &Tensor<i32, 1>,
    choices: u32,
) {
    let rows = offsets.gather([ids.load_like(&places)]) + places.load();
    let numbers = Tile::<u32, S![CHOICES]>::iota() + (places.index()[0] * CHOICES) as u32;
    tokens.store([rows], (numbers / choices).cast::<i32>());
    places.store(rows);
}

#[tile_kernel]
fn combine_kernel<T: Float>(
    y: Out<T, S![1, COLUMNS]>,
    grouped: &Tensor<T, 2>,
    rows: &Tensor<i32, 2>,
    weights: &Tensor<f32, 2>,
) {
    let [token, j] = y.index();
    let grouped = grouped.tiles::<S![1, COLUMNS]>();
    let mut sum = Tile::<f32, S![1, COLUMNS]>::zeros();
    for choice in 0..rows.shape()[1] {
        let row = grouped.load([rows.at([token, choice]) as usize, j]);
        sum += row.cast::<f32>() * weights.at([token, choice]);
    }
    y.store(sum.cast());
}

impl Routing {
    /// Each token chooses the `choices` experts with the greatest of its `logits`, which are
    /// `[tokens, experts]`. Its weights are the softmax of those logits. Of equal ones, the first wins.
    ///
    /// There may be up to 512 experts and 16 choices.
    pub fn top_k<T: Real>(
        device: &Device,
        logits: &impl AsTensor<T, 2>,
        choices: usize,
    ) -> Result<Self, Error> {
        let logits = logits.as_tensor();
        let [tokens, experts] = logits.shape();
        require!(
            "Routing::top_k",
            [logits],
            experts <= MAX_EXPERTS => "there may be at most 512 experts",
            (1..=experts.min(MAX_CHOICES)).contains(&choices) => "a token must choose from 1 to 16 of the experts",
            tokens.saturating_mul(choices) <= i32::MAX as usize => "there are too many choices for an `i32`",
        );
        let mut ids = device.empty([tokens, choices])?;
        let mut weights = device.empty([tokens, choices])?;
        match experts {
            ..=16 => choose_kernel::<T, 16, 16>(&mut ids, &mut weights, logits),
            17..=128 => choose_kernel::<T, 4, 128>(&mut ids, &mut weights, logits),
            _ => choose_kernel::<T, 1, MAX_EXPERTS>(&mut ids, &mut weights, logits),
        }
        .launch(device)?;
        Self::of_dense(device, ids, weights, experts)
    }

    /// For choices that a router of your own has made. `ids` and `weights` are `[tokens, choices]`. An id
    /// that is negative, or not below `experts`, stops the kernel.
    pub fn new(
        device: &Device,
        ids: &impl AsTensor<i32, 2>,
        weights: Tensor<f32, 2>,
        experts: usize,
    ) -> Result<Self, Error> {
        let ids = ids.as_tensor();
        require!(
            "Routing::new",
            [ids, weights],
            ids.shape() == weights.shape() => "`ids` and `weights` must have the same shape",
            (1..=MAX_EXPERTS).contains(&experts) => "there must be from 1 to 512 experts",
            ids.len() <= i32::MAX as usize => "there are too many choices for an `i32`",
        );
        Self::of_dense(device, ids.to_device(device)?, weights, experts)
    }

    /// Sorts the choices into groups. `ids` is contiguous, and has the shape of `weights`.
    fn of_dense(
        device: &Device,
        ids: Tensor<i32, 2>,
        weights: Tensor<f32, 2>,
        experts: usize,
    ) -> Result<Self, Error> {
        let shape = ids.shape();
        let count = ids.len();
        let ids = ids.into_shape([count])?;
        let mut rows = device.empty(ids.shape())?;
        let mut tokens = device.zeros(ids.shape())?;
        let mut offsets = device.zeros([experts + 1])?;
        count_kernel(&mut rows, &mut offsets, &ids).launch(device)?;
        offsets_kernel(&mut offsets).launch(device)?;
        place_kernel(&mut rows, &mut tokens, &ids, &offsets, shape[1] as u32).launch(device)?;
        Ok(Self { weights, rows: rows.into_shape(shape)?, tokens, offsets })
    }

    /// The group of expert `e` is the rows `offsets[e]..offsets[e + 1]`.
    pub fn offsets(&self) -> &Tensor<i32, 1> {
        &self.offsets
    }

    /// Copies each row of `x`, which is `[tokens, columns]`, to the group of each expert that its token
    /// chose. `grouped` is `[tokens × choices, columns]`. The order within a group is not fixed.
    pub fn group<T: Element>(
        &self,
        device: &Device,
        grouped: &mut impl AsTensorMut<T, 2>,
        x: &impl AsTensor<T, 2>,
    ) -> Result<(), Error> {
        self.check("Routing::group", grouped.as_tensor_mut(), x.as_tensor())?;
        embedding(device, grouped, x, &self.tokens)
    }

    /// The reverse of [`group`](Self::group): each row of `y` is the weighted sum of its token's rows of
    /// `grouped`.
    pub fn combine<T: Real>(
        &self,
        device: &Device,
        y: &mut impl AsTensorMut<T, 2>,
        grouped: &impl AsTensor<T, 2>,
    ) -> Result<(), Error> {
        let y = y.as_tensor_mut();
        let grouped = grouped.as_tensor();
        self.check("Routing::combine", grouped, y)?;
        combine_kernel(y, grouped, &self.rows, &self.weights).launch(device)
    }

    fn check<T>(
        &self,
        function: &'static str,
        grouped: &Tensor<T, 2>,
        by_token: &Tensor<T, 2>,
    ) -> Result<(), Error> {
        let choices = &self.rows;
        let [tokens, columns] = by_token.shape();
        require!(
            function,
            [grouped, by_token, choices],
            tokens == choices.shape()[0] => "there must be one row for each token",
            grouped.shape() == [choices.len(), columns] => "`grouped` must have one such row for each choice",
        );
        Ok(())
    }
}

#[tile_kernel]
fn grouped_gemm_kernel<T: Mma, U: AnyFloat, const M: usize, const N: usize, const K: usize>(
    c: Dealt<U, S![M, N]>,
    a: &Tensor<T, 2>,
    b: &Tensor<T, 3>,
    offsets: &Tensor<i32, 1>,
) {
    let rows = a.shape()[0];
    for (group, _, out) in c.segments(offsets) {
        let [i, j] = out.index();
        // A check in this loop would slow the products. The minima change nothing, but let the host prove them all.
        let first_row = (offsets.at([group]) as u32 as usize + i * M).min(rows.max(1) - 1);
        let b = b.select(0, group.min(b.shape()[0].max(1) - 1));
        let j = j.min(b.shape()[1].div_ceil(N).max(1) - 1);
        // The tile may reach into the next group, but each row changes only its own row of the result.
        out.store(product::<T, M, N, K>(a.narrow(0, first_row..rows), b, [0, j]).cast());
    }
}

/// Multiplies each group of rows of `a` by a matrix of its own, as [`matmul`](crate::matmul) does.
///
/// `b` is `[groups, k, n]`, and group `g` is the rows `offsets[g]..offsets[g + 1]` of `a` and `c`. It may
/// be empty. An offset that falls, or lies past the last row, stops the kernel. Rows of `c` that are in
/// no group keep their values.
pub fn grouped_matmul<T: Mma, U: AnyFloat>(
    device: &Device,
    c: &mut impl AsTensorMut<U, 2>,
    a: &impl AsTensor<T, 2>,
    b: &impl AsTensor<T, 3>,
    offsets: &impl AsTensor<i32, 1>,
) -> Result<(), Error> {
    let c = c.as_tensor_mut();
    let a = a.as_tensor();
    let b = b.as_tensor();
    let offsets = offsets.as_tensor();
    let [groups, k, n] = b.shape();
    let rows = a.shape()[0];
    require!(
        "grouped_matmul",
        [c, a, b, offsets],
        [c.shape(), a.shape()] == [[rows, n], [rows, k]] => "the shapes of `c`, `a` and `b` must be [m, n], [m, k] and [groups, k, n]",
        offsets.len() == groups + 1 => "there must be one more offset than groups",
    );
    // The host does not know the groups' sizes, so the tiles suit even ones.
    let busy = groups.min(rows).max(1);
    let height = rows.div_ceil(busy);
    let gpu = Gpu::of(device);
    let large_tiles = busy * height.div_ceil(128) * (n / 256);
    let fills_gpu = gpu.generation == Generation::Hopper && large_tiles >= 2 * gpu.multiprocessors;
    let tiling = match Tiling::of::<T>(device, [busy, height, n]) {
        // Thread blocks cannot share the tiles of segments.
        Tiling::Paired => Tiling::Large,
        // No load runs ahead from one tile into the next, and a large tile spreads that cost.
        _ if height > 16 && fills_gpu => Tiling::Large,
        other => other,
    };
    let launch =
        with_tiling!(T, tiling, |M, N, K| grouped_gemm_kernel::<T, U, M, N, K>(c, a, b, offsets));
    // Each group begins a tile, so there may be more than `c` has by itself.
    launch.hints(tiling.roomy_hints()).grid([device.multiprocessors(), 1, 1]).launch(device)
}
