//! Runs one check on the CPU, on a GPU and through `tileiras`.

use cutile_runtime::prelude::*;
use std::{cell::RefCell, fmt::Debug};

pub type Check = fn(&Device) -> Result<(), Error>;

/// Each check becomes `name::cpu`, `name::gpu` and `compiles::name`. Those after `blackwell:` have
/// no test on a GPU, and compile for `sm_100`.
macro_rules! checks {
    ($(fn $name:ident($device:ident) $body:block)* $(blackwell: $(fn $new:ident($cpu:ident) $new_body:block)*)?) => {
        $(fn $name($device: &Device) -> Result<(), Error> {
            $body;
            Ok(())
        })*
        $($(fn $new($cpu: &Device) -> Result<(), Error> {
            $new_body;
            Ok(())
        })*)?

        tests::on_both_devices! { $(fn $name(device) { $name(device)? })* }

        mod compiles {
            $(#[test]
            fn $name() {
                crate::ops::harness::compile(super::$name, "sm_90");
            })*
            $($(#[test]
            fn $new() {
                crate::ops::harness::compile(super::$new, "sm_100");
            })*)?
        }

        pub const CHECKS: &[crate::ops::harness::Check] = &[$($name,)* $($($new,)*)?];
    };
}

/// Launches a kernel, after showing it to whoever [`watch`]es this check.
macro_rules! run {
    ($device:expr, $launch:expr) => {
        for step in crate::ops::harness::steps() {
            step($launch, $device)?;
        }
    };
}

type Step = fn(Launch<'_>, &Device) -> Result<(), Error>;
type Watcher = Box<dyn FnMut(Launch<'_>) -> Result<(), Error>>;

thread_local! {
    static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) };
}

pub fn steps() -> [Step; 2] {
    [
        |launch, _| WATCHER.with_borrow_mut(|it| it.as_mut().map_or(Ok(()), |see| see(launch))),
        |launch, device| launch.launch(device),
    ]
}

/// Runs `check` on the CPU, and gives `see` each launch that it makes with `run!`.
pub fn watch(check: Check, see: impl FnMut(Launch<'_>) -> Result<(), Error> + 'static) {
    WATCHER.set(Some(Box::new(see)));
    let outcome = check(&tests::checked_cpu());
    WATCHER.take();
    outcome.unwrap();
}

pub fn compile(check: Check, arch: &'static str) {
    let (sender, cubins) = std::sync::mpsc::channel();
    watch(check, move |launch| {
        sender.send(launch.compile_for(arch)?.cubin().starts_with(b"\x7fELF")).unwrap();
        Ok(())
    });
    assert_eq!(cubins.iter().min(), Some(true));
}

/// The message of a launch that fails, at once or at the next wait.
#[track_caller]
pub fn failure(device: &Device, launch: Launch<'_>) -> String {
    launch.launch(device).and_then(|()| device.synchronize()).unwrap_err().to_string()
}

/// Collects wrong results, so that one run on a GPU shows them all.
#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    /// Notes the first few of `wrong`, which describe the lanes of one operation.
    pub fn note(&mut self, operation: &str, wrong: impl Iterator<Item = String>) {
        let wrong: Vec<String> = wrong.collect();
        if !wrong.is_empty() {
            let shown = wrong[..wrong.len().min(4)].join("; ");
            self.0.push(format!("{operation}: {} wrong, such as {shown}", wrong.len()));
        }
    }

    /// Compares as text, so that NaN equals NaN and the two zeros differ.
    pub fn same<T: Debug>(&mut self, operation: &str, found: &[T], expected: &[T]) {
        assert_eq!(found.len(), expected.len(), "{operation}");
        let text = |value| format!("{value:?}");
        let lanes = found.iter().map(text).zip(expected.iter().map(text)).enumerate();
        let wrong = lanes.filter(|(_, (found, expected))| found != expected);
        self.note(operation, wrong.map(|(at, (a, b))| format!("[{at}] is {a}, not {b}")));
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        assert!(self.0.is_empty() || std::thread::panicking(), "\n{}", self.0.join("\n"));
    }
}

/// One row of results for each expression, and one column for each set of operands.
pub type Row<T> = Tile<T, S![1, 128]>;

/// A kernel whose output has a row for each expression, of operands that are the rows of its input.
macro_rules! row_kernel {
    ($name:ident<$param:ident: $bound:path> -> $out:ty, |$($operand:ident),*| $($row:expr;)*) => {
        #[tile_kernel]
        #[allow(unused_assignments)]
        fn $name<$param: $bound>(out: Band<$out, S![1, 128], 0>, operands: &Tensor<$param, 2>) {
            let (column, mut next) = (out.index()[1], 0);
            $(let $operand: Row<$param> = operands.tiles::<S![1, 128]>().load([next, column]);
            next += 1;)*
            next = 0;
            $(out.tile(next).store($row);
            next += 1;)*
        }
    };
}
