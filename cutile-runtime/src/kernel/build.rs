//! Compiles one specialization. For a debugger, that is the kernel with its variables, if it can be had.

use super::{
    instance::{Instance, Specialized},
    key::Key,
    target::Gpu,
};
use crate::{CompileError, Compiled, Compiler, Error};
use cutile_ir::{
    analysis::Site, dependent::EarlyLoads, legalize::legalize, passes, variables::Frames,
};
use cutile_toolchain::NoVariables;

/// A cubin, and what its launches must know of it.
pub(super) struct Build {
    pub(super) compiled: Compiled,
    /// The checks that are left in it.
    pub(super) sites: Vec<Site>,
    /// If it keeps its variables, the memory that each block needs for them.
    pub(super) frame_bytes: Option<u64>,
    /// What it can load early, if it has a control word.
    pub(super) early: Option<EarlyLoads>,
}

impl Instance {
    /// Compiles the code for `key`, and gives what `load` makes of it. If either fails on the form
    /// with variables, the plain form takes its place.
    pub(super) fn build<T>(
        &self,
        key: &Key,
        gpu: &Gpu,
        compiler: &Compiler,
        load: impl Fn(Build) -> Result<T, Error>,
    ) -> Result<Result<T, Error>, CompileError> {
        let mut no_variables = None;
        if key.is_for_debugger(compiler) {
            let build = self.build_with_variables(key, gpu, compiler);
            match build.and_then(|build| load(build).map_err(because)) {
                Ok(loaded) => return Ok(Ok(loaded)),
                Err(cause) => no_variables = Some(cause),
            }
        }

        let Specialized { function, sites, early } = self.legalized_for(key, gpu, compiler)?;
        let compiled = key.compile(compiler, &function, gpu.arch())?;
        let loaded = load(Build { compiled, sites, frame_bytes: None, early });
        // If the plain form fails too, its error says all.
        if let (Ok(_), Some(cause)) = (&loaded, &no_variables) {
            compiler.toolchain().warn_of_no_variables(&function.name, cause);
        }
        Ok(loaded)
    }

    fn build_with_variables(
        &self,
        key: &Key,
        gpu: &Gpu,
        compiler: &Compiler,
    ) -> Result<Build, NoVariables> {
        let instance = self.with_variables().map_err(because)?;
        let key =
            Key { proven: instance.checks.carry_over(&self.checks, key.proven), ..key.clone() };
        let specialized = instance.specialize(&key, Some(gpu.arch())).map_err(because)?;
        let Specialized { mut function, sites, .. } = specialized;
        passes::RECOVER.run(&mut function, None).map_err(because)?;
        let frames = Frames::add_to(&mut function).map_err(because)?;
        let target = gpu.with_compiler(&compiler.toolchain().version()?);
        legalize(&mut function, &target).map_err(because)?;

        let compiled = compiler.compile_with_variables(&function, &frames, gpu.arch())?;
        Ok(Build { compiled, sites, frame_bytes: Some(frames.bytes()), early: None })
    }
}

fn because(error: impl ToString) -> NoVariables {
    NoVariables::Kernel(error.to_string())
}
