//! A kernel to stop in, print from, and break on purpose.
//!
//! ```sh
//! debugging --print                                  # `dbg!` from inside the kernel
//! cargo cutile gdb --break debugging::normalize -- debugging
//! CUTILE_DEVICE=cpu debugging --out-of-bounds        # the CPU device names the line
//! compute-sanitizer debugging --out-of-bounds        # and so does NVIDIA's checker
//! cuda-gdb --args debugging --zeros                  # a failed check stops on its line
//! ```

use cutile_runtime::prelude::*;
use std::env;

#[tile_fn]
fn length(vector: Tile<f32, S![4]>) -> Tile<f32, S![1]> {
    let squares = vector * vector;
    squares.sum::<0>().sqrt()
}

/// Scales each four elements to length 1, and stores them `offset` elements further on.
///
/// # Safety
/// `y` has room for all of `x` from `offset` on.
#[tile_kernel]
pub(crate) unsafe fn normalize(
    y: &mut Tensor<f32, 1>,
    x: &Tensor<f32, 1>,
    offset: usize,
    print: bool,
) {
    let [block, _, _] = block_index();
    let vector = x.tiles::<S![4]>().load([block]);
    assert!(vector.abs().max::<0>() > 0.0, "a vector of zeros has no direction");
    let unit = vector / length(vector);
    if print {
        dbg!(unit);
    }
    let places = y.as_ptr().offsets(Tile::<usize, S![4]>::iota() + (4 * block + offset));
    // SAFETY: the caller's, and each block has its own four elements.
    unsafe { places.write(unit, true) };
}

fn main() -> Result<(), Error> {
    let flag = |name| env::args().any(|argument| argument == name);
    let device = Device::auto()?;
    let mut x = device.tensor([8], &[2.0, 2.0, 2.0, 2.0, 0.0, 3.0, 0.0, 4.0])?;
    if flag("--zeros") {
        x.fill(0.0)?;
    }
    let mut y = device.zeros([8])?;

    let offset = if flag("--out-of-bounds") { 1 << 34 } else { 0 };
    // SAFETY: `y` is as long as `x`. The flag breaks this promise, for a tool to find.
    unsafe { normalize(&mut y, &x, offset, flag("--print")) }.grid([2, 1, 1]).launch(&device)?;

    let expected = [0.5, 0.5, 0.5, 0.5, 0.0, 0.6, 0.0, 0.8];
    assert!(
        y.to_vec()?.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6)
    );
    println!("{y} on {device}: right");
    Ok(())
}
