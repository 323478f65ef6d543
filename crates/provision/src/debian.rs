//! Packages from the machine's apt sources. They are unpacked and not installed, which needs no root.

use crate::cache::create_folder;
use crate::command::output;
use crate::{Result, on_path, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn is_available() -> bool {
    ["apt-get", "apt-cache", "dpkg"].into_iter().all(|program| on_path(program).is_some())
}

/// Unpacks the packages whose names match `pattern`, and the libraries that they need and the machine lacks.
pub fn unpack(folder: &Path, pattern: &str) -> Result<()> {
    // The machine's own package lists may be missing or stale, and only root can update them.
    let apt = Apt { state: folder.join("apt") };
    apt.update()?;
    let packages = apt.search(pattern);
    if packages.is_empty() {
        return Err(format!("apt knows no package that matches {pattern}"));
    }
    let libraries = apt.missing_libraries(&packages);
    run(apt.command("apt-get").args(["-qq", "download"]).args(packages).args(libraries).current_dir(folder))?;
    let _ = fs::remove_dir_all(&apt.state);
    run(Command::new("sh")
        .args(["-ec", r#"for deb in *.deb; do dpkg -x "$deb" .; rm "$deb"; done"#])
        .current_dir(folder))
}

/// apt, with package lists of its own.
struct Apt {
    state: PathBuf,
}

impl Apt {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("APT_CONFIG", self.state.join("apt.conf"));
        command
    }

    fn update(&self) -> Result<()> {
        create_folder(&self.state.join("lists/partial"))?;
        // apt reads the main file after the machine's other ones, so it can clear their hooks, which need root.
        let state = self.state.display();
        let first = format!("Dir::Etc::Main \"{state}/main.conf\";\n");
        let last = format!(
            "Dir::State::Lists \"{state}/lists\";\nDir::Cache \"{state}\";\nAPT::Sandbox::User \"root\";\n\
             #clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        );
        // The machine's main file may name a proxy.
        let theirs = fs::read_to_string("/etc/apt/apt.conf").unwrap_or_default();
        for (name, text) in [("apt.conf", first), ("main.conf", format!("{theirs}\n{last}"))] {
            fs::write(self.state.join(name), text).map_err(|error| format!("cannot write {state}: {error}"))?;
        }
        // One source that fails does no harm if another has the packages, and the search tells.
        if let Err(error) = run(self.command("apt-get").args(["-qq", "update"])) {
            eprintln!("warning: {error}");
        }
        Ok(())
    }

    fn search(&self, pattern: &str) -> Vec<String> {
        let found = output(self.command("apt-cache").args(["search", "--names-only", pattern]));
        found.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
    }

    fn missing_libraries(&self, packages: &[String]) -> Vec<String> {
        let plan =
            output(self.command("apt-get").args(["install", "--simulate", "--no-install-recommends"]).args(packages));
        plan.lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
            .filter(|name| name.starts_with("lib"))
            .map(str::to_owned)
            .collect()
    }
}
