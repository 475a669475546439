//! Makes up kernels from a seed, for `cargo cutile fuzz`.
//!
//! The generator calls the tracer as the methods of `Tile` do, so it gives the IR that a user's kernel
//! would, with no rustc in the loop. A kernel is one or two *chains*. A chain starts with a load, and
//! each *step* makes a new tile of the last:
//!
//! ```text
//! load 64x32 f16 → transpose → mma with a new load → loop { cumsum, add } → store
//! ```
//!
//! Every device must give the same answer, in whatever order it adds. So each float is a whole number,
//! and each tile has a bound (`Bounded`) that keeps sums within what its type holds exactly.

mod atomics;
mod control;
mod folds;
mod lanewise;
mod layout;
mod loads;
mod order;
mod products;
mod stores;
mod tensors;
mod values;

pub use tensors::{Argument, Contents, TensorArgument};

use crate::{
    LowerError,
    lower::{Lowered, lower_with},
    signature::Signature,
    trace::{Binary, Source, Target, Tracer, grid, trace},
};
use control::Index;
use cutile_ir::Location;
use fastrand::Rng;
use stores::Sharing;
use values::Bounded;

static SOURCE: Source = Source {
    name: "generated",
    file: "generated.rs",
    directory: "",
    line: 1,
    column: 1,
    lines: None,
};

/// A kernel, and one launch of it.
#[derive(Debug)]
pub struct Program {
    /// The kernel.
    pub lowered: Lowered,
    /// What it is launched with, in the order of its parameters.
    pub arguments: Vec<Argument>,
    /// The blocks along x, y and z.
    pub grid: [u32; 3],
}

/// The program of this seed. It may use what only some GPUs have.
pub fn program(seed: u64) -> Result<Program, LowerError> {
    let mut random = Rng::with_seed(seed);
    let sharing = Sharing::draw(&mut random);
    let mut arguments = Vec::new();
    let lowered = lower_with(Tracer::new(&SOURCE, false), &mut |signature| {
        signature.begin();
        trace(|t| Generator::new(t, signature, &mut arguments, random.fork(), sharing).kernel());
    })?;
    Ok(Program { lowered, arguments, grid: sharing.grid() })
}

/// Makes a new tile of the last one.
type Step = fn(&mut Generator<'_>, Bounded) -> Bounded;

/// Each step, after its share of the draws.
const STEPS: &[(u32, Step)] = &[
    (8, lanewise::arithmetic),
    (4, lanewise::choice),
    (5, lanewise::conversion),
    (2, lanewise::approximation),
    (2, lanewise::rounded),
    (1, lanewise::promise),
    (1, lanewise::composite),
    (1, lanewise::random),
    (4, layout::reshape),
    (5, layout::permute),
    (4, layout::shuffle),
    (3, layout::broadcast),
    (4, layout::extract),
    (2, layout::insert),
    (4, layout::concat),
    (2, layout::repack),
    (1, layout::nibbles),
    (2, order::sort),
    (1, order::flip),
    (1, order::take),
    (8, folds::reduce),
    (8, folds::scan),
    (3, folds::position),
    (2, folds::joint),
    (1, folds::mean),
    (10, products::product),
    (1, products::scaled_product),
    (3, loads::gather),
    (1, loads::rows),
    (3, stores::keep),
    (2, stores::through_memory),
    (2, stores::scatter),
    (1, stores::rows),
    (1, atomics::accumulate),
    (1, atomics::exchange),
    (4, control::repeat),
    (3, control::branch),
    (1, control::interrupt),
];

struct Generator<'a> {
    t: &'a mut Tracer,
    signature: &'a mut Signature,
    arguments: &'a mut Vec<Argument>,
    random: Rng,
    sharing: Sharing,
    /// This block's number in the grid.
    block: Index,
    /// The counters of the loops around the next op, outermost first.
    counters: Vec<Index>,
    /// The tiles in scope, which later steps may use again.
    tiles: Vec<Bounded>,
    /// What a `return` leaves.
    kernel: Target,
}

impl<'a> Generator<'a> {
    fn new(
        t: &'a mut Tracer,
        signature: &'a mut Signature,
        arguments: &'a mut Vec<Argument>,
        random: Rng,
        sharing: Sharing,
    ) -> Self {
        let [mut number, row, _] = grid::block_id(t);
        let [columns, rows, _] = sharing.grid();
        if rows > 1 {
            let [width, _, _] = grid::block_count(t);
            let before = t.binary(Binary::Mul, row, width);
            number = t.binary(Binary::Add, before, number);
        }
        let block = Index { val: number, count: columns * rows };
        let kernel = t.target();
        let counters = Vec::new();
        Self {
            t,
            signature,
            arguments,
            random,
            sharing,
            block,
            counters,
            tiles: Vec::new(),
            kernel,
        }
    }

    fn kernel(&mut self) {
        for _ in 0..self.weighted(&[(5, 1), (1, 2)]) {
            let ty = self.any_type();
            let first = self.load(ty, values::SMALL);
            let steps = self.random.u32(2..=7);
            let last = self.chain(first, steps);
            self.store_result(last);
        }
    }

    fn chain(&mut self, mut tile: Bounded, steps: u32) -> Bounded {
        for _ in 0..steps {
            self.next_line();
            self.tiles.push(tile);
            tile = self.weighted(STEPS)(self, tile);
        }
        tile
    }

    /// Gives each step a line of its own, since debug information can change what a compiler does.
    fn next_line(&mut self) {
        let locations = &mut self.t.function.locations;
        if let Some(&here) = locations.get(self.t.loc) {
            self.t.loc = locations.intern(Location { line: here.line + 1, ..here });
        }
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// One of `choices`, each of which follows its share of the draws.
    fn weighted<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let tickets = choices.iter().flat_map(|&(share, item)| (0..share).map(move |_| item));
        self.pick(&tickets.collect::<Vec<T>>())
    }
}
