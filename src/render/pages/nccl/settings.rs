//! The NCCL variables and files that are in effect.

use crate::answers::nccl::{FileCheck, FileDifference, Job, Prediction, Unread};
use crate::render::pages::{Page, Tone};
use crate::snapshot::{Assignment, Variable};
use crate::topology::Device;
use crate::util::words;

/// A variable with its value, such as `NCCL_P2P_LEVEL=PHB`.
pub(super) fn assignment(job: &Job<'_>, variable: Variable) -> String {
    let value = job.settings.get(variable).map_or("", |assignment| &assignment.value);
    format!("{}={value}", variable.into_str())
}

pub(super) fn describe(page: &mut Page, prediction: &Prediction<'_>) {
    let job = &prediction.job;
    page.gap();
    if job.settings.iter().next().is_some() {
        page.text(Tone::Strong.of("NCCL settings in effect:"));
    } else if prediction.topology().snapshot.nccl.variables.is_settled() {
        page.text(
            "No NCCL variable that affects routing is set in the environment or in nccl.conf.",
        );
    } else {
        page.text(
            "The input does not contain NCCL's settings, so this prediction assumes the defaults.",
        );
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
            "Before version 2.23, NCCL's default level on an AMD CPU was SYS for any number of \
             GPUs, so older versions allow peer access for more pairs.",
        );
    }
    if let Some(file) = &prediction.topology_file {
        topology_file(page, prediction, file);
    }
}

fn remark(job: &Job<'_>, variable: Variable) -> &'static str {
    match variable {
        Variable::P2pLevel | Variable::NetGdrLevel if job.settings.is_misspelt(variable) => {
            ". NCCL ignores this value. A level must be LOC, NVL, PIX, PXB, PHB or SYS, in capitals and with no \
             quotes or spaces."
        }
        _ if job.settings.is_misspelt(variable) => {
            ". NCCL reads this value as 0, because it accepts only numbers here."
        }
        Variable::P2pLevel if job.level().set_by == Some(Variable::P2pDisable) => {
            ". NCCL_P2P_DISABLE overrides it."
        }
        Variable::GraphFile => {
            ". That file sets NCCL's rings and trees, and their NICs. topo does not read it."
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
            page.lead(
                Tone::Bad.of(format!("{name} does not exist.")),
                "NCCL continues without it.",
            );
            return;
        }
        Err(Unread::Unreadable(_)) => {
            page.text(Tone::Caution.of(format!("{name} could not be read.")));
            return;
        }
    };
    let followed = "NCCL trusts this file more than sysfs, and so does this prediction.";
    if differences.iter().any(|difference| difference.is_fault(topology)) {
        page.lead(Tone::Bad.of(format!("{name} does not match this machine.")), followed);
    } else if differences.is_empty() {
        page.lead(Tone::Strong.of(format!("{name} agrees with this machine.")), followed);
    } else {
        page.lead(Tone::Strong.of(format!("{name} lists the job's GPUs.")), followed);
    }
    for one in differences {
        page.item(difference(one), "");
    }
    if differences.iter().any(|one| one.moves_devices() && !one.is_fault(topology)) {
        page.item(
            "In a VM such differences are normal, because the file is there to correct sysfs. \
             topo cannot verify that the file is right.",
            "",
        );
    }
}

pub(super) fn difference(difference: &FileDifference<'_>) -> String {
    let names = |devices: &[&Device]| words::some(Device::titles(devices), 5);
    match difference {
        FileDifference::UnlistedGpus(devices) | FileDifference::UnlistedNics(devices) => {
            format!("The file does not list {}, so NCCL uses sysfs for those.", names(devices))
        }
        FileDifference::Absent(ids) => {
            format!("The file lists {}, but the machine has no device there.", words::some(ids, 4))
        }
        FileDifference::Nodes(devices) => {
            format!("The file and sysfs put {} in different NUMA nodes.", names(devices))
        }
        FileDifference::NvLinks(gpus) => {
            format!(
                "For {}, the number of NVLinks in the file differs from the number that are up.",
                names(gpus)
            )
        }
        FileDifference::Paths { count, ends: [a, b], file, machine: own } => format!(
            "The file changes {}. For example, NCCL's path type from {a} to {b} is {file} with \
             the file, but {own} according to sysfs.",
            words::count(*count, "path")
        ),
    }
}
