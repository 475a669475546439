//! Chooses between streaming the operands of a product and gathering them.

use crate::{
    gathered,
    realign::Operand,
    tiling::{self, Kind, Product},
};
use cutile_runtime::prelude::*;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Plan {
    Streamed(tiling::Plan),
    Gathered(gathered::plan::Plan),
}

impl Plan {
    /// The one that should finish soonest. Only the kernels for single matrices have uneven tiles.
    pub(crate) fn quickest<T: Mma>(
        product: Product,
        operands: &[Operand<'_, T>; 2],
        may_be_uneven: bool,
    ) -> Self {
        let streamed = product.quickest_plan(may_be_uneven);
        let copying: f64 = operands.iter().map(|operand| operand.time_to_align(product.gpu)).sum();
        let streamed_time = copying + streamed.time + product.overhead(streamed);
        let gathered =
            gathered::plan::Plan::all(product, operands).min_by(|a, b| a.time.total_cmp(&b.time));
        match gathered {
            Some(gathered) if gathered.time < streamed_time => Self::Gathered(gathered),
            _ => Self::Streamed(streamed),
        }
    }

    /// Copies the operands that lie badly for it.
    pub(crate) fn prepare<T: Mma>(
        self,
        device: &Device,
        operands: &mut [Operand<'_, T>; 2],
    ) -> Result<(), Error> {
        let is_f32 = Kind::of::<T>() == Kind::F32;
        match self {
            // Without tensor cores, a product is several times slower unless the rows of `b` lie whole.
            Self::Streamed(plan) if is_f32 => operands[1].lay_along(device, 2, plan.time / 2.0),
            Self::Streamed(_) => operands.iter_mut().try_for_each(|operand| operand.align(device)),
            // In three parts, it takes over a third less time if both operands lie along the inner axis.
            Self::Gathered(plan) if is_f32 => {
                operands[0].lay_along(device, 2, plan.time / 12.0)?;
                operands[1].lay_along(device, 1, plan.time / 12.0)
            }
            Self::Gathered(plan) => plan.loaded.map_or(Ok(()), |at| operands[at].align(device)),
        }
    }
}
