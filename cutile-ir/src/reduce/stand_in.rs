//! The least code that gives a value of some type, to stand in for code that is dropped.

use crate::{Attrs, Builder, Elem, Lane, Opcode, Signedness, TileType, Type, Value};

/// Where stand-ins come from. A compiler folds constants away, and with them some of its faults.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Constants,
    Parameters,
}

/// Builds a value of type `ty`, and adds the parameters that it needs.
pub fn stand_in(b: &mut Builder<'_>, ty: &Type, source: Source) -> Value {
    match ty {
        Type::Token => b.join_tokens(&[]),
        Type::Tile(tile) => stand_in_tile(b, tile, source),
        Type::Tensor(tensor) => {
            let mut operands = vec![b.parameter(Lane::Ptr(tensor.elem))];
            operands.extend((0..tensor.unknowns()).map(|_| b.parameter(Elem::I32)));
            b.op(Opcode::MakeTensor, &operands, Attrs::default(), ty.clone())
        }
        Type::View(view) => {
            let tensor = stand_in(b, &Type::Tensor(view.tensor.clone()), source);
            b.make_view(tensor, view.clone())
        }
    }
}

/// A stand-in with the type of `value`.
pub fn stand_in_for(b: &mut Builder<'_>, value: Value, source: Source) -> Value {
    stand_in(b, &b.ty(value).clone(), source)
}

fn stand_in_tile(
    b: &mut Builder<'_>,
    TileType { lane, shape }: &TileType,
    source: Source,
) -> Value {
    // A scalar parameter costs no op, so it beats a constant either way.
    let wants_constant = source == Source::Constants && !shape.is_empty();
    match *lane {
        // No constant holds `i4`.
        Lane::Num(Elem::I4) => {
            let wide = stand_in(b, &Type::tile(Elem::I8, shape), source);
            b.convert(wide, Elem::I4, Signedness::Signed)
        }
        // One, unlike zero, is a divisor, a step and a true condition.
        Lane::Num(elem) if wants_constant || elem == Elem::F4E2M1 => {
            b.number(1, Type::tile(elem, shape))
        }
        lane if shape.is_empty() => b.parameter(lane),
        lane => {
            let scalar = b.parameter(lane);
            let single = b.reshape(scalar, &vec![1; shape.len()]);
            b.broadcast(single, shape)
        }
    }
}
