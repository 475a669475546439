//! Source locations: a line and column within a subprogram, and the call that inlined it.

use crate::variables::ScopeId;
use rustc_hash::FxHashMap;
use std::{fmt, path::PathBuf};

/// A function in the user's source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subprogram {
    /// The bare name, as a debugger shows it.
    pub name: String,
    /// The symbol. For the kernel itself this is the entry's name.
    pub linkage_name: String,
    /// The source file: absolute, or relative to `directory`.
    pub file: String,
    /// The directory that the compiler ran in.
    pub directory: String,
    /// The line of its `fn`.
    pub line: u32,
}

/// Names a [`Subprogram`] of a [`Locations`] table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubprogramId(pub u32);

/// A position in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The function that it lies in.
    pub subprogram: SubprogramId,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1.
    pub column: u32,
    /// The call that was inlined to get here, or [`Loc::UNKNOWN`] in the kernel itself.
    pub caller: Loc,
    /// The variables of its function that are visible there. Bytecode and text do not have this.
    pub scope: ScopeId,
}

impl Location {
    /// A position at which no variable is visible.
    pub const fn new(subprogram: SubprogramId, line: u32, column: u32, caller: Loc) -> Self {
        Self { subprogram, line, column, caller, scope: ScopeId::EMPTY }
    }
}

/// Names a [`Location`] of a [`Locations`] table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loc(u32);

impl Loc {
    /// No location.
    pub const UNKNOWN: Self = Self(0);

    /// The position in tables that have a row for each location, after one for `UNKNOWN`.
    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The locations of one function, each stored once.
#[derive(Clone, Debug, Default)]
pub struct Locations {
    /// The subprograms that locations lie in.
    pub subprograms: Vec<Subprogram>,
    entries: Vec<Location>,
    index: FxHashMap<Location, Loc>,
}

impl Locations {
    /// Adds a subprogram.
    pub fn add_subprogram(&mut self, subprogram: Subprogram) -> SubprogramId {
        self.subprograms.push(subprogram);
        SubprogramId(self.subprograms.len() as u32 - 1)
    }

    /// The name of a location, whose subprogram and caller are already in this table.
    pub fn intern(&mut self, location: Location) -> Loc {
        *self.index.entry(location).or_insert_with(|| {
            self.entries.push(location);
            Loc(self.entries.len() as u32)
        })
    }

    /// The location that `loc` names.
    pub fn get(&self, loc: Loc) -> Option<&Location> {
        self.entries.get((loc.0 as usize).checked_sub(1)?)
    }

    /// Every location. That of `loc` is at `loc.index() - 1`.
    pub(crate) fn entries(&self) -> &[Location] {
        &self.entries
    }

    /// The location of `loc`, then those of the calls that led to it. A caller precedes its callee
    /// in the table; the chain ends where one does not, so that it ends in a malformed table too.
    pub fn chain(&self, loc: Loc) -> impl Iterator<Item = &Location> {
        let caller = |&loc: &Loc| Some(self.get(loc)?.caller).filter(|caller| caller.0 < loc.0);
        std::iter::successors(Some(loc), caller).map_while(|loc| self.get(loc))
    }

    /// The calls that led to `loc`, from the kernel on, and last `loc` itself.
    pub fn calls_to(&self, loc: Loc) -> Vec<(Loc, Location)> {
        let mut next = loc;
        let named =
            |&location: &Location| (std::mem::replace(&mut next, location.caller), location);
        let mut calls: Vec<_> = self.chain(loc).map(named).collect();
        calls.reverse();
        calls
    }

    /// The position of `loc`, then those of the calls that led to it, innermost first.
    pub fn frames(&self, loc: Loc) -> Vec<Frame> {
        self.chain(loc)
            .filter_map(|location| {
                let subprogram = self.subprograms.get(location.subprogram.0 as usize)?;
                Some(Frame {
                    function: subprogram.name.clone(),
                    file: subprogram.file.clone(),
                    directory: subprogram.directory.clone(),
                    line: location.line,
                    column: location.column,
                })
            })
            .collect()
    }
}

/// A position in the source that stands on its own, for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The name of the enclosing function.
    pub function: String,
    /// The source file: absolute, or relative to `directory`.
    pub file: String,
    /// The directory that the compiler ran in.
    pub directory: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1.
    pub column: u32,
}

impl Frame {
    /// Where the source file was when it was compiled.
    pub fn path(&self) -> PathBuf {
        PathBuf::from(&self.directory).join(&self.file)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}
