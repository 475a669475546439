//! Steps that write outputs.

use super::{
    Generator,
    control::Index,
    values::{Bounded, SMALL, exact_range},
};
use crate::{
    memory::{atomic, segments::Share},
    parameter::Role,
    trace::{
        Binary, Counter, Dims, Exit, Place, Ty, Val,
        grid::{self, Deal},
    },
};
use cutile_ir::Padding;
use fastrand::Rng;

/// How the blocks share out the outputs.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    /// Each is an `Out` or a `Band`, with these numbers of tiles along its first two axes.
    Owned([u32; 2]),
    /// The launch gives these numbers of blocks along x and y, and stores are `unsafe` or `Dealt`.
    Given([u32; 2]),
}

impl Sharing {
    pub(super) fn draw(random: &mut Rng) -> Self {
        let counts = [random.u32(1..=3), if random.u32(..4) == 0 { 2 } else { 1 }];
        if random.u32(..3) == 0 { Self::Given(counts) } else { Self::Owned(counts) }
    }

    pub(super) fn grid(self) -> [u32; 3] {
        match self {
            Self::Owned([rows, columns]) => [rows * columns, 1, 1],
            Self::Given([x, y]) => [x, y, 1],
        }
    }
}

impl Generator<'_> {
    /// Stores the last tile of a chain.
    pub(super) fn store_result(&mut self, tile: Bounded) {
        if matches!(self.sharing, Sharing::Given([_, 1])) && self.one_in(2) {
            if self.one_in(3) && !tile.dims().is_empty() {
                self.store_segments(tile);
            } else {
                self.store_dealt(tile);
            }
        } else {
            keep(self, tile);
        }
    }

    /// A tile of a new output that this block alone uses. It holds small numbers at first.
    fn own_place(&mut self, ty: Ty) -> Place {
        let counter = self.counters.last().copied().filter(|_| !self.one_in(3));
        let mut tile = ty.dims;
        let mut index = vec![Index::ZERO; tile.len()];
        let role = match self.sharing {
            Sharing::Owned(counts) => {
                let shared_axes = if counts[1] > 1 { 2 } else { 1 };
                tile = tile.padded(shared_axes);
                index.resize(tile.len(), Index::ZERO);
                (0..shared_axes).for_each(|axis| index[axis].count = counts[axis]);
                let band = counter.zip(self.random.choice(shared_axes..tile.len()));
                band.inspect(|&(counter, axis)| index[axis] = counter);
                Role::Owned { tile, band: band.map(|(_, axis)| axis) }
            }
            Sharing::Given(_) => {
                self.t.function.may_race = true;
                for along in counter.into_iter().chain([self.block]) {
                    let axis = self.random.usize(..tile.len());
                    index[axis] = along;
                }
                Role::Shared
            }
        };
        let counts: Vec<u32> = index.iter().map(|index| index.count).collect();
        let extents = self.extents(tile, &counts);
        let contents = self.contents(ty, SMALL);
        let mut window = self.tensor(ty, &extents, role, contents);
        window.padding = Some(Padding::Zero);
        let mut index = Index::vals(&index);
        if let Role::Owned { band, .. } = role {
            let granted = (0..tile.len()).filter(|&axis| Some(axis) != band);
            granted.for_each(|axis| index[axis] = window.index[axis]);
        }
        let place = Place { window, tile, index };
        if !matches!(role, Role::Owned { band: None, .. }) {
            self.t.check_place(&place);
        }
        place
    }

    fn store_to(&mut self, place: &Place, tile: Val) {
        let tile = self.t.reshape(tile, place.tile);
        self.t.store(place, tile);
    }

    fn load_from(&mut self, place: &Place, shape: Dims) -> Val {
        let loaded = self.t.load(place.clone());
        self.t.reshape(loaded, shape)
    }

    /// `for out in dealt { out.store(..) }`, with a few steps in the loop.
    fn store_dealt(&mut self, tile: Bounded) {
        let ty = tile.ty();
        let mut counts = vec![1; ty.dims.len()];
        counts.iter_mut().rev().take(2).for_each(|count| *count = self.random.u32(1..=3));
        let extents = self.extents(ty.dims, &counts);
        let contents = self.contents(ty, SMALL);
        let mut window = self.tensor(ty, &extents, Role::Dealt(ty.dims), contents);

        let Deal { numbers: bounds, counts: tiles } = grid::deal(self.t, &window, ty.dims);
        let space = self.t.memory.fresh_space();
        let mut open = self.t.open_loop(&[], Some(bounds));
        open.notes.fresh_space = Some(space);
        window.space = space;
        let number = open.counter.map_or(bounds.start, |(_, number)| number);
        let index = grid::tile_index(self.t, number, &tiles, true);
        let counter = Index { val: number, count: counts.iter().product() };
        let result = self.nested_chain(tile, Some(counter), exact_range(ty));
        self.t.store(&Place { window, tile: ty.dims, index }, result.val);
        self.t.jump(Exit::Continue(open.target), Vec::new());
        self.t.close_loop(open);
    }

    /// `for (_, _, out) in dealt.segments(..) { out.store(..) }`. The first segment is empty, and each
    /// is longer than the one before, until the tensor ends.
    fn store_segments(&mut self, tile: Bounded) {
        const SEGMENTS: u32 = 4;
        let ty = tile.ty();
        let mut counts = vec![1; ty.dims.len()];
        counts[ty.dims.len() - 1] = self.random.u32(1..=2);
        counts[0] = self.random.u32(1..=4);
        let extents = self.extents(ty.dims, &counts);
        let contents = self.contents(ty, SMALL);
        let window = self.tensor(ty, &extents, Role::Dealt(ty.dims), contents);
        let growth = self.random.u32(1..=ty.dims[0]);
        let growth = self.parameter(Ty::USIZE, growth);
        let space = self.t.memory.fresh_space();

        let [zero, one, end] = [0, 1, SEGMENTS].map(|number| Ty::USIZE.int(number.into()));
        let mut segments = self.t.open_loop(&[zero], Some(Counter { start: zero, end, step: one }));
        segments.notes.fresh_space = Some(space);
        let segment = segments.counter.map_or(zero, |(_, number)| number);
        // Segment `s` starts at the row `s · (s - 1) · growth`.
        let bounds = [Binary::Sub, Binary::Add].map(|towards| {
            let neighbour = self.t.by(towards, segment.with_sign(true), 1).with_sign(false);
            let steps = self.t.binary(Binary::Mul, segment, neighbour);
            let row = self.t.binary(Binary::Mul, steps, growth);
            self.t.binary(Binary::Min, row, self.t.extent(&window, 0))
        });
        let share = Share::of_rows(self.t, window, bounds, ty.dims, segments.state[0]);
        self.counters.push(Index { val: segment, count: SEGMENTS });

        let mut tiles = self.t.open_loop(&[], Some(share.numbers));
        tiles.notes.fresh_space = Some(space);
        let number = tiles.counter.map_or(zero, |(_, number)| number);
        let window = share.tile(self.t, number, space);
        let counter = Index { val: number, count: counts.iter().product() };
        let result = self.nested_chain(tile, Some(counter), exact_range(ty));
        self.t.store(&Place { index: window.index.clone(), window, tile: ty.dims }, result.val);
        self.t.jump(Exit::Continue(tiles.target), Vec::new());
        self.t.close_loop(tiles);

        self.counters.pop();
        self.t.jump(Exit::Continue(segments.target), vec![share.next_block]);
        self.t.close_loop(segments);
    }

    /// A position for each lane of `shape` that no other lane or block has, and how many there are.
    pub(super) fn own_positions(&mut self, shape: Dims) -> (Val, usize) {
        let lanes = shape.elements() as u32;
        let line = self.t.positions(Ty::I32.shaped(Dims::of(&[lanes])), 0);
        // An odd factor permutes the numbers below a power of two.
        let factor = self.pick(&[1, 1, 3, 37]);
        let spread = self.t.by(Binary::Mul, line, factor);
        let spread = self.t.by(Binary::And, spread, i128::from(lanes) - 1);
        let block = self.t.cast(self.block.val, Ty::I32);
        let first = self.t.by(Binary::Mul, block, lanes.into());
        let positions = self.t.binary(Binary::Add, spread, first);
        (self.t.reshape(positions, shape), (lanes * self.block.count) as usize)
    }
}

/// Stores the tile, and goes on with it.
pub(super) fn keep(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let place = g.own_place(tile.ty());
    g.store_to(&place, tile.val);
    tile
}

/// Stores the tile, and goes on with what the output holds before or after that.
pub(super) fn through_memory(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let place = g.own_place(tile.ty());
    if g.one_in(2) {
        g.store_to(&place, tile.val);
        return tile.moved(g.load_from(&place, tile.dims()));
    }
    g.tiles.push(tile);
    let before = Bounded { val: g.load_from(&place, tile.dims()), bound: SMALL };
    let steps = g.random.u32(1..=2);
    let changed = g.chain(before, steps);
    let after = g.fit(changed, tile.ty(), SMALL);
    g.store_to(&place, after.val);
    after
}

/// `scatter`, with a mask. It goes on with the tile, or with what a gather then finds in other lanes'
/// places, which is right only if the threads of the block wait for each other.
pub(super) fn scatter(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let (positions, count) = g.own_positions(tile.dims());
    let contents = g.contents(tile.ty(), SMALL);
    let window = g.tensor(tile.ty(), &[count], Role::Shared, contents);
    let mask = g.operand(Ty::BOOL.shaped(tile.dims()), 1);
    let (pointers, mask) = g.t.addresses(&window, &[positions], mask.val);
    g.t.function.may_race = true;
    g.t.store_lanes(pointers, tile.val, mask, window.attrs());
    if g.one_in(3) {
        return tile;
    }
    let mirrored = g.t.by(Binary::Xor, positions, tile.dims().elements() as i128 - 1);
    let (pointers, mask) = g.t.addresses(&window, &[mirrored], mask.ty.int(1));
    let found = g.t.load_lanes(pointers, mask, tile.val, window.attrs());
    Bounded { val: found, bound: tile.bound.max(SMALL) }
}

/// `store_rows` of the tile as a matrix, to rows of this block's own, and goes on with the tile.
pub(super) fn rows(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let shape = g.shape_of_rank(tile.dims().elements(), 2);
    let matrix = g.fit(tile, tile.ty().shaped(shape), tile.bound);
    let (rows, height) = g.own_positions(Dims::of(&shape[..1]));
    let column = g.index(3);
    let width = g.extents(Dims::of(&shape[1..]), &[column.count])[0];
    let contents = g.contents(tile.ty(), SMALL);
    let window = g.tensor(tile.ty(), &[height, width], Role::Shared, contents);
    atomic::store_rows(g.t, &window, rows, column.val, matrix.val);
    tile
}
