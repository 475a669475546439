//! The tiles that a gathered product can choose among, for each type of operand.

use super::{
    Call, launch,
    multipliers::{Lanewise, Termwise, Tilewise},
    three_parts::ThreeParts,
};
use crate::{
    Epilogue,
    gpu::{Generation, Gpu},
    tiling::Kind,
};
use cutile_runtime::{TensorMut, prelude::*};

/// The extents of a tile, how its kernel is built, and how fast that is.
#[derive(Clone, Copy, Debug)]
pub(super) struct GatheredTile {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) depth: usize,
    /// How many blocks a multiprocessor runs at once.
    pub(super) occupancy: usize,
    warps: usize,
    /// The operations that a multiprocessor does in a nanosecond, on Hopper, if it waits for nothing.
    pub(super) speed: usize,
    /// The least and the most terms of a product that it takes.
    pub(super) terms: [usize; 2],
    /// Whether it has the registers to gather only one operand. The lesser must then be aligned.
    pub(super) gathers_one: bool,
    /// Whether it is slow with an operand whose elements lie side by side along the inner axis.
    pub(super) reads_crosswise: bool,
    /// Whether it spills on other GPUs.
    pub(super) needs_hopper: bool,
}

impl GatheredTile {
    const fn new([rows, columns, depth]: [usize; 3], occupancy: usize, speed: usize) -> Self {
        let terms = [0, usize::MAX];
        Self {
            rows,
            columns,
            depth,
            occupancy,
            warps: 4,
            speed,
            terms,
            gathers_one: false,
            reads_crosswise: false,
            needs_hopper: false,
        }
    }

    const fn up_to(self, most: usize) -> Self {
        Self { terms: [0, most], ..self }
    }

    const fn eight_warps(self) -> Self {
        Self { warps: 8, ..self }
    }

    const fn on_hopper(self) -> Self {
        Self { needs_hopper: true, ..self }
    }

    const fn crosswise(self) -> Self {
        Self { reads_crosswise: true, ..self }
    }

    const fn gathering_one(self) -> Self {
        Self { gathers_one: true, ..self }
    }

    /// With fewer terms, a plain sum is the more accurate.
    const fn in_three_parts(self) -> Self {
        Self { terms: [64, usize::MAX], ..self.on_hopper() }
    }

    /// As it is built for `gpu`. Other generations need more registers, and would spill at Hopper's occupancy.
    pub(super) fn on(self, gpu: Gpu) -> Self {
        let share = if gpu.generation == Generation::Hopper { 1 } else { 2 };
        Self { occupancy: self.occupancy.div_ceil(share), ..self }
    }

    pub(super) const fn hints(self) -> Hints {
        Hints::new().occupancy(self.occupancy).worker_warps(self.warps)
    }
}

type Launch<T, U, B> = fn(&Call<'_, T, B>, &mut TensorMut<U, 4>, Hints) -> Result<(), Error>;

/// The tiles for operands of type `T`, each with its kernel. Their order depends on `T` alone.
pub(super) fn for_type<T: Mma, U: AnyFloat, B: Element, E: Epilogue>()
-> &'static [(GatheredTile, Launch<T, U, B>)] {
    macro_rules! table {
        ($($way:ty: $m:literal x $n:literal x $k:literal, $occupancy:literal, $speed:literal $(, $more:ident($($given:expr)?))*;)*) => {
            const {
                &[$((
                    GatheredTile::new([$m, $n, $k], $occupancy, $speed)$(.$more($($given)?))*,
                    launch::<T, U, B, E, $way, $m, $n, $k> as Launch<T, U, B>,
                )),*]
            }
        };
    }
    // Each line has the multiplier, the rows, columns and depth, the occupancy and the speed.
    if const { matches!(Kind::of::<T>(), Kind::F32) } {
        table! {
            Termwise: 32 x 64 x 4, 8, 80, up_to(63);
            Termwise: 64 x 16 x 4, 8, 89, up_to(63);
            Termwise: 16 x 16 x 4, 8, 150, up_to(63);
            Lanewise: 16 x 4 x 64, 6, 57;
            Lanewise: 4 x 32 x 32, 6, 85;
            Tilewise<true>: 64 x 8 x 32, 6, 302, crosswise();
            Tilewise<true>: 8 x 128 x 16, 6, 210, crosswise(), on_hopper();
            ThreeParts: 128 x 128 x 32, 1, 396, in_three_parts(), eight_warps();
            ThreeParts: 64 x 64 x 32, 2, 363, in_three_parts();
            ThreeParts: 64 x 32 x 32, 4, 284, in_three_parts();
            ThreeParts: 32 x 64 x 32, 4, 241, in_three_parts();
            ThreeParts: 64 x 16 x 32, 4, 150, in_three_parts();
            ThreeParts: 16 x 64 x 32, 4, 165, in_three_parts();
        }
    } else if const { matches!(Kind::of::<T>(), Kind::Half) } {
        table! {
            Tilewise<false>: 64 x 128 x 16, 4, 5500, up_to(48), on_hopper();
            Tilewise<false>: 128 x 16 x 16, 8, 1700, up_to(48);
            Tilewise<false>: 16 x 128 x 32, 5, 3400, up_to(128);
            Tilewise<false>: 16 x 64 x 128, 3, 6000;
            Tilewise<false>: 64 x 16 x 64, 5, 6000;
            Tilewise<false>: 64 x 16 x 128, 3, 4100;
            Tilewise<false>: 32 x 32 x 64, 5, 1450;
            Tilewise<false>: 32 x 64 x 64, 4, 6000;
            Tilewise<false>: 64 x 64 x 64, 3, 6000;
            Tilewise<false>: 128 x 128 x 64, 1, 3500, gathering_one(), eight_warps(), on_hopper();
        }
    } else {
        table! {
            Tilewise<false>: 16 x 64 x 64, 3, 600;
            Tilewise<false>: 64 x 16 x 64, 3, 600;
            Tilewise<false>: 64 x 64 x 32, 3, 1000;
        }
    }
}
