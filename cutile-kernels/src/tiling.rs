//! Chooses the tiles of a matrix product.

use cutile_runtime::Device;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tiling {
    /// For 32-bit elements, whose larger tiles do not fit in shared memory or registers.
    Plain,
    /// For so few rows that reading `b` is all the work: many narrow blocks, with long loads.
    FewRows,
    Small,
    Medium,
    Large,
    /// Two thread blocks share each tile, and the loads for it.
    Paired,
}

/// Evaluates `$launch` with `$M`, `$N` and `$K` set to the tiles of `$tiling`, and gives it their hints.
macro_rules! with_tiling {
    ($tiling:expr, |$M:ident, $N:ident, $K:ident| $launch:expr) => {
        with_tiling!(@ $tiling, $M, $N, $K, $launch;
            Plain => [64, 64, 16] ctas 1 occupancy 1;
            FewRows => [16, 32, 256] ctas 1 occupancy 2;
            Small => [64, 64, 128] ctas 1 occupancy 1;
            Medium => [128, 128, 64] ctas 1 occupancy 1;
            Large => [128, 256, 64] ctas 1 occupancy 1;
            Paired => [256, 256, 64] ctas 2 occupancy 1)
    };
    (@ $tiling:expr, $M:ident, $N:ident, $K:ident, $launch:expr;
        $($name:ident => [$m:literal, $n:literal, $k:literal] ctas $ctas:literal occupancy $occupancy:literal);*) => {
        match $tiling {
            $(Tiling::$name => {
                const $M: usize = $m;
                const $N: usize = $n;
                const $K: usize = $k;
                $launch.hints(Hints::new().ctas($ctas).occupancy($occupancy))
            })*
        }
    };
}
pub(crate) use with_tiling;

impl Tiling {
    /// The tiling that should finish `batches` products of `m` by `n` soonest. Blocks work in waves,
    /// so large tiles are more efficient but leave more of the GPU idle in the last.
    pub(crate) fn of<T>(device: &Device, [batches, m, n]: [usize; 3]) -> Self {
        if size_of::<T>() > 2 {
            return Self::Plain;
        }
        if m <= 16 {
            return Self::FewRows;
        }
        // The tile, its thread blocks, and its speed in a full wave on Hopper, in percent.
        let candidates = [
            (Self::Paired, [256, 256], 2, 100),
            (Self::Large, [128, 256], 1, 97),
            (Self::Medium, [128, 128], 1, 95),
            (Self::Small, [64, 64], 1, 45),
        ];
        let has_clusters = device.arch().is_none_or(|arch| arch.0 >= 90);
        let time = |&(_, [rows, columns], ctas, speed): &(Self, [usize; 2], usize, usize)| {
            let tiles =
                batches.saturating_mul(m.div_ceil(rows)).saturating_mul(n.div_ceil(columns));
            tiles
                .saturating_mul(ctas)
                .div_ceil(device.multiprocessors())
                .saturating_mul(rows * columns / ctas)
                / speed
        };
        let usable = candidates.into_iter().filter(|&(_, _, ctas, _)| has_clusters || ctas == 1);
        usable.min_by_key(time).map_or(Self::Small, |(tiling, ..)| tiling)
    }
}
