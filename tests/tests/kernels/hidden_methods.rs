//! A method that only a kernel's numbers have never runs in place of a trait's that plain Rust would call.

use cutile_runtime::prelude::*;
use tests::{checked_cpu, on_both_devices};

/// For the host's numbers only.
trait Guarded {
    fn rsqrt(&self) -> Self;
}

impl Guarded for f32 {
    fn rsqrt(&self) -> f32 {
        1.0 / (self + 0.25).sqrt()
    }
}

#[tile_kernel]
fn ambiguous<const IN_PLACE: bool>(y: Out<f32, S![1]>, a: f32) {
    y.store(Tile::splat(if IN_PLACE { a.rsqrt() } else { (a + a).rsqrt() }));
}

#[test]
fn a_call_that_the_host_would_give_to_a_trait_is_refused() -> Result<(), Error> {
    assert_eq!(0.0.rsqrt(), 2.0);
    let device = checked_cpu();
    let mut y = device.zeros([1])?;
    let errors = [
        ambiguous::<true>(&mut y, 0.0).launch(&device).unwrap_err().to_string(),
        ambiguous::<false>(&mut y, 0.0).launch(&device).unwrap_err().to_string(),
    ];
    for error in errors {
        assert!(error.contains("`Scalar::rsqrt(..)`") && error.contains(file!()), "{error}");
    }
    Ok(())
}

mod rounding {
    use cutile_runtime::prelude::*;

    /// It rounds, where ours truncates.
    pub trait Nearest {
        fn cast(self) -> i32;
    }

    impl Nearest for f32 {
        fn cast(self) -> i32 {
            self.round() as i32
        }
    }

    #[tile_kernel]
    pub fn inferred<const OF_A_TILE: bool>(y: Out<i32, S![1]>, a: f32) {
        let tile: Tile<i32, S![1]> =
            if OF_A_TILE { Tile::<f32, S![1]>::splat(a).cast() } else { Tile::splat(a.cast()) };
        y.store(tile);
    }
}

mod saturating {
    use cutile_runtime::prelude::*;

    /// It saturates, where ours wraps.
    pub trait Saturating {
        fn cast<U: From<u8>>(self) -> U;
    }

    impl Saturating for u32 {
        fn cast<U: From<u8>>(self) -> U {
            U::from(self.min(255) as u8)
        }
    }

    #[tile_kernel]
    pub fn named(y: Out<u8, S![1]>, a: u32) {
        y.store(Tile::splat(a.cast::<u8>()));
    }
}

mod by_a_bound {
    use cutile_runtime::prelude::*;

    #[tile_kernel]
    pub fn guarded<const BY_PATH: bool, T: Float + super::Guarded>(y: Out<T, S![1]>, a: T) {
        y.store(Tile::splat(if BY_PATH { T::rsqrt(a) } else { a.rsqrt() }));
    }
}

#[test]
fn a_conversion_or_a_bounds_method_that_ours_would_hide_is_refused() -> Result<(), Error> {
    assert_eq!(rounding::Nearest::cast(1.75), 2);
    assert_eq!(saturating::Saturating::cast::<u8>(300), 255);
    let device = checked_cpu();
    let mut signed = device.zeros([1])?;
    let mut byte = device.zeros([1])?;
    let mut float = device.zeros([1])?;
    for (method, outcome) in [
        ("cast", rounding::inferred::<false>(&mut signed, 1.75).launch(&device)),
        ("cast", saturating::named(&mut byte, 300).launch(&device)),
        ("rsqrt", by_a_bound::guarded::<false, f32>(&mut float, 0.0).launch(&device)),
        ("rsqrt", by_a_bound::guarded::<true, f32>(&mut float, 0.0).launch(&device)),
    ] {
        let error = outcome.expect_err(method).to_string();
        assert!(error.contains(&format!("`Scalar::{method}(..)`")), "{error}");
    }
    // The trait is not a tile's.
    rounding::inferred::<true>(&mut signed, 1.75).launch(&device)?;
    assert_eq!(signed.to_vec()?, [1]);
    Ok(())
}

/// Rust's `f32` has an `abs` of its own, and a kernel's `i32` has no `erf`.
#[tile_fn]
trait Magnitude {
    fn abs(self) -> Self;
}

#[tile_fn]
impl Magnitude for f32 {
    fn abs(self) -> f32 {
        self.abs() + 100.0
    }
}

#[tile_fn]
trait Step {
    fn erf(self) -> Self;
}

#[tile_fn]
impl Step for i32 {
    fn erf(self) -> i32 {
        self.signum()
    }
}

#[tile_kernel]
fn unambiguous(y: Band<f32, S![1], 0>, a: f32) {
    y.tile(0).store(Tile::splat(a).rsqrt());
    y.tile(1).store(Tile::splat(Scalar::rsqrt(a)));
    y.tile(2).store(Tile::splat((a as f64).rsqrt() as f32));
    y.tile(3).store(Tile::splat((-a).abs()));
    y.tile(4).store(Tile::splat(Magnitude::abs(-a)));
    y.tile(5).store(Tile::splat((a as i32).erf() as f32));
}

on_both_devices! {
    fn other_calls_mean_what_they_do_in_rust(device) {
        let mut y = device.zeros([6])?;
        unambiguous(&mut y, 4.0).launch(device)?;
        tests::assert_close(&y.to_vec()?, &[0.5, 0.5, 0.5, 4.0, 104.0, 1.0], 1e-6);
    }
}

/// A tile has methods of these names too.
#[tile_fn]
trait Activation {
    fn sigmoid(self) -> Self;
    fn flip(self) -> Self;
}

#[tile_fn]
impl<D: Shape> Activation for Tile<f32, D> {
    fn sigmoid(self) -> Self {
        (self / 4.0 + 0.5).clamp(0.0, 1.0)
    }
    fn flip(self) -> Self {
        -self
    }
}

#[tile_kernel]
fn activated(y: Out<f32, S![2]>, x: &Tensor<f32, 1>) {
    y.store(x.load_like(&y).sigmoid().flip());
}

#[test]
fn a_traits_sigmoid_for_tiles_runs_in_place_of_ours() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.zeros([2])?;
    activated(&mut y, &device.tensor([2], &[1.0, 3.0])?).launch(&device)?;
    assert_eq!(y.to_vec()?, [-0.75, -1.0]);
    Ok(())
}

/// The methods that each of Rust's numbers has wherever a kernel's does, `f16` and `bf16` included.
const SHARED_WITH_RUST: &str = "abs_diff clamp copysign count_ones count_zeros from_bits ilog2 \
    is_finite is_infinite is_nan is_sign_negative is_sign_positive leading_zeros max min pow \
    rotate_left rotate_right saturating_add saturating_sub signum to_bits trailing_zeros \
    wrapping_add wrapping_mul wrapping_neg wrapping_shl wrapping_shr wrapping_sub";

#[test]
fn the_macros_know_each_method_that_rust_lacks() {
    let table = include_str!("../../../cutile-macros/src/hidden_methods.rs");
    let (_, table) = table.split_once("const LACKING").unwrap();
    let (table, _) = table.split_once("];").unwrap();
    let known: Vec<&str> = table.split([' ', '"']).chain(SHARED_WITH_RUST.split(' ')).collect();
    let last_resorts = include_str!("../../../cutile-lang/src/control/hidden.rs");
    let (_, last_resorts) = last_resorts.split_once("last_resorts! {").unwrap();
    let (last_resorts, _) = last_resorts.split_once(']').unwrap();
    let last_resorts: Vec<&str> = last_resorts.split_whitespace().collect();
    let methods: Vec<&str> = include_str!("../../public-api.txt")
        .lines()
        .filter(|line| line.starts_with("cutile_runtime::Scalar: impl"))
        .filter_map(|line| line.split_once(" fn ")?.1.split(['(', '<']).next())
        .collect();
    assert!(methods.contains(&"rsqrt"));
    for method in methods {
        assert!(known.contains(&method), "add `{method}` to `LACKING`, or to `SHARED_WITH_RUST`");
        let is_probed = !SHARED_WITH_RUST.split(' ').any(|name| name == method);
        assert_eq!(last_resorts.contains(&method), is_probed, "the last resort for `{method}`");
    }
}
