//! Runs a group of bodies as one kernel, in which each block takes one body and one input.

use cutile_runtime::prelude::*;
use fastrand::Rng;

/// Defines the items twice: as they are in `plain`, and for kernels in `tile`.
macro_rules! twice {
    (uses { $($uses:tt)* } structs { $($structs:item)* } helpers { $($helpers:item)* }) => {
        pub mod plain {
            use super::*;
            use crate::oracle::harness::Unroll;
            $(use $uses::plain::*;)*
            $($structs)*
            $($helpers)*
        }
        pub mod tile {
            use super::*;
            $(use $uses::tile::*;)*
            $(#[cutile_runtime::tile_struct] $structs)*
            $(#[cutile_runtime::tile_fn] $helpers)*
        }
    };
}

/// A module of bodies, with a test that they agree with plain Rust on both devices.
macro_rules! bodies {
    (
        mod $group:ident;
        $(structs { $($structs:item)* })?
        $(helpers { $($helpers:item)* })?
        $(fn $name:ident($($arg:ident: $ty:ty),*) -> $output:ty $body:block)*
    ) => {
        mod $group {
            use super::*;
            use crate::oracle::harness::{self, Body, Sample};
            use cutile_runtime::prelude::*;

            twice! {
                uses { harness }
                structs { $($($structs)*)? }
                helpers {
                    $($($helpers)*)?
                    $(fn $name($($arg: $ty),*) -> $output $body)*
                    pub fn run(row: [u64; 4]) -> u64 {
                        let (mut number, mut result) = (0u64, 0u64);
                        $(
                            if row[0] == number {
                                let [_, $($arg,)* ..] = row;
                                result = $name($(Decode::decode($arg)),*).encode();
                            }
                            number += 1;
                        )*
                        result
                    }
                }
            }

            #[tile_kernel(fuse = false)]
            fn kernel(out: Out<u64, S![1]>, rows: &Tensor<u64, 2>) {
                let [row] = out.index();
                let words = [rows.at([row, 0]), rows.at([row, 1]), rows.at([row, 2]), rows.at([row, 3])];
                out.store(Tile::splat(tile::run(words)));
            }

            const GROUP: harness::Group = harness::Group {
                bodies: &[$(Body { name: stringify!($name), samples: &[$(<$ty>::sample),*] }),*],
                plain: plain::run,
                kernel: |out, rows| kernel(out, rows),
            };

            tests::on_both_devices! {
                fn agree(device) {
                    GROUP.check(device)?;
                }
            }

            #[test]
            #[ignore = "slow, and the GPU test does it too"]
            fn tileiras() {
                GROUP.compile().unwrap();
            }
        }
    };
}

/// What `unroll` means in plain Rust.
pub trait Unroll: Sized {
    fn unroll(self) -> Self {
        self
    }
}

impl<I: Iterator> Unroll for I {}

macro_rules! words {
    ($($int:ident)*) => {
        twice! {
            uses {}
            structs {}
            helpers {
                pub trait Decode {
                    fn decode(word: u64) -> Self;
                }
                /// Gives a number's bits, with one pattern for every NaN, or a hash of several numbers'.
                pub trait Encode: Copy {
                    fn encode(self) -> u64;
                }
                $(
                    impl Decode for $int { fn decode(word: u64) -> Self { word as $int } }
                    impl Encode for $int { fn encode(self) -> u64 { self as u64 } }
                )*
                impl Decode for bool { fn decode(word: u64) -> Self { word & 1 == 1 } }
                impl Decode for f32 { fn decode(word: u64) -> Self { f32::from_bits(word as u32) } }
                impl Decode for f64 { fn decode(word: u64) -> Self { f64::from_bits(word) } }
                impl Encode for bool { fn encode(self) -> u64 { self as u64 } }
                impl Encode for f32 {
                    fn encode(self) -> u64 { if self.is_nan() { u64::MAX } else { self.to_bits() as u64 } }
                }
                impl Encode for f64 {
                    fn encode(self) -> u64 { if self.is_nan() { u64::MAX } else { self.to_bits() } }
                }
                impl<A: Encode, B: Encode> Encode for (A, B) {
                    fn encode(self) -> u64 { mix(self.0.encode(), self.1.encode()) }
                }
                impl<A: Encode, B: Encode, C: Encode> Encode for (A, B, C) {
                    fn encode(self) -> u64 { mix(mix(self.0.encode(), self.1.encode()), self.2.encode()) }
                }
                impl<A: Encode, const N: usize> Encode for [A; N] {
                    fn encode(self) -> u64 { self.into_iter().fold(0u64, |hash, item| mix(hash, item.encode())) }
                }
                pub fn mix(hash: u64, word: u64) -> u64 {
                    (hash ^ hash >> 29u32) * 0x9e37_79b9_7f4a_7c15 + word
                }
            }
        }

        $(impl Sample for $int {
            fn sample(rng: &mut Rng) -> u64 {
                let edges = [0, 1, 2, !0, !1, $int::MIN, $int::MIN + 1, $int::MAX, $int::MAX - 1, $int::MAX / 2 + 1];
                match rng.u8(..8) {
                    0..3 => edges[rng.usize(..edges.len())] as u64,
                    3..5 => rng.u64(..12),
                    5 => rng.i64(-70..70) as u64,
                    _ => (rng.i64(..) >> rng.u32(..64)) as u64,
                }
            }
        })*
    };
}
words!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

/// Draws the bits of an edge case or of a random value.
pub trait Sample {
    fn sample(rng: &mut Rng) -> u64;
}

impl Sample for bool {
    fn sample(rng: &mut Rng) -> u64 {
        rng.u64(..2)
    }
}

macro_rules! float_samples {
    ($($float:ident $bits:ident),*) => {$(
        impl Sample for $float {
            fn sample(rng: &mut Rng) -> u64 {
                let edges = [
                    0.0, 0.5, 1.0, 1.5, 2.5, 255.5, 256.0, 2147483648.0, 4294967296.0, 9223372036854775808.0,
                    (0.5 as $float).next_down(), $float::MIN_POSITIVE / 4.0, $float::MAX, $float::INFINITY, $float::NAN,
                ];
                let magnitude = match rng.u8(..8) {
                    0..3 => edges[rng.usize(..edges.len())],
                    3..7 => rng.$float() * 20.0,
                    _ => $float::from_bits(rng.$bits(..$float::INFINITY.to_bits())),
                };
                (if rng.bool() { -magnitude } else { magnitude }).to_bits().into()
            }
        }
    )*};
}
float_samples!(f32 u32, f64 u64);

pub struct Body {
    pub name: &'static str,
    /// One for each argument.
    pub samples: &'static [fn(&mut Rng) -> u64],
}

pub struct Group {
    pub bodies: &'static [Body],
    /// Takes the number of a body, then its arguments.
    pub plain: fn([u64; 4]) -> u64,
    pub kernel: for<'a> fn(&'a mut Tensor<u64, 1>, &'a Tensor<u64, 2>) -> Launch<'a>,
}

const INPUTS_PER_BODY: usize = 200;

impl Group {
    fn run(&self, device: &Device, rows: &[[u64; 4]]) -> Result<Vec<u64>, Error> {
        let mut out = device.zeros([rows.len()])?;
        (self.kernel)(&mut out, &device.tensor([rows.len(), 4], rows.as_flattened())?)
            .launch(device)?;
        out.to_vec()
    }

    pub fn check(&self, device: &Device) -> Result<(), Error> {
        let (mut rng, mut wrong) = (Rng::with_seed(1), Vec::new());
        for (number, body) in (0..).zip(self.bodies) {
            let (mut rows, mut expected, mut panicking) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..INPUTS_PER_BODY {
                let mut row = [number, 0, 0, 0];
                row[1..]
                    .iter_mut()
                    .zip(body.samples)
                    .for_each(|(word, sample)| *word = sample(&mut rng));
                match std::panic::catch_unwind(|| (self.plain)(row)) {
                    Ok(result) => {
                        rows.push(row);
                        expected.push(result);
                    }
                    Err(_) => panicking.push(row),
                }
            }
            let name = body.name;
            assert!(rows.len() >= 10, "`{name}` nearly always panics");
            let found = self.run(device, &rows)?;
            let differing = (0..rows.len()).filter(|&at| found[at] != expected[at]).take(3);
            wrong.extend(differing.map(|at| {
                format!("{name}{:x?} is {:x}, not {:x}", &rows[at][1..], found[at], expected[at])
            }));
            // A fault would cost a GPU its context.
            for row in panicking.into_iter().filter(|_| device.arch().is_none()) {
                match self.run(device, &[row]) {
                    Err(error) if is_failed_check(&error) => {}
                    other => wrong
                        .push(format!("{name}{:x?} gives {other:?}, but Rust panics", &row[1..])),
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
        Ok(())
    }

    pub fn compile(&self) -> Result<(), Error> {
        let device = Device::cpu();
        let (mut out, rows) = (device.zeros([100])?, device.zeros([100, 4])?);
        assert!(
            (self.kernel)(&mut out, &rows).compile_for("sm_90")?.cubin().starts_with(b"\x7fELF")
        );
        Ok(())
    }
}

/// Whether a check stopped the kernel, as against the executor finding undefined behaviour.
pub fn is_failed_check(error: &Error) -> bool {
    const OURS: &[&str] = &[
        "attempt to",
        "assertion",
        "explicit panic",
        "internal error",
        "two",
        "{} ",
        "out of bounds along",
        "the len is",
        "`clamp`",
        "`step_by`",
        "logarithm",
    ];
    error.fault().is_some_and(|fault| OURS.iter().any(|part| fault.message().contains(part)))
}
