//! How the model was laid over GPUs, by its labels.

use anyhow::{bail, ensure};
use serde_json::{Map, Value, json};

use super::labels::Labels;

pub struct Shape {
    /// The fields that describe it in both kinds of row.
    pub fields: Map<String, Value>,
    pub gpus: u64,
    /// Of these, the ones that only decode.
    pub decode_gpus: u64,
    /// False when `gpus` is only the default.
    pub is_stated: bool,
}

impl Shape {
    pub fn of(labels: &Labels) -> anyhow::Result<Self> {
        if labels.is_true("IS_MULTINODE")? {
            return Self::by_role(labels);
        }
        let (tp, pp, pcp) = (labels.factor("TP")?, labels.factor("PP_SIZE")?, labels.factor("PCP_SIZE")?);
        let fields = super::fields(json!({
            "is_multinode": false,
            "tp": tp,
            "ep": labels.number("EP_SIZE")?.unwrap_or(1),
            "dp_attention": labels.get("DP_ATTENTION").unwrap_or("false"),
            "pp": pp,
            "dcp_size": labels.factor("DCP_SIZE")?,
            "pcp_size": pcp,
        }));
        let is_stated = ["TP", "PP_SIZE", "PCP_SIZE"].iter().any(|name| labels.get(name).is_some());
        Ok(Self { fields, gpus: (tp * pp).saturating_mul(pcp), decode_gpus: 0, is_stated })
    }

    fn by_role(labels: &Labels) -> anyhow::Result<Self> {
        let (prefill, decode) = (Role::of(labels, "prefill")?, Role::of(labels, "decode")?);
        ensure!(prefill.gpus > 0, "with IS_MULTINODE, PREFILL_NUM_WORKERS and PREFILL_TP must be at least 1");
        ensure!(
            labels.get("PREFILL_HARDWARE").is_some() == labels.get("DECODE_HARDWARE").is_some(),
            "give both of PREFILL_HARDWARE and DECODE_HARDWARE, or neither"
        );
        let mut fields = super::fields(json!({
            "is_multinode": true,
            "tp": prefill.tp + decode.tp,
            "ep": prefill.ep.max(decode.ep),
            "dp_attention": (labels.is_true("PREFILL_DP_ATTN")? || labels.is_true("DECODE_DP_ATTN")?).to_string(),
        }));
        fields.extend(prefill.fields.into_iter().chain(decode.fields));
        Ok(Self { fields, gpus: prefill.gpus.saturating_add(decode.gpus), decode_gpus: decode.gpus, is_stated: true })
    }
}

struct Role {
    fields: Map<String, Value>,
    gpus: u64,
    tp: u64,
    ep: u64,
}

impl Role {
    fn of(labels: &Labels, role: &str) -> anyhow::Result<Self> {
        let name = |label: &str| format!("{}_{label}", role.to_uppercase());
        let (workers, tp) = match (labels.number(&name("NUM_WORKERS"))?, labels.number(&name("TP"))?) {
            // Taking the other for 0 would leave the role's GPUs out of the count.
            (Some(1..), None) | (None, Some(1..)) => bail!("give both of {} and {}", name("NUM_WORKERS"), name("TP")),
            (workers, tp) => (workers.unwrap_or(0), tp.unwrap_or(0)),
        };
        // Where one kind of worker does both jobs, the decode role has no GPUs, and so no parallelism.
        let is_used = workers > 0 && tp > 0;
        let factor = |label| if is_used { labels.factor(&name(label)) } else { Ok(1) };
        let (pp, dcp, pcp) = (factor("PP_SIZE")?, factor("DCP_SIZE")?, factor("PCP_SIZE")?);
        let (tp, ep) = if is_used { (tp, labels.number(&name("EP"))?.unwrap_or(1)) } else { (0, 0) };
        let gpus = (workers * tp).saturating_mul(pp * pcp);
        let sizes =
            [("num_workers", workers), ("tp", tp), ("pp", pp), ("dcp_size", dcp), ("pcp_size", pcp), ("ep", ep)];
        let mut fields = Map::from_iter(sizes.map(|(key, size)| (format!("{role}_{key}"), size.into())));
        fields.insert(format!("{role}_dp_attention"), labels.get(&name("DP_ATTN")).unwrap_or("false").into());
        fields.insert(format!("num_{role}_gpu"), gpus.into());
        fields.extend(labels.get(&name("HARDWARE")).map(|hardware| (format!("{role}_hw"), hardware.into())));
        Ok(Self { fields, gpus, tp, ep })
    }
}
