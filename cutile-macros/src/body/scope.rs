//! Which variable each name means, and which regions assign it.
//!
//! A *region* is code that becomes a closure: the arms of an `if`, the body of a loop, a labelled
//! block, or a function body that has a `return`. The tracer must know which variables a region may
//! assign, since those become the results of its `if` or `loop` op. So the closure does not capture
//! them: it is passed a list of `&mut`s, and each use inside it goes through the reference.
//!
//! ```text
//! let mut sum = a;            let mut sum = a;
//! if c {                      branch(c, &mut (&mut sum, ()),
//!     sum = sum + b;    =>        &|&mut (&mut ref mut sum, ())| Ok({ (*sum) = (*sum) + b; }),
//! }                               &|&mut (&mut ref mut sum, ())| Ok(()));
//! ```
//!
//! `b` is only read, so it is captured as usual. The closures are `Fn`, so if this analysis misses
//! an assignment, rustc refuses the kernel. One that it only suspects costs nothing.
//!
//! The body is walked twice in the same order, so variables and regions get the same numbers both
//! times. The first walk fills in the [`Facts`], and the second relies on them.

use super::{borrows::Borrows, expr::bare, pattern::each_name};
use crate::hygiene::{hidden, same_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use std::collections::{BTreeMap, BTreeSet};
use syn::{Expr, Lifetime, Pat, ReceiverKind, ext::IdentExt};

/// A variable's number. They count up in the order of declaration, so the variables from outside a
/// region are those below its first.
pub(super) type VariableId = usize;

/// A local variable or a parameter.
pub(super) struct Variable {
    pub(super) name: Ident,
    /// Whether it is declared `mut`.
    pub(super) is_mut: bool,
    /// Whether it holds a `&mut`.
    pub(super) borrows: Borrows,
}

/// A region's number. They count up in the order that regions begin.
#[derive(Clone, Copy)]
pub(super) struct Region(usize);

impl Region {
    /// The variable that holds its `Label`.
    pub(super) fn label(self, at: Span) -> Ident {
        hidden(&format!("_label{}", self.0), at)
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum RegionKind {
    /// Both arms of an `if`.
    Branch,
    /// The body of a loop, with its label.
    Loop(Option<Lifetime>),
    /// A labelled block.
    Block(Lifetime),
    /// The body of a kernel, a helper or a closure. No jump gets past it.
    Function,
    /// Lies around a closure that a `let` names. See [`Scopes::is_lifted`].
    Closure,
}

/// How sure it is that an expression changes a place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    /// The place is assigned, or borrowed with `&mut`.
    Certain,
    /// The place is the receiver of a method, which may take `&mut self`.
    Possible,
}

/// Where control goes on after a jump.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Jump {
    /// After its target: a `break`, a `return` or a panic.
    Leave,
    /// At the next iteration of its target.
    Continue,
}

/// How a region's variables are borrowed.
#[derive(Clone, Copy)]
pub(super) enum Access {
    /// By a jump, which takes their values along.
    Read,
    /// By the region itself.
    Write,
}

/// What the first walk learns.
#[derive(Default)]
pub(super) struct Facts {
    regions: Vec<RegionFacts>,
    /// Variables that a jump must name at a point where another of the same name hides them.
    shadowed: BTreeSet<VariableId>,
    /// Variables that something names.
    used: BTreeSet<VariableId>,
}

#[derive(Default)]
struct RegionFacts {
    /// The variables from outside that it may assign.
    assigned: BTreeSet<VariableId>,
    /// Whether a jump goes from inside it to a region further out.
    is_crossed: bool,
    /// Whether it is the target of a [`Jump::Leave`].
    is_left: bool,
    /// Of a [`RegionKind::Closure`]: whether it is called in a region that begins after it.
    is_called_in_a_region: bool,
    /// Of a [`RegionKind::Closure`]: whether it is used where it could not be given its variables.
    escapes: bool,
}

/// A region that the walk is inside.
struct OpenRegion {
    region: Region,
    kind: RegionKind,
    first_variable: VariableId,
}

impl OpenRegion {
    fn is_declared_outside(&self, id: VariableId) -> bool {
        id < self.first_variable
    }
}

/// The start of a lexical scope. See [`Scopes::begin_scope`].
#[derive(Clone, Copy)]
pub(super) struct ScopeStart(usize);

/// The state of one walk over a body.
#[derive(Default)]
pub(super) struct Scopes {
    facts: Facts,
    /// All that have been declared so far.
    variables: Vec<Variable>,
    /// Those whose scope has not ended, oldest first. Some may be shadowed.
    in_scope: Vec<VariableId>,
    /// The regions around this point, outermost first.
    open: Vec<OpenRegion>,
    /// How many regions have begun.
    region_count: usize,
    /// The variables that name a closure, each with its region.
    closures: BTreeMap<VariableId, Region>,
}

/// Declaring variables, and finding them by name.
impl Scopes {
    pub(super) fn new(facts: Facts) -> Self {
        Self { facts, ..Self::default() }
    }

    pub(super) fn into_facts(self) -> Facts {
        self.facts
    }

    /// What is declared from here on goes out of scope at [`end_scope`](Self::end_scope).
    pub(super) fn begin_scope(&self) -> ScopeStart {
        ScopeStart(self.in_scope.len())
    }

    pub(super) fn end_scope(&mut self, start: ScopeStart) {
        self.in_scope.truncate(start.0);
    }

    /// The number that the next variable will get.
    pub(super) fn next_variable(&self) -> VariableId {
        self.variables.len()
    }

    fn declare(&mut self, variable: Variable) {
        self.in_scope.push(self.next_variable());
        self.variables.push(variable);
    }

    /// Declares the variables of `pattern`. `borrows` is said of the whole value that it matches.
    pub(super) fn bind(&mut self, pattern: &Pat, borrows: Borrows) {
        let untyped = if let Pat::Type(typed) = pattern { &*typed.pat } else { pattern };
        let is_one_name = matches!(untyped, Pat::Ident(_));
        // If the pattern takes the value apart, there is no telling which part has the `&mut`.
        let each_borrows = if is_one_name { borrows } else { borrows.min(Borrows::Maybe) };
        each_name(&mut pattern.clone(), &mut |binding| {
            let has_mut = binding.mutability.is_some();
            let is_ref_mut = has_mut && binding.by_ref.is_some();
            self.declare(Variable {
                name: binding.ident.clone(),
                is_mut: has_mut && !is_ref_mut,
                borrows: if is_ref_mut { Borrows::Yes } else { each_borrows },
            });
        });
    }

    pub(super) fn bind_self(&mut self, receiver: &syn::Receiver) {
        let borrows = match &receiver.kind {
            ReceiverKind::Reference(_, _, Some(_)) => Borrows::Yes,
            ReceiverKind::Typed(_, ty) => Borrows::of_type(ty),
            _ => Borrows::No,
        };
        let name = Ident::new("self", receiver.self_token.span);
        self.declare(Variable { name, is_mut: receiver.mutability.is_some(), borrows });
    }

    /// The variable that `name` means at this point.
    pub(super) fn resolve(&self, name: &Ident) -> Option<VariableId> {
        self.in_scope.iter().rev().copied().find(|&id| same_name(&self.variables[id].name, name))
    }

    fn resolve_expr(&self, expr: &Expr) -> Option<VariableId> {
        let Expr::Path(path) = bare(expr) else { return None };
        self.resolve(path.path.get_ident()?)
    }

    /// The variable that `expr` is, if it is one.
    pub(super) fn variable(&self, expr: &Expr) -> Option<&Variable> {
        self.resolve_expr(expr).map(|id| &self.variables[id])
    }

    /// Whether the variable's name means something else at this point.
    fn is_shadowed(&self, id: VariableId) -> bool {
        self.resolve(&self.variables[id].name) != Some(id)
    }
}

/// Gathering the facts.
impl Scopes {
    fn facts_of(&self, region: Region) -> &RegionFacts {
        &self.facts.regions[region.0]
    }

    fn facts_of_mut(&mut self, region: Region) -> &mut RegionFacts {
        &mut self.facts.regions[region.0]
    }

    /// Begins a region, which is also a scope.
    pub(super) fn enter(&mut self, kind: RegionKind) -> Region {
        let region = Region(self.region_count);
        self.region_count += 1;
        // The second walk finds the entry that the first one made.
        if self.facts.regions.len() < self.region_count {
            self.facts.regions.push(RegionFacts::default());
        }
        self.open.push(OpenRegion { region, kind, first_variable: self.next_variable() });
        region
    }

    pub(super) fn is_in_a_region(&self) -> bool {
        !self.open.is_empty()
    }

    /// Ends the innermost region.
    pub(super) fn exit(&mut self) {
        if let Some(open) = self.open.pop() {
            self.in_scope.retain(|&id| open.is_declared_outside(id));
        }
    }

    /// Records that `place` may change.
    pub(super) fn record_write(&mut self, place: &Expr, write: Write) {
        let (root, projection) = root_of(place);
        let Some(id) = self.resolve_expr(root) else { return };
        let variable = &self.variables[id];
        // What is not `mut` can change only through a `&mut` that it holds. One that surely holds
        // a `&mut` counts as assigned at each use: see `use_variable`.
        let is_through_a_borrow = match projection {
            Projection::None => false,
            Projection::Part => variable.borrows == Borrows::Maybe,
            Projection::Deref => true,
        };
        if variable.is_mut || (write == Write::Certain && is_through_a_borrow) {
            self.record_assignment(id);
        }
    }

    /// Every region between the variable's declaration and this point assigns it.
    fn record_assignment(&mut self, id: VariableId) {
        for open in self.open.iter().filter(|open| open.is_declared_outside(id)) {
            self.facts.regions[open.region.0].assigned.insert(id);
        }
    }

    /// Records a jump to the innermost region of this function that `is_target` accepts, and
    /// returns that region.
    pub(super) fn record_jump(
        &mut self,
        jump: Jump,
        is_target: impl Fn(&RegionKind) -> bool,
    ) -> Option<Region> {
        let ends_the_search =
            |open: &OpenRegion| is_target(&open.kind) || open.kind == RegionKind::Function;
        let depth = self.open.iter().rposition(ends_the_search)?;
        if !is_target(&self.open[depth].kind) {
            return None;
        }
        let target = self.open[depth].region;
        self.facts_of_mut(target).is_left |= jump == Jump::Leave;
        for crossed in &self.open[depth + 1..] {
            self.facts.regions[crossed.region.0].is_crossed = true;
        }

        // The jump takes the target's variables along, even those that it cannot name here.
        let shadowed: Vec<VariableId> =
            self.in_scope.iter().copied().filter(|&id| self.is_shadowed(id)).collect();
        self.facts.shadowed.extend(shadowed);
        Some(target)
    }

    /// Records that the newest variable names the closure in `region`.
    pub(super) fn record_closure(&mut self, region: Region) {
        if let Some(&id) = self.in_scope.last() {
            self.closures.insert(id, region);
        }
    }

    /// Records a call, and returns the closure's region if `callee` names one.
    pub(super) fn record_call(&mut self, callee: &Expr) -> Option<Region> {
        let closure = self.resolve_expr(callee)?;
        self.facts.used.insert(closure);
        let region = *self.closures.get(&closure)?;
        // What the closure assigns, its caller assigns.
        for id in self.facts_of(region).assigned.clone() {
            self.record_assignment(id);
            self.facts_of_mut(region).escapes |= self.is_shadowed(id);
        }
        let is_in_a_region = self.open.iter().any(|open| open.is_declared_outside(closure));
        self.facts_of_mut(region).is_called_in_a_region |= is_in_a_region;
        Some(region)
    }

    /// Records a use of the variable, other than a call, and gives the expression for it.
    pub(super) fn use_variable(&mut self, id: VariableId, written: &Ident) -> TokenStream {
        self.facts.used.insert(id);
        // Any use of a `&mut` may reborrow it, and so write through it.
        if self.variables[id].borrows == Borrows::Yes {
            self.record_assignment(id);
        }
        if let Some(&region) = self.closures.get(&id) {
            self.facts_of_mut(region).escapes = true;
        }
        self.expression(id, written)
    }
}

/// Answers from the facts. They are complete only in the second walk.
impl Scopes {
    /// The variables from `first` on, each with whether it is used. Of the several that the cases of
    /// one pattern declare under one name, only the last counts.
    pub(super) fn declared_since(
        &self,
        first: VariableId,
    ) -> impl Iterator<Item = (&Variable, bool)> {
        let visible = (first..self.next_variable()).filter(|&id| !self.is_shadowed(id));
        visible.map(|id| (&self.variables[id], self.facts.used.contains(&id)))
    }

    /// Whether a jump goes from inside `region` to one further out.
    pub(super) fn is_crossed(&self, region: Region) -> bool {
        self.facts_of(region).is_crossed
    }

    /// Whether a `break` or `return` leaves `region`, or a panic ends it.
    pub(super) fn is_left(&self, region: Region) -> bool {
        self.facts_of(region).is_left
    }

    /// Whether the closure in `region` takes the variables that it assigns as arguments, which is
    /// known as *lambda lifting*. If it captured them, a region that calls it could not borrow them.
    pub(super) fn is_lifted(&self, region: Region) -> bool {
        let facts = self.facts_of(region);
        facts.is_called_in_a_region && !facts.escapes && !facts.assigned.is_empty()
    }

    /// Whether the function in `region` may assign what it captured, or what a parameter borrows.
    pub(super) fn assigns_outside(&self, region: Region, first_parameter: VariableId) -> bool {
        let is_the_callers =
            |&id: &VariableId| id < first_parameter || self.variables[id].borrows != Borrows::No;
        self.facts_of(region).assigned.iter().any(is_the_callers)
    }

    /// Whether a closure around this point was passed the variable.
    fn is_passed(&self, id: VariableId) -> bool {
        self.open.iter().any(|open| {
            let takes_variables = match open.kind {
                RegionKind::Function => self.is_left(open.region),
                RegionKind::Closure => self.is_lifted(open.region),
                _ => true,
            };
            takes_variables && self.facts_of(open.region).assigned.contains(&id)
        })
    }
}

/// Writing the code that passes variables to regions, and uses them there.
impl Scopes {
    /// The name that a region's closure gives the variable. That is the user's, unless it is `self`,
    /// which no closure can bind, or a jump must reach the variable where it is shadowed.
    fn inner_name(&self, id: VariableId, written: &Ident) -> Ident {
        if written == "self" || self.facts.shadowed.contains(&id) {
            hidden(&format!("{}_{id}", written.unraw()), written.span())
        } else {
            written.clone()
        }
    }

    /// The expression that means the variable at this point.
    fn expression(&self, id: VariableId, written: &Ident) -> TokenStream {
        if !self.is_passed(id) {
            return quote!(#written);
        }
        let name = self.inner_name(id, written);
        if self.variables[id].is_mut {
            quote_spanned!(written.span()=> (*#name))
        } else {
            // It is a `&mut` itself, and was passed by reborrowing.
            quote!(#name)
        }
    }

    /// `&mut name`, or `&mut *name` for a variable that can change only through its `&mut`.
    fn borrow(&self, id: VariableId, access: Access) -> TokenStream {
        let variable = &self.variables[id];
        let span = variable.name.span();
        let value = self.expression(id, &variable.name);
        let mutability = match access {
            Access::Read => quote!(),
            Access::Write => quote!(mut),
        };
        if variable.is_mut {
            quote_spanned!(span=> &#mutability #value)
        } else {
            quote_spanned!(span=> &#mutability *#value)
        }
    }

    /// An item for each of the region's variables, [as a list](as_list).
    fn list(&self, region: Region, item: impl Fn(VariableId) -> TokenStream) -> TokenStream {
        as_list(&Vec::from_iter(self.facts_of(region).assigned.iter().map(|&id| item(id))))
    }

    /// The list of the region's variables, borrowed from this point.
    pub(super) fn borrow_list(&self, region: Region, access: Access) -> TokenStream {
        self.list(region, |id| self.borrow(id, access))
    }

    /// The pattern by which the region's closure takes that list.
    pub(super) fn list_pattern(&self, region: Region) -> TokenStream {
        let list = self.list(region, |id| {
            let name = self.inner_name(id, &self.variables[id].name);
            quote!(&mut ref mut #name)
        });
        quote!(&mut #list)
    }

    /// For each variable of a lifted closure: its name inside, and a `&mut` of it from this point.
    pub(super) fn lifted_arguments(&self, region: Region) -> Vec<(Ident, TokenStream)> {
        let argument = |&id: &VariableId| {
            (self.inner_name(id, &self.variables[id].name), self.borrow(id, Access::Write))
        };
        self.facts_of(region).assigned.iter().map(argument).collect()
    }

    /// Declares copies of the `mut` variables among `names`, for a `move` closure to take. It would
    /// otherwise take a region's reference to them.
    pub(super) fn declare_copies(&mut self, names: &[Ident]) -> TokenStream {
        let ids: BTreeSet<VariableId> =
            names.iter().filter_map(|name| self.resolve(name)).collect();
        let mut statements = TokenStream::new();
        for id in ids {
            self.facts.used.insert(id);
            let Variable { ref name, is_mut, borrows } = self.variables[id];
            if is_mut && name != "self" {
                let value = self.expression(id, name);
                statements.extend(quote!(#[allow(unused)] let mut #name = #value;));
                self.declare(Variable { name: name.clone(), is_mut, borrows });
            } else if is_mut && self.is_passed(id) {
                let message =
                    "this `move` closure cannot take `mut self`: copy it to a variable first";
                statements.extend(syn::Error::new(name.span(), message).into_compile_error());
            }
        }
        statements
    }
}

/// `items` as the list `(first, (second, ()))`. Unlike a tuple, that has no limit to its length. rustc
/// limits the depth of a type though, so a long list is split in two, as `((front, back),)`.
fn as_list(items: &[TokenStream]) -> TokenStream {
    const MAX_UNSPLIT: usize = 16;
    if items.len() <= MAX_UNSPLIT {
        return items.iter().rfold(quote!(()), |rest, item| quote!((#item, #rest)));
    }
    let (front, back) = items.split_at(items.len() / 2);
    let [front, back] = [front, back].map(as_list);
    quote!(((#front, #back),))
}

/// The way from a variable to a place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Projection {
    /// `v`
    None,
    /// `v.field` or `v[index]`, which dereference `v` if it is a reference.
    Part,
    /// There is a `*` on the way.
    Deref,
}

/// The expression that `place` is a part of: the `v` of `(*v).items[0]`.
pub(super) fn root_of(place: &Expr) -> (&Expr, Projection) {
    let (inner, step) = match bare(place) {
        Expr::Field(field) => (&field.base, Projection::Part),
        Expr::Index(index) => (&index.expr, Projection::Part),
        Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) => {
            (expr, Projection::Deref)
        }
        root => return (root, Projection::None),
    };
    let (root, steps) = root_of(inner);
    (root, steps.max(step))
}
