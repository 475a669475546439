//! *Staging* turns a type that the user wrote into the type that stands for it in a kernel.
//!
//! ```text
//! f32                Scalar<f32>
//! [usize; 2]         [Scalar<usize>; 2]
//! &Tensor<f32, 2>    In<f32, 2>
//! Settings           <Settings as Staged<{ Probe::<Settings>::IS_PARAMETER }>>::InKernel
//! ```
//!
//! The last line is how the macro asks rustc. `Settings` may be an alias of a number or of an input,
//! or a `KernelArg` struct, all of which change, or any other type, which stays as it is.

use crate::types::{self, Types};
use proc_macro2::Ident;
use quote::quote_spanned;
use syn::{
    GenericArgument, GenericParam, Generics, Path, PathArguments, PathSegment, Type,
    WherePredicate,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

impl Types<'_> {
    /// Stages `ty`, and leaves its references and generic types in view. A struct's fields and the
    /// signature of a function that returns a borrow need that: rustc infers variance, and ties
    /// lifetimes together, only outside a projection.
    pub(crate) fn stage(&self, ty: &mut Type) {
        Stage { types: self, may_project_all: false }.visit_type_mut(ty);
    }

    /// Stages `ty`, and asks rustc about its references and generic types too. So `&Matrix` becomes
    /// an input if `Matrix` is an alias of a tensor.
    pub(crate) fn stage_fully(&self, ty: &mut Type) {
        Stage { types: self, may_project_all: true }.visit_type_mut(ty);
    }

    /// Stages the arguments and result of each `Fn(..) -> ..` bound.
    pub(crate) fn stage_bounds(&self, generics: &mut Generics) {
        let mut stage = Stage { types: self, may_project_all: false };
        for param in &mut generics.params {
            if let GenericParam::Type(param) = param {
                param.bounds.iter_mut().for_each(|bound| stage.visit_type_param_bound_mut(bound));
            }
        }
        for predicate in generics.where_clause.iter_mut().flat_map(|clause| &mut clause.predicates)
        {
            if let WherePredicate::Type(syn::PredicateType { bounds, .. }) = predicate {
                bounds.iter_mut().for_each(|bound| stage.visit_type_param_bound_mut(bound));
            }
        }
    }

    /// Stages the arguments of an operator trait, as in `impl Mul<f32> for ..`.
    pub(crate) fn stage_operator(&self, path: &mut Path) {
        const OPERATORS: &[&str] =
            &["Add", "Sub", "Mul", "Div", "Rem", "BitAnd", "BitOr", "BitXor", "Shl", "Shr", "From"];
        if let Some(PathSegment { ident, arguments: PathArguments::AngleBracketed(arguments) }) =
            path.segments.last_mut()
            && OPERATORS.contains(&ident.to_string().trim_end_matches("Assign"))
        {
            for argument in &mut arguments.args {
                if let GenericArgument::Type(ty) = argument {
                    self.stage_element(ty);
                }
            }
        }
    }

    /// Stages `ty` only if it is an element type.
    pub(crate) fn stage_element(&self, ty: &mut Type) {
        if types::as_ident(ty).is_some_and(|name| self.is_element(name)) {
            let root = self.runtime.root(ty.span());
            *ty = Type::Verbatim(quote_spanned!(ty.span()=> #root::Scalar<#ty>));
        }
    }
}

struct Stage<'a> {
    types: &'a Types<'a>,
    /// Whether a reference, or a type with arguments, may go inside a projection.
    may_project_all: bool,
}

impl Stage<'_> {
    /// The path to ask rustc about in place of the named type `ty`. The question is a constant, which
    /// cannot name a generic parameter, so each is replaced by a stand-in. There is no such path if
    /// some part of `ty` may be generic and has none.
    fn probe_path(&self, ty: &Type) -> Option<Path> {
        let Type::Path(syn::TypePath { qself: None, path, .. }) = types::bare(ty) else {
            return None;
        };
        let first = &path.segments[0].ident;
        if self.types.is_generic(first) || self.types.is_element(first) {
            return None;
        }
        let mut path = path.clone();
        for segment in &mut path.segments {
            match &mut segment.arguments {
                PathArguments::None => {}
                // An `Option` is staged from within.
                PathArguments::AngleBracketed(arguments)
                    if self.may_project_all && segment.ident != "Option" =>
                {
                    for argument in &mut arguments.args {
                        *argument = self.probe_argument(argument)?;
                    }
                }
                _ => return None,
            }
        }
        Some(path)
    }

    fn probe_argument(&self, argument: &GenericArgument) -> Option<GenericArgument> {
        match argument {
            GenericArgument::Lifetime(_) => Some(syn::parse_quote!('static)),
            GenericArgument::Const(syn::Expr::Lit(_)) => Some(argument.clone()),
            GenericArgument::Type(ty) => match types::as_ident(ty)? {
                name if types::is_primitive(name) => Some(argument.clone()),
                name => self.types.stand_in(name).cloned(),
            },
            _ => None,
        }
    }

    /// The type that stands for `ty` in a kernel if `probe` is a parameter's type, and else `ty`.
    fn project(&self, ty: &Type, probe: &Type) -> Type {
        let span = probe.span();
        let private = self.types.runtime.private(span);
        Type::Verbatim(quote_spanned! {span=>
            <#ty as #private::Staged<{
                #[allow(unused_imports)]
                use #private::ProbeFallback as _;
                #private::Probe::<#probe>::IS_PARAMETER
            }>>::InKernel
        })
    }

    /// `In<T, R>` or `InOut<T, R>`, if `reference` is written as one to a `Tensor<T, R>`.
    fn written_tensor(&self, reference: &syn::TypeReference) -> Option<Type> {
        let tensor = types::last_segment(&reference.elem)?;
        if tensor.ident != "Tensor" || types::arguments(tensor).len() != 2 {
            return None;
        }
        let span = reference.span();
        let root = self.types.runtime.root(span);
        let name = Ident::new(if reference.mutability.is_some() { "InOut" } else { "In" }, span);
        let arguments = &tensor.arguments;
        Some(Type::Verbatim(quote_spanned!(span=> #root::#name #arguments)))
    }

    /// What replaces `reference`, if anything does. Otherwise its target has been staged.
    fn reference(&mut self, reference: &mut syn::TypeReference) -> Option<Type> {
        // A `&mut` must stay in view, since the regions of a body reborrow it.
        let may_project = self.may_project_all && reference.mutability.is_none();
        let Some(target) = self.probe_path(&reference.elem).filter(|_| may_project) else {
            let tensor = self.written_tensor(reference);
            self.visit_type_mut(&mut reference.elem);
            return tensor;
        };
        let probe = syn::parse_quote_spanned!(reference.span()=> &#target);
        self.visit_type_mut(&mut reference.elem);
        Some(self.project(&Type::Reference(reference.clone()), &probe))
    }

    /// A type that is only the error for `ty`, if that is a `Cell<..>` or the like.
    fn refuse_cell(&self, ty: &Type) -> Option<Type> {
        let Type::Path(syn::TypePath { path, .. }) = ty else { return None };
        if path.segments.last()?.arguments.is_none() {
            return None;
        }
        let error = types::refuse_cell(path)?.into_compile_error();
        let private = self.types.runtime.private(ty.span());
        // rustc says nothing more of a type whose constant has an error.
        Some(Type::Verbatim(
            quote_spanned!(ty.span()=> <() as #private::Staged<{ #error }>>::InKernel),
        ))
    }
}

impl VisitMut for Stage<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        self.types.stage_element(ty);
        if let Some(error) = self.refuse_cell(ty) {
            *ty = error;
        } else if let Type::Reference(reference) = ty {
            if let Some(staged) = self.reference(reference) {
                *ty = staged;
            }
        } else if let Type::Path(_) = ty
            && let Some(probe) = self.probe_path(ty)
        {
            *ty = self.project(ty, &syn::parse_quote!(#probe));
        } else {
            visit_mut::visit_type_mut(self, ty);
        }
    }

    /// The arguments of most types name element types as they are, as in `Tile<f32, _>`.
    fn visit_path_segment_mut(&mut self, segment: &mut PathSegment) {
        if segment.ident == "Option" {
            visit_mut::visit_path_segment_mut(self, segment);
        } else if matches!(segment.arguments, PathArguments::Parenthesized(_)) {
            // The result of `Fn(&A) -> &B` borrows from its argument.
            Stage { may_project_all: false, ..*self }
                .visit_path_arguments_mut(&mut segment.arguments);
        }
    }

    fn visit_type_fn_ptr_mut(&mut self, pointer: &mut syn::TypeFnPtr) {
        visit_mut::visit_type_fn_ptr_mut(&mut Stage { may_project_all: false, ..*self }, pointer);
    }

    fn visit_qself_mut(&mut self, _: &mut syn::QSelf) {}

    fn visit_expr_mut(&mut self, _: &mut syn::Expr) {}
}
