//! Compiles ahead of time, for a machine that has no `tileiras`.
//!
//! `bundle build FILE [ARCH...]` needs `tileiras` and no GPU. `bundle run FILE` is the reverse.

use cutile_runtime::{Bundle, prelude::*};
use std::{env, process::ExitCode};

#[tile_kernel]
pub(crate) fn saxpy(y: Out<f32, S![256]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

#[tile_kernel]
pub(crate) fn relu(y: Out<f32, S![1024]>) {
    y.store(y.load().maximum(0.0));
}

/// The program's work on the device.
fn forward(device: &Device, len: usize) -> Result<Tensor<f32, 1>, Error> {
    let x = device.tensor([len], &Vec::from_iter((0..len).map(|i| i as f32)))?;
    let mut y = device.full([len], -100.0)?;
    saxpy(&mut y, 2.0, &x).launch(device)?;
    relu(&mut y).launch(device)?;
    Ok(y)
}

fn build(path: &str, archs: &[&str]) -> Result<(), Error> {
    // Nothing runs here: the launches only show which kernels the program needs.
    let bundle = Bundle::compile(archs, |device| forward(device, 4096).map(drop))?;
    bundle.write(path)?;
    for (kernel, arch) in bundle.kernels() {
        println!("{kernel} for {arch}");
    }
    Ok(())
}

fn run(path: &str) -> Result<(), Error> {
    // To embed it: `Bundle::from_bytes(include_bytes!("kernels.bundle"))`.
    let bundle = Bundle::read(path)?;
    // SAFETY: whoever runs this program trusts the file as they trust the program.
    unsafe { bundle.install() };
    let device = Device::auto()?;
    // The last two are not the size that was bundled, so its more general variants serve them.
    for len in [4096, 1000, 777] {
        let expected = (0..len).map(|i| (2.0 * i as f32 - 100.0).max(0.0));
        assert!(forward(&device, len)?.to_vec()?.into_iter().eq(expected));
        println!("{len} elements on {device}: right");
    }
    Ok(())
}

fn main() -> Result<ExitCode, Error> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["build", path] => build(path, &["sm_80", "sm_90", "sm_100", "sm_120"])?,
        ["build", path, ref archs @ ..] => build(path, archs)?,
        ["run", path] => run(path)?,
        _ => {
            eprintln!("usage: bundle build FILE [ARCH...]\n       bundle run FILE");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}
