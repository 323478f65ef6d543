//! MySQL, MariaDB and PostgreSQL.

use crate::cache::{install, is_installed};
use crate::command::output;
use crate::{Result, cache, conda, debian, on_path};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fmt};

/// A SQL server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Product {
    /// MySQL of this release series, such as 8.4.
    MySql(String),
    /// The MariaDB on PATH, or else the distribution's.
    MariaDb,
    /// PostgreSQL of this major version.
    Postgres(u32),
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Product::MySql(series) => write!(f, "mysql-{series}"),
            Product::MariaDb => write!(f, "mariadb"),
            Product::Postgres(major) => write!(f, "postgres-{major}"),
        }
    }
}

impl Product {
    /// MySQL of this release series.
    pub fn mysql(series: &str) -> Self {
        Self::MySql(series.to_owned())
    }

    /// A MySQL on PATH, or else the first of MySQL 8.4 and MariaDB that this machine has or can install.
    pub fn any() -> Result<Self> {
        let preferred = Self::mysql("8.4");
        let found = ["8.4", "8.0", "9"].map(Self::mysql).into_iter().find(|product| product.on_path().is_some());
        match found.or_else(|| [preferred.clone(), Self::MariaDb].into_iter().find(|product| product.check().is_ok())) {
            Some(product) => Ok(product),
            None => preferred.check().map(|()| preferred),
        }
    }

    fn folder(&self) -> PathBuf {
        cache().join("servers").join(self.to_string())
    }

    fn on_path(&self) -> Option<Installation> {
        let (program, wanted) = match self {
            Self::MySql(series) => ("mysqld", format!("Ver {series}.")),
            Self::MariaDb => ("mariadbd", "MariaDB".to_owned()),
            Self::Postgres(major) => ("postgres", format!("(PostgreSQL) {major}.")),
        };
        let path = on_path(program)?.canonicalize().ok()?;
        let version =
            output(Command::new(&path).args((program != "postgres").then_some("--no-defaults")).arg("--version"));
        let fits = version.contains(&wanted) && version.contains("MariaDB") == (*self == Self::MariaDb);
        fits.then_some(Installation(path.parent()?.parent()?.to_owned()))
    }

    /// Says what the machine lacks to have this product.
    pub fn check(&self) -> Result<()> {
        match self {
            _ if is_installed(&self.folder()) || self.on_path().is_some() => Ok(()),
            Self::MySql(series) => conda::client()
                .map(drop)
                .map_err(|remedy| format!("MySQL {series}: put its mysqld on PATH, or {remedy}")),
            Self::Postgres(major) => conda::client()
                .map(drop)
                .map_err(|remedy| format!("PostgreSQL {major}: put its postgres on PATH, or {remedy}")),
            Self::MariaDb if debian::is_available() => Ok(()),
            Self::MariaDb => Err("MariaDB: put mariadbd on PATH".to_owned()),
        }
    }

    /// Finds it in the cache or on PATH, or else installs it.
    pub fn install(&self) -> Result<Installation> {
        self.check()?;
        let folder = self.folder();
        if let Some(found) = self.on_path().filter(|_| !is_installed(&folder)) {
            return Ok(found);
        }
        install(&folder, || match self {
            Self::MySql(series) => {
                conda::create(&folder, &[&format!("mysql-server={series}"), &format!("mysql-client={series}")])
            }
            Self::Postgres(major) => conda::create(&folder, &[&format!("postgresql={major}")]),
            Self::MariaDb => debian::unpack(&folder, "^mariadb-(server|client)-core"),
        })?;
        Ok(Installation(if *self == Self::MariaDb { folder.join("usr") } else { folder }))
    }
}

/// The folder that holds a product's `bin`.
#[derive(Clone, Debug)]
pub struct Installation(pub PathBuf);

impl Installation {
    /// The path of one of its programs, or the bare name if it has none such.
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
