//! The graphs that `loop-explore` makes of an operator and its sizes.

use raddle_ir::limits::MAX_SIZE;
use raddle_schedule::did_you_mean;

/// Each name, and the problem that it stands for.
pub fn named_problems() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("problems.txt").lines().skip(1).filter_map(|line| line.split_once(' '))
}

/// The graph file for `NAME` or `OPERATOR:SIZExSIZE...`, either of which `:DTYPE` may follow.
pub fn problem(text: &str) -> Result<String, String> {
    let typed = text.rsplit_once(':').filter(|(_, last)| ["float32", "float64"].contains(last));
    let (text, dtype) = typed.unwrap_or((text, "float32"));
    let named = named_problems().find(|each| each.0.eq_ignore_ascii_case(text));
    let Some((operator, sizes)) = named.map_or(text, |each| each.1).split_once(':') else {
        let hint = did_you_mean(text, named_problems().map(|each| each.0));
        return Err(format!("XTC has no size named `{text}`; {hint}"));
    };
    let size = |word: &str| word.parse().ok().filter(|n| (1..=MAX_SIZE).contains(n));
    let sizes: Vec<i64> = sizes.split('x').map(size).collect::<Option<_>>().unwrap_or_default();
    let (shapes, attributes) = match (operator, &sizes[..]) {
        ("matmul", &[i, j, k]) => (vec![vec![i, k], vec![k, j]], String::new()),
        ("relu", &[i]) => (vec![vec![i]], String::new()),
        ("conv2d", &[n, h, w, f, r, s, c, down, across]) => (
            vec![vec![n, h * down + r - 1, w * across + s - 1, c], vec![r, s, c, f]],
            format!("stride: [{down}, {across}]"),
        ),
        _ => {
            return Err(format!(
                "`{text}` is no problem; write matmul:IxJxK, conv2d:NxHxWxFxRxSxCxSHxSW or relu:I"
            ));
        }
    };
    let input = |(n, shape)| {
        format!("- {{uid: '%{n}', expr: {{type: {{shape: {shape:?}, dtype: {dtype}}}}}}}\n")
    };
    let inputs = String::from_iter(shapes.iter().enumerate().map(input));
    let arguments = ["'%0'", "'%1'"][..shapes.len()].join(", ");
    Ok(format!(
        "name: {operator}\ninputs:\n{inputs}outputs: [{{uid: '%2'}}]\nnodes:\n- {{name: {operator}, uid: '%2', \
         expr: {{op: {{name: {operator}, attrs: {{{attributes}}}}}, args: [{arguments}]}}}}\n"
    ))
}
