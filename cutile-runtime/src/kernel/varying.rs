//! Warms up for arguments that vary, so that a value which was not rehearsed needs no compiler.
//!
//! The work is rehearsed for a few samples. The *k*th launches of a kernel function in each rehearsal
//! are taken for one launch of the program, and whatever differs between them *varies*. Besides the
//! key of each launch, two *covers* are compiled: keys that leave out facts about what varies, and so
//! serve other values too.
//!
//! ```text
//! the samples    y: [64, 576]   y: [512, 576]     so axis 0 varies, and axis 1 does not
//! their keys     both axes are whole tiles, and the checks are proven
//! near cover     axis 1 is whole tiles, and the checks are proven
//! full cover     axis 1 is whole tiles
//! ```
//!
//! The near cover gives up only how the varying extents fit the tiles, which costs little speed. The
//! full cover knows nothing of anything that varies.

use super::{
    Arguments,
    dry_run::{DryRun, Job, load_all},
    instance::Instance,
    key::Key,
};
use crate::{Compiler, Device, Error, device::Loaded};
use cutile_ir::analysis::Proven;
use cutile_lang::__private::Source;
use rustc_hash::FxHashMap;

/// The words of `arguments` that a key may depend on, in a form that two rehearsals can compare.
pub(super) fn comparable_words(instance: &Instance, arguments: &Arguments<'_>) -> Vec<u64> {
    let masked = arguments.slots.iter().zip(&instance.deciding_bits);
    let mut words = Vec::from_iter(masked.map(|(word, bits)| word & bits));
    for (tensor, param) in arguments.tensors.iter().zip(&instance.tensors) {
        // Each allocation has another address, but all are aligned. Only a view's start can change that.
        words[param.layout.address()] = tensor.address - tensor.storage.address();
    }
    words
}

/// Names one launch of the program: its kernel function, the number of its words, and how many such
/// launches come before it.
type LaunchId = (&'static Source, usize, usize);

/// Each job of one rehearsal, with its name.
fn named(jobs: &[Job]) -> impl Iterator<Item = (LaunchId, &Job)> {
    let mut counts = FxHashMap::default();
    jobs.iter().map(move |job| {
        let source = job.instance.definition.source;
        let before = counts.entry((source, job.words.len())).or_insert(0);
        *before += 1;
        ((source, job.words.len(), *before - 1), job)
    })
}

/// What the rehearsals have shown of one launch.
struct Variation {
    /// Its words in the first rehearsal that had it.
    first: Vec<u64>,
    /// Whether each word has differed since, unless no other rehearsal had the launch.
    differs: Option<Vec<bool>>,
}

impl Variation {
    fn compare(&mut self, words: &[u64]) {
        let differs = self.differs.get_or_insert_with(|| vec![false; words.len()]);
        for ((differs, first), word) in differs.iter_mut().zip(&self.first).zip(words) {
            *differs |= first != word;
        }
    }

    /// With nothing to compare it with, any word may vary.
    fn varies(&self, position: usize) -> bool {
        self.differs.as_ref().is_none_or(|differs| differs[position])
    }

    /// The near and the full cover of `job`.
    fn covers(&self, job: &Job) -> [Key; 2] {
        let mut near = job.key.clone();
        let mut full = job.key.clone();
        for (position, param) in job.instance.tensors.iter().enumerate() {
            let varies = |word| self.varies(word);
            near.tensors[position] = near.tensors[position].without_tiling_where(param, varies);
            full.tensors[position] = full.tensors[position].without_facts_where(param, varies);
        }
        if (0..self.first.len()).any(|position| self.varies(position)) {
            full.proven = Proven(0);
        }
        [near, full]
    }
}

/// The covers of all the launches in `rehearsals`, each once.
fn covers_of(rehearsals: &[Vec<Job>]) -> Vec<Job> {
    let launches = || rehearsals.iter().flat_map(|jobs| named(jobs));
    let mut variations: FxHashMap<LaunchId, Variation> = FxHashMap::default();
    for (id, job) in launches() {
        variations
            .entry(id)
            .and_modify(|variation| variation.compare(&job.words))
            .or_insert_with(|| Variation { first: job.words.clone(), differs: None });
    }
    let mut covers = Vec::new();
    for (id, job) in launches() {
        for key in variations[&id].covers(job) {
            Job { key, is_cover: true, words: Vec::new(), ..job.clone() }.join(&mut covers);
        }
    }
    covers
}

impl Instance {
    /// The code for a launch with `key`: its own if that is loaded, else that of the most specialized
    /// cover that serves it, and else its own, [loaded](Self::load) now.
    pub(super) fn ready(
        &'static self,
        key: &Key,
        device: &Device,
        compiler: Option<&Compiler>,
    ) -> Result<&'static Loaded, Error> {
        let context = device.context_id();
        let is_loaded = self.variants.iter().any(|(known_context, known, cell)| {
            *known_context == context && known == key && cell.get().is_some()
        });
        let covers = self.covers.iter().filter(|(known_context, cover)| {
            !is_loaded && *known_context == context && cover.debug == key.debug && cover.serves(key)
        });
        let cover = covers.map(|(_, cover)| cover).max_by_key(|cover| cover.facts_known());
        self.load(cover.unwrap_or(key), device, compiler)
    }

    /// Lets the variant for `key`, which is loaded, serve launches that have no variant of their own.
    pub(super) fn add_cover(&self, key: &Key, device: &Device) {
        let cover = (device.context_id(), key.clone());
        self.covers.find_or_add(|known| *known == cover, || cover.clone());
    }

    /// The error for a launch with `key` that `device` may not compile.
    #[cold]
    pub(super) fn not_warmed_up(&self, key: &Key, device: &Device) -> Error {
        let loaded = self
            .variants
            .iter()
            .filter(|(context, _, cell)| *context == device.context_id() && cell.get().is_some());
        let differences = loaded.map(|(_, known, _)| known.differences(key, &self.tensors));
        let reason = match differences.min_by_key(Vec::len) {
            Some(nearest) => format!("it was warmed up only with {}", nearest.join(", and ")),
            None => "no warm-up launched it".to_owned(),
        };
        Error::NotWarmedUp { kernel: self.full_name().into(), reason: reason.into() }
    }
}

impl Device {
    /// As [`warm_up`](Self::warm_up), for work whose extents or numbers differ from one call to the next.
    ///
    /// `work` is rehearsed for each of `samples`, and whatever differs between the rehearsals is taken
    /// to vary. Each kernel is compiled for the samples, and also for any other values of what varies.
    /// A later launch takes the fastest of those that suits it, and compiles nothing.
    ///
    /// That holds for the kernels that the samples launch, and up to the size of the greatest. If host
    /// code chooses tiles by size, give a sample for each choice.
    ///
    /// ```
    /// # use cutile_runtime::prelude::*;
    /// #[tile_kernel]
    /// fn double(x: Out<i32, S![64]>) {
    ///     x.store(x.load() * 2);
    /// }
    ///
    /// let device = Device::auto()?;
    /// let step = |device: &Device, len| double(&mut device.zeros([len])?).launch(device);
    /// device.warm_up_varying([64, 4096], step)?;
    /// device.allow_compiling(false);
    /// step(&device, 599)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn warm_up_varying<S>(
        &self,
        samples: impl IntoIterator<Item = S>,
        mut work: impl FnMut(&Self, S) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let rehearse = |sample| DryRun::launches_of(self, |device| work(device, sample));
        let rehearsals: Vec<Vec<Job>> =
            samples.into_iter().map(rehearse).collect::<Result<_, _>>()?;
        let covers = covers_of(&rehearsals);
        let mut jobs = Vec::new();
        for job in rehearsals.into_iter().flatten().chain(covers) {
            job.join(&mut jobs);
        }
        load_all(self, &jobs)
    }
}
