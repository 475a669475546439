//! Checks what an `assume` promises. Lanes that were never defined promise nothing.

use crate::{FaultKind, fault::Trap, plan::Op, shape::stride, tile::Tile};
use cutile_ir::{Assumption, Payload, numeric::sign_extend};

pub(crate) fn check(op: &Op, tile: &Tile) -> Result<(), Trap> {
    let Payload::Assumption(assumption) = &op.attrs.payload else { return Ok(()) };
    let reg = &op.ins[0];
    let value = |lane| sign_extend(reg.elem, tile.get(lane));
    // How far into its run of `every` lanes along `axis` a lane is, and the lane where that run starts.
    let run = |lane: usize, axis: usize, every: i64| {
        let stride = stride(&reg.shape, axis);
        let offset = lane / stride % reg.shape[axis] as usize % every.max(1) as usize;
        (offset as i64, lane - offset * stride)
    };

    // A view counts as one lane, which is its base address.
    for lane in (0..reg.lanes).filter(|&lane| !tile.is_undefined(lane)) {
        let found = value(lane);
        let promise = match *assumption {
            Assumption::Bounded { min: Some(min), .. } if found < min => format!("at least {min}"),
            Assumption::Bounded { max: Some(max), .. } if found > max => format!("at most {max}"),
            Assumption::Bounded { .. } => continue,
            Assumption::DivBy { divisor, every, along } => {
                let (offset, first) = match every.zip(along) {
                    Some((every, along)) => run(lane, along as usize, every),
                    None => (0, lane),
                };
                let distance = offset * reg.pointee.map_or(1, |elem| elem.bytes() as i64);
                if offset == 0 && found as u64 & divisor.wrapping_sub(1) != 0 {
                    format!("a multiple of {divisor}")
                } else if !tile.is_undefined(first)
                    && value(first).checked_add(distance) != Some(found)
                {
                    format!("{distance} more than {}, the first of its run", value(first))
                } else {
                    continue;
                }
            }
            Assumption::SameElements(ref runs) => {
                let axes = runs.iter().enumerate();
                let first = axes.fold(lane, |lane, (axis, &every)| run(lane, axis, every).1);
                if tile.is_undefined(first) || value(first) == found {
                    continue;
                }
                format!("equal to {}, the first of its run", value(first))
            }
        };
        let kind = FaultKind::Assumption { promise, value: found };
        return Err(Trap::new(kind, op.loc).at(lane, &reg.shape));
    }
    Ok(())
}
