//! Steps that read inputs.

use super::{
    Generator,
    control::Index,
    tensors::Contents,
    values::{ANY, Bounded, SMALL, has_arithmetic},
};
use crate::{
    memory::{part::load_at, rows::load_rows},
    parameter::Role,
    trace::{Binary, Dims, Place, Ty, Val, Window},
};
use cutile_ir::{Attrs, Elem, Opcode, Padding, Predicate};

impl Generator<'_> {
    /// A tile of a new input.
    pub(super) fn load(&mut self, ty: Ty, bound: u64) -> Bounded {
        // Two axes with several tiles are enough, and keep the tensor small.
        let mut index = vec![Index::ZERO; ty.dims.len()];
        for _ in 0..index.len().min(2) {
            let axis = self.random.usize(..index.len());
            index[axis] = self.index(6);
        }
        self.load_at(ty, &index, bound)
    }

    /// Tile number `index` of a new input.
    pub(super) fn load_at(&mut self, ty: Ty, index: &[Index], bound: u64) -> Bounded {
        let counts: Vec<u32> = index.iter().map(|index| index.count).collect();
        let mut step = ty.dims;
        if self.one_in(15) {
            step.iter_mut().for_each(|step| *step = self.random.u32(step.div_ceil(2)..*step + 3));
        }
        let extents = self.extents(step, &counts);
        let contents = self.contents(ty, bound);
        let mut window = self.input(ty, extents, contents);
        window.step = Some(step).filter(|step| *step != ty.dims);
        if self.one_in(8) {
            window.padding = self.padding(ty.elem());
        }
        let place = Place { window, tile: ty.dims, index: Index::vals(index) };
        self.t.check_place(&place);
        let loaded = self.t.load(place.clone());
        Bounded { val: self.mend_padding(loaded, &place), bound: contents.bound() }
    }

    /// A window with these extents on a new input. Now and then it is on a part of a larger tensor.
    fn input(&mut self, ty: Ty, mut extents: Vec<usize>, contents: Contents) -> Window {
        if extents.is_empty() || !self.one_in(8) {
            return self.tensor(ty, &extents, Role::Input, contents);
        }
        let axis = self.random.usize(..extents.len());
        let start = self.index(4);
        if self.one_in(3) {
            extents.insert(axis, start.count as usize);
            let mut window = self.tensor(ty, &extents, Role::Input, contents);
            self.t.select_along(&mut window, axis, start.val);
            return window;
        }
        let end = self.t.by(Binary::Add, start.val, extents[axis] as i128);
        extents[axis] += start.count as usize - self.random.usize(..2);
        let mut window = self.tensor(ty, &extents, Role::Input, contents);
        self.t.narrow(&mut window, axis, [start.val, end], "a range of `narrow`");
        window
    }

    /// A tile that starts up to two elements before a new input, as `load_at` gives it.
    fn halo(&mut self, ty: Ty) -> Bounded {
        let extents = self.extents(ty.dims, &vec![1; ty.dims.len()]);
        let (window, bound) = self.new_input(ty, &extents);
        let mut start = vec![Ty::I64.int(0); extents.len()];
        if let Some(along) = self.random.choice(&mut start) {
            let index = self.index(4).val.with_sign(true);
            *along = self.t.by(Binary::Sub, index, 2);
        }
        Bounded { val: load_at(self.t, &window, ty.dims, &start, ty.int(1)), bound: bound.max(1) }
    }

    fn padding(&mut self, elem: Elem) -> Option<Padding> {
        match elem {
            _ if self.one_in(4) => None,
            Elem::F8E4M3 => Some(self.pick(&[Padding::NegZero, Padding::Nan])),
            Elem::F8E8M0 => None,
            _ if elem.is_float() => Some(self.pick(Padding::ALL)),
            _ => Some(Padding::Zero),
        }
    }

    /// Puts one in the lanes whose padding is no whole number.
    fn mend_padding(&mut self, loaded: Val, place: &Place) -> Val {
        let is_data = match place.window.padding {
            Some(Padding::Zero | Padding::NegZero) if loaded.ty.elem() != Elem::F8E8M0 => {
                return loaded;
            }
            Some(Padding::Nan) => self.t.compare(Predicate::Eq, loaded, loaded),
            Some(padding @ (Padding::PosInf | Padding::NegInf)) => {
                self.t.compare(Predicate::Ne, loaded, loaded.ty.float(padding.value()))
            }
            _ => self.t.lanes_inside(place),
        };
        self.t.select(is_data, loaded, loaded.ty.int(1))
    }

    /// Positions below `count`, which depend on `tile`.
    pub(super) fn positions_below(&mut self, tile: Bounded, count: usize) -> Val {
        let ty = self.pick(&[Ty::I32, Ty::I32, Ty::USIZE, Ty::of::<u16>()]);
        let number = self.convert(tile, ty).val.with_sign(false);
        let axis = self.axis_of(tile);
        let lane = self.t.positions(number.ty, axis);
        let scattered = self.t.by(Binary::Mul, number, 11);
        let scattered = self.t.binary(Binary::Add, scattered, lane);
        self.t.by(Binary::Rem, scattered, count as i128).with_sign(ty.signed)
    }

    /// One element of a new input, as `x.at([i])` gives it.
    pub(super) fn element(&mut self, ty: Ty) -> Val {
        let index = self.simple_index(6);
        let contents = self.contents(ty, ANY);
        let window = self.tensor(ty, &[index.count as usize], Role::Input, contents);
        self.t.load_element(&window, &[index.val])
    }

    /// The same addresses, by way of what `unsafe` code can do to them.
    fn disguise(&mut self, pointers: Val) -> Val {
        let plain = Attrs::default;
        let other = if pointers.ty.elem() == Elem::I8 { Ty::F32 } else { Ty::U8 };
        let other = other.shaped(pointers.ty.dims).pointer();
        let cast = self.t.op(Opcode::PtrToPtr, &[pointers], plain(), other);
        let numbers = self.t.op(Opcode::PtrToInt, &[cast], plain(), Ty::USIZE.shaped(other.dims));
        self.t.op(Opcode::IntToPtr, &[numbers], plain(), pointers.ty)
    }

    fn new_input(&mut self, ty: Ty, extents: &[usize]) -> (Window, u64) {
        let contents = self.contents(ty, SMALL);
        let mut window = self.tensor(ty, extents, Role::Input, contents);
        window.padding = Some(Padding::Zero);
        (window, contents.bound())
    }
}

/// `gather_or`, or a read through pointers, at positions that depend on the tile. Or else a halo.
pub(super) fn gather(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let ty = g.any_element().shaped(tile.dims());
    if g.one_in(5) {
        return g.halo(ty);
    }
    let extents: Vec<usize> = (0..g.random.usize(1..=2)).map(|_| g.random.usize(1..100)).collect();
    let (window, bound) = g.new_input(ty, &extents);
    let beyond = g.pick(&[0, 0, 5]);
    let index: Vec<Val> =
        extents.iter().map(|&extent| g.positions_below(tile, extent + beyond)).collect();
    let mask_ty = Ty::BOOL.shaped(ty.dims);
    let mask = if g.one_in(3) { g.operand(mask_ty, 1).val } else { mask_ty.int(1) };
    let (mut pointers, mask) = g.t.addresses(&window, &index, mask);
    let mut attrs = window.attrs();
    if g.one_in(4) {
        g.t.function.may_race = true;
        pointers = g.disguise(pointers);
        attrs = Attrs::default();
    }
    let otherwise = if g.one_in(3) { g.operand(ty, bound).val } else { ty.int(0) };
    Bounded { val: g.t.load_lanes(pointers, mask, otherwise, attrs), bound }
}

/// `load_rows`, of rows that depend on the tile.
pub(super) fn rows(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let ty = if has_arithmetic(tile.ty()) { tile.ty() } else { g.any_element() };
    let shape = g.shape_of_rank(tile.dims().elements(), 2);
    let picks = g.fit(tile, Ty::I32.shaped(Dims::of(&shape[..1])), ANY);
    let column = g.index(4);
    g.load_rows(ty.shaped(shape), picks, column)
}

impl Generator<'_> {
    /// Tile number `column` of rows of a new input, one for each lane of `picks`.
    pub(super) fn load_rows(&mut self, ty: Ty, picks: Bounded, column: Index) -> Bounded {
        let height = self.random.usize(1..100);
        let width = self.extents(Dims::of(&ty.dims[1..]), &[column.count])[0];
        let (mut window, bound) = self.new_input(ty, &[height, width]);
        // A transposed window has no `load_rows`, so this reads the tensor as it lies.
        let transposed = !window.axes.is_sorted();
        window.axes.sort();
        let height = if transposed { width } else { height };
        let column = if transposed { Index::ZERO } else { column };
        let rows = self.positions_below(picks, height);
        Bounded { val: load_rows(self.t, window, ty.dims, rows, column.val), bound }
    }
}
