use cutile_runtime::prelude::*;

#[tile_fn]
pub fn square(n: i32) -> i32 {
    let m = n * ;
    m
}

fn main() {}
