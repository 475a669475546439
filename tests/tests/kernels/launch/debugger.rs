//! Launches of kernels that keep their variables, and what happens when they cannot.

use super::{
    driver::mock_fail,
    rig::{self, Rig},
};
use cutile_runtime::{Bundle, DebugInfo, Settings, prelude::*};
use std::fs;

const WARNING: &str = "a debugger cannot show the variables";
const OUT_OF_MEMORY: u32 = 2;

/// Two kernels that differ only in the name of a variable.
macro_rules! doubling {
    ($kernel:ident, $variable:ident) => {
        #[tile_kernel(debug)]
        fn $kernel(x: Out<i32, S![4]>) {
            let $variable = x.load();
            x.store($variable + $variable);
        }
    };
}
doubling!(double, secret_name);
doubling!(twice, other_name);

/// Its variable needs a larger frame than theirs.
#[tile_kernel]
fn negate(x: Out<i32, S![1024]>) {
    let secret_name = x.load();
    x.store(-secret_name);
}

fn zeros(len: usize) -> Tensor<i32, 1> {
    Device::cpu().zeros([len]).unwrap()
}

fn has_variables(cubin: &[u8]) -> bool {
    String::from_utf8_lossy(cubin).contains("secret_name")
}

/// Puts a line of shell in the watched compiler, in the place of its run of the real one.
fn change_compiler(rig: &Rig, line: &str) {
    let script = fs::read_to_string(rig.path("tileiras")).unwrap();
    fs::write(rig.path("tileiras"), script.replace("exec ", &format!("{line}\nexec "))).unwrap();
}

tests::on_both_devices! {
    fn far_more_blocks_than_frames_run_alone_and_in_a_graph(device) {
        let mut x = device.full([4 * 20_000], 1)?;
        double(&mut x).launch(device)?;
        let graph = device.capture(|device| twice(&mut x).launch(device))?;
        graph.launch(device)?;
        graph.launch(&device.new_stream()?)?;
        assert!(x.to_vec()?.iter().all(|&x| x == 8));
    }
}

#[test]
fn a_cubin_that_is_not_as_expected_costs_the_variables_and_one_warning() -> Result<(), Error> {
    let rig = Rig::new(true);
    if rig::stage().is_none() {
        let rename = "sed -i s/nv_debug_info_reg_sass/nv_debug_info_reg_next/g kernel.cubin";
        change_compiler(
            &rig,
            &format!(
                "case \"$*\" in *gpu-name*) \"$REAL_TILEIRAS\" \"$@\" && {rename}; exit;; esac"
            ),
        );
        let printed = rig.run("launch");
        assert_eq!(
            (printed.matches("warning").count(), printed.contains(WARNING)),
            (1, true),
            "{printed}"
        );
        assert_eq!(rig.launches().len(), 2);
        return Ok(());
    }
    let device = Device::cuda(0)?;
    double(&mut device.zeros([4])?).launch(&device)?;
    twice(&mut device.zeros([4])?).launch(&device)?;
    assert!(!has_variables(double(&mut zeros(4)).compile_for("sm_90")?.cubin()));
    Ok(())
}

#[test]
fn a_failure_of_the_compiler_is_that_of_the_plain_kernel() -> Result<(), Error> {
    let rig = Rig::new(false);
    match rig::stage().as_deref() {
        None => {
            change_compiler(
                &rig,
                "case \"$*\" in *gpu-name*) mkdir \"$here/failed\" 2>&- && exit 5;; esac",
            );
            let printed = rig.run("it fails once");
            assert_eq!(printed.matches(WARNING).count(), 1, "{printed}");
            assert!(!rig.path("dumps").exists());

            fs::remove_dir_all(rig.path("cache")).unwrap();
            fs::write(rig.path("broken"), "").unwrap();
            assert!(!rig.run("it always fails").contains(WARNING));
        }
        Some("it fails once") => {
            assert!(!has_variables(double(&mut zeros(4)).compile_for("sm_90")?.cubin()));
        }
        Some(_) => assert!(double(&mut zeros(4)).compile_for("sm_90").is_err()),
    }
    Ok(())
}

#[test]
fn kernels_share_a_pool_and_run_without_one_if_memory_is_short() -> Result<(), Error> {
    let rig = Rig::new(true);
    if rig::stage().is_none() {
        let printed = rig.run("launch");
        assert_eq!(printed.matches(WARNING).count(), 1, "{printed}");
        assert!(printed.contains("negate"), "{printed}");
        assert_eq!(rig.launches().len(), 3);
        return Ok(());
    }
    let device = Device::cuda(0)?;
    let mut x = device.zeros([4])?;
    double(&mut x).launch(&device)?;

    mock_fail(c"cuMemAlloc_v2", OUT_OF_MEMORY);
    twice(&mut x).launch(&device)?;
    negate(&mut x).debug().launch(&device)
}

#[test]
fn variables_come_from_the_cache_and_stay_out_of_other_builds() {
    rig::in_a_child(true, |rig| {
        let compile = || negate(&mut zeros(4)).compile_for("sm_90");
        assert!(!has_variables(compile()?.cubin()));

        let mut settings = Settings::from_env()?;
        settings.debug = DebugInfo::Full;
        settings.make_current();
        let first = compile()?;
        let compiles = rig.compiles();
        let second = compile()?;
        assert!(has_variables(first.cubin()));
        assert!(
            second.is_from_cache() && second.cubin() == first.cubin() && rig.compiles() == compiles
        );

        let bundle =
            Bundle::compile(&["sm_90"], |device| double(&mut device.zeros([4])?).launch(device))?;
        bundle.write(rig.path("bundle"))?;
        assert!(!has_variables(&fs::read(rig.path("bundle")).unwrap()));
        Ok(())
    });
}
