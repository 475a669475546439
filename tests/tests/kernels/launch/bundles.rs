//! Kernels compiled ahead of time.

use super::{
    add, increment, iota, pick, refused,
    rig::{self, Rig, on_both_drivers},
};
use cutile_runtime::{Arch, Bundle, debug_info::Cubin, prelude::*};
use std::{
    collections::BTreeSet,
    fs,
    io::Read,
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, PermissionsExt, symlink},
    },
    path::Path,
    process::Command,
    thread,
};

/// `increment::<64>` on 64 elements, for `sm_90` with `CUTILE_DEBUG=none`.
const FIXTURE: &[u8] = include_bytes!("increment-v1.bundle");

/// One kernel, by its path, at three points in its history.
fn scale(device: &Device, x: &mut Tensor<i32, 1>, edit: &str) -> Result<(), Error> {
    macro_rules! version {
        ($kernel:item) => {{
            $kernel
            scale(x).launch(device)
        }};
    }
    match edit {
        "none" => version!(
            #[tile_kernel]
            fn scale(x: Out<i32, S![4]>) {
                x.store(x.load() * 3)
            }
        ),
        "moved" => version!(
            #[tile_kernel]
            fn scale(x: Out<i32, S![4]>) {
                x.store(x.load() * 3)
            }
        ),
        _ => version!(
            #[tile_kernel]
            fn scale(x: Out<i32, S![4]>) {
                x.store(x.load() * 5)
            }
        ),
    }
}

fn tuned(device: &Device, x: &mut Tensor<i32, 1>) -> Result<(), Error> {
    autotune!(
        device,
        for B in [8, 3, 16] {
            increment::<B>(x)
        }
    )
    .map(drop)
}

fn program(device: &Device) -> Result<(), Error> {
    let x = iota(device, [8, 16])?;
    add(&mut device.zeros([8, 16])?, &x, &x).launch(device)?;
    pick(&mut device.zeros([4])?, &iota(device, [8])?, 1).launch(device)?;
    scale(device, &mut device.zeros([4])?, "none")?;
    tuned(device, &mut device.zeros([64])?)
}

fn install(rig: &Rig) -> Result<Device, Error> {
    // SAFETY: this test compiled it.
    unsafe { Bundle::read(rig.path("kernels.bundle"))?.install() };
    Device::cuda(0)
}

/// Launches `add` on a part of its tensors, and gives the symbol that the mock driver saw.
fn add_part(
    rig: &Rig,
    device: &Device,
    real: bool,
    rows: usize,
    left: usize,
) -> Result<String, Error> {
    let x = iota(device, [8, 16])?;
    let mut z = device.zeros([8, 16])?;
    let part = x.slice((..rows, left..))?;
    add(&mut z.slice_mut((..rows, left..))?, &part, &part).launch(device)?;
    let inside = |at: usize| real && at / 16 < rows && at % 16 >= left;
    assert!(z.to_vec()?.into_iter().eq((0..128).map(|at| if inside(at) {
        2 * at as i32
    } else {
        0
    })));
    Ok(rig.launches().pop().unwrap_or_default())
}

fn without_a_compiler(rig: &Rig, real: bool) -> Result<(), Error> {
    let device = install(rig)?;
    // The shape that was bundled, two with other extents, and two that are not aligned.
    let parts = [(8, 0), (7, 0), (3, 4), (8, 1), (5, 3)];
    let ran = parts.map(|(rows, left)| add_part(rig, &device, real, rows, left).unwrap());
    assert!(
        real || (ran[0] != ran[1] && ran[1] == ran[2] && ran[2] != ran[3] && ran[3] == ran[4]),
        "{ran:?}"
    );

    let mut x = device.full([4], 1)?;
    let source = iota(&device, [11])?;
    refused(pick(&mut x, &source, 3).launch(&device), &["was not launched"]);
    pick(&mut x, &source.slice(1..)?, 2).launch(&device)?;
    scale(&device, &mut x, "moved")?;
    refused(
        scale(&device, &mut x, "changed"),
        &["bundles::scale::scale`", "stale", "was not found"],
    );
    tuned(&device, &mut x)?;
    assert_eq!(x.to_vec()?, if real { [28, 31, 1, 1] } else { [1; 4] });

    refused(increment::<32>(&mut x).launch(&device), &["launch::increment<32>`", "none has"]);
    let hinted = increment::<8>(&mut x).hints(Hints::new().occupancy(2));
    refused(hinted.launch(&device), &["only for other hints"]);
    if !real {
        let other = Device::cuda(1)?;
        refused(program(&other), &["launch::add` for sm_100", "only for other architectures"]);
    }
    Ok(())
}

fn with_a_compiler(rig: &Rig, real: bool) -> Result<(), Error> {
    let device = install(rig)?;
    let before = rig.compiles();
    add_part(rig, &device, real, 8, 0)?;
    assert_eq!(rig.compiles(), before);
    add_part(rig, &device, real, 8, 1)?;
    let mut x = device.full([4], 1)?;
    scale(&device, &mut x, "changed")?;
    assert_eq!((rig.compiles(), x.to_vec()?), (before + 2, vec![if real { 5 } else { 1 }; 4]));
    Ok(())
}

on_both_drivers! {
    fn a_bundle_runs_without_a_compiler_and_never_a_stale_kernel(real) {
        let rig = Rig::new(!real);
        match rig::stage().as_deref() {
            None => {
                rig.run("compile");
                fs::remove_dir_all(rig.path("cache")).unwrap();
                rig.run("with a compiler");
                fs::remove_dir_all(rig.path("cache")).unwrap();
                fs::remove_file(rig.path("tileiras")).unwrap();
                rig.run("without");
            }
            Some("compile") => {
                let arch = Device::cuda(0)?.arch().unwrap().to_string();
                Bundle::compile(&[&arch], program)?.write(rig.path("kernels.bundle"))?;
                assert!(rig.launches().is_empty());
            }
            Some("without") => without_a_compiler(&rig, real)?,
            Some(_) => with_a_compiler(&rig, real)?,
        }
    }
}

#[test]
fn the_program_sees_each_architecture_in_turn() -> Result<(), Error> {
    let bundle = Bundle::compile(&["sm_100", "sm_90", "sm_100"], |device| {
        assert!(!device.is_cpu());
        let mut x = device.zeros([64])?;
        match device.arch() {
            Some(Arch(90)) => increment::<64>(&mut x).launch(device),
            _ => increment::<4>(&mut x).launch(device),
        }
    })?;
    let expected = [
        ("kernels::launch::increment<4>", Arch(100)),
        ("kernels::launch::increment<64>", Arch(90)),
    ];
    assert_eq!(Bundle::from_bytes(&bundle.to_bytes())?.kernels(), expected);
    refused(Bundle::compile(&[], program), &["at least one architecture"]);
    refused(Bundle::compile(&["hopper"], program), &["\"hopper\" is not a GPU architecture"]);
    refused(Bundle::compile(&["sm_75"], program), &["sm_80"]);
    Ok(())
}

#[test]
fn a_device_tells_every_thread_the_same_while_a_bundle_is_compiled() -> Result<(), Error> {
    let cpu = Device::cpu();
    let mut kept = None;
    let bundle = Bundle::compile(&["sm_90"], |device| {
        let mut x = device.zeros([64])?;
        let check = || {
            assert!(cpu.is_cpu() && Device::cpu().is_cpu());
            for handle in [device, x.device(), &device.new_stream().unwrap()] {
                assert_eq!((handle.arch(), handle.multiprocessors()), (Some(Arch(90)), 132));
            }
        };
        check();
        thread::scope(|scope| scope.spawn(check).join().unwrap());
        // A launch of this thread is bundled whichever handle it goes through.
        increment::<64>(&mut x).launch(&cpu)?;
        kept = Some(device.zeros::<i32, 1>([4])?);
        Ok(())
    })?;
    assert_eq!(bundle.kernels(), [("kernels::launch::increment<64>", Arch(90))]);
    assert!(kept.unwrap().device().is_cpu());
    Ok(())
}

#[test]
fn a_bundle_of_format_1_is_still_read() -> Result<(), Error> {
    let bundle = Bundle::from_bytes(FIXTURE)?;
    assert_eq!(bundle.kernels(), [("kernels::launch::increment<64>", Arch(90))]);
    assert_eq!(bundle.compiler_version(), "13.5.37");
    assert!(bundle.to_bytes() == FIXTURE);
    Ok(())
}

/// This fails if a kernel's name, its key or its digest is derived in another way, or if this kernel
/// lowers to other IR. Each of those makes users' bundles stale.
#[test]
fn a_bundle_of_format_1_still_serves_each_of_its_variants() {
    rig::in_a_child(true, |rig| {
        fs::remove_file(rig.path("tileiras")).unwrap();
        // SAFETY: `Bundle::compile` made it.
        unsafe { Bundle::from_bytes(FIXTURE)?.install() };
        let device = Device::cuda(0)?;
        let mut x = device.zeros([200])?;
        for range in [0..64, 0..200, 1..200] {
            increment::<64>(&mut x.slice_mut(range)?).launch(&device)?;
        }
        let symbols =
            BTreeSet::from_iter(rig.launches().into_iter().map(|line| line[6..].to_owned()));
        let cubins = String::from_utf8_lossy(FIXTURE);
        assert!(symbols.len() == 3 && symbols.iter().all(|it| cubins.contains(it)), "{symbols:?}");
        Ok(())
    });
}

#[test]
fn a_file_that_is_not_a_whole_bundle_is_refused() {
    for at in (12..FIXTURE.len()).step_by(997).chain([FIXTURE.len() - 1]) {
        let mut flipped = FIXTURE.to_vec();
        flipped[at] ^= 1;
        refused(Bundle::from_bytes(&flipped), &["damaged"]);
        refused(Bundle::from_bytes(&FIXTURE[..at]), &["damaged"]);
    }
    let newer = [&FIXTURE[..8], &[2], &FIXTURE[9..]].concat();
    refused(Bundle::from_bytes(&newer), &["has format 2", "reads format 1"]);
    refused(Bundle::from_bytes(b""), &["not a bundle"]);
    refused(Bundle::read("/dev/zero"), &["not a bundle"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("absent/kernels.bundle");
    refused(Bundle::read(&path), &["cannot read the bundle", "absent/kernels.bundle"]);
    refused(Bundle::from_bytes(FIXTURE).unwrap().write(&path), &["cannot write the bundle"]);
}

#[test]
fn a_bundle_is_written_through_links_fifos_and_devices() -> Result<(), Error> {
    let bundle = Bundle::from_bytes(FIXTURE)?;
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);

    // Two links, to a file that is not there at first.
    fs::create_dir(path("releases")).unwrap();
    symlink("1.bundle", path("releases/latest")).unwrap();
    symlink("releases/latest", path("link")).unwrap();
    let file = path("releases/1.bundle");
    bundle.write(path("link"))?;
    assert!(fs::read(&file).unwrap() == FIXTURE);
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    bundle.write(path("link"))?;
    assert!(fs::read(&file).unwrap() == FIXTURE);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(path("link").is_symlink() && path("releases/latest").is_symlink());

    symlink("loop", path("loop")).unwrap();
    refused(bundle.write(path("loop")), &["cannot write the bundle", "symbolic links"]);
    refused(bundle.write(path("releases")), &["cannot write the bundle", "directory"]);

    // This is what `/dev/stdout` leads to when the output goes to a file.
    let mut open = tempfile::tempfile_in(&folder).unwrap();
    bundle.write(format!("/proc/self/fd/{}", open.as_raw_fd()))?;
    let mut written = Vec::new();
    open.read_to_end(&mut written).unwrap();
    assert!(written == FIXTURE);

    let fifo = path("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let reader = thread::spawn(|| fs::read(fifo).unwrap());
    bundle.write(path("fifo"))?;
    assert!(fs::metadata(path("fifo")).unwrap().file_type().is_fifo());
    assert!(reader.join().unwrap() == FIXTURE);

    // A device that is always full. Only the superuser can make one.
    Command::new("mknod").arg(path("full")).args(["c", "1", "7"]).output().unwrap();
    if fs::File::open(path("full")).is_ok() {
        refused(bundle.write(path("full")), &["cannot write the bundle", "No space left"]);
        assert!(fs::metadata(path("full")).unwrap().file_type().is_char_device());
    }
    Ok(())
}

/// Launches one kernel from either of two spellings of its file's path, which is all that differs
/// between builds in two folders. Gives that path.
fn far_away(device: &Device, is_elsewhere: bool) -> Result<&'static str, Error> {
    if is_elsewhere {
        include!(concat!("/../..", env!("CARGO_MANIFEST_DIR"), "/tests/kernels/launch/far_away.rs"))
    } else {
        include!(concat!("/..", env!("CARGO_MANIFEST_DIR"), "/tests/kernels/launch/far_away.rs"))
    }
}

#[test]
fn a_kernel_that_prints_its_path_is_taken_from_a_bundle_that_was_built_elsewhere() {
    rig::in_a_child(true, |rig| {
        let mut bundled_path = "";
        let work = |device: &Device| far_away(device, true).map(|path| bundled_path = path);
        // SAFETY: this test compiled it.
        unsafe { Bundle::compile(&["sm_90"], work)?.install() };
        fs::remove_file(rig.path("tileiras")).unwrap();

        assert_ne!(far_away(&Device::cuda(0)?, false)?, bundled_path);
        assert_eq!(rig.launches().len(), 1);
        Ok(())
    });
}

#[test]
fn a_bundle_names_its_source_files_and_no_folder_of_this_machine() -> Result<(), Error> {
    // These have checks, and helpers from other files.
    let bundle = Bundle::compile(&["sm_90", "sm_100"], |device| {
        pick(&mut device.zeros([4])?, &iota(device, [8])?, 1).launch(device)?;
        far_away(device, false)?;
        let x = device.zeros::<f32, 2>([4, 64])?;
        cutile_kernels::softmax(device, &mut x.contiguous()?, &x)
    })?;
    let bytes = bundle.to_bytes();
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains("tests/kernels/launch") && text.contains("softmax.rs"));
    assert!(text.contains("far_away.rs:6:17] x.load() = "));
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let scratch = std::env::temp_dir().join("");
    for folder in [workspace, &scratch] {
        assert!(!text.contains(folder.to_str().unwrap()), "{folder:?}");
    }
    Ok(())
}

#[test]
fn a_bundle_does_not_warn_that_its_most_general_code_spills() -> Result<(), Error> {
    let rig = Rig::new(false);
    if rig::stage().is_none() {
        assert_eq!(rig.run("child"), "");
        let stacks = fs::read_dir(rig.path("cache/kernels-v1")).unwrap().filter_map(|file| {
            let cubin = Cubin::parse(&fs::read(file.unwrap().path()).unwrap()).ok()?;
            Some(cubin.kernels()[0].stack_bytes())
        });
        assert!(stacks.max() >= Some(512));
        return Ok(());
    }
    let work = |device: &Device| {
        let x = device.zeros::<bf16, 2>([256, 2048])?;
        let weight = device.zeros([2048])?;
        let mut y = x.contiguous()?;
        let mut residual = x.contiguous()?;
        cutile_kernels::add_rms_norm(device, &mut y, &mut residual, &x, &weight, 1e-5)
    };
    Bundle::compile(&["sm_90"], work).map(drop)
}

/// Its loop is unsigned, and no launch can tell how far it goes.
#[tile_kernel]
fn count_up(x: Out<i32, S![4]>, end: &Tensor<usize, 1>) {
    for _ in 0..end.at([0]) {
        x.store(x.load() + 1);
    }
}

#[test]
fn a_kernel_that_was_bundled_without_a_workaround_is_stale_once_that_applies() {
    rig::in_a_child(true, |rig| {
        let skip = |names: &[&str]| {
            let mut settings = cutile_runtime::Settings::from_env().unwrap();
            settings.skip_workarounds = names.iter().map(|&name| name.into()).collect();
            settings.make_current();
        };
        let work =
            |device: &Device| count_up(&mut device.zeros([4])?, &device.zeros([1])?).launch(device);
        skip(&["signed-loops"]);
        // SAFETY: this test compiled it.
        unsafe { Bundle::compile(&["sm_90"], work)?.install() };
        fs::remove_file(rig.path("tileiras")).unwrap();
        let device = Device::cuda(0)?;

        skip(&[]);
        refused(work(&device), &["count_up`", "stale"]);
        skip(&["unsigned-loops"]);
        refused(work(&device), &["CUTILE_SKIP_WORKAROUNDS", "unsigned-loops"]);
        skip(&["signed-loops"]);
        work(&device)?;
        assert_eq!(rig.launches().len(), 1);
        Ok(())
    });
}

#[test]
fn a_bundle_is_judged_by_the_workarounds_for_its_own_compiler() {
    rig::in_a_child(true, |rig| {
        // This release needs `local-views`, which changes a ragged kernel. The installed one does not.
        let script = fs::read_to_string(rig.path("tileiras")).unwrap();
        let older = "[ \"$1\" = --version ] && echo 'release 13.2, V13.2.1' && exit\nexec ";
        fs::write(rig.path("tileiras"), script.replace("exec ", older)).unwrap();
        let work = |device: &Device| increment::<64>(&mut device.zeros([201])?).launch(device);
        let bundle = Bundle::compile(&["sm_100"], work)?;
        assert_eq!(bundle.compiler_version(), "13.2.1");
        // SAFETY: this test compiled it.
        unsafe { bundle.install() };

        fs::write(rig.path("tileiras"), script).unwrap();
        let before = rig.compiles();
        work(&Device::cuda(1)?)?;
        assert_eq!((rig.compiles(), rig.launches().len()), (before, 1));
        Ok(())
    });
}
