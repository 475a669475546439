//! Ops across lanes: rearrangements, reductions, scans and matrix products.

use crate::builder::{Kernel, noise};
use cutile_ir::{Elem::*, Opcode::*, numeric::*, *};

/// `lane` of each position of a tile of three axes, in row-major order.
fn table([x, y, z]: [i32; 3], lane: impl Fn(i32, i32, i32) -> i32) -> Vec<i32> {
    (0..x * y * z).map(|at| lane(at / z / y, at / z % y, at % z)).collect()
}

fn eval(build: impl FnOnce(&mut Kernel) -> Value) -> Vec<i32> {
    let mut k = Kernel::new();
    let result = build(&mut k);
    k.eval_ints(result, &mut [])
}

#[test]
fn broadcast_repeats_any_axes() {
    for ones in 0..8 {
        let [x, y, z] = [0, 1, 2].map(|axis| if ones >> axis & 1 == 1 { 1 } else { 2 << axis });
        let found = eval(|k| {
            let tile = k.iota(&[x as u32, y as u32, z as u32]);
            k.shaped(Broadcast, &[tile], &[2, 4, 8])
        });
        assert_eq!(found, table([2, 4, 8], |i, j, l| (i % x * y + j % y) * z + l % z));
    }
}

#[test]
fn permute_reorders_axes() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (shape, steps) =
            (order.map(|axis| [4, 8, 2][axis]), order.map(|axis| [16, 2, 1][axis]));
        let found = eval(|k| {
            let tile = k.iota(&[4, 8, 2]);
            let attrs = Payload::Permutation(order.map(|axis| axis as u32)[..].into()).into();
            k.op(Permute, &[tile], attrs, Type::tile(I32, &shape.map(|extent| extent as u32)))
        });
        assert_eq!(found, table(shape, |i, j, l| i * steps[0] + j * steps[1] + l * steps[2]));
    }
}

#[test]
fn slices_are_joined_extracted_and_inserted() {
    let joined = |axis, shape: [u32; 2]| {
        eval(|k| {
            let ins = [k.iota(&[2, 2]), k.ints(&[2, 2], &[4, 5, 6, 7])];
            k.op(Cat, &ins, Attrs { axis, ..Attrs::default() }, Type::tile(I32, &shape))
        })
    };
    assert_eq!(joined(0, [4, 2]), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(joined(1, [2, 4]), [0, 1, 4, 5, 2, 3, 6, 7]);
    let extracted = eval(|k| {
        let ins = [k.iota(&[4, 8]), k.int(1), k.int(3)];
        k.shaped(Extract, &ins, &[2, 2])
    });
    assert_eq!(extracted, [22, 23, 30, 31]);
    let inserted = eval(|k| {
        let ins = [k.ints(&[2, 1], &[-1, -2]), k.iota(&[2, 4]), k.int(0), k.int(2)];
        k.shaped(Insert, &ins, &[2, 4])
    });
    assert_eq!(inserted, [0, 1, -1, 3, 4, 5, -2, 7]);
}

#[test]
fn packing_and_bitcasts_keep_the_bits() {
    let chain = |elem, lanes: &[u64], steps: &[(Opcode, Elem, u32)]| {
        let mut k = Kernel::new();
        let mut tile = k.constant(elem, &[lanes.len() as u32], lanes);
        for &(op, to, len) in steps {
            tile = k.op(op, &[tile], Attrs::signed(true), Type::tile(to, &[len]));
        }
        k.eval(tile)
    };
    assert_eq!(chain(I32, &[0x0403_0201], &[(Pack, I8, 4)]), [1, 2, 3, 4]);
    assert_eq!(chain(I8, &[1, 2, 3, 4], &[(Unpack, I16, 2)]), [0x0201, 0x0403]);
    assert_eq!(chain(F4E2M1, &[1, 2, 3, 15], &[(Pack, I8, 2)]), [0x21, 0xf3]);
    assert_eq!(chain(I8, &[0xe7], &[(Unpack, I4, 2), (ExtI, I8, 2)]), [7, 0xfe]);
    assert_eq!(chain(I8, &[0x17, 0x2e], &[(TruncI, I4, 2), (Pack, I8, 1)]), [0xe7]);
    assert_eq!(chain(I32, &[0x4040_0000], &[(Bitcast, F32, 1), (FToI, I32, 1)]), [3]);
}

/// Composes the maps `x * a + b`, which is associative but does not commute.
fn compose(k: &mut Kernel, args: &[Value], branching: bool) -> Vec<Value> {
    let &[a, later_a, b, later_b] = args else { unreachable!() };
    let body = |k: &mut Kernel| {
        let scaled = k.same(MulI, &[b, later_a]);
        vec![k.same(MulI, &[a, later_a]), k.same(AddI, &[scaled, later_b])]
    };
    if !branching {
        return body(k);
    }
    let test = k.compare(Predicate::Lt, a, b);
    let regions = [(); 2].map(|()| k.region(&[], |k, _| (Yield, body(k))));
    k.inst(If, &[test], &k.types(&[a, b]), |inst| inst.regions = regions.into()).to_vec()
}

#[test]
fn folds_keep_the_order_of_every_axis() {
    for shape in [[2, 8, 4], [1, 16, 1]] {
        let len = shape.iter().product::<i32>() as usize;
        let [a, b] =
            [1, 2].map(|seed| Vec::from_iter(noise(seed).take(len).map(|bits| bits as i32 | 1)));
        for (axis, branching) in (0..3).flat_map(|axis| [(axis, false), (axis, true)]) {
            for reverse in [None, Some(false), Some(true)] {
                let found = eval(|k| {
                    let ins =
                        [&a, &b].map(|lanes| k.ints(&shape.map(|extent| extent as u32), lanes));
                    k.fold(&ins, axis, reverse, |k, args| compose(k, args, branching))[1]
                });
                let mut result = shape;
                result[axis] = if reverse.is_some() { shape[axis] } else { 1 };
                let expected = table(result, |i, j, l| {
                    let mut at = [i, j, l];
                    let path: Vec<_> = match reverse {
                        None => (0..shape[axis]).collect(),
                        Some(false) => (0..=at[axis]).collect(),
                        Some(true) => (at[axis]..shape[axis]).rev().collect(),
                    };
                    path.into_iter().fold(0, |x: i32, step| {
                        at[axis] = step;
                        let lane = ((at[0] * shape[1] + at[1]) * shape[2] + at[2]) as usize;
                        x.wrapping_mul(a[lane]).wrapping_add(b[lane])
                    })
                });
                assert_eq!(found, expected, "{shape:?}, axis {axis}, {reverse:?}, {branching}");
            }
        }
    }
}

#[test]
fn combiners_may_ignore_operands_and_use_outer_values() {
    let first = eval(|k| {
        let tile = k.ints(&[4], &[1, 2, 3, 4]);
        k.fold(&[tile], 0, Some(false), |_, args| vec![args[0]])[0]
    });
    assert_eq!(first, [1; 4]);
    let capped = eval(|k| {
        let (tile, cap) = (k.iota(&[2, 4]), k.int(10));
        let sums = k.fold(&[tile], 1, None, |k, args| {
            let (sum, zero) = (k.same(AddI, args), k.int(0));
            let sum = k.same(MaxI, &[sum, zero]);
            vec![k.same(MinI, &[sum, cap])]
        });
        let caps = k.splat(cap, &[2]);
        k.same(AddI, &[sums[0], caps])
    });
    assert_eq!(capped, [16, 20]);
}

#[test]
fn a_maximum_passes_over_nan() {
    let mut k = Kernel::new();
    let tile = k.floats(F32, &[2, 2], &[f64::NAN, 8.0, f64::NEG_INFINITY, f64::NEG_INFINITY]);
    let greatest = k.fold(&[tile], 1, None, |k, args| vec![k.same(MaxF, args)])[0];
    assert_eq!(k.eval(greatest), [8.0, f32::NEG_INFINITY].map(|lane| u64::from(lane.to_bits())));
}

fn pick(seed: u64, len: u32, choices: &[f64]) -> Vec<f64> {
    noise(seed).take(len as usize).map(|bits| choices[bits as usize % choices.len()]).collect()
}

fn product([m, depth, n]: [u32; 3], a: &[f64], b: &[f64], acc: &[f64]) -> Vec<f64> {
    let [m, depth, n] = [m, depth, n].map(|extent| extent as usize);
    let term = |at: usize, l| a[at / n * depth + l] * b[(at / n / m * depth + l) * n + at % n];
    (0..acc.len()).map(|at| acc[at] + (0..depth).map(|l| term(at, l)).sum::<f64>()).collect()
}

/// Every small float has these, and their sums are exact in any order.
const EXACT: &[f64] = &[-2.0, -0.5, 0.0, 1.0, 1.5];

#[test]
fn float_products_are_right_for_every_type_and_shape() {
    let types = [
        (F32, F32),
        (F64, F64),
        (F16, F16),
        (F16, F32),
        (BF16, F32),
        (TF32, F32),
        (F8E4M3, F32),
        (F8E5M2, F16),
    ];
    let sizes = [
        [8, 4, 32],
        [1, 8, 128],
        [2, 2, 32],
        [16, 4, 8],
        [1, 4, 16],
        [4, 64, 1],
        [2, 4, 2],
        [1, 1, 1],
    ];
    for ((from, to), [m, depth, n]) in types.into_iter().flat_map(|it| sizes.map(|size| (it, size)))
    {
        let (a, b, acc) = (
            pick(1, 2 * m * depth, EXACT),
            pick(2, 2 * depth * n, EXACT),
            pick(3, 2 * m * n, EXACT),
        );
        let mut k = Kernel::new();
        let ins = [
            k.floats(from, &[2, m, depth], &a),
            k.floats(from, &[2, depth, n], &b),
            k.floats(to, &[2, m, n], &acc),
        ];
        let result = k.same(MmaF, &ins);
        let found = Vec::from_iter(k.eval(result).into_iter().map(|bits| float_value(to, bits)));
        assert_eq!(found, product([m, depth, n], &a, &b, &acc), "{from:?}, {m}x{depth}x{n}");
    }
}

#[test]
fn integer_products_take_each_sign() {
    for (signed, rhs_signed, expected) in
        [(true, true, 18), (false, true, -494), (true, false, -238), (false, false, 64786)]
    {
        let found = eval(|k| {
            let ins = [
                k.constant(I8, &[1, 2], &[255, 2]),
                k.constant(I8, &[2, 1], &[254, 3]),
                k.ints(&[1, 1], &[10]),
            ];
            k.op(
                MmaI,
                &ins,
                Attrs { signed, rhs_signed, ..Attrs::default() },
                Type::tile(I32, &[1, 1]),
            )
        });
        assert_eq!(found, [expected]);
    }
}

#[test]
fn scaled_products_scale_each_run() {
    let (a, b, acc) = (pick(1, 2 * 64, EXACT), pick(2, 64 * 4, EXACT), pick(3, 8, EXACT));
    let (rows, columns) = (pick(4, 4, &[0.5, 1.0, 4.0]), pick(5, 8, &[0.25, 2.0, 8.0]));
    let mut k = Kernel::new();
    let ins = [
        k.floats(F4E2M1, &[2, 64], &a),
        k.floats(F4E2M1, &[64, 4], &b),
        k.floats(F32, &[2, 4], &acc),
        k.floats(F8E8M0, &[2, 2], &rows),
        k.floats(F8E8M0, &[2, 4], &columns),
    ];
    let result = k.op(MmaScaled, &ins, Attrs::default(), Type::tile(F32, &[2, 4]));
    let a = Vec::from_iter((0..128).map(|at| a[at] * rows[at / 32]));
    let b = Vec::from_iter((0..256).map(|at| b[at] * columns[at / 128 * 4 + at % 4]));
    let found = Vec::from_iter(k.eval(result).into_iter().map(|bits| float_value(F32, bits)));
    assert_eq!(found, product([2, 64, 4], &a, &b, &acc));
}
