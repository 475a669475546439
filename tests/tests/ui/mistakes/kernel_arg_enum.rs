use cutile_runtime::prelude::*;

#[derive(KernelArg)]
pub enum Activation {
    Relu,
    Gelu,
}

fn main() {}
