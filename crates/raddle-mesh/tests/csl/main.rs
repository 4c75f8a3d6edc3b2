mod from_cerebras;
mod simulator;
mod syntax;
