//! The commands on a kernel written in Rust, whose source is this file.

use crate::home::Home;
use cutile_runtime::{Settings, debug_info::Cubin, prelude::*};

type Operand = Tile<bf16, S![64, 64]>;

#[tile_fn]
fn accumulate(a: Operand, b: Operand, sum: Tile<f32, S![64, 64]>) -> Tile<f32, S![64, 64]> {
    a.mma(b, sum)
}

#[tile_kernel]
fn gemm(c: Out<f32, S![64, 64]>, a: &Tensor<bf16, 2>, b: &Tensor<bf16, 2>) {
    let a = a.tiles::<S![64, 64]>();
    let b = b.tiles::<S![64, 64]>();
    let [i, j] = c.index();
    let mut sum = Tile::zeros();
    for k in 0..a.count(1) {
        let left = a.load([i, k]);
        sum = accumulate(left, b.load([k, j]), sum);
    }
    c.store(sum);
}

fn line_of(text: &str) -> usize {
    1 + include_str!("front_end.rs").lines().position(|line| line.contains(text)).unwrap()
}

#[test]
fn a_rust_kernel_is_listed_explained_and_located_from_another_directory() {
    let home = Home::new();
    let of_home = home.settings();
    let mut settings = Settings::default();
    settings.tileiras = of_home.tileiras;
    settings.cache_dir = of_home.cache_dir;
    settings.make_current();
    let a = Device::cpu().zeros::<bf16, 2>([256, 256]).unwrap();
    let mut c = Device::cpu().zeros::<f32, 2>([256, 256]).unwrap();
    let compiled = gemm(&mut c, &a, &a).compile_for("sm_90").unwrap();

    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/front_end.rs");
    let place = |text| format!("{source}:{}", line_of(text));
    home.run(&["symbols", "gemm"]).expect(0, &["cli::front_end::gemm", &place("fn gemm")]);

    let text = home.run(&["explain", "gemm"]).expect(0, &[]).stdout;
    for (code, remark) in [("let left =", "TMA Load"), ("a.mma(", "use Tensor Cores")] {
        let mut from = text.lines().skip_while(|line| !line.contains(code));
        assert!(from.nth(1).is_some_and(|line| line.contains(remark)), "{text}");
    }

    let cubin = Cubin::parse(compiled.cubin()).unwrap();
    let kernel = cubin.kernel(compiled.symbol()).unwrap();
    let in_helper = |&offset: &u64| {
        kernel.frames_at(offset).first().is_some_and(|at| at.line as usize == line_of("a.mma("))
    };
    let offset = (0..kernel.code_bytes()).step_by(16).find(in_helper).unwrap();
    let helper = place("a.mma(");
    let call = place("sum = accumulate");
    let expected =
        format!("accumulate at {helper}\n  inlined into cli::front_end::gemm at {call}\n");
    home.run(&["addr2line", &format!("gemm+{offset:#x}")]).expect(0, &[&expected]);
}
