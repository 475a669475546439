//! `cargo cutile compare`: a launch on a GPU is repeated on the CPU, and their outputs are compared.
//!
//! The program's own launch runs as it would have. Its tensors are only read, before and after.

use super::{Subject, copied::Copied, locate, tolerance::Tolerances};
use crate::{
    CpuOptions, Device, Error,
    device::{Inspector, Loaded, Work},
    kernel::{
        instance::Specialized,
        rounding::{Elements, index_of},
    },
};
use cutile_ir::Opcode;
use cutile_toolchain::inspection::{Outcome, Request};
use std::sync::atomic::{AtomicU64, Ordering};

/// How many other orders of its blocks a kernel with atomics is tried in, before a difference counts.
const SHUFFLES: u64 = 3;

pub(super) struct Comparing {
    subject: Subject,
    request: &'static Request,
    /// How many launches to compare.
    launches: u64,
    launched: AtomicU64,
}

impl Comparing {
    pub(super) fn new(subject: Subject, request: &'static Request, launches: u32) -> Self {
        Self { subject, request, launches: launches.into(), launched: AtomicU64::new(0) }
    }
}

impl Inspector for Comparing {
    unsafe fn launch(&self, device: &Device, work: Work<'_>) -> Result<(), Error> {
        let number = self.launched.fetch_add(1, Ordering::Relaxed) + 1;
        if number > self.launches || device.stream().is_none() {
            // SAFETY: the caller's.
            return unsafe { work.enqueue(device) };
        }
        let params = &self.subject.instance.tensors;
        let before = Copied::of(device, work, params);
        // SAFETY: the caller's.
        unsafe { work.enqueue(device) }?;

        let compare = || {
            let after = Copied::of(device, work, params)?;
            // A stream of its own keeps the failed checks of these runs from the program.
            let gpu = Gpu { device: device.new_stream()?, miscompile: |_| {} };
            Comparison::new(&self.subject, before?).judge(&after, &gpu)
        };
        let outcome = compare().unwrap_or_else(|error| Outcome::Skipped(error.to_string()));
        self.subject.report(self.request, outcome);
        Ok(())
    }
}

/// The device whose results are in doubt.
pub(super) struct Gpu {
    pub(super) device: Device,
    /// What it does to a kernel. A real GPU needs no help, but a CPU that plays one in a test does.
    pub(super) miscompile: fn(&mut cutile_ir::Function),
}

/// One launch, with what its tensors held before it.
pub(super) struct Comparison<'a> {
    pub(super) subject: &'a Subject,
    pub(super) before: Copied,
    pub(super) tolerances: Tolerances,
}

/// An element of an output.
#[derive(Clone, Copy)]
pub(super) struct Element {
    /// Among the launch's tensors.
    pub(super) tensor: usize,
    /// In row-major order.
    pub(super) position: usize,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(subject: &'a Subject, before: Copied) -> Self {
        Self { subject, before, tolerances: Tolerances::of(&subject.instance.function) }
    }

    /// Compares `on_gpu`, which is what the launch left in its tensors, with what the CPU leaves.
    pub(super) fn judge(&self, on_gpu: &Copied, gpu: &Gpu) -> Result<Outcome, Error> {
        let kernel = self.load(self.plain_code()?, &Device::cpu())?;
        // SAFETY: it is the launch's own kernel.
        let run = |options| unsafe { self.before.run(&Device::cpu_with(options), &kernel, None) };
        let on_cpu = match run(CpuOptions::default()) {
            Ok(on_cpu) => on_cpu,
            Err(error) => return Ok(Outcome::Skipped(format!("on the CPU it fails: {error}"))),
        };
        let Some(element) = self.first_difference(on_gpu, &on_cpu) else {
            return Ok(Outcome::Agrees);
        };

        if self.subject.instance.function.body.any(|inst| inst.attrs.order.is_some()) {
            for seed in 0..SHUFFLES {
                let shuffled = run(CpuOptions::default().shuffle(seed))?;
                if let Some(Element { tensor, .. }) = self.first_difference(&shuffled, &on_cpu) {
                    let name = on_cpu.tensors[tensor].param.name;
                    let reason = format!("`{name}` depends on the order in which its blocks run");
                    return Ok(Outcome::Skipped(reason));
                }
            }
        }

        let cause = locate::cause(self, element, &on_cpu, gpu)
            .unwrap_or_else(|error| format!("Its variables could not be recorded: {error}"));
        Ok(Outcome::Differs(format!("{}\n{cause}", describe(element, on_gpu, &on_cpu))))
    }

    /// The launch's code, for the CPU.
    pub(super) fn plain_code(&self) -> Result<Specialized, Error> {
        Ok(self.subject.instance.specialize(&self.subject.key, None)?)
    }

    /// Loads `code` without its prints, which the program's own launch has made.
    pub(super) fn load(&self, mut code: Specialized, device: &Device) -> Result<Loaded, Error> {
        code.function.rewrite_op(Opcode::Print, |b, print| {
            let token = b.join_tokens(print.token.as_slice());
            b.define_all(&print.results, &[token]);
        });
        self.subject.instance.load_changed(code, &self.subject.key, device)
    }

    /// The first element of an output in which `found` is not `expected`, apart from rounding.
    pub(super) fn first_difference(&self, found: &Copied, expected: &Copied) -> Option<Element> {
        expected.outputs().find_map(|tensor| {
            let elem = expected.tensors[tensor].param.elem;
            let [found, expected] = [found, expected].map(|copied| copied.elements(tensor));
            let [found, expected] = [&found, &expected].map(|bytes| Elements { elem, bytes });
            let position = found.first_difference(expected, self.tolerances.for_elem(elem))?;
            Some(Element { tensor, position })
        })
    }
}

fn describe(Element { tensor, position }: Element, on_gpu: &Copied, on_cpu: &Copied) -> String {
    let param = on_cpu.tensors[tensor].param;
    let index = index_of(position, &on_cpu.tensors[tensor].shape);
    let [on_gpu, on_cpu] = [on_gpu, on_cpu].map(|copied| {
        Elements { elem: param.elem, bytes: copied.element(tensor, position) }.show(0)
    });
    format!("`{}{index:?}` is {on_gpu} on the GPU, and {on_cpu} on the CPU.", param.name)
}
