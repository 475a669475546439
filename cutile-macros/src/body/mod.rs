//! Rewrites a body into Rust that emits Tile IR when it runs.
//!
//! ```text
//! if i < 4 { v[i] = x as f32; }
//!
//! branch(lt(i, int(4)), &mut (&mut v, ()), &|..| update(&mut v[..], i, |item| *item = cast::<f32, _>(x)), ..)
//! ```
//!
//! Each file adds the methods for one kind of syntax to [`Rewriter`]. The functions that the result
//! calls are in `cutile-lang`, most of them in `control/`.
//!
//! Each branch and loop becomes a closure, called a *region*. That closure must be given the variables
//! that it assigns, and those are known only once all of it has been read. So a body is rewritten
//! twice: the first result is thrown away, and the second uses the [`Facts`] that the first gathered.

mod assign;
mod attrs;
mod borrows;
mod built;
mod calls;
mod closure;
mod compound;
mod control;
mod expr;
mod format;
mod indirect;
mod literal;
mod macros;
mod operand;
mod operator;
mod pattern;
mod results;
mod scope;
mod table;
mod watch;

pub(crate) use attrs::is_conditional;

use crate::{hygiene, types::Types};
use borrows::Borrows;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use scope::{Facts, RegionKind, Scopes, VariableId};
use syn::{
    Block, Error, Expr, FnArg, Pat, PatType, Stmt, spanned::Spanned, token::Semi,
    visit_mut::VisitMut,
};
use watch::{Declared, is_inferred_later, verbatim};

struct Rewriter<'a> {
    types: &'a Types<'a>,
    scopes: Scopes,
    /// How many calls have been given a number.
    sites: u32,
    /// Whether this is `unsafe` code, which could name a `static mut`.
    in_unsafe: bool,
    /// While a place that may be borrowed mutably is rewritten: the checks of its indices. They
    /// borrow it too, so they must come before it.
    place_checks: Option<TokenStream>,
    /// Whether the next closure is the value of a `let`, where nothing gives its parameters types.
    next_closure_is_stored: bool,
}

/// Runs `pass` twice, and gives its second result.
fn rewrite(types: &Types<'_>, pass: impl Fn(&mut Rewriter<'_>) -> TokenStream) -> TokenStream {
    if let Err(error) = hygiene::check() {
        let error = error.into_compile_error();
        return quote!({ #error });
    }
    let mut rewriter = Rewriter {
        types,
        scopes: Scopes::new(Facts::default()),
        sites: 0,
        in_unsafe: false,
        place_checks: None,
        next_closure_is_stored: false,
    };
    pass(&mut rewriter);
    rewriter.scopes = Scopes::new(rewriter.scopes.into_facts());
    let body = pass(&mut rewriter);
    let private = types.runtime.private(Span::call_site());
    quote!({
        #[allow(unused_imports)]
        use #private::{Admit as _, AdmitMade as _, LiftNumber as _, LiftOther as _, Unnoted as _, Unseen as _};
        #body
    })
}

/// The block that runs a kernel's body, whose parameters are bound to `parameters`.
pub(crate) fn kernel(
    types: &Types<'_>,
    signature: &syn::Signature,
    parameters: &[&PatType],
    block: &Block,
) -> TokenStream {
    rewrite(types, |this| {
        this.in_unsafe = is_unsafe(signature);
        let span = block.brace_token.span.open();
        let region = this.scopes.enter(RegionKind::Function);
        let mut declarations = this.const_generics(&signature.generics);
        for PatType { attrs, pat, .. } in parameters {
            let first = this.scopes.next_variable();
            this.scopes.bind(pat, Borrows::No);
            declarations.extend(this.declarations(Declared::parameters(first, pat, attrs)));
        }
        let body = this.block(block.clone());
        this.scopes.exit();
        let private = this.private(span);
        let label = region.label(span);
        let declarations = this.until_end_of_block(span, &declarations);
        quote_spanned!(span=> #private::kernel_body(move |#label| { #declarations ::core::result::Result::Ok(#body) }))
    })
}

/// The block that runs a helper's body. The types in `signature` are already staged.
pub(crate) fn helper(types: &Types<'_>, signature: &syn::Signature, block: &Block) -> TokenStream {
    rewrite(types, |this| {
        this.in_unsafe = is_unsafe(signature);
        let mut declarations = this.const_generics(&signature.generics);
        for input in &signature.inputs {
            let first = this.scopes.next_variable();
            let declared = match input {
                FnArg::Receiver(receiver) => {
                    this.scopes.bind_self(receiver);
                    Declared::parameters(first, &receiver.self_token, &receiver.attrs)
                }
                FnArg::Typed(PatType { attrs, pat, ty, .. }) => {
                    this.scopes.bind(pat, Borrows::of_type(ty));
                    Declared::parameters(first, pat, attrs)
                }
            };
            declarations.extend(this.declarations(declared));
        }
        let declarations = this.until_end_of_block(signature.fn_token.span, &declarations);
        let body = this.function_body(block_expr(block.clone()), 0);
        quote!(#declarations #body)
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
    /// The path of the runtime's hidden module, located at `span`.
    fn private(&self, span: Span) -> TokenStream {
        self.types.runtime.private(span)
    }

    fn expr(&mut self, mut expr: Expr) -> Expr {
        self.visit_expr_mut(&mut expr);
        expr
    }

    /// Rewrites a place that may be borrowed mutably, and gives the statements that check it.
    fn borrowed_place(&mut self, place: &mut Expr) -> TokenStream {
        let outer = self.place_checks.replace(TokenStream::new());
        self.visit_expr_mut(place);
        std::mem::replace(&mut self.place_checks, outer).unwrap_or_default()
    }

    fn block(&mut self, mut block: Block) -> Expr {
        self.visit_block_mut(&mut block);
        block_expr(block)
    }

    /// Rewrites a `let`, and gives the statement that announces its variables. `before` takes the
    /// statements that must precede it.
    fn local(&mut self, local: &mut syn::Local, before: &mut Vec<Stmt>) -> TokenStream {
        pattern::test_let_else(local);
        let is_typed = matches!(local.pat, Pat::Type(_));
        let mut is_inferred_later =
            local.init.as_ref().is_none_or(|init| !is_typed && is_inferred_later(&init.expr));
        let first = self.bind_local(local, before);
        is_inferred_later |= local.init.as_ref().is_some_and(|init| control::diverges(&init.expr));
        let attrs = &local.attrs;
        self.declarations(Declared {
            attrs,
            is_inferred_later,
            ..Declared::locals(first, &local.pat)
        })
    }

    /// Rewrites the value of a `let` and binds its pattern. Gives the first variable of that.
    fn bind_local(&mut self, local: &mut syn::Local, before: &mut Vec<Stmt>) -> VariableId {
        let Some(init) = &mut local.init else {
            self.initialize_as_unset(local);
            return self.bind_typed(&mut local.pat, Borrows::No);
        };

        self.next_closure_is_stored = matches!(expr::bare(&init.expr), Expr::Closure(_));
        let borrows = Borrows::of_value(&init.expr, &self.scopes);
        let closure = match (&local.pat, &*init.expr) {
            (Pat::Ident(_), Expr::Closure(syn::ExprClosure { capture: None, .. })) => {
                // Once it is lifted, a closure that assigns variables needs no `mut`.
                local.attrs.push(syn::parse_quote!(#[allow(unused_mut)]));
                Some(self.named_closure(&mut init.expr, before))
            }
            _ => {
                self.scrutinee(&mut init.expr, [&local.pat]);
                None
            }
        };
        if let Some((_, otherwise)) = &mut init.diverge {
            self.visit_expr_mut(otherwise);
        }

        let first = self.bind_typed(&mut local.pat, borrows);
        if let Some(region) = closure {
            self.scopes.record_closure(region);
        }
        first
    }

    /// Rewrites what `patterns` are matched against, which a `ref mut` borrows.
    fn scrutinee<'p>(&mut self, value: &mut Expr, patterns: impl IntoIterator<Item = &'p Pat>) {
        let mut has_ref_mut = false;
        for pattern in patterns {
            pattern::each_name(&mut pattern.clone(), &mut |name| {
                has_ref_mut |= name.by_ref.is_some() && name.mutability.is_some();
            });
        }
        if !has_ref_mut {
            return self.visit_expr_mut(value);
        }
        let checks = self.borrowed_place(value);
        if !checks.is_empty() {
            *value = Expr::Verbatim(quote_spanned!(value.span()=> (*({ #checks }, &mut #value).1)));
        }
    }

    /// Turns `let x;` into `let mut x = Carry::unset();`, since a region can be passed only what exists.
    fn initialize_as_unset(&self, local: &mut syn::Local) {
        let span = local.pat.span();
        let root = self.types.runtime.root(span);
        let expr = Box::new(Expr::Verbatim(quote_spanned!(span=> #root::Carry::unset())));
        local.init = Some(syn::LocalInit { eq_token: syn::Token![=](span), expr, diverge: None });
        local.attrs.push(syn::parse_quote!(#[allow(unused_mut, unused_assignments)]));
        pattern::each_name(&mut local.pat, &mut |binding| {
            binding.mutability = Some(syn::Token![mut](span))
        });
    }

    /// Rewrites an expression that is a statement, or the value of its block.
    fn expr_statement(&mut self, mut expr: Expr, semi: Option<Semi>, is_last: bool) -> Stmt {
        let attrs = attrs::take(&mut expr, true);
        let announcement = semi.and_then(|_| self.changed_by_method(&expr));
        let mut expr = self.expr(expr);
        if let Some(announcement) = announcement {
            expr = Expr::Verbatim(quote_spanned!(expr.span()=> { #expr; #announcement }));
        }
        let statement = Stmt::Expr(expr, semi);
        // What was an `if` or a loop is now a call, which cannot stand without a semicolon. A block
        // around it can, and can also have the attributes.
        let needs_block = (semi.is_none() && !is_last) || !attrs.is_empty();
        if !needs_block {
            return statement;
        }
        let brace_token = syn::token::Brace(statement.span());
        let block = Block { brace_token, stmts: vec![statement] };
        Stmt::Expr(Expr::Block(syn::ExprBlock { attrs, label: None, block }), None)
    }

    /// Binds a pattern that may have a type, and gives its first variable.
    fn bind_typed(&mut self, pattern: &mut Pat, mut borrows: Borrows) -> VariableId {
        if let Pat::Type(typed) = pattern {
            self.types.stage_fully(&mut typed.ty);
            borrows = borrows.max(Borrows::of_type(&typed.ty));
        }
        let first = self.scopes.next_variable();
        self.scopes.bind(pattern, borrows);
        first
    }
}

impl VisitMut for Rewriter<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let attrs = attrs::take(expr, false);
        // What lies inside any other expression is no part of the place around that.
        let is_projection = matches!(
            expr::bare(expr),
            Expr::Field(_)
                | Expr::Index(_)
                | Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), .. })
        );
        let outer_checks = self.place_checks.take_if(|_| !is_projection);
        let rewritten = self.rewrite_expr(std::mem::replace(expr, Expr::PLACEHOLDER));
        if outer_checks.is_some() {
            self.place_checks = outer_checks;
        }
        *expr = attrs::put(attrs, rewritten);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let scope = self.scopes.begin_scope();
        let count = block.stmts.len();
        let mut has_variables = false;
        for (position, statement) in std::mem::take(&mut block.stmts).into_iter().enumerate() {
            let is_last = position + 1 == count;
            let rewritten = match statement {
                Stmt::Local(mut local) => {
                    let declarations = self.local(&mut local, &mut block.stmts);
                    has_variables |= !declarations.is_empty();
                    block.stmts.push(Stmt::Local(local));
                    if declarations.is_empty() {
                        continue;
                    }
                    verbatim(declarations)
                }
                Stmt::Expr(expr, semi) => self.expr_statement(expr, semi, is_last),
                Stmt::Macro(syn::StmtMacro { attrs, mac, semi_token }) => {
                    let expr = Expr::Macro(syn::ExprMacro { attrs, mac });
                    self.expr_statement(expr, semi_token, is_last)
                }
                Stmt::Item(_) => statement,
            };
            block.stmts.push(rewritten);
        }
        if has_variables {
            block.stmts.insert(0, verbatim(self.begin_locals(block.brace_token.span.open())));
        }
        self.scopes.end_scope(scope);
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        // The `x` of `Point { x }` may become `(*x)`, which needs the long form.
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
