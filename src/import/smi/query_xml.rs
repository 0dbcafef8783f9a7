//! Reads `nvidia-smi -q -x`, by giving each value the name that it has in `-q`.

use roxmltree::Node;

use super::query;
use crate::import::xml::{Dialect, children};
use crate::import::{ParseError, build};
use crate::snapshot::{Snapshot, Source};

pub(in crate::import) const FORMAT: Dialect =
    Dialect { name: "XML of nvidia-smi", root: "nvidia_smi_log", child: "gpu" };

/// The way to a value below a GPU, and its group and key in the text.
const VALUES: [(&str, &str, &str); 16] = [
    ("product_name", "", "Product Name"),
    ("uuid", "", "GPU UUID"),
    ("serial", "", "Serial Number"),
    ("mig_mode/current_mig", "MIG Mode", "Current"),
    ("fb_memory_usage/total", "FB Memory Usage", "Total"),
    ("fabric/state", "Fabric", "State"),
    ("fabric/status", "Fabric", "Status"),
    ("fabric/cliqueId", "Fabric", "CliqueId"),
    ("fabric/clusterUuid", "Fabric", "ClusterUUID"),
    ("fabric/health/summary", "Health", "Summary"),
    ("fabric/health/bandwidth", "Health", "Bandwidth"),
    ("fabric/health/route_recovery_in_progress", "Health", "Route Recovery in progress"),
    ("fabric/health/route_unhealthy", "Health", "Route Unhealthy"),
    ("fabric/health/access_timeout_recovery", "Health", "Access Timeout Recovery"),
    ("fabric/health/incorrect_configuration", "Health", "Incorrect Configuration"),
    ("fabric/health/partition_assigned", "Health", "Partition Assigned"),
];

pub(in crate::import) fn read(text: &str) -> Result<Snapshot, ParseError> {
    let xml = FORMAT.parse(text)?;
    let (mut snapshot, mut gpus) = (build::blank(Source::SmiQuery), Vec::new());
    snapshot.nvml = value(xml.root(), "driver_version").map(query::driver).unwrap_or_default();
    for element in children(xml.root(), "gpu") {
        let address = element.attribute("id").and_then(|id| id.parse().ok());
        let address = address.ok_or_else(|| xml.error(element, "a GPU has no address"))?;
        if !query::add_gpu(&mut snapshot, &mut gpus, address) {
            break;
        }
        for (path, group, key) in VALUES {
            if let Some((gpu, value)) = gpus.last_mut().zip(value(element, path)) {
                query::add(gpu, group, key, value);
            }
        }
    }
    let attached = value(xml.root(), "attached_gpus").and_then(|count| count.parse().ok());
    query::finish(snapshot, gpus, attached).ok_or_else(|| xml.error(xml.root(), "it lists no GPU"))
}

fn value<'a>(element: Node<'a, '_>, path: &'static str) -> Option<&'a str> {
    Some(
        path.split('/')
            .try_fold(element, |parent, tag| children(parent, tag).next())?
            .text()?
            .trim(),
    )
}
