//! Notes of the kernels that `tileiras` fails on, each naming the cautious form that it compiled.
//!
//! A note is filed under the digest of the original's key. It has the name of the form, and the digest
//! of that form's key. It holds no code, so the worst that a wrong one can do is choose a slower form.

use super::{Cache, FALLBACK, Key, is_record, record, storage};
use crate::cautious::CautiousForm;
use std::{io, path::Path};

impl Cache {
    /// The form that was compiled in place of `original`.
    pub(crate) fn load_fallback(&self, original: &Key) -> Option<CautiousForm> {
        let (form, _) = self.read_note(&self.path(original.digest(), FALLBACK))?;
        Some(form)
    }

    pub(crate) fn store_fallback(
        &self,
        original: &Key,
        form: CautiousForm,
        compiled: &Key,
    ) -> io::Result<()> {
        let note = record::seal(&[form.name().as_bytes(), &compiled.digest().to_le_bytes()]);
        self.write(self.path(original.digest(), FALLBACK), &note).map(drop)
    }

    /// The form that the entry with this key is, if it stands in for a kernel that failed.
    pub fn cautious_form_of(&self, compiled: &Key) -> Option<CautiousForm> {
        let digest = compiled.digest();
        let files = storage::list(&self.dir, |name| is_record(name, FALLBACK));
        let mut notes = files.iter().filter_map(|file| self.read_note(&file.path));
        notes.find(|&(_, noted)| noted == digest).map(|(form, _)| form)
    }

    fn read_note(&self, path: &Path) -> Option<(CautiousForm, u128)> {
        let bytes = self.read(path)?;
        let [name, digest] = record::unseal(&bytes)?;
        let form = CautiousForm::ALL.into_iter().find(|form| form.name().as_bytes() == name)?;
        Some((form, u128::from_le_bytes(digest.try_into().ok()?)))
    }
}
