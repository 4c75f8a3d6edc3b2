//! The default space: the decisions of the rules, each of which may be taken otherwise.

use std::collections::BTreeMap;
use std::rc::Rc;

use raddle_driver::Machine;
use raddle_plan::{Choices, Decision};
use raddle_schedule::Schedule;

use super::{Parameter, Space};
use crate::Result;
use crate::workload::Workload;

/// Leaves a decision to its rule, which adapts it to the others.
const OWN: i64 = -1;
/// A decision with so few options may be a choice of algorithm, which has decisions of its own.
const FEW: usize = 4;

pub(super) type Plan =
    Rc<dyn Fn(&Schedule, BTreeMap<String, i64>) -> Result<(Schedule, Vec<Decision>)>>;

/// Completes steps for some stages of a workload with the rules' for the others.
pub(super) fn planner(workload: &Workload, machine: &Machine) -> Plan {
    let (graph, borders) = (workload.for_planning(), workload.borders.steps.clone());
    let (target, exact) = (machine.target.clone(), machine.options.exact);
    Rc::new(move |own, forced| {
        let choices = Choices { forced, borders: borders.clone(), ..Choices::default() };
        let planned = raddle_plan::plan_with(&graph, own, &target, exact, &choices)?;
        Ok((Schedule { steps: [borders.clone(), planned.steps].concat() }, choices.taken.take()))
    })
}

impl Space {
    /// `None` if the rules offer no choice.
    pub fn of_rules(workload: &Workload, machine: &Machine) -> Option<Space> {
        let plan = planner(workload, machine);
        let mut decisions: Vec<Decision> = Vec::new();
        let mut pending = vec![BTreeMap::new()];
        while let Some(forced) = pending.pop() {
            for taken in plan(&Schedule::default(), forced).map_or(Vec::new(), |found| found.1) {
                if decisions.iter().all(|each| each.name != taken.name) {
                    let others = taken.options.iter().filter(|_| taken.options.len() <= FEW);
                    pending
                        .extend(others.map(|&value| BTreeMap::from([(taken.name.clone(), value)])));
                    decisions.push(taken);
                }
            }
        }
        let parameter = |each: &Decision| Parameter {
            name: each.name.clone(),
            values: [&[OWN], &each.options[..]].concat(),
        };
        let names: Vec<_> = decisions.iter().map(|each| each.name.clone()).collect();
        let origin = (vec![OWN; names.len()], decisions.iter().map(|each| each.value).collect());
        let make = Box::new(move |sample: &[i64]| {
            let forced = names.iter().cloned().zip(sample.iter().copied());
            Ok(plan(&Schedule::default(), forced.filter(|each| each.1 != OWN).collect())?.0)
        });
        let (name, parameters) = ("rules".into(), decisions.iter().map(parameter).collect());
        let space = Space { name, parameters, constraints: Vec::new(), origin: Some(origin), make };
        (!decisions.is_empty()).then_some(space)
    }
}
