//! From what the front end emits to what the CPU executor and [legalization](crate::legalize) get.
//!
//! [`prepare`] runs once for a kernel, and [`specialize`] once for each kind of launch. Both take a
//! verified function without tokens. In a debug build they verify it again after each pass.
//!
//! A *check* is an `assert`, such as that an index is in bounds. Each pass has a file that opens with
//! its idea, and real examples of before and after in `tests/passes/`.

mod arguments;
mod checks;
mod dead_code;
mod defaults;
mod fuse;
mod interior;
mod narrow;
mod padding;
pub mod record;
mod recover;
mod tokens;

pub use arguments::Fact;
pub(crate) use defaults::{allows_tma, avoid_tma, choose_worker_warps, forbid_tma};

use crate::{
    EntryHints, Function, VerifyError,
    analysis::{LaunchChecks, Proven, Site},
    verify_function,
};

/// One rewrite of a whole function, which keeps its meaning.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// Its name, in errors and of its file in `tests/passes/`.
    pub name: &'static str,
    rewrite: Rewrite,
}

/// The code of a pass, by whether it needs to know the launch.
#[derive(Clone, Copy, Debug)]
enum Rewrite {
    ForAnyLaunch(fn(&mut Function)),
    ForOneLaunch(fn(&mut Function, &Specialization<'_>)),
}

const DEAD_CODE: Pass = Pass::for_any_launch("dead-code", dead_code::remove);

/// The passes of [`prepare`], in order.
pub const PREPARE: &[Pass] =
    &[Pass::for_any_launch("implied-checks", checks::remove_implied), DEAD_CODE];

/// The passes of [`specialize`], in order.
pub const SPECIALIZE: &[Pass] = &[
    Pass::for_one_launch("arguments", arguments::assume),
    // These two know whole tiles from the arguments, and equal extents from checks that are proven.
    Pass::for_one_launch("padding-in-checks", padding::spare_checks),
    Pass::for_any_launch("padding-in-folds", padding::mask_folds),
    Pass::for_one_launch("launch-checks", checks::remove_proven),
    Pass::for_any_launch("hoist-checks", checks::hoist),
    Pass::for_any_launch("defer-checks", checks::defer),
    // Before tokens, which would keep dead loads alive, and before fusing, which counts uses.
    DEAD_CODE,
    Pass::for_one_launch("fuse", fuse::multiply_add),
    // Before narrowing, which hides that an index is a loop's counter.
    Pass::for_one_launch("tokens", tokens::thread),
    Pass::for_one_launch("default-hints", defaults::choose),
    Pass::for_any_launch("interior-tiles", interior::split),
    Pass::for_any_launch("narrow", narrow::to_32_bits),
    DEAD_CODE,
];

/// For a GPU, between [`specialize`] and legalization. A kernel with checks gets two more parameters:
/// the address of a [`record`], and a number to add to each check's position among its sites, which
/// counts from 1. The CPU executor reports a failed `assert` by itself.
pub const RECOVER: Pass = Pass::for_any_launch("recover", recover::checks);

impl Pass {
    const fn for_any_launch(name: &'static str, rewrite: fn(&mut Function)) -> Self {
        Self { name, rewrite: Rewrite::ForAnyLaunch(rewrite) }
    }

    const fn for_one_launch(
        name: &'static str,
        rewrite: fn(&mut Function, &Specialization<'_>),
    ) -> Self {
        Self { name, rewrite: Rewrite::ForOneLaunch(rewrite) }
    }

    /// Runs it on a verified function. A pass that needs a launch does nothing without one.
    pub fn run(
        &self,
        function: &mut Function,
        launch: Option<&Specialization<'_>>,
    ) -> Result<(), BrokenIr> {
        match (self.rewrite, launch) {
            (Rewrite::ForAnyLaunch(rewrite), _) => rewrite(function),
            (Rewrite::ForOneLaunch(rewrite), Some(launch)) => rewrite(function, launch),
            (Rewrite::ForOneLaunch(_), None) => {}
        }
        verify_in_debug_builds(self.name, function)
    }
}

/// A pass or a workaround gave IR that does not verify, which is a bug in this library.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("after the pass `{pass}`, {cause}")]
pub struct BrokenIr {
    /// The name of the pass or the workaround.
    pub pass: &'static str,
    /// What is wrong.
    pub cause: VerifyError,
}

/// A release build verifies only once, when the IR is written or handed to the CPU executor.
pub(crate) fn verify_in_debug_builds(
    pass: &'static str,
    function: &Function,
) -> Result<(), BrokenIr> {
    if cfg!(debug_assertions) {
        verify_function(function).map_err(|cause| BrokenIr { pass, cause })?;
    }
    Ok(())
}

pub(crate) fn remove_dead_code(function: &mut Function) -> Result<(), BrokenIr> {
    DEAD_CODE.run(function, None)
}

/// Makes every access of a specialized function wait for the writes before it, and every write for the
/// reads too.
pub(crate) fn order_all_accesses(function: &mut Function) -> Result<(), BrokenIr> {
    Pass::for_any_launch("one-order", tokens::thread_in_one_order).run(function, None)?;
    remove_dead_code(function)
}

/// Removes what no launch needs, and finds the checks that a launch can decide.
pub fn prepare(function: &mut Function) -> Result<LaunchChecks, BrokenIr> {
    PREPARE.iter().try_for_each(|pass| pass.run(function, None))?;
    Ok(LaunchChecks::of(function))
}

/// What is known of one kind of launch.
#[derive(Debug)]
pub struct Specialization<'a> {
    /// One for each parameter.
    pub facts: &'a [Fact],
    /// What [`prepare`] returned.
    pub checks: &'a LaunchChecks,
    /// Those of its checks that hold.
    pub proven: Proven,
    /// The [spaces](crate::Notes::space) that nothing writes.
    pub read_only: &'a [u32],
    /// The user's hints. Those left out are chosen.
    pub hints: EntryHints,
    /// Whether a product and a sum may be rounded once.
    pub fuse: bool,
}

/// Makes `function` the code for one kind of launch, and returns the checks that are left in it.
pub fn specialize(
    function: &mut Function,
    launch: &Specialization<'_>,
) -> Result<Vec<Site>, BrokenIr> {
    SPECIALIZE.iter().try_for_each(|pass| pass.run(function, Some(launch)))?;
    Ok(Site::all(function))
}
