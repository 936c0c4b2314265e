//! What each member of a trial is given before it starts: a folder, a port and its share of the leased GPUs.

use camino::Utf8Path;

use super::ready::free_port;
use super::{Keyed, gpu_count};
use crate::pipeline::stage::Stage;
use crate::render::Live;
use crate::template::Mention;

pub fn assign(keyed: &Keyed, attempt: &Utf8Path, mut gpus: &[String]) -> anyhow::Result<Vec<Live>> {
    let trial = &keyed.unit.trial;
    let mut lives: Vec<Live> = Vec::new();
    for (member, (stage, spec)) in trial.members.iter().zip(&keyed.rendered.specs).enumerate() {
        let folder = attempt.join(trial.folder_of(member));
        let out = folder.join("out");
        std::fs::create_dir_all(&out).map_err(|error| anyhow::anyhow!("{}: {error}", crate::places::cache_advice()))?;
        let port = match spec.port {
            Some(port) => port.into(),
            None if trial.members.len() > 1 || mentions_port(stage) => {
                free_port(&lives.iter().map(|live| live.port).collect::<Vec<_>>())?
            }
            None => 0,
        };
        let own = gpus.split_off(..gpu_count(std::slice::from_ref(spec))).expect("the lease is for all members");
        lives.push(Live {
            out: out.into(),
            log: folder.join("log").into(),
            port,
            url: format!("http://127.0.0.1:{port}"),
            gpus: own.to_vec(),
        });
    }
    Ok(lives)
}

pub fn mentions_port(stage: &Stage) -> bool {
    stage.mentions.iter().any(|mentioned| matches!(mentioned.what, Mention::Port))
}
