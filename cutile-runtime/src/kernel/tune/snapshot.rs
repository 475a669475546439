//! An output's elements on the host, and whether two candidates gave the same ones.
//!
//! Candidates add floats in different orders, so theirs differ by rounding. Where terms cancel, that
//! error is in proportion to the terms and not to the small result. So an element is held to the size
//! of its neighbours in memory, if theirs is greater.

use super::Comparison;
use crate::{
    Device, Error,
    device::{Storage, Transfer},
    tensor::RawTensor,
};
use cutile_ir::{
    Elem,
    numeric::{float_value, sign_extend, truncate},
};
use cutile_lang::__private::TensorParam;
use std::{cell::LazyCell, cmp::Reverse, collections::HashSet, ops::Range};

/// How many elements count as neighbours.
const NEIGHBOURS: usize = 64;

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
        // Every candidate rounds to an 8-bit type alike, or else no tolerance would be of use.
        let on_the_way = rounded_to.iter().map(|&elem| rounding(elem).min(rounding(Elem::BF16)));
        Ok(Self {
            name: param.name,
            elem: param.elem,
            rounding: on_the_way.fold(rounding(param.elem), f64::max),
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
        if self.bytes == other.bytes {
            return None;
        }
        let relative = comparison.relative.unwrap_or(self.rounding.max(other.rounding));
        let at = self.first_difference(other, comparison.absolute, relative)?;
        Some(format!(
            "gives {} for `{}{:?}`, against {} from",
            self.show(at),
            self.name,
            self.index(at),
            other.show(at)
        ))
    }

    /// The position in `bytes` of the first element that is outside these tolerances.
    fn first_difference(&self, other: &Self, absolute: f64, relative: f64) -> Option<usize> {
        (0..self.len()).step_by(NEIGHBOURS).find_map(|start| {
            let size_around = LazyCell::new(|| other.size_around(start));
            (start..self.len().min(start + NEIGHBOURS)).find(|&at| {
                let ours = self.bits(at);
                let theirs = other.bits(at);
                if ours == theirs {
                    return false;
                }
                if self.elem.is_int() {
                    let distance = sign_extend(self.elem, ours.wrapping_sub(theirs)).unsigned_abs();
                    return distance as f64 > absolute;
                }
                let ours = float_value(self.elem, ours);
                let theirs = float_value(self.elem, theirs);
                if !(ours.is_finite() && theirs.is_finite()) {
                    return !(ours.is_nan() && theirs.is_nan());
                }
                let exceeds = |size: f64| (ours - theirs).abs() > absolute + relative * size;
                exceeds(ours.abs().max(theirs.abs())) && exceeds(*size_around)
            })
        })
    }

    fn len(&self) -> usize {
        self.bytes.len() / self.elem.bytes()
    }

    fn bits(&self, at: usize) -> u64 {
        let size = self.elem.bytes();
        let mut word = [0; 8];
        word[..size].copy_from_slice(&self.bytes[at * size..][..size]);
        truncate(self.elem, u64::from_le_bytes(word))
    }

    /// Twice the median size of the floats from `start` on. A few vast ones, such as a mask's, then
    /// excuse nothing.
    fn size_around(&self, start: usize) -> f64 {
        let end = self.len().min(start + NEIGHBOURS);
        let sizes = (end.saturating_sub(NEIGHBOURS)..end)
            .map(|at| float_value(self.elem, self.bits(at)).abs())
            .filter(|size| size.is_finite() && *size > 0.0);
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by(f64::total_cmp);
        sizes.get(sizes.len().saturating_sub(1) / 2).map_or(0.0, |median| 2.0 * median)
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

    fn show(&self, at: usize) -> String {
        let bits = self.bits(at);
        match self.elem {
            Elem::I1 => (bits != 0).to_string(),
            Elem::F64 => format!("{:?}", f64::from_bits(bits)),
            elem if elem.is_float() => format!("{:?}", float_value(elem, bits) as f32),
            // The IR's integers have no sign.
            elem if sign_extend(elem, bits) < 0 => {
                format!("{} (or {bits}, unsigned)", sign_extend(elem, bits))
            }
            _ => bits.to_string(),
        }
    }
}

/// The share by which two right results may differ, if they were rounded to `elem`. For the wide types
/// that is half of their digits, since long sums are kept in them. For the others it is a few steps.
fn rounding(elem: Elem) -> f64 {
    let bits = match elem {
        Elem::F64 => 26,
        Elem::F32 => 12,
        Elem::F16 | Elem::TF32 => 8,
        Elem::BF16 => 6,
        Elem::F8E4M3 | Elem::F8E5M3 => 3,
        Elem::F8E5M2 => 2,
        _ => 1,
    };
    0.5f64.powi(bits)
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
