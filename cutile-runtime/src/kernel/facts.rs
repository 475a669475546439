//! What a specialization knows of a tensor argument.
//!
//! Each fact buys speed and costs a compile when it changes, so there are few: 16-byte alignment,
//! unit and 16-byte strides, extents that fill whole tiles or whole 16-byte loads or fit one tile,
//! and whether offsets fit 32 bits.
//!
//! ```text
//! 1,024 `f32`s in tiles of 256    aligned, unit stride, whole vectors, whole tiles, 32-bit offsets
//! their slice `1..`               unit stride, 32-bit offsets
//! ```

use crate::tensor::RawTensor;
use cutile_ir::passes::Fact;
use cutile_lang::__private::TensorParam;

pub(super) const VECTOR_BYTES: usize = 16;
/// Leaves room to round an extent up to a whole tile in 32 bits.
const MAX_NARROW: i64 = (1 << 31) - (1 << 25);
/// Leaves the same room in 64 bits. Only a broadcast or empty tensor can have a greater extent.
pub(super) const MAX_WIDE: i64 = 1 << 62;

// Bundles store these bits. Each of the low six bytes is for one axis, and has these:
const UNIT_STRIDE: u64 = 1;
/// The stride is a multiple of [`VECTOR_BYTES`].
const VECTOR_STRIDE: u64 = 1 << 1;
/// The extent is a multiple of [`VECTOR_BYTES`].
const VECTOR_EXTENT: u64 = 1 << 2;
const WHOLE_TILES: u64 = 1 << 3;
const ONE_TILE: u64 = 1 << 4;
/// A product with this repeats a bit in the byte of each axis.
const EACH_AXIS: u64 = 0x0101_0101_0101;

// Those above them are for the whole tensor:
/// The address is a multiple of [`VECTOR_BYTES`].
const ALIGNED: u64 = 1 << 48;
/// Offsets may not fit 32 bits. This is the one bit that is set where less is known.
const WIDE: u64 = 1 << 49;

/// A tensor's address, extents and strides.
type Layout<'a> = (u64, &'a [usize], &'a [usize]);

/// Writes what a launch would tell the compiler of a tensor, or with no `layout`, of any tensor.
pub fn tensor_facts(param: &TensorParam, layout: Option<Layout<'_>>, facts: &mut [Fact]) {
    let known = layout.map_or(TensorFacts::NONE, |layout| TensorFacts::of_layout(layout, param));
    known.describe(param, facts);
}

/// The facts of one tensor, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TensorFacts(pub(super) u64);

impl TensorFacts {
    /// What is true of every tensor.
    pub(super) const NONE: Self = Self(WIDE);

    /// One bit for each thing that is known.
    fn known(self) -> u64 {
        self.0 ^ Self::NONE.0
    }

    pub(super) fn count(self) -> u32 {
        self.known().count_ones()
    }

    /// Whether `other` is true of every tensor that these are true of.
    pub(super) fn implies(self, other: Self) -> bool {
        other.known() & !self.known() == 0
    }

    /// These, but for how the extents fit the tiles.
    pub(super) fn without_tiling(self) -> Self {
        Self(self.0 & !((WHOLE_TILES | ONE_TILE) * EACH_AXIS))
    }

    /// These, but for how the extents whose positions `varies` accepts fit the tiles.
    pub(super) fn without_tiling_where(
        self,
        param: &TensorParam,
        varies: impl Fn(usize) -> bool,
    ) -> Self {
        self.without(WHOLE_TILES | ONE_TILE, param.layout.extents().map(varies))
    }

    /// These, but for all that they say of the parameters whose positions `varies` accepts.
    pub(super) fn without_facts_where(
        self,
        param: &TensorParam,
        varies: impl Fn(usize) -> bool + Copy,
    ) -> Self {
        let of_address = if varies(param.layout.address()) { ALIGNED } else { 0 };
        Self(self.0 & !of_address)
            .without(WHOLE_TILES | ONE_TILE | VECTOR_EXTENT, param.layout.extents().map(varies))
            // Only an axis whose stride is 1 has the last of these.
            .without(
                UNIT_STRIDE | VECTOR_STRIDE | VECTOR_EXTENT,
                param.layout.strides().map(varies),
            )
    }

    /// These without `bits`, along each axis for which `axes` gives `true`.
    fn without(self, bits: u64, axes: impl Iterator<Item = bool>) -> Self {
        let chosen = axes.enumerate().filter(|&(_, is_chosen)| is_chosen);
        Self(chosen.fold(self.0, |facts, (axis, _)| facts & !(bits << (8 * axis))))
    }

    #[inline]
    pub(super) fn of(tensor: &RawTensor<'_>, param: &TensorParam) -> Self {
        Self::of_layout((tensor.address, tensor.shape, tensor.strides), param)
    }

    #[inline]
    fn of_layout((address, shape, strides): Layout<'_>, param: &TensorParam) -> Self {
        let flag = |holds: bool, bit: u64| u64::from(holds) * bit;
        let vector_mask = (VECTOR_BYTES >> param.elem.bytes().trailing_zeros()) - 1;
        let mut bits = flag(address.is_multiple_of(VECTOR_BYTES as u64), ALIGNED);
        // A bound on the offset of any lane, in elements.
        let mut reach = 0usize;
        for (axis, ((&extent, &stride), &tile)) in
            shape.iter().zip(strides).zip(param.tile.iter()).enumerate()
        {
            let tile = tile as usize;
            let has_elements = extent > 0;
            let of_axis = flag(stride == 1, UNIT_STRIDE)
                | flag(stride > 0 && stride & vector_mask == 0, VECTOR_STRIDE)
                // Only the axis that lies contiguous is loaded in vectors.
                | flag(has_elements && stride == 1 && extent & vector_mask == 0, VECTOR_EXTENT)
                | flag(has_elements && extent & (tile - 1) == 0, WHOLE_TILES)
                | flag(has_elements && extent <= tile && tile > 1, ONE_TILE);
            bits |= of_axis << (8 * axis);
            // The lanes of a partial tile have offsets too.
            let lanes = extent.max(1).saturating_add(tile - 1);
            reach = reach.saturating_add(lanes.saturating_mul(stride.max(1)));
        }
        Self(bits | flag(reach > MAX_NARROW as usize, WIDE))
    }

    /// Writes them as the facts of the tensor's IR parameters.
    pub(super) fn describe(self, param: &TensorParam, facts: &mut [Fact]) {
        let vector = (VECTOR_BYTES / param.elem.bytes()) as u64;
        let limit = if self.0 & WIDE != 0 { MAX_WIDE } else { MAX_NARROW };
        facts[param.layout.address()].divisor =
            if self.0 & ALIGNED != 0 { VECTOR_BYTES as u64 } else { 1 };
        for (axis, &tile) in param.tile.iter().enumerate() {
            let has = |bit: u64| self.0 >> (8 * axis) & bit != 0;
            let times = |bit: u64, divisor: u64| if has(bit) { divisor } else { 1 };
            let divisor = times(WHOLE_TILES, tile.into()).max(times(VECTOR_EXTENT, vector));
            let range = if has(ONE_TILE) { (divisor as i64, tile.into()) } else { (0, limit) };
            facts[param.layout.extents()][axis] = Fact { divisor, range: Some(range) };
            let range = if has(UNIT_STRIDE) { (1, 1) } else { (0, limit) };
            facts[param.layout.strides()][axis] =
                Fact { divisor: times(VECTOR_STRIDE, vector), range: Some(range) };
        }
    }
}
