//! Kernels on the CPU executor.

use super::{Fault, Storage, storage::distinct};
use crate::Error;
use cutile_cpu::{Options, Program, Region};
use cutile_ir::Function;
use smallvec::SmallVec;

pub(super) struct Kernel {
    name: String,
    program: Program,
}

impl Kernel {
    pub fn new(name: &str, function: &Function) -> Result<Self, Error> {
        let program = Program::new(function).map_err(|error| Fault::unsupported(name, error))?;
        Ok(Self { name: name.into(), program })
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
        let region = |(storage, writable): (&Storage, bool)| Region {
            address: storage.address(),
            len: storage.bytes() as u64,
            writable,
        };
        let memory: SmallVec<[_; 8]> =
            distinct(tensors.collect()).into_iter().map(region).collect();
        // SAFETY: the regions are initialized, and the caller's locks keep other threads away.
        unsafe { self.program.run(grid, args, &memory, options) }
            .map_err(|fault| Fault::on_cpu(&self.name, fault).into())
    }
}
