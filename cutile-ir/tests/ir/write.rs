//! What we write means to NVIDIA's tools what it means to us.

use crate::cases::{self, Case};
use crate::tools::disassemble;
use cutile_ir::*;

/// The text of the case's op on one line, with its operands named `%a`, `%b`, ... and values that
/// come after them `%0`, `%1`, ...
fn tested_op(case: &Case, entry: &str) -> String {
    let body = &case.function.body;
    let [setup @ .., inst, _] = &body.insts[..] else { panic!("no op") };
    let defined: Vec<_> = body.args.iter().chain(setup.iter().map(|i| &i.results[0])).collect();
    let uses: Vec<_> = inst.uses().collect();
    let (mut names, mut later) = (Vec::new(), Vec::new());
    let mut text = String::new();
    for (index, line) in entry.lines().take_while(|line| line.trim() != "return").enumerate() {
        let mut parts = line.trim().split('%');
        let mut line = parts.next().unwrap().to_owned();
        for part in parts {
            let end = part
                .find(|c: char| !c.is_alphanumeric() && !"_-".contains(c))
                .unwrap_or(part.len());
            let (name, rest) = part.split_at(end);
            if line.matches('"').count() % 2 == 1 {
                line += &format!("%{part}");
                continue;
            }
            let number = defined.get(number_of(&mut names, name));
            match number.and_then(|&value| uses.iter().position(|used| used == value)) {
                Some(position) => line += &format!("%{}{rest}", (b'a' + position as u8) as char),
                None if index > setup.len() => {
                    line += &format!("%{}{rest}", number_of(&mut later, name));
                }
                None => {}
            }
        }
        if index > setup.len() {
            text += &format!(" {line}");
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn number_of<'a>(seen: &mut Vec<&'a str>, name: &'a str) -> usize {
    seen.iter().position(|&other| other == name).unwrap_or_else(|| {
        seen.push(name);
        seen.len() - 1
    })
}

fn expected(case: &Case, version: Version) -> &'static str {
    let mut alternatives = case.expected.split(" | before ");
    let newest = alternatives.next().unwrap();
    let older = alternatives.filter_map(|alternative| alternative.split_once(": "));
    older.filter(|(end, _)| version.to_string().as_str() < *end).last().map_or(newest, |o| o.1)
}

#[test]
fn tileirdisasm_reads_every_op_and_attribute_as_we_mean_it_in_every_version() {
    let mut wrong = Vec::new();
    for version in Version::ALL {
        let (module, cases) = cases::module(version);
        let text = disassemble(&bytecode::write(&module, version).unwrap(), &[]);
        let entries: Vec<_> = text.split("entry @").skip(1).collect();
        assert_eq!(entries.len(), cases.len());
        for (case, entry) in cases.iter().zip(entries) {
            let found = tested_op(case, entry);
            if found != expected(case, version) {
                wrong.push(format!("{version} {}  => {found}", case.line));
            }
        }
        for &op in Opcode::ALL.iter().filter(|op| op.info().since <= version) {
            let tested = cases.iter().any(|case| case.op == op);
            let refused = matches!(op, Opcode::Erf | Opcode::Erfc);
            assert!(
                tested || refused || op.info().effect == Effect::Terminator,
                "{op:?} in {version}"
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
