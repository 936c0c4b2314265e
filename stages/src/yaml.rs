//! Reading other tools' YAML files.

use anyhow::{Context, ensure};
use camino::Utf8Path;
use serde::de::DeserializeOwned;

/// InferenceX's largest master config is a fortieth of this.
const MAX_BYTES: u64 = 16 << 20;

pub fn read<T: DeserializeOwned>(path: &Utf8Path) -> anyhow::Result<T> {
    let size = path.metadata().with_context(|| format!("cannot read {path}"))?.len();
    ensure!(size <= MAX_BYTES, "{path} is larger than the limit of 16 MiB");
    // Most values here end up as a variable or an argument, where `n` must not become `false`, nor `010` a number.
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true };
    serde_saphyr::from_str_with_options(&crate::text::read(path)?, options)
        .with_context(|| format!("cannot parse {path}"))
}
