//! The two halves of each text file of a pass or a workaround mean the same.
//!
//! `cutile-ir`'s tests hold the files, and show that the second half is what the first becomes. Each
//! line `// run: 3, 9` in one gives a function's integer parameters, in order. Spare numbers are
//! ignored, so `// run: 0` suits a function that has none. Each pointer gets memory of its own, and
//! any other parameter is zero.

use crate::builder::noise;
use cutile_cpu::{Fault, FaultKind, Options, Program, Region};
use cutile_ir::{passes::record, *};
use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

const ELEMENTS: usize = 256;

/// All that a run shows.
#[derive(Debug, PartialEq)]
struct Outcome {
    memory: Vec<Vec<u64>>,
    printed: String,
    /// The message of the check that failed.
    failed: Option<String>,
}

impl Outcome {
    /// The first thing in which it differs from `before`, for the message of a failed test.
    fn difference_from(&self, before: &Self) -> String {
        if self.failed != before.failed {
            return format!("the failed check is {:?}, not {:?}", self.failed, before.failed);
        }
        for (parameter, (new, old)) in self.memory.iter().zip(&before.memory).enumerate() {
            if let Some(word) = new.iter().zip(old).position(|(new, old)| new != old) {
                let place = format!("the 8 bytes at offset {} of parameter {parameter}", 8 * word);
                return format!("{place} are {:#018x}, not {:#018x}", new[word], old[word]);
            }
        }
        format!("it prints {:?}, not {:?}", self.printed, before.printed)
    }
}

/// Memory for [`ELEMENTS`] numbers. The floats are small and whole, so sums of them are exact.
fn filled(elem: Elem, seed: u64) -> Vec<u64> {
    let lane = |bits: u64| match elem.is_int() {
        true => bits,
        false => numeric::float_bits(elem, (bits % 15) as f64 - 7.0, Rounding::NearestEven),
    };
    let lanes = noise(seed).take(ELEMENTS).map(lane);
    let bytes =
        Vec::from_iter(lanes.flat_map(|it| it.to_le_bytes().into_iter().take(elem.bytes())));
    bytes.chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap())).collect()
}

/// Parameters that the `original` lacks are the two that `passes::RECOVER` adds, or a control word.
fn run(function: &Function, integers: &[i64], original: &Function) -> Outcome {
    let compared = original.body.args.len();
    let mut integers = integers.iter();
    let mut memory = Vec::new();
    let mut regions = Vec::new();
    let mut arguments = Vec::new();
    for (seed, &parameter) in (0..).zip(&function.body.args[..compared]) {
        let mut words = Vec::new();
        arguments.push(match function.ty(parameter).as_tile().unwrap().lane {
            Lane::Ptr(elem) => {
                words = filled(elem, seed);
                let address = words.as_mut_ptr() as u64;
                regions.push(Region { address, len: 8 * words.len() as u64, writable: true });
                address
            }
            Lane::Num(elem) if elem.is_int() => {
                let Some(&integer) = integers.next() else {
                    panic!("@{} has more integer parameters than `// run:` gives", function.name)
                };
                numeric::truncate(elem, integer as u64)
            }
            Lane::Num(_) => 0,
        });
        memory.push(words);
    }
    let mut fault_record = vec![0; record::WORDS];
    if function.body.args.len() == compared + 1 {
        arguments.push(u32::MAX.into());
    } else if function.body.args.len() > compared {
        let address = fault_record.as_mut_ptr() as u64;
        fault_record[record::ADDRESS] = address;
        regions.push(Region { address, len: 8 * record::WORDS as u64, writable: true });
        arguments.extend([address, 0]);
    }
    let printed = Arc::new(Mutex::new(String::new()));
    let sink = printed.clone();
    let options = Options::new().on_print(move |text| sink.lock().unwrap().push_str(text));
    let program = Program::new(function).unwrap();
    // SAFETY: the regions are the vectors above, which hold plain integers.
    let failed = match unsafe { program.run([1; 3], &arguments, &regions, &options) } {
        Ok(()) => record::block_of(fault_record[record::BLOCK]).map(|block| {
            assert_eq!(block, [0; 3]);
            messages(original).remove(fault_record[record::CHECK] as usize - 1)
        }),
        Err(Fault { kind: FaultKind::Assert { message, .. }, .. }) => Some(message),
        Err(fault) => panic!("{fault}\n{function}"),
    };
    let printed = printed.lock().unwrap().clone();
    Outcome { memory, printed, failed }
}

/// What each check says, in source order.
fn messages(function: &Function) -> Vec<String> {
    let mut messages = Vec::new();
    function.body.walk(&mut |inst| {
        if let (Opcode::Assert, Payload::Text(text)) = (inst.op, &inst.attrs.payload) {
            messages.push(text.to_string());
        }
    });
    messages
}

/// The numbers that follow `// run:` on a line of the file at `path`.
fn integers_of(path: &Path, list: &str) -> Vec<i64> {
    let integers: Result<_, _> = list.split(',').map(|number| number.trim().parse()).collect();
    integers.unwrap_or_else(|_| {
        panic!(
            "{path:?}: `// run:{list}` needs integers, as in `// run: 3, 9`; \
             write `// run: 0` if no parameter is an integer"
        )
    })
}

/// Returns the number of runs that it compared.
fn compare_halves(path: &Path) -> usize {
    let text = fs::read_to_string(path).unwrap();
    let Some((before, after)) = text.split_once("\n// After:\n") else {
        panic!("{path:?} has no `// After:`; run `CUTILE_BLESS=1 cargo test -p cutile-ir files::`")
    };
    let originals = parse(before).unwrap().functions;
    let mut runs = 0;
    for changed in parse(after).unwrap().functions {
        let original = originals.iter().find(|original| original.name == changed.name).unwrap();
        for line in before.lines().filter_map(|line| line.strip_prefix("// run:")) {
            let integers = integers_of(path, line);
            let outcome = |function| run(function, &integers, original);
            let [after, before] = [&changed, original].map(outcome);
            // A check that has moved in front of a loop fails before the loop's stores.
            let may_fail_early = path.ends_with("hoist-checks.tir") && before.failed.is_some();
            let agree = if may_fail_early { after.failed.is_some() } else { after == before };
            assert!(
                agree,
                "{path:?}, @{} with {integers:?}: {}",
                changed.name,
                after.difference_from(&before)
            );
            runs += 1;
        }
    }
    runs
}

#[test]
fn a_function_gives_the_same_before_and_after() {
    for folder in ["passes", "legalize"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cutile-ir/tests").join(folder);
        let files = fs::read_dir(&folder).unwrap();
        let runs: usize = files.map(|file| compare_halves(&file.unwrap().path())).sum();
        assert!(runs > 0, "no file in {folder:?} has a line `// run:`");
    }
}
