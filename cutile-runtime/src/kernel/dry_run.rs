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
    /// Whether it is to [serve other keys](super::varying) too.
    pub(super) is_cover: bool,
    /// The [words](super::varying::comparable_words) of the launch that it is for, if there is one.
    pub(super) words: Vec<u64>,
}

impl Job {
    /// One that the program needs, unless it is `optional`.
    pub(super) fn new(instance: &'static Instance, key: Key, optional: bool) -> Self {
        Self { instance, key, optional, choices: Vec::new(), is_cover: false, words: Vec::new() }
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
                job.is_cover |= self.is_cover;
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
        let mut jobs = Vec::new();
        Self::launches_of(device, work)?.into_iter().for_each(|job| job.join(&mut jobs));
        Ok(jobs)
    }

    /// The job of each launch that `work` would make on `device`, in order.
    pub(super) fn launches_of(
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
        Ok(log.map(|log| log.downcast().expect("only `launches_of` starts a dry run")))
    }

    pub(super) fn note(&self, job: Job) {
        lock(&self.jobs).push(job);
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
        load_all(self, &DryRun::jobs_of(self, work)?)
    }
}

/// Compiles and loads `jobs` in parallel. The error is that of the first which the program needs.
pub(super) fn load_all(device: &Device, jobs: &[Job]) -> Result<(), Error> {
    let compiler = Compiler::shared()?;
    // A cover that no launch has asked for is known to be slow, so it needs no warning.
    let quiet_compiler = compiler.without_warnings();
    let load = |job: &Job| {
        let compiler =
            if job.is_cover && job.words.is_empty() { &quiet_compiler } else { &compiler };
        job.instance.load(&job.key, device, Some(compiler))?;
        if job.is_cover {
            job.instance.add_cover(&job.key, device);
        }
        Ok(())
    };
    let results = parallel::map("compiling kernels", jobs, load);
    let missed = Job::missed(jobs.iter(), &results);
    for (result, missed) in results.into_iter().zip(missed) {
        if missed {
            return result;
        }
    }
    Ok(())
}
