//! Announces each binding and each assignment, so that a debugger or a trace can show variables.
//! `control/watch.rs` in `cutile-lang` shows what the calls look like.
//!
//! They are in every kernel, since it needs no rebuild to be debugged. So they must never make rustc
//! refuse a body. They borrow only a place that has just been bound or assigned, and ask for no trait
//! of a value whose type may yet be unknown.

use super::{
    Rewriter, block_expr,
    expr::{bare, is_host_index},
    operand::Operand,
    scope::VariableId,
};
use crate::{
    hygiene::{hidden, is_hidden},
    types::is_one_of,
};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Attribute, Expr, Pat, Stmt, ext::IdentExt, spanned::Spanned};

/// The methods of `core` that change their receiver with no assignment that the macros could see.
const MUTATORS: &[&str] = &[
    "clone_from",
    "clone_from_slice",
    "copy_from_slice",
    "fill",
    "fill_with",
    "replace",
    "reverse",
    "swap_with_slice",
    "take",
];

/// Calls whose type follows from what is later done with their result.
const INFERRED: &[&str] = &["collect", "default", "into", "product", "sum"];

/// How the variables of one pattern are announced.
#[derive(Clone, Copy)]
pub(super) struct Declared<'a> {
    /// The first of them. The others are all that have been declared since.
    pub(super) first: VariableId,
    pub(super) pattern: &'a dyn ToTokens,
    /// The attributes of the `let` or the parameter.
    pub(super) attrs: &'a [Attribute],
    pub(super) is_parameter: bool,
    /// Whether rustc may not know their types yet. Each is then shown only once it is assigned.
    pub(super) is_inferred_later: bool,
}

impl<'a> Declared<'a> {
    pub(super) fn locals(first: VariableId, pattern: &'a dyn ToTokens) -> Self {
        Self { first, pattern, attrs: &[], is_parameter: false, is_inferred_later: false }
    }

    pub(super) fn parameters(
        first: VariableId,
        pattern: &'a dyn ToTokens,
        attrs: &'a [Attribute],
    ) -> Self {
        Self { attrs, is_parameter: true, ..Self::locals(first, pattern) }
    }
}

/// Whether the type of `value` may be decided only by later code, as that of `None` is.
pub(super) fn is_inferred_later(value: &Expr) -> bool {
    let names = |path: &syn::Path, names| {
        path.segments
            .last()
            .is_some_and(|last| last.arguments.is_none() && is_one_of(&last.ident, names))
    };
    match bare(value) {
        Expr::Path(path) => names(&path.path, &["None", "PhantomData"]),
        Expr::Call(call) => match &*call.func {
            Expr::Path(callee) if names(&callee.path, &["Some"]) => {
                call.args.iter().any(is_inferred_later)
            }
            Expr::Path(callee) => {
                callee.path.segments.first().is_some_and(|first| first.ident == "Default")
            }
            _ => false,
        },
        Expr::MethodCall(call) => call.turbofish.is_none() && is_one_of(&call.method, INFERRED),
        Expr::Array(array) => array.elems.iter().all(is_inferred_later),
        Expr::Tuple(tuple) => tuple.elems.iter().any(is_inferred_later),
        Expr::Reference(syn::ExprReference { expr, .. })
        | Expr::Repeat(syn::ExprRepeat { expr, .. }) => is_inferred_later(expr),
        _ => false,
    }
}

impl Rewriter<'_> {
    /// The statement that announces some variables, or nothing if there is none to announce.
    pub(super) fn declarations(&self, declared: Declared<'_>) -> TokenStream {
        // A `#[cfg]` within the pattern may remove a name, and an `#[expect]` cannot be repeated.
        let has_inner_attrs = declared.pattern.to_token_stream().to_string().contains('#');
        if has_inner_attrs || declared.attrs.iter().any(|attr| attr.path().is_ident("expect")) {
            return TokenStream::new();
        }
        let mut statements = TokenStream::new();
        for (variable, is_used) in self.scopes.declared_since(declared.first) {
            let name = &variable.name;
            // A name with a capital that nothing uses is a constant or a variant.
            let is_constant = name.to_string().starts_with(char::is_uppercase) && !is_used;
            if is_hidden(name) || is_constant || name == "None" {
                continue;
            }
            statements.extend(self.declaration(name, variable.is_mut, declared));
            // Announcing it counts as a use, so another variable takes rustc's warning for it.
            if !is_used && name != "self" {
                statements.extend(quote_spanned!(name.span()=> { let #name = (); }));
            }
        }
        let attrs = declared.attrs;
        if statements.is_empty() { statements } else { quote!(#(#attrs)* { #statements };) }
    }

    fn declaration(&self, name: &Ident, is_mut: bool, declared: Declared<'_>) -> TokenStream {
        let span = name.span();
        let private = self.private(span);
        let binding = Ident::new(if declared.is_parameter { "Parameter" } else { "Local" }, span);
        let text = name.unraw().to_string();
        let arguments = quote_spanned!(span=> #text, #private::Binding::#binding, #is_mut);
        if declared.is_inferred_later {
            quote_spanned!(span=> #private::Unseen::declare(#private::Seen(&#name), #arguments);)
        } else {
            quote_spanned!(span=> #private::Seen(&#name).declare(#arguments);)
        }
    }

    /// The statements that announce a function's const generics.
    pub(super) fn const_generics(&self, generics: &syn::Generics) -> TokenStream {
        let declare = |syn::ConstParam { attrs, ident, .. }: &syn::ConstParam| {
            let span = ident.span();
            let private = self.private(span);
            let value = self.lift(span, &quote!(#ident));
            let text = ident.unraw().to_string();
            quote_spanned!(span=> #(#attrs)* { #private::Seen(&#value).declare(#text, #private::Binding::Generic, false) };)
        };
        generics.const_params().map(declare).collect()
    }

    /// `declarations`, after the statement that ends their variables along with its block.
    pub(super) fn until_end_of_block(&self, span: Span, declarations: &TokenStream) -> TokenStream {
        if declarations.is_empty() {
            return TokenStream::new();
        }
        let begin = self.begin_locals(span);
        quote!(#begin #declarations)
    }

    pub(super) fn begin_locals(&self, span: Span) -> TokenStream {
        let private = self.private(span);
        let locals = hidden("_locals", span);
        quote_spanned!(span=> let #locals = #private::Locals::begin();)
    }

    /// `body`, which is already rewritten, in the scope of the variables that `declarations` announce.
    pub(super) fn with_declarations(&self, declarations: &TokenStream, body: Expr) -> Expr {
        if declarations.is_empty() {
            return body;
        }
        let span = body.span();
        let stmts =
            vec![verbatim(self.until_end_of_block(span, declarations)), Stmt::Expr(body, None)];
        block_expr(syn::Block { brace_token: syn::token::Brace(span), stmts })
    }

    /// Binds `pattern` to the items of a loop, or to what an arm matches, by calling `bind`. Gives the
    /// statement that announces its variables.
    pub(super) fn bind_and_declare(
        &mut self,
        pattern: &Pat,
        bind: impl FnOnce(&mut Self),
    ) -> TokenStream {
        let first = self.scopes.next_variable();
        bind(self);
        self.declarations(Declared::locals(first, pattern))
    }

    /// What `update` makes of `place`, which is already rewritten, and then its announcement. A place
    /// that one [cannot repeat](Self::can_repeat) is borrowed for both.
    pub(super) fn announced_update(
        &self,
        span: Span,
        place: &Expr,
        can_repeat: bool,
        update: impl Fn(&Expr) -> TokenStream,
    ) -> TokenStream {
        if can_repeat {
            let update = update(place);
            let announcement = self.assigned(span, place);
            return quote_spanned!(span=> { #update; #announcement });
        }
        let target = hidden("target", span);
        let borrowed = Expr::Verbatim(quote_spanned!(span=> (*#target)));
        let update = self.announced_update(span, &borrowed, true, update);
        quote_spanned!(span=> match &mut #place { #target => #update })
    }

    /// The expression that announces an assignment to `place`.
    fn assigned(&self, span: Span, place: &dyn ToTokens) -> TokenStream {
        let private = self.private(span);
        quote_spanned!(span=> #private::Seen(&#place).assigned())
    }

    /// Whether the left side of an assignment can be named again with no effect. Its run-time indices
    /// have variables of their own by then.
    pub(super) fn can_repeat(&self, place: &Expr) -> bool {
        match bare(place) {
            Expr::Field(field) => self.can_repeat(&field.base),
            // A constant index may call an `index` of the user's.
            Expr::Index(indexed) => {
                !is_host_index(&indexed.index) && self.can_repeat(&indexed.expr)
            }
            other => self.operand(other) == Operand::Place,
        }
    }

    /// The announcements that must follow `call`, if it is of `mem::swap`, `mem::replace` or `mem::take`.
    pub(super) fn changed_by_function(&mut self, call: &syn::ExprCall) -> Vec<TokenStream> {
        let Expr::Path(callee) = &*call.func else { return Vec::new() };
        let mut segments = callee.path.segments.iter().rev().map(|segment| &segment.ident);
        let Some(name) = segments.next() else { return Vec::new() };
        let is_in_mem = segments.next().is_some_and(|module| module == "mem");
        let count = match name.to_string().as_str() {
            "swap" => 2,
            "replace" => 1,
            "take" if is_in_mem => 1,
            _ => 0,
        };
        let mut announce = |argument| match bare(argument) {
            Expr::Reference(syn::ExprReference { mutability: Some(_), expr, .. }) => {
                self.changed(name.span(), expr)
            }
            // A function of the user's with such a name may take its argument away.
            reference if is_in_mem => self.changed(name.span(), reference),
            _ => None,
        };
        call.args.iter().take(count).filter_map(&mut announce).collect()
    }

    /// The announcement that must follow `statement`, if it is a call of one of the [`MUTATORS`]. Where
    /// its result is used, it may be a method of the user's that takes its receiver away.
    pub(super) fn changed_by_method(&mut self, statement: &Expr) -> Option<TokenStream> {
        let Expr::MethodCall(call) = statement else { return None };
        let is_mutator =
            is_one_of(&call.method, MUTATORS) || call.method.to_string().ends_with("_assign");
        self.changed(call.method.span(), Some(&call.receiver).filter(|_| is_mutator)?)
    }

    /// Announces the least part of a variable that holds `place`, and that can be named with no effect.
    fn changed(&mut self, span: Span, place: &Expr) -> Option<TokenStream> {
        match bare(place) {
            Expr::Index(indexed) => self.changed(span, &indexed.expr),
            whole if self.operand(whole) == Operand::Place => {
                let whole = self.expr(whole.clone());
                Some(self.assigned(span, &whole))
            }
            Expr::Field(field) => self.changed(span, &field.base),
            _ => None,
        }
    }
}

/// Whole statements, as one.
pub(super) fn verbatim(statements: TokenStream) -> Stmt {
    Stmt::Expr(Expr::Verbatim(statements), None)
}
