use super::{GenericArg::*, *};

fn as_cpp(symbol: &str) -> String {
    cpp_demangle::Symbol::new(symbol).unwrap().demangle().unwrap()
}

#[test]
fn a_cpp_demangler_shows_the_rust_path() {
    let generics = [Type("f32"), Int(128), Bool(true), Int(-3), Type("my_crate::Scale<bf16, 2>")];
    assert_eq!(
        as_cpp(&mangle(&["my_crate", "kernels", "gemm"], &generics, "a16")),
        "void my_crate::kernels::gemm<f32, 128, true, -3, my_crate::Scale<bf16, 2> >(a16)"
    );
    assert_eq!(as_cpp(&mangle(&["app", "r#move", "fill"], &[], "")), "app::move::fill()");
    assert_eq!(as_cpp(&mangle(&["fill"], &[Int(1)], "")), "void fill<1>()");
}

#[test]
fn any_name_is_a_ptx_identifier_and_comes_back_whole() {
    let deep = format!("{}u8{}", "A<".repeat(40), ">".repeat(40));
    let segments =
        ["größe", "矩阵", "{{closure}}", "<a::B as c::D>", "9lives", "$ue9$", "_GLOBAL__N", ""];
    let types = ["(f32, a::B)", "[u8; 4]", "a::B<fn() -> u8>", "é::Ü<(A, B), -1>", "&str", &deep];
    for (segment, ty) in segments.into_iter().zip(types.into_iter().cycle()) {
        let generics = [Type(ty), Int(i128::MIN), Int(1 << 40), Bool(false)];
        let symbol = mangle(&["app", segment, "k"], &generics, "1x");
        assert!(symbol.bytes().all(|b| b.is_ascii_alphanumeric() || b"_$".contains(&b)));
        if ty != deep {
            assert!(as_cpp(&symbol).starts_with("void app::"), "{symbol}");
        }
        let name = demangle(&symbol).unwrap();
        assert_eq!(name.path, format!("app::{segment}::k"));
        assert_eq!(name.generics, [ty, &i128::MIN.to_string(), "1099511627776", "false"]);
        assert_eq!(name.variant, "1x");
    }
}

#[test]
fn foreign_and_damaged_symbols_have_no_rust_path() {
    let deep = format!("_Z{}", "1aI".repeat(100_000));
    for symbol in ["", "main", "_Z", "_Z9av", "_Z1év", "_ZN1a1bEPf", "_Z5$uzz$v", &deep] {
        assert_eq!(demangle(symbol), None);
    }
}
