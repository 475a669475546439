use cutile_operations::{operation, prelude::*};

#[operation]
fn copy(
    _device: &Device,
    #[like(z)] y: &mut TensorMut<f32, 2>,
    x: &Tensor<f32, 2>,
) -> Result<(), Error> {
    y.copy_from(x)
}

fn main() {}
