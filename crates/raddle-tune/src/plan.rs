//! What to search, and how: a task for each distinct kernel that is to be tuned.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use raddle_driver::{Options, Steps};
use raddle_ir::{Flag, message};
use raddle_lang::diagnostic::Source as Text;

use crate::finals::Arena;
use crate::records::Store;
use crate::search::Method;
use crate::space::Space;
use crate::task::Task;
use crate::workload::Part;
use crate::{Error, Result, report};

/// For a kernel in which the rules have nothing to choose.
const FALLBACK: &str = "prt:PRP";

pub struct Plan {
    pub aim: Aim,
    /// One of XTC's spaces.
    pub strategy: Option<String>,
    /// The most vectors in a strategy's unrolled loops.
    pub most_unrolled: i64,
    pub method: Method,
    /// A CSV file of samples, which are tried in place of the method's.
    pub replay: Option<PathBuf>,
    /// Whether the trials are wanted as CSV, which holds one kernel's.
    pub wants_csv: bool,
    /// How long a trial is timed.
    pub seconds: Duration,
}

/// What a node and a schedule mean to the tuner.
pub struct Aim {
    node: Option<String>,
    descriptor: Option<Text>,
}

impl Aim {
    /// Takes from the options what shapes the search. A file of steps stays, as the start.
    pub fn take(options: &mut Options) -> Result<Aim> {
        if let Some(name) = options.dynamic_dimensions().next() {
            return Err(Error::usage(format!("`tune` takes no range; give `{name}` one size")));
        }
        let text = options.schedule.as_ref().map(Steps::text).transpose()?;
        let descriptor = text.filter(|text| !raddle_lang::is_schedule(text));
        let aim = Aim { node: options.node.clone(), descriptor };
        if aim.descriptor.is_some() || options.schedule.is_none() {
            (options.schedule, options.node) = (None, None);
        }
        Ok(aim)
    }
}

pub fn tasks(plan: &Plan, arena: &Arena, store: &Store) -> Result<Vec<Task>> {
    let (aim, parts, machine) = (&plan.aim, &arena.partition.parts, &arena.pipeline.machine);
    let is_for_one = aim.descriptor.is_some() || plan.wants_csv || plan.replay.is_some();
    let stage =
        aim.node.as_ref().map(|node| arena.pipeline.source.stage_of_node(node)).transpose()?;
    if machine.is_gpu() && plan.strategy.is_some() {
        let refusal = "XTC's strategies are for processors";
        return Err(Error::usage(message!("{refusal}; leave out {}", Flag::Bare("strategy"))));
    }
    let space = |Part { name, workload, .. }: &Part| {
        let stage = stage.unwrap_or(name);
        let strategy =
            |name| Space::of_strategy(name, workload, stage, machine, plan.most_unrolled);
        match (&aim.descriptor, &plan.strategy) {
            (Some(text), _) => Space::of_descriptor(text.clone(), workload, stage, machine),
            (None, Some(name)) => strategy(name),
            _ if let Some(space) = Space::of_rules(workload, machine) => Ok(space),
            _ if machine.is_gpu() || workload.is_stencil() => Err(Error::refused(format!(
                "the rules have no choice to make in `{stage}`, so there is nothing to tune"
            ))),
            _ => strategy(FALLBACK),
        }
    };

    let is_aimed_at = |part: &&Part| stage.is_none_or(|s| part.stages.iter().any(|own| own == s));
    let (mut chosen, mut hashes) =
        (Vec::from_iter(parts.iter().filter(is_aimed_at)), HashSet::new());
    chosen.retain(|part| hashes.insert(&part.workload.hash));
    if is_for_one && chosen.len() > 1 {
        let (count, first) = (chosen.len(), &chosen[0].name);
        return Err(Error::usage(message!(
            "a descriptor, --csv and --replay are for one kernel, and the program has {count}; \
             choose one with {}, such as `{first}`",
            Flag::Bare("node")
        )));
    }
    let (mut tasks, mut refusal) = (Vec::new(), None);
    for part in chosen {
        let Ok(space) = space(part).map_err(|error| _ = refusal.get_or_insert(error)) else {
            continue;
        };
        let replayed = plan.replay.as_ref().map(|path| report::read_csv(path, &space));
        let method = replayed.transpose()?.map_or(plan.method.clone(), Method::Replay);
        let alike = (0..parts.len()).filter(|&n| parts[n].workload.hash == part.workload.hash);
        tasks.push(Task::new(part, alike.collect(), space, method, store, machine)?);
    }
    match (tasks.is_empty(), refusal, stage) {
        (false, ..) => Ok(tasks),
        (_, Some(refusal), _) => Err(refusal),
        (_, _, Some(stage)) => Err(Error::refused(format!(
            "`{stage}` has no kernel: it is constant, unused or folded into others; name another node"
        ))),
        _ => Err(Error::refused("the program has no kernel to tune")),
    }
}
