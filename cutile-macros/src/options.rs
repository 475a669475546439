//! What stands in the parentheses of `#[tile_kernel(..)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Meta, Token, parse::Parser, punctuated::Punctuated, spanned::Spanned};

const HINTS: &[&str] = &["occupancy", "ctas", "worker_warps"];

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
    if !HINTS.contains(&name) {
        let message = format!(
            "unknown option `{name}`: expected `occupancy`, `ctas`, `worker_warps`{others}"
        );
        return Err(Error::new_spanned(method, message));
    }
    let value = &meta.require_name_value()?.value;
    Ok(quote_spanned!(meta.span()=> .#method(#value)))
}
