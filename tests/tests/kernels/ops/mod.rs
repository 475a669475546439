//! Every operation on tiles against plain Rust, on both devices and through `tileiras`.

#[macro_use]
mod harness;
mod reference;
mod source;

mod atomics;
mod casts;
mod checker;
mod constants;
mod coverage;
mod errors;
mod floats;
mod integers;
mod joint_folds;
mod math;
mod mma;
mod order;
mod outputs;
mod padded_chains;
mod padded_folds;
mod padding;
mod positions;
mod random;
mod reductions;
mod shapes;
mod tile_order;
mod views;
