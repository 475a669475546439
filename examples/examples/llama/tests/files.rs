//! Configurations and weight files: the forms that are read, and the errors for the rest.

use super::{
    assert_refused,
    sample::{Sample, config_with, load},
};
use crate::{config::Config, locate};
use cutile_runtime::Device;
use safetensors::Dtype;
use serde_json::{Value, json};
use std::fs;

fn parse(changes: Value) -> anyhow::Result<Config> {
    Config::parse(&config_with(changes))
}

#[test]
fn an_unsupported_configuration_is_refused_by_name() {
    let cases = [
        ("model_type", json!("qwen2"), "\"qwen2\""),
        ("model_type", json!(null), "missing"),
        ("hidden_act", json!("gelu"), "\"gelu\""),
        ("attention_bias", json!(true), "only false"),
        ("mlp_bias", json!(true), "only false"),
        ("rope_interleaved", json!(true), "only false"),
        ("quantization_config", json!({"quant_method": "awq"}), "awq"),
        ("partial_rotary_factor", json!(0.5), "only 1"),
        ("rope_scaling", json!({"type": "dynamic", "factor": 2.0}), "\"dynamic\""),
        ("rope_parameters", json!({"rope_type": "yarn"}), "\"yarn\""),
        ("rope_scaling", json!({"rope_type": "llama3"}), "`factor` is missing"),
        ("rope_scaling", json!("linear"), "an object"),
        ("head_dim", json!(96), "64 and 128"),
        ("num_key_value_heads", json!(4), "a multiple"),
        ("num_attention_heads", json!(0), "from 1"),
        ("hidden_size", json!(null), "missing"),
        ("hidden_size", json!("40"), "whole number"),
        ("vocab_size", json!(u64::MAX), "whole number"),
        ("rms_norm_eps", json!(-1.0), "positive"),
        ("tie_word_embeddings", json!("yes"), "true or false"),
        ("eos_token_id", json!([1, "</s>"]), "token id"),
    ];
    for (name, value, reason) in cases {
        assert_refused(parse(json!({name: value})), &[name, reason]);
    }
}

#[test]
fn fields_that_are_left_out_take_the_defaults_of_transformers() {
    let config = parse(json!({
        "hidden_size": 384, "head_dim": null, "num_key_value_heads": null, "rope_theta": null,
        "rms_norm_eps": null, "tie_word_embeddings": null,
    }));
    let Config { head_size, kv_heads, epsilon, tied, frequencies, .. } = config.unwrap();
    assert_eq!((head_size, kv_heads, epsilon, tied, frequencies[16]), (64, 6, 1e-6, false, 0.01));
}

#[test]
fn rotary_frequencies_are_those_of_transformers() {
    let llama3 = json!({
        "rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0, "low_freq_factor": 1.0,
        "high_freq_factor": 4.0, "original_max_position_embeddings": 8192,
    });
    // Pairs 8, 16 and 24 of `LlamaRotaryEmbedding.inv_freq`.
    let cases = [
        (
            json!({"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}),
            [0.1, 0.01, 0.001],
        ),
        (
            json!({"rope_theta": 1e4, "rope_scaling": {"type": "linear", "factor": 2}}),
            [0.05, 0.005, 0.0005],
        ),
        (json!({"rope_parameters": llama3}), [3.760603e-02, 4.295567e-04, 1.661967e-06]),
    ];
    for (changes, expected) in cases {
        let found = parse(changes).unwrap().frequencies;
        let ratios = [0, 1, 2].map(|i| found[8 * (i + 1)] / expected[i]);
        ::tests::assert_close(&ratios, &[1.0; 3], 1e-5);
    }
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    let sample = Sample::new(json!({}));
    let good = sample.weights(Dtype::BF16, |_| true);
    let changed =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let weights = "model.safetensors";
    let cases = [
        ("config.json", None, "No such file"),
        ("config.json", Some(b"{\"model_type\": ".to_vec()), "line 1"),
        ("config.json", Some(b"[]".to_vec()), "a JSON object"),
        (weights, None, "No such file"),
        (weights, Some(Vec::new()), "cut short"),
        (weights, Some(good[..100].to_vec()), "cut short"),
        (weights, Some(good[..good.len() - 1].to_vec()), "cut short"),
        (weights, Some([&good[..], b"\n"].concat()), "its header describes"),
        (weights, Some(b"version https://git-lfs".to_vec()), "git lfs pull"),
        (weights, Some(b"<!DOCTYPE html>".to_vec()), "not a safetensors file"),
        (weights, Some(changed(8, b"?")), "header is damaged"),
        (weights, Some(changed(good.len() - 2, &[0xff, 0x7f])), "NaN"),
        (weights, Some(sample.weights(Dtype::I32, |_| true)), "its type is I32"),
    ];
    for (file, bytes, reason) in cases {
        let folder = sample.write();
        match bytes {
            Some(bytes) => fs::write(folder.path().join(file), bytes).unwrap(),
            None => fs::remove_file(folder.path().join(file)).unwrap(),
        }
        assert_refused(load::<f32>(&Device::cpu(), folder), &[file, reason]);
    }
    assert_refused(locate(&sample.write().path().join("absent")), &["absent is not a folder"]);
}

#[test]
fn weights_that_do_not_fit_the_configuration_are_refused() {
    let cases = [
        ("intermediate_size", json!(64), "[56, 40], but config.json implies [64, 40]"),
        ("num_hidden_layers", json!(3), "lack `model.layers.2."),
        ("num_hidden_layers", json!(1), "more layers"),
        ("tie_word_embeddings", json!(false), "lack `lm_head.weight`"),
    ];
    for (name, value, reason) in cases {
        let mut sample = Sample::new(json!({}));
        sample.json[name] = value;
        assert_refused(load::<f32>(&Device::cpu(), sample.write()), &[reason]);
    }
}

#[test]
fn shards_of_any_float_type_and_a_byte_order_mark_are_read() {
    let sample = Sample::new(json!({}));
    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let index =
        |second| json!({"weight_map": {"model.norm.weight": "1.safetensors", "rest": second}});
    write("config.json", format!("\u{feff}{}\r\n", sample.json).as_bytes());
    write("1.safetensors", &sample.weights(Dtype::F16, |name| name == "model.norm.weight"));
    write("2.safetensors", &sample.weights(Dtype::F32, |name| name != "model.norm.weight"));

    write("model.safetensors.index.json", index("2.safetensors").to_string().as_bytes());
    let model = load::<f32>(&Device::cpu(), &folder).unwrap();
    assert_eq!(
        model.norm.exact().unwrap().to_vec().unwrap(),
        sample.tensors["model.norm.weight"].1
    );
    assert_eq!(
        model.embedding.exact().unwrap().to_vec().unwrap(),
        sample.tensors["model.embed_tokens.weight"].1
    );

    for (second, reason) in [("3.safetensors", "No such file"), ("../2.safetensors", "beside it")] {
        write("model.safetensors.index.json", index(second).to_string().as_bytes());
        assert_refused(load::<f32>(&Device::cpu(), &folder), &[second, reason]);
    }
}
