//! The name of one specialization of a kernel.

use super::{Hints, facts::TensorFacts};
use crate::{CompileError, Compiled, Compiler, DebugInfo};
use cutile_ir::{Arch, Function, analysis::Proven};
use cutile_lang::__private::TensorParam;
use smallvec::SmallVec;

/// All that one specialization depends on.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Key {
    pub(super) tensors: SmallVec<[TensorFacts; 8]>,
    pub(super) proven: Proven,
    pub(super) hints: Hints,
    pub(super) debug: bool,
}

impl Key {
    /// A short name that is the same in every build: FNV-1a of the fields.
    pub(super) fn name(&self) -> String {
        let Hints { occupancy, ctas, worker_warps } = self.hints;
        let hints = [occupancy, ctas, worker_warps].map(|hint| u64::from(hint.unwrap_or(0)));
        let words = self
            .tensors
            .iter()
            .map(|facts| facts.0)
            .chain([self.proven.0, self.debug.into()])
            .chain(hints);
        let hash = words
            .flat_map(u64::to_le_bytes)
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        format!("v{hash:08x}")
    }

    /// Whether `compiler` builds it for a debugger.
    pub(super) fn is_for_debugger(&self, compiler: &Compiler) -> bool {
        self.debug || compiler.settings().debug == DebugInfo::Full
    }

    /// Whether `compiler` builds it so that it can start before the kernels in front of it have ended.
    pub(super) fn wants_dependent_launch(&self, compiler: &Compiler) -> bool {
        compiler.settings().dependent_launch && !self.is_for_debugger(compiler)
    }

    /// Compiles `function`, which is the legalized IR for this key.
    pub(super) fn compile(
        &self,
        compiler: &Compiler,
        function: &Function,
        arch: Arch,
    ) -> Result<Compiled, CompileError> {
        compiler.compile(function, arch, self.debug.then_some(DebugInfo::Full))
    }

    /// Whether the code for this key is right for a launch whose own key is `launch`.
    pub(super) fn serves(&self, launch: &Self) -> bool {
        self.hints == launch.hints
            && self.proven.0 & !launch.proven.0 == 0
            && self.tensors.len() == launch.tensors.len()
            && self.tensors.iter().zip(&launch.tensors).all(|(own, known)| known.implies(*own))
    }

    /// In words, what this key has in place of what `other` has.
    pub(super) fn differences(&self, other: &Self, params: &[TensorParam]) -> Vec<String> {
        let tensors = self.tensors.iter().zip(&other.tensors).zip(params);
        let unlike = tensors.filter(|((ours, theirs), _)| ours != theirs);
        let mut differences = Vec::from_iter(
            unlike
                .map(|(_, param)| format!("another kind of shape or layout for `{}`", param.name)),
        );
        if self.proven != other.proven {
            differences.push("arguments that prove other checks".to_owned());
        }
        if (self.hints, self.debug) != (other.hints, other.debug) {
            differences.push("other hints or debug information".to_owned());
        }
        differences
    }

    /// How specialized it is.
    pub(super) fn facts_known(&self) -> u32 {
        self.tensors.iter().map(|facts| facts.count()).sum::<u32>() + self.proven.0.count_ones()
    }

    /// This key without what it knows of the number of tiles.
    pub(super) fn for_any_extents(&self) -> Self {
        let tensors = self.tensors.iter().map(|facts| facts.without_tiling()).collect();
        Self { tensors, ..*self }
    }

    /// The key that serves every launch with these hints.
    pub(super) fn for_any_arguments(&self) -> Self {
        let tensors = self.tensors.iter().map(|_| TensorFacts::NONE).collect();
        Self { tensors, proven: Proven(0), ..*self }
    }
}
