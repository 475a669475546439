//! A debugger's session, without a GPU.
//!
//! The CPU executor runs the very bytecode that a cubin was compiled from, in any order that its tokens
//! allow. At each mark the block's frame is copied, and that copy is read as the cubin's DWARF directs.

use super::dwarf::{Frame, Program, Statement, Type};
use cutile_cpu::{Options, Region};
use cutile_ir::{
    Builder, Elem, Function, Inst, Opcode, Payload, bytecode, passes::record, variables::Mark,
};
use cutile_runtime::Compiled;
use cutile_toolchain::{Compiler, Settings, cache::Entry, debug_info::Cubin};
use std::{
    collections::HashMap,
    fs, slice,
    sync::{Arc, Mutex},
    time::Duration,
};

/// Room for the variables of any kernel here.
const FRAME_BYTES: usize = 1 << 19;

/// A block, as it is about to begin a line.
pub struct Stop {
    pub block: usize,
    pub statement: Statement,
    /// The innermost frame first.
    pub stack: Vec<Frame>,
    memory: Arc<[u8]>,
}

impl Stop {
    pub fn line(&self) -> u32 {
        self.statement.line
    }

    /// The same stop, with the caller's frame selected.
    pub fn up(&self) -> Self {
        Self { stack: self.stack[1..].to_vec(), memory: self.memory.clone(), ..*self }
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.stack[0].arguments.iter().map(|variable| &*variable.name).collect()
    }

    pub fn locals(&self) -> Vec<&str> {
        self.stack[0].locals.iter().map(|variable| &*variable.name).collect()
    }

    /// The numbers in an expression such as `pair.1[3]`.
    pub fn print(&self, expression: &str) -> Vec<f64> {
        let (offset, ty) = self.find(expression);
        ty.numbers(&self.memory[offset..])
    }

    pub fn whatis(&self, expression: &str) -> String {
        self.find(expression).1.name()
    }

    fn find(&self, expression: &str) -> (usize, &Type) {
        let mut steps = expression.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let name = steps.next().unwrap();
        let Frame { locals, arguments, .. } = &self.stack[0];
        let variable = locals.iter().chain(arguments).find(|variable| variable.name == name);
        let variable = variable.unwrap_or_else(|| panic!("no `{name}` on line {}", self.line()));
        steps.fold((variable.offset, &variable.ty), |(offset, ty), step| {
            let (within, part) = ty.part(step);
            (offset + within, part)
        })
    }
}

/// The arguments of a launch, and the memory that they point to.
#[derive(Default)]
pub struct Arguments {
    words: Vec<u64>,
    buffers: Vec<Vec<u128>>,
}

impl Arguments {
    pub fn word(mut self, word: u64) -> Self {
        self.words.push(word);
        self
    }

    /// A row-major tensor with these bytes, and then zeros.
    pub fn tensor(mut self, shape: &[u64], bytes: impl IntoIterator<Item = u8>) -> Self {
        let mut bytes = Vec::from_iter(bytes);
        bytes.resize(8 * shape.iter().product::<u64>().next_multiple_of(2) as usize, 0);
        let address =
            self.buffer(bytes.as_chunks().0.iter().map(|&it| u128::from_le_bytes(it)).collect());
        self.words.push(address);
        self.words.extend(shape);
        self.words.extend((1..=shape.len()).map(|next| shape[next..].iter().product::<u64>()));
        self
    }

    /// What a kernel with checks gets after its own: an empty fault record, and a number for them.
    pub fn fault_record(mut self) -> Self {
        let address = self.buffer(vec![0; 4]);
        // The record says where it is, in its first word.
        self.buffers.last_mut().unwrap()[0] = u128::from(address) << (64 * record::ADDRESS);
        self.word(address).word(0)
    }

    fn buffer(&mut self, mut buffer: Vec<u128>) -> u64 {
        let address = buffer.as_mut_ptr() as u64;
        self.buffers.push(buffer);
        address
    }
}

pub struct Session {
    /// Those of each block are in the order in which `step` would make them.
    pub stops: Vec<Stop>,
}

impl Session {
    /// Runs `blocks` along x, with a pool of three frames of which only the middle one is free.
    pub fn run(compiled: &Compiled, blocks: u32, mut arguments: Arguments) -> Self {
        let entry = Entry::decode(&fs::read(compiled.cache_path().unwrap()).unwrap()).unwrap();
        let program = Program::read(compiled.cubin(), compiled.symbol());
        let statements = statements_by_mark(&entry, &program);
        let mut function = bytecode::read(&entry.key.bytecode).unwrap().0.functions.remove(0);
        function.rewrite_op(Opcode::AtomicRmw, print_if_a_mark);

        let frame = arguments.buffer(vec![0; FRAME_BYTES / 16]);
        let table = vec![u128::from(frame) << 64, 0];
        let pool = arguments.buffer(table.clone());
        arguments.words.extend([pool, 3]);

        let copies = Arc::new(Mutex::new(Vec::new()));
        let printer_copies = copies.clone();
        let options = Options::new().shuffle(1).on_print(move |text| {
            let numbers = Vec::from_iter(text.split(' ').map(|it| it.parse::<u64>().unwrap()));
            assert_eq!(numbers[2], frame, "a block runs without the free frame");
            // SAFETY: that is a whole frame, and the one thread that runs blocks is in here.
            let frame = unsafe { slice::from_raw_parts(numbers[2] as *const u8, FRAME_BYTES) };
            printer_copies.lock().unwrap().push((numbers[0], numbers[1], Arc::<[u8]>::from(frame)));
        });
        let region = |buffer: &mut Vec<u128>| Region {
            address: buffer.as_mut_ptr() as u64,
            len: 16 * buffer.len() as u64,
            writable: true,
        };
        let memory = Vec::from_iter(arguments.buffers.iter_mut().map(region));
        let executable = cutile_cpu::Program::new(&function).unwrap();
        // SAFETY: the regions are whole buffers of ours, and any bytes are valid in them.
        unsafe { executable.run([blocks, 1, 1], &arguments.words, &memory, &options) }.unwrap();
        assert_eq!(arguments.buffers[memory.len() - 1], table, "a block kept its frame");

        let stop = |(mark, block, memory): (u64, u64, _)| {
            let statement = *statements.get(&(mark as u32))?;
            Some(Stop {
                block: block as usize,
                statement,
                stack: program.stack(&statement),
                memory,
            })
        };
        let stops = copies.lock().unwrap().drain(..).filter_map(stop).collect();
        Self { stops }
    }

    /// The stops of one block.
    pub fn of(&self, block: usize) -> impl Iterator<Item = &Stop> {
        self.stops.iter().filter(move |stop| stop.block == block)
    }

    /// The stops of one block on one line.
    pub fn at(&self, block: usize, line: u32) -> Vec<&Stop> {
        self.of(block).filter(|stop| stop.line() == line).collect()
    }
}

/// Finds the mark that each statement's instruction belongs to, in the cubin as `tileiras` wrote it.
fn statements_by_mark(entry: &Entry, program: &Program) -> HashMap<u32, Statement> {
    let compiler = Compiler::new(Settings::from_env().unwrap());
    let run = compiler.run(&entry.key.bytecode, &entry.key.flags, Duration::MAX).unwrap();
    let plain = Cubin::parse(&run.result.unwrap()).unwrap();
    let with_mark = |statement: &Statement| {
        let line = plain.kernels()[0].frames_at(statement.offset)[0].line;
        (line.checked_sub(Mark::FIRST_LINE).expect("a statement begins at a mark"), *statement)
    };
    program.statements[1..].iter().map(with_mark).collect()
}

/// Makes a mark print its number, its block and its frame.
fn print_if_a_mark(b: &mut Builder<'_>, swap: Inst) {
    if !is_mark(b.function(), &swap) {
        return b.push(swap);
    }
    let scalar = cutile_ir::Type::scalar(Elem::I32);
    let block = b.emit(b.inst(Opcode::BlockId, &[]), vec![scalar; 3])[0];
    let frame = b.bitcast(swap.operands[0], Elem::I64);
    b.push(Inst {
        op: Opcode::Print,
        operands: [swap.operands[1], block, frame][..].into(),
        attrs: Payload::Text("%d %d %lld".into()).into(),
        results: swap.results[1..].into(),
        ..swap
    });
}

fn is_mark(function: &Function, inst: &Inst) -> bool {
    function.locations.get(inst.loc).is_some_and(|location| location.line >= Mark::FIRST_LINE)
}
