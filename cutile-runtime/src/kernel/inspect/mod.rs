//! The program's half of `cargo cutile trace` and `cargo cutile compare`.
//!
//! Those commands start a program with a [`Request`] in its environment. Each kernel that it means is
//! then loaded with an [`Inspector`], which is handed the kernel's launches and saves [`Report`]s. A
//! program that has no request pays nothing for this.

mod compare;
mod copied;
mod locate;
mod logged;
#[cfg(test)]
mod tests;
mod tolerance;
mod trace;

use super::{instance::Instance, key::Key};
use crate::{
    device::{Inspector, Loaded},
    stderr,
    symbol::mangle,
};
use cutile_toolchain::{
    inspection::{Outcome, Report, Request, Task},
    settings::Environment,
};
use once_cell::race::OnceBox;

/// One specialization that is being inspected.
struct Subject {
    instance: &'static Instance,
    key: Key,
}

impl Subject {
    fn report(&self, request: &Request, outcome: Outcome) {
        let report = Report { kernel: self.instance.full_name(), outcome };
        if let Err(error) = report.save(&request.folder) {
            let folder = request.folder.display();
            stderr::say(&format!("warning: cannot report to `cargo cutile` in {folder}: {error}"));
        }
    }
}

/// `kernel`, which is the code for `key`, with the inspector that this process is asked to give it.
pub(super) fn as_requested(instance: &'static Instance, key: &Key, kernel: Loaded) -> Loaded {
    static REQUEST: OnceBox<Option<Request>> = OnceBox::new();
    let Some(request) = REQUEST.get_or_init(|| Request::read(&Environment::capture()).into())
    else {
        return kernel;
    };
    let subject = Subject { instance, key: key.clone() };
    let is_wanted = request.wants(&mangle(&instance.path, &instance.definition.generics, ""));
    subject.report(request, Outcome::Loaded { is_wanted });
    let inspector: Box<dyn Inspector> = match request.task {
        _ if !is_wanted => return kernel,
        Task::Trace { launch, block, turns } => {
            Box::new(trace::Tracing { subject, request, launch, block, turns })
        }
        Task::Compare { launches } => Box::new(compare::Comparing::new(subject, request, launches)),
    };
    kernel.with_inspector(inspector)
}
