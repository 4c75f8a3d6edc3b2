//! What a user is told about a step that cannot be applied.

use raddle_ir::{Message, message};

use crate::Step;

/// Why a schedule was not accepted, or a warning about one that was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.in_full())]
pub struct Refusal {
    /// The step at fault, where one can be named.
    pub step: Option<Box<Step>>,
    /// What cannot be done.
    pub message: String,
    pub reason: String,
    /// A legal alternative.
    pub help: Option<Message>,
}

impl Refusal {
    pub fn new(reason: impl Into<String>, help: impl Into<Message>) -> Refusal {
        let message = "the schedule is refused".to_owned();
        Refusal { step: None, message, reason: reason.into(), help: Some(help.into()) }
    }

    pub fn in_full(&self) -> Message {
        let Refusal { message, reason, help, .. } = self;
        match help {
            Some(help) => message!("{message}: {reason}\nhelp: {}", help),
            None => format!("{message}: {reason}").into(),
        }
    }

    /// Blames `step`, unless another step is blamed already.
    pub fn at(self, step: &Step) -> Refusal {
        match self.step {
            Some(_) => self,
            None => {
                let message = format!("cannot apply `{step}`");
                Refusal { step: Some(Box::new(step.clone())), message, ..self }
            }
        }
    }
}

/// A hint that names the candidate nearest to a mistyped name, or else lists the first few.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let candidates: Vec<_> = candidates.into_iter().collect();
    let typed = name.to_lowercase();
    let distance = |other: &str| strsim::damerau_levenshtein(&typed, &other.to_lowercase());
    let comparable = candidates.iter().filter(|other| other.len().max(name.len()) <= 256);
    match comparable.map(|other| (distance(other), other)).min_by_key(|pair| pair.0) {
        Some((distance, near)) if distance <= (name.len() + 1) / 3 => {
            format!("did you mean `{near}`?")
        }
        _ if candidates.is_empty() => "there is none to choose from".to_owned(),
        _ => {
            let shown: Vec<_> = candidates.iter().take(LISTED).map(|c| format!("`{c}`")).collect();
            let more = if candidates.len() > LISTED { ", ..." } else { "" };
            format!("choose from {}{more}", shown.join(", "))
        }
    }
}
