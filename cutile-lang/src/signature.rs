//! Lowers one kernel: declares its parameters, runs its body, and gives each block its tiles.

use crate::{
    Atomic, Axis, Band, Dealt, Element, In, InOut, LowerError, LowerErrorKind, Out, Scalar, Shape,
    control::TooDeep,
    memory::{TensorInfo, Window, order},
    parameter::{ParamLayout, Role, TensorParam},
    trace::{self, Dims, Handle, MAX_RANK, Source, Tracer, Ty, Val, trace},
    value::apply,
};
use cutile_ir::{Attrs, Elem, Function, Lane, Opcode, TensorType, Type};
use std::{marker::PhantomData, panic, sync::Arc};

/// The most bytes of arguments that the driver passes to a kernel.
const MAX_ARGUMENT_BYTES: u64 = 32_764;
const ADDRESS_BYTES: u64 = 8;
/// A kernel with checks takes an address and an `i32` more, with which it reports a failed one.
const REPORTING_BYTES: u64 = ADDRESS_BYTES + 4;

/// A kernel as Tile IR that suits any arguments, before the passes.
#[derive(Debug)]
pub struct Lowered {
    /// The code. It has no tokens yet.
    pub function: Function,
    /// The tensor parameters, in order.
    pub tensors: Vec<TensorParam>,
}

/// The parameters that a kernel has declared so far.
#[derive(Default)]
pub struct Signature {
    tensors: Vec<(ParamLayout, Role)>,
    /// The parameters of the entry.
    parameters: Vec<Val>,
    /// Where the last parameter ends, with each at a multiple of its own size.
    bytes: u64,
    /// Stand-ins for the block's tile index. The order of tiles depends on the body, so the real one
    /// is emitted last.
    index: Vec<Val>,
}

/// A parameter that is a tensor on the host.
pub trait TensorKind {
    /// Adds the parameter to `signature`.
    fn declare(signature: &mut Signature, name: &'static str) -> Self;
}

macro_rules! kinds {
    ($([$($generics:tt)*] $ty:ty, $rank:expr, $role:expr, $wrap:expr;)*) => {$(
        impl<T: Element, $($generics)*> TensorKind for $ty {
            fn declare(signature: &mut Signature, name: &'static str) -> Self {
                $wrap(trace(|t| signature.tensor(t, name, Ty::of::<T>(), $rank, $role)))
            }
        }
    )*};
}

kinds! {
    [const R: usize] In<T, R>, R, Role::Input, Self::new;
    [const R: usize] InOut<T, R>, R, Role::Shared, Self::new;
    [const R: usize] Atomic<T, R>, R, Role::Shared, Self::new;
    [S: Shape] Out<T, S>, S::DIMS.len(), Role::Owned { tile: S::DIMS, band: None }, Self::new;
    [S: Axis<A>, const A: usize] Band<T, S, A>, S::DIMS.len(), Role::Owned { tile: S::DIMS, band: Some(A) }, Self::new;
    [S: Shape] Dealt<T, S>, S::DIMS.len(), Role::Dealt(S::DIMS), |handle| Self { handle, marker: PhantomData };
}

impl Signature {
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

    /// Only the widths that CUDA C has are passed as they are.
    pub(crate) fn scalar<T: Element>(&mut self) -> Scalar<T> {
        apply(|t| {
            let ty = Ty::of::<T>();
            match T::ELEM {
                Elem::I1 | Elem::TF32 => {
                    let wide =
                        self.parameter(t, if T::ELEM == Elem::I1 { Ty::I32 } else { Ty::F32 });
                    t.cast(wide, ty)
                }
                Elem::F8E4M3 | Elem::F8E5M2 | Elem::F8E8M0 => {
                    let byte = self.parameter(t, Ty::of::<u8>());
                    t.bitcast(byte, ty)
                }
                _ => {
                    refuse_packed(t, ty);
                    self.parameter(t, ty)
                }
            }
        })
    }

    pub(crate) fn tensor(
        &mut self,
        t: &mut Tracer,
        name: &'static str,
        ty: Ty,
        rank: usize,
        role: Role,
    ) -> Handle {
        refuse_packed(t, ty);
        if rank > MAX_RANK {
            t.fail(LowerErrorKind::Limit {
                what: "axes in a tensor",
                limit: MAX_RANK as u64,
                remedy: "merge some of them",
            });
            return Handle::Unset;
        }
        let mut window = Window::new(self.tensors.len(), rank);
        let layout = ParamLayout::new(self.parameters.len(), rank);
        self.tensors.push((layout, role));
        for position in layout.positions() {
            let is_address = position == layout.address();
            self.parameter(t, if is_address { ty.pointer() } else { Ty::USIZE });
        }
        let base = self.parameters[layout.address()];
        let extents = self.parameters[layout.extents()].to_vec();
        let strides = self.parameters[layout.strides()].to_vec();
        let operands = t.values(&[&[base], &extents[..], &strides[..]].concat());
        let view = (rank > 0).then(|| {
            let unknown =
                TensorType { elem: ty.elem(), shape: vec![None; rank], strides: vec![None; rank] };
            t.push(
                t.inst(Opcode::MakeTensor, &operands, Attrs::default()),
                [Type::Tensor(Arc::new(unknown))],
            )[0]
        });
        let mut tile = Dims::NONE.padded(rank);
        if let Role::Owned { tile: owned, .. } | Role::Dealt(owned) = role {
            t.check_shape(owned);
            tile = owned;
        }
        if let Role::Owned { band, .. } = role {
            while self.index.len() < rank {
                let stand_in = t.define(Ty::USIZE.ir());
                self.index.push(t.wrap(stand_in, Ty::USIZE));
            }
            window.index = (0..rank)
                .map(|axis| if band == Some(axis) { Ty::USIZE.int(0) } else { self.index[axis] })
                .collect();
        }
        t.memory.tensors.push(TensorInfo { name, base, extents, strides, view, tile });
        t.window_handle(window)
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
        // SAFETY: `F` has no bytes and is `Copy`, so this is a copy of the value that exists.
        unsafe { std::mem::zeroed() }
    }

    /// Ends the parameters and begins the body.
    pub fn begin(&mut self) {
        let has = |test: fn(&Role) -> bool| self.tensors.iter().any(|(_, role)| test(role));
        let mixed = has(|role| matches!(role, Role::Owned { .. }))
            && has(|role| matches!(role, Role::Dealt(_)));
        trace(|t| {
            if mixed {
                let (what, remedy) =
                    ("a `Dealt` output beside an `Out` or `Band`", "they need different grids");
                t.fail(LowerErrorKind::Unsupported { what, remedy });
            }
            t.open();
        });
    }

    /// Closes the body, and puts the block's tile index in front of it.
    fn finish(&self, t: &mut Tracer) {
        t.loc = t.function.loc;
        let mut body = t.close_kernel();
        let owner = self.tensors.iter().enumerate().find_map(|(tensor, (_, role))| match *role {
            Role::Owned { tile, band } if tile.len() == self.index.len() => {
                Some((tensor, tile, band))
            }
            _ => None,
        });
        if let Some((tensor, tile, band)) = owner {
            let window = Window::new(tensor, tile.len());
            let count = |axis| {
                if band == Some(axis) {
                    Ty::USIZE.int(1)
                } else {
                    t.tile_count(&window, tile, axis)
                }
            };
            let counts: Vec<Val> = (0..tile.len()).map(count).collect();
            let multiplies = body.any(|inst| inst.op.is_mma());
            let block = order::block_id(t)[0];
            let index = order::tile_index(t, block, &counts, multiplies && tile.len() == 2);
            let (stand_ins, index) = (t.values(&self.index), t.values(&index));
            body.walk_mut(&mut |inst| {
                for value in inst.uses_mut() {
                    *value = stand_ins
                        .iter()
                        .position(|stand_in| stand_in == value)
                        .map_or(*value, |axis| index[axis]);
                }
            });
        }
        t.append_block(body);
    }
}

fn refuse_packed(t: &mut Tracer, ty: Ty) {
    if ty.elem().bits() == 4 {
        let remedy = "pass them two to a `u8`, and `unpack` the tiles";
        t.fail(LowerErrorKind::Unsupported { what: "a parameter of 4-bit floats", remedy });
    }
}

/// Lowers the kernel at `source`. `body` declares its parameters, calls [`Signature::begin`], and runs it.
pub fn lower(source: &'static Source, body: fn(&mut Signature)) -> Result<Lowered, LowerError> {
    lower_with(source, &mut |signature| body(signature))
}

/// As [`lower`], for a body that has state.
pub(crate) fn lower_with(
    source: &'static Source,
    body: &mut dyn FnMut(&mut Signature),
) -> Result<Lowered, LowerError> {
    let outer = trace::install(Some(Tracer::new(source)));
    let mut signature = Signature::default();
    // Nothing that the body changed is used after a panic, but for the tracer's error and location.
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| body(&mut signature)));
    let mut tracer = trace::install(outer).expect("lowerings on one thread nest");
    let panicked = match &outcome {
        // Only unwinding leaves a block open.
        Ok(()) => (tracer.depth() != 1).then_some("it was caught outside a branch or loop"),
        Err(payload) if payload.is::<TooDeep>() => Some("endless recursion"),
        Err(payload) => payload
            .downcast_ref::<&str>()
            .copied()
            .or(payload.downcast_ref::<String>().map(String::as_str))
            .or(Some("(no message)")),
    };
    if let Some(message) = panicked {
        let kind = LowerErrorKind::Panicked { message: message.to_owned() };
        let frames = tracer.function.locations.frames(tracer.loc);
        tracer.error.get_or_insert(LowerError { kind, frames });
    } else if tracer.error.is_none() {
        signature.finish(&mut tracer);
    }
    let (function, memory) = tracer.finish()?;
    cutile_ir::verify_function(&function).map_err(|error| LowerError {
        kind: LowerErrorKind::Invalid { message: error.message },
        frames: error.frames,
    })?;
    let param = |(info, &(layout, role)): (&TensorInfo, &(ParamLayout, Role))| TensorParam {
        name: info.name,
        layout,
        elem: info.base.ty.elem(),
        tile: info.tile,
        role,
    };
    Ok(Lowered {
        function,
        tensors: memory.tensors.iter().zip(&signature.tensors).map(param).collect(),
    })
}
