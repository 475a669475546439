//! Prints modules and functions. Values are numbered in the order that they appear. Malformed IR
//! prints too, since that is when it is needed.

use super::types::{join, lane, lanes};
use crate::{
    Block, Elem, Field, Function, Global, Inst, Loc, MAX_NESTING, Module, Notes, Payload, Type,
    Value,
};
use std::fmt::{self, Display, Formatter, from_fn};

/// A symbol, in quotes unless it is a plain word.
fn symbol(name: &str) -> impl Display {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    from_fn(move |f| if plain { write!(f, "@{name}") } else { write!(f, "@{name:?}") })
}

impl Display for Global {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let private = if self.private { "private " } else { "" };
        let constant = if self.constant { "constant " } else { "" };
        write!(f, "global {private}{constant}{} ", symbol(&self.name))?;
        if self.alignment != 0 {
            write!(f, "alignment={} ", self.alignment)?;
        }
        write!(f, "{} : {}", lanes(self.elem, &self.lanes), Type::tile(self.elem, &[self.len]))
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.globals.iter().try_for_each(|global| writeln!(f, "{global}"))?;
        for (index, function) in self.functions.iter().enumerate() {
            if index > 0 || !self.globals.is_empty() {
                writeln!(f)?;
            }
            function.fmt(f)?;
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let numbers = vec![None; self.types.len()];
        let mut printer = Printer { function: self, f, numbers, next: 0 };
        write!(printer.f, "entry {}", symbol(&self.name))?;
        printer.args(&self.body.args)?;
        if !self.hints.is_empty() {
            write!(printer.f, " hints<{}>", join(&self.hints, ", "))?;
        }
        if printer.f.alternate() && self.may_race {
            printer.f.write_str(" may_race")?;
        }
        printer.location(self.loc)?;
        printer.block(&self.body, 0)?;
        writeln!(f)
    }
}

struct Printer<'a, 'f> {
    function: &'a Function,
    f: &'a mut Formatter<'f>,
    /// The number in the text of each value that has been defined.
    numbers: Vec<Option<u32>>,
    /// The number of the next one.
    next: u32,
}

impl Printer<'_, '_> {
    /// Prints a use of `value`.
    fn value(&mut self, value: Value) -> fmt::Result {
        match self.numbers.get(value.index()) {
            Some(Some(number)) => write!(self.f, "%{number}"),
            _ => write!(self.f, "%undefined{}", value.0),
        }
    }

    /// Gives `value` its number, and prints that.
    fn define(&mut self, value: Value) -> fmt::Result {
        if let Some(number @ None) = self.numbers.get_mut(value.index()) {
            *number = Some(self.next);
            self.next += 1;
        }
        self.value(value)
    }

    fn ty(&mut self, value: Value) -> fmt::Result {
        match self.function.types.get(value.index()) {
            Some(ty) => write!(self.f, "{ty}"),
            None => self.f.write_str("?"),
        }
    }

    /// Prints each of `values`, after `before` if there are any.
    fn list(
        &mut self,
        before: &str,
        values: &[Value],
        each: impl Fn(&mut Self, Value) -> fmt::Result,
    ) -> fmt::Result {
        values.iter().enumerate().try_for_each(|(index, &value)| {
            self.f.write_str(if index == 0 { before } else { ", " })?;
            each(self, value)
        })
    }

    fn args(&mut self, args: &[Value]) -> fmt::Result {
        self.f.write_str("(")?;
        self.list("", args, |this, arg| {
            this.define(arg)?;
            this.f.write_str(": ")?;
            this.ty(arg)
        })?;
        self.f.write_str(")")
    }

    /// Prints `loc` and the calls that led to it, but only for `{:#}`.
    fn location(&mut self, loc: Loc) -> fmt::Result {
        let locations = &self.function.locations;
        if !self.f.alternate() || locations.get(loc).is_none() {
            return Ok(());
        }
        for (index, location) in locations.chain(loc).enumerate() {
            let subprogram = locations.subprograms.get(location.subprogram.0 as usize);
            let (file, name) = subprogram.map_or(("?", "?"), |s| (&s.file, &s.name));
            let before = if index == 0 { " loc(" } else { " at " };
            write!(self.f, "{before}{file:?}:{}:{}", location.line, location.column)?;
            if location.caller != Loc::UNKNOWN {
                write!(self.f, " in {}", symbol(name))?;
            }
        }
        self.f.write_str(")")
    }

    fn block(&mut self, block: &Block, depth: usize) -> fmt::Result {
        if depth > MAX_NESTING {
            return self.f.write_str(" { ... }");
        }
        self.f.write_str(" {\n")?;
        for inst in &block.insts {
            self.indent(depth + 1)?;
            self.inst(inst)?;
            for (index, region) in inst.regions.iter().enumerate() {
                self.f.write_str(if index == 0 { "" } else { " else" })?;
                if !region.args.is_empty() {
                    self.f.write_str(" ")?;
                    self.args(&region.args)?;
                }
                self.block(region, depth + 1)?;
            }
            self.f.write_str("\n")?;
        }
        self.indent(depth)?;
        self.f.write_str("}")
    }

    fn indent(&mut self, depth: usize) -> fmt::Result {
        write!(self.f, "{:width$}", "", width = 2 * depth)
    }

    /// Prints all of `inst` that comes before its regions.
    fn inst(&mut self, inst: &Inst) -> fmt::Result {
        self.list("", &inst.results, Self::define)?;
        let equals = if inst.results.is_empty() { "" } else { " = " };
        write!(self.f, "{equals}{}", inst.op.info().name)?;
        self.list(" ", &inst.operands, Self::value)?;
        self.list(" mask=", inst.mask.as_slice(), Self::value)?;
        self.list(" padding=", inst.padding.as_slice(), Self::value)?;
        self.list(" token=", inst.token.as_slice(), Self::value)?;
        inst.op.info().fields.iter().try_for_each(|&field| self.attribute(inst, field))?;
        self.payload(inst)?;
        if self.f.alternate() {
            self.unencoded(inst)?;
        }
        self.list(" : ", &inst.results, Self::ty)?;
        self.location(inst.loc)
    }

    /// Prints the attribute in `field`, unless it has a default that goes without saying.
    fn attribute(&mut self, inst: &Inst, field: Field) -> fmt::Result {
        let attrs = &inst.attrs;
        let sign = |signed| Some(if signed { "signed" } else { "unsigned" });
        let word = match field {
            Field::Flags(_, flags) => {
                let mut set = flags.iter().filter(|flag| !flag.announces() && flag.is_set(inst));
                return set.try_for_each(|flag| write!(self.f, " {}", flag.name()));
            }
            // A rounding that was asked for keeps an op from being fused, even if it is the default.
            Field::Rounding { default, .. } => match attrs.rounding {
                Some(rounding) if rounding != default || self.f.alternate() => {
                    return write!(self.f, " rounding<{}>", rounding.name());
                }
                _ => None,
            },
            Field::Axis => return write!(self.f, " axis={}", attrs.axis),
            Field::InBounds(_) if attrs.in_bounds != 0 => {
                let axes = (0..u32::BITS).filter(|axis| attrs.in_bounds >> axis & 1 == 1);
                return write!(self.f, " in_bounds<{}>", join(axes, ", "));
            }
            Field::Overflow(_) => attrs.overflow.map(|overflow| overflow.name()),
            Field::Signed => sign(attrs.signed),
            Field::RhsSigned => sign(attrs.rhs_signed),
            Field::Predicate => attrs.predicate.map(|predicate| predicate.name()),
            Field::Ordered => Some(if attrs.ordered { "ordered" } else { "unordered" }),
            Field::Order => attrs.order.map(|order| order.name()),
            Field::Scope => attrs.scope.map(|scope| scope.name()),
            Field::Mode => attrs.mode.map(|mode| mode.name()),
            Field::Reverse => attrs.reverse.then_some("reverse"),
            _ => None,
        };
        word.map_or(Ok(()), |word| write!(self.f, " {word}"))
    }

    /// Prints the attributes that bytecode does not hold.
    fn unencoded(&mut self, inst: &Inst) -> fmt::Result {
        // The CPU executor reads this to tell whether a sum or a product has overflowed.
        if inst.attrs.signed && !inst.op.info().fields.contains(&Field::Signed) {
            self.f.write_str(" signed")?;
        }
        if inst.attrs.notes != Notes::default() {
            write!(self.f, " notes<{}>", inst.attrs.notes)?;
        }
        Ok(())
    }

    fn payload(&mut self, inst: &Inst) -> fmt::Result {
        let f = &mut *self.f;
        match &inst.attrs.payload {
            Payload::None => Ok(()),
            Payload::Constant(bits) => {
                let ty = inst.results.first().and_then(|v| self.function.types.get(v.index()));
                write!(f, " {}", lanes(ty.and_then(Type::elem).unwrap_or(Elem::I64), bits))
            }
            Payload::Text(text) => write!(f, " {text:?}"),
            Payload::Permutation(axes) => write!(f, " [{}]", join(axes, ", ")),
            Payload::Identities(identities) => {
                let identities = identities.iter().map(|&(elem, bits)| lane(elem, bits));
                write!(f, " identities=[{}]", join(identities, ", "))
            }
            Payload::Assumption(assumption) => write!(f, " {assumption}"),
            Payload::Hints(hints) => write!(f, " hints<{}>", join(hints, ", ")),
            Payload::Allocation { elements, alignment } => {
                write!(f, " elements={elements} alignment={alignment}")
            }
        }
    }
}
