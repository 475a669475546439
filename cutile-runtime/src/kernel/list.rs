//! A list that only grows, and so is searched without a lock.

use once_cell::race::OnceBox;

pub(super) struct List<T> {
    first: OnceBox<(T, List<T>)>,
}

impl<T> List<T> {
    pub(super) const fn new() -> Self {
        Self { first: OnceBox::new() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.first.get(), |(_, rest)| rest.first.get()).map(|(item, _)| item)
    }

    /// The first item that `wanted` accepts. If there is none, `make` makes one that it will.
    #[inline]
    pub(super) fn find_or_add(&self, wanted: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        let mut list = self;
        loop {
            let (item, rest) = list.first.get_or_init(|| Box::new((make(), Self::new())));
            if wanted(item) {
                return item;
            }
            list = rest;
        }
    }
}
