//! Finding the compiler, and learning what it reads.

use super::{rig::*, sample::Sample};
use crate::{Error, install::pinned_version, tileiras::search};
use cutile_ir::{Arch, Version};
use std::fs;

#[test]
fn the_search_goes_in_order_and_lists_where_it_looked() {
    let mut rig = Rig::new();
    let places = [
        &format!("home/.local/share/cutile/toolchain/{}/bin", pinned_version()),
        "venv/lib/python3.12/site-packages/nvidia/cu13/bin",
        "conda/lib/python3.9/site-packages/nvidia/cu13/bin",
        "path",
        "toolkit/bin",
        "local/cuda/bin",
        "local/cuda-13.10/bin",
        "local/cuda-13.9/bin",
    ];
    let places = places.map(|place| rig.script(&format!("{place}/tileiras"), ""));
    for (variable, name) in [
        ("VIRTUAL_ENV", "venv"),
        ("CONDA_PREFIX", "conda"),
        ("PATH", "path"),
        ("CUDA_HOME", "toolkit"),
    ] {
        rig.env.set(variable, rig.path(name));
    }
    let local = rig.path("local");
    let find = || search::find(None, &rig.env, &[local.to_str().unwrap()]);
    for place in &places {
        assert_eq!(find().unwrap(), *place);
        fs::remove_file(place).unwrap();
    }
    let error = find().unwrap_err();
    assert!(matches!(&error, Error::NotFound { searched } if *searched == places));
    assert_says(error, &[places[3].to_str().unwrap(), "cargo cutile setup"]);
}

#[test]
fn a_chosen_compiler_is_a_path_a_folder_or_a_name_and_is_never_replaced() {
    let mut rig = Rig::new();
    let tileiras = rig.script("kit/bin/tileiras", "");
    rig.env.set("PATH", rig.path("kit/bin"));
    for chosen in [tileiras.clone(), rig.path("kit"), rig.path("kit/bin"), "tileiras".into()] {
        assert_eq!(search::find(Some(&chosen), &rig.env, &[]).unwrap(), tileiras);
    }
    let error = search::find(Some(&rig.path("typo")), &rig.env, &[]).unwrap_err();
    assert!(matches!(error, Error::NotFound { searched } if searched == [rig.path("typo")]));
}

#[test]
fn not_found_is_not_remembered() {
    let rig = Rig::stand_in("succeed");
    let compiler = rig.compiler();
    fs::rename(rig.path("bin"), rig.path("away")).unwrap();
    assert!(matches!(compiler.version(), Err(Error::NotFound { .. })));
    fs::rename(rig.path("away"), rig.path("bin")).unwrap();
    assert_eq!(compiler.version().unwrap(), "13.5.7");
}

#[test]
fn the_newest_bytecode_that_both_sides_know_is_written() {
    // The stand-in lists a version from the future too, and as 13.2 cannot list any.
    for (release, version) in [("13.2", Version::V13_2), ("13.4", Version::V13_4)] {
        let rig = Rig::stand_in(r#"cp kernel.tileirbc "$here/input"; succeed"#);
        rig.write("bin/release", release);
        assert_eq!(rig.compiler().toolchain().unwrap().probe.bytecode, version);
        rig.compiler().compile(&Sample::default().build(), Arch(100), None).unwrap();
        let header = fs::read(rig.path("bin/input")).unwrap();
        assert_eq!((header[8], header[9]), version.numbers());
    }
}

#[test]
fn release_13_1_finds_the_files_that_pip_installs() {
    // Like that release, this looks in one toolkit and on no search path.
    let rig = Rig::stand_in(
        r#"toolkit=${CUDA_HOME:-$here/..}
        [ "$(cat "$toolkit/nvvm/lib64/libnvvm.so")" = "our libnvvm" ] || exit 5
        [ "$("$toolkit/bin/ptxas")" = "our ptxas" ] || exit 5
        succeed"#,
    );
    rig.write("bin/release", "13.1");
    rig.script("bin/ptxas", "#!/bin/sh\necho our ptxas");
    let libnvvm = rig.write("lib/libnvvm.so.4", "our libnvvm");
    let compiled = rig.compiler().compile(&Sample::default().build(), Arch(100), None).unwrap();
    assert_eq!(&*compiled.cubin, STORED_ENTRY);
    assert_eq!(files_in(rig.path("tmp")).len(), 0);
    assert!(libnvvm.is_file(), "only the links are removed");
}
