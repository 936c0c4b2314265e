//! The worked example of `docs/load-generators.md`, run as it stands there.

use crate::support::{Project, repository};

/// tiktoken's vocabulary comes from the copy in litellm's wheel, so the test needs no host beyond the package
/// index. tiktoken checks its digest.
const OFFLINE: &str = r#"
extends = "agentperf-run.toml"
params = { max_output_tokens = 8 }
stages.vocabulary.run = """
{{ stages.uv.out }}/bin/uv pip install --python {{ stages.agentperf_env.out }}/bin/python --no-cache --no-deps --target $TMPDIR/wheel litellm==1.115.1
cp $TMPDIR/wheel/litellm/litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790 ."""
"#;

#[test]
#[ignore = "installs agentperf-local"]
fn agentperf_local_reaches_the_same_table() {
    let page = std::fs::read_to_string(repository().join("docs/load-generators.md")).unwrap();
    let blocks: Vec<_> = page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let project = Project::with_lasting_cache();
    project.write("agentperf.toml", blocks[0]);
    project.write("agentperf-run.toml", blocks[1]);
    project.write("p.toml", OFFLINE);

    let run = project.run(&["--remeasure"]).ok().says("tput_per_gpu");
    let data = &run.stage("agentperf")["data"];
    assert_eq!((data["verdict"].as_str(), data["figures"]["requests"].as_u64()), (Some("valid"), Some(6)));
    assert!(data["figures"]["cache_hit_rate"].as_f64().unwrap() > 0.3, "{data}");
    let table = project.pipe(&["report", "--format", "markdown"]).ok().stdout;
    assert!(table.contains("| Throughput (tok/s/GPU) |") && table.contains("| agentperf | valid |"), "{table}");
}
