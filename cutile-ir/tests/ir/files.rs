//! Text files of before and after: `tests/legalize/NAME.tir` for each workaround.
//!
//! A file holds functions, then the line `// After:`, then what each becomes. Run these tests with
//! `CUTILE_BLESS=1` to write that second half, and read the change before you keep it.
//!
//! A comment of the form `// key: values` is a setting for the whole file:
//!
//! | Key | Values | Default |
//! |---|---|---|
//! | `arch` | the architecture | `sm_90` |
//! | `release` | the release of `tileiras` | the first on which the fault was seen |
//! | `run` | integer arguments, with which `cutile-cpu`'s tests run both halves; it may repeat | |

use cutile_ir::{
    legalize::{LegalizeError, Target, WORKAROUNDS, legalize},
    *,
};
use std::{collections::BTreeSet, env, fs, path::PathBuf};

const SEPARATOR: &str = "\n// After:\n";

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
    assert_eq!(files("legalize"), WORKAROUNDS.iter().map(|it| it.name.to_owned()).collect());
}
