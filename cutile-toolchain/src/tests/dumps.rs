//! Crash dumps: what they hold, what they must not, and where they go.

use super::{rig::*, sample::Sample};
use crate::{
    Error,
    crash::{CrashDump, DumpError},
    diagnostics::disassemble,
    process::Ending,
    symbol::GenericArg,
};
use std::{
    collections::HashMap,
    fs,
    io::{Cursor, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

const FAILS: &str = "is_known_good && succeed; echo 'error: cannot lower mulf'; exit 5";
const STORED_DUMP: &[u8] = include_bytes!("fixtures/crash-dump-v1.zip");

fn dump_path(error: &Error) -> &Path {
    error.failure().unwrap().dump_path().unwrap_or_else(|| panic!("no dump: {error}"))
}

fn members(zip: &[u8]) -> Vec<(String, Vec<u8>)> {
    let is_streamed = zip[6] & 8 != 0;
    let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
    let member = |index| {
        let mut file = zip.by_index(index).unwrap();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        // Readers of a stream refuse a stored member whose size follows it.
        assert!(file.compression() == zip::CompressionMethod::Deflated || !is_streamed);
        let year = file.last_modified().map(|date| date.year());
        assert_eq!((year, file.unix_mode()), (Some(1980), Some(0o100_644)));
        (String::from_utf8_lossy(file.name_raw()).into_owned(), bytes)
    };
    (0..3).map(member).collect()
}

fn read(zip: &[u8]) -> Result<CrashDump, DumpError> {
    let mut members: HashMap<_, _> = members(zip).into_iter().collect();
    CrashDump::from_members(|name| Ok(members.remove(name).unwrap()))
}

#[test]
fn a_dump_holds_all_that_is_needed_to_reproduce_the_failure() {
    let rig = Rig::stand_in(FAILS);
    let error = rig.compile(Sample::default()).unwrap_err();
    assert_says(&error, &[dump_path(&error).to_str().unwrap()]);
    let members = members(&fs::read(dump_path(&error)).unwrap());
    let names: Vec<_> = members.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["kernel.tileirbc", "kernel.tileir", "debug_info.txt"]);
    assert_says(String::from_utf8_lossy(&members[1].1), &["mulf", "128xf32"]);
    let info = String::from_utf8_lossy(&members[2].1);
    let ours = concat!("cutile-runtime: ", env!("CARGO_PKG_VERSION"));
    assert_says(&info, &["exited with status 5", "tileiras: 13.5.7", ours, "target: sm_90"]);
    assert_says(&info, &["a known-good kernel compiles", "fails at `-O0` too", "still fails"]);
    assert_says(&info, &["error: cannot lower mulf"]);

    // The real compiler accepts the command and the anonymized bytecode.
    rig.write("unpacked/kernel.tileirbc", &members[0].1);
    let command = info.lines().find_map(|line| line.strip_prefix("reproduce: tileiras ")).unwrap();
    let real = Rig::real();
    let mut tileiras: Command = real.compiler().toolchain().unwrap().files.command(&real.env);
    let output = tileiras.args(command.split(' ')).current_dir(rig.path("unpacked")).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

#[test]
fn no_marker_reaches_any_byte_of_a_dump() {
    // It quotes its input, its surroundings and, if it can find it, the source.
    const CHATTY: &str = r#"is_known_good && succeed
        echo "error: internal failure for $USER on $HOSTNAME in $PWD, $HOME and $0"
        tr -c '[:print:]' '\n' < kernel.tileirbc | sed -n 's/^...../error: unexpected &/p'
        if grep -qa zqx kernel.tileirbc; then
            printf 'error: loc("%s/zqx dir/zqx\\C3\\A9.rs":987654:5): bad\n' "$HOME"
            echo "    let zqx_variable = 987654;"
            echo "ptxas fatal: line 987654; _ZN8zqxcrate_param_0 {122, 113, 120} 0x7a7178"
            exit 5
        fi"#;
    for (ending, reproduces) in [("exit 5", true), ("succeed", false)] {
        let mut rig = Rig::stand_in(&format!("{CHATTY}\n{ending}"));
        fs::rename(rig.path("bin"), rig.path("zqx tools zqx")).unwrap();
        rig.settings.tileiras = Some(rig.path("zqx tools zqx/tileiras"));
        rig.env.set("USER", "zqxuser");
        rig.env.set("HOSTNAME", "zqxhost.zqxcorp.example");
        for (variable, name) in [("HOME", "zqxhome of zqxname"), ("TMPDIR", "zqx temp zqxfolder")] {
            fs::create_dir(rig.path(name)).unwrap();
            rig.env.set(variable, rig.path(name));
        }
        let sample = Sample {
            path: &["zqxcrate", "zqxmodule", "zqxkérnel"],
            generics: &[GenericArg::Type("zqxcrate::ZqxType")],
            helper: "zqxhelper",
            directory: "/zqxroot/zqx project",
            file: "zqxsrc/zqxfile.rs",
            first_line: 987_654,
            messages: Some(["zqxassert failed", "zqxprint\n"]),
            ..Sample::default()
        };
        let error = rig.compile(sample).unwrap_err();
        assert_eq!(error.failure().unwrap().triage().anonymized_fails, Some(reproduces));
        assert_says(&error, &["zqxcrate::zqxmodule::zqxkérnel", "zqxuser", "zqxassert failed"]);

        let path = dump_path(&error);
        assert_eq!(read(&fs::read(path).unwrap()).unwrap().confirmed, Some(reproduces));
        let mut parts = members(&fs::read(path).unwrap());
        assert_says(
            String::from_utf8_lossy(&parts[2].1),
            &["error: internal failure for <hidden>"],
        );
        parts.push((
            "decoded".into(),
            format!("{:?}", cutile_ir::bytecode::read(&parts[0].1)).into(),
        ));
        parts.push((path.file_name().unwrap().to_str().unwrap().into(), fs::read(path).unwrap()));
        for (name, bytes) in parts {
            let text = String::from_utf8_lossy(&bytes).to_lowercase();
            assert!(!name.contains("zqx"));
            for marker in ["zqx", "98765", "122, 113", "7a7178", "tést"] {
                assert!(!text.contains(marker), "{marker} is in {name}:\n{text}");
            }
        }
    }
}

#[test]
fn nothing_is_written_on_success_or_when_dumps_are_off() {
    let rig = Rig::stand_in("succeed");
    rig.compile(Sample::default()).unwrap();
    assert!(!rig.path("dumps").exists());

    let mut rig = Rig::stand_in(FAILS);
    rig.settings.crash_dumps = false;
    let error = rig.compile(Sample::default()).unwrap_err();
    assert!(error.failure().unwrap().dump_path().is_none() && !rig.path("dumps").exists());
}

#[test]
fn the_error_survives_a_folder_that_cannot_be_written() {
    let rig = Rig::stand_in(FAILS);
    rig.write("dumps", "a file, not a folder");
    let error = rig.compile(Sample::default()).unwrap_err();
    assert!(matches!(error, Error::Exited { code: 5, .. }));
    assert_says(error, &["cannot lower mulf", "no dump was saved", "CUTILE_CRASH_DIR"]);
}

#[test]
fn by_default_dumps_go_to_a_private_temporary_folder() {
    let mut rig = Rig::stand_in(FAILS);
    rig.settings.crash_dir = None;
    let error = rig.compile(Sample::default()).unwrap_err();
    let dir = dump_path(&error).parent().unwrap();
    assert_eq!(dir.parent().unwrap(), rig.path("tmp"));
    assert_eq!(fs::metadata(dir).unwrap().permissions().mode() & 0o777, 0o700);

    fs::set_permissions(dir, fs::Permissions::from_mode(0o777)).unwrap();
    assert_says(rig.compile(Sample::default()).unwrap_err(), &["no dump was saved", "other users"]);
}

#[test]
fn a_loop_that_keeps_failing_does_not_fill_the_disk() {
    let rig = Rig::stand_in("exit 5");
    let compiler = rig.compiler();
    let fail = |factor: u8| {
        let function = Sample { factor: factor.into(), ..Sample::default() }.build();
        dump_path(&compiler.compile(&function, SM_90, None).unwrap_err()).to_owned()
    };
    assert_eq!(fail(0), fail(0));
    let kept = rig.write("dumps/cutile-crash-1-0123456789abcdef-reduced.zip", "");
    assert!((1..36).all(|factor| fail(factor).is_file()));
    assert_eq!(files_in(rig.path("dumps")).len(), 32 + 1);
    assert!(kept.exists() && fail(0).is_file());
}

#[test]
fn github_actions_gets_an_escaped_notice() {
    let mut rig = Rig::stand_in(FAILS);
    rig.env.set("GITHUB_ACTIONS", "true");
    rig.env.set("RUNNER_TEMP", rig.path("100%\r\n::error::x"));
    let error = rig.compile(Sample::default()).unwrap_err();
    assert_eq!(dump_path(&error).parent().unwrap(), rig.path("dumps"));

    rig.settings.crash_dir = None;
    let compiler = rig.compiler();
    let error = compiler.compile(&Sample::default().build(), SM_90, None).unwrap_err();
    assert_eq!(dump_path(&error).parent().unwrap(), rig.path("100%\r\n::error::x/cutile-dumps"));
    let [notice] = &compiler.console.transcript()[..] else { panic!("not one notice") };
    assert!(notice.starts_with("\n::notice title=") && !notice[1..].contains(['\r', '\n']));
    assert_says(notice, &["100%25%0D%0A::error::x/cutile-dumps/cutile-crash-"]);
}

#[test]
fn buildkite_gets_an_upload_and_a_failed_one_only_warns() {
    let mut rig = Rig::stand_in(FAILS);
    rig.env.set("BUILDKITE", "true");
    rig.env.set("PATH", format!("{}:/usr/bin:/bin", rig.path("agent").display()));
    let agent = "#!/bin/sh\n[ \"$1 $2\" = 'artifact upload' ] && cp \"$3\" \"$HOME/uploaded\"";
    rig.script("agent/buildkite-agent", agent);
    let error = rig.compile(Sample::default()).unwrap_err();
    assert_eq!(fs::read(rig.path("home/uploaded")).unwrap(), fs::read(dump_path(&error)).unwrap());

    rig.script("agent/buildkite-agent", "#!/bin/sh\necho no token; exit 1");
    let compiler = rig.compiler();
    let error = compiler.compile(&Sample::default().build(), SM_90, None).unwrap_err();
    assert!(dump_path(&error).is_file());
    assert_says(&compiler.console.transcript()[0], &["was not uploaded", "no token"]);
}

#[test]
fn a_dump_of_format_1_is_still_read() {
    let dump = read(STORED_DUMP).unwrap();
    assert_eq!(dump.flags, ["--gpu-name=sm_90", "-O3", "--lineinfo"]);
    assert_eq!((dump.ending, &*dump.output), (Ending::Exited(5), "error: cannot lower mulf\n"));
    assert_eq!(dump.compiler_version, "13.5.7");
    assert!(dump.triage.starts_with("a known-good kernel") && dump.triage.ends_with("still fails"));
    assert_eq!(dump.confirmed, Some(true));
    assert_says(disassemble(&dump.bytecode).unwrap(), &["mulf", "128xf32", "return"]);
    assert_eq!(read(&dump.to_zip().unwrap()).unwrap(), dump);
    let long = CrashDump { output: "error ".repeat(30_000), confirmed: None, ..dump };
    assert_eq!(read(&long.to_zip().unwrap()).unwrap(), long);
}

#[test]
fn a_dump_with_foreign_flags_is_refused() {
    let mut dump = read(STORED_DUMP).unwrap();
    dump.flags.push("--output-file=elsewhere".into());
    assert!(matches!(read(&dump.to_zip().unwrap()), Err(DumpError::Field("flags"))));
}
