//! How the lanes of a constant lie in bytes.
//!
//! Each lane takes whole bytes, little-endian, and a single lane stands for all. Two types differ:
//! `tf32` keeps only its 19 bits, and `i1` packs eight lanes to a byte, with all ones for all true.

use crate::Elem;

/// The bits of a lane as bytecode has them.
pub fn stored_bits(elem: Elem, lane: u64) -> u64 {
    if elem == Elem::TF32 { lane >> 13 } else { lane }
}

fn width(elem: Elem) -> usize {
    if elem == Elem::TF32 { 3 } else { elem.bytes() }
}

/// The bytes of one lane or more.
pub fn encode(elem: Elem, lanes: &[u64]) -> Vec<u8> {
    let lanes = if lanes.iter().all(|&lane| lane == lanes[0]) { &lanes[..1] } else { lanes };
    let pack = |lanes: &[u64]| lanes.iter().rfold(0, |byte, &lane| byte << 1 | lane as u8);
    let bytes = |&lane| stored_bits(elem, lane).to_le_bytes().into_iter().take(width(elem));
    match (elem, lanes) {
        (Elem::I1, [1]) => vec![0xff],
        (Elem::I1, _) => lanes.chunks(8).map(pack).collect(),
        _ => lanes.iter().flat_map(bytes).collect(),
    }
}
