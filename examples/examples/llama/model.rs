//! A model's weights on a device.

use crate::{checkpoint::Checkpoint, config::Config, matrix::Matrix};
use anyhow::{Result, ensure};
use cutile_runtime::prelude::*;
use std::path::Path;

/// A type that the weights and the key-value cache are held in. Sums are always `f32`.
pub trait Weight: cutile_kernels::Real + Mma {
    fn round(value: f32) -> Self;
}

impl Weight for f32 {
    fn round(value: f32) -> Self {
        value
    }
}

impl Weight for bf16 {
    fn round(value: f32) -> Self {
        bf16::from_f32(value)
    }
}

/// One transformer block. Each matrix has one row for each of its outputs, and a norm has one row.
pub struct Layer<T> {
    pub attention_norm: Matrix<T>,
    /// The rows of all query heads, then of the key heads, then of the value heads.
    pub qkv: Matrix<T>,
    pub output: Matrix<T>,
    pub mlp_norm: Matrix<T>,
    /// The rows of the gate, then of the up projection.
    pub gate_up: Matrix<T>,
    pub down: Matrix<T>,
}

pub struct Model<T> {
    pub config: Config,
    pub embedding: Matrix<T>,
    pub layers: Vec<Layer<T>>,
    pub norm: Matrix<T>,
    /// `None` where the embedding serves as the output matrix too.
    pub head: Option<Matrix<T>>,
}

impl<T: Weight> Model<T> {
    /// Loads the weights in `folder`, converting them to `T`.
    pub fn load(device: &Device, config: Config, folder: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder)?;
        let Config { vocabulary, hidden, intermediate, layers, .. } = config;
        let q_rows = config.heads * config.head_size;
        let kv_rows = config.kv_heads * config.head_size;
        ensure!(
            !checkpoint.has(&format!("model.layers.{layers}.input_layernorm.weight")),
            "the weights in {} have more layers than `num_hidden_layers` ({layers})",
            folder.display()
        );

        let read = |name: &str, shape: &[usize]| -> Result<_> {
            Ok(checkpoint.read(&format!("{name}.weight"), shape)?.into_iter().map(T::round))
        };
        let gain = |name: &str| -> Result<_> {
            Ok(Matrix::new(device, read(name, &[hidden])?.collect(), hidden)?)
        };
        // Stacks matrices that take the same input, so that one kernel applies them all.
        let stack = |prefix: &str, parts: &[(&str, usize)], columns: usize| -> Result<_> {
            let mut values = Vec::new();
            for &(name, rows) in parts {
                values.extend(read(&format!("{prefix}{name}"), &[rows, columns])?);
            }
            Ok(Matrix::new(device, values, columns)?)
        };
        let layer = |number: usize| -> Result<_> {
            let layer = format!("model.layers.{number}");
            let attention = format!("{layer}.self_attn.");
            let mlp = format!("{layer}.mlp.");
            let qkv = [("q_proj", q_rows), ("k_proj", kv_rows), ("v_proj", kv_rows)];
            let gate_up = [("gate_proj", intermediate), ("up_proj", intermediate)];
            Ok(Layer {
                attention_norm: gain(&format!("{layer}.input_layernorm"))?,
                qkv: stack(&attention, &qkv, hidden)?,
                output: stack(&attention, &[("o_proj", hidden)], q_rows)?,
                mlp_norm: gain(&format!("{layer}.post_attention_layernorm"))?,
                gate_up: stack(&mlp, &gate_up, hidden)?,
                down: stack(&mlp, &[("down_proj", hidden)], intermediate)?,
            })
        };
        let by_token = |name| stack("", &[(name, vocabulary)], hidden);
        Ok(Self {
            embedding: by_token("model.embed_tokens")?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            norm: gain("model.norm")?,
            head: (!config.tied).then(|| by_token("lm_head")).transpose()?,
            config,
        })
    }
}
