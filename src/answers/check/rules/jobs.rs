//! What stops a job on sound hardware.

use itertools::Itertools;

use super::{Case, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::snapshot::{Ending, Fact, Message, NcclRun, Quoted};
use crate::util::words;

pub(super) fn nccl_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.topology.nccl_test().known()?;
    let (first, later) = test.runs.split_first()?;
    let how = match &first.ending {
        Ending::Failed(failure) => failure.to_string(),
        Ending::Wrong { gpu, words } => {
            format!(
                "{} on {}",
                words::count(*words as usize, "wrong word"),
                case.name(&[*gpu].into())
            )
        }
        Ending::Passed | Ending::Skipped(_) => return None,
    };
    let known = Message::among(&first.said);
    let cause = known.as_ref().map(|message| format!(" {}", message.cause)).unwrap_or_default();
    let summary = format!("NCCL fails in its {}: {how}.{cause}", first.step);
    let mut finding = Finding::new(Code::NcclFails, Severity::Fault, summary)
        .blaming(test.ranks.iter().copied())
        .because([format!("The library is {}.", test.library)])
        .because(first.said.iter().map(|warning| format!("It says: {warning}")));
    if let Some(message) = known {
        finding = finding.advise(Remedy::Lasting, message.fix);
    }
    if test.best().is_some_and(|run| run.setting.is_empty()) {
        let finding =
            finding.because(["It passed when run again, so the failure comes and goes.".into()]);
        return Some(
            finding.advise(Remedy::Next, "Look for it under load:").run("topo check --soak 10m"),
        );
    }
    if let Some(run) = test.best() {
        return Some(
            finding
                .advise(Remedy::Now, "Use this setting, under which NCCL passed.")
                .set(run.variables(), case.report.nccl.breaks_vllm),
        );
    }
    let tried = later.iter().filter(|run| run.ending.is_fault()).map(NcclRun::variables);
    let tried = non_empty(tried)
        .map(|tried| format!("It also failed with each of these: {}.", tried.join("; ")));
    Some(
        finding
            .because(tried)
            .advise(Remedy::Next, "Try another release of NCCL, with --nccl-library."),
    )
}

/// Each known message of a text is a fault that its owner has seen.
pub(super) fn quoted(case: &Case<'_>) -> Vec<Finding> {
    let quotes = case.topology.messages().iter().unique_by(|quoted| &quoted.words);
    let finding = |quoted: &Quoted| {
        let message = Message::among(&[&quoted.words])?;
        let mut finding = Finding::new(Code::named(message.code?)?, Severity::Fault, message.cause)
            .because(quoted.line.iter().map(|line| format!("The text has: {line}")))
            .advise(Remedy::Lasting, message.fix);
        if let Some((name, value)) = message.setting {
            finding = finding
                .advise(Remedy::Workaround, "This setting should get NCCL round it.")
                .set(format!("{name}={value}"), false);
        }
        Some(finding)
    };
    quotes.filter_map(finding).collect()
}

pub(super) fn nccl_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let why = match case.topology.nccl_test() {
        Fact::Unreadable(error) => &error.reason,
        test => match &test.known()?.runs.first()?.ending {
            Ending::Skipped(skip) => &skip.detail,
            _ => return None,
        },
    };
    Some(Unknown::gap("nccl", format!("NCCL was not run as it is set: {why}")))
}

pub(super) fn tight_limits(case: &Case<'_>) -> Option<Finding> {
    /// What NCCL's manual has a container started with.
    const AMPLE_MIB: u64 = 1024;
    const RAISE: &str = "Raise that for the job. In Docker:";

    let (topology, nccl) = (case.topology, case.topology.nccl());
    let mut tight = Vec::new();
    if let Some(mib) = nccl.shm_mib.get().filter(|&mib| mib < AMPLE_MIB && case.gpus().count() > 1)
    {
        tight.push((format!("/dev/shm has {mib} MiB"), "--shm-size=1g"));
    }
    if let Some(kib) = nccl.locked_kib.get().filter(|&kib| kib >> 10 < AMPLE_MIB)
        && topology.nics().any(|nic| topology.is_up(nic))
    {
        tight.push((
            format!("a process may lock {kib} KiB for its RDMA NICs"),
            "--ulimit memlock=-1",
        ));
    }
    let (facts, options): (Vec<String>, Vec<&str>) = non_empty(tight)?.into_iter().unzip();
    let summary = format!("NCCL may need more than it would get here: {}.", words::list(facts));
    let finding = Finding::new(Code::TightLimits, Severity::Note, summary);
    Some(finding.advise(Remedy::Lasting, RAISE).run(options.join(" ")))
}
