//! The record in which a kernel on a GPU reports a failed check: a few 64-bit words.

/// The position of the word with the address of the record to use. That is the record's own, but in
/// the one word that a graph's kernels are given, it changes between replays.
pub const ADDRESS: usize = 0;
/// The position of the word that is 1 if the kernel is to fault, so that a debugger stops there.
pub const TRAP: usize = 1;
/// The position of the word with the number of the check. The first block to fail claims it.
pub const CHECK: usize = 2;
/// The position of the word with that block's index, which it writes last.
pub const BLOCK: usize = 3;
/// How many words there are.
pub const WORDS: usize = 4;

/// Where x, y and z begin in the [`BLOCK`] word. Its lowest bit says that it has been written.
pub(super) const BLOCK_SHIFTS: [u32; 3] = [8, 32, 48];

/// The block that a [`BLOCK`] word names, unless it has not been written.
pub fn block_of(word: u64) -> Option<[u32; 3]> {
    let is_written = word & 1 == 1;
    let bits_between = |start: u32, end: u32| ((word >> start) & ((1 << (end - start)) - 1)) as u32;
    let [x, y, z] = BLOCK_SHIFTS;
    is_written.then(|| [bits_between(x, y), bits_between(y, z), bits_between(z, u64::BITS)])
}
