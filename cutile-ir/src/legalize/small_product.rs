//! Widens a matrix product that is too small for `tileiras` to use tensor cores.
//!
//! It uses them only for a result of at least 16 rows, 8 columns and 512 lanes. Any other product it writes
//! out term by term, which is many times slower. So the rows or the columns are repeated until the result is
//! large enough, and the repeats are then cut off again.
//!
//! ```text
//! mma a: 16x128, b: 128x16, c    =>    extract (mma (cat a, a), b, (cat c, c)) : 16x16
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround, layouts::lanes};
use crate::{Builder, Elem, Function, Inst, Mma, Opcode, Type, Value};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "small-product",
    fault: "uses no tensor cores for a product whose result is small",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37)],
    absent_from: &[],
    apply,
};

const LEAST_ROWS: u32 = 16;
const LEAST_COLUMNS: u32 = 8;
const LEAST_LANES: u32 = 512;
/// Tensor cores take this many terms of every type that they have.
const LEAST_DEPTH: u32 = 32;
/// With fewer multiplications in all, they are no slower than the trips through shared memory.
const LEAST_WORK: u64 = 8192;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite(|b, inst| {
        let plain = inst.as_mma().filter(|_| inst.op != Opcode::MmaScaled);
        let Some((mma, wide)) = plain.and_then(|mma| Some((mma, widened(b, &mma)?))) else {
            return b.push(inst);
        };
        let shape = b.shape(mma.accumulator);
        let row_axis = shape.len() - 2;
        let column_axis = shape.len() - 1;
        let [rows, columns] = wide;
        let left = repeated(b, mma.left, row_axis, rows);
        let right = repeated(b, mma.right, column_axis, columns);
        let accumulator = repeated(b, mma.accumulator, row_axis, rows);
        let accumulator = repeated(b, accumulator, column_axis, columns);

        let product =
            Inst { attrs: inst.attrs.clone(), ..b.inst(inst.op, &[left, right, accumulator]) };
        let sums = b.emit(product, [b.ty(accumulator).clone()])[0];
        let zero = b.number(0, Type::scalar(Elem::I32));
        let first = b.extract(sums, &shape, &vec![zero; shape.len()]);
        b.define(inst.result(), first);
    });
    Ok(())
}

/// The rows and columns that a product needs for tensor cores, if it has fewer and would gain.
fn widened(b: &Builder<'_>, mma: &Mma) -> Option<[u32; 2]> {
    let shape = b.shape(mma.accumulator);
    let &[.., rows, columns] = &shape[..] else { return None };
    let depth = *b.shape(mma.left).last()?;
    let has_tensor_cores =
        !matches!(b.elem(mma.left), Elem::F32 | Elem::F64) && depth >= LEAST_DEPTH;

    let wide_columns = columns.max(LEAST_COLUMNS);
    let wide = [rows.max(LEAST_ROWS).max(LEAST_LANES / wide_columns), wide_columns];
    let gains = has_tensor_cores && lanes(&shape) * u64::from(depth) >= LEAST_WORK;
    (gains && wide != [rows, columns]).then_some(wide)
}

/// `tile`, repeated along `axis` until it has `extent` lanes there.
fn repeated(b: &mut Builder<'_>, mut tile: Value, axis: usize, extent: u32) -> Value {
    let mut shape = b.shape(tile);
    if shape[axis] == 1 {
        shape[axis] = extent;
        return b.broadcast(tile, &shape);
    }
    while b.shape(tile)[axis] < extent {
        tile = b.cat(tile, tile, axis);
    }
    tile
}
