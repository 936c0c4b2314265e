//! Everything that is known of one measurement, gathered from its files.

use camino::{Utf8Path, Utf8PathBuf};

use super::Inputs;
use super::adapters::{self, Engine};
use super::labels::Labels;
use super::power::Power;
use super::recorded_lengths::{RecordedLengths, cached_corpus};
use super::requests::{Requests, Throughput};
use super::rows::Format;
use super::server::ServerMetrics;
use super::server_log::ServerLog;
use super::shape::Shape;
use super::trial::Trial;
use crate::aiperf_export::server_metrics::{self, Scraped};
use crate::aiperf_export::{self, Export, RECORDS};
use crate::power::SAMPLES;

pub struct Measurement {
    pub format: Format,
    pub labels: Labels,
    pub shape: Shape,
    /// What throughput is divided by.
    pub gpus: u64,
    pub export: Export,
    pub requests: Requests,
    pub server: ServerMetrics,
    pub trial: Trial,
    pub best_cache_hit_rate: Option<f64>,
    /// `None` when nothing sampled it and nobody asked for it.
    pub power: Option<Power>,
    pub require_power: bool,
    /// What could not be read or had to be assumed. None of it touches the requests' own figures.
    pub warnings: Vec<String>,
}

impl Measurement {
    pub fn read(inputs: Inputs) -> anyhow::Result<Self> {
        let Inputs { results, format, mut labels, record, require_power, .. } = inputs;
        let shape = Shape::of(&labels)?;
        let export = Export::read(&artifacts(&results)?)?;
        let mut warnings = Vec::new();

        // A trial has named all its inputs. Without one, they are looked for where InferenceX would look.
        let alone = record.is_none();
        let mut trial = record.as_deref().map(Trial::read).transpose()?.unwrap_or_default();
        let logs = if alone && inputs.server_log.is_empty() { ServerLog::beside(&results) } else { inputs.server_log };
        for log in logs {
            trial.logs.push(ServerLog::read(&log)?);
        }
        let traces = inputs.traces.or_else(|| alone.then(|| cached_corpus(&export.summary)).flatten());
        let recorded = traces.filter(|_| format == Format::Agentx).map(|path| RecordedLengths::read(&path));
        let recorded = or_warn(recorded, "expected output lengths are unknown", &mut warnings);

        let scraped = aiperf_export::open(&export.folder.join(server_metrics::FILE))?.map(Scraped::read);
        let scraped = or_warn(scraped, "server_metrics_export.json is cut off or damaged", &mut warnings);
        let engine = Engine::detect(&scraped, labels.get("FRAMEWORK").unwrap_or_default());
        if engine.is_none() && !scraped.metrics.is_empty() {
            warnings.push("the server's metrics are of no known engine, so they are left out".into());
        }
        labels.default_to("FRAMEWORK", engine.map(Engine::name));
        labels.default_to("MODEL", export.summary.model());
        labels.default_to("CONC", export.summary.concurrency());

        // Data parallelism uses more GPUs than TP x PP x PCP, and the larger count never flatters.
        let gpus = shape.gpus.max(trial.gpus);
        if trial.gpus == 0 && !shape.is_stated {
            warnings.push("figures per GPU assume one GPU: give the number with --tp or TP".into());
        } else if gpus != shape.gpus && shape.is_stated {
            warnings.push(format!("figures per GPU count the {gpus} GPUs leased, not the {} labelled", shape.gpus));
        }
        let samples =
            inputs.power.or_else(|| Some(results.join(SAMPLES)).filter(|path| require_power || path.exists()));
        Ok(Self {
            power: samples.map(|path| Power::measure(&path, &inputs.power_gpus, &export, gpus)),
            server: adapters::server_metrics(engine, &scraped, &export.records, &trial.logs),
            requests: Requests::of(&export.records, &recorded),
            best_cache_hit_rate: inputs.best_cache_hit_rate.or(export.summary.best_cache_hit_rate()),
            format,
            labels,
            shape,
            gpus,
            export,
            trial,
            require_power,
            warnings,
        })
    }

    pub fn cache_hit_rate(&self) -> Option<f64> {
        adapters::cache_hit_rate(&self.server.cache, &self.export.records)
    }

    /// That of the row. InferenceX computes the aggregate's from the records, but copies the `bmk` row's from AIPerf.
    pub fn throughput(&self) -> Option<Throughput> {
        let reported = || {
            let average = |metric| self.export.summary.average(metric);
            let (total, output) = (average("total_token_throughput")?, average("output_token_throughput")?);
            Some(Throughput { input: total - output, output, total, seconds: average("benchmark_duration")? })
        };
        (self.format == Format::Bmk).then(reported).flatten().or(self.requests.throughput)
    }
}

fn artifacts(results: &Utf8Path) -> anyhow::Result<Utf8PathBuf> {
    let inside = results.join("aiperf_artifacts");
    anyhow::ensure!(results.is_dir(), "{results} is not a folder");
    if inside.is_dir() {
        return Ok(inside);
    }
    anyhow::ensure!(aiperf_export::holds_records(results), "{results} holds neither aiperf_artifacts/ nor {RECORDS}");
    Ok(results.to_owned())
}

fn or_warn<T: Default>(read: Option<anyhow::Result<T>>, warning: &str, warnings: &mut Vec<String>) -> T {
    if let Some(Err(error)) = &read {
        warnings.push(format!("{warning}: {error:#}"));
    }
    read.and_then(Result::ok).unwrap_or_default()
}
