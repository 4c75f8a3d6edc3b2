//! Turns the flags into a task for each distinct kernel that is to be tuned.

use raddle_lang::diagnostic::Source as Text;
use raddle_tune::records::{Setting, Store};
use raddle_tune::search::Method;
use raddle_tune::space::Space;
use raddle_tune::workload::{Part, Partition};
use raddle_tune::{Task, report};

use super::arguments::{Search, Tune};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;
use crate::steps;

/// For a kernel in which the rules have nothing to choose.
const FALLBACK: &str = "prt:PRP";

/// What `--node` and `--schedule` mean to the tuner.
pub struct Aim {
    pub node: Option<String>,
    pub descriptor: Option<Text>,
}

pub fn tasks(
    arguments: &Tune,
    aim: &Aim,
    (pipeline, partition): (&Pipeline, &Partition),
    (store, setting): (&Store, &Setting),
) -> Result<Vec<Task>> {
    let (parts, target) = (&partition.parts, (&pipeline.target, setting.exact));
    let is_for_one =
        aim.descriptor.is_some() || arguments.csv.is_some() || arguments.replay.is_some();
    let stage = aim.node.as_ref().map(|node| steps::stage_of_node(&pipeline.source, node));
    let stage = stage.transpose()?;
    let strategy = |name: &str, part: &Part, stage: &str| {
        let most = if arguments.max_unroll < 0 { i64::MAX } else { arguments.max_unroll };
        let machine = (target.0, target.1, setting.threads > 1);
        Space::of_strategy(name, (&part.workload, stage), machine, most)
    };
    let is_on_gpu = pipeline.target.gpu().is_some();
    if is_on_gpu && arguments.strategy.is_some() {
        return Err(Error::usage("XTC's strategies are for processors; leave out --strategy"));
    }
    let space = |part: &Part| {
        let stage = stage.unwrap_or(&part.name);
        match (&aim.descriptor, &arguments.strategy) {
            (Some(text), _) => Space::of_descriptor(text.clone(), (&part.workload, stage), target),
            (None, Some(name)) => strategy(name, part, stage),
            (None, None) => match Space::of_rules(&part.workload, target.0, target.1) {
                Some(space) => Ok(space),
                None if is_on_gpu || part.workload.is_stencil() => {
                    Err(raddle_tune::Error(format!(
                        "the rules have no choice to make in `{stage}`, so there is nothing to tune"
                    )))
                }
                None => strategy(FALLBACK, part, stage),
            },
        }
    };

    let mut chosen: Vec<&Part> = Vec::new();
    for part in
        parts.iter().filter(|part| stage.is_none_or(|s| part.stages.iter().any(|own| own == s)))
    {
        if chosen.iter().all(|each| each.workload.hash != part.workload.hash) {
            chosen.push(part);
        }
    }
    if is_for_one && chosen.len() > 1 {
        return Err(Error::usage(format!(
            "a descriptor, --csv and --replay are for one kernel, and the program has {}; choose \
             one with --node, such as `{}`",
            chosen.len(),
            chosen[0].name
        )));
    }
    let (mut tasks, mut refusal) = (Vec::new(), None);
    for part in chosen {
        let Ok(space) = space(part).map_err(|error| _ = refusal.get_or_insert(error)) else {
            continue;
        };
        let method = match (&arguments.replay, arguments.search) {
            (Some(path), _) => Method::Replay(report::read_csv(path, &space)?),
            (None, Search::Guided) => Method::Guided,
            (None, Search::Random) => Method::Random,
            (None, Search::Exhaustive) => Method::Exhaustive,
        };
        let alike = (0..parts.len()).filter(|&n| parts[n].workload.hash == part.workload.hash);
        let search = (method, arguments.shared.seed);
        tasks.push(Task::new((part, alike.collect()), space, search, (store, setting))?);
    }
    match (tasks.is_empty(), refusal, stage) {
        (false, ..) => Ok(tasks),
        (_, Some(refusal), _) => Err(refusal.into()),
        (_, _, Some(stage)) => Err(Error::refused(format!(
            "`{stage}` has no kernel: it is constant, unused or folded into others; name another node"
        ))),
        _ => Err(Error::refused("the program has no kernel to tune")),
    }
}
