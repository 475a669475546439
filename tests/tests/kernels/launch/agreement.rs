//! The autotuner launches a candidate only where it agrees with the others.

use super::{increment, line_of, refused, rig};
use cutile_runtime::{Comparison, prelude::*};

/// Right only if a row fits one tile.
#[tile_kernel]
fn row_sum<const N: usize>(y: Out<f32, S![1, 1]>, x: &Tensor<f32, 2>, factor: f32) {
    y.store(x.tiles::<S![1, N]>().load(y.index()).sum::<1>() * factor);
}

/// Right only if `n <= N`.
#[tile_kernel]
fn count_to<const N: usize>(y: Out<i32, S![1]>, n: usize) {
    y.store((Tile::<usize, S![N]>::iota() < n).cast::<i32>().sum::<0>());
}

/// Counts the numbers from 10 up to `limit`, if there are at most `N`.
#[tile_kernel]
fn count_below<const N: usize>(y: Out<i32, S![1]>, limit: f32) {
    y.store((Tile::<i32, S![N]>::iota().cast::<f32>() + 10.0 < limit).cast::<i32>().sum::<0>());
}

#[tile_kernel]
fn copy<T: Element>(y: Out<T, S![64]>, x: &Tensor<T, 1>) {
    y.store(x.load_like(&y));
}

#[tile_kernel]
fn product<const K: usize>(c: Out<f32, S![32, 32]>, a: &Tensor<f32, 2>, b: &Tensor<f32, 2>) {
    let a = a.tiles::<S![32, K]>();
    let b = b.tiles::<S![K, 32]>();
    let mut sum = Tile::<f32, S![32, 32]>::zeros();
    for k in 0..a.count(1) {
        sum += a.load([0, k]).mma(b.load([k, 0]), Tile::<f32, S![32, 32]>::zeros());
    }
    c.store(sum);
}

#[tile_kernel]
fn increment_rows(rows: Out<i32, S![2, 2]>) {
    rows.store(rows.load() + 1);
}

#[tile_kernel]
fn increment_and_count<const B: usize>(x: Out<i32, S![B]>, blocks: Atomic<i32, 1>) {
    x.store(x.load() + 1);
    blocks.fetch_add([0], 1);
}

/// The sum of each row of `x`, times `factor`.
fn sums(device: &Device, x: &Tensor<f32, 2>, factor: f32) -> Result<Vec<f32>, Error> {
    let mut y = device.zeros([x.shape()[0], 1])?;
    autotune!(device, [row_sum::<64>(&mut y, x, factor), row_sum::<128>(&mut y, x, factor)])?;
    y.to_vec()
}

/// Whether a candidate that gives `a` agrees with one that gives `b`.
fn agree<T: Element>(device: &Device, a: &[T], b: &[T], how: Comparison) -> Result<bool, Error> {
    // Each call gets a length of its own, since the tuner does not look twice at one shape.
    static CALLS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let len = 8 + CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let tensor = |values: &[T]| {
        device.tensor([len], &Vec::from_iter(values.iter().copied().cycle().take(len)))
    };
    let a = tensor(a)?;
    let b = tensor(b)?;
    let mut y = device.zeros([len])?;
    match autotune!(device, [copy::<T>(&mut y, &a), copy::<T>(&mut y, &b)], how) {
        Err(Error::CandidatesDisagree { .. }) => Ok(false),
        other => other.map(|_| true),
    }
}

tests::on_both_devices! {
    fn a_tile_that_does_not_cover_the_row_is_an_error(device) {
        rig::in_a_child(false, |_| {
            let x = device.full([3, 1000], 1.0)?;
            let mut y = device.full([3, 1], -1.0)?;
            let tuned = autotune!(device, for N in [1024, 2048, 64] { row_sum::<N>(&mut y, &x, 1.0) });
            let line = line_of(include_str!("agreement.rs"), "[1024, 2048, 64]");
            let difference = "candidate 2 (`row_sum<64>`) gives 64.0 for `y[0, 0]`, against 1000.0 from candidate 0 (`row_sum<1024>`)";
            let error = refused(tuned, &[&format!("agreement.rs:{line}:"), difference, "`Comparison`"]);
            assert!(matches!(&error, Error::CandidatesDisagree { candidates, .. } if **candidates == [0, 2]));
            assert_eq!(y.to_vec()?, [-1.0; 3]);
            Ok(())
        });
    }

    fn a_winner_is_not_trusted_with_other_scalars(device) {
        rig::in_a_child(false, |_| {
            let count = |n: usize| {
                let mut y = device.zeros([1])?;
                autotune!(device, for N in [64, 1024] { count_to::<N>(&mut y, n) })?;
                y.to_vec()
            };
            assert_eq!((count(50)?, count(64)?), (vec![50], vec![64]));
            refused(count(65), &["gives 65 for `y[0]`, against 64"]);
            assert_eq!(count(50)?, [50]);

            // These limits have one exponent, and the smaller tile covers only the first.
            let mut y = device.zeros([1])?;
            let mut below = |limit: f32| autotune!(device, for N in [64, 1024] { count_below::<N>(&mut y, limit) });
            below(73.5)?;
            refused(below(74.5), &["gives 65 for `y[0]`, against 64"]);

            let x = device.full([2, 100], 1.0)?;
            assert_eq!(sums(device, &x, 0.0)?, [0.0; 2]);
            refused(sums(device, &x, 3.0), &["gives 300.0", "against 192.0"]);
            Ok(())
        });
    }

    fn a_winner_is_not_trusted_with_another_shape_of_its_bucket(device) {
        rig::in_a_child(false, |_| {
            let count = |len: usize| {
                let x = device.zeros([len])?;
                let mut y = device.zeros([1])?;
                autotune!(device, for N in [64, 128] { count_after::<N>(&mut y, &x) })?;
                y.to_vec()
            };
            assert_eq!(count(72)?, [56]);
            refused(count(88), &["gives 72 for `y[0]`, against 64"]);
            Ok(())
        });
    }

    fn inputs_of_zeros_hide_no_mistake(device) {
        rig::in_a_child(false, |_| {
            assert_eq!(sums(device, &device.zeros([2, 60])?, 1.0)?, [0.0; 2]);
            let x = device.zeros([2, 100])?;
            refused(sums(device, &x, 1.0), &["`row_sum<128>`", "made-up values"]);
            assert_eq!(x.to_vec()?, [0.0; 200]);
            Ok(())
        });
    }

    fn the_order_of_a_sum_is_no_disagreement(device) {
        rig::in_a_child(false, |_| {
            let a = device.tensor([32, 2048], &tests::random(32 * 2048, 1))?;
            let b = device.tensor([2048, 32], &tests::random(32 * 2048, 2))?;
            let mut c = device.zeros([32, 32])?;
            let mut tuned = |how| autotune!(device, for K in [8, 32] { product::<K>(&mut c, &a, &b) }, how);
            tuned(Comparison::new())?;
            refused(tuned(Comparison::new().relative(0.0)), &["`product<32>`"]);
            refused(tuned(Comparison::new().absolute(f64::NAN)), &["a tolerance must be finite"]);
            Ok(())
        });
    }

    fn the_tolerance_suits_the_type_and_can_be_set(device) {
        rig::in_a_child(false, |_| {
            let usual = Comparison::new();
            assert!(agree(device, &[1.0f32], &[1.00001], usual)?);
            assert!(!agree(device, &[1000.0f32], &[999.0], usual)?);
            assert!(agree(device, &[1000.0f32], &[999.0], usual.relative(1e-2))?);
            assert!(!agree(device, &[1.0f64], &[1.00001], usual)?);
            let [one, next, far] = [1.0, 1.008, 1.06].map(|value| [bf16::from_f32(value)]);
            assert!(agree(device, &one, &next, usual)? && !agree(device, &one, &far, usual)?);
            assert!(!agree(device, &[1 << 30], &[(1 << 30) + 1], usual.relative(0.5))?);
            assert!(agree(device, &[7], &[8], usual.absolute(1.0))?);

            // What is left where terms cancel is held to the size of its neighbours, but not to a mask's.
            assert!(agree(device, &[1.0f32, 1.0, 1e-7], &[1.0, 1.0, -1e-7], usual)?);
            assert!(!agree(device, &[1.0f32, 1.0, -1e30], &[1.0, 2.0, -1e30], usual)?);
            assert!(agree(device, &[f32::NAN, f32::INFINITY, 0.0], &[-f32::NAN, f32::INFINITY, -0.0], usual)?);
            assert!(!agree(device, &[1.0f32], &[f32::NAN], usual)?);
            assert!(!agree(device, &[f32::MAX], &[f32::INFINITY], usual)?);
            Ok(())
        });
    }

    fn outputs_are_matched_by_their_memory(device) {
        rig::in_a_child(false, |_| {
            let mut x = device.tensor([8], &[0, 1, 2, 3, 4, 5, 6, 7])?;
            let mut blocks = device.zeros([1])?;
            // Another view of it is the same output, and one that a single candidate has is its own.
            autotune!(device, [
                increment::<4>(&mut x),
                increment_rows(&mut x.reshape_mut([2, 4])?),
                increment_and_count::<4>(&mut x, &mut blocks),
            ])?;
            let tuned = autotune!(device, for END in [8, 4] { increment::<4>(&mut x.slice_mut(..END)?) });
            refused(tuned, &["writes other elements of `x` than candidate 0"]);

            let mut counted = |how| autotune!(device, for B in [4, 8] { increment_and_count::<B>(&mut x, &mut blocks) }, how);
            refused(counted(Comparison::new()), &["`blocks[0]`"]);
            counted(Comparison::new().ignore(&["blocks"]))?;
            assert_eq!(x.to_vec()?, [2, 3, 4, 5, 6, 7, 8, 9]);
            Ok(())
        });
    }
}

/// Counts the elements of `x` after its first 16, if there are at most `N`.
#[tile_kernel]
fn count_after<const N: usize>(y: Out<i32, S![1]>, x: &Tensor<i32, 1>) {
    y.store((Tile::<usize, S![N]>::iota() + 16 < x.shape()[0]).cast::<i32>().sum::<0>());
}

#[test]
fn a_stored_winner_is_compared_again_in_another_process() -> Result<(), Error> {
    let Some(stage) = rig::stage() else {
        let rig = rig::Rig::new(false);
        rig.run("50");
        rig.run("900");
        return Ok(());
    };
    let device = Device::cpu();
    let n = stage.parse().unwrap();
    let mut y = device.zeros([1])?;
    let tuned = autotune!(&device, [count_to::<64>(&mut y, n), count_to::<1024>(&mut y, n)]);
    match n {
        50 => assert_eq!((tuned?.is_from_cache(), y.to_vec()?), (false, vec![50])),
        _ => _ = refused(tuned, &["gives 900"]),
    }
    Ok(())
}

#[test]
fn only_new_arguments_cost_a_comparison() {
    rig::in_a_child(true, |rig| {
        let device = Device::cuda(0)?;
        let runs = |work: &mut dyn FnMut() -> Result<(), Error>| {
            let before = rig.launches().len();
            work().map(|()| rig.launches().len() - before)
        };
        let x = device.full([2, 60], 1.0)?;
        sums(&device, &x, 0.010)?;
        // A factor that is only computed with counts by its size.
        assert_eq!(runs(&mut || sums(&device, &x, 0.011).map(drop))?, 1);
        assert_eq!(runs(&mut || sums(&device, &x, 3.0).map(drop))?, 3);
        assert_eq!(runs(&mut || sums(&device, &x, 3.0).map(drop))?, 1);

        let mut y = device.zeros([1])?;
        let mut count = |n: usize, how: Comparison| {
            autotune!(&device, [count_to::<64>(&mut y, n), count_to::<128>(&mut y, n)], how)
                .map(drop)
        };
        let usual = Comparison::new();
        let once = Comparison::new().once_per_bucket();
        count(1, usual)?;
        assert_eq!(runs(&mut || count(2, usual))?, 3);
        count(3, once)?;
        assert_eq!(runs(&mut || count(4, once))?, 1);
        refused(device.capture(|_| count(5, usual)), &["autotuning for a new shape or scalar"]);
        Ok(())
    });
}
