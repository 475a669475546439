//! What a program can tell about a kernel that stopped.

use cutile_runtime::{CpuOptions, FaultKind, prelude::*};

/// Makes the mistake that `which` names, given `x` of three elements, the first of them 1.
#[tile_kernel]
fn mistaken(out: &mut Tensor<i32, 1>, x: &Tensor<i32, 1>, which: i32) {
    let one = x.at([0]);
    let tiles = x.tiles::<S![4]>();
    // SAFETY: none. The CPU device reports each of these.
    unsafe {
        let tile = match which {
            0 => tiles.load([one as usize]),
            1 => Tile::splat(x.as_ptr().offset(1000 * one as i64).read(true, 0).item()),
            2 => tiles.load_unchecked([one as usize]),
            3 => Tile::splat((one as usize).assume_multiple_of(2) as i32),
            4 => tiles.unpadded().load([0]),
            5 => Tile::splat(i32::MAX + one),
            6 => Tile::splat((-(one as f32)).sqrt() as i32),
            7 => Tile::splat(1 / (one - 1)),
            _ => Tile::splat(one),
        };
        out.store([0], tile);
    }
}

#[test]
fn each_mistake_has_its_kind() -> Result<(), Error> {
    use FaultKind::*;
    let device = Device::cpu_with(CpuOptions::new().check_overflow(true).check_nan(true));
    let mut out = device.zeros([4])?;
    let x = device.full([3], 1)?;
    let kinds = Vec::from_iter((0..9).map(|which| {
        let error = mistaken(&mut out, &x, which).grid([2, 1, 1]).launch(&device).unwrap_err();
        error.fault().unwrap_or_else(|| panic!("{error}")).kind()
    }));
    let expected = [
        FailedCheck,
        BadAddress,
        BadIndex,
        BrokenPromise,
        UndefinedValue,
        Overflow,
        Nan,
        FailedCheck,
        Race,
    ];
    assert_eq!(kinds, expected);
    Ok(())
}
