//! The seeded orders of the shuffle mode: of blocks, and of the instructions within one.
//!
//! Instructions are reordered as a compiler may: any way that keeps each after the values and tokens
//! that it uses, and after the assertions and exits that guard it. `memory::deferred` adds what no fixed
//! order can, a store that lands after later turns of its loop.

use cutile_ir::{Block, Effect, Function, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

/// SplitMix64. It is our own so that a seed keeps its meaning.
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|index| items.swap(index, self.below(index + 1)));
    }
}

/// A shuffle of `0..len` that takes no memory: a Feistel network, applied until it lands in range.
pub(crate) struct Permutation {
    len: u64,
    half_bits: u32,
    keys: [u64; 4],
}

impl Permutation {
    pub fn new(len: u64, seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self { len, half_bits: (len.ilog2() / 2 + 1).max(2), keys: [(); 4].map(|()| random.next()) }
    }

    pub fn get(&self, mut index: u64) -> u64 {
        let mask = (1 << self.half_bits) - 1;
        loop {
            for key in self.keys {
                let (high, low) = (index >> self.half_bits, index & mask);
                index = low << self.half_bits | (high ^ Random::new(key ^ low).next() & mask);
            }
            if index < self.len {
                return index;
            }
        }
    }
}

pub(crate) fn reorder(function: &Function, seed: u64) -> Function {
    let mut function = function.clone();
    reorder_block(&mut function.body, &mut Random::new(seed.rotate_left(32)));
    function
}

/// Whether control may go from `inst` to anywhere but the next instruction.
fn may_leave(inst: &Inst, in_loop: bool) -> bool {
    match inst.op {
        Opcode::Return => true,
        Opcode::Break | Opcode::Continue => !in_loop,
        op => {
            let in_loop = in_loop || op != Opcode::If;
            inst.regions.iter().flat_map(|it| &it.insts).any(|inner| may_leave(inner, in_loop))
        }
    }
}

fn reorder_block(block: &mut Block, random: &mut Random) {
    let mut stretch = Vec::new();
    for mut inst in std::mem::take(&mut block.insts) {
        inst.regions.iter_mut().for_each(|region| reorder_block(region, random));
        if inst.op.info().effect == Effect::Terminator || may_leave(&inst, false) {
            schedule(std::mem::take(&mut stretch), random, &mut block.insts);
            block.insts.push(inst);
        } else {
            stretch.push(inst);
        }
    }
}

/// Takes the instructions that have effects in a random order, each after what it needs.
fn schedule(insts: Vec<Inst>, random: &mut Random, out: &mut Vec<Inst>) {
    let mut definer = FxHashMap::<Value, usize>::default();
    let mut needs = Vec::new();
    let mut guard = None;
    for (index, inst) in insts.iter().enumerate() {
        let mut own = Vec::from_iter(guard);
        let mut visit = |inner: &Inst| {
            own.extend(inner.uses().filter_map(|value| definer.get(&value)));
            if inner.op == Opcode::Assert {
                guard = Some(index);
            }
        };
        visit(inst);
        inst.regions.iter().for_each(|region| region.walk(&mut visit));
        random.shuffle(&mut own);
        needs.push(own);
        definer.extend(inst.results.iter().map(|&result| (result, index)));
    }

    let has_effect = |&index: &usize| {
        matches!(insts[index].op.info().effect, Effect::Read | Effect::Write | Effect::Regions)
    };
    let mut wanted: Vec<_> = (0..insts.len()).filter(has_effect).collect();
    random.shuffle(&mut wanted);
    let mut stack: Vec<_> = (0..insts.len()).rev().chain(wanted).collect();
    let mut insts: Vec<_> = insts.into_iter().map(Some).collect();
    while let Some(index) = stack.pop() {
        match needs[index].pop() {
            Some(need) => stack.extend([index, need]),
            None => out.extend(insts[index].take()),
        }
    }
}
