//! Makes the compiler's output safe to share.
//!
//! A run on anonymous bytecode can reveal only the machine, whose names are known, so those are
//! taken out. A run on the user's bytecode can quote anything, even lines of source, so only words
//! from a fixed list are kept.

use crate::{compile::Files, settings::Environment};
use cutile_ir::{Function, Opcode, Payload};
use std::collections::HashSet;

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
pub(super) fn without_machine(output: &str, files: &Files, env: &Environment) -> String {
    // Whole paths go first, the longest before its prefixes, because they may have spaces in them.
    let programs = [Some(&files.tileiras), files.ptxas.as_ref(), files.libnvvm.as_ref()];
    let programs = programs.into_iter().flatten();
    let mut paths: Vec<_> = (programs
        .flat_map(|path| [Some(path.clone()), path.canonicalize().ok()]))
    .chain(["HOME", "TMPDIR", "PWD"].map(|name| env.path(name)))
    .chain([std::env::current_dir().ok()])
    .flatten()
    .chain(env.paths("PATH").chain(env.paths("LD_LIBRARY_PATH")))
    .flat_map(|path| path.ancestors().map(|p| p.display().to_string()).collect::<Vec<_>>())
    .filter(|path| path.contains(is_separator))
    .collect();
    paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
    let output = paths.iter().fold(output.to_owned(), |text, path| text.replace(path, "/"));

    let names = machine_words(env);
    let output = map_runs(&output, |c| !is_separator(c), |token| token.contains(['/', '\\']));
    map_runs(&output, char::is_alphanumeric, |word| names.contains(&word.to_lowercase()))
}

/// The output of a run on the user's bytecode, with only the compiler's own words left in it.
pub(super) fn only_known_words(output: &str, function: &Function, env: &Environment) -> String {
    let mut secrets = machine_words(env);
    secrets.extend(words(&super::super::display_name(&function.name)));
    for subprogram in &function.locations.subprograms {
        secrets.extend(words(&subprogram.name));
    }
    let mut texts = Vec::new();
    function.body.walk(&mut |inst| {
        if let Payload::Text(text) = &inst.attrs.payload {
            texts.extend(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        }
    });
    let ops = Opcode::ALL.iter().map(|op| op.info().name);
    let known: HashSet<_> = VOCABULARY.split(' ').chain(ops).chain(["cuda_tile"]).collect();

    let lines = output.lines().map(|line| {
        // A quoted line of source is dropped whole, since its names may be any of our words.
        if texts.iter().any(|text| line.contains(text)) || !is_message(line) {
            return HIDDEN.to_owned();
        }
        let is_word = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_$".contains(c);
        let unquoted = line.split('"').step_by(2).collect::<Vec<_>>().join("\"\"");
        let line = map_runs(&unquoted, |c| !is_separator(c), |token| token.contains(['/', '\\']));
        map_runs(&line, is_word, |word| {
            let word = word.to_lowercase();
            word != "hidden" && (!known.contains(&*word) || secrets.contains(&word))
        })
    });
    let mut lines: Vec<_> = lines.collect();
    lines.dedup();
    lines.join("\n")
}

/// Whether a line has the form of a diagnostic.
fn is_message(line: &str) -> bool {
    let line = line.trim_start().to_lowercase();
    let starts = ["error", "warning", "fatal", "note", "loc(", "= ", "ptxas", "tileiras", "llvm"];
    starts.iter().any(|start| line.starts_with(start)) && !line.ends_with([';', '{', ','])
        || line.contains(": error: ")
}

fn machine_words(env: &Environment) -> HashSet<String> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let home = env.path("HOME").and_then(|home| Some(home.file_name()?.to_owned()));
    let named = ["USER", "LOGNAME", "HOSTNAME"].into_iter().filter_map(|name| env.get(name));
    let named = named.chain(home.as_deref()).map(|name| name.to_string_lossy().into_owned());
    named.chain([host]).flat_map(|name| words(&name)).collect()
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'`()[],".contains(c)
}

/// Hides each longest run of characters that are `inside`, if it is `secret`.
fn map_runs(text: &str, inside: impl Fn(char) -> bool, secret: impl Fn(&str) -> bool) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(&inside) {
        let (before, from) = rest.split_at(start);
        let (run, after) = from.split_at(from.find(|c| !inside(c)).unwrap_or(from.len()));
        result.extend([before, if secret(run) { HIDDEN } else { run }]);
        rest = after;
    }
    result + rest
}
