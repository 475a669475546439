//! `#[tile_fn]` and `tile_closure!`.
//!
//! A helper stays a Rust function, with its types staged and its body rewritten. Calling it while a
//! kernel is lowered emits its ops in place, which is how it is inlined.
//!
//! ```text
//! fn double(x: f32) -> f32 { BODY }
//!
//! #[track_caller]
//! fn double(x: Scalar<f32>) -> Scalar<f32> { call(SOURCE, move || -> Scalar<f32> { REWRITTEN BODY }) }
//! ```

use crate::{
    body,
    extents::ComputedExtents,
    hidden_methods, misplaced,
    runtime::{Runtime, allow_generated},
    shallow::Flatten,
    types::{self, Types},
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Attribute, Block, Error, Expr, FnArg, ImplItem, Item, ItemImpl, ReturnType, Signature, Stmt,
    TraitItem, TraitItemFn, visit::Visit, visit_mut::VisitMut,
};

pub(crate) fn expand(tokens: TokenStream) -> TokenStream {
    let runtime = Runtime::rewriting(tokens.clone());
    let types = Types::new(&runtime);
    let mut item = crate::parse::item(&tokens);
    if let Ok(item) = &mut item {
        Flatten::default().visit_item_mut(item);
        ComputedExtents::new(&runtime).visit_item_mut(item);
    }
    match item {
        Ok(Item::Fn(mut item)) => {
            rewrite_function(&types, &mut item.attrs, &mut item.sig, Some(&mut item.block));
            item.into_token_stream()
        }
        Ok(Item::Impl(item)) => expand_impl(types, item),
        Ok(Item::Trait(mut item)) => {
            let types = types.with_generics(&item.generics);
            for member in &mut item.items {
                if let TraitItem::Fn(member) = member {
                    rewrite_trait_function(&types, member);
                }
            }
            item.into_token_stream()
        }
        // A trait's function that has no body is no item by itself.
        _ => match crate::parse::item::<TraitItemFn>(&tokens) {
            Ok(mut member) => {
                ComputedExtents::new(&runtime).visit_trait_item_fn_mut(&mut member);
                rewrite_trait_function(&types, &mut member);
                member.into_token_stream()
            }
            Err(error) => misplaced(
                tokens,
                error,
                "`#[tile_fn]` goes on a function, an `impl` or a trait; a struct takes `#[tile_struct]`",
            ),
        },
    }
}

fn expand_impl(types: Types<'_>, mut item: ItemImpl) -> TokenStream {
    let mut types = types.with_generics(&item.generics);
    types.visit_type(&item.self_ty);
    let drop_error = item.trait_.as_ref().and_then(|(path, _)| refuse_drop(path));
    let hidden_method_errors = hidden_methods::refuse_in(&types, &item);

    types.stage_bounds(&mut item.generics);
    types.stage_element(&mut item.self_ty);
    if let Some((path, _)) = &mut item.trait_ {
        types.stage_operator(path);
    }
    for member in &mut item.items {
        match member {
            ImplItem::Fn(syn::ImplItemFn { attrs, sig, block, .. }) => {
                rewrite_function(&types, attrs, sig, Some(block));
            }
            ImplItem::Type(member) if member.ident == "Output" => types.stage(&mut member.ty),
            _ => {}
        }
    }
    quote!(#drop_error #hidden_method_errors #item)
}

/// What a destructor did would be lost at a run-time `break` or `return`.
fn refuse_drop(implemented: &syn::Path) -> Option<TokenStream> {
    let name = implemented.segments.last().filter(|last| last.ident == "Drop")?;
    let message = "a kernel's values have no destructors: write a method, and call it";
    Some(Error::new_spanned(name, message).into_compile_error())
}

/// Takes off the qualifiers that kernel code cannot have, and returns the error for the first.
pub(crate) fn strip_qualifiers(signature: &mut Signature) -> Option<TokenStream> {
    let found = [
        signature.constness.take().map(|token| (token.span, "const")),
        signature.asyncness.take().map(|token| (token.span, "async")),
        signature.abi.take().map(|abi| (abi.extern_token.span, "extern")),
    ];
    let (span, word) = found.into_iter().flatten().next()?;
    Some(Error::new(span, format!("kernel code cannot be `{word}`")).into_compile_error())
}

fn rewrite_trait_function(types: &Types<'_>, member: &mut TraitItemFn) {
    rewrite_function(types, &mut member.attrs, &mut member.sig, member.default.as_mut());
}

fn rewrite_function(
    types: &Types<'_>,
    attrs: &mut Vec<Attribute>,
    signature: &mut Signature,
    block: Option<&mut Block>,
) {
    // A second `#[tile_fn]` would rewrite the body again, and `#[track_caller]` is added below.
    attrs.retain(|attr| {
        let name = attr.path().segments.last();
        !name.is_some_and(|name| types::is_one_of(&name.ident, &["tile_fn", "track_caller"]))
    });
    let error = strip_qualifiers(signature);
    let types = types.clone().with_signature(signature);
    let output_syntax = OutputSyntax::of(&signature.output);
    stage_signature(&types, signature, &output_syntax);
    let Some(block) = block else { return };

    let span = signature.fn_token.span;
    let private = types.runtime.private(span);
    let source = types.runtime.source_of(signature);
    let body = body::helper(&types, signature, block);
    // The closure repeats the result type, so that a wrong result is reported on the user's value.
    let output = match &signature.output {
        ReturnType::Default => quote!(-> ()),
        _ if output_syntax.has_impl_trait => quote!(),
        output => quote!(#output),
    };
    attrs.extend([allow_generated(), syn::parse_quote!(#[track_caller])]);
    let call = quote_spanned!(span=> #error #private::call(#source, move || #output #body));
    block.stmts = vec![Stmt::Expr(Expr::Verbatim(call), None)];
}

fn stage_signature(types: &Types<'_>, signature: &mut Signature, output: &OutputSyntax) {
    let may_return_a_borrow = output.has_lifetime || output.has_impl_trait;
    let stage = if may_return_a_borrow { Types::stage } else { Types::stage_fully };
    types.stage_bounds(&mut signature.generics);
    for input in &mut signature.inputs {
        if let FnArg::Typed(input) = input {
            stage(types, &mut input.ty);
        }
    }
    if let ReturnType::Type(_, ty) = &mut signature.output {
        stage(types, ty);
    }
}

/// What a function's result type contains.
#[derive(Default)]
struct OutputSyntax {
    has_impl_trait: bool,
    /// Whether there is a lifetime, or a reference.
    has_lifetime: bool,
}

impl OutputSyntax {
    fn of(output: &ReturnType) -> Self {
        let mut found = Self::default();
        found.visit_return_type(output);
        found
    }
}

impl Visit<'_> for OutputSyntax {
    fn visit_type_impl_trait(&mut self, _: &syn::TypeImplTrait) {
        self.has_impl_trait = true;
    }

    fn visit_type_reference(&mut self, reference: &syn::TypeReference) {
        self.has_lifetime = true;
        self.visit_type(&reference.elem);
    }

    fn visit_lifetime(&mut self, _: &syn::Lifetime) {
        self.has_lifetime = true;
    }
}

pub(crate) fn expand_closure(mut closure: syn::ExprClosure) -> TokenStream {
    Flatten::default().visit_expr_closure_mut(&mut closure);
    let runtime = Runtime::rewriting(closure.to_token_stream());
    let allow = allow_generated();
    let closure = body::closure(&Types::new(&runtime), &Expr::Closure(closure));
    quote!({ #allow #closure })
}
