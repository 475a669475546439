//! What only the real `tileiras` can show.

use super::{rig::*, sample::*};
use crate::{DebugInfo, Error, debug_info::Cubin, known_good};
use cutile_ir::Arch;
use std::{fs, time::Duration};

#[test]
fn a_kernel_compiles_for_each_generation_and_comes_back_from_the_cache() {
    let rig = Rig::real();
    let function = Sample::default().build();
    let mut cubins = Vec::new();
    for arch in [80, 90, 100, 120].map(Arch) {
        let compiler = rig.compiler();
        let cold = compiler.compile(&function, arch, None).unwrap();
        let warm = rig.compiler().compile(&function, arch, None).unwrap();
        assert_eq!(compiler.console.transcript(), [""; 0]);
        assert_eq!((cold.is_from_cache, warm.is_from_cache), (false, true));
        assert_eq!(warm.cubin, cold.cubin);
        let stored = Cubin::parse(&fs::read(warm.cache_path.as_deref().unwrap()).unwrap()).unwrap();
        assert_eq!(stored.kernel(&function.name).unwrap().location().unwrap().line, 1);
        assert!(!cubins.contains(&cold.cubin));
        cubins.push(cold.cubin);
    }
    assert_eq!(files_in(rig.path("tmp")).len(), 0);
}

#[test]
fn variables_that_name_another_toolkit_do_no_harm() {
    let mut rig = Rig::real();
    rig.script("other/bin/ptxas", "#!/bin/sh\nexit 1");
    rig.write("other/nvvm/lib64/libnvvm.so.4", "");
    for variable in ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"] {
        rig.env.set(variable, rig.path("other"));
    }
    rig.env.set("PATH", rig.path("other/bin"));
    rig.env.set("LD_LIBRARY_PATH", rig.path("other/nvvm/lib64"));
    rig.compile(Sample::default()).unwrap();
}

#[test]
fn the_known_good_kernel_compiles_in_every_mode() {
    let rig = Rig::real();
    let compiler = rig.compiler();
    for debug in [DebugInfo::None, DebugInfo::Line, DebugInfo::Full] {
        compiler.compile(&known_good(), SM_90, Some(debug)).unwrap();
    }
}

#[test]
fn a_missing_ptxas_is_blamed_on_the_installation() {
    let mut rig = Rig::real();
    let real = rig.compiler().toolchain().unwrap();
    let library = rig.write("broken/lib/libnvvm.so.4", "");
    fs::remove_file(&library).unwrap();
    std::os::unix::fs::symlink(real.files.libnvvm.as_ref().unwrap(), library).unwrap();
    let tileiras = rig.write("broken/bin/tileiras", "");
    fs::copy(&real.files.tileiras, &tileiras).unwrap();
    rig.settings.tileiras = Some(tileiras.clone());
    rig.env.remove("PATH");

    let error = rig.compile(Sample::default()).unwrap_err();
    assert!(matches!(error, Error::Exited { code: 5, .. }), "{error}");
    let named = format!("tileiras: {} (version {})", tileiras.display(), real.probe.version);
    assert_says(error, &["the installation is at fault", &named, "ptxas: not found"]);
}

#[test]
fn a_huge_tile_times_out_and_leaves_no_file() {
    let mut rig = Rig::real();
    rig.settings.compiler_timeout = Duration::from_secs(1);
    let error = rig.compiler().compile(&Sample::default().build_mma(512), SM_90, None).unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");
    assert_says(error, &["timed out after 1 s", "smaller tiles", "src/kernels.rs:"]);
    assert_eq!(files_in(rig.path("tmp")).len(), 0);
}

#[test]
fn an_architecture_that_it_lacks_is_refused_with_what_is_required() {
    let rig = Rig::real();
    let function = Sample::default().build();
    for (arch, required) in [(75, "requires sm_80"), (99, "requires one of sm_80, ")] {
        let error = rig.compiler().compile(&function, Arch(arch), None).unwrap_err();
        assert!(matches!(error, Error::UnsupportedArch { .. }));
        assert_says(error, &[&format!("sm_{arch}"), required]);
    }
}
