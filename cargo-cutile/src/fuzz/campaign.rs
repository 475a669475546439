//! Tests many cases on all cores, and shrinks and saves those that fail.

use super::{
    Case, Findings, Tester,
    cpu::{Job, Outputs},
    exact,
    findings::{Finding, kind},
    shrink::shrink,
    tester::{Depth, Failure, Outcome},
};
use crate::{input, output::Progress};
use anyhow::{Context, Result, bail};
use cutile_ir::Opcode;
use cutile_toolchain::output_file;
use fastrand::Rng;
use std::{
    fs,
    ops::Range,
    path::{self, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

/// The programs that are drawn for one number before the search for a usable one is given up.
const MAX_DRAWS: usize = 20_000;

/// Where the cases come from.
pub enum Source {
    Seed { seed: u64, numbers: Range<u64>, ops: Ops },
    Files(Vec<PathBuf>),
}

/// The ops that each program must have, and those that none may.
pub struct Ops {
    pub with: Vec<Opcode>,
    pub without: Vec<Opcode>,
}

impl Ops {
    fn suit(&self, case: &Case) -> bool {
        self.with.iter().all(|&op| case.uses(op)) && !self.without.iter().any(|&op| case.uses(op))
    }
}

pub struct Campaign {
    pub source: Source,
    pub tester: Tester,
    pub threads: usize,
    /// One program in this many goes on from the CPU to `tileiras`.
    pub compile_every: u64,
    /// How long one failure is shrunk for, at most.
    pub shrink_limit: Duration,
    /// When to start on no more programs, and to stop shrinking.
    pub deadline: Option<Instant>,
    /// Where the failures go.
    pub folder: PathBuf,
}

/// A case, with the one right answer that every device must give.
struct SolvedCase {
    name: String,
    case: Case,
    job: Job,
    answer: Outputs,
}

impl SolvedCase {
    fn new(name: String, case: Case) -> Result<Self> {
        let job = Job::new(&case.launch);
        let answer = exact::answer(&case, &job)?;
        Ok(Self { name, case, job, answer })
    }
}

/// A case of this number that the target can run and whose answer is exact.
fn draw(seed: u64, number: u64, ops: &Ops, tester: &Tester) -> Result<SolvedCase> {
    let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number);
    for _ in 0..MAX_DRAWS {
        let case = Case::generate(random.u64(..), tester.arch(), tester.version())?;
        if let Some(case) = case
            && ops.suit(&case)
            && let Ok(solved) = SolvedCase::new(format!("{seed}-{number}"), case)
        {
            return Ok(solved);
        }
    }
    bail!("no program for {} has the ops that were asked for", tester.arch())
}

fn open(path: &path::Path) -> Result<SolvedCase> {
    let case = Case::parse(&String::from_utf8_lossy(&input::read(path)?))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    SolvedCase::new(name, case).context("it has no one right answer")
}

impl Campaign {
    pub fn run(&self) -> Result<Findings> {
        let numbers = match &self.source {
            Source::Seed { numbers, .. } => numbers.clone(),
            Source::Files(paths) => 0..paths.len() as u64,
        };
        let next = AtomicU64::new(numbers.start);
        let findings = Mutex::default();
        let progress = Progress::new(numbers.end.saturating_sub(numbers.start));
        let work = || {
            loop {
                let number = next.fetch_add(1, Relaxed);
                if number >= numbers.end || is_past(self.deadline) {
                    return Ok(());
                }
                if let Err(error) = self.test(number, &findings, &progress) {
                    // The other threads stop too.
                    next.store(numbers.end, Relaxed);
                    return Err(error);
                }
            }
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(findings.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    fn test(&self, number: u64, findings: &Mutex<Findings>, progress: &Progress) -> Result<()> {
        let solved = match &self.source {
            Source::Seed { seed, ops, .. } => draw(*seed, number, ops, &self.tester)?,
            Source::Files(paths) => {
                let path = &paths[number as usize];
                open(path).with_context(|| path.display().to_string())?
            }
        };
        let depth =
            if number.is_multiple_of(self.compile_every) { Depth::Gpu } else { Depth::Passes };
        let outcome = self.tester.test(&solved.case, &solved.job, &solved.answer, depth)?;
        let finding = outcome.failure.map(|failure| self.examine(solved, failure)).transpose()?;

        let mut findings = findings.lock().unwrap_or_else(PoisonError::into_inner);
        findings.programs += 1;
        findings.compiled += u64::from(outcome.reached >= Depth::Compiler);
        findings.launched += u64::from(outcome.reached == Depth::Gpu);
        if let Some((kind, finding)) = finding {
            progress.note(format_args!("{}: {kind}", finding.name));
            findings.add(kind, finding);
        }
        progress.advance(findings.summary());
        Ok(())
    }

    /// Shrinks and saves a case that failed, and gives its kind.
    fn examine(&self, solved: SolvedCase, mut failure: Failure) -> Result<(String, Finding)> {
        let SolvedCase { name, case, .. } = solved;
        let mut file = self.save(&name, &case, &failure)?;
        let ops_before = case.ops();
        let until = Instant::now().checked_add(self.shrink_limit);
        // The shrinker takes only a yes or a no, so an error waits here until it has ended.
        let mut trouble = Ok(());
        let smallest = shrink(case, &mut |candidate| {
            if trouble.is_err() || is_past(until) || is_past(self.deadline) {
                return false;
            }
            let Ok(SolvedCase { job, answer, .. }) =
                SolvedCase::new(String::new(), candidate.clone())
            else {
                return false;
            };
            match self.tester.test(candidate, &job, &answer, failure.symptom.depth()) {
                Ok(Outcome { failure: Some(found), .. }) if found.symptom == failure.symptom => {
                    failure = found;
                    true
                }
                Ok(_) => false,
                Err(error) => {
                    trouble = Err(error);
                    false
                }
            }
        });
        trouble?;
        if !self.shrink_limit.is_zero() {
            file = self.save(&format!("{name}-shrunk"), &smallest, &failure)?;
        }
        let kind = kind(&failure.symptom, &smallest);
        Ok((kind, Finding { name, failure, ops_before, ops: smallest.ops(), file }))
    }

    fn save(&self, name: &str, case: &Case, failure: &Failure) -> Result<PathBuf> {
        let path = self.folder.join(format!("{name}.tir"));
        let about = format!("{}, with {}\n{}", failure.symptom, self.tester, failure.detail);
        let comments: String = about.lines().map(|line| format!("// {line}\n")).collect();
        let write = || {
            fs::create_dir_all(&self.folder)?;
            output_file::write(&path, format!("{comments}{case}").as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn is_past(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
