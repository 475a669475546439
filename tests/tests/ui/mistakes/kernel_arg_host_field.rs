use cutile_runtime::prelude::*;

#[derive(KernelArg)]
pub struct Params {
    pub name: String,
    pub scale: f32,
}

fn main() {}
