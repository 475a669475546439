//! What `cargo check` says of the mistakes that newcomers make, and that the docs' examples are run.
//!
//! After a change to a message, record the snapshots again with
//! `TRYBUILD=overwrite cargo test -p tests --test ui`, and read what changed.

mod docs;

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The mistakes of which rustc says more than one thing, whatever the macros do.
const SEVERAL_ERRORS: &[(&str, usize)] = &[
    ("and_on_tiles", 2),
    ("axis_missing", 3),
    ("max_of_two_tiles", 2),
    ("missing_tile_fn", 2),
    ("syntax_error", 2),
    ("unused_still_reported", 3),
];

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The name of each mistake, with its snapshot.
fn snapshots() -> Vec<(String, String)> {
    let mistakes = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ui/mistakes"), "rs");
    assert!(mistakes.len() >= 45);
    let snapshot = |path: &PathBuf| {
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        (name, fs::read_to_string(path.with_extension("stderr")).unwrap())
    };
    mistakes.iter().map(snapshot).collect()
}

/// rustc's wording changes from one release to the next.
#[rustversion::attr(not(stable(1.95)), ignore = "the snapshots were recorded with rustc 1.95")]
#[test]
fn each_mistake_gives_its_recorded_message() {
    trybuild::TestCases::new().compile_fail("tests/ui/mistakes/*.rs");
}

#[test]
fn one_mistake_is_one_error() {
    for (name, snapshot) in snapshots() {
        let expected = SEVERAL_ERRORS.iter().find(|(known, _)| *known == name).map_or(1, |e| e.1);
        let reported = |line: &&str| line.starts_with("error") || line.starts_with("warning");
        assert_eq!(snapshot.lines().filter(reported).count(), expected, "{name}");
    }
}

#[test]
fn each_error_is_on_the_users_token_and_in_the_users_words() {
    for (name, snapshot) in snapshots() {
        let lines: Vec<&str> = snapshot.lines().collect();
        for error in lines.windows(4).filter(|lines| lines[0].starts_with("error")) {
            let (headline, place, source) = (error[0], error[1], error[3]);
            assert!(
                place.contains(&format!("--> tests/ui/mistakes/{name}.rs:")),
                "{name}: {place}"
            );
            assert!(!source.ends_with("| #[tile_kernel]"), "{name} points at the attribute");
            assert!(!headline.contains("__private"), "{name}: {headline}");
        }
        for generated in ["__define", "Lift", "Flow", "Jumped", "`Ok`", "`Fn` closure", "_label"] {
            assert!(!snapshot.contains(generated), "{name} speaks of {generated}");
        }
    }
}
