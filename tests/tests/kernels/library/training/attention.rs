use crate::library::{Real, dot, input, softmax};
use cutile_kernels::{self as kernels, Attention, AttentionBackward};
use cutile_runtime::{CpuOptions, GradientCheck, prelude::*};

/// More than the usual one, so that the weights are far from even.
pub(super) const SCALE: f32 = 0.5;

/// What the forward and the backward pass must give.
pub(super) struct Reference {
    pub(super) log_sums: Vec<f64>,
    /// Of `q`, `k` and `v`.
    pub(super) gradients: [Vec<f64>; 3],
}

impl Reference {
    /// The inputs have rows of `size`. For a row of `q`, `seen` gives the rows of `k` that it sees.
    pub(super) fn new(
        [q, k, v, d_out]: [&[f64]; 4],
        size: usize,
        seen: impl Fn(usize) -> Vec<usize>,
    ) -> Self {
        let scale = f64::from(SCALE);
        let mut log_sums = Vec::new();
        let [mut dq, mut dk, mut dv] = [q, k, v].map(|values| vec![0.0; values.len()]);
        for (row, (query, d_out)) in q.chunks(size).zip(d_out.chunks(size)).enumerate() {
            let starts = Vec::from_iter(seen(row).into_iter().map(|key| key * size));
            let scores = Vec::from_iter(starts.iter().map(|&at| dot(query, &k[at..]) * scale));
            log_sums.push(scores.iter().map(|score| score.exp()).sum::<f64>().ln());
            let weights = softmax(&scores);
            let d_weights = Vec::from_iter(starts.iter().map(|&at| dot(d_out, &v[at..])));
            let shared = dot(&weights, &d_weights);
            for (j, at) in starts.into_iter().enumerate() {
                let d_score = weights[j] * (d_weights[j] - shared) * scale;
                for d in 0..size {
                    dq[row * size + d] += d_score * k[at + d];
                    dk[at + d] += d_score * query[d];
                    dv[at + d] += weights[j] * d_out[d];
                }
            }
        }
        Self { log_sums, gradients: [dq, dk, dv] }
    }
}

/// Each query's log-sum-exp, from its two parts.
pub(super) fn joined(log_sums: &[f32]) -> Vec<f64> {
    let join = |parts: &[f32]| f64::from(parts[0]) * f64::from(SCALE) + f64::from(parts[1]);
    log_sums.chunks(2).map(join).collect()
}

/// Two sequences of 4 query heads and 2 key heads.
#[derive(Clone, Copy)]
struct Case {
    queries: usize,
    keys: usize,
    size: usize,
    causal: bool,
    lengths: Option<[i32; 2]>,
}

impl Case {
    fn seen(self, row: usize) -> Vec<usize> {
        let Self { queries, keys, .. } = self;
        let head = row / queries;
        let len = self.lengths.map_or(keys, |lengths| lengths[head / 4] as usize);
        let up_to_own = row % queries + 1 + len.saturating_sub(queries);
        let count = if self.causal { len.min(up_to_own) } else { len };
        (head / 2 * keys..).take(count).collect()
    }

    fn check<T: Real>(self, device: &Device) -> Result<(), Error> {
        self.check_laid_out::<T>(device, [0, 1, 2, 3])
    }

    /// `axes` is the order of every tensor's axes in memory, and is its own inverse.
    fn check_laid_out<T: Real>(self, device: &Device, axes: [usize; 4]) -> Result<(), Error> {
        let shape = [2, 4, self.queries, self.size];
        let key_shape = [2, 2, self.keys, self.size];
        let laid_out = |shape, seed| {
            let (tensor, values) = input::<T, 4>(device, shape, seed)?;
            Ok::<_, Error>((tensor.permute(axes)?.contiguous()?.into_permuted(axes)?, values))
        };
        let stale = |shape: [usize; 4]| {
            device.full(axes.map(|axis| shape[axis]), T::NAN)?.into_permuted(axes)
        };
        let (q, qs) = laid_out(shape, 1)?;
        let (mut k, ks) = laid_out(key_shape, 2)?;
        let (mut v, vs) = laid_out(key_shape, 3)?;
        let (d_out, d_outs) = laid_out(shape, 4)?;
        for (sequence, len) in self.lengths.into_iter().flatten().enumerate() {
            for cache in [&mut k, &mut v] {
                cache
                    .narrow_mut(0, sequence..=sequence)?
                    .narrow_mut(2, len as usize..)?
                    .fill(T::NAN)?;
            }
        }
        let lengths = self.lengths.map(|lengths| device.tensor([2], &lengths)).transpose()?;
        let options = Attention::new().causal(self.causal).scale(SCALE);
        let options = lengths.as_ref().map_or(options, |lengths| options.lengths(lengths));
        let expected = Reference::new([&qs, &ks, &vs, &d_outs], self.size, |row| self.seen(row));

        let mut out = stale(shape)?;
        let mut log_sums = device.full([2, 4, self.queries, 2], f32::NAN)?;
        kernels::attention_with_log_sums(device, (&mut out, &mut log_sums), &q, &k, &v, options)?;
        tests::assert_close(&joined(&log_sums.to_vec()?), &expected.log_sums, f32::TOLERANCE);

        let given = AttentionBackward::new(options).log_sums(&log_sums);
        for options in [given, given.reproducible(false)] {
            let [mut dq, mut dk, mut dv] = [stale(shape)?, stale(key_shape)?, stale(key_shape)?];
            let outputs = (&mut dq, &mut dk, &mut dv);
            kernels::attention_backward(device, outputs, (&q, &k, &v), &out, &d_out, options)?;
            for (found, expected) in [dq, dk, dv].iter().zip(&expected.gradients) {
                // The output, the weights and their gradients are each rounded to `T` on the way.
                tests::assert_close(&found.to_vec()?, expected, 3.0 * T::TOLERANCE);
            }
        }
        Ok(())
    }
}

/// One query, and 70 keys. The last 4 tie for the greatest score, `64 · query · key`, and the others
/// score far less. So those 4 have a weight of a quarter each, however large their scores are.
fn check_equal_scores<T: Real>(device: &Device, [query, key]: [f32; 2]) -> Result<(), Error> {
    let shape = [1, 1, 1, 64];
    let key_shape = [1, 1, 70, 64];
    let q = device.full(shape, T::of(query))?;
    let mut k = device.full(key_shape, T::of(key))?;
    k.narrow_mut(2, ..66)?.fill(T::of(if key > 0.0 { key / 2.0 } else { key * 2.0 }))?;
    // With a mean of zero, and a `d_out` whose sum is 1, these are the gradients of their own weights.
    let values = Vec::from_iter([0.0; 66].into_iter().chain([-0.5, 0.5, -1.0, 1.0]));
    let v = device.tensor([1, 1, 70, 1], &Vec::from_iter(values.iter().map(|&x| T::of(x))))?;
    let v = v.broadcast(key_shape)?;
    let d_out = device.full(shape, T::of(1.0 / 64.0))?;

    let options = Attention::new();
    let mut out = device.empty(shape)?;
    let mut log_sums = device.empty([1, 1, 1, 2])?;
    kernels::attention_with_log_sums(device, (&mut out, &mut log_sums), &q, &k, &v, options)?;
    tests::assert_close(&log_sums.to_vec()?[1..], &[4f64.ln()], 1e-5);

    let query: f64 = T::of(query).into();
    let per_key = |of: &dyn Fn(usize) -> f64| Vec::from_iter((0..70 * 64).map(|at| of(at / 64)));
    let weight = |key: usize| if key < 66 { 0.0 } else { 0.25 };
    for reproducible in [true, false] {
        let mut dq = device.empty(shape)?;
        let [mut dk, mut dv] = [device.empty(key_shape)?, device.empty(key_shape)?];
        let outputs = (&mut dq, &mut dk, &mut dv);
        let options =
            AttentionBackward::new(options).log_sums(&log_sums).reproducible(reproducible);
        kernels::attention_backward(device, outputs, (&q, &k, &v), &out, &d_out, options)?;

        // Each gradient, in units of its own size.
        let check = |found: &Tensor<T, 4>, unit: f64, expected: &[f64]| {
            let found = Vec::from_iter(found.to_vec()?.into_iter().map(|x| x.into() / unit));
            tests::assert_close(&found, expected, T::TOLERANCE);
            Ok::<_, Error>(())
        };
        check(&dq, key.into(), &[0.0; 64])?;
        check(&dk, query / 8.0, &per_key(&|key| weight(key) * f64::from(values[key])))?;
        check(&dv, 1.0 / 64.0, &per_key(&weight))?;
    }
    Ok(())
}

const PLAIN: Case = Case { queries: 70, keys: 150, size: 40, causal: false, lengths: None };
const CAUSAL: Case = Case { causal: true, ..PLAIN };

tests::on_both_devices! {
    fn every_query_sees_every_key(device) {
        PLAIN.check::<f32>(device)?;
        Case { size: 128, ..PLAIN }.check::<bf16>(device)?;
        Case { queries: 1, keys: 33, size: 200, ..PLAIN }.check::<f16>(device)?;
    }

    fn a_causal_query_sees_the_keys_up_to_its_own(device) {
        CAUSAL.check::<f32>(device)?;
        Case { queries: 9, keys: 14, size: 100, ..CAUSAL }.check::<f32>(device)?;
        Case { queries: 256, keys: 256, size: 64, ..CAUSAL }.check::<f16>(device)?;
        Case { queries: 200, keys: 200, size: 128, ..CAUSAL }.check::<f16>(device)?;
    }

    fn keys_past_a_length_get_zeros_whatever_they_hold(device) {
        Case { lengths: Some([0, 131]), ..PLAIN }.check::<f32>(device)?;
        Case { lengths: Some([101, 20]), ..CAUSAL }.check::<f16>(device)?;
    }

    fn tokens_may_lie_before_heads_in_memory(device) {
        Case { size: 64, ..CAUSAL }.check_laid_out::<bf16>(device, [0, 2, 1, 3])?;
        Case { queries: 128, keys: 128, size: 96, ..PLAIN }.check_laid_out::<f16>(device, [0, 2, 1, 3])?;
    }

    fn scores_may_be_of_any_finite_size(device) {
        for sign in [1.0, -1.0] {
            for size in [100.0, 1500.0, 3408.0, 3412.0, 30_000.0] {
                check_equal_scores::<f16>(device, [size, sign * size])?;
            }
            for size in [3e4, 7e9, 1.5e18] {
                check_equal_scores::<bf16>(device, [size, sign * size])?;
                check_equal_scores::<f32>(device, [size, sign * size])?;
            }
        }
    }

    fn no_queries_give_the_keys_no_gradient(device) {
        Case { queries: 0, ..PLAIN }.check::<f32>(device)?;
    }

    fn no_keys_give_the_queries_no_gradient(device) {
        Case { keys: 0, ..PLAIN }.check::<f32>(device)?;
    }

    fn it_agrees_with_the_forward_pass(device) {
        let shape = [1, 1, 3, 2];
        let [q, k, v] = [1, 2, 3].map(|seed| tests::random(6, seed));
        let tensor = |values: &[f32]| device.tensor(shape, values);
        let options = Attention::new().causal(true);
        let forward = |[q, k, v]: [&[f32]; 3]| {
            let mut out = device.zeros(shape)?;
            kernels::attention(device, &mut out, &tensor(q)?, &tensor(k)?, &tensor(v)?, options)?;
            out.to_vec()
        };
        GradientCheck::new().run([&q, &k, &v], forward, |[q, k, v], d_out| {
            let out = tensor(&forward([q, k, v])?)?;
            let [mut dq, mut dk, mut dv] = [tensor(q)?, tensor(k)?, tensor(v)?];
            let inputs = (&tensor(q)?, &tensor(k)?, &tensor(v)?);
            kernels::attention_backward(device, (&mut dq, &mut dk, &mut dv), inputs, &out, &tensor(d_out)?, options)?;
            Ok([dq.to_vec()?, dk.to_vec()?, dv.to_vec()?])
        })?;
    }
}

#[test]
fn nothing_overflows_or_makes_a_nan_on_the_way() -> Result<(), Error> {
    let device = Device::cpu_with(CpuOptions::new().check_overflow(true).check_nan(true));
    Case { lengths: Some([0, 20]), ..CAUSAL }.check::<f32>(&device)
}
