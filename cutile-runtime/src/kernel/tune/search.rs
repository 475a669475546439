//! Compiles, compares and times the candidates of one bucket, or finds the record of that.

use super::{
    Bucket, CandidateSource, Tuning,
    measure::Stopwatch,
    record::{Record, Skip},
    validator::{Candidate, Validator},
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
use std::{fmt::Write, mem, time::Duration};
use twox_hash::XxHash3_128;

/// A candidate that takes longer than this to compile has tiles too large to win.
const COMPILE_LIMIT: Duration = Duration::from_secs(60);

/// The candidates of one bucket, lowered and planned.
pub(super) struct Search<'a, 'b> {
    device: &'a Device,
    source: &'a mut CandidateSource<'b>,
    labels: Vec<String>,
    jobs: Vec<Result<Job, Error>>,
    compiler: Compiler,
    /// All that the result depends on, as lines of text.
    key: String,
}

impl<'a, 'b> Search<'a, 'b> {
    pub(super) fn of(
        device: &'a Device,
        bucket: &Bucket,
        texts: &[&str],
        source: &'a mut CandidateSource<'b>,
    ) -> Result<Self, Error> {
        let mut settings = Settings::clone(&*Settings::current()?);
        settings.compiler_timeout = settings.compiler_timeout.min(COMPILE_LIMIT);
        let compiler = Compiler::new(settings);
        let mut key = start_of_key(device, bucket, &compiler);
        let mut labels = Vec::new();
        let mut jobs = Vec::new();
        for (position, text) in texts.iter().enumerate() {
            let (label, job, code) = visit(source, position, |launch| {
                let code = launch.recipe.instance().map(|code| code.fingerprint(device.target()));
                (launch.label(), launch.job(device), code.unwrap_or(0))
            })?;
            // Candidates may differ in nothing but an argument.
            let code = code ^ XxHash3_128::oneshot(text.as_bytes());
            let _ = writeln!(key, "candidate {code:032x} {label}");
            labels.push(label);
            jobs.push(job);
        }
        Ok(Self { device, source, labels, jobs, compiler, key })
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
                    visit(self.source, position, |launch| launch.leave_out(device))??;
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

    /// The stored tuning, or else a new one.
    #[cold]
    pub(super) fn tune(mut self, validator: &Validator<'_>) -> Result<Tuning, Error> {
        if let Some(tuning) = self.stored() {
            return Ok(tuning);
        }
        self.device.refuse_capture("autotuning for a new shape")?;
        let is_refusal = |job: &_| matches!(job, Err(Error::Launch(_) | Error::Fault(_)));
        let refused = Vec::from_iter(self.jobs.iter().map(is_refusal));
        let mut candidates = self.compile();
        if candidates.len() > 1 {
            validator.compare(&mut candidates, self.source)?;
        }
        let times = self.time(candidates)?;
        self.conclude(times, refused)
    }

    /// What a progress line calls this step of the tuning.
    fn title(&self, step: &str) -> String {
        let kernel = self.labels[0].split(['<', ',']).next().unwrap_or_default();
        format!("tuning `{kernel}`, {step}")
    }

    /// Compiles and loads the jobs in parallel, which uses them up.
    fn compile(&mut self) -> Vec<Candidate> {
        let jobs = mem::take(&mut self.jobs);
        let loaded = parallel::map(&self.title("compiling"), &jobs, |job| match job {
            Ok(job) => job.instance.ready(&job.key, self.device, Some(&self.compiler)).map(drop),
            Err(_) => Ok(()),
        });
        let mut candidates = Vec::new();
        for (position, (job, loaded)) in jobs.into_iter().zip(loaded).enumerate() {
            let failure = job.and(loaded).err();
            candidates.push(Candidate::new(position, self.labels[position].clone(), failure));
        }
        candidates
    }

    /// The time of each of `candidates`, or why it has none.
    ///
    /// A GPU's clock rises under load, so one round would be unfair to the first candidates. Those
    /// within a factor of two of the best get a second, and keep the better of their times.
    fn time(&mut self, candidates: Vec<Candidate>) -> Result<Vec<Result<Duration, Error>>, Error> {
        const NOT_TIMED: Duration = Duration::MAX;
        let mut times = Vec::from_iter(
            candidates.into_iter().map(|candidate| candidate.failure.map_or(Ok(NOT_TIMED), Err)),
        );
        let mut stopwatch = Stopwatch::new(self.device)?;
        let title = self.title("timing");
        let mut progress = stderr::Progress::new(&title, 2 * times.len());
        let mut best = NOT_TIMED;
        for position in (0..times.len()).chain(0..times.len()) {
            if let Ok(earlier) = times[position]
                && (earlier == NOT_TIMED || earlier / 2 <= best)
            {
                match visit(self.source, position, |launch| stopwatch.time(launch, best))? {
                    Ok(time) => {
                        times[position] = Ok(time.min(earlier));
                        best = best.min(time);
                    }
                    Err(Error::Fault(fault)) if !fault.is_context_lost() => {
                        times[position] = Err(Error::Fault(fault));
                    }
                    Err(error) => return Err(error),
                }
            }
            progress.advance();
        }
        Ok(times)
    }

    /// Ranks the candidates, warns of those that were skipped, and stores the result. If all were
    /// skipped, the first one's reason is the error.
    fn conclude(
        self,
        times: Vec<Result<Duration, Error>>,
        refused: Vec<bool>,
    ) -> Result<Tuning, Error> {
        let summary = |error: &Error| error.to_string().lines().next().unwrap_or("").to_owned();
        let outcomes = Vec::from_iter(times.iter().zip(refused).map(|(time, refused)| {
            time.as_ref().copied().map_err(|error| Skip { reason: summary(error), refused })
        }));
        let is_transient =
            times.iter().any(|time| time.as_ref().is_err_and(is_the_machine_at_fault));
        let tuning = Tuning::new(self.labels.clone(), outcomes.clone(), false);

        let mut failures =
            self.labels.iter().zip(times).filter_map(|(label, time)| Some((label, time.err()?)));
        let tuning = tuning.ok_or_else(|| failures.next().expect("there is a candidate").1);
        for (label, error) in failures {
            stderr::say(&format!("warning: the autotuner skipped `{label}`: {error}"));
        }
        if tuning.is_ok() && !is_transient {
            Record { key: self.key, outcomes }.store(&self.compiler);
        }
        tuning
    }
}

/// The lines of a record's key that are the same for all candidates.
fn start_of_key(device: &Device, bucket: &Bucket, compiler: &Compiler) -> String {
    let mut name = "cpu".to_owned();
    let mut toolchain = None;
    if let Some(stream) = device.stream() {
        name = format!("{}, {}", stream.context.name, stream.context.arch);
        toolchain = compiler.version().ok().or_else(bundle::compiler_version);
    }
    format!(
        "device {name}, {} multiprocessors\ntoolchain {}, cutile {}, debug {:?}\nbucket {:x?}\n",
        device.multiprocessors(),
        toolchain.as_deref().unwrap_or("none"),
        env!("CARGO_PKG_VERSION"),
        compiler.settings().debug,
        bucket.tensors,
    )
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
