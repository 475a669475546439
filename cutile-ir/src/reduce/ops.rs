//! Edits that remove ops, operands and parameters.

use super::stand_in::{Source, stand_in, stand_in_for};
use super::{Places, Replacements, substitute, used_values};
use crate::{Block, Builder, Effect, Function, Inst, Lane, Type, Value};
use rustc_hash::FxHashSet;
use std::mem::take;

/// Drops ops, with constants in their place, and then whatever only they needed.
pub fn drop_with_inputs(function: &mut Function, places: &mut Places) {
    drop_ops(function, places, Source::Constants);
}

/// Drops ops, with parameters in their place. What only they needed stays: it may be the fault.
pub fn drop_alone(function: &mut Function, places: &mut Places) {
    drop_ops(function, places, Source::Parameters);
}

/// How large code is. The order compares the fields in turn.
#[derive(Default, PartialEq, PartialOrd)]
struct Size {
    ops: usize,
    ops_with_operands: usize,
}

fn size(block: &Block) -> Size {
    let mut size = Size::default();
    block.walk(&mut |inst| {
        size.ops += 1;
        size.ops_with_operands += usize::from(!inst.operands.is_empty());
    });
    size
}

fn drop_ops(function: &mut Function, places: &mut Places, source: Source) {
    let before = function.clone();
    let stand_ins = replace_by_stand_ins(function, places, source);

    // Remove the stand-ins that nothing reads, and perhaps the ops that have just lost their last use.
    let needed_before = used_values(&before.body);
    sweep(&mut function.body, &mut FxHashSet::default(), &|inst| {
        let is_pure = matches!(inst.op.info().effect, Effect::Pure | Effect::Partial);
        let is_orphan = is_pure && inst.results.iter().any(|value| needed_before.contains(value));
        inst.results.iter().any(|value| stand_ins.contains(value))
            || (source == Source::Constants && is_orphan)
    });

    // The same for the parameters that the stand-ins added.
    let used = used_values(&function.body);
    function.body.args.retain(|arg| *arg < before.next_value() || used.contains(arg));

    // Stand-ins can outnumber what they replace.
    if size(&function.body) >= size(&before.body) {
        *function = before;
    }
}

/// Drops the ops that `places` picks, and returns the results of the ops that stand in for them.
fn replace_by_stand_ins(
    function: &mut Function,
    places: &mut Places,
    source: Source,
) -> FxHashSet<Value> {
    let mut replacements = Replacements::default();
    let mut stand_ins = FxHashSet::default();
    function.rewrite(|b, inst| {
        // An op with regions goes only with all that is in them, so a run of places means the same
        // wherever it starts.
        let is_stand_in = |it: &Inst| it.results.first().is_some_and(|it| stand_ins.contains(it));
        let is_empty = |region: &Block| region.insts.iter().rev().skip(1).all(is_stand_in);
        let picked = inst.op.info().effect != Effect::Terminator && places.pick();
        if !picked || !inst.regions.iter().all(is_empty) {
            return b.push(inst);
        }
        let code = b.collect(|b| {
            for &result in &inst.results {
                replacements.insert(result, stand_in_for(b, result, source));
            }
        });
        for inst in code {
            stand_ins.insert(inst.result());
            b.push(inst);
        }
    });
    substitute(&mut function.body, &replacements);
    stand_ins
}

/// Removes ops that are `disposable` and whose results nothing that stays uses.
fn sweep(block: &mut Block, used: &mut FxHashSet<Value>, disposable: &impl Fn(&Inst) -> bool) {
    for mut inst in take(&mut block.insts).into_iter().rev() {
        if inst.results.iter().any(|value| used.contains(value)) || !disposable(&inst) {
            inst.regions.iter_mut().for_each(|region| sweep(region, used, disposable));
            used.extend(inst.uses());
            block.insts.push(inst);
        }
    }
    block.insts.reverse();
}

/// Ends the kernel at the first op picked, and stores that op's result. A compiler removes dead code
/// before it can fail on it, so otherwise all that happens to keep the op alive would have to stay.
pub fn store_and_return(function: &mut Function, places: &mut Places) {
    let mut cut = None;
    for (position, inst) in function.body.insts.iter().enumerate() {
        if let Some(&value) = inst.results.first()
            && let Type::Tile(tile) = function.ty(value)
            && let Lane::Num(_) = tile.lane
            && places.pick()
        {
            cut.get_or_insert((position, value, inst.loc));
        }
    }
    let Some((position, value, loc)) = cut else { return };
    let before = function.clone();

    let mut b = Builder::new(function, loc);
    let pointers = Type::tile(Lane::Ptr(b.elem(value)), &b.shape(value));
    let pointers = stand_in(&mut b, &pointers, Source::Parameters);
    b.store_pointers(pointers, value);
    let store = b.finish();
    let terminator = function.body.insts.len() - 1;
    function.body.insts.splice(position + 1..terminator, store);
    if size(&function.body) >= size(&before.body) {
        *function = before;
    }
}

/// Drops ops whose results have the types of operands, which take their place. This shortens a
/// chain whose ends both matter, such as from a load to a store.
pub fn forward(function: &mut Function, places: &mut Places) {
    let mut replacements = Replacements::default();
    function.rewrite(|b, inst| {
        let like = |&result: &Value| inst.uses().find(|&operand| b.ty(operand) == b.ty(result));
        let operands: Option<Vec<_>> = inst.results.iter().map(like).collect();
        match operands.filter(|operands| !operands.is_empty() && places.pick()) {
            Some(operands) => replacements.extend(inst.results.iter().copied().zip(operands)),
            None => b.push(inst),
        }
    });
    substitute(&mut function.body, &replacements);
}

/// Drops tokens and masks.
pub fn drop_optional_operands(function: &mut Function, places: &mut Places) {
    function.body.walk_mut(&mut |inst| {
        inst.token.take_if(|_| places.pick());
        if inst.mask.take_if(|_| places.pick()).is_some() {
            inst.padding = None;
        }
    });
}

/// Drops parameters that nothing reads.
pub fn drop_parameters(function: &mut Function, places: &mut Places) {
    let used = used_values(&function.body);
    function.body.args.retain(|arg| used.contains(arg) || !places.pick());
}
