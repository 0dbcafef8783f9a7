//! The rule `nvlink-down`.

use super::*;

pub(super) const RULE: Rule = Rule {
    code: "nvlink-down",
    severity: Severity::Warning,
    tests: &[Test::Host(down), Test::Doubt(may_be_cut_off), Test::Doubt(in_doubt)],
    summary: "A GPU has fewer NVLinks up than it should have.",
    meaning: "topo knows the right number from the product, from the driver and from the other \
        GPUs. It is a fault if a GPU on an SXM board has no link up. Sleeping links, a card \
        without a bridge, a single GPU and MIG do not count.",
    why: "The slowest GPU sets the speed of every collective, and a link that has failed once \
        often fails again.",
    fix: "Power the machine off and on, so that the links train again. If they stay down, reseat \
        the NVLink bridge or have the board serviced.",
    without_root: "Leave the GPU out of the job; `topo pick N` does that. If you rent the \
        machine, ask for another one.",
};

/// The links of a V100. It and the P100 are the modules that are also put on adapter cards, and
/// whose boards clouds divide among guests.
const V100_LINKS: u32 = 6;

/// The GPUs of a DGX-1 board, the largest that are linked directly.
const CUBE_MESH_GPUS: usize = 8;

/// The fewest GPUs that a board of modules has. Adapter cards come one or two to a machine.
const SMALLEST_BOARD: usize = 4;

/// Where a GPU's due number of links is known from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Siblings,
    /// The GPUs at the far ends of its links have more up towards it.
    FarEnds,
    Driver,
    Product {
        name: &'static str,
        confirmed: bool,
    },
}

/// A GPU with fewer links up than are due.
struct Short<'a> {
    gpu: &'a Device,
    up: u32,
    due: (u32, Due),
    inactive: IdSet,
}

fn down(case: &Case<'_>) -> Option<Finding> {
    let short = non_empty(case.gpus().filter_map(|gpu| shortfall(case, gpu)))?;
    let gpus = short.iter().map(|short| short.gpu).collect_vec();
    let mut evidence = Vec::new();
    for alike in short.chunk_by(|a, b| (a.up, a.due, &a.inactive) == (b.up, b.due, &b.inactive)) {
        let Short { up, due: (due, source), inactive, .. } = &alike[0];
        let whole = match source {
            Due::Product { name, confirmed: true } => format!("a whole {name} has {due}"),
            Due::Product { name, .. } => {
                format!("a whole {name} should have {due}, by a figure that is unconfirmed")
            }
            Due::Driver => format!("the driver counts {due} to the switches"),
            Due::FarEnds => format!("its peers have {due} up towards it"),
            Due::Siblings => format!("another of its model has {due}"),
        };
        let which =
            if inactive.is_empty() { String::new() } else { format!("; inactive: {inactive}") };
        let gpus = names(&alike.iter().map(|short| short.gpu).collect_vec());
        evidence.push(format!("{gpus}: {up} up, where {whole}{which}."));
    }
    let first = gpus[0].number;
    let is_fault = short.iter().any(|short| is_cut_off(case, short) == Some(true));
    let severity = if is_fault { Severity::Fault } else { Severity::Warning };
    let summary = format!("NVLinks are down on {}.", names(&gpus));
    let finding = on_links_of(
        case,
        &gpus,
        Finding::new(Code::NvlinkDown, summary).with_severity(severity),
    )
    .because(abridged(evidence))
    .advise(Remedy::Lasting, cure(case, &short))
    .advise(Remedy::First, "Save the links' state and errors, which a reset erases:")
    .run(format!(
        "nvidia-smi nvlink --status -i {first}; nvidia-smi nvlink --errorcounters -i {first}"
    ));
    Some(finding)
}

/// Whether a GPU that its board wires to the others has no link up, so that no job can use the board
/// whole. That is unknown if it may be in MIG mode, which turns a GPU's links off.
fn is_cut_off(case: &Case<'_>, short: &Short<'_>) -> Option<bool> {
    let topology = case.topology;
    let product = topology.product(short.gpu);
    let has_switches = topology.gpus().iter().any(|gpu| topology.switch_links(gpu) > 0);
    let is_module = has_switches || product.is_some_and(|product| product.attach == Attach::Board);
    // Some clouds rent out modules without their NVSwitches.
    let has_no_links = topology.gpus().iter().all(|gpu| links_up(case, gpu) <= Some(0));
    if short.up > 0 || !is_module || topology.is_virtual() && has_no_links {
        return Some(false);
    }
    let predates_mig = product.is_some_and(|product| product.links <= V100_LINKS);
    (predates_mig || topology.state(short.gpu).mig.is_settled()).then_some(true)
}

fn may_be_cut_off(case: &Case<'_>) -> Option<Unknown> {
    let short = case.gpus().filter_map(|gpu| shortfall(case, gpu));
    let open = short.filter(|short| is_cut_off(case, short).is_none()).map(|short| short.gpu);
    let text = format!(
        "no NVLink is up on {}, which is a fault unless MIG is enabled there, and the source does \
         not say whether it is",
        names(&non_empty(open)?)
    );
    Some(Unknown::gap("nvlink", text))
}

/// The links that a board's GPU lacks may have been excused by a guess: that the GPUs at their far
/// ends are not this machine's.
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
        "whether the inactive NVLinks of {gpus} are down, or lead to GPUs that this machine was not given"
    );
    Some(Unknown::limit("nvlink", text))
}

fn cure(case: &Case<'_>, short: &[Short<'_>]) -> &'static str {
    let attach = case.topology.product(short[0].gpu).map(|product| product.attach);
    let switched = case.gpus().any(|gpu| case.topology.switch_links(gpu) > 0);
    let all_alike =
        short.len() == case.topology.gpus().len() && short.iter().map(|short| short.up).all_equal();
    match attach {
        _ if case.topology.is_virtual() && short.iter().all(|short| short.up == 0) => {
            "This VM has the GPUs without their NVLinks. Its operator must pass the NVSwitches through \
             too, or set up a partition with the fabric manager."
        }
        _ if case.topology.is_virtual() => {
            "This is a VM, so give its operator this report, or move to another host."
        }
        Some(Attach::Bridge) => {
            "With the power off, reseat each NVLink bridge, and see that none is missing."
        }
        _ if switched && all_alike => {
            "Every GPU has lost as many, which points to one NVSwitch. Drain the machine and power it \
             off and on. If the links stay down, have the switch serviced."
        }
        None if !switched => {
            "Drain the machine and power it off and on, so that the links train again. If they stay \
             down, reseat the bridge or have the board serviced."
        }
        _ => {
            "Drain the machine and power it off and on, so that the links train again. If they stay \
             down, have the board serviced."
        }
    }
}

fn shortfall<'a>(case: &Case<'a>, device: &'a Device) -> Option<Short<'a>> {
    let up = links_up(case, device)?;
    let due = due(case, device, up).into_iter().max().filter(|&(due, _)| up < due)?;
    Some(Short { gpu: device, up, due, inactive: inactive_nvlinks(case.topology, device) })
}

/// All that says how many links a GPU should have up.
fn due(case: &Case<'_>, device: &Device, up: u32) -> Vec<(u32, Due)> {
    let topology = case.topology;
    let mut due = vec![(topology.links_towards(device), Due::FarEnds)];
    let equals = topology.gpus().iter().filter(|other| other.description == device.description);
    let equals = equals.filter(|other| links_up(case, other).is_some()).collect_vec();
    let switched = equals.iter().any(|other| topology.switch_links(other) > 0);
    let most = equals.iter().filter_map(|other| links_up(case, other)).max().unwrap_or(0);
    let product = physical_product(topology, device);

    // A GPU alone has nothing to be linked to, unless it shows that it has switches.
    if !switched
        && (installed(case, device) < 2 || may_be_part_of_a_mesh(case, device, product, most))
    {
        return due;
    }
    // With no link at all, a card merely has no bridge. A GPU on a board has no such excuse.
    if up > 0 || switched || product.is_some_and(|product| is_always_wired(case, device, product)) {
        due.push((most, Due::Siblings));
        due.extend(topology.state(device).switch_links.get().map(|links| (links, Due::Driver)));
        // A count that no machine has shown needs a second sign: links of a board that are inactive.
        let has_second_sign = up == 0 || !inactive_nvlinks(topology, device).is_empty();
        if let Some(Product { links, name, confirmed, attach, .. }) = product
            && (confirmed || attach == Attach::Board && has_second_sign)
        {
            due.push((links, Due::Product { name, confirmed }));
        }
    }
    due
}

/// How many GPUs of a device's model the driver has, whether or not NVML lists them.
fn installed(case: &Case<'_>, device: &Device) -> usize {
    let topology = case.topology;
    let is_usable = |&id: &FunctionId| match topology.gpus().iter().find(|gpu| gpu.id == id) {
        Some(listed) => !topology.state(listed).is_in_mig(),
        None => topology.pci(id).has_nvidia_driver(),
    };
    topology.of_same_model(device.id).filter(is_usable).count() + cut_from_the_text(case, device)
}

/// A text may show only the GPU in question. Its number then tells of the others on its board.
fn cut_from_the_text(case: &Case<'_>, device: &Device) -> usize {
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

/// Whether some of a directly linked board's GPUs may be out of reach, so that the links to them
/// are rightly inactive: in a VM, under MIG, or given to a guest. `most` is the most links that a
/// GPU of its model has up.
fn may_be_part_of_a_mesh(
    case: &Case<'_>,
    device: &Device,
    product: Option<Product>,
    most: u32,
) -> bool {
    let topology = case.topology;
    let board = match product {
        // Later modules sit on NVSwitch boards too, where having no link at all is a fault.
        Some(product) if most == 0 && product.links > V100_LINKS => return false,
        Some(product) => product.mesh.unwrap_or(0),
        None if topology.gpus().iter().any(|gpu| topology.direct_peers(gpu) > 1) => CUBE_MESH_GPUS,
        None => 0,
    };
    let usable = installed(case, device);
    let some_are_withheld = usable < topology.of_same_model(device.id).count();

    // For a text that does not say whether it is from a VM.
    let is_of_a_divided_kind = most <= V100_LINKS;
    let is_a_clouds_share = usable <= board / 2;
    // A container may have more than half a board, but the links to the rest then stay active.
    let may_be_a_container = inactive_nvlinks(topology, device).is_empty();
    let looks_divided = is_of_a_divided_kind && (is_a_clouds_share || may_be_a_container);

    let is_divided = topology.snapshot.host.virtual_machine.get().unwrap_or(looks_divided);
    usable < board && (is_divided || some_are_withheld)
}

/// The numbers of those that are down.
fn inactive_nvlinks(topology: &Topology<'_>, gpu: &Device) -> IdSet {
    let bundles = topology.gpu(gpu).into_iter().flat_map(|gpu| gpu.nvlinks.items());
    let down = bundles.filter(|bundle| bundle.state == LinkState::Down);
    down.fold(IdSet::default(), |all, bundle| all.union(&bundle.links))
}

/// The same, unless it is a virtual GPU. That has the PCI id of the real one and no NVLinks, and
/// only its name tells. So a GPU whose driver knows of no link must be named as the product too.
fn physical_product(topology: &Topology<'_>, device: &Device) -> Option<Product> {
    let (product, gpu) = (topology.product(device)?, topology.gpu(device)?);
    let first_word = product.name.split([' ', '-']).next();
    let is_named = |name: &String| {
        let is_profile = name.ends_with(['C', 'Q']) && name.contains('-');
        !is_profile && name.split([' ', '-']).any(|word| Some(word) == first_word)
    };
    (gpu.nvlinks.known().is_some() || gpu.name.known().is_some_and(is_named)).then_some(product)
}
