//! Keeps the variables of each block in global memory, where a debugger can read them.
//!
//! A block's *frame* has a place for each variable. Frames come from a *pool*, which needs only as many
//! as there are blocks on the GPU at one time. That is a table with a word for each frame: its address
//! while it is free, and 0 while a block holds it.
//!
//! ```text
//!                                  n = this block's number
//!                                  while (frame = swap(pool[n], 0)) == 0 { n = (n + 1) % count }
//! y = addf x, x                    swap(frame[0], 0)               mark 0
//! print y    update 0      =>      y = addf x, x
//! return                           frame[offset of y] = y
//!                                  pool[n] = frame
//!                                  return
//! ```
//!
//! Since the address comes from memory, the compiler cannot work it out anew where it needs it. It stays
//! in one register to the end, and a debugger finds the variables by that.
//!
//! All accesses, the user's too, are then chained in the order of the source, and each mark has a barrier
//! on either side. So when any thread is at a [mark](Mark), every earlier update is complete, and no
//! later one has begun.

use super::{Mark, VariableId, VariableKind, Variables, marks, store::store_leaves};
use crate::{
    AtomicMode, Attrs, Builder, Elem, Function, Inst, Lane, Loc, Location, MemoryOrder,
    MemoryScope, Opcode, Predicate,
    Signedness::Unsigned,
    Type, Value,
    passes::{self, BrokenIr},
};

/// A frame begins with the number of the latest mark.
const HEADER_BYTES: u64 = 8;

/// Where one function keeps its variables, and where it can be stopped.
#[derive(Clone, Debug)]
pub struct Frames {
    /// For each variable, where it begins in a frame.
    offsets: Vec<u64>,
    bytes: u64,
    marks: Vec<Mark>,
}

/// The frame that a block holds.
#[derive(Clone, Copy)]
struct Held {
    /// A pointer to its word in the pool.
    word: Value,
    /// Its address, as an `i64`.
    address: Value,
}

impl Frames {
    /// Replaces the updates of a function by stores to a frame, and adds its marks. This comes after
    /// [`RECOVER`](passes::RECOVER), which adds returns.
    ///
    /// The function gets two more parameters, after all that it has: the address of a pool, and how
    /// many frames that has. A frame begins at a multiple of 8 bytes. Any kernels whose frames fit may
    /// share a pool, even while they run, and a block that finds no frame free waits.
    pub fn add_to(function: &mut Function) -> Result<Self, BrokenIr> {
        let variables = function.variables.clone();
        let (offsets, bytes) = lay_out(&variables);

        let mut prologue = Builder::new(function, function.loc);
        let held = Held::claim(&mut prologue);
        let prologue = prologue.finish();

        let marks = marks::insert(function, &mut |b, number| held.write_mark(b, number));
        let frames = Self { offsets, bytes, marks };
        function.rewrite(|b, inst| match inst.op {
            Opcode::Return => {
                held.release(b);
                b.push(inst);
            }
            _ => frames.replace_update(b, &variables, held, inst),
        });
        function.body.insts.splice(..0, prologue);
        passes::order_all_accesses(function)?;
        Ok(frames)
    }

    /// The size of one frame.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Where a variable begins in a frame.
    pub fn offset(&self, variable: VariableId) -> u64 {
        self.offsets[variable.0 as usize]
    }

    /// The marks, by their numbers.
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// Appends `inst`, or its stores if it is an update.
    fn replace_update(&self, b: &mut Builder<'_>, variables: &Variables, held: Held, inst: Inst) {
        let Some(update) = variables.update_of(&inst) else { return b.push(inst) };
        if variables.get(update.variable).kind != VariableKind::Stored {
            let offset = b.number_like(self.offset(update.variable) as i64, held.address);
            let address = b.add(held.address, offset);
            store_leaves(b, address, &variables.leaves_of(update), &inst.operands, None);
        }
        // All accesses are about to get new tokens.
        let unused = b.join_tokens(&[]);
        b.define_all(&inst.results, &[unused]);
    }
}

/// The offset of each variable, and the size of a frame. A debugger cannot name a stored tile, so that
/// takes no room.
fn lay_out(variables: &Variables) -> (Vec<u64>, u64) {
    let mut offsets = Vec::new();
    let mut end = HEADER_BYTES;
    for variable in &variables.all {
        offsets.push(end);
        if variable.kind != VariableKind::Stored {
            end += variable.ty.bytes();
        }
    }
    (offsets, end)
}

impl Held {
    /// Declares the parameters of the pool, and takes one of its frames.
    fn claim(b: &mut Builder<'_>) -> Self {
        let pool = b.parameter(Lane::Ptr(Elem::I64));
        let count = b.parameter(Elem::I32);

        let first_try = block_number(b);
        let body = b.block([Type::scalar(Elem::I32)], |b, carried| {
            let number = b.rem(carried[0], count, Unsigned);
            let word = b.offset(pool, number);
            let zero = b.number(0, Type::scalar(Elem::I64));
            let take = swap(b, word, zero, MemoryOrder::Acquire);
            let address = b.emit(take, [Type::scalar(Elem::I64), Type::Token])[0];

            let was_free = b.compare(Predicate::Ne, address, zero, Unsigned);
            let leave = b.block([], |b, _| b.end(Opcode::Break, &[number, address]));
            let go_on = b.block([], |b, _| b.end(Opcode::Yield, &[]));
            b.push(Inst { regions: vec![leave, go_on], ..b.inst(Opcode::If, &[was_free]) });

            let one = b.number_like(1, number);
            let next = b.add(number, one);
            b.end(Opcode::Continue, &[next]);
        });
        let search = Inst { regions: vec![body], ..b.inst(Opcode::Loop, &[first_try]) };
        let found = b.emit(search, [Type::scalar(Elem::I32), Type::scalar(Elem::I64)]);
        Self { word: b.offset(pool, found[0]), address: found[1] }
    }

    /// A mark is a [barrier](Self::barrier) with a line of its own, after another barrier.
    fn write_mark(self, b: &mut Builder<'_>, number: u32) {
        let kernel_loc = b.function().loc;
        let locations = &mut b.function_mut().locations;
        let line = Mark::FIRST_LINE + number;
        let location = locations.get(kernel_loc).map(|&kernel| Location { line, ..kernel });
        let loc = location.map_or(kernel_loc, |location| locations.intern(location));
        self.barrier(b, number, kernel_loc);
        self.barrier(b, number, loc);
    }

    /// Gives the frame back, once no thread is still writing it.
    fn release(self, b: &mut Builder<'_>) {
        self.barrier(b, 0, b.loc());
        let store = atomic(b, Opcode::StorePtr, &[self.word, self.address], MemoryOrder::Release);
        b.emit(store, [Type::Token]);
    }

    /// Makes all threads wait for one another, by swapping `number` into the frame's header at `loc`.
    ///
    /// Tile IR has no barrier, and tokens alone do not always get one from `tileiras`. But one thread
    /// makes an atomic update for the whole block, and the others wait for its result.
    fn barrier(self, b: &mut Builder<'_>, number: u32, loc: Loc) {
        let header = b.bitcast(self.address, Lane::Ptr(Elem::I32));
        let value = b.number(number.into(), Type::scalar(Elem::I32));
        let swap = Inst { loc, ..swap(b, header, value, MemoryOrder::Relaxed) };
        b.emit(swap, [Type::scalar(Elem::I32), Type::Token]);
    }
}

/// This block's position in the grid. It only spreads the blocks over the pool, so it may wrap.
fn block_number(b: &mut Builder<'_>) -> Value {
    let index = b.emit(b.inst(Opcode::BlockId, &[]), vec![Type::scalar(Elem::I32); 3]);
    let grid = b.emit(b.inst(Opcode::BlockCount, &[]), vec![Type::scalar(Elem::I32); 3]);
    [1, 0].into_iter().fold(index[2], |outer, axis| {
        let before = b.mul(outer, grid[axis]);
        b.add(before, index[axis])
    })
}

fn swap(b: &Builder<'_>, pointer: Value, value: Value, order: MemoryOrder) -> Inst {
    let mut swap = atomic(b, Opcode::AtomicRmw, &[pointer, value], order);
    swap.attrs.mode = Some(AtomicMode::Swap);
    swap
}

fn atomic(b: &Builder<'_>, op: Opcode, operands: &[Value], order: MemoryOrder) -> Inst {
    let attrs = Attrs { order: Some(order), scope: Some(MemoryScope::Device), ..Attrs::default() };
    Inst { attrs, ..b.inst(op, operands) }
}
