//! Runs the emitted text in the simulator, making the copies and the launch that the host script makes.

use std::fmt;

use crate::grid::sweeps;
use raddle_ir::{Array, DType};

use crate::csl::{self, MAX_ELEMENTS, Options, Report, Simulator};
use crate::program::{Mesh, launches};

/// Some minutes of simulation, counted in vector items.
const MAX_WORK: f64 = 1e10;
/// What a call, a wavelet and an operation in a loop cost the simulator, in vector items.
const CALL_WORK: i64 = 2000;
const WAVELET_WORK: i64 = 20;
const OPERATION_WORK: i64 = 100;

pub struct Run {
    pub outputs: Vec<Array>,
    pub report: Report,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Report { bytes_from_host, bytes_to_host, link_bytes, elements, .. } = &self.report;
        let most = elements.iter().map(|each| each.memory_bytes).max().unwrap_or(0);
        write!(
            f,
            "simulated: no deadlock; {bytes_from_host} bytes from the host, {link_bytes} between \
             elements and {bytes_to_host} back; at most {most} bytes in use on an element"
        )
    }
}

impl Mesh {
    /// Why it is too large to simulate, if it is.
    pub fn past_the_simulator(&self) -> Option<String> {
        let [width, height] = self.size();
        if width * height > MAX_ELEMENTS {
            return Some(format!(
                "a mesh of {width} x {height} fits the wafer, but the simulator takes at most \
                 {MAX_ELEMENTS} elements"
            ));
        }
        let mut work = 0.0;
        for (launch, times) in launches(&self.steps) {
            let maps = launch.instructions.iter().map(|each| each.leaves().len() as i64);
            let (hops, vectors) = (launch.windows.len() as i64, launch.instructions.len() as i64);
            let item = hops * WAVELET_WORK + vectors + maps.sum::<i64>() * OPERATION_WORK;
            let calls = (1 + hops + vectors) * (launch.length() / launch.chunk);
            let each = launch.length() * item + calls * CALL_WORK;
            work += times * (width * height) as f64 * each as f64;
        }
        (work > MAX_WORK).then(|| {
            format!("this is about {work:.1e} steps of the simulator, which takes at most {MAX_WORK:.0e}")
        })
    }

    /// Where each word of a copy lies in the argument, counted in elements.
    fn order(&self, array: &sweeps::Array) -> Vec<usize> {
        let (at, [_, rows, words]) =
            (self.holders(array), [0, 1, 2].map(|n| array.extent(n) as usize));
        let stride = |axis: usize| [rows * words, words][axis] * usize::from(array.has_axis[axis]);
        let [east, south] = self.axes().map(stride);
        let columns = (0..at.height).flat_map(|y| (0..at.width).map(move |x| y * south + x * east));
        columns.flat_map(|first| first..first + words).collect()
    }

    /// `inputs` has a value of the right type for each argument that is a field or a number.
    pub fn simulate(&self, inputs: &[Array]) -> Result<Run, csl::Error> {
        let files = self.csl_files();
        let read = move |path: &str| {
            let found = files.iter().find(|file| file.0 == path);
            found.map(|file| file.1.clone()).ok_or(std::io::ErrorKind::NotFound.into())
        };
        let code_bytes = self.memory.code_bytes;
        let options = Options { code_bytes, max_steps: u64::MAX, ..Options::new(self.arch) };
        let mut wafer = Simulator::load("layout.csl", read, options)?;

        let (graph, ports) = (&self.sweeps.graph, &self.sweeps.ports);
        for (value, array) in
            inputs.iter().zip(ports).filter_map(|own| Some((own.0, &self.sweeps[(*own.1)?])))
        {
            let words = value.bytes().as_chunks().0;
            let data =
                Vec::from_iter(self.order(array).iter().map(|&n| f32::from_ne_bytes(words[n])));
            wafer.copy_in(&self.name(array.id), self.holders(array), &data)?;
        }
        wafer.launch("run", &[])?;
        let mut outputs = Vec::new();
        for (output, port) in graph.outputs().iter().zip(&ports[inputs.len()..]) {
            if let Some(position) = graph.inputs().iter().position(|&id| id == output.tensor) {
                outputs.push(inputs[position].clone());
                continue;
            }
            let (tensor, array) =
                (&graph[output.tensor], &self.sweeps[port.expect("a sweep writes it")]);
            let data = wafer.copy_out(
                &self.name(array.id),
                self.holders(array),
                array.extent(2) as usize,
            )?;
            let mut words = vec![[0; 4]; tensor.elements() as usize];
            for (n, word) in self.order(array).into_iter().zip(data) {
                words[n] = word.to_ne_bytes();
            }
            let shape = tensor.shape().into_iter().map(|extent| extent as usize).collect();
            outputs.push(Array::from_bytes(DType::F32, shape, words.into_flattened()));
        }
        Ok(Run { outputs, report: wafer.report() })
    }
}
