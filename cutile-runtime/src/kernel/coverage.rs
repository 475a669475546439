//! Whether a launch is sure to store every tile of an output.
//!
//! This runs the kernel's scalar arithmetic on the launch's arguments, and collects the tiles that
//! are stored on every path. A value that depends on memory or on the block is unknown. A store at
//! an unknown index counts for nothing, so the answer can only err towards "no".
//!
//! ```text
//! for k in first..x.count() {       with four tiles and first = 0, stores {0, 1, 2, 3}: yes
//!     x.tile(k).store(..);          with four tiles and first = 1, stores {1, 2, 3}: no
//! }
//! ```

use super::{Arguments, handles::Handles, instance::Instance};
use cutile_ir::{
    Block, Branch, Elem, ForLoop, Function, Inst, LoopParts, Opcode, Value,
    fold::Operation,
    numeric::{int_value, truncate},
};
use cutile_lang::__private::Role;
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether each block stores all of its share of the output at `position` among the tensors.
pub(super) fn stores_every_tile(
    instance: &Instance,
    handles: &Handles,
    arguments: &Arguments<'_>,
    position: usize,
) -> bool {
    let function = &instance.function;
    let role = instance.tensors[position].role;
    let (band_axis, tiles) = match role {
        Role::Owned { tile, band: Some(axis) } => {
            (Some(axis), arguments.tensors[position].shape[axis].div_ceil(tile[axis] as usize))
        }
        _ => (None, 1),
    };
    let mut interpreter = Interpreter {
        function,
        is_store: &|inst| handles.is_store(inst, position),
        band_axis,
        tiles,
        awaits_dealing: matches!(role, Role::Dealt(_)),
        known: FxHashMap::default(),
    };
    for (&parameter, &bits) in function.body.args.iter().zip(&arguments.slots) {
        interpreter.set(parameter, Some(bits));
    }
    let stored = interpreter.run_body(&function.body).stored;
    (0..tiles as u64).all(|tile| stored.contains(&tile))
}

/// The numbers of some tiles of a band. The one tile of an `Out` is number 0.
type Tiles = FxHashSet<u64>;

/// What is stored on both of two paths. `None` stands for a path that is never taken.
fn meet(first: Option<Tiles>, second: Option<Tiles>) -> Option<Tiles> {
    match (first, second) {
        (Some(first), Some(second)) => Some(&first & &second),
        (first, second) => first.or(second),
    }
}

/// The values that a loop carries into an iteration, where they are known.
type Carried = Vec<Option<u64>>;

/// What the paths that return, break or continue from one body have in common.
#[derive(Default)]
struct Jumps {
    stored: Option<Tiles>,
    /// Whether any returns or breaks.
    may_leave: bool,
    /// What those that continue agree on.
    carried: Option<Carried>,
}

/// What is sure of one run of the kernel's body, or of a loop's.
struct Iteration {
    stored: Tiles,
    /// What the next one starts with, if there is sure to be one.
    next: Option<Carried>,
}

struct Interpreter<'a> {
    function: &'a Function,
    /// Whether an instruction stores to the output.
    is_store: &'a dyn Fn(&Inst) -> bool,
    band_axis: Option<usize>,
    /// How many tiles a block has to store.
    tiles: usize,
    /// Whether the output is `Dealt`, and this is outside the loop that deals its tiles.
    awaits_dealing: bool,
    /// The integer scalars whose values are known.
    known: FxHashMap<Value, u64>,
}

impl Interpreter<'_> {
    fn run_body(&mut self, body: &Block) -> Iteration {
        let mut jumps = Jumps::default();
        let at_end = self.run(body, Tiles::default(), &mut jumps);
        Iteration {
            stored: meet(at_end, jumps.stored).unwrap_or_default(),
            next: jumps.carried.filter(|_| !jumps.may_leave),
        }
    }

    /// Runs `block` on a path that has `stored` these tiles, and gives those stored at its end.
    /// A path that returns, breaks or continues goes to `jumps` instead.
    fn run(&mut self, block: &Block, mut stored: Tiles, jumps: &mut Jumps) -> Option<Tiles> {
        for inst in &block.insts {
            if matches!(inst.op, Opcode::Return | Opcode::Break | Opcode::Continue) {
                self.note_jump(inst, stored, jumps);
                return None;
            }
            if let Some(branch) = inst.as_branch() {
                stored = self.run_branch(branch, stored, jumps)?;
            } else if let Some(parts) = inst.as_loop().filter(|it| it.body.any(self.is_store)) {
                stored.extend(self.run_loop(inst, parts));
            } else if (self.is_store)(inst) {
                stored.extend(self.tile_stored_by(inst));
            } else if let [result] = inst.results[..] {
                self.set(result, self.evaluate(inst));
            }
        }
        Some(stored)
    }

    fn note_jump(&self, jump: &Inst, stored: Tiles, jumps: &mut Jumps) {
        jumps.stored = meet(jumps.stored.take(), Some(stored));
        if jump.op != Opcode::Continue {
            jumps.may_leave = true;
            return;
        }
        let ours = Carried::from_iter(jump.operands.iter().map(|&value| self.get(value)));
        let agreed = jumps.carried.get_or_insert_with(|| ours.clone());
        for (agreed, ours) in agreed.iter_mut().zip(ours) {
            if *agreed != ours {
                *agreed = None;
            }
        }
    }

    fn run_branch(
        &mut self,
        Branch { condition, then, otherwise }: Branch<'_>,
        stored: Tiles,
        jumps: &mut Jumps,
    ) -> Option<Tiles> {
        match self.get(condition) {
            Some(0) => self.run(otherwise, stored, jumps),
            Some(_) => self.run(then, stored, jumps),
            None => {
                let after_then = self.run(then, stored.clone(), jumps);
                meet(after_then, self.run(otherwise, stored, jumps))
            }
        }
    }

    /// What a loop that holds a store is sure to store.
    fn run_loop(&mut self, inst: &Inst, parts: LoopParts<'_>) -> Tiles {
        match (inst.as_for(), self.awaits_dealing) {
            (Some(counted), false) => self.run_for(counted).unwrap_or_default(),
            (None, false) => self.run_until_break(parts),
            // Each dealt tile gets one iteration, so any iteration stands for all of them.
            (Some(dealing), true) => {
                self.awaits_dealing = false;
                let stored = self.run_body(dealing.body).stored;
                self.awaits_dealing = true;
                stored
            }
            // This one may break before it has dealt every tile.
            (None, true) => Tiles::default(),
        }
    }

    /// Follows a `loop` up to the first iteration that may break, and no further than a `for`.
    fn run_until_break(&mut self, parts: LoopParts<'_>) -> Tiles {
        let mut stored = Tiles::default();
        let mut carried = Carried::from_iter(parts.initial.iter().map(|&value| self.get(value)));
        for _ in 0..self.tiles {
            for (&value, bits) in parts.carried.iter().zip(carried) {
                self.set(value, bits);
            }
            let iteration = self.run_body(parts.body);
            stored.extend(iteration.stored);
            let Some(next) = iteration.next else { break };
            carried = next;
        }
        stored
    }

    /// Gives `None` if the bounds are unknown.
    fn run_for(&mut self, ForLoop { bounds, sign, counter, body }: ForLoop<'_>) -> Option<Tiles> {
        let elem = self.integer_type(counter)?;
        let number = |value| Some(int_value(elem, self.get(value)?, sign.is_signed()));
        let counts = number(bounds.start)?..number(bounds.end)?;
        let step = usize::try_from(number(bounds.step)?).ok().filter(|&step| step > 0)?;
        let mut stored = Tiles::default();
        // The limit keeps a long loop that stores the same tiles over and over from taking long here.
        for count in counts.step_by(step).take(self.tiles) {
            self.set(counter, Some(count as u64));
            stored.extend(self.run_body(body).stored);
        }
        Some(stored)
    }

    fn tile_stored_by(&self, store: &Inst) -> Option<u64> {
        match self.band_axis {
            Some(axis) => self.get(*store.view_access()?.index.get(axis)?),
            None => Some(0),
        }
    }

    /// The result of `inst`, if that is an integer scalar which known values decide.
    fn evaluate(&self, inst: &Inst) -> Option<u64> {
        let to = self.integer_type(inst.result())?;
        if let Some(constant) = inst.splat() {
            return Some(constant);
        }
        let operands: Vec<u64> =
            inst.operands.iter().map(|&operand| self.get(operand)).collect::<Option<_>>()?;
        match (inst.op, &operands[..]) {
            (Opcode::Assume, &[value]) => Some(value),
            (Opcode::Select, &[condition, then, otherwise]) => {
                Some(if condition != 0 { then } else { otherwise })
            }
            (op, _) => {
                let from = self.integer_type(*inst.operands.first()?)?;
                Operation { op, attrs: &inst.attrs, from, to }.fold(&operands)
            }
        }
    }

    fn get(&self, value: Value) -> Option<u64> {
        self.known.get(&value).copied()
    }

    /// An earlier iteration may have known the value, so `None` forgets it.
    fn set(&mut self, value: Value, bits: Option<u64>) {
        match self.integer_type(value).zip(bits) {
            Some((elem, bits)) => self.known.insert(value, truncate(elem, bits)),
            None => self.known.remove(&value),
        };
    }

    fn integer_type(&self, value: Value) -> Option<Elem> {
        self.function.ty(value).as_int_scalar()
    }
}
