//! Builds and runs small functions. Each op is located at the line of the test that asked for it.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use cutile_cpu::{Fault, Options, Program, Region};
use cutile_ir::{Opcode::*, *};
use std::sync::Arc;

pub struct Kernel {
    function: Function,
    open: Vec<Block>,
}

impl Kernel {
    pub fn new() -> Self {
        let function = Function { name: "test".into(), ..Function::default() };
        Self { function, open: vec![Block::default()] }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value).clone()
    }

    pub fn tile(&self, value: Value) -> TileType {
        self.ty(value).as_tile().unwrap().clone()
    }

    pub fn param(&mut self, lane: impl Into<Lane>) -> Value {
        let value = self.function.new_value(Type::scalar(lane));
        self.open[0].args.push(value);
        value
    }

    pub fn pointer(&mut self, elem: Elem) -> Value {
        self.param(Lane::Ptr(elem))
    }

    /// Appends an instruction, after `edit` has set its optional parts.
    #[track_caller]
    pub fn inst(
        &mut self,
        op: Opcode,
        ins: &[Value],
        types: &[Type],
        edit: impl FnOnce(&mut Inst),
    ) -> Values {
        let mut inst = self.start(op, ins, types);
        edit(&mut inst);
        let results = inst.results.clone();
        self.open.last_mut().unwrap().insts.push(inst);
        results
    }

    #[track_caller]
    fn start(&mut self, op: Opcode, ins: &[Value], types: &[Type]) -> Inst {
        let caller = std::panic::Location::caller();
        let locations = &mut self.function.locations;
        let subprogram = locations.add_subprogram(Subprogram {
            name: "test".into(),
            linkage_name: "test".into(),
            file: caller.file().into(),
            directory: concat!(env!("CARGO_MANIFEST_DIR"), "/..").into(),
            line: 1,
        });
        let (line, column) = (caller.line(), caller.column());
        let loc = locations.intern(Location::new(subprogram, line, column, Loc::UNKNOWN));
        let results = types.iter().map(|ty| self.function.new_value(ty.clone())).collect();
        Inst { results, ..Inst::new(op, ins, loc) }
    }

    #[track_caller]
    pub fn op(&mut self, op: Opcode, ins: &[Value], attrs: Attrs, ty: Type) -> Value {
        self.inst(op, ins, &[ty], |inst| inst.attrs = attrs)[0]
    }

    /// A signed op whose result has the type of its last operand.
    #[track_caller]
    pub fn same(&mut self, op: Opcode, ins: &[Value]) -> Value {
        self.op(op, ins, Attrs::signed(true), self.ty(ins[ins.len() - 1]))
    }

    /// An op that gives its first operand another shape.
    #[track_caller]
    pub fn shaped(&mut self, op: Opcode, ins: &[Value], shape: &[u32]) -> Value {
        self.op(op, ins, Attrs::default(), Type::tile(self.tile(ins[0]).lane, shape))
    }

    #[track_caller]
    pub fn compare(&mut self, predicate: Predicate, a: Value, b: Value) -> Value {
        let TileType { lane, shape } = self.tile(a);
        let op = if lane.elem().is_int() { CmpI } else { CmpF };
        let attrs = Attrs { ordered: true, ..Attrs::compare(predicate, true) };
        self.op(op, &[a, b], attrs, Type::tile(Elem::I1, &shape))
    }

    pub fn constant(&mut self, elem: Elem, shape: &[u32], lanes: &[u64]) -> Value {
        let lanes = lanes.iter().map(|&bits| numeric::truncate(elem, bits)).collect();
        self.op(Constant, &[], Payload::Constant(lanes).into(), Type::tile(elem, shape))
    }

    pub fn ints(&mut self, shape: &[u32], lanes: &[i32]) -> Value {
        self.constant(Elem::I32, shape, &Vec::from_iter(lanes.iter().map(|&lane| lane as u64)))
    }

    pub fn int(&mut self, value: i32) -> Value {
        self.ints(&[], &[value])
    }

    pub fn floats(&mut self, elem: Elem, shape: &[u32], lanes: &[f64]) -> Value {
        let bits = lanes.iter().map(|&lane| numeric::exact_float_bits(elem, lane).unwrap());
        self.constant(elem, shape, &Vec::from_iter(bits))
    }

    /// 0, 1, 2, ... in row-major order.
    pub fn iota(&mut self, shape: &[u32]) -> Value {
        let ty = Type::tile(Elem::I32, &[shape.iter().product()]);
        let line = self.op(Iota, &[], Attrs::default(), ty);
        self.shaped(Reshape, &[line], shape)
    }

    pub fn block_id(&mut self) -> Values {
        self.inst(BlockId, &[], &vec![Type::scalar(Elem::I32); 3], |_| {})
    }

    pub fn splat(&mut self, scalar: Value, shape: &[u32]) -> Value {
        let ones = self.shaped(Reshape, &[scalar], &vec![1; shape.len()]);
        self.shaped(Broadcast, &[ones], shape)
    }

    pub fn offset(&mut self, base: Value, offsets: Value) -> Value {
        let bases = self.splat(base, &self.tile(offsets).shape);
        self.op(Offset, &[bases, offsets], Attrs::default(), self.ty(bases))
    }

    /// An op on pointers that gives a tile and a token.
    #[track_caller]
    pub fn access(
        &mut self,
        op: Opcode,
        ins: &[Value],
        edit: impl FnOnce(&mut Inst),
    ) -> (Value, Value) {
        let TileType { lane, shape } = self.tile(ins[0]);
        let results = self.inst(op, ins, &[Type::tile(lane.elem(), &shape), Type::Token], edit);
        (results[0], results[1])
    }

    #[track_caller]
    pub fn load(&mut self, pointers: Value, token: Option<Value>) -> (Value, Value) {
        self.access(LoadPtr, &[pointers], |inst| inst.token = token)
    }

    #[track_caller]
    pub fn store(&mut self, pointers: Value, values: Value, token: Option<Value>) -> Value {
        self.inst(StorePtr, &[pointers, values], &[Type::Token], |inst| inst.token = token)[0]
    }

    #[track_caller]
    pub fn assert(&mut self, condition: Value, message: &str) {
        self.inst(Assert, &[condition], &[], |inst| {
            inst.attrs = Payload::Text(message.into()).into()
        });
    }

    /// A tensor whose extents and strides are given at run time, as `i64`.
    pub fn tensor(&mut self, base: Value, shape: &[u64], strides: &[u64]) -> Value {
        let mut ins = vec![base];
        ins.extend(shape.iter().chain(strides).map(|&n| self.constant(Elem::I64, &[], &[n])));
        let (elem, unknown) = (self.tile(base).lane.elem(), vec![None; shape.len()]);
        let ty = TensorType { elem, shape: unknown.clone(), strides: unknown };
        self.op(MakeTensor, &ins, Attrs::default(), Type::Tensor(Arc::new(ty)))
    }

    /// A partition padded with zero, unless `edit` says otherwise.
    pub fn view(&mut self, tensor: Value, tile: &[u32], edit: impl FnOnce(&mut ViewType)) -> Value {
        let Type::Tensor(ty) = self.ty(tensor) else { panic!("not a tensor") };
        let (kind, padding) = (ViewKind::Partition, Some(Padding::Zero));
        let axes = (0..tile.len() as u32).collect();
        let mut view = ViewType { kind, tile: tile.into(), tensor: ty, axes, padding };
        edit(&mut view);
        let op = match view.kind {
            ViewKind::Partition => MakePartition,
            ViewKind::Strided(_) => MakeStrided,
            ViewKind::GatherScatter(_) => MakeGatherScatter,
        };
        self.op(op, &[tensor], Attrs::default(), Type::View(Arc::new(view)))
    }

    #[track_caller]
    pub fn load_view(&mut self, view: Value, index: &[Value]) -> Value {
        let Type::View(ty) = self.ty(view) else { panic!("not a view") };
        let types = [Type::tile(ty.tensor.elem, &ty.tile), Type::Token];
        self.inst(LoadView, &[&[view], index].concat(), &types, |_| {})[0]
    }

    #[track_caller]
    pub fn store_view(&mut self, tile: Value, view: Value, index: &[Value]) {
        self.inst(StoreView, &[&[tile, view], index].concat(), &[Type::Token], |_| {});
    }

    /// A region whose `body` gives its terminator and that one's operands.
    pub fn region(
        &mut self,
        args: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> (Opcode, Vec<Value>),
    ) -> Block {
        let args: Values = args.iter().map(|ty| self.function.new_value(ty.clone())).collect();
        self.open.push(Block { args: args.clone(), insts: Vec::new() });
        let (op, operands) = body(self, &args);
        self.inst(op, &operands, &[], |_| {});
        self.open.pop().unwrap()
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// An `if` with no results and no `else`.
    #[track_caller]
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self) -> (Opcode, Vec<Value>)) {
        let regions =
            vec![self.region(&[], |k, _| body(k)), self.region(&[], |_, _| (Yield, vec![]))];
        self.inst(If, &[condition], &[], |inst| inst.regions = regions);
    }

    /// A `for` whose body takes the counter, then the carried values.
    #[track_caller]
    pub fn count(
        &mut self,
        range: [i32; 3],
        carried: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Values {
        let ins = [&range.map(|bound| self.int(bound)), carried].concat();
        let region = self.region(&self.types(&ins[2..]), |k, args| (Continue, body(k, args)));
        self.inst(For, &ins, &self.types(carried), |inst| inst.regions = vec![region])
    }

    /// A reduction, or a scan if `reverse` is given.
    pub fn fold(
        &mut self,
        ins: &[Value],
        axis: usize,
        reverse: Option<bool>,
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Values {
        let elems = Vec::from_iter(ins.iter().map(|&tile| self.tile(tile).lane.elem()));
        let args = Vec::from_iter(elems.iter().flat_map(|&elem| vec![Type::scalar(elem); 2]));
        let region = self.region(&args, |k, args| (Yield, body(k, args)));
        let mut shape = self.tile(ins[0]).shape;
        if reverse.is_none() {
            shape.remove(axis);
        }
        let types = Vec::from_iter(elems.iter().map(|&elem| Type::tile(elem, &shape)));
        self.inst(if reverse.is_some() { Scan } else { Reduce }, ins, &types, |inst| {
            inst.attrs = Payload::Identities(elems.iter().map(|&elem| (elem, 0)).collect()).into();
            (inst.attrs.axis, inst.attrs.reverse) = (axis as u32, reverse == Some(true));
            inst.regions = vec![region];
        })
    }

    pub fn finish(mut self) -> Function {
        self.inst(Return, &[], &[], |_| {});
        self.function.body = self.open.pop().unwrap();
        verify_function(&self.function).unwrap_or_else(|error| panic!("{error}"));
        self.function
    }

    pub fn program(self) -> Program {
        Program::new(&self.finish()).unwrap()
    }

    /// Runs one block, with a buffer for each pointer made so far, and gives the lanes of `value`.
    #[track_caller]
    pub fn try_eval(
        mut self,
        value: Value,
        inputs: &mut [&mut Buffer],
        options: &Options,
    ) -> Result<Vec<u64>, Fault> {
        let tile = self.tile(value);
        let (elem, len) = (tile.lane.elem(), tile.elements() as usize);
        let (base, offsets) = (self.pointer(elem), self.iota(&tile.shape));
        let pointers = self.offset(base, offsets);
        self.store(pointers, value, None);
        let mut out = Buffer::of(&vec![0u8; len * elem.bytes()]);
        let mut buffers = Vec::from_iter(inputs.iter_mut().map(|buffer| &mut **buffer));
        buffers.push(&mut out);
        run(&self.program(), [1, 1, 1], &mut buffers, options)?;
        let lane =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(out.read::<u8>().chunks(elem.bytes()).map(lane).collect())
    }

    #[track_caller]
    pub fn eval(self, value: Value) -> Vec<u64> {
        self.try_eval(value, &mut [], &Options::new()).unwrap_or_else(|fault| panic!("{fault}"))
    }

    #[track_caller]
    pub fn eval_ints(self, value: Value, inputs: &mut [&mut Buffer]) -> Vec<i32> {
        let lanes =
            self.try_eval(value, inputs, &Options::new()).unwrap_or_else(|fault| panic!("{fault}"));
        lanes.into_iter().map(|bits| bits as i32).collect()
    }
}

/// Aligned memory for a kernel.
pub struct Buffer {
    words: Vec<u64>,
    len: usize,
    pub writable: bool,
}

impl Buffer {
    pub fn of<T: Pod>(values: &[T]) -> Self {
        let len = size_of_val(values);
        let mut words = vec![0; len.div_ceil(8)];
        cast_slice_mut(&mut words)[..len].copy_from_slice(cast_slice::<T, u8>(values));
        Self { words, len, writable: true }
    }

    pub fn read<T: Pod>(&self) -> &[T] {
        cast_slice(&cast_slice::<u64, u8>(&self.words)[..self.len])
    }
}

/// Runs a program whose parameters are one pointer for each buffer.
pub fn run(
    program: &Program,
    grid: [u32; 3],
    buffers: &mut [&mut Buffer],
    options: &Options,
) -> Result<(), Fault> {
    let regions = Vec::from_iter(buffers.iter_mut().map(|buffer| Region {
        address: buffer.words.as_mut_ptr() as u64,
        len: buffer.len as u64,
        writable: buffer.writable,
    }));
    let args = Vec::from_iter(regions.iter().map(|region| region.address));
    // SAFETY: the buffers are borrowed mutably, and hold plain integers.
    unsafe { program.run(grid, &args, &regions, options) }
}

/// An edit that makes an access atomic across the device.
pub fn atomic(
    order: MemoryOrder,
    mode: Option<AtomicMode>,
    token: Option<Value>,
) -> impl FnOnce(&mut Inst) {
    move |inst| {
        inst.attrs = Attrs {
            order: Some(order),
            scope: Some(MemoryScope::Device),
            mode,
            ..Attrs::default()
        };
        inst.token = token;
    }
}

/// An endless supply of well-mixed bits.
pub fn noise(seed: u64) -> impl Iterator<Item = u64> {
    let step = |state: &u64| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407))
    };
    std::iter::successors(Some(seed), step).skip(1).map(|state| state ^ state >> 32)
}
