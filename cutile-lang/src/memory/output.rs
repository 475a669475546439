//! Outputs that are shared out among blocks, so that no two write one element.

use super::{Padding, Place, Window, access_hints, handle_type, input::extent, order, tiles::pad};
use crate::{
    Axis, Element, Scalar, Shape, Tile, Value,
    control::{Flow, Iterate, Label, Vars, run_loop},
    trace::{Binary, Counter, Dims, Handle, Tracer, Ty, Val, trace},
    value::apply,
};
use std::marker::PhantomData;

handle_type! {
    /// One tile of an output, which this block alone reads and writes.
    ///
    /// As a kernel's parameter it gives each block one tile, and so decides the grid.
    ///
    #[doc = include_str!("../../docs/out.md")]
    Out[T, S][T, S] (T, S)
}

handle_type! {
    /// All the tiles along axis `A` of an output, which this block alone reads and writes.
    ///
    /// As a kernel's parameter it gives each block one band, and so decides the grid.
    ///
    #[doc = include_str!("../../docs/band.md")]
    Band[T, S, const A: usize][T, S, A] (T, S)
}

/// An output whose tiles are dealt to persistent blocks, in an order that suits the cache.
///
/// `for out in dealt` gives this block's tiles, each as an [`Out`]. The grid fills the GPU once,
/// unless the launch gives another.
///
#[doc = include_str!("../../docs/dealt.md")]
pub struct Dealt<T, S> {
    pub(crate) handle: Handle,
    pub(crate) marker: PhantomData<fn() -> (T, S)>,
}

/// What gives a block the tile of an [`Out`]. Host code can keep the handle past the branch or loop
/// in which that holds, so each access makes sure of it again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Grant {
    Grid,
    /// A check of the index along this axis. One that repeats an earlier check is removed later.
    Band(usize),
    /// The loop that has this counter.
    Dealt(Val),
}

/// The tile that `window` was granted.
pub(super) fn granted(t: &mut Tracer, window: Window, tile: Dims) -> Place {
    match window.grant {
        Grant::Grid => {}
        Grant::Band(axis) => {
            let count = t.tile_count(&window, tile, axis);
            t.check_index(&window, "tile index", axis, window.index[axis], count);
        }
        Grant::Dealt(counter) => _ = t.value(counter),
    }
    Place { index: window.index.clone(), window, tile }
}

impl<T: Element, S: Shape> Out<T, S> {
    /// The tile's number along each axis.
    #[track_caller]
    pub fn index(self) -> S::Array<Scalar<usize>> {
        S::array(|axis| apply(|t| t.through(self.handle, |_, window| window.index[axis])))
    }

    /// The whole tensor's number of elements along each axis.
    #[track_caller]
    pub fn shape(self) -> S::Array<Scalar<usize>> {
        S::array(|axis| extent(self.handle, axis))
    }

    /// Which lanes lie inside the tensor.
    #[track_caller]
    pub fn mask(self) -> Tile<bool, S> {
        apply(|t| self.access(t, |t, place| t.lanes_inside(&place)))
    }

    /// Chooses what lanes outside the tensor read as, as [`Tiles::pad`](crate::Tiles::pad) does.
    #[track_caller]
    pub fn pad(self, padding: Padding) -> Self {
        Self::new(pad::<T>(self.handle, padding))
    }

    /// What the tile holds now. Lanes outside the tensor are padded with zeros.
    #[track_caller]
    pub fn load(self) -> Tile<T, S> {
        apply(|t| self.access(t, Tracer::load))
    }

    /// Writes the tile. Lanes outside the tensor are dropped.
    #[track_caller]
    pub fn store(self, tile: Tile<T, S>) {
        trace(|t| {
            t.with_window(self.handle, (), |t, window| {
                let place = granted(t, window, S::DIMS);
                t.store(&place, tile.val());
            });
        });
    }

    access_hints!();

    fn access(self, t: &mut Tracer, emit: fn(&mut Tracer, Place) -> Val) -> Val {
        t.through(self.handle, |t, window| {
            let place = granted(t, window, S::DIMS);
            emit(t, place)
        })
    }
}

impl<T: Element, S: Axis<A>, const A: usize> Band<T, S, A> {
    /// The number of the band's first tile along each axis. Along `A` it is zero.
    #[track_caller]
    pub fn index(self) -> S::Array<Scalar<usize>> {
        Out::<T, S>::new(self.handle).index()
    }

    /// The whole tensor's number of elements along each axis.
    #[track_caller]
    pub fn shape(self) -> S::Array<Scalar<usize>> {
        Out::<T, S>::new(self.handle).shape()
    }

    /// The number of tiles in the band.
    #[track_caller]
    pub fn count(self) -> Scalar<usize> {
        apply(|t| t.through(self.handle, |t, window| t.tile_count(&window, S::DIMS, A)))
    }

    /// Tile number `k` of the band. The kernel stops if there is none.
    #[track_caller]
    pub fn tile(self, k: Scalar<usize>) -> Out<T, S> {
        Out::new(trace(|t| {
            t.change_window(self.handle, |t, window| {
                (window.index[A], window.grant) = (k.val(), Grant::Band(A));
                granted(t, window.clone(), S::DIMS);
            })
        }))
    }
}

impl<T: Element, S: Shape> Dealt<T, S> {
    /// The whole tensor's number of elements along each axis.
    #[track_caller]
    pub fn shape(&self) -> S::Array<Scalar<usize>> {
        Out::<T, S>::new(self.handle).shape()
    }
}

impl<T: Element, S: Shape> Iterate for Dealt<T, S> {
    type Item = Out<T, S>;

    #[track_caller]
    fn iterate<V: Vars>(
        self,
        vars: &mut V,
        body: &dyn Fn(&mut V, Label<()>, Out<T, S>) -> Flow<()>,
    ) -> Flow<()> {
        let unset = Ty::USIZE.unset();
        let nothing = (Counter { start: unset, end: unset, step: unset }, Vec::new(), 0);
        let (counter, counts, space) =
            trace(|t| t.with_window(self.handle, nothing, |t, w| deal(t, &w, S::DIMS)));
        run_loop(vars, Some(counter), Some(space), &|vars, label, number| {
            let handle = trace(|t| {
                t.change_window(self.handle, |t, window| {
                    window.index = order::tile_index(t, number, &counts, true);
                    (window.space, window.grant) = (space, Grant::Dealt(number));
                })
            });
            body(vars, label, Out::new(handle))
        })
    }
}

/// The numbers of this block's tiles, the count of tiles along each axis, and a space for one tile.
pub(crate) fn deal(t: &mut Tracer, window: &Window, tile: Dims) -> (Counter, Vec<Val>, u32) {
    let counts: Vec<Val> = (0..tile.len()).map(|axis| t.tile_count(window, tile, axis)).collect();
    let total =
        counts.iter().fold(Ty::USIZE.int(1), |total, &count| t.binary(Binary::Mul, total, count));
    // The launch refuses more, and the bound lets the loop count in 32 bits.
    let end = t.by(Binary::Min, total, order::MAX_DEALT_TILES.into());
    let counter = Counter { start: order::block_id(t)[0], end, step: order::block_count(t)[0] };
    (counter, counts, t.memory.fresh_space())
}
