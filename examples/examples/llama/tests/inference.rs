//! What the kernels compute.

use super::{
    assert_refused,
    reference::Reference,
    sample::{Sample, config_with, load},
};
use crate::{
    Options,
    attention::{Attention, Split},
    complete,
    config::Config,
    decode::{self, State},
    generate::Generation,
    matrix::Matrix,
    model::{Model, Weight},
    speed,
    tiling::Tiling,
};
use ::tests::{assert_close, on_both_devices};
use clap::Parser;
use cutile_kernels::Sampling;
use cutile_runtime::{debug_info::Cubin, prelude::*};
use serde_json::{Value, json};

fn greedy() -> Sampling<'static> {
    Sampling::new(0).temperature(0.0)
}

/// Checks the logits and the choice of `tokens` steps after a prompt of `length`.
fn check<T: Weight>(device: &Device, changes: Value, length: u32, tokens: usize, tolerance: f64) {
    check_with::<T>(device, changes, None, length, tokens, tolerance);
}

/// As [`check`], with `tiles` in place of the chosen ones.
fn check_with<T: Weight>(
    device: &Device,
    changes: Value,
    tiles: Option<&str>,
    length: u32,
    tokens: usize,
    tolerance: f64,
) {
    let sample = Sample::new(changes);
    let vocabulary = sample.size("vocab_size");
    let prompt = Vec::from_iter((0..length).map(|i| (i * i + 7 * i + 3) % vocabulary as u32));
    let model = load::<T>(device, sample.write()).unwrap();
    let tiling = tiles.map_or_else(
        || Tiling::choose::<T>(device.multiprocessors(), &model.config),
        |it| it.parse().unwrap(),
    );
    let mut generation =
        Generation::start(device, &model, &prompt, tokens, &tiling, greedy()).unwrap();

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

const SPLITS: [Split; 4] =
    [Split::Short, Split::Medium, Split::EightPieces, Split::ThirtyTwoPieces];

/// The attention of `heads`, which are one key head's queries, then its key and its value, to the first
/// `cached` positions of `cache`.
fn attend<T: Weight + Into<f32>, const D: usize>(
    device: &Device,
    split: Split,
    heads: &[f32],
    cache: &[f32],
    cached: usize,
) -> Result<Vec<f32>, Error> {
    let queries = heads.len() / D - 2;
    let changes = json!({"num_attention_heads": queries, "num_key_value_heads": 1, "head_dim": D});
    let config = Config::parse(&config_with(changes)).unwrap();
    let heads = device.tensor([queries + 2, D], heads)?;
    let rounded = Vec::from_iter(cache.iter().map(|&value| T::round(value)));
    let cache = device.tensor([2, cache.len() / 2 / D, D], &rounded)?;
    let length = device.tensor([1], &[cached as u64 + 1])?;
    let mut mixed = device.zeros([queries * D])?;
    Attention::new(device, &config, split)?.launch::<T, D>(
        &mut mixed,
        &heads,
        &cache,
        &length,
        &|launch| launch.launch(device),
    )?;
    Ok(mixed.to_vec()?.into_iter().map(Into::into).collect())
}

/// Checks each split on random numbers, with some pieces empty and with several tiles in each.
fn check_attention<T: Weight + Into<f32>, const D: usize>(
    device: &Device,
    queries: usize,
    tolerance: f64,
) -> Result<(), Error> {
    const CAPACITY: usize = 4352;
    // These are exact in `bf16`, and large enough for a few positions to get most of the weight.
    let random = |len, seed| {
        Vec::from_iter(::tests::random(len, seed).iter().map(|x| (x * 12.0).round() / 4.0))
    };
    let heads = random((queries + 2) * D, 1);
    let cache = random(2 * CAPACITY * D, 2);
    let (all_queries, new) = heads.split_at(queries * D);
    let (keys, values) = cache.split_at(CAPACITY * D);
    for cached in [0, 300, 4300] {
        let keys = keys.chunks(D).take(cached).chain([&new[..D]]);
        let values = values.chunks(D).take(cached).chain([&new[D..]]);
        let mut expected = Vec::new();
        for query in all_queries.chunks(D) {
            let score =
                |key: &[f32]| key.iter().zip(query).map(|(k, q)| f64::from(k * q)).sum::<f64>();
            let weights =
                Vec::from_iter(keys.clone().map(|key| (score(key) / (D as f64).sqrt()).exp()));
            let total: f64 = weights.iter().sum();
            let weighted = |at: usize| {
                values.clone().zip(&weights).map(|(v, w)| f64::from(v[at]) * w).sum::<f64>()
            };
            expected.extend((0..D).map(|at| weighted(at) / total));
        }
        for split in SPLITS {
            assert_close(
                &attend::<T, D>(device, split, &heads, &cache, cached)?,
                &expected,
                tolerance,
            );
        }
    }
    Ok(())
}

on_both_devices! {
    fn every_split_of_attention_gives_the_softmax_weighted_mean(device) {
        check_attention::<bf16, 64>(device, 3, 1e-2)?;
        check_attention::<bf16, 128>(device, 2, 1e-2)?;
        check_attention::<f32, 64>(device, 1, 1e-4)?;
    }

    fn more_query_heads_than_a_block_takes_share_one_key_head(device) {
        check_attention::<bf16, 64>(device, 17, 1e-2)?;
    }

    fn equal_scores_of_any_size_give_the_mean_of_the_values(device) {
        // Each value is its position. The new token's is 39, and the pieces have unequal shares.
        let values = (0..512 * 64).map(|at| (at / 64) as f32);
        for key in [1.0, 32768.0, 2f32.powi(56), -2f32.powi(56)] {
            let heads = [[key.abs(); 64], [key; 64], [39.0; 64]];
            let cache = Vec::from_iter([key; 512 * 64].into_iter().chain(values.clone()));
            for split in SPLITS {
                assert_close(&attend::<f32, 64>(device, split, heads.as_flattened(), &cache, 39)?, &[19.5; 64], 1e-5);
            }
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

    fn a_context_that_outgrows_its_split(device) {
        let changes = json!({"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 600});
        for length in [128, 512] {
            check::<f32>(device, changes.clone(), length, 4, 1e-4);
        }
    }

    fn other_tiles_give_the_same_logits(device) {
        let changes = json!({"hidden_size": 1031, "num_hidden_layers": 1, "num_attention_heads": 2});
        let tiles = "16x1024/4/1,2x4096/8/2,8x1024/8/1,4x4096/4/2,4x1024/4/4";
        check_with::<f32>(device, changes, Some(tiles), 2, 2, 1e-4);
    }
}

#[test]
fn the_bytes_that_a_measurement_counts_are_those_of_the_published_models() {
    // The published counts of parameters, less the norms, and less an embedding that is not tied.
    let cases = [
        (speed::Shape::Small, 134_515_008 - 61 * 576),
        (speed::Shape::Medium, 1_235_814_400 - 33 * 2048),
        (speed::Shape::Large, 8_030_261_248 - 65 * 4096 - 128_256 * 4096),
    ];
    for (shape, weights) in cases {
        assert_eq!(speed::elements_read(&shape.config().unwrap(), 0), weights);
    }
    let large = speed::Shape::Large.config().unwrap();
    assert_eq!(speed::elements_read(&large, 1) - speed::elements_read(&large, 0), 65536);
}

#[test]
fn a_measurement_prints_tiles_that_it_accepts() -> anyhow::Result<()> {
    let device = Device::cpu();
    let config = Config::parse(&config_with(json!({})))?;
    let tiling = Tiling::choose::<f32>(device.multiprocessors(), &config);
    let model = speed::random_model::<f32>(&device, config)?;
    let mut out = Vec::new();
    speed::report(&device, &model, tiling, [3, 2], speed::copy_rate(&device, 4096)?, &mut out)?;
    assert_eq!(String::from_utf8(out)?.split_whitespace().last().unwrap().parse(), Ok(tiling));
    assert_refused(
        speed::report(&device, &model, tiling, [0, 2], 1.0, &mut Vec::new()),
        &["no tokens"],
    );
    assert!("3x1024/4".parse::<Tiling>().unwrap_err().contains("five of"));
    Ok(())
}

#[test]
fn sampling_draws_each_token_as_often_as_its_probability_says() {
    const DRAWS: usize = 150;
    let sample =
        Sample::new(json!({"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}));
    let logits = Reference::new(&sample).step(5);
    let mut order = Vec::from_iter(0..logits.len());
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    // At this temperature the likeliest token is three times as likely as the next.
    let temperature = (logits[order[0]] - logits[order[1]]) / 3f64.ln();
    let draw = |seed: usize, tokens: usize| {
        let options = format!(
            "--ids=5 --tokens={tokens} --temperature={temperature} --top-k=2 --seed={seed}"
        );
        command(&sample, &Vec::from_iter(options.split(' '))).unwrap()
    };
    let drawn =
        Vec::from_iter((0..DRAWS).map(|seed| draw(seed, 1).trim().parse::<usize>().unwrap()));
    let [first, second] =
        [0, 1].map(|rank| drawn.iter().filter(|&&token| token == order[rank]).count());
    assert_eq!(first + second, DRAWS);
    // The standard deviation is 5.3.
    assert!(second.abs_diff(DRAWS / 4) <= 16, "{second}");
    assert_eq!(draw(7, 5), draw(7, 5));
    assert_refused(command(&sample, &["--ids=5", "--temperature=1", "--top-p=2"]), &["`top_p`"]);
}

/// Compiling depends on the widths of the matrices, not on the number of layers or tokens.
#[test]
fn the_decode_kernels_compile_for_hopper_without_spills() -> anyhow::Result<()> {
    let device = Device::cpu();
    let check = &|launch: Launch<'_>| {
        let cubin = Cubin::parse(launch.compile_for("sm_90")?.cubin()).unwrap();
        let kernel = &cubin.kernels()[0];
        let name = kernel.rust_path().unwrap();
        let stack = kernel.stack_bytes();
        println!("{name}: {} registers, {stack} bytes of stack", kernel.registers().unwrap());
        // Reporting a failed check takes up to 48 bytes.
        assert!(stack <= 48, "{name} spills");
        Ok(())
    };
    for shape in [speed::Shape::Small, speed::Shape::Medium, speed::Shape::Large] {
        let config = Config { layers: 1, vocabulary: 8192, ..shape.config()? };
        let tiling = Tiling::choose::<bf16>(132, &config);
        let model =
            Model::<bf16>::build(config, &mut |parts| Ok(Matrix::for_parts(&device, parts)?))?;
        let mut state = State::new(&device, &model, &[1], 4096)?;
        let forward = if model.config.head_size == 128 {
            decode::forward::<_, 128>
        } else {
            decode::forward::<_, 64>
        };
        for split in SPLITS {
            forward(
                &model,
                &mut state,
                &tiling,
                &mut Attention::new(&device, &model.config, split)?,
                check,
            )?;
        }
    }
    Ok(())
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
    assert_refused(
        Generation::start(
            &Device::cpu(),
            &model,
            &[],
            1,
            &Tiling::choose::<f32>(1, &model.config),
            greedy(),
        ),
        &["no tokens"],
    );
}
