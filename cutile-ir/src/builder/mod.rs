//! Builds instructions by name, and works out the types of their results.
//!
//! This file has the cursor and the ops of any kind. The named ops are in the files beside it, and
//! `rewrite.rs` puts a builder in the place of each instruction of an existing function.

mod arithmetic;
mod memory;
mod regions;
mod rewrite;
mod shapes;

pub use arithmetic::Signedness;

use crate::{Attrs, Elem, Function, Inst, Lane, Loc, Opcode, Shape, Type, Value, Values};
use rustc_hash::FxHashMap;

/// A cursor at the end of a list of instructions. Each op that it builds goes there, and gets the
/// builder's [location](Self::loc).
///
/// It checks nothing. Operands that do not suit an op give IR that the verifier refuses.
///
/// ```
/// use cutile_ir::{Elem, Function, Lane};
///
/// let mut function = Function { name: "double".into(), ..Function::default() };
/// function.build(|b| {
///     let pointer = b.parameter(Lane::Ptr(Elem::F32));
///     let x = b.load_pointers(pointer);
///     let doubled = b.add(x, x);
///     b.store_pointers(pointer, doubled);
///     b.ret();
/// });
/// assert!(function.to_string().contains("%3 = addf %1, %1 : tile<f32>"));
/// ```
#[derive(Debug)]
pub struct Builder<'f> {
    function: &'f mut Function,
    /// The innermost list that is being built.
    insts: Vec<Inst>,
    loc: Loc,
    /// This value and all later ones are the builder's own: no older code reads them.
    first_fresh: Value,
    /// Values that [`define`](Self::define) left without a definition, and what to read instead.
    aliases: FxHashMap<Value, Value>,
}

impl Function {
    /// Appends to the body what `build` makes, at the function's own location.
    pub fn build<R>(&mut self, build: impl FnOnce(&mut Builder<'_>) -> R) -> R {
        let insts = std::mem::take(&mut self.body.insts);
        let loc = self.loc;
        let mut builder = Builder { insts, ..Builder::new(self, loc) };
        let outcome = build(&mut builder);
        self.body.insts = builder.finish();
        outcome
    }
}

impl<'f> Builder<'f> {
    /// Starts an empty list, for the caller to put somewhere in `function`.
    pub fn new(function: &'f mut Function, loc: Loc) -> Self {
        let first_fresh = function.next_value();
        Self { function, insts: Vec::new(), loc, first_fresh, aliases: FxHashMap::default() }
    }

    /// The instructions that it has built.
    #[must_use = "these instructions are not in the function yet"]
    pub fn finish(mut self) -> Vec<Inst> {
        let mut insts = std::mem::take(&mut self.insts);
        self.follow_aliases(&mut insts);
        insts
    }

    /// The function whose values it makes. The code that is being built or rewritten is not in it.
    pub fn function(&self) -> &Function {
        self.function
    }

    /// As [`function`](Self::function), to add values or locations.
    pub fn function_mut(&mut self) -> &mut Function {
        self.function
    }

    /// The location that new instructions get.
    pub fn loc(&self) -> Loc {
        self.loc
    }

    /// Gives later instructions this location.
    pub fn set_loc(&mut self, loc: Loc) {
        self.loc = loc;
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> &Type {
        self.function.ty(value)
    }

    /// The type of each of `values`.
    pub(crate) fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The extents of a tile. A value of another kind has none.
    pub fn shape(&self, tile: Value) -> Shape {
        Shape::from_slice(self.function.shape(tile))
    }

    /// What each position of a tile holds. A value of another kind counts as `i1`.
    pub fn lane(&self, tile: Value) -> Lane {
        self.ty(tile).as_tile().map_or(Elem::I1.into(), |tile| tile.lane)
    }

    /// The number type that a tile holds or points to.
    pub fn elem(&self, tile: Value) -> Elem {
        self.lane(tile).elem()
    }

    /// Adds a parameter to the function, after those that it has.
    pub fn parameter(&mut self, lane: impl Into<Lane>) -> Value {
        let value = self.function.new_value(Type::scalar(lane));
        self.function.body.args.push(value);
        value
    }

    /// Appends an instruction as it is, with its own results and location.
    pub fn push(&mut self, inst: Inst) {
        self.insts.push(inst);
    }

    /// An instruction at the builder's location, to fill in and then [`emit`](Self::emit).
    pub fn inst(&self, op: Opcode, operands: &[Value]) -> Inst {
        Inst::new(op, operands, self.loc)
    }

    /// Appends `inst` with fresh results of these types.
    pub fn emit(&mut self, inst: Inst, types: impl IntoIterator<Item = Type>) -> Values {
        self.emit_with(inst, &mut types.into_iter())
    }

    fn emit_with(&mut self, mut inst: Inst, types: &mut dyn Iterator<Item = Type>) -> Values {
        let results: Values = types.map(|ty| self.function.new_value(ty)).collect();
        inst.results = results.clone();
        self.push(inst);
        results
    }

    /// Appends a copy of an instruction that has no regions, with fresh results.
    pub fn copy(&mut self, inst: &Inst) -> Values {
        let types = self.types_of(&inst.results);
        self.emit(inst.clone(), types)
    }

    /// Any op that has one result, of type `ty`.
    pub fn op(&mut self, op: Opcode, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
        self.emit(Inst { attrs, ..self.inst(op, operands) }, [ty])[0]
    }

    /// Goes on at the end of `insts`, and gives the list that it was building.
    pub(crate) fn replace_list(&mut self, insts: Vec<Inst>) -> Vec<Inst> {
        std::mem::replace(&mut self.insts, insts)
    }

    /// Runs `build` on a list of its own, and gives that list.
    pub fn collect(&mut self, build: impl FnOnce(&mut Self)) -> Vec<Inst> {
        let outer = std::mem::take(&mut self.insts);
        let loc = self.loc;
        build(self);
        self.loc = loc;
        std::mem::replace(&mut self.insts, outer)
    }
}
