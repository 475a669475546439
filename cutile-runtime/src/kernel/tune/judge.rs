//! Runs candidates on copies of their outputs, and refuses them all if any two disagree.

use super::{
    Candidates, Comparison, Tuning,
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
use std::panic::Location;

/// Compares the candidates of one call of `autotune!`.
pub(super) struct Judge<'a> {
    pub(super) device: &'a Device,
    pub(super) comparison: &'a Comparison,
    pub(super) verdicts: &'a Verdicts,
    pub(super) caller: &'static Location<'static>,
}

/// A candidate that is about to be compared.
pub(super) struct Entrant {
    pub(super) position: usize,
    pub(super) label: String,
    /// Why it could not run, if so.
    pub(super) failure: Option<Error>,
    /// What it ran with. Its expression may give other arguments another time.
    case: Option<Case>,
}

impl Entrant {
    pub(super) fn new(position: usize, label: String, failure: Option<Error>) -> Self {
        Self { position, label, failure, case: None }
    }

    fn name(&self) -> String {
        format!("candidate {} (`{}`)", self.position, self.label)
    }
}

/// The name, element type, shape and strides of each of a launch's tensors.
type Forms = Vec<(&'static str, Elem, Vec<usize>, Vec<usize>)>;

impl Judge<'_> {
    /// Compares the candidates of `tuning` for arguments that are new to it. Gives the position of the
    /// fastest that can take them.
    #[cold]
    pub(super) fn choose(
        &self,
        tuning: &Tuning,
        candidates: &mut Candidates<'_>,
    ) -> Result<usize, Error> {
        let mut refusal = None;
        let mut jobs = Vec::new();
        for position in tuning.to_try() {
            match visit(candidates, position, |launch| launch.job(self.device))? {
                Ok(job) => jobs.push((position, job)),
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
        let device = self.device;
        let loaded = parallel::map("compiling candidates", &jobs, |(_, job)| {
            job.instance.ready(&job.key, device, None).map(drop)
        });
        let mut entrants =
            Vec::from_iter(jobs.iter().zip(loaded).map(|(&(position, _), loaded)| {
                let label = tuning.trials()[position].label().to_owned();
                Entrant::new(position, label, loaded.err())
            }));
        self.compare(&mut entrants, candidates)?;

        let Some(chosen) = entrants.iter().find(|entrant| entrant.failure.is_none()) else {
            let failure = entrants.into_iter().find_map(|entrant| entrant.failure);
            return Err(failure.or(refusal).expect("a tuning has a winner"));
        };
        for Entrant { label, failure, .. } in &entrants {
            if let Some(error) = failure {
                stderr::say(&format!("warning: the autotuner skipped `{label}`: {error}"));
            }
        }
        Ok(chosen.position)
    }

    /// Compares the entrants that have not failed, and keeps the verdicts. One that fails a check gets
    /// that as its failure.
    pub(super) fn compare(
        &self,
        entrants: &mut [Entrant],
        candidates: &mut Candidates<'_>,
    ) -> Result<(), Error> {
        let able = |entrants: &[Entrant]| entrants.iter().filter(|e| e.failure.is_none()).count();
        if able(entrants) > 1 {
            self.device.refuse_capture("autotuning for a new shape or scalar argument")?;
            // A fault of earlier work must not be taken for a candidate's.
            self.device.synchronize()?;
            self.round(entrants, candidates, &[])?;
        }
        if able(entrants) > 1 {
            // Programs often tune on zeros, from which a wrong candidate makes zeros as well.
            let blank = self.blank_tensors(entrants, candidates)?;
            if !blank.is_empty() {
                self.round(entrants, candidates, &blank)?;
            }
        }
        let mut verdicts = Vec::new();
        for &mut Entrant { position, ref failure, ref mut case, .. } in entrants {
            let verdict = match failure {
                None => Verdict::Agrees,
                Some(Error::Compile(_) | Error::Fault(_)) => Verdict::Fails,
                // A refusal may be due to where the tensors lie, which is no part of a case.
                Some(_) => continue,
            };
            if case.is_none() {
                *case = visit(candidates, position, |launch| {
                    Case::of(position, launch, self.comparison)
                })?;
            }
            verdicts.extend(case.take().map(|case| (case, verdict)));
        }
        self.verdicts.extend(verdicts.into_iter());
        Ok(())
    }

    /// Runs each entrant once, and holds each output against the first entrant's that has it.
    fn round(
        &self,
        entrants: &mut [Entrant],
        candidates: &mut Candidates<'_>,
        made_up: &[usize],
    ) -> Result<(), Error> {
        // In the user's order, so that a message does not depend on which is faster.
        let mut able = Vec::from_iter(entrants.iter_mut().filter(|e| e.failure.is_none()));
        able.sort_by_key(|entrant| entrant.position);
        let mut firsts: Vec<(&Entrant, Snapshot)> = Vec::new();
        let mut positions = Vec::new();
        let mut report = String::new();
        for entrant in able {
            let outputs = visit(candidates, entrant.position, |launch| {
                if made_up.is_empty() {
                    entrant.case = Case::of(entrant.position, launch, self.comparison);
                }
                self.run(launch, made_up)
            })?;
            let outputs = match outputs {
                Err(Error::Fault(fault)) if !fault.is_context_lost() => {
                    entrant.failure = Some(Error::Fault(fault));
                    continue;
                }
                outputs => outputs?,
            };
            let entrant = &*entrant;
            let earlier = firsts.len();
            for output in outputs {
                let find = |same: fn(&Snapshot, &Snapshot) -> bool| {
                    firsts[..earlier].iter().find(|(_, first)| same(&output, first))
                };
                let twin = find(Snapshot::is_same_memory).or(find(Snapshot::is_same_parameter));
                let (other, difference) = match (twin, find(Snapshot::overlaps)) {
                    (Some((other, first)), _) => (other, output.difference(first, self.comparison)),
                    (None, Some((other, _))) => {
                        (other, Some(format!("writes other elements of `{}` than", output.name)))
                    }
                    (None, None) => {
                        firsts.push((entrant, output));
                        continue;
                    }
                };
                if let Some(difference) = difference {
                    report += &format!("\n  {} {difference} {}", entrant.name(), other.name());
                    positions.extend([other.position, entrant.position]);
                }
            }
        }
        if positions.is_empty() {
            return Ok(());
        }
        if !made_up.is_empty() {
            report += "\nnote: tensors that hold only zeros were given made-up values to show this";
        }
        positions.sort_unstable();
        positions.dedup();
        let (caller, report) = (self.caller, report.into());
        Err(Error::CandidatesDisagree { caller, candidates: positions.into(), report })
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
    /// entrants read them alike, and none is steered by them.
    fn blank_tensors(
        &self,
        entrants: &[Entrant],
        candidates: &mut Candidates<'_>,
    ) -> Result<Vec<usize>, Error> {
        let mut shared: Option<Forms> = None;
        let mut blank = Vec::new();
        for entrant in entrants.iter().filter(|entrant| entrant.failure.is_none()) {
            visit(candidates, entrant.position, |launch| {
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
