//! Runs candidates on copies of their outputs, and refuses them all if any two disagree.

use super::{
    CandidateSource, Comparison, Tuning,
    copies::Copies,
    floats::elements_steer,
    snapshot::{Snapshot, is_blank},
    verdicts::{Case, Verdict, Verdicts},
    visit,
};
use crate::{
    Device, Error, Launch,
    kernel::{handles::Handles, parallel},
    stderr,
};
use cutile_ir::Elem;
use cutile_lang::__private::Role;
use std::{collections::BTreeSet, panic::Location};

/// Compares the candidates of one call of `autotune!`.
pub(super) struct Validator<'a> {
    pub(super) device: &'a Device,
    pub(super) comparison: &'a Comparison,
    pub(super) verdicts: &'a Verdicts,
    pub(super) caller: &'static Location<'static>,
}

/// A candidate that is about to be compared.
pub(super) struct Candidate {
    pub(super) position: usize,
    pub(super) label: String,
    /// Why it could not run, if so.
    pub(super) failure: Option<Error>,
    /// What it ran with. Its expression may give other arguments another time.
    case: Option<Case>,
}

impl Candidate {
    pub(super) fn new(position: usize, label: String, failure: Option<Error>) -> Self {
        Self { position, label, failure, case: None }
    }

    fn can_run(&self) -> bool {
        self.failure.is_none()
    }

    fn name(&self) -> String {
        format!("candidate {} (`{}`)", self.position, self.label)
    }
}

/// What one round has shown so far.
#[derive(Default)]
struct Findings<'a> {
    /// Each output as the first to write it left it. Later ones are held against that.
    references: Vec<(&'a Candidate, Snapshot)>,
    /// The positions of both sides of each difference.
    disagreeing: BTreeSet<usize>,
    /// A line for each difference.
    report: String,
}

impl<'a> Findings<'a> {
    fn add(&mut self, candidate: &'a Candidate, outputs: Vec<Snapshot>, comparison: &Comparison) {
        let of_others = self.references.len();
        for output in outputs {
            let find = |is_match: fn(&Snapshot, &Snapshot) -> bool| {
                self.references[..of_others].iter().find(|(_, theirs)| is_match(&output, theirs))
            };
            let twin = find(Snapshot::is_same_memory).or(find(Snapshot::is_same_parameter));
            let (other, difference) = if let Some((other, theirs)) = twin {
                (other, output.difference(theirs, comparison))
            } else if let Some((other, _)) = find(Snapshot::overlaps) {
                (other, Some(format!("writes other elements of `{}` than", output.name)))
            } else {
                self.references.push((candidate, output));
                continue;
            };
            if let Some(difference) = difference {
                self.report += &format!("\n  {} {difference} {}", candidate.name(), other.name());
                self.disagreeing.extend([other.position, candidate.position]);
            }
        }
    }
}

/// The name, element type, shape and strides of each of a launch's tensors.
type Forms = Vec<(&'static str, Elem, Vec<usize>, Vec<usize>)>;

impl Validator<'_> {
    /// Compares the candidates of `tuning` for arguments that are new to it. Gives the position of the
    /// fastest that can take them.
    #[cold]
    pub(super) fn choose(
        &self,
        tuning: &Tuning,
        source: &mut CandidateSource<'_>,
    ) -> Result<usize, Error> {
        let mut refusal = None;
        let mut jobs = Vec::new();
        for position in tuning.to_try() {
            match visit(source, position, |launch| launch.job(self.device))? {
                Ok(job) => jobs.push((position, job)),
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
        let device = self.device;
        let loaded = parallel::map("compiling candidates", &jobs, |(_, job)| {
            job.instance.ready(&job.key, device, None).map(drop)
        });
        let mut candidates =
            Vec::from_iter(jobs.iter().zip(loaded).map(|(&(position, _), loaded)| {
                let label = tuning.trials()[position].label().to_owned();
                Candidate::new(position, label, loaded.err())
            }));
        self.compare(&mut candidates, source)?;

        let Some(chosen) = candidates.iter().find(|candidate| candidate.can_run()) else {
            let failure = candidates.into_iter().find_map(|candidate| candidate.failure);
            return Err(failure.or(refusal).expect("a tuning has a winner"));
        };
        for Candidate { label, failure, .. } in &candidates {
            if let Some(error) = failure {
                stderr::say(&format!("warning: the autotuner skipped `{label}`: {error}"));
            }
        }
        Ok(chosen.position)
    }

    /// Compares the candidates that have not failed, and keeps the verdicts. One that fails a check gets
    /// that as its failure.
    pub(super) fn compare(
        &self,
        candidates: &mut [Candidate],
        source: &mut CandidateSource<'_>,
    ) -> Result<(), Error> {
        let able = |candidates: &[Candidate]| candidates.iter().filter(|it| it.can_run()).count();
        if able(candidates) > 1 {
            self.device.refuse_capture("autotuning for a new shape or scalar argument")?;
            // A fault of earlier work must not be taken for a candidate's.
            self.device.synchronize()?;
            self.round(candidates, source, &[])?;
        }
        if able(candidates) > 1 {
            // Programs often tune on zeros, from which a wrong candidate makes zeros as well.
            let blank = self.blank_tensors(candidates, source)?;
            if !blank.is_empty() {
                self.round(candidates, source, &blank)?;
            }
        }
        self.keep_verdicts(candidates, source)
    }

    fn keep_verdicts(
        &self,
        candidates: &mut [Candidate],
        source: &mut CandidateSource<'_>,
    ) -> Result<(), Error> {
        let mut verdicts = Vec::new();
        for &mut Candidate { position, ref failure, ref mut case, .. } in candidates {
            let verdict = match failure {
                None => Verdict::Agrees,
                Some(Error::Compile(_) | Error::Fault(_)) => Verdict::Fails,
                // A refusal may be due to where the tensors lie, which is no part of a case.
                Some(_) => continue,
            };
            if case.is_none() {
                *case =
                    visit(source, position, |launch| Case::of(position, launch, self.comparison))?;
            }
            verdicts.extend(case.take().map(|case| (case, verdict)));
        }
        self.verdicts.extend(verdicts.into_iter());
        Ok(())
    }

    /// Runs each candidate once, and holds each output against the first candidate's that has it.
    fn round(
        &self,
        candidates: &mut [Candidate],
        source: &mut CandidateSource<'_>,
        made_up: &[usize],
    ) -> Result<(), Error> {
        // In the user's order, so that a message does not depend on which is faster.
        let mut able = Vec::from_iter(candidates.iter_mut().filter(|it| it.can_run()));
        able.sort_unstable_by_key(|candidate| candidate.position);
        let mut findings = Findings::default();
        for candidate in able {
            let outputs = visit(source, candidate.position, |launch| {
                if made_up.is_empty() {
                    candidate.case = Case::of(candidate.position, launch, self.comparison);
                }
                self.run(launch, made_up)
            })?;
            match outputs {
                Ok(outputs) => findings.add(candidate, outputs, self.comparison),
                Err(Error::Fault(fault)) if !fault.is_context_lost() => {
                    candidate.failure = Some(Error::Fault(fault));
                }
                Err(error) => return Err(error),
            }
        }
        let Findings { disagreeing, mut report, .. } = findings;
        if disagreeing.is_empty() {
            return Ok(());
        }
        if !made_up.is_empty() {
            report += "\nnote: tensors that hold only zeros were given made-up values to show this";
        }
        Err(Error::CandidatesDisagree {
            caller: self.caller,
            candidates: disagreeing.into_iter().collect(),
            report: report.into(),
        })
    }

    /// What `launch` would leave in the outputs that are compared.
    fn run(&self, launch: &Launch<'_>, made_up: &[usize]) -> Result<Vec<Snapshot>, Error> {
        let copies = Copies::of(launch, self.device, made_up)?;
        copies.reset()?;
        let trial = copies.launch()?;
        trial.run(self.device)?;
        self.device.synchronize()?;

        let instance = launch.recipe.instance()?;
        let rounded_to = &instance.floats().rounded_to;
        let pairs = launch.arguments.tensors.iter().zip(&trial.arguments.tensors);
        let compared = instance.tensors.iter().zip(pairs).filter(|(param, _)| {
            param.role != Role::Input && !self.comparison.ignored.contains(&param.name)
        });
        compared
            .map(|(param, (original, copy))| {
                Snapshot::take(self.device, param, [original, copy], rounded_to)
            })
            .collect()
    }

    /// The positions of the float tensors that are all zeros, and can safely be given other values: the
    /// candidates read them alike, and none is steered by them.
    fn blank_tensors(
        &self,
        candidates: &[Candidate],
        source: &mut CandidateSource<'_>,
    ) -> Result<Vec<usize>, Error> {
        let mut shared: Option<Forms> = None;
        let mut blank = Vec::new();
        for candidate in candidates.iter().filter(|candidate| candidate.can_run()) {
            visit(source, candidate.position, |launch| {
                launch.job(self.device)?;
                let instance = launch.recipe.instance()?;
                let handles = Handles::of(instance);
                let tensors = launch.arguments.tensors.iter().zip(&instance.tensors);
                let forms = Forms::from_iter(tensors.clone().map(|(tensor, param)| {
                    (param.name, param.elem, tensor.shape.to_vec(), tensor.strides.to_vec())
                }));
                match &shared {
                    Some(shared) if *shared == forms => {}
                    Some(_) => blank.clear(),
                    None => {
                        for (position, (tensor, param)) in tensors.enumerate() {
                            let is_read = param.elem.is_float()
                                && handles.is_read(&instance.function, position);
                            if is_read && is_blank(self.device, tensor)? {
                                blank.push(position);
                            }
                        }
                        shared = Some(forms);
                    }
                }
                blank.retain(|&position| !elements_steer(&instance.function, &handles, position));
                Ok::<_, Error>(())
            })??;
        }
        Ok(blank)
    }
}
