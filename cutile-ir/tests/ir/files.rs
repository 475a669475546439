//! Text files of before and after: `tests/passes/NAME.tir` for each pass, and
//! `tests/legalize/NAME.tir` for each workaround.
//!
//! A file holds functions, then the line `// After:`, then what each becomes. Run these tests with
//! `CUTILE_BLESS=1` to write that second half, and read the change before you keep it.
//!
//! A comment of the form `// key: values` is a setting for the whole file:
//!
//! | Key | Values | Default |
//! |---|---|---|
//! | `arch` | the architecture, for a workaround | `sm_90` |
//! | `release` | the release of `tileiras` | the first on which the fault was seen |
//! | `facts` | for each parameter a divisor, and perhaps a range: `16, 8 in 1..1000` | none |
//! | `arguments`, `grid` | those of the launch that decides checks | zeros, and 1 block |
//! | `read only` | the spaces that nothing writes | none |
//! | `run` | integer arguments, with which `cutile-cpu`'s tests run both halves; it may repeat | |
//!
//! A pass takes a function's own hints for the user's.

use cutile_ir::{
    analysis::LaunchChecks,
    legalize::{LegalizeError, Target, WORKAROUNDS, legalize},
    passes::{Fact, PREPARE, Pass, RECOVER, SPECIALIZE, Specialization},
    *,
};
use std::{collections::BTreeSet, env, fmt::Debug, fs, path::PathBuf, str::FromStr};

const SEPARATOR: &str = "\n// After:\n";
const DEPENDENT_LAUNCH: &str = "dependent-launch";

fn folder(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

struct File {
    path: PathBuf,
    before: String,
    after: String,
}

impl File {
    fn read(folder_name: &str, name: &str) -> Self {
        let path = folder(folder_name).join(format!("{name}.tir"));
        let text = fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("`{name}` needs the file {path:?}: {error}"));
        let (before, after) = text.split_once(SEPARATOR).unwrap_or((&text, ""));
        Self { before: before.into(), after: after.into(), path }
    }

    fn setting(&self, key: &str) -> Option<&str> {
        let prefix = format!("// {key}: ");
        self.before.lines().find_map(|line| line.strip_prefix(&prefix))
    }

    fn list<T>(&self, key: &str, parse: fn(&str) -> T) -> Vec<T> {
        self.setting(key).into_iter().flat_map(|values| values.split(", ")).map(parse).collect()
    }

    /// Puts each function through `transform`, whose error is a refusal. Gives a complaint, unless
    /// the file has the outcome.
    fn check(&self, transform: impl Fn(&mut Function) -> Result<(), String>) -> Option<String> {
        let path = self.path.display();
        let module = parse(&self.before).unwrap_or_else(|error| panic!("{path}: {error}"));
        verify(&module).unwrap_or_else(|error| panic!("{path}: {error}"));
        let mut found = String::new();
        let mut has_effect = false;
        for mut function in module.functions {
            let original = format!("{function:#}");
            let outcome = transform(&mut function).map(|()| format!("{function:#}"));
            has_effect |= outcome.as_ref() != Ok(&original);
            let name = &function.name;
            found += &match outcome {
                Ok(text) if text == original => format!("\n// @{name} stays as it is.\n"),
                Ok(text) => {
                    verify_function(&function).unwrap_or_else(|error| panic!("{error}\n{text}"));
                    format!("\n{text}")
                }
                Err(why) => format!("\n// @{name} is refused: {}\n", why.replace('\n', "\n// ")),
            };
        }
        assert!(has_effect, "nothing changes in {path}");
        if env::var_os("CUTILE_BLESS").is_some_and(|value| value == "1") {
            fs::write(&self.path, format!("{}{SEPARATOR}{found}", self.before)).unwrap();
            return None;
        }
        (found != self.after).then(|| format!("{path} now gives:\n{found}"))
    }
}

#[track_caller]
fn assert_no_complaints(complaints: impl Iterator<Item = String>) {
    let all = Vec::from_iter(complaints).join("\n");
    assert!(all.is_empty(), "{all}\nIf that is right, run this test with CUTILE_BLESS=1.");
}

fn number<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn fact(text: &str) -> Fact {
    let Some((divisor, range)) = text.split_once(" in ") else {
        return Fact { divisor: number(text), range: None };
    };
    let (min, max) = range.split_once("..").unwrap();
    Fact { divisor: number(divisor), range: Some((number(min), number(max))) }
}

/// Each pass, once.
fn passes() -> Vec<&'static Pass> {
    let mut passes = Vec::from_iter(PREPARE.iter().chain(SPECIALIZE).chain([&RECOVER]));
    passes.sort_by_key(|pass| pass.name);
    passes.dedup_by_key(|pass| pass.name);
    passes
}

/// Runs `pass` for the launch that `file` describes.
fn run(pass: &Pass, file: &File, function: &mut Function) {
    let mut arguments = file.list("arguments", number);
    arguments.resize(function.body.args.len(), 0);
    let grid = [file.setting("grid").map_or(1, number), 1, 1];
    let checks = LaunchChecks::of(function);
    let launch = Specialization {
        facts: &file.list("facts", fact),
        checks: &checks,
        proven: checks.decide(&arguments, grid).0,
        read_only: &file.list("read only", number),
        hints: function.hints.first().copied().unwrap_or_default(),
        fuse: true,
    };
    pass.run(function, Some(&launch)).unwrap_or_else(|error| panic!("{error}\n{function}"));
}

#[test]
fn each_pass_does_what_its_file_says() {
    assert_no_complaints(passes().into_iter().filter_map(|pass| {
        let file = File::read("passes", pass.name);
        file.check(|function| {
            run(pass, &file, function);
            Ok(())
        })
    }));
}

#[test]
fn dependent_launch_does_what_its_file_says() {
    let complaint = File::read("passes", DEPENDENT_LAUNCH).check(|function| {
        dependent::add_control(function).unwrap_or_else(|error| panic!("{error}\n{function}"));
        Ok(())
    });
    assert_no_complaints(complaint.into_iter());
}

#[test]
fn each_workaround_does_what_its_file_says() {
    assert_no_complaints(WORKAROUNDS.iter().filter_map(|workaround| {
        let file = File::read("legalize", workaround.name);
        let release = file.setting("release").map(|text| text.parse().unwrap());
        let others = WORKAROUNDS.iter().filter(|other| other.name != workaround.name);
        let target = Target {
            arch: file.setting("arch").unwrap_or("sm_90").parse().unwrap(),
            release: release.or(workaround.seen_in.first().copied()),
            skipped: others.copied().collect(),
        };
        file.check(|function| match legalize(function, &target) {
            Err(LegalizeError::Broken(error)) => panic!("{error}\n{function}"),
            outcome => outcome.map_err(|refusal| refusal.to_string()),
        })
    }));
}

#[test]
fn no_file_is_left_over() {
    let stem = |entry: fs::DirEntry| entry.file_name().to_string_lossy().replace(".tir", "");
    let files = |name| BTreeSet::from_iter(fs::read_dir(folder(name)).unwrap().flatten().map(stem));
    let names = passes().into_iter().map(|it| it.name).chain([DEPENDENT_LAUNCH]);
    assert_eq!(files("passes"), names.map(str::to_owned).collect());
    assert_eq!(files("legalize"), WORKAROUNDS.iter().map(|it| it.name.to_owned()).collect());
}
