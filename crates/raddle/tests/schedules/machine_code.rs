//! The built-in compiler's instructions, for each kind of processor, whatever this one is.

use std::path::Path;
use std::process::Command;

use iced_x86::{CpuidFeature, Decoder, Instruction, Mnemonic, OpKind, Register};
use raddle_ir::Bindings;
use raddle_lang::diagnostic::Source;
use raddle_module::{Compiler, MachineCode};
use raddle_target::{Extension, Isa, Target};

use crate::{fuzz, road};

fn targets() -> [Target; 4] {
    let both = |isa| [Extension::None, Extension::Vnni].map(|own| Target::typical(isa).with(own));
    let ([a, b], [c, d]) = (both(Isa::Avx2), both(Isa::Avx512));
    [a, b, c, d]
}

fn routines(code: &MachineCode) -> impl Iterator<Item = Vec<Instruction>> {
    let decode = |range: &std::ops::Range<usize>| {
        Decoder::with_ip(64, &code.bytes[range.clone()], range.start as u64, 0).iter().collect()
    };
    code.routines.iter().map(decode)
}

#[test]
fn each_instruction_is_one_that_its_target_has() {
    use CpuidFeature::*;
    let oldest = [INTEL8086, INTEL186, INTEL386, X64, CMOV, MULTIBYTENOP, SSE];
    for target in targets() {
        let mut allowed = [&oldest[..], &[AVX, AVX2, FMA, F16C, BMI2]].concat();
        let is_wide = target.isa == Isa::Avx512;
        allowed.extend([AVX512F, AVX512BW, AVX512DQ, AVX512VL].iter().filter(|_| is_wide));
        let dots = if is_wide { AVX512_VNNI } else { AVX_VNNI };
        allowed.extend((target.extension == Extension::Vnni).then_some(dots));
        for own in fuzz::machine_code(&target, 60).iter().flat_map(routines).flatten() {
            let is_allowed = own.cpuid_features().iter().all(|each| allowed.contains(each));
            assert!(is_allowed && !own.is_invalid(), "{} has no `{own}`", target.name());
        }
    }
}

#[test]
fn a_register_tile_stays_in_its_registers() {
    use Mnemonic::{Jl, Vfmadd231ps, Vpdpbusd, Vpdpwssd, Vpmaddwd};
    let sources = [
        "kernel k(a: f32[126, 384], const b: f32[384, 1000], const c: f32[1000]) -> y {
           p[i, j] = sum(k) a[i, k] * b[k, j]
           y[i, j] = erf(p[i, j] + c[j]) }",
        "kernel k(a: f32[100, 200], b: f32[200, 300]) -> y { y[i, j] = sum(k) a[i, k] * b[k, j] }",
        "kernel k(a: u8[196, 512], const b: i8[512, 256]) -> y {
           p[i, j] = sum(k) i32(a[i, k]) * i32(b[k, j])
           y[i, j] = u8(clamp(f32(p[i, j]) * 0.01 + 3.0, 0.0, 255.0)) }",
        "kernel k(a: u8[28, 28, 256], const b: i8[256, 512]) -> y {
           y[h < 14, w < 14, j] = sum(k) i32(a[2 * h, 2 * w, k]) * i32(b[k, j]) }",
        "kernel k(x: f32[64, 30, 30], const w: f32[64, 64, 3, 3]) -> y {
           y[o, i < 28, j < 28] = sum(c, r, s) x[c, i + r, j + s] * w[o, c, r, s] }",
    ];
    for (target, text) in targets().iter().flat_map(|target| sources.map(|text| (target, text))) {
        let graph =
            road::read_kernel(&Source::new("k.rad", text), Bindings::default(), 0).unwrap().graph;
        let compiled =
            road::compile_with(&graph, &Default::default(), target, true, Compiler::Builtin);
        let mut tiles = 0;
        for all in compiled.unwrap().module.machine_code.iter().flat_map(routines) {
            let is_loop =
                |own: &Instruction| own.mnemonic() == Jl && own.near_branch64() < own.ip();
            for end in (0..all.len()).filter(|&n| is_loop(&all[n])) {
                let body =
                    &all[all.partition_point(|own| own.ip() < all[end].near_branch64())..end];
                let is_term = |own: &&Instruction| {
                    matches!(own.mnemonic(), Vfmadd231ps | Vpdpbusd | Vpdpwssd | Vpmaddwd)
                };
                if body.iter().any(is_loop) || body.iter().filter(is_term).count() < 8 {
                    continue;
                }
                tiles += 1;
                let spills = |own: &&Instruction| {
                    let has_memory = own.op_kinds().any(|kind| kind == OpKind::Memory);
                    has_memory && own.memory_base() == Register::RSP && own.memory_size().size() > 8
                };
                assert!(!body.iter().any(|own| spills(&own)), "on {}: {text}", target.name());
            }
        }
        assert!(tiles > 0, "no tile on {}: {text}", target.name());
    }
}

/// The mnemonic, the registers and the numbers of a line of assembly, however a tool spells them.
fn gist(line: &str) -> Vec<String> {
    let line = line.split('#').next().unwrap().to_lowercase().replace("movabs", "mov");
    let words = line.split(|c: char| !c.is_ascii_alphanumeric());
    let is_noise = |word: &&str| {
        ["", "ptr", "short", "bcst", "byte"].contains(word)
            || word.ends_with("word")
            || word.starts_with("1to")
    };
    // One tool gives a negative offset its sign, and the other its 64 bits.
    let plain = |word: &str| match u64::from_str_radix(word.trim_start_matches("0x"), 16) {
        Ok(number) if word.starts_with(|c: char| c.is_ascii_digit()) => {
            (number as i64).unsigned_abs().to_string()
        }
        _ => word.to_owned(),
    };
    let is_implied = |word: &String| word == "0" || word == "1" || word == "vex";
    let words = words.filter(|word| !is_noise(word)).map(plain);
    let mut words = Vec::from_iter(words.filter(|word| !is_implied(word)));
    if words[0] == "imul" {
        words.dedup();
    }
    words
}

#[test]
#[ignore = "needs GNU objdump for x86-64"]
fn an_independent_disassembler_reads_the_same_instructions() {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("machine_code.bin");
    let mut mnemonics = std::collections::BTreeSet::new();
    for code in targets().iter().flat_map(|target| fuzz::machine_code(target, 120)) {
        std::fs::write(&file, &code.bytes).unwrap();
        let listing = raddle_codegen::disassemble(&code);
        let mut own = listing.lines().filter(|line| !line.ends_with(':'));
        for range in &code.routines {
            let mut objdump = Command::new("objdump");
            objdump.args("-D -b binary -m i386:x86-64 -M intel --no-show-raw-insn".split(' '));
            objdump.args([
                format!("--start-address={}", range.start),
                format!("--stop-address={}", range.end),
            ]);
            let printed = String::from_utf8(objdump.arg(&file).output().unwrap().stdout).unwrap();
            for (offset, theirs) in printed.lines().filter_map(|line| line.split_once(":\t")) {
                let (place, ours) = own.next().unwrap().trim_start().split_once(' ').unwrap();
                assert_eq!(
                    (place, gist(ours)),
                    (offset.trim(), gist(theirs)),
                    "{ours} and {theirs}"
                );
                mnemonics.insert(gist(ours).remove(0));
            }
        }
        assert_eq!(own.next(), None);
    }
    assert!(mnemonics.len() > 150, "only {mnemonics:?}");
}
