//! The points of a run: the file's params and sweeps under the command line's.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::node::{Node, Value};
use super::params::{PRESET, Param, Params, Values, whole_of};
use super::problem::{Problem, Problems};
use super::source::At;
use super::types::Type;

pub const MAX_INSTANCES: usize = 200_000;

/// What the command line changes in a pipeline.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
pub struct Choices {
    /// Set a param, and stop sweeping it. `TABLE.KEY=V` sets one key of a table
    #[arg(long, value_name = "K=V")]
    pub set: Vec<String>,
    /// Choose a preset: the same as `--set preset=NAME`
    #[arg(long, value_name = "NAME")]
    pub preset: Option<String>,
    /// Sweep a param over these values, in place of the file's
    #[arg(long, value_name = "K=A,B")]
    pub sweep: Vec<String>,
    /// Take N independent samples of each measurement
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,
}

#[derive(Clone)]
pub struct Axis {
    name: &'static str,
    values: Vec<Arc<Param>>,
}

/// One `[sweep]` table.
pub type Product = Vec<Axis>;

/// A param, or one key of a table as `table.key`, and its value.
type Setting = (&'static str, Arc<Param>);

/// The value of every param at one point.
pub struct Point {
    /// Shared by the points of one preset.
    base: Arc<Values>,
    own: Vec<Setting>,
}

impl Point {
    pub fn get(&self, name: &str) -> Option<&Arc<Param>> {
        self.own.iter().rev().find(|(own, _)| *own == name).map(|(_, param)| param).or_else(|| self.base.get(name))
    }

    /// One key of a table, if it was set or swept apart from the rest.
    pub fn key_set_apart(&self, table: &str, key: &str) -> Option<&Arc<Param>> {
        self.own.iter().rev().find(|(own, _)| own.split_once('.') == Some((table, key))).map(|(_, param)| param)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.base.keys().copied()
    }

    pub fn value(&self, name: &str) -> &Json {
        self.get(name).map_or(&Json::Null, |param| &param.value)
    }
}

pub struct Sweep {
    pub points: Vec<Arc<Point>>,
    /// The swept params, in the order written.
    pub axes: Vec<&'static str>,
    pub repeat: u32,
    pub at: Option<At>,
}

pub fn read_products(sweep: Node, params: &Params, problems: &mut Problems) -> Vec<Product> {
    let mut products = Vec::new();
    for table in sweep.into_items() {
        let mut product = Product::new();
        for pair in problems.take(table.into_table()).unwrap_or_default().0 {
            // `table.key = [1, 2]` is TOML for a table that holds the list.
            let lists = match pair.node.value {
                Value::Table(keys) => {
                    keys.0.into_iter().map(|key| (format!("{}.{}", pair.name, key.name), key.node)).collect()
                }
                _ => vec![(pair.name.to_owned(), pair.node)],
            };
            for (name, list) in lists {
                let values = list.into_items().iter().map(Param::of).collect();
                product.extend(problems.take(
                    params.target(&name, Some(pair.at)).and_then(|name| axis(params, name, values, Some(pair.at))),
                ));
            }
        }
        products.push(product);
    }
    products
}

fn axis(params: &Params, name: &'static str, values: Vec<Param>, at: Option<At>) -> Result<Axis, Problem> {
    if values.is_empty() {
        return Err(Problem::new(at, format!("the sweep of `{name}` has no values")).help("list at least one"));
    }
    Ok(Axis { name, values: values.into_iter().map(|value| params.typed(name, value)).collect::<Result<_, _>>()? })
}

fn split<'a>(option: &str, text: &'a str) -> Result<(&'a str, &'a str), Problem> {
    let problem =
        || Problem::new(None, format!("`{option} {text}` has no `=`")).help(format!("write `{option} NAME=VALUE`"));
    text.split_once('=').ok_or_else(problem)
}

fn swept_axis(params: &Params, text: &str) -> Result<Axis, Problem> {
    let (name, list) = split("--sweep", text)?;
    let name = params.target(name, None)?;
    let values = match Type::List.parse(list) {
        Json::Array(values) => values,
        _ => list
            .split(',')
            .filter(|item| !item.is_empty())
            .map(|item| params.type_of(name).parse(item.trim()))
            .collect(),
    };
    axis(params, name, values.into_iter().map(|value| Param { value, at: None }).collect(), None)
}

fn setting(params: &Params, text: &str) -> Result<Setting, Problem> {
    let (name, value) = split("--set", text)?;
    let name = params.target(name, None)?;
    Ok((name, params.typed(name, Param { value: params.type_of(name).parse(value), at: None })?))
}

impl Sweep {
    pub fn new(params: &Params, mut products: Vec<Product>, choices: &Choices, problems: &mut Problems) -> Sweep {
        if products.is_empty() {
            products.push(Product::new());
        }
        for axis in choices.sweep.iter().filter_map(|text| problems.take(swept_axis(params, text))) {
            for product in &mut products {
                match product.iter_mut().find(|known| known.name == axis.name) {
                    Some(known) => *known = axis.clone(),
                    None => product.push(axis.clone()),
                }
            }
        }
        let texts = choices.preset.iter().map(|name| format!("{PRESET}={name}")).chain(choices.set.iter().cloned());
        let settings: Vec<_> = texts.filter_map(|text| problems.take(setting(params, &text))).collect();
        let is_set = |axis: &Axis| settings.iter().any(|(name, _)| [axis.name, whole_of(axis.name)].contains(name));
        products.iter_mut().for_each(|product| product.retain(|axis| !is_set(axis)));

        let at = products.iter().flatten().max_by_key(|axis| axis.values.len()).and_then(|axis| axis.values[0].at);
        let mut sweep = Sweep { points: Vec::new(), axes: Vec::new(), repeat: choices.repeat.unwrap_or(1), at };
        let size = |product: &Product| product.iter().map(|axis| axis.values.len() as f64).product::<f64>();
        if products.iter().map(size).sum::<f64>() * f64::from(sweep.repeat) > MAX_INSTANCES as f64 {
            problems.push(sweep.too_large());
            return sweep;
        }
        let mut bases = BTreeMap::new();
        for product in &products {
            for axis in product {
                if !sweep.axes.contains(&axis.name) {
                    sweep.axes.push(axis.name);
                }
            }
            for own in combinations(product) {
                sweep.points.extend(problems.take(point(params, own, &settings, &mut bases)).map(Arc::new));
            }
        }
        sweep
    }

    pub fn too_large(&self) -> Problem {
        Problem::new(self.at, "this run is over the limit of 200,000 stage instances")
            .help("sweep fewer values, or split the sweep over several runs")
    }
}

/// The last axis varies fastest, as nested loops would.
fn combinations(product: &Product) -> impl Iterator<Item = Vec<Setting>> {
    let count = product.iter().map(|axis| axis.values.len()).product();
    (0..count).map(|mut index: usize| {
        let settings = product.iter().rev().map(|axis| {
            let value = axis.values[index % axis.values.len()].clone();
            index /= axis.values.len();
            (axis.name, value)
        });
        settings.collect()
    })
}

fn point(
    params: &Params,
    mut own: Vec<Setting>,
    settings: &[Setting],
    bases: &mut BTreeMap<String, Arc<Values>>,
) -> Result<Point, Problem> {
    own.extend(settings.iter().cloned());
    let chosen = own.iter().rev().find(|(name, _)| *name == PRESET).map(|(_, param)| param);
    let preset = chosen.or(params.overrides.get(PRESET)).unwrap_or(&params.defaults[PRESET]);
    let base = match bases.entry(preset.value.to_string()) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(Arc::new(params.under(preset)?)).clone(),
    };
    let mut point = Point { base, own: Vec::new() };
    // Whole tables first, so that their keys are laid over them.
    own.sort_by_key(|(name, _)| whole_of(name) != *name);
    for (name, param) in own {
        if let Some((table, key)) = name.split_once('.') {
            let mut whole = Param::clone(point.get(table).expect("a target's table is declared"));
            whole.value[key] = param.value.clone();
            point.own.push((table, Arc::new(whole)));
        }
        point.own.push((name, param));
    }
    Ok(point)
}
