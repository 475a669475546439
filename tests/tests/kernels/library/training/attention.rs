use crate::library::{Real, dot, input, softmax};
use cutile_kernels::{self as kernels, Attention};
use cutile_runtime::{GradientCheck, prelude::*};

/// Two sequences of 4 query heads and 2 key heads.
#[derive(Clone, Copy)]
struct Case {
    queries: usize,
    keys: usize,
    size: usize,
    causal: bool,
    lengths: Option<[i32; 2]>,
}

/// More than the usual one, so that the weights are far from even.
const SCALE: f32 = 0.5;

impl Case {
    /// The gradients of `q`, `k` and `v`, one query at a time.
    fn reference(self, [q, k, v, d_out]: [&[f64]; 4]) -> [Vec<f64>; 3] {
        let Self { queries, keys, size, .. } = self;
        let [mut dq, mut dk, mut dv] = [q, k, v].map(|values| vec![0.0; values.len()]);
        for (row, (query, d_out)) in q.chunks(size).zip(d_out.chunks(size)).enumerate() {
            let head = row / queries;
            let len = self.lengths.map_or(keys, |lengths| lengths[head / 4] as usize);
            let seen = if self.causal {
                len.min(row % queries + 1 + len.saturating_sub(queries))
            } else {
                len
            };
            let start = head / 2 * keys * size;
            let [k, v] = [k, v].map(|all| &all[start..][..seen * size]);
            let weights = softmax(&Vec::from_iter(
                k.chunks(size).map(|key| dot(query, key) * f64::from(SCALE)),
            ));
            let d_weights = Vec::from_iter(v.chunks(size).map(|value| dot(d_out, value)));
            let shared = dot(&weights, &d_weights);
            for at in 0..seen * size {
                let [j, d] = [at / size, at % size];
                let d_score = weights[j] * (d_weights[j] - shared) * f64::from(SCALE);
                dq[row * size + d] += d_score * k[at];
                dk[start + at] += d_score * query[d];
                dv[start + at] += weights[j] * d_out[d];
            }
        }
        [dq, dk, dv]
    }

    fn check<T: Real>(self, device: &Device) -> Result<(), Error> {
        let shape = [2, 4, self.queries, self.size];
        let key_shape = [2, 2, self.keys, self.size];
        let (q, qs) = input::<T, 4>(device, shape, 1)?;
        let (mut k, ks) = input::<T, 4>(device, key_shape, 2)?;
        let (mut v, vs) = input::<T, 4>(device, key_shape, 3)?;
        let (d_out, d_outs) = input::<T, 4>(device, shape, 4)?;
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

        let stale = |shape| device.full(shape, T::NAN);
        let [mut out, mut dq, mut dk, mut dv] =
            [stale(shape)?, stale(shape)?, stale(key_shape)?, stale(key_shape)?];
        kernels::attention(device, &mut out, &q, &k, &v, options)?;
        kernels::attention_backward(
            device,
            (&mut dq, &mut dk, &mut dv),
            (&q, &k, &v),
            &out,
            &d_out,
            options,
        )?;
        for (found, expected) in [dq, dk, dv].iter().zip(self.reference([&qs, &ks, &vs, &d_outs])) {
            // The output, the weights and their gradients are each rounded to `T` on the way.
            tests::assert_close(&found.to_vec()?, &expected, 3.0 * T::TOLERANCE);
        }
        Ok(())
    }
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

    fn no_queries_give_the_keys_no_gradient(device) {
        Case { queries: 0, ..PLAIN }.check::<f32>(device)?;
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
