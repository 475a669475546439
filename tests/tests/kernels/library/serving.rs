//! The kernels of an inference server.

use super::{Real, dot, expect, input, softmax};
use cutile_kernels::{
    self as kernels, Attention, Int4Weights, Packed, PagedCache, Routing, Sampling,
};
use cutile_runtime::prelude::*;
use std::ops::Range;
use tests::on_both_devices;

/// The error that `launched`, or else the next wait, gives.
#[track_caller]
fn assert_fails(device: &Device, launched: Result<(), Error>, message: &str) {
    let error = launched.and_then(|()| device.synchronize()).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

const HEADS: usize = 4;
const KEY_HEADS: usize = 2;

/// What one query gives. Keys and values are `[tokens, KEY_HEADS, size]`.
fn attend(
    query: &[f64],
    head: usize,
    [k, v]: [&[f64]; 2],
    seen: Range<usize>,
    scale: f64,
) -> Vec<f64> {
    let size = query.len();
    let start = |token: usize| (token * KEY_HEADS + head / (HEADS / KEY_HEADS)) * size;
    let scores = seen.clone().map(|token| dot(query, &k[start(token)..][..size]) * scale);
    let weights = softmax(&Vec::from_iter(scores));
    (0..size).map(|d| dot(&weights, seen.clone().map(|token| &v[start(token) + d]))).collect()
}

/// The third sequence has no queries, and its keys and values are NaN. The fourth has no keys.
fn packed<T: Real>(
    device: &Device,
    size: usize,
    causal: bool,
    window: Option<usize>,
) -> Result<(), Error> {
    let query_offsets: [usize; 7] = [0, 150, 151, 151, 154, 224, 230];
    let key_offsets: [usize; 7] = [0, 150, 290, 300, 300, 500, 503];
    let (q, queries) = input::<T, 3>(device, [230, HEADS, size], 1)?;
    let (mut k, keys) = input::<T, 3>(device, [503, KEY_HEADS, size], 2)?;
    let (mut v, values) = input::<T, 3>(device, [503, KEY_HEADS, size], 3)?;
    k.narrow_mut(0, 290..300)?.fill(T::NAN)?;
    v.narrow_mut(0, 290..300)?.fill(T::NAN)?;

    let expected = queries.chunks(size).enumerate().flat_map(|(row, query)| {
        let token = row / HEADS;
        let s = query_offsets.iter().rposition(|&offset| offset <= token).unwrap();
        let count = query_offsets[s + 1] - query_offsets[s];
        let len = key_offsets[s + 1] - key_offsets[s];
        let after_own = token - query_offsets[s] + len.saturating_sub(count) + 1;
        let end = if causal { after_own.min(len) } else { len };
        let start = window.map_or(0, |window| after_own.saturating_sub(window));
        attend(
            query,
            row % HEADS,
            [&keys, &values],
            key_offsets[s] + start..key_offsets[s] + end,
            0.9,
        )
    });

    let [query_offsets, key_offsets] =
        [query_offsets, key_offsets].map(|all| device.tensor([7], &all.map(|n| n as i32)));
    let (query_offsets, key_offsets) = (query_offsets?, key_offsets?);
    let batch = Packed::new(&query_offsets).keys(&key_offsets);
    let batch = window.map_or(batch, |window| batch.window(window));
    let mut out = device.full(q.shape(), T::NAN)?;
    kernels::packed_attention(
        device,
        &mut out,
        &q,
        &k,
        &v,
        batch,
        Attention::new().causal(causal).scale(0.9),
    )?;
    expect(&out, expected)
}

/// Appends three sequences, of which one is empty, to pages in no order, and decodes over them. All else
/// in the cache is NaN, and the rest of the table names no page.
fn paged<T: Real, C: AnyFloat + Into<f32>>(
    device: &Device,
    [page_size, size]: [usize; 2],
    scale: f32,
    round: fn(f32) -> C,
) -> Result<(), Error> {
    let lengths = [300, 0, 37];
    let width = 300usize.div_ceil(page_size) + 1;
    let pages = 3 * width;
    let page_of = |sequence: usize, number: usize| pages - 1 - (3 * number + sequence);
    let mut table = vec![-1; 3 * width];
    let mut slots = Vec::new();
    for (sequence, &len) in lengths.iter().enumerate() {
        for token in 0..len {
            let page = page_of(sequence, token / page_size);
            table[sequence * width + token / page_size] = page as i32;
            slots.push((page * page_size + token % page_size) as i32);
        }
    }

    let (q, queries) = input::<T, 3>(device, [3, HEADS, size], 1)?;
    let (k, keys) = input::<T, 3>(device, [337, KEY_HEADS, size], 2)?;
    let (v, values) = input::<T, 3>(device, [337, KEY_HEADS, size], 3)?;
    let mut key_cache = device.full([pages, page_size, KEY_HEADS, size], round(f32::NAN))?;
    let mut value_cache = key_cache.contiguous()?;
    kernels::append_to_pages(
        device,
        &mut key_cache,
        &mut value_cache,
        &k,
        &v,
        &device.tensor([337], &slots)?,
        scale,
    )?;

    let as_cached = |all: Vec<f64>| {
        Vec::from_iter(all.iter().map(|&x| f64::from(round(x as f32 / scale).into() * scale)))
    };
    let [keys, values] = [keys, values].map(as_cached);
    let expected = queries.chunks(size).enumerate().flat_map(|(row, query)| {
        attend(
            query,
            row % HEADS,
            [&keys, &values],
            [0..300, 0..0, 300..337][row / HEADS].clone(),
            0.9,
        )
    });
    let table = device.tensor([3, width], &table)?;
    let lengths = device.tensor([3], &lengths.map(|len| len as i32))?;
    let cache = PagedCache::new(&key_cache, &value_cache, &table).scale(scale);
    let mut out = device.full(q.shape(), T::NAN)?;
    kernels::paged_decode_attention(
        device,
        &mut out,
        &q,
        cache,
        Attention::new().lengths(&lengths).scale(0.9),
    )?;
    expect(&out, expected)
}

/// No token chooses expert 1.
fn experts<T: Real>(
    device: &Device,
    [tokens, experts, choices]: [usize; 3],
    captured: bool,
) -> Result<(), Error> {
    let [inner, columns] = [40, 70];
    let (mut logits, scores) = input::<f32, 2>(device, [tokens, experts], 1)?;
    logits.narrow_mut(1, 1..2)?.fill(f32::NAN)?;
    let (x, rows) = input::<T, 2>(device, [tokens, inner], 2)?;
    let (matrices, elements) = input::<T, 3>(device, [experts, columns, inner], 3)?;

    let expected = (0..tokens).flat_map(|token| {
        let scores = &scores[token * experts..][..experts];
        let mut best = Vec::from_iter((0..experts).filter(|&expert| expert != 1));
        best.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let weights =
            softmax(&Vec::from_iter(best[..choices].iter().map(|&expert| scores[expert])));
        let product = |expert: usize, column: usize| {
            dot(&rows[token * inner..][..inner], &elements[(expert * columns + column) * inner..])
        };
        let weighted = |column| {
            best.iter()
                .zip(&weights)
                .map(|(&expert, weight)| weight * product(expert, column))
                .sum()
        };
        (0..columns).map(weighted).collect::<Vec<f64>>()
    });

    let mut y = device.full([tokens, columns], T::NAN)?;
    let mut layer = |device: &Device| {
        let routing = Routing::top_k(device, &logits, choices)?;
        let mut grouped = device.zeros([tokens * choices, inner])?;
        let mut products = device.zeros::<T, 2>([tokens * choices, columns])?;
        routing.group(device, &mut grouped, &x)?;
        kernels::grouped_matmul(
            device,
            &mut products,
            &grouped,
            &matrices.permute([0, 2, 1])?,
            routing.offsets(),
        )?;
        routing.combine(device, &mut y, &products)
    };
    if captured {
        let graph = device.capture(layer)?;
        graph.launch(device)?;
        graph.launch(device)?;
    } else {
        layer(device)?;
    }
    expect(&y, expected)
}

fn int4<T: Real>(
    device: &Device,
    [m, n, groups, group]: [usize; 4],
    has_zeros: bool,
) -> Result<(), Error> {
    let k = groups * group;
    let mut generator = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..n * k / 2).map(|_| generator.u8(..)));
    let (x, terms) = input::<T, 2>(device, [m, k], 2)?;
    let (scales, factors) = input::<T, 2>(device, [n, groups], 3)?;
    let (zeros, addends) = input::<T, 2>(device, [n, groups], 4)?;
    let weights = Vec::from_iter((0..n * k).map(|at| {
        let integer = f64::from(bytes[at / 2] >> (4 * (at % 2)) & 15);
        (integer - 8.0) * factors[at / group] + if has_zeros { addends[at / group] } else { 0.0 }
    }));

    let packed = device.tensor([n, k / 2], &bytes)?;
    let quantized = Int4Weights::new(&packed, &scales);
    let mut y = device.full([m, n], T::NAN)?;
    kernels::int4_matmul(
        device,
        &mut y,
        &x,
        if has_zeros { quantized.zeros(&zeros) } else { quantized },
    )?;
    expect(&y, (0..m * n).map(|at| dot(&terms[at / n * k..][..k], &weights[at % n * k..])))
}

fn draw(
    device: &Device,
    row: &[f32],
    count: usize,
    options: Sampling<'_>,
) -> Result<Vec<i32>, Error> {
    let row = device.tensor([1, row.len()], row)?;
    let mut ids = device.zeros([count])?;
    kernels::sample(device, &mut ids, &row.broadcast([count, row.len()])?, options)?;
    ids.to_vec()
}

/// Draws from a row in which only the tokens `spacing` apart are likely. Each that is kept must be drawn
/// about as often as its probability says, and no other at all.
fn chi_squared(
    device: &Device,
    spacing: usize,
    draws: usize,
    temperature: f32,
    top_k: usize,
    top_p: f32,
) -> Result<(), Error> {
    let likely = [0.5, -0.25, 1.0, 0.0, 0.75, -1.0, 0.0, 0.25, -0.5];
    let mut row = vec![-1000.0; 9 * spacing];
    likely.iter().enumerate().for_each(|(number, &logit)| row[number * spacing] = logit);
    row[1..3].copy_from_slice(&[f32::NAN, f32::NEG_INFINITY]);

    let weight = |logit: f32| f64::from(logit / temperature).exp();
    let above = |logit: f32, among: &[f32]| {
        Vec::from_iter(among.iter().copied().filter(|&other| other > logit))
    };
    let total = |logits: &[f32]| logits.iter().copied().map(weight).sum::<f64>();
    let top =
        Vec::from_iter(likely.into_iter().filter(|&logit| above(logit, &likely).len() < top_k));
    let kept = Vec::from_iter(
        top.iter()
            .copied()
            .filter(|&logit| total(&above(logit, &top)) < f64::from(top_p) * total(&top)),
    );

    let ids = draw(
        device,
        &row,
        draws,
        Sampling::new(7).temperature(temperature).top_k(top_k).top_p(top_p),
    )?;
    assert!(ids.iter().all(|&id| kept.contains(&row[id as usize])), "{ids:?}");
    let term = |(number, &logit): (usize, &f32)| {
        let found = ids.iter().filter(|&&id| id as usize == number * spacing).count() as f64;
        let expected = draws as f64 * weight(logit) / total(&kept);
        (found - expected).powi(2) / expected
    };
    let statistic: f64 =
        likely.iter().enumerate().filter(|(_, logit)| kept.contains(logit)).map(term).sum();
    // With 1 to 8 degrees of freedom, one sample in a thousand is above these.
    let limit = [10.83, 13.82, 16.27, 18.47, 20.52, 22.46, 24.32, 26.12][kept.len() - 2];
    assert!(statistic < limit, "{statistic} for {kept:?}");
    Ok(())
}

on_both_devices! {
    fn packed_attention_keeps_its_sequences_apart(device) {
        packed::<f32>(device, 20, true, None)?;
        packed::<f32>(device, 20, true, Some(17))?;
        packed::<f16>(device, 40, false, None)?;
        packed::<bf16>(device, 72, true, Some(131))?;
    }

    fn packed_attention_checks_its_offsets(device) {
        let x = device.zeros::<f32, 3>([10, 1, 8])?;
        let right = device.tensor([3], &[0, 4, 10])?;
        let wrong = device.tensor([3], &[0, 4, 11])?;
        for (batch, message) in [
            (Packed::new(&wrong).keys(&right), "must not fall, nor lie past"),
            (Packed::new(&right).keys(&wrong), "out of bounds along axis 0 of `k`"),
            (Packed::new(&right).window(3), "a window needs `causal`"),
        ] {
            let launched = kernels::packed_attention(device, &mut x.contiguous()?, &x, &x, &x, batch, Attention::new());
            assert_fails(device, launched, message);
        }
    }

    fn a_paged_cache_is_appended_to_and_decoded(device) {
        paged::<f32, f32>(device, [48, 20], 1.0, f32::from)?;
        paged::<f16, f16>(device, [16, 64], 1.0, f16::from_f32)?;
        paged::<bf16, bf16>(device, [96, 72], 1.0, bf16::from_f32)?;
        paged::<f16, f8e4m3>(device, [256, 128], 1.0 / 256.0, f8e4m3::from_f32)?;
    }

    fn a_bad_slot_or_page_is_a_failed_check(device) {
        let cache = || device.zeros::<f32, 4>([2, 16, 1, 8]);
        let token = device.zeros::<f32, 3>([1, 1, 8])?;
        for bad in [-1, 32] {
            let slots = device.tensor([1], &[bad])?;
            let launched = kernels::append_to_pages(device, &mut cache()?, &mut cache()?, &token, &token, &slots, 1.0);
            assert_fails(device, launched, "a slot must be");

            let table = device.tensor([1, 2], &[0, bad])?;
            let cache = cache()?;
            let cache = PagedCache::new(&cache, &cache, &table);
            let launched = kernels::paged_decode_attention(device, &mut token.contiguous()?, &token, cache, Attention::new());
            assert_fails(device, launched, "a page that the cache lacks");
        }
    }

    fn a_mixture_of_experts_matches(device) {
        experts::<f32>(device, [150, 5, 2], false)?;
        experts::<bf16>(device, [3, 70, 6], false)?;
        experts::<f16>(device, [300, 3, 1], false)?;
    }

    // A capture refuses any wait for the device.
    fn a_mixture_of_experts_needs_no_wait(device) {
        experts::<f32>(device, [150, 5, 2], true)?;
    }

    fn a_bad_expert_is_a_failed_check(device) {
        for bad in [-1, 4] {
            let routing = Routing::new(device, &device.tensor([1, 2], &[0, bad])?, device.zeros([1, 2])?, 4);
            assert_fails(device, routing.map(drop), "an id must be from 0 to the number of experts");
        }
    }

    fn int4_weights_have_a_scale_for_each_group(device) {
        int4::<f32>(device, [3, 70, 2, 32], true)?;
        int4::<bf16>(device, [1, 130, 3, 128], false)?;
        int4::<f16>(device, [19, 64, 2, 192], true)?;
        int4::<bf16>(device, [5, 70, 19, 128], true)?;
        int4::<f16>(device, [1, 11, 70, 32], true)?;
        int4::<f32>(device, [1, 9, 3, 64], true)?;
        int4::<bf16>(device, [1, 9, 2, 256], true)?;
    }

    fn tokens_are_drawn_as_often_as_their_probabilities_say(device) {
        chi_squared(device, 3, 2000, 1.0, usize::MAX, 1.0)?;
        chi_squared(device, 40, 2000, 1.0, usize::MAX, 1.0)?;
        // Top-p alone, where the chunks' peaks bound the threshold, and where they are too few to.
        chi_squared(device, 40, 1000, 1.0, usize::MAX, 0.7)?;
        chi_squared(device, 10, 1000, 1.0, usize::MAX, 0.8)?;
        // The fifth and sixth greatest are equal.
        chi_squared(device, 256, 1000, 0.5, 5, 1.0)?;
        chi_squared(device, 1000, 400, 2.0, 8, 0.6)?;
    }

    // Every chunk has a token that ties for the top, so the candidates fill several tiles.
    fn ties_are_all_drawn_from(device) {
        let row = Vec::from_iter((0..3200).map(|token| if token % 32 == 5 { 1.0 } else { 0.0 }));
        let ids = draw(device, &row, 400, Sampling::new(3).top_k(2))?;
        assert!(ids.iter().all(|id| id % 32 == 5), "{ids:?}");
        let in_quarter = |quarter| ids.iter().filter(|&&id| id / 800 == quarter).count() as f64;
        let statistic: f64 = (0..4).map(|quarter| (in_quarter(quarter) - 100.0).powi(2) / 100.0).sum();
        assert!(statistic < 16.27, "{statistic}");
    }

    // The chunks fill two tiles, and all of them tie in the first two rows.
    fn sampling_ends_on_long_rows_of_equal_or_extreme_logits(device) {
        const TOKENS: usize = 70_001;
        let last = |other: f32, last: f32| [vec![other; TOKENS - 1], vec![last]].concat();
        let rows = [
            vec![0.0; TOKENS],
            vec![f32::INFINITY; TOKENS],
            last(f32::NAN, f32::MIN),
            last(f32::NEG_INFINITY, 1e-45),
            last(f32::MAX, f32::INFINITY),
            last(f32::MIN, f32::MAX),
        ];
        let logits = device.tensor([rows.len(), TOKENS], &rows.concat())?;
        let mut ids = device.zeros([rows.len()])?;
        let plain = Sampling::new(5);
        for options in [plain, plain.top_k(1), plain.top_p(0.9), plain.top_k(50).top_p(0.9)] {
            kernels::sample(device, &mut ids, &logits, options)?;
            let ids = ids.to_vec()?;
            assert!(ids[..2].iter().all(|&id| (0..TOKENS as i32).contains(&id)), "{ids:?}");
            assert_eq!(ids[2..], [TOKENS as i32 - 1; 4], "{options:?}");
        }
    }

    fn sampling_follows_its_seed_and_its_extremes(device) {
        let row = tests::random(100, 1);
        let drawn = |options| draw(device, &row, 20, options);
        assert_eq!(drawn(Sampling::new(1))?, drawn(Sampling::new(1))?);
        assert_ne!(drawn(Sampling::new(1))?, drawn(Sampling::new(2))?);
        let steps = device.full([20], 3)?;
        assert_eq!(drawn(Sampling::new(1).steps(&steps))?, [drawn(Sampling::new(1))?[3]; 20]);

        let best = (0..100).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i32;
        for greedy in [Sampling::new(1).temperature(0.0), Sampling::new(1).top_k(1), Sampling::new(1).top_p(1e-6)] {
            assert_eq!(drawn(greedy)?, [best; 20]);
        }
        let extremes = [f32::MIN, f32::MAX, f32::INFINITY, 0.0];
        assert_eq!(draw(device, &extremes, 20, Sampling::new(1).top_k(3).top_p(0.5))?, [2; 20]);
        let nothing = draw(device, &[f32::NAN, f32::NEG_INFINITY], 1, Sampling::new(1));
        assert_fails(device, nothing.map(drop), "no logit above -inf");
    }
}
