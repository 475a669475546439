use cutile_runtime::prelude::*;
use cutile_runtime::AsTensorMut;

pub fn set(y: &mut impl AsTensorMut<i32, 1>, other: Tensor<i32, 1>) {
    *y.as_tensor_mut() = other;
}

fn main() {}
