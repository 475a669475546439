//! A kernel is lowered once for each combination of its options.

use cutile_runtime::{Bundle, prelude::*};

#[tile_kernel]
fn affine<const B: usize>(
    y: Out<i32, S![B]>,
    x: &Tensor<i32, 1>,
    scale: Option<i32>,
    bias: Option<&Tensor<i32, 1>>,
    before: Option<Out<i32, S![B]>>,
) {
    let mut t = x.load_like(&y) * scale.unwrap_or(1);
    if let Some(before) = before {
        before.store(t);
    }
    if let Some(bias) = bias {
        t += bias.load_like(&y);
    }
    y.store(t);
}

type Bias<'a> = Option<&'a Tensor<i32, 1>>;

#[tile_fn]
fn first_or(bias: Option<&Tensor<i32, 1>>, otherwise: i32) -> i32 {
    match bias {
        Some(bias) => bias.at([0]),
        None => otherwise,
    }
}

#[tile_kernel]
fn nested(y: Out<i32, S![1]>, outer: Option<Option<i32>>, bias: Bias<'_>) {
    let number = match outer {
        None => -1,
        Some(None) => -2,
        Some(Some(number)) => number,
    };
    y.store(Tile::splat(100 * first_or(bias, 0) + number));
}

#[tile_kernel]
fn either(left: Option<Out<i32, S![2]>>, count: Option<Atomic<i32, 1>>) {
    if let Some(left) = left {
        left.store(Tile::splat(7));
    }
    if let Some(count) = count {
        count.fetch_add([0], 1);
    }
}

#[tile_kernel]
fn many<const N: usize>(y: Out<i32, S![1]>, numbers: [Option<i32>; N]) {
    y.store(Tile::splat(numbers.into_iter().flatten().sum()));
}

tests::on_both_devices! {
    fn each_combination_computes_what_plain_rust_does(device) {
        let xs = [1, 2, 3, 4, 5];
        let biases = [10, 20, 30, 40, 50];
        let x = device.tensor([5], &xs)?;
        let bias = device.tensor([5], &biases)?;
        // Twice, so that each combination also meets the plans that the others left.
        for combination in (0..8).chain(0..8) {
            let [has_scale, has_bias, has_before] = [1, 2, 4].map(|bit| combination & bit != 0);
            let scale = has_scale.then_some(3);
            let mut y = device.zeros([5])?;
            let mut before = device.full([5], -1)?;
            let extra = has_before.then_some(&mut before).map(|tensor| tensor as _);
            affine::<4>(&mut y, &x, scale, has_bias.then_some(&bias), extra).launch(device)?;

            let scaled = xs.map(|x| x * scale.unwrap_or(1));
            let added = |i: usize| scaled[i] + if has_bias { biases[i] } else { 0 };
            assert_eq!(y.to_vec()?, Vec::from_iter((0..5).map(added)));
            assert_eq!(before.to_vec()?, if has_before { scaled } else { [-1; 5] });
        }
    }

    fn views_go_in_options(device) {
        let x = device.tensor([4], &[1, 2, 3, 4])?;
        let mut both = device.zeros([4])?;
        let (mut y, mut before) = both.split_mut(0, 2)?;
        affine::<2>(&mut y, &x.slice(..2)?, None, Some(&*x.slice(2..)?), Some(&mut before))
            .launch(device)?;
        assert_eq!(both.to_vec()?, [4, 6, 1, 2]);
    }

    fn options_nest_and_have_aliases(device) {
        let mut y = device.zeros([1])?;
        let bias = device.full([1], 4)?;
        for (outer, number) in [(None, -1), (Some(None), -2), (Some(Some(9)), 9)] {
            nested(&mut y, outer, None).launch(device)?;
            assert_eq!(y.to_vec()?, [number]);
            nested(&mut y, outer, Some(&bias)).launch(device)?;
            assert_eq!(y.to_vec()?, [400 + number]);
        }
    }

    fn only_an_output_that_is_passed_decides_the_grid(device) {
        let mut left = device.zeros([5])?;
        let mut count = device.zeros([1])?;
        either(Some(&mut left), Some(&mut count)).launch(device)?;
        assert_eq!((left.to_vec()?, count.to_vec()?), (vec![7; 5], vec![3]));

        let refusal = either(None, Some(&mut count)).launch(device).unwrap_err();
        assert!(refusal.to_string().contains("no output that decides its grid"), "{refusal}");
        either(None, Some(&mut count)).grid([10, 1, 1]).launch(device)?;
        assert_eq!(count.to_vec()?, [13]);
    }

    fn a_kernel_has_64_options(device) {
        let mut y = device.zeros([1])?;
        for last in [None, Some(1000)] {
            let mut numbers: [_; 64] = std::array::from_fn(|i| (i % 3 == 0).then_some(i as i32));
            numbers[63] = last;
            many(&mut y, numbers).launch(device)?;
            assert_eq!(y.to_vec()?, [numbers.into_iter().flatten().sum::<i32>()]);
        }
        let refusal = many(&mut y, [Some(1); 65]).launch(device).unwrap_err().to_string();
        assert!(refusal.contains("limit of 64 optional parameters"), "{refusal}");
    }

    fn each_combination_is_tuned_for_itself(device) {
        let x = device.full([64], 2)?;
        let mut y = device.zeros([64])?;
        for (scale, variant) in [(None, "None, None, None>"), (Some(5), "Some, None, None>")] {
            let tuning =
                autotune!(device, for B in [16, 64] { affine::<B>(&mut y, &x, scale, None, None) })?;
            assert!(tuning.to_string().contains(variant), "{tuning}");
            assert_eq!(y.to_vec()?, [2 * scale.unwrap_or(1); 64]);
        }
    }
}

#[test]
fn what_is_absent_leaves_nothing_in_the_code() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.zeros([8])?;
    let mut y = device.zeros([8])?;
    let without = affine::<8>(&mut y, &x, None, None, None).ir()?;
    let with = affine::<8>(&mut y, &x, None, Some(&x), None).ir()?;
    assert_eq!([&without, &with].map(|ir| ir.matches("load_view").count()), [1, 2]);
    assert_eq!([&without, &with].map(|ir| ir.matches("make_tensor_view").count()), [2, 3]);
    Ok(())
}

#[test]
fn each_combination_has_its_own_name_in_a_bundle() -> Result<(), Error> {
    let bundle = Bundle::compile(&["sm_90"], |device| {
        let mut y = device.zeros([1])?;
        many(&mut y, [Some(1), None]).launch(device)?;
        many(&mut y, [None, Some(1)]).launch(device)
    })?;
    let kernels = bundle.kernels();
    let names = Vec::from_iter(kernels.iter().filter_map(|(path, _)| path.rsplit("::").next()));
    assert_eq!(names, ["many<2, None, Some>", "many<2, Some, None>"]);
    Ok(())
}
