//! The NVLinks that a healthy GPU of each product has. `data/products.tsv` is the table, with its
//! sources.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::util::table;

use super::{Device, Topology};
use crate::snapshot::{Fact, Function, Hex, Remote};

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub(crate) name: &'static str,
    /// What NVML calls it, separated by commas.
    nvml_names: &'static str,
    /// The number of NVLinks that are up on a healthy GPU.
    pub(crate) links: u32,
    /// The GB/s of one of them, in one direction.
    pub(crate) link_gb_per_s: Option<f64>,
    /// Whether a real machine has been seen to have that many links.
    pub(crate) confirmed: bool,
    pub(crate) attach: Attach,
    /// The number of GPUs on a board that links them directly, without NVSwitch.
    pub(crate) mesh: Option<usize>,
    /// Whether it reaches host memory over C2C, and has PCIe only for control.
    pub(crate) c2c: bool,
}

/// How a product's NVLinks are wired.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attach {
    /// Always, by the board that it sits on.
    Board,
    /// By a bridge, which a card may lack.
    Bridge,
    /// In some systems, or in none.
    Optional,
}

static PRODUCTS: LazyLock<BTreeMap<u32, Product>> = LazyLock::new(|| {
    let rows = table::rows(include_str!("../../data/products.tsv"));
    rows.map(|row| parse(row).expect("a test reads every row")).collect()
});

static BY_NAME: LazyLock<BTreeMap<&str, Product>> = LazyLock::new(|| {
    let named = PRODUCTS.values().filter(|product| product.nvml_names != "-");
    named.flat_map(|product| product.nvml_names.split(", ").map(|name| (name, *product))).collect()
});

fn parse(row: [&'static str; 9]) -> Option<(u32, Product)> {
    let [id, name, nvml_names, links, rate, attach, mesh, host, source] = row;
    let attach = match attach {
        "board" => Attach::Board,
        "bridge" => Attach::Bridge,
        "optional" | "none" => Attach::Optional,
        _ => return None,
    };
    let product = Product {
        name,
        nvml_names,
        links: links.parse().ok()?,
        link_gb_per_s: rate.parse().ok(),
        confirmed: !source.ends_with("(unconfirmed)"),
        attach,
        mesh: mesh.parse().ok(),
        c2c: host == "c2c",
    };
    Some((u32::from_str_radix(id, 16).ok()?, product))
}

impl Product {
    /// Finds a product by the name that NVML gives it.
    pub(crate) fn named(name: &str) -> Option<Self> {
        BY_NAME.get(name.trim_start_matches("NVIDIA ")).copied()
    }
}

impl Topology<'_> {
    /// Finds a GPU's product by its PCI id, or by its name if the input has no id.
    pub(crate) fn product(&self, gpu: &Device) -> Option<Product> {
        match self.function(gpu.id) {
            Some(function) if !function.is_gpu() => None,
            Some(Function { device: Fact::Known(Hex(id)), .. }) => PRODUCTS.get(id).copied(),
            _ => Product::named(self.gpu(gpu)?.name.known()?),
        }
    }

    /// The link between a GPU and the host, if it is not PCIe: C2C on Grace, or NVLink on POWER9.
    pub(crate) fn host_link(&self, gpu: &Device) -> Option<&'static str> {
        let facts = self.gpu(gpu);
        if facts.is_some_and(|gpu| gpu.active_nvlinks().any(|bundle| bundle.remote == Remote::Cpu))
        {
            return Some("NVLink");
        }
        let by_driver = facts
            .is_some_and(|gpu| gpu.c2c_links.get() > Some(0) || gpu.numa_node.known().is_some());
        (by_driver || self.product(gpu).is_some_and(|product| product.c2c)).then_some("C2C")
    }

    /// Whether a GPU reaches the host without PCIe, so that its PCIe link does not limit its
    /// bandwidth.
    pub(crate) fn bypasses_pcie(&self, gpu: &Device) -> bool {
        self.host_link(gpu).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_read_once_and_has_a_source() {
        let rows = || table::rows::<9>(include_str!("../../data/products.tsv"));
        assert_eq!(rows().filter(|[.., source]| !source.is_empty()).count(), PRODUCTS.len());
        let names = PRODUCTS.values().flat_map(|product| product.nvml_names.split(", "));
        assert!(itertools::Itertools::all_unique(&mut names.filter(|&name| name != "-")));
        assert!(PRODUCTS.values().all(|it| it.attach != Attach::Board || it.mesh.is_some()));
    }
}
