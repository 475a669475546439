//! A kernel with its generic arguments: lowered once, and specialized for each kind of launch.

use super::{Definition, Hints, definition::path_of, facts::TensorFacts, list::List};
use crate::{
    Compiled, Compiler, DebugInfo, Device, Error,
    device::{Code, ContextId, Loaded},
    symbol::mangle,
};
use cutile_ir::{
    Arch, Function,
    analysis::{LaunchChecks, Proven, Site},
    passes::{self, Fact, Specialization},
};
use cutile_lang::{
    __private::{Lowered, Role, TensorParam, lower},
    LowerError,
};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;
use std::any::TypeId;

/// The instances of one `#[tile_kernel]` function. A `static` in a generic function is shared by all
/// of its instances, so they are told apart by type.
pub struct Instances(List<(TypeId, OnceCell<Result<Instance, LowerError>>)>);

impl Instances {
    /// None yet.
    #[allow(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(List::new())
    }
}

/// Names an instance, and can define it.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub(super) instances: &'static Instances,
    pub(super) id: TypeId,
    pub(super) type_name: &'static str,
    pub(super) define: &'static (dyn Fn() -> Definition + Sync),
}

impl Recipe {
    #[inline]
    pub(super) fn instance(self) -> Result<&'static Instance, Error> {
        let (_, cell) =
            self.instances.0.find_or_add(|(id, _)| *id == self.id, || (self.id, OnceCell::new()));
        let lowered = cell.get_or_init(|| Instance::new((self.define)(), path_of(self.type_name)));
        lowered.as_ref().map_err(|error| error.clone().into())
    }
}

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
    fn name(&self) -> String {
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
}

/// A specialization that a context can run.
pub(super) struct Ready {
    pub(super) loaded: Loaded,
    /// Whether it takes the address for a failed check.
    pub(super) reports_faults: bool,
}

pub(super) struct Instance {
    pub(super) definition: Definition,
    pub(super) tensors: Vec<TensorParam>,
    pub(super) checks: LaunchChecks,
    pub(super) path: Vec<&'static str>,
    function: Function,
    variants: List<(ContextId, Key, OnceCell<Ready>)>,
}

impl Instance {
    fn new(definition: Definition, path: Vec<&'static str>) -> Result<Self, LowerError> {
        let Lowered { mut function, tensors } = lower(definition.source, definition.body)?;
        let checks = passes::prepare(&mut function);
        Ok(Self { definition, tensors, checks, path, function, variants: List::new() })
    }

    pub(super) fn name(&self) -> &'static str {
        self.definition.source.name
    }

    /// The IR for `key`, and the checks that are left in it.
    pub(super) fn specialize(&self, key: &Key, arch: Option<Arch>) -> (Function, Vec<Site>) {
        let mut function = self.function.clone();
        function.name = mangle(&self.path, &self.definition.generics, &key.name());
        function.locations.subprograms[0].linkage_name = function.name.clone();
        let mut facts = vec![Fact::NONE; function.body.args.len()];
        key.tensors
            .iter()
            .zip(&self.tensors)
            .for_each(|(known, param)| known.describe(param, &mut facts));
        let read_only: Vec<u32> = (0..)
            .zip(&self.tensors)
            .filter(|(_, param)| param.role == Role::Input)
            .map(|(space, _)| space)
            .collect();
        let launch = Specialization {
            facts: &facts,
            checks: &self.checks,
            proven: key.proven,
            read_only: &read_only,
            hints: key.hints.for_entry(arch),
            fuse: self.definition.fuse,
        };
        let sites = passes::specialize(&mut function, &launch);
        (function, sites)
    }

    pub(super) fn compile(
        &self,
        key: &Key,
        function: &Function,
        arch: Arch,
    ) -> Result<Compiled, Error> {
        Ok(Compiler::shared()?.compile(function, arch, key.debug.then_some(DebugInfo::Full))?)
    }

    /// The specialization for `key`. However many threads ask, one makes it; a failure is not kept.
    #[inline]
    pub(super) fn ready(&self, key: &Key, device: &Device) -> Result<&Ready, Error> {
        let context = device.context_id();
        let wanted = |(known_context, known, _): &(ContextId, Key, _)| {
            *known_context == context && known == key
        };
        let (.., cell) =
            self.variants.find_or_add(wanted, || (context, key.clone(), OnceCell::new()));
        cell.get_or_try_init(|| self.load(key, device))
    }

    #[cold]
    fn load(&self, key: &Key, device: &Device) -> Result<Ready, Error> {
        let (function, sites) = self.specialize(key, device.arch());
        let reports_faults = !sites.is_empty();
        let loaded = match device.arch() {
            Some(arch) => {
                let compiled = self.compile(key, &function, arch)?;
                device.load(
                    self.name(),
                    Code::Cubin { symbol: compiled.symbol(), cubin: compiled.cubin() },
                    sites,
                )?
            }
            None => {
                Compiler::shared()?.dump_ir(&function);
                device.load(self.name(), Code::Ir(&function), sites)?
            }
        };
        Ok(Ready { loaded, reports_faults })
    }
}
