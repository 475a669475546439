//! Reads a cubin's DWARF with gimli, and looks things up in it as a debugger does.

use gimli::{AttributeValue, DwAt, DwTag, EndianSlice, LittleEndian, Reader, UnitOffset};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use std::{collections::HashMap, ops::Range};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Where the kernel is taken to be loaded. An address that lacks its relocation lies far below.
const BASE: u64 = 0x7000_0000;

/// A row of the line table at which a debugger can stop.
#[derive(Clone, Copy, Debug)]
pub struct Statement {
    /// In the kernel.
    pub offset: u64,
    pub line: u32,
    pub ends_prologue: bool,
}

/// One function on the stack.
#[derive(Clone, Debug)]
pub struct Frame {
    pub function: String,
    pub line: u32,
    pub arguments: Vec<Variable>,
    pub locals: Vec<Variable>,
    /// The innermost lexical block.
    pub block: Option<UnitOffset>,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub ty: Type,
    /// It lies `offset` bytes after the address in this PTX register.
    pub register: String,
    pub offset: usize,
}

#[derive(Clone, Debug)]
pub enum Type {
    Number { name: String, encoding: gimli::DwAte, bytes: usize },
    Pointer { name: String },
    Array { item: Box<Type>, len: usize, stride: usize },
    Struct { name: String, bytes: usize, fields: Vec<(String, usize, Type)> },
    Alias { name: String, of: Box<Type> },
}

impl Type {
    /// What `whatis` says.
    pub fn name(&self) -> String {
        match self {
            Self::Array { item, len, .. } => format!("[{}; {len}]", item.name()),
            Self::Number { name, .. }
            | Self::Pointer { name }
            | Self::Struct { name, .. }
            | Self::Alias { name, .. } => name.clone(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Number { bytes, .. } | Self::Struct { bytes, .. } => *bytes,
            Self::Pointer { .. } => 8,
            Self::Array { len, stride, .. } => len * stride,
            Self::Alias { of, .. } => of.bytes(),
        }
    }

    /// The field or the item that `step` names, and its offset.
    pub fn part(&self, step: &str) -> (usize, &Self) {
        match self {
            Self::Alias { of, .. } => of.part(step),
            Self::Array { item, len, stride } => {
                (step.parse::<usize>().ok().filter(|index| index < len).unwrap() * stride, item)
            }
            Self::Struct { fields, .. } => {
                let field = fields.iter().find(|(name, ..)| name.trim_start_matches("__") == step);
                field.map(|(_, offset, ty)| (*offset, ty)).expect("a field")
            }
            Self::Number { .. } | Self::Pointer { .. } => panic!("{self:?} has no `{step}`"),
        }
    }

    /// Every number in a value that begins at `memory`, in order.
    pub fn numbers(&self, memory: &[u8]) -> Vec<f64> {
        match self {
            Self::Alias { of, .. } => of.numbers(memory),
            Self::Array { item, len, stride } => {
                (0..*len).flat_map(|index| item.numbers(&memory[index * stride..])).collect()
            }
            Self::Struct { fields, .. } => {
                fields.iter().flat_map(|(_, offset, ty)| ty.numbers(&memory[*offset..])).collect()
            }
            Self::Pointer { .. } => vec![number(memory, gimli::DW_ATE_unsigned, 8)],
            Self::Number { encoding, bytes, .. } => vec![number(memory, *encoding, *bytes)],
        }
    }
}

fn number(memory: &[u8], encoding: gimli::DwAte, bytes: usize) -> f64 {
    let bits = Bytes::new(memory, LittleEndian).read_uint(bytes).unwrap();
    let unused = 64 - 8 * bytes;
    match (encoding, bytes) {
        (gimli::DW_ATE_float, 4) => f32::from_bits(bits as u32).into(),
        (gimli::DW_ATE_float, 8) => f64::from_bits(bits),
        (gimli::DW_ATE_signed, _) => ((bits << unused) as i64 >> unused) as f64,
        (gimli::DW_ATE_unsigned | gimli::DW_ATE_boolean, _) => bits as f64,
        _ => panic!("no debugger shows {bytes} bytes as {encoding}"),
    }
}

/// An entry of `.debug_info`, with its own copy of all that it says.
#[derive(Default)]
struct Entry {
    tag: Option<DwTag>,
    texts: HashMap<DwAt, String>,
    numbers: HashMap<DwAt, u64>,
    /// Its `DW_AT_type` or `DW_AT_abstract_origin`.
    refers_to: Option<UnitOffset>,
    location: Vec<u8>,
    children: Vec<UnitOffset>,
}

impl Entry {
    fn name(&self) -> String {
        self.texts[&gimli::DW_AT_name].clone()
    }

    fn number(&self, name: DwAt) -> usize {
        self.numbers[&name] as usize
    }

    fn code(&self) -> Option<Range<u64>> {
        Some(*self.numbers.get(&gimli::DW_AT_low_pc)?..self.numbers[&gimli::DW_AT_high_pc])
    }
}

/// The DWARF of a cubin that has one kernel.
pub struct Program {
    pub statements: Vec<Statement>,
    entries: HashMap<UnitOffset, Entry>,
    kernel: UnitOffset,
}

impl Program {
    pub fn read(cubin: &[u8], symbol: &str) -> Self {
        let file = object::read::elf::ElfFile64::parse(cubin).unwrap();
        let load = |id: gimli::SectionId| Ok::<_, ()>(relocated(&file, id.name(), symbol));
        let sections = gimli::DwarfSections::load(load).unwrap();
        let dwarf = sections.borrow(|bytes| Bytes::new(bytes, LittleEndian));
        let unit = dwarf.unit(dwarf.units().next().unwrap().unwrap()).unwrap();

        let mut statements = Vec::new();
        let mut rows = unit.line_program.clone().unwrap().rows();
        while let Some((_, row)) = rows.next_row().unwrap() {
            if row.is_stmt() && !row.end_sequence() {
                let line = row.line().unwrap().get() as u32;
                let offset = row.address() - BASE;
                statements.push(Statement { offset, line, ends_prologue: row.prologue_end() });
            }
        }

        let mut entries = HashMap::new();
        copy_entries(unit.entries_tree(None).unwrap().root().unwrap(), &mut entries);
        let is_kernel = |entry: &Entry| {
            entry.texts.get(&gimli::DW_AT_MIPS_linkage_name).is_some_and(|name| name == symbol)
        };
        let (&kernel, _) = entries.iter().find(|(_, entry)| is_kernel(entry)).unwrap();
        Self { statements, entries, kernel }
    }

    /// The statements at which `break FILE:LINE` stops. gdb takes only the first in each block.
    pub fn breakpoints(&self, line: u32) -> Vec<Statement> {
        let mut found =
            Vec::from_iter(self.statements.iter().copied().filter(|it| it.line == line));
        let mut blocks = Vec::new();
        found.retain(|statement| {
            let block = self.stack(statement)[0].block;
            let is_new = !blocks.contains(&block);
            blocks.push(block);
            is_new
        });
        found
    }

    /// What `backtrace` shows at `statement`: the innermost frame first.
    pub fn stack(&self, statement: &Statement) -> Vec<Frame> {
        let new_frame = |function| Frame {
            function,
            line: statement.line,
            arguments: Vec::new(),
            locals: Vec::new(),
            block: None,
        };
        let mut stack = vec![new_frame(self.entries[&self.kernel].name())];
        let mut scope = Some(self.kernel);
        while let Some(offset) = scope.take() {
            let entry = &self.entries[&offset];
            match entry.tag {
                Some(gimli::DW_TAG_inlined_subroutine) => {
                    stack[0].line = entry.number(gimli::DW_AT_call_line) as u32;
                    stack.insert(0, new_frame(self.entries[&entry.refers_to.unwrap()].name()));
                }
                Some(gimli::DW_TAG_lexical_block) => stack[0].block = Some(offset),
                _ => {}
            }
            for &child_offset in &entry.children {
                let child = &self.entries[&child_offset];
                match child.tag {
                    Some(gimli::DW_TAG_formal_parameter) => {
                        stack[0].arguments.push(self.variable(child))
                    }
                    Some(gimli::DW_TAG_variable) => stack[0].locals.push(self.variable(child)),
                    _ if child.code().is_some_and(|it| it.contains(&(BASE + statement.offset))) => {
                        assert_eq!(scope.replace(child_offset), None, "two scopes overlap");
                    }
                    _ => {}
                }
            }
        }
        stack
    }

    fn variable(&self, entry: &Entry) -> Variable {
        assert_eq!(entry.number(gimli::DW_AT_address_class), 5, "global memory");
        let mut location = Bytes::new(&entry.location, LittleEndian);
        assert_eq!(location.read_u8().unwrap(), gimli::DW_OP_bregx.0);
        let register = location.read_uleb128().unwrap().to_be_bytes();
        Variable {
            name: entry.name(),
            ty: self.type_of(entry),
            register: str::from_utf8(&register).unwrap().trim_start_matches('\0').into(),
            offset: location.read_sleb128().unwrap().try_into().unwrap(),
        }
    }

    fn type_of(&self, owner: &Entry) -> Type {
        let entry = &self.entries[&owner.refers_to.unwrap()];
        let mut children = entry.children.iter().map(|child| &self.entries[child]);
        match entry.tag.unwrap() {
            gimli::DW_TAG_base_type => Type::Number {
                name: entry.name(),
                encoding: gimli::DwAte(entry.number(gimli::DW_AT_encoding) as u8),
                bytes: entry.number(gimli::DW_AT_byte_size),
            },
            gimli::DW_TAG_pointer_type => Type::Pointer { name: entry.name() },
            gimli::DW_TAG_typedef => {
                Type::Alias { name: entry.name(), of: self.type_of(entry).into() }
            }
            gimli::DW_TAG_array_type => {
                let item = self.type_of(entry);
                let stride = entry.numbers.get(&gimli::DW_AT_byte_stride);
                Type::Array {
                    len: children.next().unwrap().number(gimli::DW_AT_count),
                    stride: stride.map_or(item.bytes(), |&stride| stride as usize),
                    item: item.into(),
                }
            }
            _ => {
                let field = |it: &Entry| {
                    (it.name(), it.number(gimli::DW_AT_data_member_location), self.type_of(it))
                };
                let bytes = entry.number(gimli::DW_AT_byte_size);
                Type::Struct { name: entry.name(), bytes, fields: children.map(field).collect() }
            }
        }
    }
}

/// A section, as it is once the kernel `symbol` has been loaded at [`BASE`].
fn relocated(file: &object::read::elf::ElfFile64<'_>, name: &str, symbol: &str) -> Vec<u8> {
    let Some(section) = file.section_by_name(name) else { return Vec::new() };
    let mut bytes = section.data().unwrap().to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(target) = relocation.target() else {
            panic!("{relocation:?}")
        };
        assert_eq!(file.symbol_by_index(target).unwrap().name(), Ok(symbol));
        let place = bytes[offset as usize..].first_chunk_mut().unwrap();
        let addend = match relocation.has_implicit_addend() {
            true => u64::from_le_bytes(*place),
            false => relocation.addend() as u64,
        };
        *place = (BASE + addend).to_le_bytes();
    }
    bytes
}

fn copy_entries(
    node: gimli::EntriesTreeNode<'_, '_, Bytes<'_>>,
    entries: &mut HashMap<UnitOffset, Entry>,
) -> UnitOffset {
    let offset = node.entry().offset();
    let mut entry = Entry { tag: Some(node.entry().tag()), ..Entry::default() };
    for attribute in node.entry().attrs() {
        let name = attribute.name();
        match attribute.raw_value() {
            AttributeValue::String(text) => {
                _ = entry.texts.insert(name, text.to_string_lossy().into())
            }
            AttributeValue::UnitRef(other) => entry.refers_to = Some(other),
            AttributeValue::Block(bytes) => entry.location = bytes.to_vec(),
            AttributeValue::Addr(address) => _ = entry.numbers.insert(name, address),
            value => entry.numbers.extend(value.udata_value().map(|number| (name, number))),
        }
    }
    let mut children = node.children();
    while let Some(child) = children.next().unwrap() {
        entry.children.push(copy_entries(child, entries));
    }
    entries.insert(offset, entry);
    offset
}
