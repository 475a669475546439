//! Derivatives of functions of tiles: [`vjp`], and the two ways to say what a derivative is.
//!
//! [`Carry`] already lists the values in a tuple, an array or a struct, and fills one from a list. So
//! that is how arguments and derivatives get to the tracer and back.

use crate::{
    Carry, Value,
    control::{Restore, filled, function, listed, returned},
    trace::{Val, trace},
};

/// The number of our own call of the user's function. The macros number their calls from 1.
const CALL_SITE: u32 = 0;

/// What [`vjp`] can call the function `F` with: its one argument, or a tuple of up to twelve.
///
/// An argument is a number or a tile of `f16`, `bf16`, `f32` or `f64`, or a tuple, array, `Option` or
/// struct of those. If the function's one parameter is a tuple, wrap that in another: `((a, b),)`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not what the function takes",
    note = "pass its one argument, or a tuple that has one item for each parameter",
    note = "an argument is a float or a tile of floats, or a tuple, array or `#[tile_struct]` of those"
)]
pub trait ArgumentsOf<F>: Carry + Sized + 'static {
    /// What the function gives.
    type Output: Carry + 'static;
    #[doc(hidden)]
    fn pass_to(self, function: &F) -> Self::Output;
}

/// An argument that is not a tuple, and so is not spread over several parameters.
pub trait OneArgument {}

impl<V: Value> OneArgument for V {}
impl<T, const N: usize> OneArgument for [T; N] {}
impl<T> OneArgument for Option<T> {}

impl<Only, Function, Output> ArgumentsOf<Function> for Only
where
    Only: OneArgument + Carry + 'static,
    Function: Fn(Only) -> Output,
    Output: Carry + 'static,
{
    type Output = Output;
    fn pass_to(self, function: &Function) -> Output {
        function(self)
    }
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        impl<$($ty: Carry + 'static,)* Function, Output> ArgumentsOf<Function> for ($($ty,)*)
        where
            Function: Fn($($ty),*) -> Output,
            Output: Carry + 'static,
        {
            type Output = Output;
            fn pass_to(self, function: &Function) -> Output {
                function($(self.$index),*)
            }
        }
    };
}
crate::for_tuples!(tuples);

/// Calls `callee`, and refuses it if it is host code, as a kernel's own calls do.
#[track_caller]
fn call<X: ArgumentsOf<F>, F>(callee: F, arguments: X) -> X::Output {
    let results = arguments.pass_to(&function(CALL_SITE, callee));
    returned(CALL_SITE);
    results
}

fn replace(values: &mut impl Carry, list: &[Val]) {
    values.restore(&mut Restore(list.iter()));
}

/// Calls `function`, and also gives its *pullback*, for reverse-mode differentiation. The name stands
/// for "vector-Jacobian product".
///
/// The pullback takes the derivative of some loss by the function's result. It gives the derivative
/// of that loss by each of `arguments`, in their types.
///
/// `function` is a `#[tile_fn]` or a closure. What a closure captures or loads is constant. It can
/// branch, loop and return early, but not store. Code that has no derivative is an error on its line.
///
#[doc = include_str!("../docs/vjp.md")]
#[track_caller]
pub fn vjp<X: ArgumentsOf<F>, F>(
    function: F,
    mut arguments: X,
) -> (X::Output, &'static dyn Fn(X::Output) -> X) {
    let open = trace(|t| t.open_recording(&listed(&arguments)));
    replace(&mut arguments, &open.inputs);
    let results = call(function, arguments);
    let recording = trace(|t| t.close_recording(open, listed(&results)));
    (results, pullback(recording))
}

/// An `impl Fn` would be taken to borrow all that the function captures, until the end of its block.
/// This costs a few bytes, once for each lowering.
fn pullback<X: Carry + 'static, Y: Carry + 'static>(
    recording: Option<usize>,
) -> &'static dyn Fn(Y) -> X {
    Box::leak(Box::new(move |cotangents: Y| {
        let gradients = trace(|t| {
            t.admit_call(None);
            t.pull_back(recording?, &listed(&cotangents))
        });
        filled(&gradients.unwrap_or_default())
    }))
}

/// Calls `function`, and declares its derivative. [`vjp`] then does not look into the function.
///
/// `pullback` takes the function's result, and the derivative of the loss by that. It gives the
/// derivative by each of `arguments`. So `with_pullback(|x| x.round(), x, |_y, dy| dy)` rounds `x`,
/// but lets the derivative pass straight through.
///
/// All that the result is to be differentiated by must be among `arguments`. Outside of `vjp`,
/// `pullback` is not used.
#[track_caller]
pub fn with_pullback<X: ArgumentsOf<F>, F>(
    function: F,
    arguments: X,
    pullback: impl Fn(X::Output, X::Output) -> X,
) -> X::Output {
    let inputs = listed(&arguments);
    let mut results = call(function, stop_gradient(arguments));
    if !trace(|t| t.is_differentiating()) {
        return results;
    }
    let outputs = listed(&results);
    let cotangents = trace(|t| t.open_declaration(&inputs, &outputs));
    let gradients = call(pullback, (filled(&outputs), filled(&cotangents)));
    let marked = trace(|t| t.close_declaration(&inputs, &outputs, &listed(&gradients)));
    replace(&mut results, &marked);
    results
}

/// `values`, held constant: [`vjp`] takes their derivative to be zero. PyTorch calls this `detach`.
#[track_caller]
pub fn stop_gradient<X: Carry>(mut values: X) -> X {
    let held = trace(|t| t.all_held(listed(&values)));
    replace(&mut values, &held);
    values
}
