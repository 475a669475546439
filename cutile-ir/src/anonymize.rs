//! Strips a module of all that tells whose it is, so that it can go in a public bug report.
//!
//! ```text
//! entry @secret                   =>    entry @kernel0
//! assert ok "price too high"            assert ok ""
//! print "price %d\n", x                 print "%d", x
//! ```

use crate::{
    Function, Loc, Location, Locations, Module, Opcode, Payload, Subprogram, format_string,
    variables::Variables,
};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// A copy of `module` without the user's names, paths, lines, columns and messages.
///
/// Ops, types, hints and numeric constants remain. So does the shape of the debug information, on
/// which a fault of the compiler may depend: what was equal stays equal and what differed still
/// differs, under names and numbers that count first appearances.
pub fn anonymize(module: &Module) -> Module {
    let mut names = Names::default();
    let mut copy = module.clone();
    for (global, original) in copy.globals.iter_mut().zip(&module.globals) {
        global.name = names.global(&original.name);
    }
    for (index, function) in copy.functions.iter_mut().enumerate() {
        function.name = format!("kernel{index}");
        function.variables = Variables::default();
        relocate(function, &module.functions[index].locations, &mut names);
        function.body.walk_mut(&mut |inst| {
            if let Payload::Text(text) = &mut inst.attrs.payload {
                *text = match inst.op {
                    Opcode::GetGlobal => names.global(text).into(),
                    Opcode::Print => conversions_only(text).into(),
                    _ => "".into(),
                };
            }
        });
    }
    copy
}

/// Numbers things from 1, in the order that they are first seen.
struct Numbering<T>(FxHashMap<T, u32>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Numbering<T> {
    fn of(&mut self, thing: T) -> u32 {
        let next = self.0.len() as u32 + 1;
        *self.0.entry(thing).or_insert(next)
    }
}

/// The numbers that stand for each kind of name, throughout the module.
#[derive(Default)]
struct Names<'a> {
    globals: Numbering<String>,
    functions: Numbering<&'a str>,
    symbols: Numbering<&'a str>,
    files: Numbering<(&'a str, &'a str)>,
    /// By the number of the file.
    lines: Numbering<(u32, u32)>,
    /// By the new line.
    columns: FxHashMap<u32, Numbering<u32>>,
}

impl<'a> Names<'a> {
    fn global(&mut self, name: &str) -> String {
        format!("global{}", self.globals.of(name.into()))
    }

    fn file(&mut self, subprogram: &'a Subprogram) -> u32 {
        self.files.of((&subprogram.directory, &subprogram.file))
    }

    /// Line 0 stands for code that has no line, and stays.
    fn line(&mut self, file: u32, line: u32) -> u32 {
        if line == 0 { 0 } else { self.lines.of((file, line)) }
    }
}

/// Gives `function` a neutral twin of the table `old`, row for row.
fn relocate<'a>(function: &mut Function, old: &'a Locations, names: &mut Names<'a>) {
    let mut new = Locations::default();
    // For each subprogram, the number of its file.
    let mut files = Vec::new();
    for subprogram in &old.subprograms {
        let file = names.file(subprogram);
        files.push(file);
        new.add_subprogram(Subprogram {
            name: format!("function{}", names.functions.of(&subprogram.name)),
            linkage_name: format!("symbol{}", names.symbols.of(&subprogram.linkage_name)),
            file: format!("file{file}"),
            directory: String::new(),
            line: names.line(file, subprogram.line),
        });
    }

    // For each old location, the new one. A caller comes first, so it has one already.
    let mut locs = vec![Loc::UNKNOWN];
    let renamed = |locs: &[Loc], loc: Loc| locs.get(loc.index()).copied().unwrap_or_default();
    for location in old.entries() {
        let file = files.get(location.subprogram.0 as usize).copied().unwrap_or(0);
        let line = names.line(file, location.line);
        let column = names.columns.entry(line).or_default().of(location.column);
        let caller = renamed(&locs, location.caller);
        locs.push(new.intern(Location::new(location.subprogram, line, column, caller)));
    }
    function.loc = renamed(&locs, function.loc);
    function.body.walk_mut(&mut |inst| inst.loc = renamed(&locs, inst.loc));

    // The kernel's own subprogram has the entry's symbol.
    if let Some(&Location { subprogram, .. }) = new.get(function.loc)
        && let Some(entry) = new.subprograms.get_mut(subprogram.0 as usize)
    {
        entry.linkage_name.clone_from(&function.name);
    }
    function.locations = new;
}

/// The conversions of a format, and nothing else.
fn conversions_only(format: &str) -> String {
    let Some(conversions) = format_string::conversions(format) else { return "%".into() };
    // Words can hide between a stray `%` and the letter that happens to end it.
    let is_plain = |conversion: &&str| {
        let options = conversion[1..conversion.len() - 1].trim_end_matches(['h', 'l']);
        options.len() <= 8 && options.chars().all(|c| "0123456789+-#. ".contains(c))
    };
    conversions.into_iter().map(|found| if is_plain(&found) { found } else { "%d" }).collect()
}
