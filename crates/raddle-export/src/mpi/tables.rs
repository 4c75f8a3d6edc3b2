//! The parts of `program.h`, whose types say what each number means.

use raddle_ir::{TensorId, Var};
use raddle_mesh::grid::Error;
use raddle_mesh::grid::halos::Exchange;
use raddle_module::{ALIGNMENT, Buffer, Call, Placement};
use rustc_hash::FxHashMap;

use super::Distributed;
use crate::cpu::kernels::called_sources;
use crate::text::{Parts, list, string};

/// Constants are written out in the C.
const MAX_CONSTANT_BYTES: usize = 1 << 20;

fn braces<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{{}}}", list(items))
}

fn ranges(ranges: [(i64, i64); 2]) -> String {
    braces([braces(ranges.map(|(first, end)| braces([first, end])))])
}

fn positions(all: impl IntoIterator<Item = usize>) -> String {
    format!("(const int[]){}", braces(all.into_iter().map(|own| own as i64).chain([-1])))
}

impl Distributed<'_> {
    pub(super) fn tables(&self) -> Result<Parts, Error> {
        let Distributed { graph, cuts, module, stems } = *self;
        let placement = Placement::new(module, &[]);
        let owners: FxHashMap<_, _> =
            module.buffers.iter().enumerate().map(|(n, own)| (own.tensor, n)).collect();
        let buffer_of = |id: TensorId| owners[&graph.owner(id)];
        let halos = cuts.exchanges.iter().flat_map(|own| &own.halos).flat_map(|own| &own.0);
        let exchanged = Vec::from_iter(halos.map(|&id| buffer_of(id)));
        let (mut constants, mut arrays) = (String::new(), String::new());
        for (n, buffer) in module.buffers.iter().enumerate() {
            let offset = placement.offsets[n].unwrap_or(0);
            let mut fields = format!(".offset = {offset}, .bytes = {}", buffer.bytes);
            if let Some(bytes) = constant(buffer)? {
                constants += &format!(
                    "static _Alignas({ALIGNMENT}) const unsigned char constant{n}[] = {bytes};\n"
                );
                fields += &format!(", .constant = constant{n}");
            }
            fields += &self.cut(buffer, exchanged.contains(&n))?;
            arrays += &format!("  {{{fields}}},\n");
        }
        let port = |(&n, stem): (&usize, &String)| {
            let Buffer { dtype, shape, .. } = &module.buffers[n];
            let (kind, bytes, extents) =
                (dtype.numpy_kind(), dtype.bytes(), braces(shape.iter().chain([&0])));
            format!(
                "  {{{{{}, '{kind}', {bytes}, {}, {extents}, NULL}}, {n}}},\n",
                string(stem),
                shape.len()
            )
        };
        let sources = called_sources(module);
        let call = |(call, exchange): (&Call, &Exchange)| {
            let halo = |(ring, width): &(Vec<TensorId>, [i64; 2])| {
                format!(
                    "{{{}, {}, {}}}",
                    braces(width),
                    ring.len(),
                    positions(ring.iter().map(|&id| buffer_of(id)))
                )
            };
            let faults = call.checks.iter().map(|own| string(&own.message("an index")));
            format!(
                "  {{{}, {}, {}, {},\n   (const halo[]){},\n   {}, {}, {}, (const char *const[]){}}},\n",
                sources.binary_search(&call.source).expect("a run calls it"),
                positions(call.arguments.iter().copied()),
                positions(call.writes.iter().copied()),
                positions(exchange.samples.iter().map(|&id| buffer_of(id))),
                braces(exchange.halos.iter().map(halo).chain(["{.length = 0}".to_owned()])),
                exchange.steps,
                exchange.depth,
                braces(exchange.growth),
                braces(faults.chain(["NULL".to_owned()]))
            )
        };
        let most_arguments = module.calls.iter().map(|own| own.arguments.len()).fold(1, usize::max);
        Ok(vec![
            ("input_count", module.inputs.len().to_string()),
            ("output_count", module.outputs.len().to_string()),
            ("call_count", module.calls.len().to_string()),
            ("most_arguments", most_arguments.to_string()),
            ("whole", ranges(cuts.extents.map(|end| (0, end)))),
            ("computed", ranges(cuts.computed)),
            ("is_periodic", braces(cuts.is_periodic.map(u8::from))),
            ("all_bytes", (placement.bytes + ALIGNMENT).to_string()),
            ("scratch_bytes", module.scratch_bytes(&[]).to_string()),
            ("constants", constants),
            ("arrays", arrays),
            ("ports", module.inputs.iter().chain(&module.outputs).zip(stems).map(port).collect()),
            ("calls", module.calls.iter().zip(&cuts.exchanges).map(call).collect()),
        ])
    }

    /// The members that say how a buffer is cut, if it is.
    fn cut(&self, buffer: &Buffer, is_exchanged: bool) -> Result<String, Error> {
        let Some([Some(x), y, _]) = self.cuts.places.get(&buffer.tensor).copied() else {
            return Ok(String::new());
        };
        let along = |own: Option<(usize, i64)>| {
            own.map_or((0, 1), |(axis, first)| (first, first + buffer.shape[axis]))
        };
        let axes = [Some(x), y].map(|own| own.map_or(-1, |own| own.0 as i64));
        let bounds = format!(
            ", .is_cut = 1, .axes = {}, .bounds = {}",
            braces(axes),
            ranges([Some(x), y].map(along))
        );
        if !is_exchanged {
            return Ok(bounds);
        }
        // An axis of one cell has no stride in the address, and takes that of a whole row of the next.
        let (size, mut strides) = (buffer.dtype.bytes() as i64, vec![0; buffer.shape.len()]);
        let (mut row, mut is_in_rows) = (1, true);
        for (axis, &extent) in buffer.shape.iter().enumerate().rev() {
            let own = buffer.address.stride(Var::axis(axis)).unwrap_or(-1);
            strides[axis] = if extent == 1 && own == 0 { row } else { own };
            is_in_rows &= strides[axis] >= row;
            row = strides[axis] * extent;
        }
        let cell = strides[y.unwrap_or(x).0];
        if !is_in_rows || cell * size > i32::MAX.into() {
            let fault = format!(
                "`{}` does not lie in rows of less than 2 GiB",
                self.graph[buffer.tensor].name
            );
            return Err(Error::new(
                Some(buffer.tensor),
                fault,
                "give it no `layout`, and put its longest axis first",
            ));
        }
        let start = buffer.address.offset() / cell * cell * size;
        let times = if x.0 == 0 { [0, 1] } else { [strides[0] * size, buffer.shape[0]] };
        Ok(format!(
            "{bounds}, .start = {start}, .strides = {}, .time_stride = {}, .times = {}",
            braces([strides[x.0] * size, cell * size]),
            times[0],
            times[1]
        ))
    }
}

fn constant(buffer: &Buffer) -> Result<Option<String>, Error> {
    let Some(constant) = &buffer.constant else { return Ok(None) };
    let refuse = |fault: String| Error::new(Some(buffer.tensor), fault, "make it an input");
    if buffer.bytes > MAX_CONSTANT_BYTES {
        return Err(refuse(format!(
            "the constant `{}` has more than {MAX_CONSTANT_BYTES} bytes",
            buffer.label
        )));
    }
    let array = constant.load().map_err(|cause| refuse(cause.to_string()))?;
    Ok(Some(braces(array.bytes().iter().chain([&0]))))
}
