//! What the kernels compute.

use super::{
    assert_refused,
    reference::Reference,
    sample::{Sample, load},
};
use crate::{
    Options, complete,
    decode::{self, State},
    generate::Generation,
    kernels,
    model::Weight,
};
use ::tests::{assert_close, on_both_devices};
use clap::Parser;
use cutile_runtime::{debug_info::Cubin, prelude::*};
use serde_json::{Value, json};

/// Checks the logits and the choice of `tokens` steps after a prompt of `length`.
fn check<T: Weight>(device: &Device, changes: Value, length: u32, tokens: usize, tolerance: f64) {
    let sample = Sample::new(changes);
    let vocabulary = sample.size("vocab_size");
    let prompt = Vec::from_iter((0..length).map(|i| (i * i + 7 * i + 3) % vocabulary as u32));
    let model = load::<T>(device, sample.write()).unwrap();
    let mut generation = Generation::start(device, &model, &prompt, tokens).unwrap();

    let mut reference = Reference::new(&sample);
    let mut expected = prompt.iter().fold(Vec::new(), |_, &token| reference.step(token));
    let mut logits = vec![0.0; vocabulary];
    for _ in 0..tokens {
        let token = generation.next_token(Some(&mut logits)).unwrap().unwrap();
        assert_close(&logits, &expected, tolerance);
        assert!(logits.iter().all(|&logit| logit <= logits[token as usize]));
        expected = reference.step(token);
    }
    assert_eq!(generation.next_token(None).unwrap(), None);
}

on_both_devices! {
    fn equal_scores_of_any_size_give_the_mean_of_the_values(device) {
        // Of the 2 splits of 32 positions, the first is full and the second has 8.
        let position = device.full([1], 39)?;
        let matrix = device.full([1, 1, 64], 1.0 / 64.0)?;
        for key in [1.0, 3e4, 1e17, -1e17] {
            let queries = device.full([1, 64], f32::abs(key))?;
            let values = (0..64 * 64).map(|at| (at / 64) as f32);
            let cache = device.tensor([2, 64, 64], &Vec::from_iter([key; 64 * 64].into_iter().chain(values)))?;
            let mut means = device.zeros([2, 1, 64])?;
            let mut x = device.zeros([1])?;
            let mut peaks = device.zeros([2, 1, 1])?;
            let mut totals = device.zeros([2, 1, 1])?;
            kernels::attend::<f32, 64, 32>(&mut means, &mut peaks, &mut totals, &queries, &cache, &position).launch(device)?;
            kernels::merge_and_add::<f32, 64, 2, 1, 1>(&mut x, &means, &peaks, &totals, &matrix).launch(device)?;
            assert_close(&x.to_vec()?, &[19.5], 1e-5);
        }
    }

    fn grouped_heads_and_tied_embeddings(device) {
        check::<f32>(device, json!({}), 6, 4, 1e-4);
    }

    fn bf16_stays_close(device) {
        check::<bf16>(device, json!({}), 6, 4, 4e-2);
    }

    fn wide_heads_odd_sizes_and_an_output_matrix(device) {
        let changes = json!({
            "hidden_size": 1031, "intermediate_size": 7, "vocab_size": 11, "head_dim": 128,
            "num_attention_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": false,
        });
        check::<f32>(device, changes, 3, 2, 1e-4);
    }

    fn many_heads_a_wide_mlp_and_a_prompt_of_one_token(device) {
        let changes = json!({
            "hidden_size": 8, "intermediate_size": 2056, "num_hidden_layers": 1,
            "num_attention_heads": 18, "num_key_value_heads": 3,
        });
        check::<f32>(device, changes, 1, 3, 1e-4);
    }

    fn a_context_that_outgrows_one_tile_for_each_split(device) {
        check::<f32>(device, json!({"num_attention_heads": 2, "num_key_value_heads": 1}), 255, 4, 1e-4);
    }

    fn the_first_of_the_best_tokens_wins(device) {
        let mut tokens = device.full([4], -1)?;
        let mut position = device.tensor([1], &[0])?;
        // The tie is between an early lane of a late tile and a late lane of an early one.
        for peaks in [&[1024, 700][..], &[1099]] {
            let mut scores = vec![-3.0; 1100];
            peaks.iter().for_each(|&peak| scores[peak] = -1.0);
            kernels::advance::<1024>(&mut tokens, &mut position, &device.tensor([1100], &scores)?).launch(device)?;
        }
        assert_eq!((tokens.to_vec()?, position.to_vec()?), (vec![-1, 700, 1099, -1], vec![2]));
    }
}

/// Compiling depends on the widths of the matrices, not on the number of layers or tokens.
#[test]
fn the_decode_kernels_of_smollm2_compile_for_hopper_without_spills() {
    let changes = json!({
        "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 8192, "num_hidden_layers": 1,
        "num_attention_heads": 9, "num_key_value_heads": 3,
    });
    let model = load::<bf16>(&Device::cpu(), Sample::new(changes).write()).unwrap();
    let mut state = State::new(&Device::cpu(), &model.config, &[1], 2).unwrap();
    let check = &mut |launch: Launch<'_>| {
        let cubin = Cubin::parse(launch.compile_for("sm_90")?.cubin()).unwrap();
        let kernel = &cubin.kernels()[0];
        let name = kernel.rust_path().unwrap();
        let stack = kernel.stack_bytes();
        println!("{name}: {} registers, {stack} bytes of stack", kernel.registers().unwrap());
        // Reporting a failed check takes up to 48 bytes.
        assert!(stack <= 48, "{name} spills");
        Ok(())
    };
    decode::step::<bf16, 64>(&model, &mut state, check).unwrap();
}

/// The ids that the command prints for `arguments`.
fn command(sample: &Sample, arguments: &[&str]) -> anyhow::Result<String> {
    let options = Options::try_parse_from([&["llama"], arguments].concat())?;
    let mut out = Vec::new();
    complete::<f32>(&Device::cpu(), sample.write().path(), &options, &mut out)?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn the_command_stops_at_an_end_of_text_token_unless_told_not_to() {
    let mut sample = Sample::new(json!({"tie_word_embeddings": false}));
    let mut reference = Reference::new(&sample);
    let mut token = 5;
    let [a, b, c] = [(); 3].map(|()| {
        let logits = reference.step(token);
        token = (0..50).max_by(|&i, &j| logits[i].total_cmp(&logits[j])).unwrap() as u32;
        token
    });
    sample.json["eos_token_id"] = json!([99, b]);
    assert_eq!(command(&sample, &["--ids=5", "--tokens=3"]).unwrap(), format!("{a},{b}\n"));
    assert_eq!(
        command(&sample, &["--ids=5", "--tokens=3", "--ignore-eos"]).unwrap(),
        format!("{a},{b},{c}\n")
    );
    assert_eq!(command(&sample, &["--ids=5", "--tokens=0"]).unwrap(), "\n");
}

#[test]
fn a_request_that_the_model_cannot_serve_is_refused() {
    let sample = Sample::new(json!({}));
    assert_refused(command(&sample, &["--ids=1,50"]), &["token 50", "`vocab_size` is 50"]);
    for tokens in [299, usize::MAX] {
        let outcome = command(&sample, &["--ids=1,2", &format!("--tokens={tokens}")]);
        assert_refused(outcome, &["`max_position_embeddings` (300)"]);
    }
    let model = load::<f32>(&Device::cpu(), sample.write()).unwrap();
    assert_refused(Generation::start(&Device::cpu(), &model, &[], 1), &["no tokens"]);
}
