//! Ops with regions, and the ops that end a block. A closure builds each region.

use super::Builder;
use crate::{Attrs, Block, Bounds, Inst, Opcode, Payload, Type, Value, Values};

impl Builder<'_> {
    /// A block with arguments of these types. `build` is given them, and must end the block.
    pub fn block(
        &mut self,
        args: impl IntoIterator<Item = Type>,
        build: impl FnOnce(&mut Self, &[Value]),
    ) -> Block {
        let args: Values = args.into_iter().map(|ty| self.function.new_value(ty)).collect();
        let insts = self.collect(|b| build(b, &args));
        Block { args, insts }
    }

    /// Ends a block with `terminator`, which passes `values` on.
    pub fn end(&mut self, terminator: Opcode, values: &[Value]) {
        self.push(self.inst(terminator, values));
    }

    /// Ends the kernel.
    pub fn ret(&mut self) {
        self.end(Opcode::Return, &[]);
    }

    /// Runs one of two branches, and gives the values that it returns.
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Values,
        otherwise: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let mut types = Vec::new();
        let then = self.block([], |b, _| {
            let values = then(b);
            types = b.types_of(&values);
            b.end(Opcode::Yield, &values);
        });
        let otherwise = self.block([], |b, _| {
            let values = otherwise(b);
            b.end(Opcode::Yield, &values);
        });
        let regions = vec![then, otherwise];
        self.emit(Inst { regions, ..self.inst(Opcode::If, &[condition]) }, types)
    }

    /// A loop with signed bounds, which gives the last of the values that it carries. `body` takes
    /// the counter and the carried values, and returns those for the next iteration.
    pub fn for_loop(
        &mut self,
        Bounds { start, end, step }: Bounds,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Values,
    ) -> Values {
        let types = self.types_of(initial);
        let args = std::iter::once(self.ty(start).clone()).chain(types.iter().cloned());
        let body = self.block(args, |b, args| {
            let next = body(b, args[0], &args[1..]);
            b.end(Opcode::Continue, &next);
        });
        let operands = [&[start, end, step], initial].concat();
        self.emit(Inst { regions: vec![body], ..self.inst(Opcode::For, &operands) }, types)
    }

    /// Combines the lanes along `axis`, which the result lacks. `identity` is the bits of the number
    /// that changes nothing, and `combine` takes two scalars.
    pub fn reduce(
        &mut self,
        tile: Value,
        axis: usize,
        identity: u64,
        combine: impl FnOnce(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let mut shape = self.shape(tile);
        if axis < shape.len() {
            shape.remove(axis);
        }
        let reduce = self.fold(Opcode::Reduce, tile, axis, identity, combine);
        self.emit(reduce, [Type::tile(self.lane(tile), &shape)])[0]
    }

    /// As [`reduce`](Self::reduce), but each lane is the combination of those up to it. `combine`
    /// takes the earlier value first.
    pub fn scan(
        &mut self,
        tile: Value,
        axis: usize,
        identity: u64,
        combine: impl FnOnce(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let scan = self.fold(Opcode::Scan, tile, axis, identity, combine);
        self.emit(scan, [self.ty(tile).clone()])[0]
    }

    /// A reduction or a scan, without its result.
    fn fold(
        &mut self,
        op: Opcode,
        tile: Value,
        axis: usize,
        identity: u64,
        combine: impl FnOnce(&mut Self, Value, Value) -> Value,
    ) -> Inst {
        let elem = self.elem(tile);
        let body = self.block([Type::scalar(elem), Type::scalar(elem)], |b, args| {
            let combined = combine(b, args[0], args[1]);
            b.end(Opcode::Yield, &[combined]);
        });
        let identities = Payload::Identities(vec![(elem, identity)]);
        let attrs = Attrs { axis: axis as u32, ..identities.into() };
        Inst { attrs, regions: vec![body], ..self.inst(op, &[tile]) }
    }
}
