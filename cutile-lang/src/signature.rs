//! Declares a kernel's parameters, and gives each block the index of its tiles.
//!
//! A number is one parameter of the entry, and a tensor is several: see [`ParamLayout`]. The blocks of
//! a kernel with an `Out` or a `Band` each own a tile, whose index follows from the block's number.
//! How it follows depends on the matrices that the body multiplies. So the body is traced with
//! placeholders for the index, and the code that computes it is put in front afterwards:
//!
//! ```text
//!                                     entry(p, n, stride) {
//!                                         y = make_tensor_view p, n, stride
//! fn zero(y: Out<f32, S![64]>) {          i = min(block id, (n + 63) / 64 - 1)    // emitted last
//!     y.store(Tile::zeros());     =>      view = make_partition_view y, tiles of 64
//! }                                       store_view 0.0, view, i
//!                                     }
//! ```

use crate::{
    Element, LowerErrorKind, Scalar,
    given::Given,
    parameter::{ParamLayout, Role, TensorParam},
    trace::{
        Dims, Handle, MAX_RANK, Memory, Slice, TensorInfo, Tracer, Ty, Val, Window, grid,
        order::Order, trace,
    },
    value::apply,
};
use cutile_ir::{Block, Elem, Lane, Value};

/// The most bytes of arguments that the driver passes to a kernel.
const MAX_ARGUMENT_BYTES: u64 = 32_764;
const ADDRESS_BYTES: u64 = 8;
/// A kernel with checks takes an address and an `i32` more, with which it reports a failed one.
const REPORTING_BYTES: u64 = ADDRESS_BYTES + 4;

/// The parameters that a kernel has declared so far.
#[derive(Default)]
pub struct Signature {
    /// The parameters of the entry.
    parameters: Vec<Val>,
    /// Where the last of them ends, with each at a multiple of its own size.
    bytes: u64,
    tensors: Vec<(ParamLayout, Role)>,
    /// The placeholders for the block's tile index, one for each axis of its output of highest rank.
    index: Vec<Val>,
    /// Which optional parameters the launch passes.
    pub(crate) given: Given,
    /// How many of those have been asked about.
    options: u32,
}

impl Signature {
    /// Adds one parameter to the entry.
    pub(crate) fn parameter(&mut self, t: &mut Tracer, ty: Ty) -> Val {
        self.make_room(t, ty);
        let parameter = t.argument(ty);
        self.parameters.push(parameter);
        parameter
    }

    /// Refuses a parameter that the driver has no room for. Which checks stay in a kernel depends on
    /// its arguments, so the address for a failed one is always counted: then either every launch of
    /// a kernel fits, or none.
    fn make_room(&mut self, t: &mut Tracer, ty: Ty) {
        let size = match ty.lane {
            Lane::Ptr(_) => ADDRESS_BYTES,
            Lane::Num(elem) => elem.bytes() as u64,
        };
        self.bytes = self.bytes.next_multiple_of(size) + size;
        if self.bytes.next_multiple_of(ADDRESS_BYTES) + REPORTING_BYTES > MAX_ARGUMENT_BYTES {
            t.fail(LowerErrorKind::Limit {
                what: "bytes of arguments",
                limit: MAX_ARGUMENT_BYTES,
                remedy: "pass a large array as a tensor. Each number is aligned to its size, and \
                         the last 12 bytes are kept for reporting a failed check",
            });
        }
    }

    /// Whether the launch passes the next optional parameter.
    pub(crate) fn next_is_given(&mut self) -> bool {
        let position = self.options;
        self.options += 1;
        if position == Given::MAX_OPTIONS {
            let what = "optional parameters";
            let remedy = "put those that come and go together in one `Option`, as an array";
            let limit = Given::MAX_OPTIONS.into();
            trace(|t| t.fail(LowerErrorKind::Limit { what, limit, remedy }));
        }
        self.given.has(position)
    }

    /// Declares a number. A type that CUDA C lacks is passed as one that it has, and converted back.
    pub(crate) fn scalar<T: Element>(&mut self) -> Scalar<T> {
        apply(|t| {
            let ty = Ty::of::<T>();
            match T::ELEM {
                Elem::I1 | Elem::TF32 => {
                    let passed_as = if T::ELEM == Elem::I1 { Ty::I32 } else { Ty::F32 };
                    let wide = self.parameter(t, passed_as);
                    t.cast(wide, ty)
                }
                Elem::F8E4M3 | Elem::F8E5M2 | Elem::F8E8M0 => {
                    let byte = self.parameter(t, Ty::U8);
                    t.bitcast(byte, ty)
                }
                _ => {
                    refuse_four_bits(t, ty);
                    self.parameter(t, ty)
                }
            }
        })
    }

    /// Declares a tensor with this element type, which comes with its name in Rust, and returns its
    /// window's handle.
    pub(crate) fn tensor(
        &mut self,
        t: &mut Tracer,
        name: &'static str,
        (element, element_name): (Ty, &'static str),
        rank: usize,
        role: Role,
    ) -> Handle {
        refuse_four_bits(t, element);
        if rank > MAX_RANK {
            t.fail(LowerErrorKind::Limit {
                what: "axes in a tensor",
                limit: MAX_RANK as u64,
                remedy: "merge some of them",
            });
            return Handle::Unset;
        }

        let layout = ParamLayout::new(self.parameters.len(), rank);
        for position in layout.positions() {
            let is_address = position == layout.address();
            self.parameter(t, if is_address { element.pointer() } else { Ty::USIZE });
        }
        let base = self.parameters[layout.address()];
        let extents = self.parameters[layout.extents()].to_vec();
        let strides = self.parameters[layout.strides()].to_vec();
        let view = t.tensor_view(base, &extents, &strides);

        // An output's tile is known from its type. That of any other tensor grows with its accesses.
        let tile = match role {
            Role::Owned { tile, .. } | Role::Dealt(tile) => {
                t.check_shape(tile);
                tile
            }
            Role::Input | Role::Shared => Dims::ones(rank),
        };
        let mut window = Window::new(self.tensors.len(), rank);
        if let Role::Owned { band, .. } = role {
            window.index = self.owned_index(t, rank, band);
        }

        self.tensors.push((layout, role));
        t.memory.tensors.push(TensorInfo {
            name,
            element: element_name,
            is_input: matches!(role, Role::Input),
            whole: Slice { base, extents, view },
            strides,
            tile,
        });
        t.window_handle(window)
    }

    /// The index of the block's tile in an output of this rank, as placeholders. All outputs share
    /// them, axis by axis. Along a `band`, the index is zero.
    fn owned_index(&mut self, t: &mut Tracer, rank: usize, band: Option<usize>) -> Vec<Val> {
        while self.index.len() < rank {
            let placeholder = t.define(Ty::USIZE.ir());
            self.index.push(t.wrap(placeholder, Ty::USIZE));
        }
        let along = |axis| if band == Some(axis) { Ty::USIZE.int(0) } else { self.index[axis] };
        (0..rank).map(along).collect()
    }

    /// A function that was passed as an argument.
    ///
    /// # Safety
    /// A value of `F` must exist.
    pub unsafe fn function<F: Copy>(&mut self) -> F {
        const {
            assert!(
                size_of::<F>() == 0,
                "a function that a kernel takes cannot capture variables: pass them as arguments"
            )
        }
        trace(|t| t.note_function_parameter(std::any::type_name::<F>()));
        // SAFETY: `F` has no bytes and is `Copy`, so this is a copy of the value that exists.
        unsafe { std::mem::zeroed() }
    }

    /// Ends the parameters and begins the body.
    pub fn begin(&mut self) {
        trace(|t| t.open());
    }

    /// Closes the body, and puts the code for the block's tile index in front of it.
    pub(crate) fn finish(&self, t: &mut Tracer) {
        t.loc = t.function.loc;
        let mut body = t.close_kernel();
        if let Some(counts) = self.owned_tile_counts(t) {
            let block = grid::block_id(t)[0];
            let placeholders = t.values(&self.index);
            let index = match Order::of(&body, &placeholders) {
                Order::LongestFirst(axis) => grid::longest_first(t, block, &counts, axis),
                order => grid::tile_index(t, block, &counts, order == Order::Grouped),
            };
            replace_uses(&mut body, &placeholders, &t.values(&index));
        }
        t.append_block(body);
    }

    /// How many tiles the blocks share out along each axis, with a band as one, if they own any.
    ///
    /// A launch makes sure that all outputs agree on that, so any one with every axis will do.
    fn owned_tile_counts(&self, t: &mut Tracer) -> Option<Vec<Val>> {
        let rank = self.index.len();
        let (tensor, tile, band) =
            self.tensors.iter().enumerate().find_map(|(tensor, &(_, role))| match role {
                Role::Owned { tile, band } if tile.len() == rank => Some((tensor, tile, band)),
                _ => None,
            })?;
        let window = Window::new(tensor, rank);
        let count = |axis| {
            if band == Some(axis) { Ty::USIZE.int(1) } else { t.tile_count(&window, tile, axis) }
        };
        Some((0..rank).map(count).collect())
    }

    /// What a launch needs to know of each tensor, once the body has been traced into `memory`.
    pub(crate) fn tensor_params(&self, memory: &Memory) -> Vec<TensorParam> {
        let describe = |(info, &(layout, role)): (&TensorInfo, &(ParamLayout, Role))| TensorParam {
            name: info.name,
            layout,
            elem: info.whole.base.ty.elem(),
            tile: info.tile,
            role,
        };
        memory.tensors.iter().zip(&self.tensors).map(describe).collect()
    }
}

/// Makes each use of one of `old` in `block` a use of its counterpart in `new`.
fn replace_uses(block: &mut Block, old: &[Value], new: &[Value]) {
    block.walk_mut(&mut |inst| {
        for used in inst.uses_mut() {
            if let Some(position) = old.iter().position(|value| value == used) {
                *used = new[position];
            }
        }
    });
}

fn refuse_four_bits(t: &mut Tracer, ty: Ty) {
    if ty.elem().bits() == 4 {
        let remedy = "pass them two to a `u8`, and `unpack` the tiles";
        t.fail(LowerErrorKind::Unsupported { what: "a parameter of 4-bit floats", remedy });
    }
}
