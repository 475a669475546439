//! Draws a token from each row of logits, with no sort.
//!
//! Top-k and top-p both keep the tokens from some logit up. That *threshold* is found by bisection: each
//! pass over the tokens tries one value, and moves a bound to the nearest logit on its side.
//!
//! ```text
//! logits 1 5 2 9 4, the top 2      bounds 1..=9, try 5.0: 2 tokens are enough, so the bounds are 5..=9
//!                                  try 7.0: 1 token is too few, so the bounds are 5..=5
//! ```
//!
//! A row is too long for one block to pass over it many times. So the whole GPU first finds the *peak* of
//! each chunk of 32 tokens. The threshold of the peaks alone is no higher than that of all tokens, so only
//! the chunks whose peaks reach it are looked at again. For the top 50 those are 50 chunks, and any ties.
//!
//! The token is then drawn by a race, in which the greatest `weight / e` wins, and each `e` is drawn from
//! the exponential distribution. With no threshold, the chunks race first, and then the winner's tokens.

use crate::{Real, argmax, arguments::require, rows::exp};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// The tokens of a chunk.
const CHUNK: usize = 32;
/// Tokens are counted in `f32`.
const MAX_TOKENS: usize = 1 << 24;
/// The threshold that keeps every logit above `-inf`.
const KEEP_ALL: f32 = f32::MIN;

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

/// The weight of each of `logits` that is at least `threshold`, where `peak` has a weight of 1.
#[tile_fn]
fn weights<S: Shape>(
    logits: Tile<f32, S>,
    peak: Tile<f32, S>,
    inverse_temperature: f32,
    threshold: f32,
) -> Tile<f32, S> {
    // The peak may be infinite, and the difference then NaN.
    let weights = (logits == peak).select(1.0, exp((logits - peak) * inverse_temperature));
    (logits >= threshold).select(weights, 0.0)
}

/// The logits as `f32`, with `-inf` in place of NaN.
#[tile_fn]
fn cleaned<T: Float, S: Shape>(logits: Tile<T, S>) -> Tile<f32, S> {
    logits.cast::<f32>().maximum(f32::NEG_INFINITY)
}

/// The peak of each chunk, and the total weight of its tokens under that peak.
#[tile_kernel]
#[allow(clippy::type_complexity)]
fn chunks_kernel<T: Float, const N: usize>(
    peaks: Out<f32, S![1, N / CHUNK]>,
    totals: Option<Out<f32, S![1, N / CHUNK]>>,
    logits: &Tensor<T, 2>,
    inverse_temperature: f32,
) {
    let tile = logits.tiles::<S![1, N]>().pad(Padding::NegInf).load(peaks.index());
    let chunks = cleaned(tile).reshape::<S![N / CHUNK, CHUNK]>();
    let peak = chunks.max::<1>();
    peaks.store(peak.reshape());
    if let Some(totals) = totals {
        let weights = weights(chunks, peak.broadcast(), inverse_temperature, KEEP_ALL);
        totals.store(weights.sum::<1>().reshape());
    }
}

/// The sum of `tiles` tiles.
#[tile_fn]
fn total<const N: usize>(tiles: usize, tile: impl Fn(usize) -> Tile<f32, S![N]>) -> f32 {
    let mut sums = Tile::<f32, S![N]>::zeros();
    for k in 0..tiles {
        sums += tile(k);
    }
    sums.sum::<0>().item()
}

/// The greatest of the logits in `low..=high` from which up they `measure` at least `goal` in all, or
/// else `low`.
#[tile_fn]
fn threshold<const N: usize>(
    tiles: usize,
    logits: impl Fn(usize) -> Tile<f32, S![N]>,
    [mut low, mut high]: [f32; 2],
    goal: f32,
    measure: impl Fn(Tile<f32, S![N]>, f32) -> Tile<f32, S![N]>,
) -> f32 {
    // No logit is NaN, and `tried` lies in `low..=high` but above `low`. So each turn narrows the bounds.
    while low < high {
        let middle = 0.5 * low + 0.5 * high;
        let tried = if low < middle { middle } else { high };
        let mut total = Tile::<f32, S![N]>::zeros();
        let mut next_up = Tile::<f32, S![N]>::splat(f32::INFINITY);
        let mut next_down = Tile::<f32, S![N]>::splat(f32::NEG_INFINITY);
        for k in 0..tiles {
            let tile = logits(k);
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

/// Draws one lane of `tiles` tiles, with a probability in proportion to its weight. `runners` gives the
/// weights of a tile, and the number of each lane. The winner's number is returned.
#[tile_fn]
fn race<const N: usize>(
    tiles: usize,
    runners: impl Fn(usize) -> (Tile<f32, S![N]>, Tile<i32, S![N]>),
    random: impl Fn(Tile<i32, S![N]>) -> Tile<u32, S![N]>,
) -> i32 {
    let mut best = Tile::<f32, S![N]>::zeros();
    let mut winners = Tile::<i32, S![N]>::zeros();
    for k in 0..tiles {
        let (weights, numbers) = runners(k);
        // Neither 0 nor 1, at which a weight would not count.
        let uniform = ((random(numbers).cast::<f32>() + 0.5) * const { 1.0 / (1u64 << 32) as f32 })
            .minimum(1.0 - f32::EPSILON);
        let speeds = weights / -(-uniform).ln_1p();
        winners = (speeds > best).select(numbers, winners);
        best = best.maximum(speeds);
    }
    (best == best.max::<0>()).select(winners, 0).max::<0>().item()
}

/// A block draws one row's token. Its row of `list` gets the numbers of the chunks that may hold it, and
/// its row of `ranks` each chunk's place in that list, counted from 1. There are `totals` unless there is
/// a `top_k`.
#[tile_kernel(worker_warps = 8)]
#[allow(clippy::too_many_arguments)]
fn sample_kernel<T: Float, const N: usize>(
    ids: Out<i32, S![1]>,
    ranks: Band<i32, S![1, N], 1>,
    list: Atomic<i32, 2>,
    logits: &Tensor<T, 2>,
    peaks: &Tensor<f32, 2>,
    totals: Option<&Tensor<f32, 2>>,
    seed: u64,
    steps: Option<&Tensor<u64, 1>>,
    inverse_temperature: f32,
    top_k: Option<f32>,
    top_p: Option<f32>,
) {
    let [row] = ids.index();
    let random = Random::new(seed).stream(if let Some(steps) = steps {
        steps.at([row])
    } else {
        row as u64
    });
    let lanes = |k: usize| Tile::<i32, S![N]>::iota() + (k * N) as i32;

    let peaks = peaks.select(0, row).tiles::<S![N]>().pad(Padding::NegInf);
    let chunk_tiles = peaks.count(0);
    let peaks = |k: usize| peaks.load([k]);
    let mut greatest = Tile::<f32, S![N]>::splat(f32::NEG_INFINITY);
    for k in 0..chunk_tiles {
        greatest = greatest.maximum(peaks(k));
    }
    let peak = greatest.max::<0>().item();
    assert!(peak > f32::NEG_INFINITY, "a row has no logit above -inf to draw from");
    let weigh = |tile: Tile<f32, S![N]>, threshold: f32| {
        weights(tile, Tile::splat(peak), inverse_temperature, threshold)
    };
    let count = |tile: Tile<f32, S![N]>, threshold: f32| (tile >= threshold).cast::<f32>();

    // The chunks that matter are those whose peak is at least `least`, or else only a `winner`.
    let mut least = KEEP_ALL;
    let mut winner = None;
    let mut goal: f32 = 0.0;
    if let Some(k) = top_k {
        least = threshold(chunk_tiles, peaks, [least, peak], k, count);
    }
    if let Some(totals) = totals {
        let totals = totals.select(0, row).tiles::<S![N]>().pad(Padding::Zero);
        let chunk_weights = |k: usize| totals.load([k]) * weigh(peaks(k), KEEP_ALL);
        if let Some(share) = top_p {
            goal = share * total(chunk_tiles, chunk_weights);
            least = threshold(chunk_tiles, peaks, [least, peak], goal, weigh);
        } else {
            // The tokens have the random numbers below these.
            let bits =
                |chunks: Tile<i32, S![N]>| random.bits((chunks + MAX_TOKENS as i32).cast::<u32>());
            winner = Some(race(chunk_tiles, |k: usize| (chunk_weights(k), lanes(k)), bits));
        }
    }
    let mut listed = 0;
    if let Some(winner) = winner {
        list.store((row, listed), winner);
        listed = 1;
    } else {
        // The ranks pass through memory, since a `cumsum` that leads straight to addresses needs a
        // workaround, which is slow to compile and to run.
        for k in 0..chunk_tiles {
            let matters = (peaks(k) >= least).cast::<i32>();
            ranks.tile(k).store(((matters.cumsum::<0>() + listed) * matters).reshape());
            listed += matters.sum::<0>().item();
        }
        for k in 0..chunk_tiles {
            let ranks = ranks.tile(k).pad(Padding::Zero).load().reshape::<S![N]>();
            list.masked(ranks > 0).store((row, ranks - 1), lanes(k));
        }
    }

    // The tokens of those chunks. Most often they are one tile, which then stays in registers.
    let tiles = (listed as usize * CHUNK).div_ceil(N);
    let gather = |k: usize| {
        let places = Tile::<i32, S![N / CHUNK, 1]>::iota() + (k * (N / CHUNK)) as i32;
        let is_listed = places < listed;
        let chunks = list.masked(is_listed).load((row, places));
        let tokens = chunks * CHUNK as i32 + Tile::<i32, S![1, CHUNK]>::iota();
        let found = logits.gather_or((row, tokens), is_listed, T::NEG_INFINITY);
        (cleaned(found).reshape::<S![N]>(), tokens.reshape::<S![N]>())
    };
    let (first, first_tokens) = gather(0);
    let candidates = |k: usize| if k == 0 { (first, first_tokens) } else { gather(k) };
    let logits = |k: usize| candidates(k).0;
    if let Some(k) = top_k {
        least = threshold(tiles, logits, [least, peak], k, count);
    }
    if let Some(share) = top_p {
        if top_k.is_some() {
            goal = share * total(tiles, |k: usize| weigh(logits(k), least));
        }
        least = threshold(tiles, logits, [least, peak], goal, weigh);
    }
    let runners = |k: usize| {
        let (logits, tokens) = candidates(k);
        (weigh(logits, least), tokens)
    };
    let bits = |tokens: Tile<i32, S![N]>| random.bits(tokens.cast::<u32>());
    ids.store(Tile::zeros() + race(tiles, runners, bits));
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
        (1..=MAX_TOKENS).contains(&tokens) => "a row must have from 1 to 2^24 tokens",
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
    let chunks = [rows, tokens.div_ceil(CHUNK)];
    let mut peaks = device.empty(chunks)?;
    let mut totals = top_k.is_none().then(|| device.empty(chunks)).transpose()?;
    let mut list = device.zeros(chunks)?;
    let mut ranks = device.zeros(chunks)?;
    // Both launches, for tiles of `$wide` and of `$n` lanes.
    macro_rules! tiled {
        ($wide:literal, $n:literal) => {{
            chunks_kernel::<T, $wide>(
                &mut peaks,
                totals.as_mut().map(|totals| totals as _),
                logits,
                inverse_temperature,
            )
            .launch(device)?;
            let totals = totals.as_ref();
            sample_kernel::<T, $n>(
                ids,
                &mut ranks,
                &mut list,
                logits,
                &peaks,
                totals,
                seed,
                steps,
                inverse_temperature,
                top_k,
                top_p,
            )
            .launch(device)
        }};
    }
    if tokens <= 4096 { tiled!(256, 256) } else { tiled!(4096, 2048) }
}
