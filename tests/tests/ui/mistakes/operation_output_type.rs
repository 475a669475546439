use cutile_operations::{operation, prelude::*};

#[operation]
fn copy(
    _device: &Device,
    #[like(x)] y: &mut Tensor<f32, 2>,
    x: &Tensor<f32, 2>,
) -> Result<(), Error> {
    y.copy_from(x)
}

fn main() {}
