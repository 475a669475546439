//! A graph of matrix-vector products, each of which needs the one before. It shows what dependent launch
//! gains: run it again with `CUTILE_DEPENDENT_LAUNCH=0`.

use crate::{
    Outcome, Workload,
    check::{self, all, dot, row},
    measure::Bench,
    report, workload,
};
use cutile_runtime::prelude::*;

/// Rows of a matrix that a block takes, and that are checked.
const ROWS: usize = 4;

pub fn workloads() -> Vec<Workload> {
    let of_size = |size: usize| {
        workload(format!("chain of products bf16 {size}^2"), move |bench, name| {
            chain(bench, name, size)
        })
    };
    [1024, 2048, 4096, 16384].map(of_size).into()
}

/// It is written with no thought for dependent launch.
#[tile_kernel]
fn product<const K: usize>(y: Out<bf16, S![ROWS]>, x: &Tensor<bf16, 1>, matrix: &Tensor<bf16, 2>) {
    let x = x.tiles::<S![K]>();
    let matrix = matrix.tiles::<S![ROWS, K]>();
    let mut sums = Tile::<f32, S![ROWS, K]>::zeros();
    for k in 0..x.count(0) {
        sums += x.load([k]).cast::<f32>() * matrix.load([y.index()[0], k]).cast::<f32>();
    }
    y.store(sums.sum::<1>().cast::<bf16>().reshape());
}

fn chain(bench: &mut Bench, name: &str, size: usize) -> Outcome {
    let length = ((1 << 29) / (size * size)).min(64);
    let matrix = |_| bench.scaled::<bf16, 2>([size; 2], (size as f32).sqrt().recip());
    let matrices: Vec<_> = (0..length).map(matrix).collect::<Result<_, _>>()?;
    let mut x = bench.random::<bf16, 1>([size])?;
    let mut y = bench.random::<bf16, 1>([size])?;
    let graph = bench.device.capture(|device| {
        for matrix in &matrices {
            match size {
                1024 => product::<1024>(&mut y, &x, matrix),
                _ => product::<2048>(&mut y, &x, matrix),
            }
            .launch(device)?;
            std::mem::swap(&mut x, &mut y);
        }
        Ok(())
    })?;

    // After the last swap, `x` is the last matrix times `y`.
    graph.launch(&bench.device)?;
    let input = all(&y)?;
    let expected = |i| Ok(dot(&row(&matrices[length - 1], i)?, &input));
    check::rows(&*x.narrow(0, ..ROWS)?.reshape([1, ROWS])?, |_| (0..ROWS).map(expected).collect())?;

    let seconds = bench.seconds(|device| graph.launch(device))?;
    report(name, seconds.burst * 1e6 / length as f64, "us a product");
    Ok(())
}
