//! Parses the attributes of an op, in the order of its row in the table of ops, as they print.

use super::{Parsed, Scanner, types::Literal};
use crate::{
    AccessHints, Arch, Assumption, AtomicMode, Attrs, EntryHints, Field, MemoryOrder, MemoryScope,
    Notes, Opcode, Overflow, Payload, Predicate, Rounding, derivative::Mark,
};

impl<'a> Scanner<'a> {
    /// Also gives the lanes of a constant, or the identities of a reduction, which are not in the
    /// attributes yet: their types come after them.
    pub fn attributes(&mut self, op: Opcode) -> Parsed<(Attrs, Vec<Literal<'a>>)> {
        let fields = op.info().fields;
        let mut attrs = Attrs::default();
        let mut literals = Vec::new();
        for &field in fields {
            self.attribute(field, &mut attrs)?;
        }
        // The payload comes after all the short attributes, wherever its field is.
        for &field in fields {
            match field {
                Field::Constant => literals = self.literals()?,
                Field::Identities => {
                    self.expect_key("identities")?;
                    literals = self.list(["[", "]"], Self::literal)?;
                }
                _ => self.payload(field, &mut attrs.payload)?,
            }
        }
        // Last comes what only `{:#}` prints.
        if !fields.contains(&Field::Signed) {
            attrs.signed = self.eat("signed");
        }
        if self.eat("notes") {
            self.list(["<", ">"], |this| this.note(&mut attrs.notes))?;
        }
        Ok((attrs, literals))
    }

    /// The payload in `field`, if that is one which needs no type.
    fn payload(&mut self, field: Field, payload: &mut Payload) -> Parsed {
        *payload = match field {
            Field::Text => Payload::Text(self.string()?.into()),
            Field::Permutation => Payload::Permutation(self.numbers()?),
            Field::Assumption => Payload::Assumption(self.assumption()?),
            Field::Hints if self.eat("hints") => {
                Payload::Hints(self.list(["<", ">"], Self::access_hints)?)
            }
            Field::Allocation => self.allocation()?,
            _ => return Ok(()),
        };
        Ok(())
    }

    /// The attribute in `field`, unless it is a payload.
    fn attribute(&mut self, field: Field, attrs: &mut Attrs) -> Parsed {
        match field {
            Field::Flags(_, flags) => {
                for flag in flags.iter().filter(|flag| !flag.announces()) {
                    if self.eat(flag.name()) {
                        flag.set(attrs);
                    }
                }
            }
            Field::Rounding { .. } if self.eat("rounding") => {
                self.expect("<")?;
                attrs.rounding = Some(self.one_of(Rounding::ALL, Rounding::name)?);
                self.expect(">")?;
            }
            Field::Axis => {
                self.expect_key("axis")?;
                attrs.axis = self.integer()?;
            }
            Field::InBounds(_) if self.eat("in_bounds") => {
                let bits = self.list(["<", ">"], Self::axis_bit)?;
                attrs.in_bounds = bits.into_iter().fold(0, |all, bit| all | bit);
            }
            Field::Overflow(_) => attrs.overflow = self.eat_one_of(Overflow::ALL, Overflow::name),
            Field::Signed => attrs.signed = self.signedness()?,
            Field::RhsSigned => attrs.rhs_signed = self.signedness()?,
            Field::Predicate => {
                attrs.predicate = Some(self.one_of(Predicate::ALL, Predicate::name)?);
            }
            Field::Ordered => {
                let name = |ordered| if ordered { "ordered" } else { "unordered" };
                attrs.ordered = self.one_of(&[true, false], name)?;
            }
            Field::Order => attrs.order = self.eat_one_of(MemoryOrder::ALL, MemoryOrder::name),
            Field::Scope => attrs.scope = self.eat_one_of(MemoryScope::ALL, MemoryScope::name),
            Field::Mode => attrs.mode = Some(self.one_of(AtomicMode::ALL, AtomicMode::name)?),
            Field::Reverse => attrs.reverse = self.eat("reverse"),
            _ => {}
        }
        Ok(())
    }

    fn signedness(&mut self) -> Parsed<bool> {
        self.one_of(&[true, false], |signed| if signed { "signed" } else { "unsigned" })
    }

    /// The number of an axis, as its bit in [`Attrs::in_bounds`].
    fn axis_bit(&mut self) -> Parsed<u32> {
        let start = *self;
        1u32.checked_shl(self.integer()?).ok_or_else(|| start.expected("an axis below 32"))
    }

    fn assumption(&mut self) -> Parsed<Assumption> {
        let kind = self.one_of(&["div_by", "bounded", "same_elements"], |name| name)?;
        self.expect("<")?;
        let assumption = match kind {
            "div_by" => self.divisibility()?,
            "bounded" => {
                let min = self.integer_or_unknown()?;
                self.expect(",")?;
                Assumption::Bounded { min, max: self.integer_or_unknown()? }
            }
            _ => Assumption::SameElements(self.list(["[", "]"], Self::integer)?),
        };
        self.expect(">")?;
        Ok(assumption)
    }

    /// `16`, or `16, every 4 along 1`.
    fn divisibility(&mut self) -> Parsed<Assumption> {
        let divisor = self.integer()?;
        if !self.eat(",") {
            return Ok(Assumption::DivBy { divisor, every: None, along: None });
        }
        self.expect("every")?;
        let every = self.integer_or_unknown()?;
        self.expect("along")?;
        Ok(Assumption::DivBy { divisor, every, along: self.integer_or_unknown()? })
    }

    fn allocation(&mut self) -> Parsed<Payload> {
        self.expect_key("elements")?;
        let elements = self.integer()?;
        self.expect_key("alignment")?;
        Ok(Payload::Allocation { elements, alignment: self.integer()? })
    }

    /// One item of `notes<..>`.
    fn note(&mut self, notes: &mut Notes) -> Parsed {
        let names = [
            "space",
            "fresh_space",
            "covers",
            "wraps",
            "unasked_padding",
            "spares_padding",
            "deferrable",
            "moves_lanes",
            "finds_padding",
            "places_padding",
            "finds_data",
            "finds_combined",
            "pads_as_condition",
            "original",
            "ends",
            "mark",
            "check",
            "jump",
            "update",
        ];
        match self.one_of(&names, |name| name)? {
            "space" => notes.space = self.assigned_number()?,
            "fresh_space" => notes.fresh_space = self.assigned_number()?,
            "covers" => notes.covers = true,
            "wraps" => notes.wraps = true,
            "unasked_padding" => notes.unasked_padding = true,
            "spares_padding" => notes.spares_padding = true,
            "deferrable" => notes.deferrable = true,
            "moves_lanes" => notes.moves_lanes = true,
            "finds_padding" => notes.finds_padding = self.assigned_number()?,
            "places_padding" => notes.places_padding = self.assigned_number()?,
            "finds_data" => notes.finds_data = self.assigned_number()?,
            "finds_combined" => notes.finds_combined = self.assigned_number()?,
            "pads_as_condition" => notes.pads_as_condition = true,
            "original" => notes.original = self.assigned_number()?,
            "ends" => notes.ends = true,
            "mark" => {
                self.expect("=")?;
                notes.mark = Some(self.one_of(Mark::ALL, Mark::name)?);
            }
            "check" => notes.check = self.assigned_number()?,
            "jump" => notes.jump = self.assigned_number()?,
            _ => notes.update = self.assigned_number()?,
        }
        Ok(())
    }

    /// `= 3`, for a field that may have no number.
    fn assigned_number(&mut self) -> Parsed<Option<u32>> {
        self.expect("=")?;
        self.integer().map(Some)
    }

    /// `default =` or `sm_90 =`, which begins a set of hints.
    fn hinted_arch(&mut self) -> Parsed<Option<Arch>> {
        let start = *self;
        let what = "`default`, or an architecture such as `sm_90`";
        let arch = match self.word(what)? {
            "default" => None,
            name => Some(name.parse().map_err(|_| start.expected(what))?),
        };
        self.expect("=")?;
        Ok(arch)
    }

    fn access_hints(&mut self) -> Parsed<AccessHints> {
        let mut hints = AccessHints { arch: self.hinted_arch()?, ..AccessHints::default() };
        self.list(["{", "}"], |this| {
            match this.one_of(&["allow_tma", "latency"], |name| name)? {
                "latency" => hints.latency = this.assigned_number()?,
                _ => {
                    this.expect("=")?;
                    hints.allow_tma = Some(this.boolean()?);
                }
            }
            Ok(())
        })?;
        Ok(hints)
    }

    pub fn entry_hints(&mut self) -> Parsed<EntryHints> {
        let mut hints = EntryHints { arch: self.hinted_arch()?, ..EntryHints::default() };
        self.list(["{", "}"], |this| {
            let hint = match this.one_of(&["ctas", "occupancy", "worker_warps"], |name| name)? {
                "ctas" => &mut hints.ctas,
                "occupancy" => &mut hints.occupancy,
                _ => &mut hints.worker_warps,
            };
            *hint = this.assigned_number()?;
            Ok(())
        })?;
        Ok(hints)
    }
}
