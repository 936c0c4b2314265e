//! `pipe trace`.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Ended, Project, fixture};

fn mooncake() -> String {
    std::fs::read_to_string(fixture("inputs/moon.jsonl")).unwrap()
}

fn sizes(project: &Project, args: &[&str]) -> Value {
    project.pipe(&[&["trace", "--json"], args].concat()).ok().json()
}

fn pick(value: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| value[name].clone()).collect()
}

/// The first session has turns of 117+15, 197+7, 115+13 and 160+16 tokens.
#[test]
fn the_turns_of_a_session_accumulate() {
    let project = Project::empty();
    project.write("t.jsonl", &mooncake());
    let first = sizes(&project, &["t.jsonl#4"]);
    assert_eq!(pick(&first, &["requests", "sessions", "max_context", "block_size"]), json!([4, 1, 640, 64]));
    assert_eq!(first["best_cache_hit_rate"], (132.0 + 336.0 + 464.0) / (117.0 + 329.0 + 451.0 + 624.0));

    let over = project.pipe(&["trace", "t.jsonl#4", "--window", "400", "--json"]).exits(1);
    assert_eq!(pick(&over.json(), &["over_window", "sessions_over_window"]), json!([2, 1]));
    over.says("2 of 4 requests are over").says("a window of 816 would do");
}

#[test]
fn the_window_that_is_named_is_the_smallest_that_passes() {
    let project = Project::empty();
    project.write("t.jsonl", &mooncake());
    let check = |args: &[&str]| project.pipe(&[&["trace", "t.jsonl#4", "--window"], args].concat());
    check(&["640"]).ok();
    check(&["639"]).exits(1);
    check(&["815", "--allow-for-template"]).exits(1).says("no room for the chat template");
    check(&["816", "--allow-for-template"]).ok();
}

#[test]
fn a_file_as_people_save_it_gives_the_same_figures_and_copy() {
    let project = Project::empty();
    let renamed = mooncake().replace("\"s", "\"会话é").replace("\"会话éession_id", "\"session_id");
    project.write("clean.jsonl", &mooncake());
    project.write("saved #1.jsonl", &format!("\u{feff}\r\n{} \r\n", renamed.replace('\n', "\r\n\r\n")));
    assert_eq!(sizes(&project, &["saved #1.jsonl", "--out", "out"]), sizes(&project, &["clean.jsonl"]));
    assert_eq!(project.read("out/trace.jsonl"), renamed);
    assert_eq!(sizes(&project, &["saved #1.jsonl#6"]), sizes(&project, &["clean.jsonl#6"]));
}

#[test]
fn a_trace_from_a_pipe_is_copied_whole() {
    let project = Project::empty();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(mooncake().as_bytes()).unwrap();
    drop(writer);
    Ended::from(project.command(&["trace", "/dev/stdin", "--out", "out"]).stdin(reader).output().unwrap()).ok();
    assert_eq!(project.read("out/trace.jsonl"), mooncake());
}

#[test]
fn bad_input_is_refused_by_line() {
    let project = Project::empty();
    for (line, cause) in [
        (r#"{"input_length": 5"#, "line 26 is not a mooncake_trace record: EOF"),
        (r#"{"input_length": -5}"#, "line 26 is not a mooncake_trace record: -5 is not a number of tokens"),
        (r#"{"input_length": 5, "session_id": 7}"#, "line 26 is not a mooncake_trace record: invalid type"),
        (r#"{"text_input": "hi"}"#, "line 26 has no input_length"),
        ("[null, 5, 5, null]", "line 26 is not a mooncake_trace record: it is not a JSON object"),
    ] {
        project.write("t.jsonl", &format!("{}\n{line}\nalso bad\n", mooncake()));
        project.pipe(&["trace", "t.jsonl"]).exits(2).says("t.jsonl").says(cause);
        project.pipe(&["trace", "t.jsonl#24"]).ok();
    }
    project.pipe(&["trace", "t.jsonl#0"]).exits(2).says("#0 is not a number of records");
    project.write("empty.jsonl", "\n");
    project.pipe(&["trace", "empty.jsonl"]).exits(2).says("holds no requests");
    project.write("list.json", r#"[{"input_length": 5}]"#);
    project.pipe(&["trace", "list.json"]).exits(2).says("it is a JSON list");
}

fn weka(id: &str, last_prompt: u64) -> String {
    let subagent = json!({"type": "subagent", "requests": [{"in": 40, "out": 900, "hash_ids": [1, 7]}]});
    let requests = json!([
        {"in": 35, "out": 5, "hash_ids": [1, 2]},
        subagent,
        {"in": last_prompt, "out": 9, "hash_ids": [1, 2, 3]},
    ]);
    json!({"id": id, "block_size": 16, "hash_id_scope": "local", "requests": requests}).to_string()
}

#[test]
fn weka_traces_count_subagents_and_share_no_blocks() {
    let project = Project::empty();
    project.write("weka/a.json", &format!("\u{feff}{}\r\n", weka("a", 50)));
    project.write("weka/b.json", &weka("b", 2000));
    project.write("both.jsonl", &format!("{}\n\n{}\n", weka("a", 50), weka("b", 2000)));
    let folder = sizes(&project, &["weka"]);
    assert_eq!(pick(&folder, &["kind", "requests", "sessions", "max_context"]), json!(["weka_trace", 6, 2, 2009]));
    assert_eq!(folder["best_cache_hit_rate"], 2.0 * (16.0 + 32.0) / (125.0 + 2075.0));
    assert_eq!(sizes(&project, &["both.jsonl"]), folder);
    assert_eq!(sizes(&project, &["weka#1"]), sizes(&project, &["weka/a.json"]));
    assert_eq!(sizes(&project, &["weka#1"])["max_context"], 940);

    project.write("weka/c.json", &weka("a", 50));
    project.pipe(&["trace", "weka"]).exits(2).says("two traces have the id \"a\"");
}

#[test]
fn sessions_that_do_not_fit_can_be_dropped_and_are_counted() {
    let project = Project::empty();
    // The second fits without its chat template, so AIPerf would keep it and the server would reject it.
    project.write("t.jsonl", &[weka("a", 3000), weka("b", 1990), weka("c", 50)].join("\n"));
    let drop = |window, out| {
        project.pipe(&["trace", "t.jsonl", "--window", window, "--allow-for-template", "--drop-unfit", "--out", out])
    };
    drop("2000", "out").ok();
    let data: Value = serde_json::from_str(&project.read("out/data.json")).unwrap();
    assert_eq!(pick(&data, &["dropped", "sessions", "requests", "path"]), json!([2, 1, 3, "traces"]));
    assert_eq!(project.read("out/traces/0000002.json"), weka("c", 50));
    drop("2000", "out").exits(2).says("exists already");
    drop("100", "none").exits(1).says("a window of 3153 would do");
}
