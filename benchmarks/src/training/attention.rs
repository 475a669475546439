//! The backward pass of attention, alone.

use crate::{
    Outcome,
    check::{self, all, dot, row, softmax},
    measure::Bench,
    report_rates,
};
use cutile_kernels::{self as kernels, Attention, AttentionBackward};
use cutile_runtime::prelude::*;

/// The gradient of one query. `keys` and `values` have a row of its size for each token that it sees.
fn query_gradient(query: &[f64], keys: &[f64], values: &[f64], d_out: &[f64]) -> Vec<f64> {
    let size = query.len();
    let scale = (size as f64).sqrt().recip();
    let weights = softmax(&Vec::from_iter(keys.chunks(size).map(|key| dot(query, key) * scale)));
    let d_weights = Vec::from_iter(values.chunks(size).map(|value| dot(d_out, value)));
    let mean = dot(&weights, &d_weights);
    let d_scores =
        Vec::from_iter(weights.iter().zip(d_weights).map(|(w, d)| w * (d - mean) * scale));
    let column = |d: usize| Vec::from_iter(keys.chunks(size).map(|key| key[d]));
    (0..size).map(|d| dot(&d_scores, &column(d))).collect()
}

pub fn backward<const REPRODUCIBLE: bool>(
    bench: &mut Bench,
    name: &str,
    [sequences, heads, tokens, size, causal]: [usize; 5],
) -> Outcome {
    let is_causal = causal == 1;
    let by_head = [sequences, heads, tokens, size];
    let as_rows = [sequences * heads * tokens, size];
    let mut random = || bench.random::<bf16, 4>(by_head);
    let [q, k, v, d_out] = [random()?, random()?, random()?, random()?];
    let empty = || bench.device.empty(by_head);
    let [mut out, mut dk, mut dv] = [empty()?, empty()?, empty()?];
    let mut log_sums = bench.device.empty([sequences, heads, tokens, 2])?;
    let forward = Attention::new().causal(is_causal);
    kernels::attention_with_log_sums(
        &bench.device,
        (&mut out, &mut log_sums),
        &q,
        &k,
        &v,
        forward,
    )?;

    let options = AttentionBackward::new(forward).log_sums(&log_sums).reproducible(REPRODUCIBLE);
    let mut dq = bench.device.full(by_head, bf16::NAN)?;
    let mut run = |device: &Device, dq: &mut Tensor<bf16, 4>| {
        kernels::attention_backward(
            device,
            (dq, &mut dk, &mut dv),
            (&q, &k, &v),
            &out,
            &d_out,
            options,
        )
    };
    run(&bench.device, &mut dq)?;
    // The first query of a causal head has no gradient, and so no relative error: the check starts after it.
    let skipped = tokens / 2;
    check::rows(&*dq.reshape(as_rows)?.narrow(0, skipped..)?, |i| {
        let i = i + skipped;
        let first = i / tokens * tokens;
        let seen = first..if is_causal { i + 1 } else { first + tokens };
        let part = |of: &Tensor<bf16, 4>| all(&*of.reshape(as_rows)?.narrow(0, seen.clone())?);
        let own = |of: &Tensor<bf16, 4>| row(&*of.reshape(as_rows)?, i);
        Ok(query_gradient(&own(&q)?, &part(&k)?, &part(&v)?, &own(&d_out)?))
    })?;

    let seconds = bench.seconds(|device| run(device, &mut dq))?;
    // By convention it is five products, however many a kernel takes.
    let work = (10 * q.len() * tokens) as f64 / if is_causal { 2e12 } else { 1e12 };
    report_rates(name, work, seconds, "TFLOP/s");
    Ok(())
}
