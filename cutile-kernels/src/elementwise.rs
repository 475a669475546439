//! Kernels that move each element once.

use crate::{
    Epilogue, Real, Silu,
    arguments::require,
    gpu::{Gpu, launch_ranges},
    ragged::{Ragged, load_tile},
    rows::{light_hints, looping_width, row_ranges, with_small_row_tile},
};
use cutile_runtime::{AsTensor, AsTensorMut, TensorMut, prelude::*};
use std::ops::Range;

/// The shape of the tiles that [`map`] and [`zip_map`] give to their functions.
pub type Line = S![1024];
const LINE: usize = 1024;

const FOUR_LINES: usize = 4 * LINE;
/// From this length on, a launch lasts long enough that its rate matters more than its start.
const LONG: usize = 1 << 22;

/// The range of each launch. `tileiras` loads whole vectors only if they divide the length, so the odd end of a
/// long tensor gets a launch of its own.
fn parts(len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = if len >= LONG && !len.is_multiple_of(8) { len - len % FOUR_LINES } else { len };
    (end < len).then_some(end..len).into_iter().chain(launch_ranges(end, LINE, 1))
}

/// Whether each block should take four lines. With one, of so few `bytes` for each element, the blocks ask for
/// too little at a time to keep the fastest memory busy. A short tensor gains more from having many blocks.
fn takes_four_lines(len: usize, bytes: usize) -> bool {
    bytes <= 4 && len >= LONG
}

/// One line or four, end to end.
#[tile_fn]
fn lines<U: Element, const N: usize>(line: impl Fn(usize) -> Tile<U, Line>) -> Tile<U, S![N]> {
    let pair = |first: usize| line(first).concat::<0, S![2 * LINE]>(line(first + 1));
    if const { N == LINE } { line(0).reshape() } else { pair(0).concat::<0, S![N]>(pair(2)) }
}

#[tile_kernel]
fn map_kernel<
    T: Element,
    U: Element,
    F: Fn(Tile<T, Line>) -> Tile<U, Line> + Copy,
    const N: usize,
>(
    y: Out<U, S![N]>,
    x: &Tensor<T, 1>,
    f: F,
) {
    let x = x.load_like(&y);
    y.store(lines::<U, N>(|line| f(x.extract([line]))));
}

/// `y = f(x)`, where `f` is a `#[tile_fn]` or a `tile_closure!` that works lane by lane.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// # let device = Device::auto()?;
/// let x = device.tensor([3], &[-1.0f32, 0.5, 2.0])?;
/// let mut y = device.zeros([3])?;
/// cutile_kernels::map(&device, &mut y, &x, tile_closure!(|x| x.maximum(0.0) * 2.0))?;
/// assert_eq!(y.to_vec()?, [0.0, 1.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn map<T: Element, U: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<U, 1>,
    x: &impl AsTensor<T, 1>,
    f: impl Fn(Tile<T, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "map",
        [y, x],
        x.shape() == y.shape() => "`x` and `y` must have the same shape",
    );
    parts(y.len()).try_for_each(|part| {
        let mut y = y.slice_mut(part.clone())?;
        let x = x.slice(part)?;
        if takes_four_lines(x.len(), size_of::<T>()) {
            map_kernel::<T, U, _, FOUR_LINES>(&mut y, &x, f)
                .hints(light_hints(FOUR_LINES))
                .launch(device)
        } else {
            map_kernel::<T, U, _, LINE>(&mut y, &x, f).launch(device)
        }
    })
}

#[tile_kernel]
fn zip_kernel<
    A: Element,
    B: Element,
    U: Element,
    F: Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy,
    const N: usize,
>(
    y: Out<U, S![N]>,
    a: &Tensor<A, 1>,
    b: &Tensor<B, 1>,
    f: F,
) {
    let a = a.load_like(&y);
    let b = b.load_like(&y);
    y.store(lines::<U, N>(|line| f(a.extract([line]), b.extract([line]))));
}

/// `y = f(a, b)`, as [`map`] with two inputs.
pub fn zip_map<A: Element, B: Element, U: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<U, 1>,
    a: &impl AsTensor<A, 1>,
    b: &impl AsTensor<B, 1>,
    f: impl Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    zip("zip_map", device, y.as_tensor_mut(), a.as_tensor(), b.as_tensor(), f)
}

fn zip<A: Element, B: Element, U: Element>(
    function: &'static str,
    device: &Device,
    y: &mut TensorMut<U, 1>,
    a: &Tensor<A, 1>,
    b: &Tensor<B, 1>,
    f: impl Fn(Tile<A, Line>, Tile<B, Line>) -> Tile<U, Line> + Copy + 'static,
) -> Result<(), Error> {
    require!(
        function,
        [y, a, b],
        [a.shape(), b.shape()] == [y.shape(); 2] => "`a`, `b` and `y` must have the same shape",
    );
    parts(y.len()).try_for_each(|part| {
        let mut y = y.slice_mut(part.clone())?;
        let a = a.slice(part.clone())?;
        let b = b.slice(part)?;
        if takes_four_lines(a.len(), size_of::<A>() + size_of::<B>()) {
            zip_kernel::<A, B, U, _, FOUR_LINES>(&mut y, &a, &b, f)
                .hints(light_hints(FOUR_LINES))
                .launch(device)
        } else {
            zip_kernel::<A, B, U, _, LINE>(&mut y, &a, &b, f).launch(device)
        }
    })
}

/// A closure in [`add`] would have a type, and so a kernel, for each kind of view that it is given.
#[tile_fn]
fn plus<T: Number>(a: Tile<T, Line>, b: Tile<T, Line>) -> Tile<T, Line> {
    a + b
}

/// `y = a + b`
pub fn add<T: Number>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 1>,
    a: &impl AsTensor<T, 1>,
    b: &impl AsTensor<T, 1>,
) -> Result<(), Error> {
    zip("add", device, y.as_tensor_mut(), a.as_tensor(), b.as_tensor(), plus::<T>)
}

#[tile_kernel]
fn silu_mul_kernel<T: Float, const R: usize, const N: usize>(
    y: Out<T, S![R, N]>,
    gate: &Tensor<T, 2>,
    up: &Tensor<T, 2>,
    ragged: Option<Ragged>,
) {
    let gate = Silu::apply(load_tile::<T, R, N>(gate, y.index(), ragged).cast());
    let up = load_tile::<T, R, N>(up, y.index(), ragged).cast::<f32>();
    y.store((gate * up).cast());
}

/// `y = silu(gate) * up`, the gate of a Llama feed-forward layer. The two may be halves of one tensor.
pub fn silu_mul<T: Real>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    gate: &impl AsTensor<T, 2>,
    up: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let gate = gate.as_tensor();
    let up = up.as_tensor();
    require!(
        "silu_mul",
        [y, gate, up],
        [gate.shape(), up.shape()] == [y.shape(); 2] => "`gate`, `up` and `y` must have the same shape",
    );
    // With no gaps between them, the rows can be cut anew, into ones that fill the tiles and are aligned.
    let is_dense = y.is_contiguous() && gate.is_contiguous() && up.is_contiguous();
    let row_length = y.shape()[1];
    let is_recut = is_dense && !row_length.is_multiple_of(LINE);
    let shape = if is_recut { [1, y.len()] } else { y.shape() };
    let mut y = y.reshape_mut(shape)?;
    let gate = gate.reshape(shape)?;
    let up = up.reshape(shape)?;
    // With two inputs, half the lanes keep as many bytes in flight.
    let width = if is_recut { LINE } else { looping_width(shape, gate.strides()).min(LINE) };
    for rows in row_ranges(shape) {
        for columns in launch_ranges(shape[1], width, 1) {
            let part = [rows.clone(), columns];
            let mut y = y.view_mut().slice_mut(part.clone())?;
            let gate = gate.slice(part.clone())?;
            let up = up.slice(part)?;
            let launch = with_small_row_tile!(width, |R, N| {
                let ragged = Ragged::of(row_length, [R.div_ceil(2), N]);
                silu_mul_kernel::<T, { R.div_ceil(2) }, N>(&mut y, &gate, &up, ragged)
                    .hints(light_hints(N))
            });
            launch.launch(device)?;
        }
    }
    Ok(())
}

#[tile_kernel]
fn transpose_kernel<T: Element, const M: usize, const N: usize>(
    y: Out<T, S![M, N]>,
    x: &Tensor<T, 2>,
    ragged: Option<Ragged>,
) {
    let [i, j] = y.index();
    y.store(load_tile::<T, N, M>(x, [j, i], ragged).transpose());
}

/// `y = xᵀ`
pub fn transpose<T: Element>(
    device: &Device,
    y: &mut impl AsTensorMut<T, 2>,
    x: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    let x = x.as_tensor();
    require!(
        "transpose",
        [y, x],
        y.shape() == [x.shape()[1], x.shape()[0]] => "`y` must have the shape of `x`, reversed",
    );
    let [rows, columns] = y.shape();
    // The greatest tiles pay only where whole vectors fill them, and there are several for each multiprocessor.
    let is_great = size_of::<T>() <= 2
        && rows.is_multiple_of(128)
        && columns.is_multiple_of(128)
        && y.len() / (128 * 128) >= 4 * Gpu::of(device).multiprocessors;
    // The launches for tiles of `$m` by `$n` of `y`.
    macro_rules! tiled {
        ($m:literal, $n:literal) => {
            launch_ranges(rows, $m, columns.div_ceil($n)).try_for_each(|rows| {
                let mut y = y.narrow_mut(0, rows.clone())?;
                let ragged = (!is_great).then_some(Ragged {});
                transpose_kernel::<T, $m, $n>(&mut y, &x.narrow(1, rows)?, ragged).launch(device)
            })
        };
    }
    match [rows, columns] {
        [1, _] | [_, 1] => device.copy(y, &x.transpose()),
        [..=4, _] => tiled!(4, 512),
        [_, ..=4] => tiled!(512, 4),
        [..=16, _] => tiled!(16, 128),
        [_, ..=16] => tiled!(128, 16),
        _ if is_great => tiled!(128, 128),
        _ => tiled!(64, 64),
    }
}
