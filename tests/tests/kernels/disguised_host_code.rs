//! Host code is refused even where it looks like kernel code: it could have been derived, it has a
//! helper's name, or its receiver is ours or is hard to name. Each function chooses by a flag that may change.

use cutile_runtime::prelude::*;
use std::{
    cmp::Ordering,
    iter, mem,
    ops::{Add, AddAssign, Deref, Index, IndexMut},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};
use tests::{checked_cpu, on_both_devices};

type One = Tile<i32, S![1]>;

static TRAINING: AtomicBool = AtomicBool::new(true);

fn choose<T>(first: T, second: T) -> T {
    if TRAINING.load(SeqCst) { first } else { second }
}

#[tile_struct]
struct Pair(One, One);

impl Clone for Pair {
    fn clone(&self) -> Self {
        choose(Pair(self.1, self.0), Pair(self.0, self.1))
    }
}

impl Pair {
    fn pick(&self) -> One {
        choose(self.0, self.1)
    }
}

#[tile_fn]
impl Index<&str> for Pair {
    type Output = One;
    fn index(&self, _: &str) -> &One {
        &self.0
    }
}

impl IndexMut<&str> for Pair {
    fn index_mut(&mut self, _: &str) -> &mut One {
        choose(&mut self.0, &mut self.1)
    }
}

impl Index<Mode> for Pair {
    type Output = One;
    fn index(&self, _: Mode) -> &One {
        choose(&self.0, &self.1)
    }
}

#[tile_fn]
impl From<One> for Pair {
    fn from(tile: One) -> Pair {
        Pair(tile, tile)
    }
}

impl From<[One; 2]> for Pair {
    fn from([a, b]: [One; 2]) -> Pair {
        choose(Pair(a, b), Pair(b, a))
    }
}

#[tile_struct]
struct Bias(Option<One>);

impl Default for Bias {
    fn default() -> Self {
        Bias(choose(None, Some(One::default())))
    }
}

#[tile_struct]
#[derive(Default)]
struct Layer([Bias; 1]);

#[tile_struct]
#[derive(Clone)]
struct Outer(Pair);

#[derive(Clone, Copy)]
enum Mode {
    Train,
    Infer,
}

impl Ord for Mode {
    fn cmp(&self, _: &Self) -> Ordering {
        choose(Ordering::Less, Ordering::Equal)
    }
}

impl PartialOrd for Mode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Mode {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Mode {}

struct Handle<T>(T);

#[tile_fn]
impl<T> Deref for Handle<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl Handle<One> {
    fn or_else(&self, other: One) -> One {
        choose(self.0, other)
    }

    fn max(&self, other: One) -> One {
        choose(self.0, other)
    }
}

struct Row(One, One);

impl Index<usize> for Row {
    type Output = One;
    fn index(&self, _: usize) -> &One {
        choose(&self.0, &self.1)
    }
}

impl From<Row> for One {
    fn from(row: Row) -> One {
        choose(row.0, row.1)
    }
}

impl TryFrom<One> for Row {
    type Error = ();
    fn try_from(tile: One) -> Result<Row, ()> {
        choose(Ok(Row(tile, tile)), Err(()))
    }
}

impl Index<Mode> for [One; 2] {
    type Output = One;
    fn index(&self, _: Mode) -> &One {
        let [first, second] = self;
        choose(first, second)
    }
}

struct Plain(One);

impl Clone for Plain {
    fn clone(&self) -> Self {
        Plain(choose(self.0, One::default()))
    }
}

#[tile_struct]
#[derive(Copy)]
struct Copied(One, One);

#[expect(clippy::non_canonical_clone_impl)]
impl Clone for Copied {
    fn clone(&self) -> Self {
        choose(Copied(self.1, self.0), *self)
    }
}

struct Shown<'a>(&'a One, One);

impl Deref for Shown<'_> {
    type Target = One;
    fn deref(&self) -> &One {
        choose(self.0, &self.1)
    }
}

#[tile_struct]
#[derive(Default)]
struct V2(One, One);

impl Deref for V2 {
    type Target = One;
    fn deref(&self) -> &One {
        choose(&self.0, &self.1)
    }
}

impl Extend<One> for V2 {
    fn extend<I: IntoIterator<Item = One>>(&mut self, tiles: I) {
        self.0 = tiles.into_iter().fold(self.0, choose);
    }
}

impl Add<Row> for One {
    type Output = One;
    fn add(self, row: Row) -> One {
        choose(row.0, row.1)
    }
}

impl IntoIterator for Row {
    type Item = One;
    type IntoIter = std::option::IntoIter<One>;
    fn into_iter(self) -> Self::IntoIter {
        Some(choose(self.0, self.1)).into_iter()
    }
}

/// A tile has a `flip` of its own, and `core` has an `lt`.
trait Familiar {
    fn flip(self) -> Self;
    fn lt(self, other: Self) -> Self;
}

impl Familiar for One {
    fn flip(self) -> Self {
        choose(self, One::default())
    }

    fn lt(self, other: Self) -> Self {
        choose(self, other)
    }
}

const EITHER: fn(One, One) -> One = either;

trait Dropout {
    fn dropout(self) -> Self;
}

impl Dropout for One {
    fn dropout(self) -> Self {
        if choose(false, true) { self + self } else { self }
    }
}

impl Dropout for Option<One> {
    fn dropout(self) -> Self {
        choose(self, Some(One::default()))
    }
}

fn either(first: One, second: One) -> One {
    choose(first, second)
}

fn kept(tile: One) -> Option<One> {
    choose(None, Some(tile))
}

mod helpers {
    use super::*;

    #[tile_fn]
    pub(super) fn kept(tile: One) -> Option<One> {
        Some(tile)
    }

    #[tile_fn]
    pub(super) fn doubled(tile: One) -> One {
        tile * 2
    }
}

struct Guard<T>(T);

impl<T> Drop for Guard<T> {
    fn drop(&mut self) {
        TRAINING.store(true, SeqCst);
    }
}

#[tile_fn]
fn wrapped<T>(value: T) -> (T,) {
    (value,)
}

#[tile_fn]
fn cloned<T: Clone>(value: &T) -> T {
    value.clone()
}

/// Each arm is one mistake. Its comment holds words of the error.
#[tile_kernel]
#[rustfmt::skip]
fn mistaken<const CASE: usize>(y: Out<i32, S![1]>) {
    fn doubled(tile: One) -> One {
        if choose(true, false) { helpers::doubled(tile) } else { tile }
    }
    let tile = y.load();
    let mut pair = Pair(tile, tile + 1);
    match CASE {
        0 => y.store(pair.clone().0), // Pair::clone` is host code
        1 => y.store(Clone::clone(&pair).0), // Pair::clone` is host code
        2 => y.store([Pair(tile, tile + 1)].iter().cloned().map(|pair| pair.0).sum()), // Pair::clone` is host code
        3 => y.store(Outer(Pair(tile, tile + 1)).clone().0.0), // Pair::clone` is host code
        4 => y.store(Bias::default().0.unwrap_or(tile)), // Bias::default` is host code
        5 => _ = Layer::default(), // Bias::default` is host code
        6 => _ = mem::take(&mut (tile, Bias(None))), // Bias::default` is host code
        7 => _ = None::<Bias>.unwrap_or_default(), // Bias::default` is host code
        8 => if [Mode::Train].contains(&Mode::Infer) { y.store(tile) }, // a comparison
        9 => _ = [Mode::Train, Mode::Infer].iter().max(), // a comparison
        10 => _ = [tile, tile + 1].into_iter().min_by_key(|_| Mode::Train), // a comparison
        11 => y.store(wrapped(&pair).0.pick()), // Pair::pick` is host code
        12 => y.store(wrapped(Row(tile, tile + 1)).0[0]), // Row::index` is host code
        13 => y.store(wrapped(either).0(tile, tile + 1)), // ::either` is host code
        14 => { let pairs = [&pair]; y.store(pairs[wrapped(0).0].pick()) } // Pair::pick` is host code
        15 => y.store(Handle(&pair).pick()), // Pair::pick` is host code
        16 => y.store(Handle(Row(tile, tile + 1))[0]), // ::index` is host code
        17 => y.store(either(*Handle(tile), tile + 1)), // ::either` is host code
        18 => { let handle = Handle(tile); y.store(handle.or_else(*handle + 1)) } // ::or_else` is host code
        19 => y.store(Box::new(&pair).pick()), // Pair::pick` is host code
        20 => pair["first"] = tile, // Pair::index_mut` is host code
        21 => pair["first"].add_assign(tile), // Pair::index` is host code
        22 => y.store(pair["first"] + pair[Mode::Train]), // Pair::index` is host code
        23 => y.store(tile.dropout()), // ::dropout` is host code
        24 => y.store([helpers::kept(tile).unwrap()].into_iter().filter_map(kept).sum()), // code::kept` is host code
        25 => y.store(doubled(tile)), // ::doubled` is host code
        26 => pair = [Pair::from(tile).0, tile + 1].into(), // Pair::from` is host code
        27 => _ = wrapped(Guard(&(tile + 1))), // a destructor
        28 => { let _guards = [Some(Guard(&(tile + 1)))]; } // a destructor
        29 => _ = [tile].map(Guard), // a destructor
        30 => _ = Some(Pair(tile, tile + 1)).as_ref().cloned(), // Pair::clone` is host code
        31 => _ = Plain(tile).clone(), // Plain::clone` is host code
        32 => _ = Copied(tile, tile + 1).clone(), // Copied::clone` is host code
        33 => [Pair(tile, tile), Pair(tile, tile)].fill(Pair(tile, tile + 1)), // Pair::clone` is host code
        34 => _ = iter::repeat(Pair(tile, tile + 1)).next(), // Pair::clone` is host code
        35 => _ = iter::repeat_with(Bias::default).next(), // Bias::default` is host code
        36 => { let handle = Handle(tile); y.store(handle.max(*handle + 1)) } // ::max` is host code
        37 => y.store([tile, tile + 1][Mode::Train]), // Mode>::index` is host code
        38 => y.store(pair[Mode::Train] + pair["first"]), // Pair::index` is host code
        39 => wrapped(&mut pair).0["first"] = tile, // Pair::index_mut` is host code
        40 => { let mut own = Pair(tile, tile); let ref mut first = own["first"]; *first = tile } // Pair::index` is host code
        41 => { let handle = Handle(Row(tile, tile + 1)); y.store(handle[0]) } // Row::index` is host code
        42 => y.store(Some(tile).dropout().unwrap()), // ::dropout` is host code
        43 => { let named = kept; _ = helpers::kept(tile).and_then(named) } // code::kept` is host code
        44 => y.store(One::from(Row(tile, tile + 1))), // ::from` is host code
        45 => { let _tried: Result<Row, ()> = tile.try_into(); } // Row::try_from` is host code
        46 => { let first = |tile: One| tile; y.store(EITHER(first(tile), tile + 1)) } // is host code
        47 => { let shown = Shown(&(tile + 1), tile); y.store(*shown) } // Shown::deref` is host code
        48 => y.store(tile.flip()), // ::flip` is host code
        49 => y.store(tile.lt(tile + 1)), // ::lt` is host code
        50 => y.store(tile.add(Row(tile, tile + 1))), // Row::add` is host code
        51 => y.store([Row(tile, tile + 1)].into_iter().flatten().sum()), // Row::next` is host code
        52 => y.store([tile].into_iter().flat_map(|tile| Row(tile, tile + 1)).sum()), // Row::next` is host code
        53 => { let make = Guard; _ = make(tile) } // a destructor
        54 => { let make = Shown; y.store(*make(&tile, tile + 1)) } // Shown::deref` is host code
        55 => y.store(*V2(tile, tile + 1)), // V2::deref` is host code
        56 => y.store(*V2::default()), // V2::deref` is host code
        57 => { let _halves: (V2, V2) = [(tile, tile)].into_iter().unzip(); } // V2::extend` is host code
        58 => { let make = V2; y.store(*make(tile, tile + 1)) } // V2::deref` is host code
        59 => y.store(EITHER([tile].map(|tile| tile + 1)[0], tile)), // is host code
        _ => {}
    }
    y.store(pair.0);
}

#[test]
fn host_code_is_refused_whatever_it_looks_like() -> Result<(), Error> {
    let device = checked_cpu();
    let mut y = device.zeros([1])?;
    macro_rules! errors {
        ($($case:literal)*) => { [$(mistaken::<$case>(&mut y).launch(&device).err()),*] };
    }
    let errors = errors!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59);
    let accepted: Vec<usize> = (0..errors.len()).filter(|&case| errors[case].is_none()).collect();
    assert_eq!(accepted, [0; 0]);
    for (case, error) in errors.into_iter().enumerate() {
        let Some(Error::Lower(error)) = error else { panic!("case {case} gave {error:?}") };
        let (file, line, _) = error.location().unwrap();
        let source = include_str!("disguised_host_code.rs").lines().nth(line as usize - 1).unwrap();
        let is_on_its_line = file == file!() && source.trim().starts_with(&format!("{case} =>"));
        assert!(is_on_its_line, "{case}: {error}");
        let (_, words) = source.split_once("// ").unwrap();
        assert!(error.kind().to_string().contains(words), "{case}: {error}");
    }
    mistaken::<99>(&mut y).launch(&device)
}

#[tile_struct]
#[derive(Clone, Default)]
struct Sums<T: Number> {
    total: Tile<T, S![1]>,
    bias: Option<One>,
}

#[tile_fn]
impl<T: Number> Sums<T> {
    fn plus(self, more: T) -> Tile<T, S![1]> {
        self.total + more
    }
}

/// Its `clone` is a helper, and shows.
#[tile_struct]
struct Counted(One);

#[tile_fn]
impl Clone for Counted {
    fn clone(&self) -> Self {
        Counted(self.0 + 100)
    }
}

#[tile_fn]
impl Default for Counted {
    fn default() -> Self {
        Counted(One::splat(1000))
    }
}

#[tile_fn]
fn position_of(_: Counted) -> usize {
    1
}

#[tile_struct]
#[derive(Clone)]
struct Nested {
    sums: Option<Sums<i32>>,
    first: One,
}

struct Lent<'a>(&'a One);

struct Grid([One; 2]);

#[tile_fn]
impl Index<&str> for Grid {
    type Output = One;
    fn index(&self, _: &str) -> &One {
        &self.0[0]
    }
}

#[tile_fn]
impl IndexMut<&str> for Grid {
    fn index_mut(&mut self, _: &str) -> &mut One {
        &mut self.0[0]
    }
}

#[tile_fn]
impl Index<Mode> for Grid {
    type Output = One;
    fn index(&self, _: Mode) -> &One {
        &self.0[1]
    }
}

struct Both(Grid, One);

#[tile_fn]
impl Deref for Both {
    type Target = Grid;
    fn deref(&self) -> &Grid {
        &self.0
    }
}

#[tile_fn]
impl Index<&str> for Both {
    type Output = One;
    fn index(&self, _: &str) -> &One {
        &self.1
    }
}

/// A helper may have the name of a comparison.
#[tile_fn]
trait Greatest {
    fn max(self) -> One;
}

#[tile_fn]
impl Greatest for [One; 2] {
    fn max(self) -> One {
        self[0].maximum(self[1])
    }
}

#[tile_fn]
trait Halved {
    fn halved(self) -> Self;
}

#[tile_fn]
impl Halved for One {
    fn halved(self) -> Self {
        self / 2
    }
}

#[tile_kernel]
fn allowed(y: Band<i32, S![1], 0>, index: usize, absent: Option<i32>) {
    let two = One::splat(2);
    let mut sums = Sums { total: two, bias: None };
    y.tile(0).store(cloned(&sums).total + sums.clone().total + Sums::<i32>::default().total);
    y.tile(1).store(Some(mem::take(&mut sums)).unwrap_or_default().total + sums.total * 10);
    let modes = [Mode::Train, Mode::Infer];
    let modes = modes.iter().cloned();
    y.tile(2).store(
        modes.map(|mode| if matches!(mode.clone(), Mode::Train) { two } else { two * 5 }).sum(),
    );
    // Indexing makes no clone.
    let counted = [Counted(two), Counted(two + 1)];
    y.tile(3).store(counted[index].0 + counted[1].clone().0);
    y.tile(4).store(wrapped(Sums { total: two, bias: None }).0.plus(5).halved());
    let mut tiles = [two, two];
    wrapped(&mut tiles).0[1].add_assign(two);
    y.tile(5).store(Handle(tiles)[1] + Handle(Handle(two)).halved() + Box::new(two).halved());
    y.tile(6).store(Tile::splat(if absent.or(sums.bias.map(One::item)).is_none() { 1 } else { 0 }));
    // Neither the default of `Counted` nor the clone of `Sums` is needed.
    let nested = Nested { sums: None, first: Some(Counted(two)).unwrap_or_default().0 };
    y.tile(7).store(nested.clone().first + cloned(&Nested { sums: None, first: two }).first);
    let mut grid = Grid([two, two + 1]);
    grid["first"] += grid[Mode::Infer];
    grid["first"].add_assign(two * 10);
    let handle = Handle(Handle(grid));
    y.tile(8).store(handle["first"] + wrapped(&handle).0["first"] + handle[Mode::Infer]);
    let handle = Handle(two);
    y.tile(9).store(handle.maximum(*handle + 1));
    // The index moves its argument, and the struct borrows a temporary.
    let moved = Counted(two);
    let lent = [Lent(&(two * 3))];
    y.tile(10).store([*lent[0].0, two][position_of(moved)].halved());
    let make = Handle;
    let options = [Some(*make(two)), None];
    y.tile(11).store(options.into_iter().flatten().sum::<One>().add([two, two * 4].max()));
    // The checks on a place leave its assignment where it was.
    let mut rows = [[two, two]; 2];
    wrapped(&mut rows).0[index][1] = two * 7;
    wrapped(&mut rows).0[0][0] = Default::default();
    y.tile(12).store(rows[0][0] + rows[0][1]);
    // Its own `index` is called, although it has just been dereferenced.
    let both = Both(Grid([two, two]), two * 9);
    let Grid([first, _]) = *both;
    y.tile(13).store(both["last"] + first);
}

on_both_devices! {
    fn derived_code_and_helpers_are_allowed_in_the_same_places(device) {
        let mut y = device.zeros([14])?;
        allowed(&mut y, 0, None).launch(device)?;
        assert_eq!(y.to_vec()?, [4, 2, 12, 105, 3, 6, 1, 4, 53, 3, 1, 10, 14, 20]);
    }
}

#[test]
fn the_tracer_knows_each_of_our_methods() {
    let known = include_str!("../../../cutile-lang/src/control/methods.rs");
    let known: Vec<&str> = known.split([' ', '"', '\n']).collect();
    let owners = "Atomic Band Dealt Fold In InOut Mode Out Ptr Random Range Scalar Segments Steps Tile Tiles";
    let is_ours = |line: &&str| {
        owners.split(' ').any(|owner| line.starts_with(&format!("cutile_runtime::{owner}: ")))
    };
    let name_in = |line: &'static str| line.split_once(" fn ")?.1.split(['(', '<']).next();
    let api = || include_str!("../../public-api.txt").lines().filter(is_ours);
    // One that a tile takes by `&self` shows by itself that it has run, which the tests of ops rely on.
    let borrows_a_tile =
        |line: &&str| line.starts_with("cutile_runtime::Tile:") && line.contains("(&self");
    let unlisted: Vec<&str> = api().filter(borrows_a_tile).filter_map(name_in).collect();
    let has_receiver =
        |line: &&str| ["(self", "(&self", "(&mut self"].iter().any(|start| line.contains(start));
    let methods: Vec<&str> = api()
        .filter(has_receiver)
        .filter_map(name_in)
        .filter(|name| !unlisted.contains(name))
        .collect();
    assert!(methods.contains(&"rsqrt") && methods.contains(&"load_like"));
    for method in methods {
        assert!(known.contains(&method), "add `{method}` to `control/methods.rs`");
    }
}
