//! How a block finds its sequences in a packed batch.
//!
//! Tiles are counted from the start of the batch, so one may hold tokens of several sequences:
//!
//! ```text
//! tokens    a a a b | b b b b | c d . .
//! ```
//!
//! A block works on its whole tile once for each of those, and keeps only the rows of that sequence. No
//! row of a product depends on another, and the other factor is narrowed to the sequence. So nothing
//! of one sequence reaches another, be it a NaN or an infinity.

use super::rows::Rows;
use cutile_runtime::prelude::*;

/// The offsets that a block looks at together.
const OFFSETS: usize = 256;

/// The sequences that lie in tile `i` of `M` out of so many `tokens`, as the first and the one after the
/// last. The kernel stops if the offsets are not valid.
#[tile_fn]
pub(super) fn sequences_in<const M: usize>(
    offsets: &Tensor<i32, 1>,
    i: usize,
    tokens: usize,
) -> [usize; 2] {
    let sequences = offsets.len().max(1) - 1;
    let [mut ended, mut begun] = [Tile::<i32, S![OFFSETS]>::zeros(); 2];
    for k in 0..sequences.div_ceil(OFFSETS) {
        let numbers = Tile::<usize, S![OFFSETS]>::iota() + k * OFFSETS;
        let exists = numbers < sequences;
        let [starts, ends] = [numbers, numbers + 1].map(|at| offsets.gather_or([at], exists, 0));
        assert!(
            (starts >= 0) & (starts <= ends) & (ends <= tokens as i32),
            "the offsets must not fall, nor lie past the last token"
        );
        ended += (exists & (ends <= (i * M) as i32)).cast::<i32>();
        begun += (exists & (starts < (i * M + M) as i32)).cast::<i32>();
    }
    // The bounds tell the compiler their range.
    [ended, begun].map(|count| (count.sum::<0>().item().max(0) as usize).min(sequences))
}

/// The tokens of a sequence, as the first and the one after the last.
#[tile_fn]
pub(super) fn tokens_of(offsets: &Tensor<i32, 1>, sequence: usize) -> [i32; 2] {
    [offsets.at([sequence]), offsets.at([sequence + 1])]
}

/// Stores the rows of `gradient` that are the tokens `start..end`, and leaves the others as they are.
#[tile_fn]
pub(super) fn store_tokens<T: Float, const M: usize, const D: usize>(
    out: &Rows<T, M, D>,
    gradient: Tile<f32, S![M, D]>,
    [start, end]: [i32; 2],
) {
    let tokens = Tile::<i32, S![M, 1]>::iota() + (out.index()[2] * M) as i32;
    let before = out.load().reshape::<S![M, D]>();
    out.store(((tokens >= start) & (tokens < end)).select(gradient.cast::<T>(), before).reshape());
}
