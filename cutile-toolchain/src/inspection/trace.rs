//! The values that one block's variables took.

use crate::words::{Reader, Writer};
use cutile_ir::{
    Elem, Frame, Lane,
    numeric::{float_value, int_value},
    variables::Lanes,
};

/// One block of one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The device that ran it.
    pub device: String,
    /// The launch's grid.
    pub grid: [u32; 3],
    /// The block.
    pub block: [u32; 3],
    /// The error that the launch ended with, or else nothing.
    pub failure: String,
    /// The kernel's `fn`.
    pub kernel: Call,
    /// In the order in which they happened.
    pub changes: Vec<Change>,
}

/// A position in a function that is running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function and the position.
    pub at: Frame,
    /// The line on which the function begins.
    pub first_line: u32,
}

/// One time that a line gave a variable a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The position in the kernel, and then that in each helper that led to the line.
    pub calls: Vec<Call>,
    /// The variable.
    pub name: String,
    /// Whether it is a tensor, and the value is the tile that the line stored to it.
    pub is_store: bool,
    /// How many times the line had made this change before.
    pub time: u64,
    /// How many times it made it in all.
    pub times: u64,
    /// The parts of the variable that changed.
    pub parts: Vec<Recorded>,
}

/// A number or a tile in a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    /// What follows the variable's name to reach it, such as `.sums[2]`.
    pub path: String,
    /// Its type.
    pub lanes: Lanes,
    /// Its lanes in row-major order, each of the [stored](Lanes::stored_elem) type.
    pub bytes: Vec<u8>,
}

impl Recorded {
    /// How many lanes it has.
    pub fn count(&self) -> usize {
        self.bytes.len() / self.lanes.stored_elem().bytes()
    }

    fn bits(&self, lane: usize) -> u64 {
        let size = self.lanes.stored_elem().bytes();
        let mut word = [0; 8];
        word[..size].copy_from_slice(&self.bytes[lane * size..][..size]);
        u64::from_le_bytes(word)
    }

    /// The value of one lane. A wide integer is rounded.
    pub fn number(&self, lane: usize) -> f64 {
        match self.lanes.stored_elem() {
            elem if elem.is_float() => float_value(elem, self.bits(lane)),
            elem => int_value(elem, self.bits(lane), self.lanes.signed) as f64,
        }
    }

    /// One lane, as Rust's `{:?}` would show it.
    pub fn text(&self, lane: usize) -> String {
        let bits = self.bits(lane);
        match (self.lanes.lane, self.lanes.stored_elem()) {
            (Lane::Ptr(_), _) => format!("{bits:#x}"),
            (Lane::Num(Elem::I1), _) => (bits != 0).to_string(),
            (_, Elem::F64) => format!("{:?}", f64::from_bits(bits)),
            (_, Elem::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (_, elem) => int_value(elem, bits, self.lanes.signed).to_string(),
        }
    }

    fn encode(&self, out: &mut Writer) {
        let Lanes { element, lane, signed, shape } = &self.lanes;
        out.bytes(&self.path);
        out.bytes(element);
        out.word(lane.elem().code().into());
        out.word(matches!(lane, Lane::Ptr(_)).into());
        out.word((*signed).into());
        out.list(shape, |out, &extent| out.word(extent.into()));
        out.bytes(&self.bytes);
    }

    fn decode(input: &mut Reader<'_>) -> Option<Self> {
        let path = input.text()?;
        let element = input.text()?;
        let elem = Elem::from_code(input.word()?)?;
        let lane = if input.word()? != 0 { Lane::Ptr(elem) } else { Lane::Num(elem) };
        let signed = input.word()? != 0;
        let shape = input.list(Reader::narrow)?.into();
        let lanes = Lanes { element, lane, signed, shape };
        Some(Self { path, lanes, bytes: input.bytes()?.into() })
    }
}

impl Trace {
    pub(super) fn encode(&self, out: &mut Writer) {
        out.bytes(&self.device);
        for numbers in [self.grid, self.block] {
            out.list(&numbers, |out, &number| out.word(number.into()));
        }
        out.bytes(&self.failure);
        self.kernel.encode(out);
        out.list(&self.changes, |out, change| change.encode(out));
    }

    pub(super) fn decode(input: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            device: input.text()?,
            grid: input.list(Reader::narrow)?.try_into().ok()?,
            block: input.list(Reader::narrow)?.try_into().ok()?,
            failure: input.text()?,
            kernel: Call::decode(input)?,
            changes: input.list(Change::decode)?,
        })
    }
}

impl Change {
    fn encode(&self, out: &mut Writer) {
        out.list(&self.calls, |out, call| call.encode(out));
        out.bytes(&self.name);
        for word in [self.is_store.into(), self.time, self.times] {
            out.word(word);
        }
        out.list(&self.parts, |out, part| part.encode(out));
    }

    fn decode(input: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            calls: input.list(Call::decode)?,
            name: input.text()?,
            is_store: input.word()? != 0,
            time: input.word()?,
            times: input.word()?,
            parts: input.list(Recorded::decode)?,
        })
    }
}

impl Call {
    fn encode(&self, out: &mut Writer) {
        let Frame { function, file, directory, line, column } = &self.at;
        for text in [function, file, directory] {
            out.bytes(text);
        }
        for number in [*line, *column, self.first_line] {
            out.word(number.into());
        }
    }

    fn decode(input: &mut Reader<'_>) -> Option<Self> {
        let at = Frame {
            function: input.text()?,
            file: input.text()?,
            directory: input.text()?,
            line: input.narrow()?,
            column: input.narrow()?,
        };
        Some(Self { at, first_line: input.narrow()? })
    }
}
