//! `disasm`, `replay` and `reduce`.

use crate::home::Home;
use cutile_ir::{Builder, Function, Opcode, Version, bytecode};
use cutile_toolchain::known_good;
use std::{fs, io::Write};

/// A chain of 240 multiplications and additions, with one `tanh` in the middle.
fn long_kernel(home: &Home) -> Function {
    let mut function = home.sample().build();
    let at = function.body.insts.iter().position(|inst| inst.op == Opcode::MulF).unwrap();
    let last = function.body.insts[at].clone();
    let [mut value, factor] = last.binary().unwrap();
    let mut b = Builder::new(&mut function, last.loc);
    for step in 0..240 {
        value = match step {
            117 => b.unary(Opcode::Tanh, value),
            _ if step % 2 == 0 => b.add(value, factor),
            _ => b.mul(value, factor),
        };
    }
    let chain = b.finish();
    function.body.insts[at].operands[0] = value;
    function.body.insts.splice(at..at, chain);
    function
}

/// Replaces the compiler with one that refuses `tanh`. It also refuses, with another message, any
/// other kernel that has a load and no store, which a careless reducer would drift to.
fn break_on_tanh(home: &mut Home) {
    home.write("good.cubin", home.compile(&home.sample().build(), 90).unwrap().cubin);
    let script = format!(
        r#"case $1 in --version) echo V13.5.1; exit ;; --*) exit 1 ;; esac
        case $('{}' disasm "$1") in
            *tanh*) echo "error: cannot lower tanh in $TMPDIR/$(od -An -N8 -tx1 /dev/urandom | tr -d ' ' | tr 0-9 g-p)"; exit 5 ;;
            *store_ptr*) ;;
            *load_ptr*) echo 'error: something else'; exit 5 ;;
        esac
        cp "$(dirname "$0")/good.cubin" kernel.cubin"#,
        env!("CARGO_BIN_EXE_cargo-cutile")
    );
    home.tileiras = home.script("tileiras", &script);
}

#[test]
fn a_dump_is_replayed_and_reduced_to_the_op_that_fails() {
    let mut home = Home::new();
    let real = home.tileiras.clone();
    break_on_tanh(&mut home);
    let error = home.compile(&long_kernel(&home), 90).unwrap_err();
    fs::rename(error.failure().unwrap().dump_path().unwrap(), home.path("big.zip")).unwrap();
    home.run(&["replay", "big.zip"]).expect(1, &["cannot lower tanh", "the failure is reproduced"]);

    let result = home.run(&["reduce", "big.zip", "--json"]).json(0);
    assert!(result["ops_before"].as_u64() >= Some(240), "{result}");
    assert!(result["ops_after"].as_u64().unwrap() <= 10, "{result}");
    let text = home.run(&["disasm", "big-reduced.zip"]).expect(0, &["tanh"]).stdout;
    assert!(text.lines().count() <= 13, "{text}");
    assert_eq!(home.run(&["replay", "big-reduced.zip", "--json"]).json(1)["reproduced"], true);
    home.run(&["reduce", "big.zip"]).expect(2, &["big-reduced.zip exists"]);

    let other =
        "case $1 in --version) echo V13.5.1; exit ;; --*) exit 1 ;; esac; echo 'error: no'; exit 5";
    home.tileiras = home.script("other", other);
    home.run(&["replay", "big.zip"]).expect(1, &["it fails in another way"]);
    home.run(&["reduce", "big.zip", "-o", "no.zip"]).expect(2, &["it fails in another way"]);

    home.tileiras = real;
    home.run(&["replay", "big-reduced.zip"]).expect(0, &["the failure is gone"]);
    home.run(&["reduce", "big-reduced.zip"]).expect(2, &["there is no failure to keep"]);
}

#[test]
fn a_compiler_too_old_for_stored_bytecode_is_named_and_never_run_on_it() {
    let mut home = Home::new();
    home.compile(&home.sample().build(), 90).unwrap();
    let dump_of = |name: &str, minor: u8| {
        let mut bytecode = bytecode::write_function(&known_good(), Version::V13_2).unwrap();
        bytecode[9] = minor;
        let stored =
            include_bytes!("../../../cutile-toolchain/src/tests/fixtures/crash-dump-v1.zip");
        let mut old = zip::ZipArchive::new(std::io::Cursor::new(stored)).unwrap();
        let mut new = zip::ZipWriter::new(fs::File::create(home.path(name)).unwrap());
        new.raw_copy_file(old.by_name("debug_info.txt").unwrap()).unwrap();
        new.start_file("kernel.tileirbc", zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(&bytecode).unwrap();
        new.finish().unwrap();
    };
    dump_of("13.2.zip", 2);
    dump_of("13.5.zip", 5);
    dump_of("13.9.zip", 9);
    let release = |home: &Home, version: &str, listed: &str| {
        let script = format!(
            r#"case $1 in --version) echo V{version}; exit ;; --list-versions) echo 13.2 {listed}; exit ;; --*) exit 1 ;; esac
            touch "$(dirname "$0")/ran"; exit 3"#
        );
        home.script(&format!("tileiras-{version}"), &script)
    };

    home.tileiras = release(&home, "13.3.1", "13.3");
    for (command, version) in [("replay", "13.5"), ("reduce", "13.5"), ("replay", "13.9")] {
        let refusal = format!("tileiras 13.3.1 cannot read bytecode of version {version}");
        home.run(&[command, &format!("{version}.zip")]).expect(2, &[&refusal, "CUTILE_TILEIRAS"]);
    }
    home.run(&["explain", "scale"]).expect(2, &["cannot read bytecode of version 13.5"]);
    home.tileiras = release(&home, "13.2.1", "");
    home.run(&["replay", "13.2.zip"]).expect(2, &["13.2.1 cannot compile for sm_90"]);
    assert!(!home.path("ran").exists());

    // A version that we do not know is no obstacle to a compiler that does.
    home.tileiras = release(&home, "13.9.1", "13.5 13.9");
    home.run(&["replay", "13.9.zip"]).expect(1, &["tileiras 13.9.1 exited with status 3"]);
}

#[test]
fn a_dump_that_never_failed_is_not_called_mended() {
    let mut home = Home::new();
    home.write("good.cubin", home.compile(&home.sample().build(), 90).unwrap().cubin);
    let by_name = r#"case $1 in --version) echo V13.5.1; exit ;; --*) exit 1 ;; esac
        grep -q scale "$1" && exit 5
        cp "$(dirname "$0")/good.cubin" kernel.cubin"#;
    home.tileiras = home.script("tileiras", by_name);
    let error = home.compile(&home.sample().build(), 90).unwrap_err();
    let dump = error.failure().unwrap().dump_path().unwrap().to_str().unwrap();
    home.run(&["replay", dump]).expect(0, &["this shows nothing"]);
}

#[test]
fn a_dump_that_was_packed_again_is_still_read() {
    let home = Home::new();
    let stored = include_bytes!("../../../cutile-toolchain/src/tests/fixtures/crash-dump-v1.zip");
    let mut old = zip::ZipArchive::new(std::io::Cursor::new(stored)).unwrap();
    let mut new = zip::ZipWriter::new(fs::File::create(home.path("packed.zip")).unwrap());
    let deflated = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Deflated);
    for name in ["debug_info.txt", "kernel.tileirbc"] {
        new.start_file(name, deflated).unwrap();
        std::io::copy(&mut old.by_name(name).unwrap(), &mut new).unwrap();
    }
    new.finish().unwrap().flush().unwrap();
    home.run(&["disasm", "packed.zip"]).expect(0, &["mulf"]);
}

fn zip_of(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_dump_is_found_inside_zips_and_folders() {
    let home = Home::new();
    let dump: &[u8] =
        include_bytes!("../../../cutile-toolchain/src/tests/fixtures/crash-dump-v1.zip");
    home.write("dump.zip", dump);
    let expected = home.run(&["disasm", "dump.zip"]).expect(0, &["mulf"]).stdout;

    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(dump)).unwrap();
    archive.extract(home.path("unpacked")).unwrap();
    let info = fs::read(home.path("unpacked/debug_info.txt")).unwrap();
    let code = fs::read(home.path("unpacked/kernel.tileirbc")).unwrap();
    let in_folder = zip_of(&[("a/b/debug_info.txt", &info), ("a/b/kernel.tileirbc", &code)]);
    home.write("in-folder.zip", &in_folder);
    home.write("artifact.zip", zip_of(&[("crash-1.zip", dump), ("__MACOSX/._crash-1.zip", b"?")]));
    home.write("both.zip", zip_of(&[("dumps/again.zip", &in_folder), ("notes.txt", b"")]));
    home.write("downloads/dumps/crash-1.zip", dump);
    for path in ["unpacked", "in-folder.zip", "artifact.zip", "both.zip", "downloads"] {
        assert_eq!(home.run(&["disasm", path]).expect(0, &[]).stdout, expected, "{path}");
    }

    home.write("two.zip", zip_of(&[("crash-1.zip", dump), ("crash-2.zip", &dump[..100])]));
    home.run(&["replay", "two.zip"]).expect(2, &["--pick", "crash-1.zip\n  crash-2.zip"]);
    home.run(&["replay", "two.zip", "--pick", "1"]).expect(0, &["the failure is gone"]);
    home.run(&["disasm", "two.zip", "--pick", "2"]).expect(2, &["crash-2.zip: not a readable"]);
    home.run(&["reduce", "two.zip", "--pick", "3"]).expect(2, &["no dump has `3`"]);
    let deep = (0..8).fold(dump.to_vec(), |inner, _| zip_of(&[("inner.zip", &inner)]));
    home.write("deep.zip", deep);
    home.run(&["replay", "deep.zip"]).expect(2, &["there is no debug_info.txt in it"]);
}

#[test]
fn a_slow_reduction_shows_progress_in_a_log_and_writes_through_a_fifo_or_a_link() {
    let mut home = Home::new();
    break_on_tanh(&mut home);
    let error = home.compile(&long_kernel(&home), 90).unwrap_err();
    fs::rename(error.failure().unwrap().dump_path().unwrap(), home.path("big.zip")).unwrap();
    let slow_at_first = format!(
        r#"[ -e "$0.ran" ] || case $1 in kernel*) touch "$0.ran"; sleep 1 ;; esac; exec '{}' "$@""#,
        home.tileiras.display()
    );
    home.tileiras = home.script("slow", &slow_at_first);

    let fifo = home.path("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    let reader = std::thread::spawn(|| fs::read(fifo).unwrap());
    let log = home.run(&["reduce", "big.zip", "-o", "fifo"]).expect(0, &["reduced"]).stderr;
    assert!(log.starts_with("after ") && log.contains("ops left, in 1 compilations"), "{log}");
    home.write("small.zip", reader.join().unwrap());
    assert!(home.run(&["disasm", "small.zip"]).expect(0, &["tanh"]).stdout.lines().count() <= 13);

    std::os::unix::fs::symlink("smaller.zip", home.path("link")).unwrap();
    home.run(&["reduce", "small.zip", "-o", "link"]).expect(0, &[]);
    assert!(home.path("link").is_symlink());
    home.run(&["disasm", "smaller.zip"]).expect(0, &["tanh"]);
}

#[test]
fn disasm_reads_bytecode_and_cache_entries_and_locates_damage() {
    let home = Home::new();
    let function = home.sample().build();
    let bytes = bytecode::write_function(&function, Version::V13_2).unwrap();
    home.write("k.tileirbc", &bytes);
    home.run(&["disasm", "-g", "k.tileirbc"])
        .expect(0, &["bytecode 13.2", "mulf", "kernels.rs\":7:5"]);
    let compiled = home.compile(&function, 90).unwrap();
    home.run(&["disasm", compiled.cache_path.as_deref().unwrap().to_str().unwrap()])
        .expect(0, &["mulf"]);

    let offset = bytecode::read(&bytes[..100]).unwrap_err().to_string();
    home.write("cut.tileirbc", &bytes[..100]);
    home.run(&["disasm", "cut.tileirbc"]).expect(2, &["cut.tileirbc", &offset]);
    home.run(&["disasm", "absent"]).expect(2, &["cannot read absent"]);
    home.run(&["replay", "k.tileirbc"]).expect(2, &["not a readable crash dump"]);
    fs::File::create(home.path("huge")).unwrap().set_len(1 << 30).unwrap();
    home.run(&["disasm", "huge"]).expect(2, &["over the limit of 256 MiB"]);
}
