//! An output's elements on the host, and whether two candidates gave the same ones.

use super::Comparison;
use crate::{
    Device, Error,
    device::{Storage, Transfer},
    kernel::rounding::{Elements, Tolerance, rounding_through},
    tensor::RawTensor,
};
use cutile_ir::Elem;
use cutile_lang::__private::TensorParam;
use std::{cmp::Reverse, collections::HashSet, ops::Range};

/// What one candidate left in one output.
pub(super) struct Snapshot {
    pub(super) name: &'static str,
    elem: Elem,
    /// The share by which rounding may have moved its floats.
    rounding: f64,
    /// The addresses that the user's tensor spans.
    span: Range<u64>,
    /// Keeps those addresses from going to another candidate's tensor.
    _storage: Storage,
    shape: Vec<usize>,
    /// Its axes as they lie in memory, outermost first. `bytes` is in that order.
    axes: Vec<usize>,
    bytes: Vec<u8>,
}

impl Snapshot {
    /// Reads `copy`, which stood in for `original` in a kernel that rounds floats to these types.
    pub(super) fn take(
        device: &Device,
        param: &TensorParam,
        [original, copy]: [&RawTensor<'_>; 2],
        rounded_to: &HashSet<Elem>,
    ) -> Result<Self, Error> {
        let axes = axes_in_memory(copy);
        Ok(Self {
            name: param.name,
            elem: param.elem,
            rounding: rounding_through(rounded_to.iter().copied(), param.elem),
            span: original.address..original.address + original.span_bytes() as u64,
            _storage: original.storage.clone(),
            shape: original.shape.to_vec(),
            bytes: read(device, copy, &axes)?,
            axes,
        })
    }

    /// Whether both are of the same elements in memory, however each kernel views them.
    pub(super) fn is_same_memory(&self, other: &Self) -> bool {
        (self.elem, &self.span, self.bytes.len()) == (other.elem, &other.span, other.bytes.len())
    }

    /// Whether both are of tensors that have the same name and form.
    pub(super) fn is_same_parameter(&self, other: &Self) -> bool {
        (self.name, self.elem) == (other.name, other.elem)
            && (&self.shape, &self.axes) == (&other.shape, &other.axes)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.span.start.max(other.span.start) < self.span.end.min(other.span.end)
    }

    /// The first element that is not `other`'s, in words that go before that candidate's name.
    pub(super) fn difference(&self, other: &Self, comparison: &Comparison) -> Option<String> {
        let relative = comparison.relative.unwrap_or(self.rounding.max(other.rounding));
        let tolerance = Tolerance { relative, absolute: comparison.absolute };
        let at = self.elements().first_difference(other.elements(), tolerance)?;
        Some(format!(
            "gives {} for `{}{:?}`, against {} from",
            self.elements().show(at),
            self.name,
            self.index(at),
            other.elements().show(at)
        ))
    }

    fn elements(&self) -> Elements<'_> {
        Elements { elem: self.elem, bytes: &self.bytes }
    }

    /// The index in the tensor of an element of `bytes`.
    fn index(&self, mut at: usize) -> Vec<usize> {
        let mut index = vec![0; self.shape.len()];
        for &axis in self.axes.iter().rev() {
            index[axis] = at % self.shape[axis];
            at /= self.shape[axis];
        }
        index
    }
}

/// Whether every element of `tensor` is zero.
pub(super) fn is_blank(device: &Device, tensor: &RawTensor<'_>) -> Result<bool, Error> {
    let axes = axes_in_memory(tensor);
    let is_zero = |axes| Ok::<_, Error>(read(device, tensor, axes)?.iter().all(|&byte| byte == 0));
    // One row nearly always settles it, which spares reading a model's weights.
    let first_row = &axes[axes.len().saturating_sub(1)..];
    Ok(tensor.span_bytes() > 0 && is_zero(first_row)? && is_zero(&axes)?)
}

/// The axes along which elements differ, the greatest stride first.
fn axes_in_memory(tensor: &RawTensor<'_>) -> Vec<usize> {
    let moves = |&axis: &usize| tensor.shape[axis] > 1 && tensor.strides[axis] > 0;
    let mut axes = Vec::from_iter((0..tensor.shape.len()).filter(moves));
    axes.sort_by_key(|&axis| Reverse(tensor.strides[axis]));
    axes
}

/// The elements of `tensor` along `axes`, at index 0 of its other axes.
fn read(device: &Device, tensor: &RawTensor<'_>, axes: &[usize]) -> Result<Vec<u8>, Error> {
    if tensor.shape.contains(&0) {
        return Ok(Vec::new());
    }
    let shape = Vec::from_iter(axes.iter().map(|&axis| tensor.shape[axis]));
    let strides = Vec::from_iter(axes.iter().map(|&axis| tensor.strides[axis]));
    let len = shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent));
    let dense = device.allocate::<u8, 1>([len.saturating_mul(tensor.element_size)])?;
    let dense_strides = Vec::from_iter((1..=shape.len()).map(|at| shape[at..].iter().product()));
    let to = (dense.address(), &dense_strides[..]);
    let transfer = Transfer::copy(&shape, tensor.element_size, to, (tensor.address, &strides));
    // SAFETY: it copies elements of a tensor of this device to a storage that has room for them.
    unsafe { device.transfer(&transfer, &[(dense.raw().storage, true), (tensor.storage, false)]) }?;
    dense.to_vec()
}
