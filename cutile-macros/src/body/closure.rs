//! Closures, and calls.
//!
//! A closure stays one, and is inlined by being run. If it assigns variables and a region calls it,
//! it is *lifted*: it takes those variables as arguments, because the region borrows them too.
//!
//! ```text
//! let mut add = |x| sum += x;           let mut add = |x, sum: &mut _| *sum += x;
//! if c { add(1) }                 =>    if c { add(1, &mut sum) }
//! ```

use super::{
    Rewriter,
    borrows::Borrows,
    calls::{is_capitalized, is_constructor, is_trusted},
    indirect::after,
    operand::Operand,
    refuse,
    scope::{Region, RegionKind},
    watch::Declared,
};
use crate::hygiene::hidden;
use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, Pat, ReturnType, Stmt, spanned::Spanned, visit::Visit, visit_mut::VisitMut};

impl Rewriter<'_> {
    pub(super) fn closure(&mut self, mut closure: syn::ExprClosure) -> Expr {
        if let Some(token) = closure.asyncness {
            return refuse(token.span, "kernel code cannot be `async`");
        }
        let span = closure.inputs_begin.span;
        let scope = self.scopes.begin_scope();
        let copies = closure.capture.map(|_| self.scopes.declare_copies(&names_in(&closure.body)));
        let first_parameter = self.scopes.next_variable();
        let is_stored = std::mem::take(&mut self.next_closure_is_stored);
        let mut declarations = TokenStream::new();
        for input in &mut closure.inputs {
            let is_inferred_later = is_stored && !matches!(input, Pat::Type(_));
            let first = self.bind_typed(input, Borrows::No);
            let declared =
                Declared { is_inferred_later, ..Declared::parameters(first, input, &[]) };
            declarations.extend(self.declarations(declared));
        }
        let declarations = self.until_end_of_block(span, &declarations);
        if let ReturnType::Type(_, ty) = &mut closure.output {
            self.types.stage(ty);
        }
        let body = self.function_body(*closure.body, first_parameter);
        self.scopes.end_scope(scope);
        let private = self.private(span);
        // Only the closure of a `tile_closure!` lies in no function.
        let name = if self.scopes.is_in_a_region() { "{closure}" } else { "{tile_closure}" };
        let source = self.types.runtime.source(name, span);
        let call = hidden("_call", span);
        *closure.body = Expr::Verbatim(
            quote_spanned!(span=> { let #call = #private::Call::enter(#source); #declarations #body }),
        );
        match copies.filter(|copies| !copies.is_empty()) {
            Some(copies) => Expr::Verbatim(quote_spanned!(span=> { #copies #closure })),
            None => Expr::Closure(closure),
        }
    }

    /// Rewrites the closure of a `let`. If it is lifted, `before` gets statements that fix the types
    /// of its new parameters.
    pub(super) fn named_closure(&mut self, closure: &mut Expr, before: &mut Vec<Stmt>) -> Region {
        let region = self.scopes.enter(RegionKind::Closure);
        self.visit_expr_mut(closure);
        self.scopes.exit();
        if let (Expr::Closure(closure), true) = (closure, self.scopes.is_lifted(region)) {
            let span = closure.inputs_begin.span;
            let private = self.private(span);
            let mut pins = TokenStream::new();
            for (position, (name, borrow)) in
                self.scopes.lifted_arguments(region).into_iter().enumerate()
            {
                let witness = hidden(&format!("{}_{position}", region.label(span)), span);
                let statement =
                    quote_spanned!(span=> let #witness = #private::Witness::of(#borrow));
                before.push(Stmt::Expr(Expr::Verbatim(statement), Some(syn::Token![;](span))));
                closure.inputs.push(Pat::Verbatim(quote_spanned!(span=> #name: &mut _)));
                pins.extend(quote_spanned!(span=> let #name = #witness.pin(#name);));
            }
            let body = &closure.body;
            *closure.body = Expr::Verbatim(quote_spanned!(span=> { #pins #body }));
        }
        region
    }

    pub(super) fn call(&mut self, call: syn::ExprCall) -> Expr {
        let span = call.func.span();
        let announcements = self.changed_by_function(&call);
        let call = self.plain_call(call);
        if announcements.is_empty() {
            return call;
        }
        Expr::Verbatim(quote_spanned!(span=> (#call, #(#announcements),*).0))
    }

    fn plain_call(&mut self, mut call: syn::ExprCall) -> Expr {
        if is_size_of(&call) {
            // As a constant, since a plain function of the user's may have this name.
            return self.lift(call.func.span(), &quote!(const { #call }));
        }

        // What syntax shows of the callee is noted before it is rewritten.
        let start = call.func.span();
        let operand = self.operand(&call.func);
        let path = match &*call.func {
            Expr::Path(path) if operand == Operand::Value => Some(path.path.clone()),
            _ => None,
        };
        // A name in capitals, such as `V2`, may be that of a struct or of a constant.
        let may_construct =
            path.as_ref().is_some_and(|path| is_capitalized(path) && !is_trusted(path));
        let is_default = call.args.is_empty()
            && path.as_ref().is_some_and(|path| {
                path.segments.last().is_some_and(|last| last.ident == "default")
            });
        let constructed = (may_construct || (is_default && names_its_type(&call.func)))
            .then(|| Expr::Call(call.clone()));
        if may_construct {
            call.args.iter_mut().for_each(|field| self.keep_temporaries(field));
        }
        let closure = self.scopes.record_call(&call.func);

        let mut index_checks = TokenStream::new();
        *call.func = match *call.func {
            callee if closure.is_some() => callee,
            Expr::Path(path) => self.path_in_place(path),
            mut other => {
                index_checks = self.borrowed_place(&mut other);
                other
            }
        };
        let last = path.as_ref().and_then(|path| path.segments.last());
        match last {
            Some(last) => self.arguments(&last.ident, &mut call.args),
            None => call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument)),
        }
        if let Some(region) = closure.filter(|&region| self.scopes.is_lifted(region)) {
            let lent = self.scopes.lifted_arguments(region).into_iter();
            call.args.extend(lent.map(|(_, borrow)| Expr::Verbatim(quote!(#borrow))));
        }

        // What is left is the check that keeps host code out.
        if path.as_ref().is_some_and(is_trusted) {
            return Expr::Call(call);
        }
        let mut checked = if path.as_ref().is_some_and(is_constructor) {
            Expr::Call(call)
        } else {
            after(&index_checks, self.checked_call(start, operand, call))
        };
        if is_default {
            checked = self.defaulted(start, &checked);
        }
        if let Some(original) = constructed {
            return self.admitted_struct(&original, &checked);
        }
        // A function that is named without its type or its module is taken to be the user's.
        match last.filter(|_| path.as_ref().is_some_and(|path| path.segments.len() > 1)) {
            Some(last) => self.with_result_check(&last.ident, checked),
            None => checked,
        }
    }
}

/// Whether `callee` is like `Sums::default`. The type of `Default::default()` may not be known yet.
fn names_its_type(callee: &Expr) -> bool {
    let Expr::Path(syn::ExprPath { qself: None, path, .. }) = callee else { return false };
    path.segments.iter().rev().nth(1).is_some_and(|owner| owner.ident != "Default")
}

/// Whether `call` is `size_of::<T>()`, whose result is a host constant.
fn is_size_of(call: &syn::ExprCall) -> bool {
    let Expr::Path(function) = &*call.func else { return false };
    let last = function.path.segments.last();
    call.args.is_empty()
        && last.is_some_and(|last| last.ident == "size_of" && !last.arguments.is_none())
}

/// Every identifier in `expr`, those inside macro calls included.
pub(super) fn names_in(expr: &Expr) -> Vec<Ident> {
    struct Names(Vec<Ident>);
    impl Visit<'_> for Names {
        fn visit_expr_path(&mut self, path: &syn::ExprPath) {
            self.0.extend(path.path.get_ident().cloned());
        }
        fn visit_macro(&mut self, mac: &syn::Macro) {
            super::macros::arguments(mac)
                .iter()
                .flatten()
                .for_each(|argument| self.visit_expr(argument));
        }
    }
    let mut names = Names(Vec::new());
    names.visit_expr(expr);
    names.0
}
