//! `trace` and `compare`. The program that they run is this one, told to run a single test of this file.

use crate::home::{Home, Outcome};
use cutile_runtime::prelude::*;
use std::{env, fs, mem};

/// Runs `cargo cutile COMMAND.. -- THIS_PROGRAM TEST`.
fn inspect(home: &Home, variables: &[(&str, &str)], command: &[&str], test: &str) -> Outcome {
    let program = env::current_exe().unwrap();
    let test = format!("trace::{test}");
    let program =
        ["--", program.to_str().unwrap(), "--quiet", "--include-ignored", "--exact", &test];
    home.run_with(variables, &[command, &program].concat())
}

fn trace_on(device: &str, options: &[&str], test: &str) -> Outcome {
    inspect(&Home::new(), &[("CUTILE_DEVICE", device)], &[&["trace"], options].concat(), test)
}

/// The values that `text` shows right under the first line of source that contains `code`.
#[track_caller]
fn under<'a>(text: &'a str, code: &str) -> Vec<&'a str> {
    let mut from = text.lines().skip_while(|line| !line.contains(code) || line.contains('▸'));
    assert!(from.next().is_some(), "no line has {code:?}:\n{text}");
    from.map_while(|line| Some(line.split_once("▸ ")?.1)).collect()
}

#[tile_fn]
fn squared(row: Tile<f32, S![4]>) -> Tile<f32, S![4]> {
    let product = row * row;
    product
}

#[tile_kernel]
fn sum_squares<const N: usize>(y: Out<f32, S![4]>, x: &Tensor<f32, 2>, start: f32) {
    let [column] = y.index();
    let mut sum = Tile::<f32, S![4]>::zeros() + start;
    for k in 0..x.shape()[0] {
        let row = x.tiles::<S![1, 4]>().load([k, column]).reshape::<S![4]>();
        sum += squared(row);
    }
    let sum = sum.cast::<bf16>();
    y.store(sum.cast::<f32>() + N as f32);
}

/// `x[k][c]` is `c` in the last of 10 rows, and 1 in the others. The second launch is in a graph.
#[test]
fn program_that_sums_squares() {
    let device = Device::auto().unwrap();
    let values = Vec::from_iter((0..70).map(|at| if at < 63 { 1.0 } else { (at - 63) as f32 }));
    let x = device.tensor([10, 7], &values).unwrap();
    let mut y = device.zeros([7]).unwrap();
    sum_squares::<100>(&mut y, &x, 0.5).launch(&device).unwrap();
    assert_eq!(y.to_vec().unwrap(), [109.5, 110.5, 113.5, 118.5, 125.5, 134.5, 145.5]);

    let graph = device.capture(|device| sum_squares::<100>(&mut y, &x, 1.0).launch(device));
    graph.unwrap().launch(&device).unwrap();
    assert_eq!(y.to_vec().unwrap(), [110.0, 111.0, 114.0, 119.0, 126.0, 135.0, 146.0]);
}

fn a_trace_shows_each_variable_under_its_line(device: &str) {
    let options = ["--kernel", "trace::sum_squares", "--block", "1"];
    let text = trace_on(device, &options, "program_that_sums_squares").expect(0, &[]).stdout;
    assert!(text.contains("cli::trace::sum_squares<100>, block [1, 0, 0] of [2, 1, 1]"), "{text}");
    let parameters = [
        "N = 100",
        "y.shape = [7], y.strides = [1], y.index = [1]",
        "x.shape = [10, 7], x.strides = [7, 1]",
        "start = 0.5",
    ];
    assert_eq!(under(&text, "fn sum_squares"), parameters);
    assert_eq!(under(&text, "let [column]"), ["column = 1"]);
    let turns = ["[1/10] k = 0", "[2/10] k = 1", "… 6 more", "[9/10] k = 8", "[10/10] k = 9"];
    assert_eq!(under(&text, "for k in"), turns);
    assert_eq!(
        under(&text, "let row =")[4],
        "[10/10] row: Tile<f32, S![4]> = [4.0, 5.0, 6.0, 0.0]"
    );
    let in_helper = under(&text, "let product");
    assert_eq!(in_helper[0], "[1/10] product: Tile<f32, S![4]> = [1.0, 1.0, 1.0, 0.0]");
    assert_eq!(in_helper[4], "[10/10] product: Tile<f32, S![4]> = [16.0, 25.0, 36.0, 0.0]");
    assert!(text.contains("▸ [2/10] sum: Tile<f32, S![4]> = [2.5, 2.5, 2.5, 0.5]"), "{text}");
    assert_eq!(under(&text, "let sum ="), ["sum: Tile<bf16, S![4]> = [25.5, 34.5, 45.5, 0.5]"]);
    assert_eq!(under(&text, "y.store("), ["y ← Tile<f32, S![4]> [125.5, 134.5, 145.5, 100.5]"]);

    let options = ["--kernel", "sum_squares", "--launch", "2", "--turns", "1"];
    let text = trace_on(device, &options, "program_that_sums_squares").expect(0, &[]).stdout;
    assert_eq!(under(&text, "fn sum_squares")[3], "start = 1.0");
    assert_eq!(under(&text, "for k in"), ["[1/10] k = 0", "… 8 more", "[10/10] k = 9"]);
}

#[tile_struct]
struct Moments {
    count: u32,
    sums: [i32; 2],
}

#[tile_fn]
fn bump(counter: &mut u32) {
    *counter += 10;
}

#[tile_kernel]
fn assign(y: Out<i32, S![1]>, which: usize, flag: bool) {
    let mut moments = Moments { count: 1, sums: [2, -3] };
    moments.sums[which] = 7;
    bump(&mut moments.count);
    let (mut a, mut b) = (4i32, 5i32);
    mem::swap(&mut a, &mut b);
    let alias = &mut a;
    *alias *= -1;
    moments.sums.reverse();
    let late: i32;
    if flag {
        late = 8;
    } else {
        late = 9;
    }
    let mut best = None;
    best = best.or(Some(late));
    let lanes = Tile::<f32, S![8, 32]>::zeros() + Tile::<f32, S![32]>::iota();
    let _ratios = lanes / lanes * lanes;
    let _is_odd = Tile::<u8, S![2]>::iota() == 1;
    y.store(Tile::zeros() + (moments.sums[0] + a + b + best.unwrap()));
}

#[test]
fn program_that_assigns() {
    let device = Device::auto().unwrap();
    let mut y = device.zeros([1]).unwrap();
    assign(&mut y, 1, false).launch(&device).unwrap();
    assert_eq!(y.to_vec().unwrap(), [7 - 5 + 4 + 9]);
}

fn a_trace_follows_every_kind_of_assignment(device: &str) {
    let text = trace_on(device, &["-k", "assign"], "program_that_assigns").expect(0, &[]).stdout;
    for (code, values) in [
        ("let mut moments", &["moments.count = 1, moments.sums = [2, -3]"][..]),
        ("moments.sums[which]", &["moments.sums = [2, 7]"]),
        ("*counter += 10", &["moments.count = 11", "counter = 11"]),
        ("mem::swap", &["a = 5", "b = 4"]),
        ("*alias *= -1", &["a = -5", "alias = -5"]),
        ("moments.sums.reverse", &["moments.sums = [7, 2]"]),
        ("let late", &[]),
        ("late = 8", &[]),
        ("late = 9", &["late = 9"]),
        ("best = best.or", &["best.Some = 9"]),
        ("let _is_odd", &["_is_odd: Tile<bool, S![2]> = [false, true]"]),
    ] {
        assert_eq!(under(&text, code), values, "{code}\n{text}");
    }
    let row = "[NaN, 1.0, …, 30.0, 31.0]";
    let large =
        format!("_ratios: Tile<f32, S![8, 32]> = [{row}, …, {row}] (from 1.0 to 31.0, 8 NaN)");
    assert_eq!(under(&text, "let _ratios"), [large]);
}

#[test]
fn traces_on_the_cpu() {
    a_trace_shows_each_variable_under_its_line("cpu");
    a_trace_follows_every_kind_of_assignment("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn traces_on_a_gpu() {
    a_trace_shows_each_variable_under_its_line("cuda");
    a_trace_follows_every_kind_of_assignment("cuda");
}

#[tile_kernel]
fn divide(y: Out<i32, S![2]>, x: &Tensor<i32, 1>) {
    // SAFETY: the lane that is left undefined is in no result.
    let divisors = unsafe { x.tiles::<S![2]>().unpadded() }.load([0]); // </script><img src=x onerror=alert(1)>
    let first = divisors.extract::<S![1]>([0]);
    let quotients = 6 / first;
    y.store(quotients + Tile::<i32, S![2]>::zeros());
}

#[test]
fn program_that_divides_by_zero() {
    let device = Device::cpu();
    let x = device.tensor([1], &[0]).unwrap();
    let error = divide(&mut device.zeros([2]).unwrap(), &x).launch(&device).unwrap_err();
    assert!(error.to_string().contains("divide by zero"), "{error}");
}

#[test]
fn a_trace_goes_as_far_as_a_failed_check() {
    let outcome = trace_on("cpu", &["-k", "divide"], "program_that_divides_by_zero");
    let text = outcome.expect(0, &["The launch failed:", "divide by zero"]).stdout;
    assert!(!text.contains("FAILED"), "{text}");
    assert_eq!(under(&text, "let first"), ["first: Tile<i32, S![1]> = [0]"]);
    assert_eq!(under(&text, "let quotients"), [""; 0]);
}

#[test]
fn a_page_has_the_lanes_and_keeps_source_as_text() {
    let home = Home::new();
    let command = ["trace", "-k", "divide", "--html", "a page.html"];
    inspect(&home, &[], &command, "program_that_divides_by_zero").expect(0, &["wrote a page.html"]);
    let page = fs::read_to_string(home.path("a page.html")).unwrap();
    assert!(
        !page.contains("<img") && !page.contains("http:") && !page.contains("https:"),
        "{page}"
    );

    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    let data: serde_json::Value =
        serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    let lines = data["kernel"]["lines"].as_array().unwrap();
    let is_load =
        |line: &&serde_json::Value| line["source"].as_str().unwrap().ends_with("alert(1)>");
    let divisors = &lines.iter().find(is_load).unwrap()["items"][0]["times"][0];
    assert_eq!(divisors["text"], "divisors: Tile<i32, S![2]>");
    assert_eq!(divisors["lanes"], serde_json::json!(["0", "0"]));
}

#[test]
fn what_cannot_be_traced_is_an_error_that_says_why() {
    for (options, reason) in [
        (
            &["-k", "sum_square"][..],
            "no kernel `sum_square`, but only:\n  cli::trace::sum_squares<100>",
        ),
        (&["-k", "sum_squares", "-b", "2"], "its grid is [2, 1, 1], which has no block [2, 0, 0]"),
        (&["-k", "sum_squares", "-b", "1,2,3,4"], "up to three whole numbers"),
        (&["-k", "sum_squares", "--launch", "3"], "ended before launch 3"),
        (&["-k", "sum_squares", "--turns", "4000000000"], "may have 1 GiB"),
        (
            &["-k", "sum_squares", "--html", "no/such/folder.html"],
            "cannot write no/such/folder.html",
        ),
    ] {
        let outcome = trace_on("cpu", options, "program_that_sums_squares").expect(2, &[reason]);
        assert!(!outcome.stdout.contains("FAILED"), "{}", outcome.stdout);
    }
    let home = Home::new();
    home.run(&["trace", "-k", "x", "--", "true"]).expect(2, &["launched no kernel"]);
    home.run(&["compare", "--", "./missing"]).expect(2, &["cannot run ./missing"]);
    let on_cpu = [("CUTILE_DEVICE", "cpu")];
    inspect(&home, &on_cpu, &["compare"], "program_that_assigns")
        .expect(2, &["no kernel ran on a GPU"]);
}

#[tile_kernel]
fn scan_of_product(y: Out<f32, S![64, 64]>, x: &Tensor<f32, 2>) {
    let a = x.tiles::<S![64, 32]>().load([0, 0]).cast::<f16>();
    let b = x.tiles::<S![32, 64]>().load([0, 0]).cast::<f16>();
    y.store(a.mma(b, Tile::<f32, _>::zeros()).cumsum::<1>());
}

#[test]
fn program_that_scans_a_product() {
    let device = Device::auto().unwrap();
    let values = Vec::from_iter((0..64 * 64).map(|at| (at % 7) as f32));
    let x = device.tensor([64, 64], &values).unwrap();
    let mut y = device.zeros([64, 64]).unwrap();
    scan_of_product(&mut y, &x).launch(&device).unwrap();
    let product = |row: usize, column: usize| -> f32 {
        (0..32).map(|k| values[64 * row + k] * values[64 * k + column]).sum()
    };
    let sum_up_to = |at: usize| (0..=at % 64).map(|column| product(at / 64, column)).sum::<f32>();
    assert!(y.to_vec().unwrap() == Vec::from_iter((0..64 * 64).map(sum_up_to)));
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn compare_names_the_line_of_a_fault_of_the_compiler() {
    let home = Home::new();
    let compare =
        |variables| inspect(&home, variables, &["compare"], "program_that_scans_a_product");
    compare(&[]).expect(0, &["1 agree, 0 differ"]);
    let expected =
        ["scan_of_product differs", "the tile that is stored to `y`", ".cumsum::<1>());"];
    compare(&[("CUTILE_SKIP_WORKAROUNDS", "scans")]).expect(1, &expected);
}

/// The mock driver keeps memory, but runs no kernel.
#[test]
fn compare_notices_a_gpu_that_does_nothing() {
    let home = Home::new();
    let folder = home.mock_driver();
    let variables = [("LD_LIBRARY_PATH", folder.as_str())];
    let expected = [
        "cli::trace::assign differs: `y[0]` is 0 on the GPU, and 15 on the CPU",
        "sets `y` 0 times on the GPU, and 1 on the CPU",
        "0 agree, 1 differ",
    ];
    inspect(&home, &variables, &["compare"], "program_that_assigns").expect(1, &expected);
}
