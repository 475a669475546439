//! The kernels for a packed batch. A block narrows the tensors to its sequence, and then does what it
//! would in a batch of that sequence alone. So nothing of a neighbour is ever loaded.
//!
//! The host does not know the offsets, and so not how many tiles there are. It launches a block for each
//! *slot*. Sequence `s` has the slots from `offsets[s] / TILE + s` on, which leaves room for all its tiles:
//!
//! ```text
//! tokens    a a a a a b c c c         tiles of 4, and the offsets 0, 5, 6, 9
//! slots     a a b c c                 the last has no tile to work on
//! ```

use super::{keys::key_gradients, queries::query_gradient};
use crate::ragged::positions;
use cutile_runtime::prelude::*;

/// The slots that a block labels, and the sequences that it compares them with at a time.
const SLOTS: usize = 32;
const SEQUENCES: usize = 128;

/// How many slots a batch has, whatever its `offsets` hold.
pub(super) fn slot_count(offsets: &Tensor<i32, 1>, tokens: usize, tile: usize) -> usize {
    let sequences = offsets.len().saturating_sub(1);
    if sequences == 0 { 0 } else { tokens / tile + sequences }
}

/// Labels each slot with the last sequence that begins at or before it, or else with 0.
#[tile_kernel]
pub(super) fn slots_kernel<const TILE: usize>(
    labels: Out<i32, S![SLOTS]>,
    offsets: &Tensor<i32, 1>,
    tokens: usize,
) {
    let sequences = offsets.len().max(1) - 1;
    let slots = positions::<S![SLOTS, 1]>(labels.index()[0], SLOTS);
    let mut last = Tile::<i32, S![SLOTS, SEQUENCES]>::zeros();
    for k in 0..sequences.div_ceil(SEQUENCES) {
        let numbers = positions::<S![1, SEQUENCES]>(k, SEQUENCES);
        let exists = numbers < sequences;
        let [starts, ends] = [numbers, numbers + 1].map(|at| offsets.gather_or([at], exists, 0));
        assert!(
            (starts >= 0) & (starts <= ends) & (ends.cast::<usize>() <= tokens),
            "the offsets must not fall, nor lie past the last token"
        );
        let has_begun = exists & (starts.cast::<usize>() / TILE + numbers <= slots);
        last = has_begun.select(numbers.cast::<i32>(), last);
    }
    labels.store(last.max::<1>().reshape());
}

/// What a block works on.
#[tile_struct]
#[derive(Clone, Copy)]
struct Slot {
    sequence: usize,
    /// The number of its tile within the sequence. The sequence may have no such tile.
    tile: usize,
    /// The first token of the sequence.
    start: usize,
    /// How many tokens the sequence has.
    len: usize,
}

#[tile_fn]
impl Slot {
    /// The slot of this block, among those for tiles of `TILE` of the tokens that `offsets` cut.
    fn own<const TILE: usize>(labels: &Tensor<i32, 1>, offsets: &Tensor<i32, 1>) -> Self {
        let [slot, _, _] = block_index();
        let sequence = labels.at([slot]) as usize;
        let [start, end] = [sequence, sequence + 1].map(|at| offsets.at([at]).max(0) as usize);
        let first_slot = start / TILE + sequence;
        let len = if slot < first_slot { 0 } else { end.max(start) - start };
        Self { sequence, tile: slot.max(first_slot) - first_slot, start, len }
    }

    /// The tokens of this slot's sequence, along axis 2.
    fn part<T: Element, const R: usize>(
        self,
        all: &Tensor<T, R>,
        offsets: &Tensor<i32, 1>,
    ) -> &Tensor<T, R> {
        all.narrow(2, offsets.at([self.sequence])..offsets.at([self.sequence + 1]))
    }

    /// The [`part`](Self::part) of each tensor that a gradient needs.
    fn parts<'a, T: Element>(
        self,
        numbers: [&'a Tensor<f32, 3>; 3],
        [q, k, v, d_out]: [&'a Tensor<T, 4>; 4],
        [query_offsets, key_offsets]: [&Tensor<i32, 1>; 2],
    ) -> ([&'a Tensor<f32, 3>; 3], [&'a Tensor<T, 4>; 4]) {
        let numbers = numbers.map(|all| self.part(all, query_offsets));
        let [q, d_out] = [q, d_out].map(|all| self.part(all, query_offsets));
        let [k, v] = [k, v].map(|all| self.part(all, key_offsets));
        (numbers, [q, k, v, d_out])
    }

    /// Only one block stores to each element. `Atomic` is how safe code writes rows that data names.
    fn store<T: Float, const M: usize, const D: usize>(
        self,
        out: Atomic<T, 4>,
        head: usize,
        gradient: Tile<f32, S![M, D]>,
    ) {
        let rows = positions::<S![M, 1]>(self.tile, M);
        let index = (0usize, head, rows + self.start, Tile::<usize, S![1, D]>::iota());
        out.masked(rows < self.len).store(index, gradient.cast::<T>());
    }
}

/// The grid has a block for each slot of the queries, and each of their heads.
#[tile_kernel]
pub(super) fn packed_queries_kernel<
    T: Float + Mma,
    const M: usize,
    const N: usize,
    const D: usize,
>(
    dq: Atomic<T, 4>,
    numbers: [&Tensor<f32, 3>; 3],
    inputs: [&Tensor<T, 4>; 4],
    labels: &Tensor<i32, 1>,
    [query_offsets, key_offsets]: [&Tensor<i32, 1>; 2],
    window: Option<i32>,
    factor: f32,
) {
    let [_, head, _] = block_index();
    let slot = Slot::own::<M>(labels, query_offsets);
    if slot.tile * M < slot.len {
        let (numbers, inputs) = slot.parts(numbers, inputs, [query_offsets, key_offsets]);
        let index = [0, head, slot.tile];
        let gradient = query_gradient::<T, M, N, D>(numbers, inputs, index, window, true, factor);
        slot.store(dq, head, gradient);
    }
}

/// The grid has a block for each slot of the keys, and each of their heads.
#[tile_kernel]
pub(super) fn packed_keys_kernel<T: Float + Mma, const M: usize, const N: usize, const D: usize>(
    [dk, dv]: [Atomic<T, 4>; 2],
    numbers: [&Tensor<f32, 3>; 3],
    inputs: [&Tensor<T, 4>; 4],
    labels: &Tensor<i32, 1>,
    [query_offsets, key_offsets]: [&Tensor<i32, 1>; 2],
    window: Option<i32>,
    factor: f32,
) {
    let [_, head, _] = block_index();
    let slot = Slot::own::<N>(labels, key_offsets);
    if slot.tile * N < slot.len {
        let (numbers, inputs) = slot.parts(numbers, inputs, [query_offsets, key_offsets]);
        let index = [0, head, slot.tile];
        // No key needs a mask. But with none in the loop, `tileiras` loads so far ahead that it spills.
        let masks_keys = if window.is_some() { false } else { true };
        let [for_keys, for_values] =
            key_gradients::<T, M, N, D>(None, numbers, inputs, index, window, masks_keys, factor);
        slot.store(dk, head, for_keys);
        slot.store(dv, head, for_values);
    }
}

/// Stores zeros to each tile with a token that is in no sequence. It runs before the kernels above.
#[tile_kernel]
pub(super) fn clear_kernel<T: Float, const M: usize, const D: usize>(
    gradient: Band<T, S![1, 1, M, D], 1>,
    offsets: &Tensor<i32, 1>,
) {
    let first = gradient.index()[2] * M;
    let end = (first + M).min(gradient.shape()[2]);
    let is_covered = offsets.len() > 0
        && offsets.at([0]) as usize <= first
        && end <= offsets.at([offsets.len() - 1]) as usize;
    if !is_covered {
        for head in 0..gradient.count() {
            gradient.tile(head).store(Tile::zeros());
        }
    }
}
