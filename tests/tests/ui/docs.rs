//! The manual's examples are all tested, a reader can paste each into a new crate, and its links
//! lead somewhere.

mod walkthrough;

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The folders that hold pages, from the root of the workspace.
const FOLDERS: &[&str] = &["", "docs", "cutile-lang/docs", "cutile-macros/docs"];

/// Crates that a doctest of this package can name, but that a user's crate does not depend on.
const FOREIGN_CRATES: &[&str] = &["tests", "cutile_ir", "cutile_toolchain", "fastrand", "tempfile"];

/// One Markdown file, split at its code fences.
struct Page {
    /// The path from the root of the workspace.
    name: PathBuf,
    /// The lines that are outside code blocks.
    prose: Vec<String>,
    examples: Vec<Example>,
}

/// A block of Rust.
struct Example {
    /// What follows the opening fence, such as `rust,no_run`.
    tag: String,
    code: String,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let mut prose = Vec::new();
        let mut examples = Vec::new();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let Some(tag) = line.trim_start().strip_prefix("```") else {
                prose.push(line.to_owned());
                continue;
            };
            let code: Vec<&str> = lines.by_ref().take_while(|line| line.trim() != "```").collect();
            // To rustdoc, a block that names no language is Rust.
            if tag.is_empty() || tag.starts_with("rust") {
                examples.push(Example { tag: tag.to_owned(), code: code.join("\n") });
            }
        }
        Self { name: path.strip_prefix(root()).unwrap().to_owned(), prose, examples }
    }

    /// The targets of its links and images.
    fn links(&self) -> impl Iterator<Item = &str> {
        // Every second piece between backticks is code, where `a[i](x)` is no link.
        let outside_code = self.prose.iter().flat_map(|line| line.split('`').step_by(2));
        let after_labels = outside_code.flat_map(|text| text.split("](").skip(1));
        after_labels.filter_map(|rest| rest.split(')').next())
    }

    /// Whether it has a heading that a repository's web page gives this anchor.
    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.iter().filter(|line| line.starts_with('#'));
        headings.map(|heading| heading.trim_start_matches('#').trim()).any(|title| {
            let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
            title.to_lowercase().replace(|c| !kept(c), "").replace(' ', "-") == anchor
        })
    }
}

fn pages() -> Vec<Page> {
    let paths = FOLDERS.iter().flat_map(|folder| super::files(&root().join(folder), "md"));
    let pages: Vec<Page> = paths.map(|path| Page::read(&path)).collect();
    assert!(pages.iter().any(|page| !page.examples.is_empty()));
    pages
}

/// Whether it is the `src/lib.rs` of a project from `cargo cutile new`, which `scripts/test-frameworks` runs.
fn is_a_template(example: &Example) -> bool {
    ["candle", "torch"].iter().any(|kind| {
        let path = root().join(format!("cargo-cutile/templates/{kind}/src/lib.rs"));
        fs::read_to_string(path).unwrap().replace("my_project", "my_layers").trim() == example.code
    })
}

#[test]
fn every_example_is_run_as_a_doctest() {
    let lists =
        [include_str!("../../src/docs.rs"), include_str!("../../../cutile-candle/src/lib.rs")];
    for Page { name, examples, .. } in pages() {
        let is_listed = lists.iter().any(|list| list.contains(&format!("{}\"", name.display())));
        for Example { tag, code } in examples.into_iter().filter(|it| !is_a_template(it)) {
            assert!(is_listed, "add {name:?} to tests/src/docs.rs");
            // An example that needs a GPU can only be compiled.
            let expected = if code.contains("Device::cuda(") { "rust,no_run" } else { "rust" };
            assert_eq!(tag, expected, "the tag of this example in {name:?}:\n{code}");
        }
    }
}

#[test]
fn every_example_can_be_pasted_into_a_new_crate() {
    for Page { name, examples, .. } in pages() {
        for Example { code, .. } in examples.into_iter().filter(|it| !is_a_template(it)) {
            let is_hidden = |line: &str| line.split_whitespace().next() == Some("#");
            assert!(!code.lines().any(is_hidden), "{name:?} has a hidden line:\n{code}");

            for foreign in FOREIGN_CRATES {
                let path = format!("{foreign}::");
                assert!(!code.contains(&path), "{name:?} names the crate `{foreign}`:\n{code}");
            }

            // Without a `main`, rustdoc would wrap loose statements in one of its own.
            let is_program = code.contains("\nfn main()");
            let is_library = code.contains("extern \"C\" fn");
            assert!(is_program || is_library, "{name:?} has an example with no `main`:\n{code}");
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let own_path = root().join(&page.name);
        for link in page.links().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { own_path.clone() } else { own_path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || Page::read(&target).has_anchor(anchor)) {
                broken.push(format!("{}: {link}", page.name.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
