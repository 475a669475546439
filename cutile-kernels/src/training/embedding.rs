//! The backward pass of an embedding: each row of the table gets the sum of the tokens that read it.
//!
//! Atomic additions would come in another order on each run. So a first kernel links the tokens that
//! have one id into a chain. In the second, the block of a chain's first token adds up that chain:
//!
//! ```text
//! ids         7  2  7  7  2
//! next        2  4  3  -  -
//! is_first    1  1  0  0  0         d_table[7] = dy[0] + dy[2] + dy[3];  d_table[2] = dy[1] + dy[4]
//! ```

use crate::{Real, arguments::require};
use cutile_runtime::{AsTensor, AsTensorMut, prelude::*};

/// The `next` of the last token of a chain.
const END: i32 = i32::MAX;
/// The tokens that a block links, and those that it compares them with at a time.
const OWN: usize = 16;
const OTHERS: usize = 256;
/// The columns that a block adds up.
const WIDTH: usize = 512;

#[tile_kernel]
fn link_kernel(next: Out<i32, S![OWN]>, is_first: Out<bool, S![OWN]>, ids: &Tensor<i32, 1>) {
    let [i] = next.index();
    let own = ids.load_like(&next).reshape::<S![OWN, 1]>();
    let token = Tile::<i32, S![OWN, 1]>::iota() + (i * OWN) as i32;
    let others = ids.tiles::<S![OTHERS]>().pad(Padding::Zero);

    // In each lane, the first token with the same id so far, and the first after this one.
    let [mut earliest, mut following] = [Tile::<i32, S![OWN, OTHERS]>::splat(END); 2];
    for k in 0..others.count(0) {
        let is_same = (own == others.load([k])) & others.mask([k]);
        let other = is_same.select(Tile::<i32, S![OTHERS]>::iota() + (k * OTHERS) as i32, END);
        earliest = earliest.minimum(other);
        following = following.minimum((other > token).select(other, END));
    }
    next.store(following.min::<1>().reshape());
    is_first.store((earliest.min::<1>() == token).reshape());
}

/// Only one block stores to each element. `Atomic` is how safe code writes rows that data names.
#[tile_kernel]
fn chains_kernel<T: Float, W: Float>(
    d_table: Atomic<W, 2>,
    dy: &Tensor<T, 2>,
    [ids, next]: [&Tensor<i32, 1>; 2],
    is_first: &Tensor<bool, 1>,
) {
    let [first, j, _] = block_index();
    if is_first.at([first]) {
        let id = ids.at([first]) as usize;
        assert!(id < d_table.shape()[0], "an id must name a row of the table");
        let mut sum = Tile::<f32, S![1, WIDTH]>::zeros();
        let mut token = first as i32;
        while token != END {
            sum += dy.tiles::<S![1, WIDTH]>().load([token as usize, j]).cast::<f32>();
            token = next.at([token as usize]);
        }
        let columns = Tile::<usize, S![1, WIDTH]>::iota() + j * WIDTH;
        d_table.masked(true).store((id, columns), sum.cast::<W>());
    }
}

/// The backward pass of [`embedding`](crate::embedding). The rows of `d_table` that no id names become
/// zero. An id that names no row stops the kernel.
///
/// It compares each id with every other, so it suits up to about 100,000 tokens in a call.
pub fn embedding_backward<T: Real, W: Real>(
    device: &Device,
    d_table: &mut impl AsTensorMut<W, 2>,
    ids: &impl AsTensor<i32, 1>,
    dy: &impl AsTensor<T, 2>,
) -> Result<(), Error> {
    let d_table = d_table.as_tensor_mut();
    let ids = ids.as_tensor();
    let dy = dy.as_tensor();
    let [tokens, columns] = dy.shape();
    require!(
        "embedding_backward",
        [d_table, ids, dy],
        [tokens, columns] == [ids.len(), d_table.shape()[1]] => "`dy` must have one row of `d_table` for each id",
        tokens < 1 << 24 => "there must be fewer than 2^24 ids",
    );
    let mut next = device.empty([tokens])?;
    let mut is_first = device.empty([tokens])?;
    link_kernel(&mut next, &mut is_first, ids).launch(device)?;
    d_table.fill(W::ZERO)?;
    let grid = [tokens, columns.div_ceil(WIDTH), 1];
    chains_kernel(d_table, dy, [ids, &next], &is_first).grid(grid).launch(device)
}
