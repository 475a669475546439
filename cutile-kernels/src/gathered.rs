//! Products whose operands pass through registers on their way to the tensor cores: those whose rows are
//! not aligned, and those of `f32`, which go [in three parts](crate::three_parts).
//!
//! Unaligned rows are read an element at a time, so a tile must be deep to keep memory busy. There are
//! registers for that if only the greater operand is gathered, and the other has been [aligned](crate::realign).

use crate::{
    Epilogue,
    gemm::{fuse, is_turned},
    ragged::{Ragged, load_tile},
    realign::Operand,
    three_parts::ThreeParts,
    tiling::{Kind, Tiling, with_tiling},
};
use cutile_runtime::{TensorMut, prelude::*};

/// A way to multiply such operands.
#[tile_fn]
pub(crate) trait Multiplier: 'static {
    /// Tile `[i, j]` of `a × b`, with the terms of the tiles `first..end` along the inner axis. `unaligned`
    /// marks each operand that must be gathered.
    fn product<T: Mma, const M: usize, const N: usize, const K: usize>(
        a: &Tensor<T, 2>,
        b: &Tensor<T, 2>,
        unaligned: [Option<Ragged>; 2],
        index: [usize; 2],
        steps: [usize; 2],
    ) -> Tile<f32, S![M, N]>;
}

struct AsTheyAre;

#[tile_fn]
impl Multiplier for AsTheyAre {
    fn product<T: Mma, const M: usize, const N: usize, const K: usize>(
        a: &Tensor<T, 2>,
        b: &Tensor<T, 2>,
        unaligned: [Option<Ragged>; 2],
        [i, j]: [usize; 2],
        [first, end]: [usize; 2],
    ) -> Tile<f32, S![M, N]> {
        let mut sums = Tile::zeros();
        for k in first..end {
            let rows = load_tile::<T, M, K>(a, [i, k], unaligned[0]);
            sums = rows.mma(load_tile::<T, K, N>(b, [k, j], unaligned[1]), sums);
        }
        sums
    }
}

/// The axes of `c` are the piece, the batch, the rows and the columns. Each piece has `steps` tiles of the
/// inner axis.
#[tile_kernel]
fn gathered_gemm_kernel<
    T: Mma,
    U: AnyFloat,
    B: Element,
    E: Epilogue,
    W: Multiplier,
    const M: usize,
    const N: usize,
    const K: usize,
>(
    c: Dealt<U, S![1, 1, M, N]>,
    [a, b]: [&Tensor<T, 3>; 2],
    unaligned: [Option<Ragged>; 2],
    steps: usize,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) {
    for out in c {
        let [piece, batch, i, j] = out.index();
        let range = [piece * steps, ((piece + 1) * steps).min(a.shape()[2].div_ceil(K))];
        let a = a.select(0, batch);
        let b = b.select(0, batch);
        let sums = if const { is_turned(M, N) } {
            let unaligned = [unaligned[1], unaligned[0]];
            W::product::<T, N, M, K>(b.transpose(), a.transpose(), unaligned, [j, i], range)
                .transpose()
        } else {
            W::product::<T, M, N, K>(a, b, unaligned, [i, j], range)
        };
        out.tma(false).store(fuse::<B, E, M, N>(sums, j, scale, bias).reshape().cast());
    }
}

/// Stores `epilogue(scale · a × b + bias)` for each piece of `steps` tiles.
pub(crate) fn multiply_gathered<T: Mma, U: AnyFloat, B: Element, E: Epilogue>(
    device: &Device,
    c: &mut TensorMut<U, 4>,
    operands: [&Tensor<T, 3>; 2],
    tiling: Tiling,
    steps: usize,
    scale: f32,
    bias: Option<&Tensor<B, 1>>,
) -> Result<(), Error> {
    let unaligned = operands.map(|x| (!Operand::new(x).is_aligned()).then_some(Ragged {}));
    let launch = if const { matches!(Kind::of::<T>(), Kind::F32) } {
        with_tiling!(@ ThreeParts, tiling, M, N, K, {
            gathered_gemm_kernel::<T, U, B, E, ThreeParts, M, N, K>(c, operands, unaligned, steps, scale, bias)
        }; FewRows FewColumns; Small)
    } else {
        with_tiling!(@ Unaligned, tiling, M, N, K, {
            gathered_gemm_kernel::<T, U, B, E, AsTheyAre, M, N, K>(c, operands, unaligned, steps, scale, bias)
        }; FewRows FewColumns ShallowSmall; Small)
    };
    launch.launch(device)
}
