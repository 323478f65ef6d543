//! Finds or installs servers, without root, in a cache folder.
//!
//! It depends on nothing, so that `cargo xtask` can say what the machine lacks before it builds anything.

mod tools;

pub use tools::Tool;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

pub type Result<T> = std::result::Result<T, String>;

pub const BROWSERS: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Product {
    /// With its release series, such as 8.4.
    MySql(String),
    MariaDb,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Product::MySql(series) => write!(f, "mysql-{series}"),
            Product::MariaDb => write!(f, "mariadb"),
        }
    }
}

/// The folder that holds a product's `bin`.
#[derive(Clone, Debug)]
pub struct Installation(pub PathBuf);

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// `ROWTIDE_CACHE`, or else `rowtide` in the user's cache folder.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    let usual = || env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("rowtide");
    env::var_os("ROWTIDE_CACHE").map_or_else(usual, PathBuf::from)
}

/// Runs a command to its end, with its output on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| format!("cannot run {name}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{name} failed ({status})")) }
}

fn output(program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// Runs `make` to fill `folder`, unless that was done before. Other processes wait meanwhile.
pub fn once(folder: &Path, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let failed = |error: std::io::Error| {
        format!("cannot write {}: {error}; set ROWTIDE_CACHE to another folder", folder.display())
    };
    fs::create_dir_all(folder.parent().unwrap_or(folder)).map_err(failed)?;
    let lock = File::create(folder.with_added_extension("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;
    if !folder.join("installed").exists() {
        let _ = fs::remove_dir_all(folder);
        make()?;
        File::create(folder.join("installed")).map_err(failed)?;
    }
    Ok(())
}

impl Product {
    pub fn mysql(series: &str) -> Self {
        Self::MySql(series.to_owned())
    }

    /// The first that this machine has or can install.
    pub fn any() -> Result<Self> {
        let preferred = Self::mysql("8.4");
        let all = [preferred.clone(), Self::mysql("8.0"), Self::mysql("9"), Self::MariaDb];
        let found = all.iter().find(|product| product.on_path().is_some() && **product != Self::MariaDb);
        match found.or([&preferred, &Self::MariaDb].into_iter().find(|product| product.check().is_ok())) {
            Some(product) => Ok(product.clone()),
            None => preferred.check().map(|()| preferred.clone()),
        }
    }

    fn folder(&self) -> PathBuf {
        cache().join("servers").join(self.to_string())
    }

    fn on_path(&self) -> Option<Installation> {
        let (program, wanted) = match self {
            Self::MySql(series) => ("mysqld", format!("Ver {series}.")),
            Self::MariaDb => ("mariadbd", "MariaDB".to_owned()),
        };
        let path = on_path(program)?.canonicalize().ok()?;
        let version = output(&path, &["--no-defaults", "--version"]);
        let fits = version.contains(&wanted) && version.contains("MariaDB") == (*self == Self::MariaDb);
        fits.then_some(Installation(path.parent()?.parent()?.to_owned()))
    }

    /// Says what the machine lacks to have this product.
    pub fn check(&self) -> Result<()> {
        match self {
            _ if self.folder().join("installed").exists() || self.on_path().is_some() => Ok(()),
            Self::MySql(_) if CONDA_CLIENTS.iter().any(|client| on_path(client).is_some()) => Ok(()),
            Self::MySql(series) => {
                Err(format!("MySQL {series}: put its mysqld on PATH, or install micromamba, mamba or conda"))
            }
            Self::MariaDb if !mariadb_packages().is_empty() => Ok(()),
            Self::MariaDb => {
                Err("MariaDB: put mariadbd on PATH, or on Debian or Ubuntu run `apt-get update`".to_owned())
            }
        }
    }

    pub fn install(&self) -> Result<Installation> {
        self.check()?;
        let folder = self.folder();
        if let Some(found) = self.on_path().filter(|_| !folder.join("installed").exists()) {
            return Ok(found);
        }
        once(&folder, || {
            eprintln!("installing {self} into {}", folder.display());
            match self {
                Self::MySql(series) => {
                    conda(&folder, &[&format!("mysql-server={series}"), &format!("mysql-client={series}")])
                }
                Self::MariaDb => unpack_debian(&folder, &mariadb_packages()),
            }
        })?;
        Ok(Installation(if *self == Self::MariaDb { folder.join("usr") } else { folder }))
    }
}

fn conda(folder: &Path, packages: &[&str]) -> Result<()> {
    let client = CONDA_CLIENTS.iter().find_map(|client| on_path(client)).ok_or("install micromamba, mamba or conda")?;
    run(Command::new(client)
        .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
        .arg(folder)
        .args(packages))
}

/// The server's packages, and the libraries that they need and the machine lacks. Empty if apt does not know them.
fn mariadb_packages() -> Vec<String> {
    let names = output("apt-cache", &["search", "--names-only", "^mariadb-(server|client)-core"]);
    let mut packages: Vec<_> = names.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect();
    if !packages.is_empty() {
        let arguments: Vec<_> = ["install", "--simulate", "--no-install-recommends"]
            .into_iter()
            .chain(packages.iter().map(String::as_str))
            .collect();
        let plan = output("apt-get", &arguments);
        let libraries = plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
            .filter(|name| name.starts_with("lib"));
        packages.extend(libraries.map(str::to_owned));
    }
    packages
}

fn unpack_debian(folder: &Path, packages: &[String]) -> Result<()> {
    fs::create_dir_all(folder).map_err(|error| error.to_string())?;
    run(Command::new("apt-get").args(["-qq", "download"]).args(packages).current_dir(folder))?;
    run(Command::new("sh")
        .args(["-ec", r#"for deb in *.deb; do dpkg -x "$deb" .; rm "$deb"; done"#])
        .current_dir(folder))
}

impl Installation {
    pub fn program(&self, name: &str) -> PathBuf {
        let places = ["sbin", "bin", "libexec", "scripts"].map(|folder| self.0.join(folder).join(name));
        places.into_iter().find(|path| path.exists()).unwrap_or_else(|| name.into())
    }

    /// Lets programs that were unpacked from Debian's packages find their libraries.
    pub fn library_path(&self) -> String {
        let folder = format!("lib/{}-linux-gnu", env::consts::ARCH);
        format!("{0}/{folder}:{0}/../{folder}", self.0.display())
    }
}
