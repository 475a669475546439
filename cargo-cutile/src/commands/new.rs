//! `cargo cutile new`: starts a project that has a kernel, a test, and its dependency on us.

use crate::output;
use anyhow::{Context, Result, ensure};
use std::{
    env, fs,
    path::{self, Path, PathBuf},
    process::{Command, ExitCode},
};

/// Start a project with a kernel and a test
///
/// It depends on the checkout that this command was installed from, unless you name another source.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile new blur
  cargo cutile new --candle my-layers
  cargo cutile new --torch my_layers --checkout ../cutile")]
pub struct Args {
    /// The folder to make, whose name is that of the project
    folder: PathBuf,
    /// Make a library of candle operations
    #[arg(long, conflicts_with = "torch")]
    candle: bool,
    /// Make a Python package of PyTorch operations
    #[arg(long)]
    torch: bool,
    /// Depend on this checkout of cutile
    #[arg(long, value_name = "FOLDER", conflicts_with = "git")]
    checkout: Option<PathBuf>,
    /// Depend on this git repository of cutile
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

/// One kind of project. In its texts, `my_project` stands for the name as an identifier.
struct Template {
    /// `--bin` or `--lib`.
    target: &'static str,
    /// The crate of ours that it needs.
    dependency: &'static str,
    /// What follows that line in `Cargo.toml`.
    manifest: &'static str,
    /// The path and the text of each other file.
    files: &'static [(&'static str, &'static str)],
    ignored: &'static str,
    next_steps: &'static str,
}

macro_rules! files {
    ($kind:literal: $($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../templates/", $kind, "/", $path)))),*]
    };
}

const PLAIN: Template = Template {
    target: "--bin",
    dependency: "cutile-runtime",
    manifest: "",
    files: files!("plain": "src/main.rs"),
    ignored: "",
    next_steps: "cargo run\n  cargo test",
};

const CANDLE: Template = Template {
    target: "--lib",
    dependency: "cutile-candle",
    manifest: "candle-core = \"0.11.1\"\n\n[features]\ncuda = [\"candle-core/cuda\"]\n",
    files: files!("candle": "src/lib.rs", "tests/gradient.rs"),
    ignored: "",
    next_steps: "cargo test\n  cargo test --features cuda    # on a GPU",
};

const TORCH: Template = Template {
    target: "--lib",
    dependency: "cutile-torch",
    manifest: "\n[lib]\ncrate-type = [\"cdylib\"]\n",
    files: files!("torch": "pyproject.toml", "src/lib.rs", "python/my_project/__init__.py", "tests/test_gradient.py"),
    ignored: "__pycache__/\n*.so\n",
    next_steps: "pip install '.[test]'\n  pytest",
};

/// What Python could not import a package as, beside the words that Cargo refuses.
const TAKEN_IN_PYTHON: &str = "False None True and assert class def del elif except finally from global import is \
                               lambda nonlocal not or pass raise with numpy pytest torch";

pub fn run(args: Args) -> Result<ExitCode> {
    let template = match args {
        Args { candle: true, .. } => CANDLE,
        Args { torch: true, .. } => TORCH,
        _ => PLAIN,
    };
    let folder = path::absolute(&args.folder)?;
    let name = identifier(&folder)?;
    let is_taken = args.torch && TAKEN_IN_PYTHON.split(' ').any(|word| word == name);
    ensure!(!is_taken, "`{name}` already means something in Python: choose another name");
    let source = source(&args, template.dependency)?;

    // Cargo refuses a folder that exists, and knows about workspaces and version control.
    let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let made =
        Command::new(cargo).args(["new", "--quiet", template.target, "--"]).arg(&folder).status();
    ensure!(made.context("cannot run cargo")?.success(), "the project was not made");

    let dependencies = format!("{} = {{ {source} }}\n{}", template.dependency, template.manifest);
    let write_all = || {
        append(&folder.join("Cargo.toml"), &dependencies)?;
        if folder.join(".gitignore").exists() {
            append(&folder.join(".gitignore"), template.ignored)?;
        }
        for (path, text) in template.files {
            let path = folder.join(path.replace("my_project", &name));
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            fs::write(path, text.replace("my_project", &name))?;
        }
        std::io::Result::Ok(())
    };
    write_all().with_context(|| format!("cannot write in {}", folder.display()))?;
    output::line(format_args!(
        "Made {}. In that folder, run:\n  {}",
        args.folder.display(),
        template.next_steps
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// The name of `folder`, as Rust and Python can both spell it.
fn identifier(folder: &Path) -> Result<String> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    ensure!(
        is_plain,
        "{name:?} cannot name a project: start with a letter, and use only ASCII letters, digits, `-` and `_`"
    );
    Ok(name.replace('-', "_"))
}

/// Where `dependency` comes from, as an entry of a TOML table.
fn source(args: &Args, dependency: &str) -> Result<String> {
    // TOML reads a string of JSON's.
    let entry = |key, value: &str| format!("{key} = {}", serde_json::Value::from(value));
    if let Some(url) = &args.git {
        return Ok(entry("git", url));
    }
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let checkout = args.checkout.as_ref().unwrap_or(&own);
    let path = checkout.join(dependency);
    // Cargo marks its own copies of repositories in this way, and deletes them when it likes.
    let is_lasting = args.checkout.is_some() || !own.join(".cargo-ok").exists();
    ensure!(
        path.join("Cargo.toml").is_file() && is_lasting,
        "{} is not a checkout of cutile that a project can depend on\nhelp: pass `--checkout FOLDER` or `--git URL`",
        checkout.display()
    );
    let path = path.canonicalize()?;
    Ok(entry("path", path.to_str().context("Cargo needs the checkout's path to be UTF-8")?))
}

fn append(path: &Path, text: &str) -> std::io::Result<()> {
    fs::write(path, fs::read_to_string(path)? + text)
}
