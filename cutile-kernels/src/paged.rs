//! A cache of keys and values that lies in *pages*, which a table assigns to sequences.
//!
//! ```text
//! pages of 16 tokens      table[s] = [7, 2, ..]      token 20 of sequence s is slot 4 of page 2
//! ```
//!
//! Decoding is that of [`decode_attention`](crate::decode_attention). A product with only 16 or 32 keys
//! would be slow, so the parts of several small pages are joined into one tile.

use crate::{
    Attention, Real,
    arguments::require,
    attention::length_of,
    pieces::{GROUP, PastTheEnd, attend_to_piece, in_pieces, store_piece},
};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// The size of a page is a multiple of this.
const LEAST_PAGE: usize = 16;
/// Heads that one block appends.
const HEADS: usize = 8;
/// Entries of the table that a block checks at a time.
const ENTRIES: usize = 512;

/// The keys and values that [`paged_decode_attention`] reads.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PagedCache<'a, C: Element> {
    keys: &'a Tensor<C, 4>,
    values: &'a Tensor<C, 4>,
    table: &'a Tensor<i32, 2>,
    scale: f32,
}

impl<'a, C: AnyFloat> PagedCache<'a, C> {
    /// `keys` and `values` are `[pages, tokens in a page, key heads, size]`, and a page has a multiple of
    /// 16 tokens. Row `s` of `table` lists the pages of sequence `s`.
    pub fn new(
        keys: &'a impl AsTensor<C, 4>,
        values: &'a impl AsTensor<C, 4>,
        table: &'a impl AsTensor<i32, 2>,
    ) -> Self {
        Self {
            keys: keys.as_tensor(),
            values: values.as_tensor(),
            table: table.as_tensor(),
            scale: 1.0,
        }
    }

    /// What each element of the cache is multiplied by: the scale that [`append_to_pages`] was given.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }
}

fn is_scale(scale: f32) -> bool {
    scale > 0.0 && scale.is_normal() && scale.recip().is_normal()
}

/// A block takes some heads of one token.
#[tile_kernel]
fn append_kernel<T: Float, C: AnyFloat, const D: usize>(
    caches: [Atomic<C, 4>; 2],
    new: [&Tensor<T, 3>; 2],
    slots: &Tensor<i32, 1>,
    scale: f32,
) {
    let [token, i, _] = block_index();
    let [pages, page_size, _, _] = caches[0].shape();
    let slot = slots.at([token]) as usize;
    assert!(
        slot < pages * page_size,
        "a slot must be from 0 to the number of tokens that the cache holds"
    );
    let heads = Tile::<usize, S![HEADS, 1]>::iota() + i * HEADS;
    let place = (slot / page_size, slot % page_size, heads, Tile::<usize, S![1, D]>::iota());
    for (cache, new) in caches.into_iter().zip(new) {
        let tile = new.tiles::<S![1, HEADS, D]>().load([token, i, 0]).reshape::<S![HEADS, D]>();
        cache.store(place, (tile.cast::<f32>() / scale).cast::<C>());
    }
}

/// Stores the keys and values of new tokens in a paged cache, divided by `scale`.
///
/// `k` and `v` are `[tokens, key heads, size]`. The caches are `[pages, tokens in a page, key heads, size]`,
/// of any float type. Token `t` goes to `slots[t]`, which is its page times the size of a page, plus its
/// place in that page. A slot that the cache lacks stops the kernel. The scale is 1, unless it is to fit
/// the values into 8-bit floats, which saturate.
pub fn append_to_pages<T: Real, C: AnyFloat>(
    device: &Device,
    key_cache: &mut impl AsTensorMut<C, 4>,
    value_cache: &mut impl AsTensorMut<C, 4>,
    k: &impl AsTensor<T, 3>,
    v: &impl AsTensor<T, 3>,
    slots: &impl AsTensor<i32, 1>,
    scale: f32,
) -> Result<(), Error> {
    let key_cache = key_cache.as_tensor_mut();
    let value_cache = value_cache.as_tensor_mut();
    let k = k.as_tensor();
    let v = v.as_tensor();
    let slots = slots.as_tensor();
    let [_, _, heads, size] = key_cache.shape();
    require!(
        "append_to_pages",
        [key_cache, value_cache, k, v, slots],
        key_cache.shape() == value_cache.shape() => "the two caches must have the same shape",
        [k.shape(), v.shape()] == [[slots.len(), heads, size]; 2] => "`k` and `v` must have the cache's heads for each slot",
        size <= 256 => "a head may have at most 256 elements",
        is_scale(scale) => "the scale must be positive and finite",
    );
    if k.is_empty() {
        return Ok(());
    }
    match size {
        ..=64 => append_kernel::<T, C, 64>([key_cache, value_cache], [k, v], slots, scale),
        65..=128 => append_kernel::<T, C, 128>([key_cache, value_cache], [k, v], slots, scale),
        _ => append_kernel::<T, C, 256>([key_cache, value_cache], [k, v], slots, scale),
    }
    .grid([slots.len(), heads.div_ceil(HEADS), 1])
    .launch(device)
}

/// One key head of one sequence, in tiles of `N` tokens. Each is loaded in parts of `PART`, which lie
/// within one page.
#[tile_struct]
#[derive(Clone, Copy)]
struct Sequence<const N: usize, const PART: usize, const D: usize> {
    /// Its row of the table.
    pages: &Tensor<i32, 1>,
    head: usize,
    len: usize,
}

#[tile_fn]
impl<const N: usize, const PART: usize, const D: usize> Sequence<N, PART, D> {
    /// Tile `j` of the keys, or of the values. It may hold anything past the sequence's end.
    fn tile<C: AnyFloat>(self, cache: &Tensor<C, 4>, j: usize) -> Tile<C, S![N, D]> {
        let part = |number: usize| self.part(cache, j * (N / PART) + number);
        let pair = |first: usize| part(first).concat::<0, S![2 * PART, D]>(part(first + 1));
        if N == PART {
            part(0).reshape()
        } else if N == 2 * PART {
            pair(0).reshape()
        } else {
            pair(0).concat::<0, S![N, D]>(pair(2))
        }
    }

    /// One more than the greatest page that the sequence's tokens lie in.
    fn pages_needed(self, page_size: usize) -> u64 {
        let entries = self.pages.tiles::<S![ENTRIES]>().pad(Padding::Zero).tma(false);
        let used = self.len.div_ceil(page_size.max(1));
        let mut needed = Tile::<u64, S![ENTRIES]>::zeros();
        for k in 0..used.div_ceil(ENTRIES).min(entries.count(0)) {
            let is_used = Tile::<usize, S![ENTRIES]>::iota() + k * ENTRIES < used;
            let pages = entries.load([k]).cast::<u32>().cast::<u64>();
            needed = needed.maximum(is_used.select(pages + 1, 0));
        }
        needed.max::<0>().item()
    }

    fn part<C: AnyFloat>(self, cache: &Tensor<C, 4>, number: usize) -> Tile<C, S![PART, D]> {
        // The table may name no page past the sequence's end, so the last part stands in there.
        let number = number.min((self.len.max(1) - 1) / PART);
        let in_page = (cache.shape()[1] / PART).max(1);
        // A check here would keep `tileiras` from loading ahead, so `pages_needed` stands for it.
        let entry = (number / in_page).min(self.pages.shape()[0].max(1) - 1);
        let page = (self.pages.at([entry]) as u32 as usize).min(cache.shape()[0].max(1) - 1);
        let parts = cache.tiles::<S![1, PART, 1, D]>().pad(Padding::Zero);
        parts.load([page, number % in_page, self.head, 0]).reshape()
    }
}

/// `scales` are the factor from a score to an exponent, and that of the values.
#[tile_kernel]
#[allow(clippy::too_many_arguments, clippy::type_complexity)]
fn paged_kernel<
    T: Float + Mma,
    U: Float,
    C: AnyFloat,
    const N: usize,
    const PART: usize,
    const D: usize,
>(
    means: Out<U, S![1, 1, 1, GROUP, D]>,
    weights: Option<[Out<f32, S![1, 1, 1, GROUP, 1]>; 2]>,
    q: &Tensor<T, 4>,
    caches: [&Tensor<C, 4>; 2],
    table: &Tensor<i32, 2>,
    lengths: Option<&Tensor<i32, 1>>,
    scales: [f32; 2],
) {
    let [keys, values] = caches;
    let [batch, head, split, i, _] = means.index();
    let len = length_of(lengths, table.shape()[1] * keys.shape()[1], batch);
    let sequence = Sequence::<N, PART, D> { pages: table.select(0, batch), head, len };
    let pages_needed = sequence.pages_needed(keys.shape()[1]);
    let query = q.tiles::<S![1, 1, GROUP, D]>().load([batch, head, i, 0]).reshape::<S![GROUP, D]>();
    let scores = |j: usize| query.matmul(sequence.tile(keys, j).cast::<T>().transpose());
    let values = |j: usize| sequence.tile(values, j).cast::<T>();
    let piece = [split, means.shape()[2]];
    let partial =
        attend_to_piece::<T, N, D>(piece, len, PastTheEnd::Anything, scales[0], scores, values);
    assert!(pages_needed <= keys.shape()[0] as u64, "the table names a page that the cache lacks");
    store_piece(means, weights, partial.mean() * scales[1], partial);
}

/// [`decode_attention`](crate::decode_attention) over a paged cache. `out` and `q` are
/// `[sequences, heads, size]`.
///
/// [`Attention::lengths`] gives each sequence's number of tokens. The table is read only that far, and a
/// page there that the cache lacks stops the kernel.
pub fn paged_decode_attention<T: Real + Mma, C: AnyFloat>(
    device: &Device,
    out: &mut impl AsTensorMut<T, 3>,
    q: &impl AsTensor<T, 3>,
    cache: PagedCache<'_, C>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let out = out.as_tensor_mut();
    let q = q.as_tensor();
    let PagedCache { keys, values, table, scale: cache_scale } = cache;
    let [batches, heads, size] = q.shape();
    let [_, page_size, key_heads, key_size] = keys.shape();
    let capacity = table.shape()[1].saturating_mul(page_size);
    require!(
        "paged_decode_attention",
        [out, q, keys, values, table],
        out.shape() == q.shape() => "`q` and `out` must have the same shape",
        keys.shape() == values.shape() => "the keys and the values must have the same shape",
        key_size == size && size <= 256 => "the heads of `q` and of the cache must have one size, of at most 256",
        heads.is_multiple_of(key_heads) => "the heads of `q` must be a multiple of those of the cache",
        page_size > 0 && page_size.is_multiple_of(LEAST_PAGE) => "a page must have a multiple of 16 tokens",
        table.shape()[0] == batches => "the table must have a row for each sequence",
        options.lengths.is_none_or(|lengths| lengths.len() == batches) => "`lengths` must have one element for each sequence",
        capacity < 1 << 30 => "a sequence must have fewer than 2^30 tokens",
        is_scale(cache_scale) => "the scale of the cache must be positive and finite",
    );
    // The keys stay as they are in the cache, so their scale goes into that of the scores.
    let scale = options
        .scale(options.scale_for(size) * cache_scale)
        .exponent_scale("paged_decode_attention", size)?;
    let grouped = [batches, key_heads, heads / key_heads.max(1), size];
    let mut out = out.reshape_mut(grouped)?;
    let q = q.reshape(grouped)?;
    if out.is_empty() {
        return Ok(());
    }

    let out = out.as_tensor_mut();
    let scales = [scale, cache_scale];
    // The launches for tiles of `$n` keys in parts of `$part`, and `$d` elements of a head.
    macro_rules! tiled {
        ($n:literal, $part:literal, $d:literal) => {{
            const N: usize = $n;
            const D: usize = $d;
            in_pieces!(device, out, capacity, scale, <C, N> |means, weights| {
                let caches = [keys, values];
                paged_kernel::<T, _, C, N, $part, D>(means, weights, &q, caches, table, options.lengths, scales)
            })
        }};
    }
    let is_f32 = size_of::<T>() > 2;
    let part = 1 << page_size.trailing_zeros().min(6);
    match (is_f32, size, part) {
        (true, ..=64, _) => tiled!(16, 16, 64),
        (true, ..) => tiled!(16, 16, 256),
        (false, ..=64, 16) => tiled!(64, 16, 64),
        (false, ..=64, 32) => tiled!(64, 32, 64),
        (false, ..=64, _) => tiled!(64, 64, 64),
        (false, ..=128, 16) => tiled!(64, 16, 128),
        (false, ..=128, 32) => tiled!(64, 32, 128),
        (false, ..=128, _) => tiled!(64, 64, 128),
        (false, _, 16) => tiled!(32, 16, 256),
        (false, ..) => tiled!(32, 32, 256),
    }
}
