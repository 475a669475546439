//! The reader gives back what was written, and an error for all else.

use crate::{builder::Builder, builder::ty, cases, kernels, random::Random};
use cutile_ir::bytecode::{MAX_BYTES, read, write, write_function};
use cutile_ir::*;

#[test]
fn write_read_write_gives_the_same_bytes() {
    for version in Version::ALL {
        let (mut module, _) = cases::module(version);
        module.functions.extend([kernels::pipeline("pipeline", 2), kernels::nested(MAX_NESTING)]);
        let hints =
            EntryHints { ctas: Some(2), occupancy: Some(3), worker_warps: Some(4), arch: None };
        module.functions[0].hints = vec![EntryHints { arch: Some(Arch(90)), ..hints }, hints];
        let bytes = write(&module, version).unwrap();
        let (again, found) = read(&bytes).unwrap();
        assert_eq!(found, version);
        assert!(write(&again, version).unwrap() == bytes, "{version}");
        if version == Version::LATEST {
            assert_eq!(format!("{again:#}"), format!("{module:#}"));
        }
    }
}

#[test]
fn every_truncation_is_an_error() {
    let bytes = write_function(&kernels::pipeline("kernel", 1), Version::LATEST).unwrap();
    for length in 0..bytes.len() {
        assert!(read(&bytes[..length]).unwrap_err().offset <= length);
    }
}

#[test]
fn damage_gives_an_error_or_a_module_that_everything_handles() {
    let mut random = Random(1);
    let mut refused = 0;
    let mut invalid = 0;
    let mut valid = 0;
    for version in Version::ALL {
        let (all, _) = cases::module(version);
        let pipeline = kernels::pipeline("pipeline", 1);
        for function in all.functions.iter().chain([&pipeline; 20]) {
            let module = Module { functions: vec![function.clone()], globals: all.globals.clone() };
            let intact = write(&module, version).unwrap();
            for _ in 0..30 {
                let mut bytes = intact.clone();
                for _ in 0..=random.below(2) {
                    let at = random.below(bytes.len());
                    let any = random.below(256) as u8;
                    let near = [bytes[at].wrapping_add(1), bytes[at].wrapping_sub(1)];
                    bytes[at] = random.choose(&[any, near[0], near[1], 0, 0xff]);
                }
                let (module, version) = match read(&bytes) {
                    Ok(read) => read,
                    Err(error) => {
                        assert!(error.offset <= bytes.len());
                        refused += 1;
                        continue;
                    }
                };
                assert_eq!(format!("{module:#}").is_empty(), module.to_string().is_empty());
                let anonymous = write(&anonymize(&module), version);
                let Ok(written) = write(&module, version) else {
                    invalid += 1;
                    continue;
                };
                assert!(anonymous.is_ok());
                assert!(write(&read(&written).unwrap().0, version).unwrap() == written, "{module}");
                valid += 1;
            }
        }
    }
    assert!(refused > 500 && invalid > 500 && valid > 500, "{refused} {invalid} {valid}");
}

#[test]
fn an_error_gives_the_offset_of_the_damage() {
    let mut b = Builder::new("kernel");
    let x = b.param(ty("f32"));
    b.op(Opcode::Sinh, &[x], ty("f32"));
    let intact = write_function(&b.finish(), Version::LATEST).unwrap();
    let sinh = intact.iter().position(|&byte| byte == 99).unwrap();
    for (offset, byte, message) in [
        (0, b'x', "this is not Tile IR bytecode"),
        (8, 14, "version 14.5 is not one of 13.1 to 13.5"),
        (12, 9, "section 9 is unknown, or occurs twice"),
        (sinh, 25, "25 is no valid opcode"),
        (sinh + 1, 100, "100 is no valid type number"),
        (sinh + 2, 1, "1 is no valid value number"),
    ] {
        let mut bytes = intact.clone();
        bytes[offset] = byte;
        let error = read(&bytes).unwrap_err();
        assert_eq!((error.offset, &error.message[..]), (offset, message));
    }
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn align(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0xcb);
}

fn table(mut bytes: Vec<u8>, items: &[&[u8]]) -> Vec<u8> {
    bytes.extend(varint(items.len()));
    align(&mut bytes, 4);
    (0..items.len()).for_each(|n| bytes.extend((items[..n].concat().len() as u32).to_le_bytes()));
    [bytes, items.concat()].concat()
}

/// A 13.1 file, assembled here byte by byte, of one entry that takes an `i1`. The entry and its ops
/// are located by `uses` of `records`.
fn assemble(code: &[u8], text: &str, uses: &[u64], records: &[&[u8]]) -> Vec<u8> {
    assemble_with_tail(code, text, uses, records, &[])
}

/// The same, with `tail` after the entry but within its section.
fn assemble_with_tail(
    code: &[u8],
    text: &str,
    uses: &[u64],
    records: &[&[u8]],
    tail: &[u8],
) -> Vec<u8> {
    let heading = [1, 0, 2, 2, !uses.is_empty() as u8];
    let functions = [&heading, &varint(code.len())[..], code, tail].concat();
    let mut debug = vec![1, 0xcb, 0xcb, 0xcb, 0, 0, 0, 0, uses.len() as u8];
    align(&mut debug, 8);
    debug.extend(uses.iter().flat_map(|record| record.to_le_bytes()));
    let strings = table(vec![], &[b"kernel", text.as_bytes(), b"a.py", b"/src", b"/src/a.py"]);
    let types = table(vec![], &[&[0], &[13, 0, 0], &[16, 1, 1, 0]]);
    let mut bytes = b"\x7fTileIR\0\x0d\x01\0\0".to_vec();
    for (id, content) in [(1, strings), (5, types), (3, table(debug, records)), (2, functions)] {
        bytes.extend([vec![id], varint(content.len()), content].concat());
    }
    [bytes, vec![0]].concat()
}

const RETURN: &[u8] = &[92, 0, 0];
const YIELD: &[u8] = &[109, 0, 0];

/// An `if` on the parameter, around one op, without a second region.
fn branch(op: &[u8]) -> Vec<u8> {
    [&[50, 0, 0, 2, 1, 0, 2], op, YIELD, &[0]].concat()
}

#[test]
fn it_reads_what_only_other_front_ends_write() {
    let records: &[&[u8]] = &[
        &[2, 2, 3],             // 1: the file
        &[1, 1],                // 2: the compile unit
        &[5, 1, 7, 0, 0, 2, 7], // 3: the kernel
        &[3, 3, 1, 8, 1],       // 4: a lexical block in it
        &[4, 3, 4, 7, 1],       // 5: 7:1 in the kernel
        &[4, 4, 4, 9, 2],       // 6: 9:2 in the block
        &[5, 1, 2, 1, 1, 2, 2], // 7: a helper
        &[4, 7, 4, 3, 4],       // 8: 3:4 in it
        &[4, 7, 1, 5, 6],       // 9: 5:6 in it, in another file
        &[6, 9, 8],             // 10: a call from 8
        &[6, 10, 6],            // 11: that call as the callee of another
    ];
    let code = [&branch(&[5, 1, 0])[..], RETURN].concat();
    let (module, _) = read(&assemble(&code, "help", &[5, 6, 11, 0, 5], records)).unwrap();
    let expected = r#"entry @kernel(%0: tile<i1>) loc("a.py":7:1) {
  if %0 loc("a.py":9:2) {
    assert %0 "help" loc("help":5:6 in @help at "a.py":3:4 in @help at "a.py":9:2)
    yield
  } else {
    yield
  }
  return loc("a.py":7:1)
}
"#;
    assert_eq!(format!("{module:#}"), expected);
    assert_eq!(verify(&module), Ok(()));
}

#[test]
fn a_section_may_end_in_filler_up_to_its_alignment_and_in_nothing_else() {
    let with_tail = |asserts: usize, tail: &[u8]| {
        let code = [&[5, 1, 0].repeat(asserts)[..], RETURN].concat();
        read(&assemble_with_tail(&code, "", &[], &[], tail)).map(|(module, _)| module.to_string())
    };
    // The section has 9 bytes and 3 for each `assert`, so these need each amount of filler.
    for asserts in 0..8 {
        let length: usize = 9 + 3 * asserts;
        let filler = vec![0xcb; length.next_multiple_of(8) - length];
        assert_eq!(with_tail(asserts, &filler).unwrap(), with_tail(asserts, &[]).unwrap());
    }
    let not_all_filler = [0xcb, 0xcb, 0xcb, 0, 0xcb, 0xcb, 0xcb];
    for tail in [&not_all_filler[..], &[0xcb; 6], &[0xcb; 15]] {
        let error = with_tail(0, tail).unwrap_err();
        assert!(error.message.contains("follow the end of a section"), "{error}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = (0..=MAX_NESTING).fold(vec![5, 1, 0], |inner, _| branch(&inner));
    let asserts = [5, 1, 0].repeat(10_000);
    // Each op is one call deeper than the last, in a file with a long name.
    let calls = Vec::from_iter((4..123).map(|caller| [6, 4, caller]));
    let mut deep: Vec<&[u8]> = vec![&[2, 2, 3], &[1, 1], &[5, 1, 7, 0, 0, 2, 7], &[4, 3, 1, 7, 1]];
    deep.extend(calls.iter().map(|call| &call[..]));
    let long = "x".repeat(100_000);
    let uses = Vec::from_iter(4..124);
    for (bytes, message) in [
        (vec![0; MAX_BYTES + 1], "larger than the limit"),
        (assemble(&nested, "", &[], &[]), "regions nest beyond the limit of 256"),
        (assemble(&asserts, &"x".repeat(10_000), &[], &[]), "unpacks beyond the limit"),
        (assemble(&RETURN.repeat(119), &long, &uses, &deep), "unpacks beyond the limit"),
        (assemble(&[92, 0xff, 0xff, 0xff, 0x7f], "", &[], &[]), "items cannot fit"),
        (assemble(&[0xff; 11], "", &[], &[]), "more than 64 bits"),
        (assemble(RETURN, "", &[1, 1], &[&[6, 1, 1]]), "calls nest beyond the limit"),
        (assemble(RETURN, "", &[2, 2], &[&[3, 1], &[4, 1, 0, 1, 1]]), "scopes nest beyond"),
    ] {
        let error = read(&bytes).unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}
