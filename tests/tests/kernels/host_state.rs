//! A kernel's body runs once, on the host, when it is lowered. What it read of the host's state would
//! stay frozen, and what it changed there would change whichever branch it was in, so both are refused.

use cutile_runtime::{LowerErrorKind, prelude::*};
use std::{
    cell::Cell as Slot,
    ops::{Add, Deref},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};
use tests::{checked_cpu, on_both_devices};

type One = Tile<i32, S![1]>;

static TRAINING: AtomicBool = AtomicBool::new(true);
static SHARED: &AtomicBool = &TRAINING;
const HOOK: fn() -> bool = training;
thread_local!(static LOCAL: Slot<bool> = const { Slot::new(true) });

fn training() -> bool {
    TRAINING.load(SeqCst)
}

use training as renamed;

struct Settings;

impl Settings {
    fn load(&self) -> bool {
        training()
    }

    fn current() -> Option<()> {
        training().then_some(())
    }
}

impl Iterator for Settings {
    type Item = ();

    fn next(&mut self) -> Option<()> {
        Self::current().filter(|()| !training())
    }
}

#[tile_fn]
fn doubled(tile: One) -> One {
    tile * 2
}

fn doubled_in_training(tile: One) -> One {
    if training() { doubled(tile) } else { tile }
}

#[tile_struct]
#[derive(Clone, Copy, Default)]
struct Wrapper(One);

impl Add for Wrapper {
    type Output = One;

    fn add(self, other: Self) -> One {
        self.0 + other.0
    }
}

struct Guard {
    _armed: (),
}

impl Drop for Guard {
    fn drop(&mut self) {
        LOCAL.set(false);
    }
}

/// Each arm is one mistake. Its comment holds words of the error.
#[tile_kernel]
#[rustfmt::skip]
fn mistaken<const CASE: usize>(y: Out<i32, S![1]>, flag: bool) {
    let tile = y.load();
    match CASE {
        0 => if training() { return }, // ::training` is host code
        1 => _ = renamed(), // ::training` is host code
        2 => _ = HOOK(), // `fn() -> bool` is host code
        3 => { let read = training; _ = read() } // ::training` is host code
        4 => _ = Settings.load(), // Settings::load` is host code
        5 => { let all = (Settings, [Settings]); _ = all.1[0].load() } // Settings::load` is host code
        6 => if let Some(()) = Settings::current() { y.store(tile) }, // Settings::current` is host code
        7 => for () in Settings { y.store(tile) }, // Settings::next` is host code
        8 => y.store(doubled_in_training(tile)), // is host code
        9 => y.store(Wrapper(tile) + Wrapper(tile)), // is host code
        10 => y.store([tile].map(doubled_in_training)[0]), // is host code
        11 => _ = SHARED.load(SeqCst), // through `&core::sync::atomic::Atomic
        12 => _ = const { &LOCAL }.get(), // through `&std::thread::local::LocalKey
        13 => _ = std::env::var("MODE").is_ok(), // through `std::env::var
        14 => { let slot = Slot::new(1); if flag { slot.set(7) } } // through `core::cell::Cell
        15 => { let slot: Slot<_> = tile.into(); if flag { slot.set(tile + 1) } } // through `core::cell::Cell
        16 => { let mut x = 1; Slot::from_mut(&mut x).set(2) } // through `core::cell::Cell
        17 => if flag { let _guard = Guard { _armed: () }; }, // a destructor
        18 => { let (mut w, mut i) = ([tile; 2], 0); *item(&mut w, i) += { i += 1; tile } } // in a `let` first
        _ => {}
    }
}

#[tile_fn]
fn item(tiles: &mut [One; 2], index: usize) -> &mut One {
    &mut tiles[index]
}

#[test]
fn host_code_and_host_state_are_refused_on_their_line() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.zeros([1])?;
    macro_rules! errors {
        ($($case:literal)*) => { [$(mistaken::<$case>(&mut y, true).launch(&device).err()),*] };
    }
    let errors = errors!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
    for (case, error) in errors.into_iter().enumerate() {
        let Some(Error::Lower(error)) = error else { panic!("case {case} gave {error:?}") };
        let (file, line, _) = error.location().unwrap();
        let source = include_str!("host_state.rs").lines().nth(line as usize - 1).unwrap();
        assert!(
            file == file!() && source.trim().starts_with(&format!("{case} =>")),
            "{case}: {error}"
        );
        let (_, words) = source.split_once("// ").unwrap();
        assert!(error.kind().to_string().contains(words), "{case}: {error}");
    }
    mistaken::<99>(&mut y, true).launch(&device)
}

#[tile_kernel]
fn apply<F: Fn(One) -> One + Copy>(y: Out<i32, S![1]>, f: F) {
    y.store(f(y.load()));
}

#[test]
fn a_function_that_a_kernel_takes_is_kernel_code() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.full([1], 3)?;
    let plain = |tile: One| if training() { tile } else { tile + tile };
    let error = apply(&mut y, plain).launch(&device).unwrap_err();
    assert!(
        matches!(&error, Error::Lower(error) if matches!(error.kind(), LowerErrorKind::HostCode { .. }))
    );
    assert!(error.to_string().contains("`tile_closure!`"), "{error}");
    apply(&mut y, doubled).launch(&device)?;
    assert_eq!(y.to_vec()?, [6]);
    Ok(())
}

#[tile_kernel]
fn relaunching(y: Out<i32, S![1]>) {
    launch_again();
    y.store(Tile::zeros());
}

fn launch_again() {
    let device = checked_cpu();
    let error = relaunching(&mut device.zeros([1]).unwrap()).launch(&device).unwrap_err();
    assert!(error.to_string().contains("launching a kernel from a kernel"), "{error}");
}

#[test]
fn a_kernel_that_launches_itself_is_refused() -> Result<(), Error> {
    let device = checked_cpu();
    let error = relaunching(&mut device.zeros([1])?).launch(&device).unwrap_err().to_string();
    assert!(
        error.contains("launching a kernel from a kernel") && error.contains(file!()),
        "{error}"
    );
    Ok(())
}

static TABLE: [i32; 2] = [100, 200];

const fn square(n: i32) -> i32 {
    n * n
}

#[derive(Clone, Copy)]
enum Step {
    Up,
}

#[tile_fn]
impl Step {
    fn from(self, x: i32) -> i32 {
        match self {
            Step::Up => x + 1,
        }
    }
}

#[tile_fn]
impl Deref for Wrapper {
    type Target = One;

    fn deref(&self) -> &One {
        &self.0
    }
}

#[tile_kernel]
unsafe fn allowed(y: Out<i32, S![1]>, n: usize) {
    use doubled as twice;
    let pointer: fn(One) -> One = doubled;
    let boxed: Box<dyn Fn(One) -> One> = Box::new(|tile: One| tile + 3);
    let constants = TABLE[n] + const { square(5) };
    let wrapped = Wrapper(boxed(pointer(twice(y.load()))) + Wrapper::default().0);
    let after_a_jump = Step::Up.from(loop {
        Step::Up.from(if n < 9 { break 7 } else { break 8 });
    });
    y.store(Tile::splat(constants + wrapped.item() + after_a_jump));
}

on_both_devices! {
    fn constants_and_helpers_are_allowed_however_they_are_reached(device) {
        let mut y = device.full([1], 1000)?;
        // SAFETY: the kernel asks for nothing.
        unsafe { allowed(&mut y, 1) }.launch(device)?;
        assert_eq!(y.to_vec()?, [200 + 25 + 4003 + 8]);
    }
}
