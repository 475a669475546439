//! Kernels on the CPU executor.

use super::{Fault, Storage, storage::distinct};
use crate::Error;
use cutile_cpu::{Options, PrepareError, Program, Region};
use cutile_ir::Function;
use smallvec::SmallVec;
use std::sync::atomic::AtomicU32;

pub(super) struct Kernel {
    name: String,
    program: Program,
    /// Stands in for a GPU's fault word. Nothing reads it, since the executor names the check.
    word: Box<AtomicU32>,
}

impl Kernel {
    pub fn new(name: &str, function: &Function) -> Result<Self, Error> {
        let program = Program::new(function).map_err(|error| {
            let frames = match &error {
                PrepareError::Unsupported { frames, .. } | PrepareError::Format { frames, .. } => {
                    frames.clone()
                }
                _ => Vec::new(),
            };
            let report = error.to_string();
            Fault::on_cpu(name, report.lines().next().unwrap_or_default().into(), frames, report)
        })?;
        Ok(Self { name: name.into(), program, word: Box::default() })
    }

    pub fn fault_address(&self) -> u64 {
        self.word.as_ptr().expose_provenance() as u64
    }

    /// # Safety
    /// `tensors` are host memory, and locked.
    pub unsafe fn run<'a>(
        &self,
        options: &Options,
        grid: [u32; 3],
        args: &[u64],
        tensors: impl Iterator<Item = (&'a Storage, bool)>,
    ) -> Result<(), Error> {
        // Each run gets a word of its own, so that two threads that fail at once share nothing.
        let mut word = 0u32;
        let address = (&raw mut word).expose_provenance() as u64;
        let mut args = SmallVec::<[u64; 32]>::from_slice(args);
        if let Some(last) = args.last_mut().filter(|last| **last == self.fault_address()) {
            *last = address;
        }
        let region = |(storage, writable): (&Storage, bool)| Region {
            address: storage.address(),
            len: storage.bytes() as u64,
            writable,
        };
        let mut memory: SmallVec<[_; 8]> = distinct(tensors).into_iter().map(region).collect();
        memory.push(Region { address, len: size_of::<u32>() as u64, writable: true });
        // SAFETY: the regions are initialized, and the caller's locks keep other threads away.
        unsafe { self.program.run(grid, &args, &memory, options) }.map_err(|fault| {
            let report = fault.to_string();
            Fault::on_cpu(&self.name, fault.kind.to_string(), fault.frames, report).into()
        })
    }
}
