//! `match`.
//!
//! One on literals, ranges and constants tests run-time numbers, and becomes a chain of `if`s. One
//! on enum variants looks at host values, and stays as it is.
//!
//! ```text
//! match pair {                  let matched = pair;
//!     (0, n) => n,        =>    if { let (part0, n) = matched; part0 == 0 } { let (part0, n) = matched; n }
//!     _ => 7,                   else { let _ = matched; 7 }
//! }
//! ```

use super::{Rewriter, borrows::Borrows, is_conditional, refuse, table};
use crate::{hygiene::hidden, shallow::Flatten};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Expr, Pat, PatIdent, RangeLimits,
    spanned::Spanned,
    visit::{self, Visit},
    visit_mut::{self, VisitMut},
};

/// By Rust's conventions, which rustc warns of breaking, a capital begins a constant or a variant.
fn is_binding(pattern: &PatIdent) -> bool {
    let marked =
        pattern.mutability.is_some() || pattern.by_ref.is_some() || pattern.subpat.is_some();
    marked || !pattern.ident.to_string().starts_with(char::is_uppercase)
}

/// Visits each lone name. In a pattern that always matches, each is a variable.
pub(super) fn each_name(pattern: &mut Pat, visit: &mut dyn FnMut(&mut PatIdent)) {
    struct Bindings<'a>(&'a mut dyn FnMut(&mut PatIdent));
    impl VisitMut for Bindings<'_> {
        fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
            self.0(pattern);
            visit_mut::visit_pat_ident_mut(self, pattern);
        }
        fn visit_expr_mut(&mut self, _: &mut Expr) {}
        fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    }
    Bindings(visit).visit_pat_mut(pattern);
}

fn has_bindings(pattern: &Pat) -> bool {
    let mut found = false;
    each_name(&mut pattern.clone(), &mut |name| found |= is_binding(name));
    found
}

/// Finds a pattern that only a host value can match. A wrong guess is a type error, never a wrong kernel.
#[derive(Default)]
struct HostPattern {
    found: bool,
    /// Whether there is what looks like a struct, and not a variant.
    has_struct: bool,
}

impl Visit<'_> for HostPattern {
    fn visit_pat(&mut self, pattern: &Pat) {
        let is_variant = |name: &Ident| name.to_string().contains(char::is_lowercase);
        self.found |=
            match pattern {
                Pat::TupleStruct(syn::PatTupleStruct { path, .. })
                | Pat::Struct(syn::PatStruct { path, .. }) => {
                    let mut parents = path.segments.iter().rev().skip(1);
                    let in_enum = parents
                        .any(|parent| parent.ident.to_string().starts_with(char::is_uppercase));
                    self.has_struct = true;
                    in_enum || ["Some", "Ok", "Err"].iter().any(|name| path.is_ident(name))
                }
                Pat::Lit(literal) => matches!(literal.lit, syn::Lit::Str(_) | syn::Lit::Char(_)),
                Pat::Ident(name) => !is_binding(name) && is_variant(&name.ident),
                Pat::Path(path) => path.path.segments.last().is_some_and(|last| {
                    is_variant(&last.ident) || last.ident.to_string().len() == 1
                }),
                _ => false,
            };
        visit::visit_pat(self, pattern);
    }
    fn visit_expr(&mut self, _: &Expr) {}
}

/// Turns a `let .. else` that tests numbers into a plain `let` of a `match`.
pub(super) fn test_let_else(local: &mut syn::Local) {
    let Some(init) = local.init.as_mut().filter(|init| init.diverge.is_some()) else { return };
    let pattern = match &mut local.pat {
        Pat::Type(typed) => &mut *typed.pat,
        untyped => untyped,
    };
    let mut host = HostPattern::default();
    host.visit_pat(pattern);
    let split = Split::of(pattern);
    if host.found || split.tests.is_empty() || split.binding_in_choice.is_some() {
        return;
    }
    let Some((keyword, otherwise)) = init.diverge.take() else { return };
    let value = &init.expr;
    let whole = hidden("whole", keyword.span);
    *init.expr = syn::parse_quote_spanned!(keyword.span=> match #value { #whole @ (#pattern) => #whole, _ => #otherwise });
    *pattern = split.irrefutable;
    local.attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
}

/// A pattern as one that always matches, and the tests on its parts that it stood for.
struct Split {
    irrefutable: Pat,
    tests: Vec<TokenStream>,
    /// The first `|` that binds a variable, which cannot be split.
    binding_in_choice: Option<Span>,
}

/// Replaces each part of a pattern that tests a number with a variable, and collects the tests.
#[derive(Default)]
struct Splitter {
    tests: Vec<TokenStream>,
    binding_in_choice: Option<Span>,
}

impl VisitMut for Splitter {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        let span = pattern.span();
        let part = hidden(&format!("part{}", self.tests.len()), span);
        let test = match &*pattern {
            Pat::Ident(name) if is_binding(name) => return visit_mut::visit_pat_mut(self, pattern),
            Pat::Ident(_) | Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => {
                quote_spanned!(span=> #part == #pattern)
            }
            Pat::Range(syn::PatRange { start, limits, end, .. }) => {
                let above = start.iter().map(|start| quote_spanned!(span=> (#part >= #start)));
                let below = end.iter().map(|end| match limits {
                    RangeLimits::HalfOpen(_) => quote_spanned!(span=> (#part < #end)),
                    RangeLimits::Closed(_) => quote_spanned!(span=> (#part <= #end)),
                });
                let bounds = above.chain(below);
                quote_spanned!(span=> #(#bounds)&*)
            }
            Pat::Or(choices) => {
                if has_bindings(pattern) {
                    self.binding_in_choice.get_or_insert(span);
                }
                test_of_choices(choices, &part, span)
            }
            _ => return visit_mut::visit_pat_mut(self, pattern),
        };
        self.tests.push(test);
        *pattern = syn::parse_quote!(#part);
    }

    fn visit_expr_mut(&mut self, _: &mut Expr) {}
}

/// The condition under which `value` matches one of `choices`.
fn test_of_choices(choices: &syn::PatOr, value: &Ident, span: Span) -> TokenStream {
    let mut cases = Vec::new();
    choices.cases.iter().for_each(|case| collect_cases(case, &mut cases));
    let is_plain_number = |case: &&Pat| matches!(case, Pat::Lit(syn::ExprLit { lit: syn::Lit::Int(int), .. }) if int.suffix().is_empty());
    let (numbers, others): (Vec<&Pat>, Vec<&Pat>) =
        cases.iter().copied().partition(is_plain_number);
    let test = |case: &&Pat| Split::of(case).test(value, span);
    if numbers.len() <= table::MAX_PLAIN {
        let tests = cases.iter().map(test);
        return quote_spanned!(span=> #((#tests))|*);
    }
    // As a table, they cost rustc next to nothing.
    let [found, case] = ["found", "case"].map(|name| hidden(name, span));
    let tests = others.iter().map(test);
    quote_spanned! {span=>
        [#(#numbers),*].into_iter().fold(false, |#found, #case| #found | (#value == #case)) #(| (#tests))*
    }
}

/// Adds the cases of `pattern` to `cases`, however its `|`s are nested.
fn collect_cases<'p>(pattern: &'p Pat, cases: &mut Vec<&'p Pat>) {
    match pattern {
        Pat::Or(choices) => choices.cases.iter().for_each(|case| collect_cases(case, cases)),
        Pat::Paren(inner) => collect_cases(&inner.pat, cases),
        _ => cases.push(pattern),
    }
}

impl Split {
    fn of(pattern: &Pat) -> Self {
        let mut irrefutable = pattern.clone();
        let mut splitter = Splitter::default();
        splitter.visit_pat_mut(&mut irrefutable);
        Self { irrefutable, tests: splitter.tests, binding_in_choice: splitter.binding_in_choice }
    }

    /// The `let` that binds the pattern's variables to the parts of `value`.
    fn bind(&self, value: &Ident) -> TokenStream {
        let pattern = &self.irrefutable;
        quote!(#[allow(unused_variables, unused_mut)] let #pattern = #value;)
    }

    /// The condition under which `value` matches.
    fn test(&self, value: &Ident, span: Span) -> TokenStream {
        let bind = self.bind(value);
        let tests = &self.tests;
        quote_spanned!(span=> { #bind true #(& (#tests))* })
    }
}

fn without_guard(pattern: &Pat) -> (&Pat, Option<&Expr>) {
    match pattern {
        Pat::Guard(guarded) => (&guarded.pat, Some(&guarded.guard)),
        _ => (pattern, None),
    }
}

/// `part` of an arm, or `otherwise` where a `#[cfg]` removes that arm.
fn if_enabled(arm: &syn::Arm, part: TokenStream, otherwise: &TokenStream) -> TokenStream {
    let attrs = &arm.attrs;
    if !is_conditional(attrs) {
        return part;
    }
    quote!({ match () { #(#attrs)* () => #part, #[allow(unreachable_patterns)] () => #otherwise } })
}

impl Rewriter<'_> {
    pub(super) fn match_expr(&mut self, expr: syn::ExprMatch) -> Expr {
        let mut host = HostPattern::default();
        expr.arms.iter().for_each(|arm| host.visit_pat(&arm.pat));
        let tests_numbers = |arm: &syn::Arm| {
            let (pattern, guard) = without_guard(&arm.pat);
            guard.is_some() || !Split::of(pattern).tests.is_empty()
        };
        if !host.found && expr.arms.iter().any(tests_numbers) {
            self.run_time_match(&expr, !host.has_struct)
        } else {
            self.host_match(expr)
        }
    }

    fn host_match(&mut self, mut expr: syn::ExprMatch) -> Expr {
        let borrows = Borrows::of_value(&expr.expr, &self.scopes).min(Borrows::Maybe);
        self.scrutinee(&mut expr.expr, expr.arms.iter().map(|arm| &arm.pat));
        for arm in &mut expr.arms {
            let scope = self.scopes.begin_scope();
            let declarations = self.bind_and_declare(&arm.pat, |this| {
                each_name(&mut arm.pat.clone(), &mut |name| {
                    if is_binding(name) {
                        let name = Pat::Ident(PatIdent { subpat: None, ..name.clone() });
                        this.scopes.bind(&name, borrows);
                    }
                });
            });
            if let Pat::Guard(syn::PatGuard { guard, .. }) = &mut arm.pat {
                let span = guard.span();
                let private = self.private(guard.span());
                self.visit_expr_mut(guard);
                **guard = Expr::Verbatim(quote_spanned!(span=> #private::known(#guard)));
            }
            let body = self.expr(std::mem::replace(&mut arm.body, Expr::PLACEHOLDER));
            *arm.body = self.with_declarations(&declarations, body);
            arm.comma.get_or_insert_default();
            self.scopes.end_scope(scope);
        }
        Expr::Match(expr)
    }

    /// Writes the chain of `if`s as the user might have, and rewrites that. Where the scrutinee has a
    /// twin in plain Rust, it is `checked`: rustc sees to it that the arms leave no value out.
    fn run_time_match(&mut self, expr: &syn::ExprMatch, checked: bool) -> Expr {
        let span = expr.match_token.span;
        let scrutinee = &expr.expr;
        let value = hidden("matched", scrutinee.span());
        let chain = match self.if_chain(&expr.arms, &value, checked) {
            Ok(chain) => chain,
            Err(error) => return refuse(error.span(), &error.to_string()),
        };
        let mut block: syn::Block =
            syn::parse_quote_spanned!(span=> { let #value = #scrutinee; #chain });
        Flatten::default().visit_block_mut(&mut block);
        self.visit_block_mut(&mut block);
        if checked {
            // It is plain Rust, so it goes in after the rewrite.
            let check = Expr::Verbatim(self.exhaustiveness_check(expr, &value));
            block.stmts.insert(1, syn::Stmt::Expr(check, Some(syn::Token![;](span))));
        }
        super::block_expr(block)
    }

    /// The `if`s that test `value` against `arms`. They are built from the last one up.
    fn if_chain(
        &self,
        arms: &[syn::Arm],
        value: &Ident,
        checked: bool,
    ) -> syn::Result<Option<TokenStream>> {
        let mut chain = None;
        for arm in arms.iter().rev() {
            let (pattern, guard) = without_guard(&arm.pat);
            self.refuse_variable_as_constant(pattern)?;
            // Each choice binds its own parts, and has its own try at the guard.
            let cases = match pattern {
                Pat::Or(choices) if has_bindings(pattern) => choices.cases.iter().collect(),
                _ => vec![pattern],
            };
            for case in cases.into_iter().rev() {
                let span = case.span();
                let split = Split::of(case);
                if let Some(span) = split.binding_in_choice {
                    let message = "in a kernel, only an arm's outermost `|` can bind variables";
                    return Err(syn::Error::new(span, message));
                }
                let bind = split.bind(value);
                let matches = split.test(value, span);
                let guarded = guard.map(|guard| quote_spanned!(span=> && { #bind #guard }));
                let test = quote_spanned!(span=> (#matches) #guarded);
                let test = if_enabled(arm, test, &quote_spanned!(span=> false));

                let body = &arm.body;
                let missed = quote_spanned!(span=> { unreachable!() });
                let taken = if_enabled(arm, quote_spanned!(body.span()=> { #bind #body }), &missed);
                chain = Some(match chain {
                    // The last arm of an exhaustive `match` needs no test.
                    None if checked && guard.is_none() && !is_conditional(&arm.attrs) => taken,
                    rest => {
                        let rest = rest.unwrap_or(missed);
                        quote_spanned!(span=> if #test #taken else #rest)
                    }
                });
            }
        }
        Ok(chain)
    }

    /// A capitalized name is taken for a constant. If it is a variable's, Rust would bind it anew.
    fn refuse_variable_as_constant(&self, pattern: &Pat) -> syn::Result<()> {
        let mut variable = None;
        each_name(&mut pattern.clone(), &mut |name| {
            if !is_binding(name) && self.scopes.resolve(&name.ident).is_some() {
                variable = Some(name.ident.span());
            }
        });
        let message = "a pattern cannot test against a variable: use a guard, as in `n if n == ..`";
        variable.map_or(Ok(()), |span| Err(syn::Error::new(span, message)))
    }

    /// The same `match` with empty arms, on the plain twin of `value`, in a closure that never runs.
    fn exhaustiveness_check(&self, expr: &syn::ExprMatch, value: &Ident) -> TokenStream {
        let span = expr.expr.span();
        let private = self.private(span);
        let plain = Ident::new("scrutinee", span);
        let arms = expr.arms.iter().map(|arm| {
            let (pattern, guard) = without_guard(&arm.pat);
            let attrs = &arm.attrs;
            let guard = guard.map(|_| quote!(if true));
            quote_spanned!(arm.body.span()=> #(#attrs)* #[allow(unused_variables, unused_mut)] #pattern #guard => {})
        });
        quote_spanned!(span=> #private::check_patterns(&#value, |#plain| match #plain { #(#arms)* }))
    }
}
