//! The standard macros that a kernel can call. No other can be: what a macro expands to is not shown
//! to an attribute, so its control flow and literals could not be rewritten.
//!
//! Those that print or fail build a `Message`, and end with the method that emits it:
//!
//! ```text
//! println!("{x}")    =>    Message::default().then(FORMATTED).text("\n").print()
//! assert!(c)         =>    { let holds = c; Message::default().text("assertion failed: c").assert(holds) }
//! ```

use super::{Rewriter, control::leave_with, expr::bare, refuse};
use crate::{hygiene::hidden, shallow::Flatten};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, Macro, Pat, Token, parse::ParseStream, punctuated::Punctuated, spanned::Spanned,
    visit_mut::VisitMut,
};

/// The arguments of a macro that takes expressions.
pub(super) fn arguments(mac: &Macro) -> syn::Result<Vec<Expr>> {
    let mut parsed = mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
    parsed.iter_mut().for_each(|argument| Flatten::default().visit_expr_mut(argument));
    Ok(parsed.into_iter().collect())
}

/// The text of an expression as the user wrote it, where rustc can say.
fn text_of(expr: &Expr) -> String {
    let tokens: Vec<_> = expr.to_token_stream().into_iter().collect();
    let mut text = String::new();
    let mut last_end = None;
    for token in tokens {
        let span = token.span().unwrap();
        let adjacent = last_end == Some((span.line(), span.column()));
        text += if text.is_empty() || adjacent { "" } else { " " };
        text += &match &token {
            proc_macro2::TokenTree::Group(_) => {
                span.source_text().unwrap_or_else(|| token.to_string())
            }
            _ => token.to_string(),
        };
        last_end = Some((span.end().line(), span.end().column()));
    }
    text
}

/// Whether evaluating a format argument can neither fail nor change anything.
fn is_inert(argument: &Expr) -> bool {
    match bare(argument) {
        Expr::Lit(_) | Expr::Path(_) => true,
        Expr::Field(syn::ExprField { base: inner, .. })
        | Expr::Assign(syn::ExprAssign { right: inner, .. }) => is_inert(inner),
        _ => false,
    }
}

impl Rewriter<'_> {
    pub(super) fn macro_call(&mut self, expr: syn::ExprMacro) -> Expr {
        self.known_macro(&expr.mac).unwrap_or_else(|error| refuse(error.span(), &error.to_string()))
    }

    fn known_macro(&mut self, mac: &Macro) -> syn::Result<Expr> {
        let span = mac.path.span();
        let name = mac.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
        let empty = self.empty_message(span);
        Ok(Expr::Verbatim(match name.as_str() {
            "print" | "println" | "eprint" | "eprintln" => {
                let parts = self.format(&arguments(mac)?)?;
                let end = if name.ends_with("ln") { "\n" } else { "" };
                quote_spanned!(span=> #empty #parts.text(#end).print())
            }
            "panic" | "unreachable" | "todo" | "unimplemented" => {
                return self.panic(span, &name, &arguments(mac)?);
            }
            "assert" | "assert_eq" | "assert_ne" => {
                self.assertion(span, &name, &arguments(mac)?)?
            }
            "debug_assert" | "debug_assert_eq" | "debug_assert_ne" => {
                let assertion = self.assertion(span, &name["debug_".len()..], &arguments(mac)?)?;
                quote_spanned!(span=> { if ::core::cfg!(debug_assertions) { #assertion } })
            }
            "dbg" => self.dbg(span, arguments(mac)?),
            "matches" => {
                let (value, pattern, guard) = mac.parse_body_with(matches_arguments)?;
                return Ok(self.expr(syn::parse_quote_spanned!(span=> match #value { #pattern #guard => true, _ => false })));
            }
            "cfg" | "line" | "column" => return Ok(self.lift(span, &quote!(#mac))),
            "compile_error" | "stringify" | "concat" | "file" => quote!(#mac),
            _ => {
                let message = format!(
                    "a kernel cannot call `{name}!`: write a `#[tile_fn]`, or put the whole kernel inside the macro"
                );
                return Err(Error::new(span, message));
            }
        }))
    }

    pub(super) fn empty_message(&self, span: Span) -> TokenStream {
        let private = self.private(span);
        quote_spanned!(span=> <#private::Message as ::core::default::Default>::default())
    }

    fn panic(&mut self, span: Span, name: &str, arguments: &[Expr]) -> syn::Result<Expr> {
        let lead = match (name, arguments.is_empty()) {
            ("panic", true) => "explicit panic",
            ("panic", false) => "",
            ("unreachable", _) => "internal error: entered unreachable code",
            _ => "not implemented",
        };
        let lead = if lead.is_empty() || arguments.is_empty() {
            lead.to_owned()
        } else {
            format!("{lead}: ")
        };
        let empty = self.empty_message(span);
        let parts = self.format(arguments)?;
        self.end_function();
        Ok(leave_with(span, &quote_spanned!(span=> #empty.text(#lead) #parts.panic())))
    }

    fn assertion(
        &mut self,
        span: Span,
        name: &str,
        arguments: &[Expr],
    ) -> syn::Result<TokenStream> {
        let empty = self.empty_message(span);
        let private = self.private(span);
        let spec = self.plain_spec(span);
        let operands = if name == "assert" { 1 } else { 2 };
        if arguments.len() < operands {
            return Err(Error::new(
                span,
                format!("`{name}!` takes {operands} argument(s) before its message"),
            ));
        }
        let (tested, message) = arguments.split_at(operands);
        let values: Vec<Expr> = tested.iter().map(|value| self.expr(value.clone())).collect();
        let [left, right, holds] = ["left", "right", "holds"].map(|name| hidden(name, span));
        // `test` binds `holds`. The user's message goes between `lead` and the operands in `shown`.
        let (test, lead, shown) = if let [condition] = &values[..] {
            let lead = if message.is_empty() {
                format!("assertion failed: {}", text_of(&tested[0]))
            } else {
                String::new()
            };
            (quote_spanned!(span=> let #holds = #condition;), lead, quote!())
        } else {
            let (operator, compare) = if name == "assert_eq" {
                ("==", quote_spanned!(span=> eq))
            } else {
                ("!=", quote_spanned!(span=> ne))
            };
            let colon = if message.is_empty() { "" } else { ": " };
            let [first, second] = [0, 1].map(|position| text_of(&tested[position]));
            (
                quote_spanned! {span=>
                    let (#left, #right) = (#(#values),*);
                    let #holds = #private::#compare(#left, #right);
                },
                format!("assertion `{first} {operator} {second}` failed{colon}"),
                quote_spanned!(span=> .text("\n  left: ").value(&#left, #spec).text("\n right: ").value(&#right, #spec)),
            )
        };
        let check = |this: &mut Self| {
            let parts = this.format(message)?;
            Ok(quote_spanned!(span=> #empty.text(#lead) #parts #shown.assert(#holds)))
        };
        // As in Rust, the message's arguments are evaluated only if the assertion fails.
        let check = if message.iter().all(is_inert) {
            check(self)?
        } else {
            self.when(span, &quote_spanned!(span=> #private::fails(#holds)), check)?
        };
        Ok(quote_spanned!(span=> { #test #check }))
    }

    fn dbg(&mut self, span: Span, arguments: Vec<Expr>) -> TokenStream {
        let empty = self.empty_message(span);
        let spec = self.plain_spec(span);
        let held = hidden("value", span);
        let place = quote_spanned!(span=> #empty.text(::core::concat!("[", ::core::file!(), ":", ::core::line!(), ":", ::core::column!(), "]")));
        if arguments.is_empty() {
            return quote_spanned!(span=> #place.text("\n").print());
        }
        let shown = arguments.into_iter().map(|argument| {
            let text = format!(" {} = ", text_of(&argument));
            let value = self.expr(argument);
            quote_spanned! {span=> {
                let #held = #value;
                #place.text(#text).type_of(&#held).value(&#held, #spec).text("\n").print();
                #held
            }}
        });
        let shown: Vec<TokenStream> = shown.collect();
        quote_spanned!(span=> (#(#shown),*))
    }
}

fn matches_arguments(input: ParseStream<'_>) -> syn::Result<(Expr, Pat, Option<TokenStream>)> {
    let value = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    let guard = match input.parse::<Option<Token![if]>>()? {
        Some(keyword) => Some(input.parse::<Expr>().map(|guard| quote!(#keyword #guard))?),
        None => None,
    };
    input.parse::<Option<Token![,]>>()?;
    Ok((value, pattern, guard))
}
