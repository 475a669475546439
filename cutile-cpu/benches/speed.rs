//! The executor beside plain Rust loops. Each result is checked before it is timed.
//!
//! `cargo bench -p cutile-cpu` prints the best of many runs, and fails if a target is missed on one thread.

#[allow(dead_code)]
#[path = "../tests/executor/builder.rs"]
mod builder;

use builder::{Buffer, Kernel, noise, run};
use cutile_cpu::{Options, Program};
use cutile_ir::{Elem::F32, Opcode::*, Value};
use std::{hint::black_box, process::ExitCode, sync::LazyLock, time::Instant};

/// A kernel of two inputs and an output, and the same in plain Rust.
struct Case {
    name: &'static str,
    program: Program,
    grid: [u32; 3],
    lens: [usize; 3],
    plain: fn(&[f32], &[f32], &mut [f32]),
    /// The most times as long as plain Rust that it may take.
    target: Option<f64>,
}

/// A view of a new pointer to a row-major tensor.
fn view(k: &mut Kernel, shape: &[u64], tile: &[u32]) -> Value {
    let base = k.pointer(F32);
    let strides = Vec::from_iter((1..=shape.len()).map(|axis| shape[axis..].iter().product()));
    let tensor = k.tensor(base, shape, &strides);
    k.view(tensor, tile, |_| {})
}

fn add(name: &'static str, len: usize, target: Option<f64>) -> Case {
    let mut k = Kernel::new();
    let [a, b, c] = [(); 3].map(|()| view(&mut k, &[len as u64], &[1024]));
    let index = [k.block_id()[0]];
    let ins = [k.load_view(a, &index), k.load_view(b, &index)];
    let sum = k.same(AddF, &ins);
    k.store_view(sum, c, &index);
    let plain = |a: &[f32], b: &[f32], c: &mut [f32]| {
        c.iter_mut().zip(a).zip(b).for_each(|((c, a), b)| *c = a + b);
    };
    Case {
        name,
        program: k.program(),
        grid: [len as u32 / 1024, 1, 1],
        lens: [len; 3],
        plain,
        target,
    }
}

fn gemm<const M: usize, const K: usize, const N: usize>(
    name: &'static str,
    [m, depth, n]: [u32; 3],
    target: Option<f64>,
) -> Case {
    let mut k = Kernel::new();
    let a = view(&mut k, &[M as u64, K as u64], &[m, depth]);
    let b = view(&mut k, &[K as u64, N as u64], &[depth, n]);
    let c = view(&mut k, &[M as u64, N as u64], &[m, n]);
    let (index, zeros) = (k.block_id(), k.floats(F32, &[m, n], &[0.0]));
    let sum = k.count([0, K as i32 / depth as i32, 1], &[zeros], |k, args| {
        let ins =
            [k.load_view(a, &[index[0], args[0]]), k.load_view(b, &[args[0], index[1]]), args[1]];
        vec![k.same(MmaF, &ins)]
    });
    k.store_view(sum[0], c, &index[..2]);
    let plain = |a: &[f32], b: &[f32], c: &mut [f32]| {
        c.fill(0.0);
        for (a, c) in a.chunks_exact(K).zip(c.chunks_exact_mut(N)) {
            for (a, b) in a.iter().zip(b.chunks_exact(N)) {
                c.iter_mut().zip(b).for_each(|(c, b)| *c += a * b);
            }
        }
    };
    let grid = [M as u32 / m, N as u32 / n, 1];
    Case { name, program: k.program(), grid, lens: [M * K, K * N, M * N], plain, target }
}

fn row_products() -> Case {
    let mut k = Kernel::new();
    let (a, b) = (view(&mut k, &[2048, 1024], &[4, 1024]), view(&mut k, &[1, 1024], &[1, 1024]));
    let (c, block, zero) = (view(&mut k, &[2048], &[4]), k.block_id()[0], k.int(0));
    let row = k.load_view(b, &[zero, zero]);
    let ins = [k.load_view(a, &[block, zero]), k.shaped(Broadcast, &[row], &[4, 1024])];
    let products = k.same(MulF, &ins);
    let sums = k.fold(&[products], 1, None, |k, args| vec![k.same(AddF, args)]);
    k.store_view(sums[0], c, &[block]);
    let plain = |a: &[f32], b: &[f32], c: &mut [f32]| {
        for (a, c) in a.chunks_exact(1024).zip(c) {
            *c = a.iter().zip(b).map(|(a, b)| a * b).sum();
        }
    };
    let (name, lens) = ("multiply and sum rows, 2048x1024", [2048 * 1024, 1024, 2048]);
    Case { name, program: k.program(), grid: [512, 1, 1], lens, plain, target: None }
}

/// The microseconds that this thread has run for, which a busy machine does not add to.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn thread_time() -> f64 {
    const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, time: &mut [i64; 2]) -> i32;
    }
    let mut time = [0; 2];
    assert_eq!(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time), 0);
    time[0] as f64 * 1e6 + time[1] as f64 / 1e3
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
use wall_time as thread_time;

fn wall_time() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64() * 1e6
}

/// The least time for one call, over many rounds of `calls` calls.
fn best(clock: fn() -> f64, calls: usize, mut work: impl FnMut()) -> f64 {
    let (begin, mut least, mut rounds) = (Instant::now(), f64::INFINITY, 0);
    while rounds < 10 || begin.elapsed().as_millis() < 700 {
        let start = clock();
        (0..calls).for_each(|_| work());
        (least, rounds) = (least.min((clock() - start) / calls as f64), rounds + 1);
    }
    least
}

fn main() -> ExitCode {
    let cases = [
        add("add, 2^24", 1 << 24, Some(3.0)),
        gemm::<512, 512, 512>("GEMM, 512^3", [64, 32, 64], Some(1.0)),
        gemm::<1, 1024, 2048>("row times matrix, 1024x2048", [1, 32, 256], None),
        row_products(),
        add("add, one block", 1024, None),
    ];
    let mut status = ExitCode::SUCCESS;
    println!(
        "{:34}{:>12}{:>12}{:>12}{:>12}",
        "microseconds", "plain Rust", "one thread", "all threads", "race check"
    );
    for Case { name, program, grid, lens, plain, target } in cases {
        // Small integers make every order of summing exact.
        let [mut a, mut b, mut c] = [0, 1, 2].map(|index| {
            let values = noise(index as u64).map(|bits| (bits % 9) as f32 - 4.0);
            Buffer::of(&Vec::from_iter(values.take(lens[index])))
        });
        (a.writable, b.writable) = (false, false);
        let mut expected = vec![0.0; lens[2]];
        plain(a.read(), b.read(), &mut expected);
        run(&program, grid, &mut [&mut a, &mut b, &mut c], &Options::new()).unwrap();
        assert!(c.read::<f32>() == expected, "{name} is wrong");

        let calls = (100_000 / lens[0]).max(1);
        let rust = best(thread_time, calls, || {
            plain(black_box(a.read()), b.read(), black_box(&mut expected))
        });
        let mut time = |clock, options| {
            best(clock, calls, || {
                run(&program, grid, &mut [&mut a, &mut b, &mut c], &options).unwrap()
            })
        };
        let one = time(thread_time, Options::new().threads(1));
        let all = time(wall_time, Options::new());
        let races = time(thread_time, Options::new().check_races(true));
        println!("{name:34}{rust:12.1}{one:12.1}{all:12.1}{races:12.1}");
        if let Some(target) = target.filter(|target| one > target * rust) {
            println!("{name} misses its target of {target} times plain Rust");
            status = ExitCode::FAILURE;
        }
    }
    status
}
