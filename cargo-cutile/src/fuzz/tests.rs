//! What the generator covers, and what counts as an exact answer.

use super::{Case, case::Argument, cpu::Job, exact};
use cutile_ir::{Arch, Elem, Opcode, Type, Version};
use std::collections::HashSet;

/// The ops that `docs/ops.md` gives a spelling.
fn ops_that_users_can_write() -> impl Iterator<Item = Opcode> {
    let rows = || include_str!("../../../docs/ops.md").lines();
    Opcode::ALL.iter().copied().filter(move |op| {
        let start = format!("| `{}` | ", op.info().name);
        let spelling = rows().find_map(|row| row.strip_prefix(&start));
        spelling.is_some_and(|text| !text.starts_with("none") && !text.starts_with("implied"))
    })
}

#[test]
fn exact_programs_have_every_op_element_type_rank_and_layout() {
    let mut missing_ops: HashSet<Opcode> = ops_that_users_can_write().collect();
    assert!(missing_ops.len() > 80);
    let mut missing_elems: HashSet<Elem> = Elem::ALL.iter().copied().collect();
    // These have no Rust type.
    missing_elems.retain(|elem| ![Elem::I4, Elem::F8E5M3].contains(elem));
    let mut missing_ranks: HashSet<usize> = (1..=4).collect();
    let mut missing_extents: HashSet<u32> = (0..=8).map(|bits| 1 << bits).collect();
    let mut missing_layouts = HashSet::from(["ragged", "transposed", "unaligned", "strided"]);

    for seed in 0..2000 {
        let Some(case) = Case::generate(seed, Arch(100), Version::LATEST).unwrap() else {
            continue;
        };
        let has_missing_elem =
            |ty: &Type| ty.elem().is_some_and(|elem| missing_elems.contains(&elem));
        let is_new = seed < 40
            || missing_ops.iter().any(|&op| case.uses(op))
            || case.function.types.iter().any(has_missing_elem);
        if !is_new || exact::answer(&case, &Job::new(&case.launch)).is_err() {
            continue;
        }
        missing_ops.retain(|&op| !case.uses(op));
        for tile in case.function.types.iter().filter_map(Type::as_tile) {
            missing_elems.remove(&tile.lane.elem());
            missing_ranks.remove(&tile.shape.len());
            missing_extents.retain(|extent| !tile.shape.contains(extent));
        }
        for tensor in case.launch.tensors() {
            missing_layouts.retain(|&layout| match layout {
                "ragged" => tensor.shape[0].is_multiple_of(tensor.tile[0] as usize),
                "transposed" => tensor.strides.iter().rev().is_sorted(),
                "unaligned" => tensor.offset_in_bytes().is_multiple_of(16),
                _ => tensor.strides.contains(&1),
            });
        }
    }
    let missing = (missing_ops, missing_elems, missing_ranks, missing_extents, missing_layouts);
    assert_eq!(missing, Default::default());
}

/// These have no op of their own, so each is known by a part of its text.
#[test]
fn exact_programs_have_what_is_built_of_several_ops() {
    let philox_multiplier = format!("constant {}", 0xD251_1F53_u32 as i32);
    let nibble_mask = format!("constant {}", 0x0F0F);
    let mut missing = vec![
        ("flip", "`flip` needs"),
        ("take", "a position of `take`"),
        ("a scan of two tiles", "identities=[1, 0]"),
        ("Random", &philox_multiplier),
        ("4-bit integers", &nibble_mask),
    ];
    for seed in 0..2000 {
        let Some(case) = Case::generate(seed, Arch(100), Version::LATEST).unwrap() else {
            continue;
        };
        let text = case.to_string();
        let is_new = missing.iter().any(|(_, sign)| text.contains(sign));
        if is_new && exact::answer(&case, &Job::new(&case.launch)).is_ok() {
            missing.retain(|(_, sign)| !text.contains(sign));
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("no exact program has {missing:?}");
}

#[test]
fn a_seed_gives_one_case_which_its_file_gives_back() {
    for seed in 0..30 {
        let generate = || Case::generate(seed, Arch(100), Version::LATEST).unwrap().unwrap();
        let case = generate();
        assert_eq!(case.to_string(), generate().to_string());
        let read = Case::parse(&case.to_string()).unwrap();
        assert_eq!((read.to_string(), read.launch), (case.to_string(), case.launch));
    }
}

/// Whether the answer is exact for `code`, which makes `%y` of `%x`: 64 numbers of up to `greatest`.
fn exactness(greatest: i8, code: &str) -> Result<(), String> {
    let text = format!(
        r#"// launch: {{"grid":[1,1,1],"arguments":[{{"elem":"bf16","shape":[],"strides":[],"offset":0,"tile":[],"input":null,"values":[1,{greatest}],"seed":1}}]}}
        entry @k(%out: tile<ptr<bf16>>) {{
          %single = reshape %out : tile<1xptr<bf16>>
          %same = broadcast %single : tile<64xptr<bf16>>
          %line = iota : tile<64xi32>
          %each = offset %same, %line : tile<64xptr<bf16>>
          %x, %loaded = load_ptr_tko %each : tile<64xbf16>, token
          {code}
          %stored = store_ptr_tko %each, %y : token
          return
        }}"#
    );
    let case = Case::parse(&text).unwrap();
    assert!(matches!(case.launch.arguments[..], [Argument::Tensor(_)]));
    exact::answer(&case, &Job::new(&case.launch)).map(drop).map_err(|error| error.to_string())
}

#[test]
fn an_answer_that_devices_may_differ_on_is_not_exact() {
    let scan = |op: &str, of: &str| {
        format!(
            "%y = scan {of} axis=0 identities=[0.0] : tile<64xbf16> (%a: tile<bf16>, %b: tile<bf16>) {{
               %c = {op} %a, %b : tile<bf16>
               yield %c
             }}"
        )
    };
    assert_eq!(exactness(3, &scan("addf", "%x")), Ok(()));
    assert_eq!(exactness(1, &scan("mulf", "%x")), Ok(()));

    let halves = "%half = constant 0.5 : tile<64xbf16>\n%h = mulf %x, %half : tile<64xbf16>\n";
    let one_element =
        "%y, %t = atomic_rmw_tko %same, %x relaxed device addf : tile<64xbf16>, token";
    let endless = "loop {\ncontinue\n}\n%y = negf %x : tile<64xbf16>";
    for (greatest, code, reason) in [
        (100, &scan("addf", "%x")[..], "a fold may round"),
        (3, &scan("mulf", "%x"), "a fold may round"),
        (3, &format!("{halves}{}", scan("addf", "%h")), "not whole numbers"),
        (3, "%y = exp %x : tile<64xbf16>", "depends on order or on accuracy"),
        (3, one_element, "two lanes of one store"),
        (3, endless, "its loops run too long"),
    ] {
        let found = exactness(greatest, code).unwrap_err();
        assert!(found.contains(reason), "{code}\n{found}");
    }
}
