//! Launches each kernel of the library, on zeros, with shapes like those of a language model.
//!
//! On a GPU that compiles them all, which is what `scripts/test-toolchains` runs it for.

use cutile_kernels::{
    self as kernels, AdamState, AdamW, Attention, Fusion, Gelu, Int4Weights, LinearLoss, Packed,
    PagedCache, Routing, Sampling,
};
use cutile_runtime::prelude::*;

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    products(&device)?;
    attention(&device)?;
    serving_attention(&device)?;
    serving_products(&device)?;
    rows(&device)?;
    elements(&device)?;
    training_rows(&device)?;
    training_rest(&device)?;
    device.synchronize()?;
    println!("every kernel was launched on {device}");
    Ok(())
}

fn products(device: &Device) -> Result<(), Error> {
    let matrix = |shape| device.zeros::<bf16, 2>(shape);
    // The output's shape chooses the tiles: on an H100, those for few rows, uneven and paired ones.
    for [m, n] in [[8, 1024], [2048, 1536], [4096, 2048]] {
        kernels::matmul(device, &mut matrix([m, n])?, &matrix([m, 256])?, &matrix([256, n])?)?;
    }
    // These are a reduction, summed in pieces, gathered, and copied to aligned rows.
    for [m, n, k] in [[1, 1024, 1024], [72, 72, 8192], [9, 301, 99], [1001, 1001, 1001]] {
        kernels::matmul(device, &mut matrix([m, n])?, &matrix([m, k])?, &matrix([k, n])?)?;
    }
    let ragged = matrix([504, 504])?;
    let bias = device.zeros::<f32, 1>([504])?;
    let fusion = Fusion::new().bias(&bias).epilogue(Gelu);
    kernels::matmul_fused(device, &mut matrix([504, 504])?, &ragged, &ragged, fusion)?;

    let batch = || device.zeros::<f32, 3>([4, 128, 128]);
    kernels::batched_matmul(device, &mut batch()?, &batch()?, &batch()?)
}

fn attention(device: &Device) -> Result<(), Error> {
    let tokens = || device.zeros::<bf16, 4>([2, 4, 256, 64]);
    let one_token = || device.zeros::<bf16, 3>([2, 4, 64]);
    let keys = tokens()?;
    let lengths = device.full([2], 200)?;
    for options in [Attention::new(), Attention::new().causal(true).lengths(&lengths)] {
        kernels::attention(device, &mut tokens()?, &tokens()?, &keys, &keys, options)?;
        kernels::decode_attention(device, &mut one_token()?, &one_token()?, &keys, &keys, options)?;
    }
    Ok(())
}

fn serving_attention(device: &Device) -> Result<(), Error> {
    let tokens = || device.zeros::<bf16, 3>([256, 4, 128]);
    let keys = tokens()?;
    let offsets = device.tensor([3], &[0, 100, 256])?;
    let batch = Packed::new(&offsets).window(128);
    kernels::packed_attention(
        device,
        &mut tokens()?,
        &keys,
        &keys,
        &keys,
        batch,
        Attention::new().causal(true),
    )?;

    let mut key_cache = device.zeros::<bf16, 4>([16, 16, 4, 128])?;
    let mut value_cache = key_cache.contiguous()?;
    let slots = device.tensor([256], &Vec::from_iter(0..256))?;
    kernels::append_to_pages(device, &mut key_cache, &mut value_cache, &keys, &keys, &slots, 1.0)?;

    let one_token = || device.zeros::<bf16, 3>([2, 16, 128]);
    let table = device.tensor([2, 8], &Vec::from_iter(0..16))?;
    let cache = PagedCache::new(&key_cache, &value_cache, &table);
    kernels::paged_decode_attention(
        device,
        &mut one_token()?,
        &one_token()?,
        cache,
        Attention::new(),
    )
}

fn serving_products(device: &Device) -> Result<(), Error> {
    let matrix = |shape| device.zeros::<bf16, 2>(shape);
    let routing = Routing::top_k(device, &matrix([256, 8])?, 2)?;
    let mut grouped = matrix([512, 256])?;
    let mut products = matrix([512, 256])?;
    let experts = device.zeros([8, 256, 256])?;
    routing.group(device, &mut grouped, &matrix([256, 256])?)?;
    kernels::grouped_matmul(device, &mut products, &grouped, &experts, routing.offsets())?;
    routing.combine(device, &mut matrix([256, 256])?, &products)?;

    let packed = device.zeros([8192, 128])?;
    let scales = matrix([8192, 2])?;
    let mut logits = matrix([4, 8192])?;
    kernels::int4_matmul(
        device,
        &mut logits,
        &matrix([4, 256])?,
        Int4Weights::new(&packed, &scales),
    )?;
    kernels::sample(device, &mut device.zeros([4])?, &logits, Sampling::new(1).top_k(50).top_p(0.9))
}

fn rows(device: &Device) -> Result<(), Error> {
    let matrix = || device.zeros::<bf16, 2>([64, 576]);
    let x = matrix()?;
    let mut y = matrix()?;
    let weight = device.zeros([576])?;
    kernels::rms_norm(device, &mut y, &x, &weight, 1e-5)?;
    kernels::add_rms_norm(device, &mut y, &mut matrix()?, &x, &weight, 1e-5)?;
    kernels::layer_norm(device, &mut y, &x, &weight, &weight, 1e-5)?;
    kernels::cumsum(device, &mut y, &x)?;

    let mut one_each = device.zeros([64])?;
    let mut ids = device.zeros([64])?;
    kernels::sum(device, &mut one_each, &x)?;
    kernels::min(device, &mut one_each, &x)?;
    kernels::max(device, &mut one_each, &x)?;
    kernels::argmax(device, &mut ids, &x)?;
    kernels::embedding(device, &mut y, &x, &ids)?;

    // A block loops over each of the second kind of row, and the third is split among blocks.
    for shape in [[64, 576], [64, 12_001], [64, 50_257]] {
        let x = device.zeros::<bf16, 2>(shape)?;
        kernels::softmax(device, &mut x.contiguous()?, &x)?;
        kernels::cross_entropy(device, &mut device.zeros([64])?, &x, &ids)?;
    }
    let long = || device.zeros::<bf16, 2>([1, 80_000]);
    let weight = device.zeros([80_000])?;
    kernels::add_rms_norm(device, &mut long()?, &mut long()?, &long()?, &weight, 1e-5)?;
    kernels::layer_norm(device, &mut long()?, &long()?, &weight, &weight, 1e-5)?;
    kernels::cumsum(device, &mut long()?, &long()?)
}

#[tile_fn]
fn double(x: Tile<f32, kernels::Line>) -> Tile<f32, kernels::Line> {
    x * 2.0
}

fn elements(device: &Device) -> Result<(), Error> {
    let line = || device.zeros::<f32, 1>([10_001]);
    kernels::map(device, &mut line()?, &line()?, double)?;
    kernels::add(device, &mut line()?, &line()?, &line()?)?;

    let square = || device.zeros::<bf16, 2>([256, 256]);
    kernels::silu_mul(device, &mut square()?, &square()?, &square()?)?;
    kernels::transpose(device, &mut square()?, &square()?)?;

    let mut heads = device.zeros::<bf16, 3>([16, 4, 64])?;
    let angles = device.zeros([128, 32])?;
    kernels::rotary(device, &mut heads, &angles, &angles, &device.zeros([16])?)
}

fn training_rows(device: &Device) -> Result<(), Error> {
    for columns in [576, 8200] {
        let matrix = || device.zeros::<bf16, 2>([64, columns]);
        let sums = || device.zeros::<f32, 1>([columns]);
        let x = matrix()?;
        let weight = device.zeros([columns])?;
        kernels::rms_norm_backward(device, (&mut matrix()?, &mut sums()?), &x, &weight, &x, 1e-5)?;
        let outputs = (&mut matrix()?, &mut sums()?, &mut sums()?);
        kernels::layer_norm_backward(device, outputs, &x, &weight, &x, 1e-5)?;
    }

    let matrix = || device.zeros::<bf16, 2>([256, 576]);
    let x = matrix()?;
    let ids = device.zeros([256])?;
    kernels::softmax_backward(device, &mut matrix()?, &x, &x)?;
    kernels::silu_mul_backward(device, (&mut matrix()?, &mut matrix()?), &x, &x, &x)?;
    kernels::embedding_backward(device, &mut matrix()?, &ids, &x)?;
    let outputs = (&mut device.zeros([256])?, &mut matrix()?, &mut matrix()?);
    kernels::linear_cross_entropy(
        device,
        outputs,
        &x,
        &x,
        &ids,
        LinearLoss::new(1.0).rows_at_once(128),
    )
}

fn training_rest(device: &Device) -> Result<(), Error> {
    let line = || device.zeros::<f32, 1>([10_001]);
    kernels::map_backward(device, &mut line()?, &line()?, &line()?, double)?;
    kernels::dropout(device, &mut line()?, &line()?, 0.1, 1)?;
    let mut weights = [device.zeros::<bf16, 1>([10_001])?];
    let mut state = AdamState::new(device, &weights)?;
    kernels::adamw(device, (&mut weights, &mut state), &[line()?], AdamW::new(1e-3))?;

    let angles = device.zeros([128, 32])?;
    let mut heads = device.zeros::<bf16, 3>([16, 4, 64])?;
    kernels::rotary_backward(device, &mut heads, &angles, &angles, &device.zeros([16])?)?;

    let tokens = || device.zeros::<bf16, 4>([2, 4, 256, 64]);
    let x = tokens()?;
    let outputs = (&mut tokens()?, &mut tokens()?, &mut tokens()?);
    kernels::attention_backward(
        device,
        outputs,
        (&x, &x, &x),
        &x,
        &x,
        Attention::new().causal(true),
    )
}
