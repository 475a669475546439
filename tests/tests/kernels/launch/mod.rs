//! From a launcher's call to work on a device: arguments, caches, cost, warm-up, tuning and bundles.

mod agreement;
mod arguments;
mod bundles;
mod caches;
mod chains;
mod deadlock;
mod debugger;
mod dependent;
mod driver;
mod element_types;
mod empty;
mod fallback;
mod faults;
mod interop;
mod lent;
mod load;
mod pool;
mod process;
mod recovery;
pub mod rig;
mod soundness;
mod spills;
mod tuning;
mod unwritten;
mod varying;
mod warm_up;

use cutile_runtime::prelude::*;

#[tile_kernel]
fn increment<const B: usize>(x: Out<i32, S![B]>) {
    x.store(x.load() + 1);
}

#[tile_kernel]
fn add(z: Out<i32, S![4, 8]>, x: &Tensor<i32, 2>, y: &Tensor<i32, 2>) {
    z.store(x.load_like(&z) + y.load_like(&z));
}

#[tile_kernel]
fn pick(out: Out<i32, S![4]>, x: &Tensor<i32, 1>, tile: usize) {
    out.store(x.tiles::<S![4]>().load([tile]));
}

/// A tensor that holds each element's row-major position.
fn iota<const R: usize>(device: &Device, shape: [usize; R]) -> Result<Tensor<i32, R>, Error> {
    device.tensor(shape, &Vec::from_iter(0..shape.iter().product::<usize>() as i32))
}

/// Asserts that `result` is an error whose message has all of `parts`.
#[track_caller]
fn refused<T>(result: Result<T, Error>, parts: &[&str]) -> Error {
    let error = result.err().expect("it should have been refused");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
    error
}

/// The number of the first line of `source` that has `text`.
fn line_of(source: &str, text: &str) -> u32 {
    source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1
}
