//! Our side of `drawn.py`, which draws the shapes, and checks what this prints against PyTorch.
//!
//! `benchmarks drawn prepare FOLDER` compiles the kernels of the cases in `FOLDER/cases`, and
//! `benchmarks drawn time FOLDER` runs them. For each it prints a line: the seconds of one call and
//! some elements of the result, or `failed` and why.

use crate::{Outcome, measure::Bench};
use cutile_kernels::{self as kernels, Attention, Fusion, Real, Relu};
use cutile_runtime::{View, prelude::*};
use std::{cell::Cell, fs, path::Path};

/// The first argument that selects this half of the benchmark.
pub const COMMAND: &str = "drawn";

// These are as in `drawn_peer.py`.
const POOL_BYTES: usize = 1 << 31;
/// Each operand starts at a multiple of this many elements.
const OPERAND_ALIGNMENT: usize = 128;
const SAMPLES: usize = 256;
const RUNS: usize = 11;
const EPSILON: f32 = 1e-5;
const POSITIONS: usize = 1024;

/// One call. `drawn.py` says what the flags and the extents of each function are.
struct Case<'a> {
    function: &'a str,
    is_f32: bool,
    flags: &'a str,
    extents: Vec<usize>,
}

impl<'a> Case<'a> {
    fn parse(line: &'a str) -> Outcome<Self> {
        let [function, element, flags, extents] = Vec::from_iter(line.split(' '))[..] else {
            return Err(format!("`{line}` is not a case").into());
        };
        let extents = extents.split('x').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { function, is_f32: element == "f32", flags, extents })
    }

    fn extents<const N: usize>(&self) -> Outcome<[usize; N]> {
        Ok(self.extents[..].try_into()?)
    }

    fn is_transposed(&self, operand: usize) -> bool {
        self.flags.as_bytes().get(operand) == Some(&b't')
    }
}

/// Normal values that both sides have, from which the operands are cut one after another.
struct Pool<T> {
    values: Tensor<T, 1>,
    used: Cell<usize>,
}

impl<T: Element> Pool<T> {
    fn repeating(device: &Device, period: &[T]) -> Result<Self, Error> {
        let once = device.tensor([period.len()], period)?;
        let repeats = POOL_BYTES / size_of_val(period);
        let values = once.broadcast([repeats, period.len()])?.contiguous()?;
        Ok(Self { values: values.into_shape([repeats * period.len()])?, used: Cell::new(0) })
    }

    fn take<const R: usize>(&self, shape: [usize; R]) -> Result<View<'_, T, R>, Error> {
        let start = self.used.get();
        let end = start + shape.iter().product::<usize>();
        self.used.set(end.next_multiple_of(OPERAND_ALIGNMENT));
        self.values.narrow(0, start..end)?.reshape(shape)
    }

    /// With `swapped`, axes `first` and `first + 1` lie in memory the other way round.
    fn take_swapped<const R: usize>(
        &self,
        mut shape: [usize; R],
        first: usize,
        swapped: bool,
    ) -> Result<View<'_, T, R>, Error> {
        let mut axes = std::array::from_fn(|axis| axis);
        if swapped {
            shape.swap(first, first + 1);
            axes.swap(first, first + 1);
        }
        self.take(shape)?.permute(axes)
    }
}

#[tile_kernel]
fn pick<T: Element>(samples: Out<f64, S![SAMPLES]>, result: &Tensor<T, 1>) {
    let steps = Tile::<usize, S![SAMPLES]>::iota() * 2_654_435_761 % result.len();
    samples.store(result.gather([result.len() - 1 - steps]).cast());
}

/// Makes the calls of one case.
struct Runner<'a> {
    device: &'a Device,
    /// `None` in a warm-up.
    bench: Option<&'a mut Bench>,
    /// For the tables of `rotary`, which are `f32` whatever the case's type.
    floats: &'a Pool<f32>,
}

impl Runner<'_> {
    /// The seconds of `call`, and then samples of what its first run leaves in `out`.
    fn measure<U: Element, const R: usize>(
        &mut self,
        mut out: Tensor<U, R>,
        mut call: impl FnMut(&mut Tensor<U, R>) -> Result<(), Error>,
    ) -> Outcome<Vec<f64>> {
        call(&mut out)?;
        let mut samples = self.device.zeros([SAMPLES])?;
        pick(&mut samples, &out.reshape([out.len()])?).launch(self.device)?;
        let Some(bench) = &mut self.bench else { return Ok(Vec::new()) };
        let samples = samples.to_vec()?;
        let mut times = bench.time(RUNS, &mut |_| call(&mut out))?;
        times.sort();
        Ok([vec![times[RUNS / 2].as_secs_f64()], samples].concat())
    }

    /// An output in which an element that is not written shows.
    fn output<T: Float, const R: usize>(&self, shape: [usize; R]) -> Result<Tensor<T, R>, Error> {
        self.device.full(shape, T::NAN)
    }

    /// `count` scattered numbers below `bound`.
    fn ids(&self, count: usize, bound: usize) -> Result<Tensor<i32, 1>, Error> {
        let mut ids = self.device.zeros([count])?;
        scatter_ids(&mut ids, bound).launch(self.device)?;
        Ok(ids)
    }

    fn run<T: Real + Mma>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        pool.used.set(0);
        self.floats.used.set(0);
        match case.function {
            "map" | "zip_map" | "add" => self.line(case, pool),
            "matmul" | "matmul_fused" | "batched_matmul" => self.product(case, pool),
            "attention" | "decode_attention" => self.attention(case, pool),
            "embedding" | "rotary" => self.lookup(case, pool),
            _ => self.rows(case, pool),
        }
    }

    fn line<T: Real>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        let device = self.device;
        let shape = case.extents::<1>()?;
        let a = pool.take(shape)?;
        let b = pool.take(shape)?;
        self.measure(self.output(shape)?, |y| match case.function {
            "map" => kernels::map(device, y, &a, square::<T>),
            "zip_map" => kernels::zip_map(device, y, &a, &b, times::<T>),
            _ => kernels::add(device, y, &a, &b),
        })
    }

    fn rows<T: Real>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        let device = self.device;
        let shape @ [rows, columns] = case.extents()?;
        let x = pool.take_swapped(shape, 0, case.is_transposed(0))?;
        let one_each = self.output([rows])?;
        let y = self.output(shape)?;
        match case.function {
            "sum" => self.measure(one_each, |y| kernels::sum(device, y, &x)),
            "min" => self.measure(one_each, |y| kernels::min(device, y, &x)),
            "max" => self.measure(one_each, |y| kernels::max(device, y, &x)),
            "argmax" => self.measure(device.full([rows], -1)?, |y| kernels::argmax(device, y, &x)),
            "cross_entropy" => {
                let targets = self.ids(rows, columns)?;
                self.measure(self.output([rows])?, |y| {
                    kernels::cross_entropy(device, y, &x, &targets)
                })
            }
            "transpose" => {
                self.measure(y.into_shape([columns, rows])?, |y| kernels::transpose(device, y, &x))
            }
            // The result lies as the operand does.
            "cumsum" | "softmax" => self.measure(y, |y| {
                let mut y = y.strided_mut(shape, x.strides())?;
                match case.function {
                    "cumsum" => kernels::cumsum(device, &mut y, &x),
                    _ => kernels::softmax(device, &mut y, &x),
                }
            }),
            "silu_mul" => {
                let up = pool.take(shape)?;
                self.measure(y, |y| kernels::silu_mul(device, y, &x, &up))
            }
            "rms_norm" => {
                let weight = pool.take([columns])?;
                self.measure(y, |y| kernels::rms_norm(device, y, &x, &weight, EPSILON))
            }
            "layer_norm" => {
                let weight = pool.take([columns])?;
                let bias = pool.take([columns])?;
                self.measure(y, |y| kernels::layer_norm(device, y, &x, &weight, &bias, EPSILON))
            }
            "add_rms_norm" => {
                let weight = pool.take([columns])?;
                let mut residual = pool.take(shape)?.contiguous()?;
                self.measure(y, |y| {
                    kernels::add_rms_norm(device, y, &mut residual, &x, &weight, EPSILON)
                })
            }
            other => Err(format!("there is no function `{other}`").into()),
        }
    }

    fn lookup<T: Real>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        let device = self.device;
        if case.function == "embedding" {
            let shape @ [rows, _] = case.extents()?;
            let table = pool.take(shape)?;
            let ids = self.ids(rows, rows)?;
            return self
                .measure(self.output(shape)?, |y| kernels::embedding(device, y, &table, &ids));
        }
        let [tokens, heads, half] = case.extents()?;
        let floats = self.floats;
        let cos = floats.take([POSITIONS, half])?;
        let sin = floats.take([POSITIONS, half])?;
        pool.used.set(floats.used.get());
        let x = pool.take([tokens, heads, 2 * half])?.contiguous()?;
        let positions = self.ids(tokens, POSITIONS)?;
        self.measure(x, |x| kernels::rotary(device, x, &cos, &sin, &positions))
    }

    fn product<T: Real + Mma>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        let device = self.device;
        if case.function == "batched_matmul" {
            let [batches, m, n, k] = case.extents()?;
            let a = pool.take_swapped([batches, m, k], 1, case.is_transposed(0))?;
            let b = pool.take_swapped([batches, k, n], 1, case.is_transposed(1))?;
            let c = self.output::<T, 3>([batches, m, n])?;
            return self.measure(c, |c| kernels::batched_matmul(device, c, &a, &b));
        }
        let [m, n, k] = case.extents()?;
        let a = pool.take_swapped([m, k], 0, case.is_transposed(0))?;
        let b = pool.take_swapped([k, n], 0, case.is_transposed(1))?;
        let bias = pool.take([n])?;
        let fusion = Fusion::new().bias(&bias).epilogue(Relu);
        self.measure(self.output::<T, 2>([m, n])?, |c| match case.function {
            "matmul" => kernels::matmul(device, c, &a, &b),
            _ => kernels::matmul_fused(device, c, &a, &b, fusion),
        })
    }

    fn attention<T: Real + Mma>(&mut self, case: &Case<'_>, pool: &Pool<T>) -> Outcome<Vec<f64>> {
        let device = self.device;
        let [sequences, key_heads, group, tokens, size] = case.extents()?;
        let by_token = case.is_transposed(0);
        let k = pool.take_swapped([sequences, key_heads, tokens, size], 1, by_token)?;
        let v = pool.take_swapped([sequences, key_heads, tokens, size], 1, by_token)?;
        let options = Attention::new().causal(case.flags.ends_with('c'));
        if case.function == "attention" {
            let q = pool.take_swapped([sequences, key_heads * group, tokens, size], 1, by_token)?;
            let out = self.output(q.shape())?;
            return self.measure(out, |out| kernels::attention(device, out, &q, &k, &v, options));
        }
        let q = pool.take([sequences, key_heads * group, size])?;
        let out = self.output(q.shape())?;
        self.measure(out, |out| kernels::decode_attention(device, out, &q, &k, &v, options))
    }
}

#[tile_kernel]
fn scatter_ids(ids: Out<i32, S![1024]>, bound: usize) {
    let places = Tile::<usize, S![1024]>::iota() + ids.index()[0] * 1024;
    ids.store((places * 7919 % bound).cast());
}

#[tile_fn]
fn square<T: Float>(x: Tile<T, kernels::Line>) -> Tile<T, kernels::Line> {
    x * x
}

#[tile_fn]
fn times<T: Float>(a: Tile<T, kernels::Line>, b: Tile<T, kernels::Line>) -> Tile<T, kernels::Line> {
    a * b
}

pub fn main(bench: &mut Bench, arguments: &[String]) -> Outcome {
    let [stage, folder] = arguments else {
        return Err("usage: benchmarks drawn prepare|time FOLDER".into());
    };
    let folder = Path::new(folder);
    let lines = fs::read_to_string(folder.join("cases"))?;
    let cases = lines.lines().map(Case::parse).collect::<Outcome<Vec<_>>>()?;
    let bytes = fs::read(folder.join("values"))?;
    let period = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes));

    let device = bench.device.clone();
    let floats = Pool::repeating(&device, &period)?;
    let halves = Pool::repeating(&device, &Vec::from_iter(period.into_iter().map(bf16::from_f32)))?;
    let run = |device: &Device, bench: Option<&mut Bench>, case: &Case<'_>| {
        let mut runner = Runner { device, bench, floats: &floats };
        if case.is_f32 { runner.run(case, &floats) } else { runner.run(case, &halves) }
    };

    // A case that fails here fails again when it is timed, and is reported then.
    let _ = device.warm_up(|device| {
        cases.iter().for_each(|case| drop(run(device, None, case)));
        Ok(())
    });
    if stage == "prepare" {
        return Ok(());
    }
    for case in &cases {
        match run(&device, Some(bench), case) {
            Ok(figures) => {
                println!("{}", Vec::from_iter(figures.iter().map(f64::to_string)).join(" "))
            }
            Err(error) => {
                println!("failed {}", error.to_string().replace('\n', " "));
                // If the context is lost, this ends the process, and `drawn.py` starts another.
                device.synchronize()?;
            }
        }
    }
    Ok(())
}
