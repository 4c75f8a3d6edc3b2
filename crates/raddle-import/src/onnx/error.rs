//! All that is wrong with a model, and where.

use std::path::PathBuf;

use raddle_ir::{Message, message};

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub struct Error {
    pub path: PathBuf,
    /// One, or one for each node that fails on its own account.
    pub problems: Vec<Problem>,
}

#[derive(Debug)]
pub struct Problem {
    /// From the outside in, such as an `If` and a node of its branch. Empty for the whole file.
    pub places: Vec<Place>,
    pub kind: raddle_ops::Error,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Place {
    #[error("node `{name}` ({operator})")]
    Node { name: String, operator: String },
    #[error("input `{0}`")]
    Input(String),
    #[error("initializer `{0}`")]
    Initializer(String),
    #[error("an output")]
    Output(String),
}

impl Error {
    pub fn message(&self) -> Message {
        let mut lines = Vec::new();
        let (mut start, mut last) = (format!("{}: ", self.path.display()), &[][..]);
        for Problem { places, kind } in &self.problems {
            // An `If` is named once for all the problems in its branch.
            let is_if =
                |own: &Place| matches!(own, Place::Node { operator, .. } if operator == "If");
            let shared = places.iter().zip(last).take_while(|(a, b)| a == b && is_if(a)).count();
            let within = String::from_iter(places[shared..].iter().map(|own| format!("{own}: ")));
            lines.push(message!("{start}{within}{}", kind.message()));
            (start, last) = ("\n  ".to_owned(), places);
        }
        Message::join(&lines, "")
    }
}

/// An [`Error`] before it has a path.
pub struct Problems(pub Vec<Problem>);

impl From<raddle_ops::Error> for Problems {
    fn from(kind: raddle_ops::Error) -> Problems {
        Problems(vec![Problem { places: Vec::new(), kind }])
    }
}

pub fn within(place: Place, problems: impl Into<Problems>) -> Problems {
    let mut problems = problems.into();
    problems.0.iter_mut().for_each(|each| each.places.insert(0, place.clone()));
    problems
}
