//! Loads and stores: through views, by index and by pointer, of tensors in any layout.

use super::{
    harness::Report,
    reference::{make_all, values},
};
use cutile_runtime::{Ptr, prelude::*};

fn counting(device: &Device, [rows, columns]: [usize; 2]) -> Result<Tensor<i32, 2>, Error> {
    device.tensor([rows, columns], &(1..=(rows * columns) as i32).collect::<Vec<_>>())
}

#[tile_kernel]
fn padded<T: AnyFloat>(out: Band<T, S![1, 8], 0>, x: &Tensor<T, 2>) {
    let tiles = x.tiles::<S![1, 8]>();
    out.tile(0).store(tiles.load([0, 0]));
    out.tile(1).store(tiles.pad(Padding::NegZero).load([0, 0]));
    out.tile(2).store(tiles.pad(Padding::Nan).load([0, 0]));
    out.tile(3).store(tiles.pad(Padding::PosInf).load([0, 0]));
    out.tile(4).store(tiles.pad(Padding::NegInf).load([0, 0]));
    let greatest = (tiles.pad(Padding::NegInf).load([0, 0]) as f32).max::<1>();
    out.tile(5).store(greatest.broadcast::<S![1, 8]>() as T);
}

fn pads<T: AnyFloat>(device: &Device) -> Result<(), Error> {
    let (x, mut out) =
        (device.tensor([1, 3], &make_all(&[-3.0, -2.0, -1.0]))?, device.zeros([6, 8])?);
    run!(device, padded::<T>(&mut out, &x));
    let row = |pad| [-3.0, -2.0, -1.0, pad, pad, pad, pad, pad];
    let mut expected = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(row).concat();
    expected.extend([-1.0; 8]);
    Report::default().same(T::NAME, &values(&out), &expected);
    Ok(())
}

/// Each result is a plane of 4 by 8, read from a tensor of 7 by 13.
#[tile_kernel]
fn windows(out: Band<i32, S![4, 8], 0>, x: &Tensor<i32, 2>, cube: &Tensor<i32, 3>, one: usize) {
    let tiles = x.tiles::<S![4, 8]>();
    let rows = Tile::<i32, S![4, 1]>::iota().broadcast::<S![4, 8]>();
    let columns = Tile::<i32, S![1, 8]>::iota().broadcast::<S![4, 8]>();
    // SAFETY: the mask keeps the undefined lanes out.
    let bare = unsafe { tiles.unpadded() }.load([one, one]);
    out.tile(0).store(tiles.mask([one, one]).select(bare, 0));
    out.tile(1).latency(1).tma(false).store(tiles.latency(10).tma(true).load([0, one]));
    // SAFETY: the tensor has more than 4 rows.
    out.tile(2).store(unsafe { tiles.load_unchecked([one, 0]) });
    out.tile(3).store(tiles.mask([one, one]) as i32);
    out.tile(4).store(x.transpose().tiles().load([3, 0]));
    out.tile(5).store(tiles.step_by([3, 5]).load([2, one]));
    out.tile(6).store(x.transpose().tiles().step_by([5, 2]).load([2, one]));
    let turned = cube.permute([2, 0, 1]).tiles::<S![4, 2, 4]>().load([one, 0, 0]);
    out.tile(7).store(turned.reshape());
    out.tile(8).store(x.gather_or([rows * 3 - 1, 14 - columns * 2], true, 0));
    out.tile(9).store(x.gather_or([columns as u8, rows as u8], rows != 1, -columns));
    out.tile(10).store(Tile::splat(x.at([one, 12]) + 1000 * x.transpose().at([one, 2])));
    let ([height, width], [pitch, unit]) = (x.shape(), x.strides());
    let (counts, stepped) = (tiles.count(0) * tiles.count(1), tiles.step_by([3, 5]).count(1));
    let facts = [height, width, pitch, unit, x.len(), counts, stepped, x.is_empty() as usize];
    let mut listed = Tile::zeros();
    for (column, fact) in facts.into_iter().enumerate() {
        listed = (columns == column as i32).select(fact as i32, listed);
    }
    out.tile(11).store(listed);
}

#[tile_kernel]
fn embedded(out: Out<i32, S![4, 8]>, table: &Tensor<i32, 2>, rows: &Tensor<u32, 1>) {
    let [i, j] = out.index();
    out.store(table.tiles().load_rows(rows.tiles::<S![4]>().load([i]), j));
}

#[tile_kernel]
fn scattered(out: &mut Tensor<i32, 2>, x: &Tensor<i32, 2>) {
    let [block, _, _] = block_index();
    let tile = x.tiles::<S![1, 8]>().load([block, 0]);
    let columns = Tile::<i64, S![1, 8]>::iota();
    // SAFETY: each block keeps to rows of its own.
    unsafe {
        out.store([2 * block, 0], tile);
        let again = out.tiles::<S![1, 8]>().load([2 * block, 0]);
        out.scatter([Tile::splat(2 * block as i64 + 1), 5 - columns], -again, columns != 2);
    }
}

/// Stores through an axis order, at an element offset, and lane by lane, with hints.
#[tile_kernel]
fn placed<T: Element>(out: &mut Tensor<T, 2>, x: &Tensor<T, 1>, one: usize) {
    let lanes = Tile::<i32, S![4]>::iota();
    let backward = x.latency(2).tma(false).gather_or([3 - lanes], lanes != 0, x.at([0]));
    let (out, square) = (out.latency(3), backward.reshape::<S![2, 2]>());
    // SAFETY: there is one block.
    unsafe {
        out.transpose().tma(false).store([0, one], square);
        out.store_at([one, 3], square);
        out.scatter([Tile::splat(0), lanes], backward, lanes != 1);
    }
}

fn places<T: Element>(device: &Device, [a, b, c, old]: [f64; 4]) -> Result<(), Error> {
    let x = device.tensor([4], &make_all::<T>(&[a, b, c, old]))?;
    let mut out = device.tensor([4, 4], &make_all(&[old; 16]))?;
    run!(device, placed::<T>(&mut out, &x, 1).grid([1, 1, 1]));
    let expected = [[a, old, b, a], [old, old, old, a], [a, b, old, b], [c, a, old, old]];
    Report::default().same(T::NAME, &values(&out), &expected.concat());
    Ok(())
}

/// Reads the last of a few rows whose starts lie past 2^31.
#[tile_kernel]
fn far(out: Out<u8, S![1, 4]>, x: &Tensor<u8, 2>, last: usize) {
    let gathered = x.gather([Tile::splat(last as u32), Tile::<u32, S![1, 4]>::iota()]);
    out.store(x.tiles::<S![1, 4]>().load([last, 0]) + gathered + x.at([last, 0]));
}

#[tile_kernel]
fn pointers(out: &mut Tensor<i32, 1>, x: &Tensor<i32, 1>, skip: i64) {
    let lanes = Tile::<u32, S![8]>::iota();
    // SAFETY: there is one block, `x` has 8 elements and `out` 32, and `skip` is 4.
    unsafe {
        let (from, mut to) = (x.as_ptr(), out.as_ptr().offsets(lanes));
        let skip = skip.assume_multiple_of(4);
        to.write(from.offset(skip).offsets(3 - lanes as i8).read(lanes != 1, -1), true);
        to = to.offset(8);
        to.write(from.cast::<u16>().offsets(lanes).read(true, 0) as i32, lanes < 6);
        for round in 0..skip as usize / 2 {
            to = to.offset(8);
            let address = from.offsets(lanes / 2).addr() + 4 * round;
            to.write(Ptr::<i32, S![8]>::from_addr(address).read(true, 0), true);
        }
    }
}

#[tile_kernel]
fn copy(out: Out<i32, S![4, 8]>, x: &Tensor<i32, 2>) {
    let [i, j] = out.index();
    let rows = (Tile::<usize, S![4, 1]>::iota() + 4 * i).broadcast::<S![4, 8]>();
    let columns = (Tile::<usize, S![8]>::iota() + 8 * j).broadcast();
    out.store(x.load_like(&out) + 1000 * x.gather([rows, columns]));
}

/// Copies between two views of one shape, and checks all the memory around the output too.
fn copies(
    device: &Device,
    shape: [usize; 2],
    [from, to]: [(usize, [usize; 2]); 2],
) -> Result<(), Error> {
    let (x, mut out) = (counting(device, [1, 1024])?, device.full([1024], -1)?);
    let (source, target) = (x.slice((.., from.0..))?, out.slice_mut(to.0..)?);
    copy(&mut target.strided_mut(shape, to.1)?, &source.strided(shape, from.1)?).launch(device)?;
    let mut expected = vec![-1; 1024];
    for (i, j) in (0..shape[0] * shape[1]).map(|at| (at / shape[1], at % shape[1])) {
        let place = |(offset, [pitch, step]): (usize, [usize; 2])| offset + i * pitch + j * step;
        expected[place(to)] = 1001 * (place(from) as i32 + 1);
    }
    Report::default().same(
        &format!("{shape:?} from {from:?} to {to:?}"),
        &out.to_vec()?,
        &expected,
    );
    Ok(())
}

#[tile_kernel]
fn height(out: Out<usize, S![1]>, x: &Tensor<i32, 2>) {
    out.store(Tile::splat(x.shape()[0] + x.strides()[0]));
}

#[test]
fn a_specialization_claims_nothing_false_of_any_layout() -> Result<(), Error> {
    let (device, mut generator) = (Device::cpu(), fastrand::Rng::with_seed(1));
    for _ in 0..150 {
        let shape = [(); 2].map(|()| generator.choice([0, 1, 3, 4, 6, 8, 12]).unwrap());
        let layout = |least: usize| {
            let step = generator.usize(least..=4);
            let slow = usize::from(generator.bool());
            let pitch = (step * shape[1 - slow] + generator.usize(0..5)).max(least);
            (generator.usize(0..6), if slow == 0 { [pitch, step] } else { [step, pitch] })
        };
        copies(&device, shape, [0, 1].map(layout))?;
    }
    // A stride past 32 bits that no element is reached by.
    let (x, mut out) = (counting(&device, [1, 8])?, device.zeros([1])?);
    for rows in [0, 1] {
        let view = x.strided([rows, 8], [1 << 40, 1])?;
        height(&mut out, &view).launch(&device)?;
        assert_eq!(out.to_vec()?, [rows + view.strides()[0]]);
    }
    Ok(())
}

#[tile_kernel]
fn divided(out: Band<i32, S![1, 4, 8], 0>, x: &Tensor<i32, 2>, row: &Tensor<f32, 1>) {
    let tile = x.tiles::<S![4, 8]>().load([0, 0]);
    let along = row.tiles::<S![8]>().load([0]) as i32;
    let turned = x.transpose().tiles::<S![8, 4]>().load([0, 0]).transpose();
    let positions = Tile::<i32, S![4, 8]>::iota();
    let store = |plane, values: Tile<i32, S![4, 8]>| out.tile(plane).store(values.reshape());
    store(0, 1000 / tile + 1000 % tile);
    store(1, 1000 / (tile.max::<1>() * along));
    store(2, (tile * 50).div_ceil(turned) + tile.ilog2() as i32);
    store(3, 1000 / x.gather([positions / 8, positions % 8]));
    store(4, positions.clamp(1, tile));
}

checks! {
    fn each_padding(device) {
        pads::<f32>(device)?;
        pads::<bf16>(device)?;
        pads::<f64>(device)?;
        pads::<f16>(device)?;
        pads::<tf32>(device)?;
    }

    fn windows_into_a_tensor(device) {
        let (x, mut out) = (counting(device, [7, 13])?, device.zeros([12 * 4, 8])?);
        let cube = counting(device, [6, 7])?.into_shape([2, 3, 7])?;
        run!(device, windows(&mut out, &x, &cube, 1));
        let at = |i: i32, j: i32| if (0..7).contains(&i) && (0..13).contains(&j) { i * 13 + j + 1 } else { 0 };
        let planes = |i: i32, j: i32| [
            at(4 + i, 8 + j), at(i, 8 + j), at(4 + i, j), i32::from(i < 3 && j < 5),
            at(j, 12 + i), at(6 + i, 5 + j), at(2 + j, 10 + i),
            if i < 3 && j % 4 < 3 { j / 4 * 21 + j % 4 * 7 + 4 + i + 1 } else { 0 },
            at(i * 3 - 1, 14 - j * 2), if i != 1 && j < 7 { at(j, i) } else { -j },
            at(1, 12) + 1000 * at(2, 1), [7, 13, 13, 1, 91, 4, 3, 0][j as usize],
        ];
        let mut report = Report::default();
        for (plane, found) in out.to_vec()?.chunks(32).enumerate() {
            let expected: Vec<i32> = (0..32).map(|lane| planes(lane / 8, lane % 8)[plane]).collect();
            report.same(&format!("plane {plane}"), found, &expected);
        }
    }

    fn rows_by_number(device) {
        let (table, picked) = (counting(device, [7, 13])?, [6, 0, 3, 3, 5, 1]);
        let (rows, mut out) = (device.tensor([6], &picked)?, device.zeros([6, 13])?);
        run!(device, embedded(&mut out, &table, &rows));
        let expected: Vec<i32> = (0..6 * 13).map(|at| (picked[at / 13] as usize * 13 + at % 13 + 1) as i32).collect();
        assert_eq!(out.to_vec()?, expected);
    }

    fn stores_anywhere(device) {
        let (x, mut out) = (counting(device, [2, 8])?, device.full([4, 5], 99)?);
        run!(device, scattered(&mut out, &x).grid([2, 1, 1]));
        let expected = [[1, 2, 3, 4, 5], [0, -5, -4, 99, -2], [9, 10, 11, 12, 13], [0, -13, -12, 99, -10]];
        assert_eq!(out.to_vec()?, expected.concat());
    }

    fn stores_of_each_width(device) {
        places::<bool>(device, [1.0, 0.0, 1.0, 0.0])?;
        for check in [places::<f8e5m2>, places::<i16>, places::<tf32>, places::<f64>] {
            check(device, [1.0, 2.0, 3.0, -4.0])?;
        }
    }

    fn offsets_past_32_bits(device) {
        let pitch = (1 << 30) + 16;
        let (mut x, mut out) = (device.zeros::<u8, 1>([2 * pitch + 4])?, device.zeros([1, 4])?);
        x.slice_mut(2 * pitch..)?.copy_from_slice(&[10, 2, 3, 4])?;
        run!(device, far(&mut out, &x.strided([3, 4], [pitch, 1])?, 2));
        assert_eq!(out.to_vec()?, [30, 14, 16, 18]);
    }

    fn through_pointers(device) {
        let (x, mut out) = (counting(device, [1, 8])?.into_shape([8])?, device.full([32], 99)?);
        run!(device, pointers(&mut out, &x, 4).grid([1, 1, 1]));
        let expected = [[8, -1, 6, 5, 4, 3, 2, 1], [1, 0, 2, 0, 3, 0, 99, 99], [1, 1, 2, 2, 3, 3, 4, 4], [2, 2, 3, 3, 4, 4, 5, 5]];
        assert_eq!(out.to_vec()?, expected.concat());
    }

    fn transposed_offset_stepped_and_broadcast_tensors(device) {
        let (x, mut out) = (counting(device, [8, 16])?, device.zeros([8, 16])?);
        run!(device, copy(&mut out, &x));
        assert_eq!(out.to_vec()?, (1..=128).map(|x| x * 1001).collect::<Vec<_>>());
        copies(device, [7, 13], [(0, [1, 7]), (3, [15, 1])])?;
        copies(device, [8, 16], [(1, [16, 1]), (0, [1, 8])])?;
        copies(device, [6, 12], [(4, [40, 3]), (4, [28, 2])])?;
        copies(device, [5, 9], [(0, [0, 1]), (0, [12, 1])])?;
        copies(device, [5, 9], [(2, [0, 0]), (0, [12, 1])])?;
        copies(device, [1, 1], [(1, [1, 1]), (7, [1, 1])])?;
        copies(device, [0, 9], [(0, [9, 1]), (0, [9, 1])])?;
    }

    fn padding_is_no_divisor(device) {
        let (x, mut out) = (counting(device, [3, 5])?, device.zeros([5, 3, 5])?);
        let row = device.tensor([5], &[1.0, 2.0, 3.0, 4.0, 5.0])?;
        run!(device, divided(&mut out, &x, &row));
        let found = out.to_vec()?;
        for (i, j) in (0..15).map(|at| (at / 5, at % 5)) {
            let x = i * 5 + j + 1;
            let expected = [1000 / x + 1000 % x, 1000 / ((i * 5 + 5) * (j + 1)), 50 + i32::ilog2(x) as i32, 1000 / x, (i * 8 + j).clamp(1, x)];
            assert_eq!([0, 1, 2, 3, 4].map(|plane| found[(plane * 15 + i * 5 + j) as usize]), expected);
        }
    }
}
