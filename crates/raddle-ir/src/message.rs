//! Messages that name options, which the command takes as flags and Python as keywords.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    Flags,
    Keywords,
}

/// An option that a message names, perhaps with a value to give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flag {
    /// With no value, by its flag's name.
    Bare(&'static str),
    /// These dimensions, and the word that stands for a size.
    Dims(Vec<String>, &'static str),
    AnyRange,
    AnyEntry,
    Input(String),
    Target(&'static str),
    Fast,
    Cc,
}

/// A text for the user. It displays with flags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// In the order of [`Spelling`].
    texts: Box<[String; 2]>,
    pub flags: Vec<Flag>,
}

/// As `format!`, but each argument is a [`Flag`] or a [`Message`]. Plain text goes in braces.
#[macro_export]
macro_rules! message {
    ($format:literal $(, $part:expr)+ $(,)?) => {
        $crate::Message::build(|spell| format!($format $(, spell($part.clone().into()))+))
    };
}

impl Message {
    /// `write` makes the text, given a function that spells the parts which may name options.
    pub fn build(write: impl Fn(&mut dyn FnMut(Message) -> String) -> String) -> Message {
        let mut flags = Vec::new();
        let text = write(&mut |part| {
            flags.extend_from_slice(&part.flags);
            part.to_string()
        });
        if flags.is_empty() {
            return text.into();
        }
        let keywords = write(&mut |part| part.spelled(Spelling::Keywords).to_owned());
        Message { texts: [text, keywords].into(), flags }
    }

    pub fn join(parts: &[Message], between: &str) -> Message {
        Message::build(|spell| Vec::from_iter(parts.iter().cloned().map(spell)).join(between))
    }

    pub fn spelled(&self, spelling: Spelling) -> &str {
        &self.texts[spelling as usize]
    }
}

impl From<Flag> for Message {
    fn from(flag: Flag) -> Message {
        let texts = match &flag {
            Flag::Bare("dim") => ["--dim".into(), "dims=".into()],
            Flag::Bare(name) => [format!("--{name}"), format!("{name}=")],
            Flag::Dims(names, size) => {
                let flags = Vec::from_iter(names.iter().map(|name| format!("--dim {name}={size}")));
                let items = Vec::from_iter(names.iter().map(|name| format!("{name:?}: {size}")));
                [flags.join(" "), format!("dims={{{}}}", items.join(", "))]
            }
            Flag::AnyRange => {
                ["--dim NAME=LEAST..MOST", "dims={\"NAME\": (LEAST, MOST)}"].map(String::from)
            }
            Flag::Fast => ["--precision fast", "precision=\"fast\""].map(String::from),
            Flag::Cc => ["--compiler cc", "compiler=\"cc\""].map(String::from),
            Flag::AnyEntry => ["--entry NAME", "entry=NAME"].map(String::from),
            Flag::Input(name) => {
                [format!("--input {name}=FILE"), format!("inputs={{{name:?}: array}}")]
            }
            Flag::Target(name) => [format!("--target {name}"), format!("target={name:?}")],
        };
        Message { texts: texts.into(), flags: vec![flag] }
    }
}

impl<T: AsRef<str>> From<T> for Message {
    fn from(text: T) -> Message {
        Message { texts: [text.as_ref(); 2].map(String::from).into(), flags: Vec::new() }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.spelled(Spelling::Flags))
    }
}
