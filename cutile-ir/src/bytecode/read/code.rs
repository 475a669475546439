//! Decodes the ops of one function, each as its fields say.

use super::Result;
use super::cursor::Cursor;
use super::debug::Locator;
use super::tables::Tables;
use crate::bytecode::format::{attr, hint};
use crate::{
    AccessHints, Assumption, AtomicMode, Block, Field, Flag, Function, Inst, Loc, MAX_NESTING,
    MemoryOrder, MemoryScope, Opcode, Overflow, Payload, Predicate, Rounding, Type, Value, Values,
    Version,
};
use smallvec::SmallVec;

/// Fills in the body, the types and the locations of `function`.
pub fn decode<'a>(
    function: Function,
    parameters: Vec<Type>,
    at: Cursor<'a>,
    tables: &'a Tables<'a>,
    locator: Locator<'a>,
) -> Result<Function> {
    let mut code = Code { at, tables, locator, function, visible: Vec::new(), depth: 0 };
    let loc = code.locator.next()?;
    let args: Values = parameters.into_iter().map(|ty| code.function.new_value(ty)).collect();
    code.visible.extend_from_slice(&args);
    let mut insts = Vec::new();
    while !code.at.rest().is_empty() {
        insts.push(code.inst()?);
    }
    let locations = code.locator.locations;
    Ok(Function { body: Block { args, insts }, loc, locations, ..code.function })
}

struct Code<'a> {
    at: Cursor<'a>,
    tables: &'a Tables<'a>,
    locator: Locator<'a>,
    function: Function,
    /// The value that each number stands for here.
    visible: Vec<Value>,
    /// How many regions lie around this place.
    depth: usize,
}

/// The flags that are set on an op.
type Flags = SmallVec<[Flag; 8]>;

impl Code<'_> {
    /// Reads `count` types, and makes a value of each.
    fn new_values(&mut self, count: usize) -> Result<Values> {
        (0..count).map(|_| Ok(self.function.new_value(self.tables.ty(&mut self.at)?))).collect()
    }

    fn new_value_list(&mut self) -> Result<Values> {
        let count = self.at.count()?;
        self.new_values(count)
    }

    fn operand(&mut self) -> Result<Value> {
        self.at.index("value number", &self.visible).copied()
    }

    fn operands(&mut self, inst: &mut Inst, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.operand().map(|value| inst.operands.push(value)))
    }

    fn inst(&mut self) -> Result<Inst> {
        let version = self.tables.version;
        self.tables.budget.spend(self.at, size_of::<Inst>())?;
        let known = |code| Opcode::from_code(code).filter(|op| op.info().since <= version);
        let op = self.at.coded("opcode", known)?;
        let mut inst = Inst::new(op, &[], self.locator.next()?);
        let mut flags = Flags::new();
        for &field in op.info().fields {
            // Regions stay out of `field`, whose large frame would otherwise recur.
            match field {
                Field::Regions(count) => self.regions(&mut inst, count)?,
                _ => self.field(&mut inst, field, &mut flags)?,
            }
        }
        self.visible.extend_from_slice(&inst.results);
        // In our IR a `print` always gives a token.
        if op == Opcode::Print && version < Version::V13_2 {
            inst.results.push(self.function.new_value(Type::Token));
        }
        Ok(inst)
    }

    fn regions(&mut self, inst: &mut Inst, count: u8) -> Result<()> {
        self.at.expect("number of regions for this op", count)?;
        if self.depth == MAX_NESTING {
            return self.at.fail(format!("regions nest beyond the limit of {MAX_NESTING}"));
        }
        self.depth += 1;
        for _ in 0..count {
            inst.regions.push(self.region()?);
        }
        self.depth -= 1;
        Ok(())
    }

    fn region(&mut self) -> Result<Block> {
        let mut block = Block::default();
        self.tables.budget.spend(self.at, size_of::<Block>() + size_of::<Inst>())?;
        let blocks = self.at.coded("number of blocks", |count| (count < 2).then_some(count))?;
        if blocks == 0 {
            // An `if` may leave out its second region.
            block.insts = vec![Inst::new(Opcode::Yield, &[], Loc::UNKNOWN)];
            return Ok(block);
        }
        let outer = self.visible.len();
        block.args = self.new_value_list()?;
        self.visible.extend_from_slice(&block.args);
        for _ in 0..self.at.count()? {
            block.insts.push(self.inst()?);
        }
        block.insts.shrink_to_fit();
        self.visible.truncate(outer);
        Ok(block)
    }

    /// Reads one field into `inst`. `flags` are those that an earlier field has set.
    fn field(&mut self, inst: &mut Inst, field: Field, flags: &mut Flags) -> Result<()> {
        let at = &mut self.at;
        let attrs = &mut inst.attrs;
        let left_out = |flag| inst.op.info().flags().contains(&flag) && !flags.contains(&flag);
        match field {
            _ if self.tables.version < field.since() => {}
            Field::Results(count) => inst.results = self.new_values(count.into())?,
            Field::ResultList => inst.results = self.new_value_list()?,
            Field::Flags(_, all) => {
                *flags = read_flags(at, all)?;
                flags.iter().for_each(|flag| flag.set(attrs));
            }
            Field::Rounding { default, .. } => {
                let rounding = at.coded("rounding", Rounding::from_code)?;
                attrs.rounding = (rounding != default).then_some(rounding);
            }
            Field::Overflow(_) => {
                attrs.overflow = at.coded("overflow", zero_or(Overflow::from_code))?;
            }
            Field::Signed => attrs.signed = at.bool()?,
            Field::RhsSigned => attrs.rhs_signed = at.bool()?,
            Field::Predicate => {
                attrs.predicate = Some(at.coded("predicate", Predicate::from_code)?)
            }
            Field::Ordered => attrs.ordered = at.bool()?,
            Field::Order => attrs.order = at.coded("order", zero_or(MemoryOrder::from_code))?,
            Field::Scope if left_out(Flag::Scope) => {}
            Field::Scope => attrs.scope = Some(at.coded("scope", MemoryScope::from_code)?),
            Field::Mode => attrs.mode = Some(at.coded("atomic mode", AtomicMode::from_code)?),
            Field::Axis => attrs.axis = at.u32("axis")?,
            Field::Reverse => attrs.reverse = at.bool()?,
            Field::InBounds(_) => {
                let axes: Vec<u32> = at.axes(1, |byte| (byte < 2).then_some(byte as u32))?;
                // The first axis goes in the lowest bit.
                attrs.in_bounds = axes.iter().rfold(0, |bits, bit| bits << 1 | bit);
            }
            Field::Hints if left_out(Flag::Hints) => {}
            Field::Constant
            | Field::Text
            | Field::Permutation
            | Field::Identities
            | Field::Assumption
            | Field::Hints
            | Field::Allocation => attrs.payload = self.payload(field, &inst.results)?,
            Field::Operands(count) => self.operands(inst, count.into())?,
            Field::OperandList(_) => {
                let count = at.count()?;
                self.operands(inst, count)?;
            }
            Field::ExtentsAndStrides => self.extents_and_strides(inst)?,
            Field::Optional => {
                let mut optional = |flag| flags.contains(&flag).then(|| self.operand()).transpose();
                inst.mask = optional(Flag::Mask)?;
                inst.padding = optional(Flag::Padding)?;
                inst.token = optional(Flag::Token)?;
            }
            // The caller reads these.
            Field::Regions(_) => {}
        }
        Ok(())
    }

    /// Reads the payload in `field`, of an op that has these `results`. Other fields hold none.
    fn payload(&mut self, field: Field, results: &[Value]) -> Result<Payload> {
        let at = &mut self.at;
        Ok(match field {
            Field::Constant => {
                let lanes = self.tables.constant(at, self.function.ty(results[0]))?;
                Payload::Constant(lanes.into())
            }
            Field::Text => Payload::Text(self.tables.string(at)?.into()),
            Field::Permutation => Payload::Permutation(at.axes(4, |axis| Some(axis as u32))?),
            Field::Identities => {
                let identities = (0..at.count()?).map(|_| self.tables.number(at));
                Payload::Identities(identities.collect::<Result<_>>()?)
            }
            Field::Assumption => Payload::Assumption(assumption(at)?),
            Field::Hints => Payload::Hints(access_hints(at, self.tables)?),
            Field::Allocation => {
                Payload::Allocation { elements: at.varint()?, alignment: at.varint()? }
            }
            _ => Payload::None,
        })
    }

    /// The IR keeps no border between the two lists, so they must match the result's type.
    fn extents_and_strides(&mut self, inst: &mut Inst) -> Result<()> {
        let Some(Type::Tensor(tensor)) =
            inst.results.first().map(|&v| self.function.ty(v)).cloned()
        else {
            return self.at.fail("`make_tensor_view` gives no tensor view");
        };
        for numbers in [&tensor.shape, &tensor.strides] {
            let unknown = numbers.iter().filter(|number| number.is_none()).count();
            self.at.expect("number of unknown extents or strides for this type", unknown as u8)?;
            self.operands(inst, unknown)?;
        }
        Ok(())
    }
}

/// Reads a number with a bit for each of `all`, lowest first, and gives those that are set.
fn read_flags(at: &mut Cursor, all: &[Flag]) -> Result<Flags> {
    let bits = at.coded("set of flags", |bits| (bits >> all.len() == 0).then_some(bits))?;
    let set = (0..all.len()).filter(|position| (bits >> position) & 1 == 1);
    Ok(set.map(|position| all[position]).collect())
}

fn access_hints(at: &mut Cursor, tables: &Tables) -> Result<Vec<AccessHints>> {
    let sets = tables.hints(at, [hint::ALLOW_TMA, hint::LATENCY])?;
    let hints = sets.into_iter().map(|(arch, [allow_tma, latency])| AccessHints {
        arch,
        allow_tma: allow_tma.map(|allow| allow != 0),
        latency,
    });
    Ok(hints.collect())
}

/// Extends a decoder to read 0 as `None`.
fn zero_or<T>(decode: fn(u64) -> Option<T>) -> impl Fn(u64) -> Option<Option<T>> {
    move |code| if code == 0 { Some(None) } else { decode(code).map(Some) }
}

fn assumption(at: &mut Cursor) -> Result<Assumption> {
    let start = *at;
    match at.byte()? {
        attr::DIV_BY => {
            let divisor = at.varint()?;
            let [every, along] = optional_pair(at)?;
            Ok(Assumption::DivBy { divisor, every, along })
        }
        attr::BOUNDED => optional_pair(at).map(|[min, max]| Assumption::Bounded { min, max }),
        attr::SAME_ELEMENTS => at.axes(8, |run| Some(run as i64)).map(Assumption::SameElements),
        tag => start.fail(format!("{tag} is not the tag of an assumption")),
    }
}

/// A number with a bit for each of two numbers that is there, and then those numbers.
fn optional_pair(at: &mut Cursor) -> Result<[Option<i64>; 2]> {
    let present = at.coded("set of flags", |bits| (bits < 4).then_some(bits))?;
    let mut optional = |bit| (present & bit != 0).then(|| at.signed()).transpose();
    Ok([optional(1)?, optional(2)?])
}
