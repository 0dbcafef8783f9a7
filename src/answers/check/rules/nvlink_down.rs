//! The rule `nvlink-down`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nvlink-down",
    severity: Severity::Warning,
    tests: &[Test::Host(down), Test::Doubt(may_be_cut_off), Test::Doubt(in_doubt)],
    summary: "A GPU has fewer NVLinks up than it should have.",
    meaning: "topo compares the number of NVLinks that are up with the number that the GPU model \
              has, with the driver's count, and with the other GPUs. The finding is a fault if a \
              GPU on an SXM board has no link up. topo does not report links that are asleep to \
              save power, a card without an NVLink bridge, a machine with a single GPU, or a GPU \
              in MIG mode.",
    why: "The GPU exchanges data more slowly, and the slowest GPU sets the speed of every \
          collective operation. A link that has failed once often fails again.",
    fix: "Power the machine off and on, so that the links are set up again. If they stay down, \
          reseat the NVLink bridge or have the board repaired.",
    without_root: "Exclude the GPU from the job. `topo pick N` chooses N GPUs and avoids this \
                   one. If you rent the machine, ask for another one.",
};

/// The number of NVLinks of a V100. The V100 and the P100 are special in two ways: their SXM
/// modules are also mounted on PCIe adapter cards, and clouds divide their boards among VMs.
const V100_LINKS: u32 = 6;

/// The number of GPUs on a DGX-1 board, which is the largest board without NVSwitches.
const CUBE_MESH_GPUS: usize = 8;

/// The fewest GPUs that an SXM board has. A machine with adapter cards has only one or two.
const SMALLEST_BOARD: usize = 4;

/// The source of the number of links that a GPU should have up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CountSource {
    SameModel,
    /// The GPUs at the other ends of its links report more links up to it.
    FarEnds,
    Driver,
    Product {
        name: &'static str,
        confirmed: bool,
    },
}

/// A GPU that has fewer links up than it should have.
struct Shortfall<'a> {
    gpu: &'a Device,
    up: u32,
    expected: (u32, CountSource),
    inactive: IdSet,
}

fn down(case: &Case<'_>) -> Option<Finding> {
    let short = non_empty(case.gpus().filter_map(|gpu| shortfall(case, gpu)))?;
    let gpus = short.iter().map(|short| short.gpu).collect_vec();
    let mut evidence = Vec::new();
    for alike in
        short.chunk_by(|a, b| (a.up, a.expected, &a.inactive) == (b.up, b.expected, &b.inactive))
    {
        let Shortfall { up, expected: (expected, source), inactive, .. } = &alike[0];
        let reference = match source {
            CountSource::Product { name, confirmed: true } => {
                format!("A healthy {name} has {expected}.")
            }
            CountSource::Product { name, .. } => {
                format!("A healthy {name} should have {expected}, but that number is unconfirmed.")
            }
            CountSource::Driver => format!("The driver counts {expected} links to the NVSwitches."),
            CountSource::FarEnds => {
                format!("The GPUs at the other ends report {expected} links up.")
            }
            CountSource::SameModel => format!("Another GPU of the same model has {expected} up."),
        };
        let which = match inactive.iter().count() {
            0 => String::new(),
            1 => format!(" Link number {inactive} is down."),
            _ => format!(" The links with the numbers {inactive} are down."),
        };
        let gpus = names(&alike.iter().map(|short| short.gpu).collect_vec());
        evidence.push(format!("{gpus}: {up} of {expected} links are up.{which} {reference}"));
    }
    let first = gpus[0].number;
    let is_fault = short.iter().any(|short| is_cut_off(case, short) == Some(true));
    let severity = if is_fault { Severity::Fault } else { Severity::Warning };
    let summary = format!("NVLinks are down on {}.", names(&gpus));
    let finding =
        on_links_of(case, &gpus, Finding::new(Code::NvlinkDown, summary).with_severity(severity))
            .because(abridged(evidence))
            .advise(Remedy::Lasting, repair(case, &short))
            .advise(
                Remedy::First,
                "Save the state and the error counts of the links now, because a reset erases \
                 them:",
            )
            .run(format!(
                "nvidia-smi nvlink --status -i {first}; nvidia-smi nvlink --errorcounters -i \
                 {first}"
            ));
    Some(finding)
}

/// Whether a GPU on an SXM board has no link up, so that no job can use the whole board. `None` if
/// the GPU may be in MIG mode, which turns its links off.
fn is_cut_off(case: &Case<'_>, short: &Shortfall<'_>) -> Option<bool> {
    let topology = case.topology;
    let product = topology.product(short.gpu);
    let has_switches = topology.gpus().iter().any(|gpu| topology.switch_links(gpu) > 0);
    let is_module = has_switches || product.is_some_and(|product| product.attach == Attach::Board);
    // Some clouds rent out SXM GPUs without their NVSwitches.
    let has_no_links = topology.gpus().iter().all(|gpu| links_up(case, gpu) <= Some(0));
    if short.up > 0 || !is_module || topology.is_virtual() && has_no_links {
        return Some(false);
    }
    let predates_mig = product.is_some_and(|product| product.links <= V100_LINKS);
    (predates_mig || topology.state(short.gpu).mig.is_settled()).then_some(true)
}

fn may_be_cut_off(case: &Case<'_>) -> Option<Unknown> {
    let short = case.gpus().filter_map(|gpu| shortfall(case, gpu));
    let undecided = short.filter(|short| is_cut_off(case, short).is_none()).map(|short| short.gpu);
    let text = format!(
        "no NVLink is up on {}. That is a fault unless MIG is enabled, and the input does not \
         show whether it is",
        names(&non_empty(undecided)?)
    );
    Some(Unknown::gap("nvlink", text))
}

/// Reports inactive links that were accepted because of a guess: that they lead to GPUs of the same
/// board which this machine was not given.
fn in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let is_excused = |gpu: &&Device| {
        let Some((product, up)) = case.topology.product(gpu).zip(links_up(case, gpu)) else {
            return false;
        };
        product.attach == Attach::Board
            && shortfall(case, gpu).is_none()
            && (1..product.links).contains(&up)
            && !inactive_nvlinks(case.topology, gpu).is_empty()
    };
    let gpus = names(&non_empty(case.gpus().filter(is_excused))?);
    let text = format!(
        "whether the inactive NVLinks of {gpus} have failed, or lead to GPUs that this machine \
         was not given"
    );
    Some(Unknown::limit("nvlink", text))
}

fn repair(case: &Case<'_>, short: &[Shortfall<'_>]) -> &'static str {
    let attach = case.topology.product(short[0].gpu).map(|product| product.attach);
    let switched = case.gpus().any(|gpu| case.topology.switch_links(gpu) > 0);
    let all_alike =
        short.len() == case.topology.gpus().len() && short.iter().map(|short| short.up).all_equal();
    match attach {
        _ if case.topology.is_virtual() && short.iter().all(|short| short.up == 0) => {
            "This VM has the GPUs without their NVLinks. The host's administrator must pass the \
             NVSwitches through too, or set up a partition with the fabric manager."
        }
        _ if case.topology.is_virtual() => {
            "This is a VM. Send this report to the host's administrator, or move to another host."
        }
        Some(Attach::Bridge) => {
            "Power the machine off, reseat each NVLink bridge, and make sure that none is missing."
        }
        _ if switched && all_alike => {
            "Every GPU has lost the same number of links, so one NVSwitch has probably failed. \
             Drain the machine and power it off and on. If the links stay down, have the switch \
             repaired."
        }
        None if !switched => {
            "Drain the machine and power it off and on, so that the links are set up again. If \
             they stay down, reseat the NVLink bridge or have the board repaired."
        }
        _ => {
            "Drain the machine and power it off and on, so that the links are set up again. If \
             they stay down, have the board repaired."
        }
    }
}

fn shortfall<'a>(case: &Case<'a>, device: &'a Device) -> Option<Shortfall<'a>> {
    let up = links_up(case, device)?;
    let expected = expected_counts(case, device, up)
        .into_iter()
        .max()
        .filter(|&(expected, _)| up < expected)?;
    Some(Shortfall { gpu: device, up, expected, inactive: inactive_nvlinks(case.topology, device) })
}

/// How many links a GPU should have up, according to each source that can say.
fn expected_counts(case: &Case<'_>, device: &Device, up: u32) -> Vec<(u32, CountSource)> {
    let topology = case.topology;
    let mut expected = vec![(topology.links_towards(device), CountSource::FarEnds)];
    let same_model = topology.gpus().iter().filter(|other| other.description == device.description);
    let same_model = same_model.filter(|other| links_up(case, other).is_some()).collect_vec();
    let switched = same_model.iter().any(|other| topology.switch_links(other) > 0);
    let most = same_model.iter().filter_map(|other| links_up(case, other)).max().unwrap_or(0);
    let product = physical_product(topology, device);

    // A single GPU has no other GPU to link to, unless it reports links to NVSwitches.
    if !switched
        && (installed(case, device) < 2 || may_be_part_of_a_mesh(case, device, product, most))
    {
        return expected;
    }
    // A PCIe card with no link up simply has no bridge. A GPU on an SXM board should always have
    // links.
    if up > 0 || switched || product.is_some_and(|product| is_always_wired(case, device, product)) {
        expected.push((most, CountSource::SameModel));
        expected.extend(
            topology.state(device).switch_links.get().map(|links| (links, CountSource::Driver)),
        );
        // A product's link count that no real machine has confirmed is used only with more
        // evidence: the GPU is on an SXM board, and has inactive links or no link up.
        let has_more_evidence = up == 0 || !inactive_nvlinks(topology, device).is_empty();
        if let Some(Product { links, name, confirmed, attach, .. }) = product
            && (confirmed || attach == Attach::Board && has_more_evidence)
        {
            expected.push((links, CountSource::Product { name, confirmed }));
        }
    }
    expected
}

/// How many GPUs of a device's model the driver has, whether or not NVML lists them.
fn installed(case: &Case<'_>, device: &Device) -> usize {
    let topology = case.topology;
    let is_usable = |&id: &FunctionId| match topology.gpus().iter().find(|gpu| gpu.id == id) {
        Some(listed) => !topology.state(listed).is_in_mig(),
        None => topology.pci(id).has_nvidia_driver(),
    };
    topology.of_same_model(device.id).filter(is_usable).count() + omitted_from_text(case, device)
}

/// How many GPUs an imported text has left out. A text may show only the faulty GPU, but its number
/// implies that the board has GPUs with lower numbers too.
fn omitted_from_text(case: &Case<'_>, device: &Device) -> usize {
    if case.topology.product(device).is_none_or(|product| product.attach != Attach::Board) {
        return 0;
    }
    let gpus = case.topology.gpus();
    gpus.last().map_or(0, |last| (last.number + 1).saturating_sub(gpus.len()))
}

fn is_always_wired(case: &Case<'_>, device: &Device, product: Product) -> bool {
    let may_be_on_an_adapter =
        product.links <= V100_LINKS && installed(case, device) < SMALLEST_BOARD;
    product.attach == Attach::Board && !may_be_on_an_adapter
}

/// Whether some GPUs of a board without NVSwitches may be unavailable, so that the links to them
/// are rightly inactive. That happens in a VM, and when GPUs are in MIG mode or passed through to a
/// VM. `most` is the highest number of links that any GPU of this model has up.
fn may_be_part_of_a_mesh(
    case: &Case<'_>,
    device: &Device,
    product: Option<Product>,
    most: u32,
) -> bool {
    let topology = case.topology;
    let board = match product {
        // Models after the V100 are also used on NVSwitch boards, where a GPU with no link up is a
        // fault.
        Some(product) if most == 0 && product.links > V100_LINKS => return false,
        Some(product) => product.mesh.unwrap_or(0),
        None if topology.gpus().iter().any(|gpu| topology.direct_peers(gpu) > 1) => CUBE_MESH_GPUS,
        None => 0,
    };
    let usable = installed(case, device);
    let some_are_withheld = usable < topology.of_same_model(device.id).count();

    // If the source does not say whether it is from a VM, guess from the GPUs that it shows.
    let is_model_that_clouds_divide = most <= V100_LINKS;
    let is_at_most_half_a_board = usable <= board / 2;
    // A container may have more than half a board, but the links to the rest then stay active.
    let may_be_a_container = inactive_nvlinks(topology, device).is_empty();
    let looks_divided =
        is_model_that_clouds_divide && (is_at_most_half_a_board || may_be_a_container);

    let is_divided = topology.snapshot.host.virtual_machine.get().unwrap_or(looks_divided);
    usable < board && (is_divided || some_are_withheld)
}

/// The numbers of the GPU's NVLinks that are down.
fn inactive_nvlinks(topology: &Topology<'_>, gpu: &Device) -> IdSet {
    let bundles = topology.gpu(gpu).into_iter().flat_map(|gpu| gpu.nvlinks.items());
    let down = bundles.filter(|bundle| bundle.state == LinkState::Down);
    down.fold(IdSet::default(), |all, bundle| all.union(&bundle.links))
}

/// The GPU's product, or `None` for a virtual GPU (vGPU). A vGPU has the PCI id of the real GPU but
/// no NVLinks, and only its name shows the difference. So if the driver reports no links, the GPU's
/// name must match the product too.
fn physical_product(topology: &Topology<'_>, device: &Device) -> Option<Product> {
    let (product, gpu) = (topology.product(device)?, topology.gpu(device)?);
    let first_word = product.name.split([' ', '-']).next();
    let is_named = |name: &String| {
        let is_profile = name.ends_with(['C', 'Q']) && name.contains('-');
        !is_profile && name.split([' ', '-']).any(|word| Some(word) == first_word)
    };
    (gpu.nvlinks.known().is_some() || gpu.name.known().is_some_and(is_named)).then_some(product)
}
