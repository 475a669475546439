//! Compiles, compares and times the candidates of one bucket, or finds the record of that.

use super::{
    Bucket, Candidates, Tuning,
    judge::{Entrant, Judge},
    measure::Stopwatch,
    record::{Record, Skip},
    visit,
};
use crate::{
    CompileError, Compiler, Device, Error, Settings,
    kernel::{
        bundle,
        dry_run::{DryRun, Job},
        parallel,
    },
    stderr,
};
use std::{fmt::Write, time::Duration};
use twox_hash::XxHash3_128;

/// A candidate that takes longer than this to compile has tiles too large to win.
const COMPILE_LIMIT: Duration = Duration::from_secs(60);

/// The candidates of one bucket, lowered and planned.
pub(super) struct Survey<'a, 'b> {
    device: &'a Device,
    candidates: &'a mut Candidates<'b>,
    labels: Vec<String>,
    jobs: Vec<Result<Job, Error>>,
    compiler: Compiler,
    /// All that the result depends on, as lines of text.
    key: String,
}

impl<'a, 'b> Survey<'a, 'b> {
    pub(super) fn of(
        device: &'a Device,
        bucket: &Bucket,
        sources: &[&str],
        candidates: &'a mut Candidates<'b>,
    ) -> Result<Self, Error> {
        let mut settings = Settings::clone(&*Settings::current()?);
        settings.compiler_timeout = settings.compiler_timeout.min(COMPILE_LIMIT);
        let compiler = Compiler::new(settings);
        let (name, toolchain) = match device.stream() {
            Some(stream) => (
                format!("{}, {}", stream.context.name, stream.context.arch),
                compiler.version().ok().or_else(bundle::compiler_version),
            ),
            None => ("cpu".to_owned(), None),
        };
        let mut key = format!(
            "device {name}, {} multiprocessors\ntoolchain {}, cutile {}, debug {:?}\nbucket {:x?}\n",
            device.multiprocessors(),
            toolchain.as_deref().unwrap_or("none"),
            env!("CARGO_PKG_VERSION"),
            compiler.settings().debug,
            bucket.tensors,
        );
        let (mut labels, mut jobs) = (Vec::new(), Vec::new());
        for (position, source) in sources.iter().enumerate() {
            let (label, job, code) = visit(candidates, position, |launch| {
                let code = launch.recipe.instance().map(|code| code.fingerprint(device.target()));
                (launch.label(), launch.job(device), code.unwrap_or(0))
            })?;
            // Candidates may differ in nothing but an argument.
            let code = code ^ XxHash3_128::oneshot(source.as_bytes());
            let _ = writeln!(key, "candidate {code:032x} {label}");
            labels.push(label);
            jobs.push(job);
        }
        Ok(Self { device, candidates, labels, jobs, compiler, key })
    }

    pub(super) fn stored(&self) -> Option<Tuning> {
        let Record { outcomes, .. } = Record::load(&self.compiler, &self.key)?;
        let whole = outcomes.len() == self.labels.len();
        whole.then(|| Tuning::new(self.labels.clone(), outcomes, true)).flatten()
    }

    /// Notes each candidate that takes these arguments, but for those that `tuning` found unable to run.
    /// If there is none, the first says why.
    pub(super) fn rehearse(
        self,
        device: &Device,
        dry_run: &DryRun,
        tuning: Option<&Tuning>,
    ) -> Result<(), Error> {
        let mut jobs = Vec::new();
        let mut refusal = None;
        for (position, job) in self.jobs.into_iter().enumerate() {
            match job {
                _ if tuning.is_some_and(|tuning| tuning.to_try().all(|at| at != position)) => {}
                Ok(job) => {
                    visit(self.candidates, position, |launch| launch.leave_out(device))??;
                    jobs.push(job);
                }
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
        if let Some(error) = refusal.filter(|_| jobs.is_empty()) {
            return Err(error);
        }
        dry_run.note_choice(jobs);
        Ok(())
    }

    #[cold]
    pub(super) fn tune(self, judge: &Judge<'_>) -> Result<Tuning, Error> {
        if let Some(tuning) = self.stored() {
            return Ok(tuning);
        }
        let Self { device, candidates, labels, jobs, compiler, key } = self;
        device.refuse_capture("autotuning for a new shape")?;
        let what = format!("tuning `{}`", labels[0].split(['<', ',']).next().unwrap_or_default());
        let loaded = parallel::map(&format!("{what}, compiling"), &jobs, |job| match job {
            Ok(Job { instance, key, .. }) => instance.ready(key, device, Some(&compiler)).map(drop),
            Err(_) => Ok(()),
        });
        let refused = Vec::from_iter(
            jobs.iter().map(|job| matches!(job, Err(Error::Launch(_) | Error::Fault(_)))),
        );
        let failures = jobs.into_iter().zip(loaded).map(|(job, loaded)| job.and(loaded).err());
        let mut entrants = Vec::from_iter(
            (0..)
                .zip(labels.clone())
                .zip(failures)
                .map(|((position, label), failure)| Entrant::new(position, label, failure)),
        );
        if entrants.len() > 1 {
            judge.compare(&mut entrants, candidates)?;
        }
        let mut times = Vec::from_iter(
            entrants.into_iter().map(|entrant| entrant.failure.map_or(Ok(Duration::MAX), Err)),
        );

        // A GPU's clock rises under load, so the first round would be unfair to the first candidates.
        let (mut stopwatch, what) = (Stopwatch::new(device)?, format!("{what}, timing"));
        let (mut progress, mut best) =
            (stderr::Progress::new(&what, 2 * times.len()), Duration::MAX);
        for position in (0..times.len()).chain(0..times.len()) {
            if let Ok(earlier) = times[position]
                && (earlier == Duration::MAX || earlier / 2 <= best)
            {
                match visit(candidates, position, |launch| stopwatch.time(launch, best))? {
                    Ok(time) => (times[position], best) = (Ok(time.min(earlier)), best.min(time)),
                    Err(Error::Fault(fault)) if !fault.is_context_lost() => {
                        times[position] = Err(Error::Fault(fault));
                    }
                    Err(error) => return Err(error),
                }
            }
            progress.advance();
        }
        drop(progress);

        let summary = |error: &Error| error.to_string().lines().next().unwrap_or("").to_owned();
        let outcomes = Vec::from_iter(times.iter().zip(refused).map(|(time, refused)| {
            time.as_ref().copied().map_err(|error| Skip { reason: summary(error), refused })
        }));
        let passing = times.iter().any(|time| time.as_ref().is_err_and(is_the_machine_at_fault));
        let tuning = Tuning::new(labels.clone(), outcomes.clone(), false);
        let mut failures =
            labels.iter().zip(times).filter_map(|(label, time)| Some((label, time.err()?)));
        let tuning = tuning.ok_or_else(|| failures.next().expect("there is a candidate").1);
        for (label, error) in failures {
            stderr::say(&format!("warning: the autotuner skipped `{label}`: {error}"));
        }
        if tuning.is_ok() && !passing {
            Record { key, outcomes }.store(&compiler);
        }
        tuning
    }
}

/// Whether a candidate might work in another process, so that its failure must not be stored.
fn is_the_machine_at_fault(error: &Error) -> bool {
    match error {
        Error::Compile(error) => match error.failure() {
            Some(failure) => failure.triage().known_good_compiles != Some(true),
            None => {
                !matches!(**error, CompileError::Unsupported { .. } | CompileError::Invalid { .. })
            }
        },
        Error::Lower(_) | Error::Launch(_) | Error::Fault(_) => false,
        _ => true,
    }
}
