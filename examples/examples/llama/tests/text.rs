//! Streaming text.

use super::assert_refused;
use crate::text::Text;
use serde_json::json;
use std::fs;

#[test]
fn pieces_keep_their_spaces_and_wait_for_whole_characters() {
    // As in Llama 2: bytes spell rare characters, and the first space of a text is dropped.
    let tokenizer = json!({
        "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "▁a": 1, "▁b": 2, "<0xC3>": 3, "<0xA9>": 4}},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
        "truncation": {"max_length": 1, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    });
    let folder = tempfile::tempdir().unwrap();
    assert_refused(Text::start(folder.path(), "a"), &["tokenizer.json", "No such file"]);
    fs::write(folder.path().join("tokenizer.json"), &tokenizer.to_string()[..40]).unwrap();
    assert_refused(Text::start(folder.path(), "a"), &["tokenizer.json", "line 1"]);

    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let (mut text, prompt) = Text::start(folder.path(), "a b").unwrap();
    assert_eq!(prompt, [1, 2]);
    let pieces = [1, 3, 4, 3, 4, 2, 3].map(|token| text.push(token).unwrap());
    assert_eq!(pieces, [" a", "", "é", "", "é", " b", ""]);
    assert_eq!(text.rest().unwrap(), "\u{fffd}");
}
