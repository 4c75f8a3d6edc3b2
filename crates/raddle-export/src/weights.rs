//! The file of weights: a header that ties it to one module, then the weights as kernels read them.

use std::io::{self, Write};

use raddle_module::{ALIGNMENT, Module, Placement, padded};
use raddle_runtime::{Error, Executable, Loaded};
use raddle_toolchain::Build;

pub(super) const SIGNATURE: &[u8] = b"raddle weights\n\0";

pub struct Weights<'a> {
    module: &'a Module,
    /// Holds the weights that the setup computes.
    packed: Option<Executable>,
}

/// The buffers that are weights, in the order in which they lie.
fn in_order(module: &Module) -> Vec<usize> {
    let placement = Placement::new(module, &[]);
    let offset =
        |buffer: &usize| placement.offsets[*buffer].filter(|_| placement.is_weight[*buffer]);
    let mut buffers: Vec<_> =
        (0..module.buffers.len()).filter(|buffer| offset(buffer).is_some()).collect();
    buffers.sort_by_key(offset);
    buffers
}

/// It covers the code and the layout, and so also fits other values of the same tensors.
pub(super) fn header(module: &Module) -> [u8; ALIGNMENT] {
    let hash = blake3::hash(&serde_json::to_vec(module).expect("a module is plain data"));
    let mut header = [0; ALIGNMENT];
    header[..SIGNATURE.len() + blake3::OUT_LEN]
        .copy_from_slice(&[SIGNATURE, hash.as_bytes()].concat());
    header
}

impl<'a> Weights<'a> {
    /// For a module with no setup.
    pub fn unpacked(module: &'a Module) -> Weights<'a> {
        Weights { module, packed: None }
    }

    /// Packs the weights of `module` with `setup`: the same nest's setup kernels, generated for a
    /// target that runs here. So building for another machine needs none of its tools.
    pub fn pack(
        module: &'a Module,
        mut setup: Module,
        build: Option<&Build>,
        threads: usize,
    ) -> Result<Weights<'a>, Error> {
        let wanted: Vec<_> =
            in_order(module).iter().map(|&each| module.buffers[each].tensor).collect();
        let written = setup.setup.iter().flat_map(|call| &call.writes).copied();
        setup.outputs =
            written.filter(|&each| wanted.contains(&setup.buffers[each].tensor)).collect();
        (setup.inputs, setup.calls, setup.states) = Default::default();
        Ok(Weights { module, packed: Some(Executable::load(&setup, build, threads)?) })
    }

    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        file.write_all(&header(self.module))?;
        for buffer in in_order(self.module).into_iter().map(|each| &self.module.buffers[each]) {
            let constant = buffer.constant.as_ref().map(|constant| constant.load()).transpose()?;
            let data = constant.as_ref().map(|array| array.bytes()).or_else(|| {
                let packed = self.packed.as_ref()?;
                let buffers = &packed.module().buffers;
                packed.stored(buffers.iter().position(|each| each.tensor == buffer.tensor)?)
            });
            let data = data.expect("a weight is a constant or is written by the setup");
            file.write_all(data)?;
            file.write_all(&vec![0; padded(buffer.bytes) - data.len()])?;
        }
        Ok(())
    }
}
