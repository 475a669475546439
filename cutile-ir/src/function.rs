//! Modules, functions, blocks and instructions: a tree of ops in SSA form.

use crate::{
    Attrs, Elem, EntryHints, Field, Loc, Locations, Opcode, Payload, Rounding, Type,
    variables::Variables,
};
use smallvec::SmallVec;

/// An SSA value of one function. Its type is in [`Function::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

impl Value {
    /// The position in tables that have a row for each value.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A short list of values.
pub type Values = SmallVec<[Value; 4]>;

/// One use of an op.
#[derive(Clone, Debug, PartialEq)]
pub struct Inst {
    /// The op.
    pub op: Opcode,
    /// Its required operands, in the order that [`Opcode`] documents.
    pub operands: Values,
    /// The lanes that take part in an access through pointers.
    pub mask: Option<Value>,
    /// What the lanes that `mask` leaves out of a load read as.
    pub padding: Option<Value>,
    /// The token that this access waits for.
    pub token: Option<Value>,
    /// The values that it defines. A memory op's token comes last.
    pub results: Values,
    /// Its attributes.
    pub attrs: Attrs,
    /// Its regions, of one block each.
    pub regions: Vec<Block>,
    /// Where it is in the source.
    pub loc: Loc,
}

impl Inst {
    /// An instruction with default attributes and no results or regions.
    pub fn new(op: Opcode, operands: &[Value], loc: Loc) -> Self {
        Self {
            op,
            operands: Values::from_slice(operands),
            mask: None,
            padding: None,
            token: None,
            results: Values::new(),
            attrs: Attrs::default(),
            regions: Vec::new(),
            loc,
        }
    }

    /// Every value that it reads itself, not counting its regions.
    pub fn uses(&self) -> impl Iterator<Item = Value> + '_ {
        self.operands.iter().copied().chain(self.mask).chain(self.padding).chain(self.token)
    }

    /// As [`uses`](Self::uses), to rewrite them.
    pub fn uses_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.operands
            .iter_mut()
            .chain(&mut self.mask)
            .chain(&mut self.padding)
            .chain(&mut self.token)
    }

    /// The rounding that applies: the one given, or the op's default.
    pub fn rounding(&self) -> Option<Rounding> {
        self.attrs.rounding.or_else(|| {
            self.op.info().fields.iter().find_map(|field| match field {
                Field::Rounding { default, .. } => Some(*default),
                _ => None,
            })
        })
    }

    /// The bits of every lane, if this is a constant whose lanes are all one value.
    pub fn splat(&self) -> Option<u64> {
        match &self.attrs.payload {
            Payload::Constant(lanes) if lanes.len() == 1 => Some(lanes[0]),
            _ => None,
        }
    }
}

/// A list of instructions whose last, and only that one, is a terminator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    /// The values that it is entered with.
    pub args: Values,
    /// Its instructions.
    pub insts: Vec<Inst>,
}

impl Block {
    /// Visits every instruction in source order, each before those in its regions.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Inst)) {
        for inst in &self.insts {
            visit(inst);
            inst.regions.iter().for_each(|region| region.walk(visit));
        }
    }

    /// Whether any instruction is `wanted`, those in regions included.
    pub fn any(&self, wanted: impl Fn(&Inst) -> bool) -> bool {
        self.any_by_reference(&wanted)
    }

    fn any_by_reference(&self, wanted: &dyn Fn(&Inst) -> bool) -> bool {
        let in_regions = |inst: &Inst| inst.regions.iter().any(|it| it.any_by_reference(wanted));
        self.insts.iter().any(|inst| wanted(inst) || in_regions(inst))
    }

    /// As [`walk`](Self::walk), to rewrite them.
    pub fn walk_mut(&mut self, visit: &mut dyn FnMut(&mut Inst)) {
        for inst in &mut self.insts {
            visit(inst);
            inst.regions.iter_mut().for_each(|region| region.walk_mut(visit));
        }
    }

    /// Visits the operands of each `terminator` that leaves this block for the op that owns it.
    pub(crate) fn for_each_exit(
        &mut self,
        terminator: Opcode,
        visit: &mut impl FnMut(&mut Values),
    ) {
        for inst in &mut self.insts {
            if inst.op == terminator {
                visit(&mut inst.operands);
            } else if inst.op == Opcode::If && terminator != Opcode::Yield {
                // A jump passes through the branches around it, while a `yield` ends only its own.
                inst.regions.iter_mut().for_each(|side| side.for_each_exit(terminator, visit));
            }
        }
    }
}

/// A kernel.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The symbol.
    pub name: String,
    /// The parameters, as the block's arguments, and the code.
    pub body: Block,
    /// The type of each value. Rows of values that a pass removed stay behind.
    pub types: Vec<Type>,
    /// Advice to the compiler.
    pub hints: Vec<EntryHints>,
    /// Where its `fn` is.
    pub loc: Loc,
    /// The table that its [`Loc`]s refer to.
    pub locations: Locations,
    /// Whether the front end saw an access that only the user keeps apart from other blocks'. It is
    /// not written to bytecode.
    pub may_race: bool,
    /// The user's variables, if it was lowered with them. They are not written to bytecode either.
    pub variables: Variables,
}

impl Function {
    /// A fresh value, for the caller to define.
    pub fn new_value(&mut self, ty: Type) -> Value {
        let value = self.next_value();
        self.types.push(ty);
        value
    }

    /// The value that [`new_value`](Self::new_value) gives next.
    pub(crate) fn next_value(&self) -> Value {
        Value(self.types.len() as u32)
    }

    /// The type of one of this function's values.
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()]
    }

    /// The extents of a tile. A scalar, or a value of another kind, has none.
    pub fn shape(&self, tile: Value) -> &[u32] {
        self.ty(tile).as_tile().map_or(&[], |tile| &tile.shape)
    }

    /// Whether `inst` is a `reshape` that does more than add or drop axes of one element.
    pub(crate) fn splits_or_merges_axes(&self, inst: &Inst) -> bool {
        let long_axes = |tile| self.shape(tile).iter().filter(|&&extent| extent > 1);
        let from = inst.unary().filter(|_| inst.op == Opcode::Reshape);
        from.is_some_and(|from| !long_axes(from).eq(long_axes(inst.result())))
    }
}

/// A module's variable in global memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Global {
    /// The symbol.
    pub name: String,
    /// The element type.
    pub elem: Elem,
    /// The number of elements.
    pub len: u32,
    /// The initial value, as in [`Payload::Constant`].
    pub lanes: Vec<u64>,
    /// The alignment in bytes, or 0 for the type's own.
    pub alignment: u64,
    /// Whether kernels only read it.
    pub constant: bool,
    /// Whether it is hidden from the host.
    pub private: bool,
}

/// What one bytecode file holds.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// Its kernels.
    pub functions: Vec<Function>,
    /// Its variables.
    pub globals: Vec<Global>,
}

impl From<Function> for Module {
    fn from(function: Function) -> Self {
        Self { functions: vec![function], globals: Vec::new() }
    }
}
