//! The `printf` formats of `print`.

/// The characters that end a conversion.
const SPECIFIERS: &str = "diuoxXeEfFgGaAcsSpn%";

/// The conversions of `format` that take an argument, each from its `%` to its final letter.
/// `None` if one has no end.
pub(crate) fn conversions(format: &str) -> Option<Vec<&str>> {
    let mut found = Vec::new();
    let mut rest = format;
    while let Some(start) = rest.find('%') {
        rest = &rest[start..];
        let options = rest[1..].find(|c| SPECIFIERS.contains(c))?;
        let (conversion, after) = rest.split_at("%".len() + options + 1);
        if conversion != "%%" {
            found.push(conversion);
        }
        rest = after;
    }
    Some(found)
}
