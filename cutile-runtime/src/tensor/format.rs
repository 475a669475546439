//! Prints tensors as nested rows, eliding the middle of large ones.

use super::{Tensor, TensorMut, View, ViewMut};
use crate::{Element, Error};
use std::fmt;

/// A tensor with more elements than this is elided.
const MOST_ELEMENTS: usize = 256;
/// The indices that an elided axis keeps at each end.
const EDGE: usize = 3;

/// The values to print, in row-major order.
struct Summary<T, const R: usize> {
    values: Vec<T>,
    shape: [usize; R],
    elided: [bool; R],
}

impl<T: Element, const R: usize> Summary<T, R> {
    /// Reads only the corners that will be shown.
    fn of(tensor: &Tensor<T, R>) -> Result<Self, Error> {
        let full = tensor.shape();
        let elided = full.map(|extent| tensor.len() > MOST_ELEMENTS && extent > 2 * EDGE);
        if !elided.contains(&true) {
            return Ok(Self { values: tensor.to_vec()?, shape: full, elided });
        }
        tensor.device().refuse_capture("reading a tensor")?;
        let shape = std::array::from_fn(|axis| if elided[axis] { 2 * EDGE } else { full[axis] });
        let mut corners = tensor.device().allocate(shape)?;
        let axes: Vec<_> = (0..R).filter(|&axis| elided[axis]).collect();
        for corner in 0..1usize << axes.len() {
            let mut to = corners.view_mut();
            let mut from = tensor.view();
            for (bit, &axis) in axes.iter().enumerate() {
                let edge =
                    |extent| if corner >> bit & 1 == 0 { 0..EDGE } else { extent - EDGE..extent };
                to = to.narrow_mut(axis, edge(2 * EDGE))?;
                from = from.narrow(axis, edge(full[axis]))?;
            }
            to.copy_from(&from)?;
        }
        Ok(Self { values: corners.to_vec()?, shape, elided })
    }

    fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        cells: &[String],
        width: usize,
        axis: usize,
    ) -> fmt::Result {
        if axis == R {
            return write!(f, "{:>width$}", cells[0]);
        }
        let separator = match R - 1 - axis {
            0 => ", ".to_owned(),
            depth => format!(",{}{}", "\n".repeat(depth.min(2)), " ".repeat(axis + 1)),
        };
        f.write_str("[")?;
        for (index, part) in cells.chunks(cells.len() / self.shape[axis]).enumerate() {
            if index > 0 {
                f.write_str(&separator)?;
            }
            if index == EDGE && self.elided[axis] {
                write!(f, "...{separator}")?;
            }
            self.write(f, part, width, axis + 1)?;
        }
        f.write_str("]")
    }
}

/// Waits for the values and prints them, with a precision if one is given: `{:.3}`. If they cannot
/// be read, it prints why.
impl<T: Element, const R: usize> fmt::Display for Tensor<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("[]");
        }
        let summary = match Summary::of(self) {
            Ok(summary) => summary,
            Err(error) => return write!(f, "<{error}>"),
        };
        let cell = |value: &T| match f.precision() {
            Some(precision) if T::ELEM.is_float() => format!("{value:.precision$}"),
            _ => value.to_string(),
        };
        let cells: Vec<_> = summary.values.iter().map(cell).collect();
        let width = if R < 2 { 0 } else { cells.iter().map(String::len).max().unwrap_or(0) };
        summary.write(f, &cells, width, 0)
    }
}

/// The type, shape, strides and device, then the values as `Display` has them.
impl<T: Element, const R: usize> fmt::Debug for Tensor<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor<{}> of shape {:?}", T::NAME, self.shape())?;
        if !self.is_contiguous() {
            write!(f, " and strides {:?}", self.strides())?;
        }
        write!(f, " on {}:{}", self.device(), if R < 2 { ' ' } else { '\n' })?;
        fmt::Display::fmt(self, f)
    }
}

macro_rules! as_tensor {
    ($format:ident for $($view:ty),*) => {$(
        impl<T: Element, const R: usize> fmt::$format for $view {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$format::fmt(&**self, f)
            }
        }
    )*};
}

as_tensor!(Debug for View<'_, T, R>, ViewMut<'_, T, R>, TensorMut<T, R>);
as_tensor!(Display for View<'_, T, R>, ViewMut<'_, T, R>, TensorMut<T, R>);
