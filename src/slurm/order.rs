//! What a job is told, what it answers, and the job's own side.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use camino::Utf8Path;
use pipe_cache::{Digest, Ingredients};
use serde::{Deserialize, Serialize};

use crate::graph::UnitId;
use crate::host::Description;
use crate::pipeline::source::{Snapshot, Sources};
use crate::render::Upstream;
use crate::run::{self, Attempted, Context, Engine, Options, Ran, Reuse, Role};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub format: u32,
    pub options: Options,
    pub sources: Snapshot,
    pub unit: UnitId,
    pub upstream: Arc<Upstream>,
    /// Without the node's, which only the job can know.
    pub ingredients: Ingredients,
    /// The names that `pass_env` matched where the job was submitted.
    pub passed: Vec<String>,
    /// What the partition's nodes were last found to be.
    pub expected_node: Option<Description>,
    pub exclusive: bool,
    pub reuse: Reuse,
}

impl Order {
    pub const FILE: &str = "order.json";
    pub const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub node: Description,
    pub key: Digest,
    /// Absent if the node was not of the expected kind.
    pub attempted: Option<Attempted>,
}

impl Answer {
    pub const FILE: &str = "answer.json";
}

/// `pipe slurm-job FOLDER`.
pub fn carry_out(folder: &Utf8Path) -> anyhow::Result<ExitCode> {
    let order: Order = serde_json::from_slice(&std::fs::read(folder.join(Order::FILE))?)
        .context("another version of pipe submitted this job")?;
    anyhow::ensure!(order.format == Order::FORMAT, "another version of pipe submitted this job");
    crate::process::environment::pass_only(order.passed);
    let options = Options { gpus: None, ..order.options };
    let checked = options.check(Sources::from_snapshot(order.sources))?;
    let role = Role::Job { folder: folder.to_owned(), exclusive: order.exclusive };
    let context: &'static Context = Box::leak(Box::new(Context::new(checked.graph, options, role)?));
    let engine = Engine::new(context, checked.rendered);
    let (key, attempted) = run::block_on(async {
        let keyed = engine.key_given(order.unit, &order.upstream).await?;
        let key = keyed.key;
        let attempted = if keyed.portable.key() != order.ingredients.key() {
            let change = keyed.portable.explain(&order.ingredients);
            let node = &context.host().name;
            let error = anyhow::anyhow!("is not the same on node {node} as when it was submitted: {change}");
            Some(Attempted::Ran(Ran::failed(&keyed, error)))
        } else if order.expected_node.is_some_and(|expected| expected.difference(context.host()).is_some()) {
            None
        } else {
            let attempt =
                move || run::attempt(context, &keyed, order.reuse, &context.progress.line(&keyed.unit.id(), "", None));
            Some(run::on_thread(attempt).await)
        };
        anyhow::Ok((key, attempted))
    })??;
    context.pool.shut_down();
    let answer = Answer { node: context.host().clone(), key, attempted };
    pipe_cache::write_atomically(&folder.join(Answer::FILE), &serde_json::to_vec(&answer)?)?;
    Ok(ExitCode::SUCCESS)
}
