use super::attention::{Reference, SCALE, joined};
use crate::library::{Real, input};
use cutile_kernels::{self as kernels, Attention, AttentionBackward, Packed};
use cutile_runtime::{CpuOptions, prelude::*};

const HEADS: usize = 4;
const KEY_HEADS: usize = 2;

/// The tokens before the first offset, and the five after the last, are in no sequence. In order, the
/// sequences have: as many queries as keys, NaN, one query, no queries, nothing, no keys, more keys than
/// queries, and fewer.
const QUERY_OFFSETS: [usize; 9] = [2, 150, 157, 158, 158, 158, 161, 231, 270];
const KEY_OFFSETS: [usize; 9] = [3, 151, 158, 290, 300, 300, 300, 450, 453];
const POISONED: usize = 1;

#[derive(Clone, Copy)]
struct Case {
    size: usize,
    causal: bool,
    window: Option<usize>,
}

impl Case {
    fn seen(self, row: usize) -> Vec<usize> {
        let token = row / HEADS;
        let is_in = |ends: &[usize]| (ends[0]..ends[1]).contains(&token);
        let Some(s) = QUERY_OFFSETS.windows(2).position(is_in) else { return Vec::new() };
        let queries = QUERY_OFFSETS[s + 1] - QUERY_OFFSETS[s];
        let keys = KEY_OFFSETS[s + 1] - KEY_OFFSETS[s];
        let after_own = token - QUERY_OFFSETS[s] + keys.saturating_sub(queries) + 1;
        let end = if self.causal { after_own.min(keys) } else { keys };
        let start = self.window.map_or(0, |window| after_own.saturating_sub(window));
        let key_head = row % HEADS / (HEADS / KEY_HEADS);
        (start..end).map(|key| (KEY_OFFSETS[s] + key) * KEY_HEADS + key_head).collect()
    }

    fn check<T: Real>(self, device: &Device) -> Result<(), Error> {
        let poisoned = |offsets: [usize; 9], heads, seed| {
            let (mut tensor, values) = input(device, [offsets[8] + 5, heads, self.size], seed)?;
            let sequence = offsets[POISONED]..offsets[POISONED + 1];
            for tokens in [0..offsets[0], sequence, offsets[8]..offsets[8] + 5] {
                tensor.narrow_mut(0, tokens)?.fill(T::NAN)?;
            }
            Ok::<_, Error>((tensor, values))
        };
        let (q, qs) = poisoned(QUERY_OFFSETS, HEADS, 1)?;
        let (k, ks) = poisoned(KEY_OFFSETS, KEY_HEADS, 2)?;
        let (v, vs) = poisoned(KEY_OFFSETS, KEY_HEADS, 3)?;
        let (d_out, d_outs) = poisoned(QUERY_OFFSETS, HEADS, 4)?;
        let expected = Reference::new([&qs, &ks, &vs, &d_outs], self.size, |row| self.seen(row));

        let on_device = |offsets: [usize; 9]| device.tensor([9], &offsets.map(|at| at as i32));
        let query_offsets = on_device(QUERY_OFFSETS)?;
        let key_offsets = on_device(KEY_OFFSETS)?;
        let batch = Packed::new(&query_offsets).keys(&key_offsets);
        let batch = self.window.map_or(batch, |window| batch.window(window));
        let options = Attention::new().causal(self.causal).scale(SCALE);
        let stale = |like: &Tensor<T, 3>| device.full(like.shape(), T::NAN);

        let mut out = stale(&q)?;
        let mut log_sums = device.full([q.shape()[0], HEADS, 2], f32::NAN)?;
        let outputs = (&mut out, &mut log_sums);
        kernels::packed_attention_with_log_sums(device, outputs, &q, &k, &v, batch, options)?;
        let found = joined(&log_sums.to_vec()?);
        for (_, ends) in QUERY_OFFSETS.windows(2).enumerate().filter(|(s, _)| *s != POISONED) {
            let rows = ends[0] * HEADS..ends[1] * HEADS;
            tests::assert_close(&found[rows.clone()], &expected.log_sums[rows], f32::TOLERANCE);
        }

        let options = AttentionBackward::new(options);
        for options in [options, options.log_sums(&log_sums)] {
            let [mut dq, mut dk, mut dv] = [stale(&q)?, stale(&k)?, stale(&v)?];
            let outputs = (&mut dq, &mut dk, &mut dv);
            let inputs = (&q, &k, &v);
            kernels::packed_attention_backward(
                device, outputs, inputs, &out, &d_out, batch, options,
            )?;
            let gradients = [(dq, QUERY_OFFSETS), (dk, KEY_OFFSETS), (dv, KEY_OFFSETS)];
            for ((gradient, offsets), expected) in gradients.iter().zip(&expected.gradients) {
                let found = gradient.to_vec()?;
                let [start, end] =
                    [POISONED, POISONED + 1].map(|s| offsets[s] * gradient.strides()[0]);
                for part in [0..start, end..found.len()] {
                    tests::assert_close(&found[part.clone()], &expected[part], 3.0 * T::TOLERANCE);
                }
            }
        }
        Ok(())
    }
}

const PLAIN: Case = Case { size: 24, causal: false, window: None };
const CAUSAL: Case = Case { causal: true, ..PLAIN };

tests::on_both_devices! {
    fn each_query_sees_the_keys_of_its_own_sequence(device) {
        PLAIN.check::<f32>(device)?;
        Case { size: 72, ..PLAIN }.check::<bf16>(device)?;
    }

    fn a_causal_query_sees_the_keys_up_to_its_own(device) {
        CAUSAL.check::<f32>(device)?;
        Case { size: 128, ..CAUSAL }.check::<f16>(device)?;
    }

    fn a_window_hides_the_earlier_keys(device) {
        Case { window: Some(1), ..CAUSAL }.check::<f32>(device)?;
        Case { window: Some(37), ..CAUSAL }.check::<f32>(device)?;
        Case { window: Some(20), size: 64, ..CAUSAL }.check::<f16>(device)?;
        Case { window: Some(100), size: 136, ..CAUSAL }.check::<f16>(device)?;
    }

    fn hundreds_of_sequences_may_share_a_few_tiles(device) {
        // Each token is alone in its sequence, and every third sequence is empty. So `dv` is `d_out`.
        let offsets = Vec::from_iter((0..=300).map(|s| s * 2 / 3));
        let offsets = device.tensor([301], &offsets)?;
        let (x, values) = input::<f32, 3>(device, [200, 1, 4], 1)?;
        let [mut dq, mut dk, mut dv] = [x.contiguous()?, x.contiguous()?, device.zeros(x.shape())?];
        let outputs = (&mut dq, &mut dk, &mut dv);
        kernels::packed_attention_backward(device, outputs, (&x, &x, &x), &x, &x, Packed::new(&offsets), Attention::new())?;
        tests::assert_close(&dv.to_vec()?, &values, f32::TOLERANCE);
    }

    fn offsets_that_fall_or_lie_outside_stop_the_kernel(device) {
        let x = device.zeros::<f32, 3>([40, 1, 4])?;
        let log_sums = device.zeros([40, 1, 2])?;
        let options = AttentionBackward::new(Attention::new()).log_sums(&log_sums);
        for offsets in [[0, 30, 20], [-1, 20, 40], [0, 20, 41]] {
            let offsets = device.tensor([3], &offsets)?;
            let [mut dq, mut dk, mut dv] = [x.contiguous()?, x.contiguous()?, x.contiguous()?];
            let outputs = (&mut dq, &mut dk, &mut dv);
            let launched = kernels::packed_attention_backward(device, outputs, (&x, &x, &x), &x, &x, Packed::new(&offsets), options);
            let error = launched.and(device.synchronize()).unwrap_err().to_string();
            assert!(error.contains("the offsets must not fall"), "{error}");
        }
    }
}

#[test]
fn nothing_overflows_on_the_way() -> Result<(), Error> {
    let device = Device::cpu_with(CpuOptions::new().check_overflow(true));
    Case { window: Some(usize::MAX), ..CAUSAL }.check::<f32>(&device)
}
