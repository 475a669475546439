//! What syntax shows of the types in an item: which are generic, and which are element types.

use crate::runtime::Runtime;
use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{
    GenericArgument, GenericParam, Generics, Path, PathArguments, PathSegment, Type,
    TypeParamBound, WherePredicate,
    visit::{self, Visit},
};

pub(crate) const INTEGERS: &[&str] =
    &["i8", "i16", "i32", "i64", "isize", "u8", "u16", "u32", "u64", "usize"];
const OTHER_ELEMENTS: &[&str] =
    &["bool", "f16", "bf16", "tf32", "f32", "f64", "f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1"];
/// The traits that only element types have.
const ELEMENT_TRAITS: &[&str] = &[
    "Element",
    "Number",
    "Signed",
    "Bits",
    "Integer",
    "Float",
    "AnyFloat",
    "Mma",
    "ScaledMma",
    "AtomicNumber",
    "AtomicWord",
    "AtomicBits",
];
/// Our types whose first argument is an element type, and is followed by a shape or a rank.
const CONTAINERS: &[&str] =
    &["Tile", "Tensor", "Tiles", "Out", "Band", "Dealt", "Atomic", "Ptr", "In", "InOut"];

pub(crate) fn is_one_of(ident: &Ident, names: &[&str]) -> bool {
    names.iter().any(|name| ident == name)
}

/// Whether `name` is that of an element type itself, such as `f32`.
pub(crate) fn is_primitive(name: &Ident) -> bool {
    is_one_of(name, INTEGERS) || is_one_of(name, OTHER_ELEMENTS)
}

/// The error for a path through a type that changes behind a shared reference, which the `Fn` bound
/// of a region would let pass.
pub(crate) fn refuse_cell(path: &Path) -> Option<syn::Error> {
    const CELLS: &[&str] = &["Cell", "RefCell", "OnceCell", "UnsafeCell", "Mutex", "RwLock"];
    let cell = &path.segments.iter().find(|segment| is_one_of(&segment.ident, CELLS))?.ident;
    let message =
        format!("a kernel cannot follow changes made through a `{cell}`: use a `mut` variable");
    Some(syn::Error::new(cell.span(), message))
}

/// The type inside parentheses, or inside the invisible group that `macro_rules!` puts around a `$ty`.
pub(crate) fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

/// The `B<T>` of `a::B<T>`.
pub(crate) fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.segments.last(),
        _ => None,
    }
}

/// The name that is all of `ty`.
pub(crate) fn as_ident(ty: &Type) -> Option<&Ident> {
    match bare(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}

/// What stands in the angle brackets of `segment`.
pub(crate) fn arguments(segment: &PathSegment) -> Vec<&GenericArgument> {
    match &segment.arguments {
        PathArguments::AngleBracketed(arguments) => arguments.args.iter().collect(),
        _ => Vec::new(),
    }
}

/// The `T` of a type that is written as `Option<T>`.
pub(crate) fn optional_mut(ty: &mut Type) -> Option<&mut Type> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last_mut().filter(|last| last.ident == "Option")?;
    let PathArguments::AngleBracketed(arguments) = &mut last.arguments else { return None };
    match arguments.args.first_mut()? {
        GenericArgument::Type(item) => Some(item),
        _ => None,
    }
}

/// `param`, as the argument that passes it on. A constant is in braces: without them, rustc would
/// take a type of the same name.
pub(crate) fn as_argument(param: &GenericParam) -> TokenStream {
    match param {
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(#ident),
        GenericParam::Const(syn::ConstParam { ident, .. }) => quote!({ #ident }),
        GenericParam::Lifetime(syn::LifetimeParam { lifetime, .. }) => quote!(#lifetime),
    }
}

/// The bounds of the type parameter `name`, both beside it and in the `where` clause.
fn bounds_of<'a>(generics: &'a Generics, name: &Ident) -> Vec<&'a TypeParamBound> {
    let mut bounds = Vec::new();
    for param in generics.type_params().filter(|param| param.ident == *name) {
        bounds.extend(&param.bounds);
    }
    for predicate in generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
        if let WherePredicate::Type(predicate) = predicate
            && as_ident(&predicate.bounded_ty) == Some(name)
        {
            bounds.extend(&predicate.bounds);
        }
    }
    bounds
}

/// Whether `bound` is one of `traits`, going by its last name.
pub(crate) fn is_trait(bound: &TypeParamBound, traits: &[&str]) -> bool {
    let TypeParamBound::Trait(bound) = bound else { return false };
    bound.path.segments.last().is_some_and(|last| is_one_of(&last.ident, traits))
}

/// Whether the type parameter `name` is bound by one of `traits`.
pub(crate) fn is_bound_by(generics: &Generics, name: &Ident, traits: &[&str]) -> bool {
    bounds_of(generics, name).into_iter().any(|bound| is_trait(bound, traits))
}

/// An argument that surely meets all the bounds of `param`, if one is known.
fn stand_in_for(generics: &Generics, param: &GenericParam) -> Option<(Ident, GenericArgument)> {
    const OF_F32: &[&str] = &["Element", "Number", "Signed", "AnyFloat", "Float", "Mma", "Copy"];
    const OF_I32: &[&str] = &["Element", "Number", "Signed", "Bits", "Integer", "Copy"];
    if generics.where_clause.is_some() {
        return None;
    }
    match param {
        GenericParam::Const(param) if as_ident(&param.ty).is_some_and(|ty| ty == "usize") => {
            Some((param.ident.clone(), syn::parse_quote!(1)))
        }
        GenericParam::Type(param) if is_bound_by(generics, &param.ident, ELEMENT_TRAITS) => {
            let asks_only = |traits| param.bounds.iter().all(|bound| is_trait(bound, traits));
            let argument = if asks_only(OF_F32) {
                syn::parse_quote!(::core::primitive::f32)
            } else if asks_only(OF_I32) {
                syn::parse_quote!(::core::primitive::i32)
            } else {
                return None;
            };
            Some((param.ident.clone(), argument))
        }
        _ => None,
    }
}

/// The generic parameters in scope.
#[derive(Clone)]
pub(crate) struct Types<'a> {
    pub(crate) runtime: &'a Runtime,
    /// The type parameters.
    generics: Vec<Ident>,
    /// Those of them that are element types.
    elements: Vec<Ident>,
    /// Those with a bound that makes them element types, and with another that is not ours.
    elements_with_other_bounds: Vec<Ident>,
    /// See [`stand_in`](Self::stand_in).
    stand_ins: Vec<(Ident, GenericArgument)>,
}

impl<'a> Types<'a> {
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        Self {
            runtime,
            generics: Vec::new(),
            elements: Vec::new(),
            elements_with_other_bounds: Vec::new(),
            stand_ins: Vec::new(),
        }
    }

    /// Brings an item's parameters into scope.
    pub(crate) fn with_generics(mut self, generics: &Generics) -> Self {
        for param in generics.type_params() {
            self.generics.push(param.ident.clone());
            if is_bound_by(generics, &param.ident, ELEMENT_TRAITS) {
                self.elements.push(param.ident.clone());
                let bounds = bounds_of(generics, &param.ident);
                if !bounds.into_iter().all(|bound| is_trait(bound, ELEMENT_TRAITS)) {
                    self.elements_with_other_bounds.push(param.ident.clone());
                }
            }
        }
        // A method's `where` clause can add to the bounds of its `impl`'s parameters.
        if generics.where_clause.is_some() {
            self.stand_ins.clear();
        }
        self.stand_ins
            .extend(generics.params.iter().filter_map(|param| stand_in_for(generics, param)));
        self
    }

    /// As [`with_generics`](Self::with_generics), and also counts `T` as an element type wherever the
    /// signature has a `Tile<T, _>` or the like.
    pub(crate) fn with_signature(self, signature: &syn::Signature) -> Self {
        let mut types = self.with_generics(&signature.generics);
        types.visit_signature(signature);
        types
    }

    pub(crate) fn elements_with_other_bounds(&self) -> &[Ident] {
        &self.elements_with_other_bounds
    }

    pub(crate) fn is_element(&self, name: &Ident) -> bool {
        is_primitive(name) || self.elements.contains(name)
    }

    /// Whether `name` may be a type parameter. A name such as `T` counts even if it is not known to
    /// be one: it may belong to an `impl` that the macro is not shown.
    pub(crate) fn is_generic(&self, name: &Ident) -> bool {
        let is_one_letter =
            name.to_string().trim_end_matches(|c: char| c.is_ascii_digit()).len() == 1;
        name == "Self" || self.generics.contains(name) || is_one_letter
    }

    /// An argument that can take the place of the generic parameter `name`, in a constant, where
    /// Rust allows no generic parameter.
    pub(crate) fn stand_in(&self, name: &Ident) -> Option<&GenericArgument> {
        self.stand_ins.iter().find(|(param, _)| param == name).map(|(_, argument)| argument)
    }
}

/// Finds the element types among the arguments of [`CONTAINERS`] and of `Scalar`.
impl Visit<'_> for Types<'_> {
    fn visit_path_segment(&mut self, segment: &PathSegment) {
        match arguments(segment)[..] {
            [GenericArgument::Type(element)] if segment.ident == "Scalar" => {
                self.elements.extend(as_ident(element).cloned());
            }
            [GenericArgument::Type(element), _, ..] if is_one_of(&segment.ident, CONTAINERS) => {
                self.elements.extend(as_ident(element).cloned());
            }
            _ => {}
        }
        visit::visit_path_segment(self, segment);
    }
}
