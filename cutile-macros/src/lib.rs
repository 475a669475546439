//! The attributes and derives of `cutile-runtime`.
//!
//! They only rewrite syntax. rustc checks the types, and `cutile-lang` emits the IR.
//! The examples in `docs/` need the runtime, so the workspace's `tests` crate runs them.

mod body;
mod extents;
mod helper;
mod hidden_methods;
mod hygiene;
mod kernel;
#[cfg(feature = "operations")]
mod operation;
mod options;
mod parameter;
mod parse;
mod runtime;
mod shallow;
mod shape;
mod stage;
mod structs;
mod types;
mod validate;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;
use syn::{Error, parse_macro_input};

#[doc = include_str!("../docs/tile_kernel.md")]
#[proc_macro_attribute]
pub fn tile_kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    match parse::item(&item.clone().into()) {
        Ok(function) => kernel::expand(options.into(), function).into(),
        Err(error) => misplaced(item.into(), error, "`#[tile_kernel]` goes on a function").into(),
    }
}

#[doc = include_str!("../docs/tile_fn.md")]
#[proc_macro_attribute]
pub fn tile_fn(options: TokenStream, item: TokenStream) -> TokenStream {
    let message = "`#[tile_fn]` has no options: a helper is inlined, and follows its kernel's";
    without_options(options, message, &helper::expand(item.into()))
}

#[doc = include_str!("../docs/tile_closure.md")]
#[proc_macro]
pub fn tile_closure(closure: TokenStream) -> TokenStream {
    helper::expand_closure(parse_macro_input!(closure)).into()
}

#[doc = include_str!("../docs/tile_struct.md")]
#[proc_macro_attribute]
pub fn tile_struct(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = syn::parse(item.clone()).map(structs::tile_struct).unwrap_or_else(|error| {
        let message = "`#[tile_struct]` goes on a struct; for a choice made at run time, use an integer or `bool` field";
        misplaced(item.into(), error, message)
    });
    without_options(options, "`#[tile_struct]` has no options", &expanded)
}

#[doc = include_str!("../docs/kernel_arg.md")]
#[proc_macro_derive(KernelArg)]
pub fn kernel_arg(item: TokenStream) -> TokenStream {
    match syn::parse(item) {
        Ok(item) => structs::kernel_arg(&item).into(),
        Err(error) => {
            let message = "only a struct can derive `KernelArg`: pass a choice as an integer, or as a const generic";
            Error::new(error.span(), message).into_compile_error().into()
        }
    }
}

#[doc = include_str!("../docs/shape.md")]
#[proc_macro]
#[allow(non_snake_case)]
pub fn S(extents: TokenStream) -> TokenStream {
    shape::expand(extents.into()).unwrap_or_else(Error::into_compile_error).into()
}

/// This attribute keeps the function, and defines a type of the same name that describes it.
#[cfg(feature = "operations")]
#[proc_macro_attribute]
pub fn operation(options: TokenStream, item: TokenStream) -> TokenStream {
    operation::expand(options.into(), item.into(), operation::Face::Tensors).into()
}

/// The function is replaced by one of the same name, over candle's tensors.
#[cfg(feature = "operations")]
#[proc_macro_attribute]
pub fn candle_operation(options: TokenStream, item: TokenStream) -> TokenStream {
    operation::expand(options.into(), item.into(), operation::Face::Candle).into()
}

/// The expansion of an attribute that could not parse `item`. One of the wrong kind stays, so that
/// its uses give no more errors.
fn misplaced(item: Tokens, error: Error, message: &str) -> Tokens {
    let parsed = match syn::parse2::<syn::Item>(item) {
        Ok(parsed) => parsed,
        Err(syntax) => return syntax.into_compile_error(),
    };
    let span = match &parsed {
        syn::Item::Struct(item) => item.struct_token.span,
        syn::Item::Enum(item) => item.enum_token.span,
        syn::Item::Fn(item) => item.sig.fn_token.span,
        _ => error.span(),
    };
    let error = Error::new(span, message).into_compile_error();
    quote!(#error #parsed)
}

fn without_options(options: TokenStream, message: &str, expanded: &Tokens) -> TokenStream {
    let options = Tokens::from(options);
    let error =
        (!options.is_empty()).then(|| Error::new_spanned(options, message).into_compile_error());
    quote!(#error #expanded).into()
}
