//! A kernel with its arguments, ready to run.
//!
//! A launch is planned: its arguments are checked, and decide the grid and the key of a specialization.
//! The code for that key is then loaded, and queued. A launch like a recent one takes its grid and its
//! code from the [plan cache](super::plan_cache).

use super::{
    Arguments, Definition, Hints, Instances, LaunchError,
    dry_run::{DryRun, Job},
    facts::TensorFacts,
    instance::{Instance, Recipe},
    key::Key,
    plan::{Planner, resident_blocks},
    plan_cache::{self, CacheKey, CachedPlan, LaunchConfig},
    target::Gpu,
    varying::comparable_words,
};
use crate::{
    Compiled, Compiler, Device, Error, Fault,
    symbol::{demangle, mangle},
};
use cutile_ir::{Arch, analysis::Site};
use cutile_lang::__private::{Given, Role};
use smallvec::SmallVec;
use std::{any::TypeId, fmt, sync::Arc};

/// A kernel and its arguments: what calling a `#[tile_kernel]` function gives.
///
/// It borrows the tensors until it is launched. The work then keeps their memory alive by itself.
///
/// ```
/// # use cutile_runtime::prelude::*;
/// #[tile_kernel]
/// fn count_blocks(count: Atomic<i32, 1>) {
///     count.fetch_add([0], 1);
/// }
///
/// let device = Device::auto()?;
/// let mut count = device.zeros([1])?;
/// count_blocks(&mut count).grid([2, 3, 1]).hints(Hints::new().occupancy(4)).launch(&device)?;
/// assert_eq!(count.to_vec()?, [6]);
/// println!("{}", count_blocks(&mut count).ir()?);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a kernel does nothing until `.launch(&device)`"]
pub struct Launch<'a> {
    pub(super) recipe: Recipe,
    pub(super) arguments: Arguments<'a>,
    pub(super) grid: Option<[usize; 3]>,
    pub(super) hints: Hints,
    pub(super) debug: bool,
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
    let recipe = Recipe {
        instances,
        type_id: TypeId::of::<F>(),
        given: Given::default(),
        type_name: std::any::type_name::<F>(),
        define,
    };
    let mut launch = Launch {
        recipe,
        arguments: Arguments::default(),
        grid: None,
        hints: Hints::new(),
        debug: false,
    };
    pass(&mut launch.arguments);
    launch.recipe.given = launch.arguments.given;
    launch
}

/// What the arguments decide.
struct Plan {
    instance: &'static Instance,
    key: Key,
    grid: Option<[u32; 3]>,
    /// A check that this launch is sure to fail, and the shapes of the tensors that it names.
    failing: Option<(&'static Site, Vec<String>)>,
}

impl Plan {
    /// The grid to run, or `None` if it is empty.
    fn blocks(&self) -> Result<Option<[u32; 3]>, Error> {
        let kernel = self.instance.name();
        match (self.grid, &self.failing) {
            (None, _) => Err(LaunchError::NoGrid { kernel }.into()),
            (Some(grid), _) if grid.contains(&0) => Ok(None),
            (_, Some((site, shapes))) => Err(Fault::before_launch(kernel, site, shapes).into()),
            (grid, None) => Ok(grid),
        }
    }

    fn into_job(self, arguments: &Arguments<'_>) -> Job {
        let words = comparable_words(self.instance, arguments);
        Job { words, ..Job::new(self.instance, self.key, false) }
    }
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
    pub fn launch(self, device: &Device) -> Result<(), Error> {
        self.run(device)
    }

    pub(super) fn run(&self, device: &Device) -> Result<(), Error> {
        if let Some(dry_run) = DryRun::current(device)? {
            dry_run.note(self.job(&dry_run.device)?);
            return self.leave_out(device);
        }
        let instance = self.recipe.instance()?;
        let Some(plan) = self.cached_plan(instance, device)? else {
            return Ok(());
        };
        if !self.arguments.tensors.iter().all(|tensor| tensor.storage.contents().is_settled()) {
            return self.admit_and_enqueue(instance, plan, device);
        }
        self.enqueue(instance, plan, device)
    }

    /// Queues the launch. `plan` is the one for these arguments on `device`.
    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        instance: &Instance,
        CachedPlan { kernel, grid }: CachedPlan,
        device: &Device,
    ) -> Result<(), Error> {
        let Arguments { slots, tensors, .. } = &self.arguments;
        let mut used = SmallVec::<[_; 8]>::new();
        for (tensor, param) in tensors.iter().zip(&instance.tensors) {
            used.push((tensor.storage, !matches!(param.role, Role::Input)));
        }
        // SAFETY: the tensors were found to be this device's, no output to be aliased, and the
        // slots to fit the parameters. The code assumes only facts and checks that hold for the
        // deciding bits of these slots.
        unsafe { device.enqueue(kernel, grid, slots, &used) }
    }

    /// The code and the grid to run, from the cache if it has them. An empty grid gives `None`.
    #[inline]
    fn cached_plan(
        &self,
        instance: &'static Instance,
        device: &Device,
    ) -> Result<Option<CachedPlan>, Error> {
        let key = self.cache_key(instance, device);
        let Some(cached) = plan_cache::get(&key) else { return self.plan_and_cache(&key, device) };
        // Where the tensors lie is no part of the key.
        self.planner(instance).check_places(Some(device))?;
        Ok(Some(cached))
    }

    #[inline]
    pub(super) fn cache_key(&self, instance: &'static Instance, device: &Device) -> CacheKey<'_> {
        let config = LaunchConfig {
            context: device.context_id(),
            grid: self.grid,
            hints: self.hints,
            debug: self.debug,
        };
        CacheKey { instance, config, slots: &self.arguments.slots }
    }

    #[inline(never)]
    fn plan_and_cache(
        &self,
        key: &CacheKey<'_>,
        device: &Device,
    ) -> Result<Option<CachedPlan>, Error> {
        let plan = self.plan(Some(device), device.target())?;
        let Some(grid) = plan.blocks()? else { return Ok(None) };
        let kernel = plan.instance.ready(&plan.key, device, None)?;
        let cached = CachedPlan { kernel, grid };
        plan_cache::insert(key, cached);
        Ok(Some(cached))
    }

    /// Its instance, its key and its grid.
    #[cfg(test)]
    pub(super) fn planned_for(&self, device: &Device) -> (&'static Instance, Key, [u32; 3]) {
        let Plan { instance, key, grid, .. } = self.plan(Some(device), None).unwrap();
        (instance, key, grid.unwrap())
    }

    /// The code that this launch would run, unless it would be refused.
    pub(super) fn job(&self, device: &Device) -> Result<Job, Error> {
        let plan = self.plan(Some(device), device.target())?;
        plan.blocks().map(|_| plan.into_job(&self.arguments))
    }

    /// Compiles and loads the kernel for these arguments, without running it.
    /// [`Device::warm_up`] does that for many kernels at once.
    pub fn prepare(self, device: &Device) -> Result<(), Error> {
        let dry_run = DryRun::current(device)?;
        let device = dry_run.as_ref().map_or(device, |dry_run| &dry_run.device);
        let plan = self.plan(Some(device), device.target())?;
        match &dry_run {
            Some(dry_run) => dry_run.note(plan.into_job(&self.arguments)),
            None => _ = plan.instance.load(&plan.key, device, None)?,
        }
        Ok(())
    }

    /// The Tile IR for these arguments, as text, before any workaround for a fault of `tileiras`.
    /// It needs neither that compiler nor a GPU.
    pub fn ir(self) -> Result<String, Error> {
        let plan = self.plan(None, None)?;
        Ok(plan.instance.specialize(&plan.key, None)?.function.to_string())
    }

    /// The bytecode that `tileiras` gets for these arguments on `arch`, such as `"sm_90"`. It lacks
    /// the code that keeps variables for a debugger.
    pub fn bytecode_for(self, arch: &str) -> Result<Vec<u8>, Error> {
        let arch = crate::arch::parse(arch)?;
        let (Plan { instance, key, .. }, gpu, compiler) = self.plan_for(arch)?;
        let function = instance.legalized_for(&key, &gpu, &compiler)?.function;
        Ok(compiler.bytecode(&function, arch)?)
    }

    /// Compiles the kernel for these arguments on `arch`, such as `"sm_90"`. It needs no GPU.
    pub fn compile_for(self, arch: &str) -> Result<Compiled, Error> {
        let arch = crate::arch::parse(arch)?;
        let (Plan { instance, key, .. }, gpu, compiler) = self.plan_for(arch)?;
        instance.build(&key, &gpu, &compiler, |build| Ok(build.compiled))?
    }

    /// The plan for these arguments on `arch`, and what compiles for that.
    fn plan_for(&self, arch: Arch) -> Result<(Plan, Gpu, Arc<Compiler>), Error> {
        let plan = self.plan(None, Some(arch))?;
        let compiler = Compiler::shared()?;
        Ok((plan, Gpu::new(arch, &compiler)?, compiler))
    }

    /// The kernel's bare name and generic arguments, and what this launch overrides.
    pub(super) fn label(&self) -> String {
        let Definition { source, generics, .. } = self.recipe.definition();
        let symbol = mangle(&[source.name], &generics, "");
        let mut label = demangle(&symbol).map_or(symbol, |name| name.to_string());
        let Hints { occupancy, ctas, worker_warps } = self.hints;
        let hints = [("occupancy", occupancy), ("ctas", ctas), ("worker_warps", worker_warps)];
        for (name, hint) in hints {
            label.extend(hint.map(|value| format!(", {name} = {value}")));
        }
        label.extend(self.grid.map(|grid| format!(", grid = {grid:?}")));
        label
    }

    #[inline]
    fn planner(&self, instance: &'static Instance) -> Planner<'_> {
        let params = &instance.tensors;
        let tensors = &self.arguments.tensors;
        Planner { kernel: instance.name(), params, tensors }
    }

    /// Checks the arguments, and works out what they decide. With no `device`, they may be of any.
    #[inline]
    fn plan(&self, device: Option<&Device>, arch: Option<Arch>) -> Result<Plan, Error> {
        let instance = self.recipe.instance()?;
        if !self.arguments.fit(&instance.tensors, instance.deciding_bits.len()) {
            return Err(LaunchError::WrongTypes { kernel: instance.name() }.into());
        }
        let hints = self.hints.or(instance.definition.hints_for(arch));
        let planner = self.planner(instance);
        planner.check_layouts()?;
        planner.check_places(device)?;
        let resident = || device.map_or(1, |device| resident_blocks(device, hints));
        let grid = planner.grid(self.grid, resident)?;
        planner.check_shared_extents()?;

        let (proven, failing) =
            instance.checks.decide(&self.arguments.slots, grid.unwrap_or([1; 3]));
        let failing = failing.map(|site| (site, planner.shapes_named_in(&site.message)));

        let mut tensors = SmallVec::new();
        for (tensor, param) in self.arguments.tensors.iter().zip(&instance.tensors) {
            tensors.push(TensorFacts::of(tensor, param));
        }
        let debug = self.debug || instance.definition.debug;
        let key = Key { tensors, proven, hints, debug };
        Ok(Plan { instance, key, grid, failing })
    }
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
