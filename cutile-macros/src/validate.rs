//! Mistakes in a kernel's signature. Left to rustc, each would be reported once for every use of the
//! type in the generated code.

use crate::{shape, types, types::Types};
use syn::{
    Error, Expr, GenericArgument, Lit, PathSegment, ReturnType, Signature, Type, WherePredicate,
    visit::Visit,
};

/// Checks all but the parameters.
pub(crate) fn kernel(types: &Types<'_>, item: &syn::ItemFn) -> syn::Result<()> {
    let signature = &item.sig;
    if let Some(receiver) = signature.receiver() {
        let message = "a kernel cannot take `self`: make it a free function";
        return Err(Error::new_spanned(receiver, message));
    }
    if let Some(lifetime) = signature.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a kernel has no lifetime parameters"));
    }
    if let ReturnType::Type(_, ty) = &signature.output
        && !matches!(types::bare(ty), Type::Tuple(unit) if unit.elems.is_empty())
    {
        let message = "a kernel returns nothing: store its result to an `Out` parameter";
        return Err(Error::new_spanned(ty, message));
    }
    elements_are_bound(types, signature)?;
    extents_are_usize(item)
}

fn elements_are_bound(types: &Types<'_>, signature: &Signature) -> syn::Result<()> {
    let predicates =
        || signature.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    for syn::TypeParam { ident, bounds, .. } in signature.generics.type_params() {
        let in_clause = predicates().any(|predicate| {
            matches!(predicate, WherePredicate::Type(bound) if types::as_ident(&bound.bounded_ty) == Some(ident))
        });
        if types.is_element(ident) && bounds.is_empty() && !in_clause {
            let message = format!(
                "`{ident}` is an element type, so it needs a bound: `{ident}: Element`, `Number`, `Float` or `Integer`"
            );
            return Err(Error::new_spanned(ident, message));
        }
    }
    Ok(())
}

fn extents_are_usize(item: &syn::ItemFn) -> syn::Result<()> {
    struct Extents(Vec<Expr>);
    impl Visit<'_> for Extents {
        fn visit_type(&mut self, ty: &Type) {
            self.0.extend(shape::extents_of(ty).into_iter().flatten());
            syn::visit::visit_type(self, ty);
        }
        fn visit_item(&mut self, _: &syn::Item) {}
    }
    let mut extents = Extents(Vec::new());
    extents.visit_item_fn(item);
    for syn::ConstParam { ident, ty, .. } in item.sig.generics.const_params() {
        let is_extent =
            |extent: &Expr| matches!(extent, Expr::Path(name) if name.path.is_ident(ident));
        let other_integer =
            |ty: &syn::Ident| ty != "usize" && types::is_one_of(ty, types::INTEGERS);
        if types::as_ident(ty).is_some_and(other_integer) && extents.0.iter().any(is_extent) {
            let message = format!("`{ident}` is the extent of a tile, so it must be a `usize`");
            return Err(Error::new_spanned(ty, message));
        }
    }
    Ok(())
}

/// Checks the arguments of a parameter's `Tensor` or `Atomic`.
pub(crate) fn ranked(ty: &PathSegment) -> syn::Result<()> {
    let advice = format!("as in `{}<f32, 2>`", ty.ident);
    match types::arguments(ty)[..] {
        [_, rank] if is_shape(rank) => Err(Error::new_spanned(
            rank,
            format!("expected the number of axes, {advice}: the extents are given at run time"),
        )),
        [first, _] => element(first),
        _ => Err(Error::new_spanned(
            ty,
            format!("a tensor has an element type and a number of axes, {advice}"),
        )),
    }
}

/// Checks the arguments of a parameter's `Out`, `Band` or `Dealt`, and gives the first two.
pub(crate) fn output<'a>(
    ty: &'a PathSegment,
    generics: &syn::Generics,
) -> syn::Result<(&'a GenericArgument, &'a Type)> {
    let (arguments, is_band) = (types::arguments(ty), ty.ident == "Band");
    let (first, tile) = match arguments[..] {
        [first, GenericArgument::Type(tile)] if !is_band => (first, tile),
        [first, GenericArgument::Type(tile), axis] if is_band => {
            if let (Some(rank), GenericArgument::Const(Expr::Lit(literal))) =
                (shape::rank(tile), axis)
                && let Lit::Int(number) = &literal.lit
                && number.base10_parse::<usize>()? >= rank
            {
                let message =
                    format!("a shape of rank {rank} has no axis {number}: axes count from 0");
                return Err(Error::new_spanned(axis, message));
            }
            (first, tile)
        }
        _ if is_band => {
            let message = "a band has an element type, a tile shape and an axis, as in `Band<f32, S![1, 128], 1>`";
            return Err(Error::new_spanned(ty, message));
        }
        _ => {
            let message = format!(
                "an output has an element type and a tile shape, as in `{}<f32, S![128]>`",
                ty.ident
            );
            return Err(Error::new_spanned(ty, message));
        }
    };
    if generics.type_params().any(|param| types::as_ident(tile) == Some(&param.ident)) {
        let message = "the rank of a kernel's output must be known: write its shape as `S![M, N]`, with const generics";
        return Err(Error::new_spanned(tile, message));
    }
    element(first).map(|()| (first, tile))
}

fn is_shape(argument: &GenericArgument) -> bool {
    match argument {
        GenericArgument::Type(ty) => shape::rank(ty).is_some(),
        GenericArgument::Const(Expr::Block(block)) => {
            matches!(block.block.stmts[..], [syn::Stmt::Expr(Expr::Array(_), None)])
        }
        _ => false,
    }
}

/// Any other name may be an alias, which only rustc can judge.
fn element(argument: &GenericArgument) -> syn::Result<()> {
    let is_element = match argument {
        GenericArgument::Type(ty) => match types::as_ident(ty) {
            Some(name) => !types::is_one_of(name, &["i128", "u128", "char", "String"]),
            None => {
                !matches!(types::bare(ty), Type::Tuple(_) | Type::Array(_))
                    && shape::rank(ty).is_none()
            }
        },
        _ => false,
    };
    if is_element {
        return Ok(());
    }
    let message = "expected an element type: `bool`, an integer of up to 64 bits, or a float";
    Err(Error::new_spanned(argument, message))
}
