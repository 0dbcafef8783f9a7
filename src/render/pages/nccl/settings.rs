//! The variables and the files that are in force.

use crate::answers::nccl::{FileCheck, FileDifference, Job, Prediction, Unread};
use crate::render::pages::{Page, Tone};
use crate::snapshot::{Assignment, Variable};
use crate::topology::Device;
use crate::util::words;

/// `NCCL_P2P_LEVEL=PHB`.
pub(super) fn assignment(job: &Job<'_>, variable: Variable) -> String {
    let value = job.settings.get(variable).map_or("", |assignment| &assignment.value);
    format!("{}={value}", variable.into_str())
}

pub(super) fn describe(page: &mut Page, prediction: &Prediction<'_>) {
    let job = &prediction.job;
    page.gap();
    if job.settings.iter().next().is_some() {
        page.text(Tone::Strong.of("Settings in force:"));
    } else if prediction.topology().snapshot.nccl.variables.is_settled() {
        page.text("No variable that decides a route is set, in the environment or an nccl.conf.");
    } else {
        page.text("The source does not hold NCCL's settings, so these are its defaults.");
    }
    for (variable, Assignment { file, .. }) in job.settings.iter() {
        let origin = format!(
            "from {}{}",
            file.as_deref().unwrap_or("the environment"),
            remark(job, variable)
        );
        let tone = if job.settings.is_misspelt(variable) { Tone::Caution } else { Tone::Plain };
        page.item(tone.of(assignment(job, variable)), origin);
    }
    if prediction.older_releases_go_further() {
        page.text(
            "Before 2.23, NCCL's default level on an AMD CPU was SYS for any number of GPUs.",
        );
    }
    if let Some(file) = &prediction.topology_file {
        topology_file(page, prediction, file);
    }
}

fn remark(job: &Job<'_>, variable: Variable) -> &'static str {
    match variable {
        Variable::P2pLevel | Variable::NetGdrLevel if job.settings.is_misspelt(variable) => {
            ". NCCL ignores it: a level is LOC, NVL, PIX, PXB, PHB or SYS, in capitals and with no \
             quotes or spaces."
        }
        _ if job.settings.is_misspelt(variable) => ". NCCL reads that as 0: it takes only numbers.",
        Variable::P2pLevel if job.level().set_by == Some(Variable::P2pDisable) => {
            ". NCCL_P2P_DISABLE overrides it."
        }
        Variable::GraphFile => {
            ". That file fixes NCCL's rings and trees, and their NICs. topo does not read it."
        }
        _ => "",
    }
}

fn topology_file(page: &mut Page, prediction: &Prediction<'_>, file: &FileCheck<'_>) {
    let topology = prediction.topology();
    let name = format!("The topology file {}", file.path);
    page.gap();
    let differences = match &file.outcome {
        Ok(differences) => differences,
        Err(Unread::Missing) => {
            page.lead(Tone::Bad.of(format!("{name} does not exist.")), "NCCL goes on without it.");
            return;
        }
        Err(Unread::Unreadable(_)) => {
            page.text(Tone::Caution.of(format!("{name} could not be read.")));
            return;
        }
    };
    let followed = "NCCL believes it over sysfs, and so does this prediction.";
    if differences.iter().any(|difference| difference.is_fault(topology)) {
        page.lead(Tone::Bad.of(format!("{name} does not fit this machine.")), followed);
    } else if differences.is_empty() {
        page.lead(Tone::Strong.of(format!("{name} agrees with this machine.")), followed);
    } else {
        page.lead(Tone::Strong.of(format!("{name} lists the job's GPUs.")), followed);
    }
    for one in differences {
        page.item(difference(one), "");
    }
    if differences.iter().any(|one| one.moves_devices() && !one.is_fault(topology)) {
        page.item("In a VM that is what the file is for, and topo cannot tell if it is right.", "");
    }
}

pub(super) fn difference(difference: &FileDifference<'_>) -> String {
    let names = |devices: &[&Device]| words::some(Device::titles(devices), 5);
    match difference {
        FileDifference::UnlistedGpus(devices) | FileDifference::UnlistedNics(devices) => {
            format!("It lacks {}, which NCCL then places by sysfs.", names(devices))
        }
        FileDifference::Absent(ids) => {
            format!("It lists {}, where the machine has no device.", words::some(ids, 4))
        }
        FileDifference::Nodes(devices) => {
            format!("It puts {} in another NUMA node than sysfs does.", names(devices))
        }
        FileDifference::NvLinks(gpus) => {
            format!("It gives {} another number of NVLinks than are up.", names(gpus))
        }
        FileDifference::Paths { count, ends: [a, b], file, machine: own } => format!(
            "It changes {}: {a} to {b} is {file} in the file, where sysfs gives {own}.",
            words::count(*count, "path")
        ),
    }
}
