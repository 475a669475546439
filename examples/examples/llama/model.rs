//! A model's weights on a device.

use crate::{
    checkpoint::Checkpoint,
    config::Config,
    matrix::{Matrix, Part},
};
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
        let layers = config.layers;
        ensure!(
            !checkpoint.has(&format!("model.layers.{layers}.input_layernorm.weight")),
            "the weights in {} have more layers than `num_hidden_layers` ({layers})",
            folder.display()
        );
        // Every tensor passes through this, since new memory is slower to fill than the file is to read.
        let mut buffer = Vec::new();
        Self::build(config, &mut |parts| {
            let stored: Vec<_> =
                parts.iter().map(|part| checkpoint.find(part)).collect::<Result<_>>()?;
            let mut matrix = Matrix::for_parts(device, parts)?;
            let mut start = 0;
            for tensor in stored {
                let values = tensor.read(&mut buffer)?;
                matrix
                    .elements_mut()?
                    .slice_mut(start..start + values.len())?
                    .copy_from_slice(values)?;
                start += values.len();
            }
            Ok(matrix)
        })
    }

    /// Has `stack` make each matrix from its parts. Those take the same input, so one kernel applies them all.
    pub fn build(
        config: Config,
        stack: &mut dyn FnMut(&[Part]) -> Result<Matrix<T>>,
    ) -> Result<Self> {
        let Config { vocabulary, hidden, intermediate, .. } = config;
        let q_rows = config.heads * config.head_size;
        let kv_rows = config.kv_heads * config.head_size;
        let part = |name: &str, shape: &[usize]| Part {
            name: format!("{name}.weight"),
            shape: shape.into(),
        };

        let embedding = stack(&[part("model.embed_tokens", &[vocabulary, hidden])])?;
        let mut layers = Vec::new();
        for number in 0..config.layers {
            let part =
                |name, shape: &[usize]| part(&format!("model.layers.{number}.{name}"), shape);
            layers.push(Layer {
                attention_norm: stack(&[part("input_layernorm", &[hidden])])?,
                qkv: stack(&[
                    part("self_attn.q_proj", &[q_rows, hidden]),
                    part("self_attn.k_proj", &[kv_rows, hidden]),
                    part("self_attn.v_proj", &[kv_rows, hidden]),
                ])?,
                output: stack(&[part("self_attn.o_proj", &[hidden, q_rows])])?,
                mlp_norm: stack(&[part("post_attention_layernorm", &[hidden])])?,
                gate_up: stack(&[
                    part("mlp.gate_proj", &[intermediate, hidden]),
                    part("mlp.up_proj", &[intermediate, hidden]),
                ])?,
                down: stack(&[part("mlp.down_proj", &[hidden, intermediate])])?,
            });
        }
        let norm = stack(&[part("model.norm", &[hidden])])?;
        let head =
            (!config.tied).then(|| stack(&[part("lm_head", &[vocabulary, hidden])])).transpose()?;
        Ok(Self { config, embedding, layers, norm, head })
    }

    /// The matrix that gives the logits.
    pub fn output_matrix(&self) -> &Matrix<T> {
        self.head.as_ref().unwrap_or(&self.embedding)
    }
}
