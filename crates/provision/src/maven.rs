//! Artifacts from Maven's repository. They end up in a folder's `lib`.

use crate::{Program, Result, run};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Where Debian and Red Hat keep the certificate authorities that the machine trusts.
const BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Fetches jars, with all that they depend on. Behind a `!` stands one to leave out, and behind a `+` one to add as it is.
pub fn fetch(folder: &Path, artifacts: &[&str]) -> Result<()> {
    let coordinates = |artifact: &str| -> String {
        ["groupId", "artifactId", "version"]
            .iter()
            .zip(artifact.split(':'))
            .map(|(tag, value)| format!("<{tag}>{value}</{tag}>"))
            .collect()
    };
    let marked = |mark: char| artifacts.iter().filter_map(move |artifact| artifact.strip_prefix(mark));
    let exclusions: String =
        marked('!').map(|artifact| format!("<exclusion>{}</exclusion>", coordinates(artifact))).collect();
    let dependency = |artifact: &&str| {
        format!("<dependency>{}<exclusions>{exclusions}</exclusions></dependency>", coordinates(artifact))
    };
    let dependencies: String =
        artifacts.iter().filter(|artifact| !artifact.starts_with(['!', '+'])).map(dependency).collect();
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion>{}<dependencies>{dependencies}</dependencies></project>",
        coordinates("jars:jars:0")
    );
    fs::write(folder.join("pom.xml"), project).map_err(|error| error.to_string())?;
    run_goal(folder, "copy-dependencies", "-DincludeScope=runtime")?;
    marked('+').try_for_each(|artifact| run_goal(folder, "copy", &format!("-Dartifact={artifact}")))
}

/// Fetches an archive and unpacks it.
pub fn unpack(folder: &Path, archive: &str) -> Result<()> {
    run_goal(folder, "unpack", &format!("-Dartifact={archive}"))
}

fn run_goal(folder: &Path, goal: &str, option: &str) -> Result<()> {
    let mut command = Command::new(Program::Maven.path("mvn")?);
    command.env("JAVA_HOME", Program::java_home()?).current_dir(folder);
    if let Some(trust) = trust_the_machines_authorities(folder)? {
        // The user's own options come last, and so win.
        command.env("MAVEN_OPTS", format!("{trust} {}", env::var("MAVEN_OPTS").unwrap_or_default()));
    }
    command.args(["-B", "-q", &format!("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:{goal}"), option]);
    run(command.arg(format!("-DoutputDirectory={}", folder.join("lib").display())))
}

/// A JDK from the cache has its own list of authorities, which lacks that of a company's proxy or mirror. This writes
/// the machine's list into `folder`, and returns the options that make a JVM started there use it.
fn trust_the_machines_authorities(folder: &Path) -> Result<Option<String>> {
    const STORE: &str = "authorities.p12";
    // The format asks for one, though the store holds no secret.
    const PASSWORD: &str = "public";
    let mut bundles = env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter().chain(BUNDLES.map(PathBuf::from));
    let Some((jdk, bundle)) = Program::Jdk.install()?.zip(bundles.find(|bundle| bundle.is_file())) else {
        return Ok(None);
    };
    let converter = concat!(env!("CARGO_MANIFEST_DIR"), "/java/TrustStore.java");
    run(Command::new(jdk.join("bin/java")).arg(converter).arg(bundle).arg(folder.join(STORE)).arg(PASSWORD))?;
    Ok(Some(format!("-Djavax.net.ssl.trustStore={STORE} -Djavax.net.ssl.trustStorePassword={PASSWORD}")))
}
