//! Checks the invariants that everything else in this crate, and `tileiras`, relies on.
//!
//! - Every value is defined once, before its uses, in a block that encloses them.
//! - Every type is well formed (`types.rs`).
//! - Every op has the operands, results, regions and attributes that its row of the table names
//!   (`fields.rs`), with types that follow its rule (`compute.rs`, `memory.rs`, `regions.rs`).
//! - Every block ends in one terminator, which suits the ops around it (`regions.rs`).
//! - Every location is in the function's table, after its caller.
//!
//! The checks run in that order for each op, so a later one may index what an earlier one counted.

/// Fails the check unless the condition holds. The text follows the op's name in the message.
macro_rules! need {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err(format!($($text)+));
        }
    };
}

mod compute;
mod fields;
mod memory;
mod regions;
mod typed;
mod types;

use crate::{
    Block, Effect, Elem, Frame, Function, Global, Inst, Loc, Module, Opcode, Snippet, Type, Value,
};
use regions::Exits;
use rustc_hash::{FxHashMap, FxHashSet};
use typed::TypedInst;

/// The deepest that regions may nest.
pub const MAX_NESTING: usize = 256;
/// The most axes that a tile or a tensor may have.
pub const MAX_RANK: usize = 32;
/// The most inlined calls that may lead to a location.
pub const MAX_CALL_DEPTH: usize = 1024;

/// A broken invariant of Tile IR.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", Snippet(.frames))]
pub struct VerifyError {
    /// What is wrong.
    pub message: String,
    /// Where, innermost first. Empty if the IR does not say.
    pub frames: Vec<Frame>,
}

/// The outcome of a check that does not know where it is.
type Check<T = ()> = Result<T, String>;

/// The element type of each global, by name.
pub(crate) type Globals<'a> = FxHashMap<&'a str, Elem>;

/// Checks a module, in time linear in its size. No input makes it panic.
pub fn verify(module: &Module) -> Result<(), VerifyError> {
    verify_parts(&module.functions, &module.globals)
}

/// Checks a function as [`verify`] does, except that the globals it names are taken on trust.
pub fn verify_function(function: &Function) -> Result<(), VerifyError> {
    Verifier::run(function, None)
}

/// [`verify`], for a module that is not in one piece.
pub(crate) fn verify_parts(functions: &[Function], globals: &[Global]) -> Result<(), VerifyError> {
    let unlocated = |message| VerifyError { message, frames: Vec::new() };
    let mut symbols = FxHashSet::default();
    for name in functions.iter().map(|f| &f.name).chain(globals.iter().map(|g| &g.name)) {
        if !symbols.insert(name) {
            return Err(unlocated(format!("the symbol {name:?} is defined twice")));
        }
    }
    for global in globals {
        types::global(global)
            .map_err(|text| unlocated(format!("the global {:?} {text}", global.name)))?;
    }
    let globals = globals.iter().map(|global| (global.name.as_str(), global.elem)).collect();
    functions.iter().try_for_each(|function| Verifier::run(function, Some(&globals)))
}

/// Whether a value may be used at the place that the verifier has come to.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Not defined yet.
    Undefined,
    /// Defined in this block or in one around it.
    Visible,
    /// Defined in a block that has ended.
    Gone,
}

struct Verifier<'a> {
    function: &'a Function,
    /// `None` takes the globals that the function names on trust.
    globals: Option<&'a Globals<'a>>,
    /// One for each value.
    states: Vec<State>,
    /// The visible values, in the order of their definitions.
    visible: Vec<Value>,
}

impl<'a> Verifier<'a> {
    fn run(function: &'a Function, globals: Option<&'a Globals<'a>>) -> Result<(), VerifyError> {
        let states = vec![State::Undefined; function.types.len()];
        let mut this = Self { function, globals, states, visible: Vec::new() };
        this.entry().map_err(|text| this.blame(None, text))?;
        this.block(&function.body, None, Exits::ENTRY, 0)
    }

    /// An error at `loc`, or at the kernel if that is unknown.
    fn error(&self, loc: Loc, message: String) -> VerifyError {
        let mut frames = self.function.locations.frames(loc);
        if frames.is_empty() {
            frames = self.function.locations.frames(self.function.loc);
        }
        VerifyError { message, frames }
    }

    /// An error about `inst`, or about the kernel itself.
    fn blame(&self, inst: Option<&Inst>, text: String) -> VerifyError {
        match inst {
            Some(inst) => self.error(inst.loc, format!("`{}` {text}", inst.op.info().name)),
            None => self.error(self.function.loc, format!("the kernel {text}")),
        }
    }

    /// Checks all of the function but its code.
    fn entry(&self) -> Check {
        let Function { name, body, types, hints, .. } = self.function;
        need!(!name.is_empty() && !name.contains('\0'), "needs a name, without NUL characters");
        fields::distinct_archs(hints.iter().map(|hints| hints.arch))?;
        for ty in body.args.iter().filter_map(|arg| types.get(arg.index())) {
            let scalar = ty.as_tile().is_some_and(|tile| tile.shape.is_empty());
            need!(scalar, "takes only scalars as parameters, not {ty}");
        }
        self.location_table()
    }

    fn location_table(&self) -> Check {
        let Function { loc, locations, .. } = self.function;
        // For each location, how many frames its chain has. The first row is `Loc::UNKNOWN`.
        let mut depths = vec![0];
        for location in locations.entries() {
            let known = (location.subprogram.0 as usize) < locations.subprograms.len();
            need!(known, "has a location in a subprogram that does not exist");
            let Some(&depth) = depths.get(location.caller.index()) else {
                return Err("has a location that does not come after its caller".into());
            };
            need!(depth <= MAX_CALL_DEPTH, "inlines calls more than {MAX_CALL_DEPTH} deep");
            depths.push(depth + 1);
        }
        self.location(*loc)?;
        need!(depths[loc.index()] <= 1, "is itself located inside a call");
        Ok(())
    }

    fn location(&self, loc: Loc) -> Check {
        let known = loc.index() <= self.function.locations.entries().len();
        need!(known, "has a location that is not in the function's table");
        Ok(())
    }

    /// Checks that values about to be defined exist and have well-formed types.
    fn declare(&self, values: &[Value]) -> Check {
        values.iter().try_for_each(|value| match self.function.types.get(value.index()) {
            Some(ty) => types::check(ty).map_err(|text| format!("has the type {ty}, which {text}")),
            None => Err(format!("defines value {}, which has no type", value.0)),
        })
    }

    /// Makes declared values visible.
    fn define(&mut self, values: &[Value]) -> Check {
        for &value in values {
            let before = std::mem::replace(&mut self.states[value.index()], State::Visible);
            need!(before == State::Undefined, "defines value {} a second time", value.0);
            self.visible.push(value);
        }
        Ok(())
    }

    /// Checks a region of `owner`, or the body, which lies inside `depth` other regions.
    fn block(
        &mut self,
        block: &'a Block,
        owner: Option<&'a Inst>,
        exits: Exits<'a>,
        depth: usize,
    ) -> Result<(), VerifyError> {
        let outer = self.visible.len();
        self.enter(block, depth).map_err(|text| self.blame(owner, text))?;
        for (position, inst) in block.insts.iter().enumerate() {
            let last = position + 1 == block.insts.len();
            self.inst(inst, last, exits).map_err(|text| self.blame(Some(inst), text))?;
            for region in &inst.regions {
                self.block(region, Some(inst), exits.inside(inst), depth + 1)?;
            }
            // Only here, so that an op's own regions cannot read its results.
            self.define(&inst.results).map_err(|text| self.blame(Some(inst), text))?;
        }
        for value in self.visible.drain(outer..) {
            self.states[value.index()] = State::Gone;
        }
        Ok(())
    }

    /// Checks a block apart from its instructions, and defines its arguments.
    fn enter(&mut self, block: &Block, depth: usize) -> Check {
        need!(depth <= MAX_NESTING, "nests regions more than {MAX_NESTING} deep");
        let ends = block.insts.last().is_some_and(is_terminator);
        need!(ends, "has a block that does not end in a terminator");
        self.declare(&block.args)?;
        self.define(&block.args)
    }

    /// Checks all of `inst` but the code in its regions.
    fn inst(&self, inst: &'a Inst, last: bool, exits: Exits<'a>) -> Check {
        need!(last || !is_terminator(inst), "must be the last op of its block");
        self.location(inst.loc)?;
        for value in inst.uses() {
            let state = self.states.get(value.index());
            need!(state != Some(&State::Gone), "uses value {} outside its region", value.0);
            need!(state == Some(&State::Visible), "uses value {} before it is defined", value.0);
        }
        self.declare(&inst.results)?;
        inst.regions.iter().try_for_each(|region| self.declare(&region.args))?;
        fields::check(inst)?;
        exits.allows(inst)?;

        let typed = TypedInst { inst, types: &self.function.types };
        let outcome = match inst.op.info().effect {
            Effect::Terminator => regions::terminator(typed, exits),
            Effect::Regions => regions::owner(typed),
            _ if inst.op == Opcode::GetGlobal => memory::get_global(typed, self.globals),
            _ => compute::check(typed),
        };
        outcome.map_err(|text| format!("{text}; it has {}", typed.signature()))
    }
}

fn is_terminator(inst: &Inst) -> bool {
    inst.op.info().effect == Effect::Terminator
}

/// Whether `ty` may leave a region or go round a loop.
fn crosses_regions(ty: &Type) -> bool {
    matches!(ty, Type::Token | Type::Tile(_))
}
