//! Chooses the tiles of a matrix product.
//!
//! A GPU runs blocks in waves of one for each multiprocessor. Large tiles multiply faster, but there
//! are fewer of them, so more of the GPU is idle in the last wave. With 132 multiprocessors, an output
//! of 1,024 × 2,048 is 64 tiles of 128 × 256, which leave half of them idle, or 128 tiles of
//! 128 × 128, which nearly fill one wave. So each tiling's time is estimated, and the least is taken.

use cutile_runtime::{Device, Element, tf32};

/// A kind of tile. [`with_tiling`] has its extents for each size of element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tiling {
    /// For `f32`, which tensor cores do not multiply, and `tf32` before Hopper. Larger tiles spill.
    Plain,
    /// For so few rows that reading `b` is all the work: many narrow blocks, with long loads.
    FewRows,
    Small,
    Medium,
    Large,
    /// Two thread blocks share each tile, and the loads for it.
    Paired,
}

/// Evaluates `$launch` with `$M`, `$N` and `$K` set to the tiles of `$tiling` for operands of type `$T`,
/// and gives it their hints. Only the kernels for that type's size are built.
macro_rules! with_tiling {
    ($T:ty, $tiling:expr, |$M:ident, $N:ident, $K:ident| $launch:expr) => {
        if const { size_of::<$T>() == 1 } {
            // These sums take twice the registers, so no larger tile fits.
            with_tiling!(@ $tiling, $M, $N, $K, $launch;
                Tiling::FewRows => [16, 64, 256] ctas 1;
                Tiling::Small => [64, 64, 128] ctas 1;
                _ => [128, 128, 128] ctas 1)
        } else if const { size_of::<$T>() == 2 } {
            with_tiling!(@ $tiling, $M, $N, $K, $launch;
                Tiling::FewRows => [16, 64, 256] ctas 1;
                Tiling::Small => [64, 64, 128] ctas 1;
                Tiling::Medium => [128, 128, 64] ctas 1;
                Tiling::Large => [128, 256, 64] ctas 1;
                _ => [256, 256, 64] ctas 2)
        } else {
            with_tiling!(@ $tiling, $M, $N, $K, $launch;
                Tiling::Plain | Tiling::FewRows => [32, 64, 16] ctas 1;
                Tiling::Small | Tiling::Medium => [64, 128, 32] ctas 1;
                _ => [128, 256, 32] ctas 1)
        }
    };
    (@ $tiling:expr, $M:ident, $N:ident, $K:ident, $launch:expr;
        $($name:pat => [$m:literal, $n:literal, $k:literal] ctas $ctas:literal);*) => {
        match $tiling {
            $($name => {
                const $M: usize = $m;
                const $N: usize = $n;
                const $K: usize = $k;
                $launch.hints(Hints::new().ctas($ctas).occupancy(1))
            })*
        }
    };
}
pub(crate) use with_tiling;

impl Tiling {
    /// The tiling that should finish soonest, for an output of shape `[batches, m, n]`.
    pub(crate) fn of<T: Element>(device: &Device, shape: [usize; 3]) -> Self {
        let [_, rows, _] = shape;
        match T::NAME {
            f32::NAME => Self::Plain,
            tf32::NAME if !is_hopper_or_later(device) => Self::Plain,
            _ if rows <= FEW_ROWS => Self::FewRows,
            _ => quickest(device, shape).0,
        }
    }
}

/// The most rows for which [`Tiling::FewRows`] is taken.
const FEW_ROWS: usize = 16;

/// What the estimate knows of a tile.
#[derive(Clone, Copy)]
struct TileCost {
    rows: usize,
    columns: usize,
    /// How many thread blocks share it.
    ctas: usize,
    /// The speed of a full wave on Hopper, in percent.
    speed: usize,
}

const PAIRED: TileCost = TileCost { rows: 256, columns: 256, ctas: 2, speed: 100 };
const LARGE: TileCost = TileCost { rows: 128, columns: 256, ctas: 1, speed: 97 };
const UNEVEN: TileCost = TileCost { rows: 128, columns: 192, ctas: 1, speed: 90 };
const MEDIUM: TileCost = TileCost { rows: 128, columns: 128, ctas: 1, speed: 95 };
const SMALL: TileCost = TileCost { rows: 64, columns: 64, ctas: 1, speed: 45 };

impl TileCost {
    /// How long an output of this shape takes in these tiles, in no unit.
    fn time(self, device: &Device, [batches, m, n]: [usize; 3]) -> usize {
        let Self { rows, columns, ctas, speed } = self;
        let tiles = batches.saturating_mul(m.div_ceil(rows)).saturating_mul(n.div_ceil(columns));
        let waves = tiles.saturating_mul(ctas).div_ceil(device.multiprocessors());
        waves.saturating_mul(rows * columns / ctas) / speed
    }
}

fn is_hopper_or_later(device: &Device) -> bool {
    device.arch().is_none_or(|arch| arch.0 >= 90)
}

/// The tiling with the least estimated time, and that time. Of equals, the larger tile is taken.
fn quickest(device: &Device, shape: [usize; 3]) -> (Tiling, usize) {
    let has_clusters = is_hopper_or_later(device);
    let mut best = Tiling::Paired;
    let mut best_time = if has_clusters { PAIRED.time(device, shape) } else { usize::MAX };
    for (tiling, cost) in [(Tiling::Large, LARGE), (Tiling::Medium, MEDIUM), (Tiling::Small, SMALL)]
    {
        let time = cost.time(device, shape);
        if time < best_time {
            best = tiling;
            best_time = time;
        }
    }
    (best, best_time)
}

/// Where to [`split`] a product, if tiles of 128 × 192 are quicker than any [`Tiling`].
pub(crate) fn uneven_split<T>(device: &Device, [m, n]: [usize; 2]) -> Option<usize> {
    let at = split(n)?;
    if size_of::<T>() != 2 || m <= FEW_ROWS {
        return None;
    }
    let shape = [1, m, n];
    let (_, even_time) = quickest(device, shape);
    (UNEVEN.time(device, shape) < even_time).then_some(at)
}

/// The column that parts `n` into as many tiles of 128 columns as of 64. It is a multiple of 16, so
/// that both parts stay aligned.
fn split(n: usize) -> Option<usize> {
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
            match super::split(n) {
                Some(at) => assert_eq!((at % 16, at.div_ceil(128)), (0, (n - at).div_ceil(64))),
                None => assert!(n == 0 || (1..=16).contains(&(n % 192)), "{n}"),
            }
        }
    }
}
