//! The pages whose Rust blocks are doctests. To run those of one page, give its name below, as in
//! `cargo test -p tests --doc docs::tutorial`.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    autotuning "docs/autotuning.md"
    command_line "docs/command-line.md"
    cpu "docs/cpu.md"
    dependent_launch "docs/dependent-launch.md"
    deployment "docs/deployment.md"
    errors "docs/errors.md"
    gradients "docs/gradients.md"
    host "docs/host.md"
    interop "docs/interop.md"
    kernels "docs/kernels.md"
    language "docs/language.md"
    memory "docs/memory.md"
    migrating "docs/migrating.md"
    ops "docs/ops.md"
    readme "README.md"
    serving "docs/serving.md"
    settings "docs/settings.md"
    tile_operations "docs/tiles.md"
    training "docs/training.md"
    tutorial "docs/tutorial.md"
    walkthrough "docs/walkthrough.md"

    atomic "cutile-lang/docs/atomic.md"
    band "cutile-lang/docs/band.md"
    dealt "cutile-lang/docs/dealt.md"
    input "cutile-lang/docs/input.md"
    out "cutile-lang/docs/out.md"
    tile "cutile-lang/docs/tile.md"
    tiles "cutile-lang/docs/tiles.md"
    vjp "cutile-lang/docs/vjp.md"

    kernel_arg "cutile-macros/docs/kernel_arg.md"
    shape "cutile-macros/docs/shape.md"
    tile_closure "cutile-macros/docs/tile_closure.md"
    tile_fn "cutile-macros/docs/tile_fn.md"
    tile_kernel "cutile-macros/docs/tile_kernel.md"
    tile_struct "cutile-macros/docs/tile_struct.md"
}
