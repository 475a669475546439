//! Rewrites a body into Rust that emits Tile IR when it runs.
//!
//! A region's closure must be given the variables that it assigns, and those are known only once
//! all of it has been read. So a body is rewritten twice: the first result is thrown away, and the
//! second uses the [`Facts`] that the first gathered.

mod assign;
mod attrs;
mod calls;
mod closure;
mod compound;
mod control;
mod expr;
mod format;
mod lends;
mod literal;
mod macros;
mod pattern;
mod scope;

pub(crate) use attrs::is_conditional;

use crate::{hygiene, types::Types};
use lends::Lends;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use scope::{Facts, Kind, Scopes};
use syn::{Block, Error, Expr, FnArg, Pat, Stmt, spanned::Spanned, visit_mut::VisitMut};

struct Rewriter<'a> {
    types: &'a Types<'a>,
    scopes: Scopes,
    /// How many calls have been given a number.
    sites: u32,
    /// Whether this is `unsafe` code, which could name a `static mut`.
    in_unsafe: bool,
}

fn rewrite(types: &Types<'_>, pass: impl Fn(&mut Rewriter<'_>) -> TokenStream) -> TokenStream {
    if let Err(error) = hygiene::check() {
        let error = error.into_compile_error();
        return quote!({ #error });
    }
    let mut rewriter =
        Rewriter { types, scopes: Scopes::new(Facts::default()), sites: 0, in_unsafe: false };
    pass(&mut rewriter);
    rewriter.scopes = Scopes::new(rewriter.scopes.into_facts());
    let (body, private) = (pass(&mut rewriter), types.runtime.private(Span::call_site()));
    quote!({
        #[allow(unused_imports)]
        use #private::{Admit as _, LiftNumber as _, LiftOther as _};
        #body
    })
}

/// The block that runs a kernel's body, whose parameters are bound to `parameters`.
pub(crate) fn kernel(
    types: &Types<'_>,
    signature: &syn::Signature,
    parameters: &[&Pat],
    block: &Block,
) -> TokenStream {
    rewrite(types, |this| {
        this.in_unsafe = is_unsafe(signature);
        let span = block.brace_token.span.open();
        let region = this.scopes.enter(Kind::Function);
        parameters.iter().for_each(|pattern| this.scopes.bind(pattern, Lends::No));
        let body = this.block(block.clone());
        this.scopes.exit();
        let (private, label) = (this.private(span), region.label(span));
        quote_spanned!(span=> #private::kernel_body(move |#label| ::core::result::Result::Ok(#body)))
    })
}

/// The block that runs a helper's body. The types in `signature` are already staged.
pub(crate) fn helper(types: &Types<'_>, signature: &syn::Signature, block: &Block) -> TokenStream {
    rewrite(types, |this| {
        this.in_unsafe = is_unsafe(signature);
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => this.scopes.bind_self(receiver),
                FnArg::Typed(input) => this.scopes.bind(&input.pat, Lends::of_type(&input.ty)),
            }
        }
        this.function_body(block_expr(block.clone()), 0)
    })
}

/// The block that gives a closure.
pub(crate) fn closure(types: &Types<'_>, closure: &Expr) -> TokenStream {
    rewrite(types, |this| this.expr(closure.clone()).into_token_stream())
}

fn is_unsafe(signature: &syn::Signature) -> bool {
    matches!(signature.safety, syn::Safety::Unsafe(_))
}

fn block_expr(block: Block) -> Expr {
    Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block })
}

/// Stands in for an expression that a kernel cannot have.
fn refuse(span: Span, message: &str) -> Expr {
    let error = Error::new(span, message).into_compile_error();
    Expr::Verbatim(quote_spanned!(span=> { #error }))
}

impl Rewriter<'_> {
    fn private(&self, span: Span) -> TokenStream {
        self.types.runtime.private(span)
    }

    fn expr(&mut self, mut expr: Expr) -> Expr {
        self.visit_expr_mut(&mut expr);
        expr
    }

    fn block(&mut self, mut block: Block) -> Expr {
        self.visit_block_mut(&mut block);
        block_expr(block)
    }

    /// `before` takes the statements that must precede it.
    fn local(&mut self, local: &mut syn::Local, before: &mut Vec<Stmt>) {
        pattern::test_let_else(local);
        let (mut lends, mut closure) = (Lends::No, None);
        if let Some(init) = &mut local.init {
            lends = Lends::of_value(&init.expr, &self.scopes);
            match (&local.pat, &*init.expr) {
                (Pat::Ident(_), Expr::Closure(syn::ExprClosure { capture: None, .. })) => {
                    closure = Some(self.named_closure(&mut init.expr, before));
                    local.attrs.push(syn::parse_quote!(#[allow(unused_mut)]));
                }
                _ => self.visit_expr_mut(&mut init.expr),
            }
            init.diverge.iter_mut().for_each(|(_, otherwise)| self.visit_expr_mut(otherwise));
        } else {
            // A region can assign only what exists, so the variable starts out unset.
            let span = local.pat.span();
            let root = self.types.runtime.root(span);
            let expr = Box::new(Expr::Verbatim(quote_spanned!(span=> #root::Carry::unset())));
            local.init =
                Some(syn::LocalInit { eq_token: syn::Token![=](span), expr, diverge: None });
            local.attrs.push(syn::parse_quote!(#[allow(unused_mut, unused_assignments)]));
            pattern::each_name(&mut local.pat, &mut |binding| {
                binding.mutability = Some(syn::Token![mut](span))
            });
        }
        let outer = self.scopes.visible();
        self.bind_typed(&mut local.pat, lends);
        if self.scopes.visible() > outer {
            closure.into_iter().for_each(|region| self.scopes.holds_closure(region));
        }
    }

    /// Binds a pattern that may have a type.
    fn bind_typed(&mut self, pattern: &mut Pat, mut lends: Lends) {
        if let Pat::Type(typed) = pattern {
            self.types.stage_fully(&mut typed.ty);
            lends = lends.max(Lends::of_type(&typed.ty));
        }
        self.scopes.bind(pattern, lends);
    }
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let attrs = attrs::take(expr, false);
        let rewritten = self.rewrite_expr(std::mem::replace(expr, Expr::PLACEHOLDER));
        *expr = attrs::put(attrs, rewritten);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let outer = self.scopes.visible();
        let count = block.stmts.len();
        for (position, mut owned) in std::mem::take(&mut block.stmts).into_iter().enumerate() {
            let stmt = &mut owned;
            if let Stmt::Macro(syn::StmtMacro { attrs, mac, semi_token }) = stmt {
                *stmt = Stmt::Expr(
                    Expr::Macro(syn::ExprMacro { attrs: std::mem::take(attrs), mac: mac.clone() }),
                    *semi_token,
                );
            }
            match stmt {
                Stmt::Local(local) => self.local(local, &mut block.stmts),
                Stmt::Expr(expr, semi) => {
                    let attrs = attrs::take(expr, true);
                    self.visit_expr_mut(expr);
                    // What was an `if` or a loop is now a call, which cannot stand without a semicolon.
                    if (semi.is_none() && position + 1 < count) || !attrs.is_empty() {
                        let inner = Stmt::Expr(std::mem::replace(expr, Expr::PLACEHOLDER), *semi);
                        let block = Block {
                            brace_token: syn::token::Brace(inner.span()),
                            stmts: vec![inner],
                        };
                        *stmt = Stmt::Expr(
                            Expr::Block(syn::ExprBlock { attrs, label: None, block }),
                            None,
                        );
                    }
                }
                Stmt::Item(_) | Stmt::Macro(_) => {}
            }
            block.stmts.push(owned);
        }
        self.scopes.hide(outer);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        field.colon_token.get_or_insert_with(|| syn::Token![:](field.member.span()));
        self.visit_expr_mut(&mut field.expr);
    }

    // Types, generic arguments, patterns and attributes hold host constants.
    fn visit_path_mut(&mut self, _: &mut syn::Path) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
    fn visit_pat_mut(&mut self, _: &mut Pat) {}
    fn visit_attribute_mut(&mut self, _: &mut syn::Attribute) {}
}
