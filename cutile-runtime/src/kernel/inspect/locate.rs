//! Finds the first line at which the GPU and the CPU part ways, given an element that differs.
//!
//! 1. The CPU runs half of the blocks, then a quarter and so on, to find one that writes the element.
//! 2. Both devices run the launch again, while that block logs its variables.
//! 3. The two logs are read side by side, up to the first value that differs beyond rounding.

use super::{
    compare::{Comparison, Element, Gpu},
    copied::Copied,
    logged::{Logged, Written},
};
use crate::{
    Device, Error,
    kernel::rounding::{Elements, index_of},
};
use cutile_ir::{
    Builder, Elem, Frame, Function, Inst, Lane, Opcode, Predicate, Signedness::Unsigned, Snippet,
    Type, variables::Event,
};
use cutile_toolchain::inspection::Change;
use std::{collections::HashMap, ops::Range};

/// The most bytes of one log. A loop whose turns do not all fit keeps its first and its last.
const MAX_LOG_BYTES: u64 = 256 << 20;
/// The most turns at either end of a loop that are worth keeping.
const MAX_DEPTH: u64 = 4096;

/// What can be said of the cause, given what the CPU left in the launch's tensors.
pub(super) fn cause(
    comparison: &Comparison<'_>,
    element: Element,
    on_cpu: &Copied,
    gpu: &Gpu,
) -> Result<String, Error> {
    let block = block_at(writer_of(comparison, element)?, comparison.before.grid);
    let suspect = LoggedRun::of(comparison, &gpu.device, block, gpu.miscompile)?;
    if comparison.first_difference(&suspect.after, on_cpu).is_none() {
        return Ok(
            "Recording the variables hides the difference: the GPU then agrees with the CPU. \
                   That points to a fault of `tileiras`, or to a race in `unsafe` code."
                .into(),
        );
    }
    let reference = LoggedRun::of(comparison, &Device::cpu(), block, |_| {})?;
    Ok(match first_difference(comparison, &suspect, &reference) {
        Some(difference) => format!("The first difference in block {block:?}: {difference}"),
        None => format!(
            "No recorded variable differs in block {block:?}. The cause may be a store, an atomic, \
             another block, or a turn in the middle of a long loop."
        ),
    })
}

/// One more run of the launch, in which a block logs its variables.
struct LoggedRun {
    logged: Logged,
    written: Written,
    after: Copied,
}

impl LoggedRun {
    fn of(
        comparison: &Comparison<'_>,
        device: &Device,
        block: [u32; 3],
        miscompile: fn(&mut Function),
    ) -> Result<Self, Error> {
        let Comparison { subject, before, .. } = comparison;
        let logged = Logged::new(subject, device, &before.args, before.grid)?;
        let mut code = logged.code.clone();
        miscompile(&mut code.function);
        let kernel = comparison.load(code, device)?;
        let depth = logged.log.depth_within(MAX_LOG_BYTES).clamp(1, MAX_DEPTH);
        let memory = logged.memory(device, block, depth)?;
        // SAFETY: it is the launch's own kernel, with this log.
        let after = unsafe { before.run(device, &kernel, Some(&memory)) }?;
        Ok(Self { written: memory.read(device)?, logged, after })
    }
}

/// Describes the first event of the `reference` that the `suspect` lacks, or has other values for.
fn first_difference(
    comparison: &Comparison<'_>,
    suspect: &LoggedRun,
    reference: &LoggedRun,
) -> Option<String> {
    let found = suspect.logged.events(&suspect.written);
    let times: HashMap<usize, u64> =
        found.iter().map(|event| (event.number, event.times)).collect();
    let found: HashMap<(usize, u64), &Event<'_>> =
        found.iter().map(|event| ((event.number, event.time), event)).collect();

    let mut has_rounded_apart = false;
    for expected in reference.logged.events(&reference.written) {
        let change = || reference.logged.change(&expected);
        let Some(&found) = found.get(&(expected.number, expected.time)) else {
            let change = change();
            let on_gpu = times.get(&expected.number).unwrap_or(&0);
            let Change { name, times, .. } = &change;
            let text = format!(
                "this line sets `{name}` {on_gpu} times on the GPU, and {times} on the CPU"
            );
            return Some(at_line(&text, &change));
        };
        for (part, ((leaf, ours), (_, theirs))) in
            found.leaves.iter().zip(&expected.leaves).enumerate()
        {
            // The copies lie at other addresses on each device.
            let Lane::Num(elem) = leaf.lanes.lane else { continue };
            let stored = leaf.lanes.stored_elem();
            let [ours, theirs] = [ours, theirs].map(|bytes| Elements { elem: stored, bytes });
            if let Some(lane) = ours.first_difference(theirs, comparison.tolerances.for_elem(elem))
            {
                let mut text = describe_lane(&suspect.logged.change(found), &change(), part, lane);
                if has_rounded_apart && elem.is_int() {
                    text += "\n  = earlier floats differ by rounding, which may have decided this";
                }
                return Some(text);
            }
            has_rounded_apart |= elem.is_float() && ours.bytes != theirs.bytes;
        }
    }
    None
}

fn describe_lane(on_gpu: &Change, on_cpu: &Change, part: usize, lane: usize) -> String {
    let Change { name, is_store, time, times, .. } = on_cpu;
    let recorded = &on_cpu.parts[part];
    let mut what = match is_store {
        true => format!("the tile that is stored to `{name}`"),
        false => format!("`{name}{}`", recorded.path),
    };
    if !recorded.lanes.shape.is_empty() {
        let shape = Vec::from_iter(recorded.lanes.shape.iter().map(|&extent| extent as usize));
        what = format!("lane {:?} of {what}", index_of(lane, &shape));
    }
    let ours = on_gpu.parts[part].text(lane);
    let mut text = format!("{what} is {ours} on the GPU, and {} on the CPU", recorded.text(lane));
    if *times > 1 {
        text += &format!(", in turn {} of {times}", time + 1);
    }
    at_line(&text, on_cpu)
}

fn at_line(text: &str, change: &Change) -> String {
    let frames: Vec<Frame> = change.calls.iter().rev().map(|call| call.at.clone()).collect();
    format!("{text}{}", Snippet(&frames))
}

/// The number of the first block that writes `element`, with x counting fastest.
fn writer_of(
    comparison: &Comparison<'_>,
    Element { tensor, position }: Element,
) -> Result<u64, Error> {
    let code = comparison.plain_code()?;
    // A block that waits for one which does not run would never end.
    let is_atomic = |inst: &Inst| inst.attrs.order.is_some();
    let may_wait = |inst: &Inst| inst.op == Opcode::Loop && inst.regions[0].any(is_atomic);
    if code.function.body.any(may_wait) {
        return Ok(0);
    }

    let grid = comparison.before.grid;
    let cpu = Device::cpu();
    // A block may write the value that is there already, but not also the one with a flipped bit.
    let mut disturbed = comparison.before.clone();
    disturbed.disturb(tensor, position);
    let is_written_by = |blocks: Range<u64>| -> Result<bool, Error> {
        let mut code = code.clone();
        run_only(&mut code.function, blocks, grid);
        let kernel = comparison.load(code, &cpu)?;
        for before in [&comparison.before, &disturbed] {
            // SAFETY: it is the launch's own kernel, and the CPU checks every access.
            let after = unsafe { before.run(&cpu, &kernel, None) }?;
            if after.element(tensor, position) != before.element(tensor, position) {
                return Ok(true);
            }
        }
        Ok(false)
    };

    let mut blocks = 0..grid.iter().map(|&extent| u64::from(extent)).product();
    while blocks.end - blocks.start > 1 {
        let middle = blocks.start.midpoint(blocks.end);
        let first_half = blocks.start..middle;
        blocks = if is_written_by(first_half.clone())? { first_half } else { middle..blocks.end };
    }
    Ok(blocks.start)
}

fn block_at(number: u64, grid: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = grid.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|along| along as u32)
}

/// Makes every block return at once, but for those that have these numbers.
fn run_only(function: &mut Function, blocks: Range<u64>, grid: [u32; 3]) {
    let mut b = Builder::new(function, function.loc);
    let index = b.emit(b.inst(Opcode::BlockId, &[]), vec![Type::scalar(Elem::I32); 3]);
    let mut number = b.number(0, Type::scalar(Elem::I64));
    for (&along, extent) in index.iter().zip(grid).rev() {
        let extent = b.number_like(extent.into(), number);
        let along = b.convert(along, Elem::I64, Unsigned);
        let before = b.mul(number, extent);
        number = b.add(before, along);
    }
    let [first, count] =
        [blocks.start, blocks.end - blocks.start].map(|n| b.number_like(n as i64, number));
    let position = b.sub(number, first);
    let is_outside = b.compare(Predicate::Ge, position, count, Unsigned);
    let leave = b.block([], |b, _| b.ret());
    let stay = b.block([], |b, _| b.end(Opcode::Yield, &[]));
    b.push(Inst { regions: vec![leave, stay], ..b.inst(Opcode::If, &[is_outside]) });
    let prologue = b.finish();
    function.body.insts.splice(..0, prologue);
}
