//! What stops a job on sound hardware.

use itertools::Itertools;

use super::{Case, non_empty};
use crate::answers::Unknown;
use crate::answers::check::{Code, Finding, Remedy, Severity};
use crate::answers::nccl::setting::{self, Switch};
use crate::snapshot::{Ending, Fact, Failure, Line, Message, NcclSetting, Rank, Run, RunKind};
use crate::util::words;

pub(super) fn nccl_fails(case: &Case<'_>) -> Option<Finding> {
    let test = case.report.nccl_test.known()?;
    let (first, later) = test.runs.split_first()?;
    let failed = first.foremost().collect_vec();
    let how = match first.ending() {
        Ending::Failed(failure) => failure.to_string(),
        Ending::Wrong { gpu, words } => {
            format!(
                "{} on {}",
                words::count(*words as usize, "wrong word"),
                case.name(&[*gpu].into())
            )
        }
        _ => return None,
    };
    // The rank that reads wrong data need not be the one that sent it.
    let is_singled_out =
        failed.len() < first.ranks.len() && matches!(first.ending(), Ending::Failed(_));
    let blamed = if is_singled_out { failed.clone() } else { first.ranks.iter().collect() };
    let who = if is_singled_out { who_failed(case, &failed) } else { String::new() };
    let known = Message::among(first.said());
    let cause = known.map(|message| format!(" {}", message.cause)).unwrap_or_default();
    let step = failed[0].step.map(|step| format!(" in its {step}")).unwrap_or_default();
    let summary = format!("NCCL fails{step}: {how}.{who}{cause}");
    let mut finding = Finding::new(Code::NcclFails, Severity::Fault, summary)
        .blaming(blamed.iter().filter_map(|rank| rank.gpu))
        .because([format!("The library is {}.", test.library)])
        .because(first.said().map(|line| format!("It says: {}", line.text)));
    finding.ranks.extend(failed.iter().filter(|_| is_singled_out).filter_map(|rank| rank.number));

    let best = test.best().map(|run| &run.setting);
    let is_own_variable = best.is_some_and(|it| !it.is_empty() && it.values().all(Option::is_none));
    let repairs = best.into_iter().flat_map(Switch::among).filter_map(|switch| switch.real_fix);
    if let Some(fix) = known.map(|message| message.fix).into_iter().chain(repairs).next()
        && !is_own_variable
    {
        finding = finding.advise(Remedy::Lasting, fix);
    }
    Some(match best {
        Some(setting) if setting.is_empty() => finding
            .because(["It passed when run again, so the failure comes and goes.".into()])
            .advise(Remedy::Next, "Look for it under load:")
            .run("topo check --soak 10m"),
        Some(setting) if is_own_variable => finding
            .advise(Remedy::Lasting, "NCCL passed without this variable of yours, so remove it from the job's environment.")
            .run(setting::command(setting)),
        Some(setting) => with_setting(case, finding, setting),
        None if later.iter().any(Run::passed) => finding.advise(
            Remedy::Next,
            "A group of settings helps, but the search ended before it found which one. Run the check again.",
        ),
        None => {
            let tried = later.iter().filter(|run| run.ending().is_fault());
            let tried = non_empty(tried.map(|run| setting::in_words(&run.setting)));
            finding
                .because(tried.map(|tried| format!("It also failed with each of these: {}.", tried.join("; "))))
                .advise(Remedy::Next, "Try another release of NCCL, with --nccl-library.")
        }
    })
}

/// ` Rank 1 (GPU1) stopped, and the others waited for it.`
fn who_failed(case: &Case<'_>, ranks: &[&Rank]) -> String {
    let numbers = words::list(ranks.iter().filter_map(|rank| rank.number));
    let gpus = case.name(&ranks.iter().filter_map(|rank| rank.gpu).collect());
    let (noun, pronoun) = if ranks.len() == 1 { ("Rank", "it") } else { ("Ranks", "them") };
    match ranks[0].ending {
        Ending::Failed(Failure::Hang { .. }) => {
            format!(" {noun} {numbers} ({gpus}) stopped, and the others waited for {pronoun}.")
        }
        _ => format!(" {noun} {numbers} ({gpus}) failed first."),
    }
}

fn with_setting(case: &Case<'_>, finding: Finding, setting: &NcclSetting) -> Finding {
    let costs = Switch::among(setting).map(|switch| format!(" {}", switch.cost)).join("");
    let finding = if Switch::among(setting).any(|switch| switch.real_fix.is_some()) {
        let text =
            format!("Only for a job on this one machine: NCCL passed under this setting.{costs}");
        finding.advise(Remedy::Workaround, text)
    } else {
        finding.advise(Remedy::Now, format!("Use this setting, under which NCCL passed.{costs}"))
    };
    finding.run_in_job(setting::command(setting), case.report.nccl.breaks_vllm)
}

/// The lines that a text holds, each with its row in the table of known messages.
fn quotes<'a>(case: &Case<'a>) -> impl Iterator<Item = (&'a Line, Option<&'static Message>)> {
    let logs = case.topology.runs().iter().filter(|run| run.kind == RunKind::Log);
    logs.flat_map(Run::said).map(|line| (line, Message::of(&line.text)))
}

/// Each known message of a text is a failure that its owner has seen.
pub(super) fn quoted(case: &Case<'_>) -> Vec<Finding> {
    let known = quotes(case).filter_map(|(line, message)| Some((line, message?)));
    let finding = |(line, message): (&Line, &Message)| {
        let code = Code::named(message.code?)?;
        let severity = if code == Code::DriverFailed { Severity::Warning } else { Severity::Fault };
        let finding = Finding::new(code, severity, message.cause)
            .because([format!("The text has: {}", line.text)])
            .advise(Remedy::Lasting, message.fix);
        let setting = setting::with(&NcclSetting::new(), message.setting);
        // The text does not say that the job has only one node.
        if setting.is_empty() || Switch::among(&setting).any(|switch| switch.real_fix.is_some()) {
            return Some(finding);
        }
        let costs = Switch::among(&setting).map(|switch| format!(" {}", switch.cost)).join("");
        let text = format!("Until then, this setting should help.{costs}");
        Some(finding.advise(Remedy::Workaround, text).run(setting::command(&setting)))
    };
    known.unique_by(|(_, message)| message.words).filter_map(finding).collect()
}

/// An error that no rule explains keeps the machine from being cleared. Beside a known one, it is
/// most likely a consequence.
pub(super) fn unknown_errors(case: &Case<'_>) -> Option<Unknown> {
    let code = |message: Option<&Message>| message?.code;
    if let Some(code) = quotes(case).find_map(|(_, message)| code(message)) {
        let is_driver = Code::named(code) == Some(Code::DriverFailed);
        return is_driver.then(|| Unknown::gap("driver", "the driver did not start"));
    }
    let lines = quotes(case).filter(|(_, message)| message.is_none_or(|known| !known.is_harmless));
    let lines = lines.map(|(line, _)| &line.text).sorted_by_key(|text| text.contains("Traceback"));
    let quoted = words::some(non_empty(lines)?.iter().map(|text| format!("\"{text}\"")), 3);
    Some(Unknown::gap(
        "unknown-error",
        format!("the text has an error that topo does not know: {quoted}"),
    ))
}

pub(super) fn nccl_in_doubt(case: &Case<'_>) -> Option<Unknown> {
    let why = match &case.report.nccl_test {
        Fact::Unreadable(error) => &error.reason,
        test => match test.known()?.runs.first()?.ending() {
            Ending::Skipped(skip) => &skip.detail,
            _ => return None,
        },
    };
    Some(Unknown::gap("nccl", format!("NCCL could not be tested: {why}")))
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
