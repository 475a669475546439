//! Raw pointers.

use crate::{
    Broadcast, Carry, Element, Fits, Integer, Scalar, Shape, Tile, Value,
    control::Restore,
    trace::{Content, Handle, Part, Tracer, Ty, Val, trace},
    value::apply,
};
use cutile_ir::{Attrs, Opcode};
use std::marker::PhantomData;

/// A tile of addresses of `T`. `Ptr<T, S![]>` is one address.
///
/// Get one from a tensor with [`as_ptr`](crate::In::as_ptr), and move it with [`offset`](Self::offset)
/// or [`offsets`](Self::offsets). As in Rust, reading and writing through it are `unsafe`.
///
/// A kernel that goes through a pointer keeps all of its memory accesses in program order.
#[derive(Clone, Copy)]
pub struct Ptr<T, S> {
    handle: Handle,
    marker: PhantomData<fn() -> (T, S)>,
}

impl<T: Element, S: Shape> Ptr<T, S> {
    const TY: Ty = Tile::<T, S>::TY.pointer();

    pub(super) fn new(handle: Handle) -> Self {
        Self { handle, marker: PhantomData }
    }

    fn val(self) -> Val {
        Val { handle: self.handle, ty: Self::TY }
    }

    #[track_caller]
    fn emit(emit: impl FnOnce(&mut Tracer) -> Val) -> Self {
        Self::new(trace(emit).handle)
    }

    /// The pointers with these addresses.
    #[track_caller]
    pub fn from_addr(address: impl Fits<Tile<T, S>, Element = usize>) -> Self {
        Self::emit(|t| {
            let address = t.broadcast(address.val(), S::DIMS);
            t.op(Opcode::IntToPtr, &[address], Attrs::default(), Self::TY)
        })
    }

    /// The addresses, as numbers.
    #[track_caller]
    pub fn addr(self) -> Tile<usize, S> {
        apply(|t| t.op(Opcode::PtrToInt, &[self.val()], Attrs::default(), Tile::<usize, S>::TY))
    }

    /// The same addresses, of another element type.
    #[track_caller]
    pub fn cast<U: Element>(self) -> Ptr<U, S> {
        Ptr::emit(|t| {
            if T::ELEM == U::ELEM {
                return self.val();
            }
            t.op(Opcode::PtrToPtr, &[self.val()], Attrs::default(), Ptr::<U, S>::TY)
        })
    }

    /// Every pointer moved by `count` elements.
    #[track_caller]
    pub fn offset<I: Integer>(self, count: Scalar<I>) -> Self {
        Self::emit(|t| t.offset(self.val(), count.val()))
    }

    /// The pointers, broadcast against `counts`, each moved by its own number of elements.
    #[track_caller]
    pub fn offsets<I: Integer, R: Shape>(
        self,
        counts: Tile<I, R>,
    ) -> Ptr<T, <S as Broadcast<R>>::Output>
    where
        S: Broadcast<R>,
    {
        Ptr::emit(|t| t.offset(self.val(), counts.val()))
    }

    /// Reads the lanes where `mask` holds, and gives `otherwise` in the rest.
    ///
    /// # Safety
    /// Each of those lanes must point to an element of one of the kernel's tensors, which no other
    /// block writes during the launch.
    #[track_caller]
    pub unsafe fn read(
        self,
        mask: impl Fits<Tile<T, S>, Element = bool>,
        otherwise: impl Fits<Tile<T, S>, Element = T>,
    ) -> Tile<T, S> {
        apply(|t| {
            t.function.may_race = true;
            t.load_lanes(self.val(), mask.val(), otherwise.val(), Attrs::default())
        })
    }

    /// Writes the lanes where `mask` holds.
    ///
    /// # Safety
    /// Each of those lanes must point to its own element of one of the kernel's outputs, which no
    /// other block reads or writes during the launch.
    #[track_caller]
    pub unsafe fn write(self, tile: Tile<T, S>, mask: impl Fits<Tile<T, S>, Element = bool>) {
        trace(|t| {
            t.function.may_race = true;
            t.store_lanes(self.val(), tile.val(), mask.val(), Attrs::default());
        });
    }
}

impl<T: Element, S: Shape> Carry for Ptr<T, S> {
    fn save(&self, state: &mut Vec<Val>) {
        state.push(self.val());
    }
    fn describe(&self) -> Part {
        Part::new(self, Content::Lanes(T::NAME, self.val()))
    }
    fn restore(&mut self, state: &mut Restore<'_>) {
        self.handle = state.next_handle();
    }
    fn unset() -> Self {
        Self::new(Handle::Unset)
    }
}
