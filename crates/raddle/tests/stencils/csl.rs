//! What the common fuzzer leaves out of CSL: the rarer operations, and columns in chunks.

use raddle_mesh::csl::Arch;
use raddle_stencil::Program;

use crate::fuzz::{exact_case, interpreted, mesh, rounding_inputs, seeds, simulated, values};
use crate::programs::Limits;

fn read(text: &str) -> Program {
    Program::read(text, None).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[track_caller]
fn assert_close_to_the_interpreter(text: &str) {
    let (program, flat) = (read(text), |arrays: &[_]| values(arrays).concat());
    let inputs = rounding_inputs(&program);
    let expected = flat(&interpreted(&program, &inputs));
    let found = flat(&simulated(&program, Arch::Wse3, &inputs).outputs);
    assert_eq!(found.len(), expected.len());
    for (a, b) in found.into_iter().zip(expected) {
        let is_close = (a - b).abs() <= 1e-5 * b.abs().max(1.0) || (a.is_nan() && b.is_nan());
        assert!(is_close, "{a} is not {b}:\n{text}");
    }
}

/// `lines` define `%v` from the floats `%p`, `%q` and `%nan`, and the integers `%i`, `%j` and `%n`.
fn point(lines: &str) -> String {
    let text = format!(
        "func.func @f(%a: F, %b: F, %count: i32) {{
           %t = stencil.load %a : F -> T
           %r = stencil.apply(%u = %t : T, %n = %count : i32) -> (T) {{
             %p = stencil.access %u[0, 0] : T
             %q = stencil.access %u[1, -1] : T
             %nan = math.sqrt %q : f32
             %x = stencil.index 0 <[-2, 0]>
             %y = stencil.index 1 <[0, 1]>
             %i = arith.index_cast %x : index to i32
             %j = arith.index_cast %y : index to i32
             {lines}
             stencil.return %v : f32
           }}
           stencil.store %r to %b(<[0, 0], [4, 3]>) : T to F
           func.return
         }}"
    );
    text.replace('F', "!stencil.field<[0,5]x[-1,3]xf32>").replace('T', "!stencil.temp<?x?xf32>")
}

#[test]
fn every_operation_on_numbers() {
    let words = |list: &'static str| list.split(' ');
    let truth = |test: String| format!("%c = {test}\n%v = arith.uitofp %c : i1 to f32");
    let whole = |value: String| format!("%w = {value}\n%v = arith.sitofp %w : i32 to f32");
    let logic = |op| {
        let tests = "%d = arith.cmpi slt, %i, %j : i32\n%e = arith.cmpf olt, %p, %q : f32\n";
        tests.to_owned() + &truth(format!("arith.{op} %d, %e : i1"))
    };
    let mut all = vec![
        "%v = math.fpowi %p, %j : f32, i32".to_owned(),
        "%m = math.absf %p : f32\n%v = math.powf %m, %q : f32".to_owned(),
        "%v = math.fma %p, %q, %p : f32".to_owned(),
        whole("math.absi %i : i32".to_owned()),
        "%m = math.exp %p : f32\n".to_owned() + &whole("arith.fptosi %m : f32 to i32".to_owned()),
    ];
    let unary = words("absf floor ceil sqrt rsqrt exp log tanh");
    all.extend(unary.map(|op| format!("%v = math.{op} %p : f32")));
    for operands in ["%p, %nan", "%nan, %p"] {
        let binary = words("divf maximumf minimumf maxnumf minnumf");
        all.extend(binary.map(|op| format!("%v = arith.{op} {operands} : f32")));
    }
    let predicates = words("oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno");
    all.extend(predicates.map(|name| truth(format!("arith.cmpf {name}, %p, %nan : f32"))));
    all.extend(words("addi subi muli").map(|op| whole(format!("arith.{op} %i, %n : i32"))));
    all.extend(
        words("divsi remsi maxsi minsi").map(|op| whole(format!("arith.{op} %i, %j : i32"))),
    );
    all.extend(words("andi ori xori").map(logic));
    all.iter().for_each(|lines| assert_close_to_the_interpreter(&point(lines)));
}

#[test]
fn what_an_element_cannot_compute_is_refused() {
    for (lines, reason) in [
        ("%v = math.erf %p : f32", "no `erf`"),
        ("%w = arith.extf %p : f32 to f64\n%v = arith.truncf %w : f64 to f32", "computes in f64"),
        (
            "%w = arith.extsi %n : i32 to i64\n%s = arith.addi %w, %w : i64
             %v = arith.sitofp %s : i64 to f32",
            "from -4294967296 to 4294967294",
        ),
    ] {
        let error = mesh(&read(&point(lines)), Arch::Wse3).err().unwrap();
        assert!(error.message.contains(reason), "{error}");
    }
}

#[test]
fn scratch_fields_and_fields_of_lower_rank() {
    assert_close_to_the_interpreter(include_str!("cases/memory.mlir"));
    assert_close_to_the_interpreter(include_str!("cases/wave.mlir"));
}

#[test]
fn random_programs_with_long_columns_are_exact() {
    let mut chunked = 0;
    for seed in seeds(8) {
        let limits = Limits { size: [1, 1, 1500], reach: 2, steps: 2 };
        let (text, inputs, expected) = exact_case(seed, limits);
        let program = read(&text);
        match mesh(&program, Arch::Wse2) {
            Ok(mesh) if !mesh.summary().contains(" 1 chunk") => chunked += 1,
            Ok(_) => continue,
            Err(error) if error.message.contains("an element would need") => continue,
            Err(error) => panic!("{error}\n{text}"),
        }
        let found = values(&simulated(&program, Arch::Wse2, &inputs).outputs);
        assert!(found == expected, "seed {seed} is wrong:\n{text}");
    }
    assert!(chunked > 0);
}
