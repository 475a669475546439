//! The library's tiles fit the registers of each architecture, by the compiler's report.

use super::rig::{self, Rig};
use cutile_kernels::{self as kernels, Attention, Fusion, Gelu};
use cutile_runtime::{debug_info::Cubin, prelude::*};
use std::fs;

fn products(device: &Device) -> Result<(), Error> {
    fn product<T: Mma>(device: &Device, [m, n, k]: [usize; 3]) -> Result<(), Error> {
        let mut c = device.zeros::<bf16, 2>([m, n])?;
        let b = device.zeros::<T, 2>([n, k])?;
        kernels::matmul(device, &mut c, &device.zeros([m, k])?, &b.transpose())
    }
    let square = [2048; 3];
    let few_rows = [8, 8192, 1024];
    for shape in [square, few_rows, [8192, 8, 1024], [512; 3], [1024, 2048, 512], [136, 136, 32768]]
    {
        product::<bf16>(device, shape)?;
    }
    for shape in [square, few_rows] {
        product::<tf32>(device, shape)?;
        product::<f32>(device, shape)?;
        if device.arch().is_some_and(|arch| arch.0 >= 89) {
            product::<f8e4m3>(device, shape)?;
        }
    }
    product::<f32>(device, [2048, 2048, 16])?;
    product::<bf16>(device, [1, 4096, 4096])?;
    product::<bf16>(device, [4001, 3001, 1024])?;
    let by_columns = device.zeros::<bf16, 2>([4096; 2])?;
    kernels::matmul(
        device,
        &mut device.zeros::<bf16, 2>([1, 4096])?,
        &by_columns.narrow(0, 0..1)?,
        &by_columns,
    )?;
    // These are gathered.
    for shape in [[4001, 3001, 9], [90_001, 7, 9], [9, 9001, 99], [9001, 9, 999], [301, 301, 301]] {
        product::<bf16>(device, shape)?;
        product::<f32>(device, shape)?;
    }

    let matrix = || device.zeros::<bf16, 2>([2048; 2]);
    let bias = device.zeros::<bf16, 1>([2048])?;
    let fusion = Fusion::new().bias(&bias).epilogue(Gelu);
    kernels::matmul_fused(device, &mut matrix()?, &matrix()?, &matrix()?, fusion)
}

fn attention(device: &Device) -> Result<(), Error> {
    for size in [64, 96, 128, 256] {
        let tokens = || device.zeros::<bf16, 4>([2, 16, 2048, size]);
        let keys = tokens()?;
        for options in [Attention::new(), Attention::new().causal(true)] {
            kernels::attention(device, &mut tokens()?, &keys, &keys, &keys, options)?;
        }
        let token = || device.zeros::<bf16, 3>([2, 64, size]);
        kernels::decode_attention(
            device,
            &mut token()?,
            &token()?,
            &keys,
            &keys,
            Attention::new(),
        )?;
    }
    Ok(())
}

fn rows(device: &Device) -> Result<(), Error> {
    for shape @ [rows, columns] in [[64, 1000], [64, 4096], [64, 8192], [2, 80_000]] {
        let x = device.zeros::<bf16, 2>(shape)?;
        let weight = device.zeros([columns])?;
        let mut y = device.zeros(shape)?;
        kernels::softmax(device, &mut y, &x)?;
        kernels::rms_norm(device, &mut y, &x, &weight, 1e-5)?;
        kernels::add_rms_norm(device, &mut y, &mut device.zeros(shape)?, &x, &weight, 1e-5)?;
        kernels::layer_norm(device, &mut y, &x, &weight, &weight, 1e-5)?;
        kernels::cumsum(device, &mut y, &x)?;
        kernels::argmax(device, &mut device.zeros([rows])?, &x)?;
    }
    let columns = || device.zeros::<bf16, 2>([41, 20_001]);
    kernels::cumsum(device, &mut columns()?.transpose_mut(), &columns()?.transpose())
}

fn check(arch: u16) -> Result<(), Error> {
    let flags = [format!("-DFIRST_ARCH={arch}"), "-DMULTIPROCESSORS=132".into()];
    let rig = Rig::with_driver(Some(&flags));
    if rig::stage().is_some() {
        let calls = [products, attention, rows];
        return Device::cuda(0)?.warm_up(|device| calls.iter().try_for_each(|call| call(device)));
    }
    rig.run("child");
    let files = fs::read_dir(rig.path("cache/kernels-v1")).unwrap();
    let cubins =
        files.filter_map(|file| Cubin::parse(&fs::read(file.unwrap().path()).unwrap()).ok());
    let stacks = Vec::from_iter(cubins.map(|cubin| {
        let kernel = &cubin.kernels()[0];
        (kernel.rust_path(), kernel.stack_bytes())
    }));
    assert!(stacks.len() > 40);
    assert_eq!(Vec::from_iter(stacks.into_iter().filter(|(_, bytes)| *bytes > 0)), []);
    Ok(())
}

macro_rules! on_each_architecture {
    ($($name:ident: $arch:literal),*) => {$(
        #[test]
        #[ignore = "compiles for a minute"]
        fn $name() -> Result<(), Error> {
            check($arch)
        }
    )*};
}
on_each_architecture!(on_sm_80: 80, on_sm_89: 89, on_sm_100: 100, on_sm_120: 120);
