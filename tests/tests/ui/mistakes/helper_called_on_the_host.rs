use cutile_runtime::prelude::*;

#[tile_fn]
fn square(n: i32) -> i32 {
    n * n
}

pub fn nine() {
    square(3);
}

fn main() {}
