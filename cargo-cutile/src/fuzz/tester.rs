//! Takes one case down the path of a launch, and says where it first goes wrong.

use super::{
    Case, Gpu,
    cpu::{self, Job, Outputs},
    gpu::Launched,
    worker::Request,
};
use crate::failure::gist;
use anyhow::Result;
use cutile_ir::{
    Arch, Function, Version,
    analysis::Proven,
    legalize::{LegalizeError, Target, Workaround, legalize},
    passes::{self, Specialization},
    verify_function,
};
use cutile_toolchain::{
    Attempt, CautiousForm, Compiled, Compiler, Error as CompileError, known_good, process::Ending,
};
use std::{ffi::CString, fmt};

/// How far along that path a case goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Our own passes, whose result the CPU runs.
    Passes,
    Compiler,
    Gpu,
}

/// How a case fails. A smaller case must keep this.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Our own passes changed what the kernel does.
    ChangedByPasses,
    /// We know of no form of the kernel that `tileiras` gets right.
    Refused,
    /// How `tileiras` ended, and the gist of what it said.
    NoCubin(Ending, String),
    /// The same, where it then compiled a cautious form, which was right.
    FellBack(Ending, String),
    WrongValues,
    /// The name of the driver's error.
    Fault(String),
    Hang,
}

impl Symptom {
    /// What a campaign counts.
    pub const HEADINGS: [&str; 5] = ["wrong", "faulted", "hung", "did not compile", "fell back"];

    pub fn heading(&self) -> &'static str {
        let [wrong, faulted, hung, no_cubin, fell_back] = Self::HEADINGS;
        match self {
            Self::ChangedByPasses | Self::WrongValues => wrong,
            Self::Fault(_) => faulted,
            Self::Hang => hung,
            Self::Refused | Self::NoCubin(..) => no_cubin,
            Self::FellBack(..) => fell_back,
        }
    }

    /// How far a case must go to show it.
    pub fn depth(&self) -> Depth {
        match self {
            Self::ChangedByPasses | Self::Refused => Depth::Passes,
            Self::NoCubin(..) | Self::FellBack(..) => Depth::Compiler,
            Self::WrongValues | Self::Fault(_) | Self::Hang => Depth::Gpu,
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangedByPasses => f.write_str("changed by our own passes"),
            Self::Refused => f.write_str("refused"),
            Self::NoCubin(ending, gist) if gist.is_empty() => write!(f, "tileiras {ending}"),
            Self::NoCubin(ending, gist) => write!(f, "tileiras {ending} ({gist})"),
            Self::FellBack(ending, gist) => {
                write!(f, "{}, but took a cautious form", Self::NoCubin(*ending, gist.clone()))
            }
            Self::WrongValues => f.write_str("wrong values"),
            Self::Fault(name) => f.write_str(name),
            Self::Hang => f.write_str("a hang"),
        }
    }
}

pub struct Failure {
    pub symptom: Symptom,
    pub detail: String,
}

impl Symptom {
    fn with(self, detail: impl fmt::Display) -> Failure {
        Failure { symptom: self, detail: detail.to_string() }
    }
}

pub struct Outcome {
    pub reached: Depth,
    pub failure: Option<Failure>,
}

pub struct Tester {
    compiler: Compiler,
    release: String,
    version: Version,
    target: Target,
    gpu: Option<Gpu>,
}

impl Tester {
    pub fn new(compiler: Compiler, arch: Arch, gpu: Option<Gpu>) -> Result<Self> {
        // An installation that does not work would fail every case.
        compiler.compile(&known_good(), arch, None)?;
        let probe = &compiler.toolchain()?.probe;
        let skipped = compiler.settings().skip_workarounds.iter();
        let skipped = skipped.filter_map(|name| Workaround::named(name)).collect();
        let target = Target { arch, release: probe.version.parse().ok(), skipped };
        Ok(Self { release: probe.version.clone(), version: probe.bytecode, compiler, target, gpu })
    }

    pub fn arch(&self) -> Arch {
        self.target.arch
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Goes no further than `depth`. An error is the machine's fault, not the case's.
    pub fn test(&self, case: &Case, job: &Job, answer: &Outputs, depth: Depth) -> Result<Outcome> {
        let ended = |reached, failure| Ok(Outcome { reached, failure });
        let function = match self.optimize(case, job, answer) {
            Ok(function) if depth > Depth::Passes => function,
            other => return ended(Depth::Passes, other.err()),
        };
        let (compiled, trouble) = self.compile(case, &function)?;
        let (Some(compiled), Some(gpu), Depth::Gpu) = (compiled, &self.gpu, depth) else {
            return ended(Depth::Compiler, trouble);
        };
        let request = Request {
            cubin: compiled.cubin.to_vec(),
            symbol: CString::new(&*compiled.symbol)?,
            job: job.for_kernel(&function),
        };
        let failure = match gpu.launch(&request)? {
            Launched::Finished(runs) => (runs.iter())
                .find_map(|found| cpu::difference(&case.launch, answer, found))
                .map(|difference| Symptom::WrongValues.with(difference)),
            Launched::Faulted(name) => {
                Some(Symptom::Fault(name).with("the CPU device finds no fault"))
            }
            Launched::Hung => Some(Symptom::Hang.with("the CPU device finishes it")),
        };
        ended(Depth::Gpu, failure.or(trouble))
    }

    /// The IR that `tileiras` gets, provided that the CPU still finds the `answer` in it.
    fn optimize(&self, case: &Case, job: &Job, answer: &Outputs) -> Result<Function, Failure> {
        let changed = |detail: &dyn fmt::Display| Symptom::ChangedByPasses.with(detail);
        let Case { mut function, launch } = case.clone();
        let checks = passes::prepare(&mut function).map_err(|error| changed(&error))?;
        let (proven, failing) = checks.decide(&job.words, job.grid);
        if let Some(site) = failing {
            return Err(changed(&format_args!("a launch says: {}", site.message)));
        }
        let read_only: Vec<u32> = launch.tensors().filter_map(|tensor| tensor.input).collect();
        let specialization = Specialization {
            facts: &launch.facts(),
            checks: &checks,
            proven: if launch.general { Proven::default() } else { proven },
            read_only: &read_only,
            hints: launch.hints(self.arch()),
            fuse: launch.fuse,
        };
        passes::specialize(&mut function, &specialization).map_err(|error| changed(&error))?;
        passes::RECOVER.run(&mut function, None).map_err(|error| changed(&error))?;
        legalize(&mut function, &self.target).map_err(|error| match error {
            LegalizeError::Refused(refusal) => Symptom::Refused.with(refusal),
            LegalizeError::Broken(error) => changed(&error),
        })?;
        verify_function(&function).map_err(|error| changed(&error))?;

        // A shuffled run shows accesses that lack a token between them.
        let found = cpu::run(&function, job, Some(3)).map_err(|error| changed(&error))?;
        match cpu::difference(&launch, answer, &found) {
            Some(difference) => Err(changed(&difference)),
            None => Ok(function),
        }
    }

    /// The cubin that a launch would run, if there is one, and how `tileiras` failed, if it did.
    fn compile(
        &self,
        case: &Case,
        function: &Function,
    ) -> Result<(Option<Compiled>, Option<Failure>)> {
        let debug = Some(case.launch.debug_info());
        let forms = &CautiousForm::ALL;
        let (compiled, failure) = match self.compiler.attempt(function, self.arch(), debug, forms) {
            Ok(Attempt::Compiled(compiled)) => return Ok((Some(compiled), None)),
            Ok(Attempt::FellBack { compiled, failure, .. }) => (Some(compiled), failure),
            Ok(Attempt::Failed(failure)) => (None, failure),
            Err(error @ CompileError::Unsupported { .. }) => {
                return Ok((None, Some(Symptom::Refused.with(error))));
            }
            Err(error) => return Err(error.into()),
        };
        let said = self.compiler.without_machine(&failure.output)?;
        let symptom = if compiled.is_some() { Symptom::FellBack } else { Symptom::NoCubin };
        Ok((compiled, Some(symptom(failure.ending, gist(&said).join(" ")).with(said))))
    }
}

impl fmt::Display for Tester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tileiras {} for {}", self.release, self.arch())?;
        self.target.skipped.iter().try_for_each(|skipped| write!(f, ", without {}", skipped.name))
    }
}
