//! Lowers one kernel: runs its body on a new tracer, and turns whatever went wrong into an error.

use crate::{
    LowerError, LowerErrorKind,
    control::TooDeep,
    given::Given,
    parameter::TensorParam,
    signature::Signature,
    trace::{self, Source, Tracer},
};
use cutile_ir::Function;
use std::{any::Any, panic};

/// A kernel as Tile IR that suits any arguments, before the passes.
#[derive(Debug)]
pub struct Lowered {
    /// The code. It has no tokens yet.
    pub function: Function,
    /// The tensor parameters, in order.
    pub tensors: Vec<TensorParam>,
}

/// Lowers the kernel at `source`. `body` declares its parameters, calls [`Signature::begin`], and
/// runs the kernel's code.
pub fn lower(source: &'static Source, body: fn(&mut Signature)) -> Result<Lowered, LowerError> {
    lower_given(source, body, Given::default(), false)
}

/// As [`lower`], for launches that pass these options. `with_variables` keeps the user's
/// [variables](cutile_ir::variables).
pub fn lower_given(
    source: &'static Source,
    body: fn(&mut Signature),
    given: Given,
    with_variables: bool,
) -> Result<Lowered, LowerError> {
    lower_with(Tracer::new(source, with_variables), &mut |signature| {
        signature.given = given;
        body(signature)
    })
}

/// As [`lower`], on a new `tracer`, for a body that has state.
pub(crate) fn lower_with(
    tracer: Tracer,
    body: &mut dyn FnMut(&mut Signature),
) -> Result<Lowered, LowerError> {
    let outer = trace::install(Some(tracer));
    let mut signature = Signature::default();
    // Nothing that the body changed is used after a panic, but for the tracer's error and location.
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| body(&mut signature)));
    let mut tracer = trace::install(outer).expect("lowerings on one thread nest");

    let panic_message = match &outcome {
        Err(payload) => Some(message_of(&**payload)),
        // Only unwinding leaves a block open, so host code has caught a panic.
        Ok(()) if tracer.depth() != 1 => Some("it was caught outside a branch or loop"),
        Ok(()) => None,
    };
    if let Some(message) = panic_message {
        // An earlier mistake comes first, since it may be the cause of the panic.
        let kind = LowerErrorKind::Panicked { message: message.to_owned() };
        let frames = tracer.function.locations.frames(tracer.loc);
        tracer.error.get_or_insert(LowerError { kind, frames });
    } else if tracer.error.is_none() {
        signature.finish(&mut tracer);
    }

    let (function, memory) = tracer.finish()?;
    cutile_ir::verify_function(&function).map_err(|error| LowerError {
        kind: LowerErrorKind::Invalid { message: error.message },
        frames: error.frames,
    })?;
    Ok(Lowered { function, tensors: signature.tensor_params(&memory) })
}

/// What a panic with this payload said.
fn message_of(payload: &(dyn Any + Send)) -> &str {
    if payload.is::<TooDeep>() {
        "endless recursion"
    } else if let Some(message) = payload.downcast_ref::<&str>() {
        message
    } else if let Some(message) = payload.downcast_ref::<String>() {
        message
    } else {
        "(no message)"
    }
}
