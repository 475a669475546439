//! What the tracer knows of a kernel's tensors, and of the ways in which they are accessed.
//!
//! A [`Window`] is a tensor together with the settings of an access to it: the order of its axes, its
//! padding, its hints and so on. `In`, `Tiles`, `Out` and the other types of `memory` are each a
//! handle to one. A method such as `transpose` or `pad` emits no op. It gives the handle of a changed
//! copy, and the settings take effect when something is loaded or stored through that:
//!
//! ```text
//! x                          window 0 = { tensor 0, axes [0, 1], padding zero }
//!     .transpose()           window 1 = { tensor 0, axes [1, 0], padding zero }
//!     .tiles::<S![4, 8]>()   window 1, with the tile's shape in its Rust type
//!     .pad(Padding::Nan)     window 2 = { tensor 0, axes [1, 0], padding NaN }
//! ```

use super::{Dims, Handle, Slice, Tracer, Ty, Val};
use crate::error::LowerErrorKind;
use cutile_ir::{AccessHints, Attrs, MemoryOrder, MemoryScope, Notes, Padding, Payload};
use rustc_hash::FxHashMap;

/// The [space](Notes::space) that keeps prints in order. Those of tensors are below it.
pub(crate) const PRINT_SPACE: u32 = 1 << 30;

/// A tensor parameter, as the kernel's body sees it.
pub(crate) struct TensorInfo {
    pub(crate) name: &'static str,
    /// Rust's name for its element type.
    pub(crate) element: &'static str,
    /// Whether the kernel only reads it.
    pub(crate) is_input: bool,
    /// All of its elements.
    pub(crate) whole: Slice,
    pub(crate) strides: Vec<Val>,
    /// Along each axis, the greatest extent of a tile that it is accessed by.
    pub(crate) tile: Dims,
}

/// A tensor, and the settings of the accesses to it through one handle.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    /// The tensor's position among the kernel's tensors.
    pub(crate) tensor: usize,
    /// Accesses in one space are kept in order: see [`Notes::space`].
    pub(crate) space: u32,
    /// The part of the tensor that it looks at, if not the whole.
    pub(crate) part: Option<Slice>,
    /// Axis `i` of the window is axis `axes[i]` of the tensor.
    pub(crate) axes: Dims,
    /// What lanes outside the tensor read as. `None` leaves them undefined.
    pub(crate) padding: Option<Padding>,
    /// Whether the user chose the padding, which then counts in a reduction.
    pub(crate) is_padding_chosen: bool,
    /// How far apart tiles start, where that is not their extent.
    pub(crate) step: Option<Dims>,
    pub(crate) hints: AccessHints,
    /// The ordering of an atomic access.
    pub(crate) order: MemoryOrder,
    /// The scope of an atomic access.
    pub(crate) scope: MemoryScope,
    /// The lanes that take part in an atomic access, if not all do.
    pub(crate) mask: Option<Val>,
    /// The tile, or the first tile of the band, that an output's block owns.
    pub(crate) index: Vec<Val>,
    /// Why the block owns that tile.
    pub(crate) grant: Grant,
}

/// What gives a block its tile of an output. Host code can keep the handle past the branch or loop
/// in which that holds, so each access makes sure of it again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Grant {
    /// The grid has one block for each tile.
    Grid,
    /// A check of the index along this axis. One that repeats an earlier check is removed later.
    Band(usize),
    /// The loop that has this counter.
    Dealt(Val),
}

impl Window {
    /// The plain window on the kernel's tensor number `tensor`.
    pub(crate) fn new(tensor: usize, rank: usize) -> Self {
        Self {
            tensor,
            space: tensor as u32,
            part: None,
            axes: Dims::in_order(rank),
            padding: Some(Padding::Zero),
            is_padding_chosen: false,
            step: None,
            hints: AccessHints::default(),
            order: MemoryOrder::Relaxed,
            scope: MemoryScope::Device,
            mask: None,
            index: Vec::new(),
            grant: Grant::Grid,
        }
    }

    /// Sets the padding at the user's request.
    pub(crate) fn choose_padding(&mut self, padding: Option<Padding>) {
        self.padding = padding;
        self.is_padding_chosen = true;
    }

    /// How many elements apart tiles of shape `tile` start along `axis`.
    pub(crate) fn step_along(&self, tile: Dims, axis: usize) -> u32 {
        self.step.unwrap_or(tile)[axis]
    }

    /// The attributes of a plain access through this window.
    pub(crate) fn attrs(&self) -> Attrs {
        let has_hints = self.hints != AccessHints::default();
        let payload = if has_hints { Payload::Hints(vec![self.hints]) } else { Payload::None };
        let notes = Notes { space: Some(self.space), ..Notes::default() };
        Attrs { notes, payload, ..Attrs::default() }
    }

    /// The attributes of a load of a tile.
    pub(crate) fn load_attrs(&self) -> Attrs {
        let mut attrs = self.attrs();
        attrs.notes.unasked_padding = !self.is_padding_chosen;
        attrs
    }
}

/// One tile of a window.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) window: Window,
    /// The tile's shape.
    pub(crate) tile: Dims,
    /// The tile's number along each axis.
    pub(crate) index: Vec<Val>,
}

/// The tensors and the windows of one lowering.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) tensors: Vec<TensorInfo>,
    /// The windows, by the number in their handles.
    windows: Vec<Window>,
    /// The number of each window.
    numbers: FxHashMap<Window, u32>,
    /// How many spaces have been made beyond those of the tensors and of printing.
    extra_spaces: u32,
}

impl Memory {
    /// A space that no access is in yet.
    pub(crate) fn fresh_space(&mut self) -> u32 {
        self.extra_spaces += 1;
        PRINT_SPACE + self.extra_spaces
    }
}

impl Tracer {
    /// The tensor that `window` looks at.
    pub(crate) fn tensor(&self, window: &Window) -> &TensorInfo {
        &self.memory.tensors[window.tensor]
    }

    /// The elements that `window` looks at.
    pub(crate) fn slice<'a>(&'a self, window: &'a Window) -> &'a Slice {
        window.part.as_ref().unwrap_or(&self.tensor(window).whole)
    }

    /// The type of one of the tensor's elements.
    pub(crate) fn element_ty(&self, window: &Window) -> Ty {
        self.slice(window).base.ty.pointee()
    }

    /// The number of elements along the window's `axis`.
    pub(crate) fn extent(&self, window: &Window, axis: usize) -> Val {
        self.slice(window).extents[window.axes[axis] as usize]
    }

    /// The distance between neighbours along the window's `axis`, in elements.
    pub(crate) fn stride(&self, window: &Window, axis: usize) -> Val {
        self.tensor(window).strides[window.axes[axis] as usize]
    }

    /// The handle of `window`. Equal windows get equal handles, so that branches can agree on one.
    pub(crate) fn window_handle(&mut self, window: Window) -> Handle {
        let Memory { windows, numbers, .. } = &mut self.memory;
        let index = *numbers.entry(window).or_insert_with_key(|window| {
            windows.push(window.clone());
            windows.len() as u32 - 1
        });
        Handle::Object { trace: self.id, index }
    }

    /// The window that `handle` names, if it names one of this lowering's.
    pub(super) fn window(&self, handle: Handle) -> Option<&Window> {
        match handle {
            Handle::Object { trace, index } if trace == self.id => {
                Some(&self.memory.windows[index as usize])
            }
            _ => None,
        }
    }

    /// Runs `emit` on the window that `handle` names. If it names none, that is a mistake, and the
    /// result is `otherwise`.
    pub(crate) fn with_window<R>(
        &mut self,
        handle: Handle,
        otherwise: R,
        emit: impl FnOnce(&mut Self, Window) -> R,
    ) -> R {
        match self.window_or_fail(handle) {
            Some(window) => emit(self, window),
            None => otherwise,
        }
    }

    fn window_or_fail(&mut self, handle: Handle) -> Option<Window> {
        match self.window(handle) {
            Some(window) => return Some(window.clone()),
            None if handle == Handle::Unset => self.fail(LowerErrorKind::Unassigned),
            None => self.fail(LowerErrorKind::Escaped),
        }
        None
    }

    /// As [`with_window`](Self::with_window), for an `emit` that gives a value.
    pub(crate) fn through(
        &mut self,
        handle: Handle,
        emit: impl FnOnce(&mut Self, Window) -> Val,
    ) -> Val {
        self.with_window(handle, Ty::BOOL.unset(), emit)
    }

    /// The handle of a changed copy of a window.
    pub(crate) fn change_window(
        &mut self,
        handle: Handle,
        change: impl FnOnce(&mut Self, &mut Window),
    ) -> Handle {
        self.with_window(handle, Handle::Unset, |t, mut window| {
            change(t, &mut window);
            t.window_handle(window)
        })
    }
}
