//! Scalers, linear models and tree ensembles, in the domain `ai.onnx.ml`.

use raddle_ir::{DType, Expr, Reducer};
use raddle_ops::classical::{ABOVE, BELOW, EQUAL, Forest, MISSING, TreeNode};
use raddle_ops::reduce::Reduction;
use raddle_ops::{Result, Value, activation, ensure, error, gather, matmul, normalize, reshape};
use rustc_hash::FxHashMap;

use crate::onnx::node::{Node, required};
use crate::onnx::proto::AttributeKind;

/// The first input in `dtype`, as rows.
fn rows(node: &mut Node, dtype: DType) -> Result<Value> {
    let x = node.builder.cast("numbers", &node.number_input(0)?, dtype)?;
    if x.rank() == 1 {
        reshape::unsqueeze(node.builder, &x, &[0])
    } else {
        x.extents::<2>().map(|_| x)
    }
}

/// An attribute with one number, or one for each element of a row of `x`.
fn for_each_feature(node: &mut Node, name: &str, x: &Value, default: f64) -> Result<Value> {
    let values = node.floats(name)?.unwrap_or(vec![default]);
    let table = node.builder.table(name, x.dtype, &[values.len() as i64], values)?;
    table.check_broadcast(&x.shape).map(|()| table)
}

pub fn scaler(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    let x = node.builder.cast(
        "numbers",
        &x,
        if x.dtype == DType::F64 { x.dtype } else { DType::F32 },
    )?;
    let (offset, scale) =
        (for_each_feature(node, "offset", &x, 0.0)?, for_each_feature(node, "scale", &x, 1.0)?);
    node.builder.elementwise([&x, &offset, &scale], |[x, offset, scale]| {
        ((x - offset) * scale).cast(DType::F32)
    })
}

pub fn imputer(node: &mut Node) -> Result<Value> {
    let (x, marker) = (node.float_input(0)?, node.float_or("replaced_value_float", 0.0)?);
    required("imputed_value_floats", node.floats("imputed_value_floats")?)?;
    let values = for_each_feature(node, "imputed_value_floats", &x, 0.0)?;
    node.builder.elementwise([&x, &values], |[x, value]| {
        if marker.is_nan() { x.is_nan() } else { x.equals(marker) }.pick(value, x)
    })
}

pub fn binarizer(node: &mut Node) -> Result<Value> {
    let (x, threshold) = (node.float_input(0)?, node.float_or("threshold", 0.0)?);
    node.builder.elementwise([&x], |[x]| x.above(threshold).cast(x.dtype()))
}

pub fn normalizer(node: &mut Node) -> Result<Value> {
    let x = node.builder.cast("numbers", &node.number_input(0)?, DType::F32)?;
    let all = Reduction::over(&x, [x.axis(-1)?]).keeping_axes(true);
    let norms = match node.choice("norm", ["MAX", "L1", "L2"], [0, 1, 2])? {
        0 => all.of_elements(node.builder, "largest", Reducer::Maximum)?,
        p => all.norm(node.builder, p)?,
    };
    node.builder.elementwise([&x, &norms], |[x, norm]| norm.differs(0.0).pick(&x / norm, x))
}

pub fn extract_features(node: &mut Node) -> Result<Value> {
    let (mut x, places) = (node.input(0)?, node.input_of(1, DType::I64)?);
    if x.rank() == 1 {
        x = reshape::unsqueeze(node.builder, &x, &[0])?;
    }
    let places = reshape::reshaped(
        node.builder,
        "places",
        &places,
        &[raddle_ops::shape::product(&places.shape)?],
    )?;
    gather::gather(node.builder, &x, &places, x.axis(-1)?)
}

/// A session makes the maps, from the rows and the keys.
pub fn zip_map(node: &mut Node) -> Result<Value> {
    node.ignore(&["classlabels_int64s", "classlabels_strings"]);
    rows(node, DType::F32)
}

fn transformed(node: &mut Node, scores: &Value) -> Result<Value> {
    let y = match node.choice("post_transform", ["NONE", "SOFTMAX", "LOGISTIC"], [0, 1, 2])? {
        0 => scores.clone(),
        1 => normalize::softmax(node.builder, scores, 1..2)?,
        _ => node.builder.pointwise("logistic", scores, |x, _| activation::sigmoid(x))?,
    };
    node.builder.cast("narrow", &y, DType::F32)
}

/// Classes that are named by text have their positions, and a session gives the names.
fn classes(node: &mut Node, attribute: &str) -> Result<Value> {
    let names = node
        .attribute("classlabels_strings", AttributeKind::Strings)?
        .filter(|own| !own.texts.is_empty());
    let positions = names.map(|own| Vec::from_iter(0..own.texts.len() as i64));
    let numbers = required(attribute, positions.or(node.ints(attribute)?))?;
    node.builder.of_extents(vec![numbers.len()], numbers.into_iter().map(Into::into).collect())
}

fn best_class(node: &mut Node, classes: &Value, scores: &Value) -> Result<Value> {
    let best = Reduction::over(scores, [1]).arg_extreme(node.builder, Reducer::Maximum, false)?;
    gather::gather(node.builder, classes, &best, 0)
}

fn linear(node: &mut Node, count: i64) -> Result<Value> {
    let x = rows(node, DType::F32)?;
    let (features, given) =
        (x.fixed_size(1)?, required("coefficients", node.floats("coefficients")?)?);
    ensure!(
        given.len() as i64 == count * features,
        "it needs {count} coefficients for each of {features} features"
    );
    let weights = node.builder.table("weights", x.dtype, &[count, features], given)?;
    let intercepts = node.floats("intercepts")?.unwrap_or(vec![0.0]);
    let bias =
        Some(node.builder.table("intercepts", x.dtype, &[intercepts.len() as i64], intercepts)?);
    matmul::Gemm { is_transposed: [false, true], alpha: 1.0, beta: 1.0, bias }.apply(
        node.builder,
        &x,
        &weights,
    )
}

pub fn linear_regressor(node: &mut Node) -> Result<Value> {
    node.choice("post_transform", ["NONE"], [()])?;
    linear(node, node.count("targets")?.unwrap_or(1))
}

pub fn linear_classifier(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["multi_class"]);
    let classes = classes(node, "classlabels_ints")?;
    let scores = linear(node, classes.size(0))?;
    Ok(vec![best_class(node, &classes, &scores)?, transformed(node, &scores)?])
}

/// Numbers that may also be given as a tensor.
fn numbers(node: &mut Node, name: &str) -> Result<Vec<f64>> {
    match node.tensor(&format!("{name}_as_tensor"))? {
        Some(data) => {
            let given = node.builder.constant(name, data)?;
            node.builder.evaluate_numbers(&given)
        }
        None => Ok(node.floats(name)?.unwrap_or_default()),
    }
}

/// The leaves' attributes start with `prefix`. `column` gives the target of each of their ids.
fn forest(
    node: &mut Node,
    prefix: &str,
    targets: i64,
    column: impl Fn(i64) -> i64,
) -> Result<Forest> {
    node.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let (thresholds, amounts) =
        (numbers(node, "nodes_values")?, numbers(node, &format!("{prefix}_weights"))?);
    let list = |name: String, count: usize| -> Result<Vec<i64>> {
        let values = required(&name, node.ints(&name)?)?;
        ensure!(
            values.len() == count,
            "`{name}` has {} elements, and must have {count}",
            values.len()
        );
        Ok(values)
    };
    let (count, modes) = (
        thresholds.len(),
        required("nodes_modes", node.attribute("nodes_modes", AttributeKind::Strings)?)?,
    );
    let [trees, ids, features, yes, no] =
        ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"]
            .map(|name| list(format!("nodes_{name}"), count));
    let (trees, ids, features, yes, no) = (trees?, ids?, features?, yes?, no?);
    let tracks = node.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let places = FxHashMap::from_iter((0..count).map(|n| ((trees[n], ids[n]), n)));
    ensure!(
        places.len() == count && modes.texts.len() == count,
        "each node needs one id and one mode"
    );
    let place = |tree: i64, id: i64| {
        places.get(&(tree, id)).copied().ok_or_else(|| error!("tree {tree} has no node {id}"))
    };
    let branch = |n: usize| {
        let taken = match &modes.texts[n][..] {
            b"LEAF" => {
                return Ok(TreeNode {
                    feature: 0,
                    threshold: 0.0,
                    taken: BELOW | EQUAL,
                    children: [n; 2],
                });
            }
            b"BRANCH_LEQ" => BELOW | EQUAL,
            b"BRANCH_LT" => BELOW,
            b"BRANCH_GTE" => ABOVE | EQUAL,
            b"BRANCH_GT" => ABOVE,
            b"BRANCH_EQ" => EQUAL,
            b"BRANCH_NEQ" => BELOW | ABOVE | MISSING,
            other => return Err(error!("there is no mode `{}`", String::from_utf8_lossy(other))),
        };
        let taken = taken | if tracks.get(n).is_some_and(|&own| own != 0) { MISSING } else { 0 };
        let children = [place(trees[n], no[n])?, place(trees[n], yes[n])?];
        Ok(TreeNode { feature: features[n], threshold: thresholds[n], taken, children })
    };
    let nodes = (0..count).map(branch).collect::<Result<Vec<_>>>()?;
    let roots = (0..count).filter(|&n| n == 0 || trees[n] != trees[n - 1]).collect();
    let fits = (count as i64).saturating_mul(targets) <= 1 << 28;
    ensure!(fits, Limit, "{count} nodes with {targets} targets are past the limit of 2^28 weights");
    let [owners, leaves, columns] =
        ["treeids", "nodeids", "ids"].map(|name| list(format!("{prefix}_{name}"), amounts.len()));
    let mut weights = vec![0.0; count * targets as usize];
    for (((tree, leaf), id), amount) in owners?.into_iter().zip(leaves?).zip(columns?).zip(amounts)
    {
        ensure!((0..targets).contains(&column(id)), "there is no target {id}");
        weights[place(tree, leaf)? * targets as usize + column(id) as usize] += amount;
    }
    Ok(Forest { nodes, roots, weights, targets })
}

fn scores(node: &mut Node, forest: &Forest, share: f64) -> Result<Value> {
    let x = rows(node, if node.input(0)?.dtype == DType::F64 { DType::F64 } else { DType::F32 })?;
    let (total, mut bases) = (forest.apply(node.builder, &x)?, numbers(node, "base_values")?);
    ensure!(
        [0, forest.targets].contains(&(bases.len() as i64)),
        Unsupported,
        "it needs {} base values",
        forest.targets
    );
    bases.resize(forest.targets as usize, 0.0);
    let bases = node.builder.table("bases", x.dtype, &[forest.targets], bases)?;
    node.builder.elementwise([&total, &bases], |[total, base]| total / share + base)
}

pub fn tree_regressor(node: &mut Node) -> Result<Value> {
    let is_mean = node.choice("aggregate_function", ["SUM", "AVERAGE"], [false, true])?;
    let forest = forest(node, "target", node.count("n_targets")?.unwrap_or(1), |id| id)?;
    let total = scores(node, &forest, if is_mean { forest.roots.len() as f64 } else { 1.0 })?;
    node.choice("post_transform", ["NONE"], [()])?;
    node.builder.cast("narrow", &total, DType::F32)
}

pub fn tree_classifier(node: &mut Node) -> Result<Vec<Value>> {
    let (classes, ids) =
        (classes(node, "classlabels_int64s")?, node.ints("class_ids")?.unwrap_or_default());
    if classes.size(0) != 2 || ids.iter().any(|id| *id != ids[0]) {
        let forest = forest(node, "class", classes.size(0), |id| id)?;
        let total = scores(node, &forest, 1.0)?;
        return Ok(vec![best_class(node, &classes, &total)?, transformed(node, &total)?]);
    }
    // One score serves two classes: a probability if no weight is negative, and otherwise a margin.
    let forest = forest(node, "class", 1, |_| 0)?;
    let (total, is_share) =
        (scores(node, &forest, 1.0)?, forest.weights.iter().all(|&own| own >= 0.0));
    let is_logistic =
        node.choice("post_transform", ["NONE", "LOGISTIC"], [false, true])? && !is_share;
    let of_row = |at: &[raddle_ir::Index]| total.at(&[at[0].clone(), 0.into()]);
    let label = node.builder.map("label", &total.shape[..1], |at| {
        let [no, yes] = [0, 1].map(|n| classes.at(&[n.into()]));
        of_row(at).above(if is_share { 0.5 } else { 0.0 }).pick(yes, no)
    })?;
    let both = node.builder.map("both", &[total.shape[0].clone(), 2.into()], |at| {
        let other: Expr = if is_share { -of_row(at) + 1.0 } else { -of_row(at) };
        let score = raddle_ir::builder::one_of(&at[1], [other, of_row(at)]);
        if is_logistic { activation::sigmoid(score) } else { score }.cast(DType::F32)
    })?;
    Ok(vec![label, both])
}

pub fn tf_idf(node: &mut Node) -> Result<Value> {
    const MAX_LENGTH: i64 = 64;
    let (x, list) = (node.integer_input(0)?, |name| required(name, node.ints(name)?));
    let (pool, starts, columns) =
        (list("pool_int64s")?, list("ngram_counts")?, list("ngram_indexes")?);
    let [least, most, gaps] = ["min_gram_length", "max_gram_length", "max_skip_count"]
        .map(|name| required(name, node.int(name)?));
    let (lengths, gaps, weights) = (least?..=most?, gaps?, node.floats("weights")?);
    let counts_once =
        node.choice("mode", ["TF", "IDF", "TFIDF"], [None, Some(true), Some(false)])?;
    let width = columns.iter().max().map_or(0, |last| last.saturating_add(1));
    let ends = Vec::from_iter(starts.iter().skip(1).copied().chain([pool.len() as i64]));
    let is_valid = starts.len() as i64 <= MAX_LENGTH
        && (0..=MAX_LENGTH).contains(&gaps)
        && (1..)
            .zip(starts.iter().zip(&ends))
            .all(|(n, (a, b))| 0 <= *a && a <= b && *b <= pool.len() as i64 && (b - a) % n == 0)
        && weights.as_ref().is_none_or(|all| all.len() as i64 == width);
    ensure!(is_valid, "its pool, its counts and its weights do not fit each other");
    let (b, mut parts) = (&mut *node.builder, Vec::new());
    for (length, (&start, &end)) in (1..).zip(starts.iter().zip(&ends)) {
        let grams =
            pool[start as usize..end as usize].iter().map(|&own| raddle_ir::Scalar::Int(own));
        let shape = vec![((end - start) / length) as usize, length as usize];
        let grams = b.constant(
            "grams",
            raddle_ir::Constant::Memory(raddle_ir::Array::from_values(DType::I64, shape, grams)),
        )?;
        let counts = raddle_ops::classical::count_grams(b, &x, &grams, gaps)?;
        parts.push(
            b.pointwise("wanted", &counts, |own, _| own * f64::from(lengths.contains(&length)))?,
        );
    }
    ensure!(!parts.is_empty(), "`ngram_counts` is empty");
    let (last, all) =
        (x.rank() - 1, raddle_ops::rearrange::concat(b, "all", &parts, x.rank() - 1)?);
    ensure!(
        all.size(last) == columns.len() as i64,
        "`ngram_indexes` needs an entry for each n-gram"
    );
    let columns =
        b.table("columns", DType::I64, &[all.size(last)], columns.iter().map(|&own| own as f64))?;
    let shape = [&x.shape[..last], &[width.into()]].concat();
    let counts = b.sum("", &shape, &columns.shape, |at, r| {
        columns.at(r).equals(at[last].to_expr()).pick(all.at_except(at, last, r[0].clone()), 0.0)
    })?;
    let Some(counts_once) = counts_once else { return Ok(counts) };
    let weights = weights.map(|all| b.table("weights", DType::F32, &[width], all)).transpose()?;
    b.pointwise("weighted", &counts, |own, at| {
        let own = if counts_once { own.min(1.0) } else { own };
        weights.iter().fold(own, |own, all| own * all.at(&at[last..]))
    })
}
