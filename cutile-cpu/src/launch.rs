//! Deals the blocks of a launch out to threads.

use crate::{
    Fault, FaultKind, Options, PrepareError, Region,
    deadlock::{Threads, Watch},
    fault::Trap,
    lanewise::Scratch,
    machine::Machine,
    memory::{Footprint, Memory},
    plan::{self, Plan},
    pool,
    shuffle::{self, Permutation},
    tile::{Tile, Tiles},
};
use cutile_ir::{Function, numeric::truncate};
use std::{
    cell::Cell,
    fmt,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

/// The nanoseconds of work that make it worth waking one more thread.
const WORK_PER_THREAD: u64 = 50_000;
/// A thread frees its buffers after a launch if they hold more than this many bytes.
const KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Buffers {
    tiles: Tiles,
    scratch: Scratch,
    footprint: Footprint,
}

thread_local! {
    static BUFFERS: Cell<Option<Box<Buffers>>> = const { Cell::new(None) };
}

/// A kernel that is ready to run on the CPU, from any number of threads.
pub struct Program {
    function: Function,
    plan: Plan,
    /// The nanoseconds that a block took in the last launch.
    cost: AtomicU64,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.function.name).finish_non_exhaustive()
    }
}

impl Program {
    /// Prepares a function, which must have passed the verifier.
    pub fn new(function: &Function) -> Result<Self, PrepareError> {
        let plan = plan::lower(function, false)?;
        Ok(Self { function: function.clone(), cost: AtomicU64::new(plan.cost), plan })
    }

    /// Runs every block of `grid`, and returns when all are done.
    ///
    /// `args` has one number for each parameter: its bits at the low end, or an address. An access
    /// outside `memory` is reported and not performed. After a fault, the writable regions hold what
    /// the blocks had stored so far.
    ///
    /// # Safety
    ///
    /// Until this returns, each region must be allocated, initialized memory whose address has been
    /// exposed (as `pointer as u64` does), and nothing else may write to it. Nothing else may read a
    /// writable region, and any bytes must be valid there.
    pub unsafe fn run(
        &self,
        grid: [u32; 3],
        args: &[u64],
        memory: &[Region],
        options: &Options,
    ) -> Result<(), Fault> {
        let expected = self.plan.params.len();
        if args.len() != expected {
            let found = args.len();
            return Err(self.refuse(format!("the kernel takes {expected} arguments, not {found}")));
        }
        let blocks: u128 = grid.iter().map(|&extent| u128::from(extent)).product();
        if blocks >= 1 << 63 {
            return Err(self.refuse(format!("the grid {grid:?} has 2^63 blocks or more")));
        }
        let blocks = blocks as u64;
        if blocks == 0 {
            return Ok(());
        }

        let shuffled = options.seed.map(|seed| {
            plan::lower(&shuffle::reorder(&self.function, seed), true)
                .expect("the same ops were planned in their first order")
        });
        let helpers = self.helpers(blocks, options);
        let launch = Launch {
            program: self,
            plan: shuffled.as_ref().unwrap_or(&self.plan),
            grid,
            args,
            memory,
            options,
            blocks,
            order: options.seed.map(|seed| Permutation::new(blocks, seed)),
            batch: (blocks / (16 * (helpers + 1))).clamp(1, 256),
            next: AtomicU64::new(0),
            failed: AtomicU64::new(u64::MAX),
            fault: Mutex::new(None),
            threads: Threads::new(helpers + 1),
        };
        match (helpers > 0).then(pool::current).flatten() {
            Some(pool) => pool.in_place_scope(|scope| {
                (0..helpers).for_each(|_| scope.spawn(|_| launch.work()));
                launch.work();
            }),
            None => launch.work(),
        }
        launch.fault.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    fn refuse(&self, reason: String) -> Fault {
        Trap::new(FaultKind::Launch { reason }, self.function.loc)
            .into_fault([0; 3], &self.function.locations)
    }

    fn checks_races(&self, options: &Options) -> bool {
        options.races.unwrap_or(self.function.may_race)
    }

    /// The number of threads to wake. Where order can be seen, blocks take turns on one thread.
    fn helpers(&self, blocks: u64, options: &Options) -> u64 {
        let in_turn = self.checks_races(options) || options.seed.is_some() || self.plan.prints;
        let worthwhile = self.cost.load(Relaxed).saturating_mul(blocks) / WORK_PER_THREAD;
        let allowed = if options.threads == 0 { u64::MAX } else { options.threads as u64 };
        match worthwhile.min(blocks).min(allowed) {
            threads @ 2.. if !in_turn => pool::current()
                .map_or(0, |pool| (threads - 1).min(pool.current_num_threads() as u64)),
            _ => 0,
        }
    }
}

/// The index of the block with this number.
pub(crate) fn block_index(number: u64, grid: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = grid.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|index| index as u32)
}

/// One call of [`Program::run`], which is the only place that makes one.
struct Launch<'a> {
    program: &'a Program,
    plan: &'a Plan,
    grid: [u32; 3],
    args: &'a [u64],
    memory: &'a [Region],
    options: &'a Options,
    blocks: u64,
    order: Option<Permutation>,
    /// The blocks that a thread takes at once. They are taken in rising order, so one that waits for
    /// a lower block waits for one that is running or done.
    batch: u64,
    next: AtomicU64,
    failed: AtomicU64,
    fault: Mutex<Option<Fault>>,
    threads: Threads,
}

impl Launch<'_> {
    fn work(&self) {
        let mut buffers = BUFFERS.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let Buffers { tiles, scratch, footprint } = &mut *buffers;
        if tiles.0.len() < self.plan.slots {
            tiles.0.resize_with(self.plan.slots, Tile::default);
        }
        for (param, &bits) in self.plan.params.iter().zip(self.args) {
            tiles[param.slot].set_scalar(truncate(param.elem, bits), param.width());
        }
        let races = self.program.checks_races(self.options);
        self.take_blocks(&mut Machine {
            tiles,
            scratch,
            // SAFETY: the caller of `run` vouches for the regions until it returns, after this does.
            memory: unsafe { Memory::new(self.memory, footprint, self.grid, races, self.options) },
            options: self.options,
            grid: self.grid,
            block: [0; 3],
            number: 0,
            failed: &self.failed,
            repeat: 1,
            watch: Watch::new(&self.threads),
        });
        self.threads.end_one();
        let used = tiles.0[..self.plan.slots].iter().chain(&*scratch);
        if used.map(Tile::footprint).sum::<usize>() <= KEPT_BYTES {
            // This fails only while the thread is ending.
            _ = BUFFERS.try_with(|cell| cell.set(Some(buffers)));
        }
    }

    fn take_blocks(&self, machine: &mut Machine) {
        if let Err(trap) = machine.execute(&self.plan.prologue) {
            return self.report(trap, machine);
        }
        let start = Instant::now();
        let mut done = 0;
        'batches: loop {
            let first = self.next.fetch_add(self.batch, Relaxed);
            for turn in first..first + self.batch {
                if turn >= self.blocks {
                    break 'batches;
                }
                machine.number = self.order.as_ref().map_or(turn, |order| order.get(turn));
                match (machine.is_abandoned(), &self.order) {
                    (true, None) => return,
                    (true, Some(_)) => continue,
                    (false, _) => {}
                }
                machine.block = block_index(machine.number, self.grid);
                machine.repeat = 1;
                machine.memory.begin_block(machine.number);
                let outcome = machine.execute(&self.plan.body);
                machine.memory.end_block();
                if let Err(trap) = outcome {
                    self.report(trap, machine);
                }
                done += 1;
            }
        }
        if let Some(cost) = (start.elapsed().as_nanos() as u64).checked_div(done) {
            self.program.cost.store(cost, Relaxed);
        }
    }

    fn report(&self, trap: Trap, machine: &Machine) {
        let mut fault = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
        if machine.number < self.failed.fetch_min(machine.number, Relaxed) {
            *fault = Some(trap.into_fault(machine.block, &self.program.function.locations));
        }
    }
}
