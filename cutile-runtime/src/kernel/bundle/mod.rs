//! Kernels compiled ahead of time, for machines that have no `tileiras`.
//!
//! An entry names the specialization that it is, and has a digest of its IR. It serves a launch only
//! if the launch has all the facts that it assumes, and the running program, specialized in that
//! way and legalized for the bundle's own compiler, gives the same digest. So a stale entry is a
//! miss, never a wrong kernel, and so is one that a later workaround would change.

mod error;
mod format;

pub use error::BundleError;

use super::{
    dry_run::{DryRun, Job},
    instance::{Instance, Specialized, digest},
    key::Key,
    parallel,
    target::Gpu,
};
use crate::{CompileError, Compiler, Device, Error, output_file, stderr};
use cutile_ir::Arch;
use std::{
    cmp::Reverse,
    collections::BTreeSet,
    fmt, fs,
    io::Read,
    path::Path,
    sync::{Arc, PoisonError, RwLock},
};

/// Compiled kernels for one or more GPU architectures, which a program loads in place of compiling.
///
/// ```no_run
/// # use cutile_runtime::{Bundle, prelude::*};
/// # fn forward(device: &Device) -> Result<(), Error> { Ok(()) }
/// // Where there is `tileiras`, with or without a GPU:
/// Bundle::compile(&["sm_90", "sm_100"], forward)?.write("kernels.bundle")?;
///
/// // Where there is a GPU, with or without `tileiras`:
/// let bundle = Bundle::read("kernels.bundle")?;
/// // SAFETY: the file is part of this program's installation.
/// unsafe { bundle.install() };
/// forward(&Device::cuda(0)?)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Bundle {
    compiler_version: String,
    entries: Arc<[Entry]>,
}

#[derive(Clone)]
struct Entry {
    /// The Rust path, with the generic arguments.
    kernel: String,
    arch: Arch,
    key: Key,
    digest: u128,
    cubin: Arc<[u8]>,
}

impl Entry {
    fn compile(
        job: &Job,
        arch: Arch,
        compiler: &Compiler,
        compiler_version: &str,
    ) -> Result<Self, Error> {
        let target = Gpu::new(arch, compiler)?.with_compiler(compiler_version);
        let is_dependent = job.key.wants_dependent_launch(compiler);
        let function = job.instance.legalized(&job.key, &target, is_dependent)?.function;
        let cubin = job.key.compile(compiler, &function, arch)?.cubin().into();
        let kernel = job.instance.full_name();
        Ok(Self { kernel, arch, key: job.key.clone(), digest: digest(function), cubin })
    }
}

/// The architectures with these names, in order and without repeats. There must be one.
fn parse_archs(names: &[&str]) -> Result<BTreeSet<Arch>, Error> {
    if names.is_empty() {
        return Err(BundleError::NoArch.into());
    }
    names.iter().map(|name| crate::arch::parse(name)).collect()
}

/// What `work` launches on a GPU of this architecture, and two more general variants of each.
fn jobs_for(
    arch: Arch,
    work: impl FnOnce(&Device) -> Result<(), Error>,
) -> Result<Vec<Job>, Error> {
    // The stand-in reports it for as long as this lives.
    let reported = Arc::new(arch);
    let mut jobs = DryRun::jobs_of(&Device::stand_in(&reported), work)?;
    for Job { instance, key, .. } in jobs.clone() {
        for general in [key.for_any_extents(), key.for_any_arguments()] {
            Job::new(instance, general, true).join(&mut jobs);
        }
    }
    Ok(jobs)
}

static INSTALLED: RwLock<Vec<Bundle>> = RwLock::new(Vec::new());

fn installed() -> Vec<Bundle> {
    INSTALLED.read().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Bundle {
    /// Compiles, in parallel, every kernel that `work` launches. It needs no GPU.
    ///
    /// `work` is called once for each architecture, as in [`Device::warm_up`], with a device that
    /// stands in for such a GPU. Each kernel is compiled for the arguments that it was given, for
    /// any extents in the same layout, and for any arguments at all.
    pub fn compile(
        archs: &[&str],
        mut work: impl FnMut(&Device) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let archs = parse_archs(archs)?;
        let compiler = Compiler::shared()?.for_shipping();
        let compiler_version = compiler.version()?;
        let mut jobs = Vec::new();
        for arch in archs {
            jobs.extend(jobs_for(arch, &mut work)?.into_iter().map(|job| (arch, job)));
        }

        // The general variants are known to be slow, and the user did not ask for them.
        let quiet_compiler = compiler.without_warnings();
        let results = parallel::map("compiling a bundle", &jobs, |(arch, job)| {
            let is_general = job.optional && job.choices.is_empty();
            let compiler = if is_general { &quiet_compiler } else { &compiler };
            Entry::compile(job, *arch, compiler, &compiler_version)
        });

        let missed = Job::missed(jobs.iter().map(|(_, job)| job), &results);
        let mut entries = Vec::new();
        for ((result, missed), (arch, job)) in results.into_iter().zip(missed).zip(&jobs) {
            match result {
                Ok(entry) => entries.push(entry),
                Err(error) if !missed => stderr::say(&format!(
                    "warning: the bundle lacks a variant of `{}` for {arch}: {error}",
                    job.instance.full_name()
                )),
                Err(error) => return Err(error),
            }
        }
        Ok(Self { compiler_version, entries: entries.into() })
    }

    /// The bundle in the contents of a file, such as those that `include_bytes!` gives.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Ok(format::decode(bytes)?)
    }

    /// The contents of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        format::encode(self)
    }

    /// The bundle in a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let failed = |cause| BundleError::Io { operation: "read", path: path.into(), cause };
        let mut file = fs::File::open(path).map_err(failed)?;
        // A file of another kind may be of any size.
        let magic = format::ENVELOPE.name.as_bytes();
        (&mut file).take(magic.len() as u64).read_to_end(&mut bytes).map_err(failed)?;
        if bytes == magic {
            file.read_to_end(&mut bytes).map_err(failed)?;
        }
        Self::from_bytes(&bytes)
    }

    /// Writes it to a file, or through a symbolic link, a FIFO or a device.
    ///
    /// A file that was there keeps its permissions, and stays as it was if writing fails. The
    /// exception is one that cannot be replaced, as in a read-only folder, which is overwritten.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let failed = |cause| BundleError::Io { operation: "write", path: path.into(), cause };
        Ok(output_file::write(path, &self.to_bytes()).map_err(failed)?)
    }

    /// The Rust path and the architecture of each kernel in it, in order, without repeats.
    pub fn kernels(&self) -> Vec<(&str, crate::Arch)> {
        let entries = self.entries.iter();
        let mut all =
            Vec::from_iter(entries.map(|it| (&*it.kernel, crate::Arch::from_ir(it.arch))));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The version of the `tileiras` that compiled it.
    pub fn compiler_version(&self) -> &str {
        &self.compiler_version
    }

    /// Lets every later launch of this process use it, beside any that are installed already.
    ///
    /// # Safety
    /// A bundle is machine code, like a shared library. It must be one that [`compile`](Self::compile)
    /// made, by any program. Damage and staleness are detected, and forgery is not.
    pub unsafe fn install(self) {
        INSTALLED.write().unwrap_or_else(PoisonError::into_inner).push(self);
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle")
            .field("compiler_version", &self.compiler_version)
            .field("kernels", &self.kernels())
            .finish()
    }
}

/// A cubin, and the IR that it is of.
pub(super) struct Found {
    pub(super) cubin: Arc<[u8]>,
    pub(super) ir: Specialized,
}

/// The entries of `bundles` for the kernel of this name, each with its bundle.
fn entries_of<'a>(bundles: &'a [Bundle], instance: &Instance) -> Vec<(&'a Bundle, &'a Entry)> {
    let name = instance.full_name();
    let all = bundles.iter().flat_map(|bundle| bundle.entries.iter().map(move |it| (bundle, it)));
    all.filter(|(_, entry)| entry.kernel == name).collect()
}

/// The most specialized code that is installed, current, and of a key that `suits`.
pub(super) fn find(instance: &Instance, gpu: &Gpu, suits: impl Fn(&Key) -> bool) -> Option<Found> {
    let bundles = installed();
    let mut entries = entries_of(&bundles, instance);
    entries.retain(|(_, entry)| entry.arch == gpu.arch() && suits(&entry.key));
    entries.sort_by_key(|(_, entry)| Reverse(entry.key.facts_known()));
    entries.into_iter().find_map(|(bundle, entry)| {
        // A kernel that is now refused for that compiler is as stale as one that has changed.
        let target = gpu.with_compiler(&bundle.compiler_version);
        // The digest also tells whether it was compiled for dependent launch.
        [true, false].into_iter().find_map(|is_dependent| {
            let ir = instance.legalized(&entry.key, &target, is_dependent).ok()?;
            let is_current = digest(ir.function.clone()) == entry.digest;
            is_current.then(|| Found { cubin: entry.cubin.clone(), ir })
        })
    })
}

/// The error for a kernel that neither a bundle nor the compiler could give.
pub(super) fn explain(instance: &Instance, key: &Key, arch: Arch, cause: CompileError) -> Error {
    let bundles = installed();
    if bundles.is_empty() || !matches!(cause, CompileError::NotFound { .. }) {
        return cause.into();
    }
    let entries = entries_of(&bundles, instance);
    let of_arch = || entries.iter().map(|(_, entry)| entry).filter(|entry| entry.arch == arch);
    let reason = if entries.is_empty() {
        "none has a kernel of that name"
    } else if of_arch().next().is_none() {
        "it is there only for other architectures"
    } else if of_arch().any(|entry| entry.key.serves(key)) {
        "the one there is stale, since its source or this library has changed"
    } else {
        "it is there only for other hints or arguments"
    };
    let kernel = instance.full_name();
    let arch = crate::Arch::from_ir(arch);
    BundleError::Missing { kernel, arch, reason, cause }.into()
}

/// The version of the compiler behind the first installed bundle.
pub(super) fn compiler_version() -> Option<String> {
    installed().into_iter().next().map(|bundle| bundle.compiler_version)
}
