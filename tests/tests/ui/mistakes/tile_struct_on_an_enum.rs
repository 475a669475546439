use cutile_runtime::prelude::*;

#[tile_struct]
pub enum State {
    Empty,
    Full(f32),
}

fn main() {}
