//! What starts a program that is built for another machine.

use raddle_target::Target;

use crate::{Error, Result};

/// A command that runs the program whose path follows it, and passes on its standard streams.
#[derive(Clone, Debug, Default)]
pub struct Runner {
    /// None, to run the program itself.
    pub words: Vec<String>,
    /// Whether the program is known to use this machine's memory.
    pub is_local: bool,
}

impl Runner {
    /// `words` are a program and its arguments. No shell reads them.
    pub fn new(words: Vec<String>) -> Result<Runner> {
        let runner = Runner { words, is_local: false };
        match runner.words.first().map(which::which) {
            Some(Err(_)) => Err(runner.failure("there is no such command")),
            _ => Ok(runner),
        }
    }

    /// qemu-user, if the target needs it.
    pub fn emulator(target: &Target) -> Result<Option<Runner>> {
        let found = |words: Vec<String>| {
            let missing = Error::NoEmulator(words[0].clone());
            Ok(Runner { is_local: true, ..Runner::new(words).map_err(|_| missing)? })
        };
        target.emulator().map(found).transpose()
    }

    pub fn failure(&self, cause: impl ToString) -> Error {
        Error::Runner { command: self.words.join(" "), cause: cause.to_string() }
    }
}
