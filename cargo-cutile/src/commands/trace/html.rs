//! A trace as one page that needs no other file.
//!
//! The trace is in the page as JSON. The script in `page.html` builds all that is seen from that, and
//! sets it only as text, so nothing in a user's source can become markup.

use super::listing::{Item, Listing, Shown, left_out, show, summary, turn};
use cutile_toolchain::inspection::Change;
use serde_json::{Value, json};

const PAGE: &str = include_str!("page.html");

pub fn render(heading: &str, listing: &Listing<'_>, failure: &str) -> String {
    let trace = json!({ "heading": heading, "failure": failure, "kernel": function(listing) });
    // In JSON a `<` can only be within a string, where this escape means the same.
    PAGE.replace("@TRACE@", &trace.to_string().replace('<', "\\u003c"))
}

fn function(listing: &Listing<'_>) -> Value {
    let at = &listing.call.at;
    let item = |item: &Item<'_>| match item {
        Item::Changes(changes) => json!({ "times": times_of(changes) }),
        Item::Call(_, callee) => json!({ "call": function(callee) }),
    };
    let lines = listing.lines.iter().map(|(number, line)| {
        let items = Vec::from_iter(line.items.iter().map(item));
        json!({ "number": number, "source": line.source, "items": items })
    });
    let title = format!("{} at {}:{}", at.function, at.file, listing.call.first_line);
    json!({ "title": title, "lines": Vec::from_iter(lines) })
}

fn times_of(changes: &[&Change]) -> Vec<Value> {
    let mut times = Vec::new();
    for (position, change) in changes.iter().enumerate() {
        let gap = changes[..position].last().and_then(|earlier| left_out(earlier, change));
        times.extend(gap.map(|text| json!({ "text": text })));
        let turn = turn(change);
        times.extend(show(change).into_iter().map(|shown| match shown {
            Shown::Numbers(text) => json!({ "turn": turn, "text": text }),
            Shown::Tile(caption, tile) => json!({
                "turn": turn,
                "text": caption.trim_end_matches(" ="),
                "summary": summary(tile),
                "shape": tile.lanes.shape.to_vec(),
                "lanes": Vec::from_iter((0..tile.count()).map(|lane| tile.text(lane))),
            }),
        }));
    }
    times
}
