//! One parameter of a kernel, as the launcher takes it and as the body sees it.
//!
//! What a type means is for rustc to say, since it may be an alias or the user's own. So each side
//! is written as a use of a trait, of which `Parameter` in `cutile-lang` is the root:
//!
//! ```text
//! in the kernel     in the launcher                       in the body
//! x: &Matrix        x: &'launch impl AsInput<Matrix>      declare::<&Matrix>(..)
//! y: Row<B>         y: Host<'launch, Row<B>>              declare::<Row<B>>(..)
//! z: [&Matrix; 2]   z: Host<'launch, Each<&Matrix, 2>>    declare::<Each<&Matrix, 2>>(..)
//! ```
//!
//! If `Row<B>` is an output, that `Host` is `&'launch mut dyn AsOutput<Tensor<..>>`. If it is a
//! number or a struct of numbers, it is `Row<B>` itself.

use crate::{
    hygiene::hidden,
    types::{self, Types},
    validate,
};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Generics, Type, ext::IdentExt, spanned::Spanned};

/// The code that is generated for one parameter.
pub(crate) struct Parameter {
    /// Its type in the launcher.
    pub(crate) host_type: TokenStream,
    /// The launcher's expression that adds it to [`arguments`].
    pub(crate) pass: TokenStream,
    /// The expression that adds it to [`signature`] while the kernel is lowered, and gives its value.
    pub(crate) declare: TokenStream,
}

/// The launcher's variable that collects the arguments of a launch.
pub(crate) fn arguments() -> Ident {
    hidden("arguments", Span::call_site())
}

/// The body's variable that collects the parameters of the IR.
pub(crate) fn signature() -> Ident {
    hidden("signature", Span::call_site())
}

impl Parameter {
    /// For the parameter `name: ty` of a kernel with these `generics`.
    pub(crate) fn new(
        types: &Types<'_>,
        generics: &Generics,
        name: &Ident,
        ty: &Type,
    ) -> syn::Result<Self> {
        validate::parameter(ty, generics)?;
        if types::as_ident(ty).is_some_and(|ty| types::is_bound_by(generics, ty, &["Fn"])) {
            return Ok(Self::function(name, ty));
        }
        if is_surely_a_value(types, generics, ty) {
            return Ok(Self::value(types, name, ty));
        }

        // Each piece spans the whole type, so that rustc reports a wrong type once.
        let (start, end) = span_ends(ty);
        let private = types.runtime.private(start);
        let as_parameter = |item: TokenStream| quote_spanned!(start=> #private::#item);
        let mut arguments = arguments();
        arguments.set_span(arguments.span().located_at(start));
        let mut argument = name.clone();
        argument.set_span(name.span().located_at(start));

        let asked = with_arrays_as_each(types, ty);

        // `impl` and not `&Tensor`, since a view would not coerce to that.
        let borrowed = |mutability: TokenStream, bound: TokenStream| {
            let host_type = quote_spanned!(start=> &'launch #mutability impl #bound);
            (host_type, quote_spanned!(start=> <_ as #bound>::pass(#argument, #arguments)))
        };
        let generic = |item: &str, arguments: TokenStream| {
            let item = Ident::new(item, start);
            as_parameter(quote_spanned!(end=> #item::<#arguments>))
        };
        let output = |tensor| borrowed(quote!(mut), generic("AsOutput", tensor));
        let (host_type, pass) = match types::bare(ty) {
            Type::Reference(syn::TypeReference { mutability: None, elem, .. }) => {
                borrowed(quote!(), generic("AsInput", quote!(#elem)))
            }
            Type::Reference(syn::TypeReference { elem, .. }) => output(quote!(#elem)),
            _ if is_written_as_an_output(types, generics, ty) => {
                output(generic("TensorOf", quote!(#ty)))
            }
            _ => {
                let pass = generic("pass", quote!(#asked));
                (
                    generic("Host", quote!('launch, #asked)),
                    quote_spanned!(end=> #pass(#argument, #arguments)),
                )
            }
        };
        let declare = generic("declare", quote!(#asked));
        let signature = signature();
        let text = name.unraw().to_string();
        Ok(Self { host_type, pass, declare: quote_spanned!(end=> #declare(#signature, #text)) })
    }

    /// A function is inlined, so a launch has nothing to pass.
    fn function(name: &Ident, ty: &Type) -> Self {
        let signature = signature();
        Self {
            host_type: quote!(#ty),
            pass: quote!(let _ = #name),
            // This is sound because only the launcher, which was given such a value, leads here.
            declare: quote!(unsafe { #signature.function::<#ty>() }),
        }
    }

    /// The launcher takes the type itself and no projection of it, so that a caller's `T` can be
    /// inferred from the argument.
    fn value(types: &Types<'_>, name: &Ident, ty: &Type) -> Self {
        let span = ty.span();
        let root = types.runtime.root(span);
        let as_argument = quote_spanned!(span=> <#ty as #root::KernelArg>);
        let arguments = arguments();
        let signature = signature();
        Self {
            host_type: quote!(#ty),
            pass: quote_spanned!(span=> #as_argument::pass(&#name, &mut |slot| #arguments.slot(slot))),
            declare: quote_spanned!(span=> #as_argument::declare(#signature)),
        }
    }
}

/// Whether `ty` is a number, a type parameter, a tuple, or an array of such, none of which can hold
/// a tensor.
fn is_surely_a_value(types: &Types<'_>, generics: &Generics, ty: &Type) -> bool {
    let is_parameter = |name: &Ident| generics.type_params().any(|param| param.ident == *name);
    match types::bare(ty) {
        Type::Tuple(_) => true,
        Type::Array(array) => is_surely_a_value(types, generics, &array.elem),
        _ => types::as_ident(ty).is_some_and(|name| types.is_element(name) || is_parameter(name)),
    }
}

/// `ty` with `Each<P, N>` in place of `[P; N]`, where that is all of it or lies in its `Option`s.
fn with_arrays_as_each(types: &Types<'_>, ty: &Type) -> Type {
    let mut ty = types::bare(ty).clone();
    if let Type::Array(syn::TypeArray { elem, len, .. }) = &ty {
        let private = types.runtime.private(ty.span());
        let item = with_arrays_as_each(types, elem);
        // Braces that had the user's span would be reported as needless.
        let len = quote!({ #len });
        return Type::Verbatim(quote_spanned!(ty.span()=> #private::Each<#item, #len>));
    }
    if let Some(item) = types::optional_mut(&mut ty) {
        *item = with_arrays_as_each(types, item);
    }
    ty
}

/// Whether `ty` has both the name and the arguments of one of our outputs.
///
/// The launcher then writes its `&'launch mut` out. That does not change what the parameter means,
/// but rustc makes a function generic over a lifetime at each call only if it can see the lifetime
/// outside a projection. Without that, `let f = kernel::<4>;` could not be called for two borrows.
fn is_written_as_an_output(types: &Types<'_>, generics: &Generics, ty: &Type) -> bool {
    let Some(last) = types::last_segment(ty) else { return false };
    let is_value = |argument: &syn::GenericArgument| match argument {
        syn::GenericArgument::Type(ty) => is_surely_a_value(types, generics, ty),
        _ => false,
    };
    match (last.ident.to_string().as_str(), &types::arguments(last)[..]) {
        ("Out" | "Dealt" | "Atomic", [_, second]) | ("Band", [_, second, _]) => !is_value(second),
        _ => false,
    }
}

/// The spans of the first and the last token of `ty`. Stable Rust cannot join them, but rustc gives
/// code that begins with one and ends with the other the span of the whole.
fn span_ends(ty: &Type) -> (Span, Span) {
    let last = ty.to_token_stream().into_iter().last();
    (ty.span(), last.map_or(ty.span(), |token| token.span()))
}
