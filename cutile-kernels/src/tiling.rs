//! Chooses the tiles of a *streamed* matrix product, whose aligned operands go straight to shared memory, and into
//! how many pieces its inner axis is split.
//!
//! A GPU runs blocks in waves. Large tiles multiply faster, but there are fewer of them, so more of the
//! GPU is idle in the last wave. With 132 multiprocessors, an output of 1,024 × 2,048 is 64 tiles of
//! 128 × 256, which leave half of them idle, or 128 tiles of 128 × 128, which nearly fill one wave. An
//! output of 128 × 128 fills no wave with any tile, unless many blocks each sum a piece of the inner axis.
//! But then another launch must add the pieces up. So each plan's time is estimated, and the least is taken.

use crate::gpu::{Generation, Gpu, LAUNCH_TIME};
use cutile_runtime::{Device, Element, Hints};

/// Products that take the same tiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Byte,
    Half,
    Tf32,
    /// Without tensor cores.
    F32,
}

impl Kind {
    pub(crate) const fn of<T: Element>() -> Self {
        match (size_of::<T>(), T::NAME.as_bytes()) {
            (1, _) => Self::Byte,
            (2, _) => Self::Half,
            (_, b"tf32") => Self::Tf32,
            _ => Self::F32,
        }
    }
}

/// A kind of tile. [`Tiling::tile`] has its extents for each type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tiling {
    /// For `f32` without tensor cores, and for `tf32` where larger tiles spill.
    Plain,
    /// For so few rows that reading `b` is all the work: many narrow blocks, with long loads.
    FewRows,
    FewColumns,
    Small,
    Medium,
    Large,
    /// Two thread blocks share each tile, and the loads for it.
    Paired,
    /// 128 × 192, which has a kernel of its own.
    Uneven,
    // These are shallower, for GPUs that hold the next tiles of the operands in registers.
    ShallowFewRows,
    ShallowSmall,
    ShallowMedium,
}

/// The extents of a tile, how its kernel is built, and how fast that is.
#[derive(Clone, Copy)]
pub(crate) struct TileShape {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) depth: usize,
    /// How many thread blocks share it.
    ctas: usize,
    /// How many thread blocks a multiprocessor runs at once.
    occupancy: usize,
    has_eight_warps: bool,
    /// The operations that a multiprocessor does in a nanosecond, on Hopper.
    speed: usize,
}

impl TileShape {
    const fn new([rows, columns, depth]: [usize; 3], speed: usize) -> Self {
        Self { rows, columns, depth, ctas: 1, occupancy: 1, has_eight_warps: false, speed }
    }

    const fn occupancy(self, occupancy: usize) -> Self {
        Self { occupancy, ..self }
    }

    const fn eight_warps(self) -> Self {
        Self { has_eight_warps: true, ..self }
    }

    pub(crate) const fn hints(self) -> Hints {
        let hints = Hints::new().ctas(self.ctas).occupancy(self.occupancy);
        if self.has_eight_warps { hints.worker_warps(8) } else { hints }
    }
}

/// Evaluates `$launch` with `$M`, `$N` and `$K` set to the tiles of `$tiling` for operands of type `$T`,
/// and gives it their hints. Only the kernels for that type are built.
macro_rules! with_tiling {
    ($T:ty, $tiling:expr, |$M:ident, $N:ident, $K:ident| $launch:expr) => {{
        use $crate::tiling::Kind;
        if const { matches!(Kind::of::<$T>(), Kind::Byte) } {
            with_tiling!(@ Byte, $tiling, $M, $N, $K, $launch; ShallowFewRows FewRows Small; Medium)
        } else if const { matches!(Kind::of::<$T>(), Kind::Half) } {
            with_tiling!(@ Half, $tiling, $M, $N, $K, $launch;
                ShallowFewRows ShallowSmall ShallowMedium FewRows FewColumns Small Medium Large; Paired)
        } else if const { matches!(Kind::of::<$T>(), Kind::Tf32) } {
            with_tiling!(@ Tf32, $tiling, $M, $N, $K, $launch; Plain Medium; Large)
        } else {
            with_tiling!(@ F32, $tiling, $M, $N, $K, $launch; ShallowSmall; Plain)
        }
    }};
    (@ $kind:ident, $tiling:expr, $M:ident, $N:ident, $K:ident, $launch:expr; $($name:ident)*; $last:ident) => {
        match $tiling {
            $($crate::tiling::Tiling::$name => with_tiling!(@one $kind, $name, $M, $N, $K, $launch),)*
            _ => with_tiling!(@one $kind, $last, $M, $N, $K, $launch),
        }
    };
    (@one $kind:ident, $name:ident, $M:ident, $N:ident, $K:ident, $launch:expr) => {{
        const TILE: $crate::tiling::TileShape = $crate::tiling::Tiling::$name.tile($crate::tiling::Kind::$kind);
        const $M: usize = TILE.rows;
        const $N: usize = TILE.columns;
        const $K: usize = TILE.depth;
        $launch.hints(TILE.hints())
    }};
}
pub(crate) use with_tiling;

impl Tiling {
    pub(crate) const fn tile(self, kind: Kind) -> TileShape {
        use {Kind::*, Tiling::*};
        match (kind, self) {
            (Byte, FewRows) => TileShape::new([16, 64, 256], 2000),
            (Byte, ShallowFewRows) => TileShape::new([16, 64, 128], 2000).occupancy(3),
            (Byte, Small) => TileShape::new([64, 64, 128], 4200),
            // These sums take twice the registers, so no larger tile fits.
            (Byte, _) => TileShape::new([128, 128, 128], 9300),

            (Half, FewRows) => TileShape::new([16, 64, 256], 1100),
            (Half, FewColumns) => TileShape::new([64, 16, 128], 1000).occupancy(3),
            (Half, ShallowFewRows) => TileShape::new([16, 64, 128], 1100).occupancy(3),
            (Half, ShallowSmall) => TileShape::new([64, 64, 32], 2700).occupancy(3),
            (Half, ShallowMedium) => TileShape::new([128, 128, 32], 4500).eight_warps(),
            (Half, Small) => TileShape::new([64, 64, 128], 3050),
            (Half, Medium) => TileShape::new([128, 128, 64], 5700),
            (Half, Large) => TileShape::new([128, 256, 64], 5820),
            (Half, Uneven) => TileShape::new([128, 192, 64], 5400),
            (Half, _) => TileShape { ctas: 2, ..TileShape::new([256, 256, 64], 6000) },

            (Tf32, Plain) => TileShape::new([64, 64, 8], 500).occupancy(2).eight_warps(),
            (Tf32, Medium) => TileShape::new([64, 128, 32], 2000),
            (Tf32, _) => TileShape::new([128, 256, 32], 3000),

            (F32, ShallowSmall) => TileShape::new([32, 64, 16], 150).eight_warps(),
            (F32, _) => TileShape::new([32, 64, 16], 150).occupancy(2),
        }
    }

    /// Further hints for a kernel that does more than multiply. With four warps, a medium accumulator
    /// leaves no registers for that.
    pub(crate) fn roomy_hints(self) -> Hints {
        if self == Self::Medium { Hints::new().worker_warps(8) } else { Hints::new() }
    }

    /// Those that a GPU has the registers and the shared memory for, largest first. An epilogue takes
    /// registers too, and so do unaligned stores.
    fn all(product: Product) -> &'static [Self] {
        use {Generation::*, Kind::*, Tiling::*};
        let Product { gpu, kind, has_epilogue, .. } = product;
        match (kind, gpu.generation) {
            (Byte, Compact) => &[Medium, ShallowFewRows],
            (Byte, _) => &[Medium, Small, FewRows],
            (Half, Hopper) => &[Paired, Large, Medium, Small, FewRows, FewColumns, Uneven],
            (Half, Blackwell) if has_epilogue => &[Medium, Small, FewRows, FewColumns],
            (Half, Blackwell) if product.stores_unaligned(1) => {
                &[Large, Small, FewRows, FewColumns]
            }
            (Half, Blackwell) => &[Paired, Large, Medium, Small, FewRows, FewColumns],
            (Half, Compact) if has_epilogue => &[ShallowSmall, ShallowFewRows, FewColumns],
            (Half, Compact) => &[ShallowMedium, ShallowFewRows, FewColumns],
            (F32, Compact) => &[ShallowSmall],
            (Tf32, Compact) | (F32, _) => &[Plain],
            (Tf32, _) => &[Large, Medium, Plain],
        }
    }

    /// The tiling that should finish soonest for an output of shape `[batches, m, n]`, with an inner axis
    /// that is long and whole.
    pub(crate) fn of<T: Element>(device: &Device, [batches, m, n]: [usize; 3]) -> Self {
        let product = Product::of::<T, T>(device, [batches, m, n, 4096]);
        quickest(product.tilings(false).map(|tiling| product.plan(tiling, 1))).tiling
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) tiling: Tiling,
    /// The blocks that share the inner axis of one tile.
    pub(crate) pieces: usize,
    /// The tiles of the inner axis in each piece.
    pub(crate) steps: usize,
    /// The estimate, in nanoseconds.
    pub(crate) time: f64,
}

/// Cuts an inner axis of so many `terms` into up to `most_pieces`, of which none is empty. Gives their
/// number, and the tiles of `depth` terms in each.
pub(crate) fn pieces_and_steps(terms: usize, depth: usize, most_pieces: usize) -> [usize; 2] {
    let all_steps = terms.div_ceil(depth).max(1);
    let steps = all_steps.div_ceil(most_pieces.max(1));
    [all_steps.div_ceil(steps), steps]
}

/// Of equals, the first is taken.
fn quickest(plans: impl Iterator<Item = Plan>) -> Plan {
    plans.min_by(|a, b| a.time.total_cmp(&b.time)).expect("every kind has a tiling")
}

/// A product to plan.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) gpu: Gpu,
    kind: Kind,
    /// `[batches, m, n, k]`
    pub(crate) shape: [usize; 4],
    operand_bytes: usize,
    result_bytes: usize,
    has_epilogue: bool,
    /// Whether the rows of an operand start in the middle of the 32 bytes that a GPU fetches at once.
    straddles: bool,
}

impl Product {
    /// Of aligned operands of type `T`, with a result of type `U`.
    pub(crate) fn of<T: Element, U>(device: &Device, shape: [usize; 4]) -> Self {
        let gpu = Gpu::of(device);
        Self {
            gpu,
            kind: Kind::of::<T>(),
            shape,
            operand_bytes: size_of::<T>(),
            result_bytes: size_of::<U>(),
            has_epilogue: false,
            straddles: false,
        }
    }

    pub(crate) fn with_epilogue(self, has_epilogue: bool) -> Self {
        Self { has_epilogue, ..self }
    }

    pub(crate) fn straddling(self, straddles: bool) -> Self {
        Self { straddles, ..self }
    }

    /// The plan that should finish soonest. Only the kernels for single matrices have uneven tiles.
    pub(crate) fn quickest_plan(self, may_be_uneven: bool) -> Plan {
        let can_be_uneven = may_be_uneven && uneven_split(self.shape[2]).is_some();
        let whole = self.tilings(can_be_uneven).map(|tiling| self.plan(tiling, 1));
        let split = self.tilings(false).map(|tiling| {
            // As many pieces as one wave has room for, which also bounds their memory.
            let tile = tiling.tile(self.kind);
            self.plan(tiling, self.resident(tile) / self.tiles(tile.rows, tile.columns).max(1))
        });
        quickest(whole.chain(split))
    }

    fn tilings(self, with_uneven: bool) -> impl Iterator<Item = Tiling> {
        let all = Tiling::all(self).iter().copied();
        let [_, m, n, _] = self.shape;
        all.filter(move |tiling| match tiling {
            Tiling::Uneven => with_uneven,
            // Its many blocks would each load `b` in short pieces, which the estimate does not see.
            Tiling::FewColumns => m > 16 || n <= 16,
            _ => true,
        })
    }

    fn plan(self, tiling: Tiling, most_pieces: usize) -> Plan {
        let tile = tiling.tile(self.kind);
        let [pieces, steps] = pieces_and_steps(self.shape[3], tile.depth, most_pieces);
        Plan { tiling, pieces, steps, time: self.time(tile, pieces, steps) }
    }

    /// How many tiles of these extents the result has.
    pub(crate) fn tiles(self, rows: usize, columns: usize) -> usize {
        let [batches, m, n, _] = self.shape;
        batches.saturating_mul(m.div_ceil(rows)).saturating_mul(n.div_ceil(columns))
    }

    /// The tiles that the GPU works on at once.
    fn resident(self, tile: TileShape) -> usize {
        (self.gpu.multiprocessors * tile.occupancy / tile.ctas).max(1)
    }

    /// In nanoseconds.
    fn time(self, tile: TileShape, pieces: usize, steps: usize) -> f64 {
        let [_, m, n, _] = self.shape.map(|extent| extent as f64);
        let multiprocessors = self.gpu.multiprocessors as f64;
        let blocks = self.tiles(tile.rows, tile.columns) as f64 * (pieces * tile.ctas) as f64;

        let operations =
            steps as f64 * (2 * tile.rows * tile.columns * tile.depth / tile.ctas) as f64;
        let mut block_time = operations / tile.speed as f64;
        if self.straddles {
            // Such loads take twice the cache's time, which then limits all but the largest tiles.
            const RATE: f64 = 48.0;
            let lines = m.min(tile.rows as f64) + n.min(tile.columns as f64);
            let loaded = lines * (steps * tile.depth * self.operand_bytes / tile.ctas) as f64;
            block_time = block_time.max(loaded / RATE * (blocks / multiprocessors).min(1.0));
        }
        let arithmetic = (blocks / multiprocessors).ceil() * block_time;

        let memory = self.memory_time(blocks);
        // The two overlap, but not wholly.
        arithmetic.max(memory) + 0.1 * arithmetic.min(memory) + self.summing_time(pieces)
    }

    /// The nanoseconds that a plan takes beyond its `time`: to fill its pipeline and to store its tiles. They
    /// decide little between tilings, but much against a [gathered](crate::gathered) product.
    pub(crate) fn overhead(self, plan: Plan) -> f64 {
        const START: f64 = 3100.0;
        const EACH_WAVE: f64 = 300.0;
        const UNALIGNED_STORE: f64 = 0.11;
        let tile = plan.tiling.tile(self.kind);
        let waves = self
            .tiles(tile.rows, tile.columns)
            .saturating_mul(plan.pieces)
            .div_ceil(self.resident(tile));
        let lanes = tile.rows * tile.columns * tile.occupancy / tile.ctas;
        let store = f64::from(self.stores_unaligned(plan.pieces)) * lanes as f64 * UNALIGNED_STORE;
        START + waves as f64 * (EACH_WAVE + store)
    }

    /// Whether blocks store the result's own rows, and those are not whole vectors.
    pub(crate) fn stores_unaligned(self, pieces: usize) -> bool {
        pieces == 1 && !(self.shape[2] * self.result_bytes).is_multiple_of(16)
    }

    /// The nanoseconds in which so many `blocks` read the operands once, and write the result.
    pub(crate) fn memory_time(self, blocks: f64) -> f64 {
        let [batches, m, n, k] = self.shape.map(|extent| extent as f64);
        let bytes = (m + n) * k * self.operand_bytes as f64 + m * n * self.result_bytes as f64;
        self.gpu.memory_time(batches * bytes, blocks)
    }

    /// The nanoseconds that it takes to store so many `pieces`, and add them up.
    pub(crate) fn summing_time(self, pieces: usize) -> f64 {
        let [batches, m, n, _] = self.shape.map(|extent| extent as f64);
        let bytes = 2.0 * batches * m * n * (pieces * size_of::<f32>()) as f64;
        let time = LAUNCH_TIME + self.gpu.memory_time(bytes, f64::INFINITY);
        if pieces > 1 { time } else { 0.0 }
    }
}

/// The column that parts `n` into as many tiles of 128 columns as of 64. It is a multiple of 16, so
/// that both parts stay aligned.
pub(crate) fn uneven_split(n: usize) -> Option<usize> {
    let last_column = n.checked_sub(1)?;
    let whole_blocks = last_column / 192;
    // Of the last block's columns, the first part can take this many and leave some to the second.
    let of_last_block = last_column % 192 / 16 * 16;
    (of_last_block > 0).then(|| whole_blocks * 128 + of_last_block.min(128))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_split_gives_both_parts_as_many_tiles() {
        for n in 0..1000 {
            match super::uneven_split(n) {
                Some(at) => assert_eq!((at % 16, at.div_ceil(128)), (0, (n - at).div_ceil(64))),
                None => assert!(n == 0 || (1..=16).contains(&(n % 192)), "{n}"),
            }
        }
    }
}
