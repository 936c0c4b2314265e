//! Random graphs under random edits: the cache never changes a result.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::{Ended, Project};

struct Stage {
    inputs: Vec<usize>,
    file: Option<usize>,
    param: Option<usize>,
    salt: u8,
    /// Keeps little of its input, so that many edits leave its output as it was.
    lossy: bool,
    extra: &'static str,
}

fn random_stage(random: &mut Rng, index: usize) -> Stage {
    Stage {
        inputs: (0..index).filter(|_| random.usize(..index) < 2).collect(),
        file: random.bool().then(|| random.usize(..3)),
        param: random.bool().then(|| random.usize(..2)),
        salt: random.u8(..3),
        lossy: random.u8(..3) == 0,
        extra: random.choice(["", "", "", "cache = false", "fingerprint = 'inputs'", "kind = 'measure'"]).unwrap(),
    }
}

fn pipeline(stages: &[Stage]) -> String {
    let mut text = "[params]\np0 = 0\np1 = 0\n[sweep]\np1 = [0, 1]\n".to_owned();
    for (index, stage) in stages.iter().enumerate() {
        let mut reads: Vec<_> =
            stage.inputs.iter().map(|input| format!("cat {{{{ stages.s{input}.out }}}}/x")).collect();
        reads.extend(stage.file.map(|file| format!("cat {{{{ file('f{file}') }}}}")));
        reads.extend(stage.param.map(|param| format!("echo {{{{ params.p{param} }}}}")));
        reads.push(format!("echo {}", stage.salt));
        let filter = if stage.lossy { "cksum | cut -c1" } else { "cksum" };
        text += &format!("[stages.s{index}]\nrun = \"({}) | {filter} > x\"\n{}\n", reads.join("; "), stage.extra);
    }
    text
}

fn kept(project: &Project, run: &Ended) -> BTreeMap<String, String> {
    let record = run.json();
    let kept = record["stages"].as_array().unwrap().iter().filter_map(|stage| stage["kept"].as_str());
    kept.map(|kept| (kept.to_owned(), project.read(run.results().join(kept).join("x")))).collect()
}

#[test]
fn the_incremental_result_equals_a_clean_one() {
    let (mut hits, mut reruns) = (0, 0);
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut stages: Vec<_> = (0..7).map(|index| random_stage(&mut random, index)).collect();
        let (project, mut p0) = (Project::empty(), 0);
        (0..3).for_each(|file| project.write(&format!("f{file}"), "0"));
        let mut outs: Vec<String> = Vec::new();
        for step in 0..8 {
            let index = random.usize(..stages.len());
            match random.u8(..6) {
                0 | 1 => project.write(&format!("f{}", random.u8(..3)), &random.u8(..3).to_string()),
                2 => stages[index] = random_stage(&mut random, index),
                3 => p0 = random.u8(..3),
                4 => drop(project.pipe(&["cache", "gc", "--max-size", &format!("{}K", random.u8(..))]).ok()),
                _ => drop(random.choice(&outs).map(|out| std::fs::write(format!("{out}/x"), "damage"))),
            }
            project.write("p.toml", &pipeline(&stages));
            let args = ["run", "p.toml", "--json", "--set", &format!("p0={p0}")];
            let incremental = project.pipe(&args).ok();
            let clean = Ended::from(
                project
                    .command(&args)
                    .env("PIPE_CACHE_DIR", project.scratch.join(format!("clean{step}")))
                    .output()
                    .unwrap(),
            )
            .ok();
            assert_eq!(kept(&project, &incremental), kept(&project, &clean), "seed {seed}, step {step}");
            outs = incremental.json()["stages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|stage| stage["out"].as_str().unwrap().into())
                .collect();
            hits += incremental.with_status("cached").len();
            reruns += if step > 0 { incremental.ran().len() } else { 0 };
        }
    }
    assert!(hits > 100 && reruns > 30, "the edits must give both: {hits} hits, {reruns} reruns");
}
