//! Lane-wise ops.

use crate::builder::{Kernel, noise};
use cutile_cpu::Options;
use cutile_ir::{Elem::*, Opcode::*, numeric::*, *};
use half::{bf16, f16};

/// Applies an op to columns of operands. The optional checks leave the whole-tile loops aside, so
/// where they find nothing, their lanes must be the same.
fn apply(op: Opcode, attrs: &Attrs, from: &[Elem], to: Elem, rows: &[[u64; 3]]) -> Vec<u64> {
    let run = |options: &Options| {
        let mut k = Kernel::new();
        let len = rows.len().next_power_of_two().max(2);
        let ins = Vec::from_iter(from.iter().enumerate().map(|(column, &elem)| {
            let lanes = Vec::from_iter(rows.iter().cycle().take(len).map(|row| row[column]));
            k.constant(elem, &[len as u32], &lanes)
        }));
        let result = k.op(op, &ins, attrs.clone(), Type::tile(to, &[len as u32]));
        k.try_eval(result, &mut [], options).map(|lanes| lanes[..rows.len()].to_vec())
    };
    let lanes = run(&Options::new()).unwrap_or_else(|fault| panic!("{op:?}: {fault}"));
    if let Ok(checked) = run(&Options::new().check_nan(true).check_overflow(true)) {
        for (&a, &b) in lanes.iter().zip(&checked) {
            assert!(same(to, a, b), "{op:?} of {from:?} gives {a:#x}, and {b:#x} when checked");
        }
    }
    lanes
}

fn same(elem: Elem, a: u64, b: u64) -> bool {
    a == b || elem.is_float() && float_value(elem, a).is_nan() && float_value(elem, b).is_nan()
}

/// Checks an op on the rows for which `reference` has a result: together, and then without those that
/// make a NaN, so that the lane-by-lane path gets to the end.
fn check(
    op: Opcode,
    attrs: Attrs,
    from: &[Elem],
    to: Elem,
    rows: &[[u64; 3]],
    reference: &dyn Fn([u64; 3]) -> Option<u64>,
) {
    for nans in [true, false] {
        let wanted = |bits| nans || to.is_int() || !float_value(to, bits).is_nan();
        let rows =
            Vec::from_iter(rows.iter().copied().filter(|&row| reference(row).is_some_and(wanted)));
        for (&row, found) in rows.iter().zip(apply(op, &attrs, from, to, &rows)) {
            let expected = truncate(to, reference(row).unwrap());
            assert!(
                same(to, found, expected),
                "{op:?} {from:?} {row:x?}: {found:#x}, not {expected:#x} ({attrs:?})"
            );
        }
    }
}

/// Every pair of edge values, then random ones.
fn rows(elem: Elem) -> Vec<[u64; 3]> {
    let top = 1u64 << (elem.bits() - 1);
    let mut edges = vec![0, 1, 2, 3, 7, top - 1, top, top + 1, !0, !1, !6];
    if elem.is_float() {
        let values = [0.5, 1.0, -1.0, 2.5, -5.0, 3.0, 200.0, 3e9, -3e9, 1e300, f64::NEG_INFINITY];
        edges.extend(values.map(|value| float_bits(elem, value, Rounding::NearestEven)));
    }
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b, a ^ top]));
    let random = noise(1).zip(noise(2)).zip(noise(3)).map(|((a, b), c)| [a, b, c]).take(400);
    let mask = if elem == TF32 { !0x1fff } else { !0 };
    pairs.chain(random).map(|row| row.map(|bits| truncate(elem, bits & mask))).collect()
}

fn rounded(rounding: Rounding) -> Attrs {
    Attrs { rounding: Some(rounding), ..Attrs::default() }
}

fn relation<T: PartialOrd>(predicate: Predicate, a: T, b: T) -> bool {
    [a == b, a != b, a < b, a <= b, a > b, a >= b][predicate.code() as usize]
}

macro_rules! integer_tests {
    ($($name:ident: $t:ty, $elem:ident;)*) => {$(
        #[test]
        fn $name() {
            let (signed, rows) = (<$t>::MIN != 0, rows($elem));
            let with = |op, attrs, reference: fn($t, $t) -> Option<$t>| {
                let from = &[$elem; 2][..if matches!(op, NegI | AbsI) { 1 } else { 2 }];
                let reference = |[a, b, _]: [u64; 3]| reference(a as $t, b as $t).map(|lane| lane as u64);
                check(op, Attrs { signed, ..attrs }, from, $elem, &rows, &reference);
            };
            let plain = |op, reference| with(op, Attrs::default(), reference);
            plain(AddI, |a, b| Some(a.wrapping_add(b)));
            plain(SubI, |a, b| Some(a.wrapping_sub(b)));
            plain(MulI, |a, b| Some(a.wrapping_mul(b)));
            plain(AddI, <$t>::checked_add);
            plain(SubI, <$t>::checked_sub);
            plain(MulI, <$t>::checked_mul);
            plain(NegI, |a, _| Some(a.wrapping_neg()));
            plain(AndI, |a, b| Some(a & b));
            plain(OrI, |a, b| Some(a | b));
            plain(XorI, |a, b| Some(a ^ b));
            plain(MaxI, |a, b| Some(a.max(b)));
            plain(MinI, |a, b| Some(a.min(b)));
            plain(DivI, <$t>::checked_div);
            plain(RemI, <$t>::checked_rem);
            plain(ShlI, |a, b| a.checked_shl(u32::try_from(b as i128).ok()?));
            plain(ShrI, |a, b| a.checked_shr(u32::try_from(b as i128).ok()?));
            with(DivI, rounded(Rounding::PosInf), |a, b| {
                let (a, b) = a.checked_div(b).map(|_| (a as i128, b as i128))?;
                Some(-(-a * b.signum()).div_euclid(b.abs()) as $t)
            });
            if signed {
                plain(AbsI, |a, _| Some((a as i128).unsigned_abs() as $t));
                with(DivI, rounded(Rounding::NegInf), |a, b| {
                    let (a, b) = a.checked_div(b).map(|_| (a as i128, b as i128))?;
                    Some((a * b.signum()).div_euclid(b.abs()) as $t)
                });
            } else {
                plain(MulHiI, |a, b| Some(((a as u128 * b as u128) >> <$t>::BITS) as $t));
            }
            for &predicate in Predicate::ALL {
                let reference = |[a, b, _]: [u64; 3]| Some(relation(predicate, a as $t, b as $t).into());
                check(CmpI, Attrs::compare(predicate, signed), &[$elem; 2], I1, &rows, &reference);
            }

            let cast = |op, to, reference: fn($t) -> u64| {
                check(op, Attrs::signed(signed), &[$elem], to, &rows, &|[a, ..]| Some(reference(a as $t)));
            };
            for to in [I1, I8, I16, I32, I64].into_iter().filter(|&to| to != $elem) {
                cast(if to.bits() > <$t>::BITS { ExtI } else { TruncI }, to, |a| a as u64);
            }
            cast(IToF, F32, |a| (a as f32).to_bits().into());
            cast(IToF, F64, |a| (a as f64).to_bits());
            for from in [F16, F32, F64] {
                let saturate = Attrs { saturate: true, ..Attrs::signed(signed) };
                let rust = |[a, ..]: [u64; 3]| Some(float_value(from, a) as $t as u64);
                check(FToI, saturate, &[from], $elem, &self::rows(from), &rust);
                let in_range = |row: [u64; 3]| {
                    let value = float_value(from, row[0]);
                    rust(row).filter(|_| !value.is_nan() && value as $t as i128 == value as i128)
                };
                check(FToI, Attrs::signed(signed), &[from], $elem, &self::rows(from), &in_range);
            }
        }
    )*};
}

integer_tests! {
    i8_is_as_in_rust: i8, I8; u8_is_as_in_rust: u8, I8;
    i16_is_as_in_rust: i16, I16; u16_is_as_in_rust: u16, I16;
    i32_is_as_in_rust: i32, I32; u32_is_as_in_rust: u32, I32;
    i64_is_as_in_rust: i64, I64; u64_is_as_in_rust: u64, I64;
}

#[test]
fn one_bit_integers_are_booleans() {
    let rows = [[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]];
    for (op, expected) in
        [(AndI, [0, 0, 0, 1]), (OrI, [0, 1, 1, 1]), (XorI, [0, 1, 1, 0]), (AddI, [0, 1, 1, 0])]
    {
        assert_eq!(apply(op, &Attrs::default(), &[I1; 2], I1, &rows), expected);
    }
    assert_eq!(
        apply(CmpI, &Attrs::compare(Predicate::Lt, false), &[I1; 2], I1, &rows),
        [0, 1, 0, 0]
    );
    assert_eq!(
        apply(CmpI, &Attrs::compare(Predicate::Lt, true), &[I1; 2], I1, &rows),
        [0, 0, 1, 0]
    );
    assert_eq!(apply(ExtI, &Attrs::signed(true), &[I1], I8, &rows), [0, 0, 255, 255]);
    assert_eq!(apply(ExtI, &Attrs::signed(false), &[I1], I32, &rows), [0, 0, 1, 1]);
    for elem in [I8, F16, F32, I64] {
        assert_eq!(
            apply(Select, &Attrs::default(), &[I1, elem, elem], elem, &[[1, 2, 3], [0, 4, 5]]),
            [2, 5]
        );
    }
}

macro_rules! float_tests {
    ($($name:ident: $elem:ident, $t:ty, $decode:expr, $encode:expr;)*) => {$(
        #[test]
        fn $name() {
            let (decode, encode): (fn(u64) -> $t, fn($t) -> u64) = ($decode, $encode);
            let rows = rows($elem);
            let with = |op: Opcode, attrs, reference: fn($t, $t, $t) -> $t| {
                let Rule::Float(count) = op.info().rule else { unreachable!() };
                let reference = |[a, b, c]: [u64; 3]| Some(encode(reference(decode(a), decode(b), decode(c))));
                check(op, attrs, &[$elem; 3][..count.into()], $elem, &rows, &reference);
            };
            let plain = |op, reference| with(op, Attrs::default(), reference);
            plain(AddF, |a, b, _| a + b);
            plain(SubF, |a, b, _| a - b);
            plain(MulF, |a, b, _| a * b);
            plain(DivF, |a, b, _| a / b);
            plain(RemF, |a, b, _| a % b);
            plain(PowF, |a, b, _| a.powf(b));
            plain(Atan2, |a, b, _| a.atan2(b));
            plain(NegF, |a, _, _| -a);
            plain(AbsF, |a, _, _| a.abs());
            plain(Sqrt, |a, _, _| a.sqrt());
            plain(Rsqrt, |a, _, _| (1.0 / f64::from(a).sqrt()) as $t);
            plain(Floor, |a, _, _| a.floor());
            plain(Ceil, |a, _, _| a.ceil());
            plain(Exp, |a, _, _| a.exp());
            plain(Exp2, |a, _, _| a.exp2());
            plain(Log, |a, _, _| a.ln());
            plain(Log2, |a, _, _| a.log2());
            plain(Sin, |a, _, _| a.sin());
            plain(Cos, |a, _, _| a.cos());
            plain(Tan, |a, _, _| a.tan());
            plain(Sinh, |a, _, _| a.sinh());
            plain(Cosh, |a, _, _| a.cosh());
            plain(Tanh, |a, _, _| a.tanh());
            if $elem.bits() >= 32 {
                plain(Fma, <$t>::mul_add);
            }
            plain(MaxF, |a, b, _| if a == b && b.is_sign_positive() { b } else if a == b { a } else { a.max(b) });
            plain(MinF, |a, b, _| if a == b && b.is_sign_negative() { b } else if a == b { a } else { a.min(b) });
            with(MaxF, Attrs { propagate_nan: true, ..Attrs::default() }, |a, b, _| {
                if a.is_nan() || b.is_nan() { <$t>::NAN } else { std::cmp::max_by(a, b, <$t>::total_cmp) }
            });
            for (&predicate, ordered) in Predicate::ALL.iter().flat_map(|it| [(it, true), (it, false)]) {
                let reference = |[a, b, _]: [u64; 3]| {
                    let (a, b) = (decode(a), decode(b));
                    Some(if a.is_nan() || b.is_nan() { !ordered } else { relation(predicate, a, b) }.into())
                };
                let attrs = Attrs { ordered, ..Attrs::compare(predicate, false) };
                check(CmpF, attrs, &[$elem; 2], I1, &rows, &reference);
            }
            if $elem != F32 {
                let widened = |[a, ..]: [u64; 3]| Some((decode(a) as f32).to_bits().into());
                check(FToF, Attrs::default(), &[$elem], F32, &rows, &widened);
                let narrowed = |[a, ..]: [u64; 3]| Some(encode(f32::from_bits(a as u32).into()));
                check(FToF, Attrs::default(), &[F32], $elem, &self::rows(F32), &narrowed);
            }
        }
    )*};
}

float_tests! {
    f32_is_as_in_rust: F32, f32, |bits| f32::from_bits(bits as u32), |x| x.to_bits().into();
    f64_is_as_in_rust: F64, f64, f64::from_bits, f64::to_bits;
    f16_is_as_in_half: F16, f32, |bits| f16::from_bits(bits as u16).into(), |x| f16::from_f32(x).to_bits().into();
    bf16_is_as_in_half: BF16, f32, |bits| bf16::from_bits(bits as u16).into(), |x| bf16::from_f32(x).to_bits().into();
}

fn on_values(op: Opcode, attrs: Attrs, from: &[Elem], to: Elem, values: &[f64]) -> f64 {
    let mut row = [0; 3];
    for ((bits, &elem), &value) in row.iter_mut().zip(from).zip(values) {
        *bits = if elem.is_int() {
            value as i64 as u64
        } else {
            exact_float_bits(elem, value).unwrap()
        };
    }
    float_value(to, apply(op, &attrs, from, to, &[row])[0])
}

#[test]
fn special_functions_match_known_values() {
    let of =
        |op, from: &[Elem], values: &[f64]| on_values(op, Attrs::default(), from, from[0], values);
    assert_eq!(of(PowI, &[F32, I32], &[-2.0, -3.0]), -0.125);
    assert_eq!(of(PowI, &[F16, I8], &[-3.0, 4.0]), 81.0);
    // Rounding to `f32` first would lose the addend, and the product's tie would go to even.
    assert_eq!(of(Fma, &[BF16; 3], &[3.0, 87.0, 2f64.powi(-40)]), 262.0);
    assert_eq!(
        on_values(DivF, rounded(Rounding::Approx), &[F32; 2], F32, &[1.0, 3.0]),
        f64::from(1f32 / 3.0)
    );
}

#[test]
fn small_floats_convert() {
    let convert =
        |from, to, rounding, value| on_values(FToF, rounded(rounding), &[from], to, &[value]);
    assert_eq!(convert(F64, F8E4M3, Rounding::NearestEven, 1.07), 1.125);
    assert_eq!(convert(F32, F8E5M2, Rounding::NearestEven, 1e9), 57344.0);
    assert_eq!(convert(F32, F8E8M0, Rounding::PosInf, 3.0), 4.0);
    assert_eq!(convert(F32, TF32, Rounding::NearestEven, 2049.0), 2048.0);
    assert_eq!(convert(F32, TF32, Rounding::NearestAway, 2049.0), 2050.0);
    for (from, value) in [
        (F8E4M3, -448.0),
        (F8E5M2, f64::INFINITY),
        (F8E8M0, 0.25),
        (F4E2M1, -1.5),
        (F8E5M3, 1.125),
        (TF32, 2050.0),
    ] {
        for to in [F16, F32, F64] {
            assert_eq!(convert(from, to, Rounding::NearestEven, value), value);
        }
    }
}

#[test]
fn flushing_zeroes_subnormal_operands_and_results() {
    let (least, flush) = (f64::from(f32::MIN_POSITIVE), Attrs { flush: true, ..Attrs::default() });
    let of =
        |op, attrs: &Attrs, a, b| on_values(op, attrs.clone(), &[F32; 2], F32, &[a, b]).to_bits();
    assert_eq!(of(MulF, &Attrs::default(), -least, 0.5), (-least / 2.0).to_bits());
    assert_eq!(of(MulF, &flush, -least, 0.5), (-0f64).to_bits());
    assert_eq!(of(MulF, &flush, least / 2.0, 1024.0), 0);
    assert_eq!(of(AddF, &flush, least, least / 2.0), least.to_bits());
    assert_eq!(of(MaxF, &flush, least / 2.0, -1.0), 0);
}

/// The processor's own directed rounding is the reference.
#[cfg(target_arch = "x86_64")]
#[test]
fn directed_rounding_matches_the_processor() {
    macro_rules! native {
        ($instruction:expr) => {
            |mode: u32, [mut a, b, c]: [u64; 3]| {
                let (control, mut saved) = (0x1f80 | mode << 13, 0u32);
                // SAFETY: the control register is restored before the block ends.
                unsafe {
                    std::arch::asm!(
                        "stmxcsr [{saved}]", "ldmxcsr [{control}]", $instruction, "ldmxcsr [{saved}]",
                        saved = in(reg) &raw mut saved, control = in(reg) &raw const control,
                        inout("xmm0") a, in("xmm1") b, in("xmm2") c,
                    );
                }
                a
            }
        };
    }
    macro_rules! both {
        ($name:literal, $operands:literal) => {
            [native!(concat!($name, "ss ", $operands)), native!(concat!($name, "sd ", $operands))]
        };
    }
    type Native = fn(u32, [u64; 3]) -> u64;
    let cases: [(Opcode, usize, [Native; 2]); 6] = [
        (AddF, 2, both!("add", "xmm0, xmm1")),
        (SubF, 2, both!("sub", "xmm0, xmm1")),
        (MulF, 2, both!("mul", "xmm0, xmm1")),
        (DivF, 2, both!("div", "xmm0, xmm1")),
        (Sqrt, 1, both!("sqrt", "xmm0, xmm0")),
        (Fma, 3, both!("vfmadd213", "xmm0, xmm1, xmm2")),
    ];
    for (op, count, natives) in
        cases.into_iter().filter(|case| case.0 != Fma || is_x86_feature_detected!("fma"))
    {
        for (elem, native) in [F32, F64].into_iter().zip(natives) {
            for (mode, rounding) in
                [(1, Rounding::NegInf), (2, Rounding::PosInf), (3, Rounding::Zero)]
            {
                check(op, rounded(rounding), &[elem; 3][..count], elem, &rows(elem), &|row| {
                    Some(native(mode, row))
                });
            }
        }
    }
}

#[test]
fn directed_rounding_applies_to_half_floats() {
    let third =
        |rounding| on_values(DivF, rounded(rounding), &[BF16; 2], BF16, &[-1.0, 3.0]) * 512.0;
    assert_eq!(
        [Rounding::NegInf, Rounding::PosInf, Rounding::Zero].map(third),
        [-171.0, -170.0, -170.0]
    );
    assert_eq!(
        on_values(AddF, rounded(Rounding::PosInf), &[BF16; 2], BF16, &[128.0, 2f64.powi(-100)]),
        129.0
    );
}
