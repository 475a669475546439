//! A view cannot be assigned to, so each way of writing a tensor's elements must take one.

use cutile_runtime::{AsTensorMut, prelude::*};
use tests::on_both_devices;

type Pair = S![2];

/// The macro cannot see the rank of `Pair`.
#[tile_kernel]
fn increment(y: Out<i32, Pair>) {
    y.store(y.load() + 1);
}

fn increment_twice(device: &Device, y: &mut impl AsTensorMut<i32, 1>) -> Result<(), Error> {
    let y = y.as_tensor_mut();
    increment(y).launch(device)?;
    increment(&mut y.narrow_mut(0, ..)?).launch(device)
}

on_both_devices! {
    fn each_way_to_write_a_view_reaches_its_tensor(device) {
        let mut y = device.zeros::<i32, 1>([8])?;
        y.narrow_mut(0, ..2)?.copy_from(&device.full([2], 7)?)?;
        y.narrow_mut(0, 2..4)?.copy_from_slice(&[1, 2])?;
        y.narrow_mut(0, 4..)?.as_tensor_mut().fill(5)?;
        increment(&mut y.narrow_mut(0, 4..6)?).launch(device)?;
        increment_twice(device, &mut y.narrow_mut(0, 7..)?)?;
        assert_eq!(y.to_vec()?, [7, 7, 1, 2, 6, 6, 5, 7]);
    }
}
