//! One node's metrics. The number of series grows with the number of devices, but not with the
//! number of pairs.

use std::time::SystemTime;

use itertools::Itertools;

use super::exposition::{Exposition, Sample, seconds};
use crate::answers::check::{
    BusRate, Checked, DeviceLinks, NotChecked, Pair, Report, Standing, Verdict, taken,
};
use crate::topology::{Device, Topology};

pub(in crate::render::pages) fn of_check(checked: &Checked<'_>) -> String {
    let mut out = verdict(checked.standing(), taken(checked.topology));
    let help = "1 if the machine is a model, not measured on hardware.";
    out.single("topo_check_modelled", help, checked.report.modelled.then_some(1.0));
    findings(&mut out, checked);
    let usable = checked.topology.selected_gpus().filter(|gpu| checked.topology.is_running(gpu));
    out.single(
        "topo_gpus",
        "How many of the checked GPUs are running. A GPU that fell off the bus does not count.",
        Some(usable.count() as f64),
    );
    devices(&mut out, &checked.links());
    health(&mut out, checked.topology);
    results(&mut out, &checked.report);
    out.0
}

pub(super) fn of_failure(failure: &NotChecked) -> String {
    verdict(Standing::NotChecked, Some(failure.tried)).0
}

fn verdict(standing: Standing, time: Option<SystemTime>) -> Exposition {
    let mut out = Exposition::default();
    out.gauge(
        "topo_check_verdict",
        "1 for the verdict of the last check, and 0 for the others.",
        Standing::ALL.map(|any| (vec![("verdict", any.to_string())], f64::from(any == standing))),
    );
    let help = "When the machine was read, or when the failed check was attempted.";
    out.single("topo_check_timestamp_seconds", help, time.map(seconds));
    out
}

fn findings(out: &mut Exposition, checked: &Checked<'_>) {
    let findings = checked.report.findings().iter().map(|finding| {
        let labels = vec![
            ("code", finding.code().into()),
            ("severity", finding.severity.to_string()),
            ("devices", finding.concerns.clone()),
            ("fails", checked.policy.objects_to(finding).to_string()),
            ("allowed", checked.policy.allows(finding).to_string()),
        ];
        (labels, 1.0)
    });
    out.gauge("topo_finding", "1 for each finding of the last check.", findings);
}

fn devices(out: &mut Exposition, devices: &[DeviceLinks]) {
    let identities = devices.iter().map(|DeviceLinks { device, .. }| {
        let (mut labels, value) = sample(device, 1.0);
        labels.extend(device.bus_id().map(|id| ("bus_id", id.to_string())));
        if device.is_gpu() {
            labels.extend(device.description.clone().map(|model| ("model", model)));
        }
        (labels, value)
    });
    out.gauge("topo_device_info", "1 for each GPU and RDMA NIC.", identities);

    let mut gauge = |name: &str, help: &str, value: fn(&DeviceLinks) -> Option<f64>| {
        out.gauge(name, help, devices.iter().filter_map(|v| Some(sample(&v.device, value(v)?))));
    };
    gauge("topo_pcie_lanes", "The width of a device's PCIe link.", |v| v.lanes.map(f64::from));
    gauge(
        "topo_pcie_max_lanes",
        "The maximum width that both ends of a device's PCIe link support.",
        |v| v.most_lanes.map(f64::from),
    );
    gauge(
        "topo_pcie_route_bytes_per_second",
        "The nominal rate of the narrowest link between a device and the host.",
        |v| v.route_gb_per_s.map(bytes_per_second),
    );
    gauge("topo_nvlinks_up", "How many of a GPU's NVLinks are up.", |v| {
        v.nvlinks_up.map(f64::from)
    });
    gauge("topo_nic_port_up", "1 if an RDMA NIC has an active port.", |v| {
        v.port.map(|port| port.active.into())
    });
    gauge("topo_nic_port_bytes_per_second", "The rate of an RDMA NIC's best port.", |v| {
        v.port?.gigabits.map(|gigabits| f64::from(gigabits) * 1e9 / 8.0)
    });
}

fn health(out: &mut Exposition, topology: &Topology<'_>) {
    let readings = topology.selected_gpus().flat_map(|gpu| {
        topology.state(gpu).health.iter().filter_map(|(indicator, reading)| {
            Some((
                vec![("device", gpu.title()), ("indicator", indicator.into_str().into())],
                reading.get()? as f64,
            ))
        })
    });
    out.gauge("topo_gpu_health", "A health counter or flag that a GPU reports.", readings);
    let counts = topology.snapshot.counters.items().iter().map(|count| {
        let device = topology.devices().iter().find(|device| device.id == count.function);
        let name = device.map_or_else(|| count.function.to_string(), Device::title);
        (
            vec![("device", name), ("counter", count.counter.into_str().into())],
            count.latest() as f64,
        )
    });
    out.gauge(
        "topo_link_errors",
        "An error counter of a PCIe link, of a GPU's NVLinks or of an RDMA port.",
        counts,
    );
}

fn results(out: &mut Exposition, report: &Report) {
    use Verdict::{Broken, Error, Hang, Ok, Unsupported, Untested};
    out.gauge(
        "topo_pairs",
        "How many ordered GPU pairs have each verdict.",
        [Ok, Unsupported, Untested, Error, Hang, Broken]
            .map(|verdict| (vec![("verdict", verdict.to_string())], report.count(verdict) as f64)),
    );
    let rates = report.rates.iter().filter(|rate| rate.is_comparable());
    let labels = |rate: &BusRate| vec![("nodes", rate.timing.nodes.to_string())];
    let measured = rates.clone().map(|rate| (labels(rate), bytes_per_second(rate.gb_per_s)));
    out.gauge(
        "topo_nccl_bus_bytes_per_second",
        "The bus bandwidth of NCCL's all-reduce.",
        measured,
    );
    let allowed =
        rates.filter_map(|rate| Some((labels(rate), bytes_per_second(rate.links?.gb_per_s))));
    out.gauge(
        "topo_nccl_expected_bytes_per_second",
        "The bus bandwidth that the links allow for NCCL's all-reduce.",
        allowed,
    );
    let mut to_host = Vec::new();
    for self_test in &report.self_tests {
        for (direction, reading) in [("read", true), ("write", false)] {
            if let Some(rate) = self_test.host.trial().best_gb_per_s(reading) {
                let (mut labels, value) = sample(&self_test.gpu, bytes_per_second(rate));
                labels.push(("direction", direction.into()));
                to_host.push((labels, value));
            }
        }
    }
    let help = "The measured rate at which a GPU reads or writes host memory.";
    out.gauge("topo_host_bytes_per_second", help, to_host);

    let by_gpu = report.pairs().iter().filter(|pair| pair.is_claimed()).chunk_by(|p| p.from());
    let slowest = by_gpu.into_iter().filter_map(|(gpu, pairs)| {
        let rates = pairs.filter_map(Pair::gb_per_s);
        Some(sample(gpu, bytes_per_second(rates.min_by(f64::total_cmp)?)))
    });
    let help = "The lowest measured rate between a GPU and any peer that it may access.";
    out.gauge("topo_slowest_peer_bytes_per_second", help, slowest);
}

/// A NIC is labelled with its RDMA name, as in node_exporter's own metrics.
fn sample(device: &Device, value: f64) -> Sample {
    (vec![("device", device.title())], value)
}

fn bytes_per_second(gb_per_s: f64) -> f64 {
    (gb_per_s * 1e3).round() * 1e6
}
