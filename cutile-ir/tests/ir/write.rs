//! What we write means to NVIDIA's tools what it means to us.

use crate::builder::{Builder, ty};
use crate::cases::{self, Case};
use crate::kernels;
use crate::tools::{compile, disassemble};
use cutile_ir::*;

/// The text of the case's op on one line, with its operands named `%a`, `%b`, ... and values that
/// come after them `%0`, `%1`, ...
fn tested_op(case: &Case, entry: &str) -> String {
    let body = &case.function.body;
    let [setup @ .., inst, _] = &body.insts[..] else { panic!("no op") };
    let defined: Vec<_> = body.args.iter().chain(setup.iter().map(|i| &i.results[0])).collect();
    let uses: Vec<_> = inst.uses().collect();
    let mut names = Vec::new();
    let mut later = Vec::new();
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
        assert!(version < Version::LATEST || cases.len() == cases::valid().len());
        for (case, entry) in cases.iter().zip(entries) {
            let found = tested_op(case, entry);
            if found != expected(case, version) {
                wrong.push(format!("{version} {}  => {found}", case.line));
            }
        }
        for &op in Opcode::ALL.iter().filter(|op| op.info().since <= version) {
            let tested = cases.iter().any(|case| case.op == op);
            assert!(tested || op.info().effect == Effect::Terminator, "{op:?} in {version}");
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn tileirdisasm_reads_globals_and_entry_hints() {
    for version in Version::ALL {
        let mut function = Builder::new("hinted").finish();
        function.hints = vec![
            EntryHints {
                arch: Some(Arch(90)),
                ctas: Some(2),
                occupancy: None,
                worker_warps: Some(8),
            },
            EntryHints { occupancy: Some(3), ..EntryHints::default() },
        ];
        let module = Module { functions: vec![function], ..cases::module(version).0 };
        let text = disassemble(&bytecode::write(&module, version).unwrap(), &[]);
        let expected = match version >= Version::V13_3 {
            true => [
                "global constant @table alignment = 64 <i16: [1, 2, 3, -1]> : tile<4xi16>",
                "global private @flag <i16: 7> : tile<4xi16>",
                "<default = {occupancy = 3}, sm_90 = {num_cta_in_cga = 2, num_worker_warps_per_cta = 8}>",
            ],
            false => [
                "global @table alignment = 64 <i16: [1, 2, 3, -1]> : tile<4xi16>",
                "global @flag <i16: 7> : tile<4xi16>",
                "<sm_90 = {num_cta_in_cga = 2}>",
            ],
        };
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        expected.iter().for_each(|part| assert!(text.contains(part), "{version}: {part}\n{text}"));
    }
}

/// The line of the disassembly that contains `marker`, with its aliases spelled out.
fn expanded_line(text: &str, marker: &str) -> String {
    let aliases = text.lines().filter(|line| line.starts_with('#'));
    let mut aliases: Vec<_> = aliases.map(|line| line.split_once(" = ").unwrap()).collect();
    aliases.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    let mut line =
        text.lines().find(|line| line.contains(marker)).unwrap().replace("#cuda_tile.", "");
    while let Some(start) = line.find('#') {
        let (name, value) = aliases.iter().find(|a| line[start..].starts_with(a.0)).unwrap();
        line.replace_range(start..start + name.len(), &value.replace("#cuda_tile.", ""));
    }
    line
}

#[test]
fn tileirdisasm_shows_each_location_with_its_subprogram_and_callers() {
    let mut b = Builder::new("kernel");
    let x = b.param(ty("f32"));
    b.op(Opcode::Sin, &[x], ty("f32"));
    b.call("outer", |b| b.call("inner", |b| b.op(Opcode::Cos, &[x], ty("f32"))));
    let function = b.finish();
    for version in Version::ALL {
        let text = disassemble(&bytecode::write_function(&function, version).unwrap(), &["-g"]);
        let in_order = |marker, parts: &[&str]| {
            let line = expanded_line(&text, marker);
            let rest =
                parts.iter().try_fold(&line[..], |rest, part| Some(rest.split_once(part)?.1));
            assert!(rest.is_some(), "{version}: expected {parts:#?} in {line}");
        };
        let file = r#""src/kernel.rs" in "/project""#;
        let kernel = r#"line = 1, name = "kernel", linkageName = "kernel""#;
        in_order("} loc(", &[r#""src/kernel.rs":1:5"#, file, kernel]);
        in_order("= sin ", &[r#""src/kernel.rs":2:5"#, file, kernel]);
        let inner = r#"name = "inner", linkageName = "_ZN5innerE""#;
        let outer = r#""src/outer.rs":2:9"#;
        let chain = [r#""src/inner.rs":2:9"#, inner, " at ", outer, " at ", r#"kernel.rs":3:5"#];
        in_order("= cos ", &chain);
    }
}

#[test]
fn locations_that_tileiras_would_refuse_are_mended() {
    let mut stray = kernels::pipeline("stray", 1);
    let helper = Location::new(SubprogramId(1), 9, 9, Loc::UNKNOWN);
    stray.body.insts[0].loc = stray.locations.intern(helper);
    stray.body.insts[1].loc = Loc::UNKNOWN;
    let unlocated = Function { loc: Loc::UNKNOWN, ..kernels::pipeline("unlocated", 1) };
    for function in [stray, unlocated] {
        disassemble(&bytecode::write_function(&function, Version::LATEST).unwrap(), &["-g"]);
    }
}

#[test]
fn before_13_2_the_token_of_a_print_still_has_a_definition() {
    let mut b = Builder::new("prints");
    let condition = b.param(ty("i1"));
    let branch = b.block(&[], |b, _| {
        let first = b.emit(Opcode::Print, &[], kernels::text("first"), &[Type::Token])[0];
        let second =
            Inst { attrs: kernels::text("second"), ..Inst::new(Opcode::Print, &[], Loc::UNKNOWN) };
        let second = b.push(Inst { token: Some(first), ..second }, &[Type::Token])[0];
        b.op(Opcode::JoinTokens, &[first, second], Type::Token);
        b.end(Opcode::Yield, &[]);
    });
    let other = b.block(&[], |b, _| b.end(Opcode::Yield, &[]));
    b.push(kernels::with_regions(Opcode::If, &[condition], vec![branch, other]), &[]);
    let bytes = bytecode::write_function(&b.finish(), Version::V13_1).unwrap();
    let text = disassemble(&bytes, &[]);
    assert!(text.contains("%1 = make_token") && text.contains("join_tokens %1, %1"), "{text}");
    let (module, version) = bytecode::read(&bytes).unwrap();
    assert_eq!(bytecode::write(&module, version).unwrap(), bytes);
}

#[test]
fn before_13_3_a_view_is_made_again_in_the_block_that_uses_it() {
    for (release, version, views_in_loop) in
        [("13.2.0", Version::V13_2, 2), ("13.3.0", Version::V13_3, 0)]
    {
        let mut function = kernels::copy_loop();
        let mut target = legalize::Target::new(Arch(100), release.parse().ok());
        // Others make views too.
        target.skipped.extend(legalize::WORKAROUNDS.iter().filter(|it| it.name != "local-views"));
        legalize::legalize(&mut function, &target).unwrap();
        let bytes = bytecode::write_function(&function, version).unwrap();
        let text = disassemble(&bytes, &[]);
        let (_, body) = text.split_once(" for ").unwrap();
        assert_eq!(body.matches("make_partition_view").count(), views_in_loop, "{text}");
        assert_eq!(bytecode::write(&bytecode::read(&bytes).unwrap().0, version).unwrap(), bytes);
    }
}

#[test]
fn the_bytes_do_not_depend_on_how_values_are_numbered() {
    let function = kernels::pipeline("kernel", 2);
    let mut mirrored = function.clone();
    let last = function.types.len() as u32 - 1;
    let mirror = |value: &mut Value| value.0 = last - value.0;
    mirrored.types.reverse();
    mirrored.body.args.iter_mut().for_each(mirror);
    mirrored.body.walk_mut(&mut |inst| {
        inst.uses_mut().for_each(mirror);
        inst.results.iter_mut().for_each(mirror);
        inst.regions.iter_mut().flat_map(|region| &mut region.args).for_each(mirror);
    });
    let write = |function| bytecode::write_function(function, Version::LATEST).unwrap();
    assert_eq!(write(&function), write(&mirrored));
}

#[test]
fn tileiras_compiles_every_version() {
    let function = kernels::pipeline("kernel", 1);
    let targets = ["sm_80", "sm_120", "sm_90", "sm_100", "sm_90"];
    for (version, arch) in Version::ALL.into_iter().zip(targets) {
        let bytes = bytecode::write_function(&function, version).unwrap();
        assert_eq!(compile(&bytes, &["--gpu-name", arch, "--lineinfo"]), Ok(()), "{version}");
    }
}
