//! A kernel with its arguments, ready to run.

use super::{
    Arguments, Definition, Hints, Instances, LaunchError,
    facts::TensorFacts,
    instance::{Instance, Key, Recipe},
    plan::{Planner, resident_blocks},
};
use crate::{Compiled, Compiler, Device, Error, Fault};
use cutile_ir::{Arch, analysis::Site};
use cutile_lang::__private::Role;
use smallvec::SmallVec;
use std::{any::TypeId, fmt};

/// A kernel and its arguments: what calling a `#[tile_kernel]` function gives.
///
/// It borrows the tensors until it is launched. The work then keeps their memory alive by itself.
#[must_use = "a kernel does nothing until `.launch(&device)`"]
pub struct Launch<'a> {
    recipe: Recipe,
    arguments: Arguments<'a>,
    grid: Option<[usize; 3]>,
    hints: Hints,
    debug: bool,
}

/// The body of a launcher. `define` is a function item, whose type names the instance.
#[inline]
pub fn launch<'a, F: Fn() -> Definition + Sync + Copy + 'static>(
    instances: &'static Instances,
    define: F,
    pass: impl FnOnce(&mut Arguments<'a>),
) -> Launch<'a> {
    // A function item has no size, so this neither allocates nor leaks.
    let define = Box::leak(Box::new(define));
    let recipe =
        Recipe { instances, id: TypeId::of::<F>(), type_name: std::any::type_name::<F>(), define };
    let mut launch = Launch {
        recipe,
        arguments: Arguments::default(),
        grid: None,
        hints: Hints::new(),
        debug: false,
    };
    pass(&mut launch.arguments);
    launch
}

/// What the arguments decide.
struct Plan {
    instance: &'static Instance,
    key: Key,
    grid: Option<[u32; 3]>,
    /// A check that this launch is sure to fail.
    failing: Option<&'static Site>,
}

impl Launch<'_> {
    /// Sets the number of blocks along x, y and z.
    ///
    /// A kernel with an `Out` or `Band` has its grid already. One with a `Dealt` output fills the
    /// device unless it is given `[blocks, 1, 1]`. Any other needs this.
    pub fn grid(self, blocks: [usize; 3]) -> Self {
        Self { grid: Some(blocks), ..self }
    }

    /// Overrides those of the kernel's own hints that `hints` gives.
    pub fn hints(self, hints: Hints) -> Self {
        Self { hints: hints.or(self.hints), ..self }
    }

    /// Builds this kernel for a debugger, as `CUTILE_DEBUG=full` builds all.
    pub fn debug(self) -> Self {
        Self { debug: true, ..self }
    }

    /// Queues the kernel on a GPU, or runs it on the CPU. The first launch of its kind compiles it.
    ///
    /// A check that the arguments alone show to fail, such as a tile index past a tensor's end, is an
    /// error here, and nothing runs.
    #[inline]
    pub fn launch(mut self, device: &Device) -> Result<(), Error> {
        self.run(device)
    }

    fn run(&mut self, device: &Device) -> Result<(), Error> {
        let Plan { instance, key, grid, failing } = self.plan(Some(device), device.arch())?;
        let grid = grid.ok_or(LaunchError::NoGrid { kernel: instance.name() })?;
        if grid.contains(&0) {
            return Ok(());
        }
        if let Some(site) = failing {
            return Err(Fault::before_launch(instance.name(), site).into());
        }
        let ready = instance.ready(&key, device)?;
        let Arguments { slots, tensors } = &mut self.arguments;
        let given = slots.len();
        slots.extend(ready.reports_faults.then(|| ready.loaded.fault_address()));
        let mut used = SmallVec::<[_; 8]>::new();
        used.extend(
            tensors
                .iter()
                .zip(&instance.tensors)
                .map(|(tensor, param)| (tensor.storage, param.role != Role::Input)),
        );
        // SAFETY: the plan found that the tensors are this device's and that no output is aliased.
        // The macro passes the slots in the order in which it declares the parameters, `key` holds
        // only facts that are true of them, and the checks that it leaves out hold for them.
        let outcome = unsafe { device.enqueue(&ready.loaded, grid, slots, &used) };
        slots.truncate(given);
        outcome
    }

    /// Compiles and loads the kernel for these arguments, without running it.
    pub fn prepare(self, device: &Device) -> Result<(), Error> {
        let plan = self.plan(Some(device), device.arch())?;
        plan.instance.ready(&plan.key, device).map(drop)
    }

    /// The Tile IR for these arguments, as text. It needs neither a GPU nor `tileiras`.
    pub fn ir(self) -> Result<String, Error> {
        let plan = self.plan(None, None)?;
        Ok(plan.instance.specialize(&plan.key, None).0.to_string())
    }

    /// The bytecode that `tileiras` gets for these arguments on `arch`, such as `"sm_90"`.
    pub fn bytecode_for(self, arch: &str) -> Result<Vec<u8>, Error> {
        let arch = parse_arch(arch)?;
        let plan = self.plan(None, Some(arch))?;
        Ok(Compiler::shared()?
            .bytecode(&plan.instance.specialize(&plan.key, Some(arch)).0, arch)?)
    }

    /// Compiles the kernel for these arguments on `arch`, such as `"sm_90"`. It needs no GPU.
    pub fn compile_for(self, arch: &str) -> Result<Compiled, Error> {
        let arch = parse_arch(arch)?;
        let Plan { instance, key, .. } = self.plan(None, Some(arch))?;
        instance.compile(&key, &instance.specialize(&key, Some(arch)).0, arch)
    }

    #[inline]
    fn plan(&self, device: Option<&Device>, arch: Option<Arch>) -> Result<Plan, Error> {
        let instance = self.recipe.instance()?;
        let hints = self.hints.or(instance.definition.hints_for(arch));
        let planner = Planner {
            kernel: instance.name(),
            params: &instance.tensors,
            tensors: &self.arguments.tensors,
        };
        planner.check(device)?;
        let grid = planner
            .grid(self.grid, || device.map_or(1, |device| resident_blocks(device, hints)))?;
        let (proven, failing) =
            instance.checks.decide(&self.arguments.slots, grid.unwrap_or([1; 3]));
        let mut key = Key {
            tensors: SmallVec::new(),
            proven,
            hints,
            debug: self.debug || instance.definition.debug,
        };
        key.tensors.extend(
            self.arguments
                .tensors
                .iter()
                .zip(&instance.tensors)
                .map(|(tensor, param)| TensorFacts::of(tensor, param)),
        );
        Ok(Plan { instance, key, grid, failing })
    }
}

fn parse_arch(name: &str) -> Result<Arch, LaunchError> {
    name.parse().map_err(|_| LaunchError::UnknownArch { name: name.to_owned() })
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernel = self.recipe.type_name.replace("::__define", "");
        f.debug_struct("Launch")
            .field("kernel", &kernel)
            .field("grid", &self.grid)
            .finish_non_exhaustive()
    }
}
