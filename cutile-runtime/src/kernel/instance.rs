//! A kernel with its generic arguments: lowered once, and specialized for each kind of launch.
//!
//! ```text
//! Recipe --lower--> Instance --specialize(key)--> IR --+--> the CPU executor
//!                                                      +--legalize--> `tileiras` --> a GPU
//! ```

use super::{
    Definition, LaunchError, build::Build, bundle, definition::path_of, facts::VECTOR_BYTES,
    inspect, key::Key, list::List, once::Once, target::Gpu, tune::Floats,
};
use crate::{
    CompileError, Compiler, Device, Error, Settings,
    device::{Code, ContextId, Dependent, Loaded},
    stderr,
    symbol::{demangle, mangle},
};
use cutile_ir::{
    Arch, Function, Loc, Locations, Version,
    analysis::{LaunchChecks, Site},
    bytecode,
    dependent::{self, EarlyLoads},
    legalize::{LegalizeError, Target, legalize},
    passes::{self, Fact, Specialization},
    verify_function,
};
use cutile_lang::{
    __private::{Given, Lowered, Role, TensorParam, refuse_nested_lowering},
    LowerError,
};
use cutile_toolchain::shorten_paths_in_messages;
use once_cell::race::OnceBox;
use std::{any::TypeId, time::Duration};
use twox_hash::XxHash3_128;

/// The instances of one `#[tile_kernel]` function. A `static` in a generic function is shared by all
/// of its instances, so they are told apart by type, and by the options that they are given.
pub struct Instances(List<(InstanceId, Once<Result<Instance, Unusable>>)>);

impl Instances {
    /// None yet.
    #[allow(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(List::new())
    }
}

/// The type that names a kernel with its generic arguments, and the [number](Given::id) of its options.
pub(super) type InstanceId = (TypeId, u64);

/// Names an instance, and can define it.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub(super) instances: &'static Instances,
    pub(super) type_id: TypeId,
    pub(super) given: Given,
    pub(super) type_name: &'static str,
    pub(super) define: &'static (dyn Fn() -> Definition + Sync),
}

impl Recipe {
    #[inline]
    pub(super) fn id(self) -> InstanceId {
        (self.type_id, self.given.id())
    }

    pub(super) fn definition(self) -> Definition {
        (self.define)().given(self.given)
    }

    #[inline]
    pub(super) fn instance(self) -> Result<&'static Instance, Error> {
        let (_, cell) =
            self.instances.0.find_or_add(|(id, _)| *id == self.id(), || (self.id(), Once::new()));
        let lowered = match cell.get() {
            Some(lowered) => lowered,
            None => self.lower(cell)?,
        };
        lowered.as_ref().map_err(Unusable::to_error)
    }
}

/// How long a launch waits for another thread to lower its kernel. Lowering is bounded by the limit
/// on a kernel's operations, and takes far less.
const LOWERING_PATIENCE: Duration = Duration::from_secs(30);

impl Recipe {
    /// Lowers the kernel into `cell`, or waits for the thread that is doing so.
    ///
    /// Host code in a kernel's body is refused only once it has returned, and it may be waiting for
    /// this very launch. That is plain to see on the thread that lowers. On another, only time tells.
    #[cold]
    fn lower(
        self,
        cell: &Once<Result<Instance, Unusable>>,
    ) -> Result<&Result<Instance, Unusable>, Error> {
        refuse_nested_lowering()?;
        let lower = || {
            let definition = self.definition();
            let lowered = definition.lower(false);
            Instance::new(definition, path_of(self.type_name), lowered)
        };
        let stalled = || LaunchError::LoweringStalled { kernel: (self.define)().source.name };
        Ok(cell.get_or_init_within(LOWERING_PATIENCE, lower).ok_or_else(stalled)?)
    }
}

/// Why there is no instance. Each launch of it gets a copy of the error.
enum Unusable {
    /// The user's code cannot be lowered.
    Mistake(LowerError),
    /// One of our passes is at fault.
    Broken(CompileError),
}

impl Unusable {
    fn to_error(&self) -> Error {
        match self {
            Self::Mistake(error) => error.clone().into(),
            Self::Broken(error) => error.clone().into(),
        }
    }
}

/// The IR for one key.
#[derive(Clone)]
pub(super) struct Specialized {
    pub(super) function: Function,
    /// The checks that are left in it.
    pub(super) sites: Vec<Site>,
    /// What it can load early, once it has a control word for [dependent launch](dependent).
    pub(super) early: Option<EarlyLoads>,
}

pub(super) struct Instance {
    pub(super) definition: Definition,
    pub(super) tensors: Vec<TensorParam>,
    pub(super) checks: LaunchChecks,
    pub(super) path: Vec<&'static str>,
    /// For each parameter, the bits that a plan may depend on.
    pub(super) deciding_bits: Vec<u64>,
    pub(super) function: Function,
    floats: OnceBox<Floats>,
    with_variables: OnceBox<Result<Instance, Unusable>>,
    pub(super) variants: List<(ContextId, Key, Once<Loaded>)>,
    /// Those of the variants that [serve other keys](super::varying) too.
    pub(super) covers: List<(ContextId, Key)>,
}

impl Instance {
    fn new(
        definition: Definition,
        path: Vec<&'static str>,
        lowered: Result<Lowered, LowerError>,
    ) -> Result<Self, Unusable> {
        let Lowered { mut function, tensors } = lowered.map_err(Unusable::Mistake)?;
        let checks = passes::prepare(&mut function).map_err(|error| {
            let kernel = path.join("::");
            Unusable::Broken(CompileError::Invalid { kernel, reason: error.to_string() })
        })?;
        let integer = |&parameter| function.ty(parameter).as_int_scalar().map_or(0, |_| u64::MAX);
        let mut deciding_bits: Vec<u64> = function.body.args.iter().map(integer).collect();
        for tensor in &tensors {
            // Of an address, only the alignment counts.
            deciding_bits[tensor.layout.address()] = VECTOR_BYTES as u64 - 1;
        }
        Ok(Self {
            definition,
            tensors,
            checks,
            path,
            deciding_bits,
            function,
            floats: OnceBox::new(),
            with_variables: OnceBox::new(),
            variants: List::new(),
            covers: List::new(),
        })
    }

    pub(super) fn name(&self) -> &'static str {
        self.definition.source.name
    }

    /// The same kernel, lowered again with its [variables](cutile_ir::variables).
    pub(super) fn with_variables(&self) -> Result<&Self, Error> {
        let lowered = self.with_variables.get_or_init(|| {
            let lowered = self.definition.lower(true);
            Box::new(Self::new(self.definition.clone(), self.path.clone(), lowered))
        });
        lowered.as_ref().map_err(Unusable::to_error)
    }

    /// What it does with its floats. Only the autotuner asks.
    #[inline]
    pub(super) fn floats(&self) -> &Floats {
        self.floats.get_or_init(|| Box::new(Floats::of(self)))
    }

    /// Its Rust path, with its generic arguments.
    pub(super) fn full_name(&self) -> String {
        let symbol = mangle(&self.path, &self.definition.generics, "");
        demangle(&symbol).map_or(symbol, |name| name.to_string())
    }

    /// Changes with its code and its options, and not with its place in the source.
    pub(super) fn fingerprint(&self, arch: Option<Arch>) -> u128 {
        let Definition { debug, fuse, .. } = self.definition;
        let code = digest(self.function.clone());
        let hints = self.definition.hints_for(arch);
        XxHash3_128::oneshot(
            format!("{:?}", (self.full_name(), code, hints, debug, fuse)).as_bytes(),
        )
    }

    fn invalid(&self, reason: impl ToString) -> CompileError {
        CompileError::Invalid { kernel: self.full_name(), reason: reason.to_string() }
    }

    /// The IR for `key`, after the passes.
    pub(super) fn specialize(
        &self,
        key: &Key,
        arch: Option<Arch>,
    ) -> Result<Specialized, CompileError> {
        let mut function = self.function.clone();
        function.name = mangle(&self.path, &self.definition.generics, &key.name());
        function.locations.subprograms[0].linkage_name = function.name.clone();
        let mut facts = vec![Fact::NONE; function.body.args.len()];
        for (known, param) in key.tensors.iter().zip(&self.tensors) {
            known.describe(param, &mut facts);
        }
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
        let sites =
            passes::specialize(&mut function, &launch).map_err(|error| self.invalid(error))?;
        Ok(Specialized { function, sites, early: None })
    }

    /// The IR that `tileiras` gets for `key`. Writing it as bytecode will verify it.
    pub(super) fn legalized(
        &self,
        key: &Key,
        target: &Target,
        wants_dependent_launch: bool,
    ) -> Result<Specialized, CompileError> {
        let specialized = self.specialize(key, Some(target.arch))?;
        let is_possible = dependent::is_possible(&specialized.function, target);
        let mut legalized = self.legalize(specialized, target)?;
        if wants_dependent_launch && is_possible {
            legalized.early =
                dependent::add_control(&mut legalized.function).map_err(|it| self.invalid(it))?;
        }
        Ok(legalized)
    }

    fn legalize(
        &self,
        mut specialized: Specialized,
        target: &Target,
    ) -> Result<Specialized, CompileError> {
        passes::RECOVER
            .run(&mut specialized.function, None)
            .map_err(|error| self.invalid(error))?;
        match legalize(&mut specialized.function, target) {
            Ok(()) => Ok(specialized),
            Err(LegalizeError::Broken(error)) => Err(self.invalid(error)),
            Err(LegalizeError::Refused(refusal)) => Err(CompileError::Unsupported {
                kernel: self.full_name(),
                reason: refusal.to_string(),
            }),
        }
    }

    /// As [`legalized`](Self::legalized), for the `tileiras` that `compiler` runs.
    pub(super) fn legalized_for(
        &self,
        key: &Key,
        gpu: &Gpu,
        compiler: &Compiler,
    ) -> Result<Specialized, CompileError> {
        let target = gpu.with_compiler(&compiler.version()?);
        self.legalized(key, &target, key.wants_dependent_launch(compiler))
    }

    /// What its launches must know of code that can load `early`.
    fn dependent(&self, early: Option<EarlyLoads>, compiler: &Compiler) -> Option<Dependent> {
        let size = |param: &TensorParam| (param.layout.extents(), param.elem.bytes() as u64);
        let tensors = self.tensors.iter().map(size).collect();
        Some(Dependent { early: early?, tensors, is_enabled: compiler.settings().dependent_launch })
    }

    /// The specialization for `key`. However many threads ask, one makes it; a failure is not kept.
    /// `compiler` takes the place of the shared one.
    pub(super) fn load(
        &'static self,
        key: &Key,
        device: &Device,
        compiler: Option<&Compiler>,
    ) -> Result<&'static Loaded, Error> {
        let context = device.context_id();
        let wanted = |(known_context, known, _): &(ContextId, Key, _)| {
            *known_context == context && known == key
        };
        let (.., cell) = self.variants.find_or_add(wanted, || (context, key.clone(), Once::new()));
        cell.get_or_try_init(|| {
            let kernel = match device.gpu_arch() {
                Some(arch) => {
                    let shared = Compiler::shared()?;
                    self.load_on_gpu(key, device, arch, compiler.unwrap_or(&shared))?
                }
                None if !device.may_compile() => return Err(self.not_warmed_up(key, device)),
                None => self.load_on_cpu(self.specialize(key, None)?, device)?,
            };
            Ok(inspect::as_requested(self, key, kernel))
        })
    }

    /// Loads `code`, which is a changed form of the IR for `key`. It is not kept for other launches.
    pub(super) fn load_changed(
        &self,
        code: Specialized,
        key: &Key,
        device: &Device,
    ) -> Result<Loaded, Error> {
        let Some(arch) = device.gpu_arch() else { return self.load_on_cpu(code, device) };
        let compiler = Compiler::shared()?.without_warnings();
        let target = Gpu::new(arch, &compiler)?.with_compiler(&compiler.version()?);
        let Specialized { function, sites, .. } = self.legalize(code, &target)?;
        let compiled = key.compile(&compiler, &function, arch)?;
        let code = Code::Cubin {
            symbol: compiled.symbol(),
            cubin: compiled.cubin(),
            frame_bytes: None,
            dependent: None,
        };
        device.load(self.name(), code, sites)
    }

    #[cold]
    fn load_on_cpu(&self, code: Specialized, device: &Device) -> Result<Loaded, Error> {
        let Specialized { function, sites, .. } = code;
        // The shared compiler is behind a lock, which a forked child may have inherited.
        if Settings::current()?.dump.ir {
            Compiler::shared()?.toolchain().dump_ir(&function);
        }
        verify_function(&function).map_err(|error| self.invalid(error))?;
        device.load(self.name(), Code::Ir(&function), sites)
    }

    /// Takes the code from the first that has it: a bundle, the compiler, and a bundle's more
    /// general variants, which are slower.
    #[cold]
    fn load_on_gpu(
        &self,
        key: &Key,
        device: &Device,
        arch: Arch,
        compiler: &Compiler,
    ) -> Result<Loaded, Error> {
        let gpu = Gpu::new(arch, compiler)?;
        let load_bundled = |found: bundle::Found, how: &str| {
            let Specialized { function, sites, early } = found.ir;
            compiler.toolchain().dump_ir(&function);
            if compiler.settings().dump.timing {
                stderr::say(&format!("timing of {} for {arch}: {how}", self.full_name()));
            }
            compiler.toolchain().announce(&function.name);
            let code = Code::Cubin {
                symbol: &function.name,
                cubin: &found.cubin,
                frame_bytes: None,
                dependent: self.dependent(early, compiler),
            };
            device.load(self.name(), code, sites)
        };

        let debugging = key.is_for_debugger(compiler);
        if let Some(exact) = bundle::find(self, &gpu, |bundled| bundled == key && !debugging) {
            return load_bundled(exact, "from a bundle");
        }

        let load_general = |found| load_bundled(found, "a more general variant, from a bundle");
        let more_general = || bundle::find(self, &gpu, |bundled| bundled.serves(key));
        if !device.may_compile() {
            return load_general(more_general().ok_or_else(|| self.not_warmed_up(key, device))?);
        }

        let load = |Build { compiled, sites, frame_bytes, early }| {
            let code = Code::Cubin {
                symbol: compiled.symbol(),
                cubin: compiled.cubin(),
                frame_bytes,
                dependent: self.dependent(early, compiler),
            };
            device.load(self.name(), code, sites)
        };
        let error = match self.build(key, &gpu, compiler, load) {
            Ok(loaded) => return loaded,
            Err(error) => error,
        };

        let Some(general) = more_general() else {
            return Err(bundle::explain(self, key, arch, error));
        };
        if !matches!(error, CompileError::NotFound { .. }) {
            stderr::say(&format!("warning: a bundle's kernel runs in place of this one: {error}"));
        }
        load_general(general)
    }
}

/// Names all that `function` means, and nothing of where its source is.
pub(super) fn digest(mut function: Function) -> u128 {
    shorten_paths_in_messages(&mut function);
    function.loc = Loc::UNKNOWN;
    function.locations = Locations::default();
    function.body.walk_mut(&mut |inst| inst.loc = Loc::UNKNOWN);
    // Bundles store this, so it stays at 13.5 for every kernel that 13.5 can express.
    let mut versions = Version::ALL.into_iter().filter(|&version| version >= Version::V13_5);
    let bytes = versions.find_map(|version| bytecode::write_function(&function, version).ok());
    // What cannot be written was never compiled, so any digest of its own will do.
    XxHash3_128::oneshot(&bytes.unwrap_or_else(|| format!("{function:?}").into_bytes()))
}
