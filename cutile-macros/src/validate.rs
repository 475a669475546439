//! Mistakes in a kernel's signature that syntax shows. Left to rustc, each would be reported once for
//! every use of the type in the generated code, or without its remedy.

use crate::{shape, types, types::Types};
use syn::{
    Error, Expr, GenericArgument, Ident, Lit, PathSegment, ReturnType, Signature, Type,
    WherePredicate, visit::Visit,
};

/// Checks all but the parameters.
pub(crate) fn kernel(types: &Types<'_>, item: &mut syn::ItemFn) -> syn::Result<()> {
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
    let is_in_where_clause = |name: &Ident| {
        let clause = signature.generics.where_clause.iter();
        clause.flat_map(|clause| &clause.predicates).any(|predicate| match predicate {
            WherePredicate::Type(bound) => types::as_ident(&bound.bounded_ty) == Some(name),
            _ => false,
        })
    };
    for syn::TypeParam { ident, bounds, .. } in signature.generics.type_params() {
        if types.is_element(ident) && bounds.is_empty() && !is_in_where_clause(ident) {
            let message = format!(
                "`{ident}` is an element type, so it needs a bound: `{ident}: Element`, `Number`, `Float` or `Integer`"
            );
            return Err(Error::new_spanned(ident, message));
        }
    }
    Ok(())
}

/// Collects the extents of each `S![..]` in a function, apart from those of the items inside it.
#[derive(Default)]
struct Extents(Vec<Expr>);

impl Visit<'_> for Extents {
    fn visit_type(&mut self, ty: &Type) {
        self.0.extend(shape::extents_of(ty).into_iter().flatten());
        syn::visit::visit_type(self, ty);
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}

/// Also mends the first wrong type, or rustc would report it again in the launcher's signature.
fn extents_are_usize(item: &mut syn::ItemFn) -> syn::Result<()> {
    let mut extents = Extents::default();
    extents.visit_item_fn(item);
    let is_other_integer = |ty: &Ident| ty != "usize" && types::is_one_of(ty, types::INTEGERS);
    for syn::ConstParam { ident, ty, .. } in item.sig.generics.const_params_mut() {
        let is_this =
            |extent: &Expr| matches!(extent, Expr::Path(name) if name.path.is_ident(ident));
        if types::as_ident(ty).is_some_and(is_other_integer) && extents.0.iter().any(is_this) {
            let message = format!("`{ident}` is the extent of a tile, so it must be a `usize`");
            let written = std::mem::replace(ty, syn::parse_quote!(usize));
            return Err(Error::new_spanned(written, message));
        }
    }
    Ok(())
}

/// Checks the type of a parameter. What is not refused here may be an alias or a struct of the
/// user's, which only rustc can judge.
pub(crate) fn parameter(ty: &Type, generics: &syn::Generics) -> syn::Result<()> {
    let named = match types::bare(ty) {
        Type::ImplTrait(_) => {
            let message = "a kernel cannot take `impl Trait`: give it a generic parameter";
            return Err(Error::new_spanned(ty, message));
        }
        Type::Array(array) => return parameter(&array.elem, generics),
        Type::Reference(reference) => types::last_segment(&reference.elem).ok_or_else(|| {
            let message = "a kernel takes only a `Tensor` by reference: pass an input as `&Tensor<T, RANK>`, and the rest by value";
            Error::new_spanned(ty, message)
        })?,
        _ => match types::last_segment(ty) {
            Some(last) => last,
            None => return Ok(()),
        },
    };
    let is_reference = matches!(types::bare(ty), Type::Reference(_));
    match (named.ident.to_string().as_str(), &types::arguments(named)[..]) {
        ("Option", [GenericArgument::Type(item)]) if !is_reference => parameter(item, generics),
        ("Tile", [_, tile]) if is_shape(tile) => {
            let message =
                "a tile exists only inside a kernel: pass a `&Tensor<T, RANK>` and load from it";
            Err(Error::new_spanned(ty, message))
        }
        (name @ ("Out" | "Band" | "Dealt"), [_, tile, ..]) if is_reference && is_shape(tile) => {
            let message = format!("a kernel takes `{name}` by value: remove the reference");
            Err(Error::new_spanned(ty, message))
        }
        ("Tensor" | "Atomic", [first, rank]) => {
            rank_is_no_shape(named, rank)?;
            element(first)
        }
        ("Out" | "Dealt", [first, tile]) => {
            shape_is_no_number(named, tile)?;
            rank_is_known(tile, generics)?;
            element(first)
        }
        ("Band", [first, tile, axis]) => {
            shape_is_no_number(named, tile)?;
            rank_is_known(tile, generics)?;
            axis_exists(tile, axis)?;
            element(first)
        }
        ("Band", [_, tile]) if is_shape(tile) => Err(Error::new_spanned(named, BAND_USAGE)),
        _ => Ok(()),
    }
}

const BAND_USAGE: &str =
    "a band has an element type, a tile shape and an axis, as in `Band<f32, S![1, 128], 1>`";

fn rank_is_no_shape(tensor: &PathSegment, rank: &GenericArgument) -> syn::Result<()> {
    if !is_shape(rank) {
        return Ok(());
    }
    let name = &tensor.ident;
    let message = format!(
        "expected the number of axes, as in `{name}<f32, 2>`: the extents are given at run time"
    );
    Err(Error::new_spanned(rank, message))
}

fn shape_is_no_number(output: &PathSegment, tile: &GenericArgument) -> syn::Result<()> {
    if !matches!(tile, GenericArgument::Const(_)) {
        return Ok(());
    }
    let name = &output.ident;
    let message = if name == "Band" {
        BAND_USAGE.to_owned()
    } else {
        format!("an output has an element type and a tile shape, as in `{name}<f32, S![128]>`")
    };
    Err(Error::new_spanned(output, message))
}

fn rank_is_known(tile: &GenericArgument, generics: &syn::Generics) -> syn::Result<()> {
    if let GenericArgument::Type(tile) = tile
        && let Some(name) = types::as_ident(tile)
        && types::is_bound_by(generics, name, &["Shape", "Axis", "Rank"])
    {
        let message = "the rank of a kernel's output must be known: write its shape as `S![M, N]`, with const generics";
        return Err(Error::new_spanned(tile, message));
    }
    Ok(())
}

fn axis_exists(tile: &GenericArgument, axis: &GenericArgument) -> syn::Result<()> {
    if let GenericArgument::Type(tile) = tile
        && let Some(rank) = shape::rank(tile)
        && let GenericArgument::Const(Expr::Lit(literal)) = axis
        && let Lit::Int(number) = &literal.lit
        && number.base10_parse::<usize>()? >= rank
    {
        let message = format!("a shape of rank {rank} has no axis {number}: axes count from 0");
        return Err(Error::new_spanned(axis, message));
    }
    Ok(())
}

/// Whether `argument` is written as `S![..]` or as `{ [..] }`.
fn is_shape(argument: &GenericArgument) -> bool {
    match argument {
        GenericArgument::Type(ty) => shape::rank(ty).is_some(),
        GenericArgument::Const(Expr::Block(block)) => {
            matches!(block.block.stmts[..], [syn::Stmt::Expr(Expr::Array(_), None)])
        }
        _ => false,
    }
}

/// Refuses what no kernel can take, whether as an element or as a field of a struct.
fn element(argument: &GenericArgument) -> syn::Result<()> {
    let GenericArgument::Type(ty) = argument else { return Ok(()) };
    let is_unknown = |name: &Ident| types::is_one_of(name, &["i128", "u128", "char", "String"]);
    if !types::as_ident(ty).is_some_and(is_unknown) && !is_shape(argument) {
        return Ok(());
    }
    let message = "expected an element type: `bool`, an integer of up to 64 bits, or a float";
    Err(Error::new_spanned(argument, message))
}
