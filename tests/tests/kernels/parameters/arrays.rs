//! Arrays of tensors, as parameters.

use cutile_runtime::prelude::*;

#[tile_kernel]
fn weighted<T: Number, const N: usize>(y: Out<T, S![4]>, xs: [&Tensor<T, 1>; N], weights: [T; N]) {
    let mut sum = Tile::zeros();
    for (x, weight) in xs.into_iter().zip(weights) {
        sum += x.load_like(&y) * weight;
    }
    y.store(sum);
}

type Part = Out<i32, S![2]>;

#[derive(KernelArg)]
struct Line {
    slope: i32,
    offset: i32,
}

#[tile_kernel]
fn spread(parts: [Part; 2], lines: [Line; 2], pair: Option<[[&Tensor<i32, 1>; 1]; 2]>) {
    for i in (0..2).unroll() {
        let x = if let Some(pair) = pair { pair[i][0].load_like(&parts[i]) } else { Tile::iota() };
        parts[i].store(x * lines[i].slope + lines[i].offset);
    }
}

#[tile_kernel]
fn chosen(y: Out<i32, S![1]>, xs: [&Tensor<i32, 1>; 2], which: usize) {
    y.store(xs[which].load_like(&y));
}

const LINES: [Line; 2] = [Line { slope: 2, offset: 1 }, Line { slope: -1, offset: 0 }];

tests::on_both_devices! {
    fn inputs_come_in_arrays_of_any_length(device) {
        let rows = Vec::from_iter(0..15);
        let matrix = device.tensor([3, 5], &rows)?;
        let ones = device.full([5], 1)?;
        let mut y = device.zeros([5])?;
        weighted(&mut y, [&*matrix.select(0, 0)?, &ones, &*matrix.select(0, 2)?], [10, 7, -1])
            .launch(device)?;
        assert_eq!(y.to_vec()?, Vec::from_iter((0..5).map(|i| 10 * rows[i] + 7 - rows[10 + i])));

        // More words than a launch holds without allocating.
        weighted(&mut y, [&ones; 30], [2; 30]).launch(device)?;
        assert_eq!(y.to_vec()?, [60; 5]);
        weighted(&mut y, [], []).launch(device)?;
        assert_eq!(y.to_vec()?, [0; 5]);
    }

    fn outputs_and_structs_come_in_arrays_that_nest(device) {
        let x = device.tensor([2], &[5, 6])?;
        let z = device.tensor([2], &[7, 8])?;
        let mut first = device.zeros([2])?;
        let mut second = device.zeros([3])?;
        spread([&mut first, &mut second.slice_mut(1..)?], LINES, Some([[&x], [&z]])).launch(device)?;
        assert_eq!((first.to_vec()?, second.to_vec()?), (vec![11, 13], vec![0, -7, -8]));
        spread([&mut first, &mut second.slice_mut(1..)?], LINES, None).launch(device)?;
        assert_eq!((first.to_vec()?, second.to_vec()?), (vec![1, 3], vec![0, 0, -1]));
    }

    fn an_error_names_the_item(device) {
        let mut y = device.zeros([4])?;
        let (right, short) = (device.zeros([4])?, device.zeros([3])?);
        let refusal = weighted(&mut y, [&right, &short], [1, 1]).launch(device).unwrap_err();
        assert!(refusal.to_string().contains("`xs[1]` has shape [3]"), "{refusal}");
    }

    fn a_run_time_index_cannot_choose_a_tensor(device) {
        let x = device.zeros([1])?;
        let refusal = chosen(&mut device.zeros([1])?, [&x, &x], 1).launch(device).unwrap_err();
        assert!(refusal.to_string().contains("make the index a constant"), "{refusal}");
    }
}
