use crate::library::{Real, dot, expect, input, softmax};
use cutile_kernels::{self as kernels, LinearLoss};
use cutile_runtime::prelude::*;

/// Every third is ignored, and the first is the last class.
fn targets(rows: usize, classes: usize) -> Vec<i32> {
    let target = |row| if row % 3 == 1 { -100 } else { (classes - 1 - row * 37 % classes) as i32 };
    (0..rows).map(target).collect()
}

/// The losses, and the gradient of their sum times `scale`.
fn reference(logits: &[f64], targets: &[i32], scale: f64) -> [Vec<f64>; 2] {
    let [mut losses, mut gradient] = [Vec::new(), Vec::new()];
    for (row, &target) in logits.chunks(logits.len() / targets.len()).zip(targets) {
        let mut shares = softmax(row);
        match usize::try_from(target) {
            Ok(target) => {
                losses.push(-shares[target].ln());
                shares[target] -= 1.0;
            }
            Err(_) => {
                losses.push(0.0);
                shares.fill(0.0);
            }
        }
        gradient.extend(shares.iter().map(|share| share * scale));
    }
    [losses, gradient]
}

fn check_loss<T: Real>(device: &Device, [rows, classes]: [usize; 2]) -> Result<(), Error> {
    let (mut logits, mut values) = input::<T, 2>(device, [rows, classes], 1)?;
    if classes > 2 {
        logits.slice_mut([0..1, 0..1])?.fill(T::NEG_INFINITY)?;
        values[0] = f64::NEG_INFINITY;
    }
    let targets = targets(rows, classes);
    let mut loss = device.full([rows], f32::NAN)?;
    // So large that every element of the gradient is of the order of 1, or more.
    let scale = classes as f32;
    let on_device = device.tensor([rows], &targets)?;
    let [losses, gradient] = reference(&values, &targets, scale.into());

    // Each row's loss has a gradient of its own here, and the logits stay for the next call.
    let factor = |row: usize| [1.0, 0.25, -0.5, 0.0][row % 4];
    let d_loss =
        device.tensor([rows], &Vec::from_iter((0..rows).map(|row| scale * factor(row))))?;
    let mut d_logits = device.full([rows, classes], T::NAN)?;
    kernels::cross_entropy_backward(device, &mut d_logits, &logits, &on_device, &d_loss)?;
    let weighted = |(at, slope): (usize, &f64)| slope * f64::from(factor(at / classes));
    expect(&d_logits, Vec::from_iter(gradient.iter().enumerate().map(weighted)))?;

    kernels::cross_entropy_with_gradient(device, (&mut loss, &mut logits), &on_device, scale)?;
    expect(&loss, losses)?;
    expect(&logits, gradient)
}

fn check_linear<T: Real>(
    device: &Device,
    [rows, columns, classes]: [usize; 3],
    at_once: usize,
) -> Result<(), Error> {
    let (x, xs) = input::<T, 2>(device, [rows, columns], 1)?;
    let (weight, weights) = input::<T, 2>(device, [classes, columns], 2)?;
    let targets = targets(rows, classes);
    let mut loss = device.full([rows], f32::NAN)?;
    let mut dx = device.full([rows, columns], T::NAN)?;
    let mut d_weight = device.full([classes, columns], f32::NAN)?;
    let options = LinearLoss::new(0.5).rows_at_once(at_once);
    let outputs = (&mut loss, &mut dx, &mut d_weight);
    kernels::linear_cross_entropy(
        device,
        outputs,
        &x,
        &weight,
        &device.tensor([rows], &targets)?,
        options,
    )?;

    let logits =
        xs.chunks(columns).flat_map(|x| weights.chunks(columns).map(move |row| dot(x, row)));
    let [losses, gradient] = reference(&Vec::from_iter(logits), &targets, 0.5);
    let of_x = (0..rows * columns).map(|at| {
        dot(
            &gradient[at / columns * classes..][..classes],
            weights[at % columns..].iter().step_by(columns),
        )
    });
    let of_weight = (0..classes * columns).map(|at| {
        dot(
            gradient[at / columns..].iter().step_by(classes),
            xs[at % columns..].iter().step_by(columns),
        )
    });
    // All three pass through logits of the type `T`.
    tests::assert_close(&loss.to_vec()?, &losses, T::TOLERANCE);
    tests::assert_close(&d_weight.to_vec()?, &Vec::from_iter(of_weight), T::TOLERANCE);
    expect(&dx, of_x)
}

tests::on_both_devices! {
    fn cross_entropy_gives_its_gradient_and_ignores_negative_targets(device) {
        check_loss::<f32>(device, [4, 1])?;
        check_loss::<f32>(device, [5, 700])?;
        check_loss::<bf16>(device, [4, 17_001])?;
    }

    fn a_linear_layer_takes_its_rows_in_chunks(device) {
        check_linear::<f32>(device, [37, 19, 101], 16)?;
        check_linear::<f16>(device, [70, 24, 203], 64)?;
    }

    fn a_target_or_an_id_out_of_range_is_a_fault(device) {
        let ids = device.tensor([2], &[1, 3])?;
        let outputs = (&mut device.zeros([2])?, &mut device.zeros::<f32, 2>([2, 3])?);
        let outcome = kernels::cross_entropy_with_gradient(device, outputs, &ids, 1.0);
        let message = outcome.and_then(|()| device.synchronize()).unwrap_err().to_string();
        assert!(message.contains("a target must be negative, or name a class"), "{message}");

        let dy = device.zeros::<f32, 2>([2, 4])?;
        let outcome = kernels::embedding_backward(device, &mut device.zeros::<f32, 2>([3, 4])?, &ids, &dy);
        let message = outcome.and_then(|()| device.synchronize()).unwrap_err().to_string();
        assert!(message.contains("an id must name a row"), "{message}");
    }
}
