//! The primitives of the encoding, and tables that store each item once.

use crate::bytecode::format::{FILLER, section};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Appends primitives to bytes.
pub trait Sink: Extend<u8> + Sized {
    fn byte(&mut self, byte: u8) {
        self.extend([byte]);
    }

    /// Seven bits to a byte, lowest first. The top bit says that more follow.
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    /// A varint with the sign in its lowest bit: the zigzag encoding.
    fn signed(&mut self, number: i64) {
        self.varint(((number << 1) ^ (number >> 63)) as u64);
    }

    fn count(&mut self, count: usize) {
        self.varint(count as u64);
    }

    /// A count, then four bytes for each number.
    fn list32(&mut self, numbers: &[u32]) {
        self.count(numbers.len());
        self.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
    }

    /// A count, then eight bytes for each number.
    fn list64(&mut self, numbers: impl ExactSizeIterator<Item = i64>) {
        self.count(numbers.len());
        self.extend(numbers.flat_map(i64::to_le_bytes));
    }
}

impl Sink for Vec<u8> {
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }
}

/// One item of a table, being encoded.
pub type Item = SmallVec<[u8; 32]>;

impl Sink for Item {
    fn byte(&mut self, byte: u8) {
        self.push(byte);
    }
}

/// Appends filler up to a multiple of `alignment`.
pub fn align(out: &mut Vec<u8>, alignment: usize) {
    out.resize(out.len().next_multiple_of(alignment), FILLER);
}

/// Appends a section: its number, its length, its alignment if it has one, and its content.
pub fn write_section(out: &mut Vec<u8>, id: u8, alignment: usize, content: &[u8]) {
    out.byte(if alignment > 1 { id | section::ALIGNED } else { id });
    out.count(content.len());
    if alignment > 1 {
        out.count(alignment);
        align(out, alignment);
    }
    out.extend_from_slice(content);
}

/// Items numbered in the order of their first use.
#[derive(Default)]
pub struct Table {
    numbers: FxHashMap<Item, u64>,
    offsets: Vec<u64>,
    data: Vec<u8>,
}

impl Table {
    /// The number of `item`, which is added if it is new.
    pub fn intern(&mut self, item: &[u8]) -> u64 {
        if let Some(&number) = self.numbers.get(item) {
            return number;
        }
        let number = self.offsets.len() as u64;
        self.numbers.insert(Item::from_slice(item), number);
        self.offsets.push(self.data.len() as u64);
        self.data.extend_from_slice(item);
        number
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// Appends the count, each item's offset in `width` bytes, and the items.
    pub fn write(&self, out: &mut Vec<u8>, width: usize) {
        out.count(self.offsets.len());
        align(out, width);
        for offset in &self.offsets {
            out.extend_from_slice(&offset.to_le_bytes()[..width]);
        }
        out.extend_from_slice(&self.data);
    }

    pub fn write_section(&self, out: &mut Vec<u8>, id: u8, width: usize) {
        let mut content = Vec::new();
        self.write(&mut content, width);
        write_section(out, id, width, &content);
    }
}
