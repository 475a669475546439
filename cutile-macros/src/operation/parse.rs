//! What the options and the signature of an `#[operation]` say.

use proc_macro2::TokenStream;
use syn::{
    Attribute, Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Pat, Path, PathArguments, Token,
    Type, bracketed,
    parse::{ParseStream, Parser},
    punctuated::Punctuated,
};

/// What stands in the attribute's parentheses.
#[derive(Default)]
pub(super) struct Options {
    pub backward: Option<Path>,
    /// Each `T in [..]`.
    pub element_types: Vec<(Ident, Vec<Type>)>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> syn::Result<Self> {
        let mut options = Self::default();
        let parser = |input: ParseStream<'_>| {
            while !input.is_empty() {
                options.parse_one(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        parser.parse2(tokens).map(|()| options)
    }

    fn parse_one(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let name: Ident = input.parse()?;
        let is_repeated = if input.parse::<Option<Token![in]>>()?.is_some() {
            let list;
            bracketed!(list in input);
            let types = Punctuated::<Type, Token![,]>::parse_terminated(&list)?;
            if types.is_empty() {
                return Err(Error::new(name.span(), "list at least one element type"));
            }
            let is_repeated = self.element_types.iter().any(|(earlier, _)| *earlier == name);
            self.element_types.push((name.clone(), types.into_iter().collect()));
            is_repeated
        } else if name == "backward" {
            input.parse::<Token![=]>()?;
            self.backward.replace(input.parse()?).is_some()
        } else {
            let message =
                "expected `backward = function`, or element types as in `T in [f32, bf16]`";
            return Err(Error::new(name.span(), message));
        };
        if is_repeated {
            return Err(Error::new(name.span(), format!("`{name}` is given twice")));
        }
        Ok(())
    }
}

/// A parameter after the device.
pub(super) struct Parameter {
    pub name: Ident,
    pub ty: Type,
    pub kind: Kind,
}

pub(super) enum Kind {
    Input(Box<Tensor>),
    Output(Box<Tensor>),
    /// A number or a `bool`.
    Number,
    /// A value whose type is generic, such as a `#[tile_fn]`. It is a field of the operation.
    Held,
}

pub(super) struct Tensor {
    pub element: Type,
    pub rank: usize,
    pub is_optional: bool,
    pub is_saved: bool,
    pub shape: Shape,
}

pub(super) enum Shape {
    Unstated,
    /// `#[shape(.., n)]`
    Axes(Vec<Expr>),
    /// `#[like(x)]`
    Like(Ident),
}

impl Parameter {
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.kind {
            Kind::Input(tensor) | Kind::Output(tensor) => Some(tensor),
            Kind::Number | Kind::Held => None,
        }
    }

    /// Whether a caller passes it.
    pub fn is_argument(&self) -> bool {
        matches!(self.kind, Kind::Input(_) | Kind::Number)
    }

    pub fn is_output(&self) -> bool {
        matches!(self.kind, Kind::Output(_))
    }
}

/// Takes our attributes off the parameters of `function`, and gives those of each.
pub(super) fn take_attributes(function: &mut ItemFn) -> Vec<Vec<Attribute>> {
    let is_ours = |attribute: &mut Attribute| {
        ["shape", "like", "saved"].iter().any(|name| attribute.path().is_ident(name))
    };
    let take = |input: &mut FnArg| match input {
        FnArg::Typed(typed) => typed.attrs.extract_if(.., is_ours).collect(),
        FnArg::Receiver(_) => Vec::new(),
    };
    function.sig.inputs.iter_mut().map(take).collect()
}

pub(super) fn parameters(
    function: &ItemFn,
    attributes: &[Vec<Attribute>],
) -> syn::Result<Vec<Parameter>> {
    let signature = &function.sig;
    let takes_a_device = matches!(signature.inputs.first(), Some(FnArg::Typed(first))
        if matches!(&*first.ty, Type::Reference(to) if generic(&to.elem, "Tensor").is_none() && to.mutability.is_none()));
    if !takes_a_device {
        let message = "the first parameter of an operation is `device: &Device`";
        return Err(Error::new_spanned(&signature.ident, message));
    }

    let mut parameters = Vec::new();
    for (input, attributes) in signature.inputs.iter().zip(attributes).skip(1) {
        let FnArg::Typed(typed) = input else { continue };
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new_spanned(&typed.pat, "a parameter of an operation needs a name"));
        };
        let is_generic = signature.generics.type_params().any(|it| is_named(&typed.ty, &it.ident));
        let kind = if is_generic { Kind::Held } else { kind(&typed.ty, attributes)? };
        let parameter = Parameter { name: pattern.ident.clone(), ty: (*typed.ty).clone(), kind };
        if let (None, Some(attribute)) = (parameter.tensor(), attributes.first()) {
            return Err(Error::new_spanned(attribute, "only a tensor takes this attribute"));
        }
        parameters.push(parameter);
    }
    Ok(parameters)
}

fn kind(ty: &Type, attributes: &[Attribute]) -> syn::Result<Kind> {
    let optional = match generic(ty, "Option").as_deref() {
        Some([GenericArgument::Type(inner)]) => Some(inner),
        _ => None,
    };
    // Which types are numbers is for a trait to say.
    let Type::Reference(reference) = optional.unwrap_or(ty) else { return Ok(Kind::Number) };
    let is_output = reference.mutability.is_some();
    let arguments = generic(&reference.elem, if is_output { "TensorMut" } else { "Tensor" });
    let Some([GenericArgument::Type(element), GenericArgument::Const(Expr::Lit(rank))]) =
        arguments.as_deref()
    else {
        let message = "write an input as `&Tensor<T, 2>` and an output as `&mut TensorMut<T, 2>`, with a number for the rank";
        return Err(Error::new_spanned(ty, message));
    };
    let rank: syn::LitInt = syn::parse2(quote::quote!(#rank))?;
    let mut tensor = Box::new(Tensor {
        element: element.clone(),
        rank: rank.base10_parse()?,
        is_optional: optional.is_some(),
        is_saved: false,
        shape: Shape::Unstated,
    });
    for attribute in attributes {
        apply(attribute, &mut tensor, is_output)?;
    }
    Ok(if is_output { Kind::Output(tensor) } else { Kind::Input(tensor) })
}

fn apply(attribute: &Attribute, tensor: &mut Tensor, is_output: bool) -> syn::Result<()> {
    if attribute.path().is_ident("saved") {
        attribute.meta.require_path_only()?;
        if !is_output {
            let message = "`#[saved]` is for an output that only the backward pass reads; inputs are saved as it needs them";
            return Err(Error::new_spanned(attribute, message));
        }
        tensor.is_saved = true;
    } else if !matches!(tensor.shape, Shape::Unstated) {
        return Err(Error::new_spanned(attribute, "this tensor already has a shape"));
    } else if attribute.path().is_ident("like") {
        tensor.shape = Shape::Like(attribute.parse_args()?);
    } else {
        let axes = attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
        tensor.shape = Shape::Axes(axes.into_iter().collect());
    }
    Ok(())
}

/// The generic arguments of `ty`, if the last segment of its path is `name`.
fn generic<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a GenericArgument>> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    Some(arguments.args.iter().collect())
}

/// Whether `ty` is the one word `name`.
pub(super) fn is_named(ty: &Type, name: &Ident) -> bool {
    match ty {
        Type::Group(group) => is_named(&group.elem, name),
        Type::Path(path) => path.path.is_ident(name),
        _ => false,
    }
}
