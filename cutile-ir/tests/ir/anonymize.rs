//! Nothing of the user's is left, and the compiler still takes what is.

use crate::builder::{Builder, ty};
use crate::{kernels, tools::compile};
use cutile_ir::*;

/// Every name, path and message holds "secret", and every line and column is above 7000.
fn secretive() -> Module {
    let mut b = Builder::new("secret_kernel");
    let condition = b.param(ty("i1"));
    let x = b.param(ty("i32"));
    b.call("secret_helper", |b| {
        b.emit(Opcode::Assert, &[condition], kernels::text("a secret check"), &[]);
        let format = kernels::text("secret %5d is 100%% secret\n");
        b.emit(Opcode::Print, &[x], format, &[Type::Token]);
    });
    let pointer = b.emit(Opcode::GetGlobal, &[], kernels::text("secret_table"), &[ty("*i32")])[0];
    b.op(Opcode::StorePtr, &[pointer, x], Type::Token);
    let mut functions = vec![b.finish(), kernels::pipeline("secret_pipeline", 1)];
    for function in &mut functions {
        let mut moved = Locations::default();
        for subprogram in &function.locations.subprograms {
            let directory = "/home/secret".into();
            moved.add_subprogram(Subprogram { directory, line: 7001, ..subprogram.clone() });
        }
        let mut relocate = |loc: &mut Loc| *loc = move_down(&function.locations, &mut moved, *loc);
        relocate(&mut function.loc);
        function.body.walk_mut(&mut |inst| relocate(&mut inst.loc));
        function.locations = moved;
    }
    let global = Global {
        name: "secret_table".into(),
        elem: Elem::I32,
        len: 1,
        lanes: vec![0],
        alignment: 0,
        constant: false,
        private: false,
    };
    Module { functions, globals: vec![global] }
}

fn move_down(old: &Locations, new: &mut Locations, loc: Loc) -> Loc {
    let Some(&at) = old.get(loc) else { return loc };
    let caller = move_down(old, new, at.caller);
    new.intern(Location { line: at.line + 7000, column: at.column + 7000, caller, ..at })
}

#[test]
fn no_name_path_position_or_message_is_left() {
    let traces = |module: &Module| {
        let bytes = bytecode::write(module, Version::LATEST).unwrap();
        let (again, _) = bytecode::read(&bytes).unwrap();
        let all = format!("{module:?} {module:#} {again:?} {}", String::from_utf8_lossy(&bytes));
        let markers = ["secret", "outer", "inner", "home", "src", ".rs", "line: 70", "column: 70"];
        markers.map(|marker| all.contains(marker))
    };
    assert_eq!(traces(&secretive()), [true; 8]);
    assert_eq!(traces(&anonymize(&secretive())), [false; 8]);
}

#[test]
fn the_shape_of_the_debug_information_stays() {
    let text = format!("{:#}", anonymize(&secretive()).functions[0]);
    let expected = r#"entry @kernel0(%0: tile<i1>, %1: tile<i32>) loc("file1":1:1) {
  assert %0 "" loc("file2":4:1 in @function2 at "file1":3:1)
  %2 = print_tko %1 "%5d" : token loc("file2":5:1 in @function2 at "file1":3:1)
  %3 = get_global "global1" : tile<ptr<i32>> loc("file1":6:1)
  %4 = store_ptr_tko %3, %1 : token loc("file1":7:1)
  return loc("file1":8:1)
}
"#;
    assert_eq!(text, expected);
}

#[test]
fn words_inside_a_conversion_go_too() {
    let mut b = Builder::new("kernel");
    let x = b.param(ty("i64"));
    b.emit(Opcode::Print, &[x, x], kernels::text("%-08lld, 5% MY_WORK é d"), &[Type::Token]);
    let module = anonymize(&b.finish().into());
    assert_eq!(module.functions[0].body.insts[0].attrs, kernels::text("%-08lld%d"));
}

#[test]
fn tileiras_accepts_the_result_at_every_level_of_debug_information() {
    let bytes = bytecode::write(&anonymize(&secretive()), Version::LATEST).unwrap();
    for flags in [&[][..], &["--lineinfo"], &["-g", "-O0"]] {
        assert_eq!(
            compile(&bytes, &[&["--gpu-name", "sm_90"], flags].concat()),
            Ok(()),
            "{flags:?}"
        );
    }
}
