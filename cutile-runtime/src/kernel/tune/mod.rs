//! The autotuner: times the candidates of one `autotune!` once for each bucket of shapes, and from
//! then on launches the fastest.
//!
//! Speed carries over from one shape to its neighbours, and from one process to the next. Being right
//! does not. So a candidate is launched only with arguments for which this process has seen it agree
//! with the others.
//!
//! - A [`Bucket`] is the launches whose extents round up to the same powers of two.
//! - A [`Search`] times the candidates for one bucket, and gives a [`Tuning`] that ranks them.
//! - A [`Validator`] compares their outputs for one set of arguments, and keeps the [`Verdicts`].

mod comparison;
mod copies;
mod floats;
mod measure;
mod record;
mod report;
mod search;
mod snapshot;
mod validator;
mod verdicts;

pub use comparison::Comparison;
pub(super) use floats::Floats;
pub use report::{Trial, Tuning};

use super::{Launch, dry_run::DryRun, instance::InstanceId, list::List, once::Once};
use crate::{Device, Error, device::ContextId, tensor::RawTensor};
use search::Search;
use smallvec::SmallVec;
use std::panic::Location;
use validator::Validator;
use verdicts::{Case, Verdict, Verdicts};

/// Launches the fastest of several candidates, and gives the [`Tuning`] that chose it.
///
/// The first call for a bucket of shapes compiles and times them all, on copies of their outputs,
/// and keeps the result in the disk cache. Candidates are a list of [`Launch`]es, or one launch
/// with lists of `usize` constants. Each expression may be evaluated any number of times.
///
/// The first call with each set of shapes and scalar arguments compares the candidates' outputs, and
/// is [`Error::CandidatesDisagree`] if they differ. A [`Comparison`] may be given as a last argument.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// #[tile_kernel]
/// fn double<const B: usize>(x: Out<i32, S![B]>) {
///     x.store(x.load() * 2);
/// }
///
/// let device = Device::auto()?;
/// let mut x = device.full([1000], 1)?;
/// autotune!(&device, [double::<128>(&mut x), double::<1024>(&mut x)])?;
/// let tuning = autotune!(&device, for (B, WARPS) in [(256, 4), (4096, 8)] {
///     double::<B>(&mut x).hints(Hints::new().worker_warps(WARPS))
/// })?;
/// println!("{tuning}");
/// assert_eq!(x.to_vec()?, [4; 1000]);
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! autotune {
    ($device:expr, for $names:tt in [$($values:tt),+ $(,)?] { $launch:expr } $(, $comparison:expr)? $(,)?) => {
        $crate::__autotune!(@candidates $device, [$($comparison)?], $($names = $values => $launch;)+)
    };
    ($device:expr, [$($launch:expr),+ $(,)?] $(, $comparison:expr)? $(,)?) => {
        $crate::__autotune!(@candidates $device, [$($comparison)?], $(() = () => $launch;)+)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __autotune {
    (@constants ($($name:ident),* $(,)?) = ($($value:expr),* $(,)?)) => {
        $(const $name: usize = $value;)*
    };
    (@constants $name:ident = $value:expr) => {
        const $name: usize = $value;
    };
    (@comparison) => {
        $crate::Comparison::new()
    };
    (@comparison $comparison:expr) => {
        $comparison
    };
    (@candidates $device:expr, [$($comparison:expr)?], $($names:tt = $values:tt => $launch:expr;)+) => {{
        static __TUNER: $crate::__private::Tuner = $crate::__private::Tuner::new();
        let texts = &[$(::core::stringify!($values $launch)),+];
        let comparison = $crate::__autotune!(@comparison $($comparison)?);
        __TUNER.launch($device, comparison, texts, &mut |wanted, visit| {
            let mut positions = 0usize..;
            $(if positions.next() == ::core::option::Option::Some(wanted) {
                $crate::__autotune!(@constants $names = $values);
                return visit(&mut $launch);
            })+
            ::core::unreachable!()
        })
    }};
}

/// Shows the candidate at a position to a visitor. They cannot all exist at once, since each
/// borrows the outputs.
type CandidateSource<'a> = dyn FnMut(usize, &mut Visitor<'_>) -> Result<(), Error> + 'a;
type Visitor<'a> = dyn FnMut(&mut Launch<'_>) -> Result<(), Error> + 'a;

/// What `look` makes of one candidate. The error is that of the user's own expression.
fn visit<T>(
    source: &mut CandidateSource<'_>,
    position: usize,
    mut look: impl FnMut(&mut Launch<'_>) -> T,
) -> Result<T, Error> {
    let mut seen = None;
    source(position, &mut |launch| {
        seen = Some(look(launch));
        Ok(())
    })?;
    Ok(seen.expect("the macro visits the candidate or fails"))
}

/// The launches that share a winner, as the first candidate shows them.
#[derive(Clone, PartialEq, Eq)]
struct Bucket {
    /// A `static` in a generic function is shared by all of its instances.
    kernel: InstanceId,
    context: ContextId,
    /// For each tensor, a byte for each axis with its extent's logarithm, rounded up, and whether
    /// its stride is 1; and whether its rows are aligned to 16 bytes.
    tensors: SmallVec<[u64; 8]>,
}

impl Bucket {
    fn of(launch: &Launch<'_>, device: &Device) -> Self {
        let mut tensors = SmallVec::new();
        tensors.extend(launch.arguments.tensors.iter().map(Self::word_of));
        Self { kernel: launch.recipe.id(), context: device.context_id(), tensors }
    }

    fn word_of(tensor: &RawTensor<'_>) -> u64 {
        let mut axes = 0u64;
        // Its low bits are zero if those of every row's address are.
        let mut row_addresses = tensor.address as usize;
        for (&extent, &stride) in tensor.shape.iter().zip(tensor.strides) {
            let size_class = extent.checked_sub(1).map_or(0, |last| 65 - last.leading_zeros());
            axes = axes << 8 | u64::from(size_class) << 1 | u64::from(stride == 1);
            if stride != 1 {
                row_addresses |= stride.wrapping_mul(tensor.element_size);
            }
        }
        axes << 8 | u64::from(row_addresses.is_multiple_of(16))
    }
}

/// What one `autotune!` has found.
pub struct Tuner(List<(Bucket, Once<Tuning>, Verdicts)>);

impl Tuner {
    /// Nothing yet.
    #[allow(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(List::new())
    }

    /// Launches the fastest of the candidates. `texts` has the text of each.
    #[track_caller]
    pub fn launch(
        &'static self,
        device: &Device,
        comparison: Comparison,
        texts: &[&str],
        source: &mut CandidateSource<'_>,
    ) -> Result<&'static Tuning, Error> {
        static REHEARSED: Tuning = Tuning::NONE;
        comparison.check()?;
        let bucket = visit(source, 0, |launch| Bucket::of(launch, device))?;
        let (_, cell, verdicts) = self.0.find_or_add(
            |(known, ..)| *known == bucket,
            || (bucket.clone(), Once::new(), Verdicts::default()),
        );
        if let Some(dry_run) = DryRun::current(device)? {
            let search = Search::of(&dry_run.device, &bucket, texts, source)?;
            let known = cell.get_or_try_init(|| search.stored().ok_or(())).ok();
            // A bundle gets every candidate, since what failed on the CPU may not on the GPU.
            let known = known.filter(|_| !dry_run.device.is_stand_in());
            return search.rehearse(device, &dry_run, known).map(|()| known.unwrap_or(&REHEARSED));
        }
        let validator =
            Validator { device, comparison: &comparison, verdicts, caller: Location::caller() };
        let tuning =
            cell.get_or_try_init(|| Search::of(device, &bucket, texts, source)?.tune(&validator))?;

        // A lone candidate has nothing to be compared with.
        let is_alone = texts.len() == 1;
        for position in tuning.to_try() {
            let attempt = |launch: &mut Launch<'_>| match is_alone {
                true => launch.run(device).map(|()| Attempt::Launched),
                false => attempt(&validator, position, launch),
            };
            match visit(source, position, attempt)?? {
                Attempt::Launched => return Ok(tuning),
                Attempt::Unable => {}
                Attempt::NotCompared => break,
            }
        }
        let position = validator.choose(tuning, source)?;
        visit(source, position, |launch| launch.run(device))?.map(|()| tuning)
    }
}

/// What came of offering a launch to one candidate.
enum Attempt {
    Launched,
    Unable,
    NotCompared,
}

/// Launches the candidate at `position`, if it is known to be right for its arguments.
#[inline]
fn attempt(
    validator: &Validator<'_>,
    position: usize,
    launch: &Launch<'_>,
) -> Result<Attempt, Error> {
    let device = validator.device;
    let Some(case) = Case::of(position, launch, validator.comparison) else {
        return Ok(Attempt::Unable);
    };
    match validator.verdicts.get(&case) {
        Some(Verdict::Agrees) => match launch.run(device) {
            Ok(()) => Ok(Attempt::Launched),
            Err(_) if launch.job(device).is_err() => Ok(Attempt::Unable),
            Err(error) => Err(error),
        },
        None if launch.job(device).is_ok() => Ok(Attempt::NotCompared),
        Some(Verdict::Fails) | None => Ok(Attempt::Unable),
    }
}
