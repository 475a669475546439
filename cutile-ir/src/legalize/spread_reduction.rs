//! Spreads the reductions of a few long rows back over them one number at a time.
//!
//! Before 13.4, `tileiras` lays out the broadcast of a reduction as it does the reduction's result:
//! one row for each thread. What is combined with it follows, as in a softmax of two rows. The code
//! then grows with the length of a row, and takes minutes to compile at 1,024 elements. The
//! broadcast of one number has no layout of its own, so we select among those.
//!
//! ```text
//! sums = reduce x : 2x1                    sums = reduce x : 2x1
//! y = broadcast sums : 2x1024        =>    y = select(row == 1, broadcast sums[1], broadcast sums[0])
//! ```

use super::{
    EVERY_ARCH, Refusal, Release, Target, Workaround,
    bits::{from_bits, to_bits},
};
use crate::{
    Builder, Elem, Function, Opcode, Predicate, Signedness::Signed, Value, analysis::Webs,
};
use rustc_hash::FxHashSet;

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "spread-reduction",
    fault: "takes minutes over a few long rows that are combined with their reductions",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 3, 36), Release::new(13, 2, 86), Release::new(13, 1, 80)],
    absent_from: &[Release::new(13, 4, 92)..=Release::new(13, 5, 79)],
    apply,
};

/// With more rows than this, a whole warp has work, and a select for each row costs more than it saves.
const MOST_ROWS: u64 = 16;
/// A thread holds a shorter row in its registers with ease.
const LEAST_LENGTH: u64 = 128;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    if !function.body.any(|inst| inst.op == Opcode::Reduce) {
        return Ok(());
    }
    let at_risk = broadcasts_at_risk(function);
    function.rewrite_op(Opcode::Broadcast, |b, inst| match inst.unary() {
        Some(column) if at_risk.contains(&inst.result()) => {
            let shape = b.shape(inst.result());
            let spread = spread_one_at_a_time(b, column, &shape);
            b.define(inst.result(), spread);
        }
        _ => b.push(inst),
    });
    Ok(())
}

/// The results of the broadcasts that may take the layout of a reduction to several numbers. An `mma`
/// imposes its own layout, so the tiles that are connected to one are safe.
fn broadcasts_at_risk(function: &Function) -> FxHashSet<Value> {
    let lanes = |value: Value| function.ty(value).as_tile().map_or(0, |tile| tile.elements());
    let webs = Webs::of(function);
    let reduced = webs.with_op(function, |inst| {
        inst.op == Opcode::Reduce && inst.results.iter().any(|&result| lanes(result) > 1)
    });
    let multiplied = webs.with_op(function, |inst| inst.op.is_mma());

    let mut found = FxHashSet::default();
    function.body.walk(&mut |inst| {
        let Some(column) = inst.unary().filter(|_| inst.op == Opcode::Broadcast) else { return };
        let rows = lanes(column);
        let has_few_long_rows =
            (2..=MOST_ROWS).contains(&rows) && lanes(inst.result()) >= rows * LEAST_LENGTH;
        let follows_reduction = webs
            .get(column)
            .is_some_and(|web| reduced.contains(&web) && !multiplied.contains(&web));
        if has_few_long_rows && follows_reduction {
            found.insert(inst.result());
        }
    });
    found
}

/// The broadcast of `column` to `shape`. It works on bits, so that every value stays as it is.
fn spread_one_at_a_time(b: &mut Builder<'_>, column: Value, shape: &[u32]) -> Value {
    let column_shape = b.shape(column);
    let rows = column_shape.iter().product();
    let bits = to_bits(b, column);
    let bits = b.reshape(bits, &[rows]);
    let zeros = b.number_like(0, bits);
    let positions = b.iota(Elem::I32, rows);

    let mut spread = None;
    for row in 0..rows {
        let position = b.number_like(row.into(), positions);
        let is_row = b.compare(Predicate::Eq, positions, position, Signed);
        let alone = b.select(is_row, bits, zeros);
        let number = b.reduce(alone, 0, 0, |b, x, y| b.or(x, y));
        let everywhere = b.spread(number, shape);
        spread = Some(spread.map_or(everywhere, |earlier_rows| {
            let is_row = b.reshape(is_row, &column_shape);
            let is_row = b.broadcast(is_row, shape);
            b.select(is_row, everywhere, earlier_rows)
        }));
    }
    from_bits(b, spread.unwrap_or(bits), b.lane(column))
}
