//! What the tests that cross crates share. As a second crate, it also has helpers for kernels to call.

mod docs;

use cutile_runtime::{CpuOptions, prelude::*};
use cutile_toolchain::{install, settings::Environment};
use std::{fmt::Debug, process::Command};

/// Defines each test twice, as `name::cpu` and `name::gpu`. The second is ignored unless asked for.
#[macro_export]
macro_rules! on_both_devices {
    ($(fn $name:ident($device:ident) $body:block)*) => {$(
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            fn test($device: &::cutile_runtime::Device) -> ::std::result::Result<(), ::cutile_runtime::Error> {
                $body;
                Ok(())
            }

            #[test]
            fn cpu() {
                test(&$crate::checked_cpu()).unwrap();
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                // A stream of its own, since a wait reports the failed checks of all on its stream.
                test(&::cutile_runtime::Device::cuda(0).unwrap().new_stream().unwrap()).unwrap();
            }
        }
    )*};
}

/// The CPU device at its strictest: it looks for races, and reorders whatever no token orders.
pub fn checked_cpu() -> Device {
    Device::cpu_with(CpuOptions::new().check_races(true).shuffle(1))
}

/// Seeded values in `-1.0..1.0`.
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    let mut generator = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| generator.f32() * 2.0 - 1.0).collect()
}

/// Asserts that each value is within `tolerance` of the reference, relative to the greater of that and 1.
#[track_caller]
pub fn assert_close<T: Copy + Debug + Into<f64>>(found: &[T], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (position, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let close = found.into() == expected
            || (found.into() - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(close, "element {position} is {found:?}, not {expected}");
    }
}

/// The program `name` of the toolchain that `scripts/setup` installs, or beside `CUTILE_TILEIRAS`.
pub fn tool(name: &str) -> Command {
    let env = Environment::capture();
    let installed = install::folder(&env).map(|folder| folder.join("bin/tileiras"));
    let path = env.path("CUTILE_TILEIRAS").or(installed).unwrap_or_default().with_file_name(name);
    assert!(path.is_file(), "`{name}` is missing: run `scripts/setup`");
    Command::new(path)
}

/// What `tileirdisasm -g` makes of `bytecode`.
pub fn disassemble(bytecode: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, bytecode).expect("room for the bytecode");
    let output =
        tool("tileirdisasm").arg("-g").arg(file.path()).output().expect("tileirdisasm starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// What [`scaled`] multiplies by.
pub const SCALE: f32 = 3.0;

/// A helper in another crate than the kernels that call it.
#[tile_fn]
pub fn scaled<S: Shape>(tile: Tile<f32, S>) -> Tile<f32, S> {
    tile * SCALE
}
