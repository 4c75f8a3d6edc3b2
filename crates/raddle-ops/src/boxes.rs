//! Non-maximum suppression.

use raddle_ir::builder::one_of;
use raddle_ir::{Condition, DType, Expr, Extent, Index, Reducer};

use crate::gather::nonzero;
use crate::region::{Carried, Trips};
use crate::shape::checked;
use crate::{Builder, Result, Value};

/// Keeps, for each image and class, the best boxes that overlap no better one too much.
pub struct Suppression {
    /// An `i64`: the most boxes that are kept for each class.
    pub most: Expr,
    /// The largest share of their union that two kept boxes have in common.
    pub overlap: Expr,
    /// A kept box scores more than this.
    pub least_score: Option<Expr>,
    /// Whether a box is its centre and its size, and not two opposite corners.
    pub is_centred: bool,
}

impl Suppression {
    /// `boxes` has images, boxes and 4 numbers, and `scores` has images, classes and boxes. Each row
    /// of the result is an image, a class and a box.
    pub fn apply(self, b: &mut Builder, boxes: &Value, scores: &Value) -> Result<Value> {
        let [images, _, count] = scores.extents()?;
        boxes.check_shape("boxes", &shape![images, count, 4])?;
        ensure!(b.can_open_loop(), Unsupported, "it cannot run on a GPU or inside a loop");
        // One more box, which is gone from the start, spares the reductions a test for none.
        let room = checked(count.checked_add(&1.into()))?;
        let is_real = |at: &[Index]| vec![Condition::less(&at[2], count.index())];
        // The low and the high end along each of two axes, and the area.
        let edges = b.map("edges", &shape![images, 5, room], |at| {
            let ends = |axis: i64| {
                let [p, q] = [axis, axis + 2].map(|n| load!(boxes, at[0], at[2], n));
                if self.is_centred { [&p - &q / 2.0, p + q / 2.0] } else { [p.min(&q), p.max(q)] }
            };
            let [[top, bottom], [left, right]] = [0, 1].map(ends);
            let area = (&bottom - top.clone()) * (&right - left.clone());
            one_of(&at[1], [top, bottom, left, right, area]).only_where(is_real(at))
        })?;
        let gone = Reducer::Maximum.identity(scores.dtype);
        let left = b.map("left", &shape![scores.shape[..2], room], |at| {
            let score = scores.at(at);
            let is_kept = self.least_score.map_or(score.is_nan().not(), |least| score.above(least));
            // The lowest finite score stands for an infinite one, which marks a box that is gone.
            Expr::when(
                is_real(at),
                is_kept.pick(score.max(-scores.dtype.precision()[2]), &gone),
                gone.clone(),
            )
        })?;
        let limit = self.most.as_constant().map(|own| own.as_i64().max(0));
        let steps = match limit.filter(|&own| own < b.example(&count.index())) {
            Some(few) => Extent::from(few),
            None => count.clone(),
        };
        let start = b.map("start", &[], |_| self.most.above(0.0))?;
        let open = b.open_loop(Trips::AtMost(steps), &[start, left])?;
        let (left, classes, along) =
            (&open.states[1], &scores.shape[..2], &open.states[1].shape[2..]);
        let top =
            b.reduce("top", classes, (Reducer::Maximum, along), |at, r| load!(left, at, r))?;
        let best = b.reduce("best", classes, (Reducer::Minimum, along), |at, r| {
            let place = r[0].to_expr().cast(DType::I32);
            load!(left, at, r).equals(top.at(at)).pick(place, Reducer::Minimum.identity(DType::I32))
        })?;
        let chosen = b.map("chosen", &shape![classes, 5], |at| {
            load!(edges, at[0], at[2], load!(best, at[..2]).checked())
        })?;
        let next = b.pointwise("left", left, |score, at| {
            let both = |n: i64| [load!(edges, at[0], n, at[2]), load!(chosen, at[..2], n)];
            let side = |low: i64| {
                let ([a, b], [c, d]) = (both(low), both(low + 1));
                (c.min(d) - a.max(b)).max(0.0)
            };
            let (common, [own, other]) = (side(0) * side(2), both(4));
            let overlaps = common
                .above(0.0)
                .and((&common / (own + other - common.clone())).above(&self.overlap));
            let is_best = at[2].to_expr().cast(DType::I32).equals(load!(best, at[..2]));
            overlaps.or(is_best).pick(gone.clone(), score)
        })?;
        let more = b.reduce("more", &[], (Reducer::Maximum, classes), |_, r| {
            top.at(r).above(&gone).and((open.step.first() + 1.0).below(&self.most))
        })?;
        // A step that is not taken leaves 0, so boxes count from 1.
        let kept =
            b.pointwise("kept", &best, |best, at| top.at(at).above(&gone).pick(best + 1.0, 0.0))?;
        let step = Carried { states: vec![more, next], slices: vec![kept] };
        let kept = b.close_loop(open, step, Some(0))?.slices.remove(0);
        let by_class =
            b.map("by_class", &shape![classes, kept.shape[0]], |at| load!(kept, at[2], at[..2]))?;
        let places = nonzero(b, &by_class)?;
        b.map("", &shape![places.shape[1], 3], |at| {
            let [image, class, step] = [0, 1, 2].map(|n| load!(places, n, at[0]));
            let own = load!(by_class, image.checked(), class.checked(), step.checked());
            one_of(&at[1], [image, class, own.cast(DType::I64) - 1.0])
        })
    }
}
