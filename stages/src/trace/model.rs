//! The context window that an engine gives a model when it is told none.

use camino::Utf8Path;
use serde_json::Value;

/// `None` if the model does not state one. `overrides` is what the engine is told to lay over the model's config.
pub fn window(folder: &Utf8Path, overrides: &Value) -> anyhow::Result<Option<u64>> {
    anyhow::ensure!(folder.is_dir(), "{folder} is not a model's folder");
    let path = folder.join("config.json");
    let mut config = if path.exists() { crate::text::read_json(&path)? } else { Value::Null };
    if !overrides.is_null() {
        crate::values::merge(&mut config, overrides);
    }
    Ok(stated_window(&config))
}

fn stated_window(config: &Value) -> Option<u64> {
    let config = config.get("text_config").filter(|text| text.is_object()).unwrap_or(config);
    let positions = config["max_position_embeddings"].as_f64().or(config["n_positions"].as_f64())?;
    let rope = config.get("rope_parameters").filter(|rope| rope.is_object()).unwrap_or(&config["rope_scaling"]);
    let kind = rope["rope_type"].as_str().or(rope["type"].as_str());
    // In these, the factor does not lead from a stated length to the window.
    let is_gemma3 = config["model_type"].as_str().is_some_and(|name| name.starts_with("gemma3"));
    if is_gemma3 || matches!(kind, Some("llama3" | "longrope" | "su")) {
        return Some(positions as u64);
    }
    // Some models state the length before scaling, and others the length after it.
    let unscaled = rope["original_max_position_embeddings"].as_f64().unwrap_or(positions);
    Some(positions.max(unscaled * rope["factor"].as_f64().unwrap_or(1.0)) as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rope_scaling_counts_once() {
        let window = |positions: u64, kind: &str, factor: u64, original: u64| {
            let rope = json!({"rope_type": kind, "factor": factor, "original_max_position_embeddings": original});
            stated_window(&json!({"max_position_embeddings": positions, "rope_scaling": rope}))
        };
        assert_eq!(window(32768, "yarn", 4, 32768), Some(131072));
        assert_eq!(window(163840, "yarn", 40, 4096), Some(163840));
        assert_eq!(window(131072, "llama3", 32, 8192), Some(131072));
        let rope = json!({"rope_type": "linear", "factor": 8.0});
        let gemma = json!({"model_type": "gemma3_text", "max_position_embeddings": 131072, "rope_scaling": rope});
        assert_eq!(stated_window(&json!({"text_config": gemma})), Some(131072));
        assert_eq!(stated_window(&json!({})), None);
    }
}
