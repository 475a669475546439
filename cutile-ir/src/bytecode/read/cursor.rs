//! Reads primitives and tables, never past the end, and knows its offset in the file.

use super::{ReadError, Result};
use crate::{
    MAX_RANK,
    bytecode::{format::FILLER, lanes::little_endian},
};

/// A part of the file that has yet to be read. A copy of it marks a place to blame for an error.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// Where `rest` begins in the file.
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    pub fn error(self, message: impl Into<String>) -> ReadError {
        ReadError { offset: self.offset, message: message.into() }
    }

    pub fn fail<T>(self, message: impl Into<String>) -> Result<T> {
        Err(self.error(message))
    }

    /// Checks that nothing is left of `what`.
    pub fn finish(self, what: &str) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            extra => self.fail(format!("{extra} byte(s) follow the end of {what}")),
        }
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: u64) -> Result<Self> {
        let split = usize::try_from(length).ok().and_then(|n| self.rest.split_at_checked(n));
        let Some((part, rest)) = split else {
            return self.fail(format!("expected {length} byte(s), found {}", self.rest.len()));
        };
        let part = Self { rest: part, offset: self.offset };
        *self = Self { rest, offset: self.offset + part.rest.len() };
        Ok(part)
    }

    /// Splits off bytes that follow their count.
    pub fn sized(&mut self) -> Result<Self> {
        let length = self.varint()?;
        self.take(length)
    }

    /// A little-endian number of `width` bytes.
    pub fn fixed(&mut self, width: u64) -> Result<u64> {
        Ok(little_endian(self.take(width)?.rest))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.fixed(1)? as u8)
    }

    /// Seven bits to a byte, lowest first. The top bit says that more follow.
    pub fn varint(&mut self) -> Result<u64> {
        let start = *self;
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                break;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        start.fail("a number has more than 64 bits")
    }

    /// A varint with the sign in its lowest bit: the zigzag encoding.
    pub fn signed(&mut self) -> Result<i64> {
        let number = self.varint()?;
        Ok((number >> 1) as i64 ^ -((number & 1) as i64))
    }

    /// A varint that `decode` accepts as a `what`.
    pub fn coded<T>(&mut self, what: &str, decode: impl FnOnce(u64) -> Option<T>) -> Result<T> {
        let start = *self;
        let number = self.varint()?;
        decode(number).ok_or_else(|| start.error(format!("{number} is no valid {what}")))
    }

    /// A varint that must be `wanted`.
    pub fn expect(&mut self, what: &str, wanted: u8) -> Result<()> {
        self.coded(what, |number| (number == wanted.into()).then_some(()))
    }

    pub fn bool(&mut self) -> Result<bool> {
        self.coded("truth value", |number| (number < 2).then_some(number == 1))
    }

    pub fn u32(&mut self, what: &str) -> Result<u32> {
        self.coded(what, |number| number.try_into().ok())
    }

    /// The element of `items` that a varint names.
    pub fn index<'t, T>(&mut self, what: &str, items: &'t [T]) -> Result<&'t T> {
        self.coded(what, |number| items.get(usize::try_from(number).ok()?))
    }

    /// The number of items that follow. Each takes a byte at least, so the file's size bounds it.
    pub fn count(&mut self) -> Result<usize> {
        let start = *self;
        let count = self.varint()?;
        if count > self.rest.len() as u64 {
            return start.fail(format!("{count} items cannot fit in {} byte(s)", self.rest.len()));
        }
        Ok(count as usize)
    }

    /// A list with a number of `width` bytes for each axis, each of which `decode` accepts.
    pub fn axes<T, C: FromIterator<T>>(
        &mut self,
        width: u64,
        decode: impl Fn(u64) -> Option<T>,
    ) -> Result<C> {
        let start = *self;
        let count = self.count()?;
        if count > MAX_RANK {
            return start.fail(format!("{count} axes are more than the limit of {MAX_RANK}"));
        }
        let item = |_| {
            let start = *self;
            let number = self.fixed(width)?;
            decode(number).ok_or_else(|| start.error(format!("{number:#x} is out of range")))
        };
        (0..count).map(item).collect()
    }

    /// Skips the filler up to a multiple of `alignment`, counted from `origin`.
    pub fn align(&mut self, origin: Self, alignment: u64) -> Result<()> {
        let position = (self.offset - origin.offset) as u64;
        let gap = self.take(position.wrapping_neg() & (alignment - 1))?;
        if gap.rest.iter().any(|&byte| byte != FILLER) {
            return gap.fail("expected filler before an aligned part");
        }
        Ok(())
    }

    /// Skips all that is left, if it is filler that rounds the length of `section` up to a multiple
    /// of a power of two. `nvcc` counts such filler as a part of the section.
    pub fn skip_final_filler(&mut self, section: Self) {
        let filler = self.rest.len();
        let least_alignment = (filler + 1).next_power_of_two();
        let rounds_up = section.rest.len().is_multiple_of(least_alignment);
        if rounds_up && self.rest.iter().all(|&byte| byte == FILLER) {
            *self = Self { rest: &[], offset: self.offset + filler };
        }
    }

    /// Splits off a count, then that many aligned numbers of `width` bytes, and gives the numbers.
    pub fn array(&mut self, origin: Self, width: u64) -> Result<Self> {
        let count = self.count()?;
        if count > 0 || !self.rest.is_empty() {
            self.align(origin, width)?;
        }
        self.take(count as u64 * width)
    }

    /// Cuts all that is left at `offsets`, which are of `width` bytes and count in `unit`s of bytes.
    pub fn split(mut self, mut offsets: Self, width: u64, unit: u64) -> Result<Vec<Self>> {
        let mut parts = Vec::new();
        let mut previous = 0;
        while !offsets.rest.is_empty() {
            let start = offsets;
            let offset = offsets.fixed(width)?.saturating_mul(unit);
            let part = offset.checked_sub(previous).and_then(|length| self.take(length).ok());
            parts.push(part.ok_or_else(|| start.error("an offset is out of order or of range"))?);
            previous = offset;
        }
        parts.push(self);
        // What lies before the first offset is no item.
        parts.remove(0);
        Ok(parts)
    }

    /// The items of the table that is all that is left. A missing section is an empty table.
    pub fn table(mut self, origin: Self, width: u64) -> Result<Vec<Self>> {
        if self.rest.is_empty() {
            return Ok(Vec::new());
        }
        let offsets = self.array(origin, width)?;
        self.split(offsets, width, 1)
    }
}
