use cutile_runtime::prelude::*;

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    let mut y = device.zeros::<i32, 1>([4])?;
    let mut other = device.full([2], 7)?;
    std::mem::swap(&mut *y.narrow_mut(0, ..2)?, &mut other);
    Ok(())
}
