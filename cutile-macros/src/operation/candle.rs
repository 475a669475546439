//! The function over candle's tensors that stands for an operation.

use super::{
    Operation,
    parse::{Kind, Parameter},
};
use proc_macro2::TokenStream;
use quote::quote;

/// It takes the operation's inputs and numbers, and gives its outputs that are not `#[saved]`.
pub(super) fn function(operation: &Operation<'_>) -> TokenStream {
    let root = &operation.root;
    let tensor = quote!(#root::candle_core::Tensor);
    let maybe =
        |is_optional, ty| if is_optional { quote!(::core::option::Option<#ty>) } else { ty };

    let mut parameters = Vec::new();
    let mut outputs = Vec::new();
    for parameter in &operation.parameters {
        let name = &parameter.name;
        let ty = &parameter.ty;
        match &parameter.kind {
            Kind::Input(input) => {
                let ty = maybe(input.is_optional, quote!(&#tensor));
                parameters.push(quote!(#name: #ty));
            }
            Kind::Output(output) if output.is_saved => {}
            Kind::Output(output) => outputs.push(maybe(output.is_optional, tensor.clone())),
            Kind::Number | Kind::Held => parameters.push(quote!(#name: #ty)),
        }
    }

    let function = operation.function;
    let docs = function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let visibility = &function.vis;
    let name = &function.sig.ident;
    let (generics, _, bounds) = operation.generics.split_for_impl();
    let held = operation.held().map(|parameter| &parameter.name);
    let arguments =
        operation.arguments().into_iter().map(|Parameter { name, kind, .. }| match kind {
            Kind::Number => quote!(#root::__private::Argument::plain(#name)),
            _ => quote!(#root::__private::Argument::from(#name)),
        });
    quote! {
        #(#docs)*
        // A backward pass is reached through its type alone.
        #[allow(dead_code, unused_parens)]
        #[inline]
        #visibility fn #name #generics(#(#parameters),*) -> #root::candle_core::Result<(#(#outputs),*)> #bounds {
            #root::__private::apply(#name { #(#held),* }, &[#(#arguments),*])
                .map(|mut outputs| (#(<#outputs as #root::__private::Returned>::next_of(&mut outputs)),*))
        }
    }
}
