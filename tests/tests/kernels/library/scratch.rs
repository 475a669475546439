//! Calls that take several launches: those with scratch memory, and those with too many rows for one.

use super::input;
use cutile_kernels::{self as kernels, Attention};
use cutile_runtime::prelude::*;
use tests::on_both_devices;

/// Checks that `call` leaves the same bits when it runs again, and in each replay of a graph.
fn check_repeats<const R: usize>(
    device: &Device,
    shape: [usize; R],
    call: impl Fn(&Device, &mut Tensor<f32, R>) -> Result<(), Error>,
) -> Result<(), Error> {
    let bits = |y: &Tensor<f32, R>| y.reinterpret::<u32>()?.to_vec();
    let mut y = device.full(shape, f32::NAN)?;
    device.warm_up(|device| call(device, &mut y))?;
    assert!(y.to_vec()?.iter().all(|value| value.is_nan()));
    call(device, &mut y)?;
    assert!(y.to_vec()?.iter().all(|value| value.is_finite()));
    let first = bits(&y)?;
    call(device, &mut y)?;
    assert_eq!(bits(&y)?, first);

    let graph = device.capture(|device| call(device, &mut y))?;
    for _ in 0..2 {
        y.fill(f32::NAN)?;
        graph.launch(device)?;
        assert_eq!(bits(&y)?, first);
    }
    Ok(())
}

const MANY: usize = (1 << 24) + 3;

on_both_devices! {
    fn split_work_gives_the_same_bits_directly_and_in_a_graph(device) {
        let shape = [2, 40_001];
        let (x, _) = input::<f32, 2>(device, shape, 1)?;
        let weight = x.select(0, 0)?;
        check_repeats(device, [2], |device, y| kernels::sum(device, y, &x))?;
        check_repeats(device, shape, |device, y| kernels::cumsum(device, y, &x))?;
        check_repeats(device, shape, |device, y| kernels::softmax(device, y, &x))?;
        check_repeats(device, shape, |device, y| kernels::layer_norm(device, y, &x, &weight, &weight, 1e-5))?;

        let (a, _) = input::<bf16, 2>(device, [70, 9001], 2)?;
        check_repeats(device, [70, 70], |device, c| kernels::matmul(device, c, &a, &a.transpose()))?;

        let (keys, _) = input::<f32, 4>(device, [1, 1, 2000, 64], 3)?;
        let query = keys.select(2, 0)?;
        check_repeats(device, [1, 1, 64], |device, out| {
            kernels::decode_attention(device, out, &query, &keys, &keys, Attention::new())
        })?;
    }

    // A warm-up makes the checks of a launch, and runs nothing.
    fn no_call_is_refused_for_its_number_of_rows(device) {
        let one = device.zeros::<f16, 2>([1, 1])?;
        let ids = device.zeros([MANY])?;
        let mut one_each = device.zeros::<f16, 1>([MANY])?;
        let mut losses = device.zeros([MANY])?;
        let mut heads = device.zeros::<f16, 3>([MANY, 1, 2])?;
        let angles = device.zeros([1, 1])?;
        device.warm_up(|device| {
            let long_rows = one.broadcast([MANY, 9000])?;
            kernels::sum(device, &mut one_each, &long_rows)?;
            kernels::cross_entropy(device, &mut losses, &long_rows, &ids)?;
            kernels::rotary(device, &mut heads, &angles, &angles, &ids)?;
            kernels::embedding(device, &mut one_each.reshape_mut([MANY, 1])?, &one, &ids)?;

            let tokens = one.broadcast([MANY, 1, 1, 1])?;
            let mut out = one_each.reshape_mut([MANY, 1, 1, 1])?;
            kernels::attention(device, &mut out, &tokens, &tokens, &tokens, Attention::new())?;
            let mut out = out.select_mut(2, 0)?;
            kernels::decode_attention(device, &mut out, &tokens.select(2, 0)?, &tokens, &tokens, Attention::new())
        })?;
    }
}

#[test]
#[ignore = "needs a GPU with 40 GB"]
fn each_of_more_rows_than_a_launch_has_blocks_is_written() -> Result<(), Error> {
    const COLUMNS: usize = 1032;
    let device = Device::cuda(0)?;
    let levels = Vec::from_iter((0..MANY).map(|row| f16::from_f32((row % 7) as f32 - 3.0)));
    let x = device.tensor([MANY, 1], &levels)?;
    let x = x.broadcast([MANY, COLUMNS])?;
    let mut y = device.full([MANY, COLUMNS], f16::NAN)?;
    kernels::rms_norm(&device, &mut y, &x, &device.full([COLUMNS], f16::ONE)?, 1e-12)?;
    let mut sums = device.zeros([MANY])?;
    kernels::sum(&device, &mut sums, &y)?;
    let expected = (0..MANY)
        .map(|row| f16::from_f32((((row % 7) as i32 - 3).signum() * COLUMNS as i32) as f32));
    assert!(sums.to_vec()?.into_iter().eq(expected));
    Ok(())
}
