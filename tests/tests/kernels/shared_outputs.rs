//! Outputs whose shares depend on data: segments, rows named by a tile, and a partial result for each
//! block. The CPU device that these run on looks for races.

use cutile_runtime::prelude::*;

/// Adds to each element of `x` 1,000 times its segment's number, and 100 times its tile's in that.
#[tile_kernel]
fn label(y: Dealt<i32, S![2, 4]>, x: &Tensor<i32, 2>, offsets: &Tensor<i64, 1>) {
    for (segment, rows, out) in y.segments(offsets) {
        let [i, _] = out.index();
        let own = x.narrow(0, rows).load_like(&out);
        out.store(out.load() + own + (1000 * segment + 100 * i) as i32);
    }
}

/// Skips segment 1, and stops at segment 3. Counts the tiles that it stores.
#[tile_kernel]
fn jump(y: Dealt<i32, S![2]>, stored: Out<i32, S![1]>, offsets: &Tensor<i32, 1>) {
    let mut count = 0;
    for (segment, _, out) in y.segments(offsets) {
        if segment == 1 {
            continue;
        } else if segment == 3 {
            break;
        }
        out.store(Tile::splat(1));
        count += 1;
    }
    stored.store(Tile::zeros() + count);
}

/// Each segment of `x` times the matrix of its expert.
#[tile_kernel]
fn grouped_product(
    y: Dealt<f32, S![64, 64]>,
    x: &Tensor<bf16, 2>,
    experts: &Tensor<bf16, 3>,
    offsets: &Tensor<i32, 1>,
) {
    for (expert, rows, out) in y.segments(offsets) {
        let [i, j] = out.index();
        let left = x.narrow(0, rows).tiles::<S![64, 32]>();
        let right = experts.select(0, expert).tiles::<S![32, 64]>();
        let mut sum = Tile::zeros();
        for k in 0..left.count(1) {
            sum = left.load([i, k]).mma(right.load([k, j]), sum);
        }
        out.store(sum);
    }
}

/// Doubles each row of `x`, and adds up the rows that each block meets.
#[tile_kernel]
fn double_and_add(y: Dealt<i32, S![1, 4]>, partial: Out<i32, S![1, 4]>, x: &Tensor<i32, 2>) {
    let mut sum = Tile::zeros();
    for out in y {
        let row = x.load_like(&out);
        out.store(2 * row);
        sum += row;
    }
    partial.store(sum);
}

/// Stores row `r` of `new` to row `slots[r]` of `cache`.
#[tile_kernel]
fn append<T: Element>(cache: Atomic<T, 2>, new: &Tensor<T, 2>, slots: &Tensor<i32, 1>) {
    let [i, j, _] = block_index();
    cache.store_rows(slots.tiles::<S![2]>().load([i]), j, new.tiles::<S![2, 4]>().load([i, j]));
}

fn append_of<T: Element>(device: &Device, value: impl Fn(usize) -> T) -> Result<(), Error> {
    let new = Vec::from_iter((1..=18).map(&value));
    let mut cache = device.full([5, 6], value(0))?;
    let slots = device.tensor([3], &[4, 1, 2])?;
    append(&mut cache, &device.tensor([3, 6], &new)?, &slots).grid([2, 2, 1]).launch(device)?;
    let untouched = &[value(0); 6][..];
    assert_eq!(
        cache.to_vec()?,
        [untouched, &new[6..12], &new[12..], untouched, &new[..6]].concat()
    );
    Ok(())
}

tests::on_both_devices! {
    fn each_tile_of_each_segment_is_written_once(device) {
        let x = device.tensor([12, 5], &Vec::from_iter(0..60))?;
        let offsets = [1, 4, 4, 5, 10];
        let expected = (0..60).map(|at| {
            let row = at / 5;
            match (0..4).find(|&s| (offsets[s]..offsets[s + 1]).contains(&row)) {
                Some(s) => (at + 1000 * s as i64 + 100 * ((row - offsets[s]) / 2)) as i32,
                None => 0,
            }
        });
        let expected = Vec::from_iter(expected);
        for blocks in [1, 2, 3, 5, 40] {
            let mut y = device.zeros([12, 5])?;
            label(&mut y, &x, &device.tensor([5], &offsets)?).grid([blocks, 1, 1]).launch(device)?;
            assert_eq!(y.to_vec()?, expected, "{blocks} blocks");
        }
        for no_segment in [&[][..], &[3]] {
            let mut y = device.zeros([12, 5])?;
            label(&mut y, &x, &device.tensor([no_segment.len()], no_segment)?).launch(device)?;
            assert_eq!(y.to_vec()?, [0; 60]);
        }
    }

    fn offsets_that_would_overlap_are_a_failed_check_and_no_race(device) {
        let x = device.zeros([12, 5])?;
        for offsets in [[0, 8, 2, 10], [0, 4, 8, 13], [-2, 4, 8, 12], [0, i64::MAX, i64::MIN, 4]] {
            let launched = label(&mut device.zeros([12, 5])?, &x, &device.tensor([4], &offsets)?).grid([7, 1, 1]).launch(device);
            let error = launched.and_then(|()| device.synchronize()).unwrap_err().to_string();
            assert!(error.contains("the offsets in `offsets` must not fall"), "{error}");
        }
    }

    fn jumps_act_on_the_one_loop_that_the_user_wrote(device) {
        let mut y = device.zeros([16])?;
        let mut stored = device.zeros([2])?;
        jump(&mut y, &mut stored, &device.tensor([6], &[0, 3, 6, 9, 12, 16])?).launch(device)?;
        assert_eq!(y.to_vec()?, [1, 1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(stored.to_vec()?, [2, 2]);
    }

    fn a_grouped_product_has_ragged_and_idle_experts(device) {
        let [rows, inner, columns] = [100, 40, 72];
        let small = |count: usize, modulus: usize| Vec::from_iter((0..count).map(|at| (at % modulus) as f32 - 2.0));
        let narrow = |values: &[f32]| Vec::from_iter(values.iter().copied().map(bf16::from_f32));
        let x = small(rows * inner, 7);
        let experts = small(3 * inner * columns, 11);
        let mut y = device.zeros([rows, columns])?;
        let on_device = (device.tensor([rows, inner], &narrow(&x))?, device.tensor([3, inner, columns], &narrow(&experts))?);
        grouped_product(&mut y, &on_device.0, &on_device.1, &device.tensor([4], &[0, 70, 70, 100])?).grid([4, 1, 1]).launch(device)?;
        let expected = (0..rows * columns).map(|at| {
            let row = at / columns;
            let expert = &experts[if row < 70 { 0 } else { 2 * inner * columns }..];
            (0..inner).map(|k| x[row * inner + k] * expert[k * columns + at % columns]).sum::<f32>()
        });
        assert_eq!(y.to_vec()?, Vec::from_iter(expected));
    }

    fn each_block_has_a_partial_result_beside_dealt_rows(device) {
        for (rows, blocks) in [(7, 3), (2, 5), (0, 2)] {
            let values = Vec::from_iter(0..3 * rows as i32);
            let mut y = device.zeros([rows, 3])?;
            let mut partial = device.full([blocks, 3], -1)?;
            double_and_add(&mut y, &mut partial, &device.tensor([rows, 3], &values)?).launch(device)?;
            assert_eq!(y.to_vec()?, Vec::from_iter(values.iter().map(|value| 2 * value)));
            let sums = (0..3 * blocks).map(|at| values.iter().skip(at).step_by(3 * blocks).sum::<i32>());
            assert_eq!(partial.to_vec()?, Vec::from_iter(sums));
        }
        let x = device.zeros([7, 3])?;
        let error = double_and_add(&mut device.zeros([7, 3])?, &mut device.zeros([0, 3])?, &x).launch(device).unwrap_err();
        assert!(error.to_string().contains("`partial` needs at least one tile"), "{error}");
    }

    fn rows_of_any_type_are_stored_where_a_tile_says(device) {
        append_of(device, |n| n as u8)?;
        append_of(device, |n| -(n as i16))?;
        append_of(device, |n| n % 3 == 1)?;
        append_of(device, |n| bf16::from_f32(n as f32))?;
        append_of(device, |n| f8e4m3::from_bits(n as u8))?;
        append_of(device, |n| n as f64)?;
    }

    fn a_row_named_twice_is_no_race_and_a_missing_one_is_a_failed_check(device) {
        let new = device.tensor([4, 1], &[1u8, 2, 3, 4])?;
        let mut cache = device.zeros([2, 1])?;
        append(&mut cache, &new, &device.tensor([4], &[1, 0, 1, 1])?).grid([2, 1, 1]).launch(device)?;
        assert!(matches!(cache.to_vec()?[..], [2, 1 | 3 | 4]));
        for missing in [2, -1] {
            let launched = append(&mut cache, &new, &device.tensor([4], &[0, 0, missing, 0])?).grid([2, 1, 1]).launch(device);
            let error = launched.and_then(|()| device.synchronize()).unwrap_err().to_string();
            assert!(error.contains("out of bounds along axis 0 of `cache`"), "{error}");
        }
    }
}

#[tile_kernel]
fn own_offsets(y: Dealt<i32, S![2]>, offsets: &Tensor<i32, 2>) {
    let [block, _, _] = block_index();
    for (_, _, out) in y.segments(offsets.select(0, block)) {
        out.store(Tile::zeros());
    }
}

#[test]
fn blocks_cannot_cut_by_offsets_of_their_own() -> Result<(), Error> {
    let device = Device::cpu();
    let error =
        own_offsets(&mut device.zeros([8])?, &device.zeros([4, 2])?).launch(&device).unwrap_err();
    assert!(error.to_string().contains("narrow the offsets on the host"), "{error}");
    Ok(())
}

#[tile_kernel]
fn clear_segments(y: Dealt<i32, S![2]>, offsets: &Tensor<i32, 1>) {
    for (_, _, out) in y.segments(offsets) {
        out.store(Tile::zeros());
    }
}

#[test]
fn segments_do_not_count_as_writing_a_whole_tensor() -> Result<(), Error> {
    let device = Device::cpu();
    let offsets = device.tensor([2], &[0, 2])?;
    let mut kept = None;
    device.warm_up(|device| {
        clear_segments(kept.insert(device.zeros([8])?), &offsets).launch(device)
    })?;
    let mut y = kept.unwrap();
    clear_segments(&mut y, &offsets).launch(&device)?;
    assert!(matches!(y.to_vec(), Err(Error::Unwritten { .. })));
    Ok(())
}

#[test]
fn they_compile_at_the_first_attempt() -> Result<(), Error> {
    let cpu = Device::cpu();
    let offsets = cpu.zeros([9])?;
    let bytes = || cpu.zeros::<f8e4m3, 2>([64, 128]);
    for arch in ["sm_90", "sm_120"] {
        for compiled in [
            grouped_product(
                &mut cpu.zeros([512, 256])?,
                &cpu.zeros([512, 128])?,
                &cpu.zeros([8, 128, 256])?,
                &offsets,
            )
            .compile_for(arch)?,
            append(&mut bytes()?, &bytes()?, &offsets).grid([1, 1, 1]).compile_for(arch)?,
        ] {
            assert_eq!(compiled.cautious_form(), None, "{}", compiled.symbol());
        }
    }
    Ok(())
}
