//! Launches the kernel behind the copies and fills that the driver has no call for.
//!
//! It is PTX, which the driver compiles, so moving data never needs `tileiras`.

use super::{
    context::Context,
    foreign_capture::Relaxed,
    loaded::Module,
    stream::Stream,
    transfer::{Source, Transfer},
};
use crate::Error;

const PTX: &str = include_str!("strided.ptx");

/// The axes that one launch covers.
const AXES: usize = 5;
const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;

pub(super) fn module(context: &Context) -> Result<&Module, Error> {
    context.strided.get_or_try_init(|| {
        let _relaxed = Relaxed::begin();
        // SAFETY: the text is valid PTX.
        unsafe { Module::load(context, "cutile_strided", PTX.as_bytes()) }
    })
}

/// # Safety
/// As for [`Transfer::queue`].
pub(super) unsafe fn queue(transfer: &Transfer, stream: &Stream) -> Result<(), Error> {
    let module = module(&stream.context)?;
    let axes = &transfer.axes[..transfer.axes.len().min(AXES)];
    let count: u64 = axes.iter().map(|axis| axis.extent).product();
    let most = stream.context.multiprocessors as u64 * BLOCKS_PER_MULTIPROCESSOR;
    let blocks = count.div_ceil(THREADS.into()).clamp(1, most) as u32;
    let mut args = [1; 5 + 3 * AXES];
    for (slots, axis) in args[5..].chunks_mut(3).zip(axes) {
        slots.copy_from_slice(&[axis.extent, axis.to, axis.from]);
    }
    transfer.for_each_part(AXES, |to, from| {
        let (from, pattern) = match from {
            Source::Address(address) => (address, 0),
            Source::Pattern(pattern) => (0, pattern),
        };
        args[..5].copy_from_slice(&[to, from, pattern, transfer.unit, count]);
        // SAFETY: these are the kernel's parameters, and it touches only the transfer's elements.
        unsafe { module.launch(stream, [blocks, 1, 1], THREADS, &args, &[], false) }
    })
}
