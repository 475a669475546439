//! A parameter means what its type is, however the type is spelled.

use cutile_runtime::{Out as Output, Tensor as Array, prelude::*};
use tests::{checked_cpu, on_both_devices};

type Real = f32;
type Matrix = Tensor<f32, 2>;
type Vector<T> = Tensor<T, 1>;
type Input<'a> = &'a Tensor<f32, 1>;
type Shared<'a> = &'a mut Tensor<i32, 1>;
type Row<const B: usize> = Out<f32, S![1, B]>;
type Rows = Band<f32, S![1, 2], 0>;
type Turns<T> = Dealt<T, S![2]>;
type Counts = Atomic<u32, 1>;

#[tile_fn]
fn scaled_row<const B: usize>(y: &Row<B>, x: &Matrix, scale: Real) -> Tile<Real, S![1, B]> {
    x.load_like(y) * scale
}

#[tile_fn]
fn shift_and_store<const B: usize>(y: Row<B>, tile: Tile<f32, S![1, B]>, shifts: Input<'_>) {
    let [row, _] = y.index();
    y.store(if row < shifts.len() { tile + shifts.at([row]) } else { tile });
}

#[tile_kernel]
fn affine<const B: usize>(y: Row<B>, x: &Matrix, shifts: Input<'_>, scale: Real) {
    let same: &Matrix = x;
    shift_and_store(y, scaled_row(&y, same, scale), shifts);
}

#[tile_fn]
fn first<T: Number>(x: &Vector<T>) -> T {
    x.at([0])
}

#[tile_kernel]
fn sum_of_firsts<T: Number>(y: Turns<T>, a: &Vector<T>, b: &Array<T, 1>) {
    for out in y {
        out.store(Tile::splat(first(a) + first(b)));
    }
}

#[tile_kernel]
fn number_rows(y: Rows, visits: Counts) {
    for k in 0..y.count() {
        y.tile(k).store(Tile::splat(k as Real));
        visits.fetch_add([0], 1);
    }
}

/// # Safety
/// One block must run it.
#[tile_kernel]
unsafe fn set_both(whole: Shared<'_>, part: &mut Vector<i32>) {
    // SAFETY: there is no other block to race with.
    unsafe {
        whole.store_at([0], Tile::<i32, S![1]>::splat(1));
        part.store_at([1], Tile::<i32, S![1]>::splat(2));
    }
}

#[tile_kernel]
fn fill<const B: usize>(y: Output<u8, S![B]>, value: u8) {
    y.store(Tile::splat(value));
}

/// Our names, with other meanings.
mod namesakes {
    use cutile_runtime::{KernelArg, Number, S, Tile, tile_fn, tile_kernel};

    #[derive(Clone, Copy, Default, KernelArg)]
    pub struct Out<A, B> {
        pub scale: A,
        pub shift: B,
    }

    #[derive(Clone, Copy, KernelArg)]
    pub struct Tensor<T, const N: usize>(pub [T; N]);

    #[derive(Clone, Copy, KernelArg)]
    pub struct Band {
        pub width: i32,
    }

    /// Its elements are not of the type that it is given.
    type Dealt<T, D> = cutile_runtime::Out<<T as cutile_runtime::Integer>::Unsigned, D>;

    #[tile_fn]
    fn total<T: Number>(weights: &Tensor<T, 2>, by: Out<T, u8>) -> T {
        (weights.0[0] + weights.0[1]) * by.scale + by.shift as T
    }

    #[tile_kernel]
    pub fn combine<T: Number>(
        y: Dealt<i32, S![1]>,
        weights: Tensor<T, 2>,
        by: Out<T, u8>,
        band: Band,
    ) {
        y.store(Tile::splat(total(&weights, by) as u32 + band.width as u32));
    }
}

on_both_devices! {
    fn kernels_and_helpers_take_aliases(device) {
        let x = device.tensor([2, 2], &[1.0, 2.0, 3.0, 4.0])?;
        let mut y = device.zeros([2, 2])?;
        affine::<2>(&mut y, &x, &device.tensor([1], &[100.0])?, 10.0).launch(device)?;
        assert_eq!(y.to_vec()?, [110.0, 120.0, 30.0, 40.0]);
    }

    fn an_alias_takes_views_and_reborrows(device) {
        let x = device.tensor([2, 2], &[1.0, 2.0, 3.0, 4.0])?;
        let shifts = device.tensor([2], &[100.0, 200.0])?;
        let mut y = device.zeros([2, 2])?;
        let lent = &mut y;
        affine::<2>(lent, &x, &shifts, 1.0).launch(device)?;
        affine::<2>(&mut lent.narrow_mut(0, 1..)?, &x.narrow(0, ..1)?, &shifts.narrow(0, 1..)?, 3u8.into())
            .launch(device)?;
        assert_eq!(y.to_vec()?, [101.0, 102.0, 203.0, 206.0]);
    }

    fn an_element_type_is_inferred_through_an_alias(device) {
        let mut y = device.zeros([3])?;
        sum_of_firsts(&mut y, &device.full([1], 4i64)?, &device.full([1], 5)?).launch(device)?;
        assert_eq!(y.to_vec()?, [9; 3]);
    }

    fn every_kind_of_output_can_have_an_alias(device) {
        let mut y = device.zeros([3, 2])?;
        let mut visits = device.zeros([1])?;
        number_rows(&mut y, &mut visits).launch(device)?;
        assert_eq!(y.to_vec()?, [0.0, 0.0, 1.0, 1.0, 2.0, 2.0]);
        assert_eq!(visits.to_vec()?, [3]);

        let mut whole = device.zeros([2])?;
        let mut part = device.zeros([2])?;
        // SAFETY: the grid has one block.
        unsafe { set_both(&mut whole, &mut part) }.grid([1, 1, 1]).launch(device)?;
        assert_eq!(whole.to_vec()?, [1, 0]);
        assert_eq!(part.to_vec()?, [0, 2]);
    }

    fn an_output_can_be_imported_under_another_name(device) {
        let mut y = device.zeros([3])?;
        fill::<2>(&mut y, 7).launch(device)?;
        assert_eq!(y.to_vec()?, [7; 3]);
    }

    fn a_struct_may_have_the_name_of_a_tensor_or_output(device) {
        use namesakes::{Band, Out, Tensor, combine};
        let mut y = device.zeros::<u32, 1>([1])?;
        combine(&mut y, Tensor([1.5f32, 2.5]), Out { scale: 10.0, shift: 2 }, Band { width: 100 }).launch(device)?;
        assert_eq!(y.to_vec()?, [142]);
        combine(&mut y, Tensor([1, 2]), Default::default(), Band { width: 7 }).launch(device)?;
        assert_eq!(y.to_vec()?, [7]);
    }
}

/// Defines a kernel of one name and one body, whose parameters are spelled as given.
macro_rules! spelled {
    ($module:ident, $output:ty, $input:ty, $number:ty) => {
        mod $module {
            use super::*;

            #[tile_kernel]
            pub fn scale(y: $output, x: $input, a: $number) {
                y.store(x.load_like(&y) * a);
            }
        }
    };
}

/// What an alias must not change.
#[test]
fn an_alias_lowers_to_the_same_ir() -> Result<(), Error> {
    spelled!(plain, Out<f32, S![1, 4]>, &Tensor<f32, 2>, f32);
    spelled!(aliased, Row<4>, &Matrix, Real);
    let device = checked_cpu();
    let x = device.zeros([2, 6])?;
    let mut y = device.zeros([2, 6])?;
    let expected = plain::scale(&mut y, &x, 1.0).ir()?;
    let found = aliased::scale(&mut y, &x, 1.0).ir()?;
    // The first line has the symbol, and so the module's name.
    let body = |ir: &str| ir.lines().skip(1).map(str::to_owned).collect::<Vec<_>>();
    assert!(expected.contains("mulf"), "{expected}");
    assert_eq!(body(&found), body(&expected));
    Ok(())
}

#[tile_kernel]
fn count<const BY: u32>(total: Atomic<u32, 1>) {
    total.fetch_add([0], BY);
}

#[test]
fn a_kernel_is_a_function_value_for_any_borrow() -> Result<(), Error> {
    let device = checked_cpu();
    let mut total = device.zeros([1])?;
    let kernels: [fn(&mut Tensor<u32, 1>) -> Launch<'_>; 2] = [count::<1>, count::<10>];
    for kernel in kernels {
        kernel(&mut total).grid([1, 1, 1]).launch(&device)?;
    }
    assert_eq!(total.to_vec()?, [11]);
    Ok(())
}
