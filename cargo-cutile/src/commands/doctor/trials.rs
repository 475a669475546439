//! The kernels that `doctor` compiles, through the same lowering as a program's.
//!
//! A toolchain can compile a trivial kernel and still refuse what the passes emit for real ones. So
//! each of these takes another path: whole tiles skip their masks, ragged ones branch around them, a
//! reduction has a region, and a product in a loop uses tensor cores and TMA.

use cutile_runtime::prelude::*;

#[tile_kernel]
pub fn saxpy(y: Out<f32, S![256]>, a: f32, x: &Tensor<f32, 1>) {
    y.store(a * x.load_like(&y) + y.load());
}

#[tile_kernel]
fn softmax(y: Out<f32, S![2, 128]>, x: &Tensor<f32, 2>) {
    let rows = x.tiles::<S![2, 128]>().pad(Padding::NegInf).load(y.index());
    let weights = (rows - rows.max::<1>()).exp();
    y.store(weights / weights.sum::<1>());
}

#[tile_kernel]
fn gemm(c: Out<f32, S![64, 64]>, a: &Tensor<f16, 2>, b: &Tensor<f16, 2>) {
    let a = a.tiles::<S![64, 32]>();
    let b = b.tiles::<S![32, 64]>();
    let [i, j] = c.index();
    let mut sum = Tile::zeros();
    for k in 0..a.count(1) {
        sum = a.load([i, k]).mma(b.load([k, j]), sum);
    }
    c.store(sum);
}

/// Gives `visit` each trial, after a few words on what it tries.
pub fn for_each(
    mut visit: impl FnMut(&'static str, Launch<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let cpu = Device::cpu();
    for (what, length) in [("whole tiles", 1024), ("ragged tiles", 1001)] {
        visit(what, saxpy(&mut cpu.zeros([length])?, 2.0, &cpu.zeros([length])?))?;
    }
    visit("a reduction", softmax(&mut cpu.zeros([8, 100])?, &cpu.zeros([8, 100])?))?;
    let matrix = cpu.zeros([128, 128])?;
    visit("a product in a loop", gemm(&mut cpu.zeros([128, 128])?, &matrix, &matrix))
}
