//! The tracer: the state of one lowering, and every operation on it that needs no Rust types.
//!
//! A kernel is lowered by running its body once, on the host. Its variables hold no numbers, only
//! [`Val`]s that name values of the IR, and each operator or method appends its ops to this thread's
//! [`Tracer`]. Along the way constants are folded, and a pure op is not emitted twice:
//!
//! ```text
//! let n = 2 * 4;                   c = constant 8
//! let a = x + n;           =>      a = addi x, c
//! let b = (x + 8) * a;             b = muli a, a
//! ```
//!
//! A mistake is recorded, and the body runs on to its end. The first one is kept, and from then on
//! the tracer is *halted*: ops give unset values and regions are skipped. It is halted in the same
//! way after a jump, until the block that the jump ended is closed.
//!
//! This file has the blocks, the scopes and the emission of ops. Each of the others adds one family
//! of methods to [`Tracer`]. Throughout the crate, a tracer is called `t`.

mod access;
mod arith;
mod branch;
mod check;
mod convert;
mod current;
mod derivative;
mod expected;
mod frame;
mod gather;
pub(crate) mod grid;
mod jump;
pub(crate) mod order;
mod padding;
mod part;
mod reduce;
mod reshape;
mod slice;
mod val;
mod variables;
mod window;

pub(crate) use arith::Binary;
pub(crate) use current::{install, is_lowering, trace, watching, watching_here};
pub(crate) use expected::{Derivable, Entry, Expected, Owner};
pub use frame::Source;
pub(crate) use frame::{Awaited, Position, Receiver};
pub(crate) use jump::{Counter, Exit, Target};
pub(crate) use part::Content;
pub use part::Part;
pub(crate) use reduce::Reduction;
pub(crate) use slice::Slice;
pub use val::{Dims, Handle, MAX_RANK, Ty, Val};
pub use variables::Binding;
pub(crate) use window::{Grant, Memory, PRINT_SPACE, Place, TensorInfo, Window};

use crate::error::{LowerError, LowerErrorKind};
use cutile_ir::{
    Attrs, Block, Function, Inst, Loc, MAX_TILE_ELEMENTS, Opcode, Payload, Type, Value, Values,
};
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use std::{
    mem,
    ops::Range,
    sync::atomic::{AtomicU32, Ordering},
};

/// The most ops, helper calls and unrolled iterations in one kernel.
const MAX_STEPS: u64 = 200_000;
/// The deepest nesting of run-time branches and loops.
const MAX_NESTING: usize = 100;
/// What a halted tracer gives for a value. No op is emitted that could use it.
const DUMMY: Value = Value(0);

/// A block that is still being written.
#[derive(Default)]
struct OpenBlock {
    block: Block,
    /// Whether control never reaches its end.
    ended: bool,
    /// How many values were in scope when it began.
    scope: usize,
}

/// All that the result of a pure op depends on.
#[derive(PartialEq, Eq, Hash)]
struct Expression {
    op: Opcode,
    operands: Values,
    attrs: Attrs,
    ty: Type,
}

/// A kernel that is being lowered.
pub(crate) struct Tracer {
    /// Tells this lowering's handles from those of any other.
    id: u32,
    /// The types and locations so far. Its body is filled in by [`finish`](Self::finish).
    pub(crate) function: Function,
    pub(crate) memory: Memory,
    /// The first mistake.
    pub(crate) error: Option<LowerError>,
    /// The location of the next op.
    pub(crate) loc: Loc,
    /// How many calls so far may have assigned their callers' variables.
    pub(crate) assigning_calls: u64,
    calls: frame::Calls,
    expectations: expected::Expectations,
    jumps: jump::Jumps,
    derivatives: derivative::Derivatives,
    /// The user's variables, if the kernel is lowered with them.
    watch: Option<variables::Watch>,
    /// The block that the next op goes into.
    current: OpenBlock,
    /// The blocks around it, outermost first. The first holds the kernel's parameters.
    outer: Vec<OpenBlock>,
    /// The values that dominate the next op, oldest first.
    scope: Vec<Value>,
    /// Whether each value, by its number, is one of those.
    in_scope: Vec<bool>,
    /// The latest value of each pure op that has been emitted.
    expressions: FxHashMap<Expression, Value>,
    /// Inside the combiner of a reduction or scan, the first value that belongs to it.
    combiner_start: Option<Value>,
    /// How many run-time checks have been emitted.
    checks: u32,
    /// What has been counted towards [`MAX_STEPS`].
    steps: u64,
}

impl Tracer {
    pub(crate) fn new(kernel: &'static Source, with_variables: bool) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let mut tracer = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            function: Function::default(),
            memory: Memory::default(),
            error: None,
            loc: Loc::UNKNOWN,
            assigning_calls: 0,
            calls: frame::Calls::default(),
            expectations: expected::Expectations::default(),
            jumps: jump::Jumps::default(),
            derivatives: derivative::Derivatives::default(),
            watch: with_variables.then(variables::Watch::default),
            current: OpenBlock::default(),
            outer: Vec::new(),
            scope: Vec::new(),
            in_scope: Vec::new(),
            expressions: FxHashMap::default(),
            combiner_start: None,
            checks: 0,
            steps: 0,
        };
        tracer.enter(kernel);
        tracer.function.name = kernel.name.to_owned();
        tracer.function.loc = tracer.loc;
        tracer
    }

    /// How many blocks are open, the kernel's body included.
    pub(crate) fn depth(&self) -> usize {
        self.outer.len()
    }

    /// Whether ops are being dropped: after a mistake, or in code that control never reaches.
    pub(crate) fn halted(&self) -> bool {
        self.error.is_some() || self.current.ended
    }

    /// Records a mistake at the current location, unless the tracer is halted.
    pub(crate) fn fail(&mut self, kind: LowerErrorKind) {
        if !self.halted() {
            let frames = self.function.locations.frames(self.loc);
            self.error = Some(LowerError { kind, frames });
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
            self.fail(LowerErrorKind::Limit {
                what: "elements in a tile",
                limit: MAX_TILE_ELEMENTS,
                remedy: "use smaller tiles",
            });
        }
    }

    /// The value of an integer that must be a compile-time constant within `range`. `what` names it
    /// in the error if it is not.
    pub(crate) fn constant_in(
        &mut self,
        val: Val,
        what: &'static str,
        range: Range<i128>,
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

    /// The `Val` that names a value of the IR.
    pub(crate) fn wrap(&self, value: Value, ty: Ty) -> Val {
        Val { handle: Handle::Ssa { trace: self.id, value }, ty }
    }

    fn is_in_scope(&self, value: Value) -> bool {
        self.in_scope.get(value.index()) == Some(&true)
    }

    /// Puts all but the `kept` oldest values out of scope.
    fn truncate_scope(&mut self, kept: usize) {
        for value in self.scope.drain(kept..) {
            self.in_scope[value.index()] = false;
        }
    }

    /// Whether the next op may use `val`. Host code can keep one past its block, or its kernel.
    fn can_use(&self, val: Val) -> bool {
        match val.handle {
            Handle::Ssa { trace, value } => trace == self.id && self.is_in_scope(value),
            _ => true,
        }
    }

    /// The IR value of `val`. A constant gets its op here, at its first use.
    pub(crate) fn value(&mut self, val: Val) -> Value {
        match val.handle {
            Handle::Const(bits) => {
                self.check_shape(val.ty.dims);
                let attrs = Payload::Constant(smallvec![bits]).into();
                return self.pure(Opcode::Constant, &[], attrs, val.ty.ir());
            }
            Handle::Ssa { value, .. } if self.can_use(val) => return value,
            Handle::Unset => self.fail(LowerErrorKind::Unassigned),
            _ => self.fail(LowerErrorKind::Escaped),
        }
        DUMMY
    }

    /// The [`value`](Self::value) of each.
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
        if self.combiner_start.is_some() {
            self.check_in_combiner(inst.op);
        }
        if self.halted() {
            return results.into_iter().map(|_| DUMMY).collect();
        }
        inst.results = results.into_iter().map(|ty| self.define(ty)).collect();
        let results = inst.results.clone();
        self.current.block.insts.push(inst);
        results
    }

    /// Appends an op without effects, unless an equal one is still in scope.
    fn pure(&mut self, op: Opcode, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
        let expression = Expression { op, operands: Values::from_slice(operands), attrs, ty };
        // A combiner reuses nothing from outside, so that it has its own constants.
        if let Some(&earlier) = self.expressions.get(&expression)
            && self.is_in_scope(earlier)
            && self.combiner_start.is_none_or(|start| earlier >= start)
        {
            return earlier;
        }
        let inst = self.inst(op, operands, expression.attrs.clone());
        let value = self.push(inst, [expression.ty.clone()])[0];
        if !self.halted() {
            self.expressions.insert(expression, value);
        }
        value
    }

    /// An op without effects that takes tiles, and gives one of type `ty`.
    pub(crate) fn op(&mut self, op: Opcode, operands: &[Val], attrs: Attrs, ty: Ty) -> Val {
        let values = self.values(operands);
        self.check_shape(ty.dims);
        let value = self.pure(op, &values, attrs, ty.ir());
        if self.halted() {
            return ty.unset();
        }
        self.wrap(value, ty)
    }

    /// Marks the rest of the current block as never reached.
    pub(crate) fn end_block(&mut self) {
        self.current.ended = true;
    }

    /// Begins a nested block.
    pub(crate) fn open(&mut self) {
        if self.depth() >= MAX_NESTING {
            self.fail(LowerErrorKind::Limit {
                what: "nested branches and loops",
                limit: MAX_NESTING as u64,
                remedy: "flatten it, or look values up in a tensor",
            });
        }
        let inner = OpenBlock {
            ended: self.current.ended,
            scope: self.scope.len(),
            ..OpenBlock::default()
        };
        self.outer.push(mem::replace(&mut self.current, inner));
    }

    /// Ends the nested block, whose values go out of scope.
    pub(crate) fn close(&mut self) -> Block {
        self.truncate_scope(self.current.scope);
        self.pop_block().block
    }

    /// Ends the nested block by moving its ops into the block around it. Its values stay in scope.
    fn inline(&mut self) {
        let inner = self.pop_block();
        self.current.block.insts.extend(inner.block.insts);
        self.current.ended = inner.ended;
    }

    fn pop_block(&mut self) -> OpenBlock {
        mem::replace(&mut self.current, self.outer.pop().unwrap_or_default())
    }

    /// Runs `declare` in the block of the kernel's parameters. What it defines stays in scope.
    #[cfg(feature = "generate")]
    pub(crate) fn before_body<R>(&mut self, declare: impl FnOnce(&mut Self) -> R) -> R {
        let scope_before = self.scope.len();
        mem::swap(&mut self.current, &mut self.outer[0]);
        let declared = declare(self);
        mem::swap(&mut self.current, &mut self.outer[0]);
        // The new values leave the list, though not the table, so that no block's end drops them.
        self.scope.truncate(scope_before);
        declared
    }

    /// Appends the ops of a closed block to the current one.
    pub(crate) fn append_block(&mut self, block: Block) {
        self.current.block.insts.extend(block.insts);
    }

    /// The finished kernel and its tensors, or the first mistake.
    pub(crate) fn finish(mut self) -> Result<(Function, Memory), LowerError> {
        if let Some(error) = self.error.take().or_else(|| self.missed_helper()) {
            return Err(error);
        }
        self.function.body = self.current.block;
        cutile_ir::derivative::remove_marks(&mut self.function);
        Ok((self.function, self.memory))
    }
}
