//! What the host spends: on a warm launch, on lowering, and on the first launch of a process.

use crate::{Outcome, Workload, compute::HEADS, measure::Bench, plain, report, workload};
use cutile_runtime::{Settings, cudarc::driver::sys, prelude::*};
use std::{ffi::CString, process::Command, ptr, time::Instant};

/// The argument that makes this program time one first launch, and nothing else.
pub const FIRST_LAUNCH: &str = "--first-launch";

pub fn workloads() -> Vec<Workload> {
    vec![
        workload("lowering", lowering),
        workload("launch", warm_launch),
        workload("first launch", cold_and_warm),
    ]
}

#[tile_kernel]
fn add(out: Out<f32, S![128]>, x: &Tensor<f32, 1>, y: &Tensor<f32, 1>) {
    out.store(x.load_like(&out) + y.load_like(&out));
}

/// Too few launches to fill the driver's queue, which would time the GPU instead.
const BATCH: u32 = 200;

/// The wall time of one launch of a batch, in microseconds.
fn batch(device: &Device, mut launch: impl FnMut() -> Outcome) -> Outcome<f64> {
    device.synchronize()?;
    let start = Instant::now();
    (0..BATCH).try_for_each(|_| launch())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(BATCH))
}

/// Our launch against the driver's own call, for the same cubin and arguments.
fn warm_launch(bench: &mut Bench, name: &str) -> Outcome {
    let x = bench.random([1024])?;
    let y = bench.random([1024])?;
    let mut out = bench.random([1024])?;
    let device = &bench.device;
    let compiled =
        add(&mut out, &x, &y).compile_for(&device.arch().ok_or("no GPU")?.to_string())?;
    let symbol = CString::new(compiled.symbol())?;
    let image = compiled.cubin().to_vec();
    let mut words = [&out, &x, &y].map(|tensor| [tensor.address(), 1024, 1]);
    // A kernel that is compiled for dependent launch takes a control word too.
    let mut control = 0;
    let words = words.as_flattened_mut().iter_mut().chain([&mut control]);
    let mut arguments: Vec<*mut std::ffi::c_void> =
        words.map(|word| ptr::from_mut(word).cast()).collect();
    // On a stream whose handle is given out, our launches would skip the work of overlapping.
    let bare_device = device.new_stream()?;
    let stream = bare_device.cuda_stream()?.cu_stream();
    let mut module = ptr::null_mut();
    let mut function = ptr::null_mut();
    // SAFETY: the launches above made the context current, and the image is a whole cubin.
    unsafe {
        sys::cuModuleLoadData(&mut module, image.as_ptr().cast()).result()?;
        sys::cuModuleGetFunction(&mut function, module, symbol.as_ptr()).result()?;
    }
    let mut bare = || {
        // SAFETY: the arguments are those that the cubin was compiled for, and the tensors outlive the work.
        Ok(unsafe {
            sys::cuLaunchKernel(
                function,
                8,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        }
        .result()?)
    };

    let expected: Vec<f32> = x.to_vec()?.iter().zip(y.to_vec()?).map(|(x, y)| x + y).collect();
    bare()?;
    bare_device.synchronize()?;
    let from_bare = out.to_vec()?;
    out.fill(0.0)?;
    add(&mut out, &x, &y).launch(device)?;
    if from_bare != expected || out.to_vec()? != expected {
        return Err("the sum is wrong".into());
    }
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for _ in 0..501 {
        ours.push(batch(device, || Ok(add(&mut out, &x, &y).launch(device)?))?);
        device.synchronize()?;
        theirs.push(batch(&bare_device, &mut bare)?);
        bare_device.synchronize()?;
    }
    for (name, mut times) in [(name, ours), ("bare launch", theirs)] {
        times.sort_by(f64::total_cmp);
        report(name, times[times.len() / 2], "us");
    }
    Ok(device.synchronize()?)
}

/// An output and an input for the plain attention kernel.
fn attention_tensors(device: &Device) -> Outcome<[Tensor<bf16, 3>; 2]> {
    let shape = [2, HEADS[2], HEADS[3]];
    Ok([device.zeros(shape)?, device.zeros(shape)?])
}

/// Prints the milliseconds that this process's first launch of attention takes.
pub fn first_launch(bench: &mut Bench) -> Outcome {
    let [mut out, x] = attention_tensors(&bench.device)?;
    bench.device.synchronize()?;
    let start = Instant::now();
    plain::attention::<true>(&mut out, &x, &x, &x).launch(&bench.device)?;
    println!("{}", start.elapsed().as_secs_f64() * 1e3);
    Ok(bench.device.synchronize()?)
}

fn cold_and_warm(_: &mut Bench, name: &str) -> Outcome {
    let cache = tempfile::tempdir()?;
    for state in ["cold", "warm"] {
        let child = Command::new(std::env::current_exe()?)
            .arg(FIRST_LAUNCH)
            .env("CUTILE_CACHE_DIR", cache.path())
            .output()?;
        let milliseconds = String::from_utf8_lossy(&child.stdout)
            .trim()
            .parse()
            .map_err(|_| String::from_utf8_lossy(&child.stderr).into_owned())?;
        report(&format!("{name} {state}"), milliseconds, "ms");
    }
    Ok(())
}

/// From the Rust function to bytecode, and from there to a cubin. It must run before any other use of the kernel.
fn lowering(bench: &mut Bench, name: &str) -> Outcome {
    let [mut out, x] = attention_tensors(&bench.device)?;
    let arch = bench.device.arch().ok_or("no GPU")?.to_string();
    let settings = Settings::from_env()?;
    let mut uncached = settings.clone();
    uncached.cache_size = 0;
    uncached.make_current();
    cutile_runtime::Compiler::shared()?.version()?;

    let start = Instant::now();
    plain::attention::<true>(&mut out, &x, &x, &x).bytecode_for(&arch)?;
    report(name, start.elapsed().as_secs_f64() * 1e3, "ms");
    // The first lowering of a process also pays for paging in the compiler's code and heap.
    let start = Instant::now();
    plain::attention::<false>(&mut out, &x, &x, &x).bytecode_for(&arch)?;
    report("later lowering", start.elapsed().as_secs_f64() * 1e3, "ms");
    let start = Instant::now();
    plain::attention::<true>(&mut out, &x, &x, &x).compile_for(&arch)?;
    report("tileiras", start.elapsed().as_secs_f64() * 1e3, "ms");
    settings.make_current();
    Ok(())
}
