//! Steps that multiply matrices, alone or in a loop along the inner axis.

use super::{
    Generator,
    control::Index,
    values::{ANY, Bounded, MAX_ELEMENTS, MAX_EXTENT, SMALL, exact_range},
};
use crate::{
    bf16, f8e4m3, f8e5m2, f8e8m0, f16, tf32,
    trace::{Dims, Exit, Ty, Val},
};
use cutile_ir::{Attrs, Elem, Opcode};

const F16: Ty = Ty::of::<f16>();
const F64: Ty = Ty::of::<f64>();
const E4M3: Ty = Ty::of::<f8e4m3>();
const E5M2: Ty = Ty::of::<f8e5m2>();

/// The element types of the factors and of the sum.
const TYPES: &[(u32, (Ty, Ty))] = &[
    (5, (F16, Ty::F32)),
    (2, (F16, F16)),
    (5, (Ty::of::<bf16>(), Ty::F32)),
    (4, (Ty::of::<tf32>(), Ty::F32)),
    (2, (Ty::F32, Ty::F32)),
    (2, (F64, F64)),
    (1, (E4M3, Ty::F32)),
    (1, (E4M3, F16)),
    (1, (E5M2, Ty::F32)),
    (1, (E5M2, F16)),
    (3, (Ty::of::<i8>(), Ty::I32)),
    (1, (Ty::U8, Ty::I32)),
];

/// Tensor cores sum 8-bit floats with only about this range.
const NARROW_SUMS: u64 = (1 << 11) - 1;

/// The operands of a product, each with the two of `[M, K, N]` that are its extents.
#[derive(Clone, Copy, PartialEq)]
enum Operand {
    Left,
    Right,
    Sum,
}

impl Operand {
    fn axes(self) -> [usize; 2] {
        match self {
            Self::Left => [0, 1],
            Self::Right => [1, 2],
            Self::Sum => [0, 2],
        }
    }
}

/// The extents of a product.
#[derive(Clone, Copy)]
struct Size {
    batch: Option<u32>,
    /// `[M, K, N]`
    extents: [u32; 3],
}

impl Size {
    fn of(self, operand: Operand) -> Dims {
        self.batch.into_iter().chain(operand.axes().map(|axis| self.extents[axis])).collect()
    }

    fn terms(self) -> u64 {
        self.of(Operand::Sum).elements() * u64::from(self.extents[1])
    }
}

impl Generator<'_> {
    /// A size in which `tile` can be the operand `role`, unless that would be too slow to compile.
    fn size_for(&mut self, tile: Bounded, role: Operand, factor: Ty) -> Size {
        let mut size = Size { batch: None, extents: [(); 3].map(|()| 1 << self.extent_bits()) };
        let shape = match tile.dims()[..] {
            // Most tiles that are drawn are too thin for tensor cores.
            _ if self.one_in(3) => size.of(role),
            [_, _] => tile.dims(),
            [batch, rows, columns] => {
                size.batch = Some(batch);
                Dims::of(&[rows, columns])
            }
            _ => self.shape_of_rank(tile.dims().elements(), 2),
        };
        for (axis, &extent) in role.axes().into_iter().zip(shape.iter()) {
            size.extents[axis] = extent.min(MAX_EXTENT);
        }
        // Without tensor cores, each term is an instruction.
        let has_cores = |size: Size| {
            !matches!(factor.elem(), Elem::F32 | Elem::F64) && size.extents.iter().all(|&n| n >= 16)
        };
        let is_too_large = |size: Size| {
            let operands = [Operand::Left, Operand::Right, Operand::Sum];
            operands.iter().any(|&operand| size.of(operand).elements() > MAX_ELEMENTS)
                || size.terms() > if has_cores(size) { 1 << 19 } else { 1 << 15 }
        };
        while is_too_large(size) {
            let largest = size.extents.iter_mut().chain(&mut size.batch).max();
            largest.into_iter().for_each(|extent| *extent /= 2);
        }
        size
    }

    fn extent_bits(&mut self) -> u32 {
        self.weighted(&[(1, 0), (1, 1), (2, 2), (3, 3), (5, 4), (5, 5), (6, 6), (2, 7), (1, 8)])
    }

    /// A factor that is loaded, as in a GEMM: its inner axis follows the loop's `counter`.
    fn load_factor(&mut self, ty: Ty, role: Operand, counter: Index, bound: u64) -> Bounded {
        let rank = ty.dims.len();
        let mut index = vec![Index::ZERO; rank];
        let outer = self.simple_index(3);
        let along = if role == Operand::Left { [outer, counter] } else { [counter, outer] };
        index[rank - 2..].copy_from_slice(&along);
        match self.random.u32(..10) {
            0 | 1 => {
                let swap = Dims::last_two_swapped(rank);
                let mut shape = ty.dims;
                shape.swap(rank - 2, rank - 1);
                index.swap(rank - 2, rank - 1);
                let loaded = self.load_at(ty.shaped(shape), &index, bound);
                loaded.moved(self.t.permute(loaded.val, swap))
            }
            2 if rank == 2 => {
                let picks = self.load(Ty::I32.shaped(Dims::of(&ty.dims[..1])), ANY);
                let rows = self.load_rows(ty, picks, along[1]);
                self.limit(rows, bound)
            }
            3 => self.operand(ty, bound),
            _ => self.load_at(ty, &index, bound),
        }
    }
}

/// One product, in which the tile is a factor or the sum.
pub(super) fn product(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    let (factor, sum_type) = g.weighted(TYPES);
    let role = g.pick(&[Operand::Left, Operand::Right, Operand::Sum]);
    let size = g.size_for(tile, role, factor);
    let repeated = g.one_in(2).then(|| g.loop_bounds());

    let is_float = factor.elem().is_float();
    let is_narrow = is_float && factor.elem().bits() == 8;
    let range = if is_narrow { NARROW_SUMS } else { exact_range(sum_type) };
    let terms = u64::from(size.extents[1] * repeated.map_or(1, |(_, count)| count));
    let factor_bound = if is_float { ((range - SMALL) / terms).isqrt().min(15) } else { ANY };
    let growth = if is_float { factor_bound * factor_bound * terms } else { 0 };

    let sum_type = sum_type.shaped(size.of(Operand::Sum));
    let start = match role {
        Operand::Sum => g.fit(tile, sum_type, range - growth),
        _ if g.one_in(3) => g.operand(sum_type, range - growth),
        _ => Bounded { val: sum_type.int(0), bound: 0 },
    };
    let right_signed = if is_float || !g.one_in(4) { factor.signed } else { !factor.signed };
    let type_of = |operand: Operand| Ty {
        signed: if operand == Operand::Right { right_signed } else { factor.signed },
        ..factor.shaped(size.of(operand))
    };
    let given = (role != Operand::Sum).then(|| g.fit(tile, type_of(role), factor_bound));
    let (op, attrs) = if is_float {
        (Opcode::MmaF, Attrs { fast_accumulate: is_narrow && g.one_in(2), ..Attrs::default() })
    } else {
        (Opcode::MmaI, Attrs { rhs_signed: right_signed, ..Attrs::signed(factor.signed) })
    };
    let multiply = |g: &mut Generator<'_>, counter: Index, sum: Val| {
        let [left, right] = [Operand::Left, Operand::Right].map(|operand| match given {
            Some(given) if operand == role => given.val,
            _ => g.load_factor(type_of(operand), operand, counter, factor_bound).val,
        });
        g.t.op(op, &[left, right, sum], attrs.clone(), sum_type)
    };

    let val = match repeated {
        None => {
            let counter = g.simple_index(3);
            multiply(g, counter, start.val)
        }
        Some((bounds, count)) => {
            let open = g.t.open_loop(&[start.val], Some(bounds));
            let number = open.counter.map_or(bounds.start, |(_, number)| number);
            let counter = Index { val: g.t.cast(number, Ty::USIZE), count };
            let sum = multiply(g, counter, open.state[0]);
            g.t.jump(Exit::Continue(open.target), vec![sum]);
            g.t.close_loop(open).map_or(start.val, |state| state[0])
        }
    };
    if is_float { Bounded { val, bound: start.bound + growth } } else { Bounded::any(val) }
}

/// `mma_scaled`, with the tile as its sum.
pub(super) fn scaled_product(g: &mut Generator<'_>, tile: Bounded) -> Bounded {
    const SCALED_RUN: u32 = 32;
    let [m, k, n] = [(); 3].map(|()| SCALED_RUN << g.random.u32(..2));
    let groups = k / SCALED_RUN;
    let sum = g.fit(tile, Ty::F32.shaped(Dims::of(&[m, n])), SMALL);
    let factor = g.pick(&[E4M3, E5M2]);
    let scale = Ty::of::<f8e8m0>();
    let types = [(factor, [m, k]), (factor, [k, n]), (scale, [m, groups]), (scale, [groups, n])];
    let [left, right, left_scale, right_scale] =
        types.map(|(ty, shape)| g.load(ty.shaped(Dims::of(&shape)), 2).val);
    let operands = [left, right, sum.val, left_scale, right_scale];
    let val = g.t.op(Opcode::MmaScaled, &operands, Attrs::default(), sum.ty());
    Bounded { val, bound: SMALL + 16 * u64::from(k) }
}
