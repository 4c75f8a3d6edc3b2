//! The operators of random programs. Each gives `None` if it does not suit its argument.

use raddle_ir::DType;
use rand::RngExt;

use super::case::{Origin, Size, Tensor};
use super::programs::{Builder, Value, elements, indices};
use super::range::Range;
use super::values::{STEP, Values};

type Operator = fn(&mut Builder, &Tensor) -> Option<Tensor>;

const OPERATORS: &[(u32, Operator)] = &[
    (4, Builder::recurrence),
    (3, Builder::scatter),
    (3, Builder::domain),
    (1, Builder::best_position),
    (3, Builder::dressed_product),
    (3, Builder::pipeline),
    (4, Builder::time_loop),
    (4, Builder::delicate),
    (12, Builder::convolve),
    (2, Builder::siblings),
    (5, Builder::unary),
    (5, Builder::binary),
    (2, Builder::cast),
    (6, Builder::contract),
    (4, Builder::reduction),
    (5, Builder::window),
    (2, Builder::pad),
    (2, Builder::transpose),
    (2, Builder::reshape),
    (3, Builder::rearrange),
    (2, Builder::interleave),
    (1, Builder::gather),
    (2, Builder::normalize),
];

fn zero(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "false" } else { "0" }
}

impl Builder {
    pub fn operator(&mut self, x: &Tensor) -> Option<Tensor> {
        let weighted = OPERATORS.iter().flat_map(|&(weight, each)| (0..weight).map(move |_| each));
        self.pick(&weighted.collect::<Vec<_>>())(self, x)
    }

    pub fn axis(&mut self, x: &Tensor) -> Option<usize> {
        (!x.shape.is_empty()).then(|| self.random.random_range(0..x.shape.len()))
    }

    fn unary(&mut self, x: &Tensor) -> Option<Tensor> {
        let ((a, range), dtype) = (x.here(), x.range.dtype);
        let number = |largest| Range::exact(dtype, largest);
        let (is_real, is_exact) = (
            matches!(dtype, DType::F32 | DType::F64),
            range.is_exact() || self.case.values != Values::Whole,
        );
        let value = match self.random.random_range(0..20) {
            _ if dtype == DType::Bool => (format!("not {a}"), range),
            0..4 => (format!("max({a}, 0)"), range),
            4 => (format!("min(abs({a}), 3)"), range.either(number(3.0))),
            5 => (format!("-{a} * 2 + 1"), range.times(number(2.0)).plus(number(1.0))),
            6 if is_exact => (format!("if {a} > 1 then {a} else 2 - {a}"), range.plus(number(2.0))),
            7 if is_exact && dtype.is_integer() => {
                (format!("{a} / 3 + {a} % 3"), range.plus(number(2.0)))
            }
            7 if is_exact => {
                (format!("floor({a} / 2) + ceil({a} / 4) + {a} % 3"), range.plus(number(4.0)))
            }
            8 if !x.shape.is_empty() => (format!("{a} + {dtype}(i % 3)"), range.plus(number(2.0))),
            9 if is_real => (format!("tanh({a} / 4)"), range.through(0.25, 1.0)),
            10 if is_real => (format!("erf({a} / 4)"), range.through(0.3, 1.0)),
            11 if is_real => (format!("1 / (1 + exp(-{a}))"), range.through(0.25, 1.0)),
            12 if is_real => {
                (format!("sqrt(abs({a}) + 1)"), range.through(0.5, range.largest.sqrt() + 1.0))
            }
            13 if is_real => {
                (format!("log(abs({a}) + 1)"), range.through(1.0, (range.largest + 2.0).ln()))
            }
            14 if is_real => (format!("{a} / 3"), range.through(0.4, range.largest)),
            15 if is_real && is_exact => {
                (format!("pow({a}, 2)"), range.times(range).through(1.0, range.largest.powi(2)))
            }
            9..13 if dtype.is_integer() => {
                let count = self.pick(&["1", "3", "70", &a]).to_owned();
                (format!("shr({a}, {count})"), range)
            }
            13..16 if dtype.is_integer() => (format!("shl({a}, 2)"), range.times(number(4.0))),
            16.. if dtype.is_integer() => {
                (format!("{a} {} {}", self.pick(&["/", "%"]), self.pick(&[2, 7, 10, 64])), range)
            }
            16 if is_real => {
                (format!("{}({a})", self.pick(&["sin", "cos", "atan"])), range.through(1.0, 1.6))
            }
            17 if is_real => {
                let function =
                    self.pick(&["tan", "asin", "acos", "atanh", "sinh", "cosh", "expm1", "log1p"]);
                (format!("{function}(tanh({a}) / 2)"), range.through(1.0, 4.0))
            }
            18 if is_real => (format!("atan2(2, {a})"), range.through(0.5, 3.2)),
            19 if is_real => (format!("pow(abs({a}) + 1, -0.7)"), range.through(0.7, 2.0)),
            _ => return None,
        };
        self.map(x.shape.clone(), value)
    }

    /// With an operand that may be broadcast.
    fn binary(&mut self, x: &Tensor) -> Option<Tensor> {
        let keeps = self.pick(&[1.0, 0.5]);
        let kept =
            x.shape.iter().cloned().zip(indices(x.shape.len())).filter(|_| self.chance(keeps));
        let (shape, subscripts): (Vec<_>, Vec<_>) = kept.unzip();
        let ((a, left), (b, right)) =
            (x.here(), self.operand(x.range.dtype, shape).at(&subscripts));
        let value = match self.random.random_range(0..8) {
            n if left.dtype == DType::Bool => {
                (format!("{a} {} {b}", ["and", "or", "!="][n % 3]), left)
            }
            0 | 1 => (format!("{a} + {b}"), left.plus(right)),
            2 => (format!("{a} - {b}"), left.plus(right)),
            3 => (format!("{a} * {b}"), left.times(right)),
            4 => (format!("{}({a}, {b})", self.pick(&["min", "max"])), left.either(right)),
            5 if left.dtype.is_integer() => (format!("{a} {} {b}", self.pick(&["/", "%"])), left),
            6 if left.either(right).is_exact() => (
                format!("{a} {} {b}", self.pick(&["<", ">=", "==", "!="])),
                Range::exact(DType::Bool, 1.0),
            ),
            _ => (format!("max({a} + {b}, 0)"), left.plus(right)),
        };
        self.map(x.shape.clone(), value)
    }

    fn cast(&mut self, x: &Tensor) -> Option<Tensor> {
        let to = if self.chance(0.4) { DType::F32 } else { self.pick(&DType::ALL) };
        let any = (self.case.values != Values::Whole).then_some(Range::exact(to, 1.0));
        self.map(x.shape.clone(), (format!("{to}({})", x.here().0), x.range.cast(to).or(any)?))
    }

    /// What a fused product or a reciprocal would change by far more than a rounding.
    fn delicate(&mut self, x: &Tensor) -> Option<Tensor> {
        (x.range.dtype.is_float() && self.case.values != Values::Whole).then_some(())?;
        let ((a, range), b) = (x.here(), self.operand(x.range.dtype, x.shape.clone()).here().0);
        let bodies = [
            vec![format!("floor({a} / {STEP})")],
            vec![format!("floor({a} / {STEP})"), format!("@ * {STEP}"), format!("{a} - @")],
            vec![format!("{a} * {b}"), "@ - @".into()],
            vec![format!("{a} * {b}"), format!("(@ + {a}) - max(@, {b})")],
            vec![format!("{a} * {a}"), format!("sqrt(@ - {b} * {b})")],
            vec![format!("{a} * 0.1"), format!("rint(@ + {b})")],
            vec![format!("exp({a} - 98)"), "log(@)".into()],
        ];
        let mut last = x.clone();
        for body in self.pick(&bodies) {
            last = self.map(x.shape.clone(), (body.replace('@', &last.here().0), range))?;
        }
        Some(last)
    }

    /// A dense 3x3 convolution of a batch of images.
    fn convolve(&mut self, x: &Tensor) -> Option<Tensor> {
        (x.shape.len() == 4 && x.range.dtype.is_float()).then_some(())?;
        let x = if self.chance(0.7) { self.pad_axes(x, 2..4)? } else { x.clone() };
        let (filters, three) = (self.size_among(&[1, 5, 8, 16, 19]), Size::fixed(3));
        let over = [x.shape[1].clone(), three.clone(), three];
        let weights = self.operand(x.range.dtype, [std::slice::from_ref(&filters), &over].concat());
        let plane = x.shape[2..].iter().map(|size| size.with('-', &Size::fixed(2)));
        let shape = [x.shape[0].clone(), filters].into_iter().chain(plane).collect();
        let body = format!("{}[i, r, k + s, l + u] * {}[j, r, s, u]", x.name, weights.name);
        self.reduce(shape, "sum", &over, (body, x.range.times(weights.range)))
    }

    /// The sum of two products that share an operand.
    fn siblings(&mut self, x: &Tensor) -> Option<Tensor> {
        let last = x.shape.len().checked_sub(1).filter(|_| x.range.dtype != DType::Bool)?;
        let (mut shape, mut row) = (x.shape.clone(), indices(x.shape.len()));
        let (depth, column) = (std::mem::replace(&mut shape[last], self.size()), row[last].clone());
        row[last] = "r".into();
        let mut product = || {
            let weights = self.argument(
                x.range.dtype,
                vec![depth.clone(), shape[last].clone()],
                Origin::Constant,
            );
            let body = format!("{} * {}[r, {column}]", x.at(&row).0, weights.name);
            let range = x.range.times(weights.range);
            self.reduce(shape.clone(), "sum", std::slice::from_ref(&depth), (body, range))
        };
        let ((a, left), (b, right)) = (product()?.here(), product()?.here());
        self.map(shape, (format!("{a} + {b}"), left.plus(right)))
    }

    /// A matrix product over one axis, perhaps batched over the first.
    fn contract(&mut self, x: &Tensor) -> Option<Tensor> {
        let last = x.shape.len().checked_sub(1).filter(|_| x.range.dtype != DType::Bool)?;
        let axis = if self.chance(0.7) { last } else { self.axis(x)? };
        let (mut shape, mut left) = (x.shape.clone(), indices(x.shape.len()));
        shape[axis] = if self.chance(0.2) { self.pick(&x.shape) } else { self.size() };
        let column = std::mem::replace(&mut left[axis], "r".into());
        let mut dimensions =
            vec![(x.shape[axis].clone(), "r".into()), (shape[axis].clone(), column)];
        if self.chance(0.3) {
            dimensions.reverse();
        }
        if axis > 1 && self.chance(0.4) {
            dimensions.insert(0, (shape[0].clone(), "i".into()));
        }
        let (other, right): (Vec<_>, Vec<_>) = dimensions.into_iter().unzip();
        let ((a, left), (b, right)) = (x.at(&left), self.operand(x.range.dtype, other).at(&right));
        self.reduce(shape, "sum", &x.shape[axis..=axis], (format!("{a} * {b}"), left.times(right)))
    }

    fn any_reducer(
        &mut self,
        shape: Vec<Size>,
        over: &[Size],
        (body, range): Value,
    ) -> Option<Tensor> {
        let dtype = range.dtype;
        match self.pick(&["sum", "sum", "maximum", "maximum", "minimum", "prod"]) {
            "sum" | "prod" if dtype == DType::Bool => None,
            "prod" if dtype.is_integer() => self.reduce(
                shape,
                "prod",
                over,
                (format!("({body}) * 2 + 1"), Range::exact(dtype, 1e30)),
            ),
            "prod" if range.is_exact() => {
                let factor = if elements(over) <= 10 { 2.0f64 } else { 1.0 };
                let body = format!("if ({body}) > 0 then {dtype}(-{factor}) else 1");
                self.reduce(
                    shape,
                    "prod",
                    over,
                    (body, Range::exact(dtype, factor.powi(elements(over) as i32))),
                )
            }
            "prod" => None,
            reducer => self.reduce(shape, reducer, over, (body, range)),
        }
    }

    fn reduction(&mut self, x: &Tensor) -> Option<Tensor> {
        let (first, keeps_axes) = (self.axis(x)?, self.chance(0.3));
        let (mut shape, mut over, mut subscripts) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, size) in x.shape.iter().enumerate() {
            if axis == first || over.len() < 2 && self.chance(0.2) {
                subscripts.push(["r", "s", "u"][over.len()].to_owned());
                over.push(size.clone());
                shape.extend(keeps_axes.then(|| Size::fixed(1)));
            } else {
                shape.push(size.clone());
                subscripts.push(indices(shape.len()).pop()?);
            }
        }
        self.any_reducer(shape, &over, x.at(&subscripts))
    }

    /// A convolution or a pooling over one axis or two, with strides and dilations.
    fn window(&mut self, x: &Tensor) -> Option<Tensor> {
        let first = self.axis(x)?;
        let axes = first..(first + self.pick(&[1, 2])).min(x.shape.len());
        let x = if self.chance(0.6) { self.pad_axes(x, axes.clone())? } else { x.clone() };
        let (mut shape, mut subscripts) = (x.shape.clone(), indices(x.shape.len()));
        let (mut over, mut taps) = (Vec::new(), Vec::new());
        for (axis, tap) in axes.clone().zip(["r", "s"]) {
            let [width, stride, dilation] =
                [&[1, 2, 3, 3], &[1, 1, 2, 3], &[1, 1, 1, 2]].map(|n| self.pick(n));
            let span = shape[axis].with('+', &Size::fixed(stride - (width - 1) * dilation - 1));
            shape[axis] = span.with('/', &Size::fixed(stride));
            subscripts[axis] += &format!(" * {stride} + {tap} * {dilation}");
            over.push(Size::fixed(width));
            taps.push(tap.to_owned());
        }
        if x.range.dtype == DType::Bool || self.chance(0.3) {
            return self.any_reducer(shape, &over, x.at(&subscripts));
        }
        let mut filter = over.clone();
        let others: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        if !others.is_empty() {
            let channel = self.pick(&others);
            let output = subscripts[channel].clone();
            if self.chance(0.7) {
                subscripts[channel] = ["r", "s", "u"][over.len()].to_owned();
                taps.push(subscripts[channel].clone());
                over.push(std::mem::replace(&mut shape[channel], self.size()));
            }
            filter = [over.clone(), vec![shape[channel].clone()]].concat();
            taps.push(output);
        }
        let ((a, left), (b, right)) =
            (x.at(&subscripts), self.operand(x.range.dtype, filter).at(&taps));
        self.reduce(shape, "sum", &over, (format!("{a} * {b}"), left.times(right)))
    }

    fn pad(&mut self, x: &Tensor) -> Option<Tensor> {
        let first = self.axis(x)?;
        let end = self.random.random_range(first + 1..=x.shape.len());
        self.pad_axes(x, first..end)
    }

    fn pad_axes(&mut self, x: &Tensor, axes: std::ops::Range<usize>) -> Option<Tensor> {
        let (mut shape, mut subscripts, mut inside) =
            (x.shape.clone(), indices(x.shape.len()), Vec::new());
        for axis in axes {
            let (before, after) = (self.pick(&[0, 1, 1, 2]), self.pick(&[0, 1, 1, 3]));
            let (index, size) = (&subscripts[axis], &shape[axis].text);
            inside.push(format!("{index} >= {before} and {index} < {size} + {before}"));
            shape[axis] = shape[axis].with('+', &Size::fixed(before + after));
            subscripts[axis] += &format!(" - {before}");
        }
        let value = if x.range.dtype != DType::Bool && self.chance(0.3) {
            "1"
        } else {
            zero(x.range.dtype)
        };
        let body = format!("if {} then {} else {value}", inside.join(" and "), x.at(&subscripts).0);
        self.map(shape, (body, x.range))
    }

    fn transpose(&mut self, x: &Tensor) -> Option<Tensor> {
        let order = self.shuffled((0..x.shape.len()).collect());
        let mut subscripts = indices(order.len());
        order.iter().zip(indices(order.len())).for_each(|(&axis, index)| subscripts[axis] = index);
        self.map(order.iter().map(|&axis| x.shape[axis].clone()).collect(), x.at(&subscripts))
    }

    /// Every few elements of the last axis, or a short new axis after it.
    fn interleave(&mut self, x: &Tensor) -> Option<Tensor> {
        let (last, stride) = (x.shape.len().checked_sub(1)?, self.pick(&[2, 3, 4]));
        let (mut shape, mut subscripts) = (x.shape.clone(), indices(x.shape.len()));
        shape[last] = shape[last].with('/', &Size::fixed(stride));
        let field = if self.chance(0.5) {
            shape.push(Size::fixed(stride));
            format!("{} - {}", stride - 1, indices(shape.len()).pop()?)
        } else {
            self.random.random_range(0..stride).to_string()
        };
        subscripts[last] += &format!(" * {stride} + {field}");
        self.map(shape, x.at(&subscripts))
    }

    fn reshape(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        let mut subscripts = indices(shape.len());
        let Some(inner) = x.shape.get(axis + 1).filter(|_| self.chance(0.6)) else {
            let factor = self.pick(&[2, 3, 4]);
            shape.splice(
                axis..=axis,
                [x.shape[axis].with('/', &Size::fixed(factor)), Size::fixed(factor)],
            );
            subscripts = indices(shape.len());
            let low = subscripts.remove(axis + 1);
            subscripts[axis] += &format!(" * {factor} + {low}");
            return self.map(shape, x.at(&subscripts));
        };
        let flat = if self.chance(0.5) {
            shape.swap(axis, axis + 1);
            let low = subscripts.remove(axis + 1);
            format!("({} * {} + {low})", subscripts[axis], x.shape[axis].text)
        } else {
            shape.splice(axis..axis + 2, [x.shape[axis].with('*', inner)]);
            subscripts.pop();
            subscripts[axis].clone()
        };
        subscripts.splice(
            axis..=axis,
            ["/", "%"].map(|symbol| format!("{flat} {symbol} {}", inner.text)),
        );
        self.map(shape, x.at(&subscripts))
    }

    /// Along one axis: reverses, slices, repeats, rotates, joins or takes differences.
    fn rearrange(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        let (index, size) = (indices(axis + 1).pop()?, &x.shape[axis]);
        let read = |tensor: &Tensor, subscript: String| {
            let mut subscripts = indices(x.shape.len());
            subscripts[axis] = subscript;
            tensor.at(&subscripts).0
        };
        let (two, length, mut range) = (Size::fixed(2), &size.text, x.range);
        let body;
        (shape[axis], body) = match self.random.random_range(0..6) {
            0 => (size.clone(), read(x, format!("{length} - 1 - {index}"))),
            1 => (size.with('/', &two), read(x, format!("{index} * 2 + 1"))),
            2 => (size.with('*', &two), read(x, format!("{index} / 2"))),
            3 => (size.clone(), read(x, format!("({index} + 2) % {length}"))),
            4 if range.dtype != DType::Bool => {
                range = range.plus(range);
                let (later, earlier) = (read(x, format!("{index} + 2")), read(x, index));
                (size.with('-', &two), format!("{later} - {earlier}"))
            }
            _ => {
                shape[axis] = if self.chance(0.5) { size.clone() } else { self.size() };
                let other = self.operand(range.dtype, shape.clone());
                range = range.either(other.range);
                let (first, second) =
                    (read(x, index.clone()), read(&other, format!("{index} - {length}")));
                (
                    size.with('+', &shape[axis]),
                    format!("if {index} < {length} then {first} else {second}"),
                )
            }
        };
        self.map(shape, (body, range))
    }

    fn gather(&mut self, x: &Tensor) -> Option<Tensor> {
        let (axis, mut shape) = (self.axis(x)?, x.shape.clone());
        let mut subscripts = indices(shape.len());
        shape[axis] = self.size();
        let dtype = self.pick(&[DType::I32, DType::I64]);
        let positions = self.operand(dtype, vec![shape[axis].clone()]);
        let position = positions.at(&subscripts[axis..=axis]).0;
        subscripts[axis] = format!("abs({position}) % {}", x.shape[axis].text);
        self.map(shape, x.at(&subscripts))
    }

    /// Along one axis, a normalisation by the root of the mean square, or a softmax that may weight a sum.
    fn normalize(&mut self, x: &Tensor) -> Option<Tensor> {
        let last = x
            .shape
            .len()
            .checked_sub(1)
            .filter(|_| matches!(x.range.dtype, DType::F32 | DType::F64))?;
        let axis = if self.chance(0.7) { last } else { self.axis(x)? };
        let (mut rows, mut row) = (x.shape.clone(), indices(x.shape.len()));
        let (over, _) = ([rows.remove(axis)], row.remove(axis));
        let mut along = indices(rows.len());
        along.insert(axis, "r".into());
        let (count, a) = (over[0].value, x.here().0);
        if self.chance(0.3) {
            let (each, squares) = (x.at(&along).0, x.range.times(x.range));
            let total = self.reduce(rows, "sum", &over, (format!("{each} * {each}"), squares))?;
            let body = format!("{a} / sqrt({} / {} + 1)", total.at(&row).0, over[0].text);
            self.case.pinned.push(total.name.clone());
            let scale = total.range.through(0.5, 1.0);
            return self.map(x.shape.clone(), (body, x.range.times(scale)));
        }
        let top = self.reduce(rows.clone(), "maximum", &over, x.at(&along))?;
        self.case.pinned.push(top.name.clone());
        let body = format!("exp({a} - {})", top.at(&row).0);
        let raised = self.map(x.shape.clone(), (body, x.range.through(2.0, 1.0)))?;
        let total = self.reduce(rows.clone(), "sum", &over, raised.at(&along))?;
        // The total is at least 1, and no part exceeds it.
        let rounding = Range::exact(x.range.dtype, 1.0).through(0.0, count as f64).error;
        let range =
            Range { error: raised.range.error * (1 + count) as f64 + rounding, ..raised.range };
        let shares = self
            .map(x.shape.clone(), (format!("{} / {}", raised.here().0, total.at(&row).0), range))?;
        if self.chance(0.4) {
            return Some(shares);
        }
        let features = self.size();
        let values =
            self.argument(x.range.dtype, vec![over[0].clone(), features.clone()], Origin::Input);
        let value = values.at(&["r".into(), indices(rows.len() + 1).pop()?]);
        let term = (format!("{} * {}", shares.at(&along).0, value.0), range.times(value.1));
        self.reduce([rows, vec![features]].concat(), "sum", &over, term)
    }
}
