//! Which threads have passed an allocation to `cudarc`.
//!
//! We order a use by `cudarc` when it asks for the address, and it queues its work some time after that. The borrow
//! keeps our own launches from coming in between, but a graph holds its tensors without one. So a replay is refused
//! while another thread has a loan that conflicts with it.

use super::lock;
use smallvec::SmallVec;
use std::{
    sync::{Arc, Mutex, OnceLock, Weak},
    thread::{self, ThreadId},
};

/// The uses through one `CudaRef`. It has no lifetime, so that dropping it does not prolong the borrow.
#[derive(Default)]
pub(crate) struct Loan(Arc<Users>);

/// Each thread that has used a loan, and whether it wrote.
type Users = Mutex<SmallVec<[(ThreadId, bool); 1]>>;

/// The loans of one allocation. Most allocations never have one.
#[derive(Default)]
pub(super) struct Loans(OnceLock<Box<Mutex<Vec<Weak<Users>>>>>);

impl Loans {
    /// Notes that the calling thread is about to read, or to `write`, through `loan`.
    pub(super) fn note(&self, loan: &Loan, write: bool) {
        let mut loans = lock(self.0.get_or_init(Box::default));
        let mut users = lock(&loan.0);
        if users.is_empty() {
            loans.retain(|loan| loan.strong_count() > 0);
            loans.push(Arc::downgrade(&loan.0));
        }
        let user = (thread::current().id(), write);
        if !users.contains(&user) {
            users.push(user);
        }
    }

    /// Whether a read, or a `write`, by the calling thread could race with another thread's loan.
    pub(super) fn conflict_with(&self, write: bool) -> bool {
        let Some(loans) = self.0.get() else { return false };
        let own = thread::current().id();
        let conflicts = |&(user, wrote): &(ThreadId, bool)| user != own && (write || wrote);
        lock(loans).iter().filter_map(Weak::upgrade).any(|users| lock(&users).iter().any(conflicts))
    }
}
