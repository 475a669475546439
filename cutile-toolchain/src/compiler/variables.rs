//! Compiles a kernel so that a debugger can show its variables.
//!
//! A user can debug without them. So nothing here is triaged, dumped or tried in another form: the
//! caller compiles the plain kernel instead, and any error or crash dump is that one's.

use super::{Compiled, Compiler, Request};
use crate::{
    cache::Entry,
    debug_info::{CubinError, add_variables, variables_digest},
    error::Error,
    process::Ending,
    settings::DebugInfo,
    symbol::display_name,
};
use cutile_ir::{Arch, Function, variables::Frames};

/// Why a kernel has to do without its variables.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoVariables {
    /// The form that keeps them cannot be made or loaded.
    #[error("{0}")]
    Kernel(String),
    /// `tileiras` fails on that form.
    #[error("`tileiras` {0} on the code that keeps them")]
    Compiler(Ending),
    /// It writes cubins that this library cannot add to.
    #[error("this `tileiras` gave a cubin that they cannot be added to: {}", .0.reason())]
    Cubin(#[from] CubinError),
}

impl From<Error> for NoVariables {
    fn from(error: Error) -> Self {
        Self::Kernel(error.to_string())
    }
}

impl Compiler {
    /// As [`compile`](Self::compile) with [`DebugInfo::Full`], for a function that was given `frames`
    /// before it was legalized. The cubin describes its variables, here and in the disk cache.
    pub fn compile_with_variables(
        &self,
        function: &Function,
        frames: &Frames,
        arch: Arch,
    ) -> Result<Compiled, NoVariables> {
        self.compile_by(function, arch, Some(DebugInfo::Full), |mut request| {
            // What adds the variables counts as a part of the toolchain.
            let digest = variables_digest(function, frames);
            request.key.toolchain += &format!("\nvariables {digest:032x}");
            match self.load(&request.key) {
                Some(compiled) => Ok(compiled),
                None => self.build_with_variables(request, frames),
            }
        })
    }

    fn build_with_variables(
        &self,
        Request { function, toolchain, key, .. }: Request<'_>,
        frames: &Frames,
    ) -> Result<Compiled, NoVariables> {
        let limit = self.settings.compiler_timeout;
        let run = self.invoke(&toolchain, &key.bytecode, &key.flags, limit)?;
        let plain = run.result.map_err(NoVariables::Compiler)?;
        let cubin = add_variables(&plain, function, frames)?;
        Ok(self.store(Entry { key, symbol: function.name.clone(), cubin }))
    }

    /// Says that the kernel `symbol` was built without its variables: once for the kernel, or once for
    /// all if the cause lies in the toolchain.
    pub fn warn_of_no_variables(&self, symbol: &str, cause: &NoVariables) {
        let name = display_name(symbol);
        let (topic, others) = match cause {
            NoVariables::Cubin(_) => (String::new(), ", and perhaps of others"),
            NoVariables::Kernel(_) | NoVariables::Compiler(_) => (name.clone(), ""),
        };
        let text = format!(
            "a debugger cannot show the variables of kernel `{name}`{others}: {cause}\n\
             help: breakpoints and stepping still work, and `dbg!` prints a value"
        );
        self.console.warn_once(&format!("variables {topic}"), &text);
    }
}
