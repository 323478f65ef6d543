//! The name of the consumer group, where the URL gives none.

use crate::api::{Endpoint, Location, Selection, SourceOptions, TransformRules};
use crate::util::text::{label, short_hash};
use serde_json::json;

/// The same for all consumers that fill one target with the same tables in the same shape, and for no others.
///
/// Brokers keep users' offsets under this name, so the text that is hashed is spelt out, and must never change.
/// A new kind of rule may add to that text only when it is in use.
pub fn default_group(target: &dyn Endpoint, options: &SourceOptions) -> String {
    let machine = gethostname::gethostname().display().to_string();
    let on_this_machine =
        |path: std::io::Result<std::path::PathBuf>| format!("{machine} {}", path.unwrap_or_default().display());
    let identity = target.identity();
    let (place, known_by) = match target.location() {
        Location::Servers(hosts) if hosts[0].is_loopback() => (machine.clone(), identity.as_str()),
        Location::Servers(_) => (String::new(), identity.as_str()),
        Location::File(path) => (on_this_machine(std::path::absolute(path)), ""),
        Location::StandardStream => (on_this_machine(std::env::current_dir()), identity.as_str()),
    };
    let Selection { tables, exclude } = options.filter.selection();
    let TransformRules { rename_table, rename_column, exclude_columns, mask_columns, key_check, .. } = &options.rules;
    let text = format!(
        r#"[{},{},{},{},{{"exclude_columns":{},"key_check":{},"mask_columns":{},"rename_column":{},"rename_table":{}}}]"#,
        json!(place),
        json!(known_by),
        json!(tables),
        json!(exclude),
        json!(exclude_columns),
        json!(key_check),
        json!(mask_columns),
        json!(rename_column),
        json!(rename_table),
    );
    format!("rowtide-{}-{}", label(&identity), short_hash(&text))
}
