//! Host code is refused even if no call of it is written out, and even if it computes nothing on a
//! kernel's values. Each function here only chooses between them, by a flag that may change.

use cutile_runtime::prelude::*;
use std::{
    iter::Sum,
    ops::{Add, AddAssign, Deref, DerefMut, Index, IndexMut, Mul, Neg},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};
use tests::{checked_cpu, on_both_devices};

type One = Tile<i32, S![1]>;

static TRAINING: AtomicBool = AtomicBool::new(true);

fn choose<T>(first: T, second: T) -> T {
    if TRAINING.load(SeqCst) { first } else { second }
}

fn dropout(tile: One) -> Option<One> {
    choose(None, Some(tile))
}

const HOOK: fn(One) -> Option<One> = dropout;

#[tile_struct]
#[derive(Clone, Copy)]
struct Pair(One, One);

impl Add for Pair {
    type Output = One;
    fn add(self, other: Self) -> One {
        choose(self.0, other.1)
    }
}

impl Mul<Pair> for One {
    type Output = One;
    fn mul(self, other: Pair) -> One {
        choose(self, other.1)
    }
}

impl Neg for Pair {
    type Output = One;
    fn neg(self) -> One {
        choose(self.0, self.1)
    }
}

impl AddAssign<One> for Pair {
    fn add_assign(&mut self, tile: One) {
        self.0 = choose(self.0, tile);
    }
}

impl Index<usize> for Pair {
    type Output = One;
    fn index(&self, _: usize) -> &One {
        choose(&self.0, &self.1)
    }
}

impl IndexMut<usize> for Pair {
    fn index_mut(&mut self, _: usize) -> &mut One {
        choose(&mut self.0, &mut self.1)
    }
}

impl From<Pair> for One {
    fn from(pair: Pair) -> One {
        choose(pair.0, pair.1)
    }
}

impl From<[One; 2]> for Pair {
    fn from([a, b]: [One; 2]) -> Pair {
        choose(Pair(a, b), Pair(b, a))
    }
}

impl Sum for Pair {
    fn sum<I: Iterator<Item = Pair>>(items: I) -> Pair {
        items.reduce(choose).unwrap()
    }
}

impl IntoIterator for Pair {
    type Item = One;
    type IntoIter = std::array::IntoIter<One, 2>;
    fn into_iter(self) -> Self::IntoIter {
        choose([self.0, self.1], [self.1, self.0]).into_iter()
    }
}

struct Once(Option<One>);

impl Iterator for Once {
    type Item = One;
    fn next(&mut self) -> Option<One> {
        self.0.take().and_then(dropout)
    }
}

#[tile_struct]
#[derive(Default)]
struct Either(One, One);

#[tile_struct]
#[derive(Default)]
struct Holder([Either; 1]);

impl Deref for Either {
    type Target = One;
    fn deref(&self) -> &One {
        choose(&self.0, &self.1)
    }
}

/// Only its `deref_mut` is host code.
struct Target(One, One);

#[tile_fn]
impl Deref for Target {
    type Target = One;
    fn deref(&self) -> &One {
        &self.0
    }
}

impl DerefMut for Target {
    fn deref_mut(&mut self) -> &mut One {
        choose(&mut self.0, &mut self.1)
    }
}

struct Mode;

impl Deref for Mode {
    type Target = Option<()>;
    fn deref(&self) -> &Option<()> {
        choose(&Some(()), &None)
    }
}

#[tile_struct]
#[derive(Default)]
struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        TRAINING.store(true, SeqCst);
    }
}

struct Reset<'a>(&'a mut One, One);

impl Drop for Reset<'_> {
    fn drop(&mut self) {
        *self.0 = choose(*self.0, self.1);
    }
}

#[tile_fn]
fn copied(tile: &One) -> One {
    *tile
}

/// Each arm is one mistake. Its comment holds words of the error.
#[tile_kernel]
#[rustfmt::skip]
fn mistaken<const CASE: usize, F: Fn(One) -> Option<One> + Copy>(y: Out<i32, S![1]>, f: F) {
    let tile = y.load();
    let mut pair = Pair(tile, tile + 1);
    match CASE {
        0 => y.store(pair + pair), // Pair::add` is host code
        1 => y.store(tile * pair), // Pair::mul` is host code
        2 => y.store(-pair), // Pair::neg` is host code
        3 => pair += tile, // Pair::add_assign` is host code
        4 => y.store(pair[0]), // Pair::index` is host code
        5 => y.store(Pair(tile, tile)[0]), // Pair::index` is host code
        6 => y.store(*Either(tile, tile)), // Either::deref` is host code
        7 => y.store(copied(&Either(tile, tile))), // Either::deref` is host code
        8 => { let mut target = Target(tile, tile); *target = tile } // Target::deref_mut` is host code
        9 => if let Some(()) = *Mode { y.store(tile) }, // Mode::deref` is host code
        10 => for item in pair { y.store(item) }, // Pair::next` is host code
        11 => y.store(pair.into_iter().sum()), // Pair::next` is host code
        12 => y.store(Once(Some(tile)).map(|item| item * 2).sum()), // Once::next` is host code
        13 => for (a, b) in [tile].into_iter().zip(Once(Some(tile))) { y.store(a + b) }, // Once::next` is host code
        14 => for (_, item) in Once(Some(tile)).enumerate() { y.store(item) }, // Once::next` is host code
        15 => _ = Some(tile).and_then(dropout), // ::dropout` is host code
        16 => y.store([tile].into_iter().filter_map(dropout).sum()), // ::dropout` is host code
        17 => { let named = dropout; _ = Option::and_then(Some(tile), named) } // ::dropout` is host code
        18 => _ = [tile].map(HOOK), // a function pointer
        19 => _ = [tile].map(f), // {{closure}}` is host code
        20 => _ = Guard::default(), // a destructor
        21 => _ = const { Some(Guard) }, // a destructor
        22 => { let _reset = Reset(&mut pair.0, tile); } // a destructor
        23 => { let _reset = Reset(&mut (tile + 1), tile); } // a destructor
        24 => pair[0] = tile, // Pair::index_mut` is host code
        25 => pair[0] += tile, // Pair::index_mut` is host code
        26 => _ = &mut pair[0], // Pair::index` is host code
        27 => pair[0].add_assign(tile), // Pair::index` is host code
        28 => y.store(Into::<One>::into(pair)), // is host code
        29 => { let chosen: One = pair.into(); y.store(chosen) } // Pair::from` is host code
        30 => pair = [tile, tile].into(), // Pair::from` is host code
        31 => pair = [pair, pair].into_iter().sum(), // Pair::sum` is host code
        32 => y.store(*Either::default()), // Either::deref` is host code
        33 => y.store(*Holder::default().0[0]), // Either::deref` is host code
        34 => y.store(*None::<Either>.unwrap_or_default()), // Either::deref` is host code
        35 => { let make = Target; let mut target = make(tile, tile); *target = *target + 1 } // Target::deref_mut` is host code
        _ => {}
    }
    y.store(pair.0);
}

#[test]
fn host_code_is_refused_however_it_is_reached() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.zeros([1])?;
    let plain = |tile| dropout(tile);
    macro_rules! errors {
        ($($case:literal)*) => { [$(mistaken::<$case, _>(&mut y, plain).launch(&device).err()),*] };
    }
    let errors = errors!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35);
    let accepted: Vec<usize> = (0..errors.len()).filter(|&case| errors[case].is_none()).collect();
    assert_eq!(accepted, [0; 0]);
    for (case, error) in errors.into_iter().enumerate() {
        let Some(Error::Lower(error)) = error else { panic!("case {case} gave {error:?}") };
        let (file, line, _) = error.location().unwrap();
        let source = include_str!("indirect_host_code.rs").lines().nth(line as usize - 1).unwrap();
        let is_on_its_line = file == file!() && source.trim().starts_with(&format!("{case} =>"));
        assert!(is_on_its_line, "{case}: {error}");
        let (_, words) = source.split_once("// ").unwrap();
        assert!(error.kind().to_string().contains(words), "{case}: {error}");
    }
    mistaken::<99, _>(&mut y, plain).launch(&device)
}

/// The same traits, as kernel code.
struct Stack([Option<One>; 2]);

#[tile_fn]
impl Iterator for Stack {
    type Item = One;
    fn next(&mut self) -> Option<One> {
        self.0.reverse();
        self.0[0].take()
    }
}

#[tile_struct]
#[derive(Default)]
struct Boxed(One);

#[tile_fn]
impl Deref for Boxed {
    type Target = One;
    fn deref(&self) -> &One {
        println!("dereferenced");
        &self.0
    }
}

#[tile_fn]
impl From<One> for Boxed {
    fn from(tile: One) -> Boxed {
        Boxed(tile + 100)
    }
}

struct Borrowed<'a>(&'a One);

#[tile_fn]
fn never_called(tile: One) -> One {
    tile * 1000
}

#[tile_fn]
fn tripled(tile: One) -> Option<One> {
    Some(tile * 3)
}

#[tile_kernel]
fn allowed<F: Fn(One) -> One + Copy>(y: Band<i32, S![1], 0>, f: F) {
    let two = One::splat(2);
    let _unused = (Boxed(two), Boxed::default());
    y.tile(0).store(Stack([Some(two), Some(two + 1)]).map(|item| item * 10).sum());
    y.tile(1).store(None.map(never_called).unwrap_or(two));
    y.tile(2).store([two, two].into_iter().filter_map(tripled).sum());
    y.tile(3).store([two].map(f)[0]);
    let boxed: Boxed = two.into();
    let optional: Option<Boxed> = boxed.into();
    let borrowed = Borrowed(&(two * 2));
    y.tile(4).store(optional.unwrap().0 + *borrowed.0);
}

on_both_devices! {
    fn helpers_are_allowed_however_they_are_reached(device) {
        let mut y = device.zeros([5])?;
        allowed(&mut y, tile_closure!(|tile: One| tile + 7)).launch(device)?;
        assert_eq!(y.to_vec()?, [50, 2, 12, 9, 106]);
    }
}

#[test]
fn checking_a_deref_adds_nothing_to_the_kernel() -> Result<(), Error> {
    let ir = allowed(&mut checked_cpu().zeros([5])?, never_called).ir()?;
    assert!(ir.contains("store") && !ir.contains("dereferenced"), "{ir}");
    Ok(())
}
