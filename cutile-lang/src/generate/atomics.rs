//! Steps with atomics, whose outcome does not depend on the order of lanes or blocks.

use super::{
    Generator,
    control::Index,
    values::{Bounded, SMALL, exact_range},
};
use crate::{
    parameter::Role,
    trace::{Place, Ty, Val, Window},
};
use cutile_ir::{AtomicMode, Attrs, MemoryOrder, MemoryScope, Opcode};

impl Generator<'_> {
    /// A new `Atomic` output.
    fn atomic(&mut self, ty: Ty, extents: &[usize]) -> Window {
        let contents = self.contents(ty, SMALL);
        self.tensor(ty, extents, Role::Shared, contents)
    }

    /// A way to combine that gives one result in any order.
    fn commuting_mode(&mut self, ty: Ty) -> AtomicMode {
        use AtomicMode::{Add, AddF, And, Max, Min, Or, UMax, UMin, Xor};
        match (ty.elem().is_float(), ty.signed) {
            (true, _) => AddF,
            (false, true) => self.pick(&[Add, And, Or, Xor, Min, Max]),
            (false, false) => self.pick(&[Add, And, Or, Xor, UMin, UMax]),
        }
    }

    /// `tile` in a type that has atomics, and so small that `terms` of its lanes sum exactly.
    fn addend(&mut self, tile: Bounded, terms: u64) -> Bounded {
        let mut tile = self.as_number(tile, |elem| elem.is_float() || elem.bits() >= 32);
        if exact_range(tile.ty()) <= terms + SMALL {
            tile = self.convert(tile, Ty::F32);
        }
        if tile.is_float() {
            self.limit(tile, (exact_range(tile.ty()) - SMALL) / terms)
        } else {
            tile
        }
    }

    /// An atomic access to the elements that the first operand names, all of which exist.
    fn access(&mut self, op: Opcode, window: &Window, operands: &[Val], attrs: Attrs) -> Val {
        let all = Ty::BOOL.shaped(operands[0].ty.dims).int(1);
        let (pointers, mask) = self.t.addresses(window, &operands[..1], all);
        let inst = self.t.masked(op, &[&[pointers], &operands[1..]].concat(), mask, attrs);
        self.t.read(inst, pointers.ty.pointee())
    }
}

fn attrs(window: &Window, order: MemoryOrder, mode: Option<AtomicMode>) -> Attrs {
    let notes = window.attrs().notes;
    Attrs { order: Some(order), scope: Some(MemoryScope::Device), mode, ..notes.into() }
}

/// Updates elements that lanes or blocks share, and goes on with the tile.
pub(super) fn accumulate(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let updates = u64::from(g.block.count) * g.repeats();
    if g.one_in(2) {
        let addend = g.addend(tile, updates);
        let mut index = vec![Index::ZERO; tile.dims().len()];
        index[0] = g.index(3);
        let counts: Vec<u32> = index.iter().map(|index| index.count).collect();
        let extents = g.extents(tile.dims(), &counts);
        let window = g.atomic(addend.ty(), &extents);
        let mode = if addend.is_float() { AtomicMode::AddF } else { AtomicMode::Add };
        let attrs = attrs(&window, MemoryOrder::Relaxed, Some(mode));
        let place = Place { window, tile: tile.dims(), index: Index::vals(&index) };
        g.t.check_place(&place);
        g.t.update_tile(&place, addend.val, attrs);
    } else {
        let addend = g.addend(tile, updates * tile.dims().elements());
        let count = g.random.usize(1..100);
        let window = g.atomic(addend.ty(), &[count]);
        let positions = g.positions_below(tile, count);
        let order = g.weighted(&[(4, MemoryOrder::Relaxed), (1, MemoryOrder::AcqRel)]);
        let attrs = attrs(&window, order, Some(g.commuting_mode(addend.ty())));
        g.access(Opcode::AtomicRmw, &window, &[positions, addend.val], attrs);
    }
    tile
}

/// Updates elements that are each lane's own, and goes on with what they held.
pub(super) fn exchange(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let new = g.addend(tile, g.repeats());
    let ty = new.ty();
    let (positions, count) = g.own_positions(ty.dims);
    let window = g.atomic(ty, &[count]);
    let order = g.pick(MemoryOrder::ALL);
    let is_word = ty.elem().bits() >= 32;
    let val = match g.random.u32(..4) {
        0 if is_word => {
            let attrs = attrs(&window, order, Some(AtomicMode::Swap));
            g.access(Opcode::AtomicRmw, &window, &[positions, new.val], attrs)
        }
        1 if is_word => {
            let operands = [positions, ty.int(1), new.val];
            g.access(Opcode::AtomicCas, &window, &operands, attrs(&window, order, None))
        }
        2 => {
            let all = Ty::BOOL.shaped(ty.dims).int(1);
            let (pointers, mask) = g.t.addresses(&window, &[positions], all);
            g.t.store_lanes(pointers, new.val, mask, attrs(&window, MemoryOrder::Release, None));
            g.t.load_lanes(pointers, mask, ty.int(0), attrs(&window, MemoryOrder::Acquire, None))
        }
        _ => {
            let attrs = attrs(&window, order, Some(g.commuting_mode(ty)));
            g.access(Opcode::AtomicRmw, &window, &[positions, new.val], attrs)
        }
    };
    if new.is_float() {
        Bounded { val, bound: new.bound * g.repeats() + SMALL }
    } else {
        Bounded::any(val)
    }
}
