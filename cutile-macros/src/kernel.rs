//! `#[tile_kernel]`: the function becomes a launcher, with the rewritten body inside it.
//!
//! ```text
//! fn fill<const B: usize>(y: Out<f32, S![B]>, a: f32) { BODY }
//!
//! fn fill<'launch, const B: usize>(y: &'launch mut impl AsOutput<..>, a: f32) -> Launch<'launch> {
//!     fn __define<const B: usize>() -> Definition {
//!         Definition::new(SOURCE, vec![GenericArg::Int(B as i128)], |signature| {
//!             let y = declare::<Out<f32, S![B]>>(signature, "y");
//!             let a = <f32 as KernelArg>::declare(signature);
//!             signature.begin();
//!             REWRITTEN BODY
//!         })
//!     }
//!     static __INSTANCES: Instances = Instances::new();
//!     launch(&__INSTANCES, __define::<B>, move |arguments| { PASS y; PASS a; })
//! }
//! ```
//!
//! The launcher runs at each call. `__define` runs once for each set of generic arguments.

use crate::{
    body,
    extents::ComputedExtents,
    helper::strip_qualifiers,
    options,
    parameter::{self, Parameter},
    runtime::{Runtime, allow_generated},
    shallow::Flatten,
    types::{self, Types},
    validate,
};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, FnArg, GenericParam, Generics, ItemFn, Pat, PatType, visit_mut::VisitMut};

/// The code for all of a kernel's parameters, in their order.
#[derive(Default)]
struct Parameters<'a> {
    /// The launcher's parameters.
    inputs: Vec<TokenStream>,
    /// The launcher's statements that pass them.
    passes: Vec<TokenStream>,
    /// The body's statements that bind them.
    declarations: Vec<TokenStream>,
    /// The parameters that those statements bind.
    bound: Vec<&'a PatType>,
    /// Why some could not be taken.
    errors: Vec<Error>,
}

impl<'a> Parameters<'a> {
    fn of(types: &Types<'_>, signature: &'a syn::Signature) -> Self {
        let mut all = Self::default();
        for (position, input) in signature.inputs.iter().enumerate() {
            let FnArg::Typed(input) = input else { continue };
            let name = match &*input.pat {
                Pat::Ident(binding) => binding.ident.clone(),
                _ => format_ident!("arg{position}", span = Span::mixed_site()),
            };
            match Parameter::new(types, &signature.generics, &name, &input.ty) {
                Ok(parameter) => all.push(input, &name, parameter),
                Err(error) => {
                    // It takes anything, so that a call adds no second error.
                    all.inputs.push(quote!(_: impl ::core::marker::Sized));
                    all.errors.push(error);
                }
            }
        }
        all
    }

    fn push(&mut self, input: &'a PatType, name: &Ident, parameter: Parameter) {
        let PatType { attrs, pat, .. } = input;
        let Parameter { host_type, pass, declare } = parameter;
        let conditions =
            attrs.iter().filter(|&attr| body::is_conditional(std::slice::from_ref(attr)));
        self.inputs.push(quote!(#(#attrs)* #name: #host_type));
        self.passes.push(quote!(#(#conditions)* { #pass; }));
        self.declarations.push(quote!(#(#attrs)* let #pat = #declare;));
        self.bound.push(input);
    }
}

pub(crate) fn expand(options: TokenStream, mut item: ItemFn) -> TokenStream {
    Flatten::default().visit_block_mut(&mut item.block);
    let runtime = Runtime::rewriting(item.to_token_stream());
    let root = runtime.root(Span::call_site());

    ComputedExtents::new(&runtime).visit_item_fn_mut(&mut item);

    // After these mistakes the body can still be checked.
    let mut errors = strip_qualifiers(&mut item.sig).unwrap_or_default();
    let options = options::parse(options, &root).unwrap_or_else(|error| {
        errors.extend(error.into_compile_error());
        TokenStream::new()
    });

    let types = Types::new(&runtime).with_signature(&item.sig);
    let mistake = validate::kernel(&types, &mut item).err();
    types.stage_bounds(&mut item.sig.generics);
    let parameters = Parameters::of(&types, &item.sig);
    let launcher = launcher_signature(&root, &item, &parameters.inputs);
    if mistake.is_some() || !parameters.errors.is_empty() {
        errors.extend(mistake.iter().chain(&parameters.errors).map(Error::to_compile_error));
        // Callers still find the function, so they add no errors of their own.
        return quote!(#errors #[allow(unused)] #launcher { loop {} });
    }

    let private = runtime.private(Span::call_site());
    let define = define_function(&types, &item, &parameters, &options);
    let generics = static_params(&item.sig.generics);
    let generic_names = generics.iter().map(types::as_argument);
    let arguments = parameter::arguments();
    let passes = &parameters.passes;
    quote! {
        #errors
        #launcher {
            #define
            static __INSTANCES: #private::Instances = #private::Instances::new();
            #private::launch(&__INSTANCES, __define::<#(#generic_names),*>, move |#arguments| { #(#passes;)* })
        }
    }
}

/// The launcher, up to its body.
fn launcher_signature(root: &TokenStream, item: &ItemFn, inputs: &[TokenStream]) -> TokenStream {
    let ItemFn { attrs, vis, sig, .. } = item;
    let syn::Signature { safety, fn_token, ident, generics, .. } = sig;
    let params = static_params(generics);
    let where_clause = &generics.where_clause;
    quote! {
        #(#attrs)*
        #[allow(clippy::too_many_arguments, clippy::multiple_bound_locations, clippy::used_underscore_binding)]
        #vis #safety #fn_token #ident<'launch, #(#params),*>(#(#inputs),*) -> #root::Launch<'launch> #where_clause
    }
}

/// The function `__define`. `options` are the calls that put the kernel's options on its result.
fn define_function(
    types: &Types<'_>,
    item: &ItemFn,
    parameters: &Parameters<'_>,
    options: &TokenStream,
) -> TokenStream {
    let private = types.runtime.private(Span::call_site());
    let allow = allow_generated();
    let params = static_params(&item.sig.generics);
    let where_clause = &item.sig.generics.where_clause;
    let source = types.runtime.source_of(&item.sig);
    let symbol_parts = params.iter().map(|param| symbol_part(types, param));
    let signature = parameter::signature();
    let declarations = &parameters.declarations;
    let body = body::kernel(types, &item.sig, &parameters.bound, &item.block);
    quote! {
        #allow
        fn __define<#(#params),*>() -> #private::Definition #where_clause {
            #private::Definition::new(#source, ::std::vec![#(#symbol_parts),*], |#signature| {
                #(#declarations)*
                #signature.begin();
                #body
            })
            #options
        }
    }
}

/// The type and const parameters. Each instance is found by its `TypeId`, so the types are `'static`.
fn static_params(generics: &Generics) -> Vec<GenericParam> {
    let mut params: Vec<GenericParam> = generics
        .params
        .iter()
        .filter(|param| !matches!(param, GenericParam::Lifetime(_)))
        .cloned()
        .collect();
    for param in &mut params {
        if let GenericParam::Type(param) = param {
            param.colon_token.get_or_insert_default();
            param.bounds.push(syn::parse_quote!('static));
        }
    }
    params
}

/// The expression for a generic argument's part in the kernel's symbol.
fn symbol_part(types: &Types<'_>, param: &GenericParam) -> TokenStream {
    let private = types.runtime.private(Span::call_site());
    match param {
        GenericParam::Const(syn::ConstParam { ident, ty, .. })
            if types::as_ident(ty).is_some_and(|ty| ty == "bool") =>
        {
            quote!(#private::GenericArg::Bool(#ident))
        }
        GenericParam::Const(syn::ConstParam { ident, .. }) => {
            quote!(#private::GenericArg::Int(#ident as i128))
        }
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!({
            #[allow(unused_imports)]
            use #private::ProbeFallback as _;
            #private::GenericArg::Type(#private::Probe::<#ident>::name())
        }),
        GenericParam::Lifetime(_) => quote!(),
    }
}
