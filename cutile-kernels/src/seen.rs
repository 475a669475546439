//! Which scores of a tile count, where attention is causal, has a window, or ends within the tile.
//!
//! Each row of scores sees one range of columns. Most tiles lie within the ranges of all their rows, and
//! need no mask. For these three rows, the columns 1..5 are seen by some, and no column by all:
//!
//! ```text
//! . x x . . .
//! . . x x . .
//! . . . x x .
//! ```

use cutile_runtime::prelude::*;

/// No sequence has this many tokens, so positions and their differences fit an `i32`.
pub(crate) const MAX_TOKENS: usize = 1 << 30;

/// The columns that each of `M` rows sees, by their positions in the sequence.
#[tile_struct]
#[derive(Clone, Copy)]
pub(crate) struct Seen<const M: usize> {
    first: Tile<i32, S![M, 1]>,
    last: Tile<i32, S![M, 1]>,
    /// The columns that some row sees, as the first and the one after the last.
    pub(crate) by_any: [i32; 2],
    /// Likewise, those that all of them see.
    by_all: [i32; 2],
}

#[tile_fn]
impl<const M: usize> Seen<M> {
    pub(crate) fn all(columns: i32) -> Self {
        Self {
            first: Tile::zeros(),
            last: Tile::zeros() + (columns - 1),
            by_any: [0, columns],
            by_all: [0, columns],
        }
    }

    /// For rows that are queries. The first belongs to the key `own`, and the others to those after it.
    pub(crate) fn causal(keys: i32, own: i32, window: Option<i32>) -> Self {
        let each_own = Tile::<i32, S![M, 1]>::iota() + own;
        let last_own = own + (M - 1) as i32;
        let mut seen = Self::all(keys);
        seen.last = each_own.minimum(keys - 1);
        seen.by_any[1] = keys.min(last_own + 1);
        seen.by_all[1] = keys.min(own + 1);
        if let Some(window) = window {
            seen.first = each_own - (window - 1);
            seen.by_any[0] = (own - (window - 1)).max(0);
            seen.by_all[0] = last_own - (window - 1);
        }
        seen
    }

    /// The same mask for rows that are keys. The first belongs to the query `own`, which may be negative.
    pub(crate) fn causal_transposed(queries: i32, own: i32, window: i32) -> Self {
        let each_own = Tile::<i32, S![M, 1]>::iota() + own;
        let last_own = own + (M - 1) as i32;
        // No query lies past `queries`, and so that bound only keeps the sums from overflowing.
        let end_for = |own: i32| own.min(queries) + window;
        Self {
            first: each_own,
            last: each_own.minimum(queries) + (window - 1),
            by_any: [own.max(0), end_for(last_own).clamp(0, queries)],
            by_all: [last_own, end_for(own)],
        }
    }

    /// The same, where only the first `count` rows see anything.
    pub(crate) fn only_rows(self, count: i32) -> Self {
        let last = (Tile::<i32, S![M, 1]>::iota() < count).select(self.last, -1);
        let end = if count < M as i32 { 0 } else { self.by_all[1] };
        Self { first: self.first, last, by_any: self.by_any, by_all: [self.by_all[0], end] }
    }

    /// The `scores` of tile `j`, with `-inf` for those that are not seen.
    pub(crate) fn mask<const N: usize>(
        self,
        mut scores: Tile<f32, S![M, N]>,
        j: usize,
    ) -> Tile<f32, S![M, N]> {
        let first_column = (j * N) as i32;
        if first_column < self.by_all[0] || first_column + N as i32 > self.by_all[1] {
            let positions = Tile::<i32, S![1, N]>::iota() + first_column;
            scores = ((self.first <= positions) & (positions <= self.last))
                .select(scores, f32::NEG_INFINITY);
        }
        scores
    }
}
