//! An XTC descriptor with parameters, as a space.

use std::rc::Rc;

use raddle_driver::Machine;
use raddle_import::xtc::{Domain, Template};
use raddle_lang::diagnostic::Source;

use super::{Constraint, Parameter, Space, divisors, rules};
use crate::Result;
use crate::workload::Workload;

/// The most values of a parameter that need not divide anything.
const MAX_VALUES: i64 = 1024;

impl Space {
    pub fn of_descriptor(
        source: Source,
        workload: &Workload,
        stage: &str,
        machine: &Machine,
    ) -> Result<Space> {
        let (graph, stage) = (workload.for_planning(), stage.to_owned());
        let template = Rc::new(Template::read(&source, &graph, &stage)?);
        let parameter = |(name, domain): &(String, Domain)| Parameter {
            name: name.clone(),
            values: match *domain {
                Domain::Divides(extent) => divisors(extent),
                Domain::Between(least, most) => (least..=most.min(MAX_VALUES)).collect(),
            },
        };
        let constraint = |(n, relation): (usize, &raddle_import::xtc::Relation)| {
            let template = template.clone();
            let holds = Box::new(move |sample: &[i64]| template.relations[n].holds(sample));
            Constraint { text: relation.text.clone(), last: relation.last(), holds }
        };
        let parameters = template.parameters.iter().map(parameter).collect();
        let constraints = template.relations.iter().enumerate().map(constraint).collect();
        let name = format!("descriptor {}", &blake3::hash(source.text().as_bytes()).to_hex()[..8]);
        let plan = rules::planner(workload, machine);
        let make = Box::new(move |sample: &[i64]| {
            let mut own = template.schedule(&source, &graph, &stage, sample)?;
            own.steps.iter_mut().for_each(|step| step.span = None);
            Ok(plan(&own, Default::default())?.0)
        });
        Space { name, parameters, constraints, origin: None, make }.checked()
    }
}
