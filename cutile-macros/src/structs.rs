//! `#[tile_struct]` and `#[derive(KernelArg)]`.
//!
//! A `#[tile_struct]` exists only in kernels, so its fields are staged in place. A `KernelArg` struct
//! is the host's, and gets a *twin* for kernels. Both implement `Carry`, field by field. A
//! `#[tile_struct]` of tiles whose shape is a parameter also implements `Fold`.
//!
//! ```text
//! #[tile_struct] struct A { x: f32 }          =>    struct A { x: Scalar<f32> }
//! #[derive(KernelArg)] struct B { x: f32 }    =>    struct BInKernel { x: <f32 as KernelArg>::InKernel }
//! ```

use crate::{
    extents::ComputedExtents,
    runtime::Runtime,
    types::{self, Types},
};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Fields, GenericArgument, GenericParam, Generics, Ident, ItemStruct, PathSegment,
    spanned::Spanned, visit_mut::VisitMut,
};

pub(crate) fn tile_struct(mut item: ItemStruct) -> TokenStream {
    let runtime = Runtime::find();
    ComputedExtents::new(&runtime).visit_item_struct_mut(&mut item);
    let types = Types::new(&runtime).with_generics(&item.generics);
    item.fields.iter_mut().for_each(|field| types.stage(&mut field.ty));
    ExpandShapes.visit_fields_mut(&mut item.fields);
    let carry = carry(&runtime, &item, &derived_methods(&item));
    let fold = shape_parameter(&item).map(|shape| fold(&runtime, &item, shape));
    quote!(#item #carry #fold)
}

/// The `D` of a struct that holds only tiles of the shape `D`, and that is valid with any other shape.
fn shape_parameter(item: &ItemStruct) -> Option<&Ident> {
    let last_segments: Vec<_> =
        item.fields.iter().map(|field| types::last_segment(&field.ty)).collect::<Option<_>>()?;
    let ends_in = |segment: &PathSegment, name: &Ident| {
        let is_name = |ty| types::as_ident(ty) == Some(name);
        matches!(types::arguments(segment).last(), Some(GenericArgument::Type(ty)) if is_name(ty))
    };
    let shape = item.generics.type_params().find(|param| {
        let is_any_shape = param.bounds.len() == 1 && types::is_trait(&param.bounds[0], &["Shape"]);
        is_any_shape && last_segments.iter().all(|segment| ends_in(segment, &param.ident))
    })?;
    // A bound elsewhere that names it might not hold for another shape.
    let (generics, _, where_clause) = item.generics.split_for_impl();
    let is_unconstrained = mentions(quote!(#generics #where_clause), &shape.ident) == 1;
    let has_tile = last_segments.iter().any(|segment| segment.ident == "Tile");
    (is_unconstrained && has_tile).then_some(&shape.ident)
}

/// How often `name` is among `tokens`.
fn mentions(tokens: TokenStream, name: &Ident) -> usize {
    let in_token = |token| match token {
        TokenTree::Group(group) => mentions(group.stream(), name),
        TokenTree::Ident(ident) => usize::from(ident == *name),
        _ => 0,
    };
    tokens.into_iter().map(in_token).sum()
}

/// The `impl Fold` for a struct of tiles of the shape `shape`.
fn fold(runtime: &Runtime, item: &ItemStruct, shape: &Ident) -> TokenStream {
    let root = runtime.root(Span::call_site());
    let name = &item.ident;
    let with_shape = |other: TokenStream| {
        let arguments = item.generics.params.iter().map(|param| match param {
            GenericParam::Type(param) if param.ident == *shape => other.clone(),
            _ => types::as_argument(param),
        });
        quote!(#name<#(#arguments),*>)
    };
    let lane = with_shape(quote!(()));
    let shaped = with_shape(quote!(__To));

    let mut generics = item.generics.clone();
    let bounds = &mut generics.make_where_clause().predicates;
    for syn::Field { ty, .. } in &item.fields {
        bounds.push(syn::parse_quote!(#ty: #root::Fold<Shape = #shape>));
    }
    bounds.push(syn::parse_quote!(#lane: #root::Carry));
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let type_generics = arguments_of(&generics);
    quote! {
        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #impl_generics #root::Fold for #name #type_generics #where_clause {
            type Shape = #shape;
            type Lane = #lane;
            type Shaped<__To: #root::shape::Shape> = #shaped;
            const IS_STRUCT: bool = true;
        }
    }
}

/// The standard derives refuse a struct that has a macro in a field's type.
struct ExpandShapes;

impl VisitMut for ExpandShapes {
    fn visit_type_mut(&mut self, ty: &mut syn::Type) {
        match ty {
            syn::Type::Macro(shape) if shape.mac.path.is_ident("S") => {
                let expanded = crate::shape::expand(shape.mac.tokens.clone());
                *ty = syn::Type::Verbatim(expanded.unwrap_or_else(syn::Error::into_compile_error));
            }
            _ => syn::visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// The angle brackets that pass all of `generics` on.
fn arguments_of(generics: &Generics) -> TokenStream {
    let arguments = generics.params.iter().map(types::as_argument);
    quote!(<#(#arguments),*>)
}

/// Which of `clone` and `default` the struct derives.
fn derived_methods(item: &ItemStruct) -> Vec<&'static str> {
    let lists = item.attrs.iter().filter(|attr| attr.path().is_ident("derive"));
    let derives: TokenStream = lists.map(|attr| attr.meta.to_token_stream()).collect();
    let is_derived = |name| mentions(derives.clone(), &Ident::new(name, Span::call_site())) > 0;
    let methods = [("Clone", "clone"), ("Default", "default")].into_iter();
    methods.filter(|(name, _)| is_derived(name)).map(|(_, method)| method).collect()
}

/// The `Carry::note_derives` for a struct that derives these `methods`.
fn note_derives(runtime: &Runtime, fields: &Fields, methods: &[&str]) -> Option<TokenStream> {
    let root = runtime.root(Span::call_site());
    let private = runtime.private(Span::call_site());
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    // A derived `default` builds the struct where no kernel's check can see it.
    let admit = methods.contains(&"default").then(|| {
        quote! {
            use #private::Admit as _;
            #private::Built::new(<Self as #root::Carry>::unset()).admit();
        }
    });
    (!methods.is_empty()).then(|| quote! {
        #[inline]
        fn note_derives() {
            #admit
            #private::derives(::core::any::type_name::<Self>(), &[#(#methods),*], &[#(::core::any::type_name::<#types>()),*]);
            #(<#types as #root::Carry>::note_derives();)*
        }
    })
}

/// The `impl Carry` for a struct, and the one that lets `vjp` pass it whole.
fn carry(runtime: &Runtime, item: &ItemStruct, derived_methods: &[&str]) -> TokenStream {
    let ItemStruct { ident: name, generics, fields, .. } = item;
    let note_derives = note_derives(runtime, fields, derived_methods);
    let root = runtime.root(Span::call_site());
    let private = runtime.private(Span::call_site());
    let one_argument = {
        let (impl_generics, _, where_clause) = generics.split_for_impl();
        let type_generics = arguments_of(generics);
        quote!(impl #impl_generics #private::OneArgument for #name #type_generics #where_clause {})
    };
    let mut generics = generics.clone();
    // As bounds, so that a field that cannot be carried is one error, on its type.
    let bounds = fields.iter().map(|field| {
        let ty = &field.ty;
        let root = runtime.root(field.ty.span());
        syn::parse_quote_spanned!(ty.span()=> #ty: #root::Carry)
    });
    generics.make_where_clause().predicates.extend(bounds.collect::<Vec<syn::WherePredicate>>());
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let type_generics = arguments_of(&generics);
    let members: Vec<_> = fields.members().collect();
    let names = members.iter().map(|member| member.to_token_stream().to_string().replace("r#", ""));
    quote! {
        #[automatically_derived]
        #one_argument
        #[automatically_derived]
        #[allow(unused_variables)]
        impl #impl_generics #root::Carry for #name #type_generics #where_clause {
            fn save(&self, state: &mut ::std::vec::Vec<#private::Val>) {
                #(#root::Carry::save(&self.#members, state);)*
            }
            fn describe(&self) -> #private::Part {
                #private::Part::with_fields(self, ::std::vec![#((#names, #root::Carry::describe(&self.#members))),*])
            }
            fn restore(&mut self, state: &mut #private::Restore<'_>) {
                #(#root::Carry::restore(&mut self.#members, state);)*
            }
            fn unset() -> Self {
                Self { #(#members: #root::Carry::unset()),* }
            }
            #note_derives
        }
    }
}

/// Defines the struct's twin in kernels, which has the same fields.
pub(crate) fn kernel_arg(item: &ItemStruct) -> TokenStream {
    let runtime = Runtime::find();
    let root = runtime.root(Span::call_site());
    let private = runtime.private(Span::call_site());
    // As bounds, so that a field that cannot be passed is one error, on its type.
    let mut item = item.clone();
    for syn::Field { ty, .. } in &item.fields {
        let root = runtime.root(ty.span());
        let bound = syn::parse_quote_spanned!(ty.span()=> #ty: #root::KernelArg);
        item.generics.make_where_clause().predicates.push(bound);
    }
    let mut twin = ItemStruct {
        attrs: Vec::new(),
        ident: format_ident!("{}InKernel", item.ident),
        ..item.clone()
    };
    for field in &mut twin.fields {
        let ty = &field.ty;
        let root = runtime.root(field.ty.span());
        field.ty =
            syn::Type::Verbatim(quote_spanned!(ty.span()=> <#ty as #root::KernelArg>::InKernel));
        field.attrs.clear();
    }
    let name = &item.ident;
    let twin_name = &twin.ident;
    let (impl_generics, _, where_clause) = item.generics.split_for_impl();
    let type_generics = arguments_of(&item.generics);
    let members: Vec<_> = item.fields.members().collect();
    let types: Vec<_> = item.fields.iter().map(|field| &field.ty).collect();
    let carry = carry(&runtime, &twin, &["clone"]);
    quote! {
        const _: () = {
            #[allow(dead_code, missing_docs)]
            #twin
            #carry

            #[automatically_derived]
            impl #impl_generics ::core::marker::Copy for #twin_name #type_generics #where_clause {}
            #[automatically_derived]
            impl #impl_generics ::core::clone::Clone for #twin_name #type_generics #where_clause {
                fn clone(&self) -> Self {
                    *self
                }
            }

            #[automatically_derived]
            #[diagnostic::do_not_recommend]
            #[allow(unused_variables)]
            impl #impl_generics #root::KernelArg for #name #type_generics #where_clause {
                type InKernel = #twin_name #type_generics;
                fn constant(&self) -> Self::InKernel {
                    #twin_name { #(#members: <#types as #root::KernelArg>::constant(&self.#members)),* }
                }
                fn declare(signature: &mut #private::Signature) -> Self::InKernel {
                    #twin_name { #(#members: <#types as #root::KernelArg>::declare(signature)),* }
                }
                fn pass(&self, slot: &mut impl ::core::ops::FnMut(u64)) {
                    #(<#types as #root::KernelArg>::pass(&self.#members, slot);)*
                }
            }
        };
    }
}
