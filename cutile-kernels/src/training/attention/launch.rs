//! Chooses the tiles of attention's backward pass, and launches its kernels.

use super::{
    keys::keys_kernel,
    packed::{clear_kernel, packed_keys_kernel, packed_queries_kernel, slot_count, slots_kernel},
    queries::{queries_kernel, scale_kernel},
    rows::rows_kernel,
};
use crate::{
    Real,
    gpu::{
        Generation::{Compact, Hopper},
        Gpu,
    },
    ragged::Ragged,
};
use cutile_runtime::{TensorMut, prelude::*};

/// The queries in a tile of the kernels that multiply no matrices.
const LIGHT_ROWS: usize = 32;

/// `dq`, `dk` and `dv`.
type Gradients<'a, T> = [&'a mut TensorMut<T, 4>; 3];

/// Arguments that have been checked. The tensors have the shape `[sequences, heads, tokens, _]`.
pub(super) struct Call<'a, T> {
    pub(super) device: &'a Device,
    /// `q`, `k`, `v`, `out` and `d_out`.
    pub(super) inputs: [&'a Tensor<T, 4>; 5],
    pub(super) log_sums: &'a Tensor<f32, 4>,
    pub(super) lengths: Option<&'a Tensor<i32, 1>>,
    /// For a packed batch, where the queries and the keys of each sequence begin.
    pub(super) offsets: Option<[&'a Tensor<i32, 1>; 2]>,
    /// With a causal mask, the most keys that a query sees.
    pub(super) window: Option<i32>,
    /// What turns a score into a base-2 exponent.
    pub(super) factor: f32,
    pub(super) reproducible: bool,
}

impl<T: Real + Mma> Call<'_, T> {
    pub(super) fn launch(&self, gradients: Gradients<'_, T>) -> Result<(), Error> {
        let size = self.inputs[0].shape()[3];
        let hints = |occupancy, warps| Hints::new().occupancy(occupancy).worker_warps(warps);
        // Tensor cores do not multiply `f32`, and large tiles of it only take long to compile.
        if const { size_of::<T>() > 2 } {
            return match size {
                ..=64 => self.in_tiles::<16, 16, 64>(gradients, Hints::new().worker_warps(8)),
                _ => self.in_tiles::<16, 16, 256>(gradients, Hints::new().worker_warps(8)),
            };
        }
        // With more rows at a time than these, the keys' kernel spills.
        match (Gpu::of(self.device).generation, size) {
            (Compact, ..=64) => self.in_tiles::<64, 32, 64>(gradients, hints(2, 4)),
            (Hopper, ..=64) if !self.reproducible => {
                self.in_tiles::<128, 128, 64>(gradients, hints(1, 8))
            }
            (_, ..=64) => self.in_tiles::<64, 64, 64>(gradients, Hints::new().occupancy(2)),
            (Compact, ..=128) => self.in_tiles::<64, 16, 128>(gradients, hints(1, 4)),
            (_, ..=128) => self.in_tiles::<128, 64, 128>(gradients, hints(1, 8)),
            _ => self.in_tiles::<64, 32, 256>(gradients, hints(1, 8)),
        }
    }

    /// Launches blocks that own `OWN` rows of `D` elements, and take `OTHER` rows at a time.
    fn in_tiles<const OWN: usize, const OTHER: usize, const D: usize>(
        &self,
        gradients: Gradients<'_, T>,
        hints: Hints,
    ) -> Result<(), Error> {
        let numbers = self.numbers_of_queries::<D>()?;
        let numbers = numbers.each_ref();
        match self.offsets {
            None => self.dense::<OWN, OTHER, D>(gradients, numbers, hints),
            Some(offsets) => self.packed::<OWN, OTHER, D>(gradients, numbers, offsets, hints),
        }
    }

    fn dense<const OWN: usize, const OTHER: usize, const D: usize>(
        &self,
        [dq, dk, dv]: Gradients<'_, T>,
        numbers: [&Tensor<f32, 3>; 3],
        hints: Hints,
    ) -> Result<(), Error> {
        let Self { device, lengths, window, factor, .. } = *self;
        let [q, k, v, _, d_out] = self.inputs;
        let inputs = [q, k, v, d_out];
        // Whether a sequence's keys may end within a tile of so many.
        let ragged = |tile: usize| {
            (lengths.is_some() || !k.shape()[2].is_multiple_of(tile)).then_some(Ragged {})
        };

        // Each row of the sums is whole vectors, so that TMA can add to it.
        let [sequences, heads, queries, size] = q.shape();
        let sums = || device.zeros([sequences, heads, size, queries.next_multiple_of(4)]);
        let mut dq_sums = (!self.reproducible).then(sums).transpose()?;
        let kernel = keys_kernel::<T, OTHER, OWN, D>(
            [dk as _, dv as _],
            dq_sums.as_mut().map(|sums| sums as _),
            numbers,
            inputs,
            lengths,
            window,
            ragged(OWN).filter(|_| !self.reproducible),
            factor,
        );
        kernel.hints(hints).launch(device)?;
        if let Some(sums) = dq_sums {
            let sums = sums.narrow(3, 0..queries)?.permute([0, 1, 3, 2])?;
            return scale_kernel::<T, LIGHT_ROWS, D>(dq, &sums, factor).launch(device);
        }
        let ragged = ragged(OTHER);
        // With a causal mask, two such blocks on a multiprocessor take almost a third longer than three.
        let is_hopper = Gpu::of(device).generation == Hopper;
        let has_room = is_hopper && size_of::<T>() == 2 && D == 64;
        let hints =
            if has_room && window.is_some() { hints.occupancy(3).worker_warps(4) } else { hints };
        queries_kernel::<T, OWN, OTHER, D>(dq, numbers, inputs, lengths, window, ragged, factor)
            .hints(hints)
            .launch(device)
    }

    fn packed<const OWN: usize, const OTHER: usize, const D: usize>(
        &self,
        [dq, dk, dv]: Gradients<'_, T>,
        numbers: [&Tensor<f32, 3>; 3],
        offsets @ [query_offsets, key_offsets]: [&Tensor<i32, 1>; 2],
        hints: Hints,
    ) -> Result<(), Error> {
        let Self { device, window, factor, .. } = *self;
        let [q, k, v, _, d_out] = self.inputs;
        let inputs = [q, k, v, d_out];
        // The labels of a tensor's slots, and the grid for them.
        let slots = |x: &Tensor<T, 4>, offsets| {
            let [_, heads, tokens, _] = x.shape();
            let mut labels = device.empty([slot_count(offsets, tokens, OWN)])?;
            slots_kernel::<OWN>(&mut labels, offsets, tokens).launch(device)?;
            let grid = [labels.len(), heads, 1];
            Ok::<_, Error>((labels, grid))
        };

        let (labels, grid) = slots(q, query_offsets)?;
        clear_kernel::<T, LIGHT_ROWS, D>(&mut *dq, query_offsets).launch(device)?;
        packed_queries_kernel::<T, OWN, OTHER, D>(
            dq, numbers, inputs, &labels, offsets, window, factor,
        )
        .grid(grid)
        .hints(hints)
        .launch(device)?;

        let (labels, grid) = slots(k, key_offsets)?;
        for gradient in [&mut *dk, &mut *dv] {
            clear_kernel::<T, LIGHT_ROWS, D>(gradient, key_offsets).launch(device)?;
        }
        let outputs = [dk as _, dv as _];
        packed_keys_kernel::<T, OTHER, OWN, D>(
            outputs, numbers, inputs, &labels, offsets, window, factor,
        )
        .grid(grid)
        .hints(hints)
        .launch(device)
    }

    fn numbers_of_queries<const D: usize>(&self) -> Result<[Tensor<f32, 3>; 3], Error> {
        let [.., out, d_out] = self.inputs;
        let [sequences, heads, queries, _] = out.shape();
        let number = || self.device.empty([sequences, heads, queries]);
        let mut numbers = [number()?, number()?, number()?];
        let outputs = numbers.each_mut().map(|number| number as _);
        let log_sums = [&*self.log_sums.select(3, 0)?, &*self.log_sums.select(3, 1)?];
        rows_kernel::<T, LIGHT_ROWS, D>(outputs, log_sums, [out, d_out]).launch(self.device)?;
        Ok(numbers)
    }
}
