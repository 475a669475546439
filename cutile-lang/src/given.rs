//! Which of a kernel's optional parameters a launch passes.
//!
//! A kernel is lowered once for each such combination. The launcher notes each `Option` as it comes
//! to it, and the kernel's parameters are declared in the same order, so a position is all the name
//! that one needs:
//!
//! ```text
//! fn k(a: Option<A>, b: [Option<B>; 2])
//! k(Some(a), [None, Some(b)])                 yes, no, yes
//! ```

/// For each `Option` among a launch's arguments, in order, whether it is `Some`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    /// One for each option, from the lowest on.
    bits: u64,
    len: u32,
}

impl Given {
    /// The most options that one kernel may have. A kernel with more is refused when it is lowered.
    pub(crate) const MAX_OPTIONS: u32 = u64::BITS;

    /// Notes the next option.
    #[inline]
    pub fn push(&mut self, is_some: bool) {
        self.bits |= u64::from(is_some).checked_shl(self.len).unwrap_or(0);
        self.len += 1;
    }

    /// Whether the option at `position` is `Some`.
    pub(crate) fn has(self, position: u32) -> bool {
        self.bits.checked_shr(position).is_some_and(|bits| bits & 1 == 1)
    }

    /// Whether each option is `Some`.
    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.len.min(Self::MAX_OPTIONS)).map(move |position| self.has(position))
    }

    /// A number that tells the combinations of one kernel apart.
    #[inline]
    pub fn id(self) -> u64 {
        self.bits
    }
}
