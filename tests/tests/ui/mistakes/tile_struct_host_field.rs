use cutile_runtime::prelude::*;

#[tile_struct]
pub struct Stats {
    pub name: String,
    pub total: f32,
}

fn main() {}
