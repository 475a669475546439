//! Parses a function: its blocks, its instructions, the names of its values, and its locations.

use super::{Parsed, Scanner, types::Literal};
use crate::{
    Block, Elem, Field, Function, Inst, Loc, Location, MAX_NESTING, Opcode, Payload, Subprogram,
    SubprogramId, Type, Value, Values,
};
use rustc_hash::FxHashMap;

/// Parses what follows `entry`.
pub(super) fn function(text: &mut Scanner<'_>) -> Parsed<Function> {
    let function = Function { name: text.symbol()?, ..Function::default() };
    let mut parser = Parser {
        text: *text,
        function,
        values: FxHashMap::default(),
        names: Vec::new(),
        subprograms: FxHashMap::default(),
    };
    let parameters = parser.arguments()?;
    if parser.text.eat("hints") {
        parser.function.hints = parser.text.list(["<", ">"], Scanner::entry_hints)?;
    }
    parser.function.may_race = parser.text.eat("may_race");
    parser.function.loc = parser.location()?;
    parser.function.body = parser.block(parameters, 0)?;
    *text = parser.text;
    Ok(parser.function)
}

struct Parser<'a> {
    text: Scanner<'a>,
    function: Function,
    /// The values that the next instruction may read.
    values: FxHashMap<&'a str, Value>,
    /// Their names, oldest first. A name is free again once its block has ended.
    names: Vec<&'a str>,
    /// By file and name.
    subprograms: FxHashMap<(String, String), SubprogramId>,
}

/// The name of a value, without its `%`.
#[derive(Clone, Copy)]
struct Name<'a> {
    text: &'a str,
    place: Scanner<'a>,
}

/// A value that is declared, but cannot be read yet.
type Declared<'a> = (Name<'a>, Value);

impl<'a> Scanner<'a> {
    fn name(&mut self) -> Parsed<Name<'a>> {
        let place = *self;
        if !self.eat("%") {
            return Err(self.expected("a value such as `%x`"));
        }
        Ok(Name { text: self.word("the name of a value")?, place })
    }
}

impl<'a> Parser<'a> {
    /// Makes a value for each name.
    fn declare(&mut self, typed: impl IntoIterator<Item = (Name<'a>, Type)>) -> Vec<Declared<'a>> {
        typed.into_iter().map(|(name, ty)| (name, self.function.new_value(ty))).collect()
    }

    /// Lets later instructions read these values.
    fn define(&mut self, declared: &[Declared<'a>]) -> Parsed<Values> {
        for &(name, value) in declared {
            if self.values.insert(name.text, value).is_some() {
                return Err(name.place.error(format!("`%{}` is defined twice", name.text)));
            }
            self.names.push(name.text);
        }
        Ok(declared.iter().map(|&(_, value)| value).collect())
    }

    fn look_up(&self, name: Name<'a>) -> Parsed<Value> {
        let unknown = || name.place.error(format!("`%{}` is not defined here", name.text));
        self.values.get(name.text).copied().ok_or_else(unknown)
    }

    /// `(%x: type, ...)`.
    fn arguments(&mut self) -> Parsed<Vec<Declared<'a>>> {
        let typed = self.text.list(["(", ")"], |text| {
            let name = text.name()?;
            text.expect(":")?;
            Ok((name, text.ty()?))
        })?;
        Ok(self.declare(typed))
    }

    /// `{ instructions }`, inside `depth` other regions.
    fn block(&mut self, arguments: Vec<Declared<'a>>, depth: usize) -> Parsed<Block> {
        if depth > MAX_NESTING {
            return Err(self.text.error(format!("regions nest more than {MAX_NESTING} deep")));
        }
        let outer = self.names.len();
        let mut block = Block { args: self.define(&arguments)?, insts: Vec::new() };
        self.text.expect("{")?;
        self.text.skip_lines();
        while !self.text.eat("}") {
            // The results are not there for the instruction's own regions to read.
            let (mut inst, results) = self.line()?;
            self.regions(&mut inst, depth)?;
            inst.results = self.define(&results)?;
            block.insts.push(inst);
            if !self.text.sees("\n") && !self.text.sees("}") {
                return Err(self.text.expected("the end of the line"));
            }
            self.text.skip_lines();
        }
        for name in self.names.drain(outer..) {
            self.values.remove(name);
        }
        Ok(block)
    }

    fn regions(&mut self, inst: &mut Inst, depth: usize) -> Parsed {
        let Some(&Field::Regions(count)) = inst.op.info().fields.last() else { return Ok(()) };
        for position in 0..count {
            if position > 0 {
                self.text.expect("else")?;
            }
            let arguments = if self.text.sees("(") { self.arguments()? } else { Vec::new() };
            inst.regions.push(self.block(arguments, depth + 1)?);
        }
        Ok(())
    }

    /// All of an instruction that comes before its regions.
    fn line(&mut self) -> Parsed<(Inst, Vec<Declared<'a>>)> {
        let mut names = Vec::new();
        if self.text.sees("%") {
            names = self.text.separated(Scanner::name)?;
            self.text.expect("=")?;
        }
        let op = self.text.eat_one_of(Opcode::ALL, |op| op.info().name);
        let op = op.ok_or_else(|| self.text.expected("the name of an op"))?;
        let mut inst = Inst::new(op, &self.operands()?, Loc::UNKNOWN);
        inst.mask = self.optional_operand("mask")?;
        inst.padding = self.optional_operand("padding")?;
        inst.token = self.optional_operand("token")?;
        let (attrs, literals) = self.text.attributes(op)?;
        inst.attrs = attrs;
        let types = self.result_types(names.len())?;
        self.fill_in_numbers(&mut inst, &literals, &types)?;
        inst.loc = self.location()?;
        Ok((inst, self.declare(names.into_iter().zip(types))))
    }

    fn operands(&mut self) -> Parsed<Vec<Value>> {
        if !self.text.sees("%") {
            return Ok(Vec::new());
        }
        self.text.separated(Scanner::name)?.into_iter().map(|name| self.look_up(name)).collect()
    }

    /// `key=%x`, if it is there.
    fn optional_operand(&mut self, key: &str) -> Parsed<Option<Value>> {
        if !self.text.eat_key(key)? {
            return Ok(None);
        }
        let name = self.text.name()?;
        self.look_up(name).map(Some)
    }

    fn result_types(&mut self, count: usize) -> Parsed<Vec<Type>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        self.text.expect(":")?;
        let start = self.text;
        let types = self.text.separated(Scanner::ty)?;
        if types.len() != count {
            return Err(start.error(format!("{count} result(s) have {} type(s)", types.len())));
        }
        Ok(types)
    }

    /// Gives a constant its lanes, or a reduction its identities, now that their types are known.
    fn fill_in_numbers(&self, inst: &mut Inst, literals: &[Literal<'_>], types: &[Type]) -> Parsed {
        let elem = |result: usize| -> Parsed<Elem> {
            let untyped = || self.text.error("a number here has no result to take its type from");
            types.get(result).and_then(Type::elem).ok_or_else(untyped)
        };
        let fields = inst.op.info().fields;
        if fields.contains(&Field::Constant) {
            let lanes = literals.iter().map(|literal| literal.bits(elem(0)?));
            inst.attrs.payload = Payload::Constant(lanes.collect::<Parsed<_>>()?);
        } else if fields.contains(&Field::Identities) {
            let identities = literals.iter().enumerate().map(|(result, literal)| {
                let elem = elem(result)?;
                Ok((elem, literal.bits(elem)?))
            });
            inst.attrs.payload = Payload::Identities(identities.collect::<Parsed<_>>()?);
        }
        Ok(())
    }

    /// `loc("helper.rs":3:9 in @helper at "main.rs":12:5)`, if it is there.
    fn location(&mut self) -> Parsed<Loc> {
        if !self.text.eat("loc") {
            return Ok(Loc::UNKNOWN);
        }
        self.text.expect("(")?;
        let mut frames = Vec::new();
        let mut inlined = true;
        while inlined {
            let file = self.text.string()?;
            self.text.expect(":")?;
            let line = self.text.integer()?;
            self.text.expect(":")?;
            let column = self.text.integer()?;
            inlined = self.text.eat("in");
            let name = if inlined { self.text.symbol()? } else { self.function.name.clone() };
            self.text.expect(if inlined { "at" } else { ")" })?;
            frames.push((self.subprogram(file, name, line), line, column));
        }
        // A location refers to its caller's, so the outermost comes first.
        Ok(frames.into_iter().rfold(Loc::UNKNOWN, |caller, (subprogram, line, column)| {
            self.function.locations.intern(Location::new(subprogram, line, column, caller))
        }))
    }

    /// Text does not say where a subprogram begins, so that is the least line seen in it.
    fn subprogram(&mut self, file: String, name: String, line: u32) -> SubprogramId {
        let locations = &mut self.function.locations;
        let id = *self.subprograms.entry((file, name)).or_insert_with_key(|(file, name)| {
            locations.add_subprogram(Subprogram {
                name: name.clone(),
                linkage_name: name.clone(),
                file: file.clone(),
                directory: String::new(),
                line,
            })
        });
        let subprogram = &mut locations.subprograms[id.0 as usize];
        subprogram.line = subprogram.line.min(line);
        id
    }
}
