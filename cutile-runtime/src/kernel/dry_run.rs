//! Finds the kernels that a piece of host code launches, by running it with the launches left out.
//!
//! A list of [`Launch`](crate::Launch)es would not do: two cannot borrow one output, and a library's
//! functions keep theirs to themselves.

use super::{instance::Instance, key::Key, parallel};
use crate::{Compiler, Device, Error, sync::lock};
use std::{
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

/// One specialization to compile.
#[derive(Clone)]
pub(super) struct Job {
    pub(super) instance: &'static Instance,
    pub(super) key: Key,
    /// Whether the program can do without it, as without one of the autotuner's candidates.
    pub(super) optional: bool,
    /// The choices that it is a candidate of. Each needs at least one that compiles.
    pub(super) choices: Vec<usize>,
}

impl Job {
    /// One that the program needs, unless it is `optional`.
    pub(super) fn new(instance: &'static Instance, key: Key, optional: bool) -> Self {
        Self { instance, key, optional, choices: Vec::new() }
    }

    /// For each job and its result, whether it failed and the program cannot run without it.
    pub(super) fn missed<'a, T>(
        jobs: impl Iterator<Item = &'a Self>,
        results: &[Result<T, Error>],
    ) -> Vec<bool> {
        let jobs = Vec::from_iter(jobs.zip(results.iter().map(Result::is_ok)));
        let is_met = |choice| jobs.iter().any(|(job, ok)| *ok && job.choices.contains(choice));
        let is_needed = |job: &'a Self| !job.optional || !job.choices.iter().all(is_met);
        jobs.iter().map(|&(job, ok)| !ok && is_needed(job)).collect()
    }

    /// Adds this to `jobs`, unless it is there.
    pub(super) fn join(self, jobs: &mut Vec<Self>) {
        let same = |job: &&mut Self| ptr::eq(job.instance, self.instance) && job.key == self.key;
        match jobs.iter_mut().find(same) {
            Some(job) => {
                job.optional &= self.optional;
                job.choices.extend(self.choices);
            }
            None => jobs.push(self),
        }
    }
}

/// Collects the jobs of one dry run.
pub(super) struct DryRun {
    /// The device that launches are planned for, through whichever handle they come.
    pub(super) device: Device,
    jobs: Mutex<Vec<Job>>,
}

impl DryRun {
    /// The specializations that `work` would launch on `device`.
    pub(super) fn jobs_of(
        device: &Device,
        work: impl FnOnce(&Device) -> Result<(), Error>,
    ) -> Result<Vec<Job>, Error> {
        let dry_run = Arc::new(Self { device: device.clone(), jobs: Mutex::default() });
        device.dry_run(dry_run.clone(), work)?;
        Ok(std::mem::take(&mut lock(&dry_run.jobs)))
    }

    /// The dry run that a launch on `device`, from this thread, belongs to.
    #[inline]
    pub(super) fn current(device: &Device) -> Result<Option<Arc<Self>>, Error> {
        let log = device.dry_run_log()?;
        Ok(log.map(|log| log.downcast().expect("only `jobs_of` starts a dry run")))
    }

    pub(super) fn note(&self, job: Job) {
        job.join(&mut lock(&self.jobs));
    }

    /// Notes jobs of which the program needs any one.
    pub(super) fn note_choice(&self, candidates: Vec<Job>) {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let choice = NEXT.fetch_add(1, Ordering::Relaxed);
        for job in candidates {
            self.note(Job { optional: true, choices: vec![choice], ..job });
        }
    }
}

impl Device {
    /// Compiles and loads, in parallel, every kernel that `work` launches, and runs none of them.
    ///
    /// Copies and fills are left out too, so no tensor changes; on another thread, that holds for what
    /// goes through the device that `work` is given. Reading a tensor, waiting, events and
    /// graphs are [`Error::NotRehearsable`]. If a kernel does not compile, the others still do.
    ///
    /// A tensor that `work` makes has its first values. If `work` also writes it, reading it afterwards
    /// is [`Error::Unwritten`], until something has overwritten all of it.
    ///
    /// ```
    /// # use cutile_runtime::prelude::*;
    /// #[tile_kernel]
    /// fn double<const B: usize>(x: Out<i32, S![B]>) {
    ///     x.store(x.load() * 2);
    /// }
    ///
    /// let device = Device::auto()?;
    /// let mut x = device.full([1024], 1)?;
    /// device.warm_up(|device| {
    ///     double::<128>(&mut x).launch(device)?;
    ///     double::<256>(&mut x).launch(device)
    /// })?;
    /// assert_eq!(x.to_vec()?, [1; 1024]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn warm_up(&self, work: impl FnOnce(&Self) -> Result<(), Error>) -> Result<(), Error> {
        let jobs = DryRun::jobs_of(self, work)?;
        let compiler = Compiler::shared()?;
        let load = |job: &Job| job.instance.ready(&job.key, self, Some(&compiler)).map(drop);
        let results = parallel::map("compiling kernels", &jobs, load);
        let missed = Job::missed(jobs.iter(), &results);
        for (result, missed) in results.into_iter().zip(missed) {
            if missed {
                return result;
            }
        }
        Ok(())
    }
}
