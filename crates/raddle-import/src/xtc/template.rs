//! A descriptor with parameters and constraints. Values for the parameters make it a plain one.

use raddle_ir::Graph;
use raddle_schedule::Schedule;
use rustc_hash::FxHashMap;

use super::annotations::{is_parameter, words};
use super::relation::Relation;
use super::yaml::{self, Node, Read, Value};
use raddle_lang::diagnostic::{Diagnostics, Error, Source};

const MAX_PARAMETERS: usize = 64;
const MAX_RELATIONS: usize = 1024;
const SWITCHES: [&str; 4] = ["vectorize", "parallelize", "fuse_consumer", "pack"];

#[derive(Clone, Copy)]
pub enum Domain {
    Divides(i64),
    Between(i64, i64),
}

pub struct Template {
    pub parameters: Vec<(String, Domain)>,
    /// Those that the nest implies, and then those that are written.
    pub relations: Vec<Relation>,
    document: Node,
}

/// For each axis, its extent and the size of the tile at hand.
type Sizes = FxHashMap<String, (i64, String)>;

/// The entries of a map, but for the constraints.
fn keys(entries: &[(Node, Node)]) -> impl Iterator<Item = &(Node, Node)> {
    entries.iter().filter(|each| each.0.text().is_ok_and(|text| text != "constraints"))
}

impl Template {
    pub fn read(source: &Source, graph: &Graph, node: &str) -> Result<Template, Error> {
        let read = || {
            let tensor = &graph[super::choose_node(graph, Some(node))?];
            let size = |axis: &raddle_ir::Axis| {
                (axis.name.to_lowercase(), (axis.size(), axis.size().to_string()))
            };
            let (sizes, document): (Sizes, _) =
                (tensor.all_axes().map(size).collect(), yaml::parse(source.text())?);
            let longest = sizes.values().map(|size| size.0).max().unwrap_or(1).max(64);
            let (parameters, relations) = Default::default();
            let mut template = Template { parameters, relations, document: document.clone() };
            template.survey(&document, sizes)?;
            for written in document.get("constraints")?.map_or(Ok(&[][..]), Node::list)? {
                template.relate(written.text()?, written, longest)?;
            }
            Ok(template)
        };
        let mut errors = Diagnostics::default();
        let template = errors.keep(read());
        errors.finish(source, template)
    }

    fn declare(&mut self, name: &str, domain: Domain) -> usize {
        self.parameters.iter().position(|each| each.0 == name).unwrap_or_else(|| {
            self.parameters.push((name.to_owned(), domain));
            self.parameters.len() - 1
        })
    }

    fn relate(&mut self, text: &str, at: &Node, longest: i64) -> Read<()> {
        let relation =
            Relation::parse(text, &mut |name| self.declare(name, Domain::Between(0, longest)));
        let help = "compare sums of products with `<=`, `>=`, `==` or `||` (divides), or write `x in {1, 2}`";
        self.relations.push(relation.ok_or_else(|| at.error("this is no constraint").help(help))?);
        if self.parameters.len() <= MAX_PARAMETERS && self.relations.len() <= MAX_RELATIONS {
            return Ok(());
        }
        let limits = format!("{MAX_PARAMETERS} parameters and {MAX_RELATIONS} constraints");
        Err(at.error(format!("the limits are {limits}")))
    }

    fn survey(&mut self, level: &Node, mut sizes: Sizes) -> Read<()> {
        for (key, value) in keys(level.map()?) {
            let text = key.text()?;
            let (axis, rest) = text.split_at(text.find(['#', '[']).unwrap_or(text.len()));
            let axis = axis.trim().to_lowercase();
            let (extent, around) = sizes.get(&axis).cloned().unwrap_or((1, "1".into()));
            if rest.starts_with('[') {
                let cuts = rest.split(['[', ':', ']']).map(str::trim);
                for cut in cuts.filter(|cut| is_parameter(cut)) {
                    self.declare(cut, Domain::Between(1, extent));
                    self.relate(&format!("{cut} < {around}"), key, extent)?;
                }
                if matches!(value.value, Value::Map(_)) {
                    self.survey(value, sizes.clone())?;
                }
                continue;
            }
            let words = words(value)?;
            let given = |name: &str| words.iter().find(|word| word.name == name);
            let size =
                rest.strip_prefix('#').or_else(|| given("size")?.value.as_deref()).map(str::trim);
            if let Some(size) = size {
                let is_partial = given("partial").is_some();
                if is_parameter(size) {
                    let is_exact = !is_partial && around == extent.to_string();
                    let domain =
                        if is_exact { Domain::Divides(extent) } else { Domain::Between(1, extent) };
                    self.declare(size, domain);
                    let symbol = if is_partial { "<=" } else { "||" };
                    self.relate(&format!("{size} {symbol} {around}"), key, extent)?;
                } else if is_parameter(&around) && size.parse::<i64>().is_ok() {
                    self.relate(&format!("{size} <= {around}"), key, extent)?;
                }
                sizes.insert(axis, (extent, size.to_owned()));
            }
            for word in &words {
                let Some(name) = word.value.as_deref().filter(|name| is_parameter(name)) else {
                    continue;
                };
                if word.name == "unroll" {
                    self.declare(name, Domain::Between(1, extent));
                    self.relate(&format!("{name} || {}", size.unwrap_or(&around)), key, extent)?;
                } else if SWITCHES.contains(&word.name.as_str()) {
                    self.declare(name, Domain::Between(0, 1));
                }
            }
        }
        Ok(())
    }

    /// The steps of the descriptor, with `sample` in place of its parameters.
    pub fn schedule(
        &self,
        source: &Source,
        graph: &Graph,
        node: &str,
        sample: &[i64],
    ) -> Result<Schedule, Error> {
        let document = self.filled(&self.document, false, sample);
        super::translate_document(source, Ok(document), graph, Some(node))
    }

    /// A name is a parameter after `#`, `[`, `:` or `=`, or as the value of an annotation.
    fn filled(&self, node: &Node, is_value: bool, sample: &[i64]) -> Node {
        let mut filled = node.clone();
        match &node.value {
            Value::Map(entries) => {
                let is_word =
                    |text: &str| SWITCHES.contains(&text) || ["unroll", "size"].contains(&text);
                let entry = |(key, value): &(Node, Node)| {
                    let is_setting = key.text().is_ok_and(is_word);
                    (self.filled(key, false, sample), self.filled(value, is_setting, sample))
                };
                filled.value = Value::Map(keys(entries).map(entry).collect());
            }
            Value::Text(text) => {
                let (mut result, mut is_slot) = (String::new(), is_value);
                let ends = |c: char| !c.is_ascii_alphanumeric() && c != '_';
                for piece in text.split_inclusive(ends) {
                    let word = piece.trim_end_matches(ends);
                    match self.parameters.iter().position(|each| is_slot && each.0 == word) {
                        Some(n) => result += &format!("{}{}", sample[n], &piece[word.len()..]),
                        None => result += piece,
                    }
                    is_slot = piece.ends_with(['#', '[', ':', '=']) || (is_slot && piece == " ");
                }
                filled.value = Value::Text(result.into());
            }
            Value::List(_) => {}
        }
        filled
    }
}
