use cutile_operations::{operation, prelude::*};

#[operation(gradient = copy)]
fn copy(
    _device: &Device,
    #[like(x)] y: &mut TensorMut<f32, 2>,
    x: &Tensor<f32, 2>,
) -> Result<(), Error> {
    y.copy_from(x)
}

fn main() {}
