//! The decisions of the rules, opened to a tuner.

use std::cell::RefCell;
use std::collections::BTreeMap;

use raddle_ir::TensorId;
use raddle_schedule::{Action, Step};

use crate::planner::Planner;

/// A decision that a rule took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stage's name, a dot, and what is decided.
    pub name: String,
    pub value: i64,
    pub options: Vec<i64>,
}

#[derive(Default)]
pub struct Choices {
    /// Values that replace the rules' own, by the decision's name.
    pub forced: BTreeMap<String, i64>,
    /// The `layout` and `pad` steps that a larger program gave to the inputs and outputs.
    pub borders: Vec<Step>,
    pub taken: RefCell<Vec<Decision>>,
}

impl<'a> Planner<'a> {
    pub fn with_choices(mut self, choices: &'a Choices) -> Planner<'a> {
        for step in &choices.borders {
            let Some(id) = self.graph().find(&step.stage) else { continue };
            match &step.action {
                Action::Layout { dimensions } => {
                    let last = dimensions.last().map(|each| &each.axis);
                    let axis = self.graph()[id].axes.iter().position(|a| Some(&a.name) == last);
                    self.innermost.extend(axis.map(|axis| (id, axis)));
                }
                Action::Pad { after, .. } => _ = self.row_padding.insert(id, *after),
                _ => {}
            }
        }
        self.choices = Some(choices);
        self
    }

    /// `own`, unless a tuner wants one of `options`, which must not depend on other decisions.
    pub fn choose(&self, id: TensorId, what: &str, own: i64, options: &[i64]) -> i64 {
        let Some(choices) = self.choices.filter(|_| !self.is_constant(id)) else { return own };
        let name = format!("{}.{what}", self.graph()[id].name);
        let value = choices.forced.get(&name).copied().unwrap_or(own);
        choices.taken.borrow_mut().push(Decision { name, value, options: options.to_vec() });
        value
    }

    pub fn choose_whether(&self, id: TensorId, what: &str, own: bool) -> bool {
        self.choose(id, what, own.into(), &[0, 1]) == 1
    }
}
