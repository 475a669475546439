//! The launches for which a candidate is known to agree with the others.
//!
//! That candidates agree for rows of 600 elements says nothing of rows of 1,000, nor does `n = 50` of
//! `n = 900`. So a verdict holds for one candidate with exactly these shapes, strides, scalars and grid.
//! The exception is a float that is only computed with, such as a learning rate: its sign and exponent
//! count, and whether it is a power of two, since a factor like `1 - a` hides a mistake at `a = 1`.

use super::Comparison;
use crate::{Launch, device::PerProcess};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::{
    ptr,
    sync::{PoisonError, RwLock},
};

/// Past this many verdicts, a bucket forgets them all.
const LIMIT: usize = 1 << 14;

/// All that a verdict depends on.
pub(super) struct Case(SmallVec<[u64; 80]>);

impl Case {
    /// Gives `None` if the launch is refused whatever its arguments hold.
    #[inline]
    pub(super) fn of(
        position: usize,
        launch: &Launch<'_>,
        comparison: &Comparison,
    ) -> Option<Self> {
        let instance = launch.recipe.instance().ok()?;
        let mut words = SmallVec::new();
        if !comparison.once_per_bucket {
            words.extend_from_slice(&launch.arguments.slots);
            for (word, idle) in words.iter_mut().zip(&instance.floats().idle_bits) {
                // Of an idle mantissa, only whether it is zero is kept.
                *word = *word & !idle | u64::from(*word & idle != 0);
            }
            for tensor in &instance.tensors {
                *words.get_mut(tensor.layout.address())? = 0;
            }
            words.extend(launch.grid.into_iter().flatten().map(|blocks| blocks as u64));
        }
        words.push(position as u64);
        words.push(ptr::from_ref(instance).addr() as u64);
        words.push(comparison.relative.map_or(u64::MAX, f64::to_bits));
        words.push(comparison.absolute.to_bits());
        words.push(comparison.ignored.as_ptr().addr() as u64);
        words.push(comparison.ignored.len() as u64);
        Some(Self(words))
    }
}

/// How a candidate fared when it was compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Agrees,
    /// It did not compile, or failed a check.
    Fails,
}

/// Those of one bucket.
#[derive(Default)]
pub(super) struct Verdicts(PerProcess<RwLock<FxHashMap<Box<[u64]>, Verdict>>>);

impl Verdicts {
    #[inline]
    pub(super) fn get(&self, case: &Case) -> Option<Verdict> {
        self.0.get().read().unwrap_or_else(PoisonError::into_inner).get(&case.0[..]).copied()
    }

    pub(super) fn extend(&self, verdicts: impl Iterator<Item = (Case, Verdict)>) {
        let mut known = self.0.get().write().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= LIMIT {
            known.clear();
        }
        known.extend(verdicts.map(|(case, verdict)| (case.0[..].into(), verdict)));
    }
}
