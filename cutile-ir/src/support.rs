//! What each architecture and each bytecode version lacks.
//!
//! The verifier accepts all that the newest version has. This check comes after it, and says what a
//! target would need:
//!
//! ```text
//! `atan2` requires tileiras 13.2 or later, but the bytecode version is 13.1
//! ```

use crate::{
    AccessHints, Arch, AtomicMode, Block, Elem, EntryHints, Field, Frame, Function, Global, Inst,
    Loc, Opcode, Payload, Rounding, Snippet, Type, Value, Version,
};
use std::fmt;

/// Something valid that the target cannot do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{feature} requires {requires}{}", Snippet(.frames))]
pub struct Unsupported {
    /// The op, type, attribute or hint.
    pub feature: String,
    /// What it would take.
    pub requires: Requirement,
    /// Where it is used, innermost first.
    pub frames: Vec<Frame>,
}

/// What an [`Unsupported`] feature would take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// A newer bytecode version, and so a newer `tileiras`.
    Version {
        /// The first that has the feature.
        needed: Version,
        /// The one asked for.
        found: Version,
    },
    /// Another GPU.
    Arch {
        /// The first that has the feature.
        needed: Arch,
        /// The one asked for.
        found: Arch,
    },
    /// What the text says, such as the values that a hint may have.
    Other(&'static str),
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version { needed, found } => {
                write!(f, "tileiras {needed} or later, but the bytecode version is {found}")
            }
            Self::Arch { needed, found } => {
                write!(f, "{needed} or later, but the target is {found}")
            }
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// Checks that `version`, and `arch` if given, have all that a verified function uses, and that its
/// hints have values that the compiler honours.
///
/// Advice that `version` cannot express is no error: the writer leaves it out.
pub fn check_support(
    function: &Function,
    arch: Option<Arch>,
    version: Version,
) -> Result<(), Unsupported> {
    Target { arch, version, compiled: true }.function(function)
}

/// Checks only that `version` can encode these parts of a module.
pub(crate) fn check_encodable(
    functions: &[Function],
    globals: &[Global],
    version: Version,
) -> Result<(), Unsupported> {
    let target = Target { arch: None, version, compiled: false };
    for global in globals {
        target.global(global).map_err(|(feature, requires)| Unsupported {
            feature,
            requires,
            frames: Vec::new(),
        })?;
    }
    functions.iter().try_for_each(|function| target.function(function))
}

/// A feature and its requirement, yet to be located.
type Check = Result<(), (String, Requirement)>;

#[derive(Clone, Copy)]
struct Target {
    arch: Option<Arch>,
    version: Version,
    /// Whether to check what the encoding allows but the compiler does not.
    compiled: bool,
}

/// Puts a failed check at `loc`, or at the kernel if that is unknown.
fn locate(function: &Function, loc: Loc, check: Check) -> Result<(), Unsupported> {
    check.map_err(|(feature, requires)| {
        let loc = if loc == Loc::UNKNOWN { function.loc } else { loc };
        Unsupported { feature, requires, frames: function.locations.frames(loc) }
    })
}

/// Checks the hint called `name`, if it is given. `values` describes those that are `valid`.
fn hint(name: &str, value: Option<u32>, valid: fn(u32) -> bool, values: &'static str) -> Check {
    match value.filter(|&value| !valid(value)) {
        Some(value) => Err((format!("the hint `{name} = {value}`"), Requirement::Other(values))),
        None => Ok(()),
    }
}

impl Target {
    /// Checks that the version is `needed` or later.
    fn since(self, needed: Version, feature: fmt::Arguments) -> Check {
        if self.version < needed {
            return Err((
                feature.to_string(),
                Requirement::Version { needed, found: self.version },
            ));
        }
        Ok(())
    }

    /// Checks that the architecture, if one is given, is `sm_{needed}` or later.
    fn on(self, needed: u16, feature: fmt::Arguments) -> Check {
        match self.arch.filter(|arch| arch.0 < needed) {
            Some(found) => {
                Err((feature.to_string(), Requirement::Arch { needed: Arch(needed), found }))
            }
            None => Ok(()),
        }
    }

    fn global(self, global: &Global) -> Check {
        self.elem(global.elem)?;
        if global.constant || global.private {
            self.since(Version::V13_3, format_args!("a constant or private global"))?;
        }
        Ok(())
    }

    fn function(self, function: &Function) -> Result<(), Unsupported> {
        // The code comes first: the use of a type is a better place to show than the parameter list.
        self.block(function, &function.body)?;
        locate(function, function.loc, self.values(function, &function.body.args))?;
        let mut hints = function.hints.iter().filter(|_| self.compiled);
        locate(function, function.loc, hints.try_for_each(|hints| self.entry_hints(hints)))
    }

    fn block(self, function: &Function, block: &Block) -> Result<(), Unsupported> {
        block.insts.iter().try_for_each(|inst| {
            locate(function, inst.loc, self.inst(function, inst))?;
            if let (Opcode::Reduce | Opcode::Scan, [body]) = (inst.op, &inst.regions[..]) {
                let mut ops = body.insts.iter();
                ops.try_for_each(|inner| locate(function, inner.loc, self.combining(inner.op)))?;
            }
            inst.regions.iter().try_for_each(|region| self.block(function, region))
        })
    }

    /// Checks an op in the body of a reduction or a scan, where `tileiras` 13.3 alone is stricter.
    fn combining(self, op: Opcode) -> Check {
        let refused = matches!(op, Opcode::If | Opcode::DivI | Opcode::TensorShape);
        if refused && self.compiled && self.version == Version::V13_3 {
            return self.since(Version::V13_4, format_args!("`{}` in a reduction", op.info().name));
        }
        Ok(())
    }

    fn values(self, function: &Function, values: &[Value]) -> Check {
        values.iter().filter_map(|&value| elem_of(function, value)).try_for_each(|e| self.elem(e))
    }

    fn elem(self, elem: Elem) -> Check {
        let arch = match elem {
            Elem::F8E4M3 | Elem::F8E5M2 if self.version >= Version::V13_5 => 89,
            Elem::F8E4M3 | Elem::F8E5M2 => 90,
            Elem::F8E8M0 | Elem::F4E2M1 => 100,
            Elem::F8E5M3 if self.arch.is_some_and(|arch| arch != Arch(107)) => {
                return Err((format!("the type {elem}"), Requirement::Other("sm_107")));
            }
            _ => 0,
        };
        let feature = format_args!("the type {}", elem.name());
        self.on(arch, feature)?;
        self.since(elem.since(), feature)
    }

    fn inst(self, function: &Function, inst: &Inst) -> Check {
        let info = inst.op.info();
        self.values(function, &inst.results)?;
        self.since(info.since, format_args!("`{}`", info.name))?;
        self.fields(inst)?;
        self.typed_attributes(function, inst)?;
        if self.compiled { payload(inst) } else { Ok(()) }
    }

    /// Checks the flags and the rounding, which an op may have gained in a later version.
    fn fields(self, inst: &Inst) -> Check {
        let name = inst.op.info().name;
        let attrs = &inst.attrs;
        for field in inst.op.info().fields {
            match *field {
                Field::Flags(since, flags) => {
                    for flag in flags.iter().filter(|flag| !flag.announces() && flag.is_set(inst)) {
                        self.since(since, format_args!("`{name}` with `{}`", flag.name()))?;
                    }
                }
                Field::Rounding { since, default } => {
                    if let Some(rounding) = attrs.rounding.filter(|&rounding| rounding != default) {
                        self.since(since, format_args!("`{name}` with `{}`", rounding.name()))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Checks the roundings and the atomic modes that came later for some element types.
    fn typed_attributes(self, function: &Function, inst: &Inst) -> Check {
        let elem = |values: &[Value]| elem_of(function, *values.first()?);
        if inst.op == Opcode::FToF
            && let (Some(from), Some(to)) = (elem(&inst.operands), elem(&inst.results))
            && let Some(rounding) = inst.rounding()
        {
            let since = float_conversion_since(from, to, rounding);
            let rounding = rounding.name();
            self.since(since, format_args!("converting {from} to {to} with `{rounding}`"))?;
        }
        if inst.attrs.mode == Some(AtomicMode::AddF) && elem(&inst.operands) == Some(Elem::BF16) {
            let feature = format_args!("an atomic addition of bf16");
            self.on(90, feature)?;
            self.since(Version::V13_3, feature)?;
        }
        Ok(())
    }

    fn entry_hints(self, hints: &EntryHints) -> Check {
        hint("ctas", hints.ctas, |n| n.is_power_of_two() && n <= 16, "1, 2, 4, 8 or 16")?;
        hint("occupancy", hints.occupancy, |n| (1..=32).contains(&n), "a number from 1 to 32")?;
        hint("worker_warps", hints.worker_warps, |n| n == 4 || n == 8, "4 or 8")?;
        match hints.ctas {
            Some(ctas @ 2..) if hints.arch.is_none() || hints.arch == self.arch => {
                self.on(90, format_args!("the hint `ctas = {ctas}`"))
            }
            _ => Ok(()),
        }
    }
}

/// Checks for a payload that every version can encode, but that `tileiras` does not honour.
fn payload(inst: &Inst) -> Check {
    match &inst.attrs.payload {
        // `tileiras` fails on these without a word of why.
        Payload::Identities(identities) => {
            let is_storage_only = |elem: &Elem| elem.is_float() && !elem.is_arithmetic_float();
            let mut elems = identities.iter().map(|&(elem, _)| elem);
            let Some(elem) = elems.find(is_storage_only) else { return Ok(()) };
            let requires = Requirement::Other("a conversion to f16, bf16, f32 or f64 first");
            Err((format!("`{}` of {elem}", inst.op.info().name), requires))
        }
        Payload::Hints(hints) => hints.iter().try_for_each(access_hints),
        _ => Ok(()),
    }
}

fn access_hints(hints: &AccessHints) -> Check {
    hint("latency", hints.latency, |n| (1..=10).contains(&n), "a number from 1 to 10")
}

fn elem_of(function: &Function, value: Value) -> Option<Elem> {
    function.types.get(value.index()).and_then(Type::elem)
}

/// The first version that has this `ftof`.
fn float_conversion_since(from: Elem, to: Elem, rounding: Rounding) -> Version {
    match (from, to) {
        (Elem::F64 | Elem::F8E4M3 | Elem::F8E5M2, Elem::F8E8M0) => Version::V13_4,
        (_, Elem::F8E8M0) => Version::V13_3,
        _ if rounding == Rounding::NearestEven => Version::V13_1,
        _ => Version::V13_4,
    }
}
