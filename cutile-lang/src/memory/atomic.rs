//! A tensor that all blocks update at once.

use super::{Positions, extent, handle_type};
use crate::{
    Element, Fits, Integer, Like, LowerErrorKind, Number, Rank, Scalar, Tile, Value, bf16, f16,
    shape::Dim,
    trace::{Binary, Dims, Place, Tracer, Ty, Val, Window, trace},
    value::{apply, vals},
};
use cutile_ir::{AtomicMode, Attrs, MemoryOrder, MemoryScope, Opcode};

handle_type! {
    /// An output that every block may update, one element at a time, atomically.
    ///
    /// For a parameter `sums: Atomic<f32, 2>`, the host passes a `&mut Tensor<f32, 2>`. Unlike an
    /// [`Out`](crate::Out), it does not decide how many blocks the launch runs.
    ///
    /// An index has an integer or a tile of them for each axis: see [`Positions`]. The kernel stops if
    /// a lane names no element, unless the access is [`masked`](Self::masked). A lane whose position or
    /// value is padding does nothing. Accesses are relaxed unless [`ordering`](Self::ordering) says otherwise.
    ///
    #[doc = include_str!("../../docs/atomic.md")]
    Atomic[T, const R: usize][T, R] T
}

/// How an atomic access orders this block's other accesses, as in `std::sync::atomic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ordering {
    /// It orders nothing else. This is the default.
    Relaxed,
    /// What follows it sees all that came before the release whose value it reads.
    Acquire,
    /// What comes before it is seen by whoever acquires the value that it writes.
    Release,
    /// Both `Acquire` and `Release`.
    AcqRel,
}

/// Who an access is atomic with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// This block alone.
    Block,
    /// Every block on this GPU. This is the default.
    Device,
    /// The host and other GPUs too.
    System,
}

/// An element type that can be added atomically.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no atomics",
    note = "use a float, or an integer of 32 or 64 bits"
)]
pub trait AtomicNumber: Number {}
/// An element type that can be swapped atomically.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be swapped atomically",
    note = "use a type of 32 or 64 bits"
)]
pub trait AtomicWord: AtomicNumber {}
/// An element type with atomic bit operations, minimum and maximum.
#[diagnostic::on_unimplemented(
    message = "`{Self}` lacks this atomic operation",
    note = "use an integer of 32 or 64 bits"
)]
pub trait AtomicBits: AtomicWord + Integer {}

macro_rules! members {
    ($($trait:ident: $($ty:ty)*;)*) => {$($(impl $trait for $ty {})*)*};
}
members! {
    AtomicNumber: i32 u32 i64 u64 isize usize f32 f64 f16 bf16;
    AtomicWord: i32 u32 i64 u64 isize usize f32 f64;
    AtomicBits: i32 u32 i64 u64 isize usize;
}

/// Each entry is a method, the bound on its element type, its operation and its documentation.
macro_rules! updates {
    ($($name:ident $bound:ident $mode:expr, $doc:literal;)*) => {$(
        #[doc = concat!($doc, " Gives the values from before.")]
        #[track_caller]
        pub fn $name<P: Positions<R>>(self, index: P, value: impl Fits<P::Lanes, Element = T>) -> Like<P::Lanes, T>
        where
            T: $bound,
        {
            self.access(index, &[value.val()], |t, window, pointers, mask| {
                let attrs = Attrs { mode: Some($mode), ..atomic_attrs(window) };
                let inst = t.masked(Opcode::AtomicRmw, &[pointers, value.val()], mask, attrs);
                t.read(inst, pointers.ty.pointee())
            })
        }
    )*};
}

impl<T: Element, const R: usize> Atomic<T, R> {
    /// The number of elements along each axis.
    #[track_caller]
    pub fn shape(self) -> [Scalar<usize>; R] {
        std::array::from_fn(|axis| extent(self.handle, axis))
    }

    /// The same tensor, accessed with this ordering. A load takes its acquire half, a store its release half.
    #[track_caller]
    pub fn ordering(self, ordering: Ordering) -> Self {
        let order = match ordering {
            Ordering::Relaxed => MemoryOrder::Relaxed,
            Ordering::Acquire => MemoryOrder::Acquire,
            Ordering::Release => MemoryOrder::Release,
            Ordering::AcqRel => MemoryOrder::AcqRel,
        };
        Self::new(trace(|t| t.change_window(self.handle, |_, window| window.order = order)))
    }

    /// The same tensor, where lanes do nothing and read as zero if `mask` does not hold for them,
    /// or if they name no element. The mask must broadcast to the shape of each access.
    #[track_caller]
    pub fn masked(self, mask: impl Value<Element = bool>) -> Self {
        Self::new(trace(|t| {
            t.change_window(self.handle, |t, window| {
                let earlier = mask_of(window);
                let both = earlier.ty.dims.common(&mask.val().ty.dims);
                let [earlier, mask] = [earlier, mask.val()].map(|mask| stretch(t, mask, both));
                window.mask = Some(t.binary(Binary::And, earlier, mask));
            })
        }))
    }

    /// The same tensor, accessed within this scope.
    ///
    /// # Safety
    /// With [`Scope::Block`], no other block may access the same elements during the launch.
    #[track_caller]
    pub unsafe fn scope(self, scope: Scope) -> Self {
        let scope = match scope {
            Scope::Block => MemoryScope::Block,
            Scope::Device => MemoryScope::Device,
            Scope::System => MemoryScope::System,
        };
        Self::new(trace(|t| {
            t.function.may_race |= scope == MemoryScope::Block;
            t.change_window(self.handle, |_, window| window.scope = scope)
        }))
    }

    updates! {
        fetch_add AtomicNumber add_mode::<T>(), "Adds `value`.";
        fetch_min AtomicBits if T::SIGNED { AtomicMode::Min } else { AtomicMode::UMin }, "Keeps the lesser.";
        fetch_max AtomicBits if T::SIGNED { AtomicMode::Max } else { AtomicMode::UMax }, "Keeps the greater.";
        fetch_and AtomicBits AtomicMode::And, "Keeps the bits that `value` has too.";
        fetch_or AtomicBits AtomicMode::Or, "Sets the bits of `value`.";
        fetch_xor AtomicBits AtomicMode::Xor, "Flips the bits of `value`.";
        swap AtomicWord AtomicMode::Swap, "Stores `value`.";
    }

    /// Stores `new` where the element has the bits of `current`. Gives the values from before.
    #[track_caller]
    pub fn compare_and_swap<P: Positions<R>>(
        self,
        index: P,
        current: impl Fits<P::Lanes, Element = T>,
        new: impl Fits<P::Lanes, Element = T>,
    ) -> Like<P::Lanes, T>
    where
        T: AtomicWord,
    {
        self.access(index, &[current.val(), new.val()], |t, window, pointers, mask| {
            let operands = [pointers, current.val(), new.val()];
            let inst = t.masked(Opcode::AtomicCas, &operands, mask, atomic_attrs(window));
            t.read(inst, pointers.ty.pointee())
        })
    }

    /// Reads the elements.
    #[track_caller]
    pub fn load<P: Positions<R>>(self, index: P) -> Like<P::Lanes, T> {
        self.access(index, &[], |t, window, pointers, mask| {
            t.load_lanes_or_zero(pointers, mask, one_way_attrs(window, MemoryOrder::Acquire))
        })
    }

    /// Writes the elements.
    #[track_caller]
    pub fn store<P: Positions<R>>(self, index: P, value: impl Fits<P::Lanes, Element = T>) {
        self.access(index, &[value.val()], |t, window, pointers, mask| {
            t.store_lanes(pointers, value.val(), mask, one_way_attrs(window, MemoryOrder::Release));
            pointers.ty.pointee().int(0)
        });
    }

    /// Adds each lane of `tile` to its element of the tensor, atomically.
    ///
    /// The tensor is seen as a grid of tiles of the same shape as `tile`, and `index` names one of
    /// them. It counts tiles, not elements: for a `tile` of shape `S![64, 32]`,
    /// `sums.add_tile([2, 1], tile)` adds to the elements from `[128, 32]` on. Lanes outside the
    /// tensor are dropped, and the kernel stops if the tensor has no such tile.
    ///
    /// It is faster than [`fetch_add`](Self::fetch_add), but gives nothing back, and is relaxed
    /// whatever the [`ordering`](Self::ordering).
    #[track_caller]
    pub fn add_tile<S: Rank<R>>(self, index: [Scalar<usize>; R], tile: Tile<T, S>)
    where
        T: AtomicNumber,
    {
        // A tensor without axes has no view to add through.
        if R == 0 {
            let whole = Scalar::<T>::from_handle(tile.handle());
            self.fetch_add(index, whole);
            return;
        }
        trace(|t| {
            t.with_window(self.handle, (), |t, window| {
                let place = Place { window, tile: S::DIMS, index: vals(index) };
                add_tile(t, &place, tile.val(), add_mode::<T>());
            });
        });
    }

    /// Checks `index`, and runs `emit` on the window, the pointers to the elements, and the mask of
    /// the lanes that take part. The others give zero. A lane in which one of the `operands` is
    /// padding passes the check.
    #[track_caller]
    fn access<P: Positions<R>>(
        self,
        index: P,
        operands: &[Val],
        emit: impl FnOnce(&mut Tracer, &Window, Val, Val) -> Val,
    ) -> Like<P::Lanes, T> {
        apply(|t| {
            t.through(self.handle, |t, window| {
                let index = index.along_axes();
                let mask = stretch(t, mask_of(&window), P::Lanes::TY.dims);
                if window.mask.is_none() {
                    check_positions(t, &window, &index, operands);
                }
                let (pointers, mask) = t.addresses(&window, &index, mask);
                let found = emit(t, &window, pointers, mask);
                t.select(mask, found, found.ty.int(0))
            })
        })
    }
}

impl<T: Element> Atomic<T, 2> {
    /// Stores each row of `tile` to the row of the tensor that `rows` names. It is the counterpart of
    /// [`load_rows`](crate::Tiles::load_rows): `column` counts tiles, and lanes past the end of a row
    /// are dropped.
    ///
    /// The kernel stops if the tensor lacks one of the rows, unless that lane of `rows` is padding or
    /// the access is [`masked`](Self::masked). If a row is named twice, each of its elements gets the
    /// value of one of the two.
    #[track_caller]
    pub fn store_rows<I: Integer, M: Dim, N: Dim>(
        self,
        rows: Tile<I, (M,)>,
        column: Scalar<usize>,
        tile: Tile<T, (M, N)>,
    ) {
        trace(|t| {
            t.with_window(self.handle, (), |t, window| {
                store_rows(t, &window, rows.val(), column.val(), tile.val())
            });
        });
    }
}

pub(crate) fn store_rows(t: &mut Tracer, window: &Window, rows: Val, column: Val, tile: Val) {
    let dims = tile.ty.dims;
    let rows = t.reshape(rows, dims.with(1, 1));
    let mask = stretch(t, mask_of(window), dims);
    if window.mask.is_none() {
        check_positions(t, window, &[rows], &[tile]);
    }
    t.check_tile_index(window, dims, 1, column);

    let first_column = t.by(Binary::Mul, column, dims[1].into());
    let lanes = t.positions(Ty::USIZE.shaped(dims.with(0, 1)), 1);
    let columns = t.binary(Binary::Add, first_column, lanes);
    let (pointers, mask) = t.addresses(window, &[rows, columns], mask);
    t.store_lanes(pointers, tile, mask, one_way_attrs(window, MemoryOrder::Release));
}

/// The lanes that take part in an access through `window`.
fn mask_of(window: &Window) -> Val {
    window.mask.unwrap_or(Ty::BOOL.int(1))
}

fn add_tile(t: &mut Tracer, place: &Place, tile: Val, mode: AtomicMode) {
    let window = &place.window;
    if window.scope == MemoryScope::System {
        t.fail(LowerErrorKind::Unsupported {
            what: "`add_tile` with `Scope::System`",
            remedy: "use `fetch_add`",
        });
    }
    t.check_place(place);

    // The op has no mask, so the lanes that are left out add zero.
    let mask = stretch(t, mask_of(window), place.tile);
    let addend = t.select(mask, tile, tile.ty.int(0));
    let attrs =
        Attrs { mode: Some(mode), order: Some(MemoryOrder::Relaxed), ..atomic_attrs(window) };
    t.update_tile(place, addend, attrs);
}

/// Broadcasts `mask` to `dims`. rustc cannot check that it does, since a window's type lacks its shape.
fn stretch(t: &mut Tracer, mask: Val, dims: Dims) -> Val {
    let fits = mask.ty.dims.broadcasts_to(&dims);
    let rule = "the mask of an atomic must broadcast to the shape of its positions";
    t.require_shape(fits, "broadcast", mask.ty.dims, dims, rule);
    if fits { t.broadcast(mask, dims) } else { Ty::BOOL.shaped(dims).unset() }
}

/// Stops the kernel if a lane names no element, unless its position or an operand is padding.
fn check_positions(t: &mut Tracer, window: &Window, index: &[Val], operands: &[Val]) {
    for (axis, &index) in index.iter().enumerate() {
        let inside = t.is_inside(window, axis, index);
        let inside = operands.iter().fold(inside, |inside, &operand| t.padded_as(operand, inside));
        let remedy = "an atomic that is `masked(..)` leaves out such lanes";
        t.check_data(inside, &t.out_of_bounds(window, axis, remedy));
    }
}

fn add_mode<T: Element>() -> AtomicMode {
    if T::ELEM.is_float() { AtomicMode::AddF } else { AtomicMode::Add }
}

fn atomic_attrs(window: &Window) -> Attrs {
    Attrs { order: Some(window.order), scope: Some(window.scope), ..window.attrs() }
}

/// The attributes of a load or a store, which can have only this `half` of an ordering.
fn one_way_attrs(window: &Window, half: MemoryOrder) -> Attrs {
    let is_ordered = window.order == half || window.order == MemoryOrder::AcqRel;
    let order = if is_ordered { half } else { MemoryOrder::Relaxed };
    Attrs { order: Some(order), ..atomic_attrs(window) }
}
