//! Every atomic operation, ordering and scope.

use super::{
    harness::Report,
    reference::{make_all, values, whole_numbers},
};
use cutile_runtime::{AtomicBits, AtomicNumber, AtomicWord, Ordering, Scope, prelude::*};

/// Lane 0 and the lanes past 6 name no element of a row of 6.
#[tile_fn]
fn row(number: i32) -> [Tile<i32, S![1, 8]>; 2] {
    [Tile::splat(number), Tile::iota() - 1]
}

#[tile_kernel]
fn bit_updates<T: AtomicBits>(old: Band<T, S![1, 8], 0>, cells: Atomic<T, 2>, x: &Tensor<T, 2>) {
    let x = x.tiles::<S![1, 8]>().load([0, 0]);
    let cells = cells.masked(true);
    // SAFETY: there is one block.
    let (block, system) = unsafe { (cells.scope(Scope::Block), cells.scope(Scope::System)) };
    old.tile(0).store(cells.fetch_add(row(0), x));
    old.tile(1).store(cells.ordering(Ordering::Acquire).fetch_min(row(1), x));
    old.tile(2).store(cells.ordering(Ordering::Release).fetch_max(row(2), x));
    old.tile(3).store(cells.ordering(Ordering::AcqRel).fetch_and(row(3), x));
    old.tile(4).store(block.fetch_or(row(4), x));
    old.tile(5).store(system.ordering(Ordering::AcqRel).fetch_xor(row(5), x));
}

#[tile_kernel]
fn exchanges<T: AtomicWord>(old: Band<T, S![1, 8], 0>, cells: Atomic<T, 2>, x: &Tensor<T, 2>) {
    let x = x.tiles::<S![1, 8]>().load([0, 0]);
    let cells = cells.masked(true);
    // SAFETY: no scope is that of a block.
    let ordered = unsafe { cells.scope(Scope::System) }.ordering(Ordering::AcqRel);
    old.tile(0).store(cells.swap(row(0), x));
    old.tile(1).store(ordered.compare_and_swap(row(1), 3 as T, x));
    old.tile(2).store(cells.load(row(2)));
    cells.store(row(2), x);
    old.tile(3).store(ordered.load(row(3)));
    ordered.store(row(3), 7 as T);
}

type Kernel<T> =
    for<'a> fn(&'a mut Tensor<T, 2>, &'a mut Tensor<T, 2>, &'a Tensor<T, 2>) -> Launch<'a>;

fn updates<T: Element>(
    device: &Device,
    kernel: Kernel<T>,
    rows: &[fn(T, T) -> T],
) -> Result<(), Error> {
    let mut before = whole_numbers(rows.len() * 6, -9..9, 1);
    before[7..9].fill(3.0);
    let (before, xs) =
        (make_all::<T>(&before), make_all::<T>(&[5.0, -6.0, 1.0, -2.0, 8.0, 0.0, -9.0, 4.0]));
    let (mut old, mut cells) =
        (device.full([rows.len(), 8], xs[0])?, device.tensor([rows.len(), 6], &before)?);
    let x = device.tensor([1, 8], &xs)?;
    run!(device, kernel(&mut old, &mut cells, &x));
    let after: Vec<T> =
        (0..before.len()).map(|at| rows[at / 6](before[at], xs[at % 6 + 1])).collect();
    let seen: Vec<T> =
        before.chunks(6).flat_map(|row| [&[T::default()], row, &[T::default()]].concat()).collect();
    let mut report = Report::default();
    report.same(&format!("the cells of {}", T::NAME), &cells.to_vec()?, &after);
    report.same(&format!("the old values of {}", T::NAME), &old.to_vec()?, &seen);
    Ok(())
}

macro_rules! bits {
    ($device:ident, $($ty:ty)*) => {$(
        updates::<$ty>($device, |old, cells, x| bit_updates::<$ty>(old, cells, x), &[<$ty>::wrapping_add, Ord::min, Ord::max, |a, b| a & b, |a, b| a | b, |a, b| a ^ b])?;
    )*};
}

macro_rules! words {
    ($device:ident, $($ty:ty)*) => {$(
        updates::<$ty>($device, |old, cells, x| exchanges::<$ty>(old, cells, x), &[|_, x| x, |old, x| if old == 3 as $ty { x } else { old }, |_, x| x, |_, _| 7 as $ty])?;
    )*};
}

/// Lanes and blocks all meet in a few elements.
#[tile_kernel]
fn contended<T: AtomicNumber>(bins: Atomic<T, 1>, tiles: Atomic<T, 2>) {
    bins.fetch_add([Tile::<u32, S![16]>::iota() % 3], 1 as T);
    tiles.add_tile([0, block_index()[0] % 2], Tile::<T, S![2, 4]>::iota());
}

fn sums<T: AtomicNumber>(device: &Device) -> Result<(), Error> {
    let (mut bins, mut tiles) = (device.zeros::<T, 1>([3])?, device.zeros([2, 7])?);
    run!(device, contended::<T>(&mut bins, &mut tiles).grid([20, 1, 1]));
    assert_eq!(values(&bins), [120.0, 100.0, 100.0], "{}", T::NAME);
    let expected = (0..14).map(|at| f64::from(at / 7 * 4 + at % 7 % 4) * 10.0);
    assert_eq!(values(&tiles), expected.collect::<Vec<_>>(), "{}", T::NAME);
    Ok(())
}

/// The last block to finish adds up what all have stored.
#[tile_kernel]
fn last_one_sums(parts: &mut Tensor<i32, 2>, finished: Atomic<u32, 1>) {
    let ([block, _, _], [blocks, _, _]) = (block_index(), grid_shape());
    // SAFETY: each block writes its own row, and the counter orders that before the last one reads.
    unsafe {
        parts.store([block, 0], Tile::<i32, S![1, 128]>::iota() * block as i32);
        if finished.ordering(Ordering::AcqRel).fetch_add([0], 1) as usize == blocks - 1 {
            parts.store([blocks, 0], parts.tiles::<S![32, 128]>().load([0, 0]).sum::<0>());
        }
    }
}

checks! {
    fn bit_operations(device) { bits!(device, i32 u32 i64 u64); }
    fn swaps_loads_and_stores(device) { words!(device, u32 i64 f32 f64); }

    fn contended_sums(device) {
        for check in [sums::<i32>, sums::<u64>, sums::<f16>, sums::<bf16>, sums::<f32>, sums::<f64>] {
            check(device)?;
        }
    }

    fn a_release_publishes_plain_stores(device) {
        let (mut parts, mut finished) = (device.zeros([33, 128])?, device.zeros([1])?);
        run!(device, last_one_sums(&mut parts, &mut finished).grid([32, 1, 1]));
        assert_eq!(parts.to_vec()?[32 * 128..], (0..128).map(|lane| lane * 496).collect::<Vec<_>>());
    }
}
