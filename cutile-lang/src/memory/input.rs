//! Whole tensors: inputs, and those that `unsafe` code writes anywhere.

use super::{Out, Positions, Ptr, Tiles, access_hints, extent, handle_type};
use crate::{
    Element, Fits, Integer, Like, Rank, Scalar, Shape, Tile, Value,
    trace::{Binary, Dims, Handle, Place, Tracer, Ty, Val, Window, trace},
    value::{apply, vals},
};
use cutile_ir::Predicate;

handle_type! {
    /// A tensor that a kernel only reads. In a kernel or helper, `&Tensor<T, R>` stands for this.
    ///
    /// Read it a tile at a time with [`load_like`](Self::load_like) or [`tiles`](Self::tiles), one
    /// element with [`at`](Self::at), or at any positions with [`gather`](Self::gather).
    ///
    #[doc = include_str!("../../docs/input.md")]
    In[T, const R: usize][T, R] T
}

handle_type! {
    /// A tensor that any block may write anywhere, with `unsafe`. In a kernel or helper,
    /// `&mut Tensor<T, R>` stands for this. It reads as an [`In`] does.
    InOut[T, const R: usize][T, R] T
}

/// The methods that read a tensor, which [`In`] and [`InOut`] share.
macro_rules! readable {
    ($($name:ident)*) => {$(
        impl<T: Element, const R: usize> $name<T, R> {
            /// The number of elements along each axis.
            #[track_caller]
            pub fn shape(self) -> [Scalar<usize>; R] {
                std::array::from_fn(|axis| extent(self.handle, axis))
            }

            /// The distance between neighbours along each axis, in elements.
            #[track_caller]
            pub fn strides(self) -> [Scalar<usize>; R] {
                std::array::from_fn(|axis| stride(self.handle, axis))
            }

            /// The number of elements.
            #[track_caller]
            pub fn len(self) -> Scalar<usize> {
                let shape = self.shape().map(Value::val);
                apply(|t| product(t, &shape))
            }

            /// Whether there are no elements.
            #[track_caller]
            pub fn is_empty(self) -> Scalar<bool> {
                crate::ops::compare::eq(self.len(), Scalar::constant(0))
            }

            /// The same tensor with its axes reordered: axis `i` is this one's `axes[i]`, a constant.
            #[track_caller]
            pub fn permute(self, axes: [Scalar<usize>; R]) -> Self {
                Self::new(trace(|t| {
                    let order = t.axis_order(&vals(axes));
                    reorder(t, self.handle, &order)
                }))
            }

            /// The same tensor with its last two axes swapped. One of lower rank stays as it is.
            #[track_caller]
            pub fn transpose(self) -> Self {
                if R < 2 {
                    return self;
                }
                Self::new(trace(|t| reorder(t, self.handle, &Dims::last_two_swapped(R))))
            }

            /// The tensor as a grid of tiles of shape `S`, from which to load any tile by its number.
            ///
            /// Tiles at its edges may reach past it. Their lanes outside it are *padding*: they
            /// read as zero, and no reduction counts them.
            pub fn tiles<S: Rank<R>>(self) -> Tiles<T, S> {
                Tiles::new(self.handle)
            }

            /// Loads the tile at the same position as this block's tile of `out`. The kernel stops
            /// unless the two tensors have the same shape.
            #[track_caller]
            pub fn load_like<U: Element, S: Rank<R>>(self, out: &Out<U, S>) -> Tile<T, S> {
                apply(|t| load_like(t, self.handle, out.handle, S::DIMS))
            }

            /// One element. The kernel stops if there is none at `index`.
            #[track_caller]
            pub fn at(self, index: [Scalar<usize>; R]) -> Scalar<T> {
                apply(|t| t.through(self.handle, |t, window| t.load_element(&window, &vals(index))))
            }

            /// Loads an element for each lane of `index`, which has the positions along each axis:
            /// see [`Positions`]. The kernel stops if a lane names no element, unless that lane
            /// is padding.
            #[track_caller]
            pub fn gather<P: Positions<R>>(self, index: P) -> Like<P::Lanes, T> {
                let index = index.along_axes();
                let dims = P::Lanes::TY.dims;
                apply(|t| t.through(self.handle, |t, window| t.gather(&window, &index, dims)))
            }

            /// As [`gather`](Self::gather), but lanes that name no element, or where `mask` does not
            /// hold, are not read and give `otherwise`.
            #[track_caller]
            pub fn gather_or<P: Positions<R>>(
                self,
                index: P,
                mask: impl Fits<P::Lanes, Element = bool>,
                otherwise: impl Fits<P::Lanes, Element = T>,
            ) -> Like<P::Lanes, T> {
                apply(|t| {
                    let mask = t.broadcast(mask.val(), P::Lanes::TY.dims);
                    gather_or(t, self.handle, &index.along_axes(), mask, otherwise.val())
                })
            }

            /// The address of the first element.
            #[track_caller]
            pub fn as_ptr(self) -> Ptr<T, ()> {
                let base = trace(|t| t.through(self.handle, |t, window| t.slice(&window).base));
                Ptr::new(base.handle)
            }
        }
    )*};
}
readable!(In InOut);

#[track_caller]
fn stride(handle: Handle, axis: usize) -> Scalar<usize> {
    apply(|t| t.through(handle, |t, window| t.stride(&window, axis)))
}

fn product(t: &mut Tracer, extents: &[Val]) -> Val {
    extents.iter().fold(Ty::USIZE.int(1), |product, &extent| t.binary(Binary::Mul, product, extent))
}

/// The window whose axis `i` is axis `order[i]` of the one that `handle` names.
fn reorder(t: &mut Tracer, handle: Handle, order: &[u32]) -> Handle {
    t.change_window(handle, |_, window| {
        window.axes = order.iter().map(|&axis| window.axes[axis as usize]).collect()
    })
}

fn gather_or(t: &mut Tracer, handle: Handle, index: &[Val], mask: Val, otherwise: Val) -> Val {
    t.through(handle, |t, window| {
        let (pointers, mask) = t.addresses(&window, index, mask);
        t.load_lanes(pointers, mask, otherwise, window.attrs())
    })
}

/// The tile of `input` that lies where the tile of `output` does.
fn load_like(t: &mut Tracer, input: Handle, output: Handle, tile: Dims) -> Val {
    t.through(output, |t, output| {
        t.through(input, |t, window| {
            let place = t.owned_place(output, tile);
            // With the shapes equal, the input has every tile that the output has.
            check_same_shape(t, &window, &place.window, tile.len());
            t.load(Place { window, ..place })
        })
    })
}

/// Stops the kernel unless `input` has the extents of `output`.
fn check_same_shape(t: &mut Tracer, input: &Window, output: &Window, rank: usize) {
    let own = t.tensor(input).name;
    let other = t.tensor(output).name;
    let seen = if input.axes.is_sorted() { "" } else { ", with its axes reordered," };
    let message = format!(
        "`load_like` needs `{own}`{seen} to have the shape of `{other}`: pass tensors of one \
         shape, or read one of another shape with `.tiles().load(index)`"
    );
    for axis in 0..rank {
        let is_equal = t.compare(Predicate::Eq, t.extent(input, axis), t.extent(output, axis));
        t.check(is_equal, &message);
    }
}

/// Stores tile number `index`, where tiles start `step` elements apart, or else side by side.
fn store(t: &mut Tracer, handle: Handle, step: Option<Dims>, index: Vec<Val>, tile: Val) {
    t.function.may_race = true;
    t.with_window(handle, (), |t, window| {
        let place = Place { window: Window { step, ..window }, tile: tile.ty.dims, index };
        t.check_place(&place);
        t.store(&place, tile);
    });
}

impl<T: Element, const R: usize> InOut<T, R> {
    /// Stores tile number `index`. Lanes outside the tensor are dropped, and the kernel stops if all are.
    ///
    /// # Safety
    /// No other block may read or write these elements during the launch.
    #[track_caller]
    pub unsafe fn store<S: Rank<R>>(self, index: [Scalar<usize>; R], tile: Tile<T, S>) {
        trace(|t| store(t, self.handle, None, vals(index), tile.val()));
    }

    /// As [`store`](Self::store), but the tile starts at the element `start`, which may be any.
    ///
    /// # Safety
    /// No other block may read or write these elements during the launch.
    #[track_caller]
    pub unsafe fn store_at<S: Rank<R>>(self, start: [Scalar<usize>; R], tile: Tile<T, S>) {
        trace(|t| store(t, self.handle, Some(Dims::ones(R)), vals(start), tile.val()));
    }

    /// Stores each lane where `mask` holds to the element that `index` names, if there is one.
    ///
    /// # Safety
    /// No two lanes may name one element, and no other block may read or write it during the launch.
    #[track_caller]
    pub unsafe fn scatter<I: Integer, S: Shape>(
        self,
        index: [Tile<I, S>; R],
        tile: Tile<T, S>,
        mask: impl Fits<Tile<T, S>, Element = bool>,
    ) {
        trace(|t| {
            t.with_window(self.handle, (), |t, window| {
                t.function.may_race = true;
                let mask = t.broadcast(mask.val(), S::DIMS);
                let (pointers, mask) = t.addresses(&window, &vals(index), mask);
                t.store_lanes(pointers, tile.val(), mask, window.attrs());
            });
        });
    }
}

impl<T: Element, const R: usize> In<T, R> {
    access_hints!();
}

impl<T: Element, const R: usize> InOut<T, R> {
    access_hints!();
}
