//! Builds functions for tests, with types given as short text.

use cutile_ir::*;
use std::sync::Arc;

fn numbers<T: std::str::FromStr>(text: &str) -> impl Iterator<Item = Option<T>> {
    text.split('x').filter(|part| !part.is_empty()).map(|part| part.parse().ok())
}

pub fn shape(text: &str) -> Shape {
    numbers(text).map(Option::unwrap).collect()
}

#[track_caller]
pub fn named<T: Copy>(all: &[T], name: impl Fn(T) -> &'static str, text: &str) -> T {
    *all.iter().find(|&&item| name(item) == text).unwrap_or_else(|| panic!("unknown: {text:?}"))
}

/// `token`, a tile `4x8xf32` or `4x*f32`, a tensor `?x8xf32/?x1` with its strides, or a view
/// `?x8xf32/?x1,tile=4x8` with any of `,pad=nan`, `,axes=1x0`, `,steps=2x2` and `,gather=0`.
pub fn ty(text: &str) -> Type {
    if text == "token" {
        return Type::Token;
    }
    let mut options = text.split(',');
    let base = options.next().unwrap();
    let (base, strides) = base.split_once('/').map_or((base, None), |(a, b)| (a, Some(b)));
    let (extents, lane) = base.rsplit_once('x').unwrap_or(("", base));
    let elem = named(Elem::ALL, Elem::name, lane.trim_start_matches('*'));
    let Some(strides) = strides else {
        let lane = if lane.starts_with('*') { Lane::Ptr(elem) } else { Lane::Num(elem) };
        return Type::tile(lane, &shape(extents));
    };
    let extents = numbers(extents).collect();
    let strides = numbers(strides).collect();
    let tensor = Arc::new(TensorType { elem, shape: extents, strides });
    let Some(tile) = options.next() else { return Type::Tensor(tensor) };
    let tile = shape(tile.strip_prefix("tile=").unwrap());
    let axes = (0..tile.len() as u32).collect();
    let mut view = ViewType { kind: ViewKind::Partition, tile, tensor, axes, padding: None };
    for option in options {
        match option.split_once('=').unwrap() {
            ("pad", name) => view.padding = Some(named(Padding::ALL, Padding::name, name)),
            ("axes", axes) => view.axes = shape(axes),
            ("steps", steps) => view.kind = ViewKind::Strided(shape(steps)),
            ("gather", axis) => view.kind = ViewKind::GatherScatter(axis.parse().unwrap()),
            other => panic!("unknown option {other:?}"),
        }
    }
    Type::View(Arc::new(view))
}

/// Puts each op on the next line of `src/NAME.rs`, whose `fn` is on line 1.
pub struct Builder {
    pub function: Function,
    insts: Vec<Inst>,
    at: Location,
}

impl Builder {
    pub fn new(name: &str) -> Self {
        let mut function = Function { name: name.into(), ..Function::default() };
        let subprogram = function.locations.add_subprogram(Self::subprogram(name));
        let at = Location::new(subprogram, 1, 5, Loc::UNKNOWN);
        function.loc = function.locations.intern(at);
        Self { function, insts: Vec::new(), at }
    }

    fn subprogram(name: &str) -> Subprogram {
        Subprogram {
            name: name.into(),
            linkage_name: format!("_ZN{}{name}E", name.len()),
            file: format!("src/{name}.rs"),
            directory: "/project".into(),
            line: 1,
        }
    }

    fn next_line(&mut self) -> Loc {
        self.at.line += 1;
        self.function.locations.intern(self.at)
    }

    /// Builds ops as if they were inlined from the function `name`.
    pub fn call<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> T) -> T {
        let caller = self.next_line();
        let subprogram = self.function.locations.add_subprogram(Self::subprogram(name));
        let inner = Location::new(subprogram, 1, 9, caller);
        let outer = std::mem::replace(&mut self.at, inner);
        let result = body(self);
        self.at = outer;
        result
    }

    pub fn param(&mut self, ty: Type) -> Value {
        let value = self.function.new_value(ty);
        self.function.body.args.push(value);
        value
    }

    /// Appends `inst` with fresh results.
    pub fn push(&mut self, mut inst: Inst, results: &[Type]) -> Values {
        inst.loc = self.next_line();
        inst.results = results.iter().map(|ty| self.function.new_value(ty.clone())).collect();
        self.insts.push(inst);
        self.insts.last().unwrap().results.clone()
    }

    pub fn emit(&mut self, op: Opcode, args: &[Value], attrs: Attrs, results: &[Type]) -> Values {
        self.push(Inst { attrs, ..Inst::new(op, args, Loc::UNKNOWN) }, results)
    }

    /// An op with default attributes and one result.
    pub fn op(&mut self, op: Opcode, args: &[Value], result: Type) -> Value {
        self.emit(op, args, Attrs::default(), &[result])[0]
    }

    pub fn end(&mut self, terminator: Opcode, args: &[Value]) {
        self.emit(terminator, args, Attrs::default(), &[]);
    }

    pub fn block(&mut self, args: &[Type], body: impl FnOnce(&mut Self, &[Value])) -> Block {
        let args: Values = args.iter().map(|ty| self.function.new_value(ty.clone())).collect();
        let outer = std::mem::take(&mut self.insts);
        body(self, &args);
        Block { args, insts: std::mem::replace(&mut self.insts, outer) }
    }

    /// A value of any type, which comes from parameters of its own.
    pub fn input(&mut self, wanted: &Type) -> Value {
        match wanted {
            Type::Token => self.op(Opcode::MakeToken, &[], Type::Token),
            Type::Tile(tile) if tile.shape.is_empty() => self.param(wanted.clone()),
            Type::Tile(TileType { lane: Lane::Num(elem), shape }) if elem.bits() == 4 => {
                let (op, wide) = match elem {
                    Elem::I4 => (Opcode::TruncI, Elem::I32),
                    _ => (Opcode::FToF, Elem::F32),
                };
                let wide = self.input(&Type::tile(wide, shape));
                self.op(op, &[wide], wanted.clone())
            }
            Type::Tile(tile) => {
                let scalar = self.param(Type::scalar(tile.lane));
                let ones = Type::tile(tile.lane, &vec![1; tile.shape.len()]);
                let ones = self.op(Opcode::Reshape, &[scalar], ones);
                self.op(Opcode::Broadcast, &[ones], wanted.clone())
            }
            Type::Tensor(tensor) => {
                let mut args = vec![self.param(Type::scalar(Lane::Ptr(tensor.elem)))];
                let unknown = tensor.shape.iter().chain(&tensor.strides).filter(|n| n.is_none());
                args.extend(unknown.map(|_| self.param(ty("i32"))));
                self.op(Opcode::MakeTensor, &args, wanted.clone())
            }
            Type::View(view) => {
                let tensor = self.input(&Type::Tensor(view.tensor.clone()));
                let op = match view.kind {
                    ViewKind::Partition => Opcode::MakePartition,
                    ViewKind::Strided(_) => Opcode::MakeStrided,
                    ViewKind::GatherScatter(_) => Opcode::MakeGatherScatter,
                };
                self.op(op, &[tensor], wanted.clone())
            }
        }
    }

    /// Appends the final `return`.
    pub fn finish(mut self) -> Function {
        self.end(Opcode::Return, &[]);
        self.function.body.insts = self.insts;
        self.function
    }
}
