//! Each operation beside the same work by candle's own operations, in `f64`.

use crate::{DEVICE, assert_close, random, trials};
use candle_core::{D, DType, Result, Tensor, Var};
use candle_nn::{ops, rotary_emb::rope_slow};

const ALL_TYPES: [(DType, f64); 3] = [(DType::F32, 1e-4), (DType::BF16, 3e-2), (DType::F16, 4e-3)];
const ONLY_F32: [(DType, f64); 1] = [(DType::F32, 1e-5)];

type Function<'a, const N: usize> = &'a dyn Fn(&[Tensor; N]) -> Result<Tensor>;

/// The result of `function` on random inputs of these shapes, and then each one's gradient.
fn results<const N: usize>(
    shapes: [&[usize]; N],
    dtype: DType,
    function: Function<'_, N>,
) -> Result<Vec<Tensor>> {
    let variable =
        |seed: usize| Var::from_tensor(&random(shapes[seed], seed as u64)?.to_dtype(dtype)?);
    let inputs: [Tensor; N] = std::array::from_fn(|seed| variable(seed).unwrap().into_inner());
    let output = function(&inputs)?;
    let mut gradients =
        (&output * random(output.shape(), 99)?.to_dtype(output.dtype())?)?.backward()?;
    Ok([output]
        .into_iter()
        .chain(inputs.iter().map(|input| gradients.remove(input).unwrap()))
        .collect())
}

#[track_caller]
fn compare<const N: usize>(
    types: &[(DType, f64)],
    shapes: [&[usize]; N],
    ours: Function<'_, N>,
    theirs: Function<'_, N>,
) {
    let expected = results(shapes, DType::F64, theirs).unwrap();
    for &(dtype, tolerance) in types {
        for (found, expected) in results(shapes, dtype, ours).unwrap().iter().zip(&expected) {
            assert_close(found, expected, tolerance);
        }
    }
}

fn normalized(x: &Tensor, epsilon: f64) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + epsilon)?.sqrt()?)
}

#[test]
fn rms_norm() {
    compare(
        &ALL_TYPES,
        [&[2, 5, 70], &[70]],
        &|[x, weight]| cutile_candle::rms_norm(x, weight, 1e-3),
        &|[x, weight]| normalized(x, 1e-3)?.broadcast_mul(weight),
    );
}

#[test]
fn layer_norm() {
    let ours = |[x, weight, bias]: &[Tensor; 3]| cutile_candle::layer_norm(x, weight, bias, 1e-3);
    compare(&ALL_TYPES, [&[7, 70], &[70], &[70]], &ours, &|[x, weight, bias]| {
        normalized(&x.broadcast_sub(&x.mean_keepdim(1)?)?, 1e-3)?
            .broadcast_mul(weight)?
            .broadcast_add(bias)
    });
}

#[test]
fn softmax() {
    compare(&ALL_TYPES, [&[3, 2, 37]], &|[x]| cutile_candle::softmax(x), &|[x]| {
        ops::softmax(x, D::Minus1)
    });
}

#[test]
fn silu_mul_of_the_halves_of_one_tensor() {
    let ours =
        |[x]: &[Tensor; 1]| cutile_candle::silu_mul(&x.narrow(2, 0, 45)?, &x.narrow(2, 45, 45)?);
    compare(&ALL_TYPES, [&[2, 3, 90]], &ours, &|[x]| {
        x.narrow(2, 0, 45)?.silu()? * x.narrow(2, 45, 45)?
    });
}

#[test]
fn rotary_of_transposed_heads() {
    let turn = |[x]: &[Tensor; 1], rotary: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>| {
        let table = |seed| random((11, 12), seed)?.to_dtype(x.dtype());
        rotary(&x.transpose(1, 2)?, &table(5)?, &table(6)?)
    };
    compare(&ALL_TYPES, [&[2, 11, 5, 24]], &|x| turn(x, cutile_candle::rotary), &|x| {
        turn(x, rope_slow)
    });
}

#[test]
fn causal_attention_with_grouped_heads() {
    let ours = |[q, k, v]: &[Tensor; 3]| cutile_candle::attention(q, k, v, 0.25, true);
    compare(&ALL_TYPES, [&[2, 2, 19, 24], &[2, 1, 19, 24], &[2, 1, 19, 24]], &ours, &|[
        q,
        k,
        v,
    ]| {
        let scores = (q.matmul(&k.repeat((1, 2, 1, 1))?.t()?)? * 0.25)?;
        let mask = Tensor::tril2(19, DType::F64, &DEVICE)?.log()?;
        ops::softmax(&scores.broadcast_add(&mask)?, D::Minus1)?.matmul(&v.repeat((1, 2, 1, 1))?)
    });
}

fn cross_entropy_by_candle(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    ops::log_softmax(logits, 1)?.gather(&targets.unsqueeze(1)?, 1)?.squeeze(1)?.neg()
}

#[test]
fn cross_entropy_alone_and_behind_a_linear_layer() -> Result<()> {
    let targets = Tensor::new(&[44u32, 0, 7], &DEVICE)?;
    compare(
        &ALL_TYPES,
        [&[3, 1100]],
        &|[logits]| cutile_candle::cross_entropy(logits, &targets),
        &|[logits]| cross_entropy_by_candle(logits, &targets),
    );
    let ours = |[x, weight]: &[Tensor; 2]| cutile_candle::linear_cross_entropy(x, weight, &targets);
    compare(&ALL_TYPES, [&[3, 4], &[45, 4]], &ours, &|[x, weight]| {
        cross_entropy_by_candle(&x.matmul(&weight.t()?)?, &targets)?.sum_all()
    });
    Ok(())
}

#[test]
fn a_function_of_elements_in_any_layout() {
    let views: [fn(&Tensor) -> Result<Tensor>; 5] = [
        |x| Ok(x.clone()),
        |x| x.t(),
        |x| x.narrow(0, 1, 2),
        |x| x.narrow(1, 3, 1)?.broadcast_as((3, 4)),
        |x| x.get(2)?.get(5),
    ];
    for view in views {
        compare(
            &ALL_TYPES,
            [&[3, 400]],
            &|[x]| cutile_candle::map(&view(x)?, trials::swish),
            &|[x]| view(x)?.silu(),
        );
    }
}

#[test]
fn a_function_of_pairs_and_one_of_rows() {
    let ours = |[a, b]: &[Tensor; 2]| cutile_candle::zip_map(a, b, trials::gated);
    compare(&ALL_TYPES, [&[5, 7], &[5, 7]], &ours, &|[a, b]| a.tanh()? * b);
    // All are negative, so a lane of padding would be the greatest.
    compare(
        &ONLY_F32,
        [&[3, 11]],
        &|[x]| cutile_candle::map_rows(&(x - 3.0)?, trials::normalized),
        &|[x]| {
            x.broadcast_sub(&x.max_keepdim(1)?)?.broadcast_div(&(x - 3.0)?.exp()?.mean_keepdim(1)?)
        },
    );
}

#[test]
fn an_optional_input_has_a_gradient_if_it_is_there() {
    let types = [(DType::F32, 1e-6), (DType::F64, 1e-14)];
    let ours = |[x, bias]: &[Tensor; 2]| trials::affine(x, 1.5, true, Some(bias));
    compare(&types, [&[2, 3, 70]; 2], &ours, &|[x, bias]| bias - (x * 1.5)?);
    compare(&types, [&[70]], &|[x]| trials::affine(x, 2.0, false, None), &|[x]| x * 2.0);
}

#[test]
fn six_inputs_and_two_outputs() {
    let ours = |[a, b, c, d, e, f]: &[Tensor; 6]| {
        trials::blend(a, b, c, d, e, f).and_then(|(y, z)| y * z.exp())
    };
    compare(&ONLY_F32, [&[70]; 6], &ours, &|[a, b, c, d, e, f]| {
        ((a * b)? + c * f)? * ((d * e)? - a)?.exp()
    });
    // One tensor for several parameters, a constant, and an output that the loss leaves out.
    let ours = |[a, b]: &[Tensor; 2]| Ok(trials::blend(a, a, &b.detach(), b, b, a)?.1);
    compare(&ONLY_F32, [&[70]; 2], &ours, &|[a, b]| b.sqr()? - a);
}

#[test]
fn shapes_follow_from_the_arguments_and_what_nothing_writes_is_zero() -> Result<()> {
    let x = random((3, 10), 0)?;
    assert_close(&trials::first_columns(&x, 3)?, &x.narrow(1, 0, 3)?.pad_with_zeros(1, 0, 1)?, 0.0);
    assert_eq!(cutile_candle::map(&x.narrow(1, 10, 0)?, trials::swish)?.dims(), [3, 0]);
    Ok(())
}
