//! Atomics and an explicit grid: counts the bytes of a text.

use cutile_runtime::prelude::*;

const TILE: usize = 1024;

/// Every block may update an `Atomic` output anywhere, so it does not decide the grid.
#[tile_kernel]
pub(crate) fn histogram(counts: Atomic<u32, 1>, text: &Tensor<u8, 1>) {
    let [block, _, _] = block_index();
    let bytes = text.tiles::<S![TILE]>().load([block]);
    // The lanes of the last tile that lie past the end of the text count nothing.
    counts.fetch_add([bytes], 1);
}

fn main() -> Result<(), Error> {
    let device = Device::auto()?;
    let source = include_bytes!("histogram.rs");
    let text = device.tensor([source.len()], source)?;
    let mut counts = device.zeros([256])?;
    histogram(&mut counts, &text).grid([source.len().div_ceil(TILE), 1, 1]).launch(&device)?;

    let mut expected = [0; 256];
    source.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    let counts = counts.to_vec()?;
    assert_eq!(counts, expected);
    println!("the letters of this example, counted on {device}:");
    for letter in 'a'..='z' {
        println!("{letter} {}", "#".repeat(counts[letter as usize].div_ceil(2) as usize));
    }
    Ok(())
}
