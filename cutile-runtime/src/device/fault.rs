//! Faults in running kernels, and how the host learns which check failed on a GPU.
//!
//! A failed check traps, and the driver then reports only that the context is lost. So each kernel
//! with checks has a word of mapped host memory, where it stores the check's number first.

use super::{context::Context, driver, driver::call, lock};
use crate::Error;
use cudarc::driver::sys;
use cutile_ir::{Frame, Snippet, analysis::Site};
use std::{
    fmt, ptr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

/// A kernel stopped: a check failed, or it did something undefined.
#[derive(Clone, Debug)]
pub struct Fault {
    kernel: Option<String>,
    message: String,
    frames: Vec<Frame>,
    /// The CPU executor's whole account, which adds the block, the lane and any second place.
    report: Option<String>,
}

impl Fault {
    pub(super) fn on_cpu(
        kernel: &str,
        message: String,
        frames: Vec<Frame>,
        report: String,
    ) -> Self {
        Self { kernel: Some(kernel.into()), message, frames, report: Some(report) }
    }

    /// A check that the host found would fail.
    pub(crate) fn before_launch(kernel: &str, Site { message, frames }: &Site) -> Self {
        let report = format!(
            "{message}{}\nnote: its arguments show this, so it was not launched",
            Snippet(frames)
        );
        Self::on_cpu(kernel, message.clone(), frames.clone(), report)
    }

    /// The kernel's name. A GPU tells it only for a failed check.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The file, line and column where it went wrong. A GPU tells them only for a failed check.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.frames.first().map(|frame| (frame.file.as_str(), frame.line, frame.column))
    }

    /// Whether the GPU is unusable for the rest of this process. The CPU device never is.
    pub fn is_context_lost(&self) -> bool {
        self.report.is_none()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            Some(kernel) => write!(f, "kernel `{kernel}` failed")?,
            None => write!(f, "a kernel failed")?,
        }
        if let Some(report) = &self.report {
            return write!(f, ": {report}");
        }
        write!(f, ": {}{}", self.message, Snippet(&self.frames))?;
        f.write_str("\nnote: the GPU context is lost, with its tensors, until the process ends")?;
        if self.frames.is_empty() {
            f.write_str("\nhelp: run with `CUTILE_DEVICE=cpu` to find the kernel and the line")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}

/// The words in one allocation of pinned memory.
const PAGE_WORDS: usize = 1024;

/// The fault words of one context.
#[derive(Default)]
pub(super) struct Slots {
    /// The host's and the GPU's address of each page.
    pages: Vec<(usize, u64)>,
    /// The name and the checks of the kernel that has each word.
    kernels: Vec<Option<(Arc<str>, Vec<Site>)>>,
}

impl Slots {
    /// Gives a kernel a zeroed word: its number, and its address on the GPU.
    pub fn reserve(
        context: &Context,
        name: Arc<str>,
        sites: Vec<Site>,
    ) -> Result<(usize, u64), Error> {
        let mut spare = None;
        loop {
            let mut slots = lock(&context.slots);
            if let Some(page) = spare.take() {
                slots.pages.push(page);
                let words = slots.pages.len() * PAGE_WORDS;
                slots.kernels.resize(words, None);
            }
            if let Some(slot) = slots.kernels.iter().position(Option::is_none) {
                slots.kernels[slot] = Some((name, sites));
                let offset = slot % PAGE_WORDS * size_of::<u32>();
                return Ok((slot, slots.pages[slot / PAGE_WORDS].1 + offset as u64));
            }
            // A failing call takes the lock to explain itself.
            drop(slots);
            spare = Some(allocate_page(context)?);
        }
    }

    /// Takes back the word of a kernel that is not running, unless it has a fault to tell.
    pub fn release(&mut self, slot: usize) {
        if self.read(slot) == 0 {
            self.kernels[slot] = None;
        }
    }

    fn read(&self, slot: usize) -> u32 {
        let page = self.pages[slot / PAGE_WORDS].0 as *mut u32;
        // SAFETY: the page has this word, and stays mapped on the host when the context is lost.
        unsafe { AtomicU32::from_ptr(page.add(slot % PAGE_WORDS)) }.load(Ordering::Acquire)
    }

    /// What lost the context, given the driver's status.
    pub fn explain(&self, status: sys::CUresult) -> Fault {
        let failed = self.kernels.iter().enumerate().find_map(|(slot, kernel)| {
            let (name, sites) = kernel.as_ref()?;
            Some((name, sites.get((self.read(slot) as usize).checked_sub(1)?)?))
        });
        let (kernel, Site { message, frames }) = match failed {
            Some((name, site)) => (Some(name.to_string()), site.clone()),
            None => (None, Site { message: driver::describe(status), frames: Vec::new() }),
        };
        Fault { kernel, message, frames, report: None }
    }

    /// # Safety
    /// The context is current, and none of its kernels runs again.
    pub unsafe fn free_pages(&mut self) {
        self.kernels.clear();
        for (page, _) in self.pages.drain(..) {
            // SAFETY: the page is ours, and by the contract unused.
            unsafe { sys::cuMemFreeHost(page as *mut _) };
        }
    }
}

fn allocate_page(context: &Context) -> Result<(usize, u64), Error> {
    let (mut host, mut address) = (ptr::null_mut(), 0);
    let bytes = PAGE_WORDS * size_of::<u32>();
    context.bind()?;
    // SAFETY: the context is current, and we clear only what was allocated.
    unsafe {
        call!(context, cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
        host.cast::<u8>().write_bytes(0, bytes);
        call!(context, cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
    }
    Ok((host.expose_provenance(), address))
}
