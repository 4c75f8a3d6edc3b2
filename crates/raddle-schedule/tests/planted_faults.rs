//! The verifier, on nests as a faulty primitive would leave them.

use raddle_ir::{Axis, BinaryOp, DType, Expr, Graph, Index, Reducer, Stage};
use raddle_schedule::nest::{Block, Loop, LoopKind, Node, for_each_block, for_each_loop};
use raddle_schedule::verify::verify;
use raddle_schedule::{Action, Nest, Schedule, Step, build};

/// `y = relu(relu(a) * w)`, of sizes that no tile divides.
fn layer() -> Graph {
    let mut graph = Graph::new("layer");
    let mut input = |name, shape: [i64; 2]| {
        graph.add_input(name, DType::F32, shape.map(Into::into).into()).unwrap()
    };
    let (a, w) = (input("a", [13, 11]), input("w", [11, 19]));
    let relu = |graph: &mut Graph, name, source: raddle_ir::TensorId| {
        let body =
            graph.load(source, Index::axes(2)).binary(BinaryOp::Max, Expr::number(DType::F32, 0.0));
        graph.add_stage(name, graph[source].axes.clone(), Stage::map(body)).unwrap()
    };
    let p = relu(&mut graph, "p", a);
    let product = graph.load(p, [0, 2].map(Index::axis)) * graph.load(w, [2, 1].map(Index::axis));
    let stage = Stage::reduce(Reducer::Sum, vec![Axis::new("k", 11)], product);
    let c = graph.add_stage("c", Axis::lettered([13, 19].map(Into::into)), stage).unwrap();
    let y = relu(&mut graph, "y", c);
    graph.add_output("y", y);
    graph
}

fn split(of: &str, factor: i64) -> Step {
    Step::new("c", Action::Split { of: of.into(), factor, names: None })
}

fn compute_at(stage: &str, at: &str) -> Step {
    Step::new(stage, Action::ComputeAt { host: "c".into(), at: at.into() })
}

/// The verifier accepts the nest of `steps`, and after `fault` refuses it for this reason.
fn assert_caught(steps: &[Step], reason: &str, fault: impl FnOnce(&mut Nest)) {
    let mut nest = build(&layer(), &Schedule { steps: steps.to_vec() }).unwrap();
    verify(&nest).unwrap();
    fault(&mut nest);
    let found = verify(&nest).expect_err("the fault goes unnoticed").reason;
    assert!(found.contains(reason), "{found}");
}

fn change_block(nest: &mut Nest, stage: &str, change: impl Fn(&mut Block)) {
    let id = nest.graph.find(stage).unwrap();
    for kernel in &mut nest.kernels {
        for_each_block(&mut kernel.body, &mut |block| {
            if block.stage == id {
                change(block);
            }
        });
    }
}

fn change_loop(nest: &mut Nest, stage: &str, name: &str, change: impl Fn(&mut Loop)) {
    let id = nest.graph.find(stage).unwrap();
    for kernel in &mut nest.kernels {
        for_each_loop(&mut kernel.body, &mut |each| {
            if each.owner == id && each.name == name {
                change(each);
            }
        });
    }
}

#[test]
fn split_that_forgets_its_guard() {
    assert_caught(&[split("i", 4)], "outside its axes", |nest| {
        change_block(nest, "c", |block| block.guards.clear())
    });
}

#[test]
fn split_that_forgets_the_guard_of_an_inner_tile() {
    assert_caught(&[split("k", 6), split("ki", 4)], "computed twice", |nest| {
        change_block(nest, "c", |block| _ = block.guards.pop())
    });
}

#[test]
fn split_that_rounds_down() {
    assert_caught(&[split("j", 4)], "never be computed", |nest| {
        change_loop(nest, "c", "jo", |each| each.extent -= 1)
    });
}

#[test]
fn fuse_that_takes_the_wrong_radix() {
    let fuse = Step::new("c", Action::Fuse { loops: vec!["i".into(), "j".into()], name: None });
    assert_caught(&[fuse], "computed twice", |nest| {
        change_block(nest, "c", |block| {
            block.bindings[1] = Index::from(block.bindings[1].vars()[0]) % 13
        });
    });
}

#[test]
fn cut_whose_segments_overlap_leave_a_gap_or_swap() {
    let cut = [Step::new("c", Action::Cut { of: "k".into(), at: 4, names: None })];
    assert_caught(&cut, "computed twice", |nest| {
        change_loop(nest, "c", "first", |each| each.extent += 1)
    });
    assert_caught(&cut, "never be computed", |nest| {
        change_loop(nest, "c", "first", |each| each.extent -= 1)
    });
    assert_caught(&cut, "begin with its first point", |nest| {
        change_loop(nest, "c", "j", |each| each.body.reverse())
    });
}

#[test]
fn parallel_that_allows_a_reduction() {
    assert_caught(&[], "threads of `k`", |nest| {
        change_loop(nest, "c", "k", |each| each.kind = LoopKind::Parallel)
    });
}

#[test]
fn compute_at_that_makes_too_little_of_a_producer_or_too_late() {
    let steps = [split("i", 4), compute_at("p", "io")];
    assert_caught(&steps, "not finished", |nest| {
        change_loop(nest, "p", "i", |each| each.extent -= 1)
    });
    assert_caught(&steps, "not finished", |nest| {
        change_loop(nest, "c", "io", |each| each.body.reverse())
    });
    assert_caught(&steps, "outside its storage", |nest| {
        change_loop(nest, "c", "io", |each| each.locals[0].1.dimensions[0].extent -= 1)
    });
}

#[test]
fn compute_at_that_puts_a_consumer_inside_the_reduction() {
    assert_caught(
        &[compute_at("y", "j")],
        "`y` may read an element of `c` that is not finished",
        |nest| {
            change_loop(nest, "c", "j", |each| {
                let consumer = each.body.pop().unwrap();
                let Node::Loop(reduction) = &mut each.body[0] else {
                    panic!("the reduction comes first")
                };
                reduction.body.push(consumer);
            });
        },
    );
}

#[test]
fn layout_that_folds_two_elements_together() {
    assert_caught(&[], "share one place", |nest| {
        let storage = nest.buffers.get_mut(&nest.graph.find("c").unwrap()).unwrap();
        storage.dimensions[1].coordinate = Index::axis(1) % 16;
    });
}

#[test]
fn kernels_out_of_order() {
    assert_caught(&[], "before any kernel has stored it", |nest| nest.kernels.swap(0, 1));
}
