//! Keeps the IR in `docs/walkthrough.md` true, by taking that page's kernel through each stage.
//!
//! To read the stages in full, run `cargo test -p tests --test ui walkthrough -- --nocapture`.

use cutile_ir::{
    EntryHints, Function,
    analysis::LaunchChecks,
    bytecode,
    passes::{Fact, PREPARE, SPECIALIZE, Specialization},
};
use cutile_runtime::{
    __private::{Lowered, Source, TensorKind, lower, tensor_facts},
    In,
    prelude::*,
};

const PAGE: &str = include_str!("../../../../docs/walkthrough.md");

/// The number of elements in each tensor of the page's launch.
const LENGTH: usize = 256;
/// The grid of that launch.
const GRID: [u32; 3] = [4, 1, 1];
/// Stands for the address of a new tensor, of which only the alignment matters.
const ADDRESS: u64 = 256;

/// The page's kernel. It is a helper here, because a launch never shows its IR before the passes.
#[tile_fn]
fn update(y: Out<f32, S![64]>, x: &Tensor<f32, 1>, a: f32) {
    let mut t = x.load_like(&y);
    if a != 0.0 {
        t += a * y.load();
    }
    y.store(t);
}

#[tile_kernel]
fn update_kernel(y: Out<f32, S![64]>, x: &Tensor<f32, 1>, a: f32) {
    update(y, x, a);
}

/// Traces `update`, as the code that `#[tile_kernel]` generates would.
fn trace() -> Lowered {
    static SOURCE: Source =
        Source { name: "update", file: file!(), directory: "", line: 1, column: 1, lines: None };
    let lowered = lower(&SOURCE, |signature| {
        let y = Out::declare(signature, "y");
        let x = In::declare(signature, "x");
        let a = f32::declare(signature);
        signature.begin();
        update(y, x, a);
    });
    lowered.unwrap()
}

/// The IR after one step of the pipeline.
struct Stage {
    name: &'static str,
    ir: String,
}

/// The IR after tracing, and after each pass in turn.
fn stages() -> Vec<Stage> {
    let Lowered { mut function, tensors } = trace();
    let stage = |name, function: &Function| Stage { name, ir: function.to_string() };
    let mut stages = vec![stage("tracing", &function)];
    for pass in PREPARE {
        pass.run(&mut function, None).unwrap();
        stages.push(stage(pass.name, &function));
    }

    // What the runtime works out from the arguments of a launch.
    let mut facts = vec![Fact::NONE; function.body.args.len()];
    for tensor in &tensors {
        tensor_facts(tensor, Some((ADDRESS, &[LENGTH], &[1])), &mut facts);
    }
    let tensor = [ADDRESS, LENGTH as u64, 1];
    let arguments = [&tensor[..], &tensor, &[2f32.to_bits().into()]].concat();
    let checks = LaunchChecks::of(&function);
    let (proven, _) = checks.decide(&arguments, GRID);
    let launch = Specialization {
        facts: &facts,
        checks: &checks,
        proven,
        read_only: &[1],
        hints: EntryHints::default(),
        fuse: true,
    };

    for pass in SPECIALIZE {
        pass.run(&mut function, Some(&launch)).unwrap();
        stages.push(stage(pass.name, &function));
    }
    stages
}

/// The page's launch, on the CPU device's tensors.
fn with_launch<R>(inspect: impl FnOnce(Launch<'_>) -> Result<R, Error>) -> R {
    let device = Device::cpu();
    let x = device.zeros([LENGTH]).unwrap();
    let mut y = device.zeros([LENGTH]).unwrap();
    inspect(update_kernel(&mut y, &x, 2.0)).unwrap()
}

/// Whether each line of `listing` is in `ir`, in order. A `...` stands for any text.
fn is_excerpt(listing: &str, ir: &str) -> bool {
    let mut ir_lines = ir.lines().map(str::trim);
    listing.lines().all(|line| {
        let code = line.split("//").next().unwrap_or_default().trim();
        match code.split_once("...") {
            Some(("", "")) => true,
            Some((start, end)) => ir_lines.any(|it| it.starts_with(start) && it.ends_with(end)),
            None => ir_lines.any(|it| it == code),
        }
    })
}

#[test]
fn each_listing_is_an_excerpt_of_its_stage() {
    let stages = stages();
    let mut previous = "";
    for Stage { name, ir } in &stages {
        let shown = if ir == previous { "no change\n" } else { ir };
        println!("// after {name}\n{shown}");
        previous = ir;
    }

    // A listing begins with a comment that names its stage.
    let blocks: Vec<&str> = PAGE.split("```text\n// after ").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let (block, _) = block.split_once("\n```").unwrap();
        let (name, listing) = block.split_once('\n').unwrap();
        let stage = stages.iter().rfind(|stage| stage.name == name).expect(name);
        assert!(is_excerpt(listing, &stage.ir), "the listing after `{name}` is out of date");
    }
}

#[test]
fn the_stages_are_those_of_the_pages_kernel() {
    let (_, kernel) = PAGE.split_once("#[tile_kernel]\n").unwrap();
    let (kernel, _) = kernel.split_once("\n}\n").unwrap();
    assert!(include_str!("walkthrough.rs").contains(kernel), "the page has another kernel");

    // The two differ in the name of their entry, which comes before the parameters.
    let without_name = |ir: &str| ir.split_once('(').unwrap().1.to_owned();
    let launched = with_launch(|launch| launch.ir());
    assert_eq!(without_name(&stages().pop().unwrap().ir), without_name(&launched));
}

#[test]
fn no_check_or_workaround_changes_the_pages_kernel() {
    let ops = |function: &Function| {
        let mut ops = Vec::new();
        function.body.walk(&mut |inst| ops.push(inst.op));
        ops
    };
    let after_passes = cutile_ir::parse(&with_launch(|launch| launch.ir())).unwrap();
    // This GPU has no dependent launch, which would add its waits.
    let bytes = with_launch(|launch| launch.bytecode_for("sm_89"));
    let (written, _) = bytecode::read(&bytes).unwrap();
    assert_eq!(ops(&written.functions[0]), ops(&after_passes.functions[0]));
    assert!(bytes.starts_with(b"\x7fTileIR\0"));
}
