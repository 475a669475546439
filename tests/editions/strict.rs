//! Correct kernels in a strict crate, which is built in each edition and has renamed the runtime.
//! Neither rustc nor clippy may have anything to say of them.

#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, clippy::all)]
#![deny(unused_lifetimes, unused_qualifications, single_use_lifetimes, elided_lifetimes_in_paths)]

use gpu::prelude::*;

/// A shape by another name.
pub type Pair = S![2];

/// An argument.
#[derive(Clone, Copy, KernelArg)]
pub struct Affine<T> {
    /// The factor.
    pub scale: T,
    /// The addends.
    pub shifts: [T; 2],
}

/// A running maximum.
#[tile_struct]
#[derive(Clone, Copy)]
pub struct Peak<const N: usize> {
    /// The greatest so far.
    pub value: Tile<f32, S![N]>,
    /// How many tiles it has seen.
    pub seen: usize,
}

/// What takes in tiles.
#[tile_fn]
pub trait Accumulate<const N: usize> {
    /// Takes in one.
    fn push(&mut self, tile: Tile<f32, S![N]>);
}

#[tile_fn]
impl<const N: usize> Accumulate<N> for Peak<N> {
    fn push(&mut self, tile: Tile<f32, S![N]>) {
        self.value = self.value.maximum(tile);
        self.seen += 1;
    }
}

/// Every kind of control flow.
#[tile_fn]
pub fn wander(mut n: i32, limit: usize) -> i32 {
    let (mut total, table) = (0, [3, 1, 4]);
    'outer: for i in (0..limit).rev() {
        while n > 1 && total < 100 {
            n /= 2;
            match n % 4 {
                0 | 1 => continue,
                2 if i == 0 => break 'outer,
                _ => total += table[i % 3],
            }
        }
    }
    let sign;
    if total < 0 {
        return -1;
    } else if matches!(total, 0..=9) {
        n += 1;
        sign = 1;
    } else {
        sign = -1;
    }
    assert!(total >= 0, "the total is {total}");
    let twice = |x: i32| x * 2;
    loop {
        if n % 2 == 0 {
            break twice(sign * total) + n;
        }
        n += 1;
    }
}

/// A struct argument, and a generic element.
#[tile_kernel(occupancy = 2, sm_90(ctas = 2), fuse = false)]
pub fn affine<T: Float>(y: Out<T, Pair>, by: Affine<T>) {
    y.store(y.load() * by.scale + by.shifts[0] + by.shifts[1]);
}

/// A struct carried through a loop, and a function argument.
#[tile_kernel]
pub fn peak<const N: usize, F>(y: Out<f32, S![N]>, x: &Tensor<f32, 1>, finish: F)
where
    F: Fn(Tile<f32, S![N]>) -> Tile<f32, S![N]> + Copy,
{
    let (x, mut peak) = (x.tiles::<S![N]>(), Peak { value: Tile::zeros(), seen: 0 });
    for k in 0..x.count(0) {
        peak.push(x.load([k]));
    }
    debug_assert_eq!(peak.seen, x.count(0));
    y.store(finish(peak.value));
}

/// The other outputs, and parameters that are patterns or unused.
#[tile_kernel]
pub fn spread(y: Band<i32, S![2], 0>, calls: Atomic<u32, 1>, (n, limit): (i32, usize), _: bool) {
    for k in 0..y.count() {
        y.tile(k).store(Tile::splat(wander(n, limit)));
        calls.fetch_add([0], 1);
    }
}

/// A kernel with one tensor.
#[tile_kernel]
pub fn clear(y: Dealt<u8, S![4, 4]>) {
    for out in y {
        out.store(Tile::zeros());
    }
}

/// A kernel with none.
#[tile_kernel(debug)]
pub fn greet() {
    let [block, ..] = block_index();
    println!("block {block:>3}");
}

#[test]
fn the_kernels_run() -> Result<(), Error> {
    let device = Device::cpu();
    let (x, mut y) = (device.tensor([4], &[1.0, 5.0, 3.0, 2.0])?, device.zeros([2])?);
    let negate = tile_closure!(|t: Tile<f32, S![2]>| -t);
    peak::<2, _>(&mut y, &x, negate).launch(&device)?;
    affine::<f32>(&mut y, Affine { scale: 2.0, shifts: [0.5, 0.25] }).launch(&device)?;
    assert_eq!(y.to_vec()?, [-5.25, -9.25]);

    let (mut y, mut calls) = (device.zeros([3])?, device.zeros([1])?);
    spread(&mut y, &mut calls, (7, 2), true).launch(&device)?;
    assert_eq!((y.to_vec()?, calls.to_vec()?), (vec![4; 3], vec![2]));
    Ok(())
}
