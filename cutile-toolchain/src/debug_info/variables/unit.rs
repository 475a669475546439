//! Writes the compilation unit of one kernel: its line table, its calls, and its variables.
//!
//! Each [`Span`] becomes a row of the line table, and a lexical block that lists all the locals which
//! are visible there. No two spans share that block. A debugger sets a line's breakpoint once in each
//! block, and must find every copy that `tileiras` made by unrolling a loop.

use super::{
    replace::Section,
    spans::Span,
    types::{Types, named, text},
};
use crate::debug_info::{CubinError, elf::File};
use cutile_ir::{
    Function, Loc, Location, Subprogram, SubprogramId,
    variables::{Frames, VariableId, VariableKind},
};
use gimli::{
    DebugAbbrev, DebugInfo, DwLang, DwTag, Encoding, Format, LineEncoding, LittleEndian,
    write::{
        Address, AttributeValue, DwarfUnit, EndianVec, Expression, FileId, LineProgram, LineString,
        Sections, Unit, UnitEntryId, Writer,
    },
};
use std::{collections::HashMap, ops::Range};

/// As `ptxas` writes them, so that whatever reads its DWARF can read ours.
const UNIT_ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 2, address_size: 8 };
const LINE_ENCODING: Encoding = Encoding { version: 3, ..UNIT_ENCODING };

/// NVIDIA's address class of global memory.
const GLOBAL_MEMORY: u8 = 5;

/// What is to be described.
pub(super) struct Kernel<'a> {
    pub function: &'a Function,
    pub frames: &'a Frames,
    /// The register that holds the address of the frame.
    pub register: u64,
    pub code_bytes: u64,
}

/// What the compiler's own unit says of itself. cuda-gdb treats a unit according to these.
pub(super) struct Origin {
    producer: Vec<u8>,
    language: DwLang,
}

impl Origin {
    pub fn of(file: &File<'_>) -> Result<Self, CubinError> {
        let info = DebugInfo::new(file.section(".debug_info")?, LittleEndian);
        let abbreviations = DebugAbbrev::new(file.section(".debug_abbrev")?, LittleEndian);
        let read = || {
            let header = info.units().next().ok()??;
            let abbreviations = header.abbreviations(&abbreviations).ok()?;
            let root = header.entry(&abbreviations, header.root_offset()).ok()?;
            match (root.attr_value(gimli::DW_AT_producer)?, root.attr_value(gimli::DW_AT_language)?)
            {
                (
                    gimli::AttributeValue::String(producer),
                    gimli::AttributeValue::Language(language),
                ) => Some(Self { producer: producer.to_vec(), language }),
                _ => None,
            }
        };
        read().ok_or_else(|| CubinError::new("its .debug_info names no producer and language"))
    }
}

/// A span, with the location of each call that it is in. The kernel's is first, and its own last.
struct Located {
    code: Range<u64>,
    calls: Vec<(Loc, Location)>,
}

/// The DWARF of `kernel`.
pub(super) fn write(
    kernel: &Kernel<'_>,
    origin: &Origin,
    spans: &[Span<'_>],
) -> Result<Sections<Section>, CubinError> {
    let locations = &kernel.function.locations;
    let has_files = locations.subprograms.iter().all(|subprogram| !subprogram.file.is_empty());
    let start = (locations.get(kernel.function.loc).filter(|_| has_files))
        .ok_or_else(|| CubinError::new("its kernel has no place in the source"))?;

    let mut dwarf = DwarfUnit::new(UNIT_ENCODING);
    let (lines, files) = line_program(kernel, start, spans);
    dwarf.unit.line_program = lines;

    let unit = &mut dwarf.unit;
    let mut tree = Tree { kernel, unit, files, types: Types::default(), helpers: HashMap::new() };
    tree.describe_unit(origin, start.subprogram);
    let entry = tree.kernel_entry(start.subprogram);
    let locate = |span: &Span<'_>| Located {
        code: span.code.clone(),
        calls: locations.calls_to(span.mark.loc),
    };
    tree.fill_call(entry, &Vec::from_iter(spans.iter().map(locate)), 0);

    let mut sections = Sections::new(Section::new());
    dwarf.write(&mut sections).map_err(CubinError::new)?;
    Ok(sections)
}

/// The line table, and the file in it of each subprogram. The code before the first span is the
/// prologue, which lies on the line of `start`.
fn line_program(
    kernel: &Kernel<'_>,
    start: &Location,
    spans: &[Span<'_>],
) -> (LineProgram, Vec<FileId>) {
    let locations = &kernel.function.locations;
    let string = |text: &str| LineString::String(text.into());
    // This version of the table leaves out its first directory and file, so any will do.
    let mut program = LineProgram::new(
        LINE_ENCODING,
        LineEncoding::default(),
        string("."),
        None,
        string("."),
        None,
    );
    let add_file = |Subprogram { file, directory, .. }: &Subprogram| {
        let directory = match directory.is_empty() {
            true => program.default_directory(),
            false => program.add_directory(string(directory)),
        };
        program.add_file(string(file), directory, None)
    };
    let files: Vec<FileId> = locations.subprograms.iter().map(add_file).collect();

    program.begin_sequence(Some(address(0)));
    let marked = spans.iter().filter_map(|Span { code, mark, .. }| {
        Some((code.start, locations.get(mark.loc)?, mark.is_statement))
    });
    for (number, (offset, location, is_statement)) in
        [(0, start, true)].into_iter().chain(marked).enumerate()
    {
        let row = program.row();
        row.address_offset = offset;
        row.file = files[location.subprogram.0 as usize];
        row.line = location.line.into();
        row.is_statement = is_statement;
        row.prologue_end = number == 1;
        program.generate_row();
    }
    program.end_sequence(kernel.code_bytes);
    (program, files)
}

/// The entries of the unit, as they grow.
struct Tree<'a> {
    kernel: &'a Kernel<'a>,
    unit: &'a mut Unit,
    /// The file of each subprogram.
    files: Vec<FileId>,
    types: Types,
    /// The entry that all calls of a helper refer to.
    helpers: HashMap<SubprogramId, UnitEntryId>,
}

impl<'a> Tree<'a> {
    fn subprogram(&self, id: SubprogramId) -> &'a Subprogram {
        &self.kernel.function.locations.subprograms[id.0 as usize]
    }

    fn file(&self, id: SubprogramId) -> AttributeValue {
        AttributeValue::FileIndex(Some(self.files[id.0 as usize]))
    }

    fn describe_unit(&mut self, origin: &Origin, kernel: SubprogramId) {
        let Subprogram { file, directory, .. } = self.subprogram(kernel);
        let root = self.unit.get_mut(self.unit.root());
        root.set(gimli::DW_AT_producer, AttributeValue::String(origin.producer.clone()));
        root.set(gimli::DW_AT_language, AttributeValue::Language(origin.language));
        root.set(gimli::DW_AT_name, text(file));
        if !directory.is_empty() {
            root.set(gimli::DW_AT_comp_dir, text(directory));
        }
    }

    /// A new entry with the name and the place of a subprogram.
    fn declare(&mut self, subprogram: SubprogramId) -> UnitEntryId {
        let Subprogram { name, line, .. } = self.subprogram(subprogram);
        let file = self.file(subprogram);
        let id = named(self.unit, gimli::DW_TAG_subprogram, name);
        self.unit.get_mut(id).set(gimli::DW_AT_decl_file, file);
        self.unit.get_mut(id).set(gimli::DW_AT_decl_line, AttributeValue::Udata((*line).into()));
        id
    }

    /// The debugger finds the places of the kernel's registers by its linkage name.
    fn kernel_entry(&mut self, subprogram: SubprogramId) -> UnitEntryId {
        let id = self.declare(subprogram);
        self.cover(id, 0..self.kernel.code_bytes);
        let mut frame_base = Expression::new();
        frame_base.op(gimli::DW_OP_call_frame_cfa);
        let entry = self.unit.get_mut(id);
        entry.set(gimli::DW_AT_frame_base, AttributeValue::Exprloc(frame_base));
        entry.set(gimli::DW_AT_MIPS_linkage_name, text(&self.kernel.function.name));
        entry.set(gimli::DW_AT_external, AttributeValue::Flag(true));
        id
    }

    /// The entry for a call of `helper` from `site`.
    fn call_entry(
        &mut self,
        parent: UnitEntryId,
        site: &Location,
        helper: SubprogramId,
    ) -> UnitEntryId {
        if !self.helpers.contains_key(&helper) {
            let id = self.declare(helper);
            self.unit
                .get_mut(id)
                .set(gimli::DW_AT_inline, AttributeValue::Inline(gimli::DW_INL_inlined));
            self.helpers.insert(helper, id);
        }
        let file = self.file(site.subprogram);
        let id = self.unit.add(parent, gimli::DW_TAG_inlined_subroutine);
        let entry = self.unit.get_mut(id);
        entry.set(gimli::DW_AT_abstract_origin, AttributeValue::UnitRef(self.helpers[&helper]));
        entry.set(gimli::DW_AT_call_file, file);
        entry.set(gimli::DW_AT_call_line, AttributeValue::Udata(site.line.into()));
        id
    }

    /// Gives the entry of a call its parameters and its blocks. `spans` are all in that call, which is
    /// at `depth` in their lists.
    fn fill_call(&mut self, call: UnitEntryId, spans: &[Located], depth: usize) {
        let variables = &self.kernel.function.variables;
        let visible = |span: &Located| variables.visible(span.calls[depth].1.scope).iter().copied();
        let is_parameter = |&id: &VariableId| variables.get(id).kind == VariableKind::Parameter;
        let parameters =
            Vec::from_iter(spans.iter().take(1).flat_map(visible).filter(is_parameter));
        for &parameter in &parameters {
            self.variable(call, gimli::DW_TAG_formal_parameter, parameter);
        }

        // The helper that a span is in, and the call of it.
        let inner_call =
            |span: &Located| Some((span.calls.get(depth + 1)?.1.subprogram, span.calls[depth]));
        for run in spans.chunk_by(|a, b| inner_call(a).is_some() && inner_call(a) == inner_call(b))
        {
            let code = run[0].code.start..run[run.len() - 1].code.end;
            // A parameter whose type has changed since the call began counts as a local.
            let locals = Vec::from_iter(visible(&run[0]).filter(|id| !parameters.contains(id)));
            let block = self.block(call, code.clone(), &locals);
            if let Some((helper, (_, site))) = inner_call(&run[0]) {
                let inner = self.call_entry(block, &site, helper);
                self.cover(inner, code);
                self.fill_call(inner, run, depth + 1);
            }
        }
    }

    fn block(
        &mut self,
        parent: UnitEntryId,
        code: Range<u64>,
        locals: &[VariableId],
    ) -> UnitEntryId {
        let block = self.unit.add(parent, gimli::DW_TAG_lexical_block);
        self.cover(block, code);
        // A local that has the name of an earlier one hides it.
        let name = |id: VariableId| &self.kernel.function.variables.get(id).name;
        let is_hidden =
            |at: usize| locals[at + 1..].iter().any(|&later| name(later) == name(locals[at]));
        let shown = Vec::from_iter((0..locals.len()).filter(|&at| !is_hidden(at)));
        for at in shown {
            self.variable(block, gimli::DW_TAG_variable, locals[at]);
        }
        // gdb drops a block that declares nothing. It lists no typedef among the locals.
        if locals.is_empty() {
            let filler = self.unit.add(block, gimli::DW_TAG_typedef);
            self.unit.get_mut(filler).set(gimli::DW_AT_name, text("{no locals}"));
        }
        block
    }

    fn variable(&mut self, parent: UnitEntryId, tag: DwTag, id: VariableId) {
        let variable = self.kernel.function.variables.get(id);
        let ty = self.types.entry(self.unit, &variable.ty);
        let place = in_frame(self.kernel.register, self.kernel.frames.offset(id));
        let entry = self.unit.add(parent, tag);
        let entry = self.unit.get_mut(entry);
        entry.set(gimli::DW_AT_name, text(&variable.name));
        entry.set(gimli::DW_AT_decl_line, AttributeValue::Udata(variable.line.into()));
        entry.set(gimli::DW_AT_type, AttributeValue::UnitRef(ty));
        entry.set(gimli::DW_AT_address_class, AttributeValue::Data1(GLOBAL_MEMORY));
        entry.set(gimli::DW_AT_location, AttributeValue::Exprloc(place));
    }

    /// Says which code an entry is for.
    fn cover(&mut self, id: UnitEntryId, code: Range<u64>) {
        let entry = self.unit.get_mut(id);
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(address(code.start)));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Address(address(code.end)));
    }
}

/// The address of the instruction that is `offset` bytes into the kernel.
fn address(offset: u64) -> Address {
    Address::Symbol { symbol: 0, addend: offset as i64 }
}

/// The place `offset` bytes after the address in `register`. gimli's own op takes only 16-bit registers.
fn in_frame(register: u64, offset: u64) -> Expression {
    let mut bytes = EndianVec::new(LittleEndian);
    let written = (bytes.write_u8(gimli::DW_OP_bregx.0))
        .and_then(|()| bytes.write_uleb128(register))
        .and_then(|()| bytes.write_sleb128(offset as i64));
    written.expect("a vector takes any bytes");
    Expression::raw(bytes.into_vec())
}
