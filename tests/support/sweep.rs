//! A quick sweep whose figures a test can steer.

use super::Project;

/// Throughput is `$SCRATCH/speed` x `boost` x `conc`, with 0.1% of jitter. The engine's version is `$SCRATCH/version`.
const PIPELINE: &str = r#"
[params]
conc = 1
boost = 1
isl = 128
label = "plain"
verdict = "valid"

[sweep]
conc = [1, 4]

[stages.setup]
run = "echo installed > log"

[stages.server]
kind = "service"
run = """serve() { echo up; exec sleep 600; }
serve --port {{ port }} --boost {{ params.boost }} --label {{ params.label }} --api-key hunter2 --log {{ out }}/log"""
ready = { log = "up" }
probes = ["cat $SCRATCH/version"]

[stages.measure]
kind = "measure"
needs = ["setup", "server"]
run = """
echo >> $SCRATCH/count
speed=$(cat $SCRATCH/speed)
count=$(wc -l < $SCRATCH/count)
echo $(( speed * {{ params.boost }} * {{ params.conc }} * (1000 + count % 3) )) > tokens
echo $count > count"""

[stages.rollup]
run = """
printf '{"verdict": %s, "reasons": [%s], "workload": {"isl": %s}, "settings": {"label": %s}, "figures":
  {"tput_per_gpu": %se-3, "intvty_p90": %s, "ttft_p50_s": %s, "ttft_p99_s": 9, "cache_hit_rate": 0.5, "power_w": 700}}' \
  {{ params.verdict | tojson }} {{ params.label | tojson }} {{ params.isl }} {{ params.label | tojson }} \
  "$(cat {{ stages.measure.out }}/tokens)" {{ 100 // params.conc }} {{ params.conc }} > data.json"""
"#;

/// `more` is appended to the pipeline.
pub fn project(more: &str) -> Project {
    let project = Project::new(&format!("{PIPELINE}{more}"));
    set(&project, "speed", "100");
    set(&project, "version", "engine 1.0");
    project
}

pub fn set(project: &Project, knob: &str, value: &str) {
    std::fs::write(project.scratch.join(knob), value).unwrap();
}
