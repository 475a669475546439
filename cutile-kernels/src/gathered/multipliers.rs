//! The ways in which a block can multiply tiles that it gathers.

use crate::{
    gemm::is_turned,
    ragged::{Ragged, gather_tile, load_tile, positions},
};
use cutile_runtime::prelude::*;

/// What one block multiplies: tile `index` of `a × b`, with the terms of some `steps` along the inner axis.
#[tile_struct]
#[derive(Clone, Copy)]
pub(super) struct Share<T: Mma> {
    pub(super) a: &Tensor<T, 2>,
    pub(super) b: &Tensor<T, 2>,
    /// An operand with no mark may be loaded as a whole tile.
    pub(super) gathered: [Option<Ragged>; 2],
    pub(super) index: [usize; 2],
    /// The first, and the one after the last.
    pub(super) steps: [usize; 2],
}

#[tile_fn]
impl<T: Mma> Share<T> {
    /// The same share of `bᵀ × aᵀ`.
    pub(super) fn turned(self) -> Self {
        Self {
            a: self.b.transpose(),
            b: self.a.transpose(),
            gathered: [self.gathered[1], self.gathered[0]],
            index: [self.index[1], self.index[0]],
            steps: self.steps,
        }
    }

    /// The products of one column of `a` and one row of `b`.
    pub(super) fn term<const M: usize, const N: usize>(self, k: usize) -> Tile<f32, S![M, N]> {
        let [i, j] = self.index;
        let column = self.a.gather_or((positions::<S![M, 1]>(i, M), k), true, 0.0f32 as T);
        let row = self.b.gather_or((k, positions::<S![1, N]>(j, N)), true, 0.0f32 as T);
        column.cast::<f32>() * row.cast::<f32>()
    }
}

#[tile_fn]
pub(super) trait Multiplier: 'static {
    /// Whether it gains from [turning](is_turned) a tile of few rows.
    const USES_TENSOR_CORES: bool;

    /// The sums of a share whose steps have `K` terms each.
    fn sums<T: Mma, const M: usize, const N: usize, const K: usize>(
        share: Share<T>,
    ) -> Tile<f32, S![M, N]>;
}

/// [`Multiplier::sums`], by way of the transpose where that is faster.
#[tile_fn]
pub(super) fn sums_by<W: Multiplier, T: Mma, const M: usize, const N: usize, const K: usize>(
    share: Share<T>,
) -> Tile<f32, S![M, N]> {
    if const { W::USES_TENSOR_CORES && is_turned(M, N) } {
        W::sums::<T, N, M, K>(share.turned()).transpose()
    } else {
        W::sums::<T, M, N, K>(share)
    }
}

/// One `mma` for each step. That of `f32` uses no tensor cores.
pub(super) struct Tilewise<const IS_F32: bool>;

#[tile_fn]
impl<const IS_F32: bool> Multiplier for Tilewise<IS_F32> {
    const USES_TENSOR_CORES: bool = !IS_F32;

    fn sums<T: Mma, const M: usize, const N: usize, const K: usize>(
        share: Share<T>,
    ) -> Tile<f32, S![M, N]> {
        let [i, j] = share.index;
        let mut sums = Tile::zeros();
        for k in share.steps[0]..share.steps[1] {
            let rows = load_tile::<T, M, K>(share.a, [i, k], share.gathered[0]);
            sums = rows.mma(load_tile::<T, K, N>(share.b, [k, j], share.gathered[1]), sums);
        }
        sums
    }
}

/// One term at a time, for so few that storing the result is most of the work.
pub(super) struct Termwise;

#[tile_fn]
impl Multiplier for Termwise {
    const USES_TENSOR_CORES: bool = false;

    fn sums<T: Mma, const M: usize, const N: usize, const K: usize>(
        share: Share<T>,
    ) -> Tile<f32, S![M, N]> {
        let mut sums = Tile::zeros();
        for step in share.steps[0]..share.steps[1] {
            for k in (0..K).unroll() {
                sums += share.term::<M, N>(step * K + k);
            }
        }
        sums
    }
}

/// Each term of a step has a lane of its own, and the lanes are added up at the end. So a tile of few
/// results still has work for every thread.
pub(super) struct Lanewise;

#[tile_fn]
impl Multiplier for Lanewise {
    const USES_TENSOR_CORES: bool = false;

    fn sums<T: Mma, const M: usize, const N: usize, const K: usize>(
        share: Share<T>,
    ) -> Tile<f32, S![M, N]> {
        let [i, j] = share.index;
        let mut sums = Tile::<f32, S![M, N, K]>::zeros();
        for k in share.steps[0]..share.steps[1] {
            let rows = gather_tile::<T, M, K>(share.a, [i, k], 0.0).cast::<f32>();
            let columns = gather_tile::<T, N, K>(share.b.transpose(), [j, k], 0.0).cast::<f32>();
            sums += rows.reshape::<S![M, 1, K]>() * columns.reshape::<S![1, N, K]>();
        }
        sums.sum::<2>().reshape()
    }
}
