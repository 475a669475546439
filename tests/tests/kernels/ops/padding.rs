//! Which zeros are padding, which a division passes over, and which are the user's own.

use super::{harness::failure, source::line_of};
use cutile_runtime::prelude::*;

/// Looks each id up in `table`, or takes `default` where it is negative, and divides by that.
#[tile_kernel]
fn looked_up<const WAY: usize>(
    y: Out<i32, S![8]>,
    table: &Tensor<i32, 1>,
    ids: &Tensor<i32, 1>,
    default: i32,
) {
    let id = ids.load_like(&y);
    let divisor = match WAY {
        0 => (id >= 0).select(table.gather([id.maximum(0)]), default),
        1 => (id < 0).select(default, table.gather([id.maximum(0)])),
        2 => table.gather_or([id], id >= 0, default),
        // SAFETY: the tests give no id past the table.
        _ => unsafe { table.as_ptr().offsets(id).read(id >= 0, default) },
    };
    y.store(100 / divisor);
}

/// Lanes past the ids look up the table's first element, which is zero.
fn look_up<const WAY: usize>(device: &Device, default: i32) -> Result<Vec<i32>, Error> {
    let (table, ids) = (device.tensor([3], &[0, 5, 10])?, device.tensor([3], &[1, -1, 2])?);
    let mut y = device.zeros([3])?;
    run!(device, looked_up::<WAY>(&mut y, &table, &ids, default));
    y.to_vec()
}

type Way = fn(&Device, i32) -> Result<Vec<i32>, Error>;
const WAYS: [Way; 4] = [look_up::<0>, look_up::<1>, look_up::<2>, look_up::<3>];

/// Divisors that are made of a ragged tile by `select`s, the user's or a method's own.
#[tile_kernel]
fn selected(y: Band<i32, S![1, 4, 4], 0>, x: &Tensor<i32, 2>, n: usize) {
    let (d, column) = (x.tiles::<S![4, 4]>().load([0, 0]), Tile::<i32, S![1, 4]>::iota());
    let (mut doubled, mut kept) = (d, d);
    for k in (0..20).unroll() {
        doubled = (n > k).select(doubled * 2, doubled);
        kept = (n == 99 + k).select(7, kept);
    }
    let counted = (column < n as i32).select(d, 0);
    let over = |divisor: Tile<i32, S![4, 4]>| (720 / divisor).reshape::<S![1, 4, 4]>();
    y.tile(0).store(over(d.pow(n as u32)));
    y.tile(1).store(over(doubled) + over(kept));
    y.tile(2).store(over(counted.sum::<1>().broadcast()));
    y.tile(3).store(over(counted.cumsum::<1>()));
    y.tile(4).store(over((column % 2 == 0).select(d, d * 2).max::<1>().broadcast()));
    y.tile(5).store(over(d.extract::<S![4, 1]>([0, n - 2]).broadcast()));
}

/// Divides by a sum of twelve loads, which a loop and a branch then hand on.
#[tile_kernel]
fn far_from_its_load(y: Out<i32, S![4]>, x: &Tensor<i32, 2>, last: &Tensor<i32, 1>, n: usize) {
    let mut divisor = Tile::<i32, S![4]>::splat(1);
    for row in (0..11).unroll() {
        divisor *= x.tiles::<S![1, 4]>().load([row, 0]).reshape::<S![4]>();
    }
    divisor *= last.tiles::<S![4]>().load([0]);
    for _ in 0..n {
        divisor = if n > 1 { divisor * 2 } else { divisor };
    }
    y.store(120 / divisor); // the quotient
}

#[tile_kernel]
fn made_up<const WAY: usize>(y: Out<i32, S![4]>, x: &Tensor<i32, 1>) {
    let t = x.tiles::<S![4]>().load([0]);
    y.store(match WAY {
        0 => 7 % t,
        1 => t.ilog2() as i32,
        2 => y.load().clamp(1, t),
        _ => x.gather([t - 1]),
    });
}

tests::on_both_devices! {
    fn a_padded_divisor_passes_on_any_path_unless_its_quotient_is_stored(device) {
        let x = device.full([11, 4], 1)?;
        let last = device.tensor([3], &[1, 2, 3])?;
        let mut y = device.zeros([3])?;
        far_from_its_load(&mut y, &x, &last, 2).launch(device)?;
        assert_eq!(y.to_vec()?, [30, 15, 10]);

        let error = failure(device, far_from_its_load(&mut device.zeros([4])?, &x, &last, 2));
        let line = line_of(include_str!("padding.rs"), "the quotient");
        assert!(error.contains("past the edge of an input"), "{error}");
        assert!(error.contains(&format!("padding.rs:{line}:")), "{error}");
    }

    fn nothing_that_is_made_up_for_padding_is_stored(device) {
        let x = device.tensor([3], &[1, 2, 3])?;
        let mut y = device.zeros([4])?;
        let errors = [
            failure(device, made_up::<0>(&mut y, &x)),
            failure(device, made_up::<1>(&mut y, &x)),
            failure(device, made_up::<2>(&mut y, &x)),
            failure(device, made_up::<3>(&mut y, &x)),
        ];
        assert!(errors.iter().all(|error| error.contains("past the edge of an input")), "{errors:?}");
    }

    fn padding_stays_padding_through_selects(device) {
        let (x, mut y) = (device.full([3, 3], 2)?, device.zeros([6, 3, 3])?);
        selected(&mut y, &x, 3).launch(device)?;
        let corners = Vec::from_iter(y.to_vec()?.chunks(9).map(|plane| plane[2 * 3 + 2]));
        assert_eq!(corners, [720 / 8, 720 / 16 + 720 / 2, 720 / 6, 720 / 6, 720 / 4, 720 / 2]);
    }

    fn what_a_padded_index_looks_up_is_no_divisor(device) {
        for way in WAYS {
            assert_eq!(way(device, 4)?, [20, 25, 10]);
        }
    }
}

#[test]
fn a_zero_that_stands_in_for_a_lane_is_a_divisor() {
    for (number, way) in WAYS.into_iter().enumerate() {
        let outcome = way(&Device::cpu(), 0).map_err(|error| error.to_string());
        let failed =
            |message: &String| message.contains("divide by zero, in block [0, 0, 0], lane [1]");
        assert!(outcome.as_ref().is_err_and(failed), "way {number}: {outcome:?}");
    }
}

#[tile_kernel]
fn by_bytes(y: Out<u8, S![8]>, x: &Tensor<u16, 1>) {
    y.store(200 / x.tiles::<S![4]>().load([0]).pack::<S![8]>());
}

#[test]
fn the_bytes_of_padding_are_padding() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros([4])?;
    by_bytes(&mut y, &device.tensor([2], &[0x0201, 0x0504])?).launch(&device)?;
    assert_eq!(y.to_vec()?, [200, 100, 50, 40]);
    let error = by_bytes(&mut y, &device.tensor([2], &[0x0201, 0x0004])?).launch(&device);
    assert!(
        error.unwrap_err().to_string().contains("divide by zero, in block [0, 0, 0], lane [3]")
    );
    Ok(())
}
