//! How the lanes of a constant lie in bytes.
//!
//! Each lane takes whole bytes, little-endian, and a single lane stands for all. Two types differ:
//! `tf32` keeps only its 19 bits, and `i1` packs eight lanes to a byte, with all ones for all true.

use crate::{
    Elem,
    numeric::{self, TF32_UNUSED_BITS},
};

/// The bits of a lane as bytecode has them.
pub fn stored_bits(elem: Elem, lane: u64) -> u64 {
    if elem == Elem::TF32 { lane >> TF32_UNUSED_BITS } else { lane }
}

/// The bytes that one lane takes, unless it is an `i1`.
fn width(elem: Elem) -> usize {
    if elem == Elem::TF32 { 3 } else { elem.bytes() }
}

/// The bytes of one lane or more.
pub fn encode(elem: Elem, lanes: &[u64]) -> Vec<u8> {
    let are_equal = lanes.iter().all(|&lane| lane == lanes[0]);
    let lanes = if are_equal { &lanes[..1] } else { lanes };
    // The first lane goes in the lowest bit.
    let pack = |lanes: &[u64]| lanes.iter().rfold(0, |byte, &lane| byte << 1 | lane as u8);
    let bytes = |&lane| stored_bits(elem, lane).to_le_bytes().into_iter().take(width(elem));
    match (elem, lanes) {
        (Elem::I1, [1]) => vec![0xff],
        (Elem::I1, _) => lanes.chunks(8).map(pack).collect(),
        _ => lanes.iter().flat_map(bytes).collect(),
    }
}

/// The lane that bytecode has as `bits`, unless they are too many for the type.
pub fn from_stored_bits(elem: Elem, bits: u64) -> Option<u64> {
    let lane = if elem == Elem::TF32 { bits.checked_mul(1 << TF32_UNUSED_BITS)? } else { bits };
    (numeric::truncate(elem, lane) == lane).then_some(lane)
}

/// The number in up to eight bytes, lowest first.
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The lanes of a constant with `elements` elements, unless the bytes do not suit it.
pub fn decode(elem: Elem, elements: u64, bytes: &[u8]) -> Option<Vec<u64>> {
    let length = bytes.len() as u64;
    let holds = |lanes: u64| lanes.checked_mul(width(elem) as u64) == Some(length);
    match (elem, bytes) {
        (Elem::I1, &[all @ (0 | 0xff)]) => Some(vec![u64::from(all & 1)]),
        (Elem::I1, _) if length == elements.div_ceil(8) => {
            let lane = |index: usize| u64::from(bytes[index / 8] >> (index % 8) & 1);
            Some((0..elements as usize).map(lane).collect())
        }
        _ if holds(1) || holds(elements) => {
            let lane = |bytes| from_stored_bits(elem, little_endian(bytes));
            bytes.chunks(width(elem)).map(lane).collect()
        }
        _ => None,
    }
}
