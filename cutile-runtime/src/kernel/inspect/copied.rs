//! A launch whose tensors have been copied to the host, so that it can be run again on any device.

use super::logged::LogMemory;
use crate::{
    Device, Error,
    device::{Loaded, Storage, Work},
    kernel::rounding::index_of,
    tensor::span,
};
use cutile_lang::__private::{Role, TensorParam};
use std::ops::Range;

/// A copy lies at the same offset from this alignment as its original, so the same code suits both.
const ALIGNMENT: usize = 256;

#[derive(Clone)]
pub(super) struct Copied {
    pub(super) grid: [u32; 3],
    /// The arguments of the original launch.
    pub(super) args: Vec<u64>,
    pub(super) tensors: Vec<CopiedTensor>,
    /// One for each storage. Tensors that share memory in the launch share it here too.
    buffers: Vec<Buffer>,
}

#[derive(Clone)]
pub(super) struct CopiedTensor {
    pub(super) param: &'static TensorParam,
    pub(super) shape: Vec<usize>,
    strides: Vec<usize>,
    buffer: usize,
    /// Where its first element is in that buffer.
    offset: usize,
}

#[derive(Clone)]
struct Buffer {
    bytes: Vec<u8>,
    is_written: bool,
    /// How far the original of its first byte lies past a multiple of [`ALIGNMENT`].
    misalignment: usize,
}

impl Copied {
    /// Copies what the tensors of `work` hold once all that is queued before has run.
    pub(super) fn of(
        device: &Device,
        work: Work<'_>,
        params: &'static [TensorParam],
    ) -> Result<Self, Error> {
        // First each tensor's offset is within its storage, and each storage's span grows to cover it.
        let mut spans: Vec<(&Storage, Range<usize>, bool)> = Vec::new();
        let mut tensors = Vec::new();
        for (param, &(storage, is_written)) in params.iter().zip(work.tensors) {
            let numbers =
                |at: Range<usize>| Vec::from_iter(work.args[at].iter().map(|&n| n as usize));
            let shape = numbers(param.layout.extents());
            let strides = numbers(param.layout.strides());
            let len = span(&shape, &strides) * param.elem.bytes();
            let address = work.args[param.layout.address()];
            let offset = if len == 0 { 0 } else { (address - storage.address()) as usize };

            let known = spans.iter().position(|(other, ..)| other.identity() == storage.identity());
            let buffer = known.unwrap_or_else(|| {
                spans.push((storage, offset..offset, false));
                spans.len() - 1
            });
            let (_, covered, any_is_written) = &mut spans[buffer];
            *covered = covered.start.min(offset)..covered.end.max(offset + len);
            *any_is_written |= is_written;
            tensors.push(CopiedTensor { param, shape, strides, buffer, offset });
        }
        tensors.iter_mut().for_each(|tensor| tensor.offset -= spans[tensor.buffer].1.start);

        let read = |(storage, covered, is_written): (&Storage, Range<usize>, bool)| {
            let misalignment = (storage.address() as usize + covered.start) % ALIGNMENT;
            let bytes = device.peek(storage, covered.start, covered.len())?;
            Ok(Buffer { bytes, is_written, misalignment })
        };
        let buffers = spans.into_iter().map(read).collect::<Result<_, Error>>()?;
        Ok(Self { grid: work.grid, args: work.args.into(), tensors, buffers })
    }

    /// Runs `kernel` on new copies on `device`, and gives what they hold afterwards.
    ///
    /// # Safety
    /// The kernel is this device's, is right for the original launch, and takes `log` if there is one.
    pub(super) unsafe fn run(
        &self,
        device: &Device,
        kernel: &Loaded,
        log: Option<&LogMemory>,
    ) -> Result<Self, Error> {
        let upload = |buffer: &Buffer| {
            let bytes = [&vec![0; buffer.misalignment], &buffer.bytes[..]].concat();
            Ok(device.tensor([bytes.len()], &bytes)?.into_parts().0)
        };
        let storages: Vec<Storage> =
            self.buffers.iter().map(upload).collect::<Result<_, Error>>()?;
        let mut args = self.args.clone();
        let mut tensors = Vec::new();
        for &CopiedTensor { param, buffer, offset, .. } in &self.tensors {
            let offset = self.buffers[buffer].misalignment + offset;
            args[param.layout.address()] = storages[buffer].address() + offset as u64;
            tensors.push((&storages[buffer], param.role != Role::Input));
        }

        let work = Work { kernel, grid: self.grid, args: &args, tensors: &tensors };
        // SAFETY: the caller's, and each copy has the layout and the alignment of its original.
        unsafe { log.map_or_else(|| work.enqueue(device), |log| log.enqueue(device, work)) }?;
        device.synchronize()?;

        let mut after = self.clone();
        for (buffer, storage) in after.buffers.iter_mut().zip(&storages) {
            if buffer.is_written {
                buffer.bytes = device.peek(storage, buffer.misalignment, buffer.bytes.len())?;
            }
        }
        Ok(after)
    }

    /// The positions, among its tensors, of those that the kernel may write.
    pub(super) fn outputs(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.tensors.len()).filter(|&tensor| self.tensors[tensor].param.role != Role::Input)
    }

    /// The bytes of a tensor's elements, in row-major order.
    pub(super) fn elements(&self, tensor: usize) -> Vec<u8> {
        let count = self.tensors[tensor].shape.iter().product();
        (0..count).flat_map(|position| self.element(tensor, position)).copied().collect()
    }

    /// The bytes of the element at a row-major `position`.
    pub(super) fn element(&self, tensor: usize, position: usize) -> &[u8] {
        let tensor = &self.tensors[tensor];
        &self.buffers[tensor.buffer].bytes[tensor.bytes_of(position)]
    }

    /// Flips the lowest bit of that element.
    pub(super) fn disturb(&mut self, tensor: usize, position: usize) {
        let tensor = &self.tensors[tensor];
        self.buffers[tensor.buffer].bytes[tensor.bytes_of(position).start] ^= 1;
    }
}

impl CopiedTensor {
    /// Where the element at a row-major `position` lies in the buffer.
    fn bytes_of(&self, position: usize) -> Range<usize> {
        let index = index_of(position, &self.shape);
        let elements: usize = index.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum();
        let start = self.offset + elements * self.param.elem.bytes();
        start..start + self.param.elem.bytes()
    }
}
