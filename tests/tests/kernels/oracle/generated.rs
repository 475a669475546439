//! Random programs from the build script, each a kernel of its own, so that each launch proves or
//! keeps that program's checks.

use super::harness::{Unroll, is_failed_check};
use cutile_runtime::prelude::*;
use fastrand::Rng;
use std::{cell::Cell, panic::AssertUnwindSafe};

const BLOCKS: usize = 3;
/// A block's cells. The last takes the program's result.
const CELLS: usize = 9;

#[derive(Clone, Copy)]
struct Plain<'a> {
    cells: &'a [Cell<u64>],
    table: &'a [u64],
}

impl Plain<'_> {
    fn get(self, at: usize) -> u64 {
        self.cells[at].get()
    }
    fn set(self, at: usize, value: u64) {
        self.cells[at].set(value);
    }
    fn table(self, at: usize) -> u64 {
        self.table[at]
    }
    fn len(self) -> usize {
        self.table.len()
    }
}

#[tile_struct]
#[derive(Clone, Copy)]
struct Memory {
    cells: Band<u64, S![1, 1], 1>,
    table: &Tensor<u64, 1>,
}

#[tile_fn]
impl Memory {
    fn get(self, at: usize) -> u64 {
        self.cells.tile(at).load().item()
    }
    fn set(self, at: usize, value: u64) {
        self.cells.tile(at).store(Tile::splat(value));
    }
    fn table(self, at: usize) -> u64 {
        self.table.at([at])
    }
    fn len(self) -> usize {
        self.table.shape()[0]
    }
}

mod helpers {
    twice! {
        uses {}
        structs {}
        helpers {
            pub fn stir(h: &mut u64, by: u64) {
                for i in 0..by % 4 {
                    *h = *h * 5 + i;
                    if *h % 3 == 0 {
                        return;
                    }
                }
                *h ^= by;
            }
        }
    }
}

#[tile_kernel(fuse = false)]
fn run<F: Fn(Memory, usize, usize, usize) -> u64 + Copy>(
    cells: Band<u64, S![1, 1], 1>,
    table: &Tensor<u64, 1>,
    arguments: [usize; 2],
    program: F,
) {
    let memory = Memory { cells, table };
    let result = program(memory, cells.index()[0], arguments[0], arguments[1]);
    memory.set(CELLS - 1, result ^ memory.get(CELLS - 1));
}

struct Program {
    name: &'static str,
    plain: fn(Plain<'_>, usize, usize, usize) -> u64,
    kernel: for<'a> fn(&'a mut Tensor<u64, 2>, &'a Tensor<u64, 1>, [usize; 2]) -> Launch<'a>,
}

fn word(rng: &mut Rng) -> u64 {
    match rng.u8(..8) {
        0..5 => rng.u64(..6),
        5 => (1u64 << [7, 15, 30, 31, 32, 63][rng.usize(..6)]) + rng.i64(-2..2) as u64,
        _ => (rng.i64(..) >> rng.u32(..64)) as u64,
    }
}

impl Program {
    /// The cells afterwards, unless some block panics.
    fn expected(&self, cells: &[u64], table: &[u64], [a, b]: [usize; 2]) -> Option<Vec<u64>> {
        let all: Vec<Cell<u64>> = cells.iter().copied().map(Cell::new).collect();
        for (block, cells) in all.chunks(CELLS).enumerate() {
            let memory = Plain { cells, table };
            let result =
                std::panic::catch_unwind(AssertUnwindSafe(|| (self.plain)(memory, block, a, b)))
                    .ok()?;
            memory.set(CELLS - 1, result ^ memory.get(CELLS - 1));
        }
        Some(all.into_iter().map(Cell::into_inner).collect())
    }

    /// Returns how many launches ran to their end.
    fn check(&self, device: &Device) -> Result<usize, Error> {
        let (mut rng, mut finished, gpu) = (Rng::with_seed(2), 0, device.arch().is_some());
        for _ in 0..24 {
            let cells: Vec<u64> = (0..BLOCKS * CELLS).map(|_| word(&mut rng)).collect();
            let table: Vec<u64> = (0..rng.usize(5..10)).map(|_| word(&mut rng)).collect();
            let arguments = [word(&mut rng) as usize, word(&mut rng) as usize];
            let expected = self.expected(&cells, &table, arguments);
            // On a GPU a fault costs the context, and a launch may cost a compile.
            if gpu && (expected.is_none() || finished == 4) {
                continue;
            }
            let (mut out, input) =
                (device.tensor([BLOCKS, CELLS], &cells)?, device.tensor([table.len()], &table)?);
            let launched = (self.kernel)(&mut out, &input, arguments).launch(device);
            match (launched.and_then(|()| out.to_vec()), expected) {
                (Ok(found), Some(expected)) if found == expected => finished += 1,
                (Err(error), None) if is_failed_check(&error) => {}
                (found, expected) => panic!(
                    "{}{arguments:?} on {cells:?} and {table:?} gives\n{found:?}, not\n{expected:?}",
                    self.name
                ),
            }
        }
        Ok(finished)
    }

    fn compile(&self) {
        let device = Device::cpu();
        let (mut out, table) = (device.zeros([BLOCKS, CELLS]).unwrap(), device.zeros([9]).unwrap());
        if let Err(error) = (self.kernel)(&mut out, &table, [1, 2]).compile_for("sm_90") {
            panic!("{}: {error}", self.name);
        }
    }
}

macro_rules! programs {
    (mod $group:ident; $(fn $name:ident($memory:ident, $($arg:ident),*) $body:block)*) => {
        mod $group {
            use super::*;

            mod plain {
                use super::{helpers::plain::*, *};
                $(pub(super) fn $name($memory: Plain<'_>, $($arg: usize),*) -> u64 $body)*
            }
            mod tile {
                use super::{helpers::tile::*, *};
                $(#[tile_fn] pub(super) fn $name($memory: Memory, $($arg: usize),*) -> u64 $body)*
            }

            const PROGRAMS: &[Program] = &[$(Program {
                name: stringify!($name),
                plain: plain::$name,
                kernel: |cells, table, arguments| run(cells, table, arguments, tile::$name),
            }),*];

            tests::on_both_devices! {
                fn agree(device) {
                    let finished = PROGRAMS.iter().map(|program| program.check(device)).sum::<Result<usize, _>>()?;
                    assert!(finished > 0 || PROGRAMS.len() < 8, "every launch faults");
                }
            }

            #[test]
            #[ignore = "slow, and the GPU test does it too"]
            fn tileiras() {
                PROGRAMS.iter().for_each(Program::compile);
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/programs.rs"));
