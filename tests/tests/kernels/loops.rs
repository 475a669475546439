//! Loops that `tileiras` pipelines, with fewer iterations than stages and bounds at their type's ends.

use cutile_runtime::prelude::*;
use tests::on_both_devices;

/// Adds up a tile of `x` for each step, and the counters beside them.
#[tile_kernel]
fn sum_tiles<T: Integer>(
    y: Out<f32, S![1024]>,
    counters: Out<T, S![1]>,
    x: &Tensor<f32, 1>,
    start: T,
    end: T,
) {
    let (mut sum, mut total) = (Tile::zeros(), T::ZERO);
    for k in start..end {
        sum += x.tiles::<S![1024]>().load([(k - start) as usize]);
        total += k;
    }
    y.store(sum);
    counters.store(Tile::splat(total));
}

/// The bounds come from memory, so that no launch can narrow them.
#[tile_kernel]
fn sum_products(y: Out<f32, S![64, 64]>, x: &Tensor<bf16, 2>, bounds: &Tensor<usize, 1>) {
    let (x, mut sum) = (x.tiles::<S![64, 64]>(), Tile::zeros());
    for k in bounds.at([0])..bounds.at([1]).min(x.count(0)) {
        sum = x.load([k, 0]).mma(x.load([0, 0]), sum);
    }
    y.store(sum);
}

macro_rules! check_type {
    ($device:ident, $($ty:ty),*) => {$(
        let x = $device.tensor([6 * 1024], &Vec::from_iter((0..6 * 1024).map(|i| (1 << (i / 1024)) as f32)))?;
        let (mut y, mut counters) = ($device.zeros([1024])?, $device.zeros([1])?);
        for base in [<$ty>::MIN, 0, <$ty>::MAX / 2 - 2, <$ty>::MAX - 5] {
            for [start, end] in [[0, 0], [0, 1], [0, 2], [0, 3], [0, 5], [4, 5], [5, 5], [1, 0], [5, 0]] {
                let (start, end) = (base + start, base + end);
                sum_tiles::<$ty>(&mut y, &mut counters, &x, start, end).launch($device)?;
                assert_eq!(y.to_vec()?, [((1 << (start..end).count()) - 1) as f32; 1024], "{start}..{end}");
                assert_eq!(counters.to_vec()?, [(start..end).fold(0, <$ty>::wrapping_add)], "{start}..{end}");
            }
        }
    )*};
}

on_both_devices! {
    fn short_loops_of_loads_run_as_in_rust(device) {
        check_type!(device, i32, u32, i64, usize);
    }

    fn short_loops_of_products_run_as_in_rust(device) {
        let (x, mut y) = (device.full([5 * 64, 64], bf16::ONE)?, device.zeros([64, 64])?);
        for bounds in [[0, 0], [0, 1], [0, 2], [0, 5], [4, 5], [3, 1], [usize::MAX, 5], [2, usize::MAX]] {
            sum_products(&mut y, &x, &device.tensor([2], &bounds)?).launch(device)?;
            assert_eq!(y.to_vec()?, [64.0 * (bounds[0]..bounds[1].min(5)).len() as f32; 64 * 64], "{bounds:?}");
        }
    }
}

#[test]
fn no_loop_reaches_the_compiler_with_unsigned_bounds() -> Result<(), Error> {
    let device = Device::cpu();
    let (mut y, x, bounds) =
        (device.zeros([64, 64])?, device.zeros([320, 64])?, device.zeros([2])?);
    let ir = tests::disassemble(&sum_products(&mut y, &x, &bounds).bytecode_for("sm_90")?);
    let loops: Vec<_> = ir.lines().filter(|line| line.contains("= for ")).collect();
    assert!(loops.len() == 1 && !loops[0].contains("unsigned"), "{ir}");
    Ok(())
}
