//! Operators that need more than a dense stage: recurrences, domains, positions and loops.

use raddle_ir::DType;
use rand::RngExt;

use super::case::{Origin, Size, Tensor};
use super::programs::{Builder, indices};
use super::range::Range;
use super::values::Values;

impl Tensor {
    /// A read at the indices at hand, but for these subscripts.
    fn with(&self, changes: &[(usize, String)]) -> String {
        let mut subscripts = indices(self.shape.len());
        changes.iter().for_each(|(axis, subscript)| subscripts[*axis] = subscript.clone());
        self.at(&subscripts).0
    }

    fn is_number(&self) -> bool {
        self.range.dtype != DType::Bool
    }
}

fn index(axis: usize) -> String {
    indices(axis + 1).remove(axis)
}

impl Builder {
    /// What the next stage will be.
    fn like(&self, x: &Tensor) -> Tensor {
        Tensor { name: format!("t{}", self.case.tensors.len()), ..x.clone() }
    }

    /// An `i64` from data that is below `limit`, for each value of `at`.
    fn position(&mut self, count: &Size, at: &str, limit: &str) -> String {
        let dtype = self.pick(&[DType::I32, DType::I64, DType::U8]);
        let name = self.argument(dtype, vec![count.clone()], Origin::Input).name;
        format!("abs(i64({name}[{at}]) * 3 + 1) % ({limit})")
    }

    /// Each element reads one or two of those before it, along one axis or two.
    pub fn recurrence(&mut self, x: &Tensor) -> Option<Tensor> {
        let (own, mut terms, mut length) = (self.like(x), vec![x.here().0], 0);
        x.is_number().then_some(())?;
        let descends = Vec::from_iter(x.shape.iter().map(|_| self.chance(0.3)));
        for _ in 0..self.pick(&[1, 1, 2, 3]) {
            let mut axes = vec![self.axis(x)?, self.axis(x)?];
            axes.truncate(self.pick(&[1, 1, 2]));
            axes.sort();
            axes.dedup();
            let (mut changes, mut inside) = (Vec::new(), Vec::new());
            for (place, &axis) in axes.iter().enumerate() {
                // An inner axis may look ahead, in a row that is finished.
                let ahead = descends[axis] != (place > 0 && self.chance(0.3));
                let (at, by, size) = (index(axis), self.pick(&[1, 1, 1, 2, 9]), &x.shape[axis]);
                let (subscript, test) = match ahead {
                    true => (format!("{at} + {by}"), format!("{at} + {by} < {}", size.text)),
                    false => (format!("{at} - {by}"), format!("{at} >= {by}")),
                };
                changes.push((axis, subscript));
                inside.push(test);
                length += size.value;
            }
            terms.push(format!("(if {} then {} else 0)", inside.join(" and "), own.with(&changes)));
        }
        let earlier = terms.split_off(1).into_iter().reduce(|a, b| format!("max({a}, {b})"))?;
        let body = format!("{} {} {earlier}", terms[0], self.pick(&["+", "-"]));
        self.map(x.shape.clone(), (body, x.range.summed(length + 1)))
    }

    /// Rows go where data says, perhaps on top of something.
    pub fn scatter(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        shape[axis] = self.size();
        // Some points have no cell.
        let limit = format!("{} + {}", shape[axis].text, self.pick(&[0, 0, 2]));
        let mut test = format!("{} == {}", index(axis), self.position(&x.shape[axis], "r", &limit));
        if let Some(other) = self.axis(x).filter(|&other| other != axis && self.chance(0.3)) {
            let position = self.position(&x.shape[axis], "r", &shape[other].text);
            test += &format!(" and {position} == {}", index(other));
        }
        let sums = self.limited(x, axis, shape.clone(), &format!("< @ where {test}"))?;
        if !x.is_number() || self.chance(0.6) {
            return Some(sums);
        }
        let (base, range) = self.operand(x.range.dtype, shape.clone()).here();
        self.map(
            shape,
            (format!("{base} * 2 + {}", sums.here().0), sums.range.plus(range.plus(range))),
        )
    }

    /// A reduction under a condition, or over a range from data.
    pub fn domain(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        shape[axis] = self.size();
        let (at, limit) = (index(axis), format!("{} + 1", x.shape[axis].text));
        let head = match self.random.random_range(0..6) {
            0 => format!("< @ where r {} {at}", self.pick(&["<=", ">", "==", "!="])),
            1 => format!("< @ where r >= {at} - 2 and r <= {at} + 1"),
            2 if x.is_number() && x.range.is_exact() => {
                format!("< @ where {} > 1", x.with(&[(axis, "r".into())]))
            }
            3 => format!("< @ where r < {}", self.position(&shape[axis], &at, &limit)),
            _ => {
                let [low, high] = [0; 2].map(|_| self.position(&shape[axis], &at, &limit));
                format!("in {low}..{high}")
            }
        };
        self.limited(x, axis, shape, &head)
    }

    /// Reduces `x` along `axis`, as `r`. `head` follows that index, with `@` for its bound.
    fn limited(&mut self, x: &Tensor, axis: usize, shape: Vec<Size>, head: &str) -> Option<Tensor> {
        let (over, term) = (&x.shape[axis], x.with(&[(axis, "r".into())]));
        let head = head.replace('@', &over.text);
        let body = match x.is_number() && self.chance(0.75) {
            true => (format!("sum(r {head}) {term}"), x.range.summed(over.value)),
            false if x.is_number() => (format!("max(maximum(r {head}) {term}, 0)"), x.range),
            false => (format!("maximum(r {head}) {term}"), x.range),
        };
        self.map(shape, body)
    }

    pub fn best_position(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        (x.is_number() && x.range.is_exact()).then_some(())?;
        let (over, mut along) = (shape.remove(axis), indices(shape.len()));
        along.insert(axis, "r".into());
        let reducer = self.pick(&["argmin", "argmax"]);
        let test = self.pick(&["", "", " where r % 3 != 0"]);
        let body = format!("{reducer}(r < {}{test}) {}", over.text, x.at(&along).0);
        self.map(shape, (body, Range::exact(DType::I64, over.value as f64)))
    }

    /// A product or a distance with factors and offsets inside its sum, as part of a larger value.
    pub fn dressed_product(&mut self, x: &Tensor) -> Option<Tensor> {
        let last = x.shape.len().checked_sub(1).filter(|_| x.is_number())?;
        let (mut shape, dtype) = (x.shape.clone(), x.range.dtype);
        let depth = std::mem::replace(&mut shape[last], self.size());
        if x.range.is_exact() && self.chance(0.4) {
            return self.integer_product(x, shape, depth);
        }
        let other = self.operand(dtype, vec![depth.clone(), shape[last].clone()]);
        let (a, b) = (x.with(&[(last, "r".into())]), other.at(&["r".into(), index(last)]).0);
        let (scale, range) = self.operand(dtype, vec![depth.clone()]).at(&["r".into()]);
        let gap = x.range.plus(other.range);
        let (term, range) = match self.random.random_range(0..5) {
            0 => (format!("{scale} * {a} * {b}"), x.range.times(other.range).times(range)),
            1 => (format!("({a} - {scale}) * {b}"), x.range.plus(range).times(other.range)),
            2 => (format!("({a} - {b}) * ({a} - {b})"), gap.times(gap)),
            3 => (format!("abs({a} - {b})"), gap),
            _ => {
                (format!("if r <= {} then {a} * {b} else 0", index(0)), x.range.times(other.range))
            }
        };
        let body = format!("(sum(r < {}) {term}) + 1", depth.text);
        self.map(shape, (body, range.summed(depth.value).plus(Range::exact(dtype, 1.0))))
    }

    /// Of small integers that fill their types, summed in 32 bits.
    fn integer_product(&mut self, x: &Tensor, shape: Vec<Size>, depth: Size) -> Option<Tensor> {
        let (last, dtype) = (shape.len() - 1, self.pick(&[DType::I8, DType::U8, DType::I16]));
        (self.case.values != Values::Whole || x.range.cast(DType::I32).is_some()).then_some(())?;
        let other = self.operand(dtype, vec![depth.clone(), shape[last].clone()]);
        let a = format!("i32({dtype}(i32({}) * 7919))", x.with(&[(last, "r".into())]));
        let b = format!("i32({} * 53)", other.at(&["r".into(), index(last)]).0);
        let term = self.pick(&[format!("{a} * {b}"), format!("({a} - {b}) * ({a} - {b})")]);
        self.reduce(shape, "sum", &[depth], (term, Range::exact(DType::I32, 1e30)))
    }

    /// Two neighbours along each of some axes, with borders that repeat, wrap round or are zero.
    fn neighbours(&mut self, x: &Tensor) -> Option<Vec<String>> {
        let (border, mut reads) = (self.random.random_range(0..3), Vec::new());
        for _ in 0..self.pick(&[1, 2, 2]) {
            let axis = self.axis(x)?;
            let (at, size, by) = (index(axis), &x.shape[axis].text, self.pick(&[1, 1, 2]));
            let read = |subscript| x.with(&[(axis, subscript)]);
            reads.extend(match border {
                0 => {
                    [format!("max({at} - {by}, 0)"), format!("min({at} + 1, {size} - 1)")].map(read)
                }
                1 => [format!("({at} - {by}) % {size}"), format!("({at} + 1) % {size}")].map(read),
                _ => [
                    format!("(if {at} >= {by} then {} else 0)", read(format!("{at} - {by}"))),
                    format!("(if {at} + 1 < {size} then {} else 0)", read(format!("{at} + 1"))),
                ],
            });
        }
        Some(reads)
    }

    /// Small stencils, one after the other.
    pub fn pipeline(&mut self, x: &Tensor) -> Option<Tensor> {
        let mut last = x.is_number().then(|| x.clone())?;
        for _ in 0..self.pick(&[2, 3]) {
            let reads = self.neighbours(&last)?;
            let range = last.range.summed(reads.len() as i64);
            last = self.map(x.shape.clone(), (reads.join(" - "), range))?;
        }
        Some(last)
    }

    /// A stencil in time. Each step adds at most a few inputs to the largest value.
    pub fn time_loop(&mut self, x: &Tensor) -> Option<Tensor> {
        let (dtype, rank, steps) =
            (x.range.dtype, x.shape.len(), self.size_among(&[1, 2, 3, 5, 6, 9]));
        (x.is_number() && (1..4).contains(&rank)).then_some(())?;
        let name = format!("u{}", self.case.tensors.len());
        let [u, old, before] =
            ["", "old", "before"].map(|part| Tensor { name: format!("{name}{part}"), ..x.clone() });
        let (point, counter) = (indices(rank).join(", "), format!("{name}step"));
        let (mut carried, mut body) = (format!("{name} = {}", x.name), String::new());
        let mut read = &u;
        if self.chance(0.3) {
            body += &format!("{} = 1 - {}\n", before.here().0, u.here().0);
            read = &before;
        }
        let mut reads = self.neighbours(read)?;
        let has_old = self.chance(0.5);
        if has_old {
            carried += &format!(", {} = {}", old.name, x.name);
            reads.push(format!("-{}", old.here().0));
        }
        let most = reads.into_iter().reduce(|a, b| format!("max({a}, {b})"))?;
        let (mut value, mut gain) = (format!("{} - {most}", x.here().0), x.range);
        // An interior, and then borders that are fixed or that copy a neighbour.
        for number in (0..3).take_while(|_| self.chance(0.45)).collect::<Vec<_>>() {
            let axis = self.pick(&Vec::from_iter(0..rank));
            let (own, size) = (index(axis), &x.shape[axis].text);
            let part = Tensor { name: format!("{name}part{number}"), ..x.clone() };
            let kept = self.pick(&[&u, if has_old { &old } else { x }, x]).here().0;
            let mut beside = indices(rank);
            beside[axis] = format!("min({own} + 1, {size} - 1)");
            let (copied, same) = (part.at(&beside).0, part.here().0);
            if number == 0 && self.chance(0.7) {
                value = format!(
                    "if {own} >= 1 and {} < {} - 1 then {value} else {kept}",
                    index(0),
                    x.shape[0].text
                );
            }
            body += &format!("{same} = {value}\n");
            value = match self.pick(&[0, 1, 2]) {
                0 => format!("(if {own} < 1 then {copied} else {same})"),
                1 => format!("(if {own} >= {size} - 2 then {kept} else {same})"),
                _ => same,
            };
        }
        let points = self.size_among(&[1, 3, 7]);
        let mut cell = |at: &str| {
            Vec::from_iter(x.shape.iter().map(|size| self.position(&points, at, &size.text)))
        };
        let (sources, receivers) = (cell("r"), cell("i"));
        if self.chance(0.4) {
            let pulse = self.operand(dtype, vec![steps.clone(), points.clone()]);
            let test = sources.iter().enumerate().map(|(n, at)| format!("{} == {at}", index(n)));
            let test = Vec::from_iter(test).join(" and ");
            value += &format!(" + (sum(r where {test}) {}[{counter}, r])", pulse.name);
            gain = gain.plus(pulse.range.summed(points.value));
        }
        body += &format!("next {name}[{point}] = {value}\n");
        body.extend(has_old.then(|| format!("next {} = {name}\n", old.name)));
        let range = gain.plus(Range::exact(dtype, 1.0)).summed(steps.value + 1);

        let mut result =
            Tensor { range, ..if has_old && self.chance(0.3) { old } else { u.clone() } };
        let (mut count, mut condition) = (steps.text.clone(), String::new());
        if self.chance(0.3) {
            let shape = vec![steps.clone(), points.clone()];
            result = Tensor { name: format!("{name}trace"), shape, ..result };
            body += &format!("{}[{counter}, i] = {}\n", result.name, u.at(&receivers).0);
        } else if self.chance(0.3) {
            count = self.position(&Size::fixed(1), "0", &format!("{count} + 1"));
        }
        if self.chance(0.2) && range.is_exact() && self.case.values == Values::Whole {
            condition = format!(" while (maximum({point}) {}) < 9", u.here().0);
        }
        result.origin = Origin::Stage(format!(
            "loop {counter} < {count} with {carried}{condition} {{\n{body}}}"
        ));
        self.case.tensors.push(result.clone());
        (range.is_usable() || self.case.values != Values::Whole).then_some(result)
    }
}
