//! The state of one lowering. Running a kernel's rewritten body on this thread fills it with ops.
//!
//! A mistake does not unwind. The first one is kept, and from then on the tracer is *halted*: ops
//! give unset values and regions are skipped. It is halted in the same way after a jump, until the
//! block that the jump ended is closed.

mod arith;
mod branch;
mod convert;
mod frame;
mod jump;
mod padding;
mod reduce;
mod reshape;
mod val;

pub(crate) use arith::Binary;
pub(crate) use frame::Awaited;
pub use frame::Source;
pub(crate) use jump::{Counter, Exit, Target};
pub(crate) use reduce::Fold;
pub use val::{Dims, Handle, MAX_RANK, Ty, Val};

use crate::{LowerError, LowerErrorKind, memory::Memory};
use cutile_ir::{
    Attrs, Block, Effect, Function, Inst, Loc, MAX_TILE_ELEMENTS, Notes, Opcode, Payload, Type,
    Value, Values,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use std::{
    cell::RefCell,
    panic::Location,
    sync::atomic::{AtomicU32, Ordering},
};

/// The most ops, helper calls and unrolled iterations in one kernel.
const MAX_STEPS: u64 = 200_000;
/// The deepest nesting of run-time branches and loops.
const MAX_NESTING: usize = 100;

thread_local! {
    static CURRENT: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

/// Runs `emit` on this thread's tracer, located at the caller's position in the user's source.
#[track_caller]
pub(crate) fn trace<R>(emit: impl FnOnce(&mut Tracer) -> R) -> R {
    let (mut emit, mut result) = (Some(emit), None);
    with_tracer(Location::caller(), &mut |tracer| result = emit.take().map(|emit| emit(tracer)));
    result.expect(
        "kernel code was called on the host: a `#[tile_fn]` runs only inside a `#[tile_kernel]`",
    )
}

/// The part of [`trace`] that is not generic, and so not compiled again for each op of each kernel.
fn with_tracer(caller: &'static Location<'static>, emit: &mut dyn FnMut(&mut Tracer)) {
    CURRENT.with_borrow_mut(|tracer| {
        if let Some(tracer) = tracer {
            tracer.locate(caller);
            emit(tracer);
        }
    });
}

/// Whether this thread is running a kernel's body.
pub(crate) fn is_lowering() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

/// Makes `tracer` this thread's, and returns the one that it replaces.
pub(crate) fn install(tracer: Option<Tracer>) -> Option<Tracer> {
    CURRENT.replace(tracer)
}

/// A block that is still being written.
#[derive(Default)]
struct OpenBlock {
    block: Block,
    /// Whether control never reaches its end.
    ended: bool,
    /// How many values were in scope when it began.
    scope: usize,
}

pub(crate) struct Tracer {
    id: u32,
    pub(crate) function: Function,
    pub(crate) memory: Memory,
    pub(crate) error: Option<LowerError>,
    pub(crate) loc: Loc,
    /// How many calls so far may have assigned their callers' variables.
    pub(crate) assigning_calls: u64,
    calls: frame::Calls,
    jumps: jump::Jumps,
    current: OpenBlock,
    outer: Vec<OpenBlock>,
    /// The values that dominate the next op, oldest first, and the same as a table.
    scope: Vec<Value>,
    in_scope: Vec<bool>,
    known: FxHashMap<(Opcode, Values, Attrs, Type), Value>,
    /// Inside the body of a reduction, the first value that belongs to it.
    combiner: Option<Value>,
    checks: u32,
    steps: u64,
}

impl Tracer {
    pub(crate) fn new(kernel: &'static Source) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let mut tracer = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            function: Function::default(),
            memory: Memory::default(),
            error: None,
            loc: Loc::UNKNOWN,
            assigning_calls: 0,
            calls: frame::Calls::default(),
            jumps: jump::Jumps::default(),
            current: OpenBlock::default(),
            outer: Vec::new(),
            scope: Vec::new(),
            in_scope: Vec::new(),
            known: FxHashMap::default(),
            combiner: None,
            checks: 0,
            steps: 0,
        };
        tracer.enter(kernel);
        (tracer.function.name, tracer.function.loc) = (kernel.name.to_owned(), tracer.loc);
        tracer
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// How many blocks are open, the kernel's body included.
    pub(crate) fn depth(&self) -> usize {
        self.outer.len()
    }

    pub(crate) fn halted(&self) -> bool {
        self.error.is_some() || self.current.ended
    }

    /// Records a mistake at the current location, unless the tracer is halted.
    pub(crate) fn fail(&mut self, kind: LowerErrorKind) {
        if !self.halted() {
            self.error =
                Some(LowerError { kind, frames: self.function.locations.frames(self.loc) });
        }
    }

    /// Counts one step towards the limit on a kernel's size.
    pub(crate) fn step(&mut self) {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            let remedy = "unroll less, or split the kernel";
            self.fail(LowerErrorKind::Limit { what: "operations", limit: MAX_STEPS, remedy });
        }
    }

    /// Refuses a shape that Tile IR has no tile of.
    pub(crate) fn check_shape(&mut self, dims: Dims) {
        if !dims.iter().all(|extent| extent.is_power_of_two()) {
            self.fail(LowerErrorKind::Extent { shape: dims.to_vec() });
        } else if dims.elements() > MAX_TILE_ELEMENTS {
            let (what, remedy) = ("elements in a tile", "use smaller tiles");
            self.fail(LowerErrorKind::Limit { what, limit: MAX_TILE_ELEMENTS, remedy });
        }
    }

    /// The value of an integer that must be a compile-time constant within `range`.
    pub(crate) fn constant_in(
        &mut self,
        val: Val,
        what: &'static str,
        range: std::ops::Range<i128>,
    ) -> Option<u32> {
        match val.as_int() {
            Some(value) if range.contains(&value) => return Some(value as u32),
            Some(value) => {
                let expected = format!("in {range:?}");
                self.fail(LowerErrorKind::OutOfRange { what, value: value.to_string(), expected });
            }
            None => self.fail(LowerErrorKind::NotConstant { what }),
        }
        None
    }

    /// A fresh value that is in scope from here to the end of the current block.
    pub(crate) fn define(&mut self, ty: Type) -> Value {
        let value = self.function.new_value(ty);
        self.in_scope.resize(value.index() + 1, false);
        self.in_scope[value.index()] = true;
        self.scope.push(value);
        value
    }

    /// Adds an argument to the current block.
    pub(crate) fn argument(&mut self, ty: Ty) -> Val {
        self.check_shape(ty.dims);
        let value = self.define(ty.ir());
        self.current.block.args.push(value);
        self.wrap(value, ty)
    }

    pub(crate) fn wrap(&self, value: Value, ty: Ty) -> Val {
        Val { handle: Handle::Ssa { trace: self.id, value }, ty }
    }

    /// Whether the next op may use `val`.
    fn reaches(&self, val: Val) -> bool {
        match val.handle {
            Handle::Ssa { trace, value } => {
                trace == self.id && self.in_scope.get(value.index()) == Some(&true)
            }
            _ => true,
        }
    }

    /// The IR value of `val`. Once halted it is a dummy, which no op will use.
    pub(crate) fn value(&mut self, val: Val) -> Value {
        match val.handle {
            Handle::Const(bits) => {
                self.check_shape(val.ty.dims);
                return self.pure(
                    Opcode::Constant,
                    &[],
                    Payload::Constant(smallvec![bits]).into(),
                    val.ty.ir(),
                );
            }
            Handle::Ssa { value, .. } if self.reaches(val) => return value,
            Handle::Unset => self.fail(LowerErrorKind::Unassigned),
            _ => self.fail(LowerErrorKind::Escaped),
        }
        Value(0)
    }

    pub(crate) fn values(&mut self, vals: &[Val]) -> Values {
        vals.iter().map(|&val| self.value(val)).collect()
    }

    /// An instruction at the current location, for [`push`](Self::push).
    pub(crate) fn inst(&self, op: Opcode, operands: &[Value], attrs: Attrs) -> Inst {
        Inst { attrs, ..Inst::new(op, operands, self.loc) }
    }

    /// Appends `inst` with fresh results of these types.
    pub(crate) fn push(
        &mut self,
        mut inst: Inst,
        results: impl IntoIterator<Item = Type>,
    ) -> Values {
        self.step();
        let effect = inst.op.info().effect;
        let plain = matches!(effect, Effect::Pure | Effect::Partial | Effect::Terminator)
            || inst.op == Opcode::If;
        if self.combiner.is_some() && !plain {
            self.fail(LowerErrorKind::Unsupported {
                what: "a loop, `return`, memory access, print or run-time check in the closure of a reduction or scan",
                remedy: "keep it to arithmetic and `if`; integer division and `clamp` are checked, unless by constants",
            });
        }
        if self.halted() {
            return results.into_iter().map(|_| Value(0)).collect();
        }
        inst.results = results.into_iter().map(|ty| self.define(ty)).collect();
        let results = inst.results.clone();
        self.current.block.insts.push(inst);
        results
    }

    /// An op without effects, or an earlier twin of it that is still in scope.
    pub(crate) fn pure(&mut self, op: Opcode, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
        let key = (op, Values::from_slice(operands), attrs, ty);
        if let Some(&twin) = self.known.get(&key)
            && self.in_scope.get(twin.index()) == Some(&true)
            && self.combiner.is_none_or(|first| twin >= first)
        {
            return twin;
        }
        let value = self.push(self.inst(op, operands, key.2.clone()), [key.3.clone()])[0];
        if !self.halted() {
            self.known.insert(key, value);
        }
        value
    }

    /// As [`pure`](Self::pure), on tiles.
    pub(crate) fn op(&mut self, op: Opcode, operands: &[Val], attrs: Attrs, ty: Ty) -> Val {
        let values = self.values(operands);
        self.check_shape(ty.dims);
        let value = self.pure(op, &values, attrs, ty.ir());
        if self.halted() {
            return ty.unset();
        }
        self.wrap(value, ty)
    }

    /// Stops the kernel with `message` unless every lane of `condition` holds.
    pub(crate) fn check(&mut self, condition: Val, message: &str) {
        self.noted_check(condition, message, Notes::default());
    }

    fn noted_check(&mut self, condition: Val, message: &str, notes: Notes) {
        if condition.as_int() == Some(1) {
            return;
        }
        let condition = self.value(condition);
        let notes = Notes { check: Some(self.checks), ..notes };
        let attrs = Attrs { notes, ..Payload::Text(message.into()).into() };
        self.checks += 1;
        self.push(self.inst(Opcode::Assert, &[condition], attrs), []);
    }

    /// Marks the rest of the current block as never reached.
    pub(crate) fn end_block(&mut self) {
        self.current.ended = true;
    }

    /// Begins a nested block.
    pub(crate) fn open(&mut self) {
        if self.depth() >= MAX_NESTING {
            let (what, remedy) =
                ("nested branches and loops", "flatten it, or look values up in a tensor");
            self.fail(LowerErrorKind::Limit { what, limit: MAX_NESTING as u64, remedy });
        }
        let inner = OpenBlock {
            ended: self.current.ended,
            scope: self.scope.len(),
            ..OpenBlock::default()
        };
        self.outer.push(std::mem::replace(&mut self.current, inner));
    }

    /// Ends the nested block, whose values go out of scope.
    pub(crate) fn close(&mut self) -> Block {
        for value in self.scope.drain(self.current.scope..) {
            self.in_scope[value.index()] = false;
        }
        self.leave().block
    }

    fn leave(&mut self) -> OpenBlock {
        std::mem::replace(&mut self.current, self.outer.pop().unwrap_or_default())
    }

    /// Ends the nested block by moving its ops into the block around it.
    fn inline(&mut self) {
        let inner = self.leave();
        self.current.block.insts.extend(inner.block.insts);
        self.current.ended = inner.ended;
    }

    /// Runs `declare` in the block of the kernel's parameters. What it defines stays in scope.
    #[cfg(feature = "generate")]
    pub(crate) fn before_body<R>(&mut self, declare: impl FnOnce(&mut Self) -> R) -> R {
        let in_scope = self.scope.len();
        std::mem::swap(&mut self.current, &mut self.outer[0]);
        let declared = declare(self);
        std::mem::swap(&mut self.current, &mut self.outer[0]);
        self.scope.truncate(in_scope);
        declared
    }

    /// Appends to the current block one that was traced with [`open`](Self::open) and is to run first.
    pub(crate) fn append_block(&mut self, block: Block) {
        self.current.block.insts.extend(block.insts);
    }

    /// The finished kernel.
    pub(crate) fn finish(mut self) -> Result<(Function, Memory), LowerError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.function.body = self.current.block;
        Ok((self.function, self.memory))
    }
}
