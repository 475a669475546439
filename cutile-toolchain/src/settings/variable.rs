//! One environment variable that holds a setting.

use super::Environment;

/// A variable whose text is parsed, without regard to case or surrounding space.
pub struct Variable<T> {
    /// Its name.
    pub name: &'static str,
    /// The values that it may have, in words, for an error.
    pub accepts: &'static str,
    /// Reads its text, trimmed and in lower case.
    pub parse: fn(&str) -> Option<T>,
}

impl Variable<bool> {
    /// One that turns something on or off.
    pub const fn switch(name: &'static str) -> Self {
        Self {
            name,
            accepts: "`1`, `true`, `yes` or `on`, and `0`, `false`, `no` or `off`",
            parse: |text| match text {
                "1" | "true" | "yes" | "on" => Some(true),
                "0" | "false" | "no" | "off" => Some(false),
                _ => None,
            },
        }
    }
}

impl<T> Variable<T> {
    /// Its value, unless it is unset or empty.
    pub fn read(&self, env: &Environment) -> Result<Option<T>, SettingError> {
        let Some(value) = env.get(self.name) else { return Ok(None) };
        let value = value.to_string_lossy().into_owned();
        match (self.parse)(&value.trim().to_ascii_lowercase()) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(self.error(value)),
        }
    }

    pub(super) fn error(&self, value: String) -> SettingError {
        SettingError { variable: self.name, value, accepts: self.accepts }
    }
}

/// An environment variable with a value that means nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} is {value:?}, but it accepts {accepts}")]
#[non_exhaustive]
pub struct SettingError {
    /// The name of the variable.
    pub variable: &'static str,
    /// Its value.
    pub value: String,
    /// The values that it may have.
    pub accepts: &'static str,
}
