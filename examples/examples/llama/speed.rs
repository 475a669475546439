//! Measures decoding with random weights, against the rate at which the device copies memory.
//!
//! A step reads every weight and the whole cache once, so that rate is about its limit.

use crate::{
    config::Config,
    decode::State,
    generate::{Generation, check_request},
    matrix::Matrix,
    model::{Model, Weight},
    tiling::Tiling,
};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use cutile_kernels::Sampling;
use cutile_runtime::prelude::*;
use serde_json::json;
use std::{io::Write, time::Instant};

/// The sizes of a well-known model.
#[derive(Clone, Copy, ValueEnum)]
pub enum Shape {
    /// SmolLM2-135M
    #[value(name = "135m")]
    Small,
    /// Llama 3.2 1B
    #[value(name = "1b")]
    Medium,
    /// Llama 3.1 8B
    #[value(name = "8b")]
    Large,
}

impl Shape {
    pub fn config(self) -> Result<Config> {
        let (vocabulary, hidden, intermediate, layers, heads, kv_heads, tied) = match self {
            Self::Small => (49152, 576, 1536, 30, 9, 3, true),
            Self::Medium => (128256, 2048, 8192, 16, 32, 8, true),
            Self::Large => (128256, 4096, 14336, 32, 32, 8, false),
        };
        Config::parse(&json!({
            "model_type": "llama", "vocab_size": vocabulary, "hidden_size": hidden,
            "intermediate_size": intermediate, "num_hidden_layers": layers, "num_attention_heads": heads,
            "num_key_value_heads": kv_heads, "tie_word_embeddings": tied, "max_position_embeddings": 131072,
        }))
    }
}

/// Fills `values` with numbers from `-spread` to `spread`. Zeros would be read faster than real weights.
#[tile_kernel]
fn randomize<T: Float>(values: Out<T, S![4096]>, seed: u64, spread: f32) {
    let positions = Tile::<usize, S![4096]>::iota() + values.index()[0] * 4096;
    values.store(((Random::new(seed).uniform(positions) * 2.0 - 1.0) * spread).cast());
}

/// A model whose matrices keep the size of what they multiply.
pub fn random_model<T: Weight>(device: &Device, config: Config) -> Result<Model<T>> {
    let mut seed = 0;
    Model::build(config, &mut |parts| {
        let mut matrix = Matrix::for_parts(device, parts)?;
        let spread = match parts[0].shape[..] {
            [_, columns] => (3.0 / columns as f32).sqrt(),
            _ => 1.0,
        };
        seed += 1;
        randomize::<T>(&mut matrix.elements_mut()?, seed, spread).launch(device)?;
        Ok(matrix)
    })
}

/// The middle of three results.
fn median(mut run: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut results = [run()?, run()?, run()?];
    results.sort_by(f64::total_cmp);
    Ok(results[1])
}

/// The bytes that a copy of `bytes` reads and writes in a second.
pub fn copy_rate(device: &Device, bytes: usize) -> Result<f64> {
    const COPIES: usize = 10;
    let mut from = device.zeros([bytes / size_of::<f32>()])?;
    let mut to = device.zeros(from.shape())?;
    randomize::<f32>(&mut from, 0, 1.0).launch(device)?;
    median(|| {
        device.synchronize()?;
        let started = Instant::now();
        (0..COPIES).try_for_each(|_| device.copy(&mut to, &from))?;
        device.synchronize()?;
        Ok((2 * COPIES * bytes) as f64 / started.elapsed().as_secs_f64())
    })
}

/// The elements of the matrices and of the cache that a step reads, with `cached` positions in that.
pub fn elements_read(config: &Config, cached: usize) -> usize {
    let Config { vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size, .. } =
        *config;
    let matrices = hidden * (2 * (heads + kv_heads) * head_size + 3 * intermediate);
    layers * (matrices + 2 * kv_heads * head_size * cached) + vocabulary * hidden
}

/// Prints the speed of `tokens` steps after a random `context`, beside `copy_rate`.
pub fn report<T: Weight>(
    device: &Device,
    model: &Model<T>,
    tiling: Tiling,
    [context, tokens]: [usize; 2],
    copy_rate: f64,
    out: &mut dyn Write,
) -> Result<()> {
    ensure!(tokens > 0, "there is nothing to measure in 0 tokens");
    ensure!(
        context <= model.config.max_positions,
        "the context is beyond `max_position_embeddings`"
    );
    let prompt = vec![0; context];
    check_request(&model.config, &prompt, tokens)?;
    let speed = median(|| {
        let mut state = State::new(device, model, &prompt, context + tokens)?;
        let elements = state.cache.len();
        randomize::<T>(&mut state.cache.reshape_mut([elements])?, 0, 1.0).launch(device)?;
        let greedy = Sampling::new(0).temperature(0.0);
        let mut generation =
            Generation::resume(device, model, state, context..context + tokens, &tiling, greedy)?;
        let started = Instant::now();
        while generation.next_token(None)?.is_some() {}
        Ok(tokens as f64 / started.elapsed().as_secs_f64())
    })?;
    let rate =
        speed * (elements_read(&model.config, context - 1 + tokens / 2) * size_of::<T>()) as f64;
    writeln!(
        out,
        "after {context} tokens: {speed:.1} tokens/s, {:.0} GB/s, {:.1}% of a copy's {:.0} GB/s, with tiles {tiling}",
        rate / 1e9,
        100.0 * rate / copy_rate,
        copy_rate / 1e9
    )?;
    Ok(())
}
