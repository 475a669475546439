//! How the host learns which check failed on a GPU.
//!
//! A failed check traps, and the driver then reports only that the context is lost. So each kernel
//! with checks has a word of mapped host memory, where it stores the check's number first.

use super::{
    Fault,
    calls::{Status, status},
    context::Context,
    driver::call,
    lock,
};
use crate::Error;
use cudarc::driver::sys;
use cutile_ir::analysis::Site;
use std::{
    ptr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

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
    pub fn explain(&self, status: Status) -> Fault {
        let failed = self.kernels.iter().enumerate().find_map(|(slot, kernel)| {
            let (name, sites) = kernel.as_ref()?;
            Some((name, sites.get((self.read(slot) as usize).checked_sub(1)?)?))
        });
        match failed {
            Some((name, site)) => Fault::of_check(name, site),
            None => Fault::of_status(status),
        }
    }

    /// # Safety
    /// The context is current, and none of its kernels runs again.
    pub unsafe fn free_pages(&mut self) {
        self.kernels.clear();
        for (page, _) in self.pages.drain(..) {
            // SAFETY: the page is ours, and by the contract unused.
            unsafe { status!(cuMemFreeHost(page as *mut _)) };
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
