//! What the choice of tiles knows of a GPU.

use cutile_runtime::Device;
use std::ops::Range;

/// The CPU device takes the choices of an H100. So tests on it reach the same kernels, and its sums
/// do not depend on its number of cores.
const STAND_IN: Gpu = Gpu { multiprocessors: 132, generation: Generation::Hopper };

/// What a multiprocessor must have asked for at any moment, to keep memory busy.
const BYTES_IN_FLIGHT: usize = 32 << 10;

/// What one more launch costs, in [steps](Gpu::steps).
const LAUNCH_STEPS: usize = 8;

/// The same in nanoseconds.
pub(crate) const LAUNCH_TIME: f64 = 4500.0;
/// A multiprocessor's share of the memory's rate, in bytes for each nanosecond.
const MEMORY_RATE: f64 = 23.0;
/// The most that one block can load in a nanosecond, while memory is not busy.
const BLOCK_RATE: f64 = 50.0;

/// A launch must have fewer than 2²⁴ blocks.
const MAX_BLOCKS: usize = (1 << 24) - 1;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu {
    pub(crate) multiprocessors: usize,
    pub(crate) generation: Generation,
}

/// GPUs whose multiprocessors hold the same tiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generation {
    /// `sm_80` to `sm_89`, and `sm_120` on. A product's operands pass through registers beside its
    /// sums, and there may be as little as 100 KB of shared memory.
    Compact,
    /// `sm_90`. Tensor cores read the operands from 228 KB of shared memory.
    Hopper,
    /// `sm_100` to `sm_119`. They also keep the sums in a memory of their own.
    Blackwell,
}

impl Gpu {
    pub(crate) fn of(device: &Device) -> Self {
        let Some(arch) = device.arch() else { return STAND_IN };
        let generation = match arch.0 {
            90..100 => Generation::Hopper,
            100..120 => Generation::Blackwell,
            _ => Generation::Compact,
        };
        Self { multiprocessors: device.multiprocessors(), generation }
    }

    /// How long the whole GPU takes to move `bytes`. A *step* is one wait for memory, so a block that
    /// loops over tiles takes a step for each, however idle the rest of the GPU is.
    pub(crate) fn steps(self, bytes: usize) -> usize {
        bytes / (self.multiprocessors * BYTES_IN_FLIGHT)
    }

    /// The nanoseconds in which so many `blocks` of a matrix product move `bytes`.
    pub(crate) fn memory_time(self, bytes: f64, blocks: f64) -> f64 {
        bytes / (self.multiprocessors as f64 * MEMORY_RATE).min(blocks.max(1.0) * BLOCK_RATE)
    }

    /// Whether work that reads `bytes` ends sooner if rows of `tiles` tiles are shared among blocks, though
    /// that takes another launch. Otherwise, most of the GPU waits for the last block to end its row.
    pub(crate) fn should_split(self, bytes: usize, tiles: usize) -> bool {
        tiles > self.steps(bytes) / 2 + LAUNCH_STEPS + 1
    }
}

/// Cuts an axis of `len` into ranges that one launch each can cover, where every `tile` of it takes
/// `blocks_each` blocks. Nearly always there is one.
pub(crate) fn launch_ranges(
    len: usize,
    tile: usize,
    blocks_each: usize,
) -> impl Iterator<Item = Range<usize>> {
    let tiles = (MAX_BLOCKS / blocks_each.max(1)).max(1);
    // With a power of two, each range is aligned as the first is, and so runs the same code.
    let most = tile << tiles.ilog2();
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

#[cfg(test)]
mod tests {
    use super::launch_ranges;

    #[test]
    fn ranges_cover_an_axis_with_launches_that_fit() {
        assert_eq!(launch_ranges(0, 4, 1).count(), 0);
        assert!(launch_ranges(1000, 4, 7).eq(Some(0..1000)));
        let half = 1 << 23;
        assert!(launch_ranges(2 * half + 1, 1, 1).eq([
            0..half,
            half..2 * half,
            2 * half..2 * half + 1
        ]));
        assert!(launch_ranges(5, 2, half + 1).eq([0..2, 2..4, 4..5]));
    }
}
