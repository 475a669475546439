//! When a launch compiles, and when it must not.

use super::{
    increment, refused,
    rig::{self, Rig, on_both_drivers},
};
use cutile_runtime::prelude::*;
use std::{env, fs, path::Path, process::Command, sync::Barrier, thread};

on_both_drivers! {
    fn many_threads_compile_once_and_a_second_process_never(real) {
        let rig = Rig::new(!real);
        if rig::stage().is_none() {
            rig.run("cold");
            assert_eq!(rig.compiles(), 1);
            let starts = rig.starts();
            rig.run("warm");
            assert_eq!(rig.starts(), starts);
            return Ok(());
        }
        let device = Device::cuda(0)?;
        let together = Barrier::new(16);
        let work = || {
            let device = device.new_stream()?;
            let mut x = device.zeros([128])?;
            together.wait();
            increment::<64>(&mut x).launch(&device)?;
            x.to_vec()
        };
        thread::scope(|scope| {
            for thread in [(); 16].map(|()| scope.spawn(work)) {
                assert_eq!(thread.join().unwrap().unwrap(), [i32::from(real); 128]);
            }
        });
    }

    fn a_failure_of_the_compiler_is_not_remembered(real) {
        rig::in_a_child(!real, |rig| {
            let device = Device::cuda(0)?;
            let mut x = device.zeros([64])?;
            fs::write(rig.path("broken"), "").unwrap();
            for _ in 0..2 {
                refused(increment::<64>(&mut x).launch(&device), &["exited with status 5"]);
            }
            fs::remove_file(rig.path("broken")).unwrap();
            increment::<64>(&mut x).launch(&device)?;
            assert_eq!(x.to_vec()?, [i32::from(real); 64]);
            assert_eq!(rig.launches().len(), usize::from(!real));
            Ok(())
        });
    }
}

tests::on_both_devices! {
    fn kernels_of_one_path_are_told_apart_by_their_code(device) {
        let mut x = device.full([4], 1.0)?;
        {
            #[tile_kernel]
            fn edited(x: Out<f32, S![4]>) {
                x.store(tests::scaled(x.load()));
            }
            edited(&mut x).launch(device)?;
        }
        {
            #[tile_kernel]
            fn edited(x: Out<f32, S![4]>) {
                x.store(x.load() * 5.0);
            }
            edited(&mut x).launch(device)?;
        }
        assert_eq!(x.to_vec()?, [5.0 * tests::SCALE; 4]);
    }
}

const HELPER: &str = "use cutile_runtime::prelude::*;
    #[tile_fn] pub fn scaled(t: Tile<i32, S![4]>) -> Tile<i32, S![4]> { t * FACTOR }";

const PROGRAM: &str = r#"use cutile_runtime::{debug_info::Cubin, prelude::*};
    #[tile_kernel] fn scale(x: Out<i32, S![4]>) { x.store(helper::scaled(x.load())); }
    fn main() -> Result<(), Error> {
        let mut x = Device::cpu().full([4], 1)?;
        scale(&mut x).launch(&Device::cpu())?;
        let compiled = scale(&mut x).compile_for("sm_90")?;
        let line = Cubin::parse(compiled.cubin()).unwrap().kernels()[0].location().unwrap().line;
        Ok(print!("value {}, line {line}, cached {}", x.to_vec()?[0], compiled.is_from_cache()))
    }"#;

/// Compiles `source` as a crate that depends on the runtime that was built last.
fn rustc(folder: &Path, name: &str, source: &str, arguments: &[&str]) {
    let deps = env::current_exe().unwrap().with_file_name("");
    let runtime = (fs::read_dir(&deps).unwrap().flatten())
        .filter(|file| file.file_name().to_string_lossy().starts_with("libcutile_runtime-"))
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "rlib"))
        .max_by_key(|file| file.metadata().unwrap().modified().unwrap());
    fs::write(folder.join(name), source).unwrap();
    let output = Command::new("rustc")
        .current_dir(folder)
        .env_remove("CARGO_MANIFEST_DIR")
        .args([name, "--edition=2024", "-Cstrip=debuginfo", "-L.", "--extern"])
        .arg(format!("cutile_runtime={}", runtime.unwrap().path().display()))
        .arg(format!("-Ldependency={}", deps.display()))
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn an_edit_in_either_crate_reaches_the_cubin() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let build = |factor: &str, blank_lines: usize| {
        rustc(folder, "helper.rs", &HELPER.replace("FACTOR", factor), &["--crate-type=rlib"]);
        rustc(folder, "program.rs", &("\n".repeat(blank_lines) + PROGRAM), &["--extern=helper"]);
    };
    let run = || {
        let mut program = Command::new(folder.join("program"));
        let output = program.env("CUTILE_CACHE_DIR", folder.join("cache")).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    build("3", 0);
    assert_eq!(run(), "value 3, line 2, cached false");
    assert_eq!(run(), "value 3, line 2, cached true");
    build("5", 0);
    assert_eq!(run(), "value 5, line 2, cached false");
    build("5", 10);
    assert_eq!(run(), "value 5, line 12, cached false");
}
