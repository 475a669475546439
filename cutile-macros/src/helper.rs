//! `#[tile_fn]` and `tile_closure!`.

use crate::{
    body, hidden_methods, misplaced,
    runtime::{Runtime, allow_generated},
    types::Types,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Attribute, Block, Error, Expr, FnArg, ImplItem, Item, ReturnType, Signature, Stmt, TraitItem,
    visit::Visit,
};

pub(crate) fn expand(tokens: TokenStream) -> TokenStream {
    let runtime = Runtime::rewriting(tokens.clone());
    let types = Types::new(&runtime);
    match crate::parse::item(&tokens) {
        Ok(Item::Fn(mut item)) => {
            function(&types, &mut item.attrs, &mut item.sig, Some(&mut item.block));
            item.into_token_stream()
        }
        Ok(Item::Impl(mut item)) => {
            let mut types = types.with_generics(&item.generics);
            let error = item.trait_.as_ref().and_then(|(path, _)| refuse_drop(path));
            types.visit_type(&item.self_ty);
            let hidden = hidden_methods::refuse_in(&types, &item);
            types.stage_bounds(&mut item.generics);
            types.stage_element(&mut item.self_ty);
            item.trait_.iter_mut().for_each(|(path, _)| types.stage_operator(path));
            for member in &mut item.items {
                match member {
                    ImplItem::Fn(member) => function(
                        &types,
                        &mut member.attrs,
                        &mut member.sig,
                        Some(&mut member.block),
                    ),
                    ImplItem::Type(member) if member.ident == "Output" => {
                        types.stage(&mut member.ty)
                    }
                    _ => {}
                }
            }
            quote!(#error #hidden #item)
        }
        Ok(Item::Trait(mut item)) => {
            let types = types.with_generics(&item.generics);
            for member in &mut item.items {
                if let TraitItem::Fn(member) = member {
                    function(&types, &mut member.attrs, &mut member.sig, member.default.as_mut());
                }
            }
            item.into_token_stream()
        }
        _ => match crate::parse::item::<syn::TraitItemFn>(&tokens) {
            Ok(mut member) => {
                function(&types, &mut member.attrs, &mut member.sig, member.default.as_mut());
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

/// What a destructor did would be lost at a run-time `break` or `return`.
fn refuse_drop(implemented: &syn::Path) -> Option<TokenStream> {
    let name = implemented.segments.last().filter(|last| last.ident == "Drop")?;
    let message = "a kernel's values have no destructors: write a method, and call it";
    Some(Error::new_spanned(name, message).into_compile_error())
}

/// Takes off a qualifier that kernel code cannot have, and returns the error for it.
pub(crate) fn strip_qualifiers(signature: &mut Signature) -> Option<TokenStream> {
    let found = [
        signature.constness.take().map(|token| (token.span, "const")),
        signature.asyncness.take().map(|token| (token.span, "async")),
        signature.abi.take().map(|abi| (abi.extern_token.span, "extern")),
    ];
    let (span, word) = found.into_iter().flatten().next()?;
    Some(Error::new(span, format!("kernel code cannot be `{word}`")).into_compile_error())
}

fn function(
    types: &Types<'_>,
    attrs: &mut Vec<Attribute>,
    signature: &mut Signature,
    block: Option<&mut Block>,
) {
    attrs.retain(|attr| {
        !attr
            .path()
            .segments
            .last()
            .is_some_and(|last| last.ident == "tile_fn" || last.ident == "track_caller")
    });
    let error = strip_qualifiers(signature);
    let types = types.clone().with_signature(signature);
    types.stage_bounds(&mut signature.generics);
    for input in &mut signature.inputs {
        if let FnArg::Typed(input) = input {
            types.stage(&mut input.ty);
        }
    }
    if let ReturnType::Type(_, ty) = &mut signature.output {
        types.stage(ty);
    }
    let Some(block) = block else { return };

    let span = signature.fn_token.span;
    let (private, source) = (types.runtime.private(span), types.runtime.source_of(signature));
    let body = body::helper(&types, signature, block);
    let output = match &signature.output {
        ReturnType::Default => quote!(-> ()),
        output if has_impl_trait(output) => quote!(),
        output => quote!(#output),
    };
    attrs.extend([allow_generated(), syn::parse_quote!(#[track_caller])]);
    let call = quote_spanned!(span=> #error #private::call(#source, move || #output #body));
    block.stmts = vec![Stmt::Expr(Expr::Verbatim(call), None)];
}

fn has_impl_trait(output: &ReturnType) -> bool {
    struct Search(bool);
    impl Visit<'_> for Search {
        fn visit_type_impl_trait(&mut self, _: &syn::TypeImplTrait) {
            self.0 = true;
        }
    }
    let mut search = Search(false);
    search.visit_return_type(output);
    search.0
}

pub(crate) fn expand_closure(closure: syn::ExprClosure) -> TokenStream {
    let runtime = Runtime::rewriting(closure.to_token_stream());
    let (allow, closure) =
        (allow_generated(), body::closure(&Types::new(&runtime), &Expr::Closure(closure)));
    quote!({ #allow #closure })
}
