//! `bind` and `tensorize`.

use super::{Tree, unprefixed};
use crate::Refusal;
use crate::gpu::{GpuIndex, WGMMA_BYTES, WGMMA_ROWS, WGMMA_XY};
use crate::nest::{Loop, LoopKind, Node, loop_mut};

impl Tree<'_> {
    pub(super) fn bind(&mut self, of: &str, index: GpuIndex) -> Result<(), Refusal> {
        let found = self.find_unmarked(of)?;
        if found.reduces && found.extent > 1 && matches!(index, GpuIndex::Block(_)) {
            return Err(Refusal::new(
                format!("`{of}` is a reduction loop, and blocks cannot combine their results"),
                format!("bind it to threads, or make it spatial with `rfactor({of})`"),
            ));
        }
        let bound = loop_mut(&mut self.nodes, found.var);
        bound.binding = Some(index);
        bound.kind = if found.reduces { LoopKind::Serial } else { LoopKind::Parallel };
        Ok(())
    }

    /// Rearranges the three loops from `of` inwards into the threads and the registers in which the
    /// instruction keeps its results, so that a consumer can take them from there.
    pub(super) fn tensorize(&mut self, of: &str, instruction: &str) -> Result<(), Refusal> {
        let chain = self.chain(self.find(of)?.var);
        let is_innermost = matches!(chain[chain.len() - 1].body[..], [Node::Block(_)]);
        let headers = chain.iter().map(|each| each.header()).filter(|each| each.extent > 1);
        let (reducing, spatial): (Vec<Loop>, Vec<Loop>) = headers.partition(|each| each.reduces);
        let (true, [rows, columns], [depth]) = (is_innermost, &spatial[..], &reducing[..]) else {
            return Err(Refusal::new(
                format!("the loops from `{of}` inwards are not two spatial ones and a reduction"),
                "split off the rows, the columns and the depth, and reorder them innermost",
            ));
        };
        check_shape(instruction, [rows.extent, columns.extent, depth.extent])?;
        self.find_unmarked(&depth.name)?;

        let [warp, half, row] = self.digits(rows, [2, 8], ["warp", "half", "row"])?;
        let [group, quad, pair] = self.digits(columns, [4, 2], ["group", "quad", "pair"])?;
        let order = [&depth.name, &warp, &row, &quad, &group, &half, &pair].map(String::clone);
        self.reorder(&order)?;
        let threads = format!("{}_thread", rows.name);
        let is_square = instruction == WGMMA_XY;
        self.fuse(&order[1..if is_square { 3 } else { 4 }], Some(&threads))?;
        self.bind(&threads, GpuIndex::Thread(is_square.into()))?;
        is_square.then(|| self.bind(&quad, GpuIndex::Thread(0))).transpose()?;
        self.mark(&group, LoopKind::Unrolled)?;
        self.mark(&half, LoopKind::Unrolled)?;
        self.mark(&pair, LoopKind::Vector)?;
        loop_mut(&mut self.nodes, depth.var).is_instruction = true;
        Ok(())
    }

    /// Splits a loop in three, with the given extents for the inner two.
    fn digits(
        &mut self,
        of: &Loop,
        [middle, inner]: [i64; 2],
        suffixes: [&str; 3],
    ) -> Result<[String; 3], Refusal> {
        let names = suffixes.map(|suffix| format!("{}_{suffix}", of.name));
        let own = unprefixed(&of.name).to_owned();
        self.split(&of.name, middle * inner, Some(&(names[0].clone(), own)))?;
        self.split(&of.name, inner, Some(&(names[1].clone(), names[2].clone())))?;
        Ok(names)
    }
}

fn check_shape(instruction: &str, [rows, columns, depth]: [i64; 3]) -> Result<(), Refusal> {
    let is_deep = [2, 4].map(|bytes| WGMMA_BYTES / bytes).contains(&depth);
    let is_shape = rows == WGMMA_ROWS && is_deep && columns % 8 == 0 && columns <= 256;
    let own_name = format!("wgmma_m{rows}n{columns}k{depth}");
    let (reason, help) = match instruction {
        _ if !instruction.starts_with("wgmma") => {
            (format!("there is no instruction called `{instruction}`"), "use `wgmma` on a GPU, and `dot_i16`, `dot_u8i8`, `dot_u8i7` or `dot_i8` on a processor".to_owned())
        }
        _ if !is_shape => (
            format!("the loops have {rows} rows, {columns} columns and a depth of {depth}"),
            "`wgmma` takes 64 rows, then a multiple of 8 columns up to 256, and a depth of 16, or of 8 for `f32`"
                .into(),
        ),
        _ if ["wgmma", WGMMA_XY, &own_name].contains(&instruction) => return Ok(()),
        _ => (
            format!("the loops have the shape of `{own_name}`"),
            "name that instruction, or just `wgmma`".to_owned(),
        ),
    };
    Err(Refusal::new(reason, help))
}
