//! Chooses the [order](super::grid) in which blocks take the tiles of an `Out` or a `Band`, from what the
//! kernel's loops multiply.

use cutile_ir::{Block, ForLoop, Opcode, Value};
use std::collections::HashSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    RowMajor,
    /// For a matrix product, whose tiles share their operands along both of the last two axes.
    Grouped,
    /// Each tile along this axis has more to multiply than the one before, as under a causal mask. A launch
    /// ends with its last block, so the long ones start first.
    LongestFirst(usize),
}

impl Order {
    /// For a `body` that has the `index` of its tile.
    pub(crate) fn of(body: &Block, index: &[Value]) -> Self {
        if !body.any(|inst| inst.op.is_mma()) {
            return Self::RowMajor;
        }
        let mut products: Vec<ForLoop<'_>> = Vec::new();
        body.walk(&mut |inst| {
            products.extend(inst.as_for().filter(|each| each.body.any(|inst| inst.op.is_mma())));
        });
        let rising = Vec::from_iter(index.iter().map(|&position| rising_with(body, position)));

        let lengthens_a_product = |rising: &HashSet<Value>| {
            let grows = |each: &ForLoop<'_>| {
                rising.contains(&each.bounds.end) && !rising.contains(&each.bounds.start)
            };
            products.iter().any(grows)
        };
        let picks_an_operand = |rising: &HashSet<Value>| {
            products
                .iter()
                .any(|each| each.body.any(|inst| inst.uses().any(|it| rising.contains(&it))))
        };
        if let Some(axis) = rising.iter().rposition(lengthens_a_product) {
            return Self::LongestFirst(axis);
        }
        match &rising[..] {
            [_, _] => Self::Grouped,
            [.., rows, columns] if picks_an_operand(rows) && picks_an_operand(columns) => {
                Self::Grouped
            }
            _ => Self::RowMajor,
        }
    }
}

/// The integers that rise as `source` does, if all else is positive. A wrong guess costs only time.
fn rising_with(body: &Block, source: Value) -> HashSet<Value> {
    use Opcode::*;
    let mut rising = HashSet::from([source]);
    body.walk(&mut |inst| {
        let followed = match inst.op {
            AddI | MulI | MinI | MaxI | ExtI | TruncI | Assume => &inst.operands[..],
            SubI | DivI | ShlI | ShrI => &inst.operands[..1],
            _ => return,
        };
        if followed.iter().any(|operand| rising.contains(operand)) {
            rising.insert(inst.result());
        }
    });
    rising
}
