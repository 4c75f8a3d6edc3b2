//! The route of one colour through one router.

use super::value::Value;
use crate::csl::error::{Result, refuse, refuse_if};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    North,
    South,
    East,
    West,
    Ramp,
}

impl Direction {
    pub fn named(name: &str) -> Option<Direction> {
        let all = [Self::North, Self::South, Self::East, Self::West, Self::Ramp];
        all.into_iter().find(|each| each.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["NORTH", "SOUTH", "EAST", "WEST", "RAMP"][self as usize]
    }

    pub fn opposite(self) -> Direction {
        [Self::South, Self::North, Self::West, Self::East, Self::Ramp][self as usize]
    }

    pub fn step(self) -> (isize, isize) {
        [(0, -1), (0, 1), (1, 0), (-1, 0), (0, 0)][self as usize]
    }
}

#[derive(Clone)]
pub struct Route {
    pub color: usize,
    pub from: Direction,
    pub to: Vec<Direction>,
}

impl Route {
    pub fn takes(routes: &[Route], color: usize, from: Direction) -> bool {
        routes.iter().any(|route| route.color == color && route.from == from)
    }

    /// Reads the last two arguments of `@set_color_config` into the routes of one element.
    pub fn add(routes: &mut Vec<Route>, color: &Value, config: &Value) -> Result<()> {
        let color = color.id("color")?;
        let ports =
            config.fields()?.only(&["routes"])?.need("routes")?.fields()?.only(&["rx", "tx"])?;
        let [from] = directions(ports.need("rx")?)?[..] else {
            refuse!("a route that does not receive from exactly one direction is not modelled");
        };
        let to = directions(ports.need("tx")?)?;
        refuse_if!(to.is_empty(), "a route that sends in no direction is not modelled");
        let is_routed = routes.iter().any(|route| route.color == color);
        refuse_if!(is_routed, "colour {color} already has a route on this element");
        routes.push(Route { color, from, to });
        Ok(())
    }
}

fn directions(value: &Value) -> Result<Vec<Direction>> {
    if let Value::Direction(only) = value {
        return Ok(vec![*only]);
    }
    let mut all = Vec::new();
    for (_, item) in value.fields()?.0.iter() {
        let Value::Direction(direction) = item else { return item.mismatch("a direction") };
        refuse_if!(all.contains(direction), "{} is given twice", direction.name());
        all.push(*direction);
    }
    Ok(all)
}
