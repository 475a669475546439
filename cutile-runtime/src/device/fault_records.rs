//! Where a kernel on a GPU tells the host which check failed, and in which block.
//!
//! A record is a few words of host memory that the GPU can reach, laid out as
//! [`cutile_ir::passes::record`] says. The checks of all the kernels of a context are numbered in one
//! row, so that a number in a record names the kernel too.

use super::{
    Fault,
    calls::{Status, status},
    context::Context,
    driver::call,
    foreign_capture::Relaxed,
    lock,
};
use crate::Error;
use cudarc::driver::sys;
use cutile_ir::{analysis::Site, passes::record};
use std::{
    fs, ptr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

const RECORD_BYTES: usize = record::WORDS * size_of::<u64>();
/// The size of one allocation of pinned memory.
const PAGE_BYTES: usize = 4096;

/// One record. Its memory lasts as long as its context.
#[derive(Clone, Copy)]
pub(super) struct Record {
    host: usize,
    /// Where it is for the GPU.
    pub address: u64,
}

impl Record {
    fn word(&self, position: usize) -> &AtomicU64 {
        // SAFETY: whoever holds a record holds its context, whose pages stay mapped even if it is lost.
        unsafe {
            AtomicU64::from_ptr(ptr::with_exposed_provenance_mut::<u64>(self.host).add(position))
        }
    }

    /// Whether a block has filled it in.
    pub fn has_fault(&self) -> bool {
        self.word(record::BLOCK).load(Ordering::Acquire) != 0
    }

    pub fn clear(&self, under_debugger: bool) {
        self.word(record::CHECK).store(0, Ordering::Relaxed);
        self.word(record::BLOCK).store(0, Ordering::Relaxed);
        self.word(record::TRAP).store(under_debugger.into(), Ordering::Relaxed);
        self.word(record::ADDRESS).store(self.address, Ordering::Release);
    }
}

/// The records of one context, and what the numbers in them mean.
#[derive(Default)]
pub(super) struct Records {
    all: Vec<Record>,
    free: Vec<Record>,
    /// The kernel and the place of each check, in the order of their numbers, which start at 1.
    checks: Vec<(Arc<str>, Site)>,
    pub under_debugger: bool,
    /// The record of launches that another library captured, and may replay at any time.
    pub for_captures: Option<Record>,
}

impl Records {
    /// Numbers the checks of a kernel, and gives the number before its first.
    pub fn register(&mut self, kernel: &str, sites: Vec<Site>) -> u64 {
        let before = self.checks.len() as u64;
        let kernel = Arc::<str>::from(kernel);
        self.checks.extend(sites.into_iter().map(|site| (kernel.clone(), site)));
        self.under_debugger = is_under_debugger();
        before
    }

    /// A clear record that no kernel is using.
    pub fn take(context: &Context) -> Result<Record, Error> {
        loop {
            let mut records = lock(&context.records);
            if let Some(record) = records.free.pop() {
                record.clear(records.under_debugger);
                return Ok(record);
            }
            // A failing call takes the lock to explain itself.
            drop(records);
            let page = allocate_page(context)?;
            let mut records = lock(&context.records);
            records.all.extend(&page);
            records.free.extend(page);
        }
    }

    /// Takes back a record whose kernels have all finished.
    pub fn give_back(&mut self, record: Record) {
        record.clear(false);
        self.free.push(record);
    }

    /// The fault in `record`, if it has one.
    pub fn read(&self, record: Record) -> Option<Fault> {
        let block = record::block_of(record.word(record::BLOCK).load(Ordering::Acquire))?;
        let number = record.word(record::CHECK).load(Ordering::Relaxed) as usize;
        let (kernel, site) = self.checks.get(number.checked_sub(1)?)?;
        Some(Fault::of_check(kernel, site, block))
    }

    /// What lost the context, given the driver's status. A check does so only under a debugger.
    pub fn explain(&self, status: Status) -> Fault {
        let may_be_check = self.under_debugger && status == Status::MISALIGNED_ADDRESS;
        let trapped = self.all.iter().filter(|_| may_be_check);
        match trapped.filter_map(|&record| self.read(record)).next() {
            Some(fault) => fault.with_context_lost(),
            None => Fault::of_status(status),
        }
    }

    /// # Safety
    /// The context is current, and no record is used again.
    pub unsafe fn free_pages(&mut self) {
        for first in self.all.drain(..).step_by(PAGE_BYTES / RECORD_BYTES) {
            // SAFETY: the page is ours, and by the contract unused.
            unsafe { status!(cuMemFreeHost(ptr::with_exposed_provenance_mut(first.host))) };
        }
    }
}

fn allocate_page(context: &Context) -> Result<Vec<Record>, Error> {
    let mut host = ptr::null_mut();
    let mut address = 0;
    let _relaxed = Relaxed::begin();
    context.bind()?;
    // SAFETY: the context is current, and we clear only what was allocated.
    unsafe {
        call!(context, cuMemHostAlloc(&mut host, PAGE_BYTES, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
        host.cast::<u8>().write_bytes(0, PAGE_BYTES);
        call!(context, cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
    }
    let record = |offset| Record {
        host: host.expose_provenance() + offset,
        address: address + offset as u64,
    };
    Ok((0..PAGE_BYTES).step_by(RECORD_BYTES).map(record).collect())
}

/// Whether cuda-gdb is tracing this process. A tracer such as `strace` cannot show a kernel's line.
fn is_under_debugger() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:"));
    let name = tracer.and_then(|pid| fs::read_to_string(format!("/proc/{}/comm", pid.trim())).ok());
    name.is_some_and(|name| name.starts_with("cuda-gdb"))
}
