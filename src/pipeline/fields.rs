//! Every key of a pipeline file, once. The check for unknown keys and `pipe schema` both come from here.

use super::node::Table;
use super::problem::Problems;

#[derive(Clone, Copy)]
pub enum Takes {
    Text,
    Texts,
    Flag,
    Count,
    Duration,
    Command,
    Commands,
    OneOf(&'static [&'static str]),
    /// Any keys.
    Table,
    /// A table, or a list of them.
    Tables,
    Keys(&'static [Field]),
    /// Any names, each holding these keys.
    Named(&'static [Field]),
}

pub struct Field {
    pub name: &'static str,
    pub takes: Takes,
    pub doc: &'static str,
}

const fn field(name: &'static str, takes: Takes, doc: &'static str) -> Field {
    Field { name, takes, doc }
}

pub const PIPELINE: &[Field] = &[
    field("description", Takes::Text, "What this pipeline is for"),
    field("extends", Takes::Texts, "Files, or builtin:NAME, that this one is merged over"),
    field("params", Takes::Table, "Values that templates read, typed by their defaults"),
    field("presets", Takes::Table, "Named sets of params, chosen by the param `preset`"),
    field("sweep", Takes::Tables, "A product of lists of values; several are a union"),
    field("stages", Takes::Named(STAGE), "The stages, by name"),
    field("schedule", Takes::Keys(SCHEDULE), "When `pipe schedule` runs this file"),
    field("slurm", Takes::Keys(SLURM), "How `--executor slurm` submits trials"),
];

/// The per-user configuration.
pub const CONFIG: &[Field] = &[field("slurm", Takes::Keys(SLURM), "Defaults for every pipeline")];

pub const STAGE_FILE: &[Field] = &[
    field("description", Takes::Text, "What this stage does"),
    field("inputs", Takes::Named(INPUT), "What `with` may pass"),
    field("stage", Takes::Keys(STAGE), "The stage itself"),
    field("stages", Takes::Named(STAGE), "Stages that it brings along"),
];

const INPUT: &[Field] = &[
    field("type", Takes::Text, "Needed where there is no default"),
    field("default", Takes::Text, "The value when `with` gives none"),
    field("description", Takes::Text, "What it means"),
];

pub const KINDS: &[&str] = &["task", "service", "warmup", "measure"];

pub const STAGE: &[Field] = &[
    field("description", Takes::Text, "What this stage does"),
    field("run", Takes::Command, "A string for bash, or a list that is run with no shell"),
    field("uses", Takes::Text, "A library stage, or ./mine.toml"),
    field("like", Takes::Text, "Another stage, whose fields this one starts from"),
    field("with", Takes::Table, "The inputs of the stage that this one uses"),
    field("kind", Takes::OneOf(KINDS), "What the stage is to a trial"),
    field("needs", Takes::Texts, "Stages that come first though no template mentions them"),
    field("when", Takes::Flag, "An expression over params; false removes the stage"),
    field("env", Takes::Table, "Variables to set"),
    field("pass_env", Takes::Texts, "Names or PREFIX_* taken from the caller, less any !NAME; in the key"),
    field("secrets", Takes::Texts, "Names taken from the caller; stored nowhere"),
    field("probes", Takes::Commands, "Quick commands whose output joins the key"),
    field("gpus", Takes::Count, "How many GPUs to lease"),
    field("container", Takes::Keys(CONTAINER), "Run in a container"),
    field("timeout", Takes::Duration, "The limit, not counting the start of its services"),
    field("retries", Takes::Count, "Further tries after a failure"),
    field("cache", Takes::Flag, "false: always run"),
    field("fingerprint", Takes::OneOf(&["output", "inputs"]), "What later stages key on"),
    field("valid_while", Takes::Command, "Must succeed before a cached output is fed to a stage"),
    field("keep", Takes::Flag, "Copy the output into the results"),
    field("precious", Takes::Flag, "The automatic gc spares it"),
    field("receipt", Takes::Table, "Facts to record in the receipt; in the key"),
    field("during", Takes::Text, "The stage that this one accompanies"),
    field("partial", Takes::Flag, "Gather even when some points failed"),
    field("ready", Takes::Keys(READY), "When a service or companion has started"),
    field("url", Takes::Text, "A service's address; without `run`, the service is someone else's"),
    field("port", Takes::Count, "A fixed port, in place of a free one"),
    field("between", Takes::Command, "Runs between the trials of someone else's service"),
    field("stop_timeout", Takes::Duration, "The time from SIGTERM to SIGKILL"),
];

pub const READY: &[Field] = &[
    field("http", Takes::Text, "A path that answers 200"),
    field("tcp", Takes::Flag, "The port accepts a connection"),
    field("log", Takes::Text, "A regular expression that the log matches"),
    field("run", Takes::Command, "A command that succeeds"),
    field("timeout", Takes::Duration, "How long to wait"),
];

pub const CONTAINER: &[Field] = &[
    field("image", Takes::Text, "A Docker image, or on Slurm a squashfs file"),
    field("mounts", Takes::Texts, "Further mounts: /path, or /host:/inside[:ro]"),
    field("user", Takes::OneOf(&["caller", "root"]), "Whom it runs as; root's files are handed to the caller"),
    field("args", Takes::Texts, "Further options for `docker create`, or on Slurm for `srun`"),
];

pub const SCHEDULE: &[Field] = &[
    field("cron", Takes::Text, "Five fields, or six with leading seconds"),
    field("timezone", Takes::Text, "An IANA name; by default the host's"),
    field("deadline", Takes::Text, "No trial starts that would end after this"),
    field("notify", Takes::Command, "Runs on failure or regression"),
];

pub const SLURM: &[Field] = &[
    field("partition", Takes::Text, "By default the cluster's"),
    field("account", Takes::Text, "The account to charge"),
    field("time", Takes::Duration, "A job's limit; by default the sum of its stages' timeouts"),
    field("exclusive", Takes::Flag, "Take whole nodes"),
    field("max_jobs", Takes::Count, "The most jobs queued or running at once"),
    field("setup", Takes::OneOf(&["local", "jobs"]), "Where stages outside trials run"),
    field("directives", Takes::Texts, "Further sbatch options, such as \"--qos=high\""),
];

/// Drops and reports unknown keys, at every depth that `fields` describes.
pub fn keep_known(table: &mut Table, fields: &[Field], problems: &mut Problems) {
    table.keep_known("field", fields.iter().map(|field| field.name), problems);
    for pair in &mut table.0 {
        let Some(inner) = pair.node.as_table_mut() else { continue };
        match fields.iter().find(|field| field.name == pair.name).map(|field| field.takes) {
            Some(Takes::Keys(fields)) => keep_known(inner, fields, problems),
            Some(Takes::Named(fields)) => {
                for table in inner.0.iter_mut().filter_map(|named| named.node.as_table_mut()) {
                    keep_known(table, fields, problems);
                }
            }
            _ => {}
        }
    }
}
