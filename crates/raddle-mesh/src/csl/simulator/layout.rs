//! What the `layout` block says: the rectangle, each element's program and routes, the host's names.

use rustc_hash::FxHashMap;

use super::arch::Arch;
use super::element::beside;
use super::routes::Route;
use super::value::{Fields, Type, Value};
use crate::csl::error::{Place, Result, refuse, refuse_if};
use crate::csl::syntax::Name;

/// Every element is held in memory, so a whole wafer would take tens of gigabytes.
pub const MAX_ELEMENTS: usize = 128 * 128;

#[derive(Default)]
pub struct Tile {
    pub code: Option<(String, Fields, Place)>,
    pub routes: Vec<Route>,
}

#[derive(Default)]
pub struct Layout {
    pub size: Option<(usize, usize)>,
    pub memcpy_size: Option<(usize, usize)>,
    pub tiles: FxHashMap<(usize, usize), Tile>,
    /// Each name's type, and whether the host may write to it.
    pub names: FxHashMap<Name, (Type, bool)>,
}

impl Layout {
    pub fn builtin(
        &mut self,
        arch: Arch,
        name: &str,
        arguments: &[Value],
        place: &Place,
    ) -> Result<()> {
        match (name, arguments) {
            ("set_rectangle", [width, height]) => {
                let (width, height) = (width.size()?, height.size()?);
                let (widest, tallest) = arch.largest_rectangle();
                refuse_if!(
                    !(1..=widest).contains(&width) || !(1..=tallest).contains(&height),
                    "{} takes rectangles from 1 x 1 to {widest} x {tallest}, not {width} x {height}",
                    arch.name()
                );
                refuse_if!(
                    width * height > MAX_ELEMENTS,
                    "{width} x {height} fits the wafer, but the simulator takes at most {MAX_ELEMENTS} elements"
                );
                let is_set = self.size.replace((width, height)).is_some();
                refuse_if!(is_set, "the rectangle is already set");
            }
            ("set_tile_code", [x, y, file, params @ ..]) if params.len() < 2 => {
                let (params, tile) = (Fields::optional(params)?, self.tile(x, y)?);
                let code = (beside(place, file.text()?), params, place.clone());
                refuse_if!(tile.code.replace(code).is_some(), "this element already has code");
            }
            ("set_color_config", [x, y, color, config]) => {
                Route::add(&mut self.tile(x, y)?.routes, color, config)?
            }
            ("export_name", [name, ty, writable @ ..]) if writable.len() < 2 => {
                let writable = writable.first().map_or(Ok(false), Value::truth)?;
                let (name, ty) = (name.text()?, ty.as_type()?.clone());
                let old = self.names.insert(name.clone(), (ty, writable));
                refuse_if!(old.is_some(), "`{name}` is already exported");
            }
            _ => refuse!("@{name} does not take {} arguments", arguments.len()),
        }
        Ok(())
    }

    fn tile(&mut self, x: &Value, y: &Value) -> Result<&mut Tile> {
        let Some((width, height)) = self.size else { refuse!("call @set_rectangle first") };
        let (x, y) = (x.size()?, y.size()?);
        let is_outside = x >= width || y >= height;
        refuse_if!(is_outside, "({x}, {y}) is outside the {width} x {height} rectangle");
        Ok(self.tiles.entry((x, y)).or_default())
    }
}
