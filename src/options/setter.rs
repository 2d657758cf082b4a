//! What the methods of the builders take.

use std::path::{Path, PathBuf};

/// A value for a setting of the type `T`: `T` itself, the value inside an `Option`, a `&str` for a
/// `String`, or an array for a `Vec`.
pub trait IntoSetting<T> {
    /// The setting's value.
    fn into_setting(self) -> T;
}

impl<T> IntoSetting<T> for T {
    fn into_setting(self) -> T {
        self
    }
}

impl<T> IntoSetting<Option<T>> for T {
    fn into_setting(self) -> Option<T> {
        Some(self)
    }
}

impl IntoSetting<String> for &str {
    fn into_setting(self) -> String {
        self.into()
    }
}

impl IntoSetting<Option<String>> for &str {
    fn into_setting(self) -> Option<String> {
        Some(self.into())
    }
}

impl IntoSetting<Option<PathBuf>> for &Path {
    fn into_setting(self) -> Option<PathBuf> {
        Some(self.into())
    }
}

impl<T, Item: Into<T>, const N: usize> IntoSetting<Vec<T>> for [Item; N] {
    fn into_setting(self) -> Vec<T> {
        self.map(Into::into).into()
    }
}
