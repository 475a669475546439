//! Trains a small transformer twice: with our operations, and with the same ones composed of candle's own.
//!
//! It compares their gradients and their speeds, and then times one call on the host.
//!
//! ```sh
//! cargo run --release -p cutile-candle --features candle-core/cuda --example transformer
//! ```
//!
//! Without that feature it runs on the CPU, with a model that is small enough for that.

use candle_core::{D, DType, Device, Error, Result, Tensor, Var, bail};
use candle_nn::{AdamW, Optimizer, ops, rotary_emb::rope_slow};
use std::time::Instant;

const EPSILON: f32 = 1e-5;
const STEPS: u32 = 10;

#[derive(Clone, Copy)]
struct Size {
    layers: usize,
    heads: usize,
    head: usize,
    hidden: usize,
    vocabulary: usize,
    batch: usize,
    tokens: usize,
}

const FOR_A_GPU: Size =
    Size { layers: 4, heads: 8, head: 64, hidden: 1536, vocabulary: 16384, batch: 8, tokens: 512 };
const FOR_THE_CPU: Size =
    Size { layers: 1, heads: 2, head: 16, hidden: 48, vocabulary: 100, batch: 2, tokens: 12 };

/// The layers that differ between the two models.
struct Layers {
    norm: fn(&Tensor, &Tensor, f32) -> Result<Tensor>,
    rotary: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
    /// Of queries, keys and values, with a scale and the causal mask.
    attention: fn([&Tensor; 3], f32, &Tensor) -> Result<Tensor>,
    gate: fn(&Tensor, &Tensor) -> Result<Tensor>,
    mean_loss: fn(&Tensor, &Tensor) -> Result<Tensor>,
}

const OURS: Layers = Layers {
    norm: cutile_candle::rms_norm,
    rotary: cutile_candle::rotary,
    attention: |[q, k, v], scale, _| cutile_candle::attention(q, k, v, scale, true),
    gate: cutile_candle::silu_mul,
    mean_loss: |logits, targets| cutile_candle::cross_entropy(logits, targets)?.mean_all(),
};

/// candle's fused forms of these have no gradients.
const COMPOSED: Layers = Layers {
    norm: ops::rms_norm_slow,
    rotary: rope_slow,
    attention: |[q, k, v], scale, mask| {
        let scores = (q.contiguous()?.matmul(&k.contiguous()?.t()?)? * f64::from(scale))?;
        ops::softmax(&scores.broadcast_add(mask)?, D::Minus1)?.matmul(&v.contiguous()?)
    },
    gate: |gate, up| gate.silu()? * up,
    mean_loss: |logits, targets| {
        candle_nn::loss::cross_entropy(&logits.to_dtype(DType::F32)?, targets)
    },
};

struct Model {
    size: Size,
    /// In the order in which [`loss`](Self::loss) uses them.
    weights: Vec<Var>,
    cos: Tensor,
    sin: Tensor,
    mask: Tensor,
}

impl Model {
    /// The same weights at every call.
    fn new(size: Size, dtype: DType, device: &Device) -> Result<Self> {
        let Size { layers, heads, head, hidden, vocabulary, tokens, .. } = size;
        let width = heads * head;
        let mut shapes = vec![vec![vocabulary, width]];
        for _ in 0..layers {
            shapes.push(vec![width]);
            shapes.extend(vec![vec![width, width]; 4]);
            shapes.extend([
                vec![width],
                vec![width, hidden],
                vec![width, hidden],
                vec![hidden, width],
            ]);
        }
        shapes.extend([vec![width], vec![width, vocabulary]]);

        let mut generator = fastrand::Rng::with_seed(0);
        let weight = |shape: Vec<usize>| {
            let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
            let draw = |_| mean + (2.0 * generator.f32() - 1.0) / (width as f32).sqrt();
            let values = (0..shape.iter().product::<usize>()).map(draw).collect();
            Var::from_tensor(&Tensor::from_vec(values, shape, device)?.to_dtype(dtype)?)
        };
        let weights = shapes.into_iter().map(weight).collect::<Result<_>>()?;

        let pairs = head / 2;
        let angle =
            |at: usize| (at / pairs) as f32 * 10_000f32.powf(-((at % pairs) as f32) / pairs as f32);
        let angles =
            Tensor::from_vec((0..tokens * pairs).map(angle).collect(), (tokens, pairs), device)?;
        Ok(Self {
            size,
            weights,
            cos: angles.cos()?.to_dtype(dtype)?,
            sin: angles.sin()?.to_dtype(dtype)?,
            mask: Tensor::tril2(tokens, DType::F32, device)?.log()?.to_dtype(dtype)?,
        })
    }

    /// The loss on sequences that count through 100 ids.
    fn loss(&self, layers: &Layers) -> Result<Tensor> {
        let Size { heads, head, batch, tokens, .. } = self.size;
        let counting = |first: usize| {
            let ids = (first..first + batch * tokens).map(|id| id as u32 % 100);
            Tensor::from_iter(ids, self.mask.device())
        };
        let mut weights = self.weights.iter();
        let mut next = || weights.next().expect("`new` makes each weight").as_tensor();

        // It has a row for each token of the batch.
        let mut x = next().embedding(&counting(0)?)?;
        for _ in 0..self.size.layers {
            let normed = (layers.norm)(&x, next(), EPSILON)?;
            let mut project =
                || normed.matmul(next())?.reshape((batch, tokens, heads, head))?.transpose(1, 2);
            let q = (layers.rotary)(&project()?, &self.cos, &self.sin)?;
            let k = (layers.rotary)(&project()?, &self.cos, &self.sin)?;
            let attended = (layers.attention)(
                [&q, &k, &project()?],
                (head as f32).sqrt().recip(),
                &self.mask,
            )?;
            x = (&x + attended.transpose(1, 2)?.reshape(x.shape())?.matmul(next())?)?;

            let normed = (layers.norm)(&x, next(), EPSILON)?;
            x = (x
                + (layers.gate)(&normed.matmul(next())?, &normed.matmul(next())?)?
                    .matmul(next())?)?;
        }
        let logits = (layers.norm)(&x, next(), EPSILON)?.matmul(next())?;
        (layers.mean_loss)(&logits, &counting(1)?)
    }
}

/// The gradient of each weight, in `f32`.
fn gradients(model: &Model, layers: &Layers) -> Result<Vec<Tensor>> {
    let store = model.loss(layers)?.backward()?;
    let of = |weight: &Var| {
        store
            .get(weight)
            .ok_or_else(|| Error::msg("a weight has no gradient"))?
            .to_dtype(DType::F32)
    };
    model.weights.iter().map(of).collect()
}

/// The greatest distance between a weight's gradient and its `reference`, relative to the length of that.
fn distance(found: &[Tensor], reference: &[Tensor]) -> Result<f32> {
    let length = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let mut greatest = 0f32;
    for (found, reference) in found.iter().zip(reference) {
        let difference = length(&(found - reference)?)? / length(reference)?;
        greatest = std::cmp::max_by(greatest, difference.abs(), f32::total_cmp);
    }
    Ok(greatest)
}

/// Trains the model, and gives the seconds that a step takes.
fn train(name: &str, model: &Model, layers: &Layers) -> Result<f64> {
    let mut optimizer = AdamW::new_lr(model.weights.clone(), 3e-4)?;
    let mut step = || {
        let loss = model.loss(layers)?;
        optimizer.backward_step(&loss)?;
        loss.to_scalar::<f32>()
    };
    // The first step compiles.
    let first = step()?;
    let start = Instant::now();
    let last = (0..STEPS).try_fold(first, |_, _| step())?;
    let seconds = start.elapsed().as_secs_f64() / f64::from(STEPS);
    println!(
        "{name}: the loss goes from {first:.3} to {last:.3}, at {:.2} ms a step",
        seconds * 1e3
    );
    if last.partial_cmp(&first).is_none_or(|order| order.is_ge()) {
        bail!("the loss did not fall");
    }
    Ok(seconds)
}

/// The microseconds that the host spends on `call`, at best.
fn microseconds(device: &Device, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    const CALLS: u32 = 200;
    let mut best = f64::INFINITY;
    for _ in 0..10 {
        device.synchronize()?;
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call())?;
        best = best.min(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS));
    }
    Ok(best)
}

fn time_a_call(device: &Device) -> Result<()> {
    let x = Tensor::zeros((1, 1024), DType::F32, device)?;
    let through_candle = microseconds(device, || cutile_candle::silu_mul(&x, &x).map(drop))?;
    let candles_own = microseconds(device, || x.mul(&x).map(drop))?;

    let ours = cutile_candle::device(device)?;
    let zeros = || ours.zeros::<f32, 2>([1, 1024]).map_err(Error::wrap);
    let x = zeros()?;
    let mut y = zeros()?;
    let silu_mul =
        |y: &mut _| cutile_candle::kernels::silu_mul(&ours, y, &x, &x).map_err(Error::wrap);
    let launch = microseconds(device, || silu_mul(&mut y))?;
    let with_output =
        microseconds(device, || silu_mul(&mut ours.empty([1, 1024]).map_err(Error::wrap)?))?;
    println!(
        "a call takes {through_candle:.2} µs: {:.2}× our launch, {:.2}× that with a new output, {:.2}× candle's `mul`",
        through_candle / launch,
        through_candle / with_output,
        through_candle / candles_own
    );
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let (size, dtype) =
        if device.is_cuda() { (FOR_A_GPU, DType::BF16) } else { (FOR_THE_CPU, DType::F32) };
    println!("on {}", cutile_candle::device(&device)?);

    let exact = Model::new(size, DType::F32, &device)?;
    let reference = gradients(&exact, &COMPOSED)?;
    let difference = distance(&gradients(&exact, &OURS)?, &reference)?;
    println!("in f32, the gradients differ by at most {difference:.1e} of their length");
    if difference.is_nan() || difference > 1e-3 {
        bail!("the gradients differ");
    }
    if dtype != DType::F32 {
        let rounded = Model::new(size, dtype, &device)?;
        let [ours, composed] =
            [OURS, COMPOSED].map(|layers| distance(&gradients(&rounded, &layers)?, &reference));
        println!(
            "in {}, ours are {:.1e} from those, and the composed ones {:.1e}",
            dtype.as_str(),
            ours?,
            composed?
        );
    }

    let composed = train("composed", &Model::new(size, dtype, &device)?, &COMPOSED)?;
    let ours = train("ours", &Model::new(size, dtype, &device)?, &OURS)?;
    println!("in {}, ours has {:.2}× the speed", dtype.as_str(), composed / ours);
    time_a_call(&device)
}
