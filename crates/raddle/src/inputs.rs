//! Matches the values that the user gave to a program's inputs.

use std::collections::BTreeMap;

use raddle_import::npy;
use raddle_ir::{Array, Axis, DType, Tensor};
use raddle_schedule::did_you_mean;

use crate::Options;
use crate::error::{Error, Result};
use crate::files::{self, file_stem};

#[derive(Default)]
pub struct Given {
    /// By the program's own names.
    pub values: BTreeMap<String, Array>,
    /// The stems of the files in the folder of inputs that belong to none.
    pub strays: Vec<String>,
}

impl Given {
    /// `names` are all that the program takes. A value given by name wins over the folder's.
    pub fn gather(options: &Options, names: &[String]) -> Result<Given> {
        let mut given = Given::default();
        for (name, value) in &options.inputs {
            let position = find("input", name, names.iter().map(String::as_str))?;
            if given.values.insert(names[position].clone(), value.clone()).is_some() {
                return Err(Error::usage(format!("input `{}` is given twice", names[position])));
            }
        }
        let Some(folder) = &options.inputs_folder else { return Ok(given) };
        let mut paths = files::list(folder)?;
        let open = |name: &&String| !given.values.contains_key(*name);
        let wanted: Vec<_> = names.iter().filter(open).map(String::as_str).collect();
        files::check_distinct(
            wanted.iter().copied().filter(|n| paths.contains_key(&file_stem(n))),
        )?;
        for name in wanted {
            if let Some(path) = paths.get(&file_stem(name)) {
                given.values.insert(name.to_owned(), npy::read(path).map_err(Error::refused)?);
            }
        }
        for name in names {
            paths.remove(&file_stem(name));
        }
        given.strays = paths.into_keys().collect();
        Ok(given)
    }
}

/// The position of `name`, which may also be spelled as its file is.
pub fn find<'a>(
    kind: &str,
    name: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize> {
    let mut as_files = names.clone().enumerate().filter(|(_, each)| file_stem(each) == name);
    let exact = names.clone().position(|each| each == name);
    let only_file = || as_files.next().filter(|_| as_files.next().is_none()).map(|(n, _)| n);
    exact.or_else(only_file).ok_or_else(|| {
        let hint = did_you_mean(name, names.clone());
        Error::input(format!("the program has no {kind} named `{name}`; {hint}"))
    })
}

/// The open dimensions that are axes of an input, by position, with their sizes in its value.
pub fn sizes_in(input: &Tensor, value: &Array) -> impl Iterator<Item = (usize, i64)> {
    let size = |(axis, &size): (&Axis, &usize)| {
        Some((axis.extent.index().as_var()?.as_size()?, size as i64))
    };
    input.axes.iter().zip(value.shape()).filter_map(size)
}

/// Open axes are left to the loaded program.
pub fn check_type(input: &Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
    let fits = |(axis, &size): (&Axis, &usize)| axis.extent.is_open() || axis.size() == size as i64;
    let has_shape = input.rank() == shape.len() && input.axes.iter().zip(shape).all(fits);
    let advice = match (dtype == input.dtype, has_shape) {
        (true, true) => return Ok(()),
        (false, true) => "convert it to that type",
        (_, false) => "give it that shape",
    };
    Err(Error::input(format!(
        "input `{}` must be {}[{}], but its value is {dtype}{shape:?}; {advice}",
        input.label,
        input.dtype,
        Vec::from_iter(input.axes.iter().map(|axis| axis.extent.show_value())).join(", "),
    )))
}
