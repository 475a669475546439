//! Branches and loops.
//!
//! The body of each is a closure that runs once, to emit its ops. It gets the variables that it may
//! assign as an argument, and is bound by `Fn`, so rustc refuses any assignment that the macro did
//! not see. A jump returns [`Jumped`] from the closure.
//!
//! The *state* of a region is the list of all the values in those variables, and in its result. A
//! branch saves the state, runs each arm from it, and lets the tracer merge what they end with:
//!
//! ```text
//! if c { x = x + y }        before      x = %1
//!                           first arm   x = %2            %3 = if c { %2 = addi %1, y; yield %2 }
//!                           second arm  x = %1      =>         else { yield %1 }
//!                           after       x = %3
//! ```
//!
//! A loop is alike: its body runs from a state that the tracer makes of the loop's arguments.

use super::{Carry, Restore, Vars, iterated, method, returned};
use crate::{
    LowerErrorKind, Scalar, Value,
    trace::{Counter, Exit, Handle, Target, Ty, Val, trace, watching},
};
use std::marker::PhantomData;

/// The most iterations of one unrolled loop.
const MAX_UNROLLED: usize = 4096;

/// The number of a `for` loop's call of `next`. The macros number their calls from 1.
const NEXT_SITE: u32 = 0;

/// Counts iteration `number` of an unrolled loop, and says whether lowering goes on.
#[track_caller]
pub(super) fn unroll_step(number: usize) -> bool {
    trace(|t| {
        t.step();
        if number == MAX_UNROLLED {
            let what = "iterations in an unrolled loop";
            let remedy = "loop over a plain range instead";
            t.fail(LowerErrorKind::Limit { what, limit: MAX_UNROLLED as u64, remedy });
        }
        !t.halted()
    })
}

/// Control does not reach this point: it jumped away, or lowering has failed.
pub struct Jumped;

/// The outcome of a region.
pub type Flow<R> = Result<R, Jumped>;

/// The value of a region that no jump leaves.
pub fn settle<R: Carry>(flow: Flow<R>) -> R {
    flow.unwrap_or_else(|Jumped| R::unset())
}

/// What `if` and `while` can test.
#[diagnostic::on_unimplemented(
    message = "expected a `bool` condition, found `{Self}`",
    note = "to choose lane by lane use `mask.select(a, b)`; to test a whole tile use `any` or `all`, then `item()`",
    note = "masks combine with `&` and `|`"
)]
pub trait Condition {
    /// The untyped value.
    fn condition(self) -> Val;
}

#[diagnostic::do_not_recommend]
impl Condition for Scalar<bool> {
    fn condition(self) -> Val {
        self.val()
    }
}

#[diagnostic::do_not_recommend]
impl Condition for bool {
    fn condition(self) -> Val {
        Ty::BOOL.int(self.into())
    }
}

/// The right side of `&&` or `||`.
pub fn boolean(condition: impl Condition) -> Scalar<bool> {
    Scalar::from_handle(condition.condition().handle)
}

/// The guard of a `match` on host values, which must be decided while lowering.
#[track_caller]
pub fn known(condition: impl Condition) -> bool {
    let what = "the guard of a `match` on an enum or struct";
    trace(|t| t.constant_in(condition.condition(), what, 0..2)) == Some(1)
}

/// The state that `vars` and `value` hold.
fn snapshot(vars: &dyn Vars, value: &dyn Carry) -> Vec<Val> {
    let mut state = Vec::new();
    vars.save_all(&mut state);
    value.save(&mut state);
    state
}

/// Puts `state` into the variables and the value. What cannot be put back, such as the address in a
/// reference, must not have changed.
#[track_caller]
fn assign(vars: &mut dyn Vars, value: &mut dyn Carry, state: &[Val]) {
    let mut rest = Restore(state.iter());
    vars.restore_all(&mut rest);
    value.restore(&mut rest);
    watching(&mut |t| {
        let mut restored = Vec::new();
        vars.describe_all(&mut restored);
        restored.into_iter().for_each(|part| t.note_restored(part));
    });
    let now = snapshot(vars, value);
    if !now.iter().map(|val| val.handle).eq(state.iter().map(|val| val.handle)) {
        trace(|t| t.fail(LowerErrorKind::RuntimeChoice));
    }
}

/// The value that comes out of a region with `state`. `seen` is one that some path produced.
#[track_caller]
fn resume<R: Carry>(vars: &mut dyn Vars, seen: Option<R>, state: Option<Vec<Val>>) -> Flow<R> {
    let state = state.ok_or(Jumped)?;
    let mut value = seen.unwrap_or_else(R::unset);
    assign(vars, &mut value, &state);
    Ok(value)
}

/// Skips a region that control does not reach.
#[track_caller]
fn ensure_reachable() -> Flow<()> {
    if trace(|t| t.halted()) { Err(Jumped) } else { Ok(()) }
}

/// `if condition { then } else { otherwise }`
#[track_caller]
pub fn branch<V: Vars, R: Carry>(
    condition: impl Condition,
    vars: &mut V,
    then: &dyn Fn(&mut V) -> Flow<R>,
    otherwise: &dyn Fn(&mut V) -> Flow<R>,
) -> Flow<R> {
    ensure_reachable()?;
    let condition = condition.condition();
    if let Some(known) = condition.as_int() {
        return if known != 0 { then(vars) } else { otherwise(vars) };
    }

    let before = snapshot(vars, &());
    // The result of an arm that reaches its end. It lends the merged result its Rust value.
    let mut seen = None;
    let mut arms = Vec::new();
    for body in [then, otherwise] {
        assign(vars, &mut (), &before);
        trace(|t| t.open());
        let value = body(vars).ok();
        let state = value.as_ref().map(|value| snapshot(vars, value));
        let arm = trace(|t| t.close_arm(state));
        if arm.falls_through() {
            seen = value;
        }
        arms.push(arm);
    }
    let state = trace(|t| t.branch(condition, arms));
    resume(vars, seen, state)
}

/// A loop, block or function body that a jump can leave with an `R`.
pub struct Label<R> {
    /// Where `break` goes.
    leave: Target,
    /// Where `continue` goes. In an unrolled loop, that is out of the block of one iteration.
    next: Exit,
    marker: PhantomData<fn(R) -> R>,
}

impl<R> Copy for Label<R> {}
impl<R> Clone for Label<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R: Carry> Label<R> {
    fn new(target: Target) -> Self {
        Self { leave: target, next: Exit::Continue(target), marker: PhantomData }
    }

    /// This loop's label, with a `break` that leaves `outer`.
    pub(crate) fn breaking_to(self, outer: Self) -> Self {
        Self { leave: outer.leave, ..self }
    }

    /// `break` or `return`
    #[track_caller]
    pub fn leave(self, value: R, vars: impl Vars) -> Jumped {
        let state = snapshot(&vars, &value);
        trace(|t| t.jump(Exit::Break(self.leave), state));
        Jumped
    }

    /// `continue`
    #[track_caller]
    pub fn next(self, vars: impl Vars) -> Jumped {
        let state = snapshot(&vars, &());
        trace(|t| t.jump(self.next, state));
        Jumped
    }
}

/// Runs a labelled block. Also says whether a run-time branch leaves it early.
#[track_caller]
fn block<V: Vars, R: Carry>(
    vars: &mut V,
    body: impl FnOnce(&mut V, Label<R>) -> Flow<R>,
) -> (Flow<R>, bool) {
    if ensure_reachable().is_err() {
        return (Err(Jumped), false);
    }
    trace(|t| t.open());
    let target = trace(|t| t.target());
    let loc = trace(|t| t.loc);
    let value = body(vars, Label::new(target)).ok();
    let state = value.as_ref().map(|value| snapshot(vars, value));
    let (state, left_early) = trace(|t| t.close_label(target, state, loc));
    (resume(vars, value, state), left_early)
}

/// `'label: { body }`, or the body of a helper or closure that has a `return`.
#[track_caller]
pub fn labeled<V: Vars, R: Carry>(
    vars: &mut V,
    body: &dyn Fn(&mut V, Label<R>) -> Flow<R>,
) -> Flow<R> {
    block(vars, body).0
}

/// The body of a kernel. Nothing follows it, so a `return` takes no variables along.
pub fn kernel_body(body: impl FnOnce(Label<()>) -> Flow<()>) {
    let _ = body(Label::new(trace(|t| t.target())));
}

/// A run-time loop. With a `counter`, its body is given the count.
#[track_caller]
pub(crate) fn run_loop<V: Vars, R: Carry>(
    vars: &mut V,
    counter: Option<Counter>,
    fresh_space: Option<u32>,
    body: Body<'_, V, Val, R>,
) -> Flow<R> {
    ensure_reachable()?;
    let before = snapshot(vars, &());
    let mut open = trace(|t| t.open_loop(&before, counter));
    open.notes.fresh_space = fresh_space;
    assign(vars, &mut (), &open.state);
    let label = Label::new(open.target);
    let count = open.counter.map_or(Ty::USIZE.unset(), |(_, count)| count);
    match body(vars, label, count) {
        // Reaching the end of the body is a `continue`.
        Ok(()) => {
            let state = snapshot(vars, &());
            trace(|t| t.jump(label.next, state));
        }
        Err(Jumped) => trace(|t| t.end_block()),
    }
    let state = trace(|t| t.close_loop(open));
    resume(vars, None, state)
}

/// `loop { body }`
#[track_caller]
pub fn repeat<V: Vars, R: Carry>(
    vars: &mut V,
    body: &dyn Fn(&mut V, Label<R>) -> Flow<()>,
) -> Flow<R> {
    run_loop(vars, None, None, &|vars, label, _| body(vars, label))
}

/// The body of a loop.
type Body<'a, V, Item, R = ()> = &'a dyn Fn(&mut V, Label<R>, Item) -> Flow<()>;

/// What `for` can loop over.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot loop over `{Self}`",
    note = "`for` takes a range of integers, a `Dealt` output, or an array or iterator, which it unrolls"
)]
pub trait Iterate {
    /// What each iteration gets.
    type Item;
    /// Emits the loop.
    fn iterate<V: Vars>(self, vars: &mut V, body: Body<'_, V, Self::Item>) -> Flow<()>;
}

/// `for item in items { body }`
#[track_caller]
pub fn iterate<I: Iterate, V: Vars>(
    items: I,
    vars: &mut V,
    body: Body<'_, V, I::Item>,
) -> Flow<()> {
    items.iterate(vars, body)
}

/// A host iterator is unrolled: the loop is a labelled block, with one inside it for each iteration.
#[diagnostic::do_not_recommend]
impl<I: IntoIterator<Item: Carry>> Iterate for I {
    type Item = I::Item;

    #[track_caller]
    fn iterate<V: Vars>(self, vars: &mut V, body: Body<'_, V, I::Item>) -> Flow<()> {
        // A jump takes only `vars` along. So it would lose what is written through a `&mut` item,
        // how far a borrowed iterator has got, and what making an item assigns.
        let mut has_mut_items = false;
        let mut next_has_effects = std::any::type_name::<I::IntoIter>().contains("&mut ");
        let mut continued_early = false;

        let mut items = iterated(self).into_iter();
        let items = std::iter::from_fn(|| {
            let before = trace(|t| t.assigning_calls);
            let item = method(NEXT_SITE, "next", &mut items).next();
            returned(NEXT_SITE);
            next_has_effects |= trace(|t| t.assigning_calls) > before;
            item
        });
        let (flow, broke_early) = block(vars, |vars, whole: Label<()>| {
            for (count, item) in items.enumerate() {
                unroll_step(count);
                has_mut_items |= has_mut_reference(&item);
                let (flow, skipped) = block(vars, |vars, one: Label<()>| {
                    body(vars, Label { next: Exit::Break(one.leave), ..whole }, item)
                });
                continued_early |= skipped;
                flow?;
            }
            Ok(())
        });

        let what = if has_mut_items && (continued_early || broke_early) {
            "a run-time `break` or `continue` in a loop over `&mut` items"
        } else if next_has_effects && broke_early {
            "a run-time `break` in a loop over a `&mut` iterator, or one that assigns variables,"
        } else {
            return flow;
        };
        let remedy = "loop over the indices instead";
        trace(|t| t.fail(LowerErrorKind::Unsupported { what, remedy }));
        flow
    }
}

fn has_mut_reference(value: &dyn Carry) -> bool {
    snapshot(&(), value).iter().any(|val| matches!(val.handle, Handle::MutableTag(_)))
}

/// `items.enumerate()`, with indices that a kernel can compute with.
pub fn enumerate<I: Iterator>(items: I) -> impl Iterator<Item = (Scalar<usize>, I::Item)> {
    items.enumerate().map(|(index, item)| (Scalar::constant(index), item))
}
