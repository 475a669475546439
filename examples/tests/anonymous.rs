//! What a crash dump would hold of each example's kernels still compiles.

#![allow(dead_code, reason = "the examples' own `main`s")]

#[path = "../examples/add.rs"]
mod add;
#[path = "../examples/attention.rs"]
mod attention;
#[path = "../examples/autotune.rs"]
mod autotune;
#[path = "../examples/bundle.rs"]
mod bundle;
#[path = "../examples/cudarc.rs"]
mod cudarc;
#[path = "../examples/debugging.rs"]
mod debugging;
#[path = "../examples/gemm.rs"]
mod gemm;
#[path = "../examples/histogram.rs"]
mod histogram;
#[path = "../examples/image.rs"]
mod image;
#[path = "../examples/saxpy.rs"]
mod saxpy;
#[path = "../examples/softmax.rs"]
mod softmax;
#[path = "../examples/tour.rs"]
mod tour;
#[path = "../examples/variables.rs"]
mod variables;

use cutile_ir::bytecode;
use cutile_runtime::prelude::*;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn zeros<T: Element, const R: usize>() -> Tensor<T, R> {
    Device::cpu().zeros([64; R]).unwrap()
}

fn compiles_anonymized(launch: Launch<'_>) -> Outcome {
    let name = format!("{launch:?}");
    let folder = tempfile::tempdir()?;
    let (module, version) = bytecode::read(&launch.bytecode_for("sm_90")?)?;
    std::fs::write(
        folder.path().join("in"),
        bytecode::write(&cutile_ir::anonymize(&module), version)?,
    )?;
    let mut tileiras = tests::tool("tileiras");
    tileiras.args(["--gpu-name=sm_90", "--lineinfo", "-o", "out", "in"]).current_dir(&folder);
    let output = tileiras
        .env_remove("CUDA_HOME")
        .env_remove("CUDA_PATH")
        .env_remove("CUDA_ROOT")
        .output()?;
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[test]
fn tileiras_accepts_each_anonymized_kernel() -> Outcome {
    macro_rules! each {
        ($($launch:expr;)*) => {$(compiles_anonymized($launch)?;)*};
    }
    let mut y = zeros();
    let x = zeros();
    each! {
        add::add::<f32>(&mut zeros(), &zeros(), &zeros());
        attention::attention::<64>(&mut zeros(), &zeros(), &zeros(), &zeros(), 1.0);
        autotune::gemm::<64, 64, 32>(&mut zeros(), &zeros(), &zeros());
        bundle::relu(&mut zeros());
        bundle::saxpy(&mut zeros(), 1.0, &zeros());
        cudarc::add_identity(&mut zeros());
        // SAFETY: it is never launched.
        unsafe { debugging::normalize(&mut y, &x, 0, true) };
        gemm::gemm::<64, 64, 32>(&mut zeros(), &zeros(), &zeros());
        histogram::histogram(&mut zeros(), &zeros());
        image::mandelbrot(&mut zeros(), 1.0);
        image::sobel(&mut zeros(), &zeros());
        saxpy::saxpy::<256>(&mut zeros(), 1.0, &zeros());
        softmax::softmax::<2, 64>(&mut zeros(), &zeros());
        tour::gemm::<64, 64, 32>(&mut zeros(), &zeros(), &zeros());
        tour::softmax::<2, 64>(&mut zeros(), &zeros());
        tour::steps(&mut zeros(), 27);
        variables::gemm(&mut zeros(), &zeros(), &zeros());
        variables::softmax::<4, 64>(&mut zeros(), &zeros(), 1.0);
    }
    Ok(())
}
