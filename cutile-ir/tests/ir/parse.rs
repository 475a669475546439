//! The parser reads all that the printer writes, and explains all else.

use crate::{cases, kernels, random::Random};
use cutile_ir::*;

#[track_caller]
fn parsed(text: &str) -> Module {
    parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The bytecode of a module, less its locations. It shows all that the module means.
fn meaning(module: &Module) -> Vec<u8> {
    let mut module = module.clone();
    for function in &mut module.functions {
        function.loc = Loc::UNKNOWN;
        function.body.walk_mut(&mut |inst| inst.loc = Loc::UNKNOWN);
    }
    bytecode::write(&module, Version::LATEST).unwrap()
}

/// Every valid case, globals, hints, inlined calls and odd names.
fn everything() -> Module {
    let (mut module, included) = cases::module(Version::LATEST);
    assert_eq!(included.len(), cases::valid().len());
    let mut pipeline = kernels::pipeline("a \"name\"\n\u{1b}é", 2);
    pipeline.hints = vec![
        EntryHints { occupancy: Some(2), ..EntryHints::default() },
        EntryHints { arch: Some(Arch(90)), ctas: Some(2), occupancy: None, worker_warps: Some(8) },
    ];
    module.functions.push(pipeline);
    module
}

#[test]
fn what_is_printed_parses_to_the_same_module() {
    let module = everything();
    let plain = parsed(&module.to_string());
    assert_eq!(plain.to_string(), module.to_string());
    assert!(meaning(&plain) == meaning(&module));
    let located = parsed(&format!("{module:#}"));
    assert_eq!(format!("{located:#}"), format!("{module:#}"));
    assert_eq!(verify(&located), Ok(()));
}

#[test]
fn a_location_keeps_its_calls() {
    let text = r#"entry @k() loc("main.rs":10:1) {
      return loc("util.rs":3:9 in @inner at "util.rs":7:5 in @outer at "main.rs":12:5)
    }"#;
    let function = parse_function(text).unwrap();
    let frames = function.locations.frames(function.body.insts[0].loc);
    let frames = Vec::from_iter(frames.iter().map(|frame| format!("{} {frame}", frame.function)));
    assert_eq!(frames, ["inner util.rs:3:9", "outer util.rs:7:5", "k main.rs:12:5"]);
}

#[test]
fn what_only_the_passes_read_is_in_the_long_form_alone() {
    let text = "entry @k(%0: tile<i32>, %1: tile<f32>) may_race {
  %2 = addi %0, %0 signed notes<space = 1, fresh_space = 2, covers, wraps, unasked_padding, spares_padding, deferrable, moves_lanes, finds_padding = 0, places_padding = 1, finds_data = 6, finds_combined = 1, pads_as_condition, original = 7, ends, mark = like, check = 3, jump = 4, update = 5> : tile<i32>
  %3 = addf %1, %1 rounding<nearest_even> : tile<f32>
  return
}
";
    let function = parse_function(text).unwrap();
    let notes = Notes {
        space: Some(1),
        fresh_space: Some(2),
        covers: true,
        wraps: true,
        unasked_padding: true,
        spares_padding: true,
        deferrable: true,
        moves_lanes: true,
        finds_padding: Some(0),
        places_padding: Some(1),
        finds_data: Some(6),
        finds_combined: Some(1),
        pads_as_condition: true,
        original: Some(7),
        ends: true,
        mark: Some(cutile_ir::derivative::Mark::Like),
        check: Some(3),
        jump: Some(4),
        update: Some(5),
    };
    assert!(function.may_race);
    assert_eq!(function.body.insts[0].attrs, Attrs { notes, ..Attrs::signed(true) });
    assert_eq!(format!("{function:#}"), text);
    let plain = "entry @k(%0: tile<i32>, %1: tile<f32>) {
  %2 = addi %0, %0 : tile<i32>
  %3 = addf %1, %1 : tile<f32>
  return
}
";
    assert_eq!(function.to_string(), plain);
}

#[test]
fn every_float_keeps_its_bits() {
    let mut random = Random(1);
    for &elem in Elem::ALL.iter().filter(|elem| elem.is_float()) {
        let unused = if elem == Elem::TF32 { 0x1fff } else { 0 };
        let mut any = || (0..4).fold(0, |bits, _| bits << 16 | random.below(1 << 16) as u64);
        let lanes: Vec<u64> = match elem.bits() {
            ..=16 => (0..1 << elem.bits()).collect(),
            _ => (0..4096).map(|_| numeric::truncate(elem, any()) & !unused).collect(),
        };
        let name = "table".into();
        let len = lanes.len() as u32;
        let global = Global { name, elem, len, lanes, alignment: 0, constant: true, private: true };
        assert!(parsed(&global.to_string()).globals == [global], "{elem}");
    }
}

#[test]
fn people_may_name_values_add_comments_and_break_lists() {
    let text = "
        // Stores one of two numbers.
        entry @choose(%out: tile<ptr<i8>>, // where to
                      %first: tile<i1>) {
          %chosen = if %first : tile<i8> {
            %n = constant 255 : tile<i8>

            yield %n
          } else { // a name is free again after its block
            %n = constant -2 : tile<i8>
            yield %n }
          %_ = store_ptr_tko %out, %chosen : token
          return
        } // the end";
    let expected = "entry @choose(%0: tile<ptr<i8>>, %1: tile<i1>) {
  %2 = if %1 : tile<i8> {
    %3 = constant -1 : tile<i8>
    yield %3
  } else {
    %4 = constant -2 : tile<i8>
    yield %4
  }
  %5 = store_ptr_tko %0, %2 : token
  return
}
";
    assert_eq!(parsed(text).to_string(), expected);
}

#[test]
fn an_error_says_where_and_what() {
    for (line, column, message) in [
        ("%y = negg %x : tile<i8>", 6, "expected the name of an op, found \"negg\""),
        ("%y = negi %z : tile<i8>", 11, "`%z` is not defined here"),
        ("%y = negi %y : tile<i8>", 11, "`%y` is not defined here"),
        ("%x = negi %x : tile<i8>", 1, "`%x` is defined twice"),
        ("%y = negi %x", 13, "expected `:`, found the end of the line"),
        ("%y, %z = negi %x : tile<i8>", 20, "2 result(s) have 1 type(s)"),
        ("%y = negi %x : tile<4i8>", 22, "expected `x` and an element type, found \"i8\""),
        ("%y = divi %x, %x : tile<i8>", 18, "expected one of `signed`, `unsigned`, found \":\""),
        ("%y = constant 256 : tile<i8>", 15, "expected a value of i8, found \"256\""),
        ("%y = constant inf : tile<f8E4M3FN>", 15, "expected a value of f8E4M3FN"),
        ("%y = constant nan(0x1) : tile<f32>", 15, "expected a value of f32"),
        ("%y = constant 1 : token", 24, "no result to take its type from"),
        ("%y = iota : tile<4294967296xi8>", 18, "a whole number that fits `u32`"),
        ("%y, %t = load_view_tko %x in_bounds<32>", 37, "expected an axis below 32"),
        ("assert %x \"é\\q\"", 13, "expected an escape"),
        ("assert %x \"open", 11, "this text has no closing quote"),
        ("if %x { yield }", 16, "expected `else`"),
        ("return return", 8, "expected the end of the line"),
    ] {
        let error = parse(&format!("entry @k(%x: tile<i8>) {{\n{line}\n}}")).unwrap_err();
        assert!(error.message.contains(message), "{line}: {error}");
        assert_eq!((error.line, error.column), (2, column), "{line}: {error}");
    }
    let error = parse_function("entry @k() { return }\n\nentry").unwrap_err().to_string();
    assert_eq!(error, "line 3, column 1: expected the end of the text, found \"entry\"");
}

#[test]
fn nesting_is_bounded() {
    let deepest = kernels::nested(MAX_NESTING).to_string();
    assert_eq!(parsed(&deepest).to_string(), deepest);
    let endless = format!("entry @k(%c: tile<i1>) {{\n{}", "if %c {\n".repeat(100_000));
    assert_eq!(parse(&endless).unwrap_err().message, "regions nest more than 256 deep");
}

#[test]
fn damaged_text_is_an_error_or_a_module_that_can_be_judged() {
    let module = everything();
    let functions = module.functions.iter().map(|function| format!("{function:#}"));
    let texts = Vec::from_iter(functions.chain(module.globals.iter().map(Global::to_string)));
    let strays = Vec::from_iter("%@\"\\<>(){}[],:=?x-09\n é".chars());
    let mut random = Random(7);
    let mut refused = 0;
    for text in texts.iter().cycle().take(4000) {
        let mut chars = Vec::from_iter(text.chars());
        let at = random.below(chars.len());
        match random.below(3) {
            0 => chars.truncate(at),
            1 => _ = chars.remove(at),
            _ => chars.insert(at, random.choose(&strays)),
        }
        let damaged = String::from_iter(chars);
        match parse(&damaged) {
            Ok(module) if verify(&module).is_ok() => {
                assert_eq!(parsed(&module.to_string()).to_string(), module.to_string());
            }
            Ok(_) => {}
            Err(error) => {
                assert!(error.line <= damaged.split('\n').count(), "{error}\n{damaged}");
                refused += 1;
            }
        }
    }
    assert!(refused > 2000, "{refused}");
}
