use crate::library::{Real, dot, expect, input};
use cutile_kernels as kernels;
use cutile_runtime::{GradientCheck, prelude::*};

const EPSILON: f32 = 1e-3;

/// One shape for each kind of tile, with more rows than blocks in the second. The last is too wide for one tile.
const SHAPES: [[usize; 2]; 5] = [[1, 1], [1500, 7], [37, 200], [5, 3000], [67, 8203]];

fn stale<T: Real, const R: usize>(
    device: &Device,
    shape: [usize; R],
) -> Result<Tensor<T, R>, Error> {
    device.full(shape, T::NAN)
}

/// The gradients of `x`, of the weight and of the bias.
fn norm_reference(x: &[f64], weight: &[f64], dy: &[f64], centres: bool) -> [Vec<f64>; 3] {
    let n = weight.len();
    let mean = |values: &[f64]| if centres { values.iter().sum::<f64>() / n as f64 } else { 0.0 };
    let [mut dx, mut d_weight, mut d_bias] = [Vec::new(), vec![0.0; n], vec![0.0; n]];
    for (x, dy) in x.chunks(n).zip(dy.chunks(n)) {
        let centre = mean(x);
        let centred = Vec::from_iter(x.iter().map(|x| x - centre));
        let variance = dot(&centred, &centred) / n as f64 + f64::from(EPSILON);
        let d_normed = Vec::from_iter(dy.iter().zip(weight).map(|(dy, weight)| dy * weight));
        let d_variance = -0.5 * dot(&d_normed, &centred) * variance.powf(-1.5);
        let d_centred = Vec::from_iter(
            (0..n)
                .map(|j| d_normed[j] / variance.sqrt() + d_variance * 2.0 * centred[j] / n as f64),
        );
        let d_centre = mean(&d_centred);
        dx.extend(d_centred.iter().map(|d| d - d_centre));
        for j in 0..n {
            d_weight[j] += dy[j] * centred[j] / variance.sqrt();
            d_bias[j] += dy[j];
        }
    }
    [dx, d_weight, d_bias]
}

fn check_norms<T: Real, W: Real>(device: &Device, shape: [usize; 2]) -> Result<(), Error> {
    let (x, xs) = input::<T, 2>(device, shape, 1)?;
    let (weight, weights) = input::<T, 1>(device, [shape[1]], 2)?;
    let (dy, dys) = input::<T, 2>(device, shape, 3)?;
    for centres in [false, true] {
        let mut dx = stale::<T, 2>(device, shape)?;
        let mut d_weight = stale::<W, 1>(device, [shape[1]])?;
        let mut d_bias = stale::<W, 1>(device, [shape[1]])?;
        let [of_x, of_weight, of_bias] = norm_reference(&xs, &weights, &dys, centres);
        if centres {
            let outputs = (&mut dx, &mut d_weight, &mut d_bias);
            kernels::layer_norm_backward(device, outputs, &x, &weight, &dy, EPSILON)?;
            expect(&d_bias, of_bias)?;
        } else {
            kernels::rms_norm_backward(
                device,
                (&mut dx, &mut d_weight),
                &x,
                &weight,
                &dy,
                EPSILON,
            )?;
        }
        expect(&dx, of_x)?;
        expect(&d_weight, of_weight)?;
    }
    Ok(())
}

fn check_softmax<T: Real>(device: &Device, shape: [usize; 2]) -> Result<(), Error> {
    let (x, _) = input::<T, 2>(device, shape, 1)?;
    let mut y = stale(device, shape)?;
    kernels::softmax(device, &mut y, &x)?;
    let ys = Vec::from_iter(y.to_vec()?.into_iter().map(Into::<f64>::into));
    // So large that the gradient is of the order of 1.
    let dys = Vec::from_iter(
        tests::random(ys.len(), 2).iter().map(|dy| T::of((dy + 0.5) * shape[1] as f32)),
    );
    let mut dx = stale(device, shape)?;
    kernels::softmax_backward(device, &mut dx, &y, &device.tensor(shape, &dys)?)?;

    let dys = Vec::from_iter(dys.into_iter().map(Into::<f64>::into));
    let rows = ys.chunks(shape[1]).zip(dys.chunks(shape[1]));
    expect(
        &dx,
        rows.flat_map(|(y, dy)| {
            let shared = dot(y, dy);
            y.iter().zip(dy).map(move |(y, dy)| y * dy - y * shared)
        }),
    )
}

fn check_silu_mul<T: Real>(device: &Device, [rows, columns]: [usize; 2]) -> Result<(), Error> {
    let mut gates = Vec::from_iter(tests::random(rows * columns, 1).iter().map(|x| T::of(6.0 * x)));
    gates[0] = T::of(-200.0);
    let gate = device.tensor([rows, columns], &gates)?;
    let (up, ups) = input::<T, 2>(device, [rows, columns], 2)?;
    let (dy, dys) = input::<T, 2>(device, [rows, columns], 3)?;
    let mut both = stale::<T, 2>(device, [rows, 2 * columns])?;
    let (mut d_gate, mut d_up) = both.split_mut(1, columns)?;
    kernels::silu_mul_backward(device, (&mut d_gate, &mut d_up), &gate, &up, &dy)?;

    let silu = |x: f64| x / (1.0 + (-x).exp());
    let slope = |x: f64| (silu(x + 1e-6) - silu(x - 1e-6)) / 2e-6;
    expect(&d_gate, (0..dys.len()).map(|i| dys[i] * ups[i] * slope(gates[i].into())))?;
    expect(&d_up, (0..dys.len()).map(|i| dys[i] * silu(gates[i].into())))
}

fn check_embedding<T: Real, W: Real>(
    device: &Device,
    tokens: usize,
    columns: usize,
) -> Result<(), Error> {
    // Id 0 is frequent, the others are rare or absent, and the padding of `ids` reads as 0 too.
    let ids = Vec::from_iter((0..tokens as i32).map(|t| if t % 3 == 1 { 0 } else { t * t % 41 }));
    let (dy, dys) = input::<T, 2>(device, [tokens, columns], 1)?;
    let mut d_table = stale::<W, 2>(device, [43, columns])?;
    kernels::embedding_backward(device, &mut d_table, &device.tensor([tokens], &ids)?, &dy)?;
    let mut expected = vec![0.0; 43 * columns];
    for (at, dy) in dys.iter().enumerate() {
        expected[ids[at / columns] as usize * columns + at % columns] += dy;
    }
    expect(&d_table, expected)
}

tests::on_both_devices! {
    fn norms_have_the_gradients_of_rows_and_weights(device) {
        for shape in SHAPES {
            check_norms::<f32, f32>(device, shape)?;
        }
        check_norms::<bf16, f32>(device, [70, 1024])?;
        check_norms::<f32, f32>(device, [0, 5])?;
    }

    fn rows_of_padding_add_nothing_to_a_weights_gradient_with_no_epsilon(device) {
        // Either norm leaves these rows as they are.
        let x = device.tensor([3, 2], &[1.0f32, -1.0].repeat(3))?;
        let dy = device.full([3, 2], 1.0)?;
        let weight = device.full([2], 1.0)?;
        let mut dx = stale::<f32, 2>(device, [3, 2])?;
        let mut d_weight = stale::<f32, 1>(device, [2])?;
        kernels::rms_norm_backward(device, (&mut dx, &mut d_weight), &x, &weight, &dy, 0.0)?;
        tests::assert_close(&d_weight.to_vec()?, &[3.0, -3.0], 1e-5);
        let outputs = (&mut dx, &mut d_weight, &mut stale(device, [2])?);
        kernels::layer_norm_backward(device, outputs, &x, &weight, &dy, 0.0)?;
        tests::assert_close(&d_weight.to_vec()?, &[3.0, -3.0], 1e-5);
    }

    fn a_layer_norm_bears_a_mean_that_is_far_from_zero(device) {
        for columns in [100, 8200] {
            let xs = Vec::from_iter((0..columns).map(|j| 1e6 + (j % 5) as f32));
            let (weight, weights) = input::<f32, 1>(device, [columns], 2)?;
            let (dy, dys) = input::<f32, 2>(device, [1, columns], 3)?;
            let mut dx = stale::<f32, 2>(device, [1, columns])?;
            let outputs = (&mut dx, &mut stale::<f32, 1>(device, [columns])?, &mut stale(device, [columns])?);
            kernels::layer_norm_backward(device, outputs, &device.tensor([1, columns], &xs)?, &weight, &dy, EPSILON)?;
            let [of_x, ..] = norm_reference(&Vec::from_iter(xs.into_iter().map(f64::from)), &weights, &dys, true);
            expect(&dx, of_x)?;
        }
    }

    fn the_layer_norm_agrees_with_its_forward_pass(device) {
        let [x, weight, bias] = [15, 5, 5].map(|len| tests::random(len, len as u64));
        let matrix = |values: &[f32]| device.tensor([3, 5], values);
        let vector = |values: &[f32]| device.tensor([5], values);
        GradientCheck::new().run(
            [&x, &weight, &bias],
            |[x, weight, bias]| {
                let mut y = device.zeros([3, 5])?;
                kernels::layer_norm(device, &mut y, &matrix(x)?, &vector(weight)?, &vector(bias)?, EPSILON)?;
                y.to_vec()
            },
            |[x, weight, bias], dy| {
                let mut dx = matrix(x)?;
                let [mut d_weight, mut d_bias] = [vector(weight)?, vector(bias)?];
                let outputs = (&mut dx, &mut d_weight, &mut d_bias);
                kernels::layer_norm_backward(device, outputs, &matrix(x)?, &vector(weight)?, &matrix(dy)?, EPSILON)?;
                Ok([dx.to_vec()?, d_weight.to_vec()?, d_bias.to_vec()?])
            },
        )?;
    }

    fn softmax_has_its_gradient(device) {
        for shape in [[1, 1], [37, 200], [3, 8203]] {
            check_softmax::<f32>(device, shape)?;
        }
        check_softmax::<bf16>(device, [5, 1000])?;
    }

    fn silu_mul_has_its_gradients_far_below_zero_too(device) {
        check_silu_mul::<f32>(device, [37, 50])?;
        check_silu_mul::<bf16>(device, [3, 1500])?;
    }

    fn any_function_of_elements_has_its_gradient(device) {
        let (a, xs) = input::<f32, 1>(device, [1500], 1)?;
        let (b, ys) = input::<f16, 1>(device, [1500], 2)?;
        let (dy, dys) = input::<f32, 1>(device, [1500], 3)?;
        let mut da = stale(device, [1500])?;
        kernels::map_backward(device, &mut da, &a, &dy, tile_closure!(|x| x.sin() * x))?;
        expect(&da, xs.iter().zip(&dys).map(|(x, dy)| dy * (x.cos() * x + x.sin())))?;

        let mut db = stale(device, [1500])?;
        kernels::zip_map_backward(device, (&mut da, &mut db), &a, &b, &dy, tile_closure!(|a, b| a.exp() * b.cast::<f32>()))?;
        expect(&da, (0..1500).map(|i| dys[i] * xs[i].exp() * ys[i]))?;
        expect(&db, (0..1500).map(|i| dys[i] * xs[i].exp()))?;
    }

    fn rotary_turns_the_gradient_back(device) {
        let positions = [4, 0, 2];
        for half in [5, 70] {
            let (mut gradient, dys) = input::<f32, 3>(device, [3, 9, 2 * half], 1)?;
            let (cos, cosines) = input::<f32, 2>(device, [5, half], 2)?;
            let (sin, sines) = input::<f32, 2>(device, [5, half], 3)?;
            kernels::rotary_backward(device, &mut gradient, &cos, &sin, &device.tensor([3], &positions)?)?;
            expect(&gradient, (0..dys.len()).map(|at| {
                let angle = positions[at / (18 * half)] as usize * half + at % half;
                let partner = if at / half % 2 == 0 { dys[at + half] } else { -dys[at - half] };
                dys[at] * cosines[angle] + partner * sines[angle]
            }))?;
        }
    }

    fn an_embedding_adds_up_the_tokens_of_each_id(device) {
        check_embedding::<f32, f32>(device, 300, 5)?;
        check_embedding::<f16, bf16>(device, 21, 700)?;
        check_embedding::<f32, f32>(device, 0, 5)?;
    }

    fn dropout_keeps_its_share_and_repeats_its_mask(device) {
        const LEN: usize = 50_001;
        let drop = |probability, seed| {
            let mut y = stale::<f32, 1>(device, [LEN])?;
            kernels::dropout(device, &mut y, &device.full([LEN], 3.0)?, probability, seed)?;
            y.to_vec()
        };
        let y = drop(0.25, 1)?;
        assert!(y.iter().all(|y| [0.0, 4.0].contains(y)));
        // Each count is within five standard deviations of what independent draws give.
        let both_dropped = |other: &[f32]| y.iter().zip(other).filter(|(a, b)| **a + **b == 0.0).count();
        assert!(both_dropped(&y).abs_diff(LEN / 4) < 485);
        assert!(both_dropped(&drop(0.25, 2)?).abs_diff(LEN / 16) < 270);
        assert!(both_dropped(&y[512..]).abs_diff((LEN - 512) / 16) < 330);
        assert_eq!(drop(0.0, 1)?, [3.0; LEN]);
        assert_eq!(drop(1.0, 1)?, [0.0; LEN]);

        // The mask is the same for a shorter tensor of another type, on another device.
        let cpu = Device::cpu();
        let mut shorter = cpu.zeros([3000])?;
        kernels::dropout(&cpu, &mut shorter, &cpu.full([3000], bf16::from_f32(3.0))?, 0.25, 1)?;
        assert!(shorter.to_vec()?.iter().zip(&y).all(|(a, b)| a.to_f32() == *b));
    }
}
