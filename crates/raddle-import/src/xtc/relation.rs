//! A constraint between parameters, such as `mr * v <= 28`. It is parsed, and never run as code.

const SYMBOLS: [&str; 9] = ["<=", ">=", "==", "!=", "||", "<", ">", " in ", "="];

#[derive(Clone, Copy)]
enum Factor {
    Number(i64),
    Parameter(usize),
}

/// A sum of products.
type Sum = Vec<Vec<Factor>>;

pub struct Relation {
    pub text: String,
    left: Sum,
    symbol: &'static str,
    /// Several only for `in`.
    right: Vec<Sum>,
}

impl Relation {
    /// `position` gives the place of a name among the parameters.
    pub(super) fn parse(text: &str, position: &mut impl FnMut(&str) -> usize) -> Option<Relation> {
        let (symbol, (left, right)) =
            SYMBOLS.into_iter().find_map(|symbol| Some((symbol, text.split_once(symbol)?)))?;
        let mut factor = |word: &str| match word.trim() {
            word if raddle_ir::identifier(word) == word => Some(Factor::Parameter(position(word))),
            word => word.parse().ok().map(Factor::Number),
        };
        let mut sum = |text: &str| -> Option<Sum> {
            text.split('+').map(|term| term.split('*').map(&mut factor).collect()).collect()
        };
        let left = sum(left)?;
        let right = match symbol {
            " in " => right.trim().strip_prefix('{')?.strip_suffix('}')?.split(',').collect(),
            _ => vec![right],
        };
        let right = right.into_iter().map(sum).collect::<Option<_>>()?;
        Some(Relation { text: text.to_owned(), left, symbol, right })
    }

    /// The position of the last parameter that it reads.
    pub fn last(&self) -> usize {
        let factors = self.right.iter().chain([&self.left]).flatten().flatten();
        let position = |factor: &Factor| if let Factor::Parameter(n) = factor { *n } else { 0 };
        factors.map(position).max().unwrap_or(0)
    }

    pub fn holds(&self, sample: &[i64]) -> bool {
        let factor = |factor: &Factor| match *factor {
            Factor::Number(number) => number,
            Factor::Parameter(n) => sample[n],
        };
        let product = |term: &Vec<Factor>| term.iter().map(factor).fold(1, i64::saturating_mul);
        let value = |sum: &Sum| sum.iter().map(product).fold(0, i64::saturating_add);
        let left = value(&self.left);
        self.right.iter().map(value).any(|right| match self.symbol {
            "<=" => left <= right,
            ">=" => left >= right,
            "<" => left < right,
            ">" => left > right,
            "!=" => left != right,
            "||" => right.checked_rem(left) == Some(0),
            _ => left == right,
        })
    }
}
