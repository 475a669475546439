//! How `cargo cutile trace` and `cargo cutile compare` talk to the program that they run.
//!
//! The command puts a [`Request`] in the program's environment. The runtime in the program answers
//! with [`Report`]s, each a file in a temporary folder, which the command reads once the program has
//! ended. Neither is a stored format: the two sides must be of one release.

mod report;
mod trace;

pub use report::{Outcome, Report};
pub use trace::{Call, Change, Recorded, Trace};

use crate::{
    settings::Environment,
    symbol::{demangle, plain_path},
};
use std::{ffi::OsString, path::PathBuf};

const FOLDER: &str = "CUTILE_INSPECT_FOLDER";
const KERNEL: &str = "CUTILE_INSPECT_KERNEL";
const TASK: &str = "CUTILE_INSPECT_TASK";

/// What a program is to do with its launches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Where it puts its reports.
    pub folder: PathBuf,
    /// The kernels that are meant, by the end of their Rust path. Empty means all.
    pub kernel: String,
    /// What it does with them.
    pub task: Task,
}

/// What is done with a kernel's launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// One block of one launch records its variables.
    Trace {
        /// Which launch, counted from 1.
        launch: u32,
        /// Which block.
        block: [u32; 3],
        /// How many of a loop's first turns are kept, and how many of its last. At least 1.
        turns: u32,
    },
    /// Launches on a GPU are repeated on the CPU.
    Compare {
        /// How many, for each specialization.
        launches: u32,
    },
}

impl Request {
    /// The environment variables that carry it.
    pub fn variables(&self) -> [(&'static str, OsString); 3] {
        let task = match self.task {
            Task::Trace { launch, block: [x, y, z], turns } => {
                format!("trace {launch} {x} {y} {z} {turns}")
            }
            Task::Compare { launches } => format!("compare {launches}"),
        };
        [
            (FOLDER, self.folder.clone().into()),
            (KERNEL, self.kernel.clone().into()),
            (TASK, task.into()),
        ]
    }

    /// The request that this process was started with, if any.
    pub fn read(env: &Environment) -> Option<Self> {
        let (name, numbers) = env.get(TASK)?.to_str()?.split_once(' ')?;
        let numbers: Vec<u32> =
            numbers.split(' ').map(|n| n.parse().ok()).collect::<Option<_>>()?;
        let task = match (name, &numbers[..]) {
            ("trace", &[launch, x, y, z, turns @ 1..=u32::MAX]) => {
                Task::Trace { launch, block: [x, y, z], turns }
            }
            ("compare", &[launches]) => Task::Compare { launches },
            _ => return None,
        };
        let kernel = env.get(KERNEL).unwrap_or_default().to_string_lossy().into_owned();
        Some(Self { folder: env.path(FOLDER)?, kernel, task })
    }

    /// Whether it means the kernel that has this symbol. Leading modules may be left out of a path,
    /// and so may all of its generic arguments.
    pub fn wants(&self, symbol: &str) -> bool {
        let wanted = format!("::{}", plain_path(&self.kernel));
        let ends_so = |path: &str| format!("::{}", plain_path(path)).ends_with(&wanted);
        self.kernel.is_empty()
            || demangle(symbol)
                .is_some_and(|name| ends_so(&name.path) || ends_so(&name.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::{Environment, Request, Task};
    use crate::symbol::{GenericArg::Int, mangle};

    fn request(kernel: &str, task: Task) -> Request {
        Request { folder: "/a folder".into(), kernel: kernel.into(), task }
    }

    #[test]
    fn a_request_comes_through_the_environment() {
        for task in
            [Task::Trace { launch: 2, block: [3, 0, 7], turns: 4 }, Task::Compare { launches: 5 }]
        {
            for kernel in ["", "app::gemm<f32, 64>"] {
                let mut env = Environment::default();
                assert_eq!(Request::read(&env), None);
                for (name, value) in request(kernel, task).variables() {
                    env.set(name, value);
                }
                assert_eq!(Request::read(&env), Some(request(kernel, task)));
            }
        }
    }

    #[test]
    fn a_kernel_is_named_by_whole_segments_at_the_end_of_its_path() {
        let symbol = mangle(&["app", "kernels", "gemm"], &[Int(64)], "a16");
        let wants = |kernel| request(kernel, Task::Compare { launches: 1 }).wants(&symbol);
        for kernel in ["", "gemm", "kernels::gemm", "app::kernels::gemm", "gemm::<64>"] {
            assert!(wants(kernel), "{kernel}");
        }
        for kernel in ["emm", "app::kernels", "other::gemm", "gemm<32>"] {
            assert!(!wants(kernel), "{kernel}");
        }
    }
}
