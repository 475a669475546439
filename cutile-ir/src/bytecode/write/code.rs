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

/// The code of `function`. It adds to the tables and the debug section as it goes.
pub fn encode(function: &Function, tables: &mut Tables, debug: &mut DebugInfo) -> Vec<u8> {
    let mut used = FxHashSet::default();
    if tables.version < Version::V13_2 {
        function.body.walk(&mut |inst| used.extend(inst.uses()));
    }
    let mut code = Code {
        function,
        tables,
        debug,
        out: Vec::new(),
        numbers: vec![0; function.types.len()],
        next: 0,
        known_types: FxHashMap::default(),
        used,
    };
    code.define(&function.body.args);
    function.body.insts.iter().for_each(|inst| code.inst(inst));
    code.out
}

struct Code<'a> {
    function: &'a Function,
    tables: &'a mut Tables,
    debug: &'a mut DebugInfo,
    out: Vec<u8>,
    /// The number in bytecode of each value that has been defined.
    numbers: Vec<u32>,
    /// The number of the next one.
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
        // A region has one block.
        self.out.count(1);
        self.type_list(&block.args);
        self.define(&block.args);
        let added = block.insts.iter().filter(|inst| self.needs_fresh_token(inst)).count();
        self.out.count(block.insts.len() + added);
        block.insts.iter().for_each(|inst| self.inst(inst));
        self.next = outer;
    }

    /// Whether `inst` is a `print`, in a version where that neither takes nor gives a token.
    fn lacks_token(&self, inst: &Inst) -> bool {
        inst.op == Opcode::Print && self.tables.version < Version::V13_2
    }

    /// Whether a `make_token` must give the token that `inst` cannot.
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

    /// Writes the op's number, and then each field of its row.
    fn fields(&mut self, inst: &Inst) {
        let info = inst.op.info();
        let attrs = &inst.attrs;
        let hints = self.hints(inst);
        // Each field of operands takes its share from the front of those that are left.
        let mut rest = &inst.operands[..];
        let mut take = |count| rest.split_off(..count).unwrap_or_default();
        self.debug.push(self.tables, self.function, inst.loc);
        self.out.varint(info.code.into());
        for &field in info.fields {
            match field {
                _ if self.tables.version < field.since() => {}
                Field::Results(_) => self.types(&inst.results),
                Field::ResultList => self.type_list(&inst.results),
                Field::Flags(_, flags) => {
                    self.out.varint(flag_bits(inst, flags, !hints.is_empty()))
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
                    let rank = listed_operands(inst);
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
                Field::OperandList(_) => self.operand_list(take(listed_operands(inst))),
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

    /// The hints of an access that this version can express.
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

/// How many operands of `inst` are in its counted list: all that no [`Field::Operands`] takes.
fn listed_operands(inst: &Inst) -> usize {
    let fixed = inst.op.info().fields.iter().map(|field| match *field {
        Field::Operands(count) => usize::from(count),
        _ => 0,
    });
    inst.operands.len() - fixed.sum::<usize>()
}

/// A bit for each of `flags`, lowest first. An op may have hints, and yet none that are written.
fn flag_bits(inst: &Inst, flags: &[Flag], writes_hints: bool) -> u64 {
    let mut bits = 0;
    for (position, &flag) in flags.iter().enumerate() {
        let is_set = if flag == Flag::Hints { writes_hints } else { flag.is_set(inst) };
        bits |= u64::from(is_set) << position;
    }
    bits
}

/// A byte with a bit for each number that is there, and then those numbers.
fn optional_pair(out: &mut Vec<u8>, pair: [Option<i64>; 2]) {
    let [first, second] = pair.map(|number| u8::from(number.is_some()));
    out.byte(first | second << 1);
    pair.into_iter().flatten().for_each(|number| out.signed(number));
}
