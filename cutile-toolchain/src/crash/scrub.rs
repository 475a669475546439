//! Makes the compiler's output safe to share.
//!
//! A run on anonymous bytecode can reveal only the machine, whose names are known, so those are
//! taken out. A run on the user's bytecode can quote anything, even lines of source, so only words
//! from a fixed list are kept.
//!
//! ```text
//! printed:            error: cannot open /home/ada/lib for secret_kernel
//! without_machine:    error: cannot open <hidden> for secret_kernel
//! only_known_words:   error: cannot open <hidden> for <hidden>
//! ```

use crate::{settings::Environment, symbol::display_name, tileiras::Files};
use cutile_ir::{Function, Opcode, Payload};
use std::{cmp::Reverse, collections::HashSet, path::PathBuf};

const HIDDEN: &str = "<hidden>";

/// Words of the compiler's own messages.
const VOCABULARY: &str = "a abort aborted address alloc allocation an and argument assertion at \
    attribute available backtrace bad be block budget bug but by bytecode call can cannot caused \
    code compilation compile conversion convert core could crash cta dialect dimension dump dumped \
    element error estimated exceeded exceeds executed exit expected explicitly fail failed failure \
    fatal fault file for found from function got has have high hint illegal in increases index \
    instruction internal invalid ir is large layout legalize libnvvm limit line llvm loc location \
    lower lowering marked match maximum memory mlir module much must name no not note nvvm \
    occupancy of on op open operand operation or out parse pass per please program ptx ptxas reason \
    reduces region register registerpressure registers report requested required requires result \
    see segmentation shape shared signal size stack suggestion supported symbol target tensor that \
    the this thread tile tileiras to too type unable unexpected unknown unreachable unsupported \
    usage used uses usually value verification version warning was which with work";

/// The output of a run on anonymous bytecode, without paths or the names of the user and the host.
pub(crate) fn without_machine(output: &str, files: &Files, env: &Environment) -> String {
    // A path with a space in it would be taken for two words, of which only one has a slash. So each
    // such path that we know is cut down to a slash first, the longest before its prefixes.
    let mut paths = paths_with_separators(files, env);
    paths.sort_by_key(|path| Reverse(path.len()));
    let mut output = output.to_owned();
    for path in &paths {
        output = output.replace(path, "/");
    }
    let names = machine_words(env);
    let is_name = |word: &str| names.contains(&word.to_lowercase());
    hide_runs(&hide_paths(&output), char::is_alphanumeric, is_name)
}

/// The paths of this machine that the compiler may know, with their ancestors, if they have a
/// character in them that would otherwise end a path.
fn paths_with_separators(files: &Files, env: &Environment) -> Vec<String> {
    let mut paths: Vec<PathBuf> = Vec::new();
    let programs = [Some(&files.tileiras), files.ptxas.as_ref(), files.libnvvm.as_ref()];
    for program in programs.into_iter().flatten() {
        paths.push(program.clone());
        paths.extend(program.canonicalize());
    }
    paths.extend(["HOME", "TMPDIR", "PWD"].into_iter().filter_map(|name| env.path(name)));
    paths.extend(std::env::current_dir());
    paths.extend(env.paths("PATH").chain(env.paths("LD_LIBRARY_PATH")));

    let ancestors = paths.iter().flat_map(|path| path.ancestors());
    ancestors
        .map(|path| path.display().to_string())
        .filter(|it| it.contains(is_separator))
        .collect()
}

/// The output of a run on the user's bytecode, with only the compiler's own words left in it.
pub(crate) fn only_known_words(output: &str, function: &Function, env: &Environment) -> String {
    // A name of the user's is hidden even if it is one of the compiler's words too.
    let mut secrets = machine_words(env);
    secrets.extend(words(&display_name(&function.name)));
    for subprogram in &function.locations.subprograms {
        secrets.extend(words(&subprogram.name));
    }
    let op_names = Opcode::ALL.iter().map(|op| op.info().name);
    let known: HashSet<_> = VOCABULARY.split(' ').chain(op_names).chain(["cuda_tile"]).collect();
    let is_secret = |word: &str| {
        let word = word.to_lowercase();
        // The word inside a `<hidden>` that is already there stays.
        word != "hidden" && (!known.contains(&*word) || secrets.contains(&word))
    };
    let is_in_word = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_$".contains(c);

    let user_texts = lines_of_messages(function);
    let mut lines = Vec::new();
    for line in output.lines() {
        // A quoted line of source is dropped whole, since its names may be any of our words.
        if user_texts.iter().any(|text| line.contains(text)) || !is_diagnostic(line) {
            lines.push(HIDDEN.to_owned());
            continue;
        }
        let outside_quotes: Vec<_> = line.split('"').step_by(2).collect();
        let with_empty_quotes = outside_quotes.join("\"\"");
        lines.push(hide_runs(&hide_paths(&with_empty_quotes), is_in_word, is_secret));
    }
    lines.dedup();
    lines.join("\n")
}

/// Each line of the messages that the kernel prints or asserts.
fn lines_of_messages(function: &Function) -> Vec<&str> {
    let mut lines = Vec::new();
    function.body.walk(&mut |inst| {
        if let Payload::Text(text) = &inst.attrs.payload {
            lines.extend(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        }
    });
    lines
}

/// Whether a line has the form of a diagnostic, and not of source code.
fn is_diagnostic(line: &str) -> bool {
    let line = line.trim_start().to_lowercase();
    let starts = ["error", "warning", "fatal", "note", "loc(", "= ", "ptxas", "tileiras", "llvm"];
    let starts_like_one = starts.iter().any(|start| line.starts_with(start));
    let ends_like_source = line.ends_with([';', '{', ',']);
    (starts_like_one && !ends_like_source) || line.contains(": error: ")
}

/// The words in the names of the user, their home and the host.
fn machine_words(env: &Environment) -> HashSet<String> {
    let mut found = HashSet::new();
    found.extend(words(&rustix::system::uname().nodename().to_string_lossy()));
    let home = env.path("HOME");
    let home_name = home.as_deref().and_then(|home| home.file_name());
    let variables = ["USER", "LOGNAME", "HOSTNAME"].into_iter().filter_map(|name| env.get(name));
    for name in variables.chain(home_name) {
        found.extend(words(&name.to_string_lossy()));
    }
    found
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether this character ends a path in the compiler's output.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'`()[],".contains(c)
}

/// Hides everything between separators that has a slash or a backslash in it.
fn hide_paths(text: &str) -> String {
    hide_runs(text, |c| !is_separator(c), |token| token.contains(['/', '\\']))
}

/// Splits `text` into the longest runs of characters that are `in_run`, and hides each that `is_secret`.
fn hide_runs(
    text: &str,
    in_run: impl Fn(char) -> bool,
    is_secret: impl Fn(&str) -> bool,
) -> String {
    let mut result = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(&in_run) {
        let (before, from_run) = rest.split_at(start);
        let length = from_run.find(|c| !in_run(c)).unwrap_or(from_run.len());
        let (run, after) = from_run.split_at(length);
        result += before;
        result += if is_secret(run) { HIDDEN } else { run };
        rest = after;
    }
    result + rest
}
