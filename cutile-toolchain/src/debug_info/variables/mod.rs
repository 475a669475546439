//! Gives a cubin the DWARF of its kernel's variables, which Tile IR has no way to express.
//!
//! The kernel keeps them in a [frame](Frames), and has a [mark](Frames::marks) wherever it goes on to
//! another line. From what `tileiras` made of it we learn where each mark is, and which register holds
//! the frame's address. Its line table and its `.debug_info` are then replaced:
//!
//! ```text
//! 0x000  line 3                    0x000  line 3          kernel, with its parameters
//! 0x200  mark 0                    0x200  line 4              block
//! 0x240  line 9          =>        0x300  line 9              block, with the kernel's locals
//! 0x300  mark 1                                                   call of a helper, with its parameters
//! 0x320  line 3                    0x400  line 5              block, with the kernel's locals
//! 0x400  mark 2
//! ```
//!
//! No machine code changes.

mod register;
mod replace;
mod spans;
mod types;
mod unit;

use super::{CubinError, elf::File};
use cutile_ir::{Function, variables::Frames};
use register::FrameRegister;
use twox_hash::XxHash3_128;

/// Goes up whenever the same input is to give other DWARF, so that the disk cache misses.
const REVISION: u32 = 1;

/// Names all that [`add_variables`] takes from its arguments and that their bytecode lacks.
pub(crate) fn variables_digest(function: &Function, frames: &Frames) -> u128 {
    let calls =
        Vec::from_iter(frames.marks().iter().map(|mark| function.locations.calls_to(mark.loc)));
    let Function { variables, locations, .. } = function;
    let described =
        (REVISION, &variables.all, &variables.scopes, &locations.subprograms, frames, calls);
    XxHash3_128::oneshot(format!("{described:?}").as_bytes())
}

/// `cubin`, which is `function` compiled for a debugger, with its variables and calls described.
pub(crate) fn add_variables(
    cubin: &[u8],
    function: &Function,
    frames: &Frames,
) -> Result<Vec<u8>, CubinError> {
    let file = File::parse(cubin)?;
    let entries = file.entries()?;
    let entry = (entries.iter().find(|entry| entry.symbol == function.name))
        .ok_or_else(|| CubinError::new("it lacks the kernel's symbol"))?;

    let spans = spans::find(&file, entry, frames.marks())?;
    // A kernel without marks has no line on which to show a variable.
    let name = spans.first().map_or("", |span| span.register);
    let register = FrameRegister::read(&file, &entry.symbol, name)?;
    if !spans.iter().all(|span| register.is_live_at(span.code.start)) {
        return Err(CubinError::new("the address of the variables does not stay in one register"));
    }

    let kernel =
        unit::Kernel { function, frames, register: register.number, code_bytes: entry.code_bytes };
    let sections = unit::write(&kernel, &unit::Origin::of(&file)?, &spans)?;
    replace::sections(cubin, &entry.symbol, &sections)
}
