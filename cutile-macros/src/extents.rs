//! Extents that are computed from const generics, as in `S![N / 2]`.
//!
//! Stable Rust has no `C<{ N / 2 }>` for a generic `N`, so such an extent becomes a type that spells the
//! computation out. `S!` cannot tell a generic `N` from a `const` item, whose `N / 2` is a plain number.
//! The attribute around it can, and rewrites the extent before `S!` sees it:
//!
//! ```text
//! S![N / 2, 4]    =>    S![<Quotient<C<N>, C<2>> as Dim>::EXTENT, 4]    =>    (Quotient<C<N>, C<2>>, C<4>)
//! ```

use crate::{runtime::Runtime, shape};
use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    BinOp, Error, Expr,
    spanned::Spanned,
    visit_mut::{self, VisitMut},
};

/// Rewrites the computed extents in the item that it visits.
pub(crate) struct ComputedExtents<'a> {
    runtime: &'a Runtime,
    /// The const generics in scope.
    generics: Vec<Ident>,
}

impl<'a> ComputedExtents<'a> {
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, generics: Vec::new() }
    }

    /// Runs `visit`, and then forgets the generics that it met.
    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.generics.len();
        visit(self);
        self.generics.truncate(outer);
    }

    fn names_a_generic(&self, tokens: TokenStream) -> bool {
        let mut follows_a_path = false;
        tokens.into_iter().any(|token| {
            let found = match &token {
                TokenTree::Ident(name) => !follows_a_path && self.generics.contains(name),
                TokenTree::Group(group) => self.names_a_generic(group.stream()),
                _ => false,
            };
            // The `N` of `sizes::N` or `SIZES.N` is another.
            follows_a_path =
                matches!(&token, TokenTree::Punct(mark) if ":.".contains(mark.as_char()));
            found
        })
    }

    /// Whether `extent` needs a type of its own: it names a generic, and is more than that name.
    fn is_computed(&self, extent: &Expr) -> bool {
        !matches!(bare(extent), Expr::Path(_)) && self.names_a_generic(extent.to_token_stream())
    }

    /// The `Dim` that has this extent.
    fn dim(&self, extent: &Expr) -> syn::Result<TokenStream> {
        let extent = bare(extent);
        let span = extent.span();
        let root = self.runtime.root(span);
        if !self.is_computed(extent) {
            let constant = quote!({ #extent });
            return Ok(quote_spanned!(span=> #root::shape::C<#constant>));
        }
        let refusal = || {
            let message = "an extent can use a const generic only with `*`, `/`, `+` and `-`: \
                           for any other, take one more generic parameter";
            Error::new_spanned(extent, message)
        };
        let Expr::Binary(syn::ExprBinary { left, op, right, .. }) = extent else {
            return Err(refusal());
        };
        let (name, commutes) = match op {
            BinOp::Add(_) => ("Sum", true),
            BinOp::Sub(_) => ("Difference", false),
            BinOp::Mul(_) => ("Product", true),
            BinOp::Div(_) => ("Quotient", false),
            _ => return Err(refusal()),
        };
        let mut operands = [self.dim(left)?, self.dim(right)?];
        // `2 * N` and `N * 2` are one type.
        if commutes && !self.names_a_generic(left.to_token_stream()) {
            operands.reverse();
        }
        let name = Ident::new(name, span);
        Ok(quote_spanned!(span=> #root::shape::#name<#(#operands),*>))
    }

    /// What stands in the brackets of an `S!`, rewritten. What does not parse is left for `S!` to report.
    fn shape(&self, tokens: TokenStream) -> TokenStream {
        let Ok(extents) = shape::extents(tokens.clone()) else { return tokens };
        if !extents.iter().any(|extent| self.is_computed(extent)) {
            return tokens;
        }
        let rewritten = extents.iter().map(|extent| {
            if !self.is_computed(extent) {
                return extent.to_token_stream();
            }
            let root = self.runtime.root(extent.span());
            match self.dim(extent) {
                Ok(dim) => quote_spanned!(extent.span()=> <#dim as #root::shape::Dim>::EXTENT),
                Err(error) => error.into_compile_error(),
            }
        });
        quote!(#(#rewritten),*)
    }

    /// The arguments of any other macro, with each `S![..]` among them rewritten.
    fn shapes_among(&self, tokens: TokenStream) -> TokenStream {
        let mut rewritten: Vec<TokenTree> = Vec::new();
        for token in tokens {
            let TokenTree::Group(group) = &token else {
                rewritten.push(token);
                continue;
            };
            let is_shape = matches!(
                &rewritten[..],
                [.., TokenTree::Ident(name), TokenTree::Punct(mark)] if name == "S" && mark.as_char() == '!'
            );
            let inside = if is_shape { Self::shape } else { Self::shapes_among };
            let mut new = Group::new(group.delimiter(), inside(self, group.stream()));
            new.set_span(group.span());
            rewritten.push(new.into());
        }
        rewritten.into_iter().collect()
    }
}

/// The expression inside any parentheses and braces.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
            bare(expr)
        }
        Expr::Block(syn::ExprBlock { block, .. }) => match &block.stmts[..] {
            [syn::Stmt::Expr(only, None)] => bare(only),
            _ => expr,
        },
        _ => expr,
    }
}

impl VisitMut for ComputedExtents<'_> {
    fn visit_generics_mut(&mut self, generics: &mut syn::Generics) {
        self.generics.extend(generics.const_params().map(|param| param.ident.clone()));
        visit_mut::visit_generics_mut(self, generics);
    }

    /// An item inside a function does not see that function's generics.
    fn visit_item_mut(&mut self, item: &mut syn::Item) {
        visit_mut::visit_item_mut(&mut Self::new(self.runtime), item);
    }

    fn visit_impl_item_mut(&mut self, member: &mut syn::ImplItem) {
        self.scoped(|this| visit_mut::visit_impl_item_mut(this, member));
    }

    fn visit_trait_item_mut(&mut self, member: &mut syn::TraitItem) {
        self.scoped(|this| visit_mut::visit_trait_item_mut(this, member));
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        if !self.names_a_generic(call.tokens.clone()) {
            return;
        }
        let is_shape = call.path.segments.last().is_some_and(|last| last.ident == "S");
        let rewrite = if is_shape { Self::shape } else { Self::shapes_among };
        call.tokens = rewrite(self, call.tokens.clone());
    }
}
