//! Multiplies `tf32` matrices whose inner extent is below 8 as `f32`.
//!
//! For an inner extent of 4, `tileiras` uses `mma.m16n8k4` and passes it one register of the left
//! matrix twice, so rows 8 to 15 of every 16 repeat the rows above them. It multiplies `f32` without
//! tensor cores, which costs little for so few terms. Each `tf32` is an `f32`, so nothing is lost.
//!
//! ```text
//! mmaf a: 64x4 tf32, b: 4x32 tf32, c    =>    mmaf (a as f32), (b as f32), c
//! ```

use super::{EVERY_ARCH, Refusal, Release, Target, Workaround};
use crate::{Elem, Function, Mma, Opcode, Signedness::Signed};

pub(super) static WORKAROUND: Workaround = Workaround {
    name: "shallow-tf32",
    fault: "repeats rows in a product of `tf32` whose inner extent is 4",
    archs: EVERY_ARCH,
    seen_in: &[Release::new(13, 5, 37), Release::new(13, 5, 79)],
    absent_from: &[],
    apply,
};

/// The inner extent of the tensor-core instructions that `tileiras` uses correctly.
const FULL_DEPTH: u32 = 8;

fn apply(function: &mut Function, _: &Target) -> Result<(), Refusal> {
    function.rewrite_op(Opcode::MmaF, |b, inst| {
        let is_shallow = |mma: &Mma| {
            b.elem(mma.left) == Elem::TF32
                && b.shape(mma.left).last().is_some_and(|&depth| depth < FULL_DEPTH)
        };
        let Some(mma) = inst.as_mma().filter(is_shallow) else { return b.push(inst) };
        let left = b.convert(mma.left, Elem::F32, Signed);
        let right = b.convert(mma.right, Elem::F32, Signed);
        let sum = b.mma(left, right, mma.accumulator);
        b.define(inst.result(), sum);
    });
    Ok(())
}
