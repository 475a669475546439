//! The least code that gives a value of some type, to stand in for code that is dropped.

use crate::{
    Attrs, Elem, Function, Inst, Lane, Loc, Opcode, Rounding, Type, Value, ViewKind, numeric,
};

/// Where stand-ins come from. A compiler folds constants away, and with them some of its faults.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Constants,
    Parameters,
}

/// Appends stand-ins to `insts`, and their parameters to those of `function`.
pub struct StandIns<'a> {
    pub function: &'a mut Function,
    pub insts: &'a mut Vec<Inst>,
    pub source: Source,
    pub loc: Loc,
}

impl StandIns<'_> {
    fn op(&mut self, op: Opcode, operands: &[Value], ty: &Type) -> Value {
        self.function.append(self.insts, op, operands, Attrs::default(), ty.clone(), self.loc)
    }

    fn parameter(&mut self, lane: Lane) -> Value {
        let value = self.function.new_value(Type::scalar(lane));
        self.function.body.args.push(value);
        value
    }

    pub fn value(&mut self, ty: &Type) -> Value {
        match ty {
            Type::Token => self.op(Opcode::MakeToken, &[], ty),
            Type::Tile(tile) => match tile.lane {
                Lane::Num(Elem::I4) => {
                    let wide = self.value(&Type::tile(Elem::I8, &tile.shape));
                    self.op(Opcode::TruncI, &[wide], ty)
                }
                // One, unlike zero, is a divisor, a step and a true condition.
                Lane::Num(elem) if self.is_constant(elem, &tile.shape) => {
                    let float = || numeric::float_bits(elem, 1.0, Rounding::NearestEven);
                    let one = if elem.is_int() { 1 } else { float() };
                    self.function.append_splat(self.insts, one, ty.clone(), self.loc)
                }
                lane if tile.shape.is_empty() => self.parameter(lane),
                lane => {
                    let scalar = self.parameter(lane);
                    let single = Type::tile(lane, &vec![1; tile.shape.len()]);
                    let single = self.op(Opcode::Reshape, &[scalar], &single);
                    self.op(Opcode::Broadcast, &[single], ty)
                }
            },
            Type::Tensor(tensor) => {
                let mut operands = vec![self.parameter(Lane::Ptr(tensor.elem))];
                let unknown = tensor.shape.iter().chain(&tensor.strides).filter(|n| n.is_none());
                operands.extend(unknown.map(|_| self.parameter(Elem::I32.into())));
                self.op(Opcode::MakeTensor, &operands, ty)
            }
            Type::View(view) => {
                let tensor = self.value(&Type::Tensor(view.tensor.clone()));
                let op = match view.kind {
                    ViewKind::Partition => Opcode::MakePartition,
                    ViewKind::Strided(_) => Opcode::MakeStrided,
                    ViewKind::GatherScatter(_) => Opcode::MakeGatherScatter,
                };
                self.op(op, &[tensor], ty)
            }
        }
    }

    /// A scalar parameter costs no op, so it beats a constant either way.
    fn is_constant(&self, elem: Elem, shape: &[u32]) -> bool {
        elem == Elem::F4E2M1 || (self.source == Source::Constants && !shape.is_empty())
    }
}
