//! `#[tile_kernel]`: the function becomes a launcher, with the rewritten body inside it.

use crate::{
    body,
    helper::strip_qualifiers,
    options,
    runtime::{Runtime, allow_generated, hidden},
    shape,
    types::{self, Types},
    validate,
};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Error, FnArg, GenericParam, Generics, ItemFn, Pat, PatType, Type, ext::IdentExt,
    spanned::Spanned,
};

/// One parameter, as each side sees it.
struct Parameter {
    /// Its type in the launcher.
    host: TokenStream,
    /// The launcher's statement that passes it.
    pass: TokenStream,
    /// The expression that declares it while the kernel is lowered.
    declare: TokenStream,
}

pub(crate) fn expand(options: TokenStream, mut item: ItemFn) -> TokenStream {
    let runtime = Runtime::rewriting(item.to_token_stream());
    let (root, private) = (runtime.root(Span::call_site()), runtime.private(Span::call_site()));
    let mut errors: Vec<TokenStream> = strip_qualifiers(&mut item.sig).into_iter().collect();
    let mut report = |error: Error| errors.push(error.into_compile_error());
    let options = options::parse(options, &root).map_err(&mut report).unwrap_or_default();
    let types = Types::new(&runtime).with_signature(&item.sig);
    let mut lowerable = validate::kernel(&types, &item).map_err(&mut report).is_ok();
    types.stage_bounds(&mut item.sig.generics);

    let (arguments, signature) =
        (hidden("arguments", Span::call_site()), hidden("signature", Span::call_site()));
    let (mut inputs, mut passes, mut declarations, mut patterns) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (position, input) in item.sig.inputs.iter().enumerate() {
        let FnArg::Typed(input @ PatType { attrs, pat, ty, .. }) = input else { continue };
        let name = match &**pat {
            Pat::Ident(binding) => binding.ident.clone(),
            _ => format_ident!("arg{position}", span = Span::mixed_site()),
        };
        match parameter(&types, &item.sig.generics, &name, ty, [&arguments, &signature]) {
            Ok(Parameter { host, pass, declare }) => {
                inputs.push(quote!(#(#attrs)* #name: #host));
                let conditions =
                    attrs.iter().filter(|&attr| body::is_conditional(std::slice::from_ref(attr)));
                passes.push(quote!(#(#conditions)* { #pass }));
                declarations.push(quote!(#(#attrs)* let #pat = #declare;));
                patterns.push(&*input.pat);
            }
            Err(error) => {
                inputs.push(quote!(_: impl ::core::marker::Sized));
                lowerable = false;
                report(error);
            }
        }
    }

    let ItemFn {
        attrs, vis, sig: syn::Signature { safety, fn_token, ident, generics, .. }, ..
    } = &item;
    let (params, where_clause) = (static_params(generics), &generics.where_clause);
    let launcher = quote! {
        #(#attrs)*
        #[allow(clippy::too_many_arguments, clippy::multiple_bound_locations, clippy::used_underscore_binding)]
        #vis #safety #fn_token #ident<'launch, #(#params),*>(#(#inputs),*) -> #root::Launch<'launch> #where_clause
    };
    if !lowerable {
        // Callers still find the function, so the error above stays the only one.
        return quote!(#(#errors)* #[allow(unused)] #launcher { loop {} });
    }
    let names = params.iter().map(|param| match param {
        GenericParam::Type(param) => &param.ident,
        GenericParam::Const(param) => &param.ident,
        GenericParam::Lifetime(param) => &param.lifetime.ident,
    });
    let described = params.iter().map(|param| describe(&types, param));
    let (allow, source) = (allow_generated(), runtime.source_of(&item.sig));
    let body = body::kernel(&types, &item.sig, &patterns, &item.block);
    quote! {
        #(#errors)*
        #launcher {
            #allow
            fn __define<#(#params),*>() -> #private::Definition #where_clause {
                #private::Definition::new(#source, ::std::vec![#(#described),*], |#signature| {
                    #(#declarations)*
                    #signature.begin();
                    #body
                })
                #options
            }
            static __INSTANCES: #private::Instances = #private::Instances::new();
            #private::launch(&__INSTANCES, __define::<#(#names),*>, move |#arguments| { #(#passes;)* })
        }
    }
}

fn is_output(ty: &syn::PathSegment) -> bool {
    types::is_one_of(&ty.ident, &["Out", "Band", "Dealt"])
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

/// The expression for a generic argument's part in the symbol.
fn describe(types: &Types<'_>, param: &GenericParam) -> TokenStream {
    let (root, private) =
        (types.runtime.root(Span::call_site()), types.runtime.private(Span::call_site()));
    match param {
        GenericParam::Const(syn::ConstParam { ident, ty, .. })
            if types::as_ident(ty).is_some_and(|ty| ty == "bool") =>
        {
            quote!(#private::GenericArg::Bool(#ident))
        }
        GenericParam::Const(syn::ConstParam { ident, .. }) => {
            quote!(#private::GenericArg::Int(#ident as i128))
        }
        GenericParam::Type(syn::TypeParam { ident, .. }) if types.is_element(ident) => {
            quote!(#private::GenericArg::Type(<#ident as #root::Element>::NAME))
        }
        GenericParam::Type(syn::TypeParam { ident, .. }) => {
            quote!(#private::GenericArg::Type(::core::any::type_name::<#ident>()))
        }
        GenericParam::Lifetime(_) => quote!(),
    }
}

fn parameter(
    types: &Types<'_>,
    generics: &Generics,
    name: &Ident,
    ty: &Type,
    [arguments, signature]: [&Ident; 2],
) -> syn::Result<Parameter> {
    let span = ty.span();
    let (root, private) = (types.runtime.root(span), types.runtime.private(span));
    let text = name.unraw().to_string();
    // A trait and not the type, since `&mut x.slice_mut(..)?` would not coerce to `&mut Tensor`.
    let host_side = |written: bool, generics: TokenStream| match written {
        true => (
            quote_spanned!(span=> &'launch mut impl #root::AsTensorMut #generics),
            quote_spanned!(span=> &**#root::AsTensorMut::as_tensor_mut(#name)),
        ),
        false => (
            quote_spanned!(span=> &'launch impl #root::AsTensor #generics),
            quote!(#root::AsTensor::as_tensor(#name)),
        ),
    };
    // The two sides must agree on the element type and the rank, or the kernel would leave its
    // tensor. So each is tied to our type, in case a name such as `Out` or `S` means something else.
    let tensor = |(host, value): (TokenStream, TokenStream), exactly: TokenStream| {
        let mut staged = ty.clone();
        types.stage(&mut staged);
        let ours = types::last_segment(ty).map_or(quote!(#staged), |last| quote!(#root::#last));
        let (tensor, declared) = (hidden("tensor", span), hidden("declared", span));
        Ok(Parameter {
            host,
            pass: quote_spanned!(span=> let #tensor: &#exactly = #value; #arguments.tensor(#tensor);),
            declare: quote_spanned! {span=> {
                let #declared: #staged = <#ours as #private::TensorKind>::declare(#signature, #text);
                #declared
            }},
        })
    };
    let refuse = |message: &str| Err(Error::new_spanned(ty, message));

    match types::bare(ty) {
        Type::Reference(syn::TypeReference { mutability, elem, .. }) => {
            return match types::last_segment(elem) {
                Some(last) if last.ident == "Tensor" => {
                    validate::ranked(last)?;
                    tensor(
                        host_side(mutability.is_some(), last.arguments.to_token_stream()),
                        quote!(#elem),
                    )
                }
                Some(last) if is_output(last) || last.ident == "Atomic" => refuse(&format!(
                    "a kernel takes `{}` by value: remove the reference",
                    last.ident
                )),
                _ => refuse(
                    "a kernel takes only a `Tensor` by reference: pass an input as `&Tensor<T, RANK>`, and the rest by value",
                ),
            };
        }
        Type::ImplTrait(_) => {
            return refuse("a kernel cannot take `impl Trait`: give it a generic parameter");
        }
        _ => {}
    }
    if let Some(last) = types::last_segment(ty) {
        match last.ident.to_string().as_str() {
            "Atomic" => {
                validate::ranked(last)?;
                return tensor(host_side(true, last.arguments.to_token_stream()), quote!(_));
            }
            _ if is_output(last) => {
                let (element, shape) = validate::output(last, generics)?;
                let exactly =
                    quote_spanned!(span=> <#shape as #private::HostShape>::Tensor<#element>);
                let host = match shape::rank(shape) {
                    Some(rank) => host_side(true, quote_spanned!(span=> <#element, #rank>)),
                    None => (
                        quote_spanned!(span=> &'launch mut impl #private::HostOutput<#exactly>),
                        quote_spanned!(span=> #private::HostOutput::output(#name)),
                    ),
                };
                return tensor(host, exactly);
            }
            "Tensor" | "Vec" => {
                return refuse(
                    "pass an input as `&Tensor<T, RANK>`, and an output as `Out<T, S![..]>`",
                );
            }
            "Tile" => {
                return refuse(
                    "a tile exists only inside a kernel: pass a `&Tensor<T, RANK>` and load from it",
                );
            }
            _ => {}
        }
    }
    Ok(if types::as_ident(ty).is_some_and(|name| types::is_bound_by(generics, name, &["Fn"])) {
        Parameter {
            host: quote!(#ty),
            pass: quote!(let _ = #name;),
            // Only the launcher, which was given one, leads to this.
            declare: quote!(unsafe { #signature.function::<#ty>() }),
        }
    } else {
        Parameter {
            host: quote!(#ty),
            pass: quote_spanned!(span=> <#ty as #root::KernelArg>::pass(&#name, &mut |slot| #arguments.slot(slot));),
            declare: quote_spanned!(span=> <#ty as #root::KernelArg>::declare(#signature)),
        }
    })
}
