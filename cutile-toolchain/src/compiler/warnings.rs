//! What the user should hear about a kernel that did compile.

use crate::{
    cache::Entry, console::Console, debug_info::stack_bytes, diagnostics, symbol::display_name,
    tileiras::are_unoptimized,
};
use cutile_ir::{Function, Opcode, Payload};

/// A stack frame of this size is spilled tiles. Library calls such as `sin` and `printf` take a few
/// dozen bytes, and spilling that much costs little.
const HEAVY_SPILL_BYTES: u64 = 512;

/// Prints at most one warning, which has both the compiler's own and ours.
pub(super) fn report(console: &Console, function: &Function, entry: &Entry, output: &str) {
    let name = display_name(&function.name);
    let quoted = || diagnostics::render(output, function);
    let stack = stack_bytes(&entry.cubin, &entry.symbol);
    let text = match stack.and_then(|stack| heavy_spill(function, stack, &entry.key.flags)) {
        Some(bytes) => format!(
            "kernel `{name}` spills {bytes} bytes of registers in each thread, which can make it \
             many times slower{}\nhelp: {}",
            quoted(),
            spill_remedy(function, entry.key.arch())
        ),
        None if output.trim().is_empty() => return,
        None => format!("`tileiras` has a warning about kernel `{name}`{}", quoted()),
    };
    // The topic leaves out the variant, so that each alignment does not repeat the warning.
    console.warn_once(&format!("kernel {name}"), &text);
}

/// The bytes that each thread spills, if they are enough to make an optimized kernel slow.
pub fn heavy_spill(function: &Function, stack_bytes: u32, flags: &[String]) -> Option<u64> {
    if are_unoptimized(flags) {
        return None;
    }
    let mut spilled = u64::from(stack_bytes);
    // What the kernel asks to have on the stack is no spill.
    function.body.walk(&mut |inst| {
        if inst.op == Opcode::Alloca
            && let Payload::Allocation { elements, .. } = inst.attrs.payload
            && let Some(pointer) = inst.results.first().and_then(|&it| function.ty(it).as_tile())
        {
            let allocated = elements.saturating_mul(pointer.lane.elem().bytes() as u64);
            spilled = spilled.saturating_sub(allocated);
        }
    });
    (spilled >= HEAVY_SPILL_BYTES).then_some(spilled)
}

/// What to try for a kernel that spills, given the hints that it already has.
pub fn spill_remedy(function: &Function, arch: Option<cutile_ir::Arch>) -> &'static str {
    let hints = || function.hints.iter().filter(|hints| hints.arch.is_none() || hints.arch == arch);
    if hints().any(|hints| hints.occupancy > Some(1)) {
        "try a lower `occupancy`, which leaves each thread more registers, or smaller tiles"
    } else if hints().any(|hints| hints.worker_warps >= Some(8)) {
        "try smaller tiles"
    } else {
        "try `#[tile_kernel(worker_warps = 8)]`, or smaller tiles"
    }
}
