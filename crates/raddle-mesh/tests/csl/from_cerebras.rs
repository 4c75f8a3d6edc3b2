//! Holds the crate against a checkout of Cerebras/csl-examples, named by `RADDLE_CSL_EXAMPLES`.

use std::fs;
use std::path::PathBuf;

use raddle_mesh::csl::syntax::parse;
use raddle_mesh::csl::{Arch, Options, Region, Simulator};

fn examples() -> PathBuf {
    std::env::var_os("RADDLE_CSL_EXAMPLES")
        .expect("set RADDLE_CSL_EXAMPLES to a checkout of csl-examples")
        .into()
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn every_file_parses() {
    let (mut pending, mut files, mut errors) = (vec![examples()], 0, Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "csl") {
            files += 1;
            let parsed = parse(&path.to_string_lossy(), &fs::read_to_string(&path).unwrap());
            errors.extend(parsed.err().map(|error| error.to_string()));
        }
    }
    println!("{files} files");
    assert!(files > 0 && errors.is_empty(), "of {files} files:\n{}", errors.join("\n"));
}

/// Loads a tutorial for each wafer.
fn tutorial(name: &str, params: &[(&str, usize)]) -> [Simulator; 2] {
    let layout = examples().join("tutorials").join(name).join("layout.csl");
    [Arch::Wse2, Arch::Wse3].map(|arch| {
        let params = params.iter().map(|&(name, value)| (name.into(), value as i64)).collect();
        let options = Options { params, ..Options::new(arch) };
        Simulator::load(&layout.to_string_lossy(), |path| fs::read_to_string(path), options)
            .unwrap()
    })
}

/// `A x + b` for the series' usual input: the 4 x 6 matrix of 0 to 23, x all 1 and b all 2.
const GEMV: [f32; 4] = [17.0, 53.0, 89.0, 125.0];

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn gemv_with_its_own_input() {
    for mut wafer in ["gemv-01-complete-program", "gemv-02-memory-dsds"]
        .into_iter()
        .flat_map(|name| tutorial(name, &[]))
    {
        wafer.launch("init_and_compute", &[]).unwrap();
        assert_eq!(wafer.copy_out("y", wafer.region(), 4).unwrap(), GEMV);
    }
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn gemv_with_input_from_the_host() {
    let params = [("M", 4), ("N", 6), ("width", 4)];
    for (name, entry, params) in [
        ("gemv-03-memcpy", "init_and_compute", &params[..0]),
        ("gemv-04-params", "init_and_compute", &params[..2]),
        ("gemv-05-multiple-pes", "compute", &params[..]),
    ] {
        for mut wafer in tutorial(name, params) {
            let all = wafer.region();
            wafer
                .copy_in("A", all, &(0..24u8).map(f32::from).collect::<Vec<_>>().repeat(all.width))
                .unwrap();
            wafer.copy_in("x", all, &[1.0; 6].repeat(all.width)).unwrap();
            wafer.copy_in("b", all, &[2.0; 4].repeat(all.width)).unwrap();
            wafer.launch(entry, &[]).unwrap();
            assert_eq!(wafer.copy_out("y", all, 4).unwrap(), GEMV.repeat(all.width), "{name}");
        }
    }
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn gemv_across_elements() {
    for (name, params) in [
        ("gemv-06-routes-1", &[("M", 4), ("N", 6)][..]),
        ("gemv-07-routes-2", &[("M", 4), ("N", 6)]),
        ("gemv-08-routes-3", &[("M", 6), ("N", 8), ("kernel_x_dim", 4), ("kernel_y_dim", 3)]),
    ] {
        let (m, n) = (params[0].1, params[1].1);
        // The tutorials' x is all ones, which would hide wavelets that arrive out of order.
        for x in [vec![1.0; n], (0..n).map(|column| column as f32).collect()] {
            let product =
                |row| (0..n).map(|column| (row * n + column) as f32 * x[column]).sum::<f32>();
            let expected: Vec<f32> = (0..m).map(|row| product(row) + 2.0).collect();
            for mut wafer in tutorial(name, params) {
                let all = wafer.region();
                let rows = m / all.height;
                // Each element holds its block of A column by column.
                let block = |y| {
                    (0..n).flat_map(move |column| {
                        (0..rows).map(move |row| ((y * rows + row) * n + column) as f32)
                    })
                };
                wafer
                    .copy_in("A", all, &(0..all.height).flat_map(block).collect::<Vec<_>>())
                    .unwrap();
                wafer.copy_in("x", Region { height: 1, ..all }, &x).unwrap();
                wafer.copy_in("y", Region { width: 1, ..all }, &vec![2.0; m]).unwrap();
                wafer.launch("compute", &[]).unwrap();
                let y = wafer
                    .copy_out("y", Region { x: all.width - 1, width: 1, ..all }, rows)
                    .unwrap();
                assert_eq!(y, expected, "{name}");
                let hops = m * (all.width - 1) + n * (all.height - 1);
                assert_eq!(wafer.report().link_bytes, 4 * hops as u64, "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn map_builtin() {
    for mut wafer in tutorial("topic-10-map-builtin", &[("size", 5)]) {
        let all = wafer.region();
        let weights = [0.5, 1.0, 1.5, 2.0, 2.5];
        wafer.copy_in("weight", all, &weights).unwrap();
        wafer.launch("f_run", &[]).unwrap();
        assert_eq!(wafer.copy_out("sqrt_diag_A", all, 5).unwrap(), [42f32.sqrt(); 5]);
        let mut expected = [42.0; 25];
        for (i, weight) in weights.iter().enumerate() {
            expected[6 * i] = 42.0 * (8.0 + 2.0 * weight);
        }
        assert_eq!(wafer.copy_out("A", all, 25).unwrap(), expected);
        assert_eq!(wafer.copy_out("sum", all, 1).unwrap()[0].to_bits(), 150);
    }
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn chosen_microthreads() {
    let layout = examples().join("tutorials/topic-15-wse3-microthreads/layout.csl");
    let mut wafer = Simulator::load(
        &layout.to_string_lossy(),
        |path| fs::read_to_string(path),
        Options::new(Arch::Wse3),
    )
    .unwrap();
    let left = Region { width: 1, ..wafer.region() };
    let y: Vec<f32> = (0..10u8).map(f32::from).collect();
    wafer.copy_in("y", left, &y).unwrap();
    wafer.launch("compute", &[]).unwrap();
    assert_eq!(wafer.copy_out("y", Region { x: 1, ..left }, 10).unwrap(), y);
}

#[test]
#[ignore = "needs Cerebras/csl-examples"]
fn game_of_life() {
    const SIDE: usize = 12;
    const GENERATIONS: usize = 20;
    let layout = examples().join("benchmarks/game-of-life/layout.csl");
    for arch in [Arch::Wse2, Arch::Wse3] {
        let params = vec![("x_dim".into(), SIDE as i64), ("y_dim".into(), SIDE as i64)];
        let options = Options { params, ..Options::new(arch) };
        let mut wafer =
            Simulator::load(&layout.to_string_lossy(), |path| fs::read_to_string(path), options)
                .unwrap();
        let mut cells: Vec<u32> =
            (0..SIDE * SIDE).map(|cell| u32::from(cell * cell % 23 < 7)).collect();
        wafer
            .copy_in(
                "states",
                wafer.region(),
                &cells.iter().copied().map(f32::from_bits).collect::<Vec<_>>(),
            )
            .unwrap();
        wafer.launch("generate", &[GENERATIONS as u32]).unwrap();
        let states = wafer.copy_out("states", wafer.region(), GENERATIONS).unwrap();
        for generation in 0..GENERATIONS {
            let simulated: Vec<u32> =
                states.chunks(GENERATIONS).map(|cell| cell[generation].to_bits()).collect();
            assert_eq!(simulated, cells, "generation {generation}");
            assert!(cells.contains(&1), "an empty board would prove nothing");
            let touch = |a: usize, b: usize| {
                (a % SIDE).abs_diff(b % SIDE).max((a / SIDE).abs_diff(b / SIDE)) == 1
            };
            let around = |cell| {
                (0..cells.len())
                    .filter(|other| touch(cell, *other))
                    .map(|other| cells[other])
                    .sum::<u32>()
            };
            cells = (0..cells.len())
                .map(|cell| u32::from(matches!((cells[cell], around(cell)), (_, 3) | (1, 2))))
                .collect();
        }
    }
}
