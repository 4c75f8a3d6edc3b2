//! Bad programs are refused at the place of the fault, and never with a panic.

use raddle_stencil::Program;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::dialect::{applied, function};
use crate::{example, read};

#[track_caller]
fn refuses(text: &str, place: &str, phrase: &str) {
    let Err(error) = Program::read(text, None).and_then(|program| program.graph()) else {
        panic!("it is accepted")
    };
    assert!(error.message.contains(phrase) && !error.help.to_string().is_empty(), "{error}");
    assert_eq!(&text[error.span], place);
}

#[test]
fn faults_of_syntax_and_of_type() {
    let returning =
        |line| applied(&format!("%p = stencil.access %u[0] : T\n{line}\nstencil.return %v : f64"));
    refuses(&returning("%v = math.sin %p : f64"), "math.sin", "unknown operation `math.sin`");
    refuses(&returning("%v = \"test.op\"(%p) : (f64) -> f64"), "\"test.op\"", "unknown operation");
    refuses(&returning("%v = arith.addf %p %p : f64"), "%", "expected `:`");
    refuses(&returning("%v = arith.negf %p : f32"), "f32", "is of type `f64`");
    refuses(&returning("%v = arith.addi %p, %p : f64"), "arith.addi", "does not fit");
    refuses(&returning("%v = stencil.access %t[0] : T"), "%t", "not defined here");
    refuses(&returning("%v = stencil.access %u[0, 0] : T"), "stencil.access", "does not fit");
    refuses(&returning("%p = arith.constant 1.0 : f64"), "%p", "already defined");
    refuses("", "", "no function");
}

#[test]
fn cells_outside_a_field() {
    let reaching =
        |offset| applied(&format!("%v = stencil.access %u[{offset}] : T\nstencil.return %v : f64"));
    refuses(&reaching(2), "stencil.load", "needs [2,6] of `%a`, which has only [-1,5]");
    refuses(&reaching(0).replace("[4]>", "[6]>"), "stencil.store", "needs [0,6] of `%b`");
    let in_place = "stencil.apply(%u = %b : F) outs (%b : F) {\n%v = stencil.access %u[1] : F\nstencil.return %v : f64\n} to <[0], [4]>";
    refuses(&function(in_place), "stencil.apply", "no set order");
}

#[test]
fn one_function_is_chosen() {
    let two = format!("{}\n// -----\n{}", function(""), example("star5_2d"));
    refuses(&two, "func.func", "several functions");
    let chosen = Program::read(&two, Some("star5_2d")).unwrap();
    assert_eq!(chosen.to_string(), read(&example("star5_2d")).to_string());
    assert!(
        Program::read(&two, Some("g")).unwrap_err().help.to_string().contains("`f`, `star5_2d`")
    );
}

#[test]
fn limits() {
    for opening in ["builtin.module {", "func.func @f(%a: tensor<1x"] {
        let (head, repeated) = opening.split_at(opening.find("tensor").unwrap_or(0));
        refuses(&(head.to_owned() + &repeated.repeat(100_000)), "", "more than 64 deep");
    }
    let endless = "%z = arith.constant 0 : index\n%o = arith.constant 1 : index\n%n = arith.constant 1000000000000 : index
        scf.for %i = %z to %n step %o {\n}";
    refuses(&function(endless), "scf.for", "limit");
    let doubling: String =
        (0..40).map(|n| format!("%v{} = arith.addf %v{n}, %v{n} : f64\n", n + 1)).collect();
    refuses(
        &applied(&format!("%v0 = stencil.access %u[0] : T\n{doubling}stencil.return %v40 : f64")),
        "arith.addf",
        "more than 20000 operations",
    );
}

#[test]
fn damaged_files_do_not_panic() {
    let texts = ["star7_time", "star7_scalar", "chained.tensorized", "star7_large"].map(example);
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let mut accepted = 0;
    for round in 0..6000 {
        let mut words: Vec<_> =
            texts[round % texts.len()].split_inclusive(|c: char| !c.is_alphanumeric()).collect();
        let [here, there] = [(); 2].map(|()| random.random_range(0..words.len()));
        words[here] =
            ["", words[there], words[there], "é", "99999999999,"][random.random_range(0..5)];
        let text = words.concat();
        match Program::read(&text, None) {
            Ok(program) => {
                program.tensorized().and_then(|columns| read(&columns.to_string()).graph()).ok();
                accepted += i32::from(program.graph().is_ok());
            }
            Err(error) => assert!(text.get(error.span).is_some()),
        }
    }
    assert!(accepted > 100);
}

#[test]
fn type_aliases() {
    let (plain, field) = (function(""), "!stencil.field<[-1,5]xf64>");
    let body = plain.replace(field, "!field");
    let aliased = format!("!real = f64\n!field = {}\n{body}", field.replace("f64", "!real"));
    assert_eq!(read(&aliased).to_string(), read(&plain).to_string());
    refuses(&body, "!field", "not defined");
    refuses("!a = f32\n!a = f64", "!a", "already defined");
    let doubling = (0..60).map(|n| format!("!t{} = (!t{n}) -> !t{n}\n", n + 1));
    refuses(&format!("!t0 = f32\n{}", String::from_iter(doubling)), "!t6", "512 characters");
}
