//! Seeded random models, written as `transformers` writes them.

use crate::{
    config::Config,
    model::{Model, Weight},
};
use cutile_runtime::{Device, bf16};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs, path::Path};
use tempfile::TempDir;

pub struct Sample {
    pub json: Value,
    /// The shape and elements of each tensor. `bf16` holds them all exactly.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

/// A small configuration, with the fields of `changes` replaced.
pub fn config_with(changes: Value) -> Value {
    let mut json = json!({
        "model_type": "llama", "vocab_size": 50, "hidden_size": 40, "intermediate_size": 56,
        "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64,
        "max_position_embeddings": 300, "rms_norm_eps": 0.01, "rope_theta": 500.0,
        "tie_word_embeddings": true,
    });
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json
}

impl Sample {
    pub fn new(changes: Value) -> Self {
        let mut sample = Self { json: config_with(changes), tensors: BTreeMap::new() };
        let [vocabulary, hidden, inner, head] =
            ["vocab_size", "hidden_size", "intermediate_size", "head_dim"]
                .map(|name| sample.size(name));
        let [q, kv] =
            ["num_attention_heads", "num_key_value_heads"].map(|name| sample.size(name) * head);
        sample.add("model.embed_tokens", &[vocabulary, hidden]);
        sample.add("model.norm", &[hidden]);
        if sample.json["tie_word_embeddings"] == false {
            sample.add("lm_head", &[vocabulary, hidden]);
        }
        for layer in 0..sample.size("num_hidden_layers") {
            let shapes: [(_, &[usize]); _] = [
                ("input_layernorm", &[hidden]),
                ("self_attn.q_proj", &[q, hidden]),
                ("self_attn.k_proj", &[kv, hidden]),
                ("self_attn.v_proj", &[kv, hidden]),
                ("self_attn.o_proj", &[hidden, q]),
                ("post_attention_layernorm", &[hidden]),
                ("mlp.gate_proj", &[inner, hidden]),
                ("mlp.up_proj", &[inner, hidden]),
                ("mlp.down_proj", &[hidden, inner]),
            ];
            for (name, shape) in shapes {
                sample.add(&format!("model.layers.{layer}.{name}"), shape);
            }
        }
        sample
    }

    pub fn size(&self, name: &str) -> usize {
        self.json[name].as_u64().unwrap() as usize
    }

    /// Gains are near 1, and a matrix keeps the size of what it multiplies.
    fn add(&mut self, name: &str, shape: &[usize]) {
        let (centre, spread) = match shape {
            [_, columns] => (0.0, 2.0 / (*columns as f32).sqrt()),
            _ => (1.0, 0.5),
        };
        let noise = ::tests::random(shape.iter().product(), self.tensors.len() as u64);
        let values = noise.iter().map(|x| bf16::from_f32(centre + spread * x).to_f32()).collect();
        self.tensors.insert(format!("{name}.weight"), (shape.to_vec(), values));
    }

    /// A `safetensors` file of the tensors whose names `keep` accepts.
    pub fn weights(&self, dtype: Dtype, keep: impl Fn(&str) -> bool) -> Vec<u8> {
        let encode = |values: &[f32]| -> Vec<u8> {
            let values = values.iter().copied();
            match dtype {
                Dtype::BF16 => values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
                Dtype::F16 => {
                    values.flat_map(|x| cutile_runtime::f16::from_f32(x).to_le_bytes()).collect()
                }
                _ => values.flat_map(f32::to_le_bytes).collect(),
            }
        };
        let kept = self.tensors.iter().filter(|(name, _)| keep(name));
        let encoded =
            Vec::from_iter(kept.map(|(name, (shape, values))| (name, shape, encode(values))));
        let views = (encoded.iter()).map(|(name, shape, bytes)| {
            (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    pub fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.json"), self.json.to_string()).unwrap();
        fs::write(folder.path().join("model.safetensors"), self.weights(Dtype::BF16, |_| true))
            .unwrap();
        folder
    }
}

pub fn load<T: Weight>(device: &Device, folder: impl AsRef<Path>) -> anyhow::Result<Model<T>> {
    Model::load(device, Config::read(&folder.as_ref().join("config.json"))?, folder.as_ref())
}
