//! Estimates how long a gathered product takes with each of its tiles. The figures were fitted to the times
//! of 200 products on an H200, which `benchmarks/drawn.py` draws from the seeds 1 to 4.

use super::tiles::{self, GatheredTile};
use crate::{
    Identity,
    gpu::{Generation, Gpu},
    realign::Operand,
    tiling::{Product, pieces_and_steps},
};
use cutile_runtime::prelude::*;

// All of these are nanoseconds.
/// What a block waits for in each step, and besides.
const STEP_WAIT: f64 = 540.0;
const BLOCK_WAIT: f64 = 1190.0;
/// What a multiprocessor spends on each lane that it must load, or store, by itself.
const UNALIGNED_LOAD: f64 = 0.11;
const UNALIGNED_STORE: f64 = 0.064;
/// What it spends on each lane that it reads against the grain.
const AWKWARD_LOAD: f64 = 0.5;

/// The share of the lesser costs that the greatest fails to hide.
const EXPOSED: f64 = 0.55;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Which of the tiles for the operands' type.
    pub(crate) number: usize,
    /// The position of an operand that must be aligned first.
    pub(crate) loaded: Option<usize>,
    /// The blocks that share the inner axis of one tile.
    pub(crate) pieces: usize,
    /// The tiles of the inner axis in each piece.
    pub(crate) steps: usize,
    /// The estimate, in nanoseconds.
    pub(crate) time: f64,
}

impl Plan {
    /// All that are worth a thought. There is at least one.
    pub(crate) fn all<T: Mma>(
        product: Product,
        operands: &[Operand<'_, T>; 2],
    ) -> impl Iterator<Item = Self> {
        let Product { gpu, shape: [_, m, n, k], .. } = product;
        let lesser = usize::from(n < m);
        let time_to_align = operands[lesser].time_to_align(gpu);
        let are_aligned = operands.each_ref().map(Operand::is_aligned);
        let lie_along_inner = [operands[0].lies_along(2), operands[1].lies_along(1)];
        let suits = move |tile: &GatheredTile| {
            (tile.terms[0]..=tile.terms[1]).contains(&k)
                && (!tile.needs_hopper || gpu.generation == Generation::Hopper)
        };
        let tiles = tiles::for_type::<T, f32, f32, Identity>()
            .iter()
            .map(move |(tile, _)| tile.on(gpu))
            .enumerate();
        tiles.filter(move |(_, tile)| suits(tile)).flat_map(move |(number, tile)| {
            let loaded = tile.gathers_one.then_some(lesser);
            let lane_times = [0, 1].map(|at| {
                let is_unaligned = !are_aligned[at] && loaded != Some(at);
                let is_awkward = tile.reads_crosswise && lie_along_inner[at];
                f64::from(is_unaligned) * UNALIGNED_LOAD + f64::from(is_awkward) * AWKWARD_LOAD
            });
            let count = product.tiles(tile.rows, tile.columns);
            // With no more blocks than the GPU runs at once, the pieces take little memory.
            [1, gpu.multiprocessors, gpu.multiprocessors * tile.occupancy].map(|blocks| {
                let [pieces, steps] = pieces_and_steps(k, tile.depth, blocks / count);
                let time =
                    time(product, &tile, lane_times, count as f64 * pieces as f64, [pieces, steps]);
                let time = time + if tile.gathers_one { time_to_align } else { 0.0 };
                Self { number, loaded, pieces, steps, time }
            })
        })
    }
}

/// `lane_times` are what a lane of each operand costs, beyond the arithmetic.
fn time(
    product: Product,
    tile: &GatheredTile,
    lane_times: [f64; 2],
    blocks: f64,
    [pieces, steps]: [usize; 2],
) -> f64 {
    let gpu: Gpu = product.gpu;
    let [rows, columns, depth, steps] =
        [tile.rows, tile.columns, tile.depth, steps].map(|it| it as f64);
    let blocks_each = blocks / gpu.multiprocessors as f64;

    let loads = rows * lane_times[0] + columns * lane_times[1];
    let step = depth * (2.0 * rows * columns / tile.speed as f64 + loads);
    let store = f64::from(product.stores_unaligned(pieces)) * rows * columns * UNALIGNED_STORE;
    let work = blocks_each.ceil() * (steps * step + store);
    let waiting = (blocks_each / tile.occupancy as f64).ceil() * (BLOCK_WAIT + steps * STEP_WAIT);
    let memory = product.memory_time(blocks);

    let greatest = work.max(waiting).max(memory);
    greatest + EXPOSED * (work + waiting + memory - greatest) + product.summing_time(pieces)
}
