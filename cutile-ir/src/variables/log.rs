//! Makes one block of a kernel write the updates of its variables to a *log*, and reads that back.
//!
//! A loop may run for a million turns, so the log has room only for the first and the last few times
//! that each update happens. How many is the log's *depth*. With a depth of 2, the times 0 and 1 have
//! an entry each, and later times take turns at two more:
//!
//! ```text
//!                              if this is the chosen block {
//!                                  order = clock++
//! print x    update 3    =>        time = counts[3]++
//!                                  entry = time < 2 ? time : 2 + time % 2
//!                                  entries[3][entry] = (order, x)
//!                              }
//! ```
//!
//! The log begins as zeros. It has the clock, then the counts, then the entries of each update in turn.

use super::{
    Leaf, Update, Variables,
    store::{store_leaves, store_tile},
};
use crate::{
    AtomicMode, Attrs, Builder, Elem, Function, Inst, Lane, MemoryOrder, MemoryScope, Opcode,
    Predicate, Signedness::Unsigned, Type, Value,
};

/// The bytes of the clock, of a count, and of an entry's order.
const WORD: u64 = 8;

/// Where everything lies in the log of one function.
#[derive(Clone, Debug)]
pub struct Log {
    variables: Variables,
    /// The bytes of one entry of each update.
    entry_bytes: Vec<u64>,
}

/// One time that an update happened.
#[derive(Clone, Debug)]
pub struct Event<'a> {
    /// The update's number.
    pub number: usize,
    /// The update.
    pub update: &'a Update,
    /// How many times it had happened before.
    pub time: u64,
    /// How many times it happened in all.
    pub times: u64,
    /// Each leaf that it changed, with the bytes of its lanes.
    pub leaves: Vec<(Leaf<'a>, &'a [u8])>,
}

/// The parameters that a function gets, and what follows from them.
struct Parameters {
    address: Value,
    depth: Value,
    is_chosen: Value,
}

impl Log {
    /// Replaces the updates of a specialized function by writes to a log. The function gets more
    /// parameters, after its own: see [`arguments`](Self::arguments).
    pub fn add_to(function: &mut Function) -> Self {
        let variables = std::mem::take(&mut function.variables);
        let entry_bytes = variables.updates.iter().map(|update| {
            WORD + variables.leaves_of(update).iter().map(|leaf| leaf.lanes.bytes()).sum::<u64>()
        });
        let log = Self { entry_bytes: entry_bytes.collect(), variables };

        let mut prologue = Builder::new(function, function.loc);
        let parameters = Parameters::declare(&mut prologue);
        let prologue = prologue.finish();
        function.body.insts.splice(..0, prologue);
        function.rewrite_op(Opcode::Print, |b, inst| match inst.attrs.notes.update {
            Some(number) => log.write(b, &parameters, number as usize, &inst),
            None => b.push(inst),
        });
        log
    }

    /// The arguments for a log of this `depth` at `address`, which `block` is to write.
    pub fn arguments(address: u64, depth: u64, block: [u32; 3]) -> [u64; 5] {
        let [x, y, z] = block.map(u64::from);
        [address, depth, x, y, z]
    }

    /// The variables that its updates are of.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// Its size at this depth.
    pub fn bytes(&self, depth: u64) -> u64 {
        let entries = depth.saturating_mul(self.bytes_before(self.entry_bytes.len()));
        self.header_bytes().saturating_add(entries)
    }

    /// The greatest depth at which it fits in `bytes`, which may be 0.
    pub fn depth_within(&self, bytes: u64) -> u64 {
        let for_each = self.bytes_before(self.entry_bytes.len()).max(1);
        bytes.saturating_sub(self.header_bytes()) / for_each
    }

    fn header_bytes(&self) -> u64 {
        WORD * (1 + self.entry_bytes.len() as u64)
    }

    /// The bytes that the entries of earlier updates take, for each unit of depth.
    fn bytes_before(&self, number: usize) -> u64 {
        2 * self.entry_bytes[..number].iter().sum::<u64>()
    }

    /// Replaces `update`, which is the op of the update `number`.
    fn write(&self, b: &mut Builder<'_>, parameters: &Parameters, number: usize, update: &Inst) {
        let Parameters { address, depth, is_chosen } = *parameters;
        let after = update.token.unwrap_or_else(|| b.join_tokens(&[]));
        let write_entry = |b: &mut Builder<'_>| {
            let (order, after) = increment(b, address, after);
            let count = plus(b, address, WORD * (1 + number as u64));
            let (time, after) = increment(b, count, after);

            let entry = entry_for(b, time, depth);
            let entries = plus(b, address, self.header_bytes());
            let entries = plus_times(b, entries, depth, self.bytes_before(number));
            let entry = plus_times(b, entries, entry, self.entry_bytes[number]);
            let after = store_tile(b, entry, order, Some(after));

            // The entry holds only the leaves that change, so the variable would begin before it.
            let leaves = self.variables.leaves_of(&self.variables.updates[number]);
            let skipped = leaves.first().map_or(0, |leaf| leaf.offset);
            let variable = plus(b, entry, WORD.wrapping_sub(skipped));
            [store_leaves(b, variable, &leaves, &update.operands, Some(after))][..].into()
        };
        let token = b.if_else(is_chosen, write_entry, |_| [after][..].into());
        b.define_all(&update.results, &token);
    }

    /// The events in `bytes`, a log of this depth, in the order in which they happened.
    pub fn read<'a>(&'a self, bytes: &'a [u8], depth: u64) -> Vec<Event<'a>> {
        let word = |offset: u64| {
            bytes[offset as usize..].first_chunk().copied().map_or(0, u64::from_le_bytes)
        };
        let mut events = Vec::new();
        for (number, update) in self.variables.updates.iter().enumerate() {
            let times = word(WORD * (1 + number as u64));
            let entries = self.header_bytes() + depth * self.bytes_before(number);
            let leaves = self.variables.leaves_of(update);
            let first_times = 0..times.min(depth);
            let last_times = times.saturating_sub(depth).max(depth)..times;
            for time in first_times.chain(last_times) {
                let entry = if time < depth { time } else { depth + time % depth };
                let entry = entries + entry * self.entry_bytes[number];
                let with_lanes = |leaf: &Leaf<'a>| {
                    let start = entry + WORD + leaf.offset - leaves[0].offset;
                    let length = leaf.lanes.count() as usize * leaf.lanes.stored_elem().bytes();
                    (leaf.clone(), &bytes[start as usize..][..length])
                };
                let leaves = leaves.iter().map(with_lanes).collect();
                events.push((word(entry), Event { number, update, time, times, leaves }));
            }
        }
        events.sort_by_key(|(order, _)| *order);
        events.into_iter().map(|(_, event)| event).collect()
    }
}

impl Parameters {
    fn declare(b: &mut Builder<'_>) -> Self {
        let pointer = b.parameter(Lane::Ptr(Elem::I64));
        let depth = b.parameter(Elem::I64);
        let block = b.emit(b.inst(Opcode::BlockId, &[]), vec![Type::scalar(Elem::I32); 3]);
        let mut is_chosen = b.number(1, Type::scalar(Elem::I1));
        for along in block {
            let chosen = b.parameter(Elem::I32);
            let is_same = b.compare(Predicate::Eq, along, chosen, Unsigned);
            is_chosen = b.and(is_chosen, is_same);
        }
        Self { address: b.bitcast(pointer, Elem::I64), depth, is_chosen }
    }
}

/// Which of an update's entries is for this `time`.
fn entry_for(b: &mut Builder<'_>, time: Value, depth: Value) -> Value {
    let is_early = b.compare(Predicate::Lt, time, depth, Unsigned);
    let turn = b.rem(time, depth, Unsigned);
    let late_entry = b.add(depth, turn);
    b.select(is_early, time, late_entry)
}

fn plus(b: &mut Builder<'_>, address: Value, bytes: u64) -> Value {
    let bytes = b.number_like(bytes as i64, address);
    b.add(address, bytes)
}

/// `address + count * bytes`
fn plus_times(b: &mut Builder<'_>, address: Value, count: Value, bytes: u64) -> Value {
    let bytes = b.number_like(bytes as i64, count);
    let distance = b.mul(count, bytes);
    b.add(address, distance)
}

/// Adds one to the word at `address`, once for the whole block. Returns its old value, and a token.
fn increment(b: &mut Builder<'_>, address: Value, after: Value) -> (Value, Value) {
    let pointer = b.bitcast(address, Lane::Ptr(Elem::I64));
    let one = b.number_like(1, address);
    let attrs = Attrs {
        order: Some(MemoryOrder::Relaxed),
        scope: Some(MemoryScope::Device),
        mode: Some(AtomicMode::Add),
        ..Attrs::default()
    };
    let add = Inst { attrs, token: Some(after), ..b.inst(Opcode::AtomicRmw, &[pointer, one]) };
    let results = b.emit(add, [Type::scalar(Elem::I64), Type::Token]);
    (results[0], results[1])
}
