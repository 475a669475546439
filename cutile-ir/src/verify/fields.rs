//! Checks that an instruction has all that its fields encode, and nothing that they would lose.

use super::Check;
use crate::{Arch, Field, Flag, Inst, Payload};
use rustc_hash::FxHashSet;

pub(super) fn check(inst: &Inst) -> Check {
    counts(inst)?;
    no_other_attributes(inst)?;
    required_attributes(inst)?;
    payload(inst)
}

/// Checks the numbers of operands, results and regions.
fn counts(inst: &Inst) -> Check {
    // `None` allows any number of results.
    let mut results = Some(0);
    let mut operands = 0;
    let mut allows_more_operands = false;
    let mut regions = 0;
    for field in inst.op.info().fields {
        match *field {
            Field::Results(count) => results = Some(usize::from(count)),
            Field::ResultList => results = None,
            Field::Operands(count) => operands += usize::from(count),
            Field::OperandList(_) | Field::ExtentsAndStrides => allows_more_operands = true,
            Field::Regions(count) => regions = usize::from(count),
            _ => {}
        }
    }

    let found = inst.operands.len();
    let least = if allows_more_operands { "at least " } else { "" };
    let enough = found == operands || (allows_more_operands && found > operands);
    need!(enough, "needs {least}{operands} operand(s), not {found}");
    let found = inst.results.len();
    let results = results.unwrap_or(found);
    need!(found == results, "needs {results} result(s), not {found}");
    need!(inst.regions.len() == regions, "needs {regions} region(s), not {}", inst.regions.len());
    Ok(())
}

/// Checks that no attribute is set which the op has no field for. `signed` and `ordered` may be left
/// set on any op: where no field holds them they change nothing.
fn no_other_attributes(inst: &Inst) -> Check {
    let info = inst.op.info();
    let attrs = &inst.attrs;
    let flags = info.flags();
    for flag in Flag::ALL.into_iter().filter(|&flag| flag != Flag::Scope && flag.is_set(inst)) {
        need!(flags.contains(&flag), "takes no `{}`", flag.name());
    }
    macro_rules! has {
        ($field:pat) => {
            info.fields.iter().any(|field| matches!(field, $field))
        };
    }
    need!(attrs.rounding.is_none() || has!(Field::Rounding { .. }), "takes no rounding");
    need!(attrs.overflow.is_none() || has!(Field::Overflow(_)), "takes no promise on overflow");
    need!(!attrs.rhs_signed || has!(Field::RhsSigned), "takes no second signedness");
    need!(attrs.predicate.is_none() || has!(Field::Predicate), "takes no predicate");
    need!(attrs.order.is_none() || has!(Field::Order), "takes no memory order");
    need!(attrs.scope.is_none() || has!(Field::Scope), "takes no memory scope");
    need!(attrs.mode.is_none() || has!(Field::Mode), "takes no atomic mode");
    need!(attrs.axis == 0 || has!(Field::Axis), "takes no axis");
    need!(!attrs.reverse || has!(Field::Reverse), "cannot be reversed");
    need!(attrs.in_bounds == 0 || has!(Field::InBounds(_)), "takes no promise on bounds");
    Ok(())
}

/// Checks that each field which has no default is given.
fn required_attributes(inst: &Inst) -> Check {
    let info = inst.op.info();
    let attrs = &inst.attrs;
    for field in info.fields {
        match field {
            Field::Predicate => need!(attrs.predicate.is_some(), "needs a predicate"),
            Field::Mode => need!(attrs.mode.is_some(), "needs an atomic mode"),
            Field::Order if info.flags().contains(&Flag::Scope) => need!(
                attrs.order.is_some() == attrs.scope.is_some(),
                "needs both a memory order and a scope, or neither"
            ),
            Field::Order => need!(
                attrs.order.is_some() && attrs.scope.is_some(),
                "needs a memory order and a scope"
            ),
            _ => {}
        }
    }
    Ok(())
}

/// Checks that the payload is of the kind that the op takes. Only hints may be left out.
fn payload(inst: &Inst) -> Check {
    let fields = inst.op.info().fields;
    let given = match &inst.attrs.payload {
        Payload::None => None,
        Payload::Constant(_) => Some(Field::Constant),
        Payload::Text(_) => Some(Field::Text),
        Payload::Permutation(_) => Some(Field::Permutation),
        Payload::Identities(_) => Some(Field::Identities),
        Payload::Assumption(_) => Some(Field::Assumption),
        Payload::Allocation { .. } => Some(Field::Allocation),
        Payload::Hints(hints) => {
            distinct_archs(hints.iter().map(|hints| hints.arch))?;
            Some(Field::Hints)
        }
    };
    if let Some(given) = given {
        need!(fields.contains(&given), "takes no {given:?} attribute");
    }
    for &field in fields {
        use Field::*;
        if matches!(field, Constant | Text | Permutation | Identities | Assumption | Allocation) {
            need!(given == Some(field), "needs its {field:?} attribute");
        }
    }
    Ok(())
}

pub(super) fn distinct_archs(mut archs: impl Iterator<Item = Option<Arch>>) -> Check {
    let mut seen = FxHashSet::default();
    need!(archs.all(|arch| seen.insert(arch)), "has two sets of hints for one architecture");
    Ok(())
}
