//! Copies an operand of a product whose rows are not aligned.
//!
//! Tensor cores are fed by copies of 16 bytes or more, and each row must start at a multiple of that. An
//! operand with rows of 1,001 elements is read an element at a time instead, once for every tile that
//! needs it. So it is read that way just once, into rows of 1,008.

use crate::{
    gpu::{Gpu, LAUNCH_TIME},
    ragged::gather_tile,
};
use cutile_runtime::{View, prelude::*};

const VECTOR_BYTES: usize = 16;
/// A GPU fetches no less than this, so rows that start at a multiple of it load faster still.
const SECTOR_BYTES: usize = 32;
/// A greater operand is multiplied as it lies.
const MOST_BYTES: usize = 1 << 30;

#[tile_kernel]
fn realign_kernel<T: Element, const R: usize, const N: usize>(
    out: Out<T, S![1, R, N]>,
    x: &Tensor<T, 3>,
) {
    let [batch, i, j] = out.index();
    out.store(gather_tile::<T, R, N>(x.select(0, batch), [i, j], 0.0).reshape());
}

/// An operand of shape `[batches, rows, columns]`, or an aligned copy of it.
pub(crate) struct Operand<'a, T> {
    given: &'a Tensor<T, 3>,
    /// The order of the axes in the copy, which keeps the elements that lie side by side so.
    axes: [usize; 3],
    copy: Option<Tensor<T, 3>>,
}

impl<'a, T: Element> Operand<'a, T> {
    pub(crate) fn new(given: &'a Tensor<T, 3>) -> Self {
        let [_, down, across] = given.strides();
        Self { given, axes: if down < across { [0, 2, 1] } else { [0, 1, 2] }, copy: None }
    }

    /// Makes an aligned copy in which the elements along `axis` lie side by side, unless they do already or
    /// that would take more than `most_time` nanoseconds.
    pub(crate) fn lay_along(
        &mut self,
        device: &Device,
        axis: usize,
        most_time: f64,
    ) -> Result<(), Error> {
        let mut laid = Self { given: self.given, axes: [0, 3 - axis, axis], copy: None };
        if laid.time_to_align(Gpu::of(device)) < most_time {
            laid.align(device)?;
            *self = laid;
        }
        Ok(())
    }

    /// Whether its elements lie closer along `axis` than along the other.
    pub(crate) fn lies_along(&self, axis: usize) -> bool {
        self.axes[2] == axis
    }

    /// Whether it is used as it lies, with rows that start in the middle of a sector.
    pub(crate) fn straddles(&self) -> bool {
        let row_bytes = self.given.strides()[self.axes[1]] * size_of::<T>();
        self.is_aligned() && row_bytes > 4 * SECTOR_BYTES && !row_bytes.is_multiple_of(SECTOR_BYTES)
    }

    /// Whether each row lies in one piece that starts at a whole vector.
    pub(crate) fn is_aligned(&self) -> bool {
        let [batch, down, across] = self.axes.map(|axis| self.given.strides()[axis]);
        let is_whole = |stride: usize| (stride * size_of::<T>()).is_multiple_of(VECTOR_BYTES);
        let starts_whole = self.given.address().is_multiple_of(VECTOR_BYTES as u64);
        let has_whole_rows =
            across == 1 && is_whole(down) && (is_whole(batch) || self.given.shape()[0] == 1);
        self.given.is_empty() || (starts_whole && has_whole_rows)
    }

    fn shape_of_copy(&self) -> [usize; 3] {
        let [batches, rows, columns] = self.axes.map(|axis| self.given.shape()[axis]);
        let padded_bytes = if columns < 128 { VECTOR_BYTES } else { SECTOR_BYTES };
        [batches, rows, columns.next_multiple_of(padded_bytes / size_of::<T>())]
    }

    /// The nanoseconds that [`align`](Self::align) takes. They are infinite if the copy would be too great.
    pub(crate) fn time_to_align(&self, gpu: Gpu) -> f64 {
        // Counting whole tiles of rows also keeps the number of blocks within a launch's.
        let [batches, rows, columns] = self.shape_of_copy();
        let bytes = [batches, rows.next_multiple_of(16), columns]
            .into_iter()
            .fold(size_of::<T>(), usize::saturating_mul);
        match bytes {
            _ if self.is_aligned() => 0.0,
            ..=MOST_BYTES => LAUNCH_TIME + gpu.memory_time(2.5 * bytes as f64, f64::INFINITY),
            _ => f64::INFINITY,
        }
    }

    /// Makes the copy, if one is needed.
    pub(crate) fn align(&mut self, device: &Device) -> Result<(), Error> {
        if self.is_aligned() {
            return Ok(());
        }
        let x = self.given.permute(self.axes)?;
        let copy = self.copy.insert(device.empty(self.shape_of_copy())?);
        match x.shape()[2] {
            ..=16 => realign_kernel::<T, 128, 16>(copy, &x),
            _ => realign_kernel::<T, 16, 128>(copy, &x),
        }
        .launch(device)
    }

    pub(crate) fn view(&self) -> Result<View<'_, T, 3>, Error> {
        let Some(copy) = &self.copy else { return Ok(self.given.view()) };
        copy.narrow(2, ..self.given.shape()[self.axes[2]])?.permute(self.axes)
    }
}
