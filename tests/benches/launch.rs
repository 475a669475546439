//! The host's time for a warm launch, beside that of a bare `cuLaunchKernel` of the same cubin.
//!
//! `cargo bench -p tests --bench launch`. It needs a GPU, or the mock driver of the launch tests.

use cutile_runtime::{Compiled, cudarc::driver::result, prelude::*};
use std::{ffi::CString, time::Instant};

#[tile_kernel]
fn add<const B: usize>(z: Out<f32, S![B]>, x: &Tensor<f32, 1>, y: &Tensor<f32, 1>) {
    z.store(x.load_like(&z) + y.load_like(&z));
}

#[tile_kernel]
fn gemm(c: Out<f32, S![64, 64]>, a: &Tensor<bf16, 2>, b: &Tensor<bf16, 2>) {
    let (a, b) = (a.tiles::<S![64, 32]>(), b.tiles::<S![32, 64]>());
    let [i, j] = c.index();
    let mut sum = Tile::zeros();
    for k in 0..a.count(1) {
        sum = a.load([i, k]).mma(b.load([k, j]), sum);
    }
    c.store(sum);
}

/// Few enough that the driver's queue never fills.
const BATCH: usize = 200;

/// The words that a tensor is passed as.
fn words<T, const R: usize>(tensor: &Tensor<T, R>) -> Vec<u64> {
    let layout = tensor.shape().into_iter().chain(tensor.strides());
    [tensor.address()].into_iter().chain(layout.map(|word| word as u64)).collect()
}

/// Alternates batches of `ours` and of bare launches of one block, and prints their medians.
fn compare(
    name: &str,
    device: &Device,
    (compiled, words): &(Compiled, Vec<u64>),
    mut ours: impl FnMut(usize) -> Result<(), Error>,
) -> Result<(), Box<dyn std::error::Error>> {
    ours(0)?;
    // On a stream whose handle is given out, our launches would skip the work of overlapping.
    let bare_device = device.new_stream()?;
    let stream = bare_device.cuda_stream()?.cu_stream();
    // A kernel that is compiled for dependent launch takes a control word too.
    let mut pointers =
        Vec::from_iter(words.iter().chain([&0]).map(|word| (&raw const *word).cast_mut().cast()));
    // SAFETY: the cubin is whole, and the launch above made the context current.
    let function = unsafe {
        let module = result::module::load_data(compiled.cubin().as_ptr().cast())?;
        result::module::get_function(module, CString::new(compiled.symbol())?)?
    };
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..1000 {
        device.synchronize()?;
        bare_device.synchronize()?;
        let start = Instant::now();
        for launch in 0..BATCH {
            if round % 2 == 0 {
                ours(launch)?;
            } else {
                // SAFETY: these are the arguments that the cubin was compiled for.
                unsafe {
                    result::launch_kernel(function, (1, 1, 1), (1, 1, 1), 0, stream, &mut pointers)
                }?;
            }
        }
        times[round % 2].push(start.elapsed());
    }
    let [ours, bare] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_nanos() as f64 / BATCH as f64
    });
    let (more, ratio) = (ours - bare, ours / bare);
    println!("{name:<24} {ours:6.0} ns, bare {bare:6.0} ns: {more:+5.0} ns, {ratio:.3}×");
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::cuda(0)?;
    let arch = device.arch().expect("a GPU has one").to_string();
    println!("{device}");

    let (x, mut z) = (device.zeros([256])?, device.zeros([256])?);
    let arguments = [words(&z), words(&x), words(&x)].concat();
    let bare = (add::<256>(&mut z, &x, &x).compile_for(&arch)?, arguments);
    compare("add", &device, &bare, |_| add::<256>(&mut z, &x, &x).launch(&device))?;
    compare("add, autotuned", &device, &bare, |_| {
        autotune!(
            &device,
            for B in [4, 256] {
                add::<B>(&mut z, &x, &x)
            }
        )
        .map(drop)
    })?;

    let (a, mut c) = (device.zeros([64, 64])?, device.zeros([64, 64])?);
    let arguments = [words(&c), words(&a), words(&a)].concat();
    let bare = (gemm(&mut c, &a, &a).compile_for(&arch)?, arguments);
    compare("gemm", &device, &bare, |_| gemm(&mut c, &a, &a).launch(&device))?;
    // More layouts than a thread remembers plans for.
    let wide =
        (1..=BATCH).map(|n| device.zeros([64, 64 + 8 * n])).collect::<Result<Vec<_>, _>>()?;
    let views = wide.iter().map(|a| a.slice((.., ..64))).collect::<Result<Vec<_>, _>>()?;
    compare("gemm, a new layout each", &device, &bare, |n| {
        gemm(&mut c, &views[n], &a).launch(&device)
    })
}
