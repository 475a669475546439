//! Kernels for tests, built without the front end.

use crate::symbol::{GenericArg, mangle};
use cutile_ir::{
    Attrs, Block, Elem, Function, Inst, Lane, Loc, Location, Opcode, Payload, Subprogram,
    SubprogramId, Type, Value,
};

/// The source that [`Sample`] is located in, when its `first_line` is 1.
pub const SOURCE: &str = "\
fn scale(x: Ptr<f32>) {
    let at = x + iota();
    let tile = at.load();
    at.store(times(tile));
}
fn times(tile: Tile<f32>) -> Tile<f32> {
    tile * FACTOR
}
";

/// A kernel that multiplies a tile by a constant, in an inlined helper.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub path: &'a [&'a str],
    pub generics: &'a [GenericArg<'a>],
    pub helper: &'a str,
    pub directory: &'a str,
    pub file: &'a str,
    pub first_line: u32,
    pub factor: f32,
    pub elements: u32,
    /// If not, the result goes through a second pointer, once the whole tile has been loaded.
    pub in_place: bool,
    /// The text of an assertion and of a print, if it is to have them.
    pub messages: Option<[&'a str; 2]>,
}

impl Default for Sample<'_> {
    fn default() -> Self {
        Self {
            path: &["app", "kernels", "scale"],
            generics: &[GenericArg::Type("f32"), GenericArg::Int(128)],
            helper: "times",
            directory: "/project",
            file: "src/kernels.rs",
            first_line: 1,
            factor: 3.0,
            elements: 128,
            in_place: true,
            messages: None,
        }
    }
}

impl Sample<'_> {
    pub fn build(self) -> Function {
        let mut k = Builder::new(self);
        let helper = k.subprogram(self.helper, &mangle(&[self.path[0], self.helper], &[], ""), 6);
        let shape = [self.elements];
        let floats = Type::tile(Elem::F32, &shape);
        k.move_to(2, 14);
        let at = k.pointers(Elem::F32, &shape);
        k.move_to(3, 16);
        let tile = k.load(at, floats.clone());
        let loaded = k.insts.last().unwrap().results[1];
        let call = k.move_to(4, 14);
        k.loc = k.locate(helper, 7, 5, call);
        let factor = k.splat(self.factor.to_bits().into(), floats.clone());
        let product = k.op(Opcode::MulF, &[tile, factor], floats);
        k.move_to(4, 5);
        let to = if self.in_place { at } else { k.pointers(Elem::F32, &shape) };
        k.op(Opcode::StorePtr, &[to, product], Type::Token);
        k.insts.last_mut().unwrap().token = (!self.in_place).then_some(loaded);
        if let Some([assertion, print]) = self.messages {
            let condition = k.function.new_value(Type::scalar(Elem::I1));
            k.function.body.args.push(condition);
            let attrs = Payload::Text(assertion.into()).into();
            k.insts.push(Inst { attrs, ..Inst::new(Opcode::Assert, &[condition], k.loc) });
            let attrs = Payload::Text(print.into()).into();
            k.build(|b| b.op(Opcode::Print, &[], attrs, Type::Token));
        }
        k.finish()
    }

    /// In place of the multiplication, the product of two square `f32` matrices.
    pub fn build_mma(self, size: u32) -> Function {
        let mut k = Builder::new(self);
        let shape = [size, size];
        let floats = Type::tile(Elem::F32, &[size, size]);
        k.move_to(3, 16);
        let at = [(); 3].map(|()| k.pointers(Elem::F32, &shape));
        let tiles = at.map(|at| k.load(at, floats.clone()));
        k.move_to(4, 14);
        let product = k.op(Opcode::MmaF, &tiles, floats);
        k.op(Opcode::StorePtr, &[at[2], product], Type::Token);
        k.finish()
    }
}

struct Builder<'a> {
    sample: Sample<'a>,
    function: Function,
    insts: Vec<Inst>,
    loc: Loc,
}

impl<'a> Builder<'a> {
    fn new(sample: Sample<'a>) -> Self {
        let name = mangle(sample.path, sample.generics, "a16");
        let function = Function { name: name.clone(), ..Function::default() };
        let mut builder = Self { sample, function, insts: Vec::new(), loc: Loc::UNKNOWN };
        builder.subprogram(sample.path.last().unwrap(), &name, 1);
        builder.function.loc = builder.move_to(1, 1);
        builder
    }

    fn subprogram(&mut self, name: &str, linkage_name: &str, line: u32) -> SubprogramId {
        self.function.locations.add_subprogram(Subprogram {
            name: name.into(),
            linkage_name: linkage_name.into(),
            file: self.sample.file.into(),
            directory: self.sample.directory.into(),
            line: self.sample.first_line - 1 + line,
        })
    }

    fn locate(&mut self, subprogram: SubprogramId, line: u32, column: u32, caller: Loc) -> Loc {
        let line = self.sample.first_line - 1 + line;
        self.function.locations.intern(Location::new(subprogram, line, column, caller))
    }

    fn move_to(&mut self, line: u32, column: u32) -> Loc {
        self.loc = self.locate(SubprogramId(0), line, column, Loc::UNKNOWN);
        self.loc
    }

    fn build(&mut self, build: impl FnOnce(&mut cutile_ir::Builder<'_>) -> Value) -> Value {
        let mut b = cutile_ir::Builder::new(&mut self.function, self.loc);
        let value = build(&mut b);
        self.insts.extend(b.finish());
        value
    }

    fn op(&mut self, op: Opcode, operands: &[Value], ty: Type) -> Value {
        self.build(|b| b.op(op, operands, Attrs::default(), ty))
    }

    fn splat(&mut self, bits: u64, ty: Type) -> Value {
        self.build(|b| b.splat(bits, ty))
    }

    /// A new parameter, and the tile of consecutive addresses that starts there.
    fn pointers(&mut self, elem: Elem, shape: &[u32]) -> Value {
        let lane = Lane::Ptr(elem);
        let base = self.function.new_value(Type::scalar(lane));
        self.function.body.args.push(base);
        let base = self.op(Opcode::Reshape, &[base], Type::tile(lane, &vec![1; shape.len()]));
        let base = self.op(Opcode::Broadcast, &[base], Type::tile(lane, shape));
        let steps = self.op(Opcode::Iota, &[], Type::tile(Elem::I32, &[shape.iter().product()]));
        let steps = self.op(Opcode::Reshape, &[steps], Type::tile(Elem::I32, shape));
        self.op(Opcode::Offset, &[base, steps], Type::tile(lane, shape))
    }

    fn load(&mut self, at: Value, ty: Type) -> Value {
        let tile = self.op(Opcode::LoadPtr, &[at], ty);
        let token = self.function.new_value(Type::Token);
        self.insts.last_mut().unwrap().results.push(token);
        tile
    }

    fn finish(mut self) -> Function {
        self.move_to(5, 1);
        self.insts.push(Inst::new(Opcode::Return, &[], self.loc));
        self.function.body = Block { args: self.function.body.args, insts: self.insts };
        self.function
    }
}
