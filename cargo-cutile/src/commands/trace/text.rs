//! A trace for the terminal.

use super::listing::{Item, Listing, Shown, left_out, show, summary, turn};
use cutile_toolchain::inspection::{Change, Recorded};

/// A tile of up to this many lanes is shown whole.
const MAX_WHOLE: usize = 16;
/// Of a larger one, this many items are shown at each end of its innermost axis, and one at each end
/// of the others.
const EDGE: usize = 2;

pub fn render(heading: &str, listing: &Listing<'_>, failure: &str) -> String {
    let mut lines = vec![heading.to_owned()];
    lines.extend(function(listing));
    if !failure.is_empty() {
        lines.push(format!("The launch failed: {failure}"));
    }
    lines.join("\n")
}

fn function(listing: &Listing<'_>) -> Vec<String> {
    let at = &listing.call.at;
    let mut lines = vec![format!("{} at {}:{}", at.function, at.file, listing.call.first_line)];
    for (number, line) in &listing.lines {
        let source = line.source.as_deref().unwrap_or_default();
        lines.push(format!("{number:>5} | {source}").trim_end().to_owned());
        let indent = &source[..source.len() - source.trim_start().len()];
        for item in &line.items {
            let (mark, below) = match item {
                Item::Changes(changes) => ("▸", times_of(changes)),
                Item::Call(_, callee) => ("┆", function(callee)),
            };
            lines.extend(below.iter().map(|text| format!("      | {indent}  {mark} {text}")));
        }
    }
    lines
}

fn times_of(changes: &[&Change]) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, change) in changes.iter().enumerate() {
        if let Some(earlier) = changes[..position].last() {
            lines.extend(left_out(earlier, change));
        }
        let turn = turn(change).map(|turn| turn + " ").unwrap_or_default();
        lines.extend(show(change).into_iter().map(|shown| match shown {
            Shown::Numbers(text) => format!("{turn}{text}"),
            Shown::Tile(caption, tile) => format!("{turn}{caption} {}", tile_text(tile)),
        }));
    }
    lines
}

fn tile_text(tile: &Recorded) -> String {
    let is_elided = tile.count() > MAX_WHOLE;
    let lanes = nested(tile, &tile.lanes.shape, 0, is_elided);
    if is_elided { format!("{lanes} ({})", summary(tile)) } else { lanes }
}

/// The part of `tile` that has this shape and begins at the lane `first`.
fn nested(tile: &Recorded, shape: &[u32], first: usize, is_elided: bool) -> String {
    let Some((&extent, inner)) = shape.split_first() else { return tile.text(first) };
    let extent = extent as usize;
    let stride: usize = inner.iter().map(|&extent| extent as usize).product();
    let item = |index: usize| nested(tile, inner, first + index * stride, is_elided);
    let edge = if stride == 1 { EDGE } else { 1 };
    let items: Vec<String> = if is_elided && extent > 2 * edge {
        (0..edge).map(item).chain(["…".into()]).chain((extent - edge..extent).map(item)).collect()
    } else {
        (0..extent).map(item).collect()
    };
    format!("[{}]", items.join(", "))
}
