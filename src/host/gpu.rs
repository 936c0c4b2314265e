//! Asking `nvidia-smi` and `amd-smi` what GPUs there are, and who uses them.

use anyhow::Context;
use serde_json::Value as Json;

use crate::places::variable;
use crate::process::ask;
use crate::process::environment::{base, find_program};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub index: String,
    pub uuid: String,
    pub model: String,
}

#[derive(Default)]
pub struct Inventory {
    pub vendor: Vendor,
    pub gpus: Vec<Gpu>,
    pub driver: String,
    /// Why a GPU tool that is installed gave no answer.
    pub fault: Option<String>,
}

/// What a GPU that is not free holds.
#[derive(Debug, PartialEq)]
pub struct Occupied {
    pub index: String,
    pub used_mib: u64,
    pub processes: Vec<String>,
}

fn nvidia_rows(query: &str) -> anyhow::Result<Vec<Vec<String>>> {
    let text = ask("nvidia-smi", [query, "--format=csv,noheader,nounits"])?;
    Ok(text
        .lines()
        .filter(|line| line.contains(','))
        .map(|line| line.split(',').map(|cell| cell.trim().to_owned()).collect())
        .collect())
}

/// One object a GPU. ROCm 7 wraps the list in `gpu_data`, and notices may come before it.
fn amd_rows(args: &[&str]) -> anyhow::Result<Vec<Json>> {
    let text = ask("amd-smi", args.iter().chain(&["--json"]))?;
    let json: String = text.lines().skip_while(|line| !line.starts_with(['[', '{'])).collect();
    let parsed: Json = serde_json::from_str(&json).context("amd-smi did not answer in JSON")?;
    parsed.get("gpu_data").unwrap_or(&parsed).as_array().cloned().context("amd-smi listed no GPUs")
}

impl Inventory {
    pub fn detect() -> Self {
        let mut fault = None;
        for (tool, ask) in [("nvidia-smi", Self::of_nvidia as fn() -> _), ("amd-smi", Self::of_amd)] {
            match find_program(tool, &base()["PATH"]).map(|_| ask()) {
                Some(Ok(inventory)) if !inventory.gpus.is_empty() => return inventory,
                Some(Err(error)) => fault = Some(format!("{error:#}")),
                _ => {}
            }
        }
        let vendor = if std::path::Path::new("/dev/kfd").exists() { Vendor::Amd } else { Vendor::Nvidia };
        Self { vendor, fault, ..Self::default() }
    }

    fn of_nvidia() -> anyhow::Result<Self> {
        let mut inventory = Self::default();
        for row in nvidia_rows("--query-gpu=index,uuid,name,driver_version")? {
            let [index, uuid, model, driver] = row.try_into().ok().context("nvidia-smi gave an unexpected row")?;
            inventory.gpus.push(Gpu { index, uuid, model });
            inventory.driver = driver;
        }
        Ok(inventory)
    }

    fn of_amd() -> anyhow::Result<Self> {
        let rows = amd_rows(&["static", "--asic", "--driver"])?;
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let gpus = rows.iter().map(|row| Gpu {
            index: row["gpu"].to_string(),
            uuid: String::new(),
            model: text(&row["asic"]["market_name"]),
        });
        let driver = rows.first().map(|row| text(&row["driver"]["version"])).unwrap_or_default();
        Ok(Self { vendor: Vendor::Amd, gpus: gpus.collect(), driver, fault: None })
    }

    /// The ids that this run may lease: `--gpus`, else the caller's visible devices, else all.
    pub fn usable(&self, chosen: Option<&[String]>) -> anyhow::Result<Vec<String>> {
        let names: &[&str] = match self.vendor {
            Vendor::Nvidia => &["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"],
            Vendor::Amd => &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        };
        let visible =
            names.iter().find(|name| std::env::var_os(name).is_some()).map(|name| variable(name).unwrap_or_default());
        let visible = visible.map(|list| {
            list.split(',').map(str::trim).filter(|id| !["", "-1"].contains(id)).map(str::to_owned).collect()
        });
        let Some(listed): Option<Vec<String>> = chosen.map(<[_]>::to_vec).or(visible) else {
            return Ok(self.gpus.iter().map(|gpu| gpu.index.clone()).collect());
        };
        let mut ids = Vec::new();
        for id in listed {
            // One GPU must have one lock, however it is named.
            let known = self.gpus.iter().find(|gpu| gpu.index == id || (id.len() > 4 && gpu.uuid.starts_with(&id)));
            let is_missing = known.is_none() && !self.gpus.is_empty() && id.parse::<u32>().is_ok();
            anyhow::ensure!(
                !is_missing,
                "there is no GPU {id}: this host has {}",
                crate::units::plural(self.gpus.len(), "GPU")
            );
            let id = known.map_or(id, |gpu| gpu.index.clone());
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    /// The GPUs on which a server would not find the memory that it expects. Without a tool, all are trusted to be free.
    pub fn occupied(&self) -> anyhow::Result<Vec<Occupied>> {
        // A driver and a desktop take some memory of an idle GPU.
        let is_taken = |used: u64, total: u64| used > (total / 20).max(1024);
        let mut occupied = Vec::new();
        match self.vendor {
            _ if self.gpus.is_empty() => {}
            Vendor::Nvidia => {
                let apps = nvidia_rows("--query-compute-apps=gpu_uuid,pid,process_name,used_memory")?;
                for row in
                    nvidia_rows("--query-gpu=index,uuid,memory.used,memory.total")?.iter().filter(|row| row.len() == 4)
                {
                    let mib = |cell: &String| cell.parse().unwrap_or(0);
                    let on_it: Vec<_> = apps.iter().filter(|app| app.len() >= 4 && app[0] == row[1]).collect();
                    // Any CUDA context is larger than this, and the MPS daemon is smaller.
                    if is_taken(mib(&row[2]), mib(&row[3])) || on_it.iter().any(|app| mib(&app[app.len() - 1]) > 128) {
                        let processes = on_it.iter().map(|app| format!("{} (pid {})", app[2], app[1])).collect();
                        occupied.push(Occupied { index: row[0].clone(), used_mib: mib(&row[2]), processes });
                    }
                }
            }
            Vendor::Amd => {
                let mib = |value: &Json| value.get("value").unwrap_or(value).as_u64().unwrap_or(0);
                for row in amd_rows(&["metric", "--mem-usage"])? {
                    let used_mib = mib(&row["mem_usage"]["used_vram"]);
                    if is_taken(used_mib, mib(&row["mem_usage"]["total_vram"])) {
                        occupied.push(Occupied {
                            index: row["gpu"].to_string(),
                            used_mib,
                            processes: amd_processes(&row["gpu"].to_string()),
                        });
                    }
                }
            }
        }
        Ok(occupied)
    }

    /// The variables through which a stage sees exactly `gpus`.
    pub fn visibility(vendor: Vendor, gpus: &[String]) -> Vec<(String, String)> {
        let ids = gpus.join(",");
        let pairs = match vendor {
            // CUDA's own order is not nvidia-smi's.
            Vendor::Nvidia => [("CUDA_VISIBLE_DEVICES", ids), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into())],
            // HIP numbers the devices that ROCR has let through.
            Vendor::Amd => [
                ("ROCR_VISIBLE_DEVICES", ids),
                ("HIP_VISIBLE_DEVICES", (0..gpus.len()).map(|index| index.to_string()).collect::<Vec<_>>().join(",")),
            ],
        };
        pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn amd_processes(gpu: &str) -> Vec<String> {
    let rows = amd_rows(&["process", "--gpu", gpu]).unwrap_or_default();
    let listed =
        rows.iter().filter_map(|row| row["process_list"].as_array()).flatten().map(|process| &process["process_info"]);
    listed.filter_map(|info| Some(format!("{} (pid {})", info["name"].as_str()?, info["pid"]))).collect()
}
