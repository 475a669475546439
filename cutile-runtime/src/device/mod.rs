//! Devices: where tensors live and kernels run.

pub(crate) mod batch;
pub(crate) mod calls;
mod capture;
mod chain;
mod context;
mod cpu;
mod cpu_options;
mod driver;
mod event;
mod fault;
mod fault_records;
mod foreign_allocator;
mod foreign_capture;
mod fork;
mod frame_pool;
mod garbage;
mod graph;
mod inspect;
mod loaded;
mod loans;
mod order;
mod pool;
mod queue;
mod storage;
mod stream;
mod strided;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod transfer;
mod unfilled;
mod unwritten;
mod waiter;
mod watch;

pub use context::KeptContext;
pub use cpu_options::CpuOptions;
pub use event::Event;
pub use fault::{Fault, FaultKind};
pub use foreign_allocator::{ForeignAllocator, ForeignBlock, with_allocator};
pub use graph::Graph;
pub(crate) use {
    chain::Dependent,
    context::{Context, ContextId},
    driver::call,
    fork::PerProcess,
    inspect::{Inspector, Work},
    loaded::{Code, Loaded},
    loans::Loan,
    order::in_order,
    storage::{Owner, Storage, locked},
    stream::{Mark, Stream},
    transfer::Transfer,
    unwritten::Access,
    watch::Launches,
};

use crate::{Arch, DeviceChoice, Error, Settings, sync::lock};
use capture::Recorder;
use driver::Unavailable;
use once_cell::race::OnceNonZeroUsize;
use std::{
    fmt,
    num::NonZero,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

/// What the device reports that a bundle is compiled with: an H100's count.
const STAND_IN_MULTIPROCESSORS: usize = 132;

/// A GPU with one in-order stream of work, or the CPU.
///
/// Work on a GPU is queued, and calls that give data back wait for it. Work on the CPU runs at
/// once. A clone is cheap and shares the stream.
///
/// ```
/// # use cutile_runtime::{Device, Error};
/// let device = Device::auto()?;
/// let mut x = device.zeros([3])?;
/// device.new_stream()?.fill(&mut x, 7)?;
/// assert_eq!(x.to_vec()?, [7; 3]); // this waits for the other stream's fill
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    backend: Backend,
    /// Set on the handle that a capture or a rehearsal passes to its closure.
    recorder: Option<Arc<Recorder>>,
}

#[derive(Clone)]
enum Backend {
    Cpu(Arc<Cpu>),
    Gpu(Arc<Stream>),
}

struct Cpu {
    options: cutile_cpu::Options,
    /// The architecture that a [stand-in](Device::stand_in) reports. Otherwise there is none.
    stands_in_for: Weak<cutile_ir::Arch>,
    may_compile: AtomicBool,
}

impl Device {
    /// The device that `CUTILE_DEVICE` names; otherwise the first GPU, or the CPU on a machine
    /// with no GPU or no driver. A driver that does not work is an error.
    pub fn auto() -> Result<Self, Error> {
        match Settings::current()?.device {
            DeviceChoice::Cpu => Ok(Self::cpu()),
            DeviceChoice::Cuda(ordinal) => Self::cuda(ordinal),
            DeviceChoice::Auto => match driver::gpus() {
                Err(Unavailable::Absent(_)) => Ok(Self::cpu()),
                _ => Self::cuda(0),
            },
        }
    }

    /// A GPU, by the driver's count from 0, in its primary context. Every call for one GPU gives
    /// the same stream: see [`new_stream`](Self::new_stream) for another.
    pub fn cuda(ordinal: usize) -> Result<Self, Error> {
        Stream::primary(ordinal).map(Self::on)
    }

    /// The CPU, which runs the same Tile IR and reports what a GPU would get silently wrong.
    pub fn cpu() -> Self {
        Self::cpu_with(CpuOptions::default())
    }

    /// The CPU, with options. All CPU devices share their tensors.
    pub fn cpu_with(options: CpuOptions) -> Self {
        Self::on_cpu(Cpu {
            options: options.0,
            stands_in_for: Weak::new(),
            may_compile: true.into(),
        })
    }

    /// A CPU device that reports itself as a GPU of this architecture, so that host code picks the
    /// kernels that a bundle needs. Its clones and its tensors' devices do the same, on any thread.
    /// Once `arch` is dropped they are plain CPU devices, since a program may keep those tensors.
    pub(crate) fn stand_in(arch: &Arc<cutile_ir::Arch>) -> Self {
        let options = CpuOptions::default().0;
        Self::on_cpu(Cpu { options, stands_in_for: Arc::downgrade(arch), may_compile: true.into() })
    }

    pub(crate) fn is_stand_in(&self) -> bool {
        self.stream().is_none() && !self.is_cpu()
    }

    fn on_cpu(cpu: Cpu) -> Self {
        Self { backend: Backend::Cpu(Arc::new(cpu)), recorder: None }
    }

    /// The same GPU with a stream of its own, whose work may overlap this one's.
    ///
    /// Both can use the same tensors and kernels. Work that shares a tensor runs in the order in
    /// which it was queued, unless both sides only read it.
    pub fn new_stream(&self) -> Result<Self, Error> {
        match self.stream() {
            Some(stream) => Stream::new(&stream.context).map(Self::on),
            None => Ok(self.detached()),
        }
    }

    /// Whether this is the CPU.
    pub fn is_cpu(&self) -> bool {
        self.arch().is_none()
    }

    /// The number of the GPU, or `None` for the CPU.
    pub fn ordinal(&self) -> Option<usize> {
        self.stream().map(|stream| stream.context.cuda.ordinal())
    }

    /// The architecture of the GPU, such as `sm_90`, or `None` for the CPU.
    #[inline]
    pub fn arch(&self) -> Option<Arch> {
        self.target().map(Arch::from_ir)
    }

    /// The architecture that it reports, which its launches are planned for.
    #[inline]
    pub(crate) fn target(&self) -> Option<cutile_ir::Arch> {
        match &self.backend {
            Backend::Cpu(cpu) => cpu.stands_in_for.upgrade().map(|arch| *arch),
            Backend::Gpu(stream) => Some(stream.context.arch),
        }
    }

    /// The architecture that it runs code for, if it is a real GPU.
    pub(crate) fn gpu_arch(&self) -> Option<cutile_ir::Arch> {
        self.stream().map(|stream| stream.context.arch)
    }

    /// The GPU's streaming multiprocessors, or the CPU's cores: the size of a persistent grid.
    pub fn multiprocessors(&self) -> usize {
        static CORES: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let count_cores = || thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        match &self.backend {
            Backend::Cpu(_) if self.is_stand_in() => STAND_IN_MULTIPROCESSORS,
            Backend::Cpu(_) => CORES.get_or_init(count_cores).get(),
            Backend::Gpu(stream) => stream.context.multiprocessors,
        }
    }

    /// Waits for the work queued on this stream. If a check failed in that, or in work on another stream
    /// whose outputs it read, this is [`Error::Fault`], unless an earlier wait has returned that.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.refuse_capture("waiting for the device")?;
        let Some(stream) = self.stream() else { return Ok(()) };
        stream.free_postponed();
        stream.finish()
    }

    /// Says whether kernels may be compiled from now on, as they may at first.
    ///
    /// A server turns this off after its [warm-up](Self::warm_up_varying). A launch that neither loaded
    /// code nor a [`Bundle`](crate::Bundle) serves is then [`Error::NotWarmedUp`], and not a stall,
    /// even if the disk cache has its code.
    ///
    /// It holds for all streams of this GPU. On the CPU it holds for this device and its clones, so
    /// that a test can find such launches.
    pub fn allow_compiling(&self, allow: bool) {
        self.compiling_switch().store(allow, Ordering::Relaxed);
    }

    pub(crate) fn may_compile(&self) -> bool {
        self.compiling_switch().load(Ordering::Relaxed)
    }

    fn compiling_switch(&self) -> &AtomicBool {
        match &self.backend {
            Backend::Cpu(cpu) => &cpu.may_compile,
            Backend::Gpu(stream) => &stream.context.may_compile,
        }
    }

    /// Equal for devices that share kernels and tensors, and never reused.
    #[inline]
    pub(crate) fn context_id(&self) -> ContextId {
        self.stream().map_or(ContextId::CPU, |stream| stream.context.id)
    }

    /// Whether work on this device may use `storage`.
    #[inline]
    pub(crate) fn owns(&self, storage: &Storage) -> bool {
        self.context_id() == storage.device().context_id()
    }

    /// Refuses `what`, which belongs to `owner`, unless this device shares that one's context.
    pub(crate) fn expect_own(&self, what: &str, owner: &Self) -> Result<(), Error> {
        let same = self.context_id() == owner.context_id();
        if same { Ok(()) } else { Err(self.not_own(what, owner)) }
    }

    /// The error for using `what`, which belongs to `owner`, with this device.
    #[cold]
    pub(crate) fn not_own(&self, what: &str, owner: &Self) -> Error {
        let same_gpu = self.ordinal() == owner.ordinal();
        let found =
            if same_gpu { format!("another context of {owner}") } else { owner.to_string() };
        let expected = self.to_string().into();
        Error::WrongDevice { what: what.into(), expected, found: found.into() }
    }

    pub(crate) fn on(stream: Arc<Stream>) -> Self {
        Self { backend: Backend::Gpu(stream), recorder: None }
    }

    #[inline]
    pub(crate) fn stream(&self) -> Option<&Arc<Stream>> {
        match &self.backend {
            Backend::Cpu(_) => None,
            Backend::Gpu(stream) => Some(stream),
        }
    }

    /// This device, apart from any capture.
    fn detached(&self) -> Self {
        Self { backend: self.backend.clone(), recorder: None }
    }

    pub(crate) fn out_of_memory(&self, bytes: usize) -> Error {
        Error::OutOfMemory { device: self.to_string().into(), bytes }
    }

    /// Queues a copy or a fill, or adds it to the graph being captured.
    ///
    /// # Safety
    /// It stays within `tensors`, which belong to this device, and writes only those marked so.
    pub(crate) unsafe fn transfer(
        &self,
        transfer: &Transfer,
        tensors: &[(&Storage, bool)],
    ) -> Result<(), Error> {
        if self.record(|| [graph::Step::Transfer(transfer.clone())], tensors)? {
            return Ok(());
        }
        // SAFETY: the caller's.
        unsafe { self.transfer_now(transfer, tensors) }
    }

    /// As [`transfer`](Self::transfer), even during a capture.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    pub(crate) unsafe fn transfer_now(
        &self,
        transfer: &Transfer,
        tensors: &[(&Storage, bool)],
    ) -> Result<(), Error> {
        let tensors = tensors.iter().copied();
        match self.stream() {
            // SAFETY: the caller's, and the storages outlive work that is queued in order.
            Some(stream) => in_order(stream, tensors, || unsafe { transfer.queue(stream) }),
            None => {
                // SAFETY: the caller's, and the locks keep other threads away.
                locked(tensors, || unsafe { transfer.run_on_host() });
                Ok(())
            }
        }
    }
}

/// Shows `cpu`, or a GPU as `cuda:0 (NVIDIA H100 80GB HBM3, sm_90)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(stream) = self.stream() else { return f.pad("cpu") };
        let Context { cuda, name, arch, .. } = &*stream.context;
        f.pad(&format!("cuda:{} ({name}, {arch})", cuda.ordinal()))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
