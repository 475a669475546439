//! `Device::empty` skips its fill where it can, and never shows what the memory held.
//!
//! The mock driver's kernels do nothing. So there the stale bytes show that a launch had no fill before it.

use super::{
    driver::{capture_globally, mock_fail},
    increment, iota, refused, rig,
};
use cutile_runtime::{cudarc::driver::sys, prelude::*};

const STALE: i32 = 0x5555_5555;

#[tile_kernel]
fn copy(y: Out<i32, S![4]>, x: &Tensor<i32, 1>) {
    y.store(x.load_like(&y));
}

#[tile_kernel]
fn from_tile(y: Band<i32, S![4], 0>, first: usize) {
    for k in first..y.count() {
        y.tile(k).store(Tile::splat(1));
    }
}

#[tile_kernel]
fn dealt(y: Dealt<i32, S![4]>) {
    for out in y {
        out.store(Tile::splat(1));
    }
}

#[tile_kernel]
fn in_segments(y: Dealt<i32, S![4]>, offsets: &Tensor<i32, 1>) {
    for (_, _, out) in y.segments(offsets) {
        out.store(Tile::splat(1));
    }
}

#[tile_kernel]
fn if_positive(y: Out<i32, S![4]>, x: &Tensor<i32, 1>) {
    if x.at([0]) > 0 {
        y.store(Tile::splat(1));
    }
}

#[tile_kernel]
fn checked(y: Out<i32, S![4]>, x: &Tensor<i32, 1>) {
    assert!(x.at([0]) > 0);
    y.store(Tile::splat(1));
}

#[tile_kernel]
fn count(y: Atomic<i32, 1>) {
    y.fetch_add([0], 1);
}

type Use = fn(&Device, &mut Tensor<i32, 1>) -> Result<(), Error>;

/// First uses of eight elements that need them zeroed, each with what it leaves.
const NEEDING_ZEROS: &[(Use, [i32; 8])] = &[
    (|_, _| Ok(()), [0; 8]),
    (|_, y| y.slice_mut(6..)?.fill(1), [0, 0, 0, 0, 0, 0, 1, 1]),
    (|_, y| y.slice_mut(..2)?.copy_from_slice(&[1, 1]), [1, 1, 0, 0, 0, 0, 0, 0]),
    (|device, y| increment::<4>(y).launch(device), [1; 8]),
    (|device, y| from_tile(y, 1).launch(device), [0, 0, 0, 0, 1, 1, 1, 1]),
    (|device, y| dealt(&mut y.slice_mut(..4)?).launch(device), [1, 1, 1, 1, 0, 0, 0, 0]),
    (|device, y| in_segments(y, &iota(device, [3])?).launch(device), [1, 1, 0, 0, 0, 0, 0, 0]),
    (|device, y| count(y).grid([1, 1, 1]).launch(device), [1, 0, 0, 0, 0, 0, 0, 0]),
    (|device, y| if_positive(y, &iota(device, [1])?).launch(device), [0; 8]),
    (|device, y| copy(&mut device.empty([8])?, y).launch(device), [0; 8]),
    (|device, y| device.capture(|device| dealt(y).launch(device)).map(drop), [0; 8]),
    (|device, y| device.capture(|_| y.fill(1)).map(drop), [0; 8]),
    (|device, y| device.warm_up(|device| dealt(y).launch(device)), [0; 8]),
    (|device, y| device.warm_up(|_| y.fill(1)), [0; 8]),
    (|device, y| autotune!(device, [increment::<4>(y), increment::<8>(y)]).map(drop), [1; 8]),
    (
        |device, y| {
            let _fault =
                checked(y, &iota(device, [1])?).launch(device).and_then(|()| device.synchronize());
            Ok(())
        },
        [0; 8],
    ),
];

/// First uses that set all eight to 1.
const OVERWRITING: &[Use] = &[
    |device, y| copy(y, &device.full([8], 1)?).launch(device),
    |device, y| from_tile(y, 0).launch(device),
    |device, y| dealt(y).launch(device),
];

/// What eight new elements hold after `first_use`.
fn after(device: &Device, first_use: Use) -> Result<Vec<i32>, Error> {
    // A GPU's pool hands this memory out again.
    drop(device.full([8], STALE)?);
    let mut y = device.empty([8])?;
    first_use(device, &mut y)?;
    y.to_vec()
}

tests::on_both_devices! {
    fn it_means_what_zeros_does(device) {
        for (case, &(first_use, expected)) in NEEDING_ZEROS.iter().enumerate() {
            assert_eq!(after(device, first_use)?, expected, "case {case}");
        }
        for &first_use in OVERWRITING {
            assert_eq!(after(device, first_use)?, [1; 8]);
        }
    }
}

/// Runs `test` on the mock driver, all of whose allocations hold [`STALE`].
fn with_stale_memory(test: impl FnOnce(&Device) -> Result<(), Error>) {
    rig::in_a_child(true, |_| {
        let device = Device::cuda(0)?;
        // SAFETY: `driver.c` defines it with this type.
        unsafe { sys::culib().get::<extern "C" fn(i32)>(b"mockStale").unwrap()(STALE & 0xff) };
        test(&device)
    });
}

#[test]
fn only_a_launch_that_is_sure_to_overwrite_skips_the_fill() {
    with_stale_memory(|device| {
        // The second round finds what the first has left with the plans.
        for _ in 0..2 {
            for &first_use in OVERWRITING {
                assert_eq!(after(device, first_use)?, [STALE; 8]);
            }
            for (case, &(first_use, _)) in NEEDING_ZEROS.iter().enumerate() {
                assert!(!after(device, first_use)?.contains(&STALE), "case {case}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_copy_or_a_fill_of_all_of_it_skips_the_fill_and_is_kept() {
    with_stale_memory(|device| {
        let mut pinned = device.pinned(8)?;
        pinned.as_mut_slice()?.fill(7);
        let source = device.tensor([8], &[7; 8])?;
        let mut tensors = [(); 3].map(|()| device.empty([8]).unwrap());
        tensors[0].copy_from(&source)?;
        tensors[1].copy_from_slice(&[7; 8])?;
        device.upload(&mut tensors[2], &mut pinned)?;
        assert_eq!(mock_fills(), 0);
        for tensor in tensors {
            assert_eq!(tensor.to_vec()?, [7; 8]);
        }
        assert_eq!(after(device, |_, y| y.fill(7))?, [7; 8]);
        // One made the memory stale, and the other is the user's.
        assert_eq!(mock_fills(), 2);
        Ok(())
    });
}

/// How many fills the mock driver has made.
fn mock_fills() -> i32 {
    // SAFETY: `driver.c` defines it with this type.
    unsafe { sys::culib().get::<extern "C" fn() -> i32>(b"mockFills").unwrap()() }
}

#[test]
fn a_launch_that_the_driver_refuses_overwrites_nothing() {
    with_stale_memory(|device| {
        let mut y = device.empty([8])?;
        mock_fail(c"cuLaunchKernel", 1);
        refused(dealt(&mut y).launch(device), &["cuLaunchKernel"]);
        assert_eq!(y.to_vec()?, [0; 8]);
        Ok(())
    });
}

#[test]
fn another_library_gets_zeros() {
    with_stale_memory(|device| {
        let y = device.empty::<i32, 1>([8])?;
        y.as_cuda()?;
        // SAFETY: the mock driver's memory is the host's, and its fills run at once.
        assert_eq!(unsafe { *(y.address() as *const [i32; 8]) }, [0; 8]);
        Ok(())
    });
}

#[test]
fn what_another_library_only_records_overwrites_nothing() {
    with_stale_memory(|device| {
        let device = device.new_stream()?;
        let mut y = device.empty([8])?;
        capture_globally(&device, || {
            refused(dealt(&mut y).launch(&device), &["another library's stream capture"]);
            Ok(())
        })?;
        assert_eq!(y.to_vec()?, [0; 8]);
        Ok(())
    });
}
