//! Each operation, against values worked out here.

use crate::{input, read, results};

/// `F` and `T` stand for a field from -1 to 5 and for a temp.
pub fn function(body: &str) -> String {
    let text = format!("func.func @f(%a: F, %b: F) {{\n{body}\nfunc.return\n}}");
    text.replace('F', "!stencil.field<[-1,5]xf64>").replace('T', "!stencil.temp<?xf64>")
}

/// `point` defines `%v` from the temp `%u`, for the points from 0 to 4.
pub fn applied(point: &str) -> String {
    function(&format!(
        "%t = stencil.load %a : F -> T\n%r = stencil.apply(%u = %t : T) -> (T) {{\n{point}\n}}\n\
         stencil.store %r to %b(<[0], [4]>) : T to F"
    ))
}

fn a(x: i64) -> f64 {
    input(0, (x + 1) as usize)
}

/// The field `%b` must end as `expected` says, and keep its old value where that says nothing.
#[track_caller]
fn gives(text: &str, expected: impl Fn(i64) -> Option<f64>) {
    let value =
        |x: i64| expected(x).filter(|_| (0..4).contains(&x)).unwrap_or(input(1, (x + 1) as usize));
    assert_eq!(results(&read(text))[1], Vec::from_iter((-1..5).map(value)));
}

#[test]
fn indices_choices_and_missing_results() {
    let point = "%x = stencil.index 0 <[1]>\n%two = arith.constant 2 : index
        %odd = arith.remsi %x, %two : index\n%one = arith.constant 1 : index\n%c = arith.cmpi eq, %odd, %one : index
        %v = scf.if %c -> (!stencil.result<f64>) {
          %w = stencil.dyn_access %u[%x] in <[1]> : <[1]> : T
          %s = stencil.store_result %w : !stencil.result<f64>\nscf.yield %s : !stencil.result<f64>
        } else {
          %s = stencil.store_result : !stencil.result<f64>\nscf.yield %s : !stencil.result<f64>
        }
        stencil.return %v : !stencil.result<f64>";
    gives(&applied(point), |x| (x % 2 == 0).then(|| a(x + 1)));
}

#[test]
fn unrolled_returns_and_powers() {
    let point = "%p = stencil.access %u[-1] : T\n%q = stencil.access %u[2] : T\n%n = arith.constant 3 : i64
        %w = math.fpowi %q, %n fastmath<fast> : f64, i64\nstencil.return %p, %w unroll <[2]> : f64, f64";
    gives(&applied(point), |x| Some(if x % 2 == 0 { a(x - 1) } else { a(x + 1).powi(3) }));
}

#[test]
fn every_comparison_of_floats() {
    let by_order = ["eq", "gt", "ge", "lt", "le", "ne"].into_iter().zip([
        f64::eq,
        f64::gt,
        f64::ge,
        f64::lt,
        f64::le,
        f64::ne,
    ]);
    for (kind, (name, holds)) in
        ['o', 'u'].into_iter().flat_map(|kind| by_order.clone().map(move |each| (kind, each)))
    {
        for other in [a(1), f64::NAN] {
            let point = format!(
                "%p = stencil.access %u[0] : T\n%q = arith.constant {:#x} : f64
                %c = arith.cmpf {kind}{name}, %p, %q : f64\n%v = arith.uitofp %c : i1 to f64\nstencil.return %v : f64",
                other.to_bits()
            );
            gives(&applied(&point), |x| {
                Some(
                    u8::from(if other.is_nan() { kind == 'u' } else { holds(&a(x), &other) })
                        .into(),
                )
            });
        }
    }
}

#[test]
fn a_load_is_a_snapshot() {
    let text = applied("%v = stencil.access %u[-1] : T\nstencil.return %v : f64")
        .replace("load %a", "load %b");
    gives(&text, |x| Some(input(1, x.max(0) as usize)));
}

#[test]
fn combines_buffers_and_scratch_fields() {
    let shifted = |name, by| {
        format!(
            "%{name} = stencil.apply(%u = %t : T) -> (T) {{\n%v = stencil.access %u[{by}] : T\nstencil.return %v : f64\n}}"
        )
    };
    let body = format!(
        "%t = stencil.load %a : F -> T\n{}\n{}
        %c = stencil.combine 0 at 3 lower = (%l : T) upper = (%r : T) : T\n%d = stencil.buffer %c : T
        %s = stencil.alloc : F\nstencil.store %d to %s ([0] : [4]) : T to F
        stencil.apply(%u = %s : F) outs (%b : F) {{\n%v = stencil.access %u[0] : F\nstencil.return %v : f64\n}} to <[0], [4]>",
        shifted("l", 2),
        shifted("r", -4)
    );
    gives(&function(&body), |x| Some(a(if x < 3 { x + 2 } else { x - 4 })));
}

#[test]
fn generic_syntax_casts_and_timers() {
    let text = r#""builtin.module"() ({
      func.func private @timer_start() -> f64
      "func.func"() <{sym_name = "f", function_type = (memref<?xf64>, !stencil.field<?xf64>, !llvm.ptr) -> ()}> ({
      ^0(%m: memref<?xf64>, %n: !stencil.field<?xf64>, %timers: !llvm.ptr):
        %start = func.call @timer_start() : () -> f64
        %a = "stencil.external_load"(%m) : (memref<?xf64>) -> F
        %b = stencil.cast %n : !stencil.field<?xf64> -> F
        %t = "stencil.load"(%a) : (F) -> T
        %r:2 = "stencil.apply"(%t) ({
        ^bb0(%u : T):
          %v = "stencil.access"(%u) {"offset" = #stencil.index[1]} : (T) -> f64
          %w = "arith.negf"(%v) <{fastmath = #arith.fastmath<none>}> : (f64) -> f64
          "stencil.return"(%v, %w) : (f64, f64) -> ()
        }) : (T) -> (T, T)
        "stencil.store"(%r#1, %b) {bounds = #stencil.bounds[0] : [4]} : (T, F) -> ()
        stencil.external_store %a to %m : F to memref<?xf64>
        "llvm.store"(%start, %timers) <{ordering = 0 : i64}> : (f64, !llvm.ptr) -> ()
        "func.return"() : () -> ()
      }) : () -> ()
    }) : () -> ()"#;
    let text = text.replace('F', "!stencil.field<[-1,5]xf64>").replace('T', "!stencil.temp<?xf64>");
    gives(&text, |x| Some(-a(x + 1)));
    assert_eq!(read(&text).graph().unwrap().notes, ["the calls of timers are ignored"]);
}

#[test]
fn maps_over_columns() {
    let text = "func.func @f(%a: F, %b: F) {
      %t = stencil.load %a : F -> T
      %r = stencil.apply(%u = %t : T) -> (T) {
        %c = stencil.access %u[0] : T
        %e = tensor.empty() : C
        %n = linalg.map { arith.negf } ins(%c : C) outs(%e : C)
        %m = linalg.map ins(%n, %c : C, C) outs(%e : C) (%x: f64, %y: f64) {
          %p = arith.mulf %x, %y : f64
          linalg.yield %p : f64
        }
        %s = tensor.extract_slice %m[0] [4] [1] : C to tensor<4xf64>
        %old = stencil.access %u[0] : T
        %v = tensor.insert_slice %s into %old[2] [4] [1] : tensor<4xf64> into C
        stencil.return %v : C
      }
      stencil.store %r to %b(<[0], [1]>) : T to F
    }";
    let text = text
        .replace('F', "!stencil.field<[0,1]xC>")
        .replace('T', "!stencil.temp<?xC>")
        .replace('C', "tensor<6xf64>");
    let expected = (0..6).map(|n| if n < 2 { input(0, n) } else { -input(0, n - 2).powi(2) });
    assert_eq!(results(&read(&text))[1], Vec::from_iter(expected));
}
