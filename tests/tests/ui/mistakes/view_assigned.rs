use cutile_runtime::prelude::*;

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros::<i32, 1>([4])?;
    *y.narrow_mut(0, ..2)? = device.full([2], 7)?;
    Ok(())
}
