//! A const generic may have the name of a type.

use cutile_runtime::prelude::*;

#[allow(dead_code)]
struct R;

#[derive(KernelArg)]
struct Weights<const R: usize> {
    each: [i32; R],
}

#[tile_struct]
struct Row<const R: usize> {
    lanes: Tile<i32, S![R]>,
}

#[tile_kernel]
fn ramp<const R: usize>(y: Out<i32, S![R]>, weights: [i32; R], _unused: [&Tensor<i32, 1>; R]) {
    y.store(Tile::<i32, S![R]>::iota() * weights[R - 1]);
}

#[tile_kernel]
fn ramp_of_a_struct(y: Out<i32, S![2]>, weights: Weights<2>) {
    y.store(row_of_two(weights).lanes);
}

#[tile_fn]
fn row_of_two(weights: Weights<2>) -> Row<2> {
    Row { lanes: Tile::iota() * weights.each[1] }
}

tests::on_both_devices! {
    fn a_const_generic_is_not_taken_for_a_type(device) {
        let mut y = device.zeros([2])?;
        let x = device.zeros([1])?;
        ramp(&mut y, [3, 5], [&x; 2]).launch(device)?;
        assert_eq!(y.to_vec()?, [0, 5]);
        ramp_of_a_struct(&mut y, Weights { each: [3, 7] }).launch(device)?;
        assert_eq!(y.to_vec()?, [0, 7]);
    }
}
