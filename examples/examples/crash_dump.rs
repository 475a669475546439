//! Makes `tileiras` fail, and shows the error and the anonymized dump. It needs no GPU.

use cutile_runtime::{Settings, prelude::*};
use std::time::Duration;

/// Tiles this large take the compiler minutes.
#[tile_kernel]
fn secret_model(c: Out<f32, S![512, 512]>, a: &Tensor<f32, 2>) {
    let tile = a.load_like(&c);
    c.store(tile.mma(tile, c.load()));
}

fn main() -> Result<(), Error> {
    let mut settings = Settings::from_env()?;
    (settings.compiler_timeout, settings.crash_dumps) = (Duration::from_secs(3), true);
    settings.make_current();

    let device = Device::cpu();
    let a = device.zeros([512, 512])?;
    let mut c = device.zeros([512, 512])?;
    let error = secret_model(&mut c, &a).compile_for("sm_90").expect_err("it should time out");
    let Error::Compile(cause) = &error else { return Err(error) };
    let Some(dump) = cause.failure().and_then(|failure| failure.dump_path()) else {
        return Err(error);
    };
    println!("{error}\n");

    // The error above names the kernel and this file. The dump, whose zip is not compressed, does not.
    let contents = std::fs::read(dump).expect("the dump was just written");
    let contents = String::from_utf8_lossy(&contents);
    assert!(contents.contains("mmaf"));
    assert!(!contents.contains("secret_model") && !contents.contains("crash_dump.rs"));
    println!("to see what it holds: cargo cutile disasm {}", dump.display());
    println!("to compile it again:  cargo cutile replay {}", dump.display());
    Ok(())
}
