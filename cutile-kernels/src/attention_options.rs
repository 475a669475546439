//! The options that all kinds of attention take, and the check of their arguments.

use crate::arguments::require;
use cutile_runtime::{AsTensor, prelude::*};
use std::f32::consts::LOG2_E;

/// The options of [`attention`](crate::attention), and of the other functions for attention.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention<'a> {
    pub(crate) causal: bool,
    scale: Option<f32>,
    pub(crate) lengths: Option<&'a Tensor<i32, 1>>,
}

impl<'a> Attention<'a> {
    /// Every query sees every key, and scores are divided by the square root of a head's size.
    pub fn new() -> Self {
        Self::default()
    }

    /// Each query sees only the keys up to its own. The last query belongs to its sequence's last key,
    /// as in a cache. Where a sequence has fewer keys than there are queries, the first query belongs
    /// to the first key, as in a batch that is padded at its end.
    ///
    /// An unseen key has a weight of zero, which does not hide a NaN or an infinity in `v`.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// What scores are multiplied by before the softmax. It must be positive and finite.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// How many keys each sequence has. The rest of `k` and `v` is ignored, whatever it holds.
    /// A length that is negative, or past the end of `k`, stops the kernel.
    pub fn lengths(self, lengths: &'a impl AsTensor<i32, 1>) -> Self {
        Self { lengths: Some(lengths.as_tensor()), ..self }
    }

    /// Checks a call's arguments, and gives the factor from a dot product to a base-2 exponent.
    /// The queries have an axis of tokens if their rank is 4.
    pub(crate) fn check<T, const R: usize>(
        self,
        function: &'static str,
        out: &Tensor<T, R>,
        q: &Tensor<T, R>,
        k: &Tensor<T, 4>,
        v: &Tensor<T, 4>,
    ) -> Result<f32, Error> {
        let shape = q.shape();
        let [batches, key_heads, keys, size] = k.shape();
        let queries = if R == 4 { shape[2] } else { 0 };
        require!(
            function,
            [out, q, k, v],
            shape == out.shape() => "`q` and `out` must have the same shape",
            k.shape() == v.shape() => "`k` and `v` must have the same shape",
            [shape[0], shape[R - 1]] == [batches, size] => "`k` must have as many sequences as `q`, and heads of the same size",
            shape[1].is_multiple_of(key_heads) => "the heads of `q` must be a multiple of those of `k`",
            size <= 256 => "a head may have at most 256 elements",
            queries.max(keys) < 1 << 30 => "a sequence must have fewer than 2^30 tokens",
            !self.causal || queries <= keys => "causal attention needs at least as many keys as queries",
        );
        if let Some(lengths) = self.lengths {
            require!(
                function,
                [q, lengths],
                lengths.len() == batches => "`lengths` must have one element for each sequence",
            );
        }
        self.exponent_scale(function, size)
    }

    /// What the scores of heads of `size` elements are multiplied by.
    pub(crate) fn scale_for(self, size: usize) -> f32 {
        self.scale.unwrap_or((size.max(1) as f32).sqrt().recip())
    }

    /// Checks the scale, and gives the factor from a dot product to a base-2 exponent.
    pub(crate) fn exponent_scale(self, function: &'static str, size: usize) -> Result<f32, Error> {
        let scale = self.scale_for(size);
        // Any other would turn a masked score into NaN.
        if scale > 0.0 && (scale * LOG2_E).is_normal() {
            return Ok(scale * LOG2_E);
        }
        let problem = format!("the scale must be positive and finite\nnote: it is {scale:?}");
        Err(Error::invalid_argument(function, problem))
    }
}

/// Checks that `log_sums` suits the queries `q`.
pub(crate) fn check_log_sums<T, const R: usize>(
    function: &'static str,
    log_sums: &Tensor<f32, R>,
    q: &Tensor<T, R>,
) -> Result<(), Error> {
    require!(
        function,
        [log_sums, q],
        log_sums.shape() == log_sums_shape(q) => "`log_sums` must have the shape of `q`, but for a last axis of 2",
        q.shape()[R - 1] > 0 => "a head must have at least one element",
    );
    Ok(())
}

/// Each query has two numbers.
pub(crate) fn log_sums_shape<T, const R: usize>(q: &Tensor<T, R>) -> [usize; R] {
    let mut shape = q.shape();
    shape[R - 1] = 2;
    shape
}
