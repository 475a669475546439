//! Tensors whose element type is known only at run time.

use super::Tensor;
use crate::{Device, Element, Error, bf16, f4e2m1, f8e4m3, f8e5m2, f8e8m0, f16, tf32};
use std::{
    any::{Any, TypeId},
    fmt,
};

macro_rules! element_types {
    ($($variant:ident $ty:ident)*) => {
        /// An [`Element`] type as a value. It displays as that type's name, such as `bf16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {$(
            #[doc = concat!("`", stringify!($ty), "`")]
            $variant,
        )*}

        impl DType {
            /// The one that stands for `T`.
            pub fn of<T: Element>() -> Self {
                $(if TypeId::of::<T>() == TypeId::of::<$ty>() {
                    return Self::$variant;
                })*
                unreachable!("`Element` is sealed, and each of its types is listed")
            }

            /// The bytes that one element takes in a tensor.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$ty>(),)*
                }
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => <$ty>::NAME,)*
                }
            }
        }

        impl<const R: usize> AnyTensor<R> {
            /// A tensor of zeros.
            pub fn zeros(device: &Device, dtype: DType, shape: [usize; R]) -> Result<Self, Error> {
                match dtype {
                    $(DType::$variant => device.zeros::<$ty, R>(shape).map(Self::from),)*
                }
            }

            /// A tensor with a copy of `bytes`, which hold its elements in row-major order, each
            /// with its lowest byte first. That is how a `.safetensors` file has them.
            pub fn from_bytes(
                device: &Device,
                dtype: DType,
                shape: [usize; R],
                bytes: &[u8],
            ) -> Result<Self, Error> {
                match dtype {
                    $(DType::$variant => from_bytes::<$ty, R>(device, shape, bytes).map(Self::from),)*
                }
            }
        }
    };
}
element_types! {
    Bool bool
    I8 i8 I16 i16 I32 i32 I64 i64 Isize isize
    U8 u8 U16 u16 U32 u32 U64 u64 Usize usize
    F16 f16 Bf16 bf16 Tf32 tf32 F32 f32 F64 f64
    F8E4M3 f8e4m3 F8E5M2 f8e5m2 F8E8M0 f8e8m0 F4E2M1 f4e2m1
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn from_bytes<T: Element, const R: usize>(
    device: &Device,
    shape: [usize; R],
    bytes: &[u8],
) -> Result<Tensor<T, R>, Error> {
    let expected = super::Layout::contiguous(shape, size_of::<T>())?.len() * size_of::<T>();
    if bytes.len() != expected {
        let name = T::NAME;
        let found = bytes.len();
        let problem = format!("{shape:?} elements of `{name}` take {expected} bytes, not {found}");
        return Err(Error::invalid_argument("from_bytes", problem));
    }
    device.tensor([expected], bytes)?.into_reinterpreted()?.into_shape(shape)
}

/// A [`Tensor`] whose element type is known only at run time, as that of a checkpoint's weights is.
///
/// [`dispatch!`](crate::dispatch) turns its [`dtype`](Self::dtype) into a type, and
/// [`typed`](Self::typed) then gives the tensor.
pub struct AnyTensor<const R: usize>(Box<dyn Erased<R>>);

/// What a tensor can do without its element type.
trait Erased<const R: usize>: Any + Send + Sync + fmt::Debug {
    fn dtype(&self) -> DType;
    fn shape(&self) -> [usize; R];
    fn device(&self) -> &Device;
}

impl<T: Element, const R: usize> Erased<R> for Tensor<T, R> {
    fn dtype(&self) -> DType {
        DType::of::<T>()
    }
    fn shape(&self) -> [usize; R] {
        self.shape()
    }
    fn device(&self) -> &Device {
        self.device()
    }
}

impl<T: Element, const R: usize> From<Tensor<T, R>> for AnyTensor<R> {
    fn from(tensor: Tensor<T, R>) -> Self {
        Self(Box::new(tensor))
    }
}

impl<const R: usize> AnyTensor<R> {
    /// Its element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The extent of each axis, outermost first.
    pub fn shape(&self) -> [usize; R] {
        self.0.shape()
    }

    /// The device that made it.
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// The tensor, or [`Error::WrongDType`] if its elements are not `T`s.
    pub fn typed<T: Element>(&self) -> Result<&Tensor<T, R>, Error> {
        let tensor: &dyn Any = &*self.0;
        tensor.downcast_ref().ok_or_else(|| not_of::<T>(self.dtype()))
    }

    /// As [`typed`](Self::typed), to write.
    pub fn typed_mut<T: Element>(&mut self) -> Result<&mut Tensor<T, R>, Error> {
        let found = self.dtype();
        let tensor: &mut dyn Any = &mut *self.0;
        tensor.downcast_mut().ok_or_else(|| not_of::<T>(found))
    }

    /// As [`typed`](Self::typed), keeping ownership. An error drops the tensor.
    pub fn into_typed<T: Element>(self) -> Result<Tensor<T, R>, Error> {
        let found = self.dtype();
        let tensor: Box<dyn Any> = self.0;
        tensor.downcast().map(|tensor| *tensor).map_err(|_| not_of::<T>(found))
    }
}

impl<const R: usize> fmt::Debug for AnyTensor<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn not_of<T: Element>(found: DType) -> Error {
    wrong_dtype(found, &[DType::of::<T>()])
}

/// The error for an element type that is none of those `expected`.
#[cold]
pub fn wrong_dtype(found: DType, expected: &[DType]) -> Error {
    Error::WrongDType { found, expected: expected.into() }
}

/// Runs code that is generic over an element type, for the type that a [`DType`] names.
///
/// `dispatch!(dtype, for T in [A, B] { .. })` compiles the block once for each type in the list, with
/// `T` as its name. The block gives a `Result`. A type that is not listed gives
/// [`Error::WrongDType`], converted as `?` would.
///
/// ```
/// use cutile_runtime::{AnyTensor, DType, dispatch, prelude::*};
///
/// #[tile_kernel]
/// fn increment<T: Number>(x: Out<T, S![128]>) {
///     x.store(x.load() + 1);
/// }
///
/// let device = Device::auto()?;
/// let mut x = AnyTensor::zeros(&device, DType::I32, [2])?;
/// dispatch!(x.dtype(), for T in [f32, bf16, i32] { increment::<T>(x.typed_mut()?).launch(&device) })?;
/// assert_eq!(x.typed::<i32>()?.to_vec()?, [1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! dispatch {
    ($dtype:expr, for $name:ident in [$($ty:ty),+ $(,)?] $body:block $(,)?) => {{
        let dtype: $crate::DType = $dtype;
        $(if dtype == $crate::DType::of::<$ty>() {
            type $name = $ty;
            $body
        } else)+ {
            let error = $crate::__private::wrong_dtype(dtype, &[$($crate::DType::of::<$ty>()),+]);
            ::core::result::Result::Err(::core::convert::From::from(error))
        }
    }};
}
