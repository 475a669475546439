//! The attributes and derives of `cutile-runtime`, which documents them.
//!
//! They only rewrite syntax. rustc checks the types, and `cutile-lang` emits the IR.

mod body;
mod helper;
mod kernel;
mod options;
mod runtime;
mod shape;
mod structs;
mod types;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Makes a function a kernel. Calling it on the host gives a `Launch`.
#[proc_macro_attribute]
pub fn tile_kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    kernel::expand(options.into(), parse_macro_input!(item)).into()
}

/// Makes a function, or every function of an `impl` or trait, one that kernels can call.
#[proc_macro_attribute]
pub fn tile_fn(options: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(options as syn::parse::Nothing);
    helper::expand(item.into()).into()
}

/// Makes a closure, written on the host, one that a kernel can take as an argument and call.
#[proc_macro]
pub fn tile_closure(closure: TokenStream) -> TokenStream {
    helper::expand_closure(parse_macro_input!(closure)).into()
}

/// Makes a struct one that lives in kernels: its fields are a kernel's numbers and tiles, and
/// run-time branches and loops can change it.
#[proc_macro_attribute]
pub fn tile_struct(options: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(options as syn::parse::Nothing);
    structs::tile_struct(parse_macro_input!(item)).into()
}

/// Lets a kernel take a struct of numbers by value.
#[proc_macro_derive(KernelArg)]
pub fn kernel_arg(item: TokenStream) -> TokenStream {
    structs::kernel_arg(&parse_macro_input!(item)).into()
}

/// The shape of a tile, as a type: `S![M, 1]`. An axis written as `1` broadcasts.
#[proc_macro]
#[allow(non_snake_case)]
pub fn S(extents: TokenStream) -> TokenStream {
    shape::expand(extents.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
