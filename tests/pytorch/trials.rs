//! The operations that `test_*.py` try, beside the ready-made ones.

#[path = "../../cutile-candle/tests/operations/trials.rs"]
mod shared;

use cutile_torch::{map, map_rows, zip_map};
use shared::*;

mod framework {
    pub use cutile_torch::{kernels, prelude::*};
}

cutile_torch::module!(trials {
    affine,
    blend,
    first_columns,
    pick,
    refuses_odd_rows,
    twice_doubled,
    with_total,
    swish = map(swish),
    gated = zip_map(gated),
    normalized = map_rows(normalized),
});
