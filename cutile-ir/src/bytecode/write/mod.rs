//! Writes bytecode. The bytes depend only on what the IR says, not on how its values or locations
//! happen to be numbered, so they can serve as a cache key.

mod buffer;
mod code;
mod debug;
mod tables;

use super::format::{self, MAGIC, attr, hint, section};
use crate::{Function, Global, Module, Type, Unsupported, VerifyError, Version};
use crate::{support::check_encodable, verify::verify_parts};
use buffer::{Sink, write_section};
use debug::DebugInfo;
use tables::{Hint, Tables};

/// Why a module was not written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// It does not verify.
    #[error(transparent)]
    Invalid(#[from] VerifyError),
    /// The version cannot express what it means.
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
}

/// Verifies a module and writes it, with its debug information.
///
/// Advice that `version` cannot express is left out: hints for every architecture and worker warps
/// before 13.3, promises of staying in bounds before 13.4, and that `negi` does not wrap before 13.2.
pub fn write(module: &Module, version: Version) -> Result<Vec<u8>, WriteError> {
    checked(&module.functions, &module.globals, version)
}

/// As [`write()`], for a module of one function.
pub fn write_function(function: &Function, version: Version) -> Result<Vec<u8>, WriteError> {
    checked(std::slice::from_ref(function), &[], version)
}

fn checked(
    functions: &[Function],
    globals: &[Global],
    version: Version,
) -> Result<Vec<u8>, WriteError> {
    verify_parts(functions, globals)?;
    check_encodable(functions, globals, version)?;
    Ok(encode(functions, globals, version))
}

fn encode(functions: &[Function], globals: &[Global], version: Version) -> Vec<u8> {
    let mut tables = Tables::new(version);
    let mut debug = DebugInfo::default();
    let (major, minor) = version.numbers();
    let mut out = [&MAGIC[..], &[major, minor, 0, 0]].concat();

    let mut content = Vec::new();
    content.count(functions.len());
    functions.iter().for_each(|f| function(&mut content, f, &mut tables, &mut debug));
    write_section(&mut out, section::FUNCTIONS, 8, &content);
    if !globals.is_empty() {
        content.clear();
        content.count(globals.len());
        globals.iter().for_each(|g| global(&mut content, g, &mut tables));
        write_section(&mut out, section::GLOBALS, 1, &content);
    }

    // The tables come last, since it is the code that fills them.
    tables.constants.write_section(&mut out, section::CONSTANTS, 8);
    debug.write_section(&mut out);
    tables.types.write_section(&mut out, section::TYPES, 4);
    tables.strings.write_section(&mut out, section::STRINGS, 4);
    out.byte(section::END);
    out
}

/// Appends one item of the section of functions.
fn function(out: &mut Vec<u8>, function: &Function, tables: &mut Tables, debug: &mut DebugInfo) {
    let version = tables.version;
    let hints = tables.expressible(function.hints.iter().map(|hints| {
        let items = [
            (hint::CTAS, hints.ctas),
            (hint::WORKER_WARPS, hints.worker_warps.filter(|_| version >= Version::V13_3)),
            (hint::OCCUPANCY, hints.occupancy),
        ];
        (hints.arch, items.map(|(key, value)| (key, value.map(Hint::Number))))
    }));
    let always_hinted = version >= Version::V13_5;
    let announced = if always_hinted || hints.is_empty() { 0 } else { format::function::HINTS };

    out.varint(tables.string(&function.name));
    out.varint(tables.signature(function.body.args.iter().map(|&arg| function.ty(arg))));
    out.byte(format::function::ENTRY | announced);
    out.count(debug.begin(tables, function));
    if always_hinted || !hints.is_empty() {
        out.byte(attr::HINTS);
        tables.hints(out, &hints);
    }
    if version >= Version::V13_5 {
        // The attributes of the parameters.
        out.extend([attr::ARRAY, 0]);
    }
    let code = code::encode(function, tables, debug);
    out.count(code.len());
    out.extend_from_slice(&code);
}

/// Appends one item of the section of globals.
fn global(out: &mut Vec<u8>, global: &Global, tables: &mut Tables) {
    out.varint(tables.string(&global.name));
    out.varint(tables.ty(&Type::tile(global.elem, &[global.len])));
    out.varint(tables.constant(global.elem, &global.lanes));
    out.varint(global.alignment);
    if tables.version >= Version::V13_3 {
        out.extend([global.private, global.constant].map(u8::from));
    }
}
