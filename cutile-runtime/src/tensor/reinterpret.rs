//! Views of a tensor's bytes as elements of another type.
//!
//! If the two types differ in size, the last axis takes up the difference, and the other strides
//! are counted anew in the new elements:
//!
//! ```text
//! u8, shape [3, 8], strides [16, 1]    <=>    u32, shape [3, 2], strides [4, 1]
//! ```
//!
//! Any bytes make a valid element of each type but `bool`, and whatever reads those takes any byte
//! other than 0 for `true`.

use super::{Layout, ShapeError, Tensor, TensorMut, View, ViewMut};
use crate::{Element, Error};

impl<const R: usize> Layout<R> {
    /// The layout of the same bytes, for elements of `to` bytes in place of `from`. The error is the
    /// rule that this would break.
    fn resized(mut self, from: usize, to: usize) -> Result<Self, &'static str> {
        if from == to {
            return Ok(self);
        }
        let resize = |elements: usize| {
            let bytes = elements.checked_mul(from)?;
            bytes.is_multiple_of(to).then_some(bytes / to)
        };
        let last = R.checked_sub(1).ok_or("with no axis, the two types must have one size")?;
        // The stride of an axis that has no second index never takes effect.
        let is_empty = self.shape.contains(&0);
        let steps = self.shape.map(|extent| extent > 1 && !is_empty);
        if steps[last] && self.strides[last] != 1 {
            return Err("its last axis must have a stride of 1, so call `contiguous` first");
        }
        self.shape[last] = resize(self.shape[last])
            .ok_or("its last axis must hold whole elements of that type")?;
        self.strides[last] = 1;
        for (stride, steps) in self.strides[..last].iter_mut().zip(steps) {
            let unused = (!steps).then_some(self.shape[last]);
            *stride = resize(*stride).or(unused).ok_or(MISALIGNED)?;
        }
        self.offset = resize(self.offset).ok_or(MISALIGNED)?;
        Ok(self)
    }
}

const MISALIGNED: &str = "each row must be aligned for that type, so call `contiguous` first";

impl<T: Element, const R: usize> Tensor<T, R> {
    /// The same bytes as elements of type `U`. Nothing is converted or copied.
    ///
    /// If `U` has another size, the extent of the last axis changes to match. That axis must then be
    /// contiguous and hold whole `U`s, and each row must be aligned for them.
    ///
    /// ```
    /// # use cutile_runtime::{Device, Error};
    /// let x = Device::auto()?.tensor([1], &[1.0f32])?;
    /// assert_eq!(x.reinterpret::<u32>()?.to_vec()?, [0x3f80_0000]);
    /// assert_eq!(x.reinterpret::<u8>()?.to_vec()?, [0, 0, 0x80, 0x3f]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reinterpret<U: Element>(&self) -> Result<View<'_, U, R>, Error> {
        self.view().reinterpret()
    }

    /// As [`reinterpret`](Self::reinterpret), to write.
    pub fn reinterpret_mut<U: Element>(&mut self) -> Result<ViewMut<'_, U, R>, Error> {
        self.view_mut().reinterpret_mut()
    }

    /// As [`reinterpret`](Self::reinterpret), keeping ownership. An error drops the tensor.
    pub fn into_reinterpreted<U: Element>(self) -> Result<Tensor<U, R>, Error> {
        self.with_element()
    }

    /// Another tensor over the same memory.
    fn with_element<U: Element>(&self) -> Result<Tensor<U, R>, Error> {
        let refusal = |rule| ShapeError::Reinterpret {
            shape: self.shape().into(),
            strides: self.strides().into(),
            from: T::NAME,
            to: U::NAME,
            rule,
        };
        // Another library's memory is aligned only for the type that it came as.
        if !self.storage.address().is_multiple_of(size_of::<U>() as u64) {
            return Err(refusal(MISALIGNED).into());
        }
        let layout = self.layout.resized(size_of::<T>(), size_of::<U>()).map_err(refusal)?;
        Ok(Tensor::from_parts(self.storage.clone(), layout))
    }
}

impl<'a, T: Element, const R: usize> View<'a, T, R> {
    /// As [`Tensor::reinterpret`].
    pub fn reinterpret<U: Element>(&self) -> Result<View<'a, U, R>, Error> {
        self.with_element().map(Tensor::into_view)
    }
}

impl<'a, T: Element, const R: usize> ViewMut<'a, T, R> {
    /// As [`Tensor::reinterpret_mut`].
    pub fn reinterpret_mut<U: Element>(self) -> Result<ViewMut<'a, U, R>, Error> {
        self.with_element::<U>().map(|tensor| tensor.exclusive(tensor.layout))
    }
}

impl<T: Element, const R: usize> TensorMut<T, R> {
    /// As [`Tensor::reinterpret_mut`].
    pub fn reinterpret_mut<U: Element>(&mut self) -> Result<ViewMut<'_, U, R>, Error> {
        self.inner().reinterpret_mut()
    }
}
