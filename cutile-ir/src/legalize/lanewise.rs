//! Applies the combiner of a reduction or scan, which takes scalars, to whole tiles. This is no workaround itself.
//!
//! Each op that depends on the arguments is built again on tiles. An `if` on them becomes both of its
//! branches and a `select`, which is harmless since a combiner has no effects and cannot fail.

use super::Refusal;
use crate::{Block, Builder, Inst, Shape, Type, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// What `combiner` yields in each lane. All the tiles have one shape, and there is one in `earlier` and one
/// in `later` for each operand of the reduction or scan.
pub(super) fn combine_lanes(
    b: &mut Builder<'_>,
    combiner: &Block,
    earlier: &[Value],
    later: &[Value],
) -> Result<Values, Refusal> {
    let arguments: Values = earlier.iter().zip(later).flat_map(|(&x, &y)| [x, y]).collect();
    let mut copier = Copier {
        shape: b.shape(arguments[0]),
        copies: combiner.args.iter().copied().zip(arguments.iter().copied()).collect(),
        varying: combiner.args.iter().copied().collect(),
    };
    let loc = b.loc();
    let results = copier.block(b, combiner);
    b.set_loc(loc);
    results
}

struct Copier {
    shape: Shape,
    /// What stands for each of the combiner's own values.
    copies: FxHashMap<Value, Value>,
    /// Those of them that differ from lane to lane, and whose copies are tiles.
    varying: FxHashSet<Value>,
}

impl Copier {
    fn copy_of(&self, value: Value) -> Value {
        self.copies.get(&value).copied().unwrap_or(value)
    }

    /// The tile that has a scalar of the combiner in each lane.
    fn tile_of(&self, b: &mut Builder<'_>, value: Value) -> Result<Value, Refusal> {
        self.require_scalar(b, value)?;
        Ok(b.spread(self.copy_of(value), &self.shape))
    }

    fn require_scalar(&self, b: &Builder<'_>, value: Value) -> Result<(), Refusal> {
        if b.shape(value).is_empty() {
            return Ok(());
        }
        let problem = "`tileiras` gets this reduction or scan wrong, and its closure makes tiles of \
            its arguments, so no other ops can stand in for it";
        Err(Refusal::new(b.function(), b.loc(), problem.into(), "keep the closure to numbers"))
    }

    /// Gives what the block yields, as tiles.
    fn block(&mut self, b: &mut Builder<'_>, block: &Block) -> Result<Values, Refusal> {
        let Some((end, code)) = block.insts.split_last() else { return Ok(Values::new()) };
        for inst in code {
            b.set_loc(inst.loc);
            let varies =
                !inst.regions.is_empty() || inst.uses().any(|it| self.varying.contains(&it));
            let copies = if varies { self.on_tiles(b, inst)? } else { self.as_it_is(b, inst) };
            self.copies.extend(inst.results.iter().copied().zip(copies));
            self.varying.extend(inst.results.iter().filter(|_| varies));
        }
        end.uses().map(|value| self.tile_of(b, value)).collect()
    }

    fn as_it_is(&self, b: &mut Builder<'_>, inst: &Inst) -> Values {
        let mut copy = inst.clone();
        copy.uses_mut().for_each(|value| *value = self.copy_of(*value));
        b.copy(&copy)
    }

    fn on_tiles(&mut self, b: &mut Builder<'_>, inst: &Inst) -> Result<Values, Refusal> {
        if let Some(branch) = inst.as_branch() {
            let condition = self.tile_of(b, branch.condition)?;
            let then = self.block(b, branch.then)?;
            let otherwise = self.block(b, branch.otherwise)?;
            return Ok(then
                .into_iter()
                .zip(otherwise)
                .map(|(x, y)| b.select(condition, x, y))
                .collect());
        }
        let mut copy = inst.clone();
        for operand in copy.uses_mut() {
            *operand = self.tile_of(b, *operand)?;
        }
        inst.results.iter().try_for_each(|&result| self.require_scalar(b, result))?;
        let types: Vec<Type> =
            inst.results.iter().map(|&it| Type::tile(b.lane(it), &self.shape)).collect();
        Ok(b.emit(copy, types))
    }
}
