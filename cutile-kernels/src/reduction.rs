//! Reduces each row of a batch of matrices to a few numbers, in one level or two.
//!
//! A block takes `R` rows, and loops over their tiles. Each lane keeps the *state* of the elements that
//! pass through it, such as their sum, and the lanes are combined once, at the end.
//!
//! A few long rows would leave most of the GPU idle. So they are cut into *pieces*, with a block for
//! each, and a second launch combines the pieces' states. The order is fixed, and so are the bits:
//!
//! ```text
//! row         1 2 3 4 | 5 6 7 8 | 9 1
//! pieces           10 |      26 |  10
//! result                           46
//! ```

use crate::{
    gpu::{Gpu, launch_ranges},
    ragged::{first_column, gather_line, gather_tile},
    rows::{
        TILE_AREA, coarse_width, lies_by_columns, looping_width, with_coarse_row_tile,
        with_small_row_tile,
    },
};
use cutile_runtime::{AsTensorMut, TensorMut, View, prelude::*};
use std::marker::PhantomData;

/// The second launch holds all the pieces of a row in one tile.
const MAX_PIECES: usize = 4096;

/// A way to reduce elements to a state of `K` numbers.
#[tile_fn]
pub(crate) trait Reduction<const K: usize>: 'static {
    /// What stands for an element outside the rows.
    const NOTHING: f32;

    /// The state of no elements.
    fn start<S: Shape>() -> [Tile<f32, S>; K];

    /// Takes one more element into each lane.
    fn add<const R: usize, const N: usize>(
        state: [Tile<f32, S![R, N]>; K],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; K];

    /// Combines the states of each row.
    fn across<const R: usize, const N: usize>(
        states: [Tile<f32, S![R, N]>; K],
    ) -> [Tile<f32, S![R, 1]>; K];

    /// What a state comes to.
    fn result<U: Element, S: Shape>(state: [Tile<f32, S>; K]) -> Tile<U, S> {
        state[0].cast()
    }
}

/// One tile of some rows.
#[tile_struct]
#[derive(Clone, Copy)]
pub(crate) struct Elements<const R: usize, const N: usize> {
    pub(crate) values: Tile<f32, S![R, N]>,
    /// Which columns belong to the rows. The others hold [`Reduction::NOTHING`].
    pub(crate) inside: Tile<bool, S![1, N]>,
    /// The low 32 bits of each lane's column.
    pub(crate) columns: Tile<u32, S![1, N]>,
    /// The first element of each row.
    pub(crate) origin: Tile<f32, S![R, 1]>,
}

/// The results of `R` rows.
type Results<U, const R: usize> = Out<U, S![1, R, 1]>;
/// The states of one piece of `R` rows.
type States<const R: usize> = Band<f32, S![1, R, 1, 1], 3>;

/// Where a block's rows lie: the batch, the tile of rows, and the piece. It has one of the two outputs.
#[tile_fn]
fn place<U: Element, const R: usize>(
    results: Option<Results<U, R>>,
    states: Option<States<R>>,
) -> [usize; 3] {
    let mut place = [0; 3];
    if let Some(results) = results {
        place = results.index();
    }
    if let Some(states) = states {
        let [batch, i, piece, _] = states.index();
        place = [batch, i, piece];
    }
    place
}

/// Stores the results of some rows, or their states.
#[tile_fn]
fn store<U: Element, F: Reduction<K>, const K: usize, const R: usize>(
    results: Option<Results<U, R>>,
    states: Option<States<R>>,
    state: [Tile<f32, S![R, 1]>; K],
) {
    if let Some(results) = results {
        results.store(F::result::<U, S![R, 1]>(state).reshape());
    }
    if let Some(states) = states {
        for at in (0..K).unroll() {
            states.tile(at).store(state[at].reshape());
        }
    }
}

/// The states of tile `i` of the rows, from what [`Reducer::states`] gives.
#[tile_fn]
pub(crate) fn load_state<const K: usize, const R: usize>(
    states: &Tensor<f32, 2>,
    i: usize,
) -> [Tile<f32, S![R, 1]>; K] {
    let mut state = [Tile::zeros(); K];
    for at in (0..K).unroll() {
        state[at] = states.tiles::<S![R, 1]>().load([i, at]);
    }
    state
}

/// Reduces one piece of some rows of `x`, each element times its column's entry in `factors`.
///
/// `line`, if it is given, is all of `x`, as whole tiles and the rest, and `R` is 1. Those tiles are aligned
/// wherever a row starts. With no `tiles_per_piece` a piece is one tile, and there is no loop to hold registers.
#[tile_kernel]
fn piece_kernel<
    T: Element,
    U: Element,
    F: Reduction<K>,
    const K: usize,
    const R: usize,
    const N: usize,
>(
    results: Option<Results<U, R>>,
    states: Option<States<R>>,
    x: &Tensor<T, 3>,
    line: Option<[&Tensor<T, 1>; 2]>,
    factors: Option<&Tensor<T, 2>>,
    tiles_per_piece: Option<usize>,
) {
    let [batch, i, piece] = place::<U, R>(results, states);
    let [_, rows, width] = x.shape();
    let count = tiles_per_piece.unwrap_or(1);
    let first = piece * count;
    let lanes = Tile::<u32, S![1, N]>::iota();
    let nothing = const { F::NOTHING };
    let matrix = x.select(0, batch);
    let origin = first_column::<T, R>(matrix, i);
    let mut state = F::start::<S![R, N]>();
    if let Some([whole_tiles, rest]) = line {
        let tiles = whole_tiles.tiles::<S![N]>();
        let start = (batch * rows + i) * width;
        let elements = |k: usize, values: Tile<f32, S![N]>| {
            // A lane before the row's start wraps round to a great column, so one test masks both ends.
            let columns = lanes.wrapping_add((k * N).wrapping_sub(start) as u32);
            let inside = columns < width as u32;
            Elements { values: inside.select(values, nothing).broadcast(), inside, columns, origin }
        };
        let first = start / N + first;
        let end = (start + width).div_ceil(N).min(first + count);
        let last = tiles.count(0);
        for k in first..end.min(last) {
            state = F::add(state, elements(k, tiles.load([k]).cast()));
        }
        if first <= last && last < end {
            state = F::add(state, elements(last, gather_line::<T, N>(rest, 0)));
        }
    } else {
        let factors = factors.map(|all| all.select(0, batch));
        let elements = |k: usize| {
            let mut values = gather_tile::<T, R, N>(matrix, [i, k], nothing).cast::<f32>();
            if let Some(factors) = factors {
                values *= gather_line::<T, N>(factors, k);
            }
            let inside = lanes < (width - k * N).min(N) as u32;
            Elements { values, inside, columns: lanes.wrapping_add((k * N) as u32), origin }
        };
        if tiles_per_piece.is_none() {
            state = F::add(state, elements(first));
        } else {
            for k in first..(first + count).min(width.div_ceil(N)) {
                state = F::add(state, elements(k));
            }
        }
    }
    store::<U, F, K, R>(results, states, F::across(state));
}

/// Combines the states of up to `N` pieces of some rows.
#[tile_kernel]
fn merge_kernel<U: Element, F: Reduction<K>, const K: usize, const R: usize, const N: usize>(
    results: Option<Results<U, R>>,
    states: Option<States<R>>,
    pieces: &Tensor<f32, 4>,
) {
    let [batch, i, _] = place::<U, R>(results, states);
    let mut state = F::start::<S![R, N]>();
    let tiles = pieces.tiles::<S![1, R, N, 1]>().pad(Padding::Zero);
    let inside = tiles.mask([batch, i, 0, 0]).reshape::<S![R, N]>();
    for at in (0..K).unroll() {
        state[at] = inside.select(tiles.load([batch, i, 0, at]).reshape::<S![R, N]>(), state[at]);
    }
    store::<U, F, K, R>(results, states, F::across(state));
}

/// The reduction `F` of the last axis of `x`, which is `[batches, rows, columns]` and has a column.
///
/// If the rows may be `SHORT`, it has a tile for each width. Otherwise it takes a [`coarse_width`].
pub(crate) struct Reducer<'a, T, F, const K: usize, const SHORT: bool = false> {
    device: &'a Device,
    x: &'a Tensor<T, 3>,
    factors: Option<&'a Tensor<T, 2>>,
    /// The columns of a tile.
    width: usize,
    reduction: PhantomData<F>,
}

/// Where a launch leaves what it finds.
enum Target<'a, U> {
    /// `[batches, rows, 1]`
    Results(&'a mut TensorMut<U, 3>),
    /// `[batches, rows, pieces, K]`
    States(&'a mut Tensor<f32, 4>),
}

/// Evaluates `$launch` with `$results` and `$states` set to the two outputs for `$target`.
macro_rules! with_outputs {
    ($target:expr, |$results:ident, $states:ident| $launch:expr) => {{
        let mut results = None;
        let mut states = None;
        match $target {
            Target::Results(tensor) => results = Some(tensor),
            Target::States(tensor) => states = Some(tensor),
        }
        let $results = results.map(|tensor| tensor as _);
        let $states = states.map(|tensor| tensor as _);
        $launch
    }};
}

impl<'a, T: Element, F: Reduction<K>, const K: usize, const SHORT: bool>
    Reducer<'a, T, F, K, SHORT>
{
    pub(crate) fn new(device: &'a Device, x: &'a Tensor<T, 3>) -> Self {
        let [_, rows, columns] = x.shape();
        let [_, down, across] = x.strides();
        let width_for = if SHORT { looping_width } else { coarse_width };
        let mut width = width_for([rows, columns], [down, across]);
        // Many short rows that lie side by side are best kept each within a thread, by the tallest tile.
        let is_tall = lies_by_columns([rows, columns], [down, across]) && rows >= 64 * TILE_AREA;
        if SHORT
            && is_tall
            && !Gpu::of(device).should_split(x.len() * size_of::<T>(), columns.div_ceil(2))
            && columns <= 32
        {
            width = 2;
        }
        Self { device, x, factors: None, width, reduction: PhantomData }
    }

    /// Multiplies each column by its element of `factors`, which is `[batches, columns]`.
    pub(crate) fn times(self, factors: &'a Tensor<T, 2>) -> Self {
        Self { factors: Some(factors), ..self }
    }

    /// Stores the result of each row in `y`, which is `[batches, rows, 1]`.
    pub(crate) fn results<U: Element>(self, y: &mut TensorMut<U, 3>) -> Result<(), Error> {
        let [batches, rows, columns] = self.x.shape();
        let tile_rows = TILE_AREA / self.width;
        let most_pieces = columns.div_ceil(self.width).min(MAX_PIECES) + 1;
        for rows in launch_ranges(rows, tile_rows, most_pieces) {
            for batches in launch_ranges(batches, 1, rows.len().div_ceil(tile_rows) * most_pieces) {
                let x = self.x.slice((batches.clone(), rows.clone(), ..))?;
                let factors = self.factors.map(|all| all.narrow(0, batches.clone())).transpose()?;
                let mut y = y.slice_mut((batches, rows.clone(), ..))?;
                let part =
                    Reducer::<T, F, K, SHORT> { x: &*x, factors: factors.as_deref(), ..self };
                part.reduce(Target::Results(y.as_tensor_mut()))?;
            }
        }
        Ok(())
    }

    /// The state of each row, as `[batches × rows, K]`.
    pub(crate) fn states(self) -> Result<Tensor<f32, 2>, Error> {
        let mut states = self.scratch(1)?;
        self.reduce::<T>(Target::States(&mut states))?;
        let rows = states.len() / K;
        states.into_shape([rows, K])
    }

    /// The state of each tile, as `[batches, rows, tiles, K]`.
    pub(crate) fn states_of_tiles(self) -> Result<Tensor<f32, 4>, Error> {
        let mut states = self.scratch(self.x.shape()[2].div_ceil(self.width))?;
        self.reduce_pieces::<T>(Target::States(&mut states), None, 1)?;
        Ok(states)
    }

    fn scratch(&self, pieces: usize) -> Result<Tensor<f32, 4>, Error> {
        let [batches, rows, _] = self.x.shape();
        self.device.empty([batches, rows, pieces, K])
    }

    /// All of `x` as one line, where that is the only way to load its long rows in whole vectors.
    fn line(&self) -> Option<(View<'a, T, 1>, View<'a, T, 1>)> {
        let columns = self.x.shape()[2];
        let is_unaligned = !(columns * size_of::<T>()).is_multiple_of(16);
        // The kernel counts columns in 32 bits.
        let is_long = self.width == TILE_AREA && (4 * TILE_AREA..1 << 31).contains(&columns);
        let suits = is_unaligned && is_long && self.factors.is_none() && self.x.is_contiguous();
        let len = self.x.len();
        if suits { self.x.reshape([len]).ok()?.split(0, len - len % TILE_AREA).ok() } else { None }
    }

    fn reduce<U: Element>(&self, target: Target<'_, U>) -> Result<(), Error> {
        let line = self.line();
        let line = line.as_ref().map(|(whole_tiles, rest)| [&**whole_tiles, &**rest]);
        // In a line, a row may start in the middle of a tile.
        let tiles = self.x.shape()[2].div_ceil(self.width) + usize::from(line.is_some());
        let gpu = Gpu::of(self.device);
        let bytes = self.x.len() * size_of::<T>();
        if !gpu.should_split(bytes, tiles) {
            return self.reduce_pieces(target, line, tiles);
        }
        // With several waves of blocks, it matters little how full the last is.
        // But a block of many rows has many states to store.
        let waves = if self.width < TILE_AREA / 16 { 2 } else { 4 };
        let tiles_per_piece = (gpu.steps(bytes) / waves).max(tiles.div_ceil(MAX_PIECES));
        let mut pieces = self.scratch(tiles.div_ceil(tiles_per_piece))?;
        self.reduce_pieces::<U>(Target::States(&mut pieces), line, tiles_per_piece)?;

        let launch = with_outputs!(target, |results, states| match pieces.shape()[2] {
            ..=32 => merge_kernel::<U, F, K, 16, 32>(results, states, &pieces),
            33..=512 => merge_kernel::<U, F, K, 1, 512>(results, states, &pieces),
            _ => merge_kernel::<U, F, K, 1, MAX_PIECES>(results, states, &pieces)
                .hints(Hints::new().worker_warps(8)),
        });
        launch.launch(self.device)
    }

    fn reduce_pieces<U: Element>(
        &self,
        target: Target<'_, U>,
        line: Option<[&Tensor<T, 1>; 2]>,
        tiles_per_piece: usize,
    ) -> Result<(), Error> {
        let Self { x, factors, .. } = *self;
        let tiles_per_piece = Some(tiles_per_piece).filter(|&tiles| tiles > 1);
        let launch = with_outputs!(target, |results, states| {
            macro_rules! among {
                ($tiles:ident) => {
                    $tiles!(self.width, |R, N| {
                        piece_kernel::<T, U, F, K, R, N>(
                            results,
                            states,
                            x,
                            line,
                            factors,
                            tiles_per_piece,
                        )
                    })
                };
            }
            if SHORT { among!(with_small_row_tile) } else { among!(with_coarse_row_tile) }
        });
        launch.launch(self.device)
    }
}

/// The sum of the elements.
pub(crate) struct Sum;

#[tile_fn]
impl Reduction<1> for Sum {
    const NOTHING: f32 = 0.0;

    fn start<S: Shape>() -> [Tile<f32, S>; 1] {
        [Tile::zeros()]
    }

    fn add<const R: usize, const N: usize>(
        [sum]: [Tile<f32, S![R, N]>; 1],
        elements: Elements<R, N>,
    ) -> [Tile<f32, S![R, N]>; 1] {
        [sum + elements.values]
    }

    fn across<const R: usize, const N: usize>(
        [sums]: [Tile<f32, S![R, N]>; 1],
    ) -> [Tile<f32, S![R, 1]>; 1] {
        [sums.sum::<1>()]
    }
}

/// A matrix as a batch of one.
pub(crate) fn as_batch<T>(x: &Tensor<T, 2>) -> Result<View<'_, T, 3>, Error> {
    let [rows, columns] = x.shape();
    x.reshape([1, rows, columns])
}
