//! How source files are named in a cubin: in its line table, and in what it prints.

use cutile_ir::{Function, Opcode, Payload, Subprogram};
use std::{borrow::Cow, cmp::Reverse, path::Path};

/// How much of each path is kept.
#[derive(Clone, Copy, Debug)]
pub(super) enum Paths {
    /// So that a debugger finds the source from any working directory.
    Whole,
    /// So that the cubin tells nothing of the machine that built it.
    Relative,
}

impl Paths {
    /// `function`, with the paths that the compiler is to be given.
    pub fn apply(self, function: &Function) -> Cow<'_, Function> {
        let mut function = Cow::Borrowed(function);
        match self {
            // `tileiras` leaves the directory out of an inlined helper's lines.
            Self::Whole if function.locations.subprograms.len() > 1 => {
                for subprogram in &mut function.to_mut().locations.subprograms {
                    let path = Path::new(&subprogram.directory).join(&subprogram.file);
                    subprogram.file = path.to_string_lossy().into_owned();
                }
            }
            Self::Whole => {}
            Self::Relative => {
                shorten_paths_in_messages(function.to_mut());
                for subprogram in &mut function.to_mut().locations.subprograms {
                    subprogram.file = relative(subprogram).to_string_lossy().into_owned();
                    subprogram.directory = ".".into();
                }
            }
        }
        function
    }
}

/// Takes the build machine's folders out of the source paths that `dbg!` and `file!()` put in the
/// text of a print or a check.
///
/// ```text
/// "[/build/blur-1.0.0/src/lib.rs:7:5] x = %d"    =>    "[blur-1.0.0/src/lib.rs:7:5] x = %d"
/// ```
pub fn shorten_paths_in_messages(function: &mut Function) {
    let mut files =
        Vec::from_iter(
            function.locations.subprograms.iter().map(|subprogram| {
                (subprogram.file.as_str(), relative(subprogram).to_string_lossy())
            }),
        );
    // One path may be the end of another.
    files.sort_by_key(|(whole, _)| Reverse(whole.len()));
    function.body.walk_mut(&mut |inst| {
        let spell: fn(&str) -> String = match inst.op {
            Opcode::Print => |path| path.replace('%', "%%"),
            Opcode::Assert => str::to_owned,
            _ => return,
        };
        if let Payload::Text(text) = &mut inst.attrs.payload {
            for (whole, short) in &files {
                *text = text.replace(&spell(whole), &spell(short)).into();
            }
        }
    });
}

/// Cargo names a file of the workspace from its root already. A dependency's file has a whole path
/// and is compiled in its package's folder, so it becomes `package-1.0.0/src/lib.rs`. Any other,
/// such as one that a build script wrote, keeps only its name.
fn relative(subprogram: &Subprogram) -> &Path {
    let file = Path::new(&subprogram.file);
    let package = Path::new(&subprogram.directory);
    if file.is_relative() {
        return file;
    }
    let above = package.parent().filter(|_| file.starts_with(package));
    let in_package = above.and_then(|above| file.strip_prefix(above).ok());
    in_package.unwrap_or_else(|| Path::new(file.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::{Path, Subprogram, relative};

    #[test]
    fn a_relative_path_names_nothing_above_its_package() {
        for (file, expected) in [
            ("app/src/main.rs", "app/src/main.rs"),
            ("/home/ada/blur-1.0.0/src/lib.rs", "blur-1.0.0/src/lib.rs"),
            ("/home/ada/target/out/made.rs", "made.rs"),
        ] {
            let subprogram = Subprogram {
                name: "blur".into(),
                linkage_name: String::new(),
                file: file.into(),
                directory: "/home/ada/blur-1.0.0".into(),
                line: 1,
            };
            assert_eq!(relative(&subprogram), Path::new(expected));
        }
    }
}
