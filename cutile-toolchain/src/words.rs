//! The fields of a binary format. Numbers are little-endian `u64`s, and text, bytes and lists follow
//! their length.

/// Appends fields to its bytes.
#[derive(Debug, Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// Appends a number.
    pub fn word(&mut self, word: u64) {
        self.0.extend(word.to_le_bytes());
    }

    /// Appends bytes or text.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.word(bytes.as_ref().len() as u64);
        self.0.extend(bytes.as_ref());
    }

    /// Appends a list, each of whose items `write` appends.
    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.word(items.len() as u64);
        items.iter().for_each(|item| write(self, item));
    }
}

/// Takes fields from the front of its bytes. Each method gives `None` if they do not begin with one.
#[derive(Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Takes `N` bytes that have no length before them.
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    /// Takes a number.
    pub fn word(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Takes a number that must fit a narrower type.
    pub fn narrow<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.word()?.try_into().ok()
    }

    /// Takes bytes.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len: usize = self.narrow()?;
        self.0.split_off(..len)
    }

    /// Takes text.
    pub fn text(&mut self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(str::to_owned)
    }

    /// Takes a list, each of whose items `read` takes.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.word()?).map(|_| read(self)).collect()
    }
}
