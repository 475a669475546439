//! The kernels of an inference server, at the shapes of several models. `serving.py` has the same shapes.

use crate::{
    Outcome, Workload,
    check::{all, attend, dot, row},
    for_each_shape,
    measure::Bench,
    report_rates,
};
use cutile_kernels::{self as kernels, Attention, Int4Weights, Packed, PagedCache, Sampling};
use cutile_runtime::prelude::*;

/// Sequences, their tokens, heads, key heads, the size of a head, and the tokens of a page.
const PAGED: [[usize; 6]; 4] = [
    [32, 4096, 32, 8, 128, 16],
    [32, 4096, 32, 8, 128, 64],
    [8, 16384, 64, 8, 128, 256],
    [64, 2048, 14, 2, 64, 32],
];
/// Heads, key heads, the size of a head, and the window. No sequence has more than 4,096 tokens.
const PACKED: [[usize; 4]; 3] = [[32, 8, 128, 4096], [32, 8, 128, 1024], [14, 2, 64, 512]];
/// Rows, experts, outputs and inputs.
const GROUPED: [[usize; 4]; 4] = [
    [16384, 8, 14336, 4096],
    [512, 8, 14336, 4096],
    [16384, 64, 1408, 2048],
    [32768, 128, 768, 2048],
];
/// Rows, outputs and inputs.
const INT4: [[usize; 3]; 4] =
    [[1, 14336, 4096], [16, 14336, 4096], [1, 4096, 14336], [4, 4096, 4096]];
/// Rows, and the logits of each.
const SAMPLING: [[usize; 2]; 3] = [[1, 128_256], [64, 128_256], [256, 32_000]];

pub fn workloads() -> Vec<Workload> {
    let kinds = [
        for_each_shape("serving paged bf16", &PAGED, paged),
        for_each_shape("serving packed bf16", &PACKED, packed),
        for_each_shape("serving grouped bf16", &GROUPED, grouped),
        for_each_shape("serving int4 bf16", &INT4, int4),
        for_each_shape("serving sampling bf16", &SAMPLING, sampling),
    ];
    kinds.into_iter().flatten().collect()
}

fn as_offsets(device: &Device, offsets: &[usize]) -> Result<Tensor<i32, 1>, Error> {
    device.tensor([offsets.len()], &Vec::from_iter(offsets.iter().map(|&offset| offset as i32)))
}

fn paged(bench: &mut Bench, name: &str, shape: [usize; 6]) -> Outcome {
    let [sequences, tokens, heads, key_heads, size, page_size] = shape;
    let width = tokens / page_size;
    let pages = sequences * width;
    // A prime factor scatters the pages.
    let page_numbers = Vec::from_iter((0..pages).map(|number| number * 7919 % pages));
    let table = as_offsets(&bench.device, &page_numbers)?.into_shape([sequences, width])?;
    let lengths = bench.device.full([sequences], tokens as i32)?;
    let q = bench.random::<bf16, 2>([sequences * heads, size])?;
    let keys = bench.random::<bf16, 4>([pages, page_size, key_heads, size])?;
    let values = bench.random(keys.shape())?;

    let expected = |i: usize| {
        let key_head = i % heads / (heads / key_heads);
        let in_order = |cache: &Tensor<bf16, 4>| -> Outcome<Vec<f64>> {
            let of_head = cache.narrow(2, key_head..=key_head)?;
            let of_page = |&page: &usize| all(&*of_head.narrow(0, page..=page)?);
            let own = page_numbers[i / heads * width..][..width].iter().map(of_page);
            Ok(own.collect::<Outcome<Vec<_>>>()?.concat())
        };
        Ok(attend(&row(&q, i)?, &in_order(&keys)?, &in_order(&values)?))
    };
    let cache = PagedCache::new(&keys, &values, &table);
    let options = Attention::new().lengths(&lengths);
    let by_head = [sequences, heads, size];
    let mut run = |device: &Device, out: &mut Tensor<bf16, 2>| {
        kernels::paged_decode_attention(
            device,
            &mut out.reshape_mut(by_head)?,
            &q.reshape(by_head)?,
            cache,
            options,
        )
    };
    let seconds = bench.checked_seconds(q.shape(), &mut run, expected)?;
    report_rates(name, (4 * keys.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}

fn packed(bench: &mut Bench, name: &str, [heads, key_heads, size, window]: [usize; 4]) -> Outcome {
    let mut offsets = vec![0];
    for sequence in 1..=16 {
        offsets.push(offsets[sequence - 1] + sequence * 997 % 4096);
    }
    let tokens = offsets[16];
    let seen = |token: usize| {
        let first = offsets[offsets.partition_point(|&offset| offset <= token) - 1];
        first.max((token + 1).saturating_sub(window))..token + 1
    };
    let q = bench.random::<bf16, 2>([tokens * heads, size])?;
    let k = bench.random::<bf16, 3>([tokens, key_heads, size])?;
    let v = bench.random(k.shape())?;

    let expected = |i: usize| {
        let key_head = i % heads / (heads / key_heads);
        let part = |of: &Tensor<bf16, 3>| {
            all(&*of.narrow(0, seen(i / heads))?.narrow(1, key_head..=key_head)?)
        };
        Ok(attend(&row(&q, i)?, &part(&k)?, &part(&v)?))
    };
    let on_device = as_offsets(&bench.device, &offsets)?;
    let batch = Packed::new(&on_device).window(window);
    let options = Attention::new().causal(true);
    let by_head = [tokens, heads, size];
    let mut run = |device: &Device, out: &mut Tensor<bf16, 2>| {
        kernels::packed_attention(
            device,
            &mut out.reshape_mut(by_head)?,
            &q.reshape(by_head)?,
            &k,
            &v,
            batch,
            options,
        )
    };
    let seconds = bench.checked_seconds(q.shape(), &mut run, expected)?;
    let pairs: usize = (0..tokens).map(|token| seen(token).len()).sum();
    report_rates(name, (4 * pairs * heads * size) as f64 / 1e12, seconds, "TFLOP/s");
    Ok(())
}

fn grouped(bench: &mut Bench, name: &str, [rows, experts, n, k]: [usize; 4]) -> Outcome {
    // The last group is about three times as large as the first.
    let offsets =
        Vec::from_iter((0..=experts).map(|e| rows * e * (e + experts) / (2 * experts * experts)));
    let x = bench.random::<bf16, 2>([rows, k])?;
    let weights = bench.random::<bf16, 3>([experts, n, k])?;

    let expected = |i: usize| {
        let expert = offsets.partition_point(|&offset| offset <= i) - 1;
        let terms = row(&x, i)?;
        Ok(all(&*weights.narrow(0, expert..=expert)?)?
            .chunks(k)
            .map(|weights| dot(&terms, weights))
            .collect())
    };
    let on_device = as_offsets(&bench.device, &offsets)?;
    let matrices = weights.permute([0, 2, 1])?;
    let mut run = |device: &Device, y: &mut Tensor<bf16, 2>| {
        kernels::grouped_matmul(device, y, &x, &matrices, &on_device)
    };
    let seconds = bench.checked_seconds([rows, n], &mut run, expected)?;
    report_rates(name, (2 * rows * n * k) as f64 / 1e12, seconds, "TFLOP/s");
    Ok(())
}

#[tile_kernel]
fn fill_bits(out: Out<u32, S![1024]>) {
    let positions = Tile::<usize, S![1024]>::iota() + out.index()[0] * 1024;
    out.store(Random::new(1).bits(positions));
}

fn int4(bench: &mut Bench, name: &str, [rows, n, k]: [usize; 3]) -> Outcome {
    const GROUP: usize = 128;
    let mut words = bench.device.empty([n * k / 8])?;
    fill_bits(&mut words).launch(&bench.device)?;
    let packed = words.into_reinterpreted::<u8>()?.into_shape([n, k / 2])?;
    let scales = bench.random::<bf16, 2>([n, k / GROUP])?;
    let zeros = bench.random(scales.shape())?;
    let x = bench.random([rows, k])?;

    let bytes = packed.to_vec()?;
    let factors = all(&scales)?;
    let addends = all(&zeros)?;
    let weight = |at: usize| {
        (f64::from(bytes[at / 2] >> (4 * (at % 2)) & 15) - 8.0) * factors[at / GROUP]
            + addends[at / GROUP]
    };
    let expected = |i: usize| {
        let terms = row(&x, i)?;
        Ok((0..n).map(|j| dot(&terms, &Vec::from_iter((j * k..(j + 1) * k).map(weight)))).collect())
    };
    let weights = Int4Weights::new(&packed, &scales).zeros(&zeros);
    let mut run =
        |device: &Device, y: &mut Tensor<bf16, 2>| kernels::int4_matmul(device, y, &x, weights);
    let seconds = bench.checked_seconds([rows, n], &mut run, expected)?;
    report_rates(name, packed.len() as f64 / 1e9, seconds, "GB/s");
    Ok(())
}

fn sampling(bench: &mut Bench, name: &str, shape: [usize; 2]) -> Outcome {
    const TOP_K: usize = 50;
    let logits = bench.scaled::<bf16, 2>(shape, 3.0)?;
    let options = Sampling::new(1).temperature(0.8).top_k(TOP_K).top_p(0.9);
    let mut ids = bench.device.zeros([shape[0]])?;
    kernels::sample(&bench.device, &mut ids, &logits, options)?;
    for (i, id) in ids.to_vec()?.into_iter().enumerate() {
        let logits = row(&logits, i)?;
        if logits.iter().filter(|&&logit| logit > logits[id as usize]).count() >= TOP_K {
            return Err(
                format!("row {i} drew token {id}, which is not among the top {TOP_K}").into()
            );
        }
    }
    let seconds = bench.seconds(|device| kernels::sample(device, &mut ids, &logits, options))?;
    report_rates(name, (2 * logits.len()) as f64 / 1e9, seconds, "GB/s");
    Ok(())
}
