//! Copies and fills within one device, for any strides.
//!
//! A transfer is first simplified. Axes that continue each other are merged, and a dense row is moved
//! in the widest unit that its addresses allow. A copy between two dense 4×6 matrices of `u16`:
//!
//! ```text
//! 4 rows of 6 units of 2 bytes    =>    24 units of 2 bytes    =>    6 units of 8 bytes
//! ```
//!
//! One dense row is one call of the driver. Anything else takes [a kernel](super::strided).

use super::{driver::call, stream::Stream, strided};
use crate::Error;
use smallvec::SmallVec;
use std::ptr;

/// One axis of a transfer. Its strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub extent: u64,
    pub to: u64,
    pub from: u64,
}

/// Where a transfer's values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Address(u64),
    /// Eight bytes that repeat one element.
    Pattern(u64),
}

/// A copy or a fill, reduced to as few axes and as wide a unit as its layouts allow.
#[derive(Clone, Debug)]
pub(crate) struct Transfer {
    pub(super) to: u64,
    pub(super) from: Source,
    /// The bytes moved at a time: 1, 2, 4 or 8. Every address is a multiple of it.
    pub(super) unit: u64,
    /// Innermost first. There is at least one.
    pub(super) axes: SmallVec<[Axis; 4]>,
}

/// The address of a tensor's first element, and its strides in elements.
pub(crate) type Place<'a> = (u64, &'a [usize]);

impl Transfer {
    /// A copy of elements of `size` bytes.
    pub fn copy(shape: &[usize], size: usize, to: Place<'_>, from: Place<'_>) -> Self {
        Self::new(shape, size as u64, to, Source::Address(from.0), |axis| from.1[axis])
    }

    /// A fill with the element that has these bytes.
    pub fn fill(shape: &[usize], to: Place<'_>, element: &[u8]) -> Self {
        let pattern = u64::from_ne_bytes(std::array::from_fn(|i| element[i % element.len()]));
        Self::new(shape, element.len() as u64, to, Source::Pattern(pattern), |_| 0)
    }

    fn new(
        shape: &[usize],
        size: u64,
        to: Place<'_>,
        from: Source,
        stride: impl Fn(usize) -> usize,
    ) -> Self {
        let (address, strides) = to;
        let mut transfer = Self { to: address, from, unit: size, axes: SmallVec::new() };
        if shape.contains(&0) {
            transfer.axes.push(transfer.dense_axis(0));
            return transfer;
        }
        let axes = (0..shape.len()).filter(|&axis| shape[axis] > 1).map(|axis| Axis {
            extent: shape[axis] as u64,
            to: strides[axis] as u64 * size,
            from: stride(axis) as u64 * size,
        });
        transfer.axes = merge(axes.collect());
        if transfer.axes.is_empty() {
            transfer.axes.push(transfer.dense_axis(1));
        }
        if transfer.has_dense_rows() {
            transfer.widen_unit();
        }
        transfer
    }

    /// An axis of this many units that lie side by side.
    fn dense_axis(&self, extent: u64) -> Axis {
        let is_copy = matches!(self.from, Source::Address(_));
        Axis { extent, to: self.unit, from: if is_copy { self.unit } else { 0 } }
    }

    /// Moves dense rows in the greatest unit that divides their length and all of their addresses.
    fn widen_unit(&mut self) {
        const WIDEST: u64 = 8;
        let row_bytes = self.axes[0].extent * self.unit;
        let mut multiples = WIDEST | row_bytes | self.to;
        if let Source::Address(address) = self.from {
            multiples |= address;
        }
        for axis in &self.axes[1..] {
            multiples |= axis.to | axis.from;
        }
        self.unit = 1 << multiples.trailing_zeros();
        self.axes[0] = self.dense_axis(row_bytes / self.unit);
    }

    /// Whether the innermost axis is one run of bytes on both sides.
    fn has_dense_rows(&self) -> bool {
        let row = self.axes[0];
        row.to == self.unit && (row.from == self.unit || matches!(self.from, Source::Pattern(_)))
    }

    /// Visits the start of each part that the first `inner` axes span.
    pub(super) fn for_each_part<E>(
        &self,
        inner: usize,
        mut visit: impl FnMut(u64, Source) -> Result<(), E>,
    ) -> Result<(), E> {
        let outer = self.axes.get(inner..).unwrap_or_default();
        for part in 0..outer.iter().map(|axis| axis.extent).product() {
            let mut rest = part;
            let mut to = self.to;
            let mut offset = 0;
            for axis in outer {
                to += rest % axis.extent * axis.to;
                offset += rest % axis.extent * axis.from;
                rest /= axis.extent;
            }
            match self.from {
                Source::Address(address) => visit(to, Source::Address(address + offset))?,
                pattern => visit(to, pattern)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// Both sides are host memory that no other thread writes, nor reads where this writes.
    pub unsafe fn run_on_host(&self) {
        // SAFETY: the caller's, and `unit` is the size of each type.
        unsafe {
            match self.unit {
                1 => self.run_as(|pattern| pattern as u8),
                2 => self.run_as(|pattern| pattern as u16),
                4 => self.run_as(|pattern| pattern as u32),
                _ => self.run_as(|pattern| pattern),
            }
        }
    }

    /// # Safety
    /// As for [`run_on_host`](Self::run_on_host), and `U` has `unit` bytes.
    unsafe fn run_as<U: Copy>(&self, narrow: impl Fn(u64) -> U) {
        let row = self.axes[0];
        let dense = self.has_dense_rows();
        let Ok(()) = self.for_each_part::<std::convert::Infallible>(1, |to, from| {
            let targets = (0..row.extent).map(|i| (i, (to + i * row.to) as *mut U));
            // SAFETY: these are the addresses of the two tensors' elements, aligned to `unit`.
            unsafe {
                match from {
                    Source::Address(from) if dense => {
                        ptr::copy(from as *const U, to as *mut U, row.extent as usize);
                    }
                    Source::Address(from) => targets
                        .for_each(|(i, target)| *target = *((from + i * row.from) as *const U)),
                    Source::Pattern(pattern) if dense && is_one_byte(pattern) => {
                        (to as *mut U).write_bytes(pattern as u8, row.extent as usize);
                    }
                    Source::Pattern(pattern) => {
                        targets.for_each(|(_, target)| *target = narrow(pattern))
                    }
                }
            }
            Ok(())
        });
    }

    /// The bytes that it covers, if the driver can do it without a kernel.
    fn plain_bytes(&self) -> Option<usize> {
        let wide = matches!(self.from, Source::Pattern(bits) if bits != bits.rotate_left(32));
        (self.axes.len() == 1 && self.has_dense_rows() && !wide)
            .then(|| (self.axes[0].extent * self.unit) as usize)
    }

    /// Loads what [`queue`](Self::queue) needs, which is best not done while a stream captures.
    pub(super) fn prepare(&self, stream: &Stream) -> Result<(), Error> {
        if self.plain_bytes().is_none() {
            strided::module(&stream.context)?;
        }
        Ok(())
    }

    /// # Safety
    /// Both sides are memory of the stream's context, which is current, and outlive the work.
    pub(super) unsafe fn queue(&self, stream: &Stream) -> Result<(), Error> {
        let context = &stream.context;
        let to = self.to;
        let raw = stream.raw();
        // SAFETY: the caller's. Each memset's width divides `unit`, and so the address.
        unsafe {
            match (self.plain_bytes(), self.from) {
                (None, _) => strided::queue(self, stream),
                (Some(0), _) => Ok(()),
                (Some(bytes), Source::Address(from)) => {
                    call!(context, cuMemcpyDtoDAsync_v2(to, from, bytes, raw))
                }
                (Some(bytes), Source::Pattern(bits)) => match self.unit {
                    1 => call!(context, cuMemsetD8Async(to, bits as u8, bytes, raw)),
                    2 => call!(context, cuMemsetD16Async(to, bits as u16, bytes / 2, raw)),
                    _ => call!(context, cuMemsetD32Async(to, bits as u32, bytes / 4, raw)),
                },
            }
        }
    }
}

/// Sorts axes, the innermost first, and joins each to the one before if it continues that on both sides.
fn merge(mut axes: SmallVec<[Axis; 4]>) -> SmallVec<[Axis; 4]> {
    axes.sort_unstable_by_key(|axis| axis.to);
    axes.dedup_by(|outer, inner| {
        let continues =
            outer.to == inner.to * inner.extent && outer.from == inner.from * inner.extent;
        if continues {
            inner.extent *= outer.extent;
        }
        continues
    });
    axes
}

fn is_one_byte(pattern: u64) -> bool {
    pattern == pattern.rotate_left(8)
}
