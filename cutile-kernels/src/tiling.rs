//! Chooses the tiles of a matrix product.

use cutile_runtime::{Device, Element, tf32};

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
    /// The tiling that should finish `batches` products of `m` by `n` soonest.
    pub(crate) fn of<T: Element>(device: &Device, shape @ [_, m, _]: [usize; 3]) -> Self {
        match (T::NAME, m) {
            (f32::NAME, _) => Self::Plain,
            (tf32::NAME, _) if !is_hopper_or_later(device) => Self::Plain,
            (_, ..=16) => Self::FewRows,
            _ => quickest(device, shape).0,
        }
    }
}

/// How long the tiles take, in no unit. Blocks work in waves, so large tiles are more efficient but
/// leave more of the GPU idle in the last. `speed` is that of a full wave on Hopper, in percent.
fn time(
    device: &Device,
    [batches, m, n]: [usize; 3],
    [rows, columns]: [usize; 2],
    ctas: usize,
    speed: usize,
) -> usize {
    let tiles = batches.saturating_mul(m.div_ceil(rows)).saturating_mul(n.div_ceil(columns));
    let waves = tiles.saturating_mul(ctas).div_ceil(device.multiprocessors());
    waves.saturating_mul(rows * columns / ctas) / speed
}

fn is_hopper_or_later(device: &Device) -> bool {
    device.arch().is_none_or(|arch| arch.0 >= 90)
}

fn quickest(device: &Device, shape: [usize; 3]) -> (Tiling, usize) {
    let has_clusters = is_hopper_or_later(device);
    let paired = if has_clusters { time(device, shape, [256, 256], 2, 100) } else { usize::MAX };
    let others = [
        (Tiling::Large, time(device, shape, [128, 256], 1, 97)),
        (Tiling::Medium, time(device, shape, [128, 128], 1, 95)),
        (Tiling::Small, time(device, shape, [64, 64], 1, 45)),
    ];
    others
        .into_iter()
        .fold((Tiling::Paired, paired), |best, next| if next.1 < best.1 { next } else { best })
}

/// Where to [`split`] a product, if tiles of 128 × 192 are quicker than any [`Tiling`].
pub(crate) fn uneven_split<T>(device: &Device, [m, n]: [usize; 2]) -> Option<usize> {
    let shape = [1, m, n];
    let quicker = || time(device, shape, [128, 192], 1, 90) < quickest(device, shape).1;
    split(n).filter(|_| size_of::<T>() == 2 && m > 16 && quicker())
}

/// The column that parts `n` into as many tiles of 128 columns as of 64. It is a multiple of 16, so
/// that both parts stay aligned.
fn split(n: usize) -> Option<usize> {
    let (whole, last) = (n.checked_sub(1)? / 192, (n - 1) % 192 / 16 * 16);
    (last > 0).then(|| whole * 128 + last.min(128))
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
