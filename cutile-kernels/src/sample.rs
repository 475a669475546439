//! Draws a token from each row of logits, with no sort.
//!
//! Top-k and top-p both keep the tokens from some logit up. That *threshold* is found by bisection: each
//! pass over the row tries one value, and moves a bound to the nearest logit on its side.
//!
//! ```text
//! logits 1 5 2 9 4, the top 2      bounds 1..=9, try 5.0: 2 tokens are enough, so the bounds are 5..=9
//!                                  try 7.0: 1 token is too few, so the bounds are 5..=5
//! ```
//!
//! The token is then drawn by a race, in which the greatest `weight / e` wins, and each `e` is drawn from
//! the exponential distribution. A first race is among the lanes of a tile, each with the total weight
//! of its tokens. A second is among the winner's tokens. So most tokens need no random number.

use crate::{Real, argmax, arguments::require, rows::exp};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// Tokens of one lane that race at a time.
const RUNNERS: usize = 64;

/// The options of [`sample`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sampling<'a> {
    seed: u64,
    temperature: f32,
    top_k: Option<usize>,
    top_p: Option<f32>,
    steps: Option<&'a Tensor<u64, 1>>,
}

impl<'a> Sampling<'a> {
    /// Draws from the softmax of each row. The same seed draws the same tokens, so give each step of a
    /// generation a seed of its own, or use [`steps`](Self::steps).
    pub fn new(seed: u64) -> Self {
        Self { seed, temperature: 1.0, top_k: None, top_p: None, steps: None }
    }

    /// Divides the logits by this. At 0 the greatest logit is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps only the `k` greatest logits, and any that equal the last of those.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: Some(k), ..self }
    }

    /// Of those, keeps only the fewest that have this share of the probability, and any that equal the
    /// last of them.
    pub fn top_p(self, share: f32) -> Self {
        Self { top_p: Some(share), ..self }
    }

    /// A number for each row, which chooses its random numbers in place of its position in the batch. It
    /// is read on the device, so a captured graph draws anew whenever it has changed.
    pub fn steps(self, steps: &'a impl AsTensor<u64, 1>) -> Self {
        Self { steps: Some(steps.as_tensor()), ..self }
    }
}

/// One row of logits, in tiles of `N`.
#[tile_struct]
#[derive(Clone, Copy)]
struct Row<T: Float, const N: usize> {
    logits: &Tensor<T, 1>,
    peak: f32,
    inverse_temperature: f32,
}

#[tile_fn]
impl<T: Float, const N: usize> Row<T, N> {
    /// The row, and its least logit that is above `-inf`.
    fn new(logits: &Tensor<T, 1>, inverse_temperature: f32) -> (Self, f32) {
        let row = Self { logits, peak: 0.0, inverse_temperature };
        let mut greatest = Tile::<f32, S![N]>::splat(f32::NEG_INFINITY);
        let mut least = Tile::<f32, S![N]>::splat(f32::INFINITY);
        for k in 0..row.tiles() {
            let tile = row.tile(k);
            greatest = greatest.maximum(tile);
            least = least.minimum((tile > f32::NEG_INFINITY).select(tile, f32::INFINITY));
        }
        let peak = greatest.max::<0>().item();
        assert!(peak > f32::NEG_INFINITY, "a row has no logit above -inf to draw from");
        (Self { peak, ..row }, least.min::<0>().item())
    }

    fn tiles(self) -> usize {
        self.logits.tiles::<S![N]>().count(0)
    }

    /// Tile `k`, with `-inf` in place of NaN and past the row's end.
    fn tile(self, k: usize) -> Tile<f32, S![N]> {
        let tile = self.logits.tiles::<S![N]>().pad(Padding::NegInf).load([k]);
        tile.cast::<f32>().maximum(f32::NEG_INFINITY)
    }

    /// The weight of each of `logits` that is at least `threshold`, and zero for the others.
    fn weights<S: Shape>(self, logits: Tile<f32, S>, threshold: f32) -> Tile<f32, S> {
        // The peak may be infinite, and the difference then NaN.
        let weights =
            (logits == self.peak).select(1.0, exp((logits - self.peak) * self.inverse_temperature));
        (logits >= threshold).select(weights, 0.0)
    }

    /// For each lane, the total weight of its tokens from `threshold` up.
    fn lane_totals(self, threshold: f32) -> Tile<f32, S![N]> {
        let mut totals = Tile::zeros();
        for k in 0..self.tiles() {
            totals += self.weights(self.tile(k), threshold);
        }
        totals
    }

    /// The greatest logit from which up the tokens `measure` at least `goal` in all, or else `least`.
    fn threshold(
        self,
        least: f32,
        goal: f32,
        measure: impl Fn(Tile<f32, S![N]>, f32) -> Tile<f32, S![N]>,
    ) -> f32 {
        let mut low = least;
        let mut high = self.peak;
        while low < high {
            let middle = 0.5 * low + 0.5 * high;
            let tried = if low < middle { middle } else { high };
            let mut total = Tile::<f32, S![N]>::zeros();
            let mut next_up = Tile::<f32, S![N]>::splat(f32::INFINITY);
            let mut next_down = Tile::<f32, S![N]>::splat(f32::NEG_INFINITY);
            for k in 0..self.tiles() {
                let tile = self.tile(k);
                total += measure(tile, tried);
                next_up = next_up.minimum((tile >= tried).select(tile, f32::INFINITY));
                next_down = next_down.maximum((tile < tried).select(tile, f32::NEG_INFINITY));
            }
            if total.sum::<0>().item() >= goal {
                low = next_up.min::<0>().item();
            } else {
                high = next_down.max::<0>().item();
            }
        }
        low
    }

    /// Draws one of the tokens from `threshold` up.
    fn draw(self, threshold: f32, random: Random) -> usize {
        let speeds = race(self.lane_totals(threshold), random, Tile::<usize, S![N]>::iota());
        let lane = speeds.argmax::<0>().item() as usize;

        let mut winner = lane;
        let mut best: f32 = 0.0;
        for first in (0..self.tiles()).step_by(RUNNERS) {
            let tokens = (Tile::<usize, S![RUNNERS]>::iota() + first) * N + lane;
            let logits = self.logits.gather_or([tokens], true, T::NEG_INFINITY).cast::<f32>();
            // The first race has used the positions below `N`.
            let speeds = race(self.weights(logits, threshold), random, tokens + N);
            let fastest = speeds.max::<0>().item();
            if fastest > best {
                best = fastest;
                winner = (first + speeds.argmax::<0>().item() as usize) * N + lane;
            }
        }
        winner
    }
}

/// Numbers of which each is the greatest with a probability in proportion to its weight.
#[tile_fn]
fn race<const N: usize>(
    weights: Tile<f32, S![N]>,
    random: Random,
    positions: Tile<usize, S![N]>,
) -> Tile<f32, S![N]> {
    // Neither 0 nor 1, at which a weight would not count.
    let uniform = ((random.bits(positions).cast::<f32>() + 0.5)
        * const { 1.0 / (1u64 << 32) as f32 })
    .minimum(1.0 - f32::EPSILON);
    weights / -(-uniform).ln_1p()
}

#[tile_kernel(worker_warps = 8)]
fn sample_kernel<T: Float, const N: usize>(
    ids: Out<i32, S![1]>,
    logits: &Tensor<T, 2>,
    seed: u64,
    steps: Option<&Tensor<u64, 1>>,
    inverse_temperature: f32,
    top_k: Option<f32>,
    top_p: Option<f32>,
) {
    let [i] = ids.index();
    let (row, mut threshold) = Row::<T, N>::new(logits.select(0, i), inverse_temperature);
    if let Some(k) = top_k {
        threshold = row.threshold(threshold, k, |tile, tried| (tile >= tried).cast::<f32>());
    }
    if let Some(share) = top_p {
        let goal = share * row.lane_totals(threshold).sum::<0>().item();
        threshold = row.threshold(threshold, goal, |tile, tried| row.weights(tile, tried));
    }
    let stream = if let Some(steps) = steps { steps.at([i]) } else { i as u64 };
    ids.store(Tile::zeros() + row.draw(threshold, Random::new(seed).stream(stream)) as i32);
}

/// Draws one token for each row of `logits`, which is `[rows, tokens]`, and stores its position in `ids`.
///
/// A logit of `-inf` or NaN is never drawn. At a temperature above 0, a row that has no other stops the
/// kernel. A row may have up to 2²⁴ tokens.
pub fn sample<T: Real>(
    device: &Device,
    ids: &mut impl AsTensorMut<i32, 1>,
    logits: &impl AsTensor<T, 2>,
    options: Sampling<'_>,
) -> Result<(), Error> {
    let Sampling { seed, temperature, top_k, top_p, steps } = options;
    let ids = ids.as_tensor_mut();
    let logits = logits.as_tensor();
    let [rows, tokens] = logits.shape();
    require!(
        "sample",
        [ids, logits],
        ids.len() == rows => "`ids` must have one element for each row",
        steps.is_none_or(|steps| steps.len() == rows) => "`steps` must have one element for each row",
        // Tokens are counted in `f32`.
        (1..=1 << 24).contains(&tokens) => "a row must have from 1 to 2^24 tokens",
        temperature >= 0.0 && temperature.is_finite() => "the temperature must be finite, and not negative",
        top_k != Some(0) => "`top_k` must be at least 1",
        top_p.is_none_or(|share| share > 0.0 && share <= 1.0) => "`top_p` must be above 0, and at most 1",
    );
    let inverse_temperature = temperature.recip();
    if inverse_temperature.is_infinite() {
        return argmax(device, ids, logits);
    }
    let top_k = top_k.filter(|&k| k < tokens).map(|k| k as f32);
    let top_p = top_p.filter(|&share| share < 1.0);
    match tokens {
        ..=4096 => {
            sample_kernel::<T, 256>(ids, logits, seed, steps, inverse_temperature, top_k, top_p)
        }
        _ => sample_kernel::<T, 4096>(ids, logits, seed, steps, inverse_temperature, top_k, top_p),
    }
    .launch(device)
}
