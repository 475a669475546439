//! A [`Dealt`] output that offsets cut into segments, such as the sequences of a packed batch.
//!
//! Each block walks through all the offsets, and takes its share of each segment's tiles:
//!
//! ```text
//! for s in 0..offsets.len() - 1 carrying next, ok {  `next` is the block that gets the next tile
//!     ok &= offsets[s] <= offsets[s + 1] <= rows of y
//!     part = y.narrow(0, if ok { offsets[s]..offsets[s + 1] } else { 0..0 })
//!     for number in (block - next) mod blocks .. tiles of part, in steps of blocks {
//!         the user's body
//!     }
//!     next = (next + tiles of part) mod blocks
//! }
//! assert ok
//! ```
//!
//! So a block that writes a segment has seen that no offset up to its end falls. Two segments that
//! are written therefore never overlap, whatever the offsets hold.
//!
//! The check comes last because a loop that can stop is no `for`. Around a loop of products, that has `ptxas`
//! wait for each of Hopper's matrix instructions in turn, which takes a sixth longer.

use super::{Dealt, In, Out};
use crate::{
    Axis, Element, Integer, LowerErrorKind, Range, Scalar, Value,
    control::{Flow, Iterate, Label, Vars, WithOwn, branch, labeled, range, run_loop},
    trace::{Binary, Counter, Dims, Grant, Handle, Tracer, Ty, Val, Window, grid, trace},
};
use cutile_ir::Predicate;
use std::marker::PhantomData;

/// What [`Dealt::segments`] gives, for a `for` to loop over.
#[must_use]
pub struct Segments<T, S> {
    output: Handle,
    offsets: Handle,
    marker: PhantomData<fn() -> (T, S)>,
}

impl<T: Element, S: Axis<0>> Dealt<T, S> {
    /// Cuts axis 0 into segments, and deals out the tiles of each. Segment `s` is the rows
    /// `offsets[s]..offsets[s + 1]`, and may be empty. Rows that are in no segment are not written.
    ///
    /// `for (s, rows, out) in y.segments(offsets)` gives each of this block's tiles with the number of
    /// its segment and that range. To `out`, the segment is the whole tensor: its tiles start at the
    /// segment's first row, and end with its last. So it goes with `x.narrow(0, rows)`.
    ///
    /// The kernel stops if an offset is less than the one before, or lies past the last row. Each block
    /// reads all the offsets, so this suits up to a few thousand.
    #[track_caller]
    pub fn segments<I: Integer>(self, offsets: In<I, 1>) -> Segments<T, S> {
        trace(|t| {
            // Blocks that cut by different offsets could be given the same rows.
            if t.with_window(offsets.handle, false, |_, window| window.part.is_some()) {
                t.fail(LowerErrorKind::Unsupported {
                    what: "`segments` by a part of a tensor",
                    remedy: "narrow the offsets on the host",
                });
            }
        });
        Segments { output: self.handle, offsets: offsets.handle, marker: PhantomData }
    }
}

/// One segment, and this block's share of its tiles.
pub(crate) struct Share {
    window: Window,
    rows: [Val; 2],
    /// How many tiles it has along each axis.
    counts: Vec<Val>,
    pub(crate) numbers: Counter,
    /// The block that gets the first tile of the next segment.
    pub(crate) next_block: Val,
}

impl Share {
    /// Of the rows within `bounds`, which the tensor has. Their first tile goes to `first_block`.
    pub(crate) fn of_rows(
        t: &mut Tracer,
        mut window: Window,
        bounds: [Val; 2],
        tile: Dims,
        first_block: Val,
    ) -> Self {
        let rows = t.narrow_within(&mut window, 0, bounds);
        let grid::Deal { numbers, counts } = grid::deal(t, &window, tile);
        let Counter { start: block, end: tiles, step: blocks } = numbers;
        // A block does this for every segment, so it has only one division.
        let modulo_sum = |t: &mut Tracer, a, b| {
            let sum = t.binary(Binary::Add, a, b);
            let is_over = t.compare(Predicate::Ge, sum, blocks);
            let excess = t.select(is_over, blocks, Ty::USIZE.int(0));
            let reduced = t.binary(Binary::Sub, sum, excess);
            // This changes nothing, but lets the loop count in 32 bits.
            t.binary(Binary::Min, reduced, blocks)
        };
        let in_last_round = t.binary(Binary::Rem, tiles, blocks);
        let next_block = modulo_sum(t, first_block, in_last_round);
        let turns_before = t.binary(Binary::Sub, blocks, first_block);
        let start = modulo_sum(t, block, turns_before);
        Self { window, rows, counts, numbers: Counter { start, ..numbers }, next_block }
    }

    /// The output for the tile that has this `number`. No other iteration touches `space`.
    pub(crate) fn tile(&self, t: &mut Tracer, number: Val, space: u32) -> Window {
        let index = grid::tile_index(t, number, &self.counts, true);
        Window { index, space, grant: Grant::Dealt(number), ..self.window.clone() }
    }
}

/// The bounds of segment `number`, and whether the offsets are in order up to its end, given whether they
/// were up to its start. If they are not, the segment is empty.
fn bounds_of(
    t: &mut Tracer,
    [output, offsets]: [&Window; 2],
    number: Val,
    mut in_order: Val,
) -> ([Val; 2], Val) {
    let following = t.by(Binary::Add, number, 1);
    let [start, end] = [number, following].map(|at| {
        let offset = t.load_element_unchecked(offsets, &[at]);
        // A negative offset becomes a huge one.
        t.cast(offset, Ty::USIZE)
    });
    for (low, high) in [(start, end), (end, t.extent(output, 0))] {
        let rises = t.compare(Predicate::Le, low, high);
        in_order = t.binary(Binary::And, in_order, rises);
    }
    ([start, end].map(|bound| t.select(in_order, bound, Ty::USIZE.int(0))), in_order)
}

#[diagnostic::do_not_recommend]
impl<T: Element, S: Axis<0>> Iterate for Segments<T, S> {
    type Item = (Scalar<usize>, Range<usize>, Out<T, S>);

    #[track_caller]
    fn iterate<V: Vars>(
        self,
        vars: &mut V,
        body: &dyn Fn(&mut V, Label<()>, Self::Item) -> Flow<()>,
    ) -> Flow<()> {
        let scalar = |val: Val| Scalar::<usize>::from_handle(val.handle);
        let windows = trace(|t| {
            let output = t.with_window(self.output, None, |_, window| Some(window));
            output.zip(t.with_window(self.offsets, None, |_, window| Some(window)))
        });
        let Some((output, offsets)) = windows else { return Ok(()) };
        let space = trace(|t| t.memory.fresh_space());
        let segments = trace(|t| {
            let at_least_one = t.by(Binary::Max, t.extent(&offsets, 0), 1);
            let end = t.by(Binary::Sub, at_least_one, 1);
            Counter { start: Ty::USIZE.int(0), end, step: Ty::USIZE.int(1) }
        });

        // The user's `break` leaves both loops, by leaving this block.
        labeled(vars, &|vars, whole: Label<()>| {
            let own = (Scalar::<usize>::constant(0), Scalar::<bool>::constant(true));
            let mut carried = WithOwn { own, vars };
            run_loop(
                &mut carried,
                Some(segments),
                Some(space),
                &|carried, _: Label<()>, segment| {
                    let (first_block, in_order) = carried.own;
                    let [first_block, in_order] = [first_block.val(), in_order.val()];
                    let (bounds, in_order) =
                        trace(|t| bounds_of(t, [&output, &offsets], segment, in_order));
                    let share =
                        trace(|t| Share::of_rows(t, output.clone(), bounds, S::DIMS, first_block));
                    carried.own = (scalar(share.next_block), Scalar::from_handle(in_order.handle));
                    let own_tiles = |vars: &mut V| {
                        run_loop(vars, Some(share.numbers), Some(space), &|vars, label, number| {
                            let out = trace(|t| {
                                let window = share.tile(t, number, space);
                                t.window_handle(window)
                            });
                            let rows = range(scalar(share.rows[0]), scalar(share.rows[1]), false);
                            body(
                                vars,
                                label.breaking_to(whole),
                                (scalar(segment), rows, Out::new(out)),
                            )
                        })
                    };
                    // `tileiras` sets up a loop's TMA copies in front of it, even if it then runs no turn.
                    let Counter { start, end, .. } = share.numbers;
                    let has_tiles = trace(|t| t.compare(Predicate::Lt, start, end));
                    branch(
                        Scalar::<bool>::from_handle(has_tiles.handle),
                        carried.vars,
                        &own_tiles,
                        &|_| Ok(()),
                    )
                },
            )?;
            let in_order = carried.own.1.val();
            trace(|t| {
                let [name, offsets] = [&output, &offsets].map(|window| t.tensor(window).name);
                let message = format!(
                    "the offsets in `{offsets}` must not fall, nor lie past the rows of `{name}`"
                );
                t.check(in_order, &message);
            });
            Ok(())
        })
    }
}
