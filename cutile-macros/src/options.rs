//! What stands in the parentheses of `#[tile_kernel(..)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Error, Expr, ExprLit, Lit, Meta, Token, parse::Parser, punctuated::Punctuated, spanned::Spanned,
};

/// The calls that put the options on a `Definition`.
pub(crate) fn parse(tokens: TokenStream, root: &TokenStream) -> syn::Result<TokenStream> {
    let mut calls = TokenStream::new();
    let mut general = quote!(#root::Hints::new());
    for (name, meta) in named(tokens)? {
        let arch = name.strip_prefix("sm_").and_then(|digits| digits.parse::<u16>().ok());
        match (name.as_str(), arch) {
            ("debug", _) => {
                meta.require_path_only()?;
                calls.extend(quote!(.debug()));
            }
            ("fuse", _) => {
                let value = &meta.require_name_value()?.value;
                if matches!(value, Expr::Lit(literal) if !matches!(literal.lit, Lit::Bool(_))) {
                    return Err(Error::new_spanned(value, "`fuse` is `true` or `false`"));
                }
                calls.extend(quote!(.fuse(#value)));
            }
            (_, Some(arch)) => {
                let hints = named(meta.require_list()?.tokens.clone())?;
                let hints = hints
                    .iter()
                    .map(|(name, meta)| hint(name, meta, ""))
                    .collect::<syn::Result<TokenStream>>()?;
                calls.extend(
                    quote!(.hints(::core::option::Option::Some(#arch), #root::Hints::new() #hints)),
                );
            }
            _ => general.extend(hint(
                &name,
                &meta,
                ", `fuse`, `debug`, or an architecture as in `sm_90(ctas = 2)`",
            )?),
        }
    }
    Ok(quote!(.hints(::core::option::Option::None, #general) #calls))
}

fn named(tokens: TokenStream) -> syn::Result<Vec<(String, Meta)>> {
    let mut options: Vec<(String, Meta)> = Vec::new();
    for meta in Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens)? {
        let name = meta.path().require_ident()?.to_string();
        if options.iter().any(|(earlier, _)| *earlier == name) {
            return Err(Error::new_spanned(meta.path(), format!("`{name}` is given twice")));
        }
        options.push((name, meta));
    }
    Ok(options)
}

fn hint(name: &str, meta: &Meta, others: &str) -> syn::Result<TokenStream> {
    let method = meta.path();
    let (accepts, expected): (fn(u64) -> bool, _) = match name {
        "occupancy" => (|n| (1..=32).contains(&n), "a number from 1 to 32"),
        "ctas" => (|n| n.is_power_of_two() && n <= 16, "1, 2, 4, 8 or 16"),
        "worker_warps" => (|n| n == 4 || n == 8, "4 or 8"),
        _ => {
            let message = format!(
                "unknown option `{name}`: expected `occupancy`, `ctas`, `worker_warps`{others}"
            );
            return Err(Error::new_spanned(method, message));
        }
    };
    let value = &meta.require_name_value()?.value;
    // Any other expression is checked when the kernel is compiled.
    if let Expr::Lit(ExprLit { lit, .. }) = value
        && !matches!(lit, Lit::Int(number) if number.base10_parse().is_ok_and(accepts))
    {
        return Err(Error::new_spanned(value, format!("`{name}` must be {expected}")));
    }
    Ok(quote_spanned!(meta.span()=> .#method(#value)))
}
