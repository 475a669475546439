//! Sorts the changes of a trace by line, for the terminal and for the page alike.
//!
//! Each change goes under the line that made it, and a helper's lines go under the line that called it:
//!
//! ```text
//! line 12    for k in 0..n {           k: turn 1, turn 2, turn 63, turn 64
//! line 13        sum = add(sum, x);    call of `add`
//!                                          line 3    fn add(a: f32, b: f32)     a: …, b: …
//!                                      sum: turn 1, turn 2, turn 63, turn 64
//! ```

use cutile_toolchain::inspection::{Call, Change, Recorded, Trace};
use std::{collections::BTreeMap, fs, ops::RangeInclusive};

/// Lines after a function's last change are shown only if it ends within this many.
const MAX_TRAILING_LINES: usize = 40;

/// One call of a function.
pub struct Listing<'a> {
    pub call: &'a Call,
    /// By number. It has every line of the function, if the source could be read.
    pub lines: BTreeMap<u32, Line<'a>>,
}

#[derive(Default)]
pub struct Line<'a> {
    pub source: Option<String>,
    /// In the order in which each first happened.
    pub items: Vec<Item<'a>>,
}

pub enum Item<'a> {
    /// The times that the line changed one variable, or one part of it.
    Changes(Vec<&'a Change>),
    /// A helper or closure that the line called from this column.
    Call(u32, Listing<'a>),
}

impl<'a> Listing<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let mut listing = Self { call: &trace.kernel, lines: BTreeMap::new() };
        trace.changes.iter().for_each(|change| listing.add(change, &change.calls));
        listing.read_source();
        listing
    }

    /// Files `change` under `calls`, the first of which is a position in this function.
    fn add(&mut self, change: &'a Change, calls: &'a [Call]) {
        let Some((here, inner)) = calls.split_first() else { return };
        let items = &mut self.lines.entry(here.at.line).or_default().items;
        for item in items.iter_mut() {
            match (item, inner.first()) {
                (Item::Changes(earlier), None) if is_repeat(earlier, change) => {
                    return earlier.push(change);
                }
                (Item::Call(column, listing), Some(callee))
                    if *column == here.at.column && is_same_function(listing.call, callee) =>
                {
                    return listing.add(change, inner);
                }
                _ => {}
            }
        }
        items.push(match inner.first() {
            None => Item::Changes(vec![change]),
            Some(callee) => {
                let mut listing = Self { call: callee, lines: BTreeMap::new() };
                listing.add(change, inner);
                Item::Call(here.at.column, listing)
            }
        });
    }

    fn read_source(&mut self) {
        let path = self.call.at.path();
        let bytes = if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
        let text = String::from_utf8_lossy(&bytes);
        let source: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        for number in self.extent_in(&source) {
            if let Some(text) = (number as usize).checked_sub(1).and_then(|index| source.get(index))
            {
                self.lines.entry(number).or_default().source = Some((*text).to_owned());
            }
        }
        for item in self.lines.values_mut().flat_map(|line| &mut line.items) {
            if let Item::Call(_, listing) = item {
                listing.read_source();
            }
        }
    }

    /// The function's lines. It ends at the first brace after its last change that is indented as its
    /// first line is, which is how rustfmt leaves it.
    fn extent_in(&self, source: &[&str]) -> RangeInclusive<u32> {
        let first = self.call.first_line;
        let last_change = self.lines.last_key_value().map_or(first, |(&line, _)| line.max(first));
        let indent = |line: &str| line.len() - line.trim_start().len();
        let own_indent =
            source.get((first as usize).saturating_sub(1)).map_or(0, |line| indent(line));
        let following = source.iter().skip(last_change as usize).take(MAX_TRAILING_LINES);
        let mut outer = (last_change + 1..).zip(following).filter(|(_, line)| {
            !line.trim().is_empty() && indent(line) <= own_indent && !is_in_signature(line)
        });
        match outer.next() {
            Some((end, line))
                if indent(line) == own_indent && line.trim_start().starts_with('}') =>
            {
                first..=end
            }
            _ => first..=last_change,
        }
    }
}

/// Whether `line` ends the parameters or the bounds of a signature that takes several lines.
fn is_in_signature(line: &str) -> bool {
    [")", "{", "where", ">"].iter().any(|start| line.trim_start().starts_with(start))
}

fn is_same_function(a: &Call, b: &Call) -> bool {
    (&a.at.file, a.first_line, &a.at.function) == (&b.at.file, b.first_line, &b.at.function)
}

/// Whether `change` is a later time of the one that `earlier` are times of.
fn is_repeat(earlier: &[&Change], change: &Change) -> bool {
    let paths = |change: &Change| Vec::from_iter(change.parts.iter().map(|part| part.path.clone()));
    earlier.last().is_some_and(|last| {
        (&last.name, last.is_store, last.times) == (&change.name, change.is_store, change.times)
            && last.time < change.time
            && last.calls.last() == change.calls.last()
            && paths(last) == paths(change)
    })
}

/// What is shown of one change.
pub enum Shown<'a> {
    /// Numbers, as in `x.shape = [3, 5], x.strides = [5, 1]`.
    Numbers(String),
    /// A tile, after a caption such as `sum: Tile<f32, S![4]> =`.
    Tile(String, &'a Recorded),
}

/// The parts of a change, with the numbers that follow each other gathered.
pub fn show(change: &Change) -> Vec<Shown<'_>> {
    let name = &change.name;
    let is_number = |part: &Recorded| part.lanes.shape.is_empty();
    // A tensor's address says nothing, and differs at each run.
    let is_address = |part: &&Recorded| part.path.ends_with(".data") && part.lanes.is_pointer();
    let parts = Vec::from_iter(change.parts.iter().filter(|part| !is_address(part)));
    let mut shown = Vec::new();
    for run in parts.chunk_by(|a, b| is_number(a) && is_number(b)) {
        shown.push(match run {
            [tile] if !is_number(tile) && change.is_store => {
                Shown::Tile(format!("{name} ← {}", tile.lanes), tile)
            }
            [tile] if !is_number(tile) => {
                Shown::Tile(format!("{name}{}: {} =", tile.path, tile.lanes), tile)
            }
            [number] if change.is_store => Shown::Numbers(format!("{name} ← {}", number.text(0))),
            numbers => Shown::Numbers(assignments(name, numbers)),
        });
    }
    shown
}

/// `name.path = value` for each of `numbers`, with the items of a whole array as one list.
fn assignments(name: &str, numbers: &[&Recorded]) -> String {
    fn array_of(part: &Recorded) -> Option<&str> {
        Some(part.path.strip_suffix(']')?.rsplit_once('[')?.0)
    }
    let mut all = Vec::new();
    for run in numbers.chunk_by(|a, b| array_of(a).is_some() && array_of(a) == array_of(b)) {
        let values = Vec::from_iter(run.iter().map(|part| part.text(0)));
        // An assignment to `items[0]` changes one leaf, as does a whole array of one item.
        let is_whole = run.len() > 1 || (numbers.len() > 1 && run[0].path.ends_with("[0]"));
        all.push(match array_of(run[0]).filter(|_| is_whole) {
            Some(array) => format!("{name}{array} = [{}]", values.join(", ")),
            None => format!("{name}{} = {}", run[0].path, values[0]),
        });
    }
    all.join(", ")
}

/// Which time it is, as in `[3/64]`, unless there is only one.
pub fn turn(change: &Change) -> Option<String> {
    (change.times > 1).then(|| format!("[{}/{}]", change.time + 1, change.times))
}

/// How many times lie between two that were kept.
pub fn left_out(earlier: &Change, later: &Change) -> Option<String> {
    let count = later.time - earlier.time - 1;
    (count > 0).then(|| format!("… {count} more"))
}

/// A tile's range and its count of NaNs, as in `from -1.0 to 3.5, 2 NaN`.
pub fn summary(tile: &Recorded) -> String {
    let lanes = || 0..tile.count();
    if tile.lanes.is_bool() {
        let holding = lanes().filter(|&lane| tile.number(lane) != 0.0).count();
        return format!("{holding} of {} true", tile.count());
    }
    let numbers = || lanes().filter(|&lane| !tile.number(lane).is_nan());
    let by_value = |&a: &usize, &b: &usize| tile.number(a).total_cmp(&tile.number(b));
    let nans = tile.count() - numbers().count();
    let (Some(least), Some(greatest)) = (numbers().min_by(by_value), numbers().max_by(by_value))
    else {
        return "all NaN".into();
    };
    let range = format!("from {} to {}", tile.text(least), tile.text(greatest));
    if tile.lanes.stored_elem().is_float() { format!("{range}, {nans} NaN") } else { range }
}
