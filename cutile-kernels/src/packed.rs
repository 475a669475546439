//! Attention over a *packed* batch, whose sequences lie end to end along one axis of tokens.
//!
//! The loop is that of [`attention`](crate::attention). Each sequence's keys and values are narrowed to
//! a tensor of their own, so nothing of a neighbour is ever loaded, be it a NaN or an infinity.

use crate::{
    Attention, Real,
    arguments::require,
    attention::{Partial, group_size},
    attention_options::check_log_sums,
    ragged::positions,
    score_scale::Scale,
    seen::{MAX_TOKENS, Seen},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};

/// Where the sequences of a packed batch lie, and how far back each query sees.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Packed<'a> {
    queries: &'a Tensor<i32, 1>,
    keys: &'a Tensor<i32, 1>,
    window: Option<usize>,
}

impl<'a> Packed<'a> {
    /// Sequence `s` is the tokens `offsets[s]..offsets[s + 1]`, and may be empty. An offset that falls,
    /// or lies past the last token, stops the kernel.
    pub fn new(offsets: &'a impl AsTensor<i32, 1>) -> Self {
        Self { queries: offsets.as_tensor(), keys: offsets.as_tensor(), window: None }
    }

    /// The offsets in `k` and `v`, where they are not those in `q`.
    pub fn keys(self, offsets: &'a impl AsTensor<i32, 1>) -> Self {
        Self { keys: offsets.as_tensor(), ..self }
    }

    /// Each query sees only this many keys, of which its own is the last. The attention must be causal.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys), ..self }
    }

    /// The offsets of the queries, and those of the keys.
    pub(crate) fn offsets(self) -> [&'a Tensor<i32, 1>; 2] {
        [self.queries, self.keys]
    }

    pub(crate) fn keys_in_window(self) -> Option<i32> {
        self.window.map(|keys| keys.min(MAX_TOKENS) as i32)
    }

    /// Checks a call's arguments, and gives the factor from a dot product to a base-2 exponent.
    pub(crate) fn check<T>(
        self,
        function: &'static str,
        out: &Tensor<T, 3>,
        [q, k, v]: [&Tensor<T, 3>; 3],
        options: Attention<'_>,
    ) -> Result<f32, Error> {
        let Self { queries: query_offsets, keys: key_offsets, window } = self;
        let [tokens, heads, size] = q.shape();
        let [keys, key_heads, key_size] = k.shape();
        require!(
            function,
            [out, q, k, v, query_offsets, key_offsets],
            out.shape() == q.shape() => "`q` and `out` must have the same shape",
            k.shape() == v.shape() => "`k` and `v` must have the same shape",
            key_size == size && size <= 256 => "the heads of `q` and `k` must have one size, of at most 256",
            heads.is_multiple_of(key_heads) => "the heads of `q` must be a multiple of those of `k`",
            tokens.max(keys) < MAX_TOKENS => "a batch must have fewer than 2^30 tokens",
            query_offsets.len() == key_offsets.len() => "queries and keys must have as many offsets",
            options.lengths.is_none() => "the offsets give the lengths, so leave `lengths` out",
            window.is_none_or(|keys| keys > 0 && options.causal) => "a window needs `causal`, and at least one key",
        );
        options.exponent_scale(function, size)
    }
}

/// Only one block stores to each element of `log_sums`. It is an `Atomic` because `segments` cuts one output.
#[tile_kernel]
#[allow(clippy::too_many_arguments)]
fn packed_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
    const CAUSAL: bool,
>(
    out: Dealt<T, S![M, 1, D]>,
    q: &Tensor<T, 3>,
    k: &Tensor<T, 3>,
    v: &Tensor<T, 3>,
    query_offsets: &Tensor<i32, 1>,
    key_offsets: &Tensor<i32, 1>,
    scale: f32,
    window: Option<i32>,
    log_sums: Option<Atomic<f32, 3>>,
) {
    let heads_per_key_head = group_size(q.shape()[1], k.shape()[1]);
    let scale = Scale::new(scale);
    for (sequence, rows, out) in out.segments(query_offsets) {
        let [i, head, _] = out.index();
        let key_head = head / heads_per_key_head;
        let query = q.narrow(0, rows).load_like(&out).reshape::<S![M, D]>();

        let own_keys = key_offsets.at([sequence])..key_offsets.at([sequence + 1]);
        let k = k.narrow(0, own_keys);
        let len = k.shape()[0];
        // The mask covers the padding, so it needs none of its own.
        let keys = k.permute([1, 2, 0]).tiles::<S![1, D, N]>().pad(Padding::Zero).latency(2);
        let values = v.narrow(0, own_keys).tiles::<S![N, 1, D]>().pad(Padding::Zero).latency(4);

        // The last query belongs to the last key, unless there are more queries than keys.
        let queries = out.shape()[0];
        let own = i * M + (len.max(queries) - queries);
        let seen = if CAUSAL {
            Seen::<M>::causal(len as i32, own as i32, window)
        } else {
            Seen::all(len as i32)
        };

        let mut partial = Partial::<M, D>::new(scale);
        let [start, end] = seen.by_any.map(|key| key as usize);
        for j in start / N..(end + N - 1) / N {
            let scores = query.matmul(keys.load([key_head, 0, j]).reshape::<S![D, N]>());
            let scores = seen.mask(scores, j);
            partial.add(scores, scale, || values.load([j, key_head, 0]).reshape::<S![N, D]>());
        }
        out.store(partial.mean().reshape().cast());
        if let Some(log_sums) = log_sums {
            let in_sequence = positions::<S![M, 1]>(i, M);
            let index = (
                in_sequence + query_offsets.at([sequence]) as usize,
                head,
                Tile::<usize, S![1, 2]>::iota(),
            );
            log_sums.masked(in_sequence < queries).store(index, partial.log_sums(scale));
        }
    }
}

/// [`attention`](crate::attention) within each sequence of a packed batch. The tensors have the shape
/// `[tokens, heads, size]`, and `packed` says where each sequence lies in them.
///
/// The offsets are read on the device, so a captured graph serves any batch of as many tokens. Rows of
/// `out` that are in no sequence keep their values. [`Attention::lengths`] does not apply.
pub fn packed_attention<T: Real + Mma>(
    device: &Device,
    out: &mut impl AsTensorMut<T, 3>,
    q: &impl AsTensor<T, 3>,
    k: &impl AsTensor<T, 3>,
    v: &impl AsTensor<T, 3>,
    packed: Packed<'_>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor()];
    attend("packed_attention", device, (out.as_tensor_mut(), None), inputs, packed, options)
}

/// [`packed_attention`], which also gives each query's log-sum-exp, as
/// [`attention_with_log_sums`](crate::attention_with_log_sums) does. `log_sums` has the shape
/// `[tokens, heads, 2]`.
pub fn packed_attention_with_log_sums<T: Real + Mma>(
    device: &Device,
    (out, log_sums): (&mut impl AsTensorMut<T, 3>, &mut impl AsTensorMut<f32, 3>),
    q: &impl AsTensor<T, 3>,
    k: &impl AsTensor<T, 3>,
    v: &impl AsTensor<T, 3>,
    packed: Packed<'_>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let outputs = (out.as_tensor_mut(), Some(log_sums.as_tensor_mut()));
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor()];
    attend("packed_attention_with_log_sums", device, outputs, inputs, packed, options)
}

fn attend<T: Real + Mma>(
    function: &'static str,
    device: &Device,
    (out, log_sums): (&mut TensorMut<T, 3>, Option<&mut TensorMut<f32, 3>>),
    [q, k, v]: [&Tensor<T, 3>; 3],
    packed: Packed<'_>,
    options: Attention<'_>,
) -> Result<(), Error> {
    let scale = packed.check(function, out, [q, k, v], options)?;
    if let Some(log_sums) = &log_sums {
        check_log_sums(function, log_sums, q)?;
    }
    let log_sums = log_sums.map(|log_sums| log_sums as _);
    let [query_offsets, key_offsets] = packed.offsets();
    let window = packed.keys_in_window();
    let size = q.shape()[2];
    // The launch for tiles of `$m` queries, `$n` keys and `$d` elements of a head.
    macro_rules! tiled {
        ($m:literal, $n:literal, $d:literal, $hints:expr) => {
            if options.causal {
                packed_kernel::<T, $m, $n, $d, true>(
                    out,
                    q,
                    k,
                    v,
                    query_offsets,
                    key_offsets,
                    scale,
                    window,
                    log_sums,
                )
            } else {
                packed_kernel::<T, $m, $n, $d, false>(
                    out,
                    q,
                    k,
                    v,
                    query_offsets,
                    key_offsets,
                    scale,
                    None,
                    log_sums,
                )
            }
            .hints($hints)
        };
    }
    let is_f32 = size_of::<T>() > 2;
    match (is_f32, size) {
        (true, ..=64) => tiled!(16, 16, 64, Hints::new().worker_warps(8)),
        (true, _) => tiled!(16, 16, 256, Hints::new().worker_warps(8)),
        (false, ..=64) => tiled!(64, 64, 64, Hints::new().occupancy(3)),
        (false, ..=128) => tiled!(64, 128, 128, Hints::new().occupancy(2)),
        (false, _) => tiled!(64, 64, 256, Hints::new().occupancy(1)),
    }
    .launch(device)
}
