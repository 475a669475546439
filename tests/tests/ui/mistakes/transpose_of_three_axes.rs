use cutile_runtime::prelude::*;

fn main() -> Result<(), Error> {
    let device = Device::cpu();
    let x = device.zeros::<i32, 3>([2, 3, 4])?;
    println!("{}", x.transpose());
    Ok(())
}
