//! Generated modules in the cache, so that a second start plans and lowers nothing.

use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use raddle_ir::{Definition, ExprKind, Graph, TensorId};
use raddle_module::Module;

use crate::Cache;

/// The name of a module in the cache.
pub struct ModuleKey(String);

/// Feeds what `Hash` sees to a hash that cannot be expected to collide.
#[derive(Default)]
struct Recorder(Vec<u8>);

impl Hasher for Recorder {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes are hashed as a whole")
    }
}

/// The file that holds this code: the program, or a library such as Python's extension. Once an
/// upgrade has replaced it, the name ends in ` (deleted)`, and so is not that of the new file.
fn own_file() -> Option<PathBuf> {
    let (maps, code) = (std::fs::read("/proc/self/maps").ok()?, own_file as *const () as usize);
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let mut ends = line.split(['-', ' ']).map(|text| usize::from_str_radix(text, 16).ok());
        (ends.next()??..ends.next()??).contains(&code).then_some(line[line.find('/')?..].into())
    })
}

impl ModuleKey {
    /// For this build of the compiler, `graph`, and the `settings` that decide the code. Of its
    /// constants only those count whose values a step may look at.
    /// `None` if the build cannot be told from another.
    pub fn new(graph: &Graph, settings: impl Hash) -> Option<ModuleKey> {
        // Asked once, since an upgrade may replace the file under a process that lives long.
        static BUILD: LazyLock<Option<[u64; 5]>> = LazyLock::new(|| {
            let file = own_file()?.metadata().ok()?;
            let (changed, nanoseconds) = (file.ctime() as u64, file.ctime_nsec() as u64);
            Some([file.dev(), file.ino(), file.len(), changed, nanoseconds])
        });
        let mut recorder = Recorder::default();
        (env!("CARGO_PKG_VERSION"), (*BUILD)?, settings).hash(&mut recorder);
        (graph.inputs(), &graph.sizes, &graph.guards, graph.time_loops(), graph.ids().len())
            .hash(&mut recorder);
        for tensor in graph.ids().map(|id| &graph[id]) {
            (&tensor.name, &tensor.label, tensor.dtype, &tensor.axes, tensor.stage())
                .hash(&mut recorder);
        }
        (graph.may_round_products, graph.flushes_subnormals, &graph.lenient, &graph.states)
            .hash(&mut recorder);
        // `precompute` asks whether the weights of a padded product are finite.
        let is_padded = |id: &TensorId| {
            let stage = graph[*id].stage().filter(|own| own.is_reduction());
            stage.is_some_and(|own| matches!(own.body.kind(), ExprKind::If(..)))
        };
        let padded = graph.ids().filter(is_padded).flat_map(|id| graph[id].loaded());
        for id in graph.ids().filter(|&id| graph[id].dtype.is_small_integer()).chain(padded) {
            if let Definition::Constant(data) = &graph[id].definition {
                recorder.write(blake3::hash(data.load().ok()?.bytes()).as_bytes());
            }
        }
        graph.outputs().iter().for_each(|output| output.tensor.hash(&mut recorder));
        Some(ModuleKey(format!("{}.module", blake3::hash(&recorder.0).to_hex())))
    }
}

impl Cache {
    /// The module that was stored under `key`, with the constants of `graph`.
    pub fn module(&self, key: &ModuleKey, graph: &Graph) -> Option<Module> {
        let mut module: Module = postcard::from_bytes(&self.open().ok()?.read(&key.0)?).ok()?;
        for buffer in
            module.buffers.iter_mut().filter(|each| each.tensor.position() < graph.ids().len())
        {
            if let Definition::Constant(data) = &graph[buffer.tensor].definition {
                buffer.constant = Some(data.clone());
            }
        }
        Some(module)
    }

    /// A failure costs only time at the next start, so it is logged and no more.
    pub fn store_module(&self, key: &ModuleKey, module: &Module) {
        let bytes = postcard::to_stdvec(module).expect("a module is plain data");
        if let Err(cause) = self.open().and_then(|cache| cache.insert_bytes(&key.0, &bytes)) {
            tracing::warn!(%cause, "cannot keep the module");
        }
        self.trim();
    }
}
