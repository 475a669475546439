//! Mistakes that show when a kernel is lowered, and what a target lacks. Each names its line.

use super::source::line_of;
use cutile_ir::{Version, bytecode, check_support};
use cutile_runtime::{Scope, prelude::*};

fn line(marker: &str) -> u32 {
    line_of(include_str!("errors.rs"), marker)
}

/// Makes mistake number `CASE`, which the comment on its line quotes the message of.
#[tile_kernel]
fn mistaken<const CASE: usize>(sums: Atomic<f32, 2>, x: &Tensor<f32, 2>, n: usize) {
    mistakes::<6>(CASE, sums, x, n);
}

#[rustfmt::skip]
#[tile_fn]
fn mistakes<const ODD: usize>(case: usize, sums: Atomic<f32, 2>, x: &Tensor<f32, 2>, n: usize) {
    let tiles = x.tiles::<S![4, 8]>();
    let tile = tiles.load([0, 0]);
    let (wide, small) = (tile as f64, tile as f8e4m3);
    // SAFETY: nothing is launched.
    let system = unsafe { sums.scope(Scope::System) };
    match case {
        0 => _ = Tile::<f32, S![ODD]>::iota(),                                               // power of two
        1 => _ = tile.reshape::<S![64]>(),                                // cannot reshape
        2 => _ = tile.permute::<S![4, 8]>([1, 0]),                        // cannot permute
        3 => _ = tile.permute::<S![8, 4]>([1, 1]),                        // each axis once
        4 => _ = tile.concat::<0, S![4, 16]>(tile),                       // cannot concatenate
        5 => _ = tile.extract::<S![8, 8]>([0, 0]),                        // cannot cut
        6 => _ = tile.insert([0, 0], Tile::<f32, S![4]>::zeros()),        // same rank
        7 => _ = tile.pack::<S![64]>(),                                   // cannot pack
        8 => _ = (tile > 0.0).pack::<S![4]>(),                            // packing `bool`s
        9 => _ = tile.bitcast::<u16>(),                                   // width of a bitcast
        10 => _ = wide.add_with(wide, Mode::FLUSH),                       // only for f32
        11 => _ = tile.mul_with(tile, Mode::APPROX),                      // cannot round
        12 => _ = tile.cast_with::<f16>(Mode::UP),                        // `positive_inf`
        13 => _ = tile.cast_with::<f16>(Mode::FLUSH),                     // direction of rounding
        14 => _ = tile.sqrt_with(Mode::PROPAGATE_NAN),                    // propagate_nan
        15 => _ = tile.reduce::<0>(n as f32, |a, b| a + b),               // the identity
        16 => _ = tile.scan::<0>(0.0, |a, b| a + b * x.at([0, 0])),       // in the closure
        17 => _ = tiles.step_by([n, 1]),                                  // known at compile time
        18 => _ = tiles.step_by([0, 1]),                                  // a step is 0
        19 => _ = tiles.latency(11),                                      // the latency is 11
        20 => _ = tiles.count(2),                                         // the axis is 2
        21 => _ = x.permute([0, 2]),                                      // an axis is 2
        22 => _ = Tile::<u8, S![8192, 4096]>::iota(),                     // elements in a tile
        23 => system.add_tile([0, 0], tile),                              // `Scope::System`
        24 => _ = x.transpose().tiles::<S![4, 8]>().load_rows(Tile::splat(n), 0), // transposed view
        25 => _ = small.mma_scaled(tile as f8e8m0, small.transpose(), tile as f8e8m0, Tile::zeros()), // like scales
        26 => _ = (tile as f4e2m1).reduce::<0>(0.0, |a, _| a),            // scanning 4-bit
        // SAFETY: nothing is launched.
        _ => _ = unsafe { n.assume_multiple_of(12) }, // needs a power
    }
}

#[tile_kernel]
fn padding<T: Element>(x: &Tensor<T, 1>) {
    _ = x.tiles::<S![4]>().pad(Padding::NegInf); // the padding is -inf
}

#[tile_kernel]
fn nibbles(_x: &Tensor<f4e2m1, 1>) {} // two to a `u8`

#[track_caller]
fn refuses(launch: Launch<'_>, words: &str) {
    let outcome = launch.ir();
    let Err(Error::Lower(error)) = outcome else { panic!("expected {words:?}, found {outcome:?}") };
    assert!(error.kind().to_string().contains(words), "expected {words:?}, found {error}");
    assert_eq!(error.location().map(|at| (at.0, at.1)), Some((file!(), line(words))), "{error}");
}

#[test]
fn each_mistake_names_its_line() -> Result<(), Error> {
    let device = Device::cpu();
    let (mut sums, x) = (device.zeros([4, 8])?, device.zeros([4, 8])?);
    macro_rules! cases {
        ($($case:literal $words:literal)*) => {$(refuses(mistaken::<$case>(&mut sums, &x, 1), $words);)*};
    }
    cases! {
        0 "power of two" 1 "cannot reshape" 2 "cannot permute" 3 "each axis once"
        4 "cannot concatenate" 5 "cannot cut" 6 "same rank" 7 "cannot pack" 8 "packing `bool`s"
        9 "width of a bitcast" 10 "only for f32" 11 "cannot round" 12 "`positive_inf`"
        13 "direction of rounding" 14 "propagate_nan" 15 "the identity" 16 "in the closure"
        17 "known at compile time" 18 "a step is 0" 19 "the latency is 11" 20 "the axis is 2"
        21 "an axis is 2" 22 "elements in a tile" 23 "`Scope::System`" 24 "transposed view"
        25 "like scales" 26 "scanning 4-bit" 27 "needs a power"
    }
    refuses(padding::<f8e4m3>(&device.zeros([4])?), "the padding is -inf");
    refuses(padding::<i32>(&device.zeros([4])?), "the padding is -inf");
    refuses(nibbles(&device.zeros([4])?), "two to a `u8`");
    Ok(())
}

#[tile_kernel]
fn converting<T: Element>(out: Out<f32, S![32]>) {
    let tile = out.load();
    let narrow = tile as T; // the type
    out.store(narrow as f32);
}

#[tile_kernel]
fn adding(sums: Atomic<bf16, 1>) {
    sums.fetch_add([0], 1.0); // the atomic
}

#[tile_kernel]
fn raising(out: Out<f32, S![32]>, power: i32) {
    out.store(out.load().powi(power)); // the power
}

#[test]
fn what_a_gpu_lacks_names_the_line_and_the_gpu_that_has_it() -> Result<(), Error> {
    let device = Device::cpu();
    let mut out = device.zeros([32])?;
    let cases = [
        (converting::<f4e2m1>(&mut out).compile_for("sm_90"), "sm_100", "the type"),
        (converting::<f8e8m0>(&mut out).compile_for("sm_90"), "sm_100", "the type"),
        (converting::<f8e4m3>(&mut out).compile_for("sm_80"), "sm_89", "the type"),
        (adding(&mut device.zeros([1])?).compile_for("sm_80"), "sm_90", "the atomic"),
    ];
    for (outcome, needed, marker) in cases {
        let message = outcome.map(drop).unwrap_err().to_string();
        assert!(message.contains(&format!("requires {needed} or later")), "{message}");
        assert!(message.contains(&format!("{}:{}:", file!(), line(marker))), "{message}");
    }
    Ok(())
}

#[test]
fn what_a_version_lacks_names_the_line_and_the_version_that_has_it() -> Result<(), Error> {
    // This GPU has no dependent launch, which needs the same version.
    let written = raising(&mut Device::cpu().zeros([32])?, 3).bytecode_for("sm_89")?;
    let module = bytecode::read(&written).unwrap().0;
    let message =
        check_support(&module.functions[0], None, Version::V13_3).unwrap_err().to_string();
    assert!(message.contains("`fpowi` requires tileiras 13.4 or later"), "{message}");
    assert!(message.contains(&format!("errors.rs:{}:", line("the power"))), "{message}");
    Ok(())
}

#[tile_kernel]
fn weighted(out: Out<i32, S![1]>, x: &Tensor<i32, 1>) {
    let x = x.tiles::<S![4]>().load([0]);
    out.store(x.reduce::<0>(0, |a, b| (a + b) * x.at([0]))); // the element
}

#[test]
fn what_no_workaround_can_mend_is_refused_on_its_line() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.tensor([4], &[1, 2, 3, 4])?;
    let mut out = device.zeros([1])?;
    weighted(&mut out, &x).launch(&device)?;
    assert_eq!(out.to_vec()?, [10]);
    let message = weighted(&mut out, &x).compile_for("sm_90").map(drop).unwrap_err().to_string();
    assert!(message.contains("help: take the element before the closure"), "{message}");
    assert!(message.contains(&format!("errors.rs:{}:", line("the element"))), "{message}");
    Ok(())
}
