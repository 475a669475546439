//! The arithmetic of shapes and strides.

use crate::ShapeError;
use std::{array, ops::Bound};

/// The two ends of a range.
pub(super) type Bounds = (Bound<usize>, Bound<usize>);

/// Where a tensor's elements lie in its storage, counted in elements.
///
/// The product of its non-zero extents, and its span, fit an `isize` even as bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout<const R: usize> {
    pub shape: [usize; R],
    pub strides: [usize; R],
    pub offset: usize,
}

fn expect_fit(shape: &[usize], elements: Option<usize>, size: usize) -> Result<(), ShapeError> {
    match elements.and_then(|elements| elements.checked_mul(size)) {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(()),
        _ => Err(ShapeError::TooLarge { shape: shape.into() }),
    }
}

impl<const R: usize> Layout<R> {
    /// Row-major, for elements of `size` bytes.
    pub fn contiguous(shape: [usize; R], size: usize) -> Result<Self, ShapeError> {
        let extents = shape.map(|extent| extent.max(1));
        expect_fit(&shape, extents.into_iter().try_fold(1, usize::checked_mul), size)?;
        let strides = array::from_fn(|axis| extents[axis + 1..].iter().product());
        Ok(Self { shape, strides, offset: 0 })
    }

    /// With any strides. Those that never take effect are replaced, so none is absurd.
    pub fn strided(
        shape: [usize; R],
        strides: [usize; R],
        size: usize,
    ) -> Result<Self, ShapeError> {
        let mut layout = Self::contiguous(shape, size)?;
        let mut span = Some(1usize);
        for axis in (0..R).filter(|&axis| shape[axis] > 1 && !shape.contains(&0)) {
            layout.strides[axis] = strides[axis];
            span = span
                .and_then(|span| span.checked_add((shape[axis] - 1).checked_mul(strides[axis])?));
        }
        expect_fit(&shape, span, size).map(|()| layout)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn expect_len(&self, found: usize) -> Result<(), ShapeError> {
        match self.len() {
            expected if expected == found => Ok(()),
            expected => Err(ShapeError::Length { shape: self.shape.into(), expected, found }),
        }
    }

    /// The elements from the first to the last, gaps included.
    pub fn span(&self) -> usize {
        span(&self.shape, &self.strides)
    }

    pub fn is_contiguous(&self) -> bool {
        let mut inner = 1;
        self.len() == 0
            || (0..R).rev().all(|axis| {
                let dense = self.shape[axis] == 1 || self.strides[axis] == inner;
                inner *= self.shape[axis];
                dense
            })
    }

    fn needs_copy(&self) -> ShapeError {
        ShapeError::NeedsCopy { shape: self.shape.into(), strides: self.strides.into() }
    }

    fn extent(&self, axis: usize) -> Result<usize, ShapeError> {
        self.shape.get(axis).copied().ok_or(ShapeError::Axis { axis, rank: R })
    }

    pub fn narrow(mut self, axis: usize, range: Bounds) -> Result<Self, ShapeError> {
        let extent = self.extent(axis)?;
        let start = match range.0 {
            Bound::Included(start) => start as u128,
            Bound::Excluded(start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.1 {
            Bound::Included(end) => end as u128 + 1,
            Bound::Excluded(end) => end as u128,
            Bound::Unbounded => extent as u128,
        };
        if start > end || end > extent as u128 {
            return Err(ShapeError::Range { axis, start, end, extent });
        }
        self.shape[axis] = (end - start) as usize;
        // An empty tensor keeps an address within its storage.
        if self.len() > 0 {
            self.offset += start as usize * self.strides[axis];
        }
        Ok(self)
    }

    pub fn slice(self, ranges: [Bounds; R]) -> Result<Self, ShapeError> {
        (0..R).try_fold(self, |layout, axis| layout.narrow(axis, ranges[axis]))
    }

    pub fn split(self, axis: usize, at: usize) -> Result<(Self, Self), ShapeError> {
        let first = self.narrow(axis, (Bound::Unbounded, Bound::Excluded(at)))?;
        Ok((first, self.narrow(axis, (Bound::Included(at), Bound::Unbounded))?))
    }

    pub fn step_by(mut self, axis: usize, step: usize) -> Result<Self, ShapeError> {
        let extent = self.extent(axis)?;
        if step == 0 {
            return Err(ShapeError::ZeroStep { axis });
        }
        self.shape[axis] = extent.div_ceil(step);
        if self.shape[axis] > 1 {
            self.strides[axis] *= step;
        }
        Ok(self)
    }

    /// `Q` is one less than `R`.
    pub fn select<const Q: usize>(
        self,
        axis: usize,
        index: usize,
    ) -> Result<Layout<Q>, ShapeError> {
        let extent = self.extent(axis)?;
        if index >= extent {
            return Err(ShapeError::Index { axis, index, extent });
        }
        let Self { shape, strides, offset } =
            self.narrow(axis, (Bound::Included(index), Bound::Included(index)))?;
        let without = |values: [usize; R]| array::from_fn(|i| values[i + usize::from(i >= axis)]);
        Ok(Layout { shape: without(shape), strides: without(strides), offset })
    }

    pub fn transpose(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub fn permute(self, axes: [usize; R]) -> Result<Self, ShapeError> {
        if !(0..R).all(|axis| axes.contains(&axis)) {
            return Err(ShapeError::Permutation { axes: axes.into() });
        }
        Ok(Self {
            shape: axes.map(|axis| self.shape[axis]),
            strides: axes.map(|axis| self.strides[axis]),
            ..self
        })
    }

    /// The same elements in the same row-major order, where strides can say that.
    pub fn reshape<const Q: usize>(
        self,
        shape: [usize; Q],
        size: usize,
    ) -> Result<Layout<Q>, ShapeError> {
        let mut result = Layout { offset: self.offset, ..Layout::contiguous(shape, size)? };
        if result.len() != self.len() {
            return Err(ShapeError::Reshape { from: self.shape.into(), to: shape.into() });
        }
        if self.is_contiguous() {
            return Ok(result);
        }
        // From the inside, cut each new axis out of a run of evenly spaced elements, which grows by
        // old axes that continue it.
        let mut old = (0..R).rev().filter(|&axis| self.shape[axis] > 1);
        let mut run = 1;
        let mut stride = 1;
        for axis in (0..Q).rev().filter(|&axis| shape[axis] > 1) {
            while run % shape[axis] != 0 {
                match old.next() {
                    Some(next) if run == 1 => {
                        run = self.shape[next];
                        stride = self.strides[next];
                    }
                    Some(next) if self.strides[next] == run * stride => run *= self.shape[next],
                    _ => return Err(self.needs_copy()),
                }
            }
            result.strides[axis] = stride;
            run /= shape[axis];
            stride *= shape[axis];
        }
        // No step is taken along an axis of one element, but kernels are specialized on its stride all the same.
        // One that spans the axes after it is aligned if they are.
        let mut span = 1;
        for (&extent, stride) in shape.iter().zip(&mut result.strides).rev() {
            if extent == 1 {
                *stride = span;
            }
            span = span.max(extent.saturating_mul(*stride));
        }
        Ok(result)
    }

    pub fn broadcast<const Q: usize>(
        self,
        shape: [usize; Q],
        size: usize,
    ) -> Result<Layout<Q>, ShapeError> {
        Layout::contiguous(shape, size)?;
        let refused = || ShapeError::Broadcast { from: self.shape.into(), to: shape.into() };
        let added = Q.checked_sub(R).ok_or_else(refused)?;
        let mut strides = [0; Q];
        for axis in 0..R {
            if self.shape[axis] == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if self.shape[axis] != 1 {
                return Err(refused());
            }
        }
        Ok(Layout { shape, strides, offset: self.offset })
    }

    /// Any layout over the elements of this one, which must be contiguous.
    pub fn restride<const Q: usize>(
        self,
        shape: [usize; Q],
        strides: [usize; Q],
        size: usize,
    ) -> Result<Layout<Q>, ShapeError> {
        let result = Layout { offset: self.offset, ..Layout::strided(shape, strides, size)? };
        if !self.is_contiguous() {
            return Err(self.needs_copy());
        }
        if result.span() > self.len() {
            return Err(ShapeError::OutOfBounds {
                shape: shape.into(),
                strides: strides.into(),
                len: self.len(),
            });
        }
        Ok(result)
    }
}

/// The elements from a layout's first to its last, gaps included.
#[inline]
pub(crate) fn span(shape: &[usize], strides: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    1 + shape.iter().zip(strides).map(|(extent, stride)| (extent - 1) * stride).sum::<usize>()
}
