//! Matches the values that the user gave to a program's inputs.

use std::collections::BTreeMap;

use raddle_ir::{Array, Axis, DType, Size, Tensor};
use raddle_runtime::npy;
use raddle_schedule::did_you_mean;

use crate::error::{Error, Result};
use crate::files::{self, Protected};
use crate::machine::Options;

#[derive(Default)]
pub struct Given {
    /// By the program's own names.
    pub values: BTreeMap<String, Array>,
    /// The stems of the files in the folder of inputs that belong to none.
    pub strays: Vec<String>,
    /// For each input that has no value, the stem of the file that would give it.
    pub absent: BTreeMap<String, String>,
    /// Those that were read from that folder.
    pub files: Protected,
}

impl Given {
    /// `names` are all that the program takes. A value given by name wins over the folder's.
    pub fn gather(options: &Options, names: &[String]) -> Result<Given> {
        let (mut given, names) =
            (Given::default(), Vec::from_iter(names.iter().map(String::as_str)));
        for (name, value) in &options.inputs {
            let name = names[find("input", name, names.iter().copied())?];
            if given.values.insert(name.to_owned(), value.clone()).is_some() {
                return Err(Error::usage(format!("input `{name}` is given twice")));
            }
        }
        let mut paths =
            options.inputs_folder.as_deref().map_or(Ok(BTreeMap::new()), files::list)?;
        let stems = files::stems(&names);
        let is_missing = |(name, _): &(&str, _)| !given.values.contains_key(*name);
        let (wanted, spelled): (Vec<_>, Vec<_>) =
            names.iter().copied().zip(&stems).filter(is_missing).unzip();
        let mut read = BTreeMap::new();
        // A name need only be told from those that the folder is to give.
        for ((&name, short), stem) in wanted.iter().zip(files::stems(&wanted)).zip(spelled) {
            let Some((stem, path)) = paths.get_key_value(&short).or(paths.get_key_value(stem))
            else {
                given.absent.insert(name.to_owned(), stem.clone());
                continue;
            };
            if let Some(other) = read.insert(stem.clone(), name) {
                files::distinct_stems(&[other, name])?;
            }
            given.values.insert(name.to_owned(), npy::read(path)?);
            given.files.push((path.clone(), "an input"));
        }
        paths.retain(|stem, _| !read.contains_key(stem) && !stems.contains(stem));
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
    let as_file = || {
        let stems = files::stems(&Vec::from_iter(names.clone()));
        let mut alike = (0..stems.len()).filter(|&n| stems[n] == name);
        alike.next().filter(|_| alike.next().is_none())
    };
    names.clone().position(|each| each == name).or_else(as_file).ok_or_else(|| {
        let hint = did_you_mean(name, names.clone());
        Error::input(format!("the program has no {kind} named `{name}`; {hint}"))
    })
}

/// The axes of an input that are dynamic dimensions, each with the position of that.
pub fn dimensions_of(input: &Tensor) -> impl Iterator<Item = (usize, usize)> {
    let axes = input.axes.iter().enumerate();
    axes.filter_map(|(n, axis)| Some((n, axis.extent.index().as_var()?.as_size()?)))
}

/// Replaces `sizes` by those that are `given`, each with an input's name and a dimension's position.
pub fn agreed_sizes<'a>(
    dimensions: &[Size],
    mut sizes: Vec<i64>,
    given: impl Iterator<Item = (&'a str, usize, i64)>,
) -> Result<Vec<i64>> {
    let mut origins = vec![None; sizes.len()];
    for (input, n, size) in given {
        if let Some(origin) = origins[n].filter(|_| sizes[n] != size) {
            return Err(Error::unsuited(format!(
                "dimension `{}` is {} in input `{origin}`, but {size} in input `{input}`",
                dimensions[n].name, sizes[n]
            )));
        }
        (sizes[n], origins[n]) = (size, origins[n].or(Some(input)));
    }
    Ok(sizes)
}

/// Dynamic axes are left to the loaded program.
pub fn check_type(input: &Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
    let fits =
        |(axis, &size): (&Axis, &usize)| axis.extent.is_dynamic() || axis.size() == size as i64;
    let has_shape = input.rank() == shape.len() && input.axes.iter().zip(shape).all(fits);
    let advice = match (dtype == input.dtype, has_shape) {
        (true, true) => return Ok(()),
        (false, true) => "convert it to that type",
        (_, false) => "give it that shape",
    };
    let refusal = if has_shape { Error::input } else { Error::unsuited };
    Err(refusal(format!(
        "input `{}` must be {}[{}], but its value is {dtype}{shape:?}; {advice}",
        input.label,
        input.dtype,
        Vec::from_iter(input.axes.iter().map(|axis| axis.extent.show_value())).join(", "),
    )))
}
