//! A kernel with one launch of it, and the file that holds one.
//!
//! The file is the kernel in Tile IR's text form, under a comment that has the launch as JSON.

use super::memory::Tensor;
use anyhow::{Context, Result, ensure};
use cutile_ir::{
    Arch, EntryHints, Function, Lane, Opcode, Value, Version, check_support, passes::Fact,
    verify_function,
};
use cutile_lang::{
    __private::{ParamLayout, Role},
    generate::{self, Contents, Program},
};
use cutile_runtime::{__private::tensor_facts, DebugInfo};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::{collections::HashSet, fmt};

const LAUNCH_PREFIX: &str = "// launch: ";
/// A file may not ask for more blocks.
const MAX_BLOCKS: u64 = 1 << 16;

/// One test.
#[derive(Clone)]
pub struct Case {
    /// The kernel before the passes.
    pub function: Function,
    pub launch: Launch,
}

/// How a kernel is compiled and launched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub grid: [u32; 3],
    /// Whether it is built for a debugger, at `-O0`.
    pub debug: bool,
    /// Whether it is built for any arguments, as a bundle's last resort is.
    pub general: bool,
    pub fuse: bool,
    pub occupancy: Option<u32>,
    pub ctas: Option<u32>,
    pub worker_warps: Option<u32>,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Argument {
    /// The bits of a number.
    Number(u64),
    Tensor(Tensor),
}

impl Argument {
    /// How many of the kernel's parameters it takes.
    pub fn width(&self) -> usize {
        match self {
            Self::Number(_) => 1,
            Self::Tensor(tensor) => ParamLayout::new(0, tensor.shape.len()).positions().len(),
        }
    }
}

impl Launch {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Number(_) => None,
            Argument::Tensor(tensor) => Some(tensor),
        })
    }

    /// A word for each parameter. That of a tensor's address is its offset in bytes from its buffer.
    pub fn words(&self) -> Vec<u64> {
        let mut words = Vec::new();
        for argument in &self.arguments {
            match argument {
                Argument::Number(bits) => words.push(*bits),
                Argument::Tensor(tensor) => {
                    let address = tensor.offset_in_bytes();
                    ParamLayout::pass(address, &tensor.shape, &tensor.strides, |word| {
                        words.push(word)
                    });
                }
            }
        }
        words
    }

    /// Each tensor, after the position of its address among the parameters.
    pub fn placed_tensors(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        let mut next = 0;
        self.arguments.iter().filter_map(move |argument| {
            let position = next;
            next += argument.width();
            let Argument::Tensor(tensor) = argument else { return None };
            Some((position, tensor))
        })
    }

    /// What a launch tells the compiler of each parameter.
    pub fn facts(&self) -> Vec<Fact> {
        let mut facts = vec![Fact::NONE; self.words().len()];
        for (position, tensor) in self.placed_tensors() {
            let layout = (tensor.offset_in_bytes(), &tensor.shape[..], &tensor.strides[..]);
            tensor_facts(
                &tensor.parameter(position),
                (!self.general).then_some(layout),
                &mut facts,
            );
        }
        facts
    }

    pub fn hints(&self, arch: Arch) -> EntryHints {
        let Self { ctas, occupancy, worker_warps, .. } = *self;
        EntryHints { arch: Some(arch), ctas, occupancy, worker_warps }
    }

    pub fn debug_info(&self) -> DebugInfo {
        if self.debug { DebugInfo::Full } else { DebugInfo::Line }
    }
}

impl Case {
    /// The case of this seed, unless it needs what the target lacks.
    pub fn generate(seed: u64, arch: Arch, version: Version) -> Result<Option<Self>> {
        let Program { lowered, arguments, grid } = generate::program(seed)
            .with_context(|| format!("the generator made a bad kernel from {seed}"))?;
        let mut random = Rng::with_seed(!seed);
        let mut parameters = (0..).zip(&lowered.tensors);
        let arguments = arguments.into_iter().filter_map(|argument| match argument {
            generate::Argument::Number(bits) => Some(Argument::Number(bits)),
            generate::Argument::Tensor(given) => {
                let (space, parameter) = parameters.next()?;
                Some(Argument::Tensor(Tensor {
                    elem: parameter.elem,
                    shape: given.shape,
                    strides: given.strides,
                    offset: given.offset,
                    tile: parameter.tile.to_vec(),
                    input: (parameter.role == Role::Input).then_some(space),
                    values: match given.contents {
                        Contents::Between(least, greatest) => Some([least, greatest]),
                        Contents::Bits => None,
                    },
                    seed: random.u16(..),
                }))
            }
        });
        let arguments = arguments.collect();
        let mut now_and_then =
            |choices: &[u32]| random.choice(choices).copied().filter(|_| random.u32(..10) == 0);
        let launch = Launch {
            occupancy: now_and_then(&[1, 2, 2, 3, 4, 8, 32]),
            ctas: now_and_then(&[1, 2, 2, 4, 8]).filter(|_| arch >= Arch(90)),
            worker_warps: now_and_then(&[4, 8, 8]),
            debug: random.u32(..6) == 0,
            general: random.u32(..12) == 0,
            fuse: random.u32(..4) != 0,
            grid,
            arguments,
        };
        let function = lowered.function;
        Ok(check_support(&function, Some(arch), version)
            .is_ok()
            .then_some(Self { function, launch }))
    }

    /// The case in a file's text.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let launch = text.lines().find_map(|line| line.trim_start().strip_prefix(LAUNCH_PREFIX));
        let launch = launch.with_context(|| format!("no line starts with `{LAUNCH_PREFIX}`"))?;
        let launch: Launch = serde_json::from_str(launch).context("its launch")?;
        let mut functions = cutile_ir::parse(text)?.functions;
        ensure!(functions.len() == 1, "it must hold one kernel");
        let case = Self { function: functions.remove(0), launch };
        verify_function(&case.function)?;
        case.check_launch()?;
        Ok(case)
    }

    fn check_launch(&self) -> Result<()> {
        let blocks = self.launch.grid.iter().fold(1, |all: u64, &n| all.saturating_mul(n.into()));
        ensure!((1..=MAX_BLOCKS).contains(&blocks), "its grid must have 1 to {MAX_BLOCKS} blocks");
        self.launch.tensors().try_for_each(Tensor::check)?;
        let parameters = &self.function.body.args;
        let given = self.launch.words().len();
        ensure!(
            given == parameters.len(),
            "it has {given} arguments for {} parameters",
            parameters.len()
        );
        for (position, tensor) in self.launch.placed_tensors() {
            let lane = self.function.ty(parameters[position]).as_tile().map(|tile| tile.lane);
            ensure!(lane == Some(Lane::Ptr(tensor.elem)), "parameter {position} is no such tensor");
        }
        Ok(())
    }

    pub fn uses(&self, op: Opcode) -> bool {
        self.function.body.any(|inst| inst.op == op)
    }

    pub fn ops(&self) -> usize {
        let mut count = 0;
        self.function.body.walk(&mut |_| count += 1);
        count
    }
}

/// The values that some op reads.
pub fn used_values(function: &Function) -> HashSet<Value> {
    let mut used = HashSet::new();
    function.body.walk(&mut |inst| used.extend(inst.uses()));
    used
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launch = serde_json::to_string(&self.launch).map_err(|_| fmt::Error)?;
        write!(f, "{LAUNCH_PREFIX}{launch}\n{:#}", self.function)
    }
}
