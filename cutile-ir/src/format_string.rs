//! The `printf` formats of `print`.

/// The conversions of `format` that take an argument, each from its `%` to its final letter.
/// `None` if one has no end.
pub(crate) fn conversions(format: &str) -> Option<Vec<&str>> {
    let mut found = Vec::new();
    let mut rest = format;
    while let Some(start) = rest.find('%') {
        let end = start + 2 + rest[start + 1..].find(|c| "diuoxXeEfFgGaAcsSpn%".contains(c))?;
        if &rest[start..end] != "%%" {
            found.push(&rest[start..end]);
        }
        rest = &rest[end..];
    }
    Some(found)
}
