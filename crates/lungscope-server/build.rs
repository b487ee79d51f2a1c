//! Bundles `web/` with npm into `OUT_DIR/page`. Without npm the page is left empty, and `serve` says why.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const INPUTS: [&str; 5] = ["package.json", "package-lock.json", ".npmrc", "build.mjs", "src"];
const OUTPUTS: [&str; 3] = ["index.html", "viewer.js", "viewer.css"];

fn main() -> io::Result<()> {
    let web = Path::new("../../web");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    INPUTS.iter().for_each(|name| println!("cargo::rerun-if-changed={}", web.join(name).display()));
    let failure = bundle(web, &out).err().map(|cause| cause.to_string().replace(['\r', '\n'], " "));
    if let Some(failure) = &failure {
        println!("cargo::warning=building without the viewer: {failure}");
        // A file that is not there counts as changed, so the next build looks for npm again.
        println!("cargo::rerun-if-changed={}", out.join("never").display());
        fs::create_dir_all(out.join("page"))?;
        OUTPUTS.iter().try_for_each(|name| fs::write(out.join("page").join(name), ""))?;
    }
    println!("cargo::rustc-env=VIEWER_FAILURE={}", failure.unwrap_or_default());
    Ok(())
}

/// Works on a copy, since the source may be read-only.
fn bundle(web: &Path, out: &Path) -> io::Result<()> {
    // npm writes its own lock file last, and the project's has not changed since if the copy is the same.
    let is_installed = out.join("node_modules/.package-lock.json").exists()
        && fs::read(out.join("package-lock.json")).ok() == Some(fs::read(web.join("package-lock.json"))?);
    INPUTS.iter().try_for_each(|name| copy(&web.join(name), &out.join(name)))?;
    if !is_installed {
        fs::remove_dir_all(out.join("node_modules")).ok();
        run(out, if cfg!(windows) { "npm.cmd" } else { "npm" }, &["ci", "--omit=dev", "--prefer-offline"])?;
    }
    run(out, "node", &["build.mjs", "page"])
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::write(to, fs::read(from)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> io::Result<()> {
    let output = Command::new(program).args(arguments).current_dir(folder).output();
    let output = output.map_err(|cause| io::Error::other(format!("{program} could not be run: {cause}")))?;
    let failed =
        || io::Error::other(format!("{program} failed: {:.300}", String::from_utf8_lossy(&output.stderr).trim()));
    output.status.success().then_some(()).ok_or_else(failed)
}
