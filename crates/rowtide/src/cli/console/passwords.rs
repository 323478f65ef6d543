//! Takes passwords out of whatever is shown.

/// Masks all from the `:` of `user:password@` to the last `@` of the line. A URL may be malformed in any way
/// where it is echoed, so this does not parse one.
pub(super) fn without_passwords(text: &str) -> String {
    let mask = |line: &str| {
        let at = line.rfind('@')?;
        let start = line[..at].find("://").map(|scheme| scheme + 3).or(line[..at].rfind(' ')).unwrap_or(0);
        let colon = start + line[start..at].find(':')?;
        (&line[colon..at] != ":PASSWORD").then(|| format!("{}:***{}", &line[..colon], &line[at..]))
    };
    let masked = |line: &str| without_secret_option(mask(line).unwrap_or_else(|| line.to_owned()));
    text.split('\n').map(masked).collect::<Vec<_>>().join("\n")
}

/// Masks the rest of a line from a URL's option such as `sasl.password=`.
fn without_secret_option(line: String) -> String {
    let is_secret = |name: &str| {
        ["password", "secret", "key.pem", "jaas", "passphrase", "api"].iter().any(|word| name.contains(word))
    };
    let value_start = line.match_indices(['?', '&']).find_map(|(separator, _)| {
        let end = separator + 1 + line[separator + 1..].find(['=', ' ', '?', '&'])?;
        (line[end..].starts_with('=') && is_secret(&line[separator..end].to_lowercase())).then_some(end + 1)
    });
    value_start.map(|start| format!("{}***", &line[..start])).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_masked_in_any_shape_of_url() {
        assert_eq!(without_passwords("bad 'mysql://u:p@s s/x@db/shop'"), "bad 'mysql://u:***@db/shop'");
        assert_eq!(without_passwords("bad kafka://b/t?a=1&sasl.Password=s x"), "bad kafka://b/t?a=1&sasl.Password=***");
        assert_eq!(without_passwords("bad u:secret@db"), "bad u:***@db");
        assert_eq!(without_passwords("db:3306: denied for 'u'@'%'"), "db:3306: denied for 'u'@'%'");
    }
}
