//! What happens after `tileiras` fails on a kernel: triage, and a dump that is safe to share.

mod archive;
mod destination;
mod scrub;

use super::{
    CompileFailure, Compiler, Ending, Key, Toolchain, Triage, diagnostics, error::DumpStatus,
    invoke::Run,
};
use crate::sync::lock;
pub use archive::{CrashDump, DumpError};
use cutile_ir::{Elem, Function, Lane, Module, Type, bytecode};
use std::{collections::HashMap, path::PathBuf, sync::Mutex, time::Duration};

/// Each run of triage may take a few times as long as the failure did, within these bounds.
const TRIAGE_LIMITS: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(60));

/// The dumps that this compiler has saved, so that a failure that repeats leaves only one.
#[derive(Debug, Default)]
pub(super) struct History(Mutex<HashMap<(u128, Ending), (Triage, PathBuf)>>);

impl Compiler {
    pub(super) fn explain_failure(
        &self,
        function: &Function,
        toolchain: &Toolchain,
        key: &Key,
        ending: Ending,
        run: Run,
    ) -> CompileFailure {
        let history = || lock(&self.crashes.0);
        let failure = (key.digest(), ending);
        let known = history().get(&failure).filter(|(_, path)| path.is_file()).cloned();
        let (triage, dump) = match known {
            Some((triage, path)) => (triage, DumpStatus::Saved(path)),
            None => self.investigate(function, toolchain, key, ending, &run),
        };
        if let DumpStatus::Saved(path) = &dump {
            let mut history = history();
            history.retain(|_, (_, path)| path.is_file());
            history.insert(failure, (triage, path.clone()));
        }
        let version = toolchain.probe.version.clone();
        let files = match triage.known_good_compiles {
            Some(false) => toolchain.files.describe(Some(&version), &self.env),
            _ => String::new(),
        };
        CompileFailure {
            symbol: function.name.clone(),
            flags: key.flags.clone(),
            compiler: toolchain.files.tileiras.clone(),
            rendered: diagnostics::render(&run.output, function),
            output: run.output,
            version,
            files,
            triage,
            dump,
            forms_tried: Vec::new(),
        }
    }

    fn investigate(
        &self,
        function: &Function,
        toolchain: &Toolchain,
        key: &Key,
        ending: Ending,
        run: &Run,
    ) -> (Triage, DumpStatus) {
        let timed_out = matches!(ending, Ending::TimedOut(_));
        let limit = match ending {
            Ending::TimedOut(limit) => (limit / 2).min(TRIAGE_LIMITS.0),
            _ => (run.elapsed * 3).clamp(TRIAGE_LIMITS.0, TRIAGE_LIMITS.1),
        };
        let attempt = |bytecode: &[u8], flags: &[String]| {
            let limit = limit.min(self.settings.compiler_timeout);
            let run = self.invoke(toolchain, bytecode, flags, limit).ok()?;
            (!matches!(run.result, Err(Ending::TimedOut(_)))).then_some(run)
        };
        let version = toolchain.probe.bytecode;
        let mut triage = Triage::default();
        let trial = bytecode::write_function(&known_good(), version).ok();
        triage.known_good_compiles =
            trial.and_then(|bytes| attempt(&bytes, &key.flags)).map(|run| run.result.is_ok());
        // A timeout is not paid for again, and a broken installation tells nothing of the kernel.
        let rerun = !timed_out && triage.known_good_compiles == Some(true);
        if rerun && !key.flags.iter().any(|flag| flag == "-O0") {
            let flags: Vec<_> = key.flags.iter().map(|flag| flag.replace("-O3", "-O0")).collect();
            triage.compiles_unoptimized = attempt(&key.bytecode, &flags).map(|r| r.result.is_ok());
        }
        if !self.settings.crash_dumps {
            return (triage, DumpStatus::Disabled);
        }

        let anonymous = cutile_ir::anonymize(&Module::from(function.clone()));
        let bytecode = match bytecode::write(&anonymous, version) {
            Ok(bytecode) => bytecode,
            Err(error) => return (triage, DumpStatus::Failed(error.to_string())),
        };
        let again = rerun.then(|| attempt(&bytecode, &key.flags)).flatten();
        triage.anonymized_fails = again.as_ref().map(|again| again.result == Err(ending));
        let output = match again.filter(|again| again.result == Err(ending)) {
            Some(again) => self.without_machine(&again.output, toolchain),
            None => scrub::only_known_words(&run.output, function, &self.env),
        };
        let dump = CrashDump {
            bytecode,
            flags: key.flags.clone(),
            ending,
            compiler_version: key.compiler_version.clone(),
            triage: triage.to_string(),
            confirmed: triage.anonymized_fails,
            output,
        };
        (triage, self.save(&dump).map_or_else(DumpStatus::Failed, DumpStatus::Saved))
    }

    /// Makes the output of a run on anonymous bytecode safe to share.
    pub(super) fn without_machine(&self, output: &str, toolchain: &Toolchain) -> String {
        scrub::without_machine(output, &toolchain.files, &self.env)
    }
}

/// A kernel that every working `tileiras` compiles: it stores one number.
pub fn known_good() -> Function {
    let mut function = Function { name: "known_good".into(), ..Function::default() };
    function.build(|b| {
        let pointer = b.parameter(Lane::Ptr(Elem::I32));
        let one = b.number(1, Type::scalar(Elem::I32));
        b.store_pointers(pointer, one);
        b.ret();
    });
    function
}
