//! The disk cache never gives a wrong kernel, and never turns its own trouble into a failure.

use super::{rig::*, sample::Sample};
use crate::{
    DebugInfo,
    cache::{Cache, Entry},
    debug_info::Cubin,
};
use cutile_ir::Arch;
use std::{
    fs::{self, File, Permissions},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

fn cache_dir(rig: &Rig) -> PathBuf {
    rig.path("home/.cache/cutile/kernels-v1")
}

fn is_cached(rig: &Rig, sample: Sample<'_>) -> bool {
    rig.compile(sample).unwrap().is_from_cache
}

fn scaled(factor: f32) -> Sample<'static> {
    Sample { factor, ..Sample::default() }
}

#[test]
fn a_warm_cache_starts_no_process() {
    let rig = Rig::stand_in("succeed");
    assert!(!is_cached(&rig, Sample::default()));
    let calls = rig.calls();
    assert!(is_cached(&rig, Sample::default()));
    assert_eq!(rig.compiler().version().unwrap(), "13.5.7");
    assert_eq!(rig.calls(), calls);
}

#[test]
fn a_changed_constant_line_target_or_flag_compiles_again() {
    let rig = Rig::stand_in("succeed");
    for sample in [Sample::default(), scaled(4.0), Sample { first_line: 11, ..Sample::default() }] {
        assert!(!is_cached(&rig, sample));
    }
    let function = Sample::default().build();
    for (arch, debug, flags) in [
        (100, None, "--gpu-name=sm_100 -O3 --lineinfo"),
        (90, Some(DebugInfo::Full), "--gpu-name=sm_90 -O0 -g"),
        (90, Some(DebugInfo::None), "--gpu-name=sm_90 -O3"),
    ] {
        assert!(!rig.compiler().compile(&function, Arch(arch), debug).unwrap().is_from_cache);
        assert!(rig.calls().last().unwrap().ends_with(flags));
    }
    assert!(is_cached(&rig, Sample::default()));
}

#[test]
fn replacing_any_file_of_the_toolchain_compiles_again() {
    let rig = Rig::stand_in("succeed");
    let files =
        [rig.path("bin/tileiras"), rig.script("bin/ptxas", ""), rig.write("lib/libnvvm.so.4", "")];
    let compiler = rig.compiler();
    let function = Sample::default().build();
    let is_cached = || compiler.compile(&function, SM_90, None).unwrap().is_from_cache;
    assert!(!is_cached());
    for file in files {
        assert!(is_cached());
        File::open(&file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(!is_cached(), "{}", file.display());
    }
}

#[test]
fn a_damaged_file_is_compiled_again_and_mended() {
    let rig = Rig::stand_in("succeed");
    let path = |sample| rig.compile(sample).unwrap().cache_path.as_deref().unwrap().to_owned();
    let entry = path(Sample::default());
    let other = path(scaled(4.0));
    let whole = fs::read(&entry).unwrap();
    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x10;
        bytes
    };
    let mut damaged = vec![Vec::new(), whole[..whole.len() / 2].to_vec(), fs::read(other).unwrap()];
    damaged.extend(
        [1, 12, 26, 40, 200, whole.len() / 2, whole.len()].map(|n| flipped(whole.len() - n)),
    );
    for bytes in damaged {
        fs::write(&entry, bytes).unwrap();
        let compiled = rig.compile(Sample::default()).unwrap();
        assert_eq!((compiled.is_from_cache, &*compiled.cubin), (false, STORED_ENTRY));
        assert_eq!(fs::read(&entry).unwrap(), whole);
    }

    let probe = files_in(cache_dir(&rig)).into_iter().find(|f| f.extension().unwrap() == "probe");
    fs::write(probe.unwrap(), "13.1").unwrap();
    assert!(is_cached(&rig, Sample::default()));
}

#[test]
fn sixteen_cold_processes_all_succeed() {
    compile_if_child();
    let rig = Rig::stand_in("succeed");
    let children: Vec<_> = (0..16).map(|_| rig.child_process("").spawn().unwrap()).collect();
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert_eq!(files_in(cache_dir(&rig)).len(), 2);
    assert!(is_cached(&rig, Sample::default()));
}

/// Lets the bytecode be written, but not a cache entry.
const SMALL_FILES: &str = "ulimit -c 0; ulimit -f 8";

#[test]
fn a_kill_during_the_write_leaves_no_entry_and_its_remains_are_removed() {
    compile_if_child();
    let rig = Rig::stand_in("succeed");
    let status = rig.child_process(SMALL_FILES).output().unwrap().status;
    assert_eq!(status.signal(), Some(rustix::process::Signal::XFSZ.as_raw()));
    let partial = files_in(cache_dir(&rig)).into_iter().find(|file| file.extension().is_none());
    let partial = partial.unwrap();

    assert!(!is_cached(&rig, Sample::default()));
    assert!(partial.exists(), "a young one may belong to a process that is still writing");
    File::open(&partial).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(!is_cached(&rig, scaled(4.0)));
    assert!(!partial.exists());
}

#[test]
fn a_write_that_runs_out_of_room_costs_one_warning() {
    compile_if_child();
    let rig = Rig::stand_in("succeed");
    let output = rig.child_process(&format!("trap '' XFSZ; {SMALL_FILES}")).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert_says(stderr, &["warning: compiled kernels cannot be cached", "CUTILE_CACHE_DIR"]);
    assert_eq!(files_in(cache_dir(&rig)).len(), 1, "only the probe");
}

#[test]
fn an_unusable_home_or_temporary_folder_costs_one_warning() {
    let mut rig = Rig::stand_in("succeed");
    // Nothing can be made under a plain file, even by the superuser.
    let blocked = rig.write("file", "").join("folder");
    rig.env.set("TMPDIR", &blocked);
    for home in [PathBuf::new(), blocked] {
        rig.env.set("HOME", home);
        let compiler = rig.compiler();
        for factor in [1.0, 2.0] {
            let compiled = compiler.compile(&scaled(factor).build(), SM_90, None).unwrap();
            assert_eq!((&*compiled.cubin, compiled.cache_path.as_deref()), (STORED_ENTRY, None));
        }
        assert_eq!(compiler.console.transcript().len(), 1);
    }
}

#[test]
fn the_cache_is_private_and_distrusts_what_others_can_write() {
    let rig = Rig::stand_in("succeed");
    let entry = rig.compile(Sample::default()).unwrap().cache_path.as_deref().unwrap().to_owned();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(cache_dir(&rig)), mode(entry.clone())), (0o700, 0o600));

    for path in [entry, cache_dir(&rig)] {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    let compiler = rig.compiler();
    let compiled = compiler.compile(&Sample::default().build(), SM_90, None).unwrap();
    assert_eq!((compiled.is_from_cache, compiled.cache_path.as_deref()), (false, None));
    assert_says(&compiler.console.transcript()[0], &["other users can write to it"]);
}

#[test]
fn the_least_recently_used_entry_is_evicted_and_nothing_else() {
    let mut rig = Rig::stand_in("succeed");
    let first = rig.compile(scaled(1.0)).unwrap();
    rig.settings.cache_size =
        fs::metadata(first.cache_path.as_deref().unwrap()).unwrap().len() * 5 / 2;
    let foreign = cache_dir(&rig).join("mine.cubin");
    fs::write(&foreign, STORED_ENTRY).unwrap();

    let hits = [2.0, 1.0, 3.0, 1.0, 3.0, 2.0].map(|factor| is_cached(&rig, scaled(factor)));
    assert_eq!(hits, [false, true, false, true, true, false]);
    rig.compiler().cache().unwrap().clear().unwrap();
    assert_eq!(files_in(cache_dir(&rig)), [foreign]);
}

#[test]
fn a_size_of_zero_turns_the_cache_off_quietly() {
    let mut rig = Rig::stand_in("succeed");
    rig.settings.cache_size = 0;
    let compiler = rig.compiler();
    compiler.compile(&Sample::default().build(), SM_90, None).unwrap();
    assert_eq!((compiler.console.transcript().len(), files_in(rig.path("home")).len()), (0, 0));
}

#[test]
fn an_entry_of_format_1_is_still_read() {
    let rig = Rig::new();
    let file = rig.write("kernels-v1/96bdf38e4621060109f71bb0d87fab3a.cubin", STORED_ENTRY);
    fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
    let key = Entry::decode(STORED_ENTRY).unwrap().key;
    assert_eq!((key.arch(), &*key.compiler_version), (Some(SM_90), "13.5.37"));
    let (entry, _) = Cache::new(&rig.path(""), u64::MAX).load(&key).unwrap();
    assert_eq!(entry.symbol, "_ZN3app7kernels5scaleI3f32Li128EEEv3a16");
    assert!(Cubin::parse(&entry.cubin).unwrap().kernel(&entry.symbol).is_some());
}

#[test]
fn a_key_is_still_derived_as_that_of_format_1_was() {
    let rig = Rig::stand_in("succeed");
    let tileiras = fs::canonicalize(rig.path("bin/tileiras")).unwrap();
    let file = File::open(&tileiras).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
    let compiled = rig.compile(Sample::default()).unwrap();
    let now = Entry::decode(&fs::read(compiled.cache_path.as_deref().unwrap()).unwrap()).unwrap();

    let then = Entry::decode(STORED_ENTRY).unwrap();
    let ours = format!("{tileiras:?} {}", file.metadata().unwrap().len());
    let toolchain = then.key.toolchain.replace(r#""/opt/cuda/bin/tileiras" 107323288"#, &ours);
    assert_eq!(now.key.toolchain.lines().next(), toolchain.lines().next());
    assert_eq!((now.symbol, now.key.flags), (then.symbol, then.key.flags));
}
