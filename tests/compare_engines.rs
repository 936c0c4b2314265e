//! One trace against two real engines.

use crate::support::Project;

#[test]
#[ignore = "installs transformers and PyTorch"]
fn two_engines_get_one_workload_and_their_settings_side_by_side() {
    let project = Project::with_lasting_cache();
    let run = project.pipe(&["run", "builtin:compare-engines", "--json", "--remeasure", "--set", "traces=#6"]).ok();
    let comparison = project.pipe(&["compare", "--by", "engine", "--json"]).ok().json();
    let point = &comparison["points"][0];
    assert!(point["excluded"].is_null() && point["figures"][0]["change"].is_number(), "{point}");
    let differs = |what: &str| point["differences"].as_array().unwrap().iter().any(|found| found["what"] == what);
    assert!(differs("settings.--parallel") && differs("settings.--dtype"), "{point}");
    let page = project.read(run.results().join("report.html"));
    assert!(page.contains("<th>engine=llama</th><th>engine=transformers</th>"));
}
