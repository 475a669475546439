//! Checks a launch's arguments, and derives its grid.
//!
//! The outputs decide the grid. For a 100×64 tensor in tiles of 32×32, which is 4×2 tiles:
//!
//! ```text
//! Out      one block for each tile                                    8 blocks
//! Band     one for each row or column of tiles                        4 or 2
//! Dealt    as many as the device runs at once, or as the user gives   at most 8, unless given
//! ```
//!
//! Beside an `Out` or a `Band`, a `Dealt` output makes do with the blocks of that.

use super::{Hints, LaunchError, facts::MAX_WIDE};
use crate::{Device, Error, tensor::RawTensor};
use cutile_ir::MAX_GRID;
use cutile_lang::__private::{MAX_DEALT_TILES, Role, TensorParam};

/// The tensors of one launch beside the parameters that they are for.
pub(super) struct Planner<'a> {
    pub(super) kernel: &'static str,
    pub(super) params: &'a [TensorParam],
    pub(super) tensors: &'a [RawTensor<'a>],
}

/// An `Out` or a `Band`, with its [`tile_counts`].
#[derive(Clone, Copy)]
struct OwnedOutput<'a> {
    param: &'a TensorParam,
    counts: [u64; 6],
}

/// The number of tiles along each axis, with a band as one, and 1 beyond the last axis.
#[inline]
fn tile_counts(tensor: &RawTensor<'_>, tile: &[u32], band: Option<usize>) -> [u64; 6] {
    let mut counts = [1; 6];
    for (axis, (&extent, &tile)) in tensor.shape.iter().zip(tile).enumerate() {
        if Some(axis) != band {
            // A tile's extent is a power of two, so this divides and rounds up.
            counts[axis] = (extent as u64 + u64::from(tile) - 1) >> tile.trailing_zeros();
        }
    }
    counts
}

fn total(counts: [u64; 6]) -> u64 {
    counts.into_iter().fold(1, u64::saturating_mul)
}

impl Planner<'_> {
    fn pairs(&self) -> impl Iterator<Item = (&TensorParam, &RawTensor<'_>)> + Clone {
        self.params.iter().zip(self.tensors)
    }

    /// `count`, unless it is past `limit`. `what` says what was counted.
    fn within(&self, count: u64, limit: u64, what: &'static str) -> Result<u32, LaunchError> {
        if count > limit {
            Err(LaunchError::TooLarge { kernel: self.kernel, what, count, limit })
        } else {
            Ok(count as u32)
        }
    }

    /// Refuses what the tensors' places show: one of another device, or an output that shares an
    /// element with another argument.
    #[inline]
    pub(super) fn check_places(&self, device: Option<&Device>) -> Result<(), Error> {
        let kernel = self.kernel;
        for (param, tensor) in self.pairs() {
            if let Some(device) = device.filter(|device| !device.owns(tensor.storage)) {
                let what = format!("`{kernel}`'s argument `{}`", param.name);
                return Err(device.not_own(&what, tensor.storage.device()));
            }
        }
        for (param, tensor) in self.pairs().filter(|(param, _)| !matches!(param.role, Role::Input))
        {
            for (other, theirs) in self.pairs() {
                if other.layout.address() != param.layout.address() && tensor.overlaps(theirs) {
                    let argument = param.name;
                    return Err(LaunchError::Aliased { kernel, argument, other: other.name }.into());
                }
            }
        }
        Ok(())
    }

    /// Refuses what the shapes and strides show: a vast extent, or an output that overlaps itself.
    pub(super) fn check_layouts(&self) -> Result<(), LaunchError> {
        for (param, tensor) in self.pairs() {
            let greatest = tensor.shape.iter().chain(tensor.strides).copied().max().unwrap_or(0);
            self.within(greatest as u64, MAX_WIDE as u64, "elements along one axis")?;
            if param.role != Role::Input && tensor.overlaps_itself() {
                let kernel = self.kernel;
                let argument = param.name;
                let shape = tensor.shape.to_vec();
                let strides = tensor.strides.to_vec();
                return Err(LaunchError::OverlappingStrides { kernel, argument, shape, strides });
            }
        }
        Ok(())
    }

    /// Refuses outputs whose tiles are alike along an axis, but whose extents are not. A block has
    /// the same lanes of both there, so the shorter would drop results, and read as zeros.
    pub(super) fn check_shared_extents(&self) -> Result<(), LaunchError> {
        let tile_along = |param: &TensorParam, axis: usize| match param.role {
            Role::Owned { tile, band } if band != Some(axis) => tile.get(axis).copied(),
            _ => None,
        };
        for (position, (param, tensor)) in self.pairs().enumerate() {
            for (other, theirs) in self.pairs().take(position) {
                let differs = |&axis: &usize| {
                    tile_along(param, axis)
                        .is_some_and(|tile| tile_along(other, axis) == Some(tile))
                        && tensor.shape[axis] != theirs.shape[axis]
                };
                if let Some(axis) = (0..tensor.shape.len()).find(differs) {
                    return Err(LaunchError::ExtentMismatch {
                        kernel: self.kernel,
                        axis,
                        argument: param.name,
                        shape: tensor.shape.to_vec(),
                        other: other.name,
                        other_shape: theirs.shape.to_vec(),
                    });
                }
            }
        }
        Ok(())
    }

    /// The shape of each tensor that the message of a check names, as a sentence.
    #[cold]
    pub(super) fn shapes_named_in(&self, message: &str) -> Vec<String> {
        let named =
            self.pairs().filter(|(param, _)| message.contains(&format!("`{}`", param.name)));
        named
            .map(|(param, tensor)| format!("`{}` has shape {:?}", param.name, tensor.shape))
            .collect()
    }

    /// The grid, if the outputs or `given` decide one. `resident` is how many blocks fill the device.
    #[inline]
    pub(super) fn grid(
        &self,
        given: Option<[usize; 3]>,
        resident: impl Fn() -> u64,
    ) -> Result<Option<[u32; 3]>, LaunchError> {
        let mut first_owned = None;
        let mut most_dealt = None;
        for (param, tensor) in self.pairs() {
            if let Some(grid) = given {
                self.check_given_grid(grid, param)?;
            }
            match param.role {
                Role::Owned { tile, band } => {
                    let output = OwnedOutput { param, counts: tile_counts(tensor, &tile, band) };
                    let first = *first_owned.get_or_insert(output);
                    self.check_same_grid(output, first)?;
                }
                Role::Dealt(tile) => {
                    let tiles = total(tile_counts(tensor, &tile, None));
                    self.within(tiles, MAX_DEALT_TILES.into(), "tiles to deal")?;
                    most_dealt = most_dealt.max(Some(tiles));
                }
                Role::Input | Role::Shared => {}
            }
        }
        let grid = match (given, first_owned, most_dealt) {
            (Some(grid), ..) => grid.map(|blocks| blocks as u64),
            (None, Some(output), Some(1..)) if total(output.counts) == 0 => {
                return Err(LaunchError::WrongGrid {
                    kernel: self.kernel,
                    grid: [0, 1, 1],
                    argument: output.param.name,
                    needs: "at least one tile, so that there is a block for the `Dealt` output",
                });
            }
            (None, Some(output), _) => [total(output.counts), 1, 1],
            (None, None, Some(tiles)) => [tiles.min(resident()), 1, 1],
            (None, None, None) => return Ok(None),
        };
        let along = |axis: usize, what| self.within(grid[axis], MAX_GRID[axis].into(), what);
        Ok(Some([along(0, "blocks")?, along(1, "blocks along y")?, along(2, "blocks along z")?]))
    }

    /// Refuses a grid of the user's that does not suit `param`.
    fn check_given_grid(&self, grid: [usize; 3], param: &TensorParam) -> Result<(), LaunchError> {
        let needs = match param.role {
            Role::Owned { .. } => "one block for each of its tiles, so leave the grid out",
            Role::Dealt(_) if grid[0] == 0 || grid[1..] != [1, 1] => {
                "a grid of the form [blocks, 1, 1], with at least one block"
            }
            Role::Dealt(_) | Role::Input | Role::Shared => return Ok(()),
        };
        Err(LaunchError::WrongGrid { kernel: self.kernel, grid, argument: param.name, needs })
    }

    fn check_same_grid(
        &self,
        output: OwnedOutput<'_>,
        other: OwnedOutput<'_>,
    ) -> Result<(), LaunchError> {
        if output.counts == other.counts {
            return Ok(());
        }
        let tiles = |output: OwnedOutput<'_>| output.counts[..output.param.tile.len()].to_vec();
        Err(LaunchError::GridMismatch {
            kernel: self.kernel,
            argument: output.param.name,
            tiles: tiles(output),
            other: other.param.name,
            other_tiles: tiles(other),
        })
    }
}

/// How many blocks of a persistent kernel run at once.
pub(super) fn resident_blocks(device: &Device, hints: Hints) -> u64 {
    let thread_blocks = device.multiprocessors() as u64 * u64::from(hints.occupancy.unwrap_or(1));
    (thread_blocks / u64::from(hints.ctas.unwrap_or(1).max(1))).max(1)
}
