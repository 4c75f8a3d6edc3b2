//! How each kernel's warps use memory, which the GPU emulator can count.

use raddle_driver::Result;
use raddle_module::gpu::Accesses;
use raddle_runtime::Loaded;
use serde_json::{Value, json};

use super::profile::percent;

/// For each call: its name, its counts, and its operations in all and on the tensor cores.
pub struct Counts(Vec<(String, Accesses, [f64; 2])>);

pub fn count(loaded: &mut dyn Loaded) -> Result<Option<Counts>> {
    let mut all = Vec::new();
    for (position, call) in loaded.module().calls.clone().into_iter().enumerate() {
        let Some(counts) = loaded.accesses(position)? else { return Ok(None) };
        all.push((call.name.clone(), counts, call.product_flops));
    }
    Ok(Some(Counts(all)))
}

impl Counts {
    pub fn add_to(&self, kernels: &mut Value) {
        if kernels.is_null() {
            *kernels = self.0.iter().map(|own| json!({"name": own.0})).collect();
        }
        for (position, (_, own, [products, on_tensor_cores])) in self.0.iter().enumerate() {
            kernels[position]["accesses"] = json!({
                "global": own.global, "uncoalesced": own.uncoalesced,
                "shared": own.shared, "conflicting": own.conflicting,
            });
            kernels[position]["multiply_adds"] =
                json!({"all": products / 2.0, "wgmma": on_tensor_cores / 2.0});
        }
    }

    pub fn table(&self) -> String {
        let row = |(name, own, _): &(String, Accesses, _)| {
            let Accesses { global, uncoalesced, shared, conflicting } = own;
            format!("{global:10} {uncoalesced:12} {shared:10} {conflicting:12}  {name}\n")
        };
        let [all, on_tensor_cores] =
            [0, 1].map(|n| self.0.iter().fold(0.0, |sum, own| sum + own.2[n]));
        format!(
            "    global  uncoalesced     shared  conflicting  kernel\n{}{:.0} multiply-adds, {:.1}% in wgmma",
            self.0.iter().map(row).collect::<String>(),
            all / 2.0,
            if all > 0.0 { percent(on_tensor_cores, all) } else { 0.0 }
        )
    }
}
