//! Kubernetes' rules for names and keys. Each error says what a good one looks like.

pub(crate) type Rule = fn(&str) -> Result<(), &'static str>;

fn ensure(holds: bool, why: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(why) }
}

fn lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Starts and ends with an `edge` character, with those or `inner` ones between.
fn word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

pub(crate) fn dns_label(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 63, "must be no more than 63 characters")?;
    ensure(
        word(text, lower_alphanumeric, "-"),
        "must consist of lower case letters, digits and '-', and start and end with a letter or digit",
    )
}

pub(crate) fn dns_subdomain(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 253, "must be no more than 253 characters")?;
    ensure(
        text.split('.').all(|label| word(label, lower_alphanumeric, "-")),
        "must consist of lower case letters, digits, '-' and '.', and start and end with a letter or digit",
    )
}

pub fn service_name(text: &str) -> Result<(), &'static str> {
    dns_label(text)?;
    ensure(text.starts_with(|c: char| c.is_ascii_lowercase()), "must start with a letter")
}

/// Any name that can be one segment of a URL's path.
pub(crate) fn path_segment(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 512, "must be no more than 512 characters")?;
    ensure(
        !matches!(text, "." | "..") && !text.contains(|c: char| c.is_control() || "/%".contains(c)),
        "may not be '.' or '..', or contain '/', '%' or control characters",
    )
}

pub(crate) fn label_key(text: &str) -> Result<(), &'static str> {
    let name = match text.split_once('/') {
        Some((prefix, name)) => {
            ensure(
                dns_subdomain(prefix).is_ok(),
                "the part before '/' must be a lower case DNS name",
            )?;
            name
        }
        None => text,
    };
    ensure(!name.is_empty(), "the key's name must not be empty")?;
    label_value(name)
}

pub(crate) fn annotation_key(text: &str) -> Result<(), &'static str> {
    label_key(&text.to_ascii_lowercase())
}

pub fn is_label(key: &str, value: &str) -> bool {
    label_key(key).and(label_value(value)).is_ok()
}

pub(crate) fn label_value(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 63, "must be no more than 63 characters")?;
    ensure(
        text.is_empty() || word(text, |c| c.is_ascii_alphanumeric(), "-_."),
        "must consist of letters, digits, '-', '_' and '.', and start and end with a letter or digit",
    )
}

/// A key of a ConfigMap or Secret, which becomes a file's name.
pub(crate) fn data_key(text: &str) -> Result<(), &'static str> {
    ensure(text.len() <= 253, "must be no more than 253 characters")?;
    ensure(
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        "a key must consist of letters, digits, '-', '_' and '.'",
    )?;
    ensure(text != "." && !text.starts_with(".."), "a key must not be '.' or start with '..'")
}

pub(crate) fn port_name(text: &str) -> Result<(), &'static str> {
    ensure(
        text.contains(|c: char| !c.is_ascii_digit()),
        "a port's name must contain a letter; write a port's number without quotes",
    )?;
    ensure(text.len() <= 15, "must be no more than 15 characters")?;
    dns_label(text)?;
    ensure(text.contains(|c: char| c.is_ascii_lowercase()), "must contain a letter")?;
    ensure(!text.contains("--"), "must not contain consecutive hyphens")
}

pub(crate) fn env_name(text: &str) -> Result<(), &'static str> {
    ensure(
        text.chars().all(|c| matches!(c, ' '..='~') && c != '='),
        "must consist of printable ASCII characters other than '='",
    )
}

pub(crate) fn header_name(text: &str) -> Result<(), &'static str> {
    ensure(
        text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "an HTTP header's name must consist of letters, digits and '-'",
    )
}

pub(crate) fn one_line(text: &str) -> Result<(), &'static str> {
    ensure(
        !text.contains(|c: char| c.is_control() && c != '\t'),
        "must not contain line breaks or control characters",
    )
}

pub(crate) fn no_backsteps(text: &str) -> Result<(), &'static str> {
    one_line(text)?;
    ensure(text.split('/').all(|part| part != ".."), "must not contain '..'")
}

pub(crate) fn absolute_path(text: &str) -> Result<(), &'static str> {
    ensure(text.starts_with('/'), "must be an absolute path")?;
    no_backsteps(text)
}

pub(crate) fn relative_path(text: &str) -> Result<(), &'static str> {
    ensure(!text.starts_with('/'), "must be a relative path")?;
    no_backsteps(text)
}

/// A file in a projected volume, where names that start with `..` are kept for atomic updates.
pub(crate) fn projected_path(text: &str) -> Result<(), &'static str> {
    relative_path(text)?;
    ensure(!text.starts_with(".."), "must not start with '..'")
}
