//! Methods that a kernel's numbers have and Rust's lack, such as `rsqrt`.
//!
//! They are inherent, so they win over a trait's method of the same name, which plain Rust would call.
//! Such a method in a `#[tile_fn] impl` is refused here. One that a plain `impl` gives the host's
//! number is refused where a kernel calls it, with the help of [`probes`].

use crate::types::{self, Types};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, GenericArgument, ImplItem, ItemImpl, Signature};

const FLOATS: &str = "f16 bf16 f32 f64";
const HALVES: &str = "f16 bf16";
const SMALL_FLOATS: &str = "tf32 f8e4m3 f8e5m2 f8e8m0 f4e2m1";
const SIGNED: &str = "i8 i16 i32 i64 isize";
const UNSIGNED: &str = "u8 u16 u32 u64 usize";

/// Groups of methods, each with the host types that lack them although a kernel's have them.
const LACKING: &[(&str, &[&str])] = &[
    ("bitcast cast", &[FLOATS, SMALL_FLOATS, SIGNED, UNSIGNED, "bool"]),
    ("select", &["bool"]),
    ("cast_with", &[FLOATS, SMALL_FLOATS]),
    ("from_f32 to_f32", &["f32 f64"]),
    (
        "add_with div_with erf erfc exp2_with exp_with max_with min_with mul_add_with mul_with \
         rsqrt rsqrt_with sigmoid sqrt_with sub_with tanh_with",
        &[FLOATS],
    ),
    (
        "abs acos asin atan atan2 atanh ceil cos cosh div_euclid exp exp2 exp_m1 floor fract hypot \
         ln ln_1p log10 log2 mul_add powf powi recip rem_euclid round round_ties_even sin sin_cos \
         sinh sqrt tan tanh trunc",
        &[HALVES],
    ),
    ("assume_multiple_of mul_high", &[SIGNED, UNSIGNED]),
    ("div_ceil is_multiple_of is_power_of_two next_multiple_of next_power_of_two", &[SIGNED]),
    ("is_negative is_positive unsigned_abs wrapping_abs", &[UNSIGNED]),
];

/// The methods that a tile takes by `&self`. A trait's method that takes `self` wins over these,
/// but one that takes a reference would not.
const BORROWING: &str = "acos argsort asin atan atanh exp_m1 flip hypot ln_1p matmul mean sigmoid \
    sin_cos sort take take_into top_k unpack_i4 unpack_u4";

/// The host types that lack `method`, where a kernel's have it.
fn lacking(method: &Ident) -> impl Iterator<Item = &'static str> {
    let method = method.to_string();
    let group = LACKING.iter().find(|(methods, _)| methods.split(' ').any(|name| name == method));
    group.into_iter().flat_map(|(_, types)| *types).flat_map(|types| types.split(' '))
}

/// The errors for the methods of a trait's `impl` that ours would hide.
pub(crate) fn refuse_in(types: &Types<'_>, item: &ItemImpl) -> TokenStream {
    if item.trait_.is_none() {
        return quote!();
    }
    if types::last_segment(&item.self_ty).is_some_and(|last| last.ident == "Tile") {
        let hidden = signatures(item).filter(|signature| is_hidden_on_tiles(signature));
        return hidden.map(|signature| refusal("tiles", &signature.ident)).collect();
    }
    let Some(number) = number_of(item) else { return quote!() };
    let is_parameter = item.generics.type_params().any(|param| param.ident == *number);
    if !types.is_element(number) && !is_parameter {
        return quote!();
    }
    let methods = signatures(item).map(|signature| &signature.ident);
    let is_hidden = |method: &&Ident| lacking(method).any(|ty| is_parameter || number == ty);
    methods.filter(is_hidden).map(|method| refusal("numbers", method)).collect()
}

fn signatures(item: &ItemImpl) -> impl Iterator<Item = &Signature> {
    item.items.iter().filter_map(|member| match member {
        ImplItem::Fn(function) => Some(&function.sig),
        _ => None,
    })
}

fn is_hidden_on_tiles(method: &Signature) -> bool {
    let borrows = method
        .receiver()
        .is_some_and(|receiver| receiver.to_token_stream().to_string().contains('&'));
    borrows && BORROWING.split(' ').any(|name| method.ident == name)
}

fn refusal(owners: &str, method: &Ident) -> TokenStream {
    let message = format!(
        "a kernel's {owners} have a method `{method}`, which would run in place of this one: give yours another name"
    );
    Error::new(method.span(), message).into_compile_error()
}

/// The name of the type that an `impl` is for, with any `Scalar<..>` taken off.
fn number_of(item: &ItemImpl) -> Option<&Ident> {
    let last = types::last_segment(&item.self_ty)?;
    match types::arguments(last)[..] {
        [GenericArgument::Type(number)] if last.ident == "Scalar" => types::as_ident(number),
        _ => types::as_ident(&item.self_ty),
    }
}

/// For a call of a method that some host types lack: an array that names each of those to which a
/// trait in scope gives it. `control/hidden.rs` in `cutile-lang` explains how, and has a last
/// resort for each of these methods.
pub(crate) fn probes(types: &Types<'_>, call: &syn::ExprMethodCall) -> Option<TokenStream> {
    let method = &call.method;
    lacking(method).next()?;
    let (last_resort, turbofish) = match &call.turbofish {
        None => (*["Takes0", "Takes1", "Takes2", "Takes3"].get(call.args.len())?, quote!()),
        Some(turbofish) => ("TakesType", conversion_target(types, call, turbofish)?),
    };
    let last_resort = Ident::new(last_resort, Span::call_site());
    let private = types.runtime.private(Span::call_site());
    let arguments: Vec<_> = call.args.iter().map(|_| quote!(loop {})).collect();
    let probe = |ty: TokenStream| {
        quote! {
            #private::has_method::<#ty, _>(if false {
                ::core::option::Option::Some(#private::any_number::<#ty>().#method #turbofish(#(#arguments),*))
            } else {
                ::core::option::Option::None
            })
        }
    };
    // A bound can give a type parameter the method, although its trait is not in scope.
    let parameters = types.elements_with_other_bounds().iter().map(|name| quote!(#name));
    let probes = lacking(method).map(|name| host_type(types, name)).chain(parameters).map(probe);
    Some(quote_spanned! {method.span()=> {
        #[allow(unused_imports)]
        use #private::#last_resort as _;
        #[allow(unstable_name_collisions)]
        let hiding = [#(#probes),*];
        hiding
    }})
}

/// The `::<U>` for the probes of a conversion. No other method of ours takes one, so any other call
/// that has one is not of ours.
fn conversion_target(
    types: &Types<'_>,
    call: &syn::ExprMethodCall,
    turbofish: &syn::AngleBracketedGenericArguments,
) -> Option<TokenStream> {
    let arity = match call.method.to_string().as_str() {
        "cast" | "bitcast" => 0,
        "cast_with" => 1,
        _ => return None,
    };
    let [GenericArgument::Type(target)] = turbofish.args.iter().collect::<Vec<_>>()[..] else {
        return None;
    };
    // Any other name may be a constant's, or `_`. Which type it is does not change the method.
    let target = match types::as_ident(target) {
        Some(name) if types.is_element(name) => quote!(#name),
        _ => quote!(::core::primitive::f32),
    };
    (call.args.len() == arity).then(|| quote!(::<#target>))
}

/// For the path `number::method`: a statement that refuses it if plain Rust would find a trait's
/// method there. rustc itself refuses a trait in scope, as ambiguous with the last resort.
pub(crate) fn path_probe(types: &Types<'_>, number: &Ident, method: &Ident) -> Option<TokenStream> {
    let is_parameter = !types::is_primitive(number);
    lacking(method).find(|ty| is_parameter || number == ty)?;
    let span = method.span();
    let private = types.runtime.private(span);
    let name = method.to_string();
    Some(quote_spanned! {span=>
        #[allow(unused_imports)]
        use #private::Takes0 as _;
        #[allow(unstable_name_collisions)]
        let () = #private::unhidden_path(#name, <#number>::#method);
    })
}

fn host_type(types: &Types<'_>, name: &str) -> TokenStream {
    let ty = Ident::new(name, Span::call_site());
    if HALVES.split(' ').chain(SMALL_FLOATS.split(' ')).any(|ours| ours == name) {
        let root = types.runtime.root(Span::call_site());
        quote!(#root::#ty)
    } else {
        quote!(::core::primitive::#ty)
    }
}
