//! The backward pass of attention, which computes the scores again and never stores them.
//!
//! With `p` for the softmax of the scores, and `delta` for the sum of `out * d_out` along a head:
//!
//! ```text
//! d_scores = p * (d_out × vᵀ - delta) * scale
//! dq = d_scores × k          dk = d_scoresᵀ × q          dv = pᵀ × d_out
//! ```
//!
//! | Kernel | A block owns | It finds |
//! |---|---|---|
//! | `rows.rs` | some queries | `delta`, and what turns their scores into `p` |
//! | `queries.rs` | some queries | `dq`, by going through their keys |
//! | `keys.rs` | some keys | `dk` and `dv`, by going through the queries of all heads that use them |
//!
//! So each sum has one order, at the price of seven products for each tile of scores. Where the order may
//! vary, the last kernel also adds its terms of `dq` atomically, and five products do.
//!
//! `packed.rs` runs the same loops on each sequence of a packed batch.

mod keys;
mod launch;
mod packed;
mod queries;
mod rows;

use crate::{
    Attention, Packed, Real,
    arguments::require,
    attention_options::{check_log_sums, log_sums_shape},
    attention_with_log_sums, packed_attention_with_log_sums,
    seen::MAX_TOKENS,
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, View, ViewMut, prelude::*};
use launch::Call;

/// The options of [`attention_backward`], where `R` is 4, and of [`packed_attention_backward`], where it
/// is 3. Both also take a plain [`Attention`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AttentionBackward<'a, const R: usize> {
    forward: Attention<'a>,
    log_sums: Option<&'a Tensor<f32, R>>,
    reproducible: bool,
}

impl<'a, const R: usize> AttentionBackward<'a, R> {
    /// For a forward pass that had these options.
    pub fn new(forward: Attention<'a>) -> Self {
        Self { forward, log_sums: None, reproducible: true }
    }

    /// What [`attention_with_log_sums`] or [`packed_attention_with_log_sums`] gave beside its output.
    /// Without them, the forward pass runs again.
    pub fn log_sums(self, log_sums: &'a impl AsTensor<f32, R>) -> Self {
        Self { log_sums: Some(log_sums.as_tensor()), ..self }
    }

    /// Whether every run must give the same bits, as it does by default. If not, `dq` may be added up
    /// atomically, in `f32` scratch memory of its shape. That takes five matrix products in place of
    /// seven. `dk` and `dv` are reproducible in either case, and so is a packed batch.
    pub fn reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }
}

impl<'a, const R: usize> From<Attention<'a>> for AttentionBackward<'a, R> {
    fn from(forward: Attention<'a>) -> Self {
        Self::new(forward)
    }
}

/// The backward pass of [`attention`](crate::attention) with the same `options`, whose output was `out`.
///
/// The gradients of the keys and values past a sequence's length are zero.
///
/// ```
/// # use cutile_kernels::{Attention, AttentionBackward, attention_backward, attention_with_log_sums};
/// # use cutile_runtime::prelude::*;
/// # let device = Device::auto()?;
/// let heads = || device.zeros::<f32, 4>([1, 1, 2, 1]);
/// let [q, k, v] = [heads()?, heads()?, heads()?];
/// let options = Attention::new().causal(true);
/// let mut out = heads()?;
/// let mut log_sums = device.empty([1, 1, 2, 2])?;
/// attention_with_log_sums(&device, (&mut out, &mut log_sums), &q, &k, &v, options)?;
///
/// let d_out = device.full(out.shape(), 2.0)?;
/// let [mut dq, mut dk, mut dv] = [heads()?, heads()?, heads()?];
/// let options = AttentionBackward::new(options).log_sums(&log_sums);
/// attention_backward(&device, (&mut dq, &mut dk, &mut dv), (&q, &k, &v), &out, &d_out, options)?;
/// assert!((dv.to_vec()?[0] - 3.0).abs() < 1e-5); // all of the first query's, and half of the second's
/// # Ok::<(), Error>(())
/// ```
pub fn attention_backward<'a, T: Real + Mma>(
    device: &Device,
    (dq, dk, dv): (
        &mut impl AsTensorMut<T, 4>,
        &mut impl AsTensorMut<T, 4>,
        &mut impl AsTensorMut<T, 4>,
    ),
    (q, k, v): (&impl AsTensor<T, 4>, &impl AsTensor<T, 4>, &impl AsTensor<T, 4>),
    out: &impl AsTensor<T, 4>,
    d_out: &impl AsTensor<T, 4>,
    options: impl Into<AttentionBackward<'a, 4>>,
) -> Result<(), Error> {
    const FUNCTION: &str = "attention_backward";
    let AttentionBackward { forward, log_sums, reproducible } = options.into();
    let gradients = [dq.as_tensor_mut(), dk.as_tensor_mut(), dv.as_tensor_mut()];
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor(), out.as_tensor(), d_out.as_tensor()];
    let [q, k, v, out, _] = inputs;
    let factor = forward.check(FUNCTION, out, q, k, v)?;
    check_shapes(FUNCTION, &gradients, inputs, log_sums)?;
    if q.is_empty() {
        return fill_with_zeros(device, gradients);
    }

    let mut computed;
    let log_sums = match log_sums {
        Some(given) => given,
        None => {
            computed = device.empty(log_sums_shape(q))?;
            let outputs = (&mut device.empty(q.shape())?, &mut computed);
            attention_with_log_sums(device, outputs, q, k, v, forward)?;
            &computed
        }
    };
    let call = Call {
        device,
        inputs,
        log_sums,
        lengths: forward.lengths,
        offsets: None,
        window: forward.causal.then_some(MAX_TOKENS as i32),
        factor,
        reproducible,
    };
    call.launch(gradients)
}

/// The backward pass of [`packed_attention`](crate::packed_attention) with the same `packed` and
/// `options`, whose output was `out`.
///
/// The gradients of tokens that are in no sequence are zero. A NaN or an infinity in one sequence, or in
/// such a token, changes no gradient of another sequence.
pub fn packed_attention_backward<'a, T: Real + Mma>(
    device: &Device,
    (dq, dk, dv): (
        &mut impl AsTensorMut<T, 3>,
        &mut impl AsTensorMut<T, 3>,
        &mut impl AsTensorMut<T, 3>,
    ),
    (q, k, v): (&impl AsTensor<T, 3>, &impl AsTensor<T, 3>, &impl AsTensor<T, 3>),
    out: &impl AsTensor<T, 3>,
    d_out: &impl AsTensor<T, 3>,
    packed: Packed<'_>,
    options: impl Into<AttentionBackward<'a, 3>>,
) -> Result<(), Error> {
    const FUNCTION: &str = "packed_attention_backward";
    let AttentionBackward { forward, log_sums, .. } = options.into();
    let gradients = [dq.as_tensor_mut(), dk.as_tensor_mut(), dv.as_tensor_mut()];
    let inputs = [q.as_tensor(), k.as_tensor(), v.as_tensor(), out.as_tensor(), d_out.as_tensor()];
    let [q, k, v, out, d_out] = inputs;
    let factor = packed.check(FUNCTION, out, [q, k, v], forward)?;
    check_shapes(FUNCTION, &gradients, inputs, log_sums)?;
    if q.is_empty() {
        return fill_with_zeros(device, gradients);
    }

    let mut computed;
    let log_sums = match log_sums {
        Some(given) => given,
        None => {
            computed = device.empty(log_sums_shape(q))?;
            let outputs = (&mut device.empty(q.shape())?, &mut computed);
            packed_attention_with_log_sums(device, outputs, q, k, v, packed, forward)?;
            &computed
        }
    };
    let inputs = [by_head(q)?, by_head(k)?, by_head(v)?, by_head(out)?, by_head(d_out)?];
    let window = packed.keys_in_window().unwrap_or(MAX_TOKENS as i32);
    let call = Call {
        device,
        inputs: inputs.each_ref().map(|view| &**view),
        log_sums: &*by_head(log_sums)?,
        lengths: None,
        offsets: Some(packed.offsets()),
        window: forward.causal.then_some(window),
        factor,
        // `add_tile` cannot add to a tile that begins with a sequence.
        reproducible: true,
    };
    let [dq, dk, dv] = gradients.map(by_head_mut);
    call.launch([dq?, dk?, dv?].each_mut().map(AsTensorMut::as_tensor_mut))
}

/// Checks the arguments that the forward pass does not have.
fn check_shapes<T, const R: usize>(
    function: &'static str,
    [dq, dk, dv]: &[&mut TensorMut<T, R>; 3],
    [q, k, _, _, d_out]: [&Tensor<T, R>; 5],
    log_sums: Option<&Tensor<f32, R>>,
) -> Result<(), Error> {
    require!(
        function,
        [dq, dk, dv, q, k, d_out],
        [dq.shape(), d_out.shape()] == [q.shape(); 2] => "`dq` and `d_out` must have the shape of `q`",
        [dk.shape(), dv.shape()] == [k.shape(); 2] => "`dk` and `dv` must have the shape of `k`",
    );
    log_sums.map_or(Ok(()), |log_sums| check_log_sums(function, log_sums, q))
}

fn fill_with_zeros<T: Real, const R: usize>(
    device: &Device,
    gradients: [&mut TensorMut<T, R>; 3],
) -> Result<(), Error> {
    gradients.into_iter().try_for_each(|gradient| device.fill(gradient, T::ZERO))
}

/// `[tokens, heads, size]`, seen as `[1, heads, tokens, size]`.
fn by_head<T: Element>(x: &Tensor<T, 3>) -> Result<View<'_, T, 4>, Error> {
    let [tokens, heads, size] = x.shape();
    x.reshape([1, tokens, heads, size])?.permute([0, 2, 1, 3])
}

fn by_head_mut<T: Element>(x: &mut TensorMut<T, 3>) -> Result<ViewMut<'_, T, 4>, Error> {
    let [tokens, heads, size] = x.shape();
    x.reshape_mut([1, tokens, heads, size])?.permute_mut([0, 2, 1, 3])
}
