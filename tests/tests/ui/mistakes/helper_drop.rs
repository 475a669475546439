use cutile_runtime::prelude::*;

#[tile_struct]
pub struct Guard(pub Out<f32, S![64]>);

#[tile_fn]
impl Drop for Guard {
    fn drop(&mut self) {
        self.0.store(Tile::zeros());
    }
}

fn main() {}
