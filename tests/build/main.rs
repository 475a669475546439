//! Writes the random programs that `tests/kernels/oracle/generated.rs` runs.
//!
//! `CUTILE_PROGRAMS` says how many, and `CUTILE_PROGRAMS_SEED` is the seed of the first. Each program
//! is named for its own seed, so one that fails can be built alone.

mod expression;
mod program;

use std::{env, fmt::Write, fs, path::PathBuf};

/// How many programs share one test.
const GROUP: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).map_or(default, |text| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}

fn main() {
    println!("cargo::rerun-if-changed=build");
    let (first, count) = (setting("CUTILE_PROGRAMS_SEED", 0), setting("CUTILE_PROGRAMS", 24));
    let seeds: Vec<u64> = (0..count).map(|number| first.wrapping_add(number)).collect();
    let mut text = String::new();
    for group in seeds.chunks(GROUP) {
        writeln!(text, "programs! {{\nmod from_seed_{};", group[0]).unwrap();
        for &seed in group {
            let body = program::generate(seed);
            writeln!(text, "fn seed_{seed}(m, block, a, b) {body}").unwrap();
        }
        text += "}\n";
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(folder.join("programs.rs"), text).expect("room for the programs");
}
