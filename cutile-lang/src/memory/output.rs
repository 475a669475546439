//! Outputs that are shared out among blocks, so that no two write one element.

use super::{Padding, access_hints, extent, handle_type, tiles::pad};
use crate::{
    Axis, Element, Scalar, Shape, Tile, Value,
    control::{Flow, Iterate, Label, Vars, run_loop},
    trace::{
        Counter, Grant, Handle, Place, Tracer, Ty, Val,
        grid::{self, Deal},
        trace,
    },
    value::apply,
};
use std::marker::PhantomData;

handle_type! {
    /// One tile of an output, which this block alone reads and writes.
    ///
    /// For a parameter `y: Out<f32, S![64, 32]>`, the host passes a `&mut Tensor<f32, 2>`. The tensor
    /// is cut into tiles of 64 by 32 elements, and the launch runs one copy of the kernel, a *block*,
    /// for each tile. So no two blocks can write the same element, and the launch needs no grid.
    /// Tiles at the tensor's edges may be partial: their lanes outside it are never stored.
    ///
    /// A kernel may have several outputs, which must have the same number of tiles along each axis.
    /// They line up from axis 0, and an axis that one of them lacks counts as one tile. So an
    /// `Out<f32, S![4]>` can hold a number for each row of an `Out<f32, S![4, 128]>`, if that tensor
    /// is at most 128 wide, or of a [`Band<f32, S![4, 128], 1>`](Band) of any width.
    ///
    #[doc = include_str!("../../docs/out.md")]
    Out[T, S][T, S] (T, S)
}

handle_type! {
    /// All the tiles along axis `A` of an output, which this block alone reads and writes.
    ///
    /// It is an [`Out`] for a kernel that walks along one axis. With a `Band<f32, S![4, 128], 1>`,
    /// the launch runs one block for every 4 rows, and each reaches the tiles of its rows with
    /// [`tile`](Self::tile).
    ///
    #[doc = include_str!("../../docs/band.md")]
    Band[T, S, const A: usize][T, S, A] (T, S)
}

/// An output whose tiles are dealt out to the blocks, so that each block writes several.
///
/// `for out in dealt` gives this block's tiles, each as an [`Out`], in an order that suits the cache.
/// The launch runs as many blocks as the GPU can run at once, unless it is given a grid. Such a kernel
/// is often called *persistent*.
///
/// Beside an [`Out`] or a [`Band`], the launch has one block for each tile of that, and the dealt tiles
/// go to those blocks. So the other output can hold one partial result for each block.
///
#[doc = include_str!("../../docs/dealt.md")]
pub struct Dealt<T, S> {
    pub(super) handle: Handle,
    marker: PhantomData<fn() -> (T, S)>,
}

impl<T: Element, S: Shape> Out<T, S> {
    /// Which tile of the tensor this is, along each axis. It counts tiles, not elements: tile
    /// `[2, 1]` of shape `S![64, 32]` starts at the element `[128, 32]`.
    #[track_caller]
    pub fn index(self) -> S::Array<Scalar<usize>> {
        S::array(|axis| apply(|t| t.through(self.handle, |_, window| window.index[axis])))
    }

    /// The shape of the whole tensor that the host passed, in elements. It is not that of the tile,
    /// which is `S`.
    ///
    /// With a tensor of 100 by 50 for `y: Out<f32, S![64, 32]>`, `let [rows, columns] = y.shape()`
    /// gives 100 and 50 in every block.
    #[track_caller]
    pub fn shape(self) -> S::Array<Scalar<usize>> {
        S::array(|axis| extent(self.handle, axis))
    }

    /// Which lanes of the tile lie inside the tensor. All do, unless the tile is at its edge.
    #[track_caller]
    pub fn mask(self) -> Tile<bool, S> {
        apply(|t| self.access(t, |t, place| t.lanes_inside(&place)))
    }

    /// Chooses what lanes outside the tensor read as, as [`Tiles::pad`](crate::Tiles::pad) does.
    #[track_caller]
    pub fn pad(self, padding: Padding) -> Self {
        Self::new(pad::<T>(self.handle, padding))
    }

    /// Reads the tile. Lanes outside the tensor read as zero, unless [`pad`](Self::pad) chose otherwise.
    #[track_caller]
    pub fn load(self) -> Tile<T, S> {
        apply(|t| self.access(t, Tracer::load))
    }

    /// Writes the tile. Lanes outside the tensor are dropped.
    #[track_caller]
    pub fn store(self, tile: Tile<T, S>) {
        trace(|t| {
            t.with_window(self.handle, (), |t, window| {
                let place = t.owned_place(window, S::DIMS);
                t.store(&place, tile.val());
            });
        });
    }

    access_hints!();

    /// Runs `emit` on the tile that this block owns.
    fn access(self, t: &mut Tracer, emit: fn(&mut Tracer, Place) -> Val) -> Val {
        t.through(self.handle, |t, window| {
            let place = t.owned_place(window, S::DIMS);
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

    /// The shape of the whole tensor that the host passed, in elements.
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
                t.check_tile_index(window, S::DIMS, A, k.val());
                window.index[A] = k.val();
                window.grant = Grant::Band(A);
            })
        }))
    }
}

impl<T: Element, S: Shape> Dealt<T, S> {
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle, marker: PhantomData }
    }

    /// The shape of the whole tensor that the host passed, in elements.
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
        let nothing =
            Deal { numbers: Counter { start: unset, end: unset, step: unset }, counts: Vec::new() };
        let Deal { numbers, counts } = trace(|t| {
            t.with_window(self.handle, nothing, |t, window| grid::deal(t, &window, S::DIMS))
        });
        let space = trace(|t| t.memory.fresh_space());
        run_loop(vars, Some(numbers), Some(space), &|vars, label, number| {
            let handle = trace(|t| {
                t.change_window(self.handle, |t, window| {
                    window.index = grid::tile_index(t, number, &counts, true);
                    window.space = space;
                    window.grant = Grant::Dealt(number);
                })
            });
            body(vars, label, Out::new(handle))
        })
    }
}
