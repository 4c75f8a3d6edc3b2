//! Tiled time loops must leave every field as the plain loop does.

use std::path::Path;

use raddle::{Model, Options, Tensor};
use raddle_ir::Array;
use raddle_ir::Graph;
use raddle_schedule::nest::{Block, Loop, LoopKind, for_each_block, for_each_loop};
use raddle_schedule::verify::verify;
use raddle_schedule::{Action, Nest, Schedule, Step};
use raddle_target::{Isa, Target};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fuzz::{exact_case, seeds, values};
use crate::programs::Limits;

const LIMITS: Limits = Limits { size: [14, 14, 37], reach: 3, steps: 9 };

pub fn graph_of(text: &str) -> Graph {
    let program = raddle_stencil::Program::read(text, None).unwrap();
    raddle_plan::simplify(&program.graph().unwrap().graph)
}

fn example(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/stencils");
    std::fs::read_to_string(format!("{folder}/{name}.mlir")).unwrap()
}

pub fn compile(text: &str, steps: &str, threads: usize) -> Result<Model, raddle::Error> {
    let folder = tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap();
    let (program, options) = (folder.path().join("case.mlir"), Options::new().threads(threads));
    std::fs::write(&program, text).unwrap();
    Model::compile(program, &options.schedule_text(format!("schedule {{\n{steps}}}\n")))
}

pub fn run(model: Model, inputs: &[Array]) -> Vec<Array> {
    let given = model.inputs().iter().zip(inputs).map(|(own, value)| {
        (&*own.name, Tensor::from_bytes(own.dtype, value.shape(), value.bytes()).unwrap())
    });
    let array = |tensor: &Tensor| {
        let dtype = raddle_ir::DType::ALL
            .into_iter()
            .find(|each| each.name() == tensor.dtype().to_string());
        Array::from_bytes(dtype.unwrap(), tensor.shape().to_vec(), tensor.bytes().to_vec())
    };
    model.run(&Vec::from_iter(given)).unwrap().into_tensors().iter().map(array).collect()
}

/// A `time_tile`, and at times working copies or loops of the user's own.
fn draw_steps(graph: &Graph, random: &mut ChaCha8Rng) -> Option<String> {
    let each = graph.time_loops().first()?;
    let mut updates = each.body(graph).into_iter().filter(|&id| graph[id].update().is_some());
    let stage = &graph[updates.next_back()?];
    let width = |_| match random.random_range(0..3) {
        0 => ", 1000".to_owned(),
        _ => format!(", {}", random.random_range(1..8)),
    };
    let tiles: String = [0, 1, 2].map(width)[..random.random_range(0..=3)].concat();
    let (depth, front) = (random.random_range(1..=6), random.random_range(1..=5));
    let mut steps = vec![format!("time_tile({depth}, {front}{tiles})")];
    if random.random_bool(0.25) {
        let [x, y, z] = [0, 1, 2].map(|axis| &stage.axes[axis].name);
        steps.push(format!("split({y}, {}) -> rows, row", random.random_range(1..=3)));
        steps.extend([format!("reorder(rows, {x}, row)"), "unroll(row)".into()]);
        steps.push(format!("vectorize({z})"));
    }
    let mut text: String = steps.iter().map(|step| format!("{}.{step}\n", stage.name)).collect();
    let reads_state = |id| {
        let field = graph[id].loaded().into_iter().find(|&own| each.state_of(graph, own).is_some());
        Some((id, field.filter(|&field| field > each.counter)?))
    };
    let read = each.body(graph).into_iter().find_map(reads_state);
    if let Some((reader, field)) = read.filter(|_| random.random_bool(0.3)) {
        text += &format!("{}.pack({})\n", graph[reader].name, graph[field].name);
        let after = random.random_range(0..20);
        for state in each.ring(graph, each.state_of(graph, field)?) {
            let first = &graph[each.states[state].first];
            text += &format!("{}_packed.pad({}, 3, {after})\n", first.name, first.axes[2].name);
        }
    }
    Some(text)
}

#[test]
fn random_tiles_change_no_field() {
    let mut tiled = 0;
    for seed in seeds(16) {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (text, inputs, expected) = exact_case(seed, LIMITS);
        let Some(steps) = draw_steps(&graph_of(&text), random) else { continue };
        let threads = random.random_range(1..=5);
        let case = format!("seed {seed}, {threads} threads:\n{steps}{text}");
        let program = compile(&text, &steps, threads).unwrap_or_else(|e| panic!("{e}\n{case}"));
        assert!(values(&run(program, &inputs)) == expected, "wrong with {case}");
        tiled += 1;
    }
    println!("{tiled} programs had a time loop to tile");
    assert!(tiled >= seeds(16).count() / 3);
}

/// The verifier accepts a tiled loop, and after `fault` refuses it for this reason.
fn assert_caught(reason: &str, fault: impl FnOnce(&mut Nest)) {
    let graph = graph_of(&example("star7_time"));
    let stage = &graph[*graph.time_loops()[0].body(&graph).last().unwrap()].name;
    let step = Step::new(stage, Action::TimeTile { depth: 3, front: 1, tiles: vec![100, 1] });
    let schedule = Schedule { steps: vec![step] };
    let schedule =
        raddle_plan::plan(&graph, &schedule, &Target::typical(Isa::Avx2), false).unwrap();
    let mut nest = raddle_schedule::apply(&graph, &schedule).unwrap();
    fault(&mut nest);
    let found = verify(&nest).expect_err("the fault goes unnoticed").reason;
    assert!(found.contains(reason), "{found}");
}

fn change_loops(nest: &mut Nest, name: &str, change: impl Fn(&mut Loop)) {
    for_each_loop(&mut nest.kernels[0].body, &mut |each| {
        if each.name == name {
            change(each);
        }
    });
}

#[test]
fn the_verifier_catches_faulty_tiles() {
    for name in ["steps", "front", "step"] {
        assert_caught("`", |nest| change_loops(nest, name, |each| each.kind = LoopKind::Parallel));
    }
    assert_caught("may overwrite", |nest| change_loops(nest, "steps", |each| each.body.reverse()));
    assert_caught("never be computed", |nest| change_loops(nest, "front", |each| each.extent -= 1));
    assert_caught("never be computed", |nest| {
        change_loops(nest, "steps", |each| _ = each.body.pop())
    });
    // The wavefront loses its lag, so that a step reads planes that the last has not reached.
    assert_caught("may overwrite", |nest| {
        change_loops(nest, "front", |each| {
            let raddle_schedule::nest::Node::Loop(step) = &each.body[0] else { unreachable!() };
            let (front, later) = (each.var, raddle_ir::Index::from(each.var) + step.var);
            let shift =
                |block: &mut Block| block.substitute(&|var| (var == front).then(|| later.clone()));
            for_each_block(&mut each.body, &mut { shift });
        })
    });
}
