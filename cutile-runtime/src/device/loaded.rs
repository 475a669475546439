//! Kernels that are ready to run on a device, and their launch.

use super::{
    Backend, Device, Inspector, Storage, Work,
    calls::status,
    chain::{Dependent, Start},
    context::{Context, ContextId, Handle},
    cpu,
    driver::call,
    foreign_capture::Relaxed,
    frame_pool::Pool,
    graph::Step,
    lock, locked,
    order::launch_in_order,
    stream::Stream,
};
use crate::Error;
use cudarc::driver::sys;
use cutile_ir::{Arch, Function, analysis::Site};
use smallvec::SmallVec;
use std::{
    mem::MaybeUninit,
    ptr,
    sync::{Arc, Weak},
};

// The driver reads a narrow parameter from the first bytes of its `u64`.
const _: () = assert!(cfg!(target_endian = "little") && size_of::<usize>() == 8);

/// What a device runs.
pub(crate) enum Code<'a> {
    /// For a GPU: a cubin from `tileiras`, and the symbol of its entry. If it keeps its variables for
    /// a debugger, each block needs `frame_bytes` for them. If it is `dependent`, its last parameter
    /// is a control word.
    Cubin {
        symbol: &'a str,
        cubin: &'a [u8],
        frame_bytes: Option<u64>,
        dependent: Option<Dependent>,
    },
    /// For the CPU.
    Ir(&'a Function),
}

/// A kernel in one context. Clones share it, and it stays loaded while work or a graph uses it.
#[derive(Clone)]
pub(crate) struct Loaded(pub(super) Arc<Kernel>);

pub(super) enum Kernel {
    Cpu(Box<cpu::Kernel>),
    Gpu(GpuKernel),
    /// One of the others, whose launches go through an inspector.
    Inspected(Loaded, Box<dyn Inspector>),
}

pub(super) struct GpuKernel {
    module: Module,
    /// If it has checks, the number before theirs among the context's.
    first_check: Option<u64>,
    /// Where its blocks keep their variables, if they do.
    frames: Option<Arc<Pool>>,
    dependent: Option<Dependent>,
    context_id: ContextId,
    /// Kernels are cached for good, and must not keep a context that its owner has dropped.
    context: Weak<Context>,
}

impl Loaded {
    /// Whether it is a GPU's kernel with checks, which needs the address of a fault record.
    #[inline]
    pub(super) fn needs_record(&self) -> bool {
        matches!(&*self.0, Kernel::Gpu(kernel) if kernel.first_check.is_some())
    }

    /// Whether it is a GPU's kernel that no check can stop, and that runs just as it is launched.
    pub(crate) fn runs_to_its_end(&self) -> bool {
        matches!(&*self.0, Kernel::Gpu(kernel) if kernel.first_check.is_none())
    }

    /// The same kernel, each of whose launches is handed to `inspector`.
    pub(crate) fn with_inspector(self, inspector: Box<dyn Inspector>) -> Self {
        Self(Arc::new(Kernel::Inspected(self, inspector)))
    }

    pub(super) fn is_inspected(&self) -> bool {
        matches!(*self.0, Kernel::Inspected(..))
    }

    fn context_id(&self) -> ContextId {
        match &*self.0 {
            Kernel::Cpu(_) => ContextId::CPU,
            Kernel::Gpu(kernel) => kernel.context_id,
            Kernel::Inspected(kernel, _) => kernel.context_id(),
        }
    }

    /// Launches the kernel, with no regard for other streams or threads. `record` is the address of
    /// a fault record, if it [needs one](Self::needs_record).
    ///
    /// # Safety
    /// As for [`Device::enqueue`]. A GPU's context is current, and host storages are locked. A kernel
    /// that [is inspected](Self::is_inspected) is refused.
    #[inline]
    pub(super) unsafe fn run<'a>(
        &self,
        device: &Device,
        grid: [u32; 3],
        args: &[u64],
        record: u64,
        tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    ) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe {
            match (&*self.0, &device.backend) {
                (Kernel::Gpu(kernel), Backend::Gpu(stream)) => {
                    kernel.launch(stream, grid, args, record, tensors)
                }
                (Kernel::Cpu(kernel), Backend::Cpu(cpu)) => {
                    kernel.run(&cpu.options, grid, args, tensors)
                }
                _ => Err(device.wrong_kind_of_code()),
            }
        }
    }
}

impl GpuKernel {
    /// # Safety
    /// As for [`Loaded::run`].
    #[inline]
    unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        grid: [u32; 3],
        args: &[u64],
        record: u64,
        tensors: impl Iterator<Item = (&'a Storage, bool)> + Clone,
    ) -> Result<(), Error> {
        let mut more_args = SmallVec::<[u64; 8]>::new();
        if let Some(first_check) = self.first_check {
            more_args.push(record);
            more_args.push(first_check);
        }
        if let Some(pool) = &self.frames {
            more_args.extend_from_slice(&pool.arguments());
        }
        let Some(dependent) = &self.dependent else {
            // SAFETY: the caller's. The cubin carries its real thread count.
            let result = unsafe { self.module.launch(stream, grid, 1, args, &more_args, false) };
            stream.chain.end();
            return result;
        };
        stream.chain.launch(dependent, grid, args, tensors, |Start { is_early, control }| {
            more_args.push(control.into());
            // SAFETY: as above. If it starts early, the control word makes it wait in time.
            unsafe { self.module.launch(stream, grid, 1, args, &more_args, is_early) }
        })
    }
}

impl Device {
    /// Readies a kernel for every device with this one's [`context_id`](Self::context_id).
    /// `name` and `sites` are for messages.
    ///
    /// The driver trusts a cubin, so it must be whole, as `tileiras` wrote it.
    pub(crate) fn load(
        &self,
        name: &str,
        code: Code<'_>,
        sites: Vec<Site>,
    ) -> Result<Loaded, Error> {
        let kernel = match (code, self.stream()) {
            (Code::Ir(function), None) => Kernel::Cpu(cpu::Kernel::new(name, function)?.into()),
            (Code::Cubin { symbol, cubin, frame_bytes, dependent }, Some(stream)) => {
                let context = &stream.context;
                context.keep();
                let _relaxed = Relaxed::begin();
                // SAFETY: cubins come from the compiler, or from a cache that checks them.
                let module = unsafe { Module::load(context, symbol, cubin) }?;
                let first_check =
                    (!sites.is_empty()).then(|| lock(&context.records).register(name, sites));
                let mut kernel = GpuKernel {
                    module,
                    first_check,
                    frames: None,
                    dependent,
                    context_id: context.id,
                    context: Arc::downgrade(context),
                };
                if let Some(bytes) = frame_bytes {
                    let registers = kernel.module.registers();
                    kernel.frames = Some(Pool::shared(context, bytes, registers)?);
                }
                Kernel::Gpu(kernel)
            }
            _ => return Err(self.wrong_kind_of_code()),
        };
        Ok(Loaded(Arc::new(kernel)))
    }

    /// Queues a launch, runs it at once on the CPU, or adds it to the graph being captured.
    /// An empty grid does nothing.
    ///
    /// # Safety
    /// `kernel` and `tensors` belong to this device. `args` has one value for each of its own parameters, in
    /// its low bytes. `tensors` has one entry for each of its tensors, in order. The kernel touches only
    /// those and its fault record, and writes only the tensors marked `true`.
    #[inline]
    pub(crate) unsafe fn enqueue(
        &self,
        kernel: &Loaded,
        grid: [u32; 3],
        args: &[u64],
        tensors: &[(&Storage, bool)],
    ) -> Result<(), Error> {
        debug_assert_eq!(kernel.context_id(), self.context_id());
        debug_assert!(tensors.iter().all(|(storage, _)| self.owns(storage)));
        let step = || {
            let tensors =
                tensors.iter().map(|&(storage, write)| (storage.clone(), write)).collect();
            [Step::Launch { kernel: kernel.clone(), grid, args: args.into(), tensors }]
        };
        if grid.contains(&0) || self.record(step, tensors)? {
            return Ok(());
        }
        if let Kernel::Inspected(kernel, inspector) = &*kernel.0 {
            // SAFETY: the caller's.
            return unsafe { self.inspect(&**inspector, Work { kernel, grid, args, tensors }) };
        }
        let tensors = tensors.iter().copied();
        // SAFETY: the caller's, with the context bound or the locks held.
        let run = |record| unsafe { kernel.run(self, grid, args, record, tensors.clone()) };
        match self.stream() {
            Some(stream) => {
                launch_in_order(stream, tensors.clone(), || match kernel.needs_record() {
                    true => stream.with_record(tensors.clone(), run),
                    false => run(0),
                })
            }
            None => locked(tensors.clone(), || run(0)),
        }
    }

    #[cold]
    fn wrong_kind_of_code(&self) -> Error {
        let found = if self.stream().is_none() { "a GPU" } else { "cpu" };
        Error::WrongDevice {
            what: "the kernel".into(),
            expected: self.to_string().into(),
            found: found.into(),
        }
    }
}

impl Drop for GpuKernel {
    fn drop(&mut self) {
        // Launches are not counted, to keep them cheap, so any stream may still be running one.
        // In a lost context the module stays.
        if self.context.upgrade().is_some_and(|context| context.synchronize().is_ok()) {
            // SAFETY: the context is current and idle.
            unsafe { self.module.unload() };
        }
    }
}

/// A `CUlaunchAttribute` whose value is one number.
#[repr(C)]
struct LaunchAttribute {
    id: u64,
    value: [u64; 8],
}

const _: () = assert!(size_of::<LaunchAttribute>() == size_of::<sys::CUlaunchAttribute>());

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, turned on.
    const STARTS_EARLY: Self = Self { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
}

/// A CUDA module and its one function. Its owner unloads it.
pub(crate) struct Module {
    module: Handle<sys::CUmodule>,
    function: Handle<sys::CUfunction>,
}

impl Module {
    /// # Safety
    /// `image` is a whole cubin, or PTX.
    pub(super) unsafe fn load(
        context: &Context,
        symbol: &str,
        image: &[u8],
    ) -> Result<Self, Error> {
        // The driver reads a cubin's headers in place, and text up to a zero.
        let mut aligned = vec![0u64; image.len() / 8 + 1];
        let symbol = [symbol.as_bytes(), &[0]].concat();
        let mut module = ptr::null_mut();
        let mut function = ptr::null_mut();
        context.bind()?;
        // SAFETY: `aligned` is longer than the image, and the driver keeps neither buffer.
        unsafe {
            ptr::copy_nonoverlapping(image.as_ptr(), aligned.as_mut_ptr().cast(), image.len());
            call!(context, cuModuleLoadData(&mut module, aligned.as_ptr().cast()))?;
            call!(context, cuModuleGetFunction(&mut function, module, symbol.as_ptr().cast()))
                .inspect_err(|_| _ = status!(cuModuleUnload(module)))?;
            // A cluster of more than 8 blocks needs this. If the GPU refuses, so does that launch.
            let large_clusters =
                sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            if context.arch >= Arch(90) {
                status!(cuFuncSetAttribute(function, large_clusters, 1));
            }
        }
        Ok(Self { module: Handle(module), function: Handle(function) })
    }

    /// The registers that each thread has, or 0 if the driver does not say.
    fn registers(&self) -> u64 {
        let mut registers = 0;
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS;
        // SAFETY: the function is loaded, and the call writes one number.
        unsafe { status!(cuFuncGetAttribute(&mut registers, attribute, self.function.0)) };
        registers.unsigned_abs().into()
    }

    /// # Safety
    /// Its context is current, and `args` followed by `more_args` suit the function. If it
    /// `starts_early`, it waits by itself for the kernel before it.
    #[inline]
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        grid: [u32; 3],
        threads: u32,
        args: &[u64],
        more_args: &[u64],
        starts_early: bool,
    ) -> Result<(), Error> {
        // The driver takes a pointer to each argument. Most kernels' fit on the stack.
        let mut few = [const { MaybeUninit::<&u64>::uninit() }; 128];
        let mut many = Vec::new();
        let count = args.len() + more_args.len();
        let pointers = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, MaybeUninit::uninit());
            &mut many
        });
        let (first, rest) = pointers.split_at_mut(args.len());
        for (pointers, args) in [(first, args), (rest, more_args)] {
            pointers.iter_mut().zip(args).for_each(|(pointer, arg)| _ = pointer.write(arg));
        }
        let [x, y, z] = grid;
        let function = self.function.0;
        let args = pointers.as_mut_ptr().cast();
        if starts_early {
            let mut attribute = LaunchAttribute::STARTS_EARLY;
            let config = sys::CUlaunchConfig {
                gridDimX: x,
                gridDimY: y,
                gridDimZ: z,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                hStream: stream.raw(),
                attrs: (&raw mut attribute).cast(),
                numAttrs: 1,
            };
            // SAFETY: as below, and the attribute has the layout of the driver's.
            return unsafe {
                call!(stream.context, cuLaunchKernelEx(&config, function, args, ptr::null_mut()))
            };
        }
        // SAFETY: the caller's. The driver copies the arguments before it returns.
        unsafe {
            call!(
                stream.context,
                cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    threads,
                    1,
                    1,
                    0,
                    stream.raw(),
                    args,
                    ptr::null_mut()
                )
            )
        }
    }

    /// # Safety
    /// Its context is current, and the function is neither running nor used again.
    pub(super) unsafe fn unload(&self) {
        // SAFETY: the caller's.
        unsafe { status!(cuModuleUnload(self.module.0)) };
    }
}
