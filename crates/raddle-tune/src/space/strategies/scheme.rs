//! The order of a strategy's loops.

pub const MAX_LETTERS: usize = 16;

/// An axis, and one of its levels from the outermost.
pub type Level = (usize, usize);

#[derive(Default)]
pub struct Scheme {
    pub loops: Vec<Level>,
    /// Each `W` and `F`, with the loop before it.
    pub marks: Vec<(char, Level)>,
    /// How many loops each of the other letters stands for.
    sizes: Vec<usize>,
    /// How many of the last loops are unrolled.
    pub unrolled: usize,
}

impl Scheme {
    pub fn goto() -> Scheme {
        let loops = vec![(1, 0), (2, 0), (0, 0), (1, 1), (0, 1), (2, 1), (0, 2), (1, 2)];
        Scheme { loops, marks: Vec::new(), sizes: vec![6, 2], unrolled: 2 }
    }

    /// For a stage of so many axes, of which the first `rank` are spatial.
    pub fn read(letters: &str, rank: usize, axes: usize) -> Option<Scheme> {
        let mut scheme = Scheme::default();
        for letter in Some(letters).filter(|all| all.len() <= MAX_LETTERS && axes > 0)?.chars() {
            let level: Vec<_> = match letter {
                'P' => (0..rank).collect(),
                'R' => (rank..axes).collect(),
                'T' => (0..axes).collect(),
                'O' => (0..rank.min(1)).chain(rank..axes).chain(1..rank).collect(),
                'W' | 'F' => {
                    scheme.marks.push((letter, *scheme.loops.last()?));
                    continue;
                }
                _ => return None,
            };
            scheme.sizes.push(level.len());
            for axis in level {
                scheme.loops.push((axis, scheme.levels(axis)));
            }
        }
        let is_pair = letters.ends_with("RP") || letters.ends_with("PR");
        let innermost = scheme.loops.iter().rev().take(scheme.loops_in(1 + usize::from(is_pair)));
        scheme.unrolled = innermost.take_while(|each| each.1 > 0).count();
        (0..axes).all(|axis| scheme.levels(axis) > 0).then_some(scheme)
    }

    pub fn levels(&self, axis: usize) -> usize {
        self.loops.iter().filter(|each| each.0 == axis).count()
    }

    /// How many loops the last `letters` stand for.
    pub fn loops_in(&self, letters: usize) -> usize {
        self.sizes.iter().rev().take(letters).sum()
    }
}
