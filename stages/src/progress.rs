//! Telling the engine how far a stage has got. Outside a stage, nothing is told.

/// Appends a line to `$PIPE_PROGRESS`, whose last line the engine shows.
pub fn report(phase: &str, requests_done: Option<u64>) {
    use std::io::Write;
    let Some(path) = std::env::var_os("PIPE_PROGRESS") else { return };
    let line = format!("{}\n", serde_json::json!({ "phase": phase, "done": requests_done }));
    // Progress is a courtesy, so it never fails a stage.
    let _ = std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(line.as_bytes()));
}

/// Lets the engine stop this stage's services. If that cannot be said, they are stopped when it ends.
pub fn release_services() {
    std::env::var_os("PIPE_RELEASE").map(std::fs::File::create);
}
