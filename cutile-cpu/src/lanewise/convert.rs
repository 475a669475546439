//! Whole tiles of narrow floats to `f32` and back.

use crate::{simd::vectorized, tile::Tile};
use cutile_ir::{Elem, numeric::float_value};
use half::{
    f16,
    slice::{HalfBitsSliceExt, HalfFloatSliceExt},
};
use once_cell::race::OnceBox;

/// Writes the exact values of `source`, whose floats are no wider than `f32`.
pub(crate) fn widen(elem: Elem, source: &Tile, target: &mut [f32]) {
    match elem {
        Elem::F32 => target.copy_from_slice(source.lanes()),
        Elem::TF32 => map(source.lanes(), target, |bits: u32| f32::from_bits(bits & !0x1fff)),
        Elem::BF16 => {
            map(source.lanes(), target, |bits: u16| f32::from_bits(u32::from(bits) << 16))
        }
        Elem::F16 => source.lanes::<u16>().reinterpret_cast::<f16>().convert_to_f32_slice(target),
        _ => {
            static TABLES: [OnceBox<[f32; 256]>; Elem::ALL.len()] =
                [const { OnceBox::new() }; Elem::ALL.len()];
            let table = TABLES[elem as usize].get_or_init(|| {
                Box::new(std::array::from_fn(|bits| float_value(elem, bits as u64) as f32))
            });
            map(source.lanes(), target, |bits: u8| table[usize::from(bits)]);
        }
    }
}

/// `source` as `f32`s, which are put in `spare` unless they already are that.
pub(crate) fn widened<'a>(elem: Elem, source: &'a Tile, spare: &'a mut Tile) -> &'a Tile {
    if elem == Elem::F32 {
        return source;
    }
    spare.reset(source.len(), 4);
    widen(elem, source, spare.lanes_mut());
    spare
}

/// Rounds to the nearest `f16`, `bf16` or `f32`.
pub(crate) fn narrow(elem: Elem, source: &[f32], target: &mut Tile) {
    match elem {
        Elem::F16 => {
            target.lanes_mut::<u16>().reinterpret_cast_mut::<f16>().convert_from_f32_slice(source)
        }
        Elem::BF16 => map(source, target.lanes_mut(), |value| {
            let bits = value.to_bits();
            let rounded = bits.wrapping_add(0x7fff).wrapping_add(bits >> 16 & 1);
            (if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
        }),
        _ => target.lanes_mut().copy_from_slice(source),
    }
}

#[inline(always)]
fn map<A: Copy, B>(source: &[A], target: &mut [B], f: impl Fn(A) -> B) {
    vectorized(
        #[inline(always)]
        || {
            for (out, &lane) in target.iter_mut().zip(source) {
                *out = f(lane);
            }
        },
    );
}
