//! The programs that build, install and drive the servers. Each is taken from PATH, or else from conda-forge.

use crate::cache::{install, is_installed};
use crate::command::output;
use crate::{Result, cache, conda, on_path};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// Kafka needs 17. HBase and the older search servers need the security manager, which later JDKs have lost.
const JDK_VERSIONS: RangeInclusive<u32> = 17..=21;

/// Firefox's package does not name the libraries that it needs.
const FIREFOX: &[&str] = &["firefox", "geckodriver", "gtk3", "alsa-lib", "dbus", "xorg-libxtst"];

/// A program, or a few that come together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// `java` and `javac`.
    Jdk,
    /// `mvn`, which fetches the servers that are written in Java.
    Maven,
    /// `go`, which builds NSQ.
    Go,
    /// `make`, which builds Kafka's client.
    Make,
    /// `openssl`, which makes certificates.
    OpenSsl,
    /// OpenSSL's headers and static libraries, for Kafka's client. The machine's own are found with `pkg-config`.
    OpenSslHeaders,
    /// `setsid` and `setpriv`.
    UtilLinux,
    /// Firefox and `geckodriver`. They always come from conda-forge, so that their versions fit each other.
    Firefox,
}

/// A Chromium on PATH, which spares the download of Firefox.
pub fn chromium() -> Option<PathBuf> {
    ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path)
}

impl Program {
    /// Its name, which is that of its folder in the cache, and its packages.
    fn recipe(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Jdk => ("jdk", &["openjdk=17"]),
            Self::Maven => ("maven", &["maven=3.9", "openjdk=17"]),
            Self::Go => ("go", &["go-nocgo"]),
            Self::Make => ("make", &["make"]),
            Self::OpenSsl => ("openssl", &["openssl=3"]),
            Self::OpenSslHeaders => ("openssl-headers", &["libopenssl-static=3"]),
            Self::UtilLinux => ("util-linux", &["util-linux"]),
            Self::Firefox => ("firefox", FIREFOX),
        }
    }

    fn folder(self) -> PathBuf {
        cache().join("programs").join(self.recipe().0)
    }

    fn is_on_machine(self) -> bool {
        let has = |programs: &[&str]| programs.iter().all(|program| on_path(program).is_some());
        match self {
            Self::Jdk => has(&["java"]) && jdk_version().is_some_and(|version| JDK_VERSIONS.contains(&version)),
            Self::Maven => has(&["mvn"]),
            Self::OpenSslHeaders => {
                !output(Command::new("pkg-config").args(["--modversion", "openssl"])).trim().is_empty()
            }
            Self::UtilLinux => has(&["setsid", "setpriv"]),
            Self::Firefox => false,
            Self::Go | Self::Make | Self::OpenSsl => has(&[self.recipe().0]),
        }
    }

    /// Says what the machine lacks to have this program.
    pub fn check(self) -> Result<()> {
        if is_installed(&self.folder()) || self.is_on_machine() {
            return Ok(());
        }
        conda::client().map(drop).map_err(|remedy| format!("{}: {remedy}", self.recipe().0))
    }

    /// Installs it, unless the machine has it. Returns its folder in the cache, or `None` for the machine's own.
    pub fn install(self) -> Result<Option<PathBuf>> {
        if self.is_on_machine() {
            return Ok(None);
        }
        self.check()?;
        let folder = self.folder();
        install(&folder, || conda::create(&folder, self.recipe().1))?;
        Ok(Some(folder))
    }

    /// Installs it if need be, and returns the path of one of its executables.
    pub fn path(self, executable: &str) -> Result<PathBuf> {
        match self.install()? {
            Some(folder) => Ok(folder.join("bin").join(executable)),
            None => on_path(executable).ok_or_else(|| format!("PATH has no {executable}")),
        }
    }

    /// The folder of the JDK, as `JAVA_HOME` names it.
    pub fn java_home() -> Result<PathBuf> {
        let java = Self::Jdk.path("java")?;
        // The `java` on PATH may be a script that picks a JDK, so only it can tell.
        let settings = Command::new(&java).args(["-XshowSettings:properties", "-version"]).output();
        let settings = settings.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()).unwrap_or_default();
        let home = settings.lines().find_map(|line| line.trim().strip_prefix("java.home = "));
        home.map(PathBuf::from).ok_or_else(|| format!("{} does not run", java.display()))
    }
}

/// That of the `javac` on PATH. Asking starts a JVM, so it is done once.
fn jdk_version() -> Option<u32> {
    static VERSION: LazyLock<Option<u32>> = LazyLock::new(|| {
        let printed = output(Command::new("javac").arg("-version"));
        printed.strip_prefix("javac ")?.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    });
    *VERSION
}
