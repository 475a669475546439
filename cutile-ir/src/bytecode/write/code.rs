//! Encodes the ops of one verified function, each as its fields say.
//!
//! Values are numbered in the order of their definitions. A region's numbers are used again after
//! it, starting with the results of the op that owns it.

use super::buffer::Sink;
use super::debug::DebugInfo;
use super::tables::{Hint, HintSet, Tables};
use crate::bytecode::format::{attr, hint};
use crate::{
    Assumption, Block, Field, Flag, Function, Inst, Opcode, Payload, Type, Value, Version,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn encode(function: &Function, tables: &mut Tables, debug: &mut DebugInfo) -> Vec<u8> {
    let mut used = FxHashSet::default();
    if tables.version < Version::V13_2 {
        function.body.walk(&mut |inst| used.extend(inst.uses()));
    }
    let numbers = vec![0; function.types.len()];
    let (out, known_types) = Default::default();
    let mut code = Code { function, tables, debug, out, numbers, next: 0, known_types, used };
    code.define(&function.body.args);
    function.body.insts.iter().for_each(|inst| code.inst(inst));
    code.out
}

struct Code<'a> {
    function: &'a Function,
    tables: &'a mut Tables,
    debug: &'a mut DebugInfo,
    out: Vec<u8>,
    numbers: Vec<u32>,
    next: u32,
    /// Saves encoding a type again only to find it in the table.
    known_types: FxHashMap<&'a Type, u64>,
    /// The values that have uses. Filled only where `print` lacks tokens.
    used: FxHashSet<Value>,
}

impl Code<'_> {
    fn define(&mut self, values: &[Value]) {
        for value in values {
            self.numbers[value.index()] = self.next;
            self.next += 1;
        }
    }

    fn operands(&mut self, values: &[Value]) {
        values.iter().for_each(|value| self.out.varint(self.numbers[value.index()].into()));
    }

    fn operand_list(&mut self, values: &[Value]) {
        self.out.count(values.len());
        self.operands(values);
    }

    fn types(&mut self, values: &[Value]) {
        for &value in values {
            let ty = self.function.ty(value);
            self.out.varint(*self.known_types.entry(ty).or_insert_with(|| self.tables.ty(ty)));
        }
    }

    fn type_list(&mut self, values: &[Value]) {
        self.out.count(values.len());
        self.types(values);
    }

    fn region(&mut self, block: &Block) {
        let outer = self.next;
        self.out.count(1);
        self.type_list(&block.args);
        self.define(&block.args);
        let added = block.insts.iter().filter(|inst| self.needs_fresh_token(inst)).count();
        self.out.count(block.insts.len() + added);
        block.insts.iter().for_each(|inst| self.inst(inst));
        self.next = outer;
    }

    fn lacks_token(&self, inst: &Inst) -> bool {
        inst.op == Opcode::Print && self.tables.version < Version::V13_2
    }

    fn needs_fresh_token(&self, inst: &Inst) -> bool {
        self.lacks_token(inst) && inst.token.is_none() && self.used.contains(&inst.results[0])
    }

    fn inst(&mut self, inst: &Inst) {
        if !self.lacks_token(inst) {
            return self.fields(inst);
        }
        // What waited for this `print` waits instead for what the `print` waited for.
        self.fields(&Inst { token: None, results: Default::default(), ..inst.clone() });
        if let Some(token) = inst.token {
            self.numbers[inst.results[0].index()] = self.numbers[token.index()];
        } else if self.needs_fresh_token(inst) {
            let results = inst.results.clone();
            self.fields(&Inst { results, ..Inst::new(Opcode::MakeToken, &[], inst.loc) });
        }
    }

    fn fields(&mut self, inst: &Inst) {
        let (info, attrs, version) = (inst.op.info(), &inst.attrs, self.tables.version);
        let hints = self.hints(inst);
        let mut rest = &inst.operands[..];
        let mut take = |count| rest.split_off(..count).unwrap_or_default();
        let fixed = || {
            let count = |field: &Field| if let Field::Operands(n) = field { *n } else { 0 };
            usize::from(info.fields.iter().map(count).sum::<u8>())
        };
        self.debug.push(self.tables, self.function, inst.loc);
        self.out.varint(info.code.into());
        for &field in info.fields {
            match field {
                Field::Flags(since, _)
                | Field::Rounding { since, .. }
                | Field::Overflow(since)
                | Field::InBounds(since)
                    if version < since => {}
                Field::Results(_) => self.types(&inst.results),
                Field::ResultList => self.type_list(&inst.results),
                Field::Flags(_, flags) => {
                    let is_set = |flag: Flag| match flag {
                        Flag::Hints => !hints.is_empty(),
                        _ => flag.is_set(inst),
                    };
                    let bits = flags.iter().rfold(0, |bits, &f| bits << 1 | u64::from(is_set(f)));
                    self.out.varint(bits);
                }
                Field::Rounding { default, .. } => {
                    self.out.byte(attrs.rounding.unwrap_or(default).code());
                }
                Field::Overflow(_) => self.out.byte(attrs.overflow.map_or(0, |o| o.code())),
                Field::Signed => self.out.byte(attrs.signed.into()),
                Field::RhsSigned => self.out.byte(attrs.rhs_signed.into()),
                Field::Predicate => self.out.extend(attrs.predicate.map(|p| p.code())),
                Field::Ordered => self.out.byte(attrs.ordered.into()),
                Field::Order => self.out.byte(attrs.order.map_or(0, |order| order.code())),
                Field::Scope => self.out.extend(attrs.scope.map(|scope| scope.code())),
                Field::Mode => self.out.extend(attrs.mode.map(|mode| mode.code())),
                Field::Axis => self.out.varint(attrs.axis.into()),
                Field::Reverse => self.out.byte(attrs.reverse.into()),
                Field::InBounds(_) => {
                    let rank = inst.operands.len() - fixed();
                    self.out.count(rank);
                    self.out.extend((0..rank).map(|axis| (attrs.in_bounds >> axis & 1) as u8));
                }
                Field::Hints if hints.is_empty() => {}
                Field::Hints => self.tables.hints(&mut self.out, &hints),
                Field::Constant
                | Field::Text
                | Field::Permutation
                | Field::Identities
                | Field::Assumption
                | Field::Allocation => self.payload(inst),
                Field::Operands(count) => self.operands(take(count.into())),
                Field::OperandList(_) => self.operand_list(take(inst.operands.len() - fixed())),
                Field::ExtentsAndStrides => {
                    if let Type::Tensor(tensor) = self.function.ty(inst.results[0]) {
                        for numbers in [&tensor.shape, &tensor.strides] {
                            self.operand_list(take(numbers.iter().filter(|n| n.is_none()).count()));
                        }
                    }
                }
                Field::Optional => {
                    for value in [inst.mask, inst.padding, inst.token] {
                        self.operands(value.as_slice());
                    }
                }
                Field::Regions(count) => {
                    self.out.byte(count);
                    inst.regions.iter().for_each(|region| self.region(region));
                }
            }
        }
        self.define(&inst.results);
    }

    fn hints(&self, inst: &Inst) -> Vec<HintSet<2>> {
        let Payload::Hints(hints) = &inst.attrs.payload else { return Vec::new() };
        self.tables.expressible(hints.iter().map(|hints| {
            let allow_tma = (hint::ALLOW_TMA, hints.allow_tma.map(Hint::Bool));
            (hints.arch, [allow_tma, (hint::LATENCY, hints.latency.map(Hint::Number))])
        }))
    }

    fn payload(&mut self, inst: &Inst) {
        let out = &mut self.out;
        match &inst.attrs.payload {
            Payload::None | Payload::Hints(_) => {}
            Payload::Constant(lanes) => {
                if let Some(elem) = self.function.ty(inst.results[0]).elem() {
                    out.varint(self.tables.constant(elem, lanes));
                }
            }
            Payload::Text(text) => out.varint(self.tables.string(text)),
            Payload::Permutation(axes) => out.list32(axes),
            Payload::Identities(identities) => {
                out.count(identities.len());
                identities.iter().for_each(|&(elem, lane)| self.tables.number(out, elem, lane));
            }
            Payload::Assumption(Assumption::DivBy { divisor, every, along }) => {
                out.byte(attr::DIV_BY);
                out.varint(*divisor);
                optional_pair(out, [*every, *along]);
            }
            Payload::Assumption(Assumption::Bounded { min, max }) => {
                out.byte(attr::BOUNDED);
                optional_pair(out, [*min, *max]);
            }
            Payload::Assumption(Assumption::SameElements(runs)) => {
                out.byte(attr::SAME_ELEMENTS);
                out.list64(runs.iter().copied());
            }
            Payload::Allocation { elements, alignment } => {
                out.varint(*elements);
                out.varint(*alignment);
            }
        }
    }
}

fn optional_pair(out: &mut Vec<u8>, pair: [Option<i64>; 2]) {
    out.byte(u8::from(pair[0].is_some()) | u8::from(pair[1].is_some()) << 1);
    pair.into_iter().flatten().for_each(|number| out.signed(number));
}
