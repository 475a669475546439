//! What is wrong is an error that names its cause, and no gradient is ever dropped.

use crate::{
    assert_close, assert_refused, framework, new_device, random, trials, values, variable,
};
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor, op::BackpropOp};
use cutile_candle::{map, map_rows, operation, rms_norm, rotary, softmax, zip_map};
use framework::TensorMut;

#[test]
fn a_wrong_type_rank_or_shape_is_named() -> Result<()> {
    let x = random((2, 3), 0)?;
    let message =
        "`rms_norm` cannot take these arguments: `weight` has the shape [4], but must have [3]";
    assert_refused(rms_norm(&x, &random(4, 0)?, 0.1), message);
    assert_refused(rms_norm(&x, &x, 0.1), "`weight` has rank 2, but must have rank 1");
    assert_refused(softmax(&random((), 0)?), "`x` has rank 0, but must have at least rank 1");
    let half = random(3, 0)?.to_dtype(DType::F16)?;
    assert_refused(
        rms_norm(&x, &half, 0.1),
        "`weight` holds `f16`, but must hold `f32`, as `x` does",
    );
    assert_refused(
        softmax(&x.to_dtype(DType::U8)?),
        "`x` holds `u8`, but must hold `f32` or `f16` or `bf16`",
    );
    assert_refused(trials::pick(&random(3, 0)?, &x), "`ids` holds `f32`, but must hold `i64`");
    assert_refused(
        zip_map(&x, &x.t()?, trials::gated),
        "`b` has the shape [3, 2], but must have [2, 3]",
    );
    assert_refused(
        map_rows(&random(17, 0)?, trials::normalized),
        "help: give it a tile of 32 columns",
    );
    assert_refused(trials::first_columns(&x, 4), "an extent of `y` would be negative");
    Ok(())
}

#[test]
#[ignore = "needs a GPU, and `--features candle-core/cuda`"]
fn a_wrong_device_is_named() -> Result<()> {
    let x = random(3, 0)?;
    assert_refused(
        zip_map(&x, &x.to_device(&Device::Cpu)?, trials::gated),
        "`b` is on cpu, but `a` is on cuda:0",
    );
    let elsewhere = Tensor::zeros(3, DType::F32, &Device::new_cuda_with_stream(0)?)?;
    assert_refused(zip_map(&x, &elsewhere, trials::gated), "`b` is on another `Device` for cuda:0");
    Ok(())
}

#[test]
fn a_tensor_that_reaches_past_its_storage_is_refused() {
    let short = Tensor::from_storage(
        Storage::Cpu(CpuStorage::F32(vec![0.0; 3])),
        4,
        BackpropOp::none(),
        false,
    );
    assert_refused(map(&short, trials::swish), "reaches past its 3 elements");
}

#[test]
fn a_failed_check_has_the_kernels_line_and_leaves_the_device_usable() -> Result<()> {
    // On the shared stream, another test's wait could get the error.
    let device = new_device()?;
    let table = Tensor::new(&[5f32, 6.0, 7.0], &device)?;
    let pick = |id: i64| {
        let picked = trials::pick(&table, &Tensor::new(&[id], &device)?)?;
        cutile_candle::device(&device)?.synchronize().map_err(candle_core::Error::wrap)?;
        values(&picked)
    };
    assert_refused(pick(3), "y.store(Tile::splat(table.at(");
    assert_eq!(pick(2)?, [7.0]);
    Ok(())
}

#[test]
fn a_gradient_that_would_be_lost_makes_backward_fail() -> Result<()> {
    let x = variable((2, 4), 0)?;
    let loss = (trials::first_columns(&x, 0)?.sum_all()? + x.sum_all()?)?;
    assert_refused(loss.backward(), "`first_columns` has no gradient for `x`");

    let heads = variable((1, 1, 2, 8), 0)?;
    assert_refused(
        rotary(&heads, &x.detach(), &x)?.backward(),
        "`rotary` has no gradient for `sin`",
    );
    // No gradient passes through `floor`, so none is lost.
    assert!(rotary(&heads, &x.detach(), &x.floor()?)?.backward()?.get(&heads).is_some());

    let (y, total) = trials::with_total(&x)?;
    assert_close(y.backward()?.get(&x).unwrap(), &x.ones_like()?, 0.0);
    assert_refused((y.sum(1)? + total)?.backward(), "`with_total` has no gradient through `total`");
    Ok(())
}

#[test]
fn a_second_derivative_fails() -> Result<()> {
    let x = variable(3, 0)?;
    let gradient = softmax(&x)?.get(0)?.backward()?.remove(&x).unwrap();
    assert_refused(
        (gradient + x.as_tensor())?.backward(),
        "backward is not supported for softmax_backward",
    );
    Ok(())
}

type Outcome = std::result::Result<(), framework::Error>;

#[operation(backward = misnamed_backward)]
fn misnamed(
    _: &framework::Device,
    #[like(x)] y: &mut TensorMut<f32, 1>,
    x: &framework::Tensor<f32, 1>,
) -> Outcome {
    y.copy_from(x)
}

#[operation]
fn misnamed_backward(
    _: &framework::Device,
    #[like(dy)] d_x: &mut TensorMut<f32, 1>,
    dy: &framework::Tensor<f32, 1>,
) -> Outcome {
    d_x.copy_from(dy)
}

#[test]
fn a_parameter_of_a_backward_pass_that_matches_nothing_is_named() -> Result<()> {
    assert_refused(
        misnamed(&*variable(3, 0)?)?.backward(),
        "its `dy` matches nothing of `misnamed`",
    );
    Ok(())
}
