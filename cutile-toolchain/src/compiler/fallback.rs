//! What runs in place of a kernel that `tileiras` fails on: the first cautious form that compiles.
//!
//! The failure is triaged and dumped as any other. The form's cubin is cached under its own
//! bytecode, like any kernel's, and a note under the original's names the form. So a later process
//! goes straight to that cubin. The note's key holds the toolchain, so a new `tileiras` is given the
//! original again.

use super::{Compiled, Compiler, Request};
use crate::{
    cache::{Entry, Key},
    cautious::CautiousForm,
    error::{CompileFailure, Error},
    process::Ending,
    settings::DebugInfo,
    symbol::display_name,
    tileiras::{Run, flags},
};
use cutile_ir::{
    Arch, Function,
    legalize::{Target, legalize},
};

/// What came of [`Compiler::attempt`].
#[derive(Debug)]
pub enum Attempt {
    /// The kernel compiled as it is.
    Compiled(Compiled),
    /// It did not, but a cautious form did.
    FellBack {
        /// The cubin of that form.
        compiled: Compiled,
        /// Which it is.
        form: CautiousForm,
        /// How the kernel failed as it is.
        failure: Failure,
    },
    /// No form compiled. This is how the kernel failed as it is.
    Failed(Failure),
}

/// How one run of `tileiras` failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// How it ended.
    pub ending: Ending,
    /// What it printed.
    pub output: String,
}

/// What the compiler made of a list of forms.
enum Search {
    Found(CautiousForm, Entry),
    /// It failed on these.
    Failed(Vec<CautiousForm>),
}

impl Compiler {
    /// The cubin of the form that an earlier failure on this request led to, if there was one.
    pub(super) fn recall_fallback(&self, request: &Request<'_>) -> Option<Compiled> {
        let form = self.cache.as_ref()?.load_fallback(&request.key)?;
        let key = self.key_of_form(request, form)?;
        // The note may have outlived the cubin.
        let compiled = match self.load(&key) {
            Some(compiled) => compiled,
            None => self.store(self.build_form(request, key).ok()?.ok()?),
        };
        Some(Compiled { form: Some(form), ..compiled })
    }

    /// Goes on from `run`, in which the compiler failed on the request.
    pub(super) fn fall_back(
        &self,
        request: &Request<'_>,
        ending: Ending,
        run: Run,
    ) -> Result<Compiled, Error> {
        let key = &request.key;
        let mut failure = self.explain_failure(request, ending, run);
        // No form mends an installation.
        let is_broken = failure.triage.known_good_compiles == Some(false);
        let forms = if is_broken { &[][..] } else { &CautiousForm::ALL };
        let (form, entry) = match self.search(request, ending, forms)? {
            Search::Found(form, entry) => (form, entry),
            Search::Failed(forms) => {
                failure.forms_tried = forms;
                return Err(Error::failed(ending, failure));
            }
        };
        // A passing trouble, such as a lack of memory, must not slow a kernel down for good.
        if failure.triage.anonymized_fails != Some(true)
            && let Ok(original) = self.build_form(request, key.clone())?
        {
            return Ok(self.store(original));
        }
        self.warn_of_fallback(ending, &failure, form);
        self.write_to_cache(|cache| cache.store_fallback(key, form, &entry.key));
        Ok(Compiled { form: Some(form), ..self.store(entry) })
    }

    /// Compiles a kernel with no cache, triage, dump or warning. If `tileiras` fails on it, `forms` are
    /// tried in turn: [`CautiousForm::ALL`] does as a launch does, and an empty list costs one run.
    ///
    /// A failure of `tileiras` is an [`Attempt`]. An error means that it could not be given the kernel.
    pub fn attempt(
        &self,
        function: &Function,
        arch: Arch,
        debug: Option<DebugInfo>,
        forms: &[CautiousForm],
    ) -> Result<Attempt, Error> {
        let request = self.request(self.toolchain()?, function, arch, debug)?;
        let failure = match self.build_form(&request, request.key.clone())? {
            Ok(entry) => return Ok(Attempt::Compiled(Compiled::fresh(entry))),
            Err(failure) => failure,
        };
        Ok(match self.search(&request, failure.ending, forms)? {
            Search::Found(form, entry) => {
                let compiled = Compiled { form: Some(form), ..Compiled::fresh(entry) };
                Attempt::FellBack { compiled, form, failure }
            }
            Search::Failed(_) => Attempt::Failed(failure),
        })
    }

    /// Tries each form in turn, after the original failed with `ending`. A timeout, of the original
    /// or of a form, ends the search: each further try could take as long.
    fn search(
        &self,
        request: &Request<'_>,
        mut ending: Ending,
        forms: &[CautiousForm],
    ) -> Result<Search, Error> {
        let mut failed = Vec::new();
        for &form in forms {
            if matches!(ending, Ending::TimedOut(_)) {
                break;
            }
            let Some(key) = self.key_of_form(request, form) else { continue };
            match self.build_form(request, key)? {
                Ok(entry) => return Ok(Search::Found(form, entry)),
                Err(failure) => ending = failure.ending,
            }
            failed.push(form);
        }
        Ok(Search::Failed(failed))
    }

    /// The key of the request's kernel in `form`, unless that form changes nothing or is not safe.
    fn key_of_form(&self, request: &Request<'_>, form: CautiousForm) -> Option<Key> {
        let mut function = form.of(request.function, request.arch)?;
        // Some faults of `tileiras` are met only without TMA, so a form needs workarounds of its own.
        if form != CautiousForm::Optimized {
            let target = Target {
                arch: request.arch,
                release: request.toolchain.probe.version.parse().ok(),
                skipped: self.settings.skipped_workarounds().ok()?,
            };
            legalize(&mut function, &target).ok()?;
        }
        let version = request.toolchain.probe.bytecode;
        let bytecode = self.encode(&function, request.arch, version).ok()?;
        let mut key = Key { bytecode, ..request.key.clone() };
        if form == CautiousForm::Optimized && key.flags == flags(request.arch, DebugInfo::Full) {
            key.flags = flags(request.arch, DebugInfo::Line);
        }
        // Old bytecode cannot express every hint, so it may not show the change.
        (key != request.key).then_some(key)
    }

    /// One run of the compiler, on the request's kernel in the form that `key` holds.
    fn build_form(&self, request: &Request<'_>, key: Key) -> Result<Result<Entry, Failure>, Error> {
        let limit = self.settings.compiler_timeout;
        let run = self.invoke(&request.toolchain, &key.bytecode, &key.flags, limit)?;
        Ok(match run.result {
            Ok(cubin) => Ok(Entry { key, symbol: request.function.name.clone(), cubin }),
            Err(ending) => Err(Failure { ending, output: run.output }),
        })
    }

    fn warn_of_fallback(&self, ending: Ending, failure: &CompileFailure, form: CautiousForm) {
        let name = display_name(&failure.symbol);
        let text = format!(
            "`tileiras` {} {ending} on kernel `{name}`, so it was compiled {form}, which means the \
             same but {}{}{}",
            failure.version,
            form.cost(),
            failure.rendered,
            failure.dump
        );
        // The topic leaves out the variant, so that each alignment does not repeat the warning.
        self.console.warn_once(&format!("fallback {name}"), &text);
    }
}
