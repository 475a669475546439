//! Reads `config.json`, and refuses by name what the kernels do not compute.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::{f64::consts::TAU, fs, path::Path};

/// The greatest size or count in a configuration. Products of three of them cannot overflow.
const MAX_SIZE: u64 = 1 << 21;

/// The sizes of a Llama model.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub max_positions: usize,
    pub epsilon: f32,
    /// Whether the output matrix is the embedding matrix.
    pub tied: bool,
    /// The radians by which each pair of a head turns from one position to the next.
    pub frequencies: Vec<f64>,
    /// The tokens that end a text.
    pub stop_tokens: Vec<u32>,
}

/// Reads a JSON file that holds an object.
pub fn read_json(path: &Path) -> Result<Value> {
    let read = || {
        let text = fs::read_to_string(path)?;
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(json.is_object(), "expected a JSON object");
        Ok(json)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_json(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    /// Fields that are left out take the defaults of `transformers`, apart from the main sizes.
    pub fn parse(json: &Value) -> Result<Self> {
        ensure!(!json["model_type"].is_null(), "`model_type` is missing");
        only(json, "model_type", "llama".into())?;
        only(json, "hidden_act", "silu".into())?;
        only(json, "attention_bias", false.into())?;
        only(json, "mlp_bias", false.into())?;
        only(json, "rope_interleaved", false.into())?;
        only(json, "quantization_config", Value::Null)?;

        let hidden = size(json, "hidden_size", None)?;
        let heads = size(json, "num_attention_heads", None)?;
        let kv_heads = size(json, "num_key_value_heads", Some(heads))?;
        ensure!(
            heads.is_multiple_of(kv_heads),
            "`num_attention_heads` ({heads}) must be a multiple of `num_key_value_heads` ({kv_heads})"
        );
        let head_size = size(json, "head_dim", Some(hidden / heads))?;
        ensure!(
            matches!(head_size, 64 | 128),
            "heads of {head_size} elements (`head_dim`, or `hidden_size` / `num_attention_heads`) \
             are not supported: only 64 and 128 are"
        );
        Ok(Self {
            vocabulary: size(json, "vocab_size", None)?,
            hidden,
            intermediate: size(json, "intermediate_size", None)?,
            layers: size(json, "num_hidden_layers", None)?,
            heads,
            kv_heads,
            head_size,
            max_positions: size(json, "max_position_embeddings", Some(2048))?,
            epsilon: positive(json, "rms_norm_eps", Some(1e-6))? as f32,
            tied: match &json["tie_word_embeddings"] {
                Value::Null => false,
                Value::Bool(tied) => *tied,
                other => bail!("`tie_word_embeddings` must be true or false, not {other}"),
            },
            frequencies: frequencies(json, head_size)?,
            stop_tokens: stop_tokens(&json["eos_token_id"])?,
        })
    }
}

/// Refuses a field that is given and is not `supported`.
fn only(json: &Value, name: &str, supported: Value) -> Result<()> {
    let found = &json[name];
    ensure!(
        found.is_null() || *found == supported,
        "`{name}` is {found}, and only {supported} is supported"
    );
    Ok(())
}

fn size(json: &Value, name: &str, default: Option<usize>) -> Result<usize> {
    match &json[name] {
        Value::Null => default.with_context(|| format!("`{name}` is missing")),
        found => match found.as_u64() {
            Some(size @ 1..=MAX_SIZE) => Ok(size as usize),
            _ => bail!("`{name}` must be a whole number from 1 to {MAX_SIZE}, not {found}"),
        },
    }
}

fn positive(json: &Value, name: &str, default: Option<f64>) -> Result<f64> {
    match &json[name] {
        Value::Null => default.with_context(|| format!("`{name}` is missing")),
        found => (found.as_f64().filter(|number| *number > 0.0))
            .with_context(|| format!("`{name}` must be a positive number, not {found}")),
    }
}

/// `transformers` 4 writes `rope_theta` and `rope_scaling`. Version 5 has both in `rope_parameters`.
fn frequencies(json: &Value, head_size: usize) -> Result<Vec<f64>> {
    let name = if json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" };
    let rope = &json[name];
    ensure!(rope.is_null() || rope.is_object(), "`{name}` must be an object, not {rope}");
    for holder in [json, rope] {
        let part = positive(holder, "partial_rotary_factor", Some(1.0))?;
        ensure!(part == 1.0, "`partial_rotary_factor` is {part}, and only 1 is supported");
    }
    let theta = positive(rope, "rope_theta", Some(positive(json, "rope_theta", Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|pair| theta.powf(-2.0 * pair as f64 / head_size as f64));
    let field = |field| positive(rope, field, None).with_context(|| format!("in `{name}`"));

    let kind = [&rope["rope_type"], &rope["type"]].into_iter().find(|kind| !kind.is_null());
    match kind {
        None => Ok(plain.collect()),
        Some(kind) if kind == "default" => Ok(plain.collect()),
        Some(kind) if kind == "linear" => {
            let factor = field("factor")?;
            Ok(plain.map(|frequency| frequency / factor).collect())
        }
        // Slow pairs are slowed by `factor`, fast ones are kept, and those between are blended.
        Some(kind) if kind == "llama3" => {
            let factor = field("factor")?;
            let context = field("original_max_position_embeddings")?;
            let low = field("low_freq_factor")?;
            let high = field("high_freq_factor")?;
            ensure!(low < high, "in `{name}`: `low_freq_factor` must be below `high_freq_factor`");
            let scale = |frequency: f64| {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            };
            Ok(plain.map(scale).collect())
        }
        Some(kind) => bail!(
            "`{name}` has the type {kind}, and only \"default\", \"linear\" and \"llama3\" are supported"
        ),
    }
}

fn stop_tokens(json: &Value) -> Result<Vec<u32>> {
    let tokens = match json {
        Value::Null => &[],
        Value::Array(tokens) => tokens.as_slice(),
        token => std::slice::from_ref(token),
    };
    (tokens.iter().map(|token| u32::try_from(token.as_u64()?).ok()).collect::<Option<_>>())
        .with_context(|| format!("`eos_token_id` must be a token id or a list of them, not {json}"))
}
