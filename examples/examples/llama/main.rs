//! A Llama language model in which every operation on the device is a tile kernel.
//!
//! ```text
//! cargo run --release -p examples --example llama -- --prompt "The capital of France is" --tokens 20
//! ```
//!
//! Start reading at `decode.rs` and `products.rs`. docs/llama.md is the manual.

mod attention;
mod checkpoint;
mod config;
mod decode;
mod generate;
#[cfg(feature = "llama-text")]
mod hub;
mod matrix;
mod model;
mod prefill;
mod products;
mod speed;
#[cfg(test)]
mod tests;
#[cfg(feature = "llama-text")]
mod text;
mod tiling;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use config::Config;
use cutile_kernels::Sampling;
use cutile_runtime::prelude::*;
use generate::{Generation, check_request};
use model::{Model, Weight};
use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};
use tiling::Tiling;

/// Continues a text with a Llama model.
///
/// The text goes to standard output, and the timings to standard error. CUTILE_DEVICE picks the device.
#[derive(Parser)]
#[command(name = "llama")]
struct Options {
    /// A folder with config.json, safetensors weights and tokenizer.json, or a name on Hugging Face
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The text to continue
    #[arg(long, default_value = "The capital of France is", allow_hyphen_values = true)]
    prompt: String,
    /// The prompt as token ids, separated by commas. The output is then ids too
    #[arg(long, value_delimiter = ',', conflicts_with = "prompt")]
    ids: Option<Vec<u32>>,
    /// The most tokens to generate
    #[arg(long, default_value_t = 20)]
    tokens: usize,
    /// Go on past the model's end-of-text token
    #[arg(long)]
    ignore_eos: bool,
    /// The type of the weights and the cache [default: bf16 on a GPU, f32 on the CPU]
    #[arg(long)]
    dtype: Option<Dtype>,
    /// Write the scores behind each new token to this file, as rows of little-endian f32
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Draw each token at random, with the logits divided by this. At 0 the likeliest is taken
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// Draw only from this many of the likeliest tokens
    #[arg(long, value_name = "K", requires = "temperature")]
    top_k: Option<usize>,
    /// Draw only from the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", requires = "temperature")]
    top_p: Option<f32>,
    /// The same seed draws the same tokens
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Measure decoding with random weights of this shape, in place of continuing a text
    #[arg(long, value_name = "SHAPE", conflicts_with_all = ["model", "prompt", "ids", "logits", "temperature"])]
    measure: Option<speed::Shape>,
    /// The tokens that come before the measured ones. Each number is one measurement
    #[arg(long, value_delimiter = ',', default_value = "32", requires = "measure")]
    context: Vec<usize>,
    /// The tiles to measure with, in the form that a measurement prints. It may be repeated
    #[arg(long, requires = "measure")]
    tiles: Vec<Tiling>,
}

impl Options {
    fn sampling(&self) -> Sampling<'static> {
        let sampling = Sampling::new(self.seed).temperature(self.temperature);
        let sampling = self.top_k.map_or(sampling, |k| sampling.top_k(k));
        self.top_p.map_or(sampling, |share| sampling.top_p(share))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Dtype {
    F32,
    Bf16,
}

/// How tokens are shown.
enum Display {
    Ids {
        separator: &'static str,
    },
    #[cfg(feature = "llama-text")]
    Text(Box<text::Text>),
}

impl Display {
    /// Also gives the tokens of the prompt.
    fn start(options: &Options, _folder: &Path) -> Result<(Self, Vec<u32>)> {
        match &options.ids {
            Some(ids) => Ok((Self::Ids { separator: "" }, ids.clone())),
            #[cfg(feature = "llama-text")]
            None => text::Text::start(_folder, &options.prompt)
                .map(|(text, prompt)| (Self::Text(Box::new(text)), prompt)),
            #[cfg(not(feature = "llama-text"))]
            None => bail!("this build lacks the feature `llama-text`: give the prompt as --ids"),
        }
    }

    fn push(&mut self, token: u32) -> Result<String> {
        match self {
            Self::Ids { separator } => Ok(format!("{}{token}", std::mem::replace(separator, ","))),
            #[cfg(feature = "llama-text")]
            Self::Text(text) => text.push(token),
        }
    }

    fn rest(&self) -> Result<String> {
        match self {
            Self::Ids { .. } => Ok(String::new()),
            #[cfg(feature = "llama-text")]
            Self::Text(text) => text.rest(),
        }
    }
}

fn main() -> ExitCode {
    match run(&Options::parse(), &mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    let device = Device::auto()?;
    match options.dtype.unwrap_or(if device.is_cpu() { Dtype::F32 } else { Dtype::Bf16 }) {
        Dtype::F32 => run_as::<f32>(&device, options, out),
        Dtype::Bf16 => run_as::<bf16>(&device, options, out),
    }
}

fn run_as<T: Weight>(device: &Device, options: &Options, out: &mut dyn Write) -> Result<()> {
    match options.measure {
        Some(shape) => measure::<T>(device, shape.config()?, options, out),
        None => complete::<T>(device, &locate(&options.model)?, options, out),
    }
}

fn measure<T: Weight>(
    device: &Device,
    config: Config,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    eprintln!("model:   random {} on {device}", T::NAME);
    // The copy is far larger than any cache of a GPU.
    let copy_rate = speed::copy_rate(device, 1 << 30)?;
    let chosen = [Tiling::choose::<T>(device.multiprocessors(), &config)];
    let model = speed::random_model::<T>(device, config)?;
    for &tiling in if options.tiles.is_empty() { &chosen[..] } else { &options.tiles } {
        for &context in &options.context {
            speed::report(device, &model, tiling, [context, options.tokens], copy_rate, out)?;
        }
    }
    Ok(())
}

/// The folder of a model, which is downloaded if need be.
fn locate(model: &Path) -> Result<PathBuf> {
    if model.is_dir() {
        return Ok(model.to_owned());
    }
    #[cfg(feature = "llama-text")]
    if let Some(name) = model.to_str().filter(|name| !model.exists() && hub::is_model_name(name)) {
        return hub::Hub::new(|name| std::env::var(name).ok())?.fetch(name);
    }
    bail!("{} is not a folder: give --model the one that holds config.json", model.display())
}

fn complete<T: Weight>(
    device: &Device,
    folder: &Path,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let started = Instant::now();
    let config = Config::read(&folder.join("config.json"))?;
    let (mut display, prompt) = Display::start(options, folder)?;
    check_request(&config, &prompt, options.tokens)?;
    let mut scores = vec![0.0; config.vocabulary];
    let model = Model::<T>::load(device, config, folder)?;
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let mut logits = match &options.logits {
        Some(path) => Some((File::create(path).with_context(|| cannot_write(path))?, path)),
        None => None,
    };
    eprintln!("model:   {} on {device}, loaded in {:.2?}", T::NAME, started.elapsed());

    let started = Instant::now();
    let tiling = Tiling::choose::<T>(device.multiprocessors(), &model.config);
    let mut generation =
        Generation::start(device, &model, &prompt, options.tokens, &tiling, options.sampling())?;
    eprintln!("prefill: {} tokens in {:.2?}, with any compiling", prompt.len(), started.elapsed());

    if options.ids.is_none() {
        write!(out, "{}", options.prompt)?;
        out.flush()?;
    }
    let started = Instant::now();
    let mut count = 0;
    while let Some(token) = generation.next_token(logits.is_some().then_some(&mut scores))? {
        count += 1;
        if let Some((file, path)) = &mut logits {
            let bytes: Vec<u8> = scores.iter().flat_map(|score| score.to_le_bytes()).collect();
            file.write_all(&bytes).with_context(|| cannot_write(path))?;
        }
        write!(out, "{}", display.push(token)?)?;
        out.flush()?;
        if !options.ignore_eos && model.config.stop_tokens.contains(&token) {
            break;
        }
    }
    let elapsed = started.elapsed();
    writeln!(out, "{}", display.rest()?)?;
    let speed = f64::from(count) / elapsed.as_secs_f64();
    eprintln!("decode:  {count} tokens in {elapsed:.2?}, {speed:.2} tokens/s");
    Ok(())
}
