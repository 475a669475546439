use super::{Real, dot, expect, input, softmax};
use cutile_kernels::{self as kernels, Attention};
use cutile_runtime::{CpuOptions, prelude::*};
use tests::on_both_devices;

/// Two sequences of 4 query heads and 2 key heads.
struct Case<'a> {
    queries: usize,
    keys: usize,
    size: usize,
    causal: bool,
    lengths: Option<&'a [i32; 2]>,
    scale: Option<f32>,
}

impl Case<'_> {
    /// Keys and values, with NaN past each sequence's length, and then the same as numbers.
    fn cache<T: Real>(
        &self,
        device: &Device,
        seed: u64,
    ) -> Result<(Tensor<T, 4>, Vec<f64>), Error> {
        let (mut tensor, values) = input(device, [2, 2, self.keys, self.size], seed)?;
        for (sequence, &len) in self.lengths.into_iter().flatten().enumerate() {
            tensor
                .slice_mut([sequence..sequence + 1, 0..2, len as usize..self.keys, 0..self.size])?
                .fill(T::NAN)?;
        }
        Ok((tensor, values))
    }

    fn reference(&self, q: &[f64], k: &[f64], v: &[f64]) -> Vec<f64> {
        let Self { queries, keys, size, .. } = *self;
        let scale = self.scale.map_or((size as f64).sqrt().recip(), f64::from);
        let attend = |(row, query): (usize, &[f64])| {
            let (head, i) = (row / queries, row % queries);
            let len = self.lengths.map_or(keys, |lengths| lengths[head / 4] as usize);
            let seen = if self.causal { len.min(i + 1 + len.saturating_sub(queries)) } else { len };
            let [k, v] = [k, v].map(|all| &all[head / 2 * keys * size..][..seen * size]);
            let weights =
                softmax(&k.chunks(size).map(|key| dot(query, key) * scale).collect::<Vec<_>>());
            (0..size).map(|d| dot(&weights, v.iter().skip(d).step_by(size))).collect::<Vec<_>>()
        };
        q.chunks(size).enumerate().flat_map(attend).collect()
    }

    /// The queries are large, so that the weights are far from even.
    fn check<T: Real>(&self, device: &Device) -> Result<(), Error> {
        let shape = [2, 4, self.queries, self.size];
        let queries: Vec<T> =
            tests::random(shape.iter().product(), 1).into_iter().map(|x| T::of(8.0 * x)).collect();
        let (q, (k, keys), (v, values)) =
            (device.tensor(shape, &queries)?, self.cache(device, 2)?, self.cache(device, 3)?);
        let expected = self.reference(
            &queries.into_iter().map(Into::into).collect::<Vec<_>>(),
            &keys,
            &values,
        );
        let lengths = self.lengths.map(|lengths| device.tensor([2], lengths)).transpose()?;

        let options = Attention::new().causal(self.causal);
        let options = lengths.as_ref().map_or(options, |lengths| options.lengths(lengths));
        let options = self.scale.map_or(options, |scale| options.scale(scale));
        let mut out = device.full(shape, T::NAN)?;
        kernels::attention(device, &mut out, &q, &k, &v, options)?;
        expect(&out, expected.clone())?;
        if self.queries == 1 {
            let (mut out, q) = (device.full([2, 4, self.size], T::NAN)?, q.select(2, 0)?);
            kernels::decode_attention(device, &mut out, &q, &k, &v, options)?;
            expect(&out, expected)?;
        }
        Ok(())
    }
}

/// Every key is `key` but the first `lower`, which are half or twice that and so score far less. Each
/// value is its own position, so the output is the mean position of the other keys.
fn check_equal_scores<T: Real>(
    device: &Device,
    [query, key]: [f32; 2],
    [lower, keys]: [usize; 2],
    options: Attention<'_>,
) -> Result<(), Error> {
    let q = device.full([1, 1, 1, 64], T::of(query))?;
    let mut k = device.full([1, 1, keys, 64], T::of(key))?;
    k.narrow_mut(2, ..lower)?.fill(T::of(if key > 0.0 { key / 2.0 } else { key * 2.0 }))?;
    let positions = Vec::from_iter((0..keys * 64).map(|at| T::of((at / 64 + 1) as f32)));
    let v = device.tensor([1, 1, keys, 64], &positions)?;
    let mean = [(lower + 1 + keys) as f64 / 2.0; 64];

    let mut out = device.full([1, 1, 1, 64], T::NAN)?;
    kernels::attention(device, &mut out, &q, &k, &v, options)?;
    expect(&out, mean)?;
    let mut out = device.full([1, 1, 64], T::NAN)?;
    kernels::decode_attention(device, &mut out, &q.select(2, 0)?, &k, &v, options)?;
    expect(&out, mean)
}

const PLAIN: Case<'_> =
    Case { queries: 70, keys: 150, size: 40, causal: false, lengths: None, scale: None };

on_both_devices! {
    fn every_query_sees_every_key(device) {
        PLAIN.check::<f32>(device)?;
        Case { size: 128, ..PLAIN }.check::<bf16>(device)?;
        Case { keys: 128, size: 128, ..PLAIN }.check::<bf16>(device)?;
        Case { keys: 384, size: 64, ..PLAIN }.check::<f16>(device)?;
        Case { queries: 1, keys: 1, size: 200, ..PLAIN }.check::<f16>(device)?;
    }

    fn causal_queries_see_the_keys_up_to_their_own(device) {
        Case { causal: true, ..PLAIN }.check::<f16>(device)?;
        Case { causal: true, queries: 257, keys: 257, size: 72, ..PLAIN }.check::<bf16>(device)?;
    }

    fn keys_past_a_length_are_ignored(device) {
        Case { lengths: Some(&[129, 0]), ..PLAIN }.check::<bf16>(device)?;
        Case { lengths: Some(&[3, 150]), causal: true, ..PLAIN }.check::<f32>(device)?;
    }

    // On Hopper, heads of 128 sum each tile's values a step late.
    fn any_number_of_tiles_is_summed_whole(device) {
        for [queries, keys] in [[1, 1], [128, 128], [129, 129], [130, 256], [130, 400], [1, 256]] {
            for causal in [false, true] {
                Case { queries, keys, size: 128, causal, ..PLAIN }.check::<bf16>(device)?;
            }
        }
        for lengths in [[0, 127], [128, 300], [256, 384]] {
            for causal in [false, true] {
                Case { queries: 140, keys: 400, size: 128, causal, lengths: Some(&lengths), scale: None }.check::<f16>(device)?;
            }
        }
    }

    fn a_length_may_end_anywhere_in_a_tile(device) {
        for lengths in [[127, 128], [256, 257], [383, 400]] {
            for (queries, causal) in [(1, false), (140, false), (140, true)] {
                Case { queries, causal, keys: 400, size: 72, lengths: Some(&lengths), scale: None }.check::<bf16>(device)?;
            }
        }
    }

    fn spare_room_in_a_cache_shows_no_query_a_later_key(device) {
        Case { lengths: Some(&[100, 70]), causal: true, ..PLAIN }.check::<bf16>(device)?;
        for room in [3, 4, 40] {
            let (q, k, lengths) = (device.zeros::<f32, 4>([1, 1, 2, 1])?, device.zeros([1, 1, room, 1])?, device.full([1], 3)?);
            let (v, mut out) = (device.tensor([1, 1, room, 1], &Vec::from_iter((0..room).map(|at| 10.0 * at as f32)))?, q.contiguous()?);
            kernels::attention(device, &mut out, &q, &k, &v, Attention::new().causal(true).lengths(&lengths))?;
            expect(&out, [5.0, 10.0])?;
        }
    }

    fn decoding_matches(device) {
        Case { queries: 1, keys: 700, size: 128, lengths: Some(&[650, 1]), ..PLAIN }.check::<bf16>(device)?;
        Case { queries: 1, lengths: Some(&[0, 150]), ..PLAIN }.check::<f32>(device)?;
        Case { queries: 1, causal: true, ..PLAIN }.check::<f32>(device)?;
    }

    fn heads_in_two_parts_match(device) {
        Case { size: 96, keys: 256, ..PLAIN }.check::<bf16>(device)?;
        Case { size: 80, causal: true, lengths: Some(&[130, 7]), ..PLAIN }.check::<f16>(device)?;
    }

    fn decoding_matches_in_one_piece_and_in_many(device) {
        Case { queries: 1, keys: 60, size: 64, ..PLAIN }.check::<bf16>(device)?;
        // Each takes another tile of the merge.
        for keys in [1000, 3001, 9001] {
            Case { queries: 1, keys, size: 72, ..PLAIN }.check::<bf16>(device)?;
        }
        Case { queries: 1, keys: 5000, size: 96, lengths: Some(&[4999, 2100]), ..PLAIN }.check::<bf16>(device)?;
    }

    fn scores_may_be_of_any_finite_size(device) {
        let plain = Attention::new();
        for keys in [[0, 1], [0, 200], [150, 200], [130, 256]] {
            for size in [100.0, 1500.0, 3000.0, 3408.0, 3412.0, 6828.0, 10_000.0, 30_000.0] {
                for key in [size, -size] {
                    check_equal_scores::<f16>(device, [size, key], keys, plain)?;
                    check_equal_scores::<f16>(device, [size, key], keys, plain.causal(true).scale(37.0))?;
                }
            }
            // With the last, a score is over a third of the greatest `f32`.
            for size in [3e4, 7e9, 1e17, 1.5e18] {
                for key in [size, -size] {
                    check_equal_scores::<bf16>(device, [size, key], keys, plain)?;
                    check_equal_scores::<f32>(device, [size, key], keys, plain.scale(1.0))?;
                }
            }
        }
        check_equal_scores::<f32>(device, [1.5e18, 3.4e18], [9, 40], plain.scale(1.0))?;
        check_equal_scores::<f32>(device, [1.0, 3.0], [9, 40], plain.scale(1e36))?;
    }

    fn scores_take_the_scale_that_is_given(device) {
        Case { keys: 128, size: 64, scale: Some(0.05), ..PLAIN }.check::<f16>(device)?;
        Case { queries: 1, scale: Some(0.4), ..PLAIN }.check::<f32>(device)?;
    }
}

#[test]
fn a_length_outside_the_cache_stops_the_kernel() -> Result<(), Error> {
    let device = Device::cpu();
    let (q, k) = (device.zeros::<f32, 4>([1, 1, 1, 8])?, device.zeros([1, 1, 3, 8])?);
    for (length, fine) in [(-1, false), (0, true), (3, true), (4, false)] {
        let (mut out, lengths) = (q.contiguous()?, device.full([1], length)?);
        let options = Attention::new().lengths(&lengths);
        let attended = kernels::attention(&device, &mut out, &q, &k, &k, options);
        let (mut out, q) = (out.select_mut(2, 0)?, q.select(2, 0)?);
        let decoded = kernels::decode_attention(&device, &mut out, &q, &k, &k, options);
        for outcome in [attended, decoded] {
            let message = outcome.err().map(|error| error.fault().unwrap().message().to_owned());
            let expected = "a length must be from 0 to the number of keys in `k`";
            assert_eq!(message.as_deref(), (!fine).then_some(expected), "{length}");
        }
    }
    Ok(())
}

#[test]
fn nothing_overflows_or_makes_a_nan_on_the_way() -> Result<(), Error> {
    let device = Device::cpu_with(CpuOptions::new().check_overflow(true).check_nan(true));
    Case { causal: true, ..PLAIN }.check::<f32>(&device)?;
    Case { queries: 1, lengths: Some(&[0, 70]), ..PLAIN }.check::<f32>(&device)
}
