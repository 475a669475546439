//! Whole kernels that `tileiras` compiles.

use crate::builder::{Builder, ty};
use cutile_ir::{Opcode::*, *};

pub fn count(module: &Module, test: impl Fn(&Inst) -> bool) -> usize {
    let mut count = 0;
    for function in &module.functions {
        function.body.walk(&mut |inst| count += usize::from(test(inst)));
    }
    count
}

pub fn with_regions(op: Opcode, operands: &[Value], regions: Vec<Block>) -> Inst {
    Inst { regions, ..Inst::new(op, operands, Loc::UNKNOWN) }
}

pub fn text(text: &str) -> Attrs {
    Payload::Text(text.into()).into()
}

/// Loads a tile, puts it through `stages` rounds of loops, branches and a reduction, and stores it.
/// Each round has one of each op, and calls a helper that calls another.
pub fn pipeline(name: &str, stages: usize) -> Function {
    let tile = ty("64xf32");
    let view = ty("?xf32/1,tile=64,pad=zero");
    let mut b = Builder::new(name);
    let input = b.input(&view);
    let output = b.input(&view);
    let limit = b.param(ty("i32"));
    let block = b.emit(BlockId, &[], Attrs::default(), &[ty("i32"), ty("i32"), ty("i32")])[0];
    let loaded = b.emit(LoadView, &[input, block], Attrs::default(), &[tile, Type::Token]);
    let result = (0..stages).fold(loaded[0], |x, _| stage(&mut b, x, block, limit));
    let store = Inst::new(StoreView, &[result, output, block], Loc::UNKNOWN);
    b.push(Inst { token: Some(loaded[1]), ..store }, &[Type::Token]);
    b.finish()
}

fn stage(b: &mut Builder, x: Value, block: Value, limit: Value) -> Value {
    let tile = || ty("64xf32");
    let int = || ty("i32");
    let float = || ty("f32");
    let less = |b: &mut Builder, left, right| {
        b.emit(CmpI, &[left, right], Attrs::compare(Predicate::Lt, true), &[ty("i1")])[0]
    };
    let one = b.emit(Constant, &[], Payload::Constant([1].into()).into(), &[int()])[0];
    let body = b.block(&[int(), tile(), tile()], |b, args| {
        let early = less(b, args[0], block);
        let branches = [Sin, Cos].map(|op| {
            b.block(&[], |b, _| {
                let y = b.op(op, &[args[1]], tile());
                b.end(Yield, &[y]);
            })
        });
        let y = b.push(with_regions(If, &[early], branches.into()), &[tile()])[0];
        let z = b.call("outer", |b| b.call("inner", |b| b.op(Fma, &[y, x, args[2]], tile())));
        b.end(Continue, &[z, y]);
    });
    let x = b.push(with_regions(For, &[one, limit, one, x, x], vec![body]), &[tile(), tile()])[0];

    let body = b.block(&[tile(), int()], |b, args| {
        let done = less(b, limit, args[1]);
        let y = b.op(Sqrt, &[args[0]], tile());
        let leave = b.block(&[], |b, _| b.end(Break, &[y]));
        let stay = b.block(&[], |b, _| b.end(Yield, &[]));
        b.push(with_regions(If, &[done], vec![leave, stay]), &[]);
        let next = b.op(AddI, &[args[1], one], int());
        b.end(Continue, &[y, next]);
    });
    let x = b.push(with_regions(Loop, &[x, block], vec![body]), &[tile()])[0];

    let body = b.block(&[float(), float()], |b, args| {
        let sum = b.op(AddF, args, float());
        b.end(Yield, &[sum]);
    });
    let attrs = Payload::Identities(vec![(Elem::F32, 0)]).into();
    let sum = b.push(Inst { attrs, ..with_regions(Reduce, &[x], vec![body]) }, &[float()])[0];
    let sum = b.op(Reshape, &[sum], ty("1xf32"));
    let sum = b.op(Broadcast, &[sum], tile());
    b.op(DivF, &[x, sum], tile())
}

/// An `if` within an `if`, and so on.
pub fn nested(depth: usize) -> Function {
    let mut b = Builder::new("nested");
    let condition = b.param(ty("i1"));
    let block = |mut insts: Vec<Inst>| {
        insts.push(Inst::new(Yield, &[], Loc::UNKNOWN));
        Block { insts, ..Block::default() }
    };
    let wrap = |inner, _| vec![with_regions(If, &[condition], vec![block(inner), block(vec![])])];
    b.push((0..depth).fold(Vec::new(), wrap).remove(0), &[]);
    b.finish()
}

/// Copies tiles in a loop, between views that are made outside it.
pub fn copy_loop() -> Function {
    let mut b = Builder::new("copy");
    let view = ty("?x?xf16/?x1,tile=64x64");
    let from = b.input(&view);
    let to = b.input(&view);
    let int = ty("i32");
    let bounds = [(); 3].map(|()| b.param(int.clone()));
    let body = b.block(&[int], |b, i| {
        let results = [ty("64x64xf16"), Type::Token];
        let tile = b.emit(LoadView, &[from, i[0], i[0]], Attrs::default(), &results)[0];
        b.op(StoreView, &[tile, to, i[0], i[0]], Type::Token);
        b.end(Continue, &[]);
    });
    b.push(with_regions(For, &bounds, vec![body]), &[]);
    b.finish()
}
