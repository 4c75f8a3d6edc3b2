//! The runtime, on modules written by hand.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use raddle_ir::{Array, Constant, DType, Index, Scalar, Size, TensorId};
use raddle_module::{ABI, Buffer, Call, IndexCheck, Module, Sizes, Source};
use raddle_runtime::{Error, Executable, Isolated, Loaded};
use raddle_target::Target;
use raddle_toolchain::{Build, Cache, Error as ToolError, Instrumentation, Toolchain};
use tempfile::TempDir;

struct Rig {
    folder: TempDir,
    toolchain: Toolchain,
    cache: Cache,
    target: Target,
}

impl Rig {
    fn new() -> Rig {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path().join("a cache"));
        Rig { folder, toolchain: Toolchain::find().unwrap(), cache, target: Target::native() }
    }

    fn build(&self) -> Build<'_> {
        Build::new(&self.toolchain, &self.cache, &self.target)
    }

    fn run(&self, module: &Module, input: &[i64], threads: usize) -> Result<Array, Error> {
        let mut executable = Executable::load(module, Some(&self.build()), threads)?;
        executable.set_input(0, &integers(input))?;
        executable.run()?;
        Ok(executable.output(0).unwrap())
    }

    fn entries(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.cache.folder().join("compiled")).unwrap();
        files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("lock")).collect()
    }
}

fn integers(values: &[i64]) -> Array {
    Array::from_values(DType::I64, vec![values.len()], values.iter().map(|&n| Scalar::Int(n)))
}

/// A kernel that does `statement` for each `i` below `count` in parallel, on buffers `a`, `b`, `y`.
fn kernel(count: &str, statement: &str) -> Source {
    let buffers = "raddle_int *a = call->buffers[0], *b = call->buffers[1], *y = call->buffers[2];";
    let text = format!(
        "static void TASK(0)(const raddle_call *call, const raddle_int *outer, char *scratch,
                             raddle_int begin, raddle_int end) {{
           {buffers}
           for (raddle_int i = begin; i < end; i++) {{ {statement} }}
         }}
         void KERNEL(const raddle_call *call) {{
           {buffers}
           call->parallel(call, TASK(0), 0, {count});
         }}"
    );
    Source { text }
}

fn call(arguments: [usize; 3]) -> Call {
    let (reader, tensor) = ("y".to_owned(), "table".to_owned());
    Call {
        source: 0,
        arguments: arguments.to_vec(),
        results: Vec::new(),
        writes: vec![arguments[2]],
        yields: None,
        dot: None,
        work: None,
        scratch: vec![8.into()],
        checks: vec![IndexCheck {
            reader,
            tensor: Some(tensor),
            dimension: 0,
            extent: 4,
            wraps: true,
        }],
        name: "y".into(),
        stages: vec!["y".into()],
        flops: 0.0,
        product_flops: [0.0; 2],
        flushes: false,
        launches: Vec::new(),
        repeat: None,
    }
}

/// Buffer 0 is the input and the last is the output. All hold `length` integers.
fn module(source: Source, length: usize, calls: &[[usize; 3]]) -> Module {
    let count = 1 + calls.iter().flatten().max().unwrap();
    let buffer = |n: usize| Buffer {
        tensor: TensorId(n as u32),
        label: format!("t{n}"),
        dtype: DType::I64,
        shape: vec![length as i64],
        address: Index::axis(0),
        bytes: length * 8,
        extents: Vec::new(),
        constant: None,
    };
    Module {
        machine_code: Vec::new(),
        states: Vec::new(),
        prelude: ABI.to_owned(),
        sources: vec![source],
        buffers: (0..count).map(buffer).collect(),
        setup: Vec::new(),
        calls: calls.iter().copied().map(call).collect(),
        inputs: vec![0],
        outputs: vec![count - 1],
        sizes: Sizes { inputs: vec![vec![(length as i64).into()]], ..Sizes::default() },
    }
}

fn adder(calls: &[[usize; 3]]) -> Module {
    module(kernel("8", "y[i] = a[i] + b[7 - i];"), 8, calls)
}

const RAMP: [i64; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

#[test]
fn every_iteration_runs_once_with_private_scratch_at_any_thread_count() {
    const LENGTH: usize = 100_003;
    let rig = Rig::new();
    let statement =
        "volatile raddle_int *own = (raddle_int *)scratch; *own = i; y[i] += 1 + *own - i;";
    let counter = module(kernel("a[0]", statement), LENGTH + 1, &[[0, 0, 1]]);
    for threads in [1, 2, 3, 8, 64] {
        let mut executable = Executable::load(&counter, Some(&rig.build()), threads).unwrap();
        let mut expected = vec![0; LENGTH + 1];
        for count in (0..70).chain([511, 1024, 1025, 4097, 32_769, LENGTH]) {
            executable.set_input(0, &integers(&vec![count as i64; LENGTH + 1])).unwrap();
            (0..5).for_each(|_| executable.run().unwrap());
            expected[..count].iter_mut().for_each(|visits| *visits += 5);
        }
        assert!(executable.output(0).unwrap() == integers(&expected), "{threads} threads");
    }
}

#[test]
fn sleeping_threads_wake_and_each_starts_on_its_own_range() {
    // No iteration ends until all have begun, so each must be on a different thread.
    let meet = "__atomic_add_fetch(&y[8], 1, __ATOMIC_SEQ_CST);
                while (__atomic_load_n(&y[8], __ATOMIC_SEQ_CST) % 8) {}
                y[i] = (scratch - call->scratch) / 64;";
    let meeting = module(kernel("8", meet), 9, &[[0, 0, 1]]);
    let mut executable = Executable::load(&meeting, Some(&Rig::new().build()), 8).unwrap();
    executable.set_input(0, &integers(&[0; 9])).unwrap();
    for round in 1..=2 {
        std::thread::sleep(std::time::Duration::from_millis(50));
        executable.run().unwrap();
        assert_eq!(executable.output(0).unwrap(), integers(&[&RAMP[..], &[8 * round]].concat()));
    }
}

#[test]
fn the_arena_reuses_memory_but_keeps_live_buffers_and_inputs() {
    let mut calls: Vec<_> = (0..20).map(|n| [n, n, n + 1]).collect();
    calls.push([20, 1, 21]);
    let mut executable = Executable::load(&adder(&calls), Some(&Rig::new().build()), 1).unwrap();
    assert!(matches!(executable.run(), Err(Error::MissingInput(_))));
    assert!(matches!(executable.set_input(0, &integers(&[1])), Err(Error::WrongInput { .. })));
    executable.set_input(0, &integers(&RAMP)).unwrap();
    for _ in 0..2 {
        executable.run().unwrap();
        assert_eq!(executable.output(0).unwrap(), integers(&[(7 << 19) + 7; 8]));
    }
    assert_eq!(executable.memory_bytes(), 5 * 64, "input, three intermediates and scratch");
}

#[test]
fn what_only_the_setup_reads_is_released() {
    let mut packed = adder(&[[0, 3, 4]]);
    packed.buffers[1].constant = Some(Constant::Memory(integers(&RAMP)));
    packed.setup = vec![call([1, 1, 2]), call([1, 2, 3])];
    packed.buffers[3].address = Index::from(7) - Index::axis(0);
    let rig = Rig::new();
    let executable = Executable::load(&packed, Some(&rig.build()), 2).unwrap();
    assert_eq!([1, 2].map(|buffer| executable.read_buffer(buffer).unwrap()), [None, None]);
    assert_eq!(executable.read_buffer(3).unwrap(), Some(integers(&RAMP.map(|n| 14 - n))));
    assert_eq!(rig.run(&packed, &RAMP, 2).unwrap(), integers(&[14; 8]));
}

#[test]
fn memory_follows_the_sizes_of_a_run() {
    let mut open = module(kernel("call->sizes[0]", "y[i] = a[i] + 1;"), 1 << 24, &[[0, 0, 1]]);
    let size = Size::new(0, "N", 0, 1 << 24).unwrap();
    let shape = vec![vec![Index::from(size.var)]];
    open.buffers.iter_mut().for_each(|buffer| buffer.extents = shape[0].clone());
    let (inputs, buffers) = (shape.clone(), [&shape[..]; 2].concat());
    let guards = vec![Index::from(9000) - size.var];
    open.sizes = Sizes { ranges: vec![size], guards, inputs, outputs: shape, buffers };
    let mut executable = Executable::load(&open, Some(&Rig::new().build()), 1).unwrap();
    for length in [8, 8000, 0, 16] {
        executable.set_sizes(&[length as i64]).unwrap();
        executable.set_input(0, &integers(&vec![4; length])).unwrap();
        executable.run().unwrap();
        assert_eq!(executable.output(0).unwrap(), integers(&vec![5; length]));
        assert!((16 * length..16 * length + 256).contains(&executable.memory_bytes()));
    }
    let refusal = executable.set_sizes(&[9001]).unwrap_err().to_string();
    assert_eq!(refusal, "`N` is 9001, but the program was compiled for sizes with N < 9001");
}

#[test]
fn a_fault_names_the_tensor_the_index_and_the_range() {
    let lookup = "if (a[i] >= 4) call->fault->check = 1, call->fault->value = a[i]; y[i] = 0;";
    let (rig, module) = (Rig::new(), module(kernel("2", lookup), 2, &[[0, 0, 1]]));
    let expected = "`y` reads `table` at index 9 of dimension 0, which must be within -4..4";
    assert_eq!(rig.run(&module, &[1, 9], 2).unwrap_err().to_string(), expected);
    let apart = Isolated::build(&[&module], &rig.build(), Instrumentation::Unoptimised).unwrap();
    assert_eq!(apart.run(0, &[integers(&[1, 9])], 2).unwrap_err().to_string(), expected);
}

#[test]
fn an_impossible_size_or_thread_count_is_refused() {
    let (rig, huge) = (Rig::new(), module(kernel("0", ""), 1 << 45, &[[0, 0, 1]]));
    assert!(matches!(rig.run(&huge, &[], 1), Err(Error::OutOfMemory(_))));
    assert!(matches!(rig.run(&adder(&[[0, 0, 1]]), &RAMP, 0), Err(Error::Threads(0))));
}

#[test]
fn a_missing_or_broken_compiler_is_told_from_bad_code() {
    assert!(matches!(Toolchain::named("no-such-compiler -O2"), Err(ToolError::NoCompiler(_))));
    let (mut rig, bad) = (Rig::new(), module(kernel("1", "not C"), 1, &[[0, 0, 1]]));
    assert!(matches!(rig.build().compile(&bad), Err(ToolError::CompilerFailed { .. })));
    rig.toolchain = Toolchain::named("false").unwrap();
    assert!(matches!(rig.build().compile(&bad), Err(ToolError::UnusableCompiler { .. })));
}

#[test]
fn a_cache_hit_starts_no_process_and_a_new_compiler_misses() {
    let mut rig = Rig::new();
    let script = rig.folder.path().join("logging-cc");
    let compiler = rig.toolchain.path().display().to_string();
    let install = |comment: &str| {
        let text = format!("# {comment}\necho >> \"$0.log\"\nexec '{compiler}' \"$@\"\n");
        fs::write(&script, text).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        Toolchain::named(&format!("sh {}", script.display())).unwrap()
    };
    let runs = || fs::read(script.with_extension("log")).unwrap().len();
    let (mut module, reports) = (adder(&[[0, 0, 1]]), Mutex::new(Vec::new()));
    let progress = |done, total| reports.lock().unwrap().push((done, total));
    rig.toolchain = install("old");
    for _ in 0..2 {
        Executable::load(&module, Some(&Build { progress: &progress, ..rig.build() }), 1).unwrap();
        assert_eq!(runs(), 2, "the kernel and the link");
    }
    assert_eq!(*reports.lock().unwrap(), [(0, 1), (1, 1)]);
    module.sources.push(kernel("1", ""));
    Executable::load(&module, Some(&rig.build()), 1).unwrap();
    assert_eq!(runs(), 4, "only the new kernel and the link");
    rig.toolchain = install("upgraded");
    Executable::load(&module, Some(&rig.build()), 1).unwrap();
    assert_eq!(runs(), 7);
}

#[test]
fn damaged_entries_are_rebuilt_and_abandoned_work_is_swept() {
    let (rig, module) = (Rig::new(), adder(&[[0, 0, 1]]));
    rig.run(&module, &RAMP, 2).unwrap();
    for path in rig.entries() {
        fs::write(&path, &fs::read(&path).unwrap()[..700]).unwrap();
    }
    let abandoned = rig.cache.folder().join("compiled/raddle-work-killed");
    fs::create_dir(&abandoned).unwrap();
    assert_eq!(rig.run(&module, &RAMP, 2).unwrap(), integers(&[7; 8]));
    assert!(!abandoned.exists());

    let foreign = rig.cache.folder().join("compiled/notes.txt");
    fs::write(&foreign, "not an entry").unwrap();
    rig.cache.clear().unwrap();
    assert_eq!((rig.entries(), rig.cache.size()), (vec![foreign], 0));
}

#[test]
fn users_can_share_a_cache_that_is_trimmed_and_cleared_under_them() {
    let mut rig = Rig::new();
    rig.cache = rig.cache.with_limit(10_000);
    let module = adder(&[[0, 0, 1]]);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..2 {
                    assert_eq!(rig.run(&module, &RAMP, 2).unwrap(), integers(&[7; 8]));
                    rig.cache.clear().unwrap();
                }
            });
        }
    });
    rig.build().compile(&module).unwrap();
    assert!(rig.cache.size() <= 10_000);
}

#[test]
fn an_unusable_cache_folder_is_named() {
    let mut rig = Rig::new();
    rig.cache = Cache::at(Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml"));
    let message = rig.build().compile(&adder(&[[0, 0, 1]])).unwrap_err().to_string();
    assert!(message.contains("Cargo.toml") && message.contains("RADDLE_CACHE"), "{message}");
}

#[test]
fn assembly_names_each_kernel() {
    assert!(Rig::new().build().assembly(&adder(&[[0, 0, 1]])).unwrap().contains("kernel_0:"));
}

#[test]
#[ignore = "needs the C compiler's sanitizer libraries"]
fn sanitizers_pass_the_pool_and_catch_planted_faults() {
    let rig = Rig::new();
    let sound = adder(&(0..40).map(|n| [n, n, n + 1]).collect::<Vec<_>>());
    // Two threads meet, then write in turn: the sanitizer can miss writes made at the same instant.
    let race = "__atomic_add_fetch(&y[0], 1, __ATOMIC_RELAXED);
                while (__atomic_load_n(&y[0], __ATOMIC_RELAXED) < 1 + i) {}
                y[1] = i;
                __atomic_add_fetch(&y[0], 1, __ATOMIC_RELAXED);";
    let planted = [
        (Instrumentation::AddressSanitizer, kernel("8", "y[i] = a[i + 1];"), "buffer-overflow"),
        (Instrumentation::ThreadSanitizer, kernel("2", race), "data race"),
    ];
    for (sanitizer, source, report) in planted {
        let faulty = module(source, 8, &[[0, 0, 1]]);
        let program = Isolated::build(&[&faulty, &sound], &rig.build(), sanitizer).unwrap();
        for threads in [3, 8] {
            let outputs = program.run(1, &[integers(&RAMP)], threads).unwrap();
            assert_eq!(outputs, [integers(&[7 << 39; 8])]);
        }
        let message = program.run(0, &[integers(&RAMP)], 2).unwrap_err().to_string();
        assert!(message.contains(report), "{message}");
    }
}
