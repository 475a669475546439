//! Copies to and from `ndarray`.

use crate::{Device, Element, Error, ShapeError, Tensor};
use ndarray::{Array, ArrayView, Dim, Dimension};

impl Device {
    /// A tensor with a copy of `array`, which may have any layout.
    pub fn tensor_from_ndarray<T: Element, const R: usize>(
        &self,
        array: ArrayView<'_, T, Dim<[usize; R]>>,
    ) -> Result<Tensor<T, R>, Error>
    where
        Dim<[usize; R]>: Dimension,
    {
        let shape = std::array::from_fn(|axis| array.shape()[axis]);
        if let Some(data) = array.as_slice() {
            return self.tensor(shape, data);
        }
        // A broadcast array can be far larger than its memory.
        let mut data = Vec::new();
        let bytes = array.len().saturating_mul(size_of::<T>());
        data.try_reserve_exact(array.len()).map_err(|_| Self::cpu().out_of_memory(bytes))?;
        data.extend(array.iter().copied());
        self.tensor(shape, &data)
    }
}

impl<T: Element, const R: usize> Tensor<T, R>
where
    Dim<[usize; R]>: Dimension,
{
    /// Waits for the work that writes the tensor, and copies it to an array.
    pub fn to_ndarray(&self) -> Result<Array<T, Dim<[usize; R]>>, Error> {
        let mut dim = Dim::<[usize; R]>::default();
        (0..R).for_each(|axis| dim[axis] = self.shape()[axis]);
        Array::from_shape_vec(dim, self.to_vec()?)
            .map_err(|_| ShapeError::TooLarge { shape: self.shape().into() }.into())
    }
}
