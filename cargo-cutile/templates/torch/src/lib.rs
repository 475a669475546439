use cutile_torch::{map, prelude::*};

#[tile_fn]
fn quick_gelu<D: Shape>(x: Tile<f32, D>) -> Tile<f32, D> {
    x * (1.702 * x).sigmoid()
}

cutile_torch::module!(my_project { quick_gelu = map(quick_gelu) });
