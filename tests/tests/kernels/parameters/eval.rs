//! Helpers that the host runs on their own.

use cutile_runtime::prelude::*;

#[tile_fn]
fn gcd(mut a: u32, mut b: u32) -> u32 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[tile_fn]
fn column_sums<T: Number>(t: Tile<T, S![2, 4]>) -> Tile<T, S![1, 4]> {
    t.sum::<0>()
}

#[tile_fn]
fn extremes([a, b]: [Tile<f32, S![2]>; 2]) -> ([Tile<f32, S![2]>; 2], Tile<bool, S![2]>, bool) {
    ([a.minimum(b), a.maximum(b)], a < b, (a < b).any::<0>().item())
}

#[tile_fn]
fn element(x: &Tensor<i32, 2>, index: [usize; 2]) -> i32 {
    x.at(index)
}

#[tile_fn]
fn insist(n: i32) {
    assert!(n > 0, "not positive");
}

#[tile_fn]
fn never() -> i32 {
    panic!("always")
}

fn plain(n: Scalar<i32>) -> Scalar<i32> {
    n
}

tests::on_both_devices! {
    fn numbers_tiles_and_tensors_go_in_and_come_out(device) {
        assert_eq!(device.eval(gcd, (84, 36))?, 12);
        assert_eq!(device.eval(gcd, (7, 0))?, 7);
        assert_eq!(device.eval(column_sums::<i16>, vec![1, 2, 3, 4, 10, 20, 30, 40])?, [11, 22, 33, 44]);
        assert_eq!(
            device.eval(extremes, [vec![1.0, 5.0], vec![2.0, -3.0]])?,
            ([vec![1.0, -3.0], vec![2.0, 5.0]], vec![true, false], true)
        );
        assert_eq!(device.eval(element, (device.tensor([2, 2], &[1, 2, 3, 4])?, [1, 0]))?, 3);
    }

    fn closures_of_one_signature_stay_apart(device) {
        assert_eq!(device.eval(tile_closure!(|n: u32| gcd(n, 10)), 25)?, 5);
        assert_eq!(device.eval(tile_closure!(|n: u32| gcd(n, 50)), 25)?, 25);
        assert_eq!(device.eval(tile_closure!(|| Tile::<i32, S![2]>::iota()), ())?, [0, 1]);
    }

    fn mistakes_are_errors(device) {
        device.eval(insist, 1)?;
        let failures = [
            (device.eval(insist, 0).unwrap_err(), "not positive"),
            (device.eval(never, ()).unwrap_err(), "always"),
            (device.eval(plain, 1).unwrap_err(), "plain` is host code"),
            (device.eval(column_sums::<i16>, vec![1]).unwrap_err(), "shape [2, 4] has 8 lanes"),
        ];
        for (error, expected) in failures {
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
