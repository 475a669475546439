//! `S![..]`, which writes a shape as a tuple of types: `S![1, 64, N]` is `(One, C<64>, C<{ N }>)`.

use crate::runtime::Runtime;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Lit, Token, Type, parse::Parser, punctuated::Punctuated, spanned::Spanned};

const MAX_RANK: usize = 6;

pub(crate) fn extents(tokens: TokenStream) -> syn::Result<Punctuated<Expr, Token![,]>> {
    Punctuated::parse_terminated.parse2(tokens)
}

/// The extents of a shape that is written with this macro.
pub(crate) fn extents_of(shape: &Type) -> Option<Punctuated<Expr, Token![,]>> {
    match shape {
        Type::Group(group) => extents_of(&group.elem),
        Type::Macro(shape) if shape.mac.path.segments.last()?.ident == "S" => {
            extents(shape.mac.tokens.clone()).ok()
        }
        _ => None,
    }
}

pub(crate) fn rank(shape: &Type) -> Option<usize> {
    extents_of(shape).map(|extents| extents.len())
}

pub(crate) fn expand(tokens: TokenStream) -> syn::Result<TokenStream> {
    let extents = extents(tokens)?;
    if let Some(extra) = extents.iter().nth(MAX_RANK) {
        return Err(Error::new_spanned(extra, format!("a tile has at most {MAX_RANK} axes")));
    }
    let root = Runtime::find().root(Span::call_site());
    // rustc takes an error in a type's place for `()` and goes on to complain of that, but it says
    // nothing more of a constant that has an error.
    let axes = extents.iter().map(|extent| {
        axis(extent, &root).unwrap_or_else(|error| {
            let error = error.into_compile_error();
            quote!(#root::shape::C<{ #error }>)
        })
    });
    Ok(quote!((#(#axes,)*)))
}

fn axis(extent: &Expr, root: &TokenStream) -> syn::Result<TokenStream> {
    match extent {
        Expr::Group(group) => axis(&group.expr, root),
        Expr::Lit(syn::ExprLit { lit: Lit::Int(literal), .. }) => {
            match literal.base10_parse::<u64>()? {
                1 => Ok(quote!(#root::shape::One)),
                n if n.is_power_of_two() => Ok(quote!(#root::shape::C<#literal>)),
                n => {
                    let next = n.checked_next_power_of_two().unwrap_or(1 << 63);
                    let message = format!(
                        "the extent of a tile must be a power of two: use {next}, and lanes past the tensor's edge are padded"
                    );
                    Err(Error::new_spanned(literal, message))
                }
            }
        }
        Expr::Path(syn::ExprPath { qself: Some(dim), path, .. }) if is_extent_of_a_dim(path) => {
            Ok(dim.ty.to_token_stream())
        }
        Expr::Block(_) => Ok(quote!(#root::shape::C<#extent>)),
        _ => Ok(quote_spanned!(extent.span()=> #root::shape::C<{ #extent }>)),
    }
}

/// Whether `path` is that of `<D as Dim>::EXTENT`, which stands for the axis `D`.
fn is_extent_of_a_dim(path: &syn::Path) -> bool {
    let names = Vec::from_iter(path.segments.iter().map(|segment| &segment.ident));
    matches!(names[..], [.., owner, item] if owner == "Dim" && item == "EXTENT")
}
