//! `#[operation]`: describes a function over tensors, so that a framework can call it.
//!
//! The description is a type with the function's name, which implements `cutile_operations::Operation`. Its
//! methods are `#[inline]`, so that only a crate which uses the operation compiles its kernels.

mod candle;
mod parse;
mod shapes;

use crate::runtime::dependency;
use parse::{Kind, Options, Parameter, Tensor, is_named};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use shapes::Shapes;
use syn::{Error, GenericParam, Generics, Ident, ItemFn, Meta, ext::IdentExt, spanned::Spanned};

/// What the function's name calls afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Face {
    /// The function as it was written.
    Tensors,
    Candle,
}

pub(crate) fn expand(options: TokenStream, item: TokenStream, face: Face) -> TokenStream {
    let mut function: ItemFn = match crate::parse::item(&item) {
        Ok(function) => function,
        Err(error) => return crate::misplaced(item, error, "`#[operation]` goes on a function"),
    };
    let attributes = parse::take_attributes(&mut function);
    let expanded = parse::parameters(&function, &attributes)
        .and_then(|parameters| {
            Operation::new(&function, parameters, Options::parse(options)?, face)
        })
        .and_then(|operation| operation.expand(face));
    expanded.unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #[allow(dead_code)] #function)
    })
}

/// A generic parameter that the element type of an input chooses.
struct ElementType {
    name: Ident,
    choices: Vec<TokenStream>,
    /// The position of that input among the arguments.
    set_by: usize,
}

struct Operation<'a> {
    function: &'a ItemFn,
    parameters: Vec<Parameter>,
    element_types: Vec<ElementType>,
    /// The function's other generic parameters, which become those of the type.
    generics: Generics,
    backward: Option<syn::Path>,
    /// The crate that the user depends on.
    root: TokenStream,
    private: TokenStream,
}

impl<'a> Operation<'a> {
    fn new(
        function: &'a ItemFn,
        parameters: Vec<Parameter>,
        options: Options,
        face: Face,
    ) -> syn::Result<Self> {
        let root = match face {
            Face::Tensors => dependency("cutile-operations").or_else(|| dependency("cutile-torch")),
            Face::Candle => dependency("cutile-candle"),
        };
        let root = root.ok_or_else(|| {
            Error::new(Span::call_site(), "add `cutile-candle` or `cutile-torch` to `Cargo.toml`")
        })?;
        let root = Ident::new(&root, Span::call_site());
        let mut operation = Self {
            function,
            parameters,
            element_types: Vec::new(),
            generics: Generics::default(),
            backward: options.backward,
            root: quote!(::#root),
            private: quote!(::#root::__private),
        };
        operation.sort_generics(options.element_types)?;

        let has = |test: fn(&Kind) -> bool| operation.parameters.iter().any(|it| test(&it.kind));
        let name = &function.sig.ident;
        if !has(|kind| matches!(kind, Kind::Input(input) if !input.is_optional)) {
            let message = "an operation needs an input, such as `x: &Tensor<f32, 1>`, whose device it runs on";
            return Err(Error::new_spanned(name, message));
        }
        if !has(
            |kind| matches!(kind, Kind::Output(output) if !output.is_saved && !output.is_optional),
        ) {
            let message =
                "an operation needs an output, such as `#[like(x)] y: &mut TensorMut<f32, 1>`";
            return Err(Error::new_spanned(name, message));
        }
        Ok(operation)
    }

    /// Divides the function's generic parameters into element types and others.
    fn sort_generics(&mut self, mut listed: Vec<(Ident, Vec<syn::Type>)>) -> syn::Result<()> {
        let private = self.private.clone();
        for generic in &self.function.sig.generics.params {
            let is_element =
                |name, it: &Parameter| it.tensor().is_some_and(|it| is_named(&it.element, name));
            let name = match generic {
                GenericParam::Lifetime(_) => continue,
                GenericParam::Type(ty)
                    if self.parameters.iter().any(|it| is_element(&ty.ident, it)) =>
                {
                    &ty.ident
                }
                _ => {
                    self.generics.params.push(generic.clone());
                    continue;
                }
            };
            let sets_it = |it: &&Parameter| {
                is_element(name, it) && it.tensor().is_some_and(|it| !it.is_optional)
            };
            let Some(set_by) = self.arguments().iter().position(sets_it) else {
                let message =
                    format!("no required input has elements of `{name}`, so nothing chooses it");
                return Err(Error::new(name.span(), message));
            };
            let choices = match listed.extract_if(.., |(listed, _)| listed == name).next() {
                Some((_, types)) => types.iter().map(|ty| quote!(#ty)).collect(),
                None => vec![quote!(f32), quote!(#private::f16), quote!(#private::bf16)],
            };
            self.element_types.push(ElementType { name: name.clone(), choices, set_by });
        }
        match listed.first() {
            Some((name, _)) => Err(Error::new(
                name.span(),
                format!("`{name}` is not a generic element type of this function"),
            )),
            None => Ok(()),
        }
    }

    fn arguments(&self) -> Vec<&Parameter> {
        self.parameters.iter().filter(|parameter| parameter.is_argument()).collect()
    }

    fn held(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| matches!(parameter.kind, Kind::Held))
    }

    fn expand(&self, face: Face) -> syn::Result<TokenStream> {
        let Self { function, private, .. } = self;
        let visibility = &function.vis;
        let name = &function.sig.ident;
        let (generics, generic_arguments, _) = self.generics.split_for_impl();
        let field_names = Vec::from_iter(self.held().map(|parameter| &parameter.name));
        let field_types = self.held().map(|parameter| &parameter.ty);
        let signature = self.signature()?;
        let run = self.run();
        let backward = match &self.backward {
            Some(path) => {
                let turbofish = generic_arguments.as_turbofish();
                let operation = quote_spanned!(path.span()=> #path #turbofish { #(#field_names: self.#field_names),* });
                quote!(::core::option::Option::Some(::std::boxed::Box::new(#operation)))
            }
            None => quote!(::core::option::Option::None),
        };
        let (outer, inner) = match face {
            Face::Tensors => (quote!(#function), None),
            Face::Candle => (candle::function(self), Some(function)),
        };
        Ok(quote! {
            #outer

            #[doc(hidden)]
            #[allow(non_camel_case_types)]
            #visibility struct #name #generics { #(pub #field_names: #field_types),* }

            impl #generics #private::Operation for #name #generic_arguments {
                #[inline]
                fn signature(&self) -> &'static #private::Signature {
                    const { &#signature }
                }

                #[inline]
                fn run(&self, call: &#private::Call<'_>) -> ::core::result::Result<(), #private::Error> {
                    #inner
                    #run
                }

                #[inline]
                fn backward(&self) -> ::core::option::Option<::std::boxed::Box<dyn #private::Operation>> {
                    #backward
                }
            }
        })
    }

    fn signature(&self) -> syn::Result<TokenStream> {
        let private = &self.private;
        let arguments = self.arguments();
        let shapes = Shapes { arguments: &arguments, private };
        let mut parameters = Vec::new();
        let mut outputs = Vec::new();
        for parameter in &self.parameters {
            let name = parameter.name.unraw().to_string();
            let ty = &parameter.ty;
            let form = |tensor: &Tensor| {
                let elements = self.elements(tensor);
                let pattern = shapes.pattern(parameter, tensor)?;
                let is_optional = tensor.is_optional;
                syn::Result::Ok(
                    quote!(#private::Form { elements: #elements, pattern: #pattern, is_optional: #is_optional }),
                )
            };
            match &parameter.kind {
                Kind::Input(tensor) => {
                    let form = form(tensor)?;
                    parameters.push(quote!(#private::Parameter { name: #name, kind: #private::Kind::Tensor(#form) }));
                }
                Kind::Number => parameters.push(quote!(#private::Parameter { name: #name, kind: <#ty as #private::Plain>::KIND })),
                Kind::Output(tensor) => {
                    let form = form(tensor)?;
                    let is_saved = tensor.is_saved;
                    outputs.push(quote!(#private::Output { name: #name, form: #form, is_saved: #is_saved }));
                }
                Kind::Held => {}
            }
        }

        let name = self.function.sig.ident.unraw().to_string();
        let docs = self.function.attrs.iter().filter_map(|attribute| match &attribute.meta {
            Meta::NameValue(pair) if pair.path.is_ident("doc") => Some(&pair.value),
            _ => None,
        });
        Ok(quote!(#private::Signature {
            name: #name,
            doc: ::core::concat!(#(#docs, "\n"),*),
            parameters: &[#(#parameters),*],
            outputs: &[#(#outputs),*],
        }))
    }

    fn elements(&self, tensor: &Tensor) -> TokenStream {
        let private = &self.private;
        let element = &tensor.element;
        match self.element_types.iter().find(|generic| is_named(element, &generic.name)) {
            Some(ElementType { choices, set_by, .. }) => {
                quote!(#private::Elements::Chosen { by: #set_by, among: &[#(#private::DType::of::<#choices>),*] })
            }
            None => quote!(#private::Elements::Fixed(#private::DType::of::<#element>)),
        }
    }

    /// Borrows the tensors of `call`, and calls the function with the element types that they have.
    fn run(&self) -> TokenStream {
        let private = &self.private;
        let mut borrows = Vec::new();
        let mut passed = Vec::new();
        let mut endings = Vec::new();
        for (index, parameter) in self.parameters.iter().enumerate() {
            let earlier = &self.parameters[..index];
            let argument = earlier.iter().filter(|it| it.is_argument()).count();
            let output = earlier.iter().filter(|it| it.is_output()).count();
            // The user's names could hide the function, or `call`.
            let lent = Ident::new(&format!("lent{index}"), Span::mixed_site());
            let required =
                |tensor: &Tensor| (!tensor.is_optional).then(|| quote!(.expect("it is required")));
            passed.push(match &parameter.kind {
                Kind::Input(tensor) => {
                    let required = required(tensor);
                    borrows.push(quote!(let #lent = call.input(#argument)?;));
                    quote!(#lent.as_ref().map(#private::Lent::to_read) #required)
                }
                Kind::Output(tensor) => {
                    let required = required(tensor);
                    borrows.push(quote!(let mut #lent = call.output(#output)?;));
                    endings.push(quote!(#lent.iter().try_for_each(#private::Lent::settle)?;));
                    quote!(#lent.as_mut().map(#private::Lent::to_write) #required)
                }
                Kind::Number => {
                    let ty = &parameter.ty;
                    quote!(<#ty as #private::Plain>::from_value(call.argument(#argument)).expect("it has been checked"))
                }
                Kind::Held => {
                    let name = &parameter.name;
                    quote!(self.#name)
                }
            });
        }

        let signature = &self.function.sig;
        let name = &signature.ident;
        let generics = signature.generics.params.iter().filter_map(|generic| match generic {
            GenericParam::Type(ty) => Some(&ty.ident),
            GenericParam::Const(constant) => Some(&constant.ident),
            GenericParam::Lifetime(_) => None,
        });
        let result = Ident::new("result", Span::mixed_site());
        let launch = quote_spanned!(signature.output.span()=> #name::<#(#generics),*>);
        let body = quote!({
            #(#borrows)*
            let #result: ::core::result::Result<(), #private::Error> = #launch(call.device(), #(#passed),*);
            #result?;
            #(#endings)*
            ::core::result::Result::Ok(())
        });
        self.element_types.iter().fold(body, |body, ElementType { name, choices, set_by }| {
            quote!({ #private::dispatch!(call.dtype(#set_by), for #name in [#(#choices),*] #body) })
        })
    }
}
