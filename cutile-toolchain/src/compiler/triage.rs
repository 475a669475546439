//! What happens after `tileiras` fails on a kernel: triage, and a dump that is safe to share.
//!
//! Triage is up to three more runs of the compiler, each of which answers one question:
//!
//! 1. Does a trivial kernel compile? If not, the installation is at fault.
//! 2. Does this kernel compile at `-O0`? If so, the user has a way past the failure.
//! 3. Does its anonymized bytecode fail in the same way? If so, the dump reproduces the failure.

use super::{Compiler, Request};
use crate::{
    crash::{CrashDump, destination, scrub},
    diagnostics,
    error::{CompileFailure, DumpStatus, Triage},
    process::Ending,
    sync::lock,
    tileiras::{Run, are_unoptimized},
};
use cutile_ir::{Elem, Function, Lane, Module, Type, bytecode};
use std::{collections::HashMap, path::PathBuf, sync::Mutex, time::Duration};

/// Each run of triage may take three times as long as the failure did, within these bounds.
const SHORTEST_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_LIMIT: Duration = Duration::from_secs(60);

/// The digest of a kernel's key, and how the compiler ended on it.
type FailureId = (u128, Ending);

/// The dumps that this compiler has saved, so that a failure that repeats leaves only one.
#[derive(Debug, Default)]
pub(super) struct SavedDumps(Mutex<HashMap<FailureId, (Triage, PathBuf)>>);

impl SavedDumps {
    /// What was found when this failure last happened, if its dump is still there.
    fn get(&self, failure: FailureId) -> Option<(Triage, PathBuf)> {
        lock(&self.0).get(&failure).filter(|(_, path)| path.is_file()).cloned()
    }

    fn insert(&self, failure: FailureId, triage: Triage, path: PathBuf) {
        let mut saved = lock(&self.0);
        // Old dumps are removed from the disk, so this keeps the map as bounded as their folder.
        saved.retain(|_, (_, path)| path.is_file());
        saved.insert(failure, (triage, path));
    }
}

impl Compiler {
    /// All that can be said of `run`, in which the compiler failed on the request.
    pub(super) fn explain_failure(
        &self,
        request: &Request<'_>,
        ending: Ending,
        run: Run,
    ) -> CompileFailure {
        let Request { function, toolchain, key, .. } = request;
        let failure = (key.digest(), ending);
        let (triage, dump) = match self.saved_dumps.get(failure) {
            Some((triage, path)) => (triage, DumpStatus::Saved(path)),
            None => self.investigate(request, ending, &run),
        };
        if let DumpStatus::Saved(path) = &dump {
            self.saved_dumps.insert(failure, triage, path.clone());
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

    /// Asks the three questions, and saves the dump.
    fn investigate(
        &self,
        request: &Request<'_>,
        ending: Ending,
        run: &Run,
    ) -> (Triage, DumpStatus) {
        let Request { function, toolchain, key, .. } = request;
        let version = toolchain.probe.bytecode;
        let limit = triage_limit(ending, run.elapsed).min(self.settings.compiler_timeout);
        // A run that cannot start, or that times out, answers nothing.
        let try_run = |bytecode: &[u8], flags: &[String]| {
            let run = self.invoke(toolchain, bytecode, flags, limit).ok()?;
            (!matches!(run.result, Err(Ending::TimedOut(_)))).then_some(run)
        };
        let compiles = |run: Run| run.result.is_ok();
        let mut triage = Triage::default();

        if let Ok(trivial) = bytecode::write_function(&known_good(), version) {
            triage.known_good_compiles = try_run(&trivial, &key.flags).map(compiles);
        }
        // A timeout is not paid for again, and a broken installation tells nothing of the kernel.
        let timed_out = matches!(ending, Ending::TimedOut(_));
        let worth_rerunning = !timed_out && triage.known_good_compiles == Some(true);

        if worth_rerunning && !are_unoptimized(&key.flags) {
            let flags: Vec<_> = key.flags.iter().map(|flag| flag.replace("-O3", "-O0")).collect();
            triage.compiles_unoptimized = try_run(&key.bytecode, &flags).map(compiles);
        }
        if !self.settings.crash_dumps {
            return (triage, DumpStatus::Disabled);
        }

        let anonymous = cutile_ir::anonymize(&Module::from((*function).clone()));
        let anonymous = match bytecode::write(&anonymous, version) {
            Ok(bytes) => bytes,
            Err(error) => return (triage, DumpStatus::Failed(error.to_string())),
        };
        let rerun = if worth_rerunning { try_run(&anonymous, &key.flags) } else { None };
        let fails_alike = |rerun: &Run| rerun.result == Err(ending);
        triage.anonymized_fails = rerun.as_ref().map(fails_alike);

        // The first run's output can quote the user's source, so much less of it can be kept.
        let output = match rerun.filter(fails_alike) {
            Some(rerun) => scrub::without_machine(&rerun.output, &toolchain.files, &self.env),
            None => scrub::only_known_words(&run.output, function, &self.env),
        };
        let dump = CrashDump {
            bytecode: anonymous,
            flags: key.flags.clone(),
            ending,
            compiler_version: key.compiler_version.clone(),
            triage: triage.to_string(),
            confirmed: triage.anonymized_fails,
            output,
        };
        let folder = self.settings.crash_dir.as_deref();
        match destination::save(&dump, folder, &self.env, &self.console) {
            Ok(path) => (triage, DumpStatus::Saved(path)),
            Err(reason) => (triage, DumpStatus::Failed(reason)),
        }
    }
}

/// How long each run of triage may take, after a failure that took `elapsed`.
fn triage_limit(ending: Ending, elapsed: Duration) -> Duration {
    match ending {
        // Only the trivial kernel is tried then.
        Ending::TimedOut(limit) => (limit / 2).min(SHORTEST_LIMIT),
        _ => (elapsed * 3).clamp(SHORTEST_LIMIT, LONGEST_LIMIT),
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
