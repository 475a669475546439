//! Derivatives of the code that is being traced. `cutile_ir::derivative` builds them.
//!
//! The function is traced as any other, from copies of its arguments. So it is told apart from what
//! it captures, even where that is the same value:
//!
//! ```text
//! let (y, pullback) = vjp(|a| a * x, x);          a = mark x
//!                                          =>     y = mulf a, x            the forward code
//! let dx = pullback(dy);                          dx = mulf dy, x
//! ```
//!
//! Some methods are built from ops whose derivative is not theirs, such as those that move bits. While
//! a function is being differentiated, they [mark](Mark) their results.

use super::{Binary, Handle, Tracer, Val};
use crate::error::{LowerError, LowerErrorKind};
use cutile_ir::{
    Attrs, Block, Inst, Loc, Opcode,
    derivative::{Forward, MAX_JUMPS, Mark, NoDerivative, Obstacle},
};

/// The derivatives of one lowering.
#[derive(Default)]
pub(super) struct Derivatives {
    /// How many functions are being differentiated.
    depth: usize,
    recordings: Vec<Recording>,
}

/// A function whose pullback may be asked for. Its lists hold the tags of options too.
struct Recording {
    forward: Forward,
    inputs: Vec<Val>,
    outputs: Vec<Val>,
    loc: Loc,
}

/// A function that is being traced for its derivative.
pub(crate) struct OpenRecording {
    /// What to call it with.
    pub(crate) inputs: Vec<Val>,
    /// The position of its first op in the current block.
    start: usize,
    loc: Loc,
}

/// The tag of an option is 0 or 1, and that of a reference is an address.
fn is_reference(val: &Val) -> bool {
    matches!(val.handle, Handle::Tag(2..) | Handle::MutableTag(_))
}

/// The numbers and tiles among `vals`.
fn data(vals: &[Val]) -> Vec<Val> {
    vals.iter().copied().filter(|val| !matches!(val.handle, Handle::Tag(_))).collect()
}

/// `vals`, with its numbers and tiles replaced in order.
fn with_data(vals: &[Val], replacements: Vec<Val>) -> Vec<Val> {
    let mut replacements = replacements.into_iter();
    let replace = |&val: &Val| match val.handle {
        Handle::Tag(_) => val,
        _ => replacements.next().unwrap_or(val.ty.unset()),
    };
    vals.iter().map(replace).collect()
}

/// `vals`, with nothing in its numbers and tiles.
fn emptied(vals: &[Val]) -> Vec<Val> {
    with_data(vals, Vec::new())
}

impl Tracer {
    /// Whether the next op may be differentiated.
    pub(crate) fn is_differentiating(&self) -> bool {
        self.derivatives.depth > 0
    }

    /// Refuses `vals` unless they are floats with arithmetic, or the tags of options.
    fn require_floats(&mut self, vals: &[Val]) {
        let is_allowed = |val: &Val| match val.handle {
            Handle::Tag(_) | Handle::MutableTag(_) => !is_reference(val),
            Handle::Object { .. } => false,
            _ => val.ty.lane == val.ty.elem().into() && val.ty.elem().is_arithmetic_float(),
        };
        if !vals.iter().all(is_allowed) {
            self.fail(LowerErrorKind::NoDerivative {
                what: "an argument or a result that is not made of `f16`, `bf16`, `f32` or `f64`",
                remedy: "cast a small float, and let a closure capture integers, tensors and references",
            });
        }
    }

    /// Refuses `cotangents` unless they have a value for each of `vals`.
    fn require_alike(&mut self, vals: &[Val], cotangents: &[Val]) {
        if emptied(vals) != emptied(cotangents) {
            self.fail(LowerErrorKind::Unsupported {
                what: "a derivative that is `Some` where its value is `None`, or the reverse,",
                remedy: "give both the same variant",
            });
        }
    }

    /// `value`, under a mark whose other operands are `others`.
    fn mark(&mut self, mark: Mark, value: Val, others: &[Val]) -> Val {
        let operands = self.values(&[&[value], others].concat());
        let result = self.push(mark.inst(&operands, self.loc), [value.ty.ir()])[0];
        if self.halted() { value.ty.unset() } else { self.wrap(result, value.ty) }
    }

    /// Whether a mark on `value` could matter.
    fn may_be_active(&self, value: Val) -> bool {
        self.is_differentiating() && matches!(value.handle, Handle::Ssa { .. })
    }

    /// `value`, whose derivative is zero.
    pub(crate) fn held(&mut self, value: Val) -> Val {
        if self.may_be_active(value) { self.mark(Mark::Like, value, &[]) } else { value }
    }

    /// Each of `vals`, [held](Self::held). What a reference points to is not the caller's to replace.
    pub(crate) fn all_held(&mut self, vals: Vec<Val>) -> Vec<Val> {
        if vals.iter().any(is_reference) {
            self.fail(LowerErrorKind::Unsupported {
                what: "passing a reference to `stop_gradient` or `with_pullback`",
                remedy: "pass the value that it points to",
            });
        }
        vals.into_iter().map(|val| self.held(val)).collect()
    }

    /// `value`, with the derivative of the float that `stand_in` builds. That is never computed, and
    /// is built only if it may be needed.
    pub(crate) fn differentiated_as(
        &mut self,
        value: Val,
        stand_in: &dyn Fn(&mut Self) -> Val,
    ) -> Val {
        if !self.may_be_active(value) || value.ty.elem().is_int() {
            return value;
        }
        let stand_in = stand_in(self);
        self.mark(Mark::Like, value, &[stand_in])
    }

    /// `y`, a function of `x` whose derivative `slope` builds.
    pub(crate) fn with_slope(&mut self, y: Val, x: Val, slope: &dyn Fn(&mut Self) -> Val) -> Val {
        self.differentiated_as(y, &|t| {
            let slope = slope(t);
            t.tangent(slope, x)
        })
    }

    /// A function of `x` that has this `slope`.
    pub(crate) fn tangent(&mut self, slope: Val, x: Val) -> Val {
        let slope = self.held(slope);
        self.binary(Binary::Mul, slope, x)
    }

    /// `value`, which the user's own combiner gave, and whose derivative is refused.
    pub(crate) fn combined_by_user(&mut self, value: Val) -> Val {
        if self.may_be_active(value) { self.mark(Mark::Combined, value, &[]) } else { value }
    }

    /// Begins a function that is to be differentiated by its `arguments`.
    pub(crate) fn open_recording(&mut self, arguments: &[Val]) -> OpenRecording {
        self.require_floats(arguments);
        // To a function around this one, each copy has the derivative of its argument.
        let copies =
            data(arguments).iter().map(|&val| self.mark(Mark::Like, val, &[val])).collect();
        self.derivatives.depth += 1;
        let start = self.current.block.insts.len();
        OpenRecording { inputs: with_data(arguments, copies), start, loc: self.loc }
    }

    /// Ends that function. Gives the number of its recording, unless the tracer is halted.
    pub(crate) fn close_recording(
        &mut self,
        open: OpenRecording,
        results: Vec<Val>,
    ) -> Option<usize> {
        self.derivatives.depth -= 1;
        self.loc = open.loc;
        self.require_floats(&results);
        let inputs = self.values(&data(&open.inputs));
        let outputs = self.values(&data(&results));
        if self.halted() {
            return None;
        }
        let insts = &mut self.current.block.insts[open.start..];
        let forward = Forward::new(&mut self.function, insts, &inputs, &outputs);
        let forward = forward.map_err(|error| self.refuse_derivative(error)).ok()?;
        let recordings = &mut self.derivatives.recordings;
        recordings.push(Recording {
            forward,
            inputs: open.inputs,
            outputs: results,
            loc: open.loc,
        });
        Some(recordings.len() - 1)
    }

    /// Emits the pullback of recording `number`, and gives the derivative by each of its inputs.
    pub(crate) fn pull_back(&mut self, number: usize, cotangents: &[Val]) -> Option<Vec<Val>> {
        let Recording { inputs, outputs, loc, .. } = self.derivatives.recordings.get(number)?;
        let inputs = inputs.clone();
        let outputs = outputs.clone();
        let loc = *loc;
        self.require_alike(&outputs, cotangents);
        // This also makes sure that the forward code is still in scope.
        let depended_on = self.values(&[data(&inputs), data(&outputs)].concat());
        let cotangents = self.values(&data(cotangents));
        if self.halted() {
            return None;
        }

        let tensors = (0..).zip(&self.memory.tensors);
        let read_only =
            Vec::from_iter(tensors.filter(|(_, it)| it.is_input).map(|(space, _)| space));
        let forward = &self.derivatives.recordings[number].forward;
        let built = forward.pull_back(&mut self.function, loc, &cotangents, &read_only);
        let (insts, gradients) = built.map_err(|error| self.refuse_derivative(error)).ok()?;
        self.append_block(Block { insts, ..Block::default() });

        let marked = gradients.into_iter().zip(data(&inputs)).map(|(gradient, input)| {
            let mark = Mark::Gradient.inst(&[&[gradient], &depended_on[..]].concat(), loc);
            let result = self.push(mark, [input.ty.ir()])[0];
            self.wrap(result, input.ty)
        });
        let marked = marked.collect();
        (!self.halted()).then(|| with_data(&inputs, marked))
    }

    /// Begins the code of a declared derivative, and gives a cotangent for each of `results`.
    pub(crate) fn open_declaration(&mut self, arguments: &[Val], results: &[Val]) -> Vec<Val> {
        self.require_floats(arguments);
        self.require_floats(results);
        self.open();
        let cotangents = data(results).iter().map(|result| self.argument(result.ty)).collect();
        with_data(results, cotangents)
    }

    /// Ends that code, which has made the `gradients` by `arguments`. Gives `results` with that derivative.
    pub(crate) fn close_declaration(
        &mut self,
        arguments: &[Val],
        results: &[Val],
        gradients: &[Val],
    ) -> Vec<Val> {
        self.require_alike(arguments, gradients);
        let gradients = self.values(&data(gradients));
        self.push(self.inst(Opcode::Yield, &gradients, Attrs::default()), []);
        let mut rule = self.close();
        let outputs = data(results);
        if rule.insts.last().is_none_or(|last| last.op != Opcode::Yield) {
            // The code always panics, so what it gives is never read.
            let unset = data(arguments).into_iter().map(|argument| argument.ty.unset());
            let zeros = Vec::from_iter(unset.map(|val| self.value_in(&mut rule, val)));
            rule.insts.push(self.inst(Opcode::Yield, &zeros, Attrs::default()));
        }

        let operands = self.values(&[&outputs[..], &data(arguments)].concat());
        let mark = Inst { regions: vec![rule], ..Mark::Declared.inst(&operands, self.loc) };
        let marked = self.push(mark, outputs.iter().map(|output| output.ty.ir()));
        if self.halted() {
            return emptied(results);
        }
        let marked =
            marked.into_iter().zip(outputs).map(|(value, output)| self.wrap(value, output.ty));
        with_data(results, marked.collect())
    }

    /// Records the mistake at the line of the forward code.
    fn refuse_derivative(&mut self, NoDerivative { obstacle, loc }: NoDerivative) {
        let frames = self.function.locations.frames(loc);
        self.error.get_or_insert(LowerError { kind: explain(obstacle), frames });
    }
}

/// What has no derivative, and what to do about it.
fn explain(obstacle: Obstacle) -> LowerErrorKind {
    let (what, remedy) = match obstacle {
        Obstacle::ManyJumps => {
            let what = "jumps out of one loop or function that is differentiated";
            let remedy = "loop over a plain range, and not an unrolled one";
            return LowerErrorKind::Limit { what, limit: MAX_JUMPS as u64, remedy };
        }
        Obstacle::Store => {
            ("a store", "return the value from the function, and store it after `vjp`")
        }
        Obstacle::Atomic => ("an atomic access", "do it before or after `vjp`"),
        Obstacle::ChangingLoad => (
            "a load from an output or a pointer, in a branch, a loop or a declared derivative,",
            "the pullback would read it when it may have changed, so load it before `vjp`",
        ),
        Obstacle::Combiner => (
            "a reduction or scan with a closure of your own",
            "use `sum`, `product`, `min`, `max`, `cumsum` or `cumprod`, or declare its derivative \
             with `with_pullback`",
        ),
        Obstacle::Bits => (
            "a float that depends on the bits of another",
            "declare its derivative with `with_pullback`, or hold it constant with `stop_gradient`",
        ),
        Obstacle::ScaledProduct => {
            ("`mma_scaled`", "use `mma`, or declare its derivative with `with_pullback`")
        }
        Obstacle::Gradient => (
            "the result of a pullback",
            "write the first derivative out, or hold it constant with `stop_gradient`",
        ),
        Obstacle::Undeclared => (
            "a value that the function of `with_pullback` captures",
            "pass it as one of the arguments, or hold it constant with `stop_gradient`",
        ),
    };
    LowerErrorKind::NoDerivative { what, remedy }
}
