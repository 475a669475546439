//! Which variable each name means, and which regions assign it.
//!
//! A *region* is code that becomes a closure: the arms of an `if`, the body of a loop, a labelled
//! block, or a function body that has a `return`. Inside a region that assigns it, a variable's
//! name is bound to a `&mut` of it, and each use is rewritten to `(*name)`.

use super::{expr::bare, lends::Lends, pattern::each_name};
use crate::hygiene::{hidden, same_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use std::collections::{BTreeMap, BTreeSet};
use syn::{Expr, Lifetime, Pat, ReceiverKind, ext::IdentExt};

struct Binding {
    ident: Ident,
    mutable: bool,
    lends: Lends,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Branch,
    Loop(Option<Lifetime>),
    Block(Lifetime),
    Function,
    /// Lies around a closure that a `let` names. See [`Scopes::is_lifted`].
    Closure,
}

#[derive(Clone, Default)]
struct RegionFacts {
    /// The variables from outside that it may assign.
    assigned: BTreeSet<usize>,
    /// Whether a jump goes from inside it to beyond it.
    crossed: bool,
    /// Whether a `break` or `return` leaves it, or a panic ends it.
    left: bool,
    /// Of a [`Kind::Closure`]: whether some other region calls it.
    called_within: bool,
    /// Of a [`Kind::Closure`]: whether it is used where it could not be given its variables.
    escapes: bool,
}

/// What the first pass learns. Regions and variables are numbered in the order that they are met.
#[derive(Default)]
pub(super) struct Facts {
    regions: Vec<RegionFacts>,
    /// Variables that a jump must name where another of the same name hides them.
    shadowed: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Region(usize);

impl Region {
    /// The variable that holds its `Label`.
    pub(super) fn label(self, at: Span) -> Ident {
        hidden(&format!("_label{}", self.0), at)
    }
}

struct Open {
    region: Region,
    kind: Kind,
    /// Variables with a lower number lie outside it.
    first_binding: usize,
}

#[derive(Default)]
pub(super) struct Scopes {
    facts: Facts,
    bindings: Vec<Binding>,
    visible: Vec<usize>,
    open: Vec<Open>,
    regions: usize,
    /// The variables that name a closure, each with its region.
    closures: BTreeMap<usize, Region>,
}

impl Scopes {
    pub(super) fn new(facts: Facts) -> Self {
        Self { facts, ..Self::default() }
    }

    pub(super) fn into_facts(self) -> Facts {
        self.facts
    }

    /// A mark to [`hide`](Self::hide) back to.
    pub(super) fn visible(&self) -> usize {
        self.visible.len()
    }

    pub(super) fn hide(&mut self, mark: usize) {
        self.visible.truncate(mark);
    }

    fn declare(&mut self, binding: Binding) {
        self.visible.push(self.bindings.len());
        self.bindings.push(binding);
    }

    pub(super) fn bind(&mut self, pattern: &Pat, lends: Lends) {
        let whole = matches!(pattern, Pat::Ident(_))
            || matches!(pattern, Pat::Type(typed) if matches!(*typed.pat, Pat::Ident(_)));
        each_name(&mut pattern.clone(), &mut |binding| {
            let (mutable, by_ref) = (binding.mutability.is_some(), binding.by_ref.is_some());
            let lends = if mutable && by_ref {
                Lends::Yes
            } else if whole {
                lends
            } else {
                lends.min(Lends::Maybe)
            };
            self.declare(Binding {
                ident: binding.ident.clone(),
                mutable: mutable && !by_ref,
                lends,
            });
        });
    }

    pub(super) fn bind_self(&mut self, receiver: &syn::Receiver) {
        let lends = match &receiver.kind {
            ReceiverKind::Reference(_, _, Some(_)) => Lends::Yes,
            ReceiverKind::Typed(_, ty) => Lends::of_type(ty),
            _ => Lends::No,
        };
        let ident = Ident::new("self", receiver.self_token.span);
        self.declare(Binding { ident, mutable: receiver.mutability.is_some(), lends });
    }

    pub(super) fn resolve(&self, ident: &Ident) -> Option<usize> {
        self.visible.iter().rev().copied().find(|&id| same_name(&self.bindings[id].ident, ident))
    }

    fn named(&self, expr: &Expr) -> Option<usize> {
        let Expr::Path(path) = bare(expr) else { return None };
        self.resolve(path.path.get_ident()?)
    }

    /// If `expr` is a variable: whether it is `mut`, and whether it holds a `&mut`.
    pub(super) fn variable(&self, expr: &Expr) -> Option<(bool, Lends)> {
        self.named(expr).map(|id| (self.bindings[id].mutable, self.bindings[id].lends))
    }

    /// Records that the place `expr` may change. `surely` is for assignments and `&mut`, as against
    /// the receiver of a method.
    pub(super) fn changes(&mut self, expr: &Expr, surely: bool) {
        self.changes_through(expr, surely, Lends::No);
    }

    /// `evidence` says how strongly the path from the variable to the place shows it to be a `&mut`.
    fn changes_through(&mut self, expr: &Expr, surely: bool, evidence: Lends) {
        let part = evidence.max(Lends::Maybe);
        match expr {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.changes_through(expr, surely, evidence)
            }
            Expr::Field(field) => self.changes_through(&field.base, surely, part),
            Expr::Index(index) => self.changes_through(&index.expr, surely, part),
            Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) => {
                self.changes_through(expr, surely, Lends::Yes)
            }
            Expr::Path(path) => {
                let Some(id) = path.path.get_ident().and_then(|ident| self.resolve(ident)) else {
                    return;
                };
                let Binding { mutable, lends, .. } = self.bindings[id];
                if mutable
                    || (surely
                        && (evidence == Lends::Yes
                            || (evidence == Lends::Maybe && lends == Lends::Maybe)))
                {
                    self.assigns(id);
                }
            }
            _ => {}
        }
    }

    fn assigns(&mut self, id: usize) {
        for open in self.open.iter().filter(|open| id < open.first_binding) {
            self.facts.regions[open.region.0].assigned.insert(id);
        }
    }

    /// Whether a closure around this point was given the variable.
    fn is_passed(&self, id: usize) -> bool {
        self.open.iter().any(|open| {
            let facts = &self.facts.regions[open.region.0];
            facts.assigned.contains(&id)
                && match open.kind {
                    Kind::Function => facts.left,
                    Kind::Closure => self.is_lifted(open.region),
                    _ => true,
                }
        })
    }

    /// The name that a region's closure gives the variable.
    fn inner_name(&self, id: usize, written: &Ident) -> Ident {
        if written == "self" || self.facts.shadowed.contains(&id) {
            hidden(&format!("{}_{id}", written.unraw()), written.span())
        } else {
            written.clone()
        }
    }

    /// The expression for a use of the variable.
    pub(super) fn mention(&mut self, id: usize, written: &Ident) -> TokenStream {
        if self.bindings[id].lends == Lends::Yes {
            self.assigns(id);
        }
        if let Some(region) = self.closures.get(&id) {
            self.facts.regions[region.0].escapes = true;
        }
        self.expression(id, written)
    }

    fn expression(&self, id: usize, written: &Ident) -> TokenStream {
        let name = self.inner_name(id, written);
        match (self.is_passed(id), self.bindings[id].mutable) {
            (false, _) => quote!(#written),
            (true, false) => quote!(#name),
            (true, true) => quote_spanned!(written.span()=> (*#name)),
        }
    }

    /// Makes copies, for a `move` closure to take, of the `mut` variables that it names. It would
    /// otherwise take a region's reference to them.
    pub(super) fn copies(&mut self, named: &[Ident]) -> TokenStream {
        let ids: BTreeSet<usize> = named.iter().filter_map(|ident| self.resolve(ident)).collect();
        let mut copies = TokenStream::new();
        for id in ids {
            let Binding { ident, mutable, lends } = &self.bindings[id];
            if *mutable && ident != "self" {
                let (ident, lends, value) = (ident.clone(), *lends, self.expression(id, ident));
                copies.extend(quote!(#[allow(unused)] let mut #ident = #value;));
                self.declare(Binding { ident, mutable: true, lends });
            } else if *mutable && self.is_passed(id) {
                let message =
                    "this `move` closure cannot take `mut self`: copy it to a variable first";
                copies.extend(syn::Error::new(ident.span(), message).into_compile_error());
            }
        }
        copies
    }

    pub(super) fn enter(&mut self, kind: Kind) -> Region {
        let region = Region(self.regions);
        self.regions += 1;
        if self.facts.regions.len() < self.regions {
            self.facts.regions.push(RegionFacts::default());
        }
        self.open.push(Open { region, kind, first_binding: self.bindings.len() });
        region
    }

    pub(super) fn exit(&mut self) {
        if let Some(open) = self.open.pop() {
            self.visible.retain(|&id| id < open.first_binding);
        }
    }

    /// A mark for [`assigns_outside`](Self::assigns_outside), taken before a function's parameters.
    pub(super) fn declared(&self) -> usize {
        self.bindings.len()
    }

    /// Whether the function in `region` may assign what it captured, or what a parameter lends it.
    pub(super) fn assigns_outside(&self, region: Region, parameters: usize) -> bool {
        let outside = |&id: &usize| id < parameters || self.bindings[id].lends != Lends::No;
        self.facts.regions[region.0].assigned.iter().any(outside)
    }

    /// Records that the newest variable names the closure in `region`.
    pub(super) fn holds_closure(&mut self, region: Region) {
        self.closures.extend(self.visible.last().map(|&id| (id, region)));
    }

    /// Whether the closure takes the variables that it assigns as arguments. A region that calls it
    /// could not carry them if it captured them.
    pub(super) fn is_lifted(&self, region: Region) -> bool {
        let facts = &self.facts.regions[region.0];
        facts.called_within && !facts.escapes && !facts.assigned.is_empty()
    }

    /// Records a call, and returns the closure's region if `callee` names one.
    pub(super) fn call(&mut self, callee: &Expr) -> Option<Region> {
        let closure = self.named(callee)?;
        let region = *self.closures.get(&closure)?;
        for id in self.facts.regions[region.0].assigned.clone() {
            self.assigns(id);
            let is_hidden = self.resolve(&self.bindings[id].ident) != Some(id);
            self.facts.regions[region.0].escapes |= is_hidden;
        }
        let within = self.open.iter().any(|open| closure < open.first_binding);
        self.facts.regions[region.0].called_within |= within;
        Some(region)
    }

    /// For each of the region's variables, its name inside and a `&mut` of it from this point.
    pub(super) fn lent(&self, region: Region) -> Vec<(Ident, TokenStream)> {
        let lend = |&id: &usize| {
            (self.inner_name(id, &self.bindings[id].ident), self.borrow(id, &quote!(mut)))
        };
        self.facts.regions[region.0].assigned.iter().map(lend).collect()
    }

    pub(super) fn is_crossed(&self, region: Region) -> bool {
        self.facts.regions[region.0].crossed
    }

    pub(super) fn is_left(&self, region: Region) -> bool {
        self.facts.regions[region.0].left
    }

    /// Records a jump to the innermost region that `wanted` accepts, within this function.
    pub(super) fn jump(&mut self, leaves: bool, wanted: impl Fn(&Kind) -> bool) -> Option<Region> {
        let depth =
            self.open.iter().rposition(|open| wanted(&open.kind) || open.kind == Kind::Function)?;
        let target = Some(&self.open[depth]).filter(|open| wanted(&open.kind))?.region;
        for open in &self.open[depth + 1..] {
            self.facts.regions[open.region.0].crossed = true;
        }
        self.facts.regions[target.0].left |= leaves;
        let hidden =
            self.visible.iter().filter(|&&id| self.resolve(&self.bindings[id].ident) != Some(id));
        let hidden: Vec<usize> = hidden.copied().collect();
        self.facts.shadowed.extend(hidden);
        Some(target)
    }

    /// The region's variables as a list: `(first, (second, ()))`.
    fn list(&self, region: Region, item: impl Fn(usize, &Binding) -> TokenStream) -> TokenStream {
        self.facts.regions[region.0].assigned.iter().rfold(quote!(()), |rest, &id| {
            let item = item(id, &self.bindings[id]);
            quote!((#item, #rest))
        })
    }

    /// The region's variables, borrowed from this point. `mutability` is `mut` or nothing.
    pub(super) fn borrows(&self, region: Region, mutability: &TokenStream) -> TokenStream {
        self.list(region, |id, _| self.borrow(id, mutability))
    }

    fn borrow(&self, id: usize, mutability: &TokenStream) -> TokenStream {
        let binding = &self.bindings[id];
        let (value, span) = (self.expression(id, &binding.ident), binding.ident.span());
        if binding.mutable {
            quote_spanned!(span=> &#mutability #value)
        } else {
            quote_spanned!(span=> &#mutability *#value)
        }
    }

    /// The pattern by which the region's closure takes its variables.
    pub(super) fn parameter(&self, region: Region) -> TokenStream {
        let list = self.list(region, |id, binding| {
            let name = self.inner_name(id, &binding.ident);
            quote!(&mut ref mut #name)
        });
        quote!(&mut #list)
    }
}
