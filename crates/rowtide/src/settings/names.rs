//! Names that are derived from the settings, so that the same settings find the same state and the same group.

use super::{Endpoint, HBaseUrl, MySqlUrl, QueueUrl, SearchUrl, Selection, Settings};
use sha2::{Digest, Sha256};

impl Settings {
    /// The same for all consumers that fill one target with the same tables in the same shape, and for no others.
    pub fn default_group(&self) -> String {
        let is_local = |hosts: &[rowtide_net::Host]| {
            hosts[0].name == "localhost" || hosts[0].name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        let machine = gethostname::gethostname();
        let place = match &self.to {
            Endpoint::MySql(MySqlUrl { hosts, .. })
            | Endpoint::Queue(QueueUrl { hosts, .. })
            | Endpoint::Search(SearchUrl { hosts, .. })
            | Endpoint::HBase(HBaseUrl { hosts, .. })
                if !is_local(hosts) =>
            {
                String::new()
            }
            Endpoint::Sqlite(path) | Endpoint::Lines(path) => {
                format!("{} {}", machine.display(), std::path::absolute(path).unwrap_or_default().display())
            }
            Endpoint::Standard => {
                format!("{} {}", machine.display(), std::env::current_dir().unwrap_or_default().display())
            }
            _ => machine.display().to_string(),
        };
        let (target, Selection { tables, exclude }) = (self.to.identity(), self.filter.selection());
        let known_by = if matches!(self.to, Endpoint::Sqlite(_) | Endpoint::Lines(_)) { "" } else { &target };
        format!(
            "rowtide-{}-{}",
            label(&target),
            short_hash(&serde_json::json!([place, known_by, tables, exclude, self.shape.rules()]).to_string())
        )
    }
}

pub(super) fn label(identity: &str) -> String {
    let last = identity.rsplit(['/', ':', '=']).next().unwrap_or_default();
    last.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' }).take(24).collect()
}

pub(super) fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}
