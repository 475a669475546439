//! The tensors of a case: their data before a launch, and whether two devices left the same there.

use anyhow::{Result, ensure};
use cutile_ir::{Elem, Rounding, numeric};
use cutile_lang::__private::{MAX_RANK, ParamLayout, Role, TensorParam};
use fastrand::Rng;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// The elements after a tensor's last, which show a store past its end.
const MARGIN: usize = 64;
/// A file may not ask for a larger buffer.
const MAX_ELEMENTS: usize = 1 << 26;

/// A tensor, in a buffer of its own that starts at an aligned address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    #[serde(serialize_with = "elem_name", deserialize_with = "named_elem")]
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    /// The elements of the buffer before its first.
    pub offset: usize,
    /// Along each axis, the greatest extent of a tile that it is accessed by.
    pub tile: Vec<u32>,
    /// If the kernel only reads it, the space that its loads are in.
    pub input: Option<u32>,
    /// The least and the greatest of the whole numbers in it, unless it holds any bits.
    pub values: Option<[i8; 2]>,
    /// What its data is drawn from.
    pub seed: u16,
}

fn elem_name<S: Serializer>(elem: &Elem, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(elem.name())
}

fn named_elem<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Elem, D::Error> {
    let name = String::deserialize(deserializer)?;
    let found = Elem::ALL.iter().copied().find(|elem| elem.name() == name);
    found.ok_or_else(|| D::Error::custom(format_args!("{name:?} is no element type")))
}

impl Tensor {
    /// Refuses what only a file that was edited can say.
    pub fn check(&self) -> Result<()> {
        let rank = self.shape.len();
        let has_one_rank =
            rank <= MAX_RANK && self.strides.len() == rank && self.tile.len() == rank;
        ensure!(has_one_rank, "a tensor's shape, strides and tile need one rank, up to {MAX_RANK}");
        ensure!(
            self.tile.iter().all(|extent| extent.is_power_of_two()),
            "a tile's extents are powers of two"
        );
        ensure!(self.elements() <= MAX_ELEMENTS, "a tensor may span {MAX_ELEMENTS} elements");
        ensure!(
            self.values.is_none_or(|[least, greatest]| least <= greatest),
            "`values` must rise"
        );
        Ok(())
    }

    pub fn offset_in_bytes(&self) -> u64 {
        (self.offset * self.elem.bytes()) as u64
    }

    /// The parameter that it is, whose address is at `position` among the kernel's.
    pub fn parameter(&self, position: usize) -> TensorParam {
        let role = if self.input.is_some() { Role::Input } else { Role::Shared };
        let tile = self.tile.iter().copied().collect();
        let layout = ParamLayout::new(position, self.shape.len());
        TensorParam { name: "x", layout, elem: self.elem, tile, role }
    }

    /// The elements of its buffer.
    fn elements(&self) -> usize {
        let reach =
            |(extent, &stride): (&usize, &usize)| extent.saturating_sub(1).saturating_mul(stride);
        let reaches = self.shape.iter().zip(&self.strides).map(reach);
        reaches.chain([self.offset]).fold(1 + MARGIN, usize::saturating_add)
    }

    /// Its buffer before the launch. The gaps between its elements hold data too.
    pub fn buffer(&self) -> Vec<u8> {
        let width = self.elem.bytes();
        let mut random = Rng::with_seed(self.seed.into());
        let choices: Option<Vec<u64>> =
            self.values.map(|[least, greatest]| (least..=greatest).map(|n| self.bits(n)).collect());
        let mut bytes = Vec::with_capacity(self.elements() * width);
        for _ in 0..self.elements() {
            let bits = match &choices {
                Some(choices) => choices[random.usize(..choices.len())],
                None => any_bits(&mut random, self.elem),
            };
            bytes.extend(&bits.to_le_bytes()[..width]);
        }
        bytes
    }

    fn bits(&self, number: i8) -> u64 {
        if self.elem.is_int() {
            numeric::truncate(self.elem, number as u64)
        } else {
            numeric::float_bits(self.elem, number.into(), Rounding::Zero)
        }
    }

    /// How the buffer `found` differs from the `right` one, if it does. Zero is zero with either
    /// sign, and any NaN is as good as another.
    pub fn difference(&self, right: &[u8], found: &[u8]) -> Option<String> {
        if right == found {
            return None;
        }
        let element_at = |buffer: &[u8], position: usize| {
            let width = self.elem.bytes();
            let mut bytes = [0; size_of::<u64>()];
            bytes[..width].copy_from_slice(&buffer[position * width..][..width]);
            u64::from_le_bytes(bytes)
        };
        let differs = |&position: &usize| {
            let right = element_at(right, position);
            let found = element_at(found, position);
            // Floats whose bits differ are the same if they are shown alike.
            right != found && (self.elem.is_int() || self.show(right) != self.show(found))
        };
        let elements = right.len().min(found.len()) / self.elem.bytes();
        let mut wrong = (0..elements).filter(differs);
        let position = wrong.next()?;
        Some(format!(
            "{} of {:?} elements differ; at {} it has {}, not {}",
            1 + wrong.count(),
            self.shape,
            position as i64 - self.offset as i64,
            self.show(element_at(found, position)),
            self.show(element_at(right, position)),
        ))
    }

    fn show(&self, bits: u64) -> String {
        if self.elem.is_int() {
            numeric::int_value(self.elem, bits, self.elem != Elem::I1).to_string()
        } else {
            // Adding zero drops the sign of a zero.
            format!("{:?}", numeric::float_value(self.elem, bits) + 0.0)
        }
    }
}

/// Mostly random bits, but often those at the ends of a range, where ops go wrong.
fn any_bits(random: &mut Rng, elem: Elem) -> u64 {
    let top = 1 << (elem.bits() - 1);
    let bits = match random.u32(..16) {
        0 => top,
        1 => top - 1,
        2 => random.i64(-2..=2) as u64,
        _ => random.u64(..),
    };
    numeric::truncate(elem, bits)
}
