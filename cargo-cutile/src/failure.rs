//! Whether two failures of the compiler are the same one.

use cutile_toolchain::{crash::CrashDump, process::Ending};

/// Whether a run that ended so is the failure of `dump`. Its `output` is without the machine's names.
pub fn is_that_of(dump: &CrashDump, ending: Ending, output: &str) -> bool {
    if let (Ending::TimedOut(_), Ending::TimedOut(_)) = (ending, dump.ending) {
        return true;
    }
    // The output of an unconfirmed dump has lost most of its words, and cannot be compared.
    if dump.confirmed != Some(true) {
        return ending == dump.ending;
    }
    // Most errors have one exit status. The dump's words may be fewer: its machine hid other names.
    ending == dump.ending && is_subsequence(&gist(&dump.output), &gist(output))
}

/// Whether `whole` has the words of `part`, in their order.
fn is_subsequence(part: &[&str], whole: &[&str]) -> bool {
    let mut rest = whole.iter();
    part.iter().all(|word| rest.any(|other| other == word))
}

/// The words of the first error, or else of the first line. Its location and any word that has a
/// number in it are left out, since those change as a kernel shrinks.
pub fn gist(output: &str) -> Vec<&str> {
    let is_error = |line: &&str| {
        ["error", "assert", "fatal", "unreachable"]
            .iter()
            .any(|word| line.to_lowercase().contains(word))
    };
    let mut lines = output.lines().filter(|line| !line.trim().is_empty());
    let line = lines.clone().find(is_error).or(lines.next()).unwrap_or_default();
    let outside_quotes = line.split('"').step_by(2);
    let words = outside_quotes.flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
    let is_stable = |word: &&str| {
        !["", "loc", "callsite", "at", "unknown", "hidden"].contains(word)
            && word.chars().all(char::is_alphabetic)
    };
    words.filter(is_stable).collect()
}

#[cfg(test)]
mod tests {
    use super::gist;

    #[test]
    fn a_failure_is_the_same_wherever_it_lies_but_not_whatever_it_says() {
        let first =
            gist("warning: x\nloc(callsite(\"a\":1:2 at \"b\":3:4)): error: bad tile<8xf32>");
        assert_eq!(first, gist("loc(\"c\":9:9): error: bad tile<2xf32>\nerror: failed"));
        assert_ne!(first, gist("loc(\"c\":9:9): error: worse tile<8xf32>"));
        assert_ne!(gist("\nUnhandled layout"), gist("\nUnhandled type"));
    }
}
