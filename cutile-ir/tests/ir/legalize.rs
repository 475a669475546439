//! Where workarounds apply. `files.rs` tests what each does.

use cutile_ir::{
    legalize::{Release, Target, WORKAROUNDS, Workaround, legalize},
    *,
};

#[test]
fn a_workaround_applies_where_its_fault_was_seen_and_to_any_unknown_release() {
    for workaround in WORKAROUNDS {
        let seen = workaround.seen_in.iter().copied().map(Some);
        for release in seen.chain([None, Some(Release::new(99, 0, 0))]) {
            let target = Target::new(*workaround.archs.end(), release);
            assert!(workaround.applies_to(&target), "{} on {release:?}", workaround.name);
        }
    }
}

#[test]
fn a_workaround_passes_over_the_architectures_and_releases_that_lack_its_fault() {
    let applies = |name, arch, release: &str| {
        Workaround::named(name).unwrap().applies_to(&Target::new(Arch(arch), release.parse().ok()))
    };
    assert!(
        applies("tf32-async-copy", 89, "13.5.37") && !applies("tf32-async-copy", 90, "13.5.37")
    );
    assert!(applies("local-views", 90, "13.2.78") && !applies("local-views", 90, "13.4.92"));
}

#[test]
#[cfg(debug_assertions)]
fn a_debug_build_names_the_pass_after_which_the_ir_is_broken() {
    let text = "entry @k(%x: tile<i32>) {
      assert %x \"not a condition\" loc(\"kernel.rs\":3:5)
      return
    }";
    let broken = || parse_function(text).unwrap();
    let message = passes::prepare(&mut broken()).unwrap_err().to_string();
    assert!(message.starts_with("after the pass `implied-checks`, `assert` needs"), "{message}");
    assert!(message.contains("kernel.rs:3:5"), "{message}");
    let message = legalize(&mut broken(), &Target::new(Arch(90), None)).unwrap_err().to_string();
    assert!(message.starts_with(&format!("after the pass `{}`", WORKAROUNDS[0].name)), "{message}");
}

#[test]
fn each_workaround_has_a_row_in_the_documentation() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/tile-ir.md");
    let page = std::fs::read_to_string(page).unwrap();
    for workaround in WORKAROUNDS {
        let row = format!("\n| `{}` |", workaround.name);
        assert!(page.contains(&row), "docs/tile-ir.md needs a row that begins with{row}");
    }
}

#[test]
fn each_name_is_a_plain_word_of_its_own() {
    for &workaround in WORKAROUNDS {
        let name = workaround.name;
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(name.chars().all(is_plain), "{name}");
        assert!(Workaround::named(name).is_some_and(|found| std::ptr::eq(found, workaround)));
    }
    assert!(Workaround::named("signed").is_none());
}

#[test]
fn a_workaround_that_is_skipped_leaves_its_fault() {
    let text = "entry @k(%n: tile<i32>) {
      for %n, %n, %n unsigned (%i: tile<i32>) {
        %printed = print_tko %i \"%d\" : token
        continue
      }
      return
    }";
    let has_unsigned_loop = |skipped| {
        let mut function = parse_function(text).unwrap();
        legalize(&mut function, &Target { skipped, ..Target::new(Arch(90), None) }).unwrap();
        function.body.any(|inst| inst.attrs.unsigned_bounds)
    };
    assert!(!has_unsigned_loop(Vec::new()));
    assert!(has_unsigned_loop(vec![Workaround::named("signed-loops").unwrap()]));
}

#[test]
fn releases_have_three_numbers_and_are_ordered_by_them() {
    let release = |text: &str| text.parse::<Release>();
    assert_eq!(release("13.5.37").unwrap().to_string(), "13.5.37");
    assert!(release("13.5.37").unwrap() < release("13.5.100").unwrap());
    assert!(release("13.4.92").unwrap() < release("13.5.0").unwrap());
    for text in ["", "13.5", "13.5.37.1", "13.5.x", "13.5.99999999999"] {
        assert!(release(text).unwrap_err().to_string().contains("all three numbers"), "{text}");
    }
}
