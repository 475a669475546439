//! Makes each check leave its number where the host can read it. A failed `assert` tells the host
//! only that the GPU's context is lost.

use super::{rebuild, with_body};
use crate::{
    Attrs, Block, Elem, Function, Inst, Lane, MemoryOrder, MemoryScope, Opcode, Type,
    analysis::Site,
};

pub(super) fn report(function: &mut Function) {
    if !super::contains(function, Opcode::Assert) {
        return;
    }
    let (word, mut sites) = (function.new_value(Type::scalar(Lane::Ptr(Elem::I32))), Vec::new());
    with_body(function, |function, body| {
        rebuild(body, &mut |check, out| {
            if check.op != Opcode::Assert {
                return out.push(check);
            }
            sites.push(Site::of(&check, &function.locations));
            let (condition, loc) = (check.operands[0], check.loc);
            let shape =
                function.ty(condition).as_tile().map(|tile| tile.shape.clone()).unwrap_or_default();
            let mut failing = Vec::new();
            let number = function.append_splat(
                &mut failing,
                sites.len() as u64,
                Type::tile(Elem::I32, &shape),
                loc,
            );
            let mut store = Inst::new(Opcode::StorePtr, &[word, number], loc);
            (store.attrs.order, store.attrs.scope) =
                (Some(MemoryOrder::Relaxed), Some(MemoryScope::System));
            store.results.push(function.new_value(Type::Token));

            if shape.is_empty() {
                let end = Inst::new(Opcode::Yield, &[], loc);
                failing.extend([store, check, end.clone()]);
                let regions =
                    [vec![end], failing].map(|insts| Block { insts, ..Block::default() }).into();
                return out.push(Inst { regions, ..Inst::new(Opcode::If, &[condition], loc) });
            }
            out.append(&mut failing);
            for (op, shape) in
                [(Opcode::Reshape, &vec![1; shape.len()][..]), (Opcode::Broadcast, &shape)]
            {
                let ty = Type::tile(Lane::Ptr(Elem::I32), shape);
                store.operands[0] =
                    function.append(out, op, &store.operands[..1], Attrs::default(), ty, loc);
            }
            let ty = Type::tile(Elem::I1, &shape);
            let all = function.append_splat(out, 1, ty.clone(), loc);
            store.mask = Some(function.append(
                out,
                Opcode::XorI,
                &[condition, all],
                Attrs::default(),
                ty,
                loc,
            ));
            out.extend([store, check]);
        });
        body.args.extend((!sites.is_empty()).then_some(word));
    });
}
